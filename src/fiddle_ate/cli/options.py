"""Group the flags of the options classes, and add them to a command. A flag is None unless it was given."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import typer

from fiddle_ate.options.commands import OutputOptions, PredictionOptions, SavedStudyOptions
from fiddle_ate.options.fitting import ColumnOptions, LearnerConfig, ReadOptions, RoleOptions
from fiddle_ate.options.flags import Flag, collect_flags
from fiddle_ate.reporting.command_line import FLAGS
from fiddle_ate.reporting.sections.registry import EFFECTS, REPORT_FLAGS, REPORTED_SECTIONS

type FlagValues = Mapping[str, Any]

# The sections that `--show` accepts, by their names on the command line.
SELECTABLE_SECTIONS = frozendict(
    {section.name.replace("_", "-"): section for section in REPORTED_SECTIONS if section.is_selectable}
)
# The options under which a printed section lists individual rows.
ROW_LEVEL_NAMES = tuple(name for section in REPORTED_SECTIONS for name in section.shareable_values)


class FlagGroup(NamedTuple):
    """The flags under one heading of `--help`."""

    title: str
    flags: tuple[Flag, ...]

    def parse_values(self, values: FlagValues) -> dict[str, Any]:
        """Return the options of this group that the user gave."""
        return {
            flag.name: flag.parse_value(value)
            for flag in self.flags
            if (value := values.get(flag.name)) is not None and value is not False and value != []
        }


def _build_group(title: str, names: Collection[str], first: Sequence[str] = ()) -> FlagGroup:
    """Group the flags called `names`, with those in `first` at the top."""
    return FlagGroup(title, tuple(FLAGS[name] for name in dict.fromkeys([*first, *names])))


COLUMN_FLAGS = _build_group(
    "Columns", collect_flags(ColumnOptions, RoleOptions), first=("outcome", "treatment")
)
READING_FLAGS = _build_group("Reading the file", collect_flags(ReadOptions))
FITTING_FLAGS = _build_group("Fitting", collect_flags(LearnerConfig))
RUNTIME_FLAGS = _build_group("Running", ["n_jobs", "progress"])
SCHEDULER_FLAGS = _build_group("Running", ["scheduler"])
QUERY_FLAGS = _build_group("The effects", EFFECTS.flags, first=("estimand", "scale", "by", "level", "joint"))
ANALYSIS_FLAGS = _build_group(
    "Unmeasured confounding and heterogeneity", [name for name in REPORT_FLAGS if name not in EFFECTS.flags]
)
SAVED_STUDY_FLAGS = _build_group("The saved study", [*collect_flags(SavedStudyOptions), "min_cell_count"])
OUTPUT_FLAGS = _build_group("Output", collect_flags(OutputOptions), first=("show", *ROW_LEVEL_NAMES))
PREDICTION_FLAGS = _build_group("Output", collect_flags(PredictionOptions), first=("output",))


COMMAND_FLAGS = frozendict(
    demo=(OUTPUT_FLAGS, RUNTIME_FLAGS),
    estimate=(
        COLUMN_FLAGS,
        QUERY_FLAGS,
        OUTPUT_FLAGS,
        ANALYSIS_FLAGS,
        READING_FLAGS,
        FITTING_FLAGS,
        RUNTIME_FLAGS,
        SCHEDULER_FLAGS,
    ),
    show=(QUERY_FLAGS, OUTPUT_FLAGS, ANALYSIS_FLAGS, SAVED_STUDY_FLAGS, RUNTIME_FLAGS),
    predict=(PREDICTION_FLAGS, READING_FLAGS, RUNTIME_FLAGS),
)


def add_flags(command: Callable[..., None], groups: Sequence[FlagGroup]) -> Callable[..., None]:
    """Return `command` with a signature that has the flags of `groups`, which Typer reads."""

    def run_command(**values: Any) -> None:
        command(**values)

    declared_parameters = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in declared_parameters if parameter.kind != parameter.VAR_KEYWORD]
    parameters += [_build_parameter(flag, group.title) for group in groups for flag in group.flags]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_parameter(flag: Flag, group_title: str) -> inspect.Parameter:
    option = typer.Option(
        flag.declaration or flag.spelling,
        help=flag.help.format(sections=", ".join(SELECTABLE_SECTIONS)),
        metavar=flag.metavar or None,
        show_default=False,
        rich_help_panel=group_title,
    )
    value_type: Any = list[str] if flag.is_list else str if flag.accepts_auto else flag.value_type
    return inspect.Parameter(
        flag.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if flag.is_required else None,
        annotation=Annotated[value_type if flag.is_required else value_type | None, option],
    )
