"""Winsorize the few values that lie orders of magnitude beyond the rest of their column.

Without this, one value such as 1e12 sets its column's standard deviation, and all other rows become equal
after standardization. One pass counts each candidate column's deviations from its median by octave, that is
by their base-2 logarithm. Outliers are the few deviations that empty octaves separate from the rest.
"""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.moments import Moments, compute_block_moments
from fiddle_ate.matrix.source import Block, Source
from fiddle_ate.matrix.standardized import Scaling, clip_block

OCTAVE_COUNT = 512  # deviations below 2^-511 of a column's largest share the lowest octave
MIN_INLIER_COUNT = 20  # of rows that differ from the median
# The narrowest separation, in octaves, and the row limit beyond it: the larger of a count and a share.
MIN_SEPARATION = 4
MAX_OUTLIER_COUNT = 3
MAX_OUTLIER_SHARE = 0.01
# Beyond this separation float32 could not resolve the other rows, so more rows may be winsorized.
WIDE_SEPARATION = 16
MAX_WIDE_OUTLIER_SHARE = 0.05
TYPICAL_DEVIATION_QUANTILE = 0.9
CANDIDATE_RANGE_RATIO = 5  # of the largest deviation to the typical one; normal data have 2 to 3


class Winsorization(NamedTuple):
    scaling: Scaling  # of the clipped columns, with the limits
    outlier_counts: dict[int, int]  # by matrix column


def compute_robust_scaling(
    source: Source, moments: Moments, sample: Block, numeric_count: int
) -> Winsorization:
    """Return the scaling of `source`, of which the first `numeric_count` columns may have outliers.

    `sample` holds some of its rows.
    """
    medians, typical_deviations = _summarize_sample(sample, moments, numeric_count)
    ranges = np.maximum(moments.maximum[:numeric_count] - medians, medians - moments.minimum[:numeric_count])
    candidates = np.flatnonzero(ranges > CANDIDATE_RANGE_RATIO * typical_deviations)
    outlier_counts = {}
    limits = np.repeat([[-np.inf], [np.inf]], source.shape[1], axis=1)
    if len(candidates):
        count_octaves = partial(_count_octaves, candidates, medians, ranges)
        keys, counts = reduce(_merge_counts, source.map(count_octaves))
        for column, octave, outlier_count in _find_separations(keys, counts):
            half_width = np.ldexp(ranges[column], octave + 1 - OCTAVE_COUNT)
            limits[:, column] = medians[column] + np.array([-half_width, half_width])
            outlier_counts[column] = outlier_count
    if not outlier_counts:
        return Winsorization(Scaling.from_moments(moments), {})
    scaling = Scaling.from_moments(
        reduce(Moments.merge, source.map(partial(_compute_clipped_moments, limits)))
    )
    return Winsorization(Scaling(scaling.center, scaling.inverse_scale, limits), outlier_counts)


def _summarize_sample(sample: Block, moments: Moments, numeric_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median and a typical deviation from it. A sparse column's median is taken as 0."""
    low = moments.minimum[:numeric_count]
    high = moments.maximum[:numeric_count]
    # Indicators and other small integers cannot be separated, although most of a sample may be equal.
    floors = np.where((low == np.round(low)) & (high == np.round(high)) & (high > 1), 1.0, 0.0)
    floors[(low == 0) & (high == 1) | (high <= low)] = np.inf
    if not sample.dense.shape[1]:
        return np.zeros(numeric_count), floors
    values = sample.dense[:, :numeric_count].astype(float)
    medians = _compute_quantiles(values, 0.5)
    medians = np.where(np.isnan(medians), np.minimum(np.maximum(0, low), high), medians)
    medians[~np.isfinite(medians)] = 0
    return medians, np.fmax(_compute_quantiles(np.abs(values - medians), TYPICAL_DEVIATION_QUANTILE), floors)


def _compute_quantiles(values: np.ndarray, probability: float) -> np.ndarray:
    """Return each column's lower quantile over the observed values; `np.nanquantile` loops in Python."""
    ranks = probability * np.maximum((~np.isnan(values)).sum(0) - 1, 0)
    return np.sort(values, axis=0)[ranks.astype(int), np.arange(values.shape[1])]


def _count_octaves(
    candidates: np.ndarray, medians: np.ndarray, ranges: np.ndarray, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys `column * OCTAVE_COUNT + octave` of nonzero deviations, and their counts."""
    if block.dense.shape[1]:
        deviations = np.abs(block.dense[:, candidates] - medians[candidates])
        columns = np.broadcast_to(candidates, deviations.shape)
    else:
        cells = block.sparse[:, candidates]
        deviations = np.abs(cells.data.astype(float))
        columns = candidates[cells.indices]
    is_nonzero = deviations > 0
    columns = columns[is_nonzero]
    _, exponents = np.frexp(deviations[is_nonzero] / ranges[columns])
    octaves = (exponents + OCTAVE_COUNT - 1).clip(0, OCTAVE_COUNT - 1)
    return np.unique(columns * OCTAVE_COUNT + octaves, return_counts=True)


def _merge_counts(*tables: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    keys, counts = map(np.concatenate, zip(*tables, strict=True))
    distinct_keys, inverse = np.unique(keys, return_inverse=True)
    return distinct_keys, np.bincount(inverse, counts)


def _find_separations(keys: np.ndarray, counts: np.ndarray) -> list[tuple[int, int, int]]:
    """Return (column, highest octave of the inliers, outlier count) for each column that has outliers."""
    columns, octaves = np.divmod(keys, OCTAVE_COUNT)
    cumulative_counts = np.cumsum(counts)
    totals = np.bincount(columns, counts)[columns]
    outlier_counts = (
        cumulative_counts[np.searchsorted(columns, columns, side="right") - 1] - cumulative_counts
    )
    separations = np.diff(octaves, append=0)
    max_shares = np.where(separations >= WIDE_SEPARATION, MAX_WIDE_OUTLIER_SHARE, MAX_OUTLIER_SHARE)
    is_separated = (
        (separations >= MIN_SEPARATION)
        & (outlier_counts > 0)
        & (outlier_counts <= np.maximum(MAX_OUTLIER_COUNT, max_shares * totals))
        & (totals - outlier_counts >= MIN_INLIER_COUNT)
    )
    indices = np.flatnonzero(is_separated)
    first_indices = indices[np.unique_all(columns[indices]).indices]
    return [(int(columns[index]), int(octaves[index]), int(outlier_counts[index])) for index in first_indices]


def _compute_clipped_moments(limits: np.ndarray, block: Block) -> Moments:
    return compute_block_moments(clip_block(block, limits))
