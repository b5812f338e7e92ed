"""The protocol that a design adopts to support the diagnostics, sensitivity and heterogeneity of arms."""

from typing import NamedTuple, Protocol, cast

import numpy as np

from fiddle_ate.data.sample import Sample
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.arms.scores import ArmScores
from fiddle_ate.inference.design import Design, Parameter, RowSelection
from fiddle_ate.inference.query import Query
from fiddle_ate.inference.state import FitState
from fiddle_ate.nuisance.results import Nuisances


class LearnerTraits(NamedTuple):
    """What a refit needs to know about the learner of a fit."""

    is_builtin: bool  # its name suffices to fit it again
    can_omit_factors: bool


class ArmDesign(Design, Protocol):
    """A design whose effects are differences of inverse-probability-weighted means of arms."""

    def build_arm_rows(self, sample: Sample, nuisances: Nuisances, rows: RowSelection) -> ArmRows:
        """Return `rows` of the sample with their entries of `nuisances.predictions`."""

    def build_arm_scores(
        self, rows: ArmRows, outcome: int, parameter: Parameter, target_weights: np.ndarray
    ) -> ArmScores:
        """Return the scores, before any targeting, of the mean `parameter`."""

    def constrain_risk(self, rows: ArmRows, scores: ArmScores) -> ArmScores:
        """Return the `scores` of a binary outcome as the estimate uses them, with a mean from 0 to 1."""

    def get_learner_traits(self, nuisances: Nuisances) -> LearnerTraits: ...


def get_arm_design(state: FitState) -> ArmDesign:
    """Return the design, which adopts `ArmDesign` by listing an analysis of arms in its metadata."""
    return cast(ArmDesign, state.design)


def select_arm_rows(query: Query, rows: RowSelection = slice(None)) -> ArmRows:
    """Return `rows` of the sample of `query`, with their pooled predictions."""
    return get_arm_design(query.state).build_arm_rows(query.sample, query.state.nuisances, rows)
