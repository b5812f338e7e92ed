"""A subset of a matrix's rows, as a matrix."""

import numpy as np

from fiddle_ate.matrix.standardized import Matrix

FACTOR_SAMPLE_ROWS = 20_000  # enough to estimate the factors


def take_matrix_rows(matrix: Matrix, row_indices: np.ndarray) -> Matrix:
    """Return the rows of `matrix` at the increasing `row_indices`, with the scaling of all its rows."""
    return Matrix(matrix.source.take(row_indices), matrix.scaling)


def sample_matrix_rows(
    matrix: Matrix, rng: np.random.Generator, max_count: int = FACTOR_SAMPLE_ROWS
) -> Matrix:
    """Return `max_count` rows of `matrix`, drawn by `rng` without replacement, or all if it has no more."""
    row_count = matrix.shape[0]
    if row_count <= max_count:
        return matrix
    return take_matrix_rows(matrix, np.sort(rng.choice(row_count, max_count, replace=False)))
