"""The options that only the command has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import cli as messages
from fiddle_ate.options.base import Options
from fiddle_ate.options.flags import declare_option

DEFAULT_TABLE_FORMAT = "csv"
DEFAULT_FIGURE_FORMAT = "pdf"
# Each key has an effect only together with its value.
_PREREQUISITES = frozendict(
    summaries_only="save", title="report", table_format="tables", figure_format="figures"
)


@dataclass(frozen=True, kw_only=True)
class SavedStudyOptions(Options):
    """The options of `fiddle show` for opening a saved study."""

    data: str | None = declare_option(
        default=None,
        metavar="FILE",
        help="The original data, for --benchmark and for covariates that the study did not keep.",
    )
    reset: bool = declare_option(
        default=False, value_type=bool, help="Ignore the options that the study was saved with."
    )


@dataclass(frozen=True, kw_only=True)
class OverwriteOptions(Options):
    """The option of every command that writes files."""

    overwrite: bool = declare_option(
        default=False,
        value_type=bool,
        help="Replace any file but an input, not only an earlier output of the same kind.",
    )


@dataclass(frozen=True, kw_only=True)
class PredictionOptions(OverwriteOptions):
    """The output of `fiddle predict`."""

    output: str | None = declare_option(
        default=None, metavar="FILE", help="Write .csv or .parquet, instead of CSV on standard output."
    )


@dataclass(frozen=True, kw_only=True)
class OutputOptions(OverwriteOptions):
    """The sections to print and the files to write."""

    show: Sequence[str] = declare_option(
        default=(), metavar="PARTS", is_list=True, help="Also print any of {sections}; or all."
    )
    json: bool = declare_option(
        default=False, value_type=bool, help="Print one JSON object, with every digit."
    )
    report: str | None = declare_option(
        default=None, metavar="FILE", help="Write the report, as one HTML page."
    )
    title: str | None = declare_option(default=None, metavar="TEXT", help="The report's title.")
    save: str | None = declare_option(
        default=None, metavar="FILE", help="Save the study. The file holds per-row data."
    )
    summaries_only: bool = declare_option(
        default=False, value_type=bool, help="With --save: exclude the per-row data."
    )
    rows: str | None = declare_option(
        default=None,
        metavar="FILE",
        help="Write each row's predictions, weights and scores, as .csv or .parquet.",
    )
    tables: str | None = declare_option(
        default=None, metavar="DIRECTORY", help="Write every table to a separate file."
    )
    table_format: str | None = declare_option(
        default=None,
        metavar="FORMAT",
        value_type=Literal["csv", "md", "tex"],
        help="csv (default), md or tex.",
    )
    figures: str | None = declare_option(
        default=None, metavar="DIRECTORY", help="Write every figure to a separate file."
    )
    figure_format: str | None = declare_option(
        default=None,
        metavar="FORMAT",
        value_type=Literal["pdf", "svg", "png"],
        help="pdf (default), svg or png.",
    )

    def __post_init__(self) -> None:
        for name, prerequisite in _PREREQUISITES.items():
            if getattr(self, name) not in (None, False) and getattr(self, prerequisite) is None:
                raise ParameterError(messages.flag_without_prerequisite(name=name, prerequisite=prerequisite))
