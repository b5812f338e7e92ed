"""An estimate with its influence values, and the delta method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import logit

from fiddle_ate.inference.effective_counts import BinomialSize, EffectiveCounts, compute_effective_counts
from fiddle_ate.inference.variance import (
    ZERO_VARIANCE,
    Variance,
    add_variances,
    compute_sampling_variance,
    compute_split_variance,
)
from fiddle_ate.messages.core import Message


@dataclass(frozen=True, kw_only=True)
class FiniteSampleCorrection:
    """What an interval must allow for beyond the influence values. The default is nothing.

    Attributes
    ----------
    extra_variance
        The variance that the rows fail to show, as with few events. It is independent between estimates.
    model_errors
        Shape (k,), or 0: the change in the estimate under each of k independent errors of its outcome's
        model, of one standard deviation. Estimates for the same outcome share those errors.
    max_df
        An upper limit for the degrees of freedom of the sampling variance.
    binomial_size
        Set if the parameter is a risk, whose interval then allows for small counts.
    note
        A clause about the outcome, if the estimate was reached in an unusual way.
    """

    extra_variance: Variance = ZERO_VARIANCE
    model_errors: np.ndarray | float = 0.0
    max_df: float = np.inf
    binomial_size: BinomialSize | None = None
    note: Message | None = None


NO_CORRECTION = FiniteSampleCorrection()


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """An asymptotically linear estimate of one parameter.

    Attributes
    ----------
    value
        The point estimate.
    influence
        Shape (units,): the influence values, summed by `sum_by_cluster`.
    split_values
        The estimate under each repeated split, up to a constant; empty to add no variance for the splits.
    correction
        What small samples add.
    """

    value: float
    influence: np.ndarray
    split_values: np.ndarray = field(default_factory=lambda: np.empty(0))
    correction: FiniteSampleCorrection = NO_CORRECTION

    @property
    def sampling_std_error(self) -> float:
        """The standard error from the influence values alone."""
        return float(np.linalg.norm(self.influence))


@dataclass(frozen=True, kw_only=True)
class EstimateSummary:
    """All that an interval needs of an estimate. It holds no per-row values."""

    value: float  # for a ratio, its logarithm
    variance: Variance
    scale: str = "difference"
    is_risk_based: bool = False  # the parameter is a risk, or a contrast of two
    small_counts: EffectiveCounts | None = None  # set if one of those risks has few events or non-events

    @property
    def std_error(self) -> float:
        return float(np.sqrt(self.variance.value))

    @property
    def df(self) -> float:
        """The degrees of freedom of the interval."""
        if self.small_counts is None:
            return float(self.variance.df)
        return float(self.small_counts.interpolate_df(self.variance.df))


class Transform(Protocol):
    """A differentiable function of several parameters."""

    def evaluate(self, values: np.ndarray) -> float: ...

    def compute_gradient(self, values: np.ndarray) -> np.ndarray: ...


class LinkContrast(NamedTuple):
    """The transform link(first) - link(second), or link(first) of a single parameter."""

    apply_link: Callable[[Any], Any]
    compute_derivative: Callable[[Any], Any]

    def evaluate(self, values: np.ndarray) -> float:
        return float(_CONTRAST_SIGNS[: len(values)] @ self.apply_link(values))

    def compute_gradient(self, values: np.ndarray) -> np.ndarray:
        return _CONTRAST_SIGNS[: len(values)] * self.compute_derivative(values)


_CONTRAST_SIGNS = np.array([1.0, -1.0])
LINK_CONTRASTS = {
    "difference": LinkContrast(lambda mean: mean, np.ones_like),
    "ratio": LinkContrast(np.log, lambda mean: 1 / mean),
    "odds_ratio": LinkContrast(logit, lambda mean: 1 / (mean * (1 - mean))),
}


def apply_delta_method(transform: Transform, *estimates: Estimate) -> Estimate:
    """Estimate a function of several parameters by its first-order expansion.

    Parameters
    ----------
    transform
        The function, with one argument for each of `estimates`.
    estimates
        Estimates on the same units and the same splits.
    """
    values = np.array([estimate.value for estimate in estimates])
    gradient = transform.compute_gradient(values)
    corrections = [estimate.correction for estimate in estimates]
    extra_variance = Variance(
        float(gradient**2 @ [correction.extra_variance.value for correction in corrections]),
        min(correction.extra_variance.df for correction in corrections),
    )
    terms = (slope * estimate.influence for slope, estimate in zip(gradient, estimates, strict=True))
    return Estimate(
        value=transform.evaluate(values),
        influence=reduce(np.add, terms),
        split_values=gradient @ np.array([estimate.split_values for estimate in estimates]),
        correction=FiniteSampleCorrection(
            extra_variance=extra_variance,
            model_errors=gradient @ _stack_model_errors(estimates),
            max_df=min(correction.max_df for correction in corrections),
        ),
    )


def _stack_model_errors(estimates: Sequence[Estimate]) -> np.ndarray:
    """Return shape (estimates, k)."""
    return np.vstack(np.broadcast_arrays(*(estimate.correction.model_errors for estimate in estimates)))


def summarize_estimate(estimate: Estimate) -> EstimateSummary:
    """Add up the variance of `estimate`: from sampling, from its correction and from the splits."""
    sampling_variance = compute_sampling_variance(estimate.influence)
    variance = add_variances(
        Variance(sampling_variance.value, min(sampling_variance.df, estimate.correction.max_df)),
        estimate.correction.extra_variance,
        Variance(float(np.square(estimate.correction.model_errors).sum()), np.inf),
        compute_split_variance(estimate.split_values),
    )
    return EstimateSummary(value=float(estimate.value), variance=variance)


def summarize_contrast(contrast: Estimate, components: Sequence[Estimate], scale: str) -> EstimateSummary:
    """Summarize a contrast, with the effective counts of its components if they are risks.

    Parameters
    ----------
    contrast
        The result of the delta method for `LINK_CONTRASTS[scale]` and `components`.
    components
        One estimate, or an estimate and its reference.
    scale
        A key of `LINK_CONTRASTS`.
    """
    summary = replace(summarize_estimate(contrast), scale=scale)
    sizes = [size for component in components if (size := component.correction.binomial_size) is not None]
    if len(sizes) < len(components):
        return summary
    covariance = np.array(
        [[np.einsum("i,i", row.influence, column.influence) for column in components] for row in components]
    )
    model_errors = _stack_model_errors(components)
    covariance += model_errors @ model_errors.T
    if (split_count := len(contrast.split_values)) > 1:
        covariance += np.cov([component.split_values for component in components]) / split_count
    risks = np.array([component.value for component in components])
    counts = compute_effective_counts(risks, covariance, sizes)
    return replace(summary, is_risk_based=True, small_counts=counts if counts.small_count_weight else None)
