"""What the joint network takes from a cross-fit: its features, and the predictions that it checks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.posterior.heads import Head
from fiddle_ate.nuisance.posterior.terms import SelectedTerms
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import Features

MAX_SELECTED_FEATURES = 100  # of the factors and the selected columns
TERM_RELEVANCE = 0.5
PSEUDOINVERSE_TOLERANCE = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False)
class JointProblem:
    """A cross-fit. The means are by fitted task, with shape (repeats, points, n, outputs)."""

    matrix: Matrix
    projection: Projection
    features: Features
    selection_shares: np.ndarray  # of the splits, for each of `features.columns`
    forced_columns: np.ndarray
    terms: SelectedTerms
    means: Mapping[str, np.ndarray]
    stacked_means: Mapping[str, np.ndarray]  # before the ridge regression and the level effects
    ridge_task_names: frozenset[str]
    correction_folds: np.ndarray  # as in `CrossFitState`

    @property
    def relevance(self) -> np.ndarray:
        """For each column of `features.values`: from 0, if no split selected it, to 1."""
        return np.r_[np.ones(self.features.factor_count), self.selection_shares]

    def has_added_part(self, name: str) -> bool:
        """Whether the task has a ridge regression or level effects."""
        return self.means[name] is not self.stacked_means[name]

    def remove_ridge_part(self, name: str, errors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `errors`, shape (rows, outputs, draws), less what a ridge regression already corrects.

        That is their part that is linear in the factors and the selected columns.
        """
        if name not in self.ridge_task_names:
            return errors
        x = self.features.values if len(rows) == len(self.features.values) else self.features.values[rows]
        inverse_gram = np.linalg.pinv(x.T @ x, PSEUDOINVERSE_TOLERANCE, hermitian=True)
        remainders = np.empty_like(errors)
        for output in range(errors.shape[1]):
            values = errors[:, output].astype(np.float32)
            remainders[:, output] = values - x @ (inverse_gram @ (x.T @ values))
        return remainders

    def build_head(self, task: PreparedTask, rows: np.ndarray) -> Head:
        family = task.target.family
        mean, stacked_mean = (
            means[task.name][:, 0, rows].mean(0) for means in (self.means, self.stacked_means)
        )
        offset = family.apply_link(mean) - family.apply_link(stacked_mean) + task.target.fit_intercept()
        return Head(
            target=task.target.take_rows(rows), mean=mean.astype(np.float32), offset=offset.astype(np.float32)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkFeatures:
    """The d features of the network: factors and selected columns, then candidate columns, then terms."""

    problem: JointProblem
    candidate_values: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))  # (k, n)
    has_terms: bool = False

    @cached_property
    def selected_indices(self) -> np.ndarray:
        """The columns of `problem.features.values` that the network reads, sorted."""
        count = max(MAX_SELECTED_FEATURES, 2 * len(self.problem.forced_columns))
        return np.sort(np.argsort(-self.problem.relevance - self._is_selected_forced, kind="stable")[:count])

    @property
    def term_count(self) -> int:
        return len(self.problem.terms.packed_terms) if self.has_terms else 0

    @property
    def relevance(self) -> np.ndarray:
        """Shape (d,): from 0, for a feature that no split selected, to 1."""
        selected = self.problem.relevance[self.selected_indices]
        return np.r_[selected, np.zeros(len(self.candidate_values)), np.full(self.term_count, TERM_RELEVANCE)]

    @property
    def is_forced(self) -> np.ndarray:
        return np.pad(
            self._is_selected_forced[self.selected_indices], (0, len(self.candidate_values) + self.term_count)
        )

    def add_candidates(self, columns: np.ndarray) -> NetworkFeatures:
        return (
            replace(self, candidate_values=self.problem.matrix.take_columns(columns).T)
            if len(columns)
            else self
        )

    def read_rows(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return shape (d, rows)."""
        features = self.problem.features
        blocks = [features.values[rows].T[self.selected_indices]]
        if len(self.candidate_values):
            blocks.append(self.candidate_values[:, rows])
        if self.term_count:
            blocks.append(self.problem.terms.evaluate_rows(features, rows))
        return np.vstack(blocks)

    @property
    def _is_selected_forced(self) -> np.ndarray:
        features = self.problem.features
        return np.pad(np.isin(features.columns, self.problem.forced_columns), (features.factor_count, 0))
