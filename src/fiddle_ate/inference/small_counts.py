"""Tests and confidence limits for risks and their contrasts where an arm has few events or non-events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import betaincinv, ndtr
lazy from scipy.optimize import brentq

from fiddle_ate.inference.effective_counts import EffectiveCounts

MIN_RISK = 1e-15  # hypothesized risks keep this distance from 0 and 1
MAX_ROOT_ITERATIONS = 500
ROOT_TOLERANCE = 1e-12
MAX_LOG_CONTRAST = 30.0


class _ContrastScale(NamedTuple):
    """A contrast is link(risk) - link(reference risk). Python floats keep the nested root searches fast."""

    compute_risk: Callable[[float, float], float]  # from the reference risk and the contrast
    compute_slope: Callable[[float], float]  # of the link
    max_contrast: float  # the search for a limit ends here


_SCALES = {
    "difference": _ContrastScale(lambda reference, contrast: reference + contrast, lambda risk: 1.0, 1.0),
    "ratio": _ContrastScale(
        lambda reference, contrast: reference * math.exp(contrast), lambda risk: 1 / risk, MAX_LOG_CONTRAST
    ),
    "odds_ratio": _ContrastScale(
        lambda reference, contrast: reference / (reference + (1 - reference) * math.exp(-contrast)),
        lambda risk: 1 / (risk * (1 - risk)),
        MAX_LOG_CONTRAST,
    ),
}


def compute_exact_limits(counts: EffectiveCounts, critical_value: float) -> tuple[float, float]:
    """Return Clopper and Pearson's limits for one risk, with the normal tail beyond `critical_value`."""
    tail = ndtr(-critical_value)

    def compute_lower_limit(risk: float) -> float:
        event_count = risk * counts.sizes[0]
        return float(betaincinv(event_count, counts.sizes[0] - event_count + 1, tail)) if risk else 0.0

    return compute_lower_limit(counts.risks[0]), 1 - compute_lower_limit(1 - counts.risks[0])


@dataclass(frozen=True)
class ContrastTest:
    """A test of each value of a contrast. Its interval holds the values that it does not reject.

    `estimate` and `std_error` are on the scale of the link. Without `counts` this is Wald's test.
    """

    scale: str
    estimate: float
    std_error: float
    counts: EffectiveCounts | None

    def compute_statistic(self, contrast: float) -> float:
        """Return a standard normal statistic that decreases in `contrast` and is 0 at the estimate."""
        wald_statistic = (self.estimate - contrast) / self.std_error
        if self.counts is None or not wald_statistic:
            return wald_statistic
        chi_square = _compute_chi_square(self.counts, _SCALES[self.scale], contrast)
        weight = self.counts.small_count_weight
        return weight * math.copysign(math.sqrt(chi_square), wald_statistic) + (1 - weight) * wald_statistic

    def find_limit(self, statistic: float) -> float:
        """Return the contrast whose statistic equals `statistic`, or the end of the searched range."""
        if self.counts is None:
            return self.estimate - statistic * self.std_error
        end = -math.copysign(_SCALES[self.scale].max_contrast, statistic)
        if abs(self.compute_statistic(end)) <= abs(statistic):
            return end
        return _find_root(lambda contrast: self.compute_statistic(contrast) - statistic, self.estimate, end)


def _compute_chi_square(counts: EffectiveCounts, scale: _ContrastScale, contrast: float) -> float:
    """Return the smaller of the score statistic and the likelihood ratio statistic for `contrast`.

    The score statistic (Miettinen and Nurminen 1985) alone overstates one event where a tenth was expected,
    and the likelihood ratio alone overstates the absence of events. At no effect, neither depends on `scale`.
    """
    hypothesized_risks = _fit_constrained_risks(counts, scale, contrast)
    pearson = 0.0
    deviance = 0.0
    link_errors = []
    for risk, size, hypothesized in zip(counts.risks, counts.sizes, hypothesized_risks, strict=True):
        variance = hypothesized * (1 - hypothesized) / size
        pearson += (risk - hypothesized) ** 2 / variance
        # An observed event counts as a whole one, however low its weight.
        deviance_size = max(size, 1 / min(risk, 1 - risk)) if 0 < risk < 1 else size
        for observed, expected in ((risk, hypothesized), (1 - risk, 1 - hypothesized)):
            deviance += 2 * deviance_size * observed * math.log(observed / expected) if observed else 0.0
        link_errors.append(scale.compute_slope(hypothesized) * math.sqrt(variance))
    arm_error, reference_error = link_errors
    covariance = counts.correlation * arm_error * reference_error
    variance_ratio = 1 - 2 * covariance / (arm_error**2 + reference_error**2)
    return max(min(pearson, deviance), 0.0) / variance_ratio


def _fit_constrained_risks(
    counts: EffectiveCounts, scale: _ContrastScale, contrast: float
) -> tuple[float, float]:
    """Return the two risks of greatest binomial likelihood among those that differ by `contrast`."""

    def compute_risks(reference_risk: float) -> tuple[float, float]:
        return _clip_risk(scale.compute_risk(reference_risk, contrast)), _clip_risk(reference_risk)

    def compute_gradient(reference_risk: float) -> float:
        arms = zip(counts.risks, counts.sizes, compute_risks(reference_risk), strict=True)
        return sum(
            size * (risk - fitted) / (fitted * (1 - fitted) * scale.compute_slope(fitted))
            for risk, size, fitted in arms
        )

    # The maximum lies between the reference risks that fit one arm or the other exactly.
    arm_risk, reference_risk = counts.risks
    ends = (reference_risk, scale.compute_risk(arm_risk, -contrast))
    min_reference, max_reference = (scale.compute_risk(risk, -contrast) for risk in (MIN_RISK, 1 - MIN_RISK))
    low, high = sorted(_clip_risk(min(max(end, min_reference), max_reference)) for end in ends)
    if compute_gradient(low) <= 0:
        return compute_risks(low)
    if compute_gradient(high) >= 0:
        return compute_risks(high)
    return compute_risks(_find_root(compute_gradient, low, high))


def _clip_risk(risk: float) -> float:
    return min(max(risk, MIN_RISK), 1 - MIN_RISK)


def _find_root(function: Callable[[float], float], start: float, end: float) -> float:
    return float(
        brentq(function, start, end, xtol=MIN_RISK, rtol=ROOT_TOLERANCE, maxiter=MAX_ROOT_ITERATIONS)
    )
