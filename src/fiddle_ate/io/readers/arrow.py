"""Arrow data: Feather and IPC files, and the types that polars cannot import directly."""

import json
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
lazy from uuid import UUID

import polars as pl
lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import feather

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.runtime.memory_limits import require_memory_for_cells

_IPC_FILE_MAGIC = b"ARROW1"
_FEATHER_V1_MAGIC = b"FEA1"
_EXTENSION_NAME = b"ARROW:extension:name"
_EXTENSION_METADATA = b"ARROW:extension:metadata"
_UUID_BYTES = 16
_INTERVAL_BRACKETS = {"right": ("(", "]"), "left": ("[", ")"), "both": ("[", "]"), "neither": ("(", ")")}


def open_arrow(path: Path) -> TableReader:
    """Open an IPC file (Feather version 2), a Feather version 1 file or an IPC stream."""
    source = pa.memory_map(str(path))
    magic = source.read_at(len(_IPC_FILE_MAGIC), 0)
    if magic.startswith(_FEATHER_V1_MAGIC):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return wrap_arrow_table(feather.read_table(source))
    if magic != _IPC_FILE_MAGIC:
        return wrap_arrow_table(pa.ipc.open_stream(source).read_all())
    names = deduplicate_names(pa.ipc.open_file(source).schema.names)
    indices = {name: index for index, name in enumerate(names)}

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        ordered_names = sorted(requested_names, key=indices.__getitem__)
        first_column = feather.read_table(source, [indices[ordered_names[0]]])
        require_memory_for_cells(len(first_column), len(ordered_names))
        table = feather.read_table(source, [indices[name] for name in ordered_names])
        return convert_arrow_table(table.rename_columns(ordered_names))[list(requested_names)]

    return TableReader(names, read_columns)


def wrap_arrow_table(table: Any) -> TableReader:
    names = deduplicate_names(table.column_names)
    indices = {name: index for index, name in enumerate(names)}

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        selection = table.select([indices[name] for name in requested_names])
        return convert_arrow_table(selection.rename_columns(list(requested_names)))

    return TableReader(names, read_columns)


def convert_arrow_schema(schema: Any) -> dict[str, pl.DataType]:
    """Return the polars type of each field; `Object` for one that raises only when it is read."""
    dtypes: dict[str, pl.DataType] = {}
    dtype_cache: dict[Any, pl.DataType] = {}
    for field in schema:
        key = (str(field.type), repr(field.metadata))
        if key not in dtype_cache:
            try:
                dtype_cache[key] = convert_arrow_column(field, pa.nulls(0, field.type)).dtype
            except InputError:
                dtype_cache[key] = pl.Object()
        dtypes[field.name] = dtype_cache[key]
    return dtypes


def convert_arrow_table(table: Any) -> pl.DataFrame:
    if all(map(is_plain_number, table.schema)):
        return pl.DataFrame(table)
    return pl.DataFrame(list(map(convert_arrow_column, table.schema, table.columns, strict=True)))


def is_plain_number(field: Any) -> bool:
    is_number = pa.types.is_integer(field.type) or field.type in (pa.float32(), pa.float64())
    return is_number and _EXTENSION_NAME not in (field.metadata or {})


def convert_arrow_column(field: Any, array: Any) -> pl.Series:
    """Convert an Arrow array or chunked array that `field` describes."""
    try:
        return _convert_array(field, array).alias(field.name)
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(
            messages.unsupported_column_type(column=field.name, dtype=str(field.type))
        ) from error


def _convert_array(field: Any, array: Any) -> pl.Series:
    # The extension types of pandas are registered only once pandas has used them.
    metadata = field.metadata or {}
    extension_name = metadata.get(_EXTENSION_NAME, b"").decode()
    parameters = metadata.get(_EXTENSION_METADATA, b"")
    if isinstance(array.type, pa.BaseExtensionType):
        extension_name = array.type.extension_name
        parameters = array.type.__arrow_ext_serialize__() if isinstance(array.type, pa.ExtensionType) else b""
        array = array.cast(array.type.storage_type)
    if extension_name == "pandas.period":
        ordinals = array.fill_null(pd.NaT.value).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(parameters)["freq"])
        return pl.Series(periods.to_timestamp().as_unit("us").to_numpy())
    if extension_name == "pandas.interval":
        opening, closing = _INTERVAL_BRACKETS[json.loads(parameters)["closed"]]
        labels = [cell and f"{opening}{cell['left']}, {cell['right']}{closing}" for cell in array.to_pylist()]
        return pl.Series(labels, dtype=pl.String)
    if array.type == pa.binary(_UUID_BYTES):
        return pl.Series([cell and str(UUID(bytes=cell)) for cell in array.to_pylist()], dtype=pl.String)
    if pa.types.is_timestamp(array.type) and (array.type.tz or "").startswith(("+", "-")):
        array = array.cast(pa.timestamp(array.type.unit, "UTC"))  # polars rejects fixed offsets
    if pa.types.is_decimal256(array.type):
        array = array.cast(pa.float64())
    if pa.types.is_nested(array.type) or pa.types.is_interval(array.type):
        raise pa.ArrowNotImplementedError(str(array.type))
    return pl.Series(array)
