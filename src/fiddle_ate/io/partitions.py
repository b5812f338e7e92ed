"""The row partitions of a table, which are read independently, in this process or on a Dask worker."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.runtime import memory_limits
from fiddle_ate.runtime.streaming_config import get_streaming_config
from fiddle_ate.runtime.workers import map_in_parallel, map_on_cluster

_PEAK_BYTES_PER_CELL = 32  # of a table that is read, encoded and fitted in memory


@dataclass(frozen=True, eq=False, kw_only=True)
class Partitions:
    """The row partitions of a table, in order.

    Attributes
    ----------
    handles
        For each partition, a picklable value that may contain a Dask future.
    row_counts
        The row count of each partition.
    open_partition
        Opens a handle. It runs in the process that reads the partition.
    dtypes
        The type of each column, as far as the metadata determine it.
    client
        The Dask client of the cluster that reads the partitions, or None.
    is_columnar
        Whether some columns of a partition can be read without the others.
    is_decoded
        Whether the partitions are stored as plain numbers that need no decoding.
    is_lazy
        Whether the user passed a lazy collection, which is streamed at any size.
    """

    handles: Sequence[Any]
    row_counts: Sequence[int]
    open_partition: Callable[[Any], TableReader]
    dtypes: Mapping[str, pl.DataType]
    client: Any = None
    is_columnar: bool = False
    is_decoded: bool = False
    is_lazy: bool = False

    def should_stream(self, column_count: int) -> bool:
        """Return whether `column_count` columns are to be read one partition at a time."""
        cell_count = sum(self.row_counts) * column_count
        return cell_count > 0 and (
            self.is_lazy
            or self.client is not None
            or cell_count > get_streaming_config().max_resident_cells
            or not memory_limits.fits_in_memory(_PEAK_BYTES_PER_CELL * cell_count)
        )

    def map_partitions[T](
        self, task: Callable[..., T], calls: Sequence[tuple[Any, ...]], stage: str = ""
    ) -> Iterator[T]:
        """Yield the results of `task` in the order of `calls`, from threads or from the cluster.

        Parameters
        ----------
        task
            Receives the opened partition, and then the other arguments of a call.
        calls
            Tuples `(partition_index, *arguments)`.
        stage
            The name under which progress is reported.
        """
        run_task = partial(apply_to_partition, self.open_partition, task)
        bound_calls = self.bind_handles(calls)
        if self.client is None:
            return map_in_parallel(lambda call: run_task(*call), bound_calls, stage)
        return map_on_cluster(self.client, run_task, bound_calls, stage)

    def bind_handles(self, calls: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """Return `calls` with each leading partition index replaced by the handle of that partition."""
        return [(self.handles[partition_index], *arguments) for partition_index, *arguments in calls]

    def read_columns(self, requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        """Read the columns `requested_names` of all partitions, with `label_names` as labels."""
        memory_limits.require_memory_for_cells(sum(self.row_counts), len(requested_names))
        # Without any rows, the first partition provides the schema.
        calls = [(index,) for index, row_count in enumerate(self.row_counts) if row_count] or [(0,)]
        frames = self.map_partitions(
            partial(_read_columns, requested_names, label_names), calls, "Reading the data"
        )
        return pl.concat(frames, how="vertical_relaxed")


def apply_to_partition[T](
    open_partition: Callable[[Any], TableReader], task: Callable[..., T], handle: Any, *arguments: Any
) -> T:
    """Return `task(open_partition(handle), *arguments)`. Unlike a closure, a partial of this is picklable."""
    return task(open_partition(handle), *arguments)


def _read_columns(
    requested_names: Sequence[str], label_names: Collection[str], table: TableReader
) -> pl.DataFrame:
    return table.read_columns(requested_names, label_names)
