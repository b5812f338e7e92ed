"""Non-negative combinations of the learners' out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.selection.family import EPSILON
from fiddle_ate.selection.line_search import damp_newton_step
from fiddle_ate.selection.target import Target

MAX_STACKING_ROWS = 150_000
DIVISION_EPSILON = 1e-12
OUTLIER_QUANTILE = 0.9
OUTLIER_MULTIPLIER = 6
POOLING_PRIOR_ROWS = 100
WEIGHT_PRECISION = 2.0
OFFSET_PRECISION = 0.1
MAX_NEWTON_STEPS = 12
NEWTON_TOLERANCE = 1e-3
ACTIVE_SET_STEPS_PER_VARIABLE = 10
GRADIENT_TOLERANCE = 1e-10


@dataclass(frozen=True, kw_only=True, eq=False)
class Stack:
    weights: np.ndarray  # (outputs, learners)
    offset: np.ndarray  # (outputs,)

    def combine_predictions(self, linear_predictors: np.ndarray) -> np.ndarray:
        """Reduce shape (..., outputs, learners) to (..., outputs)."""
        return np.einsum("...kl,kl->...k", linear_predictors, self.weights) + self.offset

    @property
    def relative_weights(self) -> np.ndarray:
        mean_weights = self.weights.mean(0)
        return mean_weights / max(mean_weights.sum(), DIVISION_EPSILON)


def fit_stack(linear_predictors: np.ndarray, target: Target) -> Stack:
    """Fit a stack to `linear_predictors`, shape (m, outputs, learners).

    A Gaussian stack is least squares with weights that sum to one. Others maximize the likelihood, with a
    free scale and offset.
    """
    rows = np.flatnonzero(target.weight > 0)
    rows = rows[sample_indices(len(rows), MAX_STACKING_ROWS)]
    fit = _fit_logistic_stack if target.family.predicts_probability else _fit_convex_stack
    return fit(linear_predictors[rows].astype(float), target.take_rows(rows))


def _fit_convex_stack(linear_predictors: np.ndarray, target: Target) -> Stack:
    """Give each level separate weights, shrunk toward those of all levels together."""
    errors = target.select_factual_outputs(linear_predictors)[:, 0] - target.response[:, None]
    # A few outliers that no learner predicts must not determine the weights.
    min_errors = np.abs(errors).min(1)
    limit = OUTLIER_MULTIPLIER * np.quantile(min_errors, OUTLIER_QUANTILE) + DIVISION_EPSILON
    errors *= (np.sqrt(target.weight) * np.minimum(1, limit / (min_errors + EPSILON)))[:, None]
    pooled_gram = errors.T @ errors / len(errors)
    learner_count = len(pooled_gram)
    weights = np.empty((target.output_count, learner_count))
    for level in range(target.output_count):
        level_errors = errors[target.levels == level]
        row_count = len(level_errors) + POOLING_PRIOR_ROWS
        gram = (level_errors.T @ level_errors + POOLING_PRIOR_ROWS * pooled_gram) / row_count
        ridge = np.eye(learner_count) * WEIGHT_PRECISION / row_count
        hessian = gram / (gram.diagonal().min() + EPSILON) + ridge
        weights[level] = minimize_quadratic(hessian, np.ones(learner_count), np.ones(learner_count, bool))
    return Stack(weights=weights / weights.sum(1, keepdims=True), offset=np.zeros(target.output_count))


def _fit_logistic_stack(linear_predictors: np.ndarray, target: Target) -> Stack:
    row_count, output_count, learner_count = linear_predictors.shape
    if learner_count == 1 and target.level_count > 1:
        return Stack(weights=np.ones((output_count, 1)), offset=np.zeros(output_count))
    center = np.einsum("n,nkl->kl", target.weight, linear_predictors) / row_count
    identity = np.broadcast_to(np.eye(output_count), (row_count, output_count, output_count))
    design = target.select_factual_outputs(np.concatenate([linear_predictors - center, identity], axis=2))
    flat_design = design.reshape(-1, learner_count + output_count)
    indicators = np.array(target.encode_response()).T
    is_weight = np.arange(learner_count + output_count) < learner_count
    prior_mean = np.r_[np.full(learner_count, 1 / learner_count), target.fit_intercept()]
    precision = np.diag(np.where(is_weight, WEIGHT_PRECISION, OFFSET_PRECISION))
    theta = np.where(is_weight, 0, prior_mean)

    def compute_loss(linear_predictor: np.ndarray) -> float:
        return float(target.family.compute_loss(target.response, linear_predictor) @ target.weight)

    for _ in range(MAX_NEWTON_STEPS):
        predictor = design @ theta
        mean = target.family.invert_link(predictor)
        expected_design = np.einsum("nk,nkj->nj", mean, design)
        second_moment = (flat_design.T * (mean * target.weight[:, None]).ravel()) @ flat_design
        hessian = second_moment - (expected_design.T * target.weight) @ expected_design + precision
        residuals = ((indicators - mean) * target.weight[:, None]).ravel()
        gradient = residuals @ flat_design - precision @ (theta - prior_mean)
        step = minimize_quadratic(hessian, hessian @ theta + gradient, is_weight) - theta
        theta = theta + step * damp_newton_step(
            compute_loss,
            predictor,
            design @ step,
            deviation=theta - prior_mean,
            step=step,
            precision=precision,
        )
        if np.abs(step).max() < NEWTON_TOLERANCE:
            break
    weights = theta[:learner_count]
    return Stack(weights=np.tile(weights, (output_count, 1)), offset=theta[learner_count:] - center @ weights)


def minimize_quadratic(
    hessian: np.ndarray, right_hand_side: np.ndarray, is_nonnegative: np.ndarray
) -> np.ndarray:
    """Minimize x'Hx / 2 - b'x subject to x[is_nonnegative] >= 0, by Lawson and Hanson's active set."""
    size = len(right_hand_side)
    x = np.zeros(size)
    is_free = np.ones(size, bool)
    for _ in range(ACTIVE_SET_STEPS_PER_VARIABLE * size):
        candidate = np.zeros(size)
        candidate[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], right_hand_side[is_free])
        if (is_infeasible := is_nonnegative & (candidate < 0)).any():
            step_lengths = np.where(is_infeasible, x / np.maximum(x - candidate, EPSILON), np.inf)
            x += step_lengths.min() * (candidate - x)
            is_free[step_lengths.argmin()] = False
            continue
        x = candidate
        descent = np.where(is_free, 0, right_hand_side - hessian @ x)
        if descent.max() <= GRADIENT_TOLERANCE * np.abs(right_hand_side).max():
            break
        is_free[descent.argmax()] = True
    return np.where(is_nonnegative, np.maximum(x, 0), x)
