"""The largest bias from an omitted variable (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis 2022).

An effect is E[representer * outcome], where the Riesz representer is a signed weight that depends on the
covariates. An unmeasured confounder would change both the representer and the outcome regression, and the
bias is the covariance of the two changes.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fiddle_ate.inference.arms.contrasts import Contrast
from fiddle_ate.inference.arms.estimands import compute_tilting_function
from fiddle_ate.inference.estimate import Estimate, EstimateSummary, apply_delta_method
from fiddle_ate.inference.intervals import GREATER, LESS, compute_interval
from fiddle_ate.inference.score import estimate_weighted_mean

LOWER = -1
UPPER = 1
BISECTION_COUNT = 50
MIN_BIAS_SCALE = 1e-150


class EffectBounds(NamedTuple):
    """Bounds on an effect and their one-sided confidence limits, under the field names of the records."""

    lower: float
    upper: float
    conf_low: float
    conf_high: float


class NullBiasFactors(NamedTuple):
    """The bias factors at which a bound, and its confidence limit, reach the null."""

    bound: float
    limit: float


class _GeometricMean:
    def evaluate(self, values: np.ndarray) -> float:
        return float(np.sqrt(values.prod()))

    def compute_gradient(self, values: np.ndarray) -> np.ndarray:
        return values[::-1] / (2 * self.evaluate(values) or 1)


def estimate_residual_variance(contrast: Contrast) -> Estimate:
    """Estimate E[residual²], counting 0 for rows of other arms or without an outcome, as the weights do."""
    rows = contrast.rows
    squares = np.zeros(len(rows.arm))
    for scores in contrast.untargeted_arm_scores:
        squares[scores.observed_indices] = scores.residuals**2
    return estimate_weighted_mean(squares, rows.weights, rows.units)


def estimate_representer_variance(contrast: Contrast) -> Estimate:
    """Estimate E[representer²], by a score that is orthogonal to the propensity scores."""
    rows = contrast.rows
    membership = contrast.target_weights / rows.weights
    population_share = estimate_weighted_mean(membership, rows.weights, rows.units)
    tilt = compute_tilting_function(contrast.parameter.population, rows.propensity)
    case_weights = rows.compute_complete_case_weights(contrast.parameter.population)
    representers = (tilt * case_weights)[:, None] / contrast.joint_probabilities / population_share.value
    squares = np.zeros(len(membership))
    for scores, representer in zip(contrast.untargeted_arm_scores, representers.T, strict=True):
        squares[scores.observed_indices] = representer[scores.observed_indices] ** 2
    cases = rows.complete_cases
    represented = membership if cases is None else membership * cases.compute_inverse_probabilities(rows.arm)
    orthogonal_scores = 2 * represented / population_share.value * representers.sum(1) - squares
    variance = estimate_weighted_mean(orthogonal_scores, rows.weights, rows.units)
    if variance.value <= 0:
        variance = estimate_weighted_mean(squares, rows.weights, rows.units)
    share_derivative = -2 * variance.value / population_share.value
    return replace(variance, influence=variance.influence + share_derivative * population_share.influence)


def compute_bias_factor(cf_y: Any, cf_d: Any, rho: float) -> Any:
    """Return the largest bias, in units of `BiasModel.scale`. `cf_y` and `cf_d` may be arrays."""
    return abs(rho) * np.sqrt(cf_y * cf_d / (1 - cf_d))


def compute_robustness_value(bias_factor: float, rho: float) -> float:
    """Return the cf_y = cf_d that gives `bias_factor`."""
    return float(2 * bias_factor / (bias_factor + np.hypot(bias_factor, 2 * rho))) if bias_factor > 0 else 0.0


@dataclass(frozen=True, kw_only=True)
class BiasModel:
    """One effect's bounds as functions of the bias factor, which may be an array."""

    estimate: float
    variance: float
    scale: float
    scale_variance: float
    covariance: float  # of `estimate` and `scale`
    critical_values: dict[int, float]  # by side: standard errors from the estimate to its one-sided limit
    max_effect: float  # in absolute value: 1 for a risk difference

    @classmethod
    def from_effect(cls, contrast: Contrast, effect: EstimateSummary, level: float) -> BiasModel:
        """Build the model whose limits, without bias, are the one-sided limits of `effect` at `level`."""
        scale = apply_delta_method(
            _GeometricMean(), estimate_residual_variance(contrast), estimate_representer_variance(contrast)
        )
        # The two differ for a risk difference with small counts.
        critical_values = {
            LOWER: (effect.value - compute_interval(effect, level, GREATER).conf_low) / effect.std_error,
            UPPER: (compute_interval(effect, level, LESS).conf_high - effect.value) / effect.std_error,
        }
        return cls(
            estimate=effect.value,
            variance=effect.variance.value,
            scale=scale.value,
            scale_variance=scale.sampling_std_error**2,
            covariance=float(contrast.estimate_difference().influence @ scale.influence),
            critical_values=critical_values,
            max_effect=1.0 if contrast.is_binary else np.inf,
        )

    def compute_bound(self, side: int, bias_factor: Any) -> Any:
        return np.clip(self.estimate + side * bias_factor * self.scale, -self.max_effect, self.max_effect)

    def compute_std_error(self, side: int, bias_factor: Any) -> Any:
        added_variance = bias_factor * (2 * side * self.covariance + bias_factor * self.scale_variance)
        return np.sqrt(np.maximum(self.variance + added_variance, 0))

    def compute_limit(self, side: int, bias_factor: Any) -> Any:
        margin = side * self.critical_values[side] * self.compute_std_error(side, bias_factor)
        return np.clip(self.compute_bound(side, bias_factor) + margin, -self.max_effect, self.max_effect)

    def compute_bounds(self, bias_factor: float) -> EffectBounds:
        return EffectBounds(
            lower=float(self.compute_bound(LOWER, bias_factor)),
            upper=float(self.compute_bound(UPPER, bias_factor)),
            conf_low=float(self.compute_limit(LOWER, bias_factor)),
            conf_high=float(self.compute_limit(UPPER, bias_factor)),
        )

    def get_null_side(self, null: float) -> int:
        return LOWER if self.estimate >= null else UPPER

    def find_null_bias_factors(self, null: float) -> NullBiasFactors:
        """Search by bisection, which needs no sign change: the limit may be clipped, or beyond the null."""
        side = self.get_null_side(null)
        bound_factor = abs(self.estimate - null) / max(self.scale, MIN_BIAS_SCALE)
        low = 0.0
        high = bound_factor
        for _ in range(BISECTION_COUNT):
            middle = (low + high) / 2
            if side * (null - self.compute_limit(side, middle)) > 0:
                low = middle
            else:
                high = middle
        return NullBiasFactors(bound=bound_factor, limit=low)
