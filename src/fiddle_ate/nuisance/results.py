"""The results of cross-fitting, for n sample rows and p matrix columns."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.nuisance.completeness import MissingCovariates


@dataclass(frozen=True, eq=False)
class ErrorDraws:
    """Posterior draws of a task's true regression minus its predictions: `scale` times `values`."""

    values: np.ndarray  # (m, q, draws) float16
    scale: float

    def select_rows(self, rows: np.ndarray | slice) -> ErrorDraws:
        return ErrorDraws(self.values[rows], self.scale)

    def sum_rows(self, weights: np.ndarray, point: int) -> np.ndarray:
        """Return each draw's sum at one evaluation point, under `weights` of shape (m,)."""
        return self.scale * np.einsum("i,id->d", weights, self.values[:, point], dtype=float)


@dataclass(frozen=True, eq=False)
class TaskPrediction:
    """The out-of-fold predictions of one task, in float64 and in the user's units.

    Attributes
    ----------
    mean
        Shape (m, q) for q evaluation points, or (m, 1) without any. For a multinomial task, shape
        (m, q, classes) or (m, classes). Fitted probabilities lie strictly between 0 and 1.
    uncalibrated_mean
        The same before calibration, if the task `is_inverted`.
    mean_errors
        Shape (m, q, k): the change in `mean` under each of k independent errors of one standard deviation.
        They are those of the fitted coefficients to which the score is not orthogonal, if any.
    error_draws
        What `mean` may have missed, from which `inference.remainder` corrects an estimate. None for a task
        without fitted weighting tasks, and where the data show no such error.
    debiasing_shift
        Shape (m, q): what a score must add to `mean` to cancel a bias that has a closed form.
    """

    mean: np.ndarray
    uncalibrated_mean: np.ndarray | None = None
    mean_errors: np.ndarray | None = None
    error_draws: ErrorDraws | None = None
    debiasing_shift: np.ndarray | None = None


type Predictions = frozendict[str, TaskPrediction]
"""By the name of the task."""


@dataclass(frozen=True)
class LearnerScore:
    """The out-of-fold performance of one learner on one task."""

    role: str  # the task's role, such as "treatment", "outcome" or "missingness"
    target: str  # the user's column
    learner: str  # "stack" is the combination that was used
    explained: float  # the fraction of the constant model's squared error, or log loss, that it removed
    weight: float


@dataclass(frozen=True, eq=False)
class Selection:
    """The matrix columns selected for one task, most frequently selected first."""

    role: str
    target: str
    columns: np.ndarray  # indices in the matrix
    fold_counts: np.ndarray  # the number of folds, over all repeats, that selected each


@dataclass(frozen=True, eq=False)
class Features:
    """The narrow matrix that represents the wide one: r factors, then s columns of Z."""

    weights: np.ndarray  # (p, r): the factors are Z @ weights, with unit variance
    loadings: np.ndarray  # (p, r): each column's covariance with each factor
    variance_share: np.ndarray  # (r,)
    columns: np.ndarray  # (s,) indices in the matrix
    values: np.ndarray  # (n, r + s) float32
    selection_mask: np.ndarray | None = (
        None  # (folds, s): the columns selected without each fold of the first repeat
    )

    @property
    def factor_count(self) -> int:
        return self.weights.shape[1]

    def compute_values(self, matrix: Matrix) -> np.ndarray:
        """Compute `values` for the rows of `matrix`, in one pass."""
        (values,) = matrix.map_reduce_tiles(
            partial(_project_tile, self.weights.astype(np.float32), self.columns)
        ).row_arrays
        return values


def _project_tile(weights: np.ndarray, columns: np.ndarray, tile: Tile) -> TileResult:
    return TileResult(row_arrays=[np.hstack([tile.dot(weights), tile.take_columns(columns)])], sums=[])


@dataclass(frozen=True, eq=False)
class Nuisances:
    """The result of cross-fitting.

    With repeated splits, `predictions` pools each row's out-of-fold predictions over the splits and gives
    the estimate; `splits` holds those of each split, whose spread measures the variance due to splitting.
    `scores` and `selections` list the weighting tasks first, and omit the tasks with known values.
    """

    learner: str  # "auto", "fast-nn", "published", or the names of the user's pair
    seed: int
    folds: np.ndarray  # (repeats, n) from 0; all 0 for "published", which has no cross-fitting
    predictions: Predictions
    splits: tuple[Predictions, ...]  # empty with one split
    scores: tuple[LearnerScore, ...]
    selections: tuple[Selection, ...]
    features: Features
    missing_covariates: MissingCovariates | None = None  # None if no covariate in use has missing values
    level_covariates: tuple[str, ...] = ()  # the covariates that got level effects
    # The covariates whose levels differ in outcome and are each in one arm, but are not nested in clusters.
    assignment_covariates: tuple[str, ...] = ()
