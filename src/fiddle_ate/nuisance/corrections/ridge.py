"""The correction for many weak confounders.

Selection drops columns that are each too weak to detect, though together they can cause substantial bias.
A cheap test detects such dense signal in the residuals. If it does, each split refits the linear part of
its model by ridge regression on all columns. The first refit chooses the prior for all. Shrinkage leaves
residual confounding, so a task that has weighting tasks is refitted after them, and then debiased.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.standardized import Tile, TileResult
from fiddle_ate.nuisance.corrections.ridge_debiasing import compute_debiasing_shift
from fiddle_ate.nuisance.corrections.ridge_prior import list_ridge_priors
from fiddle_ate.nuisance.corrections.ridge_refit import compute_centered_means, refit_ridge
from fiddle_ate.nuisance.corrections.state import (
    CORRECTION_FOLD_COUNT,
    CrossFitState,
    compute_cross_moment_statistic,
    compute_shared_z_scores,
)
from fiddle_ate.selection.target import FLOAT32_EPSILON, Target

Z_THRESHOLD = 2.3  # beyond which a residual has dense signal
SHARED_Z_THRESHOLD = 3.5  # for the sum or difference of two residuals; a false positive biases the shift
BIAS_TOLERANCE = 0.1  # in standard errors
EXPLAINED_VARIANCE_TOLERANCE = 0.01  # times the number of rows, against a task's own bound
BOUND_STD_ERRORS = 2
MIN_IDIOSYNCRATIC_VARIANCE = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeTask:
    target: Target
    means: np.ndarray  # (repeats, m, outputs)
    weighting_tasks: tuple[str, ...] = ()
    is_refittable: bool = True

    def compute_residuals(self, matrix_row_count: int) -> np.ndarray:
        """Return the residuals of the pooled means, shape (responses, matrix_row_count)."""
        residuals = self.target.compute_residuals(self.means.mean(0))
        return self.target.sum_by_matrix_row(residuals, matrix_row_count)


class RidgeCorrection(NamedTuple):
    """By task name."""

    means: Mapping[str, np.ndarray]  # (repeats, n, outputs), of the tasks whose predictions changed
    debiasing_shifts: Mapping[str, np.ndarray]  # (n, outputs)


NO_RIDGE_CORRECTION = RidgeCorrection(frozendict(), frozendict())


class DenseSignalTest(NamedTuple):
    """Both arrays have shape (residuals, residuals)."""

    z_scores: np.ndarray  # for two residuals depending on the idiosyncratic parts in the same way
    upper_bounds: np.ndarray  # on the sum of their standardized products that this explains


def apply_ridge_correction(
    state: CrossFitState, tasks: dict[str, RidgeTask], rng: np.random.Generator
) -> RidgeCorrection:
    """Refit the tasks whose residuals have dense signal."""
    if not tasks:
        return NO_RIDGE_CORRECTION
    row_count = state.matrix.shape[0]
    residuals = {name: task.compute_residuals(row_count) for name, task in tasks.items()}
    residual_names = np.repeat(list(residuals), [len(rows) for rows in residuals.values()])
    z_scores, upper_bounds = compute_dense_signal_test(state, np.vstack(list(residuals.values())))
    # With very many rows a signal can be significant, and yet negligible.
    is_variance_negligible = upper_bounds.diagonal().max() < EXPLAINED_VARIANCE_TOLERANCE * row_count
    if is_variance_negligible and np.triu(upper_bounds, 1).max() < BIAS_TOLERANCE * row_count**0.5:
        return NO_RIDGE_CORRECTION

    shared_z = compute_shared_z_scores(z_scores)

    def has_dense_signal(name: str) -> bool:
        is_task = residual_names == name
        is_weighting = np.isin(residual_names, tasks[name].weighting_tasks)
        max_shared_z = shared_z[np.ix_(is_task, is_weighting)].max(initial=0)
        return bool(z_scores.diagonal()[is_task].max() >= Z_THRESHOLD or max_shared_z >= SHARED_Z_THRESHOLD)

    dense_names = {name for name, task in tasks.items() if task.is_refittable and has_dense_signal(name)}
    if not dense_names:
        return NO_RIDGE_CORRECTION
    # A signal that only one task has the power to show may be shared, so its partners are refitted too.
    for name, task in tasks.items():
        if not dense_names.isdisjoint(partners := {name, *task.weighting_tasks}):
            dense_names |= partners
    priors = list_ridge_priors(state.matrix)
    means = {}
    shifts = {}
    penalties = dict.fromkeys(tasks, np.inf)
    for name, task in sorted(tasks.items(), key=lambda item: bool(item[1].weighting_tasks)):
        if not task.is_refittable or name not in dense_names:
            continue
        target = task.target
        # The stack shrinks log odds much more, so that undoing it would overfit a rare outcome.
        undoes_shrinkage = bool(task.weighting_tasks) and not target.family.predicts_probability
        refit = min(
            (
                refit_ridge(state, prior, target, task.means, undoes_shrinkage=undoes_shrinkage)
                for prior in priors
            ),
            key=attrgetter("loss"),
        )
        priors = [refit.prior]
        if task.weighting_tasks:
            shift = compute_debiasing_shift(
                state.matrix,
                target,
                refit,
                weighting_residuals=np.vstack([residuals[other] for other in task.weighting_tasks]),
                weighting_penalty=max(penalties[other] for other in task.weighting_tasks),
                rng=rng,
            )
            if shift is not None:
                shifts[name] = shift
        if refit.step_length:
            means[name] = compute_centered_means(target, refit.linear_predictor)
            residuals[name] = replace(task, means=means[name]).compute_residuals(row_count)
            penalties[name] = refit.relative_penalty
        del refit  # The next path needs its memory.
    return RidgeCorrection(means, shifts)


def compute_dense_signal_test(state: CrossFitState, residuals: np.ndarray) -> DenseSignalTest:
    """Test `residuals`, shape (residuals, n), against the columns that a split omits, in one pass."""
    features = state.features
    job = partial(_sum_fold_scores, features.loadings.astype(np.float32))
    (score_sums,) = state.matrix.map_reduce_tiles(
        job, state.factors, residuals.T, state.correction_folds, stage="Testing for dense signal"
    ).sums
    scores = np.asarray(score_sums, float)
    # Columns that only some splits selected hold much of a dense signal, and so stay in the test.
    scores[features.columns[state.selection_mask.all(0)]] = 0
    moments = compute_cross_moment_statistic(scores.reshape(-1, len(residuals), CORRECTION_FOLD_COUNT))
    norms = np.linalg.norm(residuals, axis=1) + FLOAT32_EPSILON
    min_variance = max(1 - float(np.square(features.loadings).sum(1).max()), MIN_IDIOSYNCRATIC_VARIANCE)
    bounds = (np.abs(moments.estimate) + BOUND_STD_ERRORS * moments.std_error) / np.outer(norms, norms)
    return DenseSignalTest(moments.estimate / moments.std_error, bounds / min_variance)


def _sum_fold_scores(
    loadings: np.ndarray, tile: Tile, factors: np.ndarray, residuals: np.ndarray, folds: np.ndarray
) -> TileResult:
    fold_indicators = folds[:, None, None] == np.arange(CORRECTION_FOLD_COUNT)
    vectors = (residuals[:, :, None] * fold_indicators).reshape(len(folds), -1)
    return TileResult(row_arrays=[], sums=[tile.transpose_dot(vectors) - loadings @ (factors.T @ vectors)])
