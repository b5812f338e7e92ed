"""What a study design supplies. Subgroups, clusters, repeated splits and intervals are not its concern."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from fiddle_ate.data.sample import Dataset, RoleSpec, Sample
from fiddle_ate.inference.score import Score
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.designs import generic_estimator
from fiddle_ate.nuisance.results import Nuisances, Predictions
from fiddle_ate.options.fitting import LearnerConfig
lazy from fiddle_ate.data.level_columns import find_level_candidates
lazy from fiddle_ate.inference.arms.balance_sums import BalanceSums
lazy from fiddle_ate.inference.query import Query, Subgroup
lazy from fiddle_ate.nuisance.cross_fitting import cross_fit_tasks
lazy from fiddle_ate.nuisance.task import NuisanceTask, RowStructure

type RowSelection = np.ndarray | slice
"""Indices of rows of the sample."""

type Population = tuple[int, ...]
"""A design's key for a target population. The empty tuple is that of a design with only one."""


@dataclass(frozen=True, kw_only=True)
class DesignMetadata:
    """What can be known of a design without data.

    Attributes
    ----------
    name
        The key in the registry and in a saved study.
    roles
        The columns that it needs besides the outcomes and the covariates.
    estimands
        The values of the option `estimand`. The first is the default.
    analyses
        The names of the methods of `Fit` that it supports.
    scales, intervals
        The values of the options `scale` and `interval` that it supports.
    assumptions
        The conditions under which its estimates are causal effects, each as a clause.
    estimator
        The name of its estimator in the methods paragraph, with citations as `${key}`.
    citations
        Further references for the design: keys of `reporting.citations.REFERENCES`, or complete references.
    """

    name: str
    roles: tuple[RoleSpec, ...]
    estimands: tuple[str, ...]
    analyses: frozenset[str]
    scales: tuple[str, ...] = ("difference",)
    intervals: tuple[str, ...] = ("population",)
    assumptions: tuple[Message, ...] = ()
    estimator: Message = field(default_factory=generic_estimator)
    citations: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A quantity to estimate for each outcome and subgroup. A subclass may add a field, such as a time."""

    arms: tuple[int, ...]  # (arm, reference) for an effect, or (arm,) for a mean; indices of `Sample.arms`
    population: Population = ()


class RecordKey(NamedTuple):
    """The subgroup, outcome and parameter of one result record."""

    subgroup: int  # an index of `Query.subgroups`
    outcome: int  # an index of `Sample.outcomes`
    parameter: Parameter


class Extrapolation(NamedTuple):
    """The share of a record's target population that violates positivity."""

    share: float = 0.0
    exceeds_limit: bool = False


type ScoreBuilder = Callable[[int, Parameter], Score]
"""Builds the score of an outcome and a component on request, so that few scores are in memory at once."""


class Design(Protocol):
    """A study design. An implementation is a frozen dataclass without fields.

    This protocol suffices for effects and their intervals. For the diagnostics, sensitivity and heterogeneity
    of a discrete treatment, also implement `ArmDesign` of `inference.arms.design`.
    """

    @property
    def metadata(self) -> DesignMetadata: ...

    def build_tasks(self, sample: Sample) -> Sequence[NuisanceTask]:
        """Return the regressions to cross-fit."""

    def build_row_structure(self, sample: Sample) -> RowStructure:
        """Return the strata and clusters by which the rows are split into folds."""

    def compute_balance(self, dataset: Dataset, nuisances: Nuisances) -> BalanceSums | None:
        """Return the weighted moments of the covariates; None if the design has no balance."""

    def list_parameters(self, query: Query) -> Sequence[Parameter]:
        """Return the parameters that `query` requests, with those of one population adjacent."""

    def list_components(self, parameter: Parameter) -> Sequence[Parameter]:
        """Return the two parameters that `parameter` contrasts, or itself if it has its own score."""

    def describe_population(self, sample: Sample, population: Population) -> Message:
        """Return a noun phrase for a target population."""

    def check_identification(self, query: Query) -> Mapping[RecordKey, Extrapolation]:
        """Raise an `InputError` unless `query` is identified. The result may omit any record."""

    def build_scores(self, query: Query, predictions: Predictions, rows: RowSelection) -> ScoreBuilder:
        """Return the scores on `rows`, given `predictions` for the whole sample.

        It is called for each subgroup and split, because normalization and targeting depend on the rows.
        """


@runtime_checkable
class TrimmingDesign(Protocol):
    """A design that supports the option `trim`."""

    def find_retained_rows(self, query: Query) -> np.ndarray:
        """Return the mask, of shape (n,), of the rows that `query.trim` retains."""

    def compute_retained_share(self, query: Query, subgroup: Subgroup, population: Population) -> float:
        """Return the share of a subgroup's target population that trimming retains."""


@runtime_checkable
class MissingCovariateDesign(Protocol):
    """A design that supports the option `missing_covariates`. Any other relies on the indicators."""

    def handle_missing_covariates(
        self, dataset: Dataset, nuisances: Nuisances, config: LearnerConfig
    ) -> Nuisances:
        """Return `nuisances`, which the indicators gave, with `missing_covariates` if any are missing."""


def cross_fit_design(design: Design, dataset: Dataset, config: LearnerConfig) -> Nuisances:
    """Predict the nuisance tasks of `design` out of fold, for every row of `dataset`."""
    sample = dataset.sample
    rows = replace(design.build_row_structure(sample), level_candidates=find_level_candidates(dataset))
    return cross_fit_tasks(
        dataset.matrix,
        design.build_tasks(sample),
        rows,
        config,
        forced_columns=sample.encoding.forced_columns,
    )
