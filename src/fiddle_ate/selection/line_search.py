"""Step-halving, which keeps Newton's method from diverging on a logistic loss."""

from collections.abc import Callable

import numpy as np

MAX_HALVINGS = 12
# The curvature of the log loss changes by a factor of at most exp(change), so a Newton step whose
# largest change in log odds is below this always lowers the loss.
SAFE_LOG_ODDS_CHANGE = 1.0


def find_step_length(compute_objective: Callable[[float], float]) -> float:
    """Return the best of the lengths 1, 1/2, 1/4, ... for a convex objective; 0 if none improves on 0."""
    length = 1.0
    value = compute_objective(length)
    for _ in range(MAX_HALVINGS):
        if (halved_value := compute_objective(length / 2)) >= value:
            break
        length, value = length / 2, halved_value
    return length if value <= compute_objective(0.0) else 0.0


def damp_newton_step(
    compute_loss: Callable[[np.ndarray], float],
    predictor: np.ndarray,
    predictor_change: np.ndarray,
    *,
    deviation: np.ndarray,
    step: np.ndarray,
    precision: np.ndarray,
) -> float:
    """Return the length of a Newton `step` in the coefficients of a logistic model with a Gaussian prior.

    Parameters
    ----------
    compute_loss
        The summed log loss of a linear predictor.
    predictor, predictor_change
        The present linear predictor, and what the whole `step` adds to it.
    deviation, precision
        The coefficients less their prior mean, shape (b,), and their prior precision, shape (b, b).
    """
    if np.abs(predictor_change).max() <= SAFE_LOG_ODDS_CHANGE:
        return 1.0

    def compute_objective(length: float) -> float:
        new_deviation = deviation + length * step
        penalty = float(new_deviation @ precision @ new_deviation) / 2
        return compute_loss(predictor + length * predictor_change) + penalty

    return find_step_length(compute_objective)
