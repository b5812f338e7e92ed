"""Parsing numbers in text, and inferring their decimal mark."""

import re

import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.table_reader import ASSUMED_DECIMAL_POINT, ParseContext
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.formatting import quote_value
from fiddle_ate.options.fitting import DECIMAL_MARKS

GROUP_SEPARATORS = {".": "[, '\u2019\u00a0\u202f\u2009]", ",": "[. '\u2019\u00a0\u202f\u2009]"}
CURRENCY = r"\s*(\p{Sc}|\b(USD|EUR|GBP|CHF)\b)\s*"
# The mark of 1.234 is either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
# Decimals have a fixed length or no trailing zeros, so 1.040 and 987 in one column suggest thousands.
ZERO_PADDED_GROUP = r"[.,]\d\d0\D*$"
UNGROUPED_INTEGER = r"^[^-\d]*[1-9]\d{0,2}\D*$"

_FULL_WIDTH_TO_ASCII = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_ZERO_AMOUNT = rf"^({CURRENCY}[-\u2013\u2014]|[-\u2013\u2014]{CURRENCY})$"
# Unlike 250.1 or 1,2, these cannot be a code or a list of answers.
_MEASUREMENT = r"^[-\u2212(]|^0[.,]|[.,]\d{4}|\d[eE]|[.,].*[.,]\d{3}|[.,' ]\d{3}[.,]|%|\p{Sc}"


def parse_plain_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Parse float literals with the decimal mark `mark`; other cells become null."""
    literals = text if mark == "." else text.str.replace_many([",", "."], [".", "!"])
    return literals.cast(pl.Float64, strict=False)


def parse_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Parse numbers with optional grouping, currency, percent or accounting signs; others become null."""
    numbers = parse_plain_numbers(text, mark)
    if numbers.null_count() == text.null_count():
        return numbers
    group = GROUP_SEPARATORS[mark]
    literals = (
        text.str.replace_many(_FULL_WIDTH_TO_ASCII)
        .str.replace(_ZERO_AMOUNT, "0")
        .str.replace_all(CURRENCY, "")
        .str.replace(r"\s*%$", "")
        .str.replace("^[\u2212\u2013]", "-")
        .str.replace(r"^(.*\d)-$", "-$1")
        .str.replace(r"^\((.*)\)$", "-$1")
    )
    cell = pl.first()
    is_grouped = cell.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}({re.escape(mark)}\d*)?$"
    )
    ungrouped = pl.when(is_grouped).then(cell.str.replace_all(group, "")).otherwise(cell)
    numbers = parse_plain_numbers(literals.to_frame().select(ungrouped).to_series(), mark)
    return (numbers / 100).zip_with(text.str.ends_with("%").fill_null(False), numbers)


def find_required_marks(text: pl.Series) -> set[str]:
    """Return the decimal marks that some cell requires in order to be a number."""
    text = text.filter(text.str.contains("[.,]"))
    is_point_number = parse_numbers(text, ".").is_not_null()
    is_comma_number = parse_numbers(text, ",").is_not_null()
    requirements = {".": is_point_number & ~is_comma_number, ",": is_comma_number & ~is_point_number}
    return {mark for mark, is_required in requirements.items() if is_required.any()}


def find_measurement_marks(text: pl.Series) -> set[str]:
    """Return the marks that a measurement requires. Only these are evidence about other columns."""
    return find_required_marks(text.filter(text.str.contains(_MEASUREMENT)))


def infer_decimal_mark(text: pl.Series, parse_context: ParseContext) -> str:
    """Return the decimal mark that parses most cells.

    Parameters
    ----------
    text
        A string column, shape (n,).
    parse_context
        The context that decides if both marks parse every cell.

    Raises
    ------
    InputError
        If the two marks give different values and the context supports neither.
    """
    if parse_context.decimal:
        return parse_context.decimal
    if not text.str.contains(r",|\.\d{3}(\D|$)").any():
        return "."
    point_numbers = parse_numbers(text, ".")
    comma_numbers = parse_numbers(text, ",")
    if point_numbers.null_count() != comma_numbers.null_count():
        return "." if point_numbers.null_count() < comma_numbers.null_count() else ","
    ambiguous_cells = text.filter(point_numbers != comma_numbers)
    if ambiguous_cells.is_empty():
        return "."
    if mark := _infer_mark_from_context(ambiguous_cells, parse_context):
        fractions = ambiguous_cells.filter(ambiguous_cells.str.contains(mark, literal=True))
        if not (
            fractions.str.contains(ZERO_PADDED_GROUP).any() and text.str.contains(UNGROUPED_INTEGER).any()
        ):
            return mark
    raise InputError(messages.ambiguous_decimal_mark(column=text.name, cell=quote_value(ambiguous_cells[0])))


def _infer_mark_from_context(ambiguous_cells: pl.Series, parse_context: ParseContext) -> str | None:
    """Return the decimal mark of the whole table, or else the one that the fit inferred for this column."""
    fitted_format = parse_context.fitted_formats.get(ambiguous_cells.name)
    table_mark = parse_context.infer_decimal()
    if table_mark == ASSUMED_DECIMAL_POINT:
        if ambiguous_cells.str.contains(",", literal=True).any():
            return "." if fitted_format == "." else None
        return None if fitted_format == "," else "."
    return table_mark or (fitted_format if fitted_format in DECIMAL_MARKS else None)


def check_percent_signs(text: pl.Series, numbers: pl.Series, parse_context: ParseContext) -> None:
    """Raise for a value above 1 without a percent sign in a column of percentages: 15 is not 1,500%."""
    has_sign = text.str.ends_with("%")
    if has_sign.any() and len(row_indices := (~has_sign & (numbers.abs() > 1)).arg_true()):
        raise InputError(
            messages.inconsistent_percent_signs(
                column=text.name,
                percentage=quote_value(text.filter(has_sign)[0]),
                location=parse_context.describe_row(row_indices[0]),
                cell=quote_value(text[row_indices[0]]),
            )
        )
