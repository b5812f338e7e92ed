"""Dask collections, as row partitions whose chunks are tables or arrays in memory."""

import sys
import zlib
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from distributed import default_client, futures_of
lazy from pandas.util import hash_pandas_object

from fiddle_ate.errors import InputError
from fiddle_ate.io.partitions import Partitions
from fiddle_ate.io.readers.in_memory import (
    NUMERIC_KINDS,
    convert_to_series,
    is_pandas_instance,
    open_in_memory,
    select_float_dtype,
)
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.runtime.workers import get_dask_client, map_in_parallel, map_on_cluster

_CHECKSUM_COLUMN_COUNT = 8  # the approximate number of evenly spaced columns that identify a chunk's rows
_INSPECTION_STAGE = "Counting rows"


class _ChunkSummary(NamedTuple):
    row_count: int
    rows_checksum: int
    names_checksum: int
    empty_chunk: Any  # the chunk without its rows
    row_labels: Any  # a pandas index, or None for an array


class _ChunkHandle(NamedTuple):
    chunk: Any  # a delayed object, or a future that Dask replaces with its value
    partition_index: int
    row_count: int
    rows_checksum: int


def is_dask_collection(value: Any) -> bool:
    """Test for a Dask array, frame or series without importing Dask."""
    return type(value).__module__.partition(".")[0] == "dask" and hasattr(value, "to_delayed")


def compute_dask_values(value: Any) -> Any:
    """Compute a Dask collection, or each of a list of them. Return any other `value` unchanged."""
    if isinstance(value, list | tuple) and value and is_dask_collection(value[0]):
        return list(map(compute_dask_values, value))
    return value.compute(scheduler=_find_client(value)) if is_dask_collection(value) else value


def open_dask_collection(collection: Any) -> TableReader:
    """Compute each partition once, for its row count and its checksums."""
    if not hasattr(collection, "_meta") or collection.ndim not in (1, 2):
        raise InputError(messages.unsupported_dask_collection())
    chunks = _split_by_rows(collection)
    client = _find_client(collection)
    if client is None:
        summaries = list(
            map_in_parallel(lambda chunk: _summarize_chunk(_compute_chunk(chunk)), chunks, _INSPECTION_STAGE)
        )
    else:
        chunks = client.compute(chunks, optimize_graph=False)
        summaries = list(
            map_on_cluster(client, _summarize_chunk, [(chunk,) for chunk in chunks], _INSPECTION_STAGE)
        )
    for index, summary in enumerate(summaries):
        if summary.names_checksum != summaries[0].names_checksum:
            raise InputError(messages.dask_columns_differ(partition_index=index))
    empty_table = _wrap_chunk(summaries[0].empty_chunk)
    partitions = Partitions(
        handles=[
            _ChunkHandle(chunk, index, summary.row_count, summary.rows_checksum)
            for index, (chunk, summary) in enumerate(zip(chunks, summaries, strict=True))
        ],
        row_counts=[summary.row_count for summary in summaries],
        open_partition=partial(_open_chunk, is_delayed=client is None),
        dtypes=_infer_dtypes(collection, empty_table),
        client=client,
        is_lazy=True,
    )
    first_labels, *other_labels = (summary.row_labels for summary in summaries)
    return TableReader(
        empty_table.names,
        partitions.read_columns,
        index=None if first_labels is None else first_labels.append(other_labels),
        array_width=empty_table.array_width,
        is_sparse=empty_table.is_sparse,
        partitions=partitions,
    )


def _find_client(collection: Any) -> Any:
    """Return the fit's client, or else that of the collection's futures, or else Dask's default, or None."""
    if get_dask_client() is not None or "distributed" not in sys.modules:
        return get_dask_client()
    try:
        return next((future.client for future in futures_of(collection)), None) or default_client()
    except ValueError:
        return None


def _split_by_rows(collection: Any) -> list[Any]:
    """Return one delayed chunk with all columns for each row partition."""
    if not hasattr(collection, "chunks"):
        return list(collection.to_delayed())
    array = collection[:, None] if collection.ndim == 1 else collection
    if array.numblocks[1] > 1:
        array = array.rechunk({1: -1})
    return list(array.to_delayed().ravel())


def _compute_chunk(delayed_chunk: Any) -> Any:
    return delayed_chunk.compute(scheduler="sync")


def _wrap_chunk(chunk: Any) -> TableReader:
    if is_pandas_instance(chunk, "DataFrame") and any(
        hasattr(dtype, "fill_value") for dtype in set(chunk.dtypes)
    ):
        return replace(
            open_in_memory(chunk), read_block=lambda names: None
        )  # sparse columns are read as dense ones
    return open_in_memory(chunk.tocsr() if hasattr(type(chunk), "tocsr") else chunk)


def _summarize_chunk(chunk: Any) -> _ChunkSummary:
    table = _wrap_chunk(chunk)
    rows = (
        chunk.iloc if is_pandas_instance(chunk, "DataFrame") or is_pandas_instance(chunk, "Series") else chunk
    )
    return _ChunkSummary(
        row_count=chunk.shape[0],
        rows_checksum=_compute_rows_checksum(chunk, table),
        names_checksum=zlib.crc32(repr(table.names).encode()),
        empty_chunk=rows[:0].copy(),
        row_labels=table.index,
    )


def _compute_rows_checksum(chunk: Any, table: TableReader) -> int:
    """Return a checksum of a sample of columns that depends on the order of the rows."""
    if table.is_sparse:
        return zlib.crc32(np.diff(chunk.tocsr().indptr))
    step = max(1, len(table.names) // _CHECKSUM_COLUMN_COUNT)
    if table.index is None:
        cells = np.asarray(chunk)[:, ::step]
        return zlib.crc32((cells.astype(str) if cells.dtype.hasobject else cells).tobytes())
    columns = (chunk.to_frame() if chunk.ndim == 1 else chunk).iloc[:, ::step]
    # A sum that is computed again may differ in its last digits.
    rounded_columns = columns.select_dtypes("floating").astype("float32")
    exact_columns = columns.select_dtypes(["integer", "bool", "datetime", "string", "category"])
    hashes = (hash_pandas_object(frame).to_numpy().tobytes() for frame in (rounded_columns, exact_columns))
    return zlib.crc32(b"".join(hashes))


def _infer_dtypes(collection: Any, empty_table: TableReader) -> dict[str, pl.DataType]:
    if empty_table.array_width is not None:
        is_numeric = collection.dtype.kind in NUMERIC_KINDS
        array_dtype = select_float_dtype(collection.dtype) if is_numeric else pl.String()
        return dict.fromkeys(empty_table.names, array_dtype)
    metadata = collection._meta.to_frame() if collection.ndim == 1 else collection._meta
    dtype_cache: dict[Any, pl.DataType] = {}
    for index, dtype in enumerate(metadata.dtypes):
        if dtype not in dtype_cache:
            is_object = dtype.kind == "O"
            dtype_cache[dtype] = (
                pl.String() if is_object else convert_to_series("", metadata.iloc[:, index]).dtype
            )
    return {name: dtype_cache[dtype] for name, dtype in zip(empty_table.names, metadata.dtypes, strict=True)}


def _open_chunk(handle: _ChunkHandle, *, is_delayed: bool) -> TableReader:
    """Raise if a recomputed partition has other rows, whose covariates would not match their outcomes."""
    chunk = _compute_chunk(handle.chunk) if is_delayed else handle.chunk
    table = _wrap_chunk(chunk)
    if chunk.shape[0] != handle.row_count or _compute_rows_checksum(chunk, table) != handle.rows_checksum:
        raise InputError(messages.nondeterministic_dask_partition(partition_index=handle.partition_index))
    return table
