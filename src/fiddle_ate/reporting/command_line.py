"""Name options as flags, in messages and in the command that reproduces a report."""

import shlex
from collections.abc import Mapping

from fiddle_ate.messages.core import Option, format_keyword
from fiddle_ate.options.commands import OutputOptions, PredictionOptions, SavedStudyOptions
from fiddle_ate.options.fitting import ColumnOptions, LearnerConfig, ReadOptions, RoleOptions, RuntimeOptions
from fiddle_ate.options.flags import Flag, collect_flags
from fiddle_ate.reporting.sections.registry import SECTIONS

FLAGS: Mapping[str, Flag] = frozendict(
    collect_flags(
        RoleOptions,
        ColumnOptions,
        ReadOptions,
        LearnerConfig,
        RuntimeOptions,
        SavedStudyOptions,
        OutputOptions,
        PredictionOptions,
        *(section.options_class for section in SECTIONS.values()),
    )
)
# A message may name an option by its field, such as `client` for `--scheduler`.
_FLAGS_BY_OPTION = {flag.field_name: flag for flag in FLAGS.values()} | dict(FLAGS)


def format_flag(option: Option) -> str:
    """Name `option` as a shell user types it, or as a keyword if no flag expresses it."""
    if option.name == "rows" and option.value is False:
        return FLAGS["summaries_only"].spelling
    flag = _FLAGS_BY_OPTION.get(option.name)
    if flag is None:
        return format_keyword(option)
    if option.value is None:
        return flag.spelling
    return " ".join(map(shlex.join, flag.format_arguments(option.value))) or format_keyword(option)
