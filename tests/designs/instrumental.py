"""The local average treatment effect of a binary instrument, as a design outside the package."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.data.sample import RoleSpec
from fiddle_ate.inference.design import DesignMetadata, Parameter
from fiddle_ate.inference.score import LinearScore
from fiddle_ate.messages.core import template
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.selection.family import Binomial, Gaussian, Multinomial


@template
def complier_population():
    return "compliers"


def get_instrument(sample):
    return sample.role_columns["instrument"].values.astype(np.intp)


@dataclass(frozen=True)
class Instrumental:
    """The AIPW effect of the instrument on the outcome, divided by that on the treatment."""

    metadata = DesignMetadata(
        name="instrumental",
        roles=(RoleSpec("treatment", "levels"), RoleSpec("instrument", "levels")),
        estimands=("late",),
        analyses=frozenset({"effects", "baseline", "selected"}),
    )

    def build_tasks(self, sample):
        instrument = get_instrument(sample)

        def build_regression(name, role, column, response, is_binary):
            return NuisanceTask(
                name=name,
                role=role,
                column=column,
                family=Binomial() if is_binary else Gaussian(),
                response=response.astype(float),
                sample_weight=sample.row_weights,
                conditioning=instrument,
                evaluation_points=np.arange(2),
                weighting_tasks=("instrument",),
            )

        outcome_tasks = [
            build_regression(f"outcome:{index}", "outcome", outcome.name, sample.y[:, index], outcome.binary)
            for index, outcome in enumerate(sample.outcomes)
        ]
        instrument_task = NuisanceTask(
            name="instrument",
            role="instrument",
            column=sample.role_columns["instrument"].name,
            family=Multinomial(2),
            response=instrument.astype(float),
            sample_weight=sample.row_weights,
            is_inverted=True,
        )
        treatment_task = build_regression("treatment", "treatment", sample.treatment, sample.arm, True)
        return [*outcome_tasks, treatment_task, instrument_task]

    def build_row_structure(self, sample):
        strata = 2 * get_instrument(sample) + sample.arm
        return RowStructure(strata=strata, clusters=sample.cluster, subsampling_task="instrument")

    def compute_balance(self, dataset, nuisances):
        return None

    def list_parameters(self, query):
        return [Parameter(arms=pair) for pair in query.arm_pairs]

    def list_components(self, parameter):
        return [parameter]

    def describe_population(self, sample, population):
        return complier_population()

    def check_identification(self, query):
        return {}

    def build_scores(self, query, predictions, rows):
        sample = query.sample
        is_assigned = get_instrument(sample)[rows, None] == np.arange(2)
        inverse_propensity = is_assigned / predictions["instrument"].mean[rows]

        def compute_aipw_difference(task, response):
            means = predictions[task].mean[rows]
            scores = means + inverse_propensity * (response[rows, None] - means)
            return sample.row_weights[rows] * (scores[:, 1] - scores[:, 0])

        def build_score(outcome, parameter):
            arm, reference = parameter.arms
            return LinearScore(
                numerator=compute_aipw_difference(f"outcome:{outcome}", sample.y[:, outcome]),
                denominator=(arm - reference) * compute_aipw_difference("treatment", sample.arm),
            )

        return build_score
