"""The estimator of Fan, Jana, Kulkarni and Yin (2025): separate FAST-NNs, no cross-fitting or calibration."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fiddle_ate.errors import InputError, ParameterError
from fiddle_ate.factors.pca import compute_principal_components
from fiddle_ate.factors.projection import Projection
from fiddle_ate.learners.fastnn.network import NetworkConfig
from fiddle_ate.learners.fastnn.standalone import FittedFastNN, fit_on_working_set, predict_networks
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.matrix.subset import sample_matrix_rows, take_matrix_rows
from fiddle_ate.messages import nuisance as messages
from fiddle_ate.nuisance.config import CrossFitTuning
from fiddle_ate.nuisance.fit_summary import build_features, list_reported_tasks
from fiddle_ate.nuisance.postprocessing import build_predictions
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import Nuisances, Selection
from fiddle_ate.nuisance.splitting import assign_folds
from fiddle_ate.nuisance.task import RowStructure
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.family import Binomial
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.working_set import FULL_SEARCH, select_features

FACTOR_COUNT = 10
PROJECTION_FOLD_COUNT = 10  # one of these folds is reserved for the projection
STEPS_PER_ROOT_ROW = 5
MIN_STEP_COUNT = 400
MAX_STEP_COUNT = 2000
MIN_INVERTED_PROBABILITY = 0.01
MAX_RELATIVE_FLOOR = 0.1  # of a class's frequency


@dataclass(frozen=True)
class PublishedMethod:
    """Learns the projection on a tenth of the rows, trains every network on the rest, and predicts all."""

    name: str = "published"

    def fit_tasks(
        self,
        matrix: Matrix,
        tasks: list[PreparedTask],
        rows: RowStructure,
        config: LearnerConfig,
        tuning: CrossFitTuning,
        *,
        forced_columns: np.ndarray,
    ) -> Nuisances:
        fitted_tasks = [task for task in tasks if task.is_fitted]
        _check_support(fitted_tasks, config)
        rng = np.random.default_rng(config.seed)
        is_reserved = assign_folds(rows.strata, None, PROJECTION_FOLD_COUNT, rng) == 0
        projection = _fit_projection(matrix, np.flatnonzero(is_reserved), rng)
        networks = _train_networks(
            matrix,
            projection,
            fitted_tasks,
            training_rows=np.flatnonzero(~is_reserved),
            forced_columns=forced_columns,
            config=tuning.published_network,
            seed=config.seed,
        )
        all_networks = [network for task in fitted_tasks for network in networks[task.name]]
        outputs = iter(predict_networks(matrix, projection.weights.astype(np.float32), all_networks))
        means = {}
        selections = {}
        for task in fitted_tasks:
            linear_predictor = np.hstack([next(outputs) for _ in networks[task.name]]).astype(float)
            means[task.name] = _compute_truncated_mean(task, linear_predictor)[None, None]
            columns = _merge_columns([network.extract_selection().columns for network in networks[task.name]])
            selections[task.name] = Selection(
                task.spec.role, task.spec.column, columns, np.ones_like(columns)
            )
        predictions = build_predictions(tasks, means, 1, calibrate=False)
        selected_columns = _merge_columns([selection.columns for selection in selections.values()])
        return Nuisances(
            learner=self.name,
            seed=config.seed,
            folds=np.zeros((1, matrix.shape[0]), np.int8),
            predictions=predictions.pooled,
            splits=predictions.by_repeat,
            scores=(),
            selections=tuple(selections[task.name] for task in list_reported_tasks(tasks)),
            features=build_features(matrix, projection, selected_columns),
        )


def _check_support(tasks: list[PreparedTask], config: LearnerConfig) -> None:
    if config.folds not in ("auto", 1) or config.repeats not in ("auto", 1):
        raise ParameterError(
            messages.published_without_cross_fitting(folds=config.folds, repeats=config.repeats)
        )
    for task in tasks:
        if not task.target.is_matrix_aligned:
            raise InputError(messages.published_task_unsupported(column=task.spec.column))


def _merge_columns(column_sets: list[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.intp), *column_sets]))


def _fit_projection(matrix: Matrix, rows: np.ndarray, rng: np.random.Generator) -> Projection:
    """Return the factors W'x / p, in an uncorrelated basis; the network is invariant to the basis."""
    column_count = int(matrix.scaling.active_mask.sum())
    subsample = sample_matrix_rows(take_matrix_rows(matrix, rows), rng)
    components = compute_principal_components(subsample, min(FACTOR_COUNT, column_count), column_count, rng)
    return Projection.from_directions(matrix, components.eigenvectors * np.sqrt(components.eigenvalues))


def _train_networks(
    matrix: Matrix,
    projection: Projection,
    tasks: list[PreparedTask],
    *,
    training_rows: np.ndarray,
    forced_columns: np.ndarray,
    config: NetworkConfig,
    seed: int,
) -> dict[str, list[FittedFastNN]]:
    """Return, by task name, one network for each output."""
    if not tasks:
        return {}
    targets: list[Target] = []
    indices = {}
    for task in tasks:
        indices[task.name] = range(len(targets), len(targets) + task.target.output_count)
        targets += _separate_outputs(task.target)
    pairs = (
        (indices[task.name][0], indices[name][-1])
        for task in tasks
        for name in task.spec.weighting_tasks
        if name in indices
    )
    working_set = select_features(
        matrix,
        projection,
        targets,
        [training_rows],
        FULL_SEARCH,
        confounded_pair=next(pairs, (0, 0)),
        forced_columns=forced_columns,
    )

    def train_target(index: int) -> FittedFastNN:
        step_count = STEPS_PER_ROOT_ROW * np.count_nonzero(targets[index].weight) ** 0.5
        target_config = replace(config, step_count=int(np.clip(step_count, MIN_STEP_COUNT, MAX_STEP_COUNT)))
        rng = np.random.default_rng([seed, index])
        return fit_on_working_set(working_set, index, targets[index], target_config, rng)

    networks = list(map_in_parallel(train_target, range(len(targets)), "Training the models"))
    return {name: [networks[index] for index in task_indices] for name, task_indices in indices.items()}


def _separate_outputs(target: Target) -> list[Target]:
    """Return a separate least-squares problem for each level, or for each class."""
    family = Binomial() if target.family.is_multiclass else target.family
    levels = np.zeros_like(target.levels)
    return [
        Target(family, response, target.weight * (target.levels == level), levels, 1, target.clusters)
        for response in target.encode_response()
        for level in range(target.level_count)
    ]


def _compute_truncated_mean(task: PreparedTask, linear_predictor: np.ndarray) -> np.ndarray:
    """Clip a numeric response to its observed range, and keep an inverted probability away from 0 and 1."""
    target = task.target
    if not target.family.predicts_probability:
        observed = target.response[target.weight > 0]
        return np.clip(linear_predictor, observed.min(), observed.max())
    probabilities = expit(linear_predictor)
    if task.spec.is_inverted:
        frequencies = target.family.invert_link(target.fit_intercept()[None])
        # The floor is lower for a rare class, all of whose probabilities might otherwise lie below it.
        floor = np.minimum(MIN_INVERTED_PROBABILITY, frequencies * MAX_RELATIVE_FLOOR)
        max_probabilities = 1 - np.minimum(MIN_INVERTED_PROBABILITY, (1 - frequencies) * MAX_RELATIVE_FLOOR)
        probabilities = np.clip(probabilities, floor, max_probabilities)
    return (
        probabilities / probabilities.sum(1, keepdims=True) if target.family.is_multiclass else probabilities
    )
