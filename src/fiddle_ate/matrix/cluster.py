"""A matrix whose blocks stay on the workers of a Dask cluster.

Every block is the result of a task and none is scattered, so the scheduler can recompute it when its
worker is lost.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fiddle_ate.matrix.source import Block, compute_block_slices, group_rows_by_block
from fiddle_ate.runtime.workers import map_on_cluster, submit_to_cluster


@dataclass(frozen=True, eq=False)
class ClusterSource:
    """A `Source` whose jobs run on the workers that store its blocks."""

    client: Any
    block_futures: Sequence[Any]
    block_row_counts: Sequence[int]  # all positive
    column_count: int

    is_resident = False

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.block_row_counts), self.column_count

    def map[T](self, job: Callable[..., T], *row_arrays: np.ndarray, stage: str = "") -> Iterator[T]:
        calls = [
            (future, *(array[row_slice] for array in row_arrays))
            for future, row_slice in zip(
                self.block_futures, compute_block_slices(self.block_row_counts), strict=True
            )
        ]
        return map_on_cluster(self.client, job, calls, stage)

    def transform_blocks(self, transform: Callable[[Block], Block], column_count: int) -> ClusterSource:
        """Return the source of `transform(block)`, which keeps the rows and has `column_count` columns."""
        futures = submit_to_cluster(self.client, transform, [(future,) for future in self.block_futures])
        return ClusterSource(self.client, futures, self.block_row_counts, column_count)

    def take(self, row_indices: np.ndarray) -> ClusterSource:
        calls = [
            (self.block_futures[index], indices)
            for index, indices in group_rows_by_block(self.block_row_counts, row_indices)
        ]
        futures = submit_to_cluster(self.client, Block.select_rows, calls)
        return ClusterSource(self.client, futures, [len(indices) for _, indices in calls], self.column_count)
