"""Messages about looking up a column and parsing its cells.

A cell is passed through `quote_value` and a long list through `format_list`, so that the values of a
message contain no more of the data than its text.
"""

from fiddle_ate.messages.core import Option, Text, template
from fiddle_ate.messages.formatting import quote_value


@template
def option_column_role(*, parameter: str) -> Text:
    return t"{Option(parameter)} column"


@template
def available_columns(*, columns: str) -> Text:
    return t"The columns are {columns}." if columns else "There are no columns."


@template
def similar_names(*, names: tuple[str, ...]) -> Text:
    return t"Did you mean {' or '.join(map(quote_value, names))}?"


@template
def ambiguous_column_name(*, role: str, name: str, candidates: str) -> Text:
    return t"The {role} {quote_value(name)} could be {candidates}. Give the exact name."


@template
def column_not_found(*, role: str, name: str, advice: str) -> Text:
    return t"The {role} {quote_value(name)} is not a column of the data. {advice}"


@template
def unmatched_column_pattern(*, role: str, pattern: str, advice: str) -> Text:
    return t"The {role} pattern {quote_value(pattern)} matches no column. {advice}"


@template
def row_in_memory(*, row_index: int) -> Text:
    return t"row {row_index + 1} (position {row_index})"


@template
def row_in_file(*, row_index: int, line_number: int) -> Text:
    return t"row {row_index + 1} (line {line_number} of the file)"


@template
def nested_column(*, column: str, dtype: str) -> Text:
    return (
        t"Column {quote_value(column)} holds lists or other objects ({dtype}). Give one number or label per "
        t"cell, or list the column under {Option('exclude')}."
    )


@template
def unsupported_column_type(*, column: str, dtype: str) -> Text:
    return (
        t"Column {quote_value(column)} has the type {dtype}, which cannot be read. Convert it to numbers or "
        t"text, or list it under {Option('exclude')}."
    )


@template
def invalid_column_shape(*, column: str, shape: tuple[int, ...], dtype: str) -> Text:
    return (
        t"{quote_value(column)} has shape {shape!r} and type {dtype}. Give one real number or label for each "
        t"row."
    )


@template
def unequal_column_lengths(*, column: str, row_count: int, first_column: str, expected_count: int) -> Text:
    return (
        t"Column {quote_value(column)} has {row_count:,} rows and {quote_value(first_column)} has "
        t"{expected_count:,}. Give columns of equal length, or list one under {Option('exclude')}."
    )


@template
def declare_labels_advice(*, parameter: str) -> Text:
    return t"; if the values are labels, list the column under {Option(parameter)}"


@template
def unparsable_cell(
    *, column: str, expected_type: str, location: str, cell: str, other_cells: str, advice: str
) -> Text:
    others = f" (other rows have {other_cells})" if other_cells else ""
    return (
        t"Column {quote_value(column)} should hold {expected_type}s, but {location} has {cell}{others}. "
        t"Correct such cells, or list them under {Option('missing')} to read them as missing values{advice}."
    )


@template
def ambiguous_dash(*, column: str, amount: str, location: str, dash: str) -> Text:
    return (
        t"Column {quote_value(column)} has amounts such as {amount}, and in {location} a dash, which could "
        t"be a zero or a missing value. If it is a zero, write 0 instead. If it is a missing value, list "
        t"{dash} under {Option('missing')}."
    )


@template
def ambiguous_decimal_mark(*, column: str, cell: str) -> Text:
    return (
        t"In column {quote_value(column)}, {cell} could have a decimal mark or a thousands separator, and "
        t"the other cells do not determine which. Set {Option('decimal')} to '.' or ','."
    )


@template
def inconsistent_percent_signs(*, column: str, percentage: str, location: str, cell: str) -> Text:
    return (
        t"Column {quote_value(column)} has percentages such as {percentage}, but {location} has {cell}. Give "
        t"every cell a percent sign, or none."
    )


@template
def ambiguous_date_order(*, column: str, cell: str, allows_categorical: bool) -> Text:
    alternative = t", or list the column under {Option('categorical')}" if allows_categorical else ""
    return (
        t"In column {quote_value(column)}, {cell} could have the day or the month first, and no other cell "
        t"determines which. Write the dates as year-month-day{alternative}."
    )


@template
def ambiguous_century(*, column: str, cell: str) -> Text:
    return (
        t"In column {quote_value(column)}, {cell} could be in this century or the last. Write the years with "
        t"four digits."
    )


@template
def ambiguous_duration_fields(*, column: str, cell: str, other_cell: str) -> Text:
    return (
        t"In column {quote_value(column)}, {cell} could be hours and minutes or minutes and seconds, beside "
        t"{other_cell}. Write every duration as hours:minutes:seconds, or list the column under "
        t"{Option('categorical')}."
    )
