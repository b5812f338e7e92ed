"""Refit the effect function that predicts an arm's outcome where its propensity score is near 0.

An outcome model can fit a curved baseline with arm-specific trends, and extrapolate them to rows where the
arm is absent. No residuals are there to correct the resulting curvature of the effect in the propensity
score. So an R-learner refits that effect's level, slope and curvature on the rows with
overlap. For a binary outcome it takes one Newton step in the log odds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.nuisance.postprocessing import PROBABILITY_MARGIN, FinalPredictions
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import ErrorDraws, TaskPrediction
from fiddle_ate.nuisance.task import NuisanceTask
from fiddle_ate.selection.family import Binomial, Multinomial
from fiddle_ate.selection.target import Target, compute_design_effects

# A relative propensity is a calibrated one divided by its arm's share, or by MAX_ARM_SHARE if that is less.
MAX_ARM_SHARE = 0.5
MAX_RELATIVE_PROPENSITY = 0.06  # at or above it, a prediction is unchanged
FULL_REFIT_RELATIVE_PROPENSITY = 0.02
KNOT_QUANTILES = (0.05, 0.2, 0.4, 0.6, 0.8, 0.95)
CURVATURE_PRIOR_STD = 0.5  # of the retained fraction of the outcome model's curvature, whose prior mean is 0
LINEAR_PRIOR_STD = 1.0  # in standard deviations of the outcome, or in log odds
SHIFT_STD_ERROR = 0.5  # relative to the shift, so that a 95% interval reaches the estimate without the refit
MIN_NOISE_VARIANCE = 1e-8
MIN_LOG_ODDS_STD = 1e-6
MAX_LINEAR_FIT_ROWS = 20_000
RIDGE_PENALTY = 1.0  # for collinear features
RANK_TOLERANCE = 1e-10


def refit_extrapolated_effects(
    predictions: FinalPredictions, tasks: Sequence[PreparedTask], features: np.ndarray, folds: np.ndarray
) -> FinalPredictions:
    """Update each task that is predicted at all classes of a weighting task, where those are improbable.

    `features` has shape (n, d), and `folds` (n,).
    """
    specs = {task.name: task.spec for task in tasks}
    pooled, by_repeat = predictions
    for task in tasks:
        if not task.is_fitted or not task.target.is_matrix_aligned or task.target.family.is_multiclass:
            continue
        for name in task.spec.weighting_tasks:
            if not _is_propensity_task(specs[name], task.spec):
                continue
            fractions = compute_refit_fractions(
                pooled[name].mean, task.target.levels, specs[name].sample_weight
            )
            if not fractions.any():
                continue
            refitted = _refit_prediction(
                task, pooled[task.name], pooled[name], fractions=fractions, features=features, folds=folds
            )
            shift = refitted.mean - pooled[task.name].mean
            pooled |= {task.name: refitted}
            by_repeat = tuple(
                repeat | {task.name: _shift_prediction(task, repeat[task.name], shift)}
                for repeat in by_repeat
            )
    return FinalPredictions(pooled, by_repeat)


def compute_refit_fractions(propensity: np.ndarray, arms: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each prediction's fraction of the refit, shape (n, K). It is linear in log `propensity`."""
    shares = np.bincount(arms, weight) / weight.sum()
    relative = propensity / np.minimum(shares, MAX_ARM_SHARE)
    relative = relative.clip(FULL_REFIT_RELATIVE_PROPENSITY, MAX_RELATIVE_PROPENSITY)
    log_range = np.log(MAX_RELATIVE_PROPENSITY / FULL_REFIT_RELATIVE_PROPENSITY)
    return np.log(MAX_RELATIVE_PROPENSITY / relative) / log_range


def _is_propensity_task(candidate: NuisanceTask, outcome: NuisanceTask) -> bool:
    """Whether `candidate` predicts the level of `outcome.conditioning`, and `outcome` every such level."""
    return (
        isinstance(candidate.family, Multinomial)
        and candidate.is_inverted
        and candidate.conditioning is None
        and outcome.conditioning is not None
        and outcome.evaluation_points is not None
        and np.array_equal(outcome.evaluation_points, range(candidate.family.class_count))
        and np.array_equal(outcome.conditioning, candidate.response)
    )


def _refit_prediction(
    task: PreparedTask,
    outcome: TaskPrediction,
    propensity: TaskPrediction,
    *,
    fractions: np.ndarray,
    features: np.ndarray,
    folds: np.ndarray,
) -> TaskPrediction:
    """Shift the means by `fractions` of the refit, and add its uncertainty to `mean_errors`."""
    target, scale = task.target, task.standardization.scale
    family = target.family
    mean = task.standardization.standardize_values(outcome.mean)
    link, variance = family.apply_link(mean), family.compute_variance(mean)
    # Centering the arm indicators at these weights makes the refit orthogonal to errors in the baseline.
    arm_weights = propensity.mean * variance
    arm_weights /= arm_weights.sum(1, keepdims=True)
    assert propensity.uncalibrated_mean is not None
    log_odds = Binomial().apply_link(propensity.uncalibrated_mean)  # Calibration flattens the tails.
    overlap_weight = target.weight * (1 - np.square(propensity.mean).sum(1))
    log_odds -= np.average(log_odds, 0, overlap_weight)
    log_odds /= np.maximum(log_odds.std(0), MIN_LOG_ODDS_STD)
    curvature = _extract_curvature(link, log_odds, features, overlap_weight)
    indicators = np.eye(mean.shape[1])

    def build_design(rows: np.ndarray | slice, arms: np.ndarray | int) -> np.ndarray:
        centered = indicators[arms] - arm_weights[rows]
        return np.column_stack([(centered * curvature[rows]).sum(1), centered, centered * log_odds[rows]])

    design = build_design(slice(None), target.levels)
    coefficients, covariance = _fit_coefficients(
        target, design, target.select_factual_outputs(mean)[:, 0], folds
    )
    covariance_root = np.linalg.cholesky(covariance)
    shift = np.zeros_like(mean)
    errors = np.zeros((*mean.shape, len(covariance) + 1))
    for arm, fraction in enumerate(fractions.T):
        rows = np.flatnonzero(fraction)
        design = fraction[rows, None] * build_design(rows, arm)
        refitted = family.invert_link(link[rows, arm] + (design * coefficients[folds[rows]]).sum(1))
        shift[rows, arm] = scale * (refitted - mean[rows, arm])
        errors[rows, arm, 1:] = (
            scale * family.compute_variance(refitted)[:, None] * (design @ covariance_root)
        )
    draws, draw_shift = outcome.error_draws, 0.0
    if draws is not None:
        # The joint network also extrapolates. The draws get the probable arms' mean, and keep their variance.
        mean_error = draws.values.mean(2, dtype=float)
        link_error = (arm_weights * mean_error / variance).sum(1, keepdims=True)
        change = fractions * (variance * link_error - mean_error)
        draws = ErrorDraws(draws.values + change.astype(np.float16)[:, :, None], draws.scale)
        draw_shift = draws.scale * change
    errors[:, :, 0] = SHIFT_STD_ERROR * (shift + draw_shift)
    if outcome.mean_errors is not None:
        errors = np.concatenate([outcome.mean_errors, errors], axis=2)
    return replace(_shift_prediction(task, outcome, shift), mean_errors=errors, error_draws=draws)


def _extract_curvature(
    link: np.ndarray, log_odds: np.ndarray, features: np.ndarray, overlap_weight: np.ndarray
) -> np.ndarray:
    """Return a spline in `log_odds` of the arms' effects, less their linear fit on `features`, shape (n, K).

    So an effect that is linear in the covariates has no curvature, even if the log odds are nonlinear.
    """
    effects = link - link.mean(1, keepdims=True)
    effects -= np.average(effects, 0, overlap_weight)
    rows = sample_indices(len(link), MAX_LINEAR_FIT_ROWS)
    x = np.column_stack([np.ones(len(rows)), features[rows]])
    weighted_x = x.T * overlap_weight[rows]
    slopes = np.linalg.solve(weighted_x @ x + RIDGE_PENALTY * np.eye(x.shape[1]), weighted_x @ effects[rows])
    effects -= slopes[0] + features @ slopes[1:].astype(features.dtype)
    hinges = (np.maximum(log_odds - knot, 0) for knot in np.quantile(log_odds, KNOT_QUANTILES, axis=0))
    basis = np.column_stack([np.ones(len(link)), log_odds, *hinges])
    return basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ effects, RANK_TOLERANCE)[0]


def _fit_coefficients(
    target: Target, design: np.ndarray, factual_mean: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress the residuals on `design`, shape (n, k), with the curvature, K levels and K slopes.

    Return the posterior mean without each fold, shape (folds, k), and the covariance given all rows.
    """
    residual = (target.response - factual_mean) * (target.weight > 0)
    weight = target.weight.astype(float)
    weight *= (
        weight.sum() / (weight @ weight) / compute_design_effects(design.T, residual, target.clusters).max()
    )
    if not target.family.predicts_probability:
        information = weight * np.square(design[:, 1 : 1 + target.output_count]).sum(1)
        weight /= max(np.average(np.square(residual), weights=information), MIN_NOISE_VARIANCE)
    working_weight = weight * target.family.compute_variance(factual_mean)
    fold_rows = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    grams = np.array([(design[rows].T * working_weight[rows]) @ design[rows] for rows in fold_rows])
    gradients = np.array([(weight * residual)[rows] @ design[rows] for rows in fold_rows])
    prior_precision = np.r_[CURVATURE_PRIOR_STD, np.full(design.shape[1] - 1, LINEAR_PRIOR_STD)] ** -2
    precision = grams.sum(0) + np.diag(prior_precision)
    gradient = gradients.sum(0)
    gradient[0] -= prior_precision[0]  # A prior mean of -1 removes the curvature.
    coefficients = np.linalg.solve(precision - grams, (gradient - gradients)[:, :, None])[:, :, 0]
    return coefficients, np.linalg.inv(precision)


def _shift_prediction(task: PreparedTask, prediction: TaskPrediction, shift: np.ndarray) -> TaskPrediction:
    mean = prediction.mean + shift
    if task.target.family.predicts_probability:
        mean = mean.clip(PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
    return replace(prediction, mean=mean)
