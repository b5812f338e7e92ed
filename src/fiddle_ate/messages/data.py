"""Messages about the covariates: exclusion reasons, notes, encoding, and data that are read again."""

from collections.abc import Iterable

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_count, quote_value

DEFAULT_MAX_LISTED_NAMES = 8


@template
def abbreviated_names(*, names: tuple[str, ...], omitted_count: int) -> Text:
    items = [quote_value(name) for name in names]
    if omitted_count:
        items.append(f"{omitted_count:,} more")
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def abbreviate_names(values: Iterable[object], max_count: int = DEFAULT_MAX_LISTED_NAMES) -> Message:
    """Return a list of names whose values, like its text, include only the first `max_count`."""
    items = list(values)
    names = tuple(map(str, items[:max_count]))
    return abbreviated_names(names=names, omitted_count=len(items) - len(names))


@template
def constant_column() -> Text:
    return "constant"


@template
def empty_column() -> Text:
    return "empty"


@template
def text_id_column() -> Text:
    return "an id: nearly every row has a distinct value"


@template
def numeric_id_column() -> Text:
    return "an id: every row has a distinct value"


@template
def duplicate_column(*, original: str) -> Text:
    return t"a duplicate of {quote_value(original)}"


@template
def missing_values_imputed(*, columns: Message) -> Text:
    return t"Missing values in {columns} were imputed, and marked by indicators."


@template
def text_id_named_as_covariate(*, columns: Message) -> Text:
    return (
        t"{Option('covariates')} names {columns}, in which nearly every row has a distinct text, so it "
        t"cannot be adjusted for. If it is an id, exclude it with {Option('exclude')}. If it is a "
        t"measurement, write it as plain numbers."
    )


@template
def no_informative_covariate(*, columns: Message) -> Text:
    return (
        t"Every covariate is constant, empty or an id: {columns}. Name at least one that varies and was "
        t"measured before treatment."
    )


@template
def excluded_column_requested(*, column: str, reason: str, advice: str) -> Text:
    return t"The fit excluded {quote_value(column)}, which is {reason}. {advice}"


@template
def varying_column_advice() -> Text:
    return "Choose a column that varies."


@template
def categorical_option_advice() -> Text:
    return t"; if the values are labels, list the column under {Option('categorical')}"


@template
def level_absent_from_fit(*, column: str, level: str, location: str, levels: Message) -> Text:
    return (
        t"Column {quote_value(column)} has the level {quote_value(level)} in {location}, which the fit never "
        t"saw. Its levels are {levels}."
    )


@template
def sparse_matrix_recoded(*, columns: Message) -> Text:
    return (
        t"{Option('categorical')} and {Option('missing')} would change {columns}, but a sparse matrix is "
        t"used as it is. Give each level a separate column, and write NaN for a missing value."
    )


@template
def covariate_matrix_allocation(*, column_count: int) -> Text:
    return t"A matrix of {column_count:,} covariates"


@template
def row_group_allocation() -> Text:
    return "One row group"


@template
def smaller_row_groups_advice() -> Text:
    return "Write the file with smaller row groups or, without a cluster, set TMPDIR to a larger disk."


@template
def fit_allocation(*, row_count: int) -> Text:
    return t"A fit on {row_count:,} rows"


@template
def smaller_fit_advice() -> Text:
    return "Use a random sample of the rows, fewer outcomes in one call, or a machine with more memory."


@template
def new_data_without_rows() -> Text:
    return "The new data have no rows."


@template
def array_shape_differs_from_fit(*, column_count: int, fitted_column_count: int | None) -> Text:
    fitted = f"an array of {fitted_column_count:,} columns" if fitted_column_count else "a table with names"
    return (
        t"The data are an array of {format_count(column_count, 'column')}, and the study was fitted on "
        t"{fitted}. Give them in the same form."
    )


@template
def fitted_columns_collide() -> Text:
    return "Two columns of the fit differ only in case or spacing, and the data have just one of them."


def _describe_different_data(difference: str) -> str:
    return (
        "These are not the data that the study was fitted on: "
        f"{difference}. Pass the same data, or fit again."
    )


@template
def training_row_count_differs(*, row_count: int, expected_count: int) -> Text:
    return _describe_different_data(f"they have {format_count(row_count, 'row')}, not {expected_count:,}")


@template
def training_column_differs(*, column: str) -> Text:
    return _describe_different_data(f"{quote_value(column)} differs")


@template
def training_covariates_differ() -> Text:
    return _describe_different_data("the covariates differ, or the rows are in another order")
