"""Smooth monotone calibration of out-of-fold probabilities.

Logistic tails overshoot: a model trained on probabilities of 0.1 to 0.9 predicts 0.001 further out, and
inverse weights amplify that error. A calibrator is piecewise linear in the log odds, with non-negative slopes
that a prior keeps near each other.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fiddle_ate.matrix.quantiles import cap_ties
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.nuisance.stacking import minimize_quadratic
from fiddle_ate.selection.family import EPSILON, MIN_PROBABILITY
from fiddle_ate.selection.line_search import damp_newton_step

CELL_COUNT = 512
MAX_KNOT_ROWS = 200_000
KNOT_QUANTILES = (0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98)
MEDIAN_KNOT_INDEX = KNOT_QUANTILES.index(0.5)
TIE_BIN_COUNT = 4  # a tied prediction counts for at most the widest step between KNOT_QUANTILES
MIN_ROWS_PER_BIN = 50
MAX_TRIMMED_ROWS = 5  # on either side, beyond which the calibrator is flat
MAX_TRIMMED_FRACTION = 0.25
MIN_RANGE = 1e-6
TAIL_EVENT_COUNT = 3
MIN_EVENTS_FOR_TAIL = 10 * TAIL_EVENT_COUNT
MAX_RELATIVE_FLOOR = 1 / 8  # of the overall event rate
SMOOTHNESS_PENALTY = 6.0  # prior precision of the change in slope at a knot
INTERCEPT_PRECISION = 0.01
SLOPE_PRECISION = 0.5
MAX_NEWTON_STEPS = 25
NEWTON_TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True, eq=False)
class MonotoneCalibrator:
    knots: np.ndarray  # in log odds
    calibrated_log_odds: np.ndarray  # at the knots
    min_probability: float
    max_probability: float

    def __call__(self, probability: np.ndarray) -> np.ndarray:
        log_odds = np.interp(_compute_log_odds(probability), self.knots, self.calibrated_log_odds)
        return expit(log_odds).clip(self.min_probability, self.max_probability)


def fit_calibrator(
    probability: np.ndarray, event_indicator: np.ndarray, weight: np.ndarray
) -> MonotoneCalibrator:
    """Fit the calibrator of one event.

    Parameters
    ----------
    probability, event_indicator, weight
        Shape (m,): the out-of-fold prediction, the response (0 or 1) and the sampling weight.
    """
    log_odds = _compute_log_odds(probability)
    sorted_log_odds = np.sort(log_odds[sample_indices(len(log_odds), MAX_KNOT_ROWS)])
    trimmed_count = min(MAX_TRIMMED_ROWS, int(len(sorted_log_odds) * MAX_TRIMMED_FRACTION))
    lower = sorted_log_odds[trimmed_count]
    upper = sorted_log_odds[-1 - trimmed_count] + MIN_RANGE
    distribution = cap_ties(sorted_log_odds, TIE_BIN_COUNT, MIN_ROWS_PER_BIN)
    quantiles = distribution.compute_quantiles(np.array(KNOT_QUANTILES))
    median = quantiles[MEDIAN_KNOT_INDEX]
    knots = np.unique(np.r_[lower, quantiles[(quantiles > lower) & (quantiles < upper)], upper])

    cells = np.clip((log_odds - lower) / (upper - lower) * CELL_COUNT, 0, CELL_COUNT - 1).astype(np.intp)
    weight = weight * (weight.sum() / (weight @ weight))  # to sum to the effective sample size
    weight_sums = np.bincount(cells, weight, CELL_COUNT)
    event_sums = np.bincount(cells, weight * event_indicator, CELL_COUNT)
    cell_means = np.bincount(cells, weight * log_odds, CELL_COUNT) / np.maximum(weight_sums, EPSILON)

    def evaluate_basis(points: np.ndarray) -> np.ndarray:
        ramps = np.clip(points[:, None], knots[:-1], knots[1:]) - np.clip(median, knots[:-1], knots[1:])
        return np.c_[np.ones(len(points)), ramps]

    design = evaluate_basis(np.clip(cell_means, lower, upper))
    theta = _fit_monotone_logistic(design, weight_sums, event_sums, median)
    # No sample of n rows can show a probability to be far below 1 / n.
    max_log_odds = np.log(2 * weight_sums.sum())
    return MonotoneCalibrator(
        knots=knots,
        calibrated_log_odds=np.clip(evaluate_basis(knots) @ theta, -max_log_odds, max_log_odds),
        min_probability=_estimate_tail_rate(log_odds, event_indicator > 0, weight),
        max_probability=1 - _estimate_tail_rate(-log_odds, event_indicator == 0, weight),
    )


def _fit_monotone_logistic(
    design: np.ndarray, weight_sums: np.ndarray, event_sums: np.ndarray, prior_intercept: float
) -> np.ndarray:
    """Return the intercept and the slopes, under a prior that is centered on the identity."""
    slope_count = design.shape[1] - 1
    slope_changes = np.diff(np.eye(slope_count + 1)[1:], axis=0)
    precision = SMOOTHNESS_PENALTY * slope_changes.T @ slope_changes
    precision += np.diag(np.r_[INTERCEPT_PRECISION, np.full(slope_count, SLOPE_PRECISION)])
    prior_mean = np.r_[prior_intercept, np.ones(slope_count)]
    is_slope = np.arange(slope_count + 1) > 0
    theta = prior_mean

    def compute_loss(log_odds: np.ndarray) -> float:
        return float(weight_sums @ np.logaddexp(0, log_odds) - event_sums @ log_odds)

    for _ in range(MAX_NEWTON_STEPS):
        log_odds = design @ theta
        mean = expit(log_odds)
        hessian = (design.T * (weight_sums * mean * (1 - mean))) @ design + precision
        gradient = (event_sums - weight_sums * mean) @ design - precision @ (theta - prior_mean)
        step = minimize_quadratic(hessian, hessian @ theta + gradient, is_slope) - theta
        theta = theta + step * damp_newton_step(
            compute_loss,
            log_odds,
            design @ step,
            deviation=theta - prior_mean,
            step=step,
            precision=precision,
        )
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break
    return theta


def _estimate_tail_rate(log_odds: np.ndarray, is_event: np.ndarray, weight: np.ndarray) -> float:
    """Return the event rate in the lowest rows that hold TAIL_EVENT_COUNT events; 0 if events are few.

    A lower probability would let one row represent more rows than the tail has.
    """
    event_log_odds = log_odds[is_event & (weight > 0)]
    if len(event_log_odds) < MIN_EVENTS_FOR_TAIL:
        return 0.0
    is_tail = log_odds <= np.partition(event_log_odds, TAIL_EVENT_COUNT - 1)[TAIL_EVENT_COUNT - 1]
    # Sampling error may put too many events in the tail, so the floor is capped.
    max_floor = np.average(is_event, weights=weight) * MAX_RELATIVE_FLOOR
    return float(min(np.average(is_event[is_tail], weights=weight[is_tail]), max_floor))


def _compute_log_odds(probability: np.ndarray) -> np.ndarray:
    probability = np.clip(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(probability / (1 - probability))
