"""Validation of nuisance tasks, and their conversion to the standardized targets that learners fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.messages import nuisance as messages
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.selection.family import Multinomial, get_class_family
from fiddle_ate.selection.features import encode_levels
from fiddle_ate.selection.target import Standardization, Target, fit_standardization


@dataclass(frozen=True, kw_only=True, eq=False)
class PreparedTask:
    """A task in the learners' units.

    Its means have shape (points, m, outputs). Point 0 is each row's observed continuous conditioning value,
    and `conditioning_points` follow. The levels of discrete conditioning are outputs, not points.
    """

    spec: NuisanceTask
    target: Target
    standardization: Standardization
    conditioning_points: np.ndarray  # (q, k), standardized; no rows unless `target.conditioning` is set

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_fitted(self) -> bool:
        return self.spec.known_values is None


def prepare_tasks(specs: Sequence[NuisanceTask], rows: RowStructure) -> list[PreparedTask]:
    """Validate `specs` against each other and against `rows`, and standardize them."""
    names = [spec.name for spec in specs]
    references = [name for spec in specs for name in spec.weighting_tasks]
    references += [] if rows.subsampling_task is None else [rows.subsampling_task]
    for name in names + references:
        if name not in names:
            raise InputError(messages.unknown_task_name(name=name))
        if names.count(name) > 1:
            raise InputError(messages.duplicate_task_name(name=name))
    for spec in specs:
        _check_shapes(spec, len(rows.strata))
        _check_indices(spec, len(rows.strata))
        if spec.name == rows.subsampling_task and not _has_class_for_each_sample_row(spec):
            raise InputError(messages.invalid_subsampling_task(task=spec.name))
    return [_prepare_task(spec, rows.clusters) for spec in specs]


def _has_class_for_each_sample_row(spec: NuisanceTask) -> bool:
    return spec.family.predicts_probability and spec.row_index is None and not np.isnan(spec.response).any()


def _check_shapes(spec: NuisanceTask, sample_row_count: int) -> None:
    row_count = sample_row_count if spec.row_index is None else len(spec.row_index)
    value_shape = () if spec.conditioning is None else spec.conditioning.shape[1:2]
    has_points = spec.evaluation_points is not None and spec.conditioning is not None
    point_shape = np.shape(spec.evaluation_points)[:1] if has_points else ()  # type: ignore[arg-type]
    class_shape = (spec.family.class_count,) if isinstance(spec.family, Multinomial) else ()
    expected_shapes = {
        "response": (row_count,),
        "sample_weight": (row_count,),
        "conditioning": (row_count, *value_shape),
        "evaluation_points": (*(point_shape or (0,)), *value_shape),
        "known_values": (row_count, *(point_shape + class_shape or (1,))),
    }
    for field, expected in expected_shapes.items():
        values = getattr(spec, field)
        if values is not None and values.shape != expected:
            raise InputError(
                messages.invalid_task_shape(
                    task=spec.name, field=field, shape=values.shape, expected=expected
                )
            )


def _check_indices(spec: NuisanceTask, sample_row_count: int) -> None:
    is_valid = {}
    if spec.row_index is not None:
        is_valid["row_index"] = _are_indices(spec.row_index) and spec.row_index.max() < sample_row_count
    if spec.conditioning is not None and spec.conditioning.ndim == 1:
        is_valid["conditioning"] = _are_indices(spec.conditioning)
        if spec.evaluation_points is not None:
            is_valid["evaluation_points"] = bool(np.isin(spec.evaluation_points, spec.conditioning).all())
    for field, is_field_valid in is_valid.items():
        if not is_field_valid:
            raise InputError(messages.invalid_task_indices(task=spec.name, field=field))


def _are_indices(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and (values.dtype.kind != "f" or (values % 1 == 0).all()))


def _prepare_task(spec: NuisanceTask, clusters: np.ndarray | None) -> PreparedTask:
    weight = spec.sample_weight.astype(np.float32)
    is_observed = ~np.isnan(spec.response)
    standardization = Standardization()
    if not spec.family.predicts_probability:
        standardization = fit_standardization(spec.response[is_observed], weight[is_observed])
    response = np.where(is_observed, standardization.standardize_values(spec.response), 0).astype(np.float32)

    family = spec.family
    levels = np.zeros(len(response), np.intp)
    output_count = 1
    if isinstance(family, Multinomial):
        family = get_class_family(family.class_count)
        output_count = family.class_count if isinstance(family, Multinomial) else 1
    conditioning = None
    points = np.empty((0, 0), np.float32)
    if spec.conditioning is not None:
        if spec.conditioning.ndim == 1 and not isinstance(spec.family, Multinomial):
            levels = spec.conditioning.astype(np.intp)
            output_count = int(levels.max()) + 1
        else:
            conditioning, points = _standardize_conditioning(spec.conditioning, spec.evaluation_points)

    row_index = None if spec.row_index is None else spec.row_index.astype(np.intp)
    if row_index is not None:
        # The task rows of one sample row may be dependent.
        clusters = row_index if clusters is None else clusters[row_index]
    target = Target(
        family=family,
        response=response,
        weight=weight * is_observed,
        levels=levels,
        output_count=output_count,
        clusters=clusters,
        conditioning=conditioning,
        row_index=row_index,
    )
    return PreparedTask(spec=spec, target=target, standardization=standardization, conditioning_points=points)


def _standardize_conditioning(values: np.ndarray, points: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the observed values, shape (k, m), and the evaluation points, shape (q, k), as z-scores."""
    points = values[:0] if points is None else points
    if values.ndim == 1:  # The outputs of a multinomial model are its classes, so levels become inputs.
        level_count = int(values.max()) + 1
        values = encode_levels(values, level_count)[1:].T
        points = encode_levels(points, level_count)[1:].T
    center = values.mean(0)
    scale = values.std(0)
    scale = np.where(scale > 0, scale, 1)
    observed_z = np.ascontiguousarray(((values - center) / scale).T, np.float32)
    return observed_z, ((points - center) / scale).astype(np.float32)
