"""A matrix whose blocks are loaded for one job at a time, from the user's files or from a scratch file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.scratch import ArrayRegion, ScratchFile, SparseRegions, fits_in_scratch_space
from fiddle_ate.matrix.source import (
    MIN_BLOCK_ROWS,
    Block,
    batch_by_size,
    compute_block_slices,
    concatenate_blocks,
    group_rows_by_block,
    split_rows,
)
from fiddle_ate.runtime.streaming_config import get_streaming_config
from fiddle_ate.runtime.workers import map_in_parallel, raise_if_cancelled

type BlockLoader = Callable[[], Block]

MAX_BYTES_PER_CELL = 8
MIN_CELLS_PER_ROW = 8  # an allowance for sparse columns, whose size is unknown before they are decoded


class _RowSelection(NamedTuple):
    load_block: BlockLoader
    row_indices: np.ndarray


@dataclass(frozen=True, eq=False)
class StreamedSource:
    """A `Source` that loads each block again on every pass."""

    block_loaders: Sequence[BlockLoader]
    block_row_counts: Sequence[int]  # all positive
    column_count: int
    cells_per_row: int  # an estimate of the number that are stored

    is_resident = False

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.block_row_counts), self.column_count

    def map[T](self, job: Callable[..., T], *row_arrays: np.ndarray, stage: str = "") -> Iterator[T]:
        row_slices = compute_block_slices(self.block_row_counts)

        def run_job(index: int) -> T:
            return job(self.block_loaders[index](), *(array[row_slices[index]] for array in row_arrays))

        return map_in_parallel(run_job, range(len(row_slices)), stage)

    def transform_blocks(self, transform: Callable[[Block], Block], column_count: int) -> StreamedSource:
        """Return the source of `transform(block)`, which keeps the rows and has `column_count` columns."""
        loaders = [partial(_load_transformed, transform, loader) for loader in self.block_loaders]
        return StreamedSource(loaders, self.block_row_counts, column_count, self.cells_per_row)

    def take(self, row_indices: np.ndarray) -> StreamedSource:
        """Copy the rows to memory or a scratch file in one pass. If neither has space, every pass selects."""
        config = get_streaming_config()
        selections = [
            _RowSelection(self.block_loaders[index], indices)
            for index, indices in group_rows_by_block(self.block_row_counts, row_indices)
        ]
        row_counts = [len(selection.row_indices) for selection in selections]
        batches = batch_by_size(
            [count * self.cells_per_row for count in row_counts], config.scratch_block_cells
        )
        loaders: list[BlockLoader] = [partial(_gather_rows, selections[batch]) for batch in batches]
        byte_count = MAX_BYTES_PER_CELL * len(row_indices) * self.cells_per_row
        if byte_count <= config.max_resident_sample_bytes:
            loaders = list(map_in_parallel(_cache_in_memory, loaders, "Sampling rows"))
        elif fits_in_scratch_space(byte_count):
            loaders = list(
                map_in_parallel(partial(_cache_in_scratch, ScratchFile()), loaders, "Sampling rows")
            )
        return StreamedSource(
            loaders, [sum(row_counts[batch]) for batch in batches], self.column_count, self.cells_per_row
        )


def _load_transformed(transform: Callable[[Block], Block], load_block: BlockLoader) -> Block:
    return transform(load_block())


def _gather_rows(selections: list[_RowSelection]) -> Block:
    return concatenate_blocks(
        [selection.load_block().select_rows(selection.row_indices) for selection in selections]
    )


def _cache_in_memory(load_block: BlockLoader) -> BlockLoader:
    block = load_block()
    return lambda: block


def _cache_in_scratch(scratch: ScratchFile, load_block: BlockLoader) -> BlockLoader:
    block = load_block()
    dense = scratch.write_array(block.dense)
    return partial(scratch.read_block, dense, scratch.write_sparse_columns(block), transposed=False)


@dataclass(frozen=True, eq=False)
class DecodeTask:
    """Consecutive columns of one partition, which are decoded in batches."""

    partition_index: int
    first_dense_column: int
    read_column_batches: Callable[[], Iterable[Block]]  # in column order


class _ScratchBlock(NamedTuple):
    row_slice: slice  # within its partition
    dense: ArrayRegion  # (dense columns, rows)
    sparse: list[SparseRegions]  # in column order


def spill_to_scratch(
    tasks: Sequence[DecodeTask],
    partition_row_counts: Sequence[int],
    dense_column_count: int,
    column_count: int,
    dtype: np.dtype,
) -> StreamedSource:
    """Decode partitions once, into blocks in a scratch file.

    Blocks are stored in column-major order. A partition of any size can then be written a few columns at a
    time, and a pass that needs few columns reads no others.

    Parameters
    ----------
    tasks
        They cover every column of every partition, and those of one partition are in column order.
    partition_row_counts
        The number of rows of each partition.
    dense_column_count, column_count
        The number of dense columns, and of all columns.
    dtype
        The type in which dense columns are stored.
    """
    scratch = ScratchFile()
    cells_per_row = max(dense_column_count, MIN_CELLS_PER_ROW)
    block_cells = get_streaming_config().scratch_block_cells

    def reserve_blocks(row_count: int) -> list[_ScratchBlock]:
        block_count = min(ceil(row_count * cells_per_row / block_cells), row_count // MIN_BLOCK_ROWS)
        blocks = []
        for row_slice in split_rows(row_count, block_count):
            dense = scratch.reserve_region((dense_column_count, row_slice.stop - row_slice.start), dtype)
            blocks.append(_ScratchBlock(row_slice, dense, []))
        return blocks

    partitions = [reserve_blocks(row_count) for row_count in partition_row_counts]
    results = map_in_parallel(partial(_write_columns, scratch, partitions), tasks, "Decoding the data")
    for task, sparse_by_block in zip(tasks, results, strict=True):
        for block, regions in zip(partitions[task.partition_index], sparse_by_block, strict=True):
            block.sparse.extend(regions)
    blocks = [block for partition in partitions for block in partition]
    loaders = [partial(scratch.read_block, block.dense, block.sparse, transposed=True) for block in blocks]
    return StreamedSource(loaders, [block.dense.shape[1] for block in blocks], column_count, cells_per_row)


def _write_columns(
    scratch: ScratchFile, partitions: list[list[_ScratchBlock]], task: DecodeTask
) -> list[list[SparseRegions]]:
    """Write the columns of `task`, and return the sparse regions of each block of its partition."""
    blocks = partitions[task.partition_index]
    sparse_by_block: list[list[SparseRegions]] = [[] for _ in blocks]
    start_column = task.first_dense_column
    for batch in task.read_column_batches():
        raise_if_cancelled()
        for block, regions in zip(blocks, sparse_by_block, strict=True):
            values = batch.select_rows(block.row_slice)
            scratch.write_slice(block.dense, values.dense.T, start_column)
            regions.extend(scratch.write_sparse_columns(values))
        start_column += batch.dense.shape[1]
    return sparse_by_block
