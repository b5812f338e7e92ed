"""E-values (VanderWeele and Ding 2017)."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.analyses.parameter_estimates import estimate_parameters
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.contrasts import Contrast
from fiddle_ate.inference.design import RecordKey
from fiddle_ate.inference.estimate import EstimateSummary
from fiddle_ate.inference.intervals import MAX_LOG_RATIO, compute_interval
from fiddle_ate.inference.query import Query

LOG_RATIO_PER_SD = 0.91  # converts a standardized difference to an approximate log risk ratio


class EValues(NamedTuple):
    """The E-values of an estimate and of its confidence limit nearer to no effect; None if undefined."""

    e_value: float | None = None
    e_value_ci: float | None = None


def compute_e_value(log_ratio: float) -> float:
    """Return the risk ratio, with both treatment and outcome, at which a confounder explains `log_ratio`."""
    ratio = np.exp(min(abs(log_ratio), MAX_LOG_RATIO))
    return float(ratio + np.sqrt(ratio) * np.sqrt(ratio - 1))


def compute_e_values(estimate: float, low: float, high: float) -> EValues:
    """Return the E-values of a log risk ratio with the confidence limits `low` and `high`."""
    return EValues(compute_e_value(estimate), compute_e_value(float(np.clip(0, low, high))))


def compute_risk_e_values(query: Query, level: float) -> dict[RecordKey, EValues]:
    """Return the E-values of each binary outcome that has events in every arm."""
    e_values = {}
    for outcome in query.outcomes:
        if not query.sample.outcomes[outcome].binary:
            continue
        with suppress(InputError):
            for key, estimate in estimate_parameters(
                replace(query, outcomes=(outcome,)), "ratio"
            ).by_key.items():
                ratio = compute_interval(estimate.summary, level)
                e_values[key] = compute_e_values(*np.log([ratio.estimate, ratio.conf_low, ratio.conf_high]))
    return e_values


def compute_mean_e_values(contrast: Contrast, effect: EstimateSummary, level: float) -> EValues:
    """Return the E-values of a difference, in units of the outcome's standard deviation within the arms."""
    variances = [
        np.cov(scores.y, aweights=contrast.rows.weights[scores.observed_indices])
        for scores in contrast.untargeted_arm_scores
    ]
    if not (pooled_sd := np.sqrt(np.mean(variances))):
        return EValues()
    interval = compute_interval(effect, level)
    differences = np.array([interval.estimate, interval.conf_low, interval.conf_high])
    return compute_e_values(*LOG_RATIO_PER_SD / pooled_sd * differences)
