"""Find the rows of a file that are not observations: blank rows, and a last row of totals."""

from functools import partial

import numpy as np
import polars as pl

from fiddle_ate.data.encoding.encoder import compute_dummy_offsets
from fiddle_ate.data.encoding.fitting import MAX_DENSE_LEVELS
from fiddle_ate.data.sample import BINARY_LEVEL_COUNT, EncodingSpec
from fiddle_ate.io.parsing.columns import NA_VALUES, convert_to_labels, mask_na_values, parse_quantities
from fiddle_ate.matrix.moments import compute_column_moments
from fiddle_ate.matrix.source import Block, Source

MIN_SUMMAND_COUNT = 10  # a value may equal the sum of fewer by coincidence
EXACT_TOTAL_TOLERANCE = 1e-6
ROUNDED_TOTAL_TOLERANCE = 0.02
MIN_ROUNDED_TOTAL_RATIO = 20  # to the largest summand, beyond which a total may have been rounded
TAIL_ROW_COUNT = 1000  # a last value that repeats among these rows is not a total
_TOTAL_LABEL = r"(?i)^(grand )?(totals?|totale|totaal|sum|summe|gesamt):?$"


def find_totals_row(treatment: pl.Series) -> np.ndarray:
    """Return the index, if any, of a last treatment value that is the sum of the others or is 'Total'."""
    tail = mask_na_values(convert_to_labels(treatment.tail(TAIL_ROW_COUNT))).drop_nulls()
    if tail.is_empty() or (tail == tail[-1]).sum() > 1:
        return np.empty(0, int)
    text = mask_na_values(convert_to_labels(treatment))
    rows = text.is_not_null().arg_true().to_numpy().astype(int)
    text = text.drop_nulls()
    has_total_label = text.tail(1).str.contains(_TOTAL_LABEL).all() and (text == text[-1]).sum() == 1
    parsed_columns = (parse_quantities(text, decimal_mark).to_numpy() for decimal_mark in ".,")
    is_total = has_total_label or any(_is_total(values[-1], values[:-1]) for values in parsed_columns)
    return rows[-1:] if is_total else rows[:0]


def find_non_data_rows(source: Source, spec: EncodingSpec) -> np.ndarray:
    """Find the rows that have no covariate at all, and a last row that is the sum of a column.

    Parameters
    ----------
    source
        The encoded rows, shape (n, p).
    spec
        The specification by which they were encoded.

    Returns
    -------
    ndarray of bool, shape (n,)
    """
    mask = np.concatenate(list(source.map(partial(_find_blank_rows, spec))))
    if (~mask).sum() <= MIN_SUMMAND_COUNT:
        return mask
    last_row = np.flatnonzero(~mask)[-1]
    moments = compute_column_moments(source)
    column_sums = moments.count * moments.mean
    is_half_of_sum = np.isclose(2 * moments.maximum, column_sums, rtol=ROUNDED_TOTAL_TOLERANCE, atol=0)
    columns = np.flatnonzero((is_half_of_sum & (moments.maximum > 0))[: len(spec.numeric_columns)])
    if len(columns):
        for values in np.concatenate(list(source.map(partial(_take_dense_columns, columns)))).T:
            mask[last_row] |= _is_total(values[last_row], values[:last_row].astype(float))
    return mask


def _is_total(value: float, summands: np.ndarray) -> bool:
    summands = summands[~np.isnan(summands)]
    if np.count_nonzero(summands) < MIN_SUMMAND_COUNT or not value > summands.max():
        return False
    may_be_rounded = value > MIN_ROUNDED_TOTAL_RATIO * summands.max()
    tolerance = ROUNDED_TOTAL_TOLERANCE if may_be_rounded else EXACT_TOTAL_TOLERANCE
    return bool(np.isclose(value, summands.sum(), rtol=tolerance, atol=0))


def _take_dense_columns(columns: np.ndarray, block: Block) -> np.ndarray:
    return block.dense[:, columns[columns < block.dense.shape[1]]]


def _find_blank_rows(spec: EncodingSpec, block: Block) -> np.ndarray:
    dense, sparse = block
    if dense.shape[1] < len(spec.numeric_columns):  # a sparse matrix, whose empty cells are zeros
        return np.zeros(len(dense), bool)
    is_blank = np.isnan(dense[:, : len(spec.numeric_columns)]).all(axis=1)
    offsets = compute_dummy_offsets(spec)
    for category, start, stop in zip(spec.categories, offsets, offsets[1:], strict=False):
        if not is_blank.any():
            break
        is_observed = np.array(
            [level not in NA_VALUES for level in category.levels] + [False] * category.has_missing_level
        )
        if len(category.levels) > MAX_DENSE_LEVELS:
            dummies = sparse[:, start - dense.shape[1] : stop - dense.shape[1]]
        elif len(is_observed) == BINARY_LEVEL_COUNT:
            dummies = np.column_stack([1 - dense[:, start], dense[:, start]])
        else:
            dummies = dense[:, start:stop]
        is_blank &= ~(dummies @ is_observed.astype(float) > 0)
    return is_blank
