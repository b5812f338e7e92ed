"""The records that describe a fit: the learners' scores and the selected columns."""

from dataclasses import replace

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import Features, LearnerScore, Selection
from fiddle_ate.nuisance.stacking import Stack
from fiddle_ate.nuisance.task import NuisanceTask
from fiddle_ate.selection.family import EPSILON
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.working_set import WorkingSet


def list_reported_tasks(tasks: list[PreparedTask]) -> list[PreparedTask]:
    """Return the fitted tasks, with the weighting tasks first."""
    weighting_names = {name for task in tasks for name in task.spec.weighting_tasks}
    return sorted(
        (task for task in tasks if task.is_fitted), key=lambda task: task.name not in weighting_names
    )


def score_learners(
    spec: NuisanceTask, target: Target, linear_predictors: np.ndarray, stack: Stack, names: tuple[str, ...]
) -> list[LearnerScore]:
    """Score each learner and then the stack, from `linear_predictors`, shape (m, outputs, learners)."""

    def build_score(name: str, linear_predictor: np.ndarray, weight: float) -> LearnerScore:
        explained = _compute_deviance_explained(target, linear_predictor)
        return LearnerScore(spec.role, spec.column, name, explained, float(weight))

    scores = [
        build_score(name, linear_predictors[:, :, index], stack.relative_weights[index])
        for index, name in enumerate(names)
    ]
    return [*scores, build_score("stack", stack.combine_predictions(linear_predictors), 1.0)]


def add_ridge_score(scores: list[LearnerScore], target: Target, means: np.ndarray) -> list[LearnerScore]:
    """Add the ridge correction. It enters the stack at full weight, so both get the score of `means`."""
    *learner_scores, stack_score = scores
    explained = _compute_deviance_explained(target, target.family.apply_link(means.mean(0)))
    stack_score = replace(stack_score, explained=explained)
    return [*learner_scores, replace(stack_score, learner="ridge"), stack_score]


def _compute_deviance_explained(target: Target, linear_predictor: np.ndarray) -> float:
    null_loss = target.compute_loss(np.broadcast_to(target.fit_intercept(), linear_predictor.shape))
    return 1 - target.compute_loss(linear_predictor) / max(null_loss, EPSILON)


def build_selection_mask(working_set: WorkingSet, shape: tuple[int, int, int]) -> np.ndarray:
    """Return whether a column is forced or in any selected term; `shape` is (targets, splits, p)."""
    mask = np.zeros(shape, bool)
    mask[:, :, working_set.forced_columns] = True
    for state in working_set.states:
        mask[state.target_index, state.split_index, working_set.get_selected_columns(state)] = True
    return mask


def summarize_selection(spec: NuisanceTask, selection_mask: np.ndarray) -> Selection:
    """Count the splits that selected each column, from `selection_mask`, shape (splits, p)."""
    counts = selection_mask.sum(0)
    columns = np.flatnonzero(counts)
    columns = columns[np.argsort(-counts[columns], kind="stable")]
    return Selection(spec.role, spec.column, columns, counts[columns])


def build_features(
    matrix: Matrix, projection: Projection, columns: np.ndarray, values: np.ndarray | None = None
) -> Features:
    """Describe the factors and the selected `columns`; without `values`, compute them in one pass."""
    variance_share = (projection.loadings**2).sum(0) / max(int(matrix.scaling.active_mask.sum()), 1)
    features = Features(projection.weights, projection.loadings, variance_share, columns, np.empty(0))
    return replace(features, values=features.compute_values(matrix) if values is None else values)
