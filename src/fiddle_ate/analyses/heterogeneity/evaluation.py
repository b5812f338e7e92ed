"""Tests of effect heterogeneity, on rows that the learner was not trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fiddle_ate.analyses.heterogeneity.covariates import resolve_variables
from fiddle_ate.analyses.heterogeneity.learner import NOT_EVALUATED, predict_sequentially
from fiddle_ate.analyses.heterogeneity.linear import estimate_linear_projection
from fiddle_ate.analyses.heterogeneity.projection import project_score
from fiddle_ate.analyses.heterogeneity.ranks import WEIGHTINGS, QuantileRanks, estimate_ranked_effect
from fiddle_ate.analyses.heterogeneity.records import (
    CalibrationTest,
    Heterogeneity,
    QuantileEffect,
    RankCurve,
    RankedEffect,
)
from fiddle_ate.data.sample import DatasetLoader
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.arms.positivity import MIN_ARM_UNITS
from fiddle_ate.inference.estimate import LINK_CONTRASTS, Estimate, apply_delta_method, summarize_estimate
from fiddle_ate.inference.intervals import GREATER, compute_interval, compute_p_value
from fiddle_ate.inference.query import build_query
from fiddle_ate.inference.score import LinearScore, solve_score
from fiddle_ate.inference.state import FitState
from fiddle_ate.messages import analyses as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.options.queries import HeterogeneityOptions

CURVE_POINT_COUNT = 20
MIN_MEMBERSHIP = 1e-9  # a smaller fraction of a row is rounding error


def analyze_heterogeneity(
    state: FitState, options: HeterogeneityOptions, *, load_dataset: DatasetLoader | None = None
) -> Heterogeneity:
    """Return a calibration test, effects by quantile of the predicted effect, and rank-weighted effects.

    Parameters
    ----------
    state
        The fit.
    options
        The options of `Fit.heterogeneity`. `on` names the covariates or factors of the best linear
        projection, and `estimand` the population in which the quantiles, ranks and projection are formed.
    load_dataset
        Reads the original data, if `on` names a covariate that the fit does not retain.
    """
    query = build_query(state, options, "heterogeneity")
    level = options.level
    variables = resolve_variables(state, options.on, load_dataset, query.rows)
    if not state.nuisances.folds.any():
        raise InputError(messages.heterogeneity_needs_cross_fitting(learner=state.nuisances.learner))
    query.design.check_identification(query)
    contrasts = build_contrasts(query)
    projection = [
        term
        for contrast in contrasts
        if variables
        for term in estimate_linear_projection(contrast, variables, level)
    ]
    validations = []
    groups: list[QuantileEffect] = []
    notes: list[Message] = []
    for contrast, untrimmed in zip(contrasts, build_contrasts(replace(query, trim=None)), strict=True):
        predicted, blocks = predict_sequentially(state, untrimmed)
        validation = CateValidation.from_predictions(contrast, predicted[query.rows], blocks[query.rows])
        quantile_effects = list(validation.estimate_quantile_effects(options.quantiles, level))
        if validation.is_constant:
            notes.append(messages.constant_predicted_effect(**contrast.labels))
        if omitted_count := options.quantiles - len(quantile_effects):
            notes.append(messages.quantile_groups_omitted(**contrast.labels, count=omitted_count))
        validations.append(validation)
        groups += quantile_effects
    return Heterogeneity(
        estimand=query.estimand,
        level=level,
        tests=tuple(validation.run_calibration_test() for validation in validations),
        groups=tuple(groups),
        ranked=tuple(
            validation.estimate_ranked_effect(weighting, level)
            for validation in validations
            for weighting in WEIGHTINGS
        ),
        curves=tuple(validation.estimate_rank_curve(level) for validation in validations),
        projection=tuple(projection),
        notes=tuple(notes),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class CateValidation:
    """Predicted conditional effects, and the contrast on the rows that they were predicted for."""

    contrast: Contrast
    predicted: np.ndarray
    blocks: np.ndarray  # the index of the model that predicted each row

    @classmethod
    def from_predictions(
        cls, contrast: Contrast, predicted: np.ndarray, blocks: np.ndarray
    ) -> CateValidation:
        """Drop the rows whose block is `NOT_EVALUATED`, and let the complete rows represent the others."""
        predicted = predicted[contrast.rows.complete_mask]
        blocks = blocks[contrast.rows.complete_mask]
        contrast = contrast.select_complete_rows()
        is_evaluated = blocks != NOT_EVALUATED
        if contrast.count_min_arm_units(is_evaluated) < MIN_ARM_UNITS:
            raise InputError(messages.arm_too_small_for_heterogeneity(contrast=contrast.labels["contrast"]))
        _, block_indices = np.unique(blocks[is_evaluated], return_inverse=True)
        return cls(
            contrast=contrast.select_rows(is_evaluated),
            predicted=predicted[is_evaluated],
            blocks=block_indices,
        )

    @cached_property
    def ranks(self) -> QuantileRanks:
        return QuantileRanks.from_priorities(
            self.predicted, self.contrast.expected_target_weights, self.blocks
        )

    @cached_property
    def score(self) -> LinearScore:
        return self.contrast.score

    @property
    def is_constant(self) -> bool:
        """Whether every model predicts one effect for all its rows."""
        return not self.ranks.start.any()

    def run_calibration_test(self) -> CalibrationTest:
        """Regress the scores on the predictions, under the arms' overlap weights, which maximize power."""
        parameter = self.contrast.parameter
        contrast = replace(self.contrast, parameter=replace(parameter, population=parameter.arms))
        weights = contrast.expected_target_weights
        block_means = np.bincount(self.blocks, weights * self.predicted) / np.bincount(self.blocks, weights)
        columns = [np.ones(len(weights))]
        if not self.is_constant:
            columns.append(self.predicted - block_means[self.blocks])
        projection = project_score(
            contrast.score, np.column_stack(columns), contrast.rows.units, uses_hc3=True
        )
        intercept, *slopes = (
            summarize_estimate(projection.estimate_combination(unit)) for unit in np.eye(len(columns))
        )
        slope = next(iter(slopes), None)
        mean_prediction = float(np.average(self.predicted, weights=weights))
        return CalibrationTest(
            **contrast.labels,
            rows=len(weights),
            slope=slope.value if slope else None,
            std_error=slope.std_error if slope else None,
            p_value=compute_p_value(slope, GREATER) if slope else 1.0,
            mean_slope=intercept.value / mean_prediction if mean_prediction else None,
            mean_std_error=intercept.std_error / abs(mean_prediction) if mean_prediction else None,
        )

    def estimate_quantile_effects(self, group_count: int, level: float) -> Iterator[QuantileEffect]:
        """Yield the effect in each quantile group that has both arms, from the lowest predicted effect."""
        compute_top_membership = self.ranks.compute_top_membership
        for group in range(group_count):
            share = 1 - group / group_count
            membership = compute_top_membership(share) - compute_top_membership(share - 1 / group_count)
            if not self._has_both_arms(membership):
                continue
            weights = membership * self.contrast.expected_target_weights
            yield QuantileEffect(
                **self.contrast.labels,
                group=group + 1,
                rows=round(float(membership.sum())),
                predicted=float(np.average(self.predicted, weights=weights)),
                **compute_interval(summarize_estimate(self._estimate_effect(membership)), level)._asdict(),
            )

    def estimate_ranked_effect(self, weighting: str, level: float) -> RankedEffect:
        """Linearize the scores about the average, so that the ranks need only the smooth expected weights."""
        weights = self.contrast.expected_target_weights
        scores = self.score.evaluate_moment(self.score.find_root()) / weights
        priority = -(self.ranks.start + self.ranks.end)
        summary = summarize_estimate(
            estimate_ranked_effect(scores, weights, priority, weighting, self.contrast.rows.units)
        )
        return RankedEffect(
            **self.contrast.labels,
            weighting=weighting,
            **compute_interval(summary, level)._asdict(),
            p_value=compute_p_value(summary, GREATER),
        )

    def estimate_rank_curve(self, level: float) -> RankCurve:
        """Estimate the effect in each top share of the rows, minus the average effect."""
        average = solve_score(self.score, self.contrast.rows.units)
        intervals = {}
        for share in np.arange(1, CURVE_POINT_COUNT + 1) / CURVE_POINT_COUNT:
            if self._has_both_arms(membership := self.ranks.compute_top_membership(share)):
                gain = apply_delta_method(
                    LINK_CONTRASTS["difference"], self._estimate_effect(membership), average
                )
                intervals[share] = compute_interval(summarize_estimate(gain), level)
        return RankCurve(
            **self.contrast.labels,
            share=np.array(list(intervals)),
            estimate=np.array([interval.estimate for interval in intervals.values()]),
            conf_low=np.array([interval.conf_low for interval in intervals.values()]),
            conf_high=np.array([interval.conf_high for interval in intervals.values()]),
        )

    def _estimate_effect(self, membership: np.ndarray) -> Estimate:
        return solve_score(self.score.weight_rows(membership), self.contrast.rows.units)

    def _has_both_arms(self, membership: np.ndarray) -> bool:
        """Without both arms, an interval would not include the residual variance."""
        return self.contrast.count_min_arm_units(membership > MIN_MEMBERSHIP) >= MIN_ARM_UNITS
