"""Screen every numeric covariate for sentinels, reading in full only the columns that may have one."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from fiddle_ate.data.checks.missing_codes import (
    ARBITRARY_VALUE_ISOLATION,
    MAX_ONE_DIGIT_CODE,
    MIN_SENTINEL_COUNT,
    describe_sentinels,
    is_conventional_code,
    is_one_digit,
)
from fiddle_ate.data.checks.row_sample import RowSample
from fiddle_ate.matrix.moments import Moments
from fiddle_ate.matrix.source import Block
from fiddle_ate.messages.core import Message

# Among thousands of count columns, some have an isolated 8 or 9 in a few rows by coincidence. So a one-digit
# code needs this share of the rows or this count, whichever is less.
ONE_DIGIT_MIN_SHARE = 0.01
ONE_DIGIT_MIN_COUNT = 10


def describe_covariate_sentinels(
    row_sample: RowSample, moments: Moments, measured: Collection[str], dates: Collection[str]
) -> Iterator[Message]:
    """Yield a clause for each covariate with sentinels, except those listed as `measured`.

    A sparse matrix takes no missing-value codes, so it is not screened.
    """
    names = row_sample.decoder.spec.numeric_columns
    if not names or not row_sample.block.dense.shape[1]:
        return
    extremes = np.array([moments.minimum, moments.maximum])[:, : len(names)]
    is_candidate = is_conventional_code(extremes) | _is_isolated(
        extremes, row_sample.block.dense[:, : len(names)]
    )
    columns = np.array(
        [index for index in np.flatnonzero(is_candidate.any(0)) if names[index] not in measured], int
    )
    if not len(columns):
        return
    candidates = np.where(is_candidate & (extremes != 0), extremes, np.nan)[:, columns]
    counts = sum(row_sample.source.map(partial(_count_extremes, columns, candidates)))
    one_digit_min_count = np.clip(
        ONE_DIGIT_MIN_SHARE * row_sample.source.shape[0], MIN_SENTINEL_COUNT, ONE_DIGIT_MIN_COUNT
    )
    min_counts = np.where(is_one_digit(extremes[:, columns]).all(0), one_digit_min_count, MIN_SENTINEL_COUNT)
    for column, values in row_sample.read_full_columns(columns[counts >= min_counts]):
        name = names[column]
        if clause := describe_sentinels(name, values, min_count=MIN_SENTINEL_COUNT, is_date=name in dates):
            yield clause


def _is_isolated(extremes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return, for each extreme, whether it is isolated from the other values of the sample."""
    is_isolated = np.empty(extremes.shape, bool)
    for side, extreme in enumerate(extremes):
        other_values = np.where(sample == extreme, np.nan, sample)
        low = np.fmin.reduce(other_values)
        high = np.fmax.reduce(other_values)
        distance = np.maximum(low - extreme, extreme - high)
        is_isolated[side] = (distance > ARBITRARY_VALUE_ISOLATION * (high - low)) & (high > low)
    return is_isolated


def _count_extremes(columns: np.ndarray, extremes: np.ndarray, block: Block) -> np.ndarray:
    """Count the cells that are a long conventional code or one of `extremes`."""
    values = block.dense[:, columns]
    minima, maxima = extremes
    is_extreme = (values == minima) | (values == maxima)
    return (is_extreme | is_conventional_code(values) & (np.abs(values) > MAX_ONE_DIGIT_CODE)).sum(0)
