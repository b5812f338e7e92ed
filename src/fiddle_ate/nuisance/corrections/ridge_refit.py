"""The refit of one target's out-of-fold means by a generalized linear ridge regression on all columns.

The part of the stack that is not linear in the levels, factors and selected columns stays as an offset.
Each Newton step is a weighted ridge regression of the working response. The loss is expanded around the
out-of-fold predictions, so all splits share the weights, and no column can separate the responses.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.nuisance.corrections.ridge_path import BaseRegression, RidgePath, fit_ridge_path
from fiddle_ate.nuisance.corrections.ridge_prior import RidgePrior
from fiddle_ate.nuisance.corrections.state import CrossFitState
from fiddle_ate.selection.family import Binomial
from fiddle_ate.selection.line_search import find_step_length
from fiddle_ate.selection.target import Target

MAX_NEWTON_STEPS = 3
NEWTON_TOLERANCE = 0.1  # for the mean squared relative change of the working weights
# In log odds per standard deviation. It is weakly informative, and only keeps the fit finite.
BASE_PRIOR_SCALE = 1.25
RECENTERING_STEPS = 3
MAX_VALIDATION_ROWS = 75_000  # on which the penalties are compared


class NewtonStep(NamedTuple):
    """The ridge regression of one working response."""

    regression: BaseRegression
    path: RidgePath
    penalty: float  # with the smallest held-out error
    mean_weight: float


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeRefit:
    prior: RidgePrior
    linear_predictor: np.ndarray  # (repeats, n, outputs)
    loss: float  # held out
    step_length: float  # the fraction of the distance from the stack to the ridge regression
    last_step: NewtonStep  # of the last class, if there are several
    relative_penalty: float  # over the mean working weight; the largest of the classes


def refit_ridge(
    state: CrossFitState, prior: RidgePrior, target: Target, means: np.ndarray, *, undoes_shrinkage: bool
) -> RidgeRefit:
    """Refit `means`, shape (repeats, n, outputs). The held-out loss never increases.

    With `undoes_shrinkage`, the factors and selected columns lose the stack's shrinkage. The offsets of the
    training rows, which other splits predicted, then leak some of a held-out response into its own
    prediction, in proportion to that shrinkage. Otherwise these columns keep the stack's coefficients.
    """
    family = target.family
    splits = state.split_indices
    predictor = initial_predictor = family.apply_link(means)
    offsets: dict[int, np.ndarray] = {}
    remaining_length = 1.0
    mean = target.select_factual_outputs(family.invert_link(predictor.mean(0)))
    for _ in range(MAX_NEWTON_STEPS):
        curvature = family.compute_working_weight(mean)
        fitted = np.empty_like(predictor)
        relative_penalty = 0.0
        for index, response in enumerate(target.encode_response()):
            outputs = np.s_[:, :, index : index + target.level_count]
            weight = (target.weight * curvature[:, index]).astype(np.float32)
            regression = _build_base_regression(state, prior, target, weight)
            stack_regression = regression.drop_column(target.level_count)  # The stack has no column sum.
            working_response = regression.select_levels(predictor[outputs].mean(0))
            working_response += (response - mean[:, index]) / curvature[:, index]
            if index not in offsets:
                linear_part = stack_regression.predict_held_out(working_response[None], splits)
                offsets[index] = predictor[outputs] - linear_part
            responses = working_response - regression.select_levels(offsets[index])
            step = _fit_newton_step(state, prior, regression, responses, weight)
            fitted[outputs] = step.path.predict_base() + step.path.predict_penalized(step.penalty)
            if undoes_shrinkage:
                fitted[outputs] += offsets[index]
            else:
                fitted[outputs] += initial_predictor[outputs]
                fitted[outputs] -= stack_regression.predict_held_out(responses, splits)
            relative_penalty = max(relative_penalty, step.penalty / step.mean_weight)
        change = fitted - predictor
        length = _find_held_out_step_length(target, predictor.mean(0), change.mean(0))
        predictor = predictor + length * change
        remaining_length *= 1 - length
        mean = target.select_factual_outputs(family.invert_link(predictor.mean(0)))
        weight_change = np.square(family.compute_working_weight(mean) - curvature) / curvature
        if (target.weight @ weight_change).sum() < NEWTON_TOLERANCE * (target.weight @ curvature).sum():
            break
    return RidgeRefit(
        prior=prior,
        linear_predictor=predictor,
        loss=target.compute_loss(predictor.mean(0)),
        step_length=1 - remaining_length,
        last_step=step,
        relative_penalty=relative_penalty,
    )


def compute_centered_means(target: Target, predictor: np.ndarray) -> np.ndarray:
    """Invert the link. Spreading binary log odds moves the mean, so each level's event rate is restored."""
    for _ in range(RECENTERING_STEPS if isinstance(target.family, Binomial) else 0):
        mean = target.select_factual_outputs(target.family.invert_link(predictor).mean(0))[:, 0]
        predictor = predictor + target.fit_intercept() - replace(target, response=mean).fit_intercept()
    return target.family.invert_link(predictor)


def _build_base_regression(
    state: CrossFitState, prior: RidgePrior, target: Target, weight: np.ndarray
) -> BaseRegression:
    """Regress on the levels, the sum of all columns, the factors and each split's selected columns."""
    split_count = len(state.selection_mask)
    training_weight = np.repeat(weight[:, None], split_count, axis=1)
    training_weight[np.arange(len(weight)), state.split_indices] = 0
    common_count = target.level_count + 1 + state.features.factor_count
    scales = BASE_PRIOR_SCALE * np.r_[np.ones(common_count), prior.scales[state.features.columns]]
    precision = target.family.predicts_probability / np.square(scales)
    precision[: target.level_count] = 0
    return BaseRegression(
        levels=target.levels,
        level_count=target.level_count,
        leading_columns=np.c_[np.eye(target.level_count, dtype=np.float32)[target.levels], prior.column_sum],
        features=state.features.values,
        weight=training_weight,
        precision=precision,
        column_masks=np.c_[np.ones((split_count, common_count), bool), state.selection_mask],
    )


def _fit_newton_step(
    state: CrossFitState,
    prior: RidgePrior,
    regression: BaseRegression,
    responses: np.ndarray,
    weight: np.ndarray,
) -> NewtonStep:
    """Fit the path to `responses`, shape (repeats, n), and choose its penalty."""
    by_split = regression.expand_to_splits(responses)
    path = fit_ridge_path(state.matrix, prior.scales, regression, by_split, state.split_indices)
    rows = sample_indices(len(weight), MAX_VALIDATION_ROWS)
    sampled_path = path.take_rows(rows)
    factual = (np.arange(len(rows)), regression.levels[rows])
    residual = responses.mean(0)[rows] - sampled_path.predict_base().mean(0)[factual]
    losses = [
        weight[rows] @ np.square(residual - sampled_path.predict_penalized(penalty).mean(0)[factual])
        for penalty in path.penalties
    ]
    return NewtonStep(regression, path, float(path.penalties[np.argmin(losses)]), float(weight.mean()))


def _find_held_out_step_length(target: Target, predictor: np.ndarray, change: np.ndarray) -> float:
    return find_step_length(lambda length: target.compute_loss(predictor + length * change))
