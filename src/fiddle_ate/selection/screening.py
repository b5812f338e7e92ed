"""One pass over the wide matrix that scores every column against many residuals at once."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.runtime.jit import kernel
from fiddle_ate.selection.target import Target

MAX_COLUMN_Z = np.float32(4)
MAX_RESIDUAL_Z = 4
MAX_MODIFIER_Z = 3
MIN_IDIOSYNCRATIC_VARIANCE = 1e-4
MIN_MAGNITUDE_STD = 0.02
NORM_EPSILON = 1e-20
RESIDUAL_VECTOR, MAGNITUDE_VECTOR = range(2)  # the rows of `ScreeningVectors.absolute`
ABSOLUTE_VECTOR_COUNT = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class ScreeningVectors:
    """Row vectors, zero outside one fold's training rows, to be correlated with every column."""

    linear: np.ndarray  # (a, n), with the column's idiosyncratic part
    absolute: np.ndarray  # (2, n), with the absolute value of that part


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnScores:
    """The absolute z-scores of every column against `ScreeningVectors`."""

    linear: np.ndarray  # (a, p)
    absolute: np.ndarray  # (2, p)


def build_screening_vectors(
    target: Target, rows: np.ndarray, residual: np.ndarray, modifiers: np.ndarray, matrix_row_count: int
) -> ScreeningVectors:
    """Build the vectors of a `residual` on the `rows` of `target`.

    The residual detects linear effects and, against absolute values, squares and thresholds. Its magnitude
    detects pure products. Its product with each row of `modifiers` detects interactions with that feature.
    """
    limit = MAX_RESIDUAL_Z * np.sqrt(np.mean(np.square(residual))) + NORM_EPSILON
    residual = np.clip(residual, -limit, limit)
    interactions = np.clip(modifiers, -MAX_MODIFIER_Z, MAX_MODIFIER_Z) * residual
    row_vectors = center_vectors(
        np.vstack([residual, interactions, residual, np.abs(residual)]), target.weight[rows]
    )
    if target.row_index is None:
        vectors = np.zeros((len(row_vectors), matrix_row_count), np.float32)
        vectors[:, rows] = normalize_vectors(row_vectors)
    else:
        sums = target.take_rows(rows).sum_by_matrix_row(row_vectors, matrix_row_count)
        vectors = normalize_vectors(sums).astype(np.float32)
    return ScreeningVectors(
        linear=vectors[:-ABSOLUTE_VECTOR_COUNT], absolute=vectors[-ABSOLUTE_VECTOR_COUNT:]
    )


def center_vectors(vectors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the rows of `vectors` less their weighted means, times `weight`."""
    centered = vectors - (vectors @ weight / weight.sum())[:, None]
    centered *= weight
    return centered


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale rows to unit norm, so that an inner product with a standardized column is a z-score."""
    return vectors / (np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + NORM_EPSILON)


def score_columns(
    matrix: Matrix, factors: np.ndarray, projection: Projection, vector_sets: list[ScreeningVectors]
) -> list[ColumnScores]:
    """Score every column against each of `vector_sets`, in one pass."""
    row_count = matrix.shape[0]
    linear = np.vstack([vectors.linear for vectors in vector_sets])
    averaging_vector = np.full(row_count, 1 / row_count, np.float32)
    absolute = np.vstack([*(vectors.absolute for vectors in vector_sets), averaging_vector])
    variance = 1 - projection.communalities
    is_scored = matrix.scaling.active_mask & (variance > MIN_IDIOSYNCRATIC_VARIANCE)
    inverse_std = np.where(is_scored, 1 / np.sqrt(np.maximum(variance, MIN_IDIOSYNCRATIC_VARIANCE)), 0)
    job = partial(_correlate_tile, projection.loadings.astype(np.float32), inverse_std.astype(np.float32))
    linear_sums, absolute_sums, square_sums = matrix.map_reduce_tiles(
        job, factors, linear.T, absolute.T, stage="Screening columns"
    ).sums
    magnitude_std = np.sqrt(np.maximum(square_sums / row_count - absolute_sums[:, -1] ** 2, 0))
    inverse_magnitude_std = np.where(
        magnitude_std > MIN_MAGNITUDE_STD, 1 / np.maximum(magnitude_std, MIN_MAGNITUDE_STD), 0
    )
    boundaries = np.cumsum([len(vectors.linear) for vectors in vector_sets])[:-1]
    linear_scores = np.split(np.abs(linear_sums.T * inverse_std), boundaries)
    absolute_scores = np.split(np.abs(absolute_sums[:, :-1].T) * inverse_magnitude_std, len(vector_sets))
    return [
        ColumnScores(linear=linear_z, absolute=absolute_z)
        for linear_z, absolute_z in zip(linear_scores, absolute_scores, strict=True)
    ]


def _correlate_tile(
    loadings: np.ndarray, inverse_std: np.ndarray, tile: Tile, *row_arrays: np.ndarray
) -> TileResult:
    """Sum the products. Magnitudes of sparse columns keep the factor part, whose removal would densify."""
    factors, linear, absolute = row_arrays
    dense_count = tile.dense.shape[1]
    linear_sums = tile.transpose_dot(linear) - loadings @ (factors.T @ linear)
    dense = np.ascontiguousarray(tile.dense)
    magnitudes = factors @ loadings[:dense_count].T
    square_sums = np.zeros(dense_count, np.float32)
    _fill_magnitudes(dense, inverse_std[:dense_count].copy(), magnitudes, square_sums)
    absolute_sums = magnitudes.T @ absolute
    if tile.sparse is not None:
        sparse_tile = Tile(dense[:, :0], tile.sparse, tile.sparse_offset)
        sparse_magnitudes = sparse_tile.apply_elementwise(lambda z: np.minimum(np.abs(z), MAX_COLUMN_Z))
        absolute_sums = np.vstack([absolute_sums, sparse_magnitudes.transpose_dot(absolute)])
        ones = np.ones((len(dense), 1), np.float32)
        square_sums = np.r_[
            square_sums, sparse_magnitudes.apply_elementwise(np.square).transpose_dot(ones)[:, 0]
        ]
    return TileResult(row_arrays=[], sums=[linear_sums, absolute_sums, square_sums])


@kernel
def _fill_magnitudes(
    z: np.ndarray, inverse_std: np.ndarray, magnitudes: np.ndarray, square_sums: np.ndarray
) -> None:
    """Overwrite `magnitudes`, the factor part on entry, with the clipped absolute idiosyncratic part."""
    for i in range(len(z)):
        row = z[i]
        output_row = magnitudes[i]
        for j in range(len(row)):
            magnitude = min(abs(row[j] - output_row[j]) * inverse_std[j], MAX_COLUMN_Z)
            output_row[j] = magnitude
            square_sums[j] += magnitude * magnitude
