"""Converting a column to labels or numbers, and applying missing-value codes and value labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress

import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.io.label_normalization import replace_booleans_with_digits, replace_no_break_spaces
from fiddle_ate.io.parsing.accounting import DASHES, fill_accounting_zeros
from fiddle_ate.io.parsing.dates import DATE_FORMATS, MICROSECONDS_PER_DAY, infer_date_format, parse_dates
from fiddle_ate.io.parsing.durations import (
    DURATION_FORMATS,
    HOURS_FIRST,
    infer_duration_format,
    parse_durations,
)
from fiddle_ate.io.parsing.numbers import (
    CURRENCY,
    GROUP_SEPARATORS,
    check_percent_signs,
    infer_decimal_mark,
    parse_numbers,
)
from fiddle_ate.io.parsing.text import decode_cell
from fiddle_ate.io.table_reader import ParseContext, ValueLabels
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.core import Message, Option
from fiddle_ate.messages.formatting import format_list, quote_value
from fiddle_ate.options.fitting import DECIMAL_MARKS

_SPREADSHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!"),  # German and French
    *("#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¡NUM!", "#¿NOMBRE?"),  # Spanish
)
NA_VALUES = (
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "null",
    "<NA>",
    "NaT",
    "\\N",
    ".",
    *_SPREADSHEET_ERRORS,
)
# These are missing values in a numeric column only; among labels they may be levels.
NUMERIC_NA_VALUES = (*NA_VALUES, "na", "Null", "-", "--", "\u2013", "\u2014", "?", "..")

# Days since 1970 of a spreadsheet's serial number 0, and the serial number of its nonexistent 1900-02-29.
_SPREADSHEET_EPOCH = -25_568
_SPREADSHEET_LEAP_DAY = 60
_MAX_LISTED_CELLS = 4
_MAX_CODE_COUNT = 2  # a column with only this many distinct numbers may be a category


def is_text(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a string or binary type."""
    return dtype in (pl.String, pl.Binary)


def is_quantity(dtype: pl.DataType) -> bool:
    """Return whether `dtype` converts to floats without parsing."""
    return dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Null


def is_date_column(dtype: pl.DataType, text_format: str | None) -> bool:
    """Return whether a column of `dtype`, parsed by `text_format` if it is text, contains dates."""
    return dtype in (pl.Date, pl.Datetime) or text_format in DATE_FORMATS


def convert_to_labels(column: pl.Series) -> pl.Series:
    """Convert cells to labels: padding is stripped, 1.0 becomes 1, and a blank becomes null."""
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise InputError(messages.nested_column(column=column.name, dtype=str(column.dtype)))
    if column.dtype.is_float():
        return (column.fill_nan(None) + 0.0).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype == pl.Binary:
        labels = {cell: decode_cell(cell) for cell in column.drop_nulls().unique()}
        column = pl.Series(column.name, [labels.get(cell) for cell in column], pl.String)
    text = replace_no_break_spaces(column.cast(pl.String))
    return text.str.strip_chars().str.normalize("NFC").replace("", None)


def cast_to_floats(column: pl.Series) -> pl.Series:
    """Convert a typed column to floats; dates, times and durations are in days."""
    dtype = column.dtype
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / MICROSECONDS_PER_DAY
    if dtype == pl.Time:
        return column.to_physical() / (1000 * MICROSECONDS_PER_DAY)
    if dtype.is_temporal():
        return column.dt.epoch("us") / MICROSECONDS_PER_DAY
    return column.cast(pl.Float64)


def parse_quantities(text: pl.Series, text_format: str) -> pl.Series:
    """Parse labels as floats; other cells become null.

    Parameters
    ----------
    text
        A string column, shape (n,).
    text_format
        A decimal mark, a duration format or a date format. Durations and dates are in days.
    """
    if text_format in DECIMAL_MARKS:
        return parse_numbers(text, text_format)
    return (
        parse_durations(text, text_format)
        if text_format in DURATION_FORMATS
        else parse_dates(text, text_format)
    )


def mask_na_values(text: pl.Series, na_values: Sequence[str] = NUMERIC_NA_VALUES) -> pl.Series:
    """Replace the cells of `text` that are among `na_values` with null."""
    return text.replace(list(na_values), None)


def count_quantities(text: pl.Series) -> int:
    """Return the largest number of labels that one decimal mark or duration format parses."""
    return max(parse_quantities(text, text_format).count() for text_format in (*DECIMAL_MARKS, HOURS_FIRST))


def infer_temporal_format(text: pl.Series, parse_context: ParseContext) -> str | None:
    """Return the duration or date format of non-null labels, or None if they have neither."""
    return infer_duration_format(text, parse_context) or infer_date_format(text, parse_context)


def convert_to_numbers(
    column: pl.Series, text_format: str | None, parse_context: ParseContext, advice: str | Option = ""
) -> pl.Series:
    """Convert any column to floats, with null for a missing value.

    Parameters
    ----------
    column
        Numbers, booleans, temporal values or text, shape (n,).
    text_format
        The decimal mark, duration format or date format of text; None to infer it.
    parse_context
        The context for inferring the format and for locating a cell.
    advice
        A clause that ends the error about an unparsable cell, as text or a `Message`; or the `Option` that
        declares a column to be labels. It is omitted for new data, whose column types are fixed.

    Raises
    ------
    InputError
        If a cell is neither a number nor a missing value, or if the format is ambiguous.
    """
    if column.dtype == pl.Duration:
        return _match_fitted_epoch(cast_to_floats(column), parse_context)
    if is_quantity(column.dtype) or column.dtype == pl.Boolean:
        return cast_to_floats(column)
    text = mask_na_values(convert_to_labels(column))
    if parse_context.is_new_data:  # the fit may have had a boolean as 0 and 1
        text = replace_booleans_with_digits(text)
    text_format = (
        text_format
        or infer_duration_format(text.drop_nulls(), parse_context, is_quantity=True)
        or infer_date_format(text.drop_nulls(), parse_context)
        or infer_decimal_mark(text, parse_context)
    )
    numbers = parse_quantities(text, text_format)
    if numbers.null_count() > text.null_count():
        raise InputError(_describe_unparsable_cells(text, numbers, text_format, parse_context, advice))
    if text_format in DURATION_FORMATS:
        return _match_fitted_epoch(numbers, parse_context)
    check_percent_signs(text, numbers, parse_context)
    if text_format in DECIMAL_MARKS and numbers.has_nulls() and column.dtype != pl.Binary:
        amount_pattern = rf"{CURRENCY}|\d{GROUP_SEPARATORS[text_format]}\d{{3}}|\(\s*\d"
        return fill_accounting_zeros(column.cast(pl.String), numbers, amount_pattern, parse_context)
    return numbers


def _describe_unparsable_cells(
    text: pl.Series, numbers: pl.Series, text_format: str, parse_context: ParseContext, advice: str | Option
) -> Message:
    is_invalid = numbers.is_null() & text.is_not_null()
    row_index = is_invalid.arg_true()[0]
    if isinstance(advice, Option):
        advice = messages.declare_labels_advice(parameter=advice.name)
    if text_format in DECIMAL_MARKS:
        expected_type = "number"
    else:
        expected_type = "duration" if text_format in DURATION_FORMATS else "date"
    return messages.unparsable_cell(
        column=text.name,
        expected_type=expected_type,
        location=parse_context.describe_row(row_index),
        cell=quote_value(text[row_index]),
        other_cells=format_list(text.filter(is_invalid).unique(maintain_order=True)[1:], _MAX_LISTED_CELLS),
        advice="" if parse_context.is_new_data else advice,
    )


def _match_fitted_epoch(days: pl.Series, parse_context: ParseContext) -> pl.Series:
    """Shift durations for a saved study that encodes a workbook's durations as dates around 1900."""
    if parse_context.fitted_formats.get(days.name) not in DATE_FORMATS:
        return days
    return days + _SPREADSHEET_EPOCH - (days >= _SPREADSHEET_LEAP_DAY).cast(pl.Float64)


def resolve_missing_codes(
    missing: Mapping[str, Sequence[str]], names: Sequence[str], strict: bool = True
) -> dict[str, list[str]]:
    """Return the declared missing-value codes by column.

    Parameters
    ----------
    missing
        The codes by column name or pattern, as `ReadOptions` normalizes them.
    names
        The column names of the table.
    strict
        Whether a key of `missing` that matches no column is an error.
    """
    lookup = ColumnLookup(list(dict.fromkeys(names)) if missing else [])
    codes: dict[str, list[str]] = {}
    for pattern, pattern_codes in missing.items():
        with nullcontext() if strict else suppress(InputError):
            for name in lookup.resolve_patterns(pattern, Option("missing")).names:
                codes.setdefault(name, []).extend(pattern_codes)
    return codes


def parse_numeric_codes(codes: Sequence[str]) -> pl.Series:
    """Return those missing-value `codes` that are float literals, as floats."""
    return pl.Series(codes).cast(pl.Float64, strict=False).drop_nulls()


def mask_missing_codes(
    column: pl.Series, codes: Sequence[str], labels: ValueLabels | None = None
) -> pl.Series:
    """Replace missing-value codes with null.

    Parameters
    ----------
    column
        A column of any type, shape (n,).
    codes
        The codes as text. A code may be given by its value label.
    labels
        The value labels of `column`.
    """
    codes = [*codes, *(str(code) for code, label in (labels or {}).items() if label in codes)]
    numbers = parse_numeric_codes(codes)
    if column.dtype.is_numeric():
        stored_codes = numbers.cast(pl.Float32).cast(pl.Float64) if column.dtype == pl.Float32 else numbers
        is_missing = column.cast(pl.Float64).is_in(stored_codes.to_list())
    else:
        text = convert_to_labels(column)
        is_missing = text.is_in(
            [
                *convert_to_labels(pl.Series(codes, dtype=pl.String)).drop_nulls(),
                *_find_equivalent_labels(text, numbers),
            ]
        )
    return column.to_frame().select(pl.when(~pl.lit(is_missing)).then(pl.first())).to_series()


def _find_equivalent_labels(text: pl.Series, numbers: pl.Series) -> list[str]:
    """Return the labels that equal one of `numbers`, by the decimal mark that parses most of `text`."""
    if numbers.is_empty():
        return []
    labels = text.drop_nulls().unique()
    values_by_mark = [parse_numbers(labels, mark) for mark in DECIMAL_MARKS]
    max_count = max(values.count() for values in values_by_mark)
    matches = [
        label
        for values in values_by_mark
        if values.count() == max_count
        for label in labels.filter(values.is_in(numbers.to_list()))
    ]
    # Among numbers a dash is zero or missing, so it is missing either way if 0 is a missing-value code.
    is_numeric = max_count > max(_MAX_CODE_COUNT, len(labels) / 2)
    return [*matches, *DASHES] if is_numeric and (numbers == 0).any() else matches


def replace_codes_with_labels(column: pl.Series, labels: ValueLabels) -> pl.Series:
    """Replace codes with their value labels, as an enum that is ordered by code.

    Parameters
    ----------
    column
        The codes, shape (n,).
    labels
        The value labels. A code without a label is kept as text.
    """
    codes = column.drop_nulls().unique().sort()
    code_texts = convert_to_labels(codes)
    levels = [labels.get(code, "").strip() or text for code, text in zip(codes, code_texts, strict=True)]
    level_counts = Counter(levels)
    levels = [
        level if level_counts[level] == 1 else f"{level} ({text})"
        for level, text in zip(levels, code_texts, strict=True)
    ]
    return column.replace_strict(codes, levels, default=None, return_dtype=pl.Enum(levels))
