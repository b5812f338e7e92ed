"""The step that selects the covariates with level effects, and adds those effects to the tasks' means."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.level_columns import MAX_LEVEL_COVARIATES, LevelCandidates
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.levels.grouping import Grouping, build_grouping, varies_within_groups
from fiddle_ate.nuisance.levels.responses import ScalarResponse, list_scalar_responses
from fiddle_ate.nuisance.levels.screening import LevelTest, compute_z_threshold, screen_grouping
from fiddle_ate.nuisance.levels.task_model import TaskLevelFit, fit_task_levels
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.task import RowStructure

MIN_REPEATED_LEVELS = 4  # with two units or more


@dataclass(frozen=True, kw_only=True, eq=False)
class LevelEffects:
    """The result of the step. The dictionaries are by task name, and omit the unchanged tasks."""

    covariates: tuple[str, ...]  # in the order of selection
    assignment_covariates: tuple[str, ...]  # as in `Nuisances`
    means: dict[str, np.ndarray]  # (repeats, 1, n, outputs)
    mean_errors: dict[str, np.ndarray]  # (n, outputs, k); see `TaskLevelFit`


class _Covariate(NamedTuple):
    name: str
    grouping: Grouping
    threshold: float
    test: LevelTest
    has_treatment_variation: (
        bool  # within its levels; without any, level effects would absorb the treatment's
    )
    is_forced: bool = False  # `always_adjust` names it, so every task gets its level effects without a test


def hide_rare_levels(matrix: Matrix, tasks: Sequence[PreparedTask], rows: RowStructure) -> Matrix:
    """Deactivate the dummies of the levels that `fit_level_effects` estimates better than the learners.

    A learner that fitted a level of m rows would also put a share of about 1 / m of each row's response into
    the residuals of the others, from which that row's level effect is estimated.
    """
    candidates = rows.level_candidates
    if candidates is None or not len(candidates.rare_dummies):
        return matrix
    if not all(task.target.is_matrix_aligned for task in tasks if task.is_fitted):
        return matrix
    return replace(matrix, scaling=matrix.scaling.deactivate_columns(candidates.rare_dummies))


def fit_level_effects(
    tasks: Sequence[PreparedTask],
    rows: RowStructure,
    means: Mapping[str, np.ndarray],
    *,
    features: np.ndarray,
) -> LevelEffects:
    """Select covariates one at a time, while the residuals have level effects, and fit those jointly.

    Parameters
    ----------
    tasks
        Those with known values, `row_index` or continuous conditioning are left unchanged.
    rows
        The clusters and the level candidates.
    means
        The out-of-fold means of the fitted tasks, shape (repeats, points, m, outputs).
    features
        Shape (n, f): the factors and the selected columns.
    """
    eligible = {task.name: task for task in tasks if task.is_fitted and task.target.is_matrix_aligned}
    significant: list[_Covariate] = []
    selected: list[_Covariate] = []
    fits: dict[str, TaskLevelFit] = {}
    if eligible and rows.level_candidates is not None and len(rows.level_candidates.fields):
        step = _LevelStep(eligible, {name: means[name][:, 0] for name in eligible}, features)
        significant = list(step.screen_candidates(rows.level_candidates, rows.clusters))
        remaining = [item for item in significant if item.has_treatment_variation]
        while remaining and len(selected) < MAX_LEVEL_COVARIATES:
            # Rounding lets a category, which is read last, win the tie with a numeric code for its levels.
            remaining.sort(
                key=lambda item: (
                    item.is_forced,
                    bool(item.test.confounded_pairs),
                    round(item.test.strength, 3),
                )
            )
            selected.append(remaining.pop())
            fits = step.fit_tasks(selected)
            remaining = step.retest_covariates(remaining, selected[-1], fits)
    return LevelEffects(
        covariates=tuple(covariate.name for covariate in selected),
        assignment_covariates=tuple(
            item.name
            for item in significant
            if not item.has_treatment_variation and (rows.clusters is None or item.grouping.units is not None)
        ),
        means={name: fit.means[:, None] for name, fit in fits.items()},
        mean_errors={name: fit.mean_errors for name, fit in fits.items() if fit.mean_errors is not None},
    )


class _LevelStep:
    """Tests and fits level effects, always starting from the same `means`, shape (repeats, n, outputs)."""

    def __init__(
        self, tasks: dict[str, PreparedTask], means: dict[str, np.ndarray], features: np.ndarray
    ) -> None:
        self.tasks = tasks
        self.means = means
        self.features = features
        weighting_names = {name for task in tasks.values() for name in task.spec.weighting_tasks}
        self.weighting_tasks = {
            name: [weighting_name for weighting_name in task.spec.weighting_tasks if weighting_name in tasks]
            for name, task in tasks.items()
            if name not in weighting_names
        }
        # The variables whose effect is estimated, and which level effects must therefore not absorb.
        self.treatments = [task.target.levels for task in tasks.values() if task.target.level_count > 1][:1]
        self.treatments += [task.target.response for name, task in tasks.items() if name in weighting_names]

    def screen_candidates(
        self, candidates: LevelCandidates, clusters: np.ndarray | None
    ) -> Iterator[_Covariate]:
        """Yield the candidates that have level effects, or must get them."""
        responses = self._list_responses({})
        is_cluster_assigned = clusters is not None and not self._has_treatment_variation(clusters)
        for column in candidates.read_columns():
            grouping = build_grouping(column.codes, clusters, keeps_clusters=is_cluster_assigned)
            if np.count_nonzero(grouping.unit_counts > 1) < MIN_REPEATED_LEVELS:
                continue
            column_count = candidates.count_columns(is_categorical=column.is_categorical)
            threshold = compute_z_threshold(column_count, is_categorical=column.is_categorical)
            test = screen_grouping(grouping, responses, self.weighting_tasks, threshold)
            if column.name in candidates.forced_names and self._has_treatment_variation(column.codes):
                pairs = {(name, other) for name, others in self.weighting_tasks.items() for other in others}
                test = replace(test, tasks=frozenset(self.tasks), confounded_pairs=frozenset(pairs))
                yield _Covariate(
                    column.name, grouping, threshold, test, has_treatment_variation=True, is_forced=True
                )
            elif test.tasks:
                has_variation = self._has_treatment_variation(column.codes)
                yield _Covariate(column.name, grouping, threshold, test, has_variation)

    def retest_covariates(
        self, covariates: list[_Covariate], latest: _Covariate, fits: dict[str, TaskLevelFit]
    ) -> list[_Covariate]:
        """Return those of `covariates` that still have level effects, once `latest` is part of `fits`."""
        if not covariates:
            return []
        responses = self._list_responses(fits)
        retested = (
            item
            if item.is_forced
            else item._replace(
                test=screen_grouping(item.grouping, responses, self.weighting_tasks, item.threshold)
            )
            for item in covariates
            if not _have_same_levels(item.grouping.codes, latest.grouping.codes)
        )
        return [item for item in retested if item.test.tasks]

    def fit_tasks(self, selected: list[_Covariate]) -> dict[str, TaskLevelFit]:
        """Fit the weighting tasks, and then the others given the level effects of their weighting tasks."""
        fits = {}
        full_effects: dict[tuple[str, str], np.ndarray] = {}  # by task and covariate
        for name in sorted(self.tasks, key=self.weighting_tasks.__contains__):
            if not (covariates := [item for item in selected if name in item.test.tasks]):
                continue
            weighting_effects = [
                full_effects[weighting_name, item.name]
                for item in covariates
                for weighting_name in self.weighting_tasks.get(name, ())
                if (name, weighting_name) in item.test.confounded_pairs
            ]
            fits[name] = fit_task_levels(
                self.tasks[name].target,
                self.means[name],
                [item.grouping for item in covariates],
                features=self.features,
                weighting_effects=np.vstack([np.empty((0, len(self.features))), *weighting_effects]),
            )
            for item, effects in zip(covariates, fits[name].full_effects, strict=True):
                full_effects[name, item.name] = effects
        return fits

    def _list_responses(self, fits: dict[str, TaskLevelFit]) -> dict[str, list[ScalarResponse]]:
        return {
            name: list_scalar_responses(task.target, fits[name].means if name in fits else self.means[name])
            for name, task in self.tasks.items()
        }

    def _has_treatment_variation(self, codes: np.ndarray) -> bool:
        return all(varies_within_groups(values, codes) for values in self.treatments)


def _have_same_levels(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two arrays of codes define the same partition."""
    recoding = np.zeros(first.max() + 1, np.intp)
    recoding[first] = second
    is_function = np.array_equal(recoding[first], second)
    return is_function and np.count_nonzero(np.bincount(first)) == np.count_nonzero(np.bincount(second))
