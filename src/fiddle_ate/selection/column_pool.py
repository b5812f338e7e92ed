"""The most promising columns of a wide matrix, in memory, for the tests that one pass cannot compute.

Columns are replaced by normal scores, so that a test depends neither on a column's skew nor on its outliers.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.matrix.subset import take_matrix_rows
from fiddle_ate.runtime.jit import kernel
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.screening import MAX_COLUMN_Z, NORM_EPSILON

MIN_POOL_COLUMNS = 320
MAX_POOL_COLUMNS = 2000
MAX_POOL_ROWS = 30_000
BIN_COUNT = 48
GRID_SIZE = 1024  # quantiles are read from a histogram of the z-scores, which needs no sorting
CHUNK_CELLS = 2**17
MIN_IDIOSYNCRATIC_VARIANCE = 1e-2
# The nonlinear basis functions of a normal score s are sin(frequency * s + phase). The first is U-shaped.
BASIS_FREQUENCIES = np.array([1.0, 1.5, 2.3, 2.7])
BASIS_PHASES = np.array([np.pi / 2, 0, np.pi / 2, 0])
MIN_BASIS_VARIANCE = 1e-4  # below this, a function is spanned by the previous ones, as for a binary column


@dataclass(frozen=True, kw_only=True, eq=False)
class ColumnPool:
    """m columns on r rows of the matrix."""

    columns: np.ndarray  # (m,), the most promising first
    rows: np.ndarray  # (r,)
    values: np.ndarray  # (m, r): the standardized idiosyncratic parts of the normal scores
    bins: np.ndarray  # (m, r) uint8: the quantile bins of the columns
    basis: np.ndarray  # (m, functions, bins): orthonormal; the normal score, then the nonlinear functions
    communalities: np.ndarray  # (m,): the share of each normal score's variance that the factors explain

    @classmethod
    def from_matrix(cls, matrix: Matrix, factors: np.ndarray, columns: np.ndarray) -> ColumnPool:
        """Read `columns` in one pass. `factors` has shape (n, k)."""
        rows = sample_indices(len(factors), MAX_POOL_ROWS)
        z = (matrix if len(rows) == len(factors) else take_matrix_rows(matrix, rows)).take_columns(columns)
        chunks = split_columns(len(columns), len(rows))

        def bin_chunk(chunk: slice) -> np.ndarray:
            grid_positions = np.ascontiguousarray(z[:, chunk].T) + MAX_COLUMN_Z
            grid_positions *= GRID_SIZE / (2 * MAX_COLUMN_Z)
            cells = grid_positions.clip(0, GRID_SIZE - 1, out=grid_positions).astype(np.uint16)
            bins = np.empty(cells.shape, np.uint8)
            _fill_quantile_bins(cells, np.empty(GRID_SIZE, np.int64), bins)
            return bins

        bins = np.vstack(list(map_in_parallel(bin_chunk, chunks)))
        basis = _build_basis(sum_by_bin(bins, np.ones((1, len(rows))))[:, :, 0] / len(rows))
        factor_basis = np.linalg.qr(factors[rows] - factors[rows].mean(0)).Q.astype(np.float32)
        values = z.reshape(bins.shape)  # reuses the memory of `z`
        communalities = np.zeros(len(columns))
        for chunk in chunks:
            scores = look_up_bins(bins[chunk], basis[chunk, 0])
            loadings = scores @ factor_basis
            variance = np.maximum(1 - np.square(loadings).sum(1) / len(rows), MIN_IDIOSYNCRATIC_VARIANCE)
            communalities[chunk] = 1 - variance
            scores -= loadings @ factor_basis.T
            scores /= np.sqrt(variance)[:, None]
            np.clip(scores, -MAX_COLUMN_Z, MAX_COLUMN_Z, out=values[chunk])
        return cls(
            columns=columns, rows=rows, values=values, bins=bins, basis=basis, communalities=communalities
        )

    def evaluate_basis(self, indices: np.ndarray | slice, function_index: int) -> np.ndarray:
        """Return one basis function of the pool's columns at `indices`, shape (indices, r)."""
        return look_up_bins(self.bins[indices], self.basis[indices, function_index])


def compute_pool_size(row_count: int, max_cell_count: float) -> int:
    """Return the number of columns that `max_cell_count` allows."""
    return int(np.clip(max_cell_count / min(row_count, MAX_POOL_ROWS), MIN_POOL_COLUMNS, MAX_POOL_COLUMNS))


def split_columns(column_count: int, row_count: int) -> list[slice]:
    """Return slices of columns that fit in the CPU cache."""
    step = max(CHUNK_CELLS // row_count, 1)
    return [slice(start, start + step) for start in range(0, column_count, step)]


def sum_by_bin(bins: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Sum `vectors`, shape (v, r), within the `bins` of each column; return shape (m, BIN_COUNT, v)."""
    sums = np.zeros((len(bins), BIN_COUNT, len(vectors)), np.float32)
    _add_to_bins(bins, np.ascontiguousarray(vectors.T, np.float32), sums)
    return sums


def look_up_bins(bins: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Return tables[j, bins[j, i]], shape (m, r)."""
    values = np.empty(bins.shape, np.float32)
    _fill_from_tables(bins, np.ascontiguousarray(tables), values)
    return values


def _build_basis(bin_shares: np.ndarray) -> np.ndarray:
    """Orthonormalize the functions of each column under its `bin_shares`, shape (m, bins)."""
    quantiles = bin_shares.cumsum(1) - bin_shares / 2
    scores = ndtri(quantiles.clip(0.5 / MAX_POOL_ROWS, 1 - 0.5 / MAX_POOL_ROWS)).astype(np.float32)
    waves = np.sin(
        (BASIS_FREQUENCIES[:, None, None] * scores + BASIS_PHASES[:, None, None]).astype(np.float32)
    )
    basis = [np.ones_like(scores)]
    for function in (scores, *waves):
        for previous in basis:
            function[:] -= previous * (function * previous * bin_shares).sum(1, keepdims=True)
        variance = (np.square(function) * bin_shares).sum(1, keepdims=True)
        basis.append(function * (variance > MIN_BASIS_VARIANCE) / np.sqrt(variance + NORM_EPSILON))
    return np.stack(basis[1:], axis=1)


@kernel
def _fill_quantile_bins(cells: np.ndarray, table: np.ndarray, bins: np.ndarray) -> None:
    """Map each grid cell to the bin of its middle rank. `table` holds the counts, and then that map."""
    row_count = cells.shape[1]
    for column in range(len(cells)):
        for cell in range(GRID_SIZE):
            table[cell] = 0
        for i in range(row_count):
            table[cells[column, i]] += 1
        rank = 0
        for cell in range(GRID_SIZE):
            count = table[cell]
            table[cell] = int((rank + count / 2) * (BIN_COUNT / row_count))
            rank += count
        for i in range(row_count):
            bins[column, i] = table[cells[column, i]]


@kernel
def _add_to_bins(bins: np.ndarray, row_vectors: np.ndarray, sums: np.ndarray) -> None:
    for column in range(len(bins)):
        for i in range(bins.shape[1]):
            cell = sums[column, bins[column, i]]
            row = row_vectors[i]
            for k in range(len(row)):
                cell[k] += row[k]


@kernel
def _fill_from_tables(bins: np.ndarray, tables: np.ndarray, values: np.ndarray) -> None:
    for column in range(len(bins)):
        table = tables[column]
        for i in range(bins.shape[1]):
            values[column, i] = table[bins[column, i]]
