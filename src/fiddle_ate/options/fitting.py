"""The options of a fit: how to read the data, which columns to use, and how to train the models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import validation as messages
from fiddle_ate.options.base import Options
from fiddle_ate.options.flags import declare_option, unwrap_single_item
from fiddle_ate.validation import check_choice, check_integer, convert_to_list

DECIMAL_MARKS = (".", ",")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
DEFAULT_MIN_CELL_COUNT = 11
MAX_FOLDS = 100
MAX_REPEATS = 100

type MissingCovariateMethod = Literal["auto", "indicator"]
MISSING_COVARIATE_METHODS: tuple[str, ...] = get_args(MissingCovariateMethod.__value__)


def _parse_missing_codes(items: list[str]) -> list[str] | dict[str, list[str]]:
    """Group items of the form COLUMN=CODE by column."""
    if not any("=" in item for item in items):
        return items
    codes_by_column: dict[str, list[str]] = {}
    for column, _, code in (item.rpartition("=") for item in items):
        codes_by_column.setdefault(column or "*", []).append(code)
    return codes_by_column


def _parse_events(items: list[str]) -> str | list[str] | dict[str, str]:
    """Convert several items of the form OUTCOME=LEVEL to a mapping."""
    if len(items) > 1 and all("=" in item for item in items):
        return dict(item.split("=", 1) for item in items)
    return unwrap_single_item(items)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """The parsing options that cannot always be inferred from a file."""

    # A code, a list of codes, or a mapping from a column or pattern to either. It is normalized to a
    # frozendict from patterns to tuples of text.
    missing: Any = declare_option(
        default=(),
        metavar="CODES",
        is_list=True,
        convert_list=_parse_missing_codes,
        help="Missing-value codes: -99 in every column, or age=-99 in one.",
    )
    sheet: str | int | None = declare_option(
        default=None, metavar="NAME", help="The sheet of a workbook, or its number from 1."
    )
    separator: str | None = declare_option(
        default=None, metavar="CHAR", help="The field separator of a text file; 'tab' for a tab."
    )
    decimal: str | None = declare_option(
        default=None, metavar="CHAR", help="The decimal separator, '.' or ','."
    )
    encoding: str | None = declare_option(
        default=None, metavar="NAME", help="The encoding of a text file, such as utf-8 or cp1252."
    )

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = SEPARATOR_NAMES.get(str(self.separator), self.separator)
            if not isinstance(separator, str) or len(separator.encode()) != 1 or separator in '"\r\n':
                raise ParameterError(messages.invalid_separator(value=repr(separator)))
            self._set_normalized_fields(separator=separator)
        if self.decimal is not None:
            check_choice("decimal", self.decimal, DECIMAL_MARKS)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)  # also rejects bytes-to-bytes codecs such as "hex"
            except (LookupError, TypeError, ValueError) as error:
                raise ParameterError(messages.unknown_encoding(value=repr(self.encoding))) from error
        codes_by_pattern = self.missing if isinstance(self.missing, Mapping) else {"*": self.missing}
        normalized = {
            str(pattern): tuple(str(code).strip() for code in convert_to_list(codes))
            for pattern, codes in codes_by_pattern.items()
        }
        self._set_normalized_fields(
            missing=frozendict({key: codes for key, codes in normalized.items() if codes})
        )


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    """The covariate columns, and the meaning of their values."""

    covariates: str | Sequence[str] | None = declare_option(
        default=None,
        metavar="NAMES",
        is_list=True,
        help="Columns measured before treatment: names or patterns, as in 'age,gene_*'. '*' is every column "
        "without another role.",
    )
    exclude: str | Sequence[str] = declare_option(
        default=(), metavar="NAMES", is_list=True, help="Names or patterns to remove from the covariates."
    )
    always_adjust: Any = declare_option(
        default=None,
        metavar="NAMES",
        is_list=True,
        help="Covariates that enter every model without selection (default: the single names beside a "
        "pattern in --covariates; '' for none).",
    )
    categorical: str | Sequence[str] = declare_option(
        default=(), metavar="NAMES", is_list=True, help="Numeric columns whose numbers are codes."
    )
    measured: str | Sequence[str] = declare_option(
        default=(),
        metavar="NAMES",
        is_list=True,
        help="Numeric columns whose repeated extremes, such as 999, are real.",
    )
    control: Any = declare_option(
        default=None,
        metavar="LEVEL",
        help="The arm to compare with; needed unless the levels are 0/1, false/true or no/yes.",
    )
    event: Any = declare_option(
        default=None,
        metavar="LEVEL",
        is_list=True,
        convert_list=_parse_events,
        help="The level of a two-level outcome that counts; needed on the same terms. For several outcomes: "
        "OUTCOME=LEVEL,...",
    )
    min_cell_count: int = declare_option(
        default=DEFAULT_MIN_CELL_COUNT,
        metavar="N",
        value_type=int,
        help="Outputs pool the levels of a covariate that have fewer rows (default: 11).",
    )

    def __post_init__(self) -> None:
        self._set_normalized_fields(
            min_cell_count=check_integer("min_cell_count", self.min_cell_count, minimum=0)
        )


@dataclass(frozen=True, kw_only=True)
class LearnerConfig(Options):
    """How the nuisance models are fitted."""

    # "auto", "fast-nn", "published", or a scikit-learn (regressor, classifier) pair
    learner: Any = declare_option(
        default="auto", metavar="NAME", help="auto (default), fast-nn or published."
    )
    folds: int | str = declare_option(
        default="auto",
        metavar="N",
        value_type=int,
        accepts_auto=True,
        help="Folds of cross-fitting (default: auto).",
    )
    repeats: int | str = declare_option(
        default="auto",
        metavar="N",
        value_type=int,
        accepts_auto=True,
        help="Random splits to pool (default: auto).",
    )
    seed: int = declare_option(
        default=0, metavar="N", value_type=int, help="Fixes every random choice (default: 0)."
    )
    missing_covariates: MissingCovariateMethod = declare_option(
        default="auto",
        metavar="METHOD",
        help="auto (default) weights the complete rows where missing values would leave confounding; "
        "indicator only imputes and marks them.",
    )

    def __post_init__(self) -> None:
        check_choice("missing_covariates", self.missing_covariates, MISSING_COVARIATE_METHODS)
        self._set_normalized_fields(seed=check_integer("seed", self.seed, minimum=0))
        if self.folds != "auto":
            minimum = 1 if self.learner == "published" else 2  # that estimator has no cross-fitting
            self._set_normalized_fields(
                folds=check_integer("folds", self.folds, minimum=minimum, maximum=MAX_FOLDS)
            )
        if self.repeats != "auto":
            self._set_normalized_fields(
                repeats=check_integer("repeats", self.repeats, minimum=1, maximum=MAX_REPEATS)
            )


@dataclass(frozen=True, kw_only=True)
class RoleOptions(Options):
    """The columns other than the covariates. Each is given by name, or as a value for every row."""

    outcome: Any = declare_option(
        metavar="NAMES",
        is_list=True,
        convert_list=unwrap_single_item,
        help="One outcome or several; or a .npy file of values.",
    )
    treatment: Any = declare_option(metavar="NAME", help="Two arms or more; or a .npy file of values.")
    cluster: Any = declare_option(
        default=None, metavar="NAME", help="Groups of rows that are not independent."
    )
    weights: Any = declare_option(default=None, metavar="NAME", help="Sampling weights.")
    keep: Any = declare_option(
        default=(), metavar="NAMES", is_list=True, help="Further columns to retain for later analyses."
    )


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(Options):
    """The options of execution, which do not change the result."""

    n_jobs: int | None = declare_option(
        default=None,
        metavar="N",
        value_type=int,
        help="Threads (default: every core). The result is the same for any number.",
    )
    progress: Any = declare_option(
        default="auto",
        value_type=bool,
        declaration="--progress/--no-progress",
        help="Show progress (default: on a terminal).",
    )
    client: Any = declare_option(
        default=None,
        name="scheduler",
        metavar="ADDRESS",
        help="Run on the Dask cluster at this address, such as tcp://host:8786.",
    )
