"""A dash among numbers: the zero of a spreadsheet's accounting format, or a missing value."""

import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.formatting import quote_value

DASHES = ("-", "\u2013", "\u2014")


def fill_accounting_zeros(
    cells: pl.Series, numbers: pl.Series, amount_pattern: str, parse_context: ParseContext
) -> pl.Series:
    """Set `numbers` to 0 for each accounting dash. Raise if a dash could be zero or missing.

    `cells` still have their padding, and `amount_pattern` matches a monetary amount. The
    accounting format puts one space after a number, and one or more after its dash.
    """
    is_dash = cells.str.strip_chars().is_in(DASHES).fill_null(False)
    numeric_cells = cells.filter(numbers.is_not_null())
    if not is_dash.any():
        return numbers
    is_padded_dash = is_dash & cells.str.contains(r"\s$")
    has_amounts = numeric_cells.str.contains(amount_pattern).any()
    if numeric_cells.str.contains(r"\S\s$|\)$").all() and is_padded_dash.any():
        if has_amounts or cells.filter(is_padded_dash).str.contains(r"\s\s$").all():
            numbers = numbers.set(is_padded_dash, 0.0)
        has_amounts = True
    if has_amounts and len(numeric_cells) and not (numbers == 0).any():
        row_index = is_dash.arg_true()[0]
        raise InputError(
            messages.ambiguous_dash(
                column=cells.name,
                amount=quote_value(numeric_cells[0].strip()),
                location=parse_context.describe_row(row_index),
                dash=quote_value(cells[row_index].strip()),
            )
        )
    return numbers
