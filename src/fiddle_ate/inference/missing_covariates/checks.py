"""Tests of the assumption under which complete rows represent incomplete ones."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.estimate import Estimate
from fiddle_ate.inference.missing_covariates.models import CompletenessFit
from fiddle_ate.inference.score import estimate_weighted_mean
from fiddle_ate.inference.variance import sum_by_cluster

FAMILYWISE_ERROR_RATE = 0.001  # of each test
MAX_BIAS_RATIO = 3.0  # of the change that weighting makes to an estimate, over the expected bias
MIN_OUTCOME_DIFFERENCE = 0.1  # between incomplete and weighted complete rows, in standard deviations
MAX_VARIANCE_SHARE = 0.25  # of what a covariate explains in complete rows, that it explains in the others
VARIANCE_Z_THRESHOLD = 2.0
MIN_ROWS_PER_COEFFICIENT = 5


def find_unexplained_changes(
    unweighted: Sequence[Estimate], weighted: Sequence[Estimate], biases: np.ndarray
) -> np.ndarray:
    """Mark the contrasts that weighting changes by significantly more than confounding can, or the wrong way.

    Such a change means that the effect in the incomplete rows differs from that in the complete ones.

    Parameters
    ----------
    unweighted, weighted
        The C contrasts, without and with complete-case weighting.
    biases
        Shape (C,): what the weighting is expected to remove, in standard errors of `unweighted`.
    """
    z_threshold = -ndtri(FAMILYWISE_ERROR_RATE / len(biases))
    is_unexplained = []
    for before, after, bias in zip(unweighted, weighted, biases, strict=True):
        margin = z_threshold * np.linalg.norm(before.influence - after.influence)
        low, high = sorted([0, MAX_BIAS_RATIO * bias * before.sampling_std_error])
        is_unexplained.append(not low - margin <= before.value - after.value <= high + margin)
    return np.array(is_unexplained)


def find_associated_outcomes(fit: CompletenessFit, rows: ArmRows) -> list[int]:
    """Return the outcomes that differ between the incomplete and the weighted complete `rows` of an arm."""
    assert rows.complete_cases is not None
    signed_weights = 1 - rows.complete_cases.compute_inverse_probabilities(rows.arm)
    arm_count = rows.propensity.shape[1]
    z_threshold = -ndtri(FAMILYWISE_ERROR_RATE / 2 / (arm_count * rows.y.shape[1]))
    outcomes = []
    for outcome, y in enumerate(rows.y.T):
        weights = rows.compute_observation_weights(outcome) * signed_weights
        terms = weights * _compute_linear_residuals(fit, rows, y, ~np.isnan(y))
        for is_member in (rows.arm == arm for arm in range(arm_count)):
            totals = sum_by_cluster(terms * is_member, rows.units)
            min_total = MIN_OUTCOME_DIFFERENCE * np.nanstd(y) * weights[is_member].clip(0).sum()
            if abs(totals.sum()) > max(z_threshold * np.linalg.norm(totals), min_total):
                outcomes.append(outcome)
                break
    return outcomes


def is_inert_where_missing(fit: CompletenessFit, rows: ArmRows, outcome: int) -> bool:
    """Return whether the required covariates leave next to no variance in a numeric `outcome` where missing.

    A value that does not affect the outcome where it is missing cannot confound it there.
    """
    y = rows.y[:, outcome]
    is_complete = fit.is_complete & ~np.isnan(y)
    is_incomplete = ~fit.is_complete & ~np.isnan(y)
    coefficient_count = fit.feature_values.shape[1] + rows.propensity.shape[1]
    if min(is_complete.sum(), is_incomplete.sum()) < MIN_ROWS_PER_COEFFICIENT * coefficient_count:
        return False

    def estimate_mean_square(residuals: np.ndarray, mask: np.ndarray, lost_df: int) -> Estimate:
        squares = np.square(residuals) / (1 - lost_df / mask.sum())
        return estimate_weighted_mean(squares, rows.weights * mask, rows.units)

    complete, incomplete = (
        estimate_mean_square(_compute_linear_residuals(fit, rows, y, mask), mask, coefficient_count)
        for mask in (is_complete, is_incomplete)
    )
    model_residuals = np.nan_to_num(y - rows.outcome_mean[np.arange(len(y)), outcome, rows.arm])
    noise = estimate_mean_square(model_residuals, is_complete, 0)
    coefficients = np.array([1, -MAX_VARIANCE_SHARE, MAX_VARIANCE_SHARE - 1])
    excess = coefficients @ [incomplete.value, complete.value, noise.value]
    std_error = np.linalg.norm(coefficients @ [incomplete.influence, complete.influence, noise.influence])
    return bool(excess < -VARIANCE_Z_THRESHOLD * std_error)


def _compute_linear_residuals(
    fit: CompletenessFit, rows: ArmRows, y: np.ndarray, training_mask: np.ndarray
) -> np.ndarray:
    """Return `y` less its regression on the arm and the other covariates; 0 where it is missing."""
    return np.nan_to_num(y - fit.predict_linear(rows, y[:, None], training_mask)[:, 0])
