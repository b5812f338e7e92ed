"""Confidence intervals and p-values, pointwise or simultaneous."""

from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, stdtr, stdtrit

from fiddle_ate.inference.estimate import LINK_CONTRASTS, EstimateSummary
from fiddle_ate.inference.small_counts import ContrastTest, compute_exact_limits

JOINT_DRAW_COUNT = ContextVar("joint_draw_count", default=100_000)  # a coverage simulation may set fewer
JOINT_BATCH_COUNT = 10
MIN_EIGENVALUE = 1e-10  # of a correlation matrix; a smaller one is rounding error
MAX_LOG_RATIO = 700  # its exponential is still finite


class Interval(NamedTuple):
    """An estimate and its confidence limits, under the field names that the records share."""

    estimate: float
    std_error: float
    conf_low: float
    conf_high: float


class ReferenceDistribution:
    """The distribution of the t-statistics, from which critical values and p-values are read.

    A simultaneous band holds each estimate to one stricter pointwise level, simulated from normal errors,
    and each keeps its degrees of freedom. Simulation error cannot make it wider than Bonferroni's.

    Parameters
    ----------
    covariance
        Shape (q, q), of the estimates that the intervals must cover at once; None for pointwise intervals.
    alternative
        "two-sided", "greater" or "less".
    """

    def __init__(self, covariance: np.ndarray | None = None, alternative: str = "two-sided") -> None:
        self.alternative = alternative
        self._tail_count = 2 if alternative == "two-sided" else 1
        self._test_count = 1 if covariance is None else len(covariance)
        self._maxima = None
        if covariance is not None and len(covariance) > 1:
            self._maxima = _simulate_maxima(covariance, is_two_sided=alternative == "two-sided")

    def compute_critical_value(self, level: float, df: float = np.inf) -> float:
        """Return the distance, in standard errors, from an estimate to its confidence limit."""
        tail = (1 - level) / self._tail_count
        if self._maxima is not None:
            quantile = self._maxima[int(level * len(self._maxima))]
            tail = np.clip(ndtr(-quantile), tail / self._test_count, tail)
        return float(-stdtrit(df, tail))

    def compute_tail_probability(self, statistic: float, df: float = np.inf) -> float:
        """Return the p-value of the t-statistic `statistic`."""
        signed = {"two-sided": abs(statistic), "greater": statistic, "less": -statistic}[self.alternative]
        tail = stdtr(df, -signed)
        pointwise = self._tail_count * tail
        if self._maxima is None:
            return float(pointwise)
        exceedance_count = len(self._maxima) - np.searchsorted(self._maxima, -ndtri(tail))
        simulated = (exceedance_count + 1) / (len(self._maxima) + 1)
        return float(np.clip(simulated, pointwise, self._test_count * pointwise))


TWO_SIDED = ReferenceDistribution()
GREATER = ReferenceDistribution(alternative="greater")
LESS = ReferenceDistribution(alternative="less")


def compute_interval(
    summary: EstimateSummary, level: float, distribution: ReferenceDistribution = TWO_SIDED
) -> Interval:
    """Return the interval of an effect: Student's, or for small counts that of an inverted test.

    Parameters
    ----------
    summary
        The effect. A ratio is given as its logarithm, and returned as a ratio.
    level
        The confidence level.
    distribution
        Whether the interval is simultaneous, and whether one end is open.
    """
    test = _build_test(summary)
    critical_value = distribution.compute_critical_value(level, summary.df)
    values = np.array([summary.value, test.find_limit(critical_value), test.find_limit(-critical_value)])
    is_ratio = summary.scale != "difference"
    if is_ratio:
        values = np.exp(np.minimum(values, MAX_LOG_RATIO))
    elif summary.is_risk_based:
        values = values.clip(-1, 1)
    estimate, low, high = values.tolist()
    min_effect = 0.0 if is_ratio else -np.inf
    return Interval(
        estimate=estimate,
        std_error=summary.std_error * estimate if is_ratio else summary.std_error,
        conf_low=min_effect if distribution.alternative == "less" else low,
        conf_high=np.inf if distribution.alternative == "greater" else high,
    )


def compute_mean_interval(
    summary: EstimateSummary, level: float, distribution: ReferenceDistribution = TWO_SIDED
) -> Interval:
    """Return the two-sided interval of a mean. The parameters are those of `compute_interval`.

    A risk's interval is built on the log odds for large counts, and is Clopper and Pearson's for small ones.
    """
    if not summary.is_risk_based:
        return compute_interval(summary, level, distribution)
    risk = summary.value
    critical_value = distribution.compute_critical_value(level, summary.df)
    margins = np.array([-1, 1]) * summary.std_error * critical_value
    limits = risk + margins
    if 0 < risk < 1:
        limits = expit(logit(risk) + margins * LINK_CONTRASTS["odds_ratio"].compute_derivative(risk))
    if summary.small_counts is not None:
        weight = summary.small_counts.small_count_weight
        exact_limits = np.array(compute_exact_limits(summary.small_counts, critical_value))
        limits = weight * exact_limits + (1 - weight) * limits
    low, high = limits.tolist()
    return Interval(estimate=risk, std_error=summary.std_error, conf_low=low, conf_high=high)


def compute_p_value(summary: EstimateSummary, distribution: ReferenceDistribution = TWO_SIDED) -> float:
    """Return the p-value against no effect, by the test that `compute_interval` inverts."""
    if not summary.std_error:
        return 1.0
    return distribution.compute_tail_probability(_build_test(summary).compute_statistic(0.0), summary.df)


def _build_test(summary: EstimateSummary) -> ContrastTest:
    return ContrastTest(summary.scale, summary.value, summary.std_error, summary.small_counts)


def _simulate_maxima(covariance: np.ndarray, is_two_sided: bool) -> np.ndarray:
    """Return sorted draws, from a fixed seed, of the largest standardized error of the estimates."""
    scale = np.sqrt(np.diag(covariance))
    scale = np.where(scale > 0, scale, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    # The symmetric root is unique, so rounding cannot rotate the eigenvectors and with them the draws.
    root_eigenvalues = np.sqrt(np.where(eigenvalues > MIN_EIGENVALUE, eigenvalues, 0))
    root = ((eigenvectors * root_eigenvalues) @ eigenvectors.T).astype(np.float32)
    rng = np.random.default_rng(0)
    batch_size = JOINT_DRAW_COUNT.get() // JOINT_BATCH_COUNT
    maxima = []
    for _ in range(JOINT_BATCH_COUNT):
        errors = root @ rng.standard_normal((len(root), batch_size), np.float32)
        maxima.append((np.abs(errors) if is_two_sided else errors).max(0))
    return np.sort(np.concatenate(maxima)).astype(float)
