"""The binomial samples that carry the same information as the estimated risks of one record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.sample import Sample

# Effective events, or non-events, in the arm with the fewest. Intervals are interpolated between them.
MAX_SMALL_COUNT = 15
MIN_LARGE_COUNT = 25
CORRELATION_PRIOR_COUNT = 2  # events that shrink a positive correlation between the arms toward 0
MAX_RARE_RISK = 0.5


class BinomialSize(NamedTuple):
    """The size of an arm that follows from its weights and clusters, whichever rows had the events."""

    effective_size: float
    df: float  # from the number of rows or clusters alone


@dataclass(frozen=True)
class EffectiveCounts:
    """One arm, or an arm and its reference, as `sizes` independent trials with the proportions `risks`."""

    risks: tuple[float, ...]
    sizes: tuple[float, ...]
    correlation: float  # of two estimated risks
    df: float  # unlike Satterthwaite's, it does not fall with the number of events

    @property
    def rare_counts(self) -> list[float]:
        """The events or the non-events of each arm, whichever are fewer."""
        return [size * min(risk, 1 - risk) for risk, size in zip(self.risks, self.sizes, strict=True)]

    @property
    def small_count_weight(self) -> float:
        """The weight of the small-count interval against the influence-function interval, from 0 to 1."""
        return float(np.interp(min(self.rare_counts), [MAX_SMALL_COUNT, MIN_LARGE_COUNT], [1, 0]))

    def interpolate_df(self, large_count_df: float) -> float:
        weight = self.small_count_weight
        return 1 / (weight / self.df + (1 - weight) / large_count_df)


def compute_effective_counts(
    risks: np.ndarray, covariance: np.ndarray, design_sizes: Sequence[BinomialSize]
) -> EffectiveCounts:
    """Match the binomial variance to the estimated `covariance` of the `risks` (Korn and Graubard 1998).

    A few events can all fall in rows of low weight, or in separate clusters, and then understate the
    variance. So no size exceeds its entry in `design_sizes`.
    """
    variances = covariance.diagonal()
    std_errors = np.sqrt(variances)
    rare_risks = np.minimum(risks, 1 - risks)
    # Even one event gives a risk of one standard error. A lower one is noise from the outcome model.
    floored_risks = np.minimum(np.maximum(rare_risks, std_errors), MAX_RARE_RISK)
    sizes = np.array([size.effective_size for size in design_sizes])
    has_variance = variances > 0
    sizes[has_variance] = np.minimum(
        sizes[has_variance], (floored_risks * (1 - floored_risks))[has_variance] / variances[has_variance]
    )
    correlation = 0.0
    if len(risks) > 1 and has_variance.all():
        correlation = float(covariance[0, 1] / std_errors.prod())
        rare_count = float((sizes * rare_risks).min())
        correlation = min(correlation, correlation * rare_count / (rare_count + CORRELATION_PRIOR_COUNT))
    df = min(size.df for size in design_sizes)
    return EffectiveCounts(tuple(risks.tolist()), tuple(sizes.tolist()), correlation, df)


def estimate_intracluster_correlation(sample: Sample, outcome: int) -> float:
    """Return the correlation, from 0 to 1, of the outcome between rows that share a cluster and an arm.

    It is pooled over the arms, so that an arm without events has one too.
    """
    if sample.cluster is None:
        return 0.0
    covariance_sum = 0.0
    variance_sum = 0.0
    for arm in range(len(sample.arms)):
        members = np.flatnonzero((sample.arm == arm) & ~np.isnan(sample.y[:, outcome]))
        if not members.size:
            continue
        deviations = sample.y[members, outcome] - sample.y[members, outcome].mean()
        squares = np.square(deviations)
        cluster_sizes = np.bincount(sample.cluster[members])
        covariance_sum += np.square(np.bincount(sample.cluster[members], deviations)).sum() - squares.sum()
        variance_sum += squares.mean() * (cluster_sizes * (cluster_sizes - 1)).sum()
    return float(np.clip(covariance_sum / variance_sum, 0, 1)) if variance_sum else 1.0
