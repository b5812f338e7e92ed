"""Test whether a column and a numeric target are monotone recodings of each other.

The screen passes on any subset of the rows if the test passes on all of them. The test also requires that
the relation is not a coincidence, however many columns were tested.
"""

from itertools import pairwise

import numpy as np
from scipy.special import gammaln

from fiddle_ate.data.checks.row_sample import MAX_DISCRETE_VALUES
from fiddle_ate.data.checks.separation import compute_log_multinomial

MIN_CONCORDANT_PAIR_SHARE = 0.97
MIN_ROWS_PER_CELL = 3  # of equal covariate and arm, to show that an outcome is free of noise
MAX_ROUNDING_RATIO = 3  # of the distinct target values to those of a column that merely rounds them
MAX_COARSE_BIN_COUNT = 3
MIN_BIN_SIZE = 30  # fewer rows cannot show whether they are a bin of the target or a distant group
MAX_TESTED_BOUNDARIES = 25
BOUNDARY_WINDOW_SHARE = 0.25  # of a bin's values
MAX_BOUNDARY_SPACING_RATIO = 2


def order_levels_by_target(codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Replace each level by the midrange of its `target` values, which gives the levels an order."""
    is_observed = ~np.isnan(codes)
    levels, level_indices = np.unique(codes[is_observed], return_inverse=True)
    minima = np.full(len(levels), np.inf)
    maxima = np.full(len(levels), -np.inf)
    np.minimum.at(minima, level_indices, target[is_observed])
    np.maximum.at(maxima, level_indices, target[is_observed])
    midranges = np.full(len(target), np.nan)
    midranges[is_observed] = (minima / 2 + maxima / 2)[level_indices]
    return midranges


def screen_monotonicity(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `values` that are monotone in `target`, ignoring NaN and ties."""
    order = np.argsort(target)
    minima = values[order]
    maxima = minima
    tie_starts = np.flatnonzero(np.diff(target[order], prepend=-np.inf))
    if len(tie_starts) < len(target):
        minima = np.fmin.reduceat(minima, tie_starts)
        maxima = np.fmax.reduceat(maxima, tie_starts)
    decreases = np.asarray((minima[1:] < maxima[:-1]).any(0))
    increases = np.asarray((maxima[1:] > minima[:-1]).any(0))
    # Only the undecided columns need a comparison across missing values.
    pending_indices = np.flatnonzero(~(decreases & increases))
    minima = minima[:, pending_indices]
    maxima = maxima[:, pending_indices]
    decreases[pending_indices] = (minima[1:] < np.fmax.accumulate(maxima)[:-1]).any(0)
    increases[pending_indices] = (maxima[1:] > np.fmin.accumulate(minima)[:-1]).any(0)
    return ~(decreases & increases)


def detect_monotone_recoding(
    values: np.ndarray, target: np.ndarray, arm: np.ndarray, *, is_categorical: bool, min_log_ratio: float
) -> bool:
    """Return whether `values` are `target` rescaled, rounded, ranked or binned, or the reverse."""
    values = order_levels_by_target(values, target) if is_categorical else values
    if len(values) <= 1 or not screen_monotonicity(values[:, None], target).item():
        return False
    _, groups, group_sizes = np.unique(values, return_inverse=True, return_counts=True)
    distinct_targets, first_rows, ranks, tie_sizes = np.unique(
        target, return_index=True, return_inverse=True, return_counts=True
    )
    group_count = len(group_sizes)
    rank_count = len(distinct_targets)
    log_ratio = min(compute_log_multinomial(group_sizes), compute_log_multinomial(tie_sizes))
    if log_ratio < min_log_ratio + is_categorical * gammaln(group_count + 1):
        return False
    # Ties alone must not produce the monotonicity, as they do if a rare level has only outcomes of zero.
    value_pairs = _count_untied_pairs(group_sizes)
    target_pairs = _count_untied_pairs(tie_sizes)
    joint_pairs = _count_untied_pairs(np.unique_counts(groups * rank_count + ranks).counts)
    if value_pairs + target_pairs - joint_pairs < MIN_CONCORDANT_PAIR_SHARE * min(value_pairs, target_pairs):
        return False
    if rank_count <= group_count:
        return True
    cells = groups * (arm.max() + 1) + arm
    if len(np.unique(cells * rank_count + ranks)) == len(np.unique(cells)) < len(target) / MIN_ROWS_PER_CELL:
        return False  # an outcome without noise, which depends on the treatment as well
    if group_count > MAX_DISCRETE_VALUES and rank_count < MAX_ROUNDING_RATIO * group_count:
        return True
    if group_count <= MAX_COARSE_BIN_COUNT and np.sort(group_sizes)[-2] < MIN_BIN_SIZE:
        return False
    return _are_adjacent_bins(np.split(distinct_targets, np.flatnonzero(np.diff(groups[first_rows])) + 1))


def _count_untied_pairs(group_sizes: np.ndarray) -> float:
    return float(group_sizes.sum() ** 2.0 - (group_sizes**2.0).sum()) / 2


def _are_adjacent_bins(bins: list[np.ndarray]) -> bool:
    """Test for density at the boundaries: that of merely distant groups declines before the boundary."""
    ratios = []
    for lower, upper in list(pairwise(bins))[:: max(1, len(bins) // MAX_TESTED_BOUNDARIES)]:
        boundary = lower[-1] / 2 + upper[0] / 2
        ratios.append(
            min(_compute_spacing_ratio(boundary - lower[::-1]), _compute_spacing_ratio(upper - boundary))
        )
    return bool(ratios) and bool(np.median(ratios) < MAX_BOUNDARY_SPACING_RATIO)


def _compute_spacing_ratio(distances: np.ndarray) -> float:
    """Return the spacing of the values nearest to a boundary, relative to their bin's median spacing."""
    if len(distances) == 1:
        return 0.0
    window = max(1, int(len(distances) * BOUNDARY_WINDOW_SHARE))
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(distances[window] / (window + 0.5) / np.median(np.diff(distances)))
