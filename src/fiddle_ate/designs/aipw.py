"""The augmented inverse-probability-weighted score of an arm's mean (Robins, Rotnitzky and Zhao 1994)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit
lazy from scipy.optimize import brentq

from fiddle_ate.inference.arms.estimands import compute_tilting_function
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.arms.scores import ArmScores
from fiddle_ate.inference.design import Parameter
from fiddle_ate.inference.effective_counts import BinomialSize
from fiddle_ate.inference.estimate import FiniteSampleCorrection
from fiddle_ate.inference.query import Query
from fiddle_ate.inference.remainder import NO_REMAINDER, estimate_remainder
from fiddle_ate.inference.variance import Variance, compute_effective_size
from fiddle_ate.messages import designs as messages
from fiddle_ate.messages.missing_covariates import arm_has_few_complete_rows

MIN_EVENT_COUNT = 10  # at an arm's effective size; with fewer, its variance is raised
PSEUDOCOUNT = 2  # of events and of non-events, in Agresti and Coull's interval
MIN_PREDICTED_RISK = 1e-9
MAX_LOG_ODDS_SHIFT = 100
MIN_REMAINING_SHARE = 1e-12  # of an arm's weight, without one of its units


def build_arm_scores(
    rows: ArmRows, outcome: int, parameter: Parameter, target_weights: np.ndarray
) -> ArmScores:
    """Return the terms of the AIPW score of one arm's mean.

    Parameters
    ----------
    rows
        The n rows. With `rows.normalizes_weights`, the residual weights are Hajek's: their sum is that of
        `target_weights`.
    outcome
        The column of `rows.y`.
    parameter
        The arm and its target population.
    target_weights
        Shape (n,): `rows.compute_target_weights(parameter.population)`, which the arms share.
    """
    (arm,) = parameter.arms
    indices = rows.find_residual_indices(outcome, arm)
    propensity = rows.propensity[indices]
    tilt = compute_tilting_function(parameter.population, propensity)
    weights = rows.weights[indices] * tilt / propensity[:, arm]
    if rows.observation_probability is not None:
        weights /= rows.observation_probability[indices, outcome, arm]
    predicted = np.ascontiguousarray(rows.outcome_mean[:, outcome, arm])
    augmentation = None
    if rows.complete_cases is not None:
        weights *= rows.compute_complete_case_weights(parameter.population)[indices]
        predicted, augmentation = rows.complete_cases.compute_score_terms(rows, outcome, arm)
    if rows.normalizes_weights:
        weights *= target_weights.sum() / weights.sum()
    scores = ArmScores(
        target_weights=target_weights,
        predicted=predicted,
        augmentation=augmentation,
        observed_indices=indices,
        residual_weights=weights,
        y=rows.y[indices, outcome],
    )
    return _add_remainder(rows, scores, outcome, arm)


def _add_remainder(rows: ArmRows, scores: ArmScores, outcome: int, arm: int) -> ArmScores:
    """Add what the draws and the debiasing shift expect the outcome model's errors to contribute."""
    draws = rows.error_draws[outcome] if rows.error_draws else None
    if (draws is None and rows.debiasing_shift is None) or scores.is_constant:
        return scores
    imbalance = _compute_imbalance(rows, scores)
    remainder = NO_REMAINDER
    if draws is not None:
        std_error = np.sqrt(np.square(scores.residual_weights * scores.residuals).sum()) / scores.total_weight
        remainder = estimate_remainder(draws.sum_rows(imbalance, arm), float(std_error))
    if rows.debiasing_shift is None:
        return replace(scores, remainder=remainder)
    shift = rows.debiasing_shift[:, outcome, arm]
    terms = imbalance * (shift - np.average(shift, weights=scores.target_weights))
    bias = float(terms.sum())
    return replace(
        scores,
        remainder=remainder._replace(bias=remainder.bias + bias),
        remainder_noise=scores.total_weight * terms - bias * scores.target_weights,
    )


def _compute_imbalance(rows: ArmRows, scores: ArmScores) -> np.ndarray:
    """Return the weights, of shape (n,), with which the outcome model's errors enter the estimate's error."""
    imbalance = -scores.target_weights.astype(float)
    if rows.complete_cases is not None:
        imbalance *= rows.complete_cases.compute_inverse_probabilities(rows.arm)
        imbalance *= scores.total_weight / -imbalance.sum()
    imbalance[scores.observed_indices] += scores.residual_weights
    return imbalance / scores.total_weight


def constrain_risk(rows: ArmRows, scores: ArmScores) -> ArmScores:
    """Target a risk whose additive correction takes it over halfway to 0 or 1; for plain AIPW, beyond."""
    if scores.is_constant:
        return scores
    plugin_risk = float(np.clip(scores.mean_prediction, 0, 1))
    min_risk = plugin_risk / 2 if rows.normalizes_weights else 0
    max_risk = (1 + plugin_risk) / 2 if rows.normalizes_weights else 1
    return scores if min_risk < scores.mean < max_risk else _apply_tmle_update(scores)


@dataclass(frozen=True, kw_only=True, eq=False)
class ArmMeanScore:
    """The `Score` of one arm's mean, with the corrections for small arms and rare events."""

    query: Query
    rows: ArmRows
    outcome: int
    untargeted_scores: ArmScores
    mean_errors: np.ndarray | None = None  # (n, k): the `TaskPrediction.mean_errors` of this arm

    def find_root(self) -> float:
        return float(self._scores.y[0]) if self._scores.is_constant else self._scores.mean

    def evaluate_moment(self, theta: float) -> np.ndarray:
        """Return psi. A sample interval takes the covariates as fixed, which leaves only the residuals."""
        scores = self._scores
        if scores.is_constant:
            return (self.find_root() - theta) * scores.target_weights
        is_sample_interval = self.query.interval == "sample"
        moment = (
            np.zeros(len(scores.predicted))
            if is_sample_interval
            else scores.augmented_prediction - scores.remainder.bias - theta
        )
        if is_sample_interval and scores.centered_augmentation is not None:
            moment += scores.centered_augmentation
        moment *= scores.target_weights
        residuals = scores.residuals
        if self.query.by is not None and self.rows.normalizes_weights:
            # The outcome model may be off by a constant in a subgroup, above all in one that it does not
            # condition on. Normalized weights cancel that constant, so it must not count as variance.
            residuals = residuals - self._compute_leave_out_residuals()
            if not is_sample_interval:
                moment += scores.target_weights * (
                    scores.mean + scores.remainder.bias - scores.mean_prediction
                )
        moment[scores.observed_indices] += scores.residual_weights * residuals
        return moment - scores.remainder_noise

    def compute_jacobian(self, theta: float) -> float:
        return -self._scores.total_weight

    def compute_correction(self) -> FiniteSampleCorrection:
        scores = self._scores
        binomial_size = self._compute_binomial_size() if self._is_binary else None
        extra_variance = 0.0
        note = None
        if scores.is_constant:
            size = (
                binomial_size.effective_size if binomial_size else compute_effective_size(self._unit_shares)
            )
            column = self.query.sample.y[:, self.outcome]
            extra_variance = _compute_constant_arm_variance(self.find_root(), size, column)
            note = messages.constant_outcome_in_arm(value=self.find_root(), row_count=len(scores.y))
        elif self._is_binary:
            extra_variance = _compute_rare_event_variance(scores)
            note = None if scores is self.untargeted_scores else messages.risk_was_targeted()
        cases = self.rows.complete_cases
        if cases is not None and self.rows.arm[scores.observed_indices[0]] in cases.unweighted_arms:
            note = note or arm_has_few_complete_rows()
        return FiniteSampleCorrection(
            extra_variance=Variance(extra_variance, len(self.rows.arm) - 1.0),
            model_errors=self._compute_model_errors(),
            max_df=len(self._unit_shares) - 1.0,
            binomial_size=binomial_size,
            note=note,
        )

    @property
    def _is_binary(self) -> bool:
        return self.query.sample.outcomes[self.outcome].binary

    @cached_property
    def _scores(self) -> ArmScores:
        return (
            constrain_risk(self.rows, self.untargeted_scores) if self._is_binary else self.untargeted_scores
        )

    @cached_property
    def _row_shares(self) -> np.ndarray:
        return self._scores.residual_weights / self._scores.residual_weights.sum()

    @cached_property
    def _unit_indices(self) -> np.ndarray:
        """The independent unit of each observed row, numbered within the arm."""
        if self.rows.cluster is None:
            return np.arange(len(self._scores.y))
        codes = self.rows.cluster[self._scores.observed_indices]
        return ((np.bincount(codes) > 0).cumsum() - 1)[codes]

    @cached_property
    def _unit_shares(self) -> np.ndarray:
        if self.rows.cluster is None:
            return self._row_shares
        return np.bincount(self._unit_indices, self._row_shares)

    def _compute_model_errors(self) -> np.ndarray:
        """Return the errors of the remainder, and the change in the estimate under each of `mean_errors`."""
        scores = self._scores
        if self.mean_errors is None or scores.is_constant:
            return scores.remainder.errors
        changes = np.einsum("i,ik->k", _compute_imbalance(self.rows, scores), self.mean_errors)
        return np.r_[scores.remainder.errors, changes]

    def _compute_leave_out_residuals(self) -> np.ndarray:
        """Return for each observed row the mean residual of the other units, as a jackknife would."""
        unit_sums = np.bincount(self._unit_indices, self._row_shares * self._scores.residuals)
        means = (unit_sums.sum() - unit_sums) / np.maximum(1 - self._unit_shares, MIN_REMAINING_SHARE)
        return means[self._unit_indices]

    def _compute_binomial_size(self) -> BinomialSize:
        """Return Kish's size, or a smaller one if the model expects the events in rows of high weight."""
        scores = self.untargeted_scores
        shares = self._row_shares
        kish_variance = np.square(shares).sum()
        risks = scores.predicted[scores.observed_indices].clip(MIN_PREDICTED_RISK, 1 - MIN_PREDICTED_RISK)
        model_variance = np.average(shares, weights=shares * risks * (1 - risks))
        unit_variance = np.square(self._unit_shares).sum()
        correlation = self.query.intracluster_correlations[self.outcome]
        variance = max(kish_variance, model_variance) + correlation * (unit_variance - kish_variance)
        unit_count = len(self.rows.arm) if self.rows.cluster is None else float(1 / unit_variance)
        return BinomialSize(effective_size=float(1 / variance), df=max(unit_count - 1.0, 1.0))


def _apply_tmle_update(scores: ArmScores) -> ArmScores:
    """Shift the predicted log odds until the weighted residuals sum to 0. Both outcomes must occur."""
    log_odds = logit(scores.predicted.clip(MIN_PREDICTED_RISK, 1 - MIN_PREDICTED_RISK))
    observed_log_odds = log_odds[scores.observed_indices]

    def sum_residuals(shift: float) -> float:
        return (scores.residual_weights * (scores.y - expit(observed_log_odds + shift))).sum()

    shift = brentq(sum_residuals, -MAX_LOG_ODDS_SHIFT, MAX_LOG_ODDS_SHIFT)
    # Subtracting the remainder could take the risk out of its range, so only its uncertainty is kept.
    return replace(
        scores,
        predicted=expit(log_odds + shift),
        augmentation=scores.centered_augmentation,
        remainder=scores.remainder._replace(bias=0.0),
    )


def _compute_rare_event_variance(scores: ArmScores) -> float:
    """Return the excess of Agresti and Coull's variance of a risk over that of the residuals.

    A sample that has few events, especially in rows of high weight, underestimates the variance.
    """
    squared_shares = np.square(scores.residual_weights / scores.residual_weights.sum())
    effective_size = 1 / squared_shares.sum()
    event_count = effective_size * min(scores.mean, 1 - scores.mean)
    if event_count >= MIN_EVENT_COUNT:
        return 0.0
    # Without the taper, rounding would decide the variance of an arm with exactly MIN_EVENT_COUNT events.
    taper = min(MIN_EVENT_COUNT - event_count, 1.0)
    adjusted_size = effective_size + 2 * PSEUDOCOUNT
    adjusted_risk = (event_count + PSEUDOCOUNT) / adjusted_size
    empirical_variance = (squared_shares * scores.residuals**2).sum()
    return max(0.0, float(taper * (adjusted_risk * (1 - adjusted_risk) / adjusted_size - empirical_variance)))


def _compute_constant_arm_variance(value: float, effective_size: float, column: np.ndarray) -> float:
    """Return the variance of an arm whose outcomes all equal `value`.

    With no event in n units, Wilson's interval ends at 4 / (n + 4), which is taken as two standard errors.
    An event has the size of the other values in `column`, the outcome in the whole sample.
    """
    mean_square = np.nanmean(np.square(column[column != value] - value))
    return float(mean_square * (PSEUDOCOUNT / (effective_size + 2 * PSEUDOCOUNT)) ** 2)
