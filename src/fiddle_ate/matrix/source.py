"""The protocol that every kind of storage implements, and its in-memory implementation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from scipy.sparse import hstack, vstack

from fiddle_ate.runtime.streaming_config import StreamingConfig, get_streaming_config
from fiddle_ate.runtime.workers import map_in_parallel

BLOCK_CELLS = StreamingConfig().block_cells
MIN_BLOCK_ROWS = 64  # a block of fewer, very wide rows would be smaller than the sums that it returns
BLOCK_COUNT_MULTIPLE = 4  # so that two or four threads get equal numbers of blocks
MIN_PARALLEL_BLOCK_FRACTION = 1 / 8  # a matrix smaller than this fraction of a block is not split


class Block(NamedTuple):
    """Consecutive rows in the user's units: the dense columns, then the sparse ones."""

    dense: np.ndarray  # any real dtype and memory order; NaN is a missing value; may have no columns
    sparse: Any = None  # a scipy.sparse CSR array without missing values, or None

    @property
    def cell_count(self) -> int:
        """The number of stored values."""
        return self.dense.size + (0 if self.sparse is None else self.sparse.nnz)

    def select_rows(self, row_indices: slice | np.ndarray) -> Block:
        """Return the block of the rows at `row_indices`."""
        return Block(self.dense[row_indices], None if self.sparse is None else self.sparse[row_indices])


class Source(Protocol):
    """Row blocks of a matrix, wherever they are stored."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def is_resident(self) -> bool:
        """Whether the data are in this process's memory, so that a pass is cheap."""

    def map[T](self, job: Callable[..., T], /, *row_arrays: np.ndarray, stage: str = "") -> Iterator[T]:
        """Yield the result of `job` for each block, in row order.

        The blocks depend on the data alone, never on the number of workers.

        Parameters
        ----------
        job
            A picklable function of a block, and of that block's rows of each of `row_arrays`.
        row_arrays
            Arrays of shape (n_rows, ...).
        stage
            The name under which progress is reported.
        """

    def take(self, row_indices: np.ndarray, /) -> Source:
        """Return the rows at the increasing `row_indices`, stored so that a pass reads no other row."""


@dataclass(frozen=True, eq=False)
class InMemorySource:
    """A `Source` in memory or memory-mapped. Its arrays are never copied whole or modified."""

    block: Block
    row_indices: np.ndarray | None = None  # the indices of the rows in use; None for all

    is_resident = True

    @property
    def shape(self) -> tuple[int, int]:
        dense, sparse = self.block
        row_count = len(dense if self.row_indices is None else self.row_indices)
        return row_count, dense.shape[1] + (0 if sparse is None else sparse.shape[1])

    def map[T](self, job: Callable[..., T], *row_arrays: np.ndarray, stage: str = "") -> Iterator[T]:
        def run_job(row_slice: slice) -> T:
            block = self.block.select_rows(
                row_slice if self.row_indices is None else self.row_indices[row_slice]
            )
            return job(block, *(array[row_slice] for array in row_arrays))

        return map_in_parallel(run_job, split_rows(self.shape[0], self._count_blocks()), stage)

    def take(self, row_indices: np.ndarray) -> InMemorySource:
        return InMemorySource(
            self.block, row_indices if self.row_indices is None else self.row_indices[row_indices]
        )

    def _count_blocks(self) -> int:
        row_count = self.shape[0]
        cell_count = self.block.cell_count * row_count // max(len(self.block.dense), 1)
        size_in_blocks = cell_count / get_streaming_config().block_cells
        if size_in_blocks < MIN_PARALLEL_BLOCK_FRACTION:
            return 1
        block_count = BLOCK_COUNT_MULTIPLE * ceil(size_in_blocks / BLOCK_COUNT_MULTIPLE)
        return min(block_count, row_count // MIN_BLOCK_ROWS)


def stack_sparse_blocks(arrays: Sequence[Any], axis: int = 1) -> Any:
    """Concatenate sparse `arrays` along `axis`, skipping each None. Return None if none remains."""
    arrays = [array for array in arrays if array is not None]
    if len(arrays) <= 1:
        return arrays[0] if arrays else None
    return (hstack if axis else vstack)(arrays, format="csr")


def concatenate_blocks(blocks: Sequence[Block]) -> Block:
    """Concatenate the rows of `blocks`, which have the same columns."""
    return Block(
        np.concatenate([block.dense for block in blocks]),
        stack_sparse_blocks([block.sparse for block in blocks], axis=0),
    )


def split_rows(row_count: int, max_slice_count: int) -> list[slice]:
    """Split `row_count` rows evenly into at most `max_slice_count` slices, and at least one."""
    edges = np.linspace(0, row_count, max(1, min(max_slice_count, row_count)) + 1).astype(int)
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def compute_block_slices(block_row_counts: Sequence[int]) -> list[slice]:
    """Return the row slice of each of the consecutive blocks that have `block_row_counts` rows."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(block_row_counts, initial=0))]


def group_rows_by_block(
    block_row_counts: Sequence[int], row_indices: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """Locate rows in consecutive blocks.

    Parameters
    ----------
    block_row_counts
        The number of rows of each block.
    row_indices
        Increasing indices into the rows of all blocks.

    Returns
    -------
    list
        (block index, indices within that block), for each block that contains any of the rows.
    """
    edges = np.cumsum([0, *block_row_counts])
    groups = np.split(row_indices, np.searchsorted(row_indices, edges[1:-1]))
    return [(index, group - edges[index]) for index, group in enumerate(groups) if len(group)]


def batch_by_size(sizes: Sequence[int], max_size: int) -> list[slice]:
    """Group consecutive items into slices whose `sizes` total at most `max_size`, or that hold one item."""
    edges: list[int] = []
    batch_size = 0
    for index, size in enumerate(sizes):
        if not edges or batch_size + size > max_size:
            edges.append(index)
            batch_size = 0
        batch_size += size
    return [slice(start, stop) for start, stop in pairwise([*edges, len(sizes)])]
