"""Memory-mapped arrays and .npy files, in row partitions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fiddle_ate.io.partitions import Partitions
from fiddle_ate.io.readers.in_memory import NUMERIC_KINDS, select_float_dtype, wrap_array
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.matrix.source import split_rows
from fiddle_ate.runtime.streaming_config import get_streaming_config


def open_npy(path: Path) -> TableReader:
    """Map the file again for each partition, since pages that stay mapped accumulate in resident memory."""
    return open_memory_map(partial(np.load, path.absolute(), mmap_mode="r"))


def open_memory_map(load_array: Callable[[], np.ndarray]) -> TableReader:
    """Open the array that `load_array` returns. It is called again for each partition."""
    array = load_array()
    table = wrap_array(array)
    if array.dtype.kind not in NUMERIC_KINDS or not array.size:
        return table
    row_slices = split_rows(len(array), array.size // get_streaming_config().array_partition_cells)
    partitions = Partitions(
        handles=row_slices,
        row_counts=[row_slice.stop - row_slice.start for row_slice in row_slices],
        open_partition=lambda row_slice: wrap_array(load_array()[row_slice]),
        dtypes=dict.fromkeys(table.names, select_float_dtype(array.dtype)),
        is_decoded=True,
    )
    return replace(table, read_columns=partitions.read_columns, partitions=partitions)
