"""The stacked out-of-fold linear predictors of every task, on all rows and at all evaluation points."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.nuisance.ensemble import FoldModels
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.stacking import Stack
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.features import FeatureMap


@dataclass(frozen=True, kw_only=True, eq=False)
class StackedModel:
    """The fitted models of one task."""

    fold_models: list[FoldModels]  # by split
    stack: Stack

    def predict_split(
        self,
        split_index: int,
        values: np.ndarray,
        rows: np.ndarray,
        conditioning: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return shape (rows, outputs); see `FoldModels.predict`."""
        linear_predictors = self.fold_models[split_index].predict(
            values, rows, model_mask=self.stack.weights.max(0) > 0, conditioning=conditioning
        )
        return self.stack.combine_predictions(linear_predictors)


def predict_task_rows(
    task: PreparedTask,
    model: StackedModel,
    feature_map: FeatureMap,
    values: np.ndarray,
    split_indices: np.ndarray,
) -> np.ndarray:
    """Return shape (repeats, points, m, outputs) from the features of all sample rows, (features, n)."""
    target = task.target
    slots = feature_map.find_conditioning_slots(target)
    row_count = len(target.response)
    task_splits = split_indices[:, target.get_matrix_rows(np.arange(row_count))]
    shape = (len(task_splits), 1 + len(task.conditioning_points), row_count, target.output_count)
    linear_predictors = np.empty(shape, np.float32)

    def fill_split(job: tuple[int, int]) -> None:
        repeat, split_index = job
        rows = np.flatnonzero(task_splits[repeat] == split_index)
        settings: list[tuple[np.ndarray, np.ndarray] | None] = [
            None if target.conditioning is None else (slots, target.conditioning[:, rows])
        ]
        for point in task.conditioning_points:
            settings.append((slots, np.broadcast_to(point[:, None], (len(point), len(rows)))))
        for point_index, conditioning in enumerate(settings):
            linear_predictors[repeat, point_index, rows] = model.predict_split(
                split_index, values, target.get_matrix_rows(rows), conditioning
            )

    list(
        map_in_parallel(
            fill_split, [(k, split) for k, splits in enumerate(task_splits) for split in np.unique(splits)]
        )
    )
    return linear_predictors


class SamplePredictions(NamedTuple):
    narrow_values: np.ndarray  # (n, factors + selected columns)
    linear_predictors: list[np.ndarray]  # by task: (repeats, points, m, outputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class SamplePredictor:
    """Predicts the whole sample in one pass, from models that were trained on a subsample."""

    feature_map: FeatureMap
    projection: Projection
    selected_columns: np.ndarray
    models: list[StackedModel]

    def predict_sample(
        self, matrix: Matrix, tasks: list[PreparedTask], split_indices: np.ndarray
    ) -> SamplePredictions:
        """Predict within the pass where a task's rows are the matrix rows.

        For other tasks the pass returns the features of the working set, which are then indexed.
        """
        is_aligned = [task.target.is_matrix_aligned for task in tasks]
        job = partial(self._predict_tile, is_aligned)
        narrow_values, *outputs = matrix.map_reduce_tiles(
            job, split_indices.T, stage="Predicting every row"
        ).row_arrays
        values = np.empty(0) if all(is_aligned) else np.ascontiguousarray(outputs.pop().T)
        aligned_outputs = iter(outputs)
        linear_predictors = [
            next(aligned_outputs).transpose(1, 0, 2)[:, None]
            if task.target.is_matrix_aligned
            else predict_task_rows(task, model, self.feature_map, values, split_indices)
            for task, model in zip(tasks, self.models, strict=True)
        ]
        return SamplePredictions(narrow_values, linear_predictors)

    def _predict_tile(self, is_aligned: list[bool], tile: Tile, split_indices: np.ndarray) -> TileResult:
        factors = tile.dot(self.projection.weights.astype(np.float32))
        values = self.feature_map.compute_values(
            factors, tile.take_columns(self.feature_map.required_columns)
        )
        models = [model for model, is_used in zip(self.models, is_aligned, strict=True) if is_used]
        outputs = [np.empty((*split_indices.shape, len(model.stack.offset)), np.float32) for model in models]
        for repeat, row_splits in enumerate(split_indices.T):
            for split_index in np.unique(row_splits):
                rows = np.flatnonzero(row_splits == split_index)
                for output, model in zip(outputs, models, strict=True):
                    output[rows, repeat] = model.predict_split(split_index, values, rows)
        if not all(is_aligned):
            outputs.append(values.T)
        narrow_values = np.hstack([factors, tile.take_columns(self.selected_columns)])
        return TileResult(row_arrays=[narrow_values, *outputs], sums=[])
