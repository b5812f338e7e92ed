"""Parquet files and directories, in partitions of whole row groups. Every error names its file.

`pyarrow.dataset` is not used for Hive partitioning, because importing it imports pandas.
"""

import os
import re
import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.partitions import Partitions
from fiddle_ate.io.readers.arrow import convert_arrow_schema, convert_arrow_table, is_plain_number
from fiddle_ate.io.readers.parquet_schema import ColumnTypes, unify_schemas
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.matrix.source import Block, batch_by_size
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.runtime.streaming_config import get_streaming_config
from fiddle_ate.runtime.workers import get_dask_client

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # the row labels of pandas and Dask
_HIDDEN_NAME = re.compile(r"\.|_[^=]*$")  # as in Spark
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_SCHEMA_CACHE_SIZE = 8
# The footer of a wide file is slow to parse for each partition, and all footers together are too large.
_FOOTER_CACHE_SIZE = 2
_FOOTER_LOCK = threading.Lock()


class _FileVersion(NamedTuple):
    byte_count: int
    modified_nanoseconds: int


@dataclass(frozen=True, eq=False, kw_only=True)
class _Partition:
    path: str
    version: _FileVersion
    hive_keys: dict[str, str | None]  # the columns given by directories named column=value
    row_groups: range
    row_count: int
    casts: tuple[tuple[str, pl.DataType], ...] = ()  # the columns that other files store in a wider type


class _FileMetadata(NamedTuple):
    path: str
    dtypes: ColumnTypes
    partitions: list[_Partition]  # at least one


class _SchemaCache:
    """Converts Arrow schemas, and returns the same dictionary for equal recent ones."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Any, ColumnTypes]] = deque(maxlen=_SCHEMA_CACHE_SIZE)

    def convert_schema(self, schema: Any, hive_names: list[str]) -> ColumnTypes:
        key = (schema.remove_metadata(), [field.metadata for field in schema], hive_names)
        for cached_key, cached_dtypes in self._entries:
            if cached_key == key:
                return cached_dtypes
        stored_dtypes = convert_arrow_schema(schema)
        dtypes = {name: dtype for name, dtype in stored_dtypes.items() if not _UNNAMED_INDEX.fullmatch(name)}
        dtypes |= dict.fromkeys(hive_names, pl.String())
        self._entries.appendleft((key, dtypes))
        return dtypes


def open_parquet(path: Path) -> TableReader:
    """Read the footer of a file, or of every file in a directory."""
    file_paths = _list_files(path) if path.is_dir() else [path]
    if not file_paths:
        raise InputError(messages.empty_parquet_directory(path=str(path)))
    schema_cache = _SchemaCache()
    files = [_read_metadata(file_path, path, schema_cache) for file_path in file_paths]
    schema = unify_schemas({file.path: file.dtypes for file in files})
    handles = []
    for file in files:
        casts = () if file.dtypes is schema.dtypes else tuple(schema.dtypes.items() - file.dtypes.items())
        handles += [replace(partition, casts=casts) for partition in file.partitions]
    stored_names = dict(zip(deduplicate_names(schema.dtypes), schema.dtypes, strict=True))
    partitions = Partitions(
        handles=handles,
        row_counts=[partition.row_count for partition in handles],
        open_partition=partial(_open_partition, stored_names, schema.conflicts),
        dtypes={name: schema.dtypes[stored_name] for name, stored_name in stored_names.items()},
        client=get_dask_client(),
        is_columnar=True,
    )
    weakref.finalize(partitions, _read_footer.cache_clear)
    return TableReader(tuple(stored_names), partitions.read_columns, partitions=partitions)


def _list_files(directory: Path) -> list[Path]:
    """List the data files recursively in natural order, in which part.2 precedes part.10."""
    if (directory / "_delta_log").exists():
        raise InputError(messages.delta_table_unsupported(path=str(directory)))
    entries = [entry for entry in directory.iterdir() if not _HIDDEN_NAME.match(entry.name)]
    entries.sort(key=_build_sort_key)
    return [file for entry in entries for file in (_list_files(entry) if entry.is_dir() else [entry])]


def _build_sort_key(path: Path) -> list[int | str]:
    return [int(token) if token.isdecimal() else token for token in re.split(r"(\d+)", path.name)]


@contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except FileNotFoundError as error:
        raise InputError(messages.parquet_file_not_found(path=path)) from error
    except (OSError, KeyError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(messages.unreadable_parquet_file(path=path, cause=cause)) from error


def _get_version(path: str) -> _FileVersion:
    status = os.stat(path)
    return _FileVersion(byte_count=status.st_size, modified_nanoseconds=status.st_mtime_ns)


@lru_cache(maxsize=_FOOTER_CACHE_SIZE)
def _read_footer(path: str, version: _FileVersion) -> Any:
    """Parse the footer. `version` is part of the cache key only."""
    return pq.read_metadata(path)


def _parse_hive_keys(relative_path: Path) -> dict[str, str | None]:
    assignments = (unquote(name).partition("=") for name in relative_path.parent.parts if "=" in name)
    return {key: None if value == _HIVE_NULL else value for key, _, value in assignments}


def _read_metadata(file_path: Path, root: Path, schema_cache: _SchemaCache) -> _FileMetadata:
    path = os.path.abspath(file_path)
    with _translate_errors(path):
        version = _get_version(path)
        footer = _read_footer(path, version)
        schema = footer.schema.to_arrow_schema()
        path_keys = _parse_hive_keys(file_path.relative_to(root))
        hive_keys = {key: value for key, value in path_keys.items() if key not in schema.names}
        dtypes = schema_cache.convert_schema(schema, list(hive_keys))
    row_counts = [footer.row_group(index).num_rows for index in range(footer.num_row_groups)]
    cell_counts = [row_count * len(schema) for row_count in row_counts]
    batches = batch_by_size(cell_counts, get_streaming_config().parquet_partition_cells) or [slice(0, 0)]
    partitions = [
        _Partition(
            path=path,
            version=version,
            hive_keys=hive_keys,
            row_groups=range(batch.start, batch.stop),
            row_count=sum(row_counts[batch]),
        )
        for batch in batches
    ]
    return _FileMetadata(path=path, dtypes=dtypes, partitions=partitions)


def _open_partition(
    stored_names: Mapping[str, str], conflicts: Mapping[str, Message], partition: _Partition
) -> TableReader:
    path = partition.path
    with _translate_errors(path), _FOOTER_LOCK:
        if _get_version(path) != partition.version:
            raise InputError(messages.parquet_file_modified(path=path))
        footer = _read_footer(path, partition.version)
        file = pq.ParquetFile(path, metadata=footer, pre_buffer=False, page_checksum_verification=True)
        schema = file.schema_arrow

    def resolve_columns(requested_names: Sequence[str]) -> list[str]:
        columns = [stored_names[name] for name in requested_names]
        if conflict := next(filter(None, map(conflicts.get, columns)), None):
            raise InputError(conflict)
        return columns

    def read_row_groups(columns: list[str]) -> Any:
        table = file.read_row_groups(partition.row_groups, columns, use_threads=False).select(columns)
        if columns and len(table) != partition.row_count:
            cause = messages.parquet_row_count_mismatch(
                row_count=len(table), expected_count=partition.row_count
            )
            raise InputError(messages.unreadable_parquet_file(path=path, cause=cause))
        return table

    @_translate_errors(path)
    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        columns = resolve_columns(requested_names)
        key_columns = [
            pl.repeat(partition.hive_keys[key], partition.row_count, dtype=pl.String, eager=True).alias(key)
            for key in partition.hive_keys.keys() & columns
        ]
        if file_columns := [column for column in columns if column not in partition.hive_keys]:
            frame = convert_arrow_table(read_row_groups(file_columns)).hstack(key_columns)
        else:
            frame = pl.DataFrame(key_columns)
        casts = [frame[column].cast(dtype) for column, dtype in partition.casts if column in frame]
        frame = (frame.with_columns(casts) if casts else frame)[columns]
        frame.columns = list(requested_names)
        return frame

    @_translate_errors(path)
    def read_block(requested_names: Sequence[str]) -> Block | None:
        columns = resolve_columns(requested_names)
        if not partition.hive_keys.keys().isdisjoint(columns):
            return None
        if not all(is_plain_number(schema.field(column)) for column in columns):
            return None
        [batch] = read_row_groups(columns).combine_chunks().to_batches()
        return Block(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())

    return TableReader(tuple(stored_names), read_columns, read_block)
