"""Calibration of the stacked means, and their conversion to the shape and units that a task specifies."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.nuisance.calibration import fit_calibrator
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import ErrorDraws, Predictions, TaskPrediction
from fiddle_ate.selection.family import Multinomial

PROBABILITY_MARGIN = 1e-9


class FinalPredictions(NamedTuple):
    pooled: Predictions
    by_repeat: tuple[Predictions, ...]  # empty with one repeat


def build_predictions(
    tasks: list[PreparedTask],
    means: Mapping[str, np.ndarray],
    repeat_count: int,
    *,
    calibrate: bool,
    mean_errors: Mapping[str, np.ndarray] = frozendict(),
    error_draws: Mapping[str, ErrorDraws] = frozendict(),
    debiasing_shifts: Mapping[str, np.ndarray] = frozendict(),
) -> FinalPredictions:
    """Convert the `means` of the fitted tasks, shape (repeats, points, m, outputs), and add known values.

    The pooled predictions get the `mean_errors`, `error_draws` and `debiasing_shifts` of their task, which
    are standardized and have the leading axes (m, outputs).
    """

    def convert_means(repeats: slice) -> Predictions:
        return frozendict(
            {
                task.name: _convert_mean(task, means[task.name][repeats].mean(0), calibrate=calibrate)
                if task.is_fitted
                else _copy_known_values(task)
                for task in tasks
            }
        )

    repeats = range(repeat_count if repeat_count > 1 else 0)
    by_repeat = tuple(convert_means(slice(repeat, repeat + 1)) for repeat in repeats)
    pooled = convert_means(slice(None))
    for task in tasks:
        if task.name in mean_errors:
            errors = _select_outputs(task, mean_errors[task.name]) * np.float64(task.standardization.scale)
            pooled |= {task.name: replace(pooled[task.name], mean_errors=errors)}
        if task.name in debiasing_shifts:
            shift = _select_outputs(task, debiasing_shifts[task.name]) * np.float64(
                task.standardization.scale
            )
            pooled |= {task.name: replace(pooled[task.name], debiasing_shift=shift)}
        if draws := error_draws.get(task.name):
            draws = ErrorDraws(_select_outputs(task, draws.values), draws.scale * task.standardization.scale)
            pooled |= {task.name: replace(pooled[task.name], error_draws=draws)}
    return FinalPredictions(pooled, by_repeat)


def _select_outputs(task: PreparedTask, values: np.ndarray) -> np.ndarray:
    """Reduce shape (m, outputs, ...) to (m, q, ...)."""
    if (points := task.spec.evaluation_points) is None:
        return task.target.select_factual_outputs(values)
    return values if np.array_equal(points, range(values.shape[1])) else values[:, points.astype(np.intp)]


def _copy_known_values(task: PreparedTask) -> TaskPrediction:
    values = np.array(task.spec.known_values, float)
    return TaskPrediction(values, values if task.spec.is_inverted else None)


def _convert_mean(task: PreparedTask, mean: np.ndarray, *, calibrate: bool) -> TaskPrediction:
    spec = task.spec
    if not spec.family.predicts_probability:
        values = task.standardization.restore_units(_select_evaluation_points(task, mean))
        return TaskPrediction(values, values if spec.is_inverted else None)
    is_multinomial = isinstance(spec.family, Multinomial)
    if is_multinomial or not spec.is_inverted:
        mean = np.clip(mean, PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
    uncalibrated = _select_evaluation_points(task, mean)
    if not spec.is_inverted:
        return TaskPrediction(uncalibrated)
    if not calibrate:
        return TaskPrediction(uncalibrated, uncalibrated)
    return TaskPrediction(_select_evaluation_points(task, _calibrate_mean(task, mean)), uncalibrated)


def _calibrate_mean(task: PreparedTask, mean: np.ndarray) -> np.ndarray:
    """Fit calibrators at the observed conditioning values, and apply them at every point and level."""
    target = task.target
    weight = task.spec.sample_weight * ~np.isnan(task.spec.response)
    factual_means = target.select_factual_outputs(mean[0]).T
    calibrators = [
        fit_calibrator(probability, event_indicator, weight)
        for probability, event_indicator in zip(factual_means, target.encode_response(), strict=True)
    ]
    if not target.family.is_multiclass:
        (calibrator,) = calibrators
        return calibrator(mean)
    calibrated = np.stack([calibrator(mean[..., k]) for k, calibrator in enumerate(calibrators)], axis=-1)
    return calibrated / calibrated.sum(-1, keepdims=True)


def _select_evaluation_points(task: PreparedTask, mean: np.ndarray) -> np.ndarray:
    """Convert shape (points, m, outputs) to that of `TaskPrediction.mean`."""
    spec = task.spec
    is_multinomial = isinstance(spec.family, Multinomial)
    if is_multinomial and not task.target.family.is_multiclass:
        mean = np.concatenate([1 - mean, mean], axis=-1)
    if len(task.conditioning_points):
        by_row = mean[1:].transpose(1, 0, 2)
        return np.ascontiguousarray(by_row if is_multinomial else by_row[:, :, 0])
    if is_multinomial:
        return mean[0]
    if spec.evaluation_points is None:
        return task.target.select_factual_outputs(mean[0])
    return mean[0].take(spec.evaluation_points.astype(np.intp), axis=1)
