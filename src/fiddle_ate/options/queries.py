"""The options of the analyses of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import validation as messages
from fiddle_ate.options.base import Options
from fiddle_ate.options.flags import declare_option, unwrap_single_item
from fiddle_ate.validation import check_choice, check_integer, check_range

SCALES = ("difference", "ratio", "odds_ratio")
INTERVALS = ("population", "sample")
ALTERNATIVES = ("two-sided", "greater", "less")
MAX_TRIM = 0.5
MAX_QUANTILE_GROUPS = 100
MAX_CURVE_DF = 20
# A confidence level in this range is assumed to be a percentage.
MIN_PERCENT_LEVEL = 50
MAX_PERCENT_LEVEL = 100

type Names = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class QueryOptions(Options):
    """The parameters to estimate and their rows. The design checks `estimand`, the sample the names."""

    estimand: str = declare_option(default="ate", metavar="NAME", help="ate (default), att, atc or overlap.")
    pairs: bool = declare_option(default=False, value_type=bool, help="Compare all pairs of arms.")
    trim: float | str | None = declare_option(
        default=None,
        metavar="P",
        value_type=float,
        accepts_auto=True,
        help="Exclude rows with a propensity score below P; 'auto' chooses P.",
    )
    reference: str | None = declare_option(
        default=None, metavar="LEVEL", help="The arm to compare with, instead of the control."
    )
    arms: Names = declare_option(
        default=None, metavar="LEVELS", is_list=True, help="Estimate for these arms only."
    )
    outcomes: Names = declare_option(
        default=None, metavar="NAMES", is_list=True, help="Estimate for these outcomes only."
    )

    def __post_init__(self) -> None:
        is_threshold = isinstance(self.trim, Real) and 0 <= float(self.trim) < MAX_TRIM
        if not (self.trim is None or is_threshold or (isinstance(self.trim, str) and self.trim == "auto")):
            raise ParameterError(messages.invalid_trim(value=repr(self.trim)))
        self._set_normalized_fields(pairs=bool(self.pairs))


@dataclass(frozen=True, kw_only=True)
class OverlapOptions(QueryOptions):
    """The options of the overlap diagnostics."""

    top: int = declare_option(
        default=10,
        metavar="N",
        value_type=int,
        help="The number of influential rows that --show overlap lists (default: 10).",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_normalized_fields(top=check_integer("top", self.top, minimum=0))


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(QueryOptions):
    """The options of every analysis that gives intervals."""

    level: float = declare_option(
        default=0.95, metavar="P", value_type=float, help="The confidence level (default: 0.95)."
    )
    extrapolate: bool = declare_option(
        default=False, value_type=bool, help="Estimate even where the data lack overlap."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.level, Real) and MIN_PERCENT_LEVEL <= float(self.level) < MAX_PERCENT_LEVEL:
            raise ParameterError(messages.level_is_percentage(value=float(self.level)))
        self._set_normalized_fields(
            level=check_range("level", self.level, minimum=0, maximum=1, closed="neither")
        )


@dataclass(frozen=True, kw_only=True)
class MeanOptions(InferenceOptions):
    """The options of the mean outcome under each arm."""

    # An analysis receives a tuple of column names and `Variable`s.
    by: Any = declare_option(
        default=None,
        metavar="NAMES",
        is_list=True,
        convert_list=unwrap_single_item,
        help="Effects within the groups of a column; several columns are crossed.",
    )
    groups: Names = declare_option(
        default=None, metavar="LEVELS", is_list=True, help="Estimate for these groups of --by only."
    )
    joint: bool = declare_option(
        default=False, value_type=bool, help="Intervals and p-values that hold for all effects at once."
    )
    interval: str = declare_option(
        default="population",
        metavar="NAME",
        help="population (default), or sample for the effect in these rows.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups is not None and self.by is None:
            raise ParameterError(messages.groups_without_by())
        self._set_normalized_fields(
            joint=bool(self.joint), interval=check_choice("interval", self.interval, INTERVALS)
        )


@dataclass(frozen=True, kw_only=True)
class EffectOptions(MeanOptions):
    """The options of the contrasts between arms."""

    scale: str = declare_option(
        default="difference", metavar="NAME", help="difference (default), ratio or odds_ratio."
    )
    alternative: str = declare_option(
        default="two-sided", metavar="NAME", help="two-sided (default), greater or less."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_normalized_fields(
            scale=check_choice("scale", self.scale, SCALES),
            alternative=check_choice("alternative", self.alternative, ALTERNATIVES),
        )


@dataclass(frozen=True, kw_only=True)
class SensitivityOptions(InferenceOptions):
    """The options of the bounds under unmeasured confounding."""

    cf_y: float = declare_option(
        default=0.03,
        metavar="P",
        value_type=float,
        help="Share of the outcome's residual variance that an unmeasured confounder explains "
        "(default: 0.03).",
    )
    cf_d: float = declare_option(
        default=0.03,
        metavar="P",
        value_type=float,
        help="Its share of the variance of the weights (default: 0.03).",
    )
    rho: float = declare_option(
        default=1.0,
        metavar="R",
        value_type=float,
        help="The correlation of those two parts (default: 1, the worst case).",
    )
    null: float = declare_option(
        default=0.0,
        metavar="X",
        value_type=float,
        help="The effect that robustness is measured against (default: 0).",
    )
    # Names, blocks of names, or a mapping from a label to a block.
    benchmarks: Any = declare_option(
        default=(),
        metavar="NAMES",
        is_list=True,
        is_block_list=True,
        needs_data=True,
        declaration="--benchmark",
        help="Compare the confounder with these covariates, as one block, by refitting without them. "
        "Repeat for further blocks.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_normalized_fields(
            cf_y=check_range("cf_y", self.cf_y, minimum=0, maximum=1),
            cf_d=check_range("cf_d", self.cf_d, minimum=0, maximum=1, closed="left"),
            rho=check_range("rho", self.rho, minimum=-1, maximum=1),
            null=check_range("null", self.null),
        )


@dataclass(frozen=True, kw_only=True)
class HeterogeneityOptions(InferenceOptions):
    """The options of the tests for effect heterogeneity."""

    on: str | Sequence[str] = declare_option(
        default=(),
        metavar="NAMES",
        is_list=True,
        needs_data=True,
        help="Covariates for the best linear projection of the effect.",
    )
    quantiles: int = declare_option(
        default=4, metavar="N", value_type=int, help="Groups of predicted effect to compare (default: 4)."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_normalized_fields(
            quantiles=check_integer("quantiles", self.quantiles, minimum=2, maximum=MAX_QUANTILE_GROUPS)
        )


@dataclass(frozen=True, kw_only=True)
class CurveOptions(InferenceOptions):
    """The options of the effect as a function of one covariate."""

    covariate: str = declare_option(
        name="curves",
        metavar="NAMES",
        is_list=True,
        needs_data=True,
        help="The effect as a smooth curve in each of these covariates.",
    )
    df: int | None = declare_option(
        default=None,
        metavar="N",
        value_type=int,
        help="The degrees of freedom of a curve; 1 is a straight line.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df is not None:
            self._set_normalized_fields(df=check_integer("df", self.df, minimum=1, maximum=MAX_CURVE_DF))
