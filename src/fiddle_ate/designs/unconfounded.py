"""A discrete treatment that is ignorable given the covariates: ATE, ATT, ATC and overlap weights."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from fiddle_ate.data.sample import Dataset, RoleSpec, Sample
from fiddle_ate.designs import aipw
from fiddle_ate.inference.arms.balance_sums import BalanceSums, compute_balance_sums
from fiddle_ate.inference.arms.complete_cases import CompleteCases
from fiddle_ate.inference.arms.design import LearnerTraits, select_arm_rows
from fiddle_ate.inference.arms.estimands import ESTIMANDS, compute_trimming_mask, get_population
from fiddle_ate.inference.arms.positivity import check_positivity
from fiddle_ate.inference.arms.rows import ArmRows, take_rows
from fiddle_ate.inference.arms.scores import ArmScores
from fiddle_ate.inference.design import (
    DesignMetadata,
    Extrapolation,
    Parameter,
    Population,
    RecordKey,
    RowSelection,
    ScoreBuilder,
)
from fiddle_ate.inference.missing_covariates.columns import list_incomplete_covariates
from fiddle_ate.inference.query import Query, Subgroup
from fiddle_ate.messages import designs as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.nuisance.results import Nuisances, Predictions
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.options.queries import INTERVALS, SCALES
from fiddle_ate.selection.family import Binomial, Gaussian, Multinomial
lazy from fiddle_ate.inference.missing_covariates.method import record_indicator_method, weight_complete_cases
lazy from fiddle_ate.nuisance.cross_fitting import NUISANCE_METHODS

PROPENSITY_TASK = "propensity"
PUBLISHED_LEARNER = "published"  # plain AIPW, on factors that the learner estimates itself
MISSING_STRATUM = 2  # after those of the non-events and the events

METADATA = DesignMetadata(
    name="unconfounded",
    roles=(RoleSpec("treatment", "levels"),),
    estimands=ESTIMANDS,
    analyses=frozenset(
        {
            "effects",
            "means",
            "rows",
            "findings",
            "overlap",
            "balance",
            "baseline",
            "selected",
            "model_fit",
            "sensitivity",
            "heterogeneity",
            "effect_curve",
            "predict_effect",
        }
    ),
    scales=SCALES,
    intervals=INTERVALS,
    assumptions=(
        messages.assumes_unconfoundedness(),
        messages.assumes_positivity(),
        messages.assumes_no_interference(),
    ),
    estimator=messages.aipw_estimator(),
)


def get_outcome_task(outcome: str) -> str:
    """Return the name of the task that predicts `outcome` under each arm."""
    return f"outcome:{outcome}"


def get_observation_task(outcome: str) -> str:
    """Return the name of the task that predicts whether `outcome` is observed."""
    return f"observation:{outcome}"


def _build_tasks(sample: Sample) -> list[NuisanceTask]:
    """Return the outcome models, which take longest, the observation models and the propensity score."""
    arms = np.arange(len(sample.arms))
    outcome_tasks = []
    observation_tasks = []
    for outcome, response in zip(sample.outcomes, sample.y.T, strict=True):
        outcome_tasks.append(
            NuisanceTask(
                name=get_outcome_task(outcome.name),
                role="outcome",
                column=outcome.name,
                family=Binomial() if outcome.binary else Gaussian(),
                response=response,
                sample_weight=sample.row_weights,
                conditioning=sample.arm,
                evaluation_points=arms,
                weighting_tasks=(PROPENSITY_TASK,),
            )
        )
        if np.isnan(response).any():
            observation_tasks.append(
                NuisanceTask(
                    name=get_observation_task(outcome.name),
                    role="missingness",
                    column=outcome.name,
                    family=Binomial(),
                    response=(~np.isnan(response)).astype(float),
                    sample_weight=sample.row_weights,
                    conditioning=sample.arm,
                    evaluation_points=arms,
                    is_inverted=True,
                )
            )
    propensity_task = NuisanceTask(
        name=PROPENSITY_TASK,
        role="treatment",
        column=sample.treatment,
        family=Multinomial(len(arms)),
        response=sample.arm.astype(float),
        sample_weight=sample.row_weights,
        is_inverted=True,
    )
    return [*outcome_tasks, *observation_tasks, propensity_task]


def _stack_outcomes(arrays: list[np.ndarray]) -> np.ndarray:
    """Stack arrays of shape (n, K) to (n, M, K), without a copy for a single outcome."""
    return arrays[0][:, None] if len(arrays) == 1 else np.stack(arrays, axis=1)


@dataclass(frozen=True)
class Unconfounded:
    """The design of `estimate`: an `ArmDesign`, a `TrimmingDesign` and a `MissingCovariateDesign`."""

    metadata: ClassVar[DesignMetadata] = METADATA

    def build_tasks(self, sample: Sample) -> list[NuisanceTask]:
        return _build_tasks(sample)

    def build_row_structure(self, sample: Sample) -> RowStructure:
        """Stratify on the arm and on whether the first outcome is missing or, if binary, an event."""
        response = sample.y[:, 0]
        status = np.where(np.isnan(response), MISSING_STRATUM, (response == 1) & sample.outcomes[0].binary)
        strata = (MISSING_STRATUM + 1) * sample.arm.astype(np.intp) + status
        return RowStructure(strata=strata, clusters=sample.cluster, subsampling_task=PROPENSITY_TASK)

    def handle_missing_covariates(
        self, dataset: Dataset, nuisances: Nuisances, config: LearnerConfig
    ) -> Nuisances:
        if not (covariates := list_incomplete_covariates(dataset.sample)):
            return nuisances
        if config.missing_covariates == "indicator" or nuisances.learner == PUBLISHED_LEARNER:
            return record_indicator_method(nuisances, covariates)
        return weight_complete_cases(self, dataset, nuisances, covariates, config)

    def compute_balance(self, dataset: Dataset, nuisances: Nuisances) -> BalanceSums:
        arm_rows = self.build_arm_rows(dataset.sample, nuisances, slice(None))
        return compute_balance_sums(dataset, nuisances.features, arm_rows)

    def list_parameters(self, query: Query) -> list[Parameter]:
        effects = [
            Parameter(
                arms=(arm, reference), population=get_population(query.estimand, arm, reference, query.arms)
            )
            for arm, reference in query.arm_pairs
        ]
        if not query.asks_for_means:
            return effects
        return list(
            dict.fromkeys(mean for effect in effects for mean in reversed(self.list_components(effect)))
        )

    def list_components(self, parameter: Parameter) -> list[Parameter]:
        return [replace(parameter, arms=(arm,)) for arm in parameter.arms]

    def describe_population(self, sample: Sample, population: Population) -> Message:
        labels = tuple(sample.arms[arm] for arm in population)
        if not labels:
            return messages.whole_population()
        if len(labels) == 1:
            return messages.arm_population(treatment=sample.treatment, arm=labels[0])
        return messages.overlap_population(arms=labels)

    def check_identification(self, query: Query) -> dict[RecordKey, Extrapolation]:
        return check_positivity(query)

    def build_scores(self, query: Query, predictions: Predictions, rows: RowSelection) -> ScoreBuilder:
        nuisances = replace(query.state.nuisances, predictions=predictions)
        arm_rows = self.build_arm_rows(query.sample, nuisances, rows)
        compute_target_weights = lru_cache(1)(arm_rows.compute_target_weights)

        def build_score(outcome: int, mean: Parameter) -> aipw.ArmMeanScore:
            scores = aipw.build_arm_scores(arm_rows, outcome, mean, compute_target_weights(mean.population))
            errors = predictions[get_outcome_task(query.sample.outcomes[outcome].name)].mean_errors
            return aipw.ArmMeanScore(
                query=query,
                rows=arm_rows,
                outcome=outcome,
                untargeted_scores=scores,
                mean_errors=None if errors is None else errors[rows, mean.arms[0]],
            )

        return build_score

    def find_retained_rows(self, query: Query) -> np.ndarray:
        assert query.trim is not None
        propensity = query.state.nuisances.predictions[PROPENSITY_TASK].mean
        return compute_trimming_mask(query.trim, propensity[:, query.arms], query.sample.row_weights)

    def compute_retained_share(self, query: Query, subgroup: Subgroup, population: Population) -> float:
        retained_weight, total_weight = (
            select_arm_rows(query, rows).compute_target_weights(population).sum()
            for rows in (subgroup.rows, subgroup.untrimmed_rows)
        )
        return float(retained_weight / total_weight)

    def build_arm_rows(self, sample: Sample, nuisances: Nuisances, rows: RowSelection) -> ArmRows:
        predictions = nuisances.predictions
        names = [outcome.name for outcome in sample.outcomes]
        outcome_mean = _stack_outcomes(
            [take_rows(predictions[get_outcome_task(name)].mean, rows) for name in names]
        )
        observations = [predictions.get(get_observation_task(name)) for name in names]
        observation_probability = None
        if any(observations):
            observation_probability = _stack_outcomes(
                [
                    take_rows(task.mean, rows) if task else np.ones_like(outcome_mean[:, 0])
                    for task in observations
                ]
            )
        propensity = predictions[PROPENSITY_TASK]
        assert propensity.uncalibrated_mean is not None
        error_draws = [predictions[get_outcome_task(name)].error_draws for name in names]
        shifts = [predictions[get_outcome_task(name)].debiasing_shift for name in names]
        debiasing_shift = None
        if any(shift is not None for shift in shifts):
            no_shift = np.zeros_like(outcome_mean[:, 0])
            debiasing_shift = _stack_outcomes(
                [no_shift if shift is None else shift[rows] for shift in shifts]
            )
        arm_rows = ArmRows(
            arm=sample.arm[rows],
            y=take_rows(sample.y, rows),
            weights=np.ones(len(outcome_mean)) if sample.weights is None else sample.weights[rows],
            cluster=None if sample.cluster is None else sample.cluster[rows],
            propensity=take_rows(propensity.mean, rows),
            uncalibrated_propensity=take_rows(propensity.uncalibrated_mean, rows),
            outcome_mean=outcome_mean,
            observation_probability=observation_probability,
            debiasing_shift=debiasing_shift,
            error_draws=tuple(draws and draws.select_rows(rows) for draws in error_draws),
            normalizes_weights=nuisances.learner != PUBLISHED_LEARNER,
        )
        model = nuisances.missing_covariates and nuisances.missing_covariates.model
        return arm_rows.with_complete_cases(CompleteCases.from_model(model, rows)) if model else arm_rows

    def build_arm_scores(
        self, rows: ArmRows, outcome: int, parameter: Parameter, target_weights: np.ndarray
    ) -> ArmScores:
        return aipw.build_arm_scores(rows, outcome, parameter, target_weights)

    def constrain_risk(self, rows: ArmRows, scores: ArmScores) -> ArmScores:
        return aipw.constrain_risk(rows, scores)

    def get_learner_traits(self, nuisances: Nuisances) -> LearnerTraits:
        return LearnerTraits(
            is_builtin=nuisances.learner in NUISANCE_METHODS,
            can_omit_factors=nuisances.learner != PUBLISHED_LEARNER,
        )
