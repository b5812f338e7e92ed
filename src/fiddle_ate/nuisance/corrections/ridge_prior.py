"""The prior that the ridge regressions of all tasks share: a common mean, and a scale for each column."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.selection.target import FLOAT32_EPSILON

MIN_LOG_SCALE_SPREAD = 0.15  # with a smaller standard deviation, the scales are as good as equal


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgePrior:
    """The coefficient of column j of Z is `scales[j]` times (a common mean plus a Gaussian deviation)."""

    scales: np.ndarray  # (p,)
    column_sum: np.ndarray  # (n,): Z @ scales with unit variance, whose coefficient is the common mean


def list_ridge_priors(matrix: Matrix) -> list[RidgePrior]:
    """Return the prior with equal scales and, where it differs, the one that shrinks sparse columns more.

    Equal scales for standardized columns expect a rare indicator to have a far larger effect than a common
    one. The second prior has the variances 4 / (3 + kurtosis). For an indicator of prevalence q that is
    4 q (1 - q), so all indicators expect the same effect, whatever their units or storage.
    """
    (power_sums,) = matrix.map_reduce_tiles(_sum_fourth_powers).sums
    natural_scales = np.sqrt(4 / (3 + power_sums / matrix.shape[0]))
    scales = np.ones((matrix.shape[1], 1), np.float32)
    if np.log(natural_scales[matrix.scaling.active_mask]).std() > MIN_LOG_SCALE_SPREAD:
        scales = np.hstack([scales, natural_scales], dtype=np.float32)
    return [
        RidgePrior(scales=column_scales, column_sum=column_sum / (column_sum.std() + FLOAT32_EPSILON))
        for column_scales, column_sum in zip(scales.T, matrix.dot(scales).T, strict=True)
    ]


def _sum_fourth_powers(tile: Tile) -> TileResult:
    powers = tile.apply_elementwise(lambda values: np.square(np.square(values)))
    return TileResult(row_arrays=[], sums=[powers.transpose_dot(np.ones((len(tile.dense), 1), np.float32))])
