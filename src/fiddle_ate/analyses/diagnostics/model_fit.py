"""The out-of-fold accuracy of each nuisance model, and the estimate from each model alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from fiddle_ate.analyses.diagnostics.records import (
    CalibrationBin,
    EstimatorComparison,
    LearnerFit,
    ModelFit,
    NuisanceFit,
)
from fiddle_ate.analyses.parameter_estimates import estimate_parameters
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.arms.design import select_arm_rows
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.arms.scores import ArmScores
from fiddle_ate.inference.design import RowSelection
from fiddle_ate.inference.estimate import Estimate, EstimateSummary
from fiddle_ate.inference.query import Query, build_query
from fiddle_ate.inference.score import estimate_weighted_mean
from fiddle_ate.inference.state import FitState
from fiddle_ate.inference.variance import SamplingUnits
from fiddle_ate.matrix.quantiles import cap_ties
from fiddle_ate.nuisance.completeness import COMPLETENESS_TARGET
from fiddle_ate.options.queries import QueryOptions

MAX_BIN_COUNT = 10
MIN_BIN_SIZE = 20
TIE_BIN_COUNT = 3  # a tied prediction takes at most a third of the bins
MIN_PROBABILITY = 1e-12
BINARY_ARM_COUNT = 2


class ModelLabels(TypedDict):
    """The fields that identify a nuisance model in its records."""

    role: str
    target: str
    arm: str


class RowLosses(NamedTuple):
    model: np.ndarray
    constant: np.ndarray  # of the best constant prediction


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelEvaluation:
    """One model's predictions and the values that they predict."""

    labels: ModelLabels
    actual: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray
    cluster: np.ndarray | None
    is_probability: bool

    def select_rows(self, rows: RowSelection) -> ModelEvaluation:
        return replace(
            self,
            actual=self.actual[rows].astype(float),
            predicted=np.ascontiguousarray(self.predicted[rows]),
            weights=self.weights[rows],
            cluster=None if self.cluster is None else self.cluster[rows],
        )

    def compute_mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def estimate_mean(self, values: np.ndarray) -> Estimate:
        return estimate_weighted_mean(values, self.weights, SamplingUnits(self.cluster))

    def compute_losses(self) -> RowLosses:
        constant = np.full(1, self.compute_mean(self.actual))
        return RowLosses(model=self._compute_loss(self.predicted), constant=self._compute_loss(constant))

    def _compute_loss(self, predicted: np.ndarray) -> np.ndarray:
        if not self.is_probability:
            return np.square(self.actual - predicted)
        return -np.log(np.maximum(np.where(self.actual == 1, predicted, 1 - predicted), MIN_PROBABILITY))


def summarize_model_fit(state: FitState, options: QueryOptions) -> ModelFit:
    """Return the accuracy and calibration of every model in every arm, and a comparison of four estimators.

    The estimators are a diagnostic, and so are given even where positivity is violated.

    Parameters
    ----------
    state
        The fit.
    options
        The rows and contrasts, as for `estimate_effects`.
    """
    query = replace(build_query(state, options, "model_fit"), extrapolate=True)
    query.design.check_identification(query)
    estimates = estimate_parameters(query).by_key
    models = []
    bins: list[CalibrationBin] = []
    for evaluation in (*_build_weighting_evaluations(query), *build_outcome_evaluations(query)):
        order = np.argsort(evaluation.predicted)
        models.append(_summarize_accuracy(evaluation, order))
        bins += _build_calibration_bins(evaluation, order)
    outcome_names = {state.sample.outcomes[outcome].name for outcome in query.outcomes}
    learners = tuple(
        LearnerFit(score.role, score.target, score.learner, float(score.explained), float(score.weight))
        for score in state.nuisances.scores
        if score.role == "treatment" or score.target in {*outcome_names, COMPLETENESS_TARGET}
    )
    estimators = tuple(
        _compare_estimators(contrast, estimates[contrast.key].summary) for contrast in build_contrasts(query)
    )
    return ModelFit(query.estimand, tuple(models), learners, tuple(bins), estimators)


def build_outcome_evaluations(query: Query) -> Iterator[ModelEvaluation]:
    """Yield each outcome model in each arm, with inverse-probability weights for the missing outcomes."""
    sample = query.sample
    rows = select_arm_rows(query, query.rows)
    for index in query.outcomes:
        outcome = sample.outcomes[index]
        weights = rows.compute_observation_weights(index)
        for arm in query.arms:
            evaluation = ModelEvaluation(
                labels=ModelLabels(role="outcome", target=outcome.name, arm=sample.arms[arm]),
                actual=rows.y[:, index],
                predicted=rows.outcome_mean[:, index, arm],
                weights=weights,
                cluster=rows.cluster,
                is_probability=outcome.binary,
            )
            yield evaluation.select_rows(rows.find_observed_indices(index, arm))


def _build_weighting_evaluations(query: Query) -> Iterator[ModelEvaluation]:
    """Yield the models of the treatment, of missing outcomes and of being complete."""
    sample = query.sample
    rows = select_arm_rows(query, query.rows)
    for arm in sorted(query.arms) if len(sample.arms) > BINARY_ARM_COUNT else [1]:
        labels = ModelLabels(role="treatment", target=sample.treatment, arm=sample.arms[arm])
        yield _evaluate_probability(rows, labels, rows.arm == arm, rows.propensity[:, arm])
    for index in query.outcomes:
        is_observed = ~np.isnan(rows.y[:, index])
        if rows.observation_probability is None or is_observed.all():
            continue
        for arm in sorted(query.arms):
            labels = ModelLabels(role="missingness", target=sample.outcomes[index].name, arm=sample.arms[arm])
            probability = rows.observation_probability[:, index, arm]
            yield _evaluate_probability(rows, labels, is_observed, probability).select_rows(rows.arm == arm)
    if (cases := rows.complete_cases) is not None:
        for arm in sorted(query.arms):
            labels = ModelLabels(role="missingness", target=COMPLETENESS_TARGET, arm=sample.arms[arm])
            evaluation = _evaluate_probability(rows, labels, cases.is_complete, 1 / (1 + cases.odds[:, arm]))
            yield evaluation.select_rows(rows.arm == arm)


def _evaluate_probability(
    rows: ArmRows, labels: ModelLabels, is_event: np.ndarray, probability: np.ndarray
) -> ModelEvaluation:
    return ModelEvaluation(
        labels=labels,
        actual=is_event.astype(float),
        predicted=np.ascontiguousarray(probability),
        weights=rows.weights,
        cluster=rows.cluster,
        is_probability=True,
    )


def _summarize_accuracy(evaluation: ModelEvaluation, order: np.ndarray) -> NuisanceFit:
    compute_mean = evaluation.compute_mean
    has_variance = np.ptp(evaluation.actual) > 0
    loss, constant_loss = map(compute_mean, evaluation.compute_losses())
    errors = evaluation.predicted - evaluation.actual
    centered = evaluation.predicted - compute_mean(evaluation.predicted)
    has_slope = np.ptp(evaluation.predicted) > 0
    return NuisanceFit(
        **evaluation.labels,
        rows=len(order),
        explained=1 - loss / constant_loss if has_variance else 0.0,
        rmse=float(np.sqrt(compute_mean(errors**2))),
        auc=_compute_auc(evaluation, order) if evaluation.is_probability and has_variance else None,
        bias=compute_mean(errors),
        slope=1 - compute_mean(centered * errors) / compute_mean(centered**2) if has_slope else None,
    )


def _compute_auc(evaluation: ModelEvaluation, order: np.ndarray) -> float:
    """Compute the weighted AUC from the existing sort, which also avoids importing scikit-learn."""
    predicted = evaluation.predicted[order]
    weights = evaluation.weights[order]
    tie_indices = np.concatenate([[0], np.cumsum(predicted[1:] != predicted[:-1])])
    events = np.bincount(tie_indices, weights * evaluation.actual[order])
    non_events = np.bincount(tie_indices, weights) - events
    return float((events * (non_events.cumsum() - non_events / 2)).sum() / (events.sum() * non_events.sum()))


def _build_calibration_bins(evaluation: ModelEvaluation, order: np.ndarray) -> Iterator[CalibrationBin]:
    """Yield bins of about equal size, which never separate rows with the same prediction."""
    sorted_predictions = evaluation.predicted[order]
    distribution = cap_ties(sorted_predictions, TIE_BIN_COUNT, MIN_BIN_SIZE)
    bin_count = int(np.clip(distribution.weights.sum() // MIN_BIN_SIZE, 1, MAX_BIN_COUNT))
    lower_edges = distribution.compute_quantiles(np.arange(bin_count) / bin_count)
    cuts = np.unique(np.searchsorted(sorted_predictions, lower_edges))[1:]
    for rows in np.split(order, cuts):
        subset = evaluation.select_rows(rows)
        observed = subset.estimate_mean(subset.actual)
        yield CalibrationBin(
            **evaluation.labels,
            rows=len(rows),
            predicted=subset.compute_mean(subset.predicted),
            observed=observed.value,
            std_error=observed.sampling_std_error,
        )


def _compare_estimators(contrast: Contrast, effect: EstimateSummary) -> EstimatorComparison:
    """Add the differences with no model, with the outcome model alone and with the weights alone."""

    rows = contrast.rows

    def compute_means(scores: ArmScores, arm: int) -> np.ndarray:
        indices = rows.find_observed_indices(contrast.outcome, arm)
        unadjusted = np.average(rows.y[indices, contrast.outcome], weights=rows.weights[indices])
        weighted = np.average(scores.y, weights=scores.residual_weights)
        return np.array([unadjusted, scores.mean_prediction, weighted])

    arm_means, reference_means = map(
        compute_means, contrast.untargeted_arm_scores, contrast.parameter.arms, strict=True
    )
    unadjusted, regression, weighting = (arm_means - reference_means).tolist()
    return EstimatorComparison(
        **contrast.labels,
        raw=unadjusted,
        regression=regression,
        weighting=weighting,
        doubly_robust=effect.value,
        std_error=effect.std_error,
        remainder=contrast.remainder.bias,
        remainder_std_error=contrast.remainder.std_error,
    )
