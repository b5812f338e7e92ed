"""The step after the stack that models many weak confounders.

It regresses on functions of the sample row alone. So it leaves unchanged a task with `row_index` or
continuous conditioning, which may still serve as a weighting task. A task with known values has no error,
and is ignored.
"""

import numpy as np

from fiddle_ate.nuisance.corrections.ridge import RidgeCorrection, RidgeTask, apply_ridge_correction
from fiddle_ate.nuisance.corrections.state import CrossFitState
from fiddle_ate.nuisance.preparation import PreparedTask


def apply_corrections(
    state: CrossFitState,
    tasks: list[PreparedTask],
    fitted_means: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> RidgeCorrection:
    """Refit the dense signal of `fitted_means`, which have shape (repeats, n, outputs)."""
    weighting_tasks = {
        task.name: tuple(name for name in task.spec.weighting_tasks if name in fitted_means)
        for task in tasks
        if _is_refittable(task) and not task.target.family.is_multiclass
    }
    weighting_names = {name for names in weighting_tasks.values() for name in names}
    ridge_tasks = {
        task.name: RidgeTask(
            target=task.target,
            means=fitted_means[task.name],
            weighting_tasks=weighting_tasks.get(task.name, ()),
            is_refittable=_is_refittable(task),
        )
        for task in tasks
        if _is_refittable(task) or task.name in weighting_names
    }
    return apply_ridge_correction(state, ridge_tasks, rng)


def _is_refittable(task: PreparedTask) -> bool:
    return task.is_fitted and task.target.is_matrix_aligned
