"""A generalized linear mixed model with random intercepts, whose predictions leave out the row's own unit.

The level effects are posterior modes, and one Newton step removes a unit from them; for a Gaussian response
and one grouping that is exact. The coefficients make the regressors orthogonal to the leave-out residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, diags_array
lazy from scipy.sparse.linalg import cg

from fiddle_ate.nuisance.levels.grouping import Grouping
from fiddle_ate.selection.family import EPSILON, Binomial, Gaussian

COEFFICIENT_PRIOR_VARIANCE = 4.0  # for standardized regressors; it only keeps collinear ones finite
MAX_NEWTON_STEPS = 25
MAX_LOG_ODDS_STEP = 1.5
NEWTON_TOLERANCE = 5e-3
SOLVER_TOLERANCE = 1e-6
MAX_SOLVER_STEPS = 200


class RandomIntercept(NamedTuple):
    grouping: Grouping
    penalty: float  # the dispersion divided by the variance of the level effects


@dataclass(frozen=True, kw_only=True, eq=False)
class MixedModelFit:
    """All values are on the link scale, for n rows and q regressors."""

    coefficients: np.ndarray  # (q,)
    covariance: np.ndarray  # (q, q), of the coefficients
    leave_out_effects: np.ndarray  # (n,): the sum of the level effects, estimated without the row's unit
    effect_gradient: np.ndarray  # (q, n): the derivative of `leave_out_effects` by each coefficient
    full_effects: np.ndarray  # (groupings, n): the level effects estimated from all rows


class _LevelSystem:
    """The penalized normal equations of the level effects of all groupings, at fixed row weights."""

    def __init__(self, intercepts: Sequence[RandomIntercept], information: np.ndarray) -> None:
        self.intercepts = intercepts
        self.information = information
        level_counts = [len(intercept.grouping.unit_counts) for intercept in intercepts]
        self.starts = np.cumsum([0, *level_counts[:-1]])
        self.penalties = np.repeat([intercept.penalty for intercept in intercepts], level_counts)
        self.diagonal = self.sum_by_level(information) + self.penalties
        self.leave_out_information = [
            self.diagonal[start + grouping.codes] - grouping.sum_within_unit(information)
            for start, (grouping, _) in zip(self.starts, intercepts, strict=True)
        ]
        self.hessian = None
        if len(intercepts) > 1:
            columns = np.column_stack([grouping.codes for grouping, _ in intercepts]) + self.starts
            values = np.repeat(np.sqrt(information), len(intercepts))
            row_starts = np.arange(0, columns.size + 1, len(intercepts))
            design = csr_array((values, columns.ravel(), row_starts), (len(columns), len(self.penalties)))
            self.hessian = (design.T @ design + diags_array(self.penalties)).tocsr()

    def sum_by_level(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([np.bincount(grouping.codes, values) for grouping, _ in self.intercepts])

    def expand_effects(self, effects: np.ndarray) -> np.ndarray:
        """Return each row's effect in each grouping, shape (groupings, n)."""
        pairs = zip(self.starts, self.intercepts, strict=True)
        return np.array([effects[start:][grouping.codes] for start, (grouping, _) in pairs])

    def solve_effects(self, gradient: np.ndarray) -> np.ndarray:
        if self.hessian is None:
            return gradient / self.diagonal
        preconditioner = diags_array(1 / self.diagonal)
        return cg(self.hessian, gradient, rtol=SOLVER_TOLERANCE, maxiter=MAX_SOLVER_STEPS, M=preconditioner)[
            0
        ]

    def compute_unit_contribution(self, scores: np.ndarray) -> np.ndarray:
        """Return what each row's unit adds to its level effects, from the weighted in-sample residuals."""
        pairs = zip(self.intercepts, self.leave_out_information, strict=True)
        return np.sum(
            [grouping.sum_within_unit(scores) / information for (grouping, _), information in pairs], 0
        )

    def smooth_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit level effects to `values`, shape (n,); return them, and each row's leave-out prediction."""
        effects = self.solve_effects(self.sum_by_level(self.information * values))
        fitted = self.expand_effects(effects).sum(0)
        return effects, fitted - self.compute_unit_contribution(self.information * (values - fitted))


def fit_mixed_model(
    family: Gaussian | Binomial,
    response: np.ndarray,
    *,
    weight: np.ndarray,
    offset: np.ndarray,
    regressors: np.ndarray,
    intercepts: Sequence[RandomIntercept],
) -> MixedModelFit:
    """Fit link(mean) = offset + coefficients @ regressors + the level effects of each grouping.

    Parameters
    ----------
    family
        The distribution of `response`.
    response, weight, offset
        Shape (n,). A row with weight 0 is predicted, and informs nothing.
    regressors
        Shape (q, n), each of a scale near 1.
    intercepts
        At least one grouping, with its penalty.
    """
    max_step = MAX_LOG_ODDS_STEP if family.predicts_probability else np.inf
    coefficients = np.zeros(len(regressors))
    effects = np.zeros(sum(len(grouping.unit_counts) for grouping, _ in intercepts))
    fitted_effects = np.zeros(len(response))
    for _ in range(MAX_NEWTON_STEPS):
        fixed_part = offset + coefficients @ regressors
        mean = family.invert_link(fixed_part + fitted_effects)
        system = _LevelSystem(intercepts, weight * family.compute_variance(mean))
        gradient = system.sum_by_level(weight * (response - mean)) - system.penalties * effects
        effect_step = system.solve_effects(gradient).clip(-max_step, max_step)
        effects += effect_step
        fitted_effects = system.expand_effects(effects).sum(0)
        scores = weight * (response - family.invert_link(fixed_part + fitted_effects))
        leave_out_effects = fitted_effects - system.compute_unit_contribution(scores)

        mean = family.invert_link(fixed_part + leave_out_effects)
        scores = weight * (response - mean)
        information = weight * family.compute_variance(mean)
        dispersion = _estimate_dispersion(scores, information, intercepts)
        prior_precision = dispersion / COEFFICIENT_PRIOR_VARIANCE
        regressor_effects, smoothed = map(np.array, zip(*map(system.smooth_values, regressors), strict=True))
        jacobian = (regressors * information) @ (regressors - smoothed).T
        jacobian += prior_precision * np.eye(len(regressors))
        step = np.linalg.solve(jacobian, regressors @ scores - prior_precision * coefficients)
        step_size = float(np.sqrt(np.average(np.square(step @ regressors), weights=information)))
        step /= max(1, step_size / max_step)
        coefficients += step
        effects -= step @ regressor_effects
        fitted_effects = system.expand_effects(effects).sum(0)
        leave_out_effects -= step @ smoothed
        if not family.predicts_probability or max(step_size, np.abs(effect_step).max()) < NEWTON_TOLERANCE:
            break

    dispersion = _estimate_dispersion(
        weight * (response - family.invert_link(offset + coefficients @ regressors + leave_out_effects)),
        information,
        intercepts,
    )
    eigenvalues, eigenvectors = np.linalg.eigh((jacobian + jacobian.T) / 2)
    return MixedModelFit(
        coefficients=coefficients,
        covariance=dispersion * (eigenvectors / np.maximum(eigenvalues, prior_precision)) @ eigenvectors.T,
        leave_out_effects=leave_out_effects,
        effect_gradient=-smoothed,
        full_effects=system.expand_effects(effects),
    )


def _estimate_dispersion(
    scores: np.ndarray, information: np.ndarray, intercepts: Sequence[RandomIntercept]
) -> float:
    """Return the variance of the scores per unit of information, for the most dependent units."""
    sum_of_squares = max(np.square(grouping.sum_by_unit(scores)).sum() for grouping, _ in intercepts)
    return max(float(sum_of_squares / (information.sum() + EPSILON)), float(np.finfo(np.float32).eps))
