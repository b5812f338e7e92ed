"""The difference between two arms in one outcome, with the terms of its score."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict

import numpy as np

from fiddle_ate.data.sample import Sample
from fiddle_ate.inference.arms.design import ArmDesign, get_arm_design, select_arm_rows
from fiddle_ate.inference.arms.estimands import compute_tilting_function
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.arms.scores import ArmScores
from fiddle_ate.inference.design import Parameter, RecordKey
from fiddle_ate.inference.estimate import Estimate, FiniteSampleCorrection
from fiddle_ate.inference.query import Query, format_contrast
from fiddle_ate.inference.remainder import Remainder
from fiddle_ate.inference.score import LinearScore, solve_score
from fiddle_ate.inference.variance import count_units


class ContrastLabels(TypedDict):
    """The fields that identify a contrast in its records."""

    outcome: str
    contrast: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Contrast:
    """An arm against its reference, for one outcome on some rows."""

    design: ArmDesign
    sample: Sample
    rows: ArmRows
    outcome: int
    parameter: Parameter

    @property
    def key(self) -> RecordKey:
        """The key of its effect in a query without `by`."""
        return RecordKey(0, self.outcome, self.parameter)

    @property
    def labels(self) -> ContrastLabels:
        return ContrastLabels(
            outcome=self.sample.outcomes[self.outcome].name,
            contrast=format_contrast(self.sample, self.parameter.arms),
        )

    @property
    def is_binary(self) -> bool:
        return self.sample.outcomes[self.outcome].binary

    @cached_property
    def target_weights(self) -> np.ndarray:
        return self.rows.compute_target_weights(self.parameter.population)

    @property
    def expected_target_weights(self) -> np.ndarray:
        """The mean of `target_weights` given the covariates: positive, and independent of the arm."""
        return self.rows.weights * compute_tilting_function(self.parameter.population, self.rows.propensity)

    @property
    def joint_probabilities(self) -> np.ndarray:
        """Shape (n, 2): the probability of receiving each of the two arms and of an observed outcome."""
        arms = list(self.parameter.arms)
        probability = self.rows.observation_probability
        propensity = self.rows.propensity[:, arms]
        return propensity if probability is None else propensity * probability[:, self.outcome, arms]

    @cached_property
    def untargeted_arm_scores(self) -> tuple[ArmScores, ...]:
        """The scores of the arm and of the reference, before any targeting."""
        return tuple(
            self.design.build_arm_scores(self.rows, self.outcome, mean, self.target_weights)
            for mean in self.design.list_components(self.parameter)
        )

    @cached_property
    def arm_scores(self) -> tuple[ArmScores, ...]:
        if not self.is_binary:
            return self.untargeted_arm_scores
        return tuple(self.design.constrain_risk(self.rows, scores) for scores in self.untargeted_arm_scores)

    @property
    def score(self) -> LinearScore:
        arm, reference = self.arm_scores
        numerator = arm.compute_numerator()
        numerator -= reference.compute_numerator()
        correction = FiniteSampleCorrection(model_errors=self.remainder.errors)
        return LinearScore(numerator=numerator, denominator=self.target_weights, correction=correction)

    @property
    def remainder(self) -> Remainder:
        arm, reference = (scores.remainder for scores in self.arm_scores)
        return Remainder(arm.bias - reference.bias, arm.errors - reference.errors)

    def estimate_difference(self) -> Estimate:
        """Solve `score`, with no variance for the splits or for rare events."""
        return solve_score(self.score, self.rows.units)

    def select_rows(self, mask: np.ndarray) -> Contrast:
        return replace(self, rows=self.rows.select_rows(np.flatnonzero(mask)))

    def select_complete_rows(self) -> Contrast:
        """Return the contrast on `rows.complete_mask`, for a regression of its scores on covariates."""
        return (
            self if self.rows.complete_cases is None else replace(self, rows=self.rows.select_complete_rows())
        )

    def count_min_arm_units(self, mask: np.ndarray | None = None) -> int:
        """Return the smaller of the arms' numbers of units with an observed outcome, under `mask`."""
        by_arm = (scores.observed_indices for scores in self.untargeted_arm_scores)
        return min(
            count_units(self.rows.cluster, indices if mask is None else indices[mask[indices]])
            for indices in by_arm
        )


def build_contrasts(query: Query) -> list[Contrast]:
    """Return the contrasts of a `query` without `by`, in the order of the records of its effects."""
    design = get_arm_design(query.state)
    rows = select_arm_rows(query, query.rows)
    return [
        Contrast(design=design, sample=query.sample, rows=rows, outcome=outcome, parameter=parameter)
        for outcome in query.outcomes
        for parameter in query.parameters
    ]
