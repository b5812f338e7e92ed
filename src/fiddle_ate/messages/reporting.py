"""Messages about results, exports and saved studies."""

from fiddle_ate.messages.core import Option, Text, template


@template
def analysis_not_supported(*, method: str, design: str, supported: tuple[str, ...]) -> Text:
    return t"The {design} design does not support {method}(). Its analyses are: {supported:, }."


@template
def result_not_in_summaries(*, section: str, options: tuple[Option, ...]) -> Text:
    return (
        t"This study was saved with summaries only, and they do not cover this query "
        t"({(section, *options):, }). Use a copy that was saved with its rows, or fit the study again."
    )


@template
def min_cell_count_requires_rows() -> Text:
    return (
        t"This study was saved with summaries only, whose rare levels are pooled already. To change "
        t"{Option('min_cell_count')}, use a copy that was saved with its rows."
    )


@template
def recorded_learner_abbreviated() -> Text:
    return (
        t"This study records only an abbreviated description of its learners, so {Option('learner')} cannot "
        t"be compared with them. Fit the study again to run a benchmark."
    )


@template
def learner_parameters_differ(*, recorded: str) -> Text:
    return (
        t"This fit was made with {recorded}, and a benchmark must use the same estimators with the same "
        t"parameters. Pass those as {Option('learner')}."
    )


@template
def output_directory_not_created(*, path: str, cause: str) -> Text:
    return t"Cannot create the directory {path}: {cause}."


@template
def export_directory_read_only(*, path: str) -> Text:
    return t"The directory {path} is read-only. Choose another."


@template
def group_labels_not_savable() -> Text:
    return (
        t"Groups given as labels cannot be saved. Add that column to {Option('keep')} in the fit, and give "
        t"its name as {Option('by')}."
    )


@template
def summaries_saved(*, path: str) -> Text:
    return t"Saved {path}, with summaries only."


@template
def study_saved_with_rows(*, path: str, row_count: int) -> Text:
    return (
        t"Saved {path}. It holds per-row data on {row_count:,} rows, so apply the "
        t"same access controls as to the data. "
        t"For a file to share, save with {Option('rows', False)}."
    )
