"""Converting many text columns to floats at once, with the result of parsing each separately."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import polars as pl

from fiddle_ate.io.parsing.columns import NA_VALUES, NUMERIC_NA_VALUES
from fiddle_ate.io.parsing.numbers import (
    AMBIGUOUS_NUMBER,
    UNGROUPED_INTEGER,
    ZERO_PADDED_GROUP,
    parse_plain_numbers,
)
from fiddle_ate.io.table_reader import ASSUMED_DECIMAL_POINT, ParseContext
from fiddle_ate.options.fitting import DECIMAL_MARKS

_BATCH_CELLS = 1 << 20
_GROUP_DIGITS = 3
_GROUP_SIZE = 10**_GROUP_DIGITS


def reduce_any_by_column(mask: pl.Series, column_count: int) -> np.ndarray:
    """Reduce a mask over concatenated columns of equal length to one boolean for each column."""
    return np.asarray(mask.fill_null(False).to_numpy().reshape(column_count, -1).any(axis=1))


def requires_decimal_mark(values: np.ndarray) -> bool:
    """Return whether some value cannot be a grouped integer, such as 1.040, parsed as a fraction."""
    magnitudes = np.abs(values[np.isfinite(values)])
    fractions = magnitudes[magnitudes != np.floor(magnitudes)]
    return bool(
        np.any((fractions < 1) | (fractions > _GROUP_SIZE) | (fractions != fractions.round(_GROUP_DIGITS)))
    )


def convert_numeric_columns(columns: Sequence[pl.Series], parse_context: ParseContext) -> list[pl.Series]:
    """Return, as floats, those text `columns` that contain only plain numbers with an unambiguous mark."""
    if not columns or columns[0].is_empty():
        return []
    batch_size = max(1, _BATCH_CELLS // len(columns[0]))
    batches = batched(columns, batch_size, strict=False)
    return [column for batch in batches for column in _convert_batch(batch, parse_context)]


def _convert_batch(columns: Sequence[pl.Series], parse_context: ParseContext) -> list[pl.Series]:
    column_count = len(columns)
    row_count = len(columns[0])
    cells = pl.concat(columns, rechunk=True).str.strip_chars_start(" ")
    is_pending = np.ones(column_count, bool)
    is_missing = cells.is_in(["", *NUMERIC_NA_VALUES]).fill_null(True)
    if (is_empty := ~reduce_any_by_column(~is_missing, column_count)).any():  # "-" and "?" may be levels
        is_pending = ~(is_empty & reduce_any_by_column(~cells.is_in(["", *NA_VALUES]), column_count))
    cells = cells.set(is_missing, None)
    converted = []
    for mark in [parse_context.decimal] if parse_context.decimal else DECIMAL_MARKS:
        if not is_pending.any():
            break
        numbers = parse_plain_numbers(cells, mark)
        is_numeric = is_pending & ~reduce_any_by_column(numbers.is_null() & ~is_missing, column_count)
        for index in np.flatnonzero(is_numeric).tolist():
            is_pending[index] = False
            values = numbers.slice(index * row_count, row_count)
            if parse_context.decimal or requires_decimal_mark(values.to_numpy()):
                converted.append(values.alias(columns[index].name))
                is_numeric[index] = False
        if is_numeric.any():
            converted += [
                numbers.slice(index * row_count, row_count).alias(columns[index].name)
                for index in np.flatnonzero(_check_mark(cells, is_numeric, mark, parse_context)).tolist()
            ]
    return converted


def _check_mark(
    cells: pl.Series, is_candidate: np.ndarray, mark: str, parse_context: ParseContext
) -> np.ndarray:
    """Return the candidate columns in which `mark` is absent or is known to be the decimal mark."""
    column_count = len(is_candidate)
    has_mark = cells.str.contains(mark, literal=True)
    is_ambiguous = is_candidate & reduce_any_by_column(has_mark, column_count)
    if is_ambiguous.any():
        is_ambiguous &= ~reduce_any_by_column(has_mark & ~cells.str.contains(AMBIGUOUS_NUMBER), column_count)
    if is_ambiguous.any() and parse_context.infer_decimal() in (
        (".", ASSUMED_DECIMAL_POINT) if mark == "." else (",",)
    ):
        is_ambiguous &= reduce_any_by_column(cells.str.contains(ZERO_PADDED_GROUP), column_count)
        is_ambiguous &= reduce_any_by_column(cells.str.contains(UNGROUPED_INTEGER), column_count)
    return is_candidate & ~is_ambiguous
