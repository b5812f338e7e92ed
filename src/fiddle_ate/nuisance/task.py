"""The specification of the regressions that a design needs."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.selection.family import Family
lazy from fiddle_ate.data.level_columns import LevelCandidates


@dataclass(frozen=True, kw_only=True, eq=False)
class NuisanceTask:
    """The regression E[response | covariates, conditioning], to be predicted out of fold.

    The task has m rows: the n rows of the sample, unless `row_index` is given.

    Attributes
    ----------
    name
        The key of the task's predictions.
    role, column
        What the response represents ("outcome", "treatment", ...) and the user's name for it; for display.
    family
        The distribution of the response.
    response
        Shape (m,), in the user's units; NaN where it is not observed.
    sample_weight
        Shape (m,).
    conditioning
        What is conditioned on besides the covariates: level indices of shape (m,), such as an
        arm, an instrument or a period; or floats of shape (m, k), such as a dose.
    evaluation_points
        The values of `conditioning` at which every row is predicted: shape (q,) or (q, k). With None, each
        row is predicted at its observed value. A level must occur in `conditioning`.
    row_index
        Shape (m,): the sample row of each task row, as for person-period data. A task row is in the fold
        of its sample row.
    weighting_tasks
        The tasks whose errors multiply this one's in the estimator's bias. If there are any, the bias
        corrections test this task against them and may correct it. They skip a task with `row_index`,
        continuous `conditioning` or more than two classes, and ignore a weighting task with `known_values`.
    is_inverted
        Whether the score divides by the predictions, which are then calibrated if they are probabilities.
    known_values
        Predictions that are known, of the shape of `TaskPrediction.mean`. Nothing is fitted or calibrated.
    """

    name: str
    role: str
    column: str
    family: Family
    response: np.ndarray
    sample_weight: np.ndarray
    conditioning: np.ndarray | None = None
    evaluation_points: np.ndarray | None = None
    row_index: np.ndarray | None = None
    weighting_tasks: tuple[str, ...] = ()
    is_inverted: bool = False
    known_values: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class RowStructure:
    """How the sample's rows are split into folds.

    Attributes
    ----------
    strata
        Shape (n,): small integers on which the folds are balanced.
    clusters
        Shape (n,): codes from 0 of the units that never cross a fold; None for independent rows.
    subsampling_task
        The task whose frequent classes are downsampled first if the learners train on a subsample; None for a
        uniform subsample. Tasks that are not conditioned on those classes then get inverse sampling weights.
    level_candidates
        The covariates that may get level effects; None for none.
    """

    strata: np.ndarray
    clusters: np.ndarray | None = None
    subsampling_task: str | None = None
    level_candidates: LevelCandidates | None = None
