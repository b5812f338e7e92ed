"""The standardized matrix Z = (X - center) / scale, of shape (n, p), which is never stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from fiddle_ate.matrix.moments import Moments, compute_column_moments, view_as_float
from fiddle_ate.matrix.source import MIN_BLOCK_ROWS, Block, Source, split_rows
from fiddle_ate.runtime.jit import kernel
from fiddle_ate.runtime.streaming_config import get_streaming_config
from fiddle_ate.runtime.workers import raise_if_cancelled

MAX_SPARSE_OFFSET = 8  # in standard deviations; beyond it, centering after rounding would lose precision


@dataclass(frozen=True, eq=False)
class Scaling:
    """Z = (X - center) * inverse_scale. Z is 0 for a missing value and in an inactive column."""

    center: np.ndarray  # (p,)
    inverse_scale: np.ndarray  # (p,); 0 for an inactive column
    limits: np.ndarray | None = None  # (2, p): X is first clipped to these, if any column has outliers

    @classmethod
    def from_moments(cls, moments: Moments) -> Scaling:
        """Give the non-missing values unit variance, and deactivate constant and empty columns."""
        is_active = (moments.maximum > moments.minimum) & (moments.sum_of_squares > 0)
        variance = np.where(is_active, moments.sum_of_squares / np.maximum(moments.count, 1), 1.0)
        return cls(moments.mean, is_active / np.sqrt(variance))

    def deactivate_columns(self, column_indices: np.ndarray | list[int]) -> Scaling:
        """Return a scaling that excludes `column_indices` from every model, without copying the data."""
        inverse_scale = self.inverse_scale.copy()
        inverse_scale[column_indices] = 0
        return replace(self, inverse_scale=inverse_scale)

    def select_columns(self, column_indices: np.ndarray) -> Scaling:
        """Return the scaling of the columns at `column_indices`."""
        limits = None if self.limits is None else self.limits[:, column_indices]
        return Scaling(self.center[column_indices], self.inverse_scale[column_indices], limits)

    @property
    def active_mask(self) -> np.ndarray:
        """Whether each column is active, shape (p,)."""
        return self.inverse_scale > 0


@dataclass(frozen=True, eq=False)
class Tile:
    """Consecutive rows of Z in float32, sized for the processor's cache. Sparse columns stay sparse."""

    dense: np.ndarray  # private to the job that receives it, which may overwrite it
    sparse: Any  # a CSR array of Z minus the offset, or None
    sparse_offset: np.ndarray  # the standardized value of a zero, for each sparse column

    def dot(self, operand: np.ndarray) -> np.ndarray:
        """Return Z @ operand, for an `operand` of shape (p, k)."""
        dense_count = self.dense.shape[1]
        product = self.dense @ operand[:dense_count]
        if self.sparse is not None:
            product += self.sparse @ operand[dense_count:] + self.sparse_offset @ operand[dense_count:]
        return product

    def transpose_dot(self, operand: np.ndarray) -> np.ndarray:
        """Return Z.T @ operand, for an `operand` of shape (rows of the tile, k)."""
        product = self.dense.T @ operand
        if self.sparse is None:
            return product
        return np.vstack([product, self.sparse.T @ operand + np.outer(self.sparse_offset, operand.sum(0))])

    def apply_elementwise(self, function: Callable[[np.ndarray], np.ndarray]) -> Tile:
        """Return the tile of `function(Z)`, for an elementwise `function`."""
        offset = function(self.sparse_offset)
        sparse = self.sparse
        if sparse is not None:
            values = function(sparse.data + self.sparse_offset[sparse.indices]) - offset[sparse.indices]
            sparse = _replace_values(sparse, values)
        return Tile(function(self.dense), sparse, offset)

    def take_columns(self, column_indices: np.ndarray) -> np.ndarray:
        """Return Z[:, column_indices] as a dense array."""
        if self.sparse is None:
            if self.dense.flags.c_contiguous:  # Otherwise `take` would first copy every column.
                return self.dense.take(column_indices, axis=1)
            return self.dense[:, column_indices]
        dense_count = self.dense.shape[1]
        is_dense = column_indices < dense_count
        sparse_indices = column_indices[~is_dense] - dense_count
        values = np.empty((len(self.dense), len(column_indices)), np.float32)
        values[:, is_dense] = self.dense[:, column_indices[is_dense]]
        values[:, ~is_dense] = self.sparse[:, sparse_indices].toarray() + self.sparse_offset[sparse_indices]
        return values


class TileResult(NamedTuple):
    """The result of a job on one tile, or the combined results of all tiles.

    Attributes
    ----------
    row_arrays
        Arrays with one entry for each row along axis 0. Those of different tiles are concatenated.
    sums
        Arrays whose shapes do not depend on the tile. Those of different tiles are added in float64.
    """

    row_arrays: list[np.ndarray]
    sums: list[np.ndarray]


type TileJob = Callable[..., TileResult]
"""A picklable function of a tile, and of its rows of further arrays, that returns a `TileResult`."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """A source with its scaling. Every method is one pass over the data."""

    source: Source
    scaling: Scaling

    @classmethod
    def from_source(cls, source: Source) -> Matrix:
        """Standardize `source` by its column means and standard deviations."""
        return cls(source, Scaling.from_moments(compute_column_moments(source)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def map_reduce_tiles(self, job: TileJob, *row_arrays: np.ndarray, stage: str = "") -> TileResult:
        """Run `job` on every tile and combine the results in row order.

        Parameters
        ----------
        job
            Receives a tile, and that tile's rows of each of `row_arrays`.
        row_arrays
            Arrays of shape (n, ...).
        stage
            The name under which progress is reported.
        """
        block_job = partial(_map_block_tiles, job, self.scaling, get_streaming_config().block_cells)
        return _combine_results(self.source.map(block_job, *row_arrays, stage=stage), self.shape[0])

    def dot(self, operand: np.ndarray) -> np.ndarray:
        """Return Z @ operand in float32, for an `operand` of shape (p, k)."""
        (product,) = self.map_reduce_tiles(
            partial(_multiply_tile, np.ascontiguousarray(operand, np.float32))
        ).row_arrays
        return product

    def transpose_dot(self, operand: np.ndarray) -> np.ndarray:
        """Return Z.T @ operand, for an `operand` of shape (n, k)."""
        (product,) = self.map_reduce_tiles(
            _multiply_transposed_tile, np.ascontiguousarray(operand, np.float32)
        ).sums
        return product

    def take_columns(self, column_indices: np.ndarray) -> np.ndarray:
        """Return Z[:, column_indices] as a dense float32 array."""
        job = partial(_take_block_columns, np.asarray(column_indices, np.intp), self.scaling)
        (values,) = _combine_results(self.source.map(job), self.shape[0]).row_arrays
        return values


def _multiply_tile(operand: np.ndarray, tile: Tile) -> TileResult:
    return TileResult(row_arrays=[tile.dot(operand)], sums=[])


def _multiply_transposed_tile(tile: Tile, operand: np.ndarray) -> TileResult:
    return TileResult(row_arrays=[], sums=[tile.transpose_dot(operand)])


def _take_block_columns(column_indices: np.ndarray, scaling: Scaling, block: Block) -> TileResult:
    """Select the columns before standardizing them, so that no others are read."""
    dense_count = block.dense.shape[1]
    is_dense = column_indices < dense_count
    dense_indices = column_indices[is_dense]
    sparse_indices = column_indices[~is_dense]
    sparse = block.sparse[:, sparse_indices - dense_count] if len(sparse_indices) else None
    tile = _standardize_block(
        Block(block.dense[:, dense_indices], sparse),
        scaling.select_columns(np.concatenate([dense_indices, sparse_indices])),
    )
    tile_indices = np.where(is_dense, np.cumsum(is_dense), len(dense_indices) + np.cumsum(~is_dense)) - 1
    return TileResult(row_arrays=[tile.take_columns(tile_indices)], sums=[])


def _combine_results(results: Iterator[TileResult], row_count: int) -> TileResult:
    """Concatenate the row arrays of `results` to `row_count` rows, and add their sums."""
    first_result = next(results)
    row_arrays = first_result.row_arrays
    totals = first_result.sums
    start = len(row_arrays[0]) if row_arrays else 0
    outputs = row_arrays
    if start < row_count:
        outputs = [np.empty((row_count, *array.shape[1:]), array.dtype) for array in row_arrays]
        for output, array in zip(outputs, row_arrays, strict=True):
            output[:start] = array
    for result in results:
        row_arrays = result.row_arrays
        totals = [np.asarray(total, float) for total in totals]
        for total, addend in zip(totals, result.sums, strict=True):
            total += addend
        for output, array in zip(outputs, row_arrays, strict=True):
            output[start : start + len(array)] = array
        start += len(row_arrays[0]) if row_arrays else 0
    return TileResult(row_arrays=outputs, sums=totals)


def _map_block_tiles(
    job: TileJob, scaling: Scaling, tile_cells: int, block: Block, *row_arrays: np.ndarray
) -> TileResult:
    row_count = len(block.dense)
    # A job may allocate a second array of the dense tile's size.
    cell_count = block.cell_count + block.dense.size
    row_slices = split_rows(row_count, min(ceil(cell_count / tile_cells), row_count // MIN_BLOCK_ROWS))

    def run_job(row_slice: slice) -> TileResult:
        raise_if_cancelled()
        tile_block = block if len(row_slices) == 1 else block.select_rows(row_slice)
        return job(_standardize_block(tile_block, scaling), *(array[row_slice] for array in row_arrays))

    return _combine_results(map(run_job, row_slices), row_count)


def clip_block(block: Block, limits: np.ndarray | None) -> Block:
    """Return `block` with each column clipped.

    Parameters
    ----------
    block
        Rows in the user's units.
    limits
        The lower and upper limits, shape (2, p), or None for none. Those of a sparse column must include 0.
    """
    if limits is None:
        return block
    dense, sparse = block
    dense_count = dense.shape[1]
    if sparse is not None:
        sparse = _replace_values(sparse, sparse.data.clip(*limits[:, dense_count + sparse.indices]))
    return Block(dense.clip(*limits[:, :dense_count]), sparse)


def _standardize_block(block: Block, scaling: Scaling) -> Tile:
    """Center in float64 and only then round to float32, so that large offsets lose no precision."""
    block = clip_block(block, scaling.limits)
    values = view_as_float(block.dense)
    dense_count = values.shape[1]
    center = scaling.center
    inverse_scale = scaling.inverse_scale
    is_transposed = values.strides[0] < values.strides[1]
    values = view_as_float(np.ascontiguousarray(values.T if is_transposed else values))
    dense = np.empty(values.shape, np.float32)
    _standardize_dense(
        values, center[:dense_count].copy(), inverse_scale[:dense_count].copy(), is_transposed, dense
    )
    sparse, offset = _standardize_sparse(block.sparse, center[dense_count:], inverse_scale[dense_count:])
    return Tile(dense.T if is_transposed else dense, sparse, offset)


def _standardize_sparse(sparse: Any, center: np.ndarray, inverse_scale: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the scaled array and the offset of each column."""
    offset = -center * inverse_scale
    if sparse is not None:
        values = sparse.data
        # A column far from zero, such as a year, has every value stored, so it can be centered directly.
        if (is_centered := np.abs(offset) > MAX_SPARSE_OFFSET).any():
            is_centered &= np.bincount(sparse.indices, minlength=len(offset)) == sparse.shape[0]
            values = values - (center * is_centered)[sparse.indices]
            offset[is_centered] = 0
        sparse = _replace_values(sparse, (values * inverse_scale[sparse.indices]).astype(np.float32))
    return sparse, offset.astype(np.float32)


def _replace_values(sparse: Any, values: np.ndarray) -> Any:
    """Return a CSR array with the sparsity pattern of `sparse`."""
    return type(sparse)((values, sparse.indices, sparse.indptr), sparse.shape)


@kernel
def _standardize_dense(
    x: np.ndarray, center: np.ndarray, inverse_scale: np.ndarray, is_transposed: bool, out: np.ndarray
) -> None:
    for i in range(x.shape[0]):
        row = x[i]
        out_row = out[i]
        if is_transposed:
            for j in range(len(row)):
                value = row[j] - center[i]
                out_row[j] = (value if value == value else 0.0) * inverse_scale[i]
        else:
            for j in range(len(row)):
                value = row[j] - center[j]
                out_row[j] = (value if value == value else 0.0) * inverse_scale[j]
