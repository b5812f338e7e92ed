"""The rows on which the learners train, and the adjustments for a subsample that depends on a response."""

from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.matrix.subset import take_matrix_rows
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.splitting import Splits, subsample_training_rows
from fiddle_ate.selection.target import Target


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingSample:
    """The sample, or a subsample of it. `targets` are those of the fitted tasks, in order."""

    rows: np.ndarray  # of the sample
    is_subsample: bool
    matrix: Matrix
    splits: Splits
    targets: list[Target]
    log_odds_offsets: dict[str, np.ndarray]  # by task: what subsampling added to its linear predictor


def draw_training_sample(
    matrix: Matrix,
    tasks: list[PreparedTask],
    splits: Splits,
    *,
    subsampling_task: str | None,
    max_full_sample_rows: int,
    rng: np.random.Generator,
) -> TrainingSample:
    """Subsample a large sample, thinning the frequent classes of `subsampling_task` first."""
    row_count = matrix.shape[0]
    responses = {task.name: task.spec.response for task in tasks}
    classes = (np.zeros(row_count) if subsampling_task is None else responses[subsampling_task]).astype(
        np.intp
    )
    fitted_tasks = [task for task in tasks if task.is_fitted]
    subsample = subsample_training_rows(classes, max_full_sample_rows, rng)
    if subsample is None:
        return TrainingSample(
            rows=np.arange(row_count),
            is_subsample=False,
            matrix=matrix,
            splits=splits,
            targets=[task.target for task in fitted_tasks],
            log_odds_offsets={},
        )
    probabilities = subsample.inclusion_probabilities
    targets = []
    offsets = {}
    for task in fitted_tasks:
        target = task.target
        task_classes = classes if target.row_index is None else classes[target.row_index]
        if task.name == subsampling_task:
            # Sampling on the response shifts its log odds by a known amount.
            class_probabilities = np.ones(max(target.output_count, 2))
            class_probabilities[: len(probabilities)] = probabilities
            odds_ratio = class_probabilities[1] / class_probabilities[0]
            offsets[task.name] = np.log(class_probabilities if target.family.is_multiclass else odds_ratio)
        elif not np.array_equal(task.spec.conditioning, task_classes):  # type: ignore[arg-type]
            # The regression averages over the classes, so it needs their proportions in the sample.
            target = replace(target, weight=(target.weight / probabilities[task_classes]).astype(np.float32))
        targets.append(target.restrict_to_matrix_rows(subsample.rows))
    return TrainingSample(
        rows=subsample.rows,
        is_subsample=True,
        matrix=take_matrix_rows(matrix, subsample.rows),
        splits=replace(splits, folds=splits.folds[:, subsample.rows]),
        targets=targets,
        log_odds_offsets=offsets,
    )
