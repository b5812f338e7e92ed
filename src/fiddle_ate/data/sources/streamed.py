"""The covariate store for a table that is read by partition, and is never in memory as a whole."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl

from fiddle_ate.data.encoding.encoder import (
    append_missing_indicators,
    compute_dummy_offsets,
    count_dense_columns,
    find_incomplete_sparse_columns,
)
from fiddle_ate.data.encoding.fitting import FittedEncoding, ValueCounts, fit_encoding_spec, infer_text_format
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.data.sources.partition_encoder import PartitionEncoder, PartitionRows, split_column_batches
from fiddle_ate.data.sources.store import take_frame_rows
from fiddle_ate.io.parsing.columns import is_quantity
from fiddle_ate.io.partitions import Partitions, apply_to_partition
from fiddle_ate.io.table_reader import ParseContext, TableReader
from fiddle_ate.matrix.cluster import ClusterSource
from fiddle_ate.matrix.scratch import fits_in_scratch_space
from fiddle_ate.matrix.source import Source, batch_by_size, compute_block_slices, group_rows_by_block
from fiddle_ate.matrix.streamed import DecodeTask, StreamedSource, spill_to_scratch
from fiddle_ate.runtime.streaming_config import get_streaming_config
from fiddle_ate.runtime.workers import submit_to_cluster

SPARSE_ENTRY_BYTES = 12  # a category has one entry in each row: a value and its indices
MIN_CELLS_PER_ROW = 8  # assumed for a sparse row, when sizing blocks
_FLOAT32_EXACT_DTYPES = (pl.Float16, pl.Float32, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16)


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedCovariates:
    """A `CovariateStore` whose `frame` has only the columns that are not covariates."""

    table: TableReader
    partitions: Partitions
    names: Sequence[str]
    frame: pl.DataFrame
    encoder: PartitionEncoder
    rows: np.ndarray | None = None
    _sources: dict[tuple[str, ...], StreamedSource | ClusterSource] = field(default_factory=dict)

    @property
    def input_row_count(self) -> int:
        return sum(self.partitions.row_counts)

    @property
    def parse_context(self) -> ParseContext:
        return replace(self.table.parse_context, row_indices=self.rows)

    @property
    def dtypes(self) -> Mapping[str, Any]:
        return self.partitions.dtypes

    def select_rows(self, rows: np.ndarray | None, categorical: Collection[str]) -> Self:
        return replace(self, frame=take_frame_rows(self.frame, rows), rows=rows)

    def fit_encoding(self, categorical: Collection[str]) -> FittedEncoding:
        if self.table.is_sparse:
            spec = EncodingSpec(tuple(self.names))
            incomplete_columns = set().union(*self.build_source(spec).map(find_incomplete_sparse_columns))
            return FittedEncoding(replace(spec, incomplete_column_indices=tuple(sorted(incomplete_columns))))
        label_names = [name for name in self.names if name in categorical or self._is_text(name)]
        return fit_encoding_spec(self.names, self._count_values(label_names, categorical), self.parse_context)

    def build_source(self, spec: EncodingSpec) -> Source:
        if spec.numeric_columns not in self._sources:
            self._sources[spec.numeric_columns] = self._encode_partitions(
                self._infer_formats(replace(spec, incomplete_column_indices=()))
            )
        source = self._sources[spec.numeric_columns]
        if not spec.incomplete_column_indices:
            return source
        return source.transform_blocks(
            partial(append_missing_indicators, columns=spec.incomplete_column_indices),
            source.column_count + len(spec.incomplete_column_indices),
        )

    def _is_text(self, name: str) -> bool:
        return not is_quantity(self.partitions.dtypes[name])

    def _list_selected_partitions(self) -> list[tuple[int, PartitionRows]]:
        """Return the index and selected rows of each partition that has any."""
        sizes = self.partitions.row_counts
        slices = compute_block_slices(sizes)
        if self.rows is None:
            return [(index, PartitionRows(slices[index], None)) for index, size in enumerate(sizes) if size]
        return [
            (index, PartitionRows(slices[index], rows))
            for index, rows in group_rows_by_block(sizes, self.rows)
        ]

    def _count_values(self, names: list[str], categorical: Collection[str]) -> dict[str, ValueCounts]:
        """Read the columns `names` once, in as many batches as the largest partition needs."""
        batch_size = len(names)
        if self.partitions.is_columnar:
            batch_size = get_streaming_config().column_batch_cells // max(self.partitions.row_counts)
        count_partition = partial(self.encoder.count_values, categorical)
        value_counts: dict[str, ValueCounts] = {}
        for batch in batch_by_size([1] * len(names), batch_size):
            calls = [(index, rows, names[batch]) for index, rows in self._list_selected_partitions()]
            value_counts |= _merge_counts(
                list(self.partitions.map_partitions(count_partition, calls, "Counting labels"))
            )
        return value_counts

    def _infer_formats(self, spec: EncodingSpec) -> EncodingSpec:
        """Infer the absent text formats from whole columns, so that every partition uses the same."""
        formats = dict(spec.formats)
        names = [name for name in spec.numeric_columns if name not in formats and self._is_text(name)]
        for name, value_counts in self._count_values(names, ()).items():
            if value_counts.is_free_text and (
                text_format := infer_text_format(name, value_counts, self.parse_context)
            ):
                formats[name] = text_format.pattern
        return replace(spec, formats=tuple(formats.items()))

    def _encode_partitions(self, spec: EncodingSpec) -> StreamedSource | ClusterSource:
        """Encode onto the cluster, or else into a scratch file, or else again in every pass."""
        partitions = self.partitions
        selected = self._list_selected_partitions()
        fits_float32 = all(partitions.dtypes[name] in _FLOAT32_EXACT_DTYPES for name in spec.numeric_columns)
        dtype = np.dtype(np.float32 if fits_float32 else np.float64)
        sizes = [len(rows) for _, rows in selected]
        dense_count = 0 if self.table.is_sparse else count_dense_columns(spec)
        column_count = compute_dummy_offsets(spec)[-1]
        encode_partition = partial(
            self.encoder.encode_partition, spec=spec, is_columnar=partitions.is_columnar, dtype=dtype
        )
        load_block = partial(apply_to_partition, partitions.open_partition, encode_partition)
        calls = partitions.bind_handles(selected)
        if partitions.client is not None:
            futures = submit_to_cluster(partitions.client, load_block, calls)
            return ClusterSource(partitions.client, futures, sizes, column_count)
        is_already_encoded = partitions.is_decoded and not (spec.categories or self.encoder.codes)
        row_bytes = dense_count * dtype.itemsize + SPARSE_ENTRY_BYTES * len(spec.categories)
        if is_already_encoded or not fits_in_scratch_space(sum(sizes) * row_bytes):
            loaders = [partial(load_block, *call) for call in calls]
            return StreamedSource(loaders, sizes, column_count, max(dense_count, MIN_CELLS_PER_ROW))
        return spill_to_scratch(self._list_decode_tasks(spec, calls), sizes, dense_count, column_count, dtype)

    def _list_decode_tasks(self, spec: EncodingSpec, calls: Sequence[Any]) -> list[DecodeTask]:
        """Return a task for each group of column batches of each (handle, rows) in `calls`."""
        decode_batches = partial(
            apply_to_partition, self.partitions.open_partition, self.encoder.encode_batches
        )
        tasks = []
        for partition_index, (handle, rows) in enumerate(calls):
            batches = split_column_batches(spec, rows) if self.partitions.is_columnar else [spec]
            column_offset = 0
            for group in batch_by_size([1] * len(batches), get_streaming_config().column_batches_per_task):
                decode = partial(decode_batches, handle, rows, batches[group])
                tasks.append(DecodeTask(partition_index, column_offset, decode))
                column_offset += sum(map(count_dense_columns, batches[group]))
        return tasks


def _merge_counts(partition_counts: Sequence[dict[str, ValueCounts]]) -> dict[str, ValueCounts]:
    """Merge pairwise, since the running total of an id column would grow with every partition."""
    middle = len(partition_counts) // 2
    if not middle:
        return partition_counts[0]
    left = _merge_counts(partition_counts[:middle])
    right = _merge_counts(partition_counts[middle:])
    return {name: value_counts.merge(right[name]) for name, value_counts in left.items()}
