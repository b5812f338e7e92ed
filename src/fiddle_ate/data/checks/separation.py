"""Test whether a column perfectly separates the classes of a target.

The screen passes on any subset of the rows if the test passes on all of them. The test also requires that
the separation is not a coincidence, however many columns were tested.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from fiddle_ate.data.checks.row_sample import MAX_DISCRETE_VALUES

MAX_EXTRA_CLASS_CHANGES = 2  # along a sorted column, beyond the minimum; allows for a band such as |x| > 1
MAX_CODE_COUNT = 250
MIN_ROWS_PER_CODE = 20
MIN_COPY_CLASS_SIZE = 5  # of the second largest class, for a one-to-one recoding to count as a copy


class _ClassRuns(NamedTuple):
    """Statistics of the classes along each sorted column, over its observed values."""

    is_pure: np.ndarray  # no value occurs in two classes
    change_count: np.ndarray
    distinct_count: np.ndarray
    observed_count: np.ndarray


def screen_separation(values: np.ndarray, classes: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `values`, shape (n, p), that may separate `classes`."""
    runs = _summarize_class_runs(values, classes)
    has_few_changes = runs.change_count < len(np.unique(classes)) + MAX_EXTRA_CLASS_CHANGES
    is_discrete = is_categorical | (runs.distinct_count <= MAX_DISCRETE_VALUES)
    is_candidate = runs.is_pure & (has_few_changes | is_discrete)
    # Integers may be a long list of codes, but then they repeat even among the sampled rows.
    may_be_codes = (runs.distinct_count <= MAX_CODE_COUNT) & (runs.distinct_count < runs.observed_count)
    columns = np.flatnonzero(runs.is_pure & ~is_candidate & may_be_codes)
    is_candidate[columns] = _is_integer_valued(values[:, columns])
    return is_candidate


def detect_separation(
    values: np.ndarray,
    classes: np.ndarray,
    cluster: np.ndarray | None,
    *,
    is_categorical: bool,
    is_complete: bool,
    min_log_ratio: float,
) -> bool:
    """Return whether `values` classify every row correctly, by thresholds or as a list of codes.

    `is_complete` states that no row was dropped for a missing value. `min_log_ratio` is the reduction in the
    description length of the classes, in nats, beyond which the separation is significant.
    """
    runs = _summarize_class_runs(values[:, None], classes)
    change_count = runs.change_count.item()
    distinct_count = runs.distinct_count.item()
    class_sizes = _count_independent_units(classes, cluster)
    class_count = len(class_sizes)
    if not runs.is_pure.item() or class_count <= 1:
        return False
    second_largest_size = np.sort(np.bincount(classes))[-2]
    if distinct_count == class_count and is_complete and second_largest_size >= MIN_COPY_CLASS_SIZE:
        return True
    description_lengths = [np.inf]  # of the class of every unit given `values`, under each model
    if not is_categorical and change_count < class_count + MAX_EXTRA_CLASS_CHANGES:
        extra_change_length = (change_count + 1 - class_count) * np.log(class_sizes.sum() * class_count)
        description_lengths.append(compute_log_multinomial(np.ones(class_count)) + extra_change_length)
    max_code_count = min(MAX_CODE_COUNT, runs.observed_count.item() / MIN_ROWS_PER_CODE)
    if (
        is_categorical
        or distinct_count <= MAX_DISCRETE_VALUES
        or (distinct_count <= max_code_count and _is_integer_valued(values))
    ):
        description_lengths.append(distinct_count * np.log(class_count))
    return bool(compute_log_multinomial(class_sizes) - min(description_lengths) > min_log_ratio)


def compute_log_multinomial(sizes: np.ndarray) -> float:
    """Return the logarithm of the number of assignments of units to groups of these `sizes`."""
    return float(gammaln(sizes.sum() + 1) - gammaln(sizes + 1).sum())


def _summarize_class_runs(values: np.ndarray, classes: np.ndarray) -> _ClassRuns:
    columns = np.ascontiguousarray(values.T)
    order = columns.argsort(axis=1)
    sorted_values = np.take_along_axis(columns, order, axis=1)
    sorted_classes = classes.astype(np.int8)[order]
    is_observed = ~np.isnan(sorted_values)
    is_tied = sorted_values[:, 1:] == sorted_values[:, :-1]
    is_change = (sorted_classes[:, 1:] != sorted_classes[:, :-1]) & is_observed[:, 1:]
    observed_count = is_observed.sum(1)
    return _ClassRuns(
        is_pure=~(is_tied & is_change).any(1),
        change_count=is_change.sum(1),
        distinct_count=observed_count - is_tied.sum(1),
        observed_count=observed_count,
    )


def _is_integer_valued(values: np.ndarray) -> np.ndarray:
    return ~(np.abs(values - np.round(values)) > 0).any(0)


def _count_independent_units(classes: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """Return the size of each nonempty class. A cluster that lies entirely in one class counts once."""
    weights = None
    if cluster is not None and len(cluster):
        cluster_sizes = np.bincount(cluster)[cluster]
        class_sums = np.bincount(cluster, classes)[cluster]
        is_mixed = np.bincount(cluster, classes * cluster_sizes != class_sums)[cluster] > 0
        weights = np.where(is_mixed, 1, 1 / cluster_sizes)
    sizes = np.bincount(classes, weights)
    return sizes[sizes > 0]
