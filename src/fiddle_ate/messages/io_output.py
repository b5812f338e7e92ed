"""Messages about an output file that must not or cannot be written."""

from fiddle_ate.messages.core import Option, Text, template

_OUTPUT_DESCRIPTIONS = frozendict(
    study="a saved study with rows",
    summaries="a saved study with summaries only",
    report="a report",
    table="a table of results",
    rows="a table of rows",
    predictions="a table of predictions",
    figure="a figure",
)


@template
def output_is_directory(*, path: str) -> Text:
    return t"Cannot write {path}: it is a directory. Give the name of a file."


@template
def output_is_input(*, path: str) -> Text:
    return t"Cannot write {path}: it is an input of this study. Choose another name."


@template
def output_has_input_name(*, path: str) -> Text:
    return t"Cannot write {path}: it has the name of an input of this study. Choose another name."


@template
def invalid_output_suffix(*, path: str, suffixes: tuple[str, ...]) -> Text:
    return t"Cannot write {path}: its name must end in {' or '.join(suffixes)}."


@template
def output_parent_not_found(*, path: str, directory: str) -> Text:
    return t"Cannot write {path}: there is no directory {directory}. Create it first."


@template
def output_parent_read_only(*, path: str, directory: str) -> Text:
    return t"Cannot write {path}: the directory {directory} is read-only. Choose another."


@template
def output_not_writable(*, path: str) -> Text:
    return t"Cannot write {path}: it is read-only or not a regular file. Choose another name."


@template
def output_requires_overwrite(*, path: str, kind: str) -> Text:
    return (
        t"Cannot write {path}: it exists, and is not {_OUTPUT_DESCRIPTIONS[kind]} as fiddle-ate wrote it. "
        t"Choose another name, or give {Option('overwrite', True)} to replace it."
    )


@template
def output_write_failed(*, path: str, cause: str) -> Text:
    return t"Cannot write {path}: {cause}. Any earlier file of that name is unchanged."
