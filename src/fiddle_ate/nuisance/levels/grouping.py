"""The partition of the rows by one covariate, and the moments of residuals within its levels."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fiddle_ate.selection.family import EPSILON

# A level of m units is weighted by 1 / (m + this) squared, which is optimal at an intraclass correlation of
# 1 / (1 + this). Without it, a few large levels would decide every moment.
LEVEL_SIZE_OFFSET = 10
MIN_NESTED_PAIR_SHARE = 0.5
MIN_WITHIN_VARIANCE_SHARE = 0.02
MIN_DISPERSION = 1e-6


class PairMoment(NamedTuple):
    """A weighted sum, over the pairs of distinct units of one level, of products of residuals."""

    total: float
    std_error: float  # without level effects

    @property
    def z_score(self) -> float:
        return self.total / (self.std_error + EPSILON)


class VarianceComponents(NamedTuple):
    level_variance: float  # of the level effects, on the link scale
    std_error: float  # of `level_variance`
    dispersion: float  # the variance of a unit's score within its level, divided by its information
    explained_share: float  # of the residual variance, by the level effects of the other units


@dataclass(frozen=True, kw_only=True, eq=False)
class Grouping:
    """Rows within units within levels. A row is predicted from the other units of its level.

    Attributes
    ----------
    codes
        Shape (n,): the level of each row.
    units
        Shape (n,): the unit of each row; None if each row is a unit.
    unit_codes
        Shape (units,): the level of each unit.
    """

    codes: np.ndarray
    units: np.ndarray | None
    unit_codes: np.ndarray

    @cached_property
    def unit_counts(self) -> np.ndarray:
        """The number of units of each level."""
        return np.bincount(self.unit_codes)

    @cached_property
    def _level_weights(self) -> np.ndarray:
        return 1 / np.square(self.unit_counts + float(LEVEL_SIZE_OFFSET))

    def sum_by_unit(self, values: np.ndarray) -> np.ndarray:
        """Reduce shape (n,) to (units,)."""
        return values if self.units is None else np.bincount(self.units, values)

    def sum_within_unit(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the sum of `values`, shape (n,), over its unit."""
        return values if self.units is None else np.bincount(self.units, values)[self.units]

    def sum_within_level(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the sum of `values`, shape (n,), over its level."""
        return np.bincount(self.codes, values)[self.codes]

    def compute_level_means(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Return for each row the weighted mean of `values` in its level; 0 in a level without weight."""
        return self.sum_within_level(weight * values) / (self.sum_within_level(weight) + EPSILON)

    def compute_pair_moment(self, first: np.ndarray, second: np.ndarray) -> PairMoment:
        """Measure the covariance of the level effects in two residuals, each of shape (n,).

        A unit is not paired with itself, so the expectation is 0 unless the residuals share level effects.
        """
        is_same = first is second
        first, second = self.sum_by_unit(first), self.sum_by_unit(second)
        products = first * second
        product_sums = np.bincount(self.unit_codes, products)
        first_sums = np.bincount(self.unit_codes, first)
        if is_same:
            totals = np.square(first_sums) - product_sums
            variances = 2 * np.square(product_sums)
        else:
            totals = first_sums * np.bincount(self.unit_codes, second) - product_sums
            variances = np.bincount(self.unit_codes, first**2) * np.bincount(self.unit_codes, second**2)
            variances += np.square(product_sums)
        variances = np.maximum(variances - 2 * np.bincount(self.unit_codes, np.square(products)), 0)
        weights = self._level_weights * (self.unit_counts > 1)
        return PairMoment(float(weights @ totals), float(np.square(weights) @ variances) ** 0.5)

    def estimate_variance_components(self, scores: np.ndarray, information: np.ndarray) -> VarianceComponents:
        """Estimate by the method of moments, from each row's weighted residual and its weighted variance."""
        moment = self.compute_pair_moment(scores, scores)
        pair_information = self.compute_pair_moment(information, information).total + EPSILON
        level_variance = max(moment.total, 0) / pair_information
        scores, information = self.sum_by_unit(scores), self.sum_by_unit(information)
        level_information = np.bincount(self.unit_codes, information)[self.unit_codes]
        shares = information / (level_information + EPSILON)
        deviations = scores - shares * np.bincount(self.unit_codes, scores)[self.unit_codes]
        dispersion = max(deviations @ deviations / (information @ (1 - shares) + EPSILON), MIN_DISPERSION)
        signal = level_variance * (level_information - information)
        explained = level_variance * np.square(information) @ (signal / (signal + dispersion))
        return VarianceComponents(
            level_variance=level_variance,
            std_error=moment.std_error / pair_information,
            dispersion=float(dispersion),
            explained_share=float(explained / (scores @ scores + EPSILON)),
        )


def build_grouping(codes: np.ndarray, clusters: np.ndarray | None, *, keeps_clusters: bool) -> Grouping:
    """Group the rows by the level `codes`, shape (n,).

    The rows of a level that share a cluster are one unit, since they are dependent. But levels that are
    nested in the clusters can only be estimated within them, so there each row is a unit, unless
    `keeps_clusters`.
    """
    if clusters is not None:
        cluster_count = int(clusters.max()) + 1
        keys, units, unit_sizes = np.unique(
            codes * cluster_count + clusters, return_inverse=True, return_counts=True
        )
        unit_codes = keys // cluster_count
        level_sizes = np.bincount(codes)
        # The mean over rows of the share of the level's other rows that are in the same cluster.
        nested_rows = np.sum(unit_sizes * (unit_sizes - 1) / np.maximum(level_sizes[unit_codes] - 1, 1))
        if keeps_clusters or nested_rows < MIN_NESTED_PAIR_SHARE * level_sizes[level_sizes > 1].sum():
            return Grouping(codes=codes, units=units, unit_codes=unit_codes)
    return Grouping(codes=codes, units=None, unit_codes=codes)


def varies_within_groups(values: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether `values` differ within the groups of `codes`, both of shape (n,).

    They do if the variance within groups is at least MIN_WITHIN_VARIANCE_SHARE of the total variance.
    """
    sizes = np.bincount(codes)
    deviations = values - (np.bincount(codes, values) / np.maximum(sizes, 1))[codes]
    df = len(codes) - np.count_nonzero(sizes)
    return bool(deviations @ deviations > MIN_WITHIN_VARIANCE_SHARE * df * values.var())
