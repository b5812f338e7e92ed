"""From influence values to variances and their degrees of freedom.

Influence values are scaled so that an estimate's error is their sum. They include the sampling weights.
"""

from typing import NamedTuple

import numpy as np

NORMAL_KURTOSIS = 3


class Variance(NamedTuple):
    """An estimated variance and its degrees of freedom."""

    value: float
    df: float


ZERO_VARIANCE = Variance(0.0, np.inf)


class SamplingUnits(NamedTuple):
    """The independent units of n rows: their clusters or, without `cluster`, the rows themselves."""

    cluster: np.ndarray | None = None  # (n,) codes from 0
    weights: np.ndarray | None = None  # (n,) sampling weights; None for equal ones


INDEPENDENT_ROWS = SamplingUnits()


def sum_by_cluster(influence: np.ndarray, units: SamplingUnits) -> np.ndarray:
    """Sum influence values into independent units, so that `totals.T @ totals` is their covariance.

    A cluster with the share s of the sampling weights has the leverage s, so its square is multiplied by
    1 / (1 - s). For G clusters of equal size that is G / (G - 1).

    Parameters
    ----------
    influence
        Shape (n,) or (n, q).
    units
        The clusters of the n rows.

    Returns
    -------
    totals
        Shape (G,) or (G, q), for the clusters that occur; `influence` itself without clusters.
    """
    cluster = units.cluster
    if cluster is None:
        return influence
    sizes = np.bincount(cluster, units.weights)
    codes = np.flatnonzero(sizes)
    columns = influence.reshape(len(cluster), -1).T
    totals: np.ndarray = np.column_stack([np.bincount(cluster, column)[codes] for column in columns])
    if len(codes) > 1:
        totals = totals / np.sqrt(1 - sizes[codes, None] / sizes.sum())
    return totals.reshape(len(codes), *influence.shape[1:])


def compute_sampling_variance(totals: np.ndarray) -> Variance:
    """Return the variance from one estimate's unit `totals` u, with Satterthwaite's degrees of freedom.

    For m normal totals of equal variance, 3 (Σu²)² / Σu⁴ - 2 is about m, whatever the number of further
    totals that are zero. It falls to 1 as one total comes to dominate.
    """
    squares = np.square(totals)
    value = float(squares.sum())
    max_df = max(len(totals) - 1.0, 1.0)
    if value == 0:
        return Variance(0.0, max_df)
    squares /= value
    return Variance(value, min(NORMAL_KURTOSIS / float(np.einsum("i,i", squares, squares)) - 2, max_df))


def compute_split_variance(split_values: np.ndarray) -> Variance:
    """Return the variance that the random splits add, from the estimate under each of them."""
    if len(split_values) <= 1:
        return ZERO_VARIANCE
    return Variance(float(np.var(split_values, ddof=1)) / len(split_values), len(split_values) - 1.0)


def add_variances(*parts: Variance) -> Variance:
    """Return the variance of a sum of independent errors, with Welch's degrees of freedom."""
    value = sum(part.value for part in parts)
    if value == 0:
        return parts[0]
    return Variance(value, 1 / sum((part.value / value) ** 2 / part.df for part in parts))


def compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def compute_design_effect(values: np.ndarray, cluster: np.ndarray | None) -> float:
    """Return the factor, at least 1, by which clustering inflates the variance of the sum of `values`."""
    if cluster is None:
        return 1.0
    totals = sum_by_cluster(values, SamplingUnits(cluster))
    return max(1.0, float(np.square(totals).sum() / np.square(values).sum()))


def count_units(cluster: np.ndarray | None, indices: np.ndarray) -> int:
    """Return the number of clusters, or without clusters of rows, among the rows at `indices`."""
    return len(indices) if cluster is None else int(np.count_nonzero(np.bincount(cluster[indices])))
