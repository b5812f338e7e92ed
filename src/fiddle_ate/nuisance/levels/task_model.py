"""The level effects of one task, added to its out-of-fold means on the link scale.

Shrinkage leaves part of each level's effect in the residuals, and where that part is correlated with the
treatment, the estimate is biased. So a confounded task also regresses on the level effects of its weighting
task, estimated from all rows, as in the correlated random effects model of Mundlak (1978). What is shrunk is
then uncorrelated with the treatments in the level, and arms are compared within levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fiddle_ate.nuisance.levels.grouping import Grouping
from fiddle_ate.nuisance.levels.mixed_model import MixedModelFit, RandomIntercept, fit_mixed_model
from fiddle_ate.nuisance.levels.responses import ScalarResponse, get_scalar_family, list_scalar_responses
from fiddle_ate.selection.family import EPSILON
from fiddle_ate.selection.target import Target

MAX_LOG_ODDS_VARIANCE = 4.0  # the moment estimate of a rare event grows exponentially with the true variance
MIN_LEVEL_VARIANCE = 1e-8
MAX_INTERACTION_COUNT = 12  # beyond this, the conditioning levels share their slopes on the weighting effects
MAX_REFITTED_FEATURES = 12
MIN_ROWS_PER_REFITTED_FEATURE = 100
FEATURE_Z_THRESHOLD = 2.5
MIN_WITHIN_VARIANCE = 1e-3  # of a standardized feature, within the levels
MAX_FEATURE_Z = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskLevelFit:
    """The level effects of one task.

    Attributes
    ----------
    means
        Shape (repeats, n, outputs).
    full_effects
        Shape (groupings, contrasts, n): the level effects from all rows; for several classes, less those of
        the first class.
    mean_errors
        Shape (n, outputs, k), for a confounded task: the change in the pooled mean under each of k
        independent errors of the coefficients, each of one standard deviation.
    """

    means: np.ndarray
    full_effects: np.ndarray
    mean_errors: np.ndarray | None = None


def fit_task_levels(
    target: Target,
    means: np.ndarray,
    groupings: Sequence[Grouping],
    *,
    features: np.ndarray,
    weighting_effects: np.ndarray,
) -> TaskLevelFit:
    """Add the level effects of `groupings` to the out-of-fold `means`, shape (repeats, n, outputs).

    Parameters
    ----------
    features
        Shape (n, f): the standardized features whose slopes may be refitted within the levels.
    weighting_effects
        Shape (w, n): the `full_effects` of the weighting tasks, for the groupings that confound.
    """
    family = get_scalar_family(target)
    level_design = _build_level_design(target, weighting_effects)
    factual_design = level_design.select_factual_values(target.levels)
    shifts = []
    fits = []
    for response in list_scalar_responses(target, means):
        feature_design = _build_feature_design(response, groupings, features)
        fit = fit_mixed_model(
            family,
            response.values,
            weight=response.weight,
            offset=family.apply_link(response.mean),
            regressors=np.vstack([factual_design, feature_design]),
            intercepts=[_build_random_intercept(response, grouping) for grouping in groupings],
        )
        shift = _predict_fixed_part(fit.coefficients, level_design, feature_design)
        shifts.append(shift + fit.leave_out_effects[:, None])
        fits.append(fit)
    link_shift = np.hstack(shifts)
    means = family.invert_link(family.apply_link(means) + link_shift)
    if target.family.is_multiclass:
        contrasts = np.stack([fit.full_effects - fits[0].full_effects for fit in fits[1:]], axis=1)
        means /= means.sum(2, keepdims=True)
        return TaskLevelFit(means=means, full_effects=contrasts)
    mean_errors = None
    if len(weighting_effects):
        mean_errors = _compute_link_errors(fit, level_design, feature_design)
        mean_errors *= family.compute_variance(means.mean(0))[:, :, None]
    return TaskLevelFit(means=means, full_effects=fit.full_effects[:, None], mean_errors=mean_errors)


@dataclass(frozen=True, eq=False)
class _LevelDesign:
    """Regressors that depend on the conditioning level: each is `values` where `mask` is set, and else 0."""

    values: np.ndarray  # (q, n)
    mask: np.ndarray  # (q, conditioning levels)

    def select_factual_values(self, levels: np.ndarray) -> np.ndarray:
        return self.values * self.mask[:, levels]


def _build_level_design(target: Target, weighting_effects: np.ndarray) -> _LevelDesign:
    """Return an intercept for each conditioning level, and the slopes on `weighting_effects`."""
    level_count = target.level_count
    intercept_mask = np.eye(level_count)
    has_interactions = level_count * len(weighting_effects) <= MAX_INTERACTION_COUNT
    slope_mask = intercept_mask if has_interactions else np.ones((1, level_count))
    slopes = np.repeat(_standardize_rows(weighting_effects), len(slope_mask), axis=0)
    return _LevelDesign(
        np.vstack([np.ones((level_count, len(target.levels))), slopes]),
        np.vstack([intercept_mask, np.tile(slope_mask, (len(weighting_effects), 1))]),
    )


def _build_feature_design(
    response: ScalarResponse, groupings: Sequence[Grouping], features: np.ndarray
) -> np.ndarray:
    """Return the features whose slopes differ within the levels, and their level means; shape (q, n).

    A feature whose level means are correlated with the level effects has absorbed part of those effects.
    """
    max_count = min(MAX_REFITTED_FEATURES, np.count_nonzero(response.weight) // MIN_ROWS_PER_REFITTED_FEATURE)
    information = response.information
    z_scores = np.zeros((len(groupings), features.shape[1]))
    for row, grouping in zip(z_scores, groupings, strict=True):
        level_scores = grouping.sum_within_level(response.scores)
        scores = response.scores - information * level_scores / (
            grouping.sum_within_level(information) + EPSILON
        )
        for index, feature in enumerate(features.T):
            values = feature.clip(-MAX_FEATURE_Z, MAX_FEATURE_Z)
            deviations = values - grouping.compute_level_means(values, information)
            if np.average(np.square(deviations), weights=information) > MIN_WITHIN_VARIANCE:
                products = grouping.sum_by_unit(deviations * scores)
                row[index] = abs(products.sum()) / (np.linalg.norm(products) + EPSILON)
    max_z_scores = z_scores.max(0)
    regressors = []
    for index in np.argsort(-max_z_scores, kind="stable")[:max_count]:
        if max_z_scores[index] > FEATURE_Z_THRESHOLD:
            values = features[:, index].clip(-MAX_FEATURE_Z, MAX_FEATURE_Z)
            grouping = groupings[int(z_scores[:, index].argmax())]
            regressors += [values, grouping.compute_level_means(values, np.ones(len(values)))]
    return np.reshape(regressors, (-1, len(features)))


def _build_random_intercept(response: ScalarResponse, grouping: Grouping) -> RandomIntercept:
    components = grouping.estimate_variance_components(response.scores, response.information)
    # The covariate was selected, so an estimate near 0 is more likely sampling error than the truth.
    variance = max(components.level_variance, components.std_error, MIN_LEVEL_VARIANCE)
    if response.family.predicts_probability:
        variance = min(variance, MAX_LOG_ODDS_VARIANCE)
    return RandomIntercept(grouping, components.dispersion / variance)


def _predict_fixed_part(
    coefficients: np.ndarray, level_design: _LevelDesign, feature_design: np.ndarray
) -> np.ndarray:
    """Return shape (n, conditioning levels)."""
    level_coefficients, feature_coefficients = np.split(coefficients, [len(level_design.values)])
    level_part = level_design.values.T @ (level_coefficients[:, None] * level_design.mask)
    return level_part + (feature_coefficients @ feature_design)[:, None]


def _compute_link_errors(
    fit: MixedModelFit, level_design: _LevelDesign, feature_design: np.ndarray
) -> np.ndarray:
    """Return shape (n, conditioning levels, k): the effect of each error in the level design's coefficients.

    They come first in the Cholesky factor, so its leading columns hold all of their variance.
    """
    count = len(level_design.values)
    errors = np.empty((feature_design.shape[1], level_design.mask.shape[1], count), np.float32)
    for index, direction in enumerate(np.linalg.cholesky(fit.covariance).T[:count]):
        fixed_change = _predict_fixed_part(direction, level_design, feature_design)
        errors[:, :, index] = fixed_change + (direction @ fit.effect_gradient)[:, None]
    return errors


def _standardize_rows(values: np.ndarray) -> np.ndarray:
    centered = values - values.mean(1, keepdims=True)
    return centered / (centered.std(1, keepdims=True) + EPSILON)
