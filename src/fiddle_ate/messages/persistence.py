"""Messages about files that cannot be read as a saved study."""

from fiddle_ate.messages.core import Text, template


@template
def study_not_readable(*, path: str, cause: str) -> Text:
    return t"Cannot open {path}: {cause}."


@template
def not_a_study(*, path: str) -> Text:
    return t"{path} is not a saved study. Give a file that fit.save or --save wrote."


@template
def study_damaged(*, path: str, cause: str) -> Text:
    return t"{path} is damaged ({cause}). Restore it from a copy, or fit and save the study again."


@template
def study_format_too_new(
    *, path: str, file_format: int, written_by: str, version: str, max_format: int
) -> Text:
    return (
        t"{path} has format {file_format}, written by fiddle-ate {written_by}; this is {version}, which "
        t"reads up to format {max_format}. Upgrade fiddle-ate to open it."
    )


@template
def study_content_too_new(*, path: str, written_by: str, version: str, category: str, name: str) -> Text:
    return (
        t"{path} comes from a newer version of fiddle-ate ({written_by}): it holds the {category} {name!r}, "
        t"which version {version} cannot read. Upgrade fiddle-ate to open it."
    )
