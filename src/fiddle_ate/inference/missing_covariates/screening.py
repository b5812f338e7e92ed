"""Estimate the confounding that missing values leave, and choose the covariates to require.

Where a covariate is missing, an arm's mean is biased by about the covariance of that covariate's
contributions to the predicted outcome and to the log propensity score. The contributions come from a
regression of the out-of-fold predictions, which have little noise, on a basis of the models' inputs.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.missing_covariates.columns import (
    MAX_MISSING_FRACTION,
    Candidates,
    compute_separated_features,
)
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.nuisance.results import Features

MAX_REGRESSION_ROWS = 20_000
RIDGE_PENALTY = 1.0  # in rows, on standardized columns
HINGE_KNOTS = (-1.0, 0.0, 1.0)  # in standard deviations
MAX_STANDARDIZED_VALUE = 4.0  # in a hinge or a product
PARTNER_COUNT = 6  # of the strongest features, with which the candidates' products are formed
MAX_NONLINEAR_TERMS = 400
MIN_ROWS_PER_TERM = 10
MATERIAL_BIAS = 0.25  # in standard errors; it lowers the coverage of a 95% interval by 0.7 points
BIAS_PENALTY = 2.0  # on squared bias, relative to variance: only the latter is in the interval
MIN_COMPLETE_SHARE = 0.1  # of each arm
MIN_COMPLETE_ROWS = 50


@dataclass(frozen=True, kw_only=True, eq=False)
class BiasScreen:
    """The expected bias of C contrasts, each outcome and arm against the control, on m sampled rows."""

    row_biases: np.ndarray  # (m, C), in standard errors; their weighted mean is the bias
    is_missing: np.ndarray  # (m, J)
    weights: np.ndarray  # (m,)
    arm: np.ndarray  # (m,)

    def compute_bias(self, required: Collection[int] = ()) -> np.ndarray:
        """Return the bias, of shape (C,), that remains if the candidates at `required` must be observed."""
        weights = self.weights * self._find_complete_rows(required)
        return weights @ self.row_biases / weights.sum()

    def select_required(self, excluded: Collection[int] = ()) -> list[int]:
        """Add candidates other than `excluded` greedily, while the bias removed outweighs the rows lost."""
        required: list[int] = []
        remaining = [index for index in range(self.is_missing.shape[1]) if index not in excluded]
        loss = self._compute_loss(required)
        while remaining and np.abs(self.compute_bias(required)).max() > MATERIAL_BIAS:
            best_loss, index = min((self._compute_loss([*required, index]), index) for index in remaining)
            if best_loss >= loss:
                break
            loss = best_loss
            required.append(index)
            remaining.remove(index)
        return required

    def rank_remaining(self, required: Collection[int]) -> list[int]:
        """Return the candidates whose missing values leave bias beside `required`, the largest first."""
        bias = self.compute_bias(required)
        contrast = np.abs(bias).argmax()
        weights = self.weights * self._find_complete_rows(required)
        shares = (weights * self.row_biases[:, contrast]) @ self.is_missing / (weights.sum() * bias[contrast])
        order = np.argsort(-shares, kind="stable")
        return order[shares[order] >= shares.max() / 2].tolist()

    def _find_complete_rows(self, required: Collection[int]) -> np.ndarray:
        return ~self.is_missing[:, list(required)].any(1)

    def _compute_loss(self, required: list[int]) -> float:
        """Return the penalized mean squared error, in units of the variance with all rows."""
        is_complete = self._find_complete_rows(required)
        arm_sizes = np.bincount(self.arm)
        complete_sizes = np.bincount(self.arm, is_complete)[arm_sizes > 0]
        arm_sizes = arm_sizes[arm_sizes > 0]
        is_too_small = complete_sizes.sum() < MIN_COMPLETE_ROWS
        if required and (is_too_small or (complete_sizes < MIN_COMPLETE_SHARE * arm_sizes).any()):
            return np.inf
        variance = (1 / complete_sizes).sum() / (1 / arm_sizes).sum()
        return float(variance + BIAS_PENALTY * np.square(self.compute_bias(required)).sum())


def screen_candidates(
    rows: ArmRows, features: Features, candidates: Candidates, std_errors: np.ndarray
) -> BiasScreen:
    """Estimate each row's bias from its missing values.

    Parameters
    ----------
    rows
        The whole sample, with the predictions of the models that use missing-value indicators.
    features, candidates
        The inputs of those models, and the incomplete ones among them.
    std_errors
        Shape (M, K - 1): of each outcome's contrasts with the control.
    """
    indices = sample_indices(len(rows.arm), MAX_REGRESSION_ROWS)
    weights = rows.weights[indices]
    fractions = candidates.missing_fractions[indices].astype(float)
    is_missing = fractions > MAX_MISSING_FRACTION
    # Shape (m, 1 + M, K): the log propensity scores, and then the outcomes.
    predictions = np.concatenate([np.log(rows.propensity[indices, None]), rows.outcome_mean[indices]], axis=1)
    responses = predictions.reshape(len(indices), -1)
    basis, membership = _build_basis(
        compute_separated_features(features, indices), candidates.membership, responses, weights
    )
    coefficients = fit_ridge_regression(np.hstack([basis, fractions]), responses, weights)[
        1 : len(basis.T) + 1
    ]
    observed_weights = weights[:, None] * ~is_missing
    observed_weights /= np.maximum(observed_weights.sum(0), np.finfo(float).tiny)

    def compute_contributions(response: int) -> np.ndarray:
        """Return shape (m, J), centered and scaled so that products sum to covariances in observed rows."""
        values = basis @ (membership * coefficients[:, response]).T
        return (values - (observed_weights * values).sum(0)) * np.sqrt(observed_weights)

    response_indices = np.arange(responses.shape[1]).reshape(predictions.shape[1:])
    arm_biases = np.empty((len(indices), *rows.outcome_mean.shape[1:]))
    for arm, (propensity_index, *outcome_indices) in enumerate(response_indices.T):
        propensity_contributions = compute_contributions(propensity_index)
        for outcome, outcome_index in enumerate(outcome_indices):
            covariances = compute_contributions(outcome_index).T @ propensity_contributions
            arm_biases[:, outcome, arm] = (fractions @ covariances * fractions).sum(1)
    biases = (arm_biases[:, :, 1:] - arm_biases[:, :, :1]) / std_errors
    return BiasScreen(
        row_biases=biases.reshape(len(indices), -1),
        is_missing=is_missing,
        weights=weights,
        arm=rows.arm[indices],
    )


def fit_ridge_regression(x: np.ndarray, responses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the intercepts and then the slopes, shape (1 + k, q), for `x` (m, k) and `responses` (m, q)."""
    design = np.column_stack([np.ones(len(x)), x])
    weighted = design.T * (weights / weights.mean())
    penalty = np.diag(np.r_[0, np.full(x.shape[1], RIDGE_PENALTY)])
    return np.linalg.solve(weighted @ design + penalty, weighted @ responses)


def _build_basis(
    values: np.ndarray, membership: np.ndarray, responses: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add hinges and products of the strongest features; return the basis and its candidates' membership."""
    slopes = fit_ridge_regression(values, responses, weights)[1:]
    strengths = np.abs(slopes / np.maximum(responses.std(0), np.finfo(float).tiny)).max(1) * values.std(0)
    order = np.argsort(-strengths, kind="stable").tolist()
    partners = order[:PARTNER_COUNT]
    incomplete = [feature for feature in order if membership[:, feature].any()]
    clipped = values.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)
    hinges = [(feature, knot) for feature in dict.fromkeys(incomplete + partners) for knot in HINGE_KNOTS]
    pairs = dict.fromkeys((min(a, b), max(a, b)) for a in incomplete for b in partners if a != b)
    max_count = min(MAX_NONLINEAR_TERMS, len(values) // MIN_ROWS_PER_TERM)
    hinges = hinges[:max_count]
    products = list(pairs)[: max_count - len(hinges)]
    basis = [
        *(np.maximum(clipped[:, feature] - knot, 0) for feature, knot in hinges),
        *(clipped[:, a] * clipped[:, b] for a, b in products),
    ]
    members = [
        *(membership[:, feature] for feature, _ in hinges),
        *(membership[:, a] | membership[:, b] for a, b in products),
    ]
    return np.column_stack([values, *basis]), np.column_stack([membership, *members])
