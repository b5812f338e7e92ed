"""The work on one partition of a streamed table. It runs in a thread or on a Dask worker."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fiddle_ate.data.encoding.encoder import count_dense_columns, count_dummies
from fiddle_ate.data.encoding.fitting import MAX_DENSE_LEVELS, ValueCounts
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.data.sources.in_memory import load_covariates
from fiddle_ate.data.sources.store import MissingCodes, read_masked_columns, take_frame_rows
from fiddle_ate.io.parsing.columns import is_quantity
from fiddle_ate.io.table_reader import ParseContext, TableReader
from fiddle_ate.matrix.source import Block, batch_by_size, stack_sparse_blocks
from fiddle_ate.messages import data as messages
from fiddle_ate.runtime.memory_limits import require_memory
from fiddle_ate.runtime.streaming_config import get_streaming_config

CATEGORY_TEXT_CELLS = 2  # the memory of a category's text in each row, in cells


@dataclass(frozen=True, eq=False)
class PartitionRows:
    """The selected rows of one partition."""

    input_slice: slice  # of the whole partition
    local_indices: np.ndarray | None  # within the partition; None for all its rows

    def __len__(self) -> int:
        return self.partition_size if self.local_indices is None else len(self.local_indices)

    @property
    def partition_size(self) -> int:
        return self.input_slice.stop - self.input_slice.start

    @property
    def input_indices(self) -> np.ndarray:
        local_indices = np.arange(len(self)) if self.local_indices is None else self.local_indices
        return self.input_slice.start + local_indices


@dataclass(frozen=True, eq=False)
class PartitionEncoder:
    """Reads and encodes a partition as the same rows would be in memory."""

    label_names: frozenset[str]
    codes: MissingCodes
    parse_context: ParseContext

    def count_values(
        self, categorical: Collection[str], partition: TableReader, rows: PartitionRows, names: list[str]
    ) -> dict[str, ValueCounts]:
        """Count the values of `names` as text, which they are in the whole table even if not here."""
        frame = read_masked_columns(partition, names, self.label_names, self.codes)
        value_counts = {}
        for column in take_frame_rows(frame, rows.local_indices):
            is_categorical = column.name in categorical
            labels = column.cast(pl.String) if is_quantity(column.dtype) and not is_categorical else column
            value_counts[column.name] = ValueCounts.from_column(labels, is_categorical=is_categorical)
        return value_counts

    def encode_batches(
        self, partition: TableReader, rows: PartitionRows, batches: Sequence[EncodingSpec]
    ) -> Iterator[Block]:
        """Yield one block for each batch of columns."""
        parse_context = replace(self.parse_context, row_indices=rows.input_indices)
        for spec in batches:
            category_names = [category.name for category in spec.categories]
            store = load_covariates(
                partition,
                [*spec.numeric_columns, *category_names],
                other_names=(),
                label_names=self.label_names.union(category_names),
                codes=self.codes,
            )
            yield store.encode_rows(spec, rows.local_indices, parse_context)

    def encode_partition(
        self,
        partition: TableReader,
        rows: PartitionRows,
        *,
        spec: EncodingSpec,
        is_columnar: bool,
        dtype: np.dtype,
    ) -> Block:
        """Return all columns as one block. A columnar partition is decoded in batches, to bound memory."""
        batches = split_column_batches(spec, rows) if is_columnar else [spec]
        blocks = self.encode_batches(partition, rows, batches)
        if len(batches) == 1:
            return next(blocks)
        dense_count = count_dense_columns(spec)
        require_memory(
            len(rows) * dense_count * dtype.itemsize,
            messages.row_group_allocation(),
            messages.smaller_row_groups_advice(),
        )
        dense = np.empty((len(rows), dense_count), dtype, order="F")
        sparse_blocks = []
        offset = 0
        for block in blocks:
            dense[:, offset : offset + block.dense.shape[1]] = block.dense
            offset += block.dense.shape[1]
            sparse_blocks.append(block.sparse)
        return Block(dense, stack_sparse_blocks(sparse_blocks))


def split_column_batches(spec: EncodingSpec, rows: PartitionRows) -> list[EncodingSpec]:
    """Split `spec` into batches of consecutive columns, each small enough to decode at once."""
    batch_size = max(1, get_streaming_config().column_batch_cells // rows.partition_size)
    category_sizes = [
        min(count_dummies(category), MAX_DENSE_LEVELS) + CATEGORY_TEXT_CELLS for category in spec.categories
    ]
    numeric_batches = [
        EncodingSpec(spec.numeric_columns[start : start + batch_size], formats=spec.formats, units=spec.units)
        for start in range(0, len(spec.numeric_columns), batch_size)
    ]
    category_batches = [
        EncodingSpec(categories=spec.categories[batch]) for batch in batch_by_size(category_sizes, batch_size)
    ]
    return numeric_batches + category_batches
