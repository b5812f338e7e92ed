"""The entry point of the nuisance stage, and the table of estimation methods."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fiddle_ate.learners.builtin import EnsembleLearner, NetworkLearner
from fiddle_ate.learners.sklearn_adapter import SklearnLearner, validate_sklearn_pair
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.config import CrossFitTuning, get_tuning
from fiddle_ate.nuisance.preparation import PreparedTask, prepare_tasks
from fiddle_ate.nuisance.published import PublishedMethod
from fiddle_ate.nuisance.results import Nuisances
from fiddle_ate.nuisance.stacked_method import StackedMethod
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.runtime.workers import use_executor
from fiddle_ate.selection.working_set import FULL_SEARCH, SCREENING_ONLY


class NuisanceMethod(Protocol):
    """What a value of the option `learner` selects."""

    @property
    def name(self) -> str: ...

    def fit_tasks(
        self,
        matrix: Matrix,
        tasks: list[PreparedTask],
        rows: RowStructure,
        config: LearnerConfig,
        tuning: CrossFitTuning,
        *,
        forced_columns: np.ndarray,
    ) -> Nuisances: ...


_BUILTIN_METHODS: tuple[NuisanceMethod, ...] = (
    StackedMethod(name="auto", selection=FULL_SEARCH, learner=EnsembleLearner(), corrects_bias=True),
    StackedMethod(name="fast-nn", selection=SCREENING_ONLY, learner=NetworkLearner()),
    PublishedMethod(),
)
NUISANCE_METHODS = frozendict({method.name: method for method in _BUILTIN_METHODS})


def cross_fit_tasks(
    matrix: Matrix,
    tasks: Sequence[NuisanceTask],
    rows: RowStructure,
    config: LearnerConfig,
    *,
    forced_columns: Sequence[int] = (),
    tuning: CrossFitTuning | None = None,
) -> Nuisances:
    """Predict every task for each row from models that were trained without that row.

    Parameters
    ----------
    matrix
        The standardized covariates, shape (n, p).
    tasks
        Any number of tasks with unique names. Their order affects only the random streams, the ranking of
        columns in the scan for products, and the order of the records.
    rows
        The strata and clusters of the n rows.
    config
        The learner, folds, repeats and seed. Only "auto" applies the bias corrections. "published" has no
        cross-fitting, and rejects a fitted task with `row_index` or continuous `conditioning`, or a
        multinomial one with any `conditioning`.
    forced_columns
        The sorted columns of `matrix` that enter every model without selection. Inactive ones are ignored.
    tuning
        Overrides of the defaults; for None, those of the enclosing `use_tuning` block.

    Returns
    -------
    The predictions by task name, with the folds, the learners' scores and the selected features.
    """
    method = _resolve_method(config.learner)
    prepared_tasks = prepare_tasks(tasks, rows)
    columns = np.array(forced_columns, np.intp)
    columns = columns[matrix.scaling.active_mask[columns]]
    with use_executor():
        return method.fit_tasks(
            matrix, prepared_tasks, rows, config, tuning or get_tuning(), forced_columns=columns
        )


def fits_level_effects(learner: Any) -> bool:
    """Return whether this value of the option `learner` gives level effects to categories."""
    method = NUISANCE_METHODS.get(learner) if isinstance(learner, str) else None
    return isinstance(method, StackedMethod) and method.corrects_bias


def _resolve_method(learner: Any) -> NuisanceMethod:
    if isinstance(learner, str) and learner in NUISANCE_METHODS:
        return NUISANCE_METHODS[learner]
    name = validate_sklearn_pair(learner)
    regressor, classifier = learner
    sklearn_learner = SklearnLearner(name=name, regressor=regressor, classifier=classifier)
    return StackedMethod(name=name, selection=FULL_SEARCH, learner=sklearn_learner)
