"""Messages of the command."""

from fiddle_ate.messages.core import Option, Text, template
from fiddle_ate.messages.formatting import format_count


@template
def flag_without_prerequisite(*, name: str, prerequisite: str) -> Text:
    return t"{Option(name)} does nothing without {Option(prerequisite)}. Give both, or neither."


@template
def unknown_section(*, name: str, choices: tuple[str, ...]) -> Text:
    return t"{Option('show')} has no part {name!r}. Choose from {choices:, }, or all."


@template
def duplicate_output_path() -> Text:
    return "Two outputs have the same file. Give each a different path."


@template
def unreadable_role_array(*, path: str, cause: str) -> Text:
    return t"Cannot read {path} as an array: {cause}"


@template
def scheduler_requires_dask() -> Text:
    return t"{Option('scheduler')} needs Dask. Install it with: pip install 'fiddle-ate[dask]'"


@template
def unreachable_scheduler(*, address: str, cause: str) -> Text:
    return (
        t"Cannot reach a Dask scheduler at {address}: {cause}. Start one with 'dask scheduler', and give "
        t"the address that it prints."
    )


@template
def unwritable_standard_output(*, cause: str) -> Text:
    return t"Cannot write to standard output: {cause}."


@template
def command_out_of_memory() -> Text:
    return "Out of memory. Use fewer covariates, or Parquet, which is read in blocks."


@template
def command_errors(*, errors: tuple[str, ...]) -> Text:
    separator = "\n"
    return t"{errors:{separator}}"


@template
def report_written(*, path: str) -> Text:
    return t"Wrote the report to {path}."


@template
def outputs_written(*, count: int, noun: str, path: str) -> Text:
    return t"Wrote {format_count(count, noun)} to {path}."
