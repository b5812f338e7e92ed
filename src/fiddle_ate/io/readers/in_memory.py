"""Tables and arrays that are already in memory."""

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow as pa
lazy from scipy.sparse import csr_array

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.readers.arrow import convert_arrow_column, wrap_arrow_table
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.matrix.source import BLOCK_CELLS, Block
from fiddle_ate.messages import io_columns as column_messages
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.runtime.memory_limits import require_memory, require_memory_for_cells

NUMERIC_KINDS = "biuf"
MATRIX_NDIM = 2

_FLOAT64_BYTES = 8


def is_pandas_instance(value: Any, class_name: str) -> bool:
    """Return whether `value` is an instance of the pandas class `class_name`, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], class_name))


def _is_pandas_array(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].api.extensions.ExtensionArray)


def unwrap_narwhals(value: Any) -> Any:
    """Return the native frame or series of a narwhals object, and any other value unchanged."""
    is_narwhals = type(value).__module__.partition(".")[0] == "narwhals"
    return value.to_native() if is_narwhals else value


def open_in_memory(data: Any) -> TableReader:
    """Open an object in memory as a table, without copying it.

    Parameters
    ----------
    data
        A pandas, polars, Arrow or narwhals table, a mapping of columns, or a dense or sparse array of
        shape (n, p).
    """
    data = unwrap_narwhals(data)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return _wrap_polars_frame(data)
    if is_pandas_instance(data, "DataFrame") or is_pandas_instance(data, "Series"):
        return _wrap_pandas_frame(data.to_frame() if data.ndim == 1 else data)
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        return wrap_sparse_matrix(data)
    if isinstance(data, Mapping):
        return wrap_columns(data)
    if hasattr(data, "column_names") and hasattr(data, "__arrow_c_stream__"):
        return wrap_arrow_table(data)
    if hasattr(data, "__array__") or isinstance(data, list | tuple):
        return wrap_array(data)
    if hasattr(data, "__arrow_c_stream__"):
        return wrap_arrow_table(pa.table(data))
    raise InputError(messages.unsupported_data_type(type_name=type(data).__name__))


def convert_to_series(name: str, values: Any) -> pl.Series:
    """Convert a column of any library. Cells of mixed types become text, to be parsed as in a file.

    Parameters
    ----------
    name
        The name of the result.
    values
        A series, array or sequence, shape (n,).
    """
    values = unwrap_narwhals(values)
    if isinstance(values, pl.Series):
        return _unwrap_extension(values.alias(name))
    if (
        is_pandas_instance(values, "Series")
        or is_pandas_instance(values, "Index")
        or _is_pandas_array(values)
    ):
        return _convert_pandas_series(name, sys.modules["pandas"].Series(values))
    if hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__"):
        chunks = pa.chunked_array([pa.array(values)] if hasattr(values, "__arrow_c_array__") else values)
        return convert_arrow_column(pa.field(name, chunks.type), chunks)
    if np.ma.is_masked(values) and values.ndim == 1:
        return (
            convert_to_series(name, values.data)
            .to_frame()
            .select(pl.when(pl.Series(~values.mask)).then(pl.first()))
            .to_series()
        )
    array = _fill_masked(values) if hasattr(values, "__array__") else np.array(values, object)
    if array.ndim != 1 or array.dtype.kind in "cV":
        raise InputError(
            column_messages.invalid_column_shape(column=name, shape=array.shape, dtype=str(array.dtype))
        )
    if array.dtype.kind == "O":
        return convert_objects(name, array.tolist())
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")
    return pl.Series(name, _convert_to_native_dtype(array))


def _unwrap_extension(series: pl.Series) -> pl.Series:
    """Convert an Arrow extension type, which polars carries but cannot compute with."""
    if not isinstance(series.dtype, pl.BaseExtension):
        return series
    table = pa.table(series.to_frame())
    return convert_arrow_column(table.field(0), table.column(0))


def convert_objects(name: str, cells: list[Any]) -> pl.Series:
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    cells = [None if isinstance(cell, float) and cell != cell else cell for cell in cells]
    cell_types = set(map(type, cells)) - {type(None)}
    try:
        if cell_types == {int, float}:
            return pl.Series(name, cells, pl.Float64, strict=False)
        if len(cell_types) <= 1 and (typed_series := pl.Series(name, cells)).dtype != pl.Object:
            return typed_series
    except TypeError, OverflowError, ValueError, pl.exceptions.PolarsError:
        pass
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def _convert_pandas_series(name: str, series: Any) -> pl.Series:
    if series.dtype == "category":
        levels = convert_to_series(name, series.cat.categories)
        is_ordered = series.cat.ordered or series.cat.categories.dtype.name.startswith("interval")
        codes = pl.Series(series.cat.codes.to_numpy()).replace(-1, None)
        if not levels.dtype.is_numeric():
            levels = pl.Series(name, [str(level) for level in levels], pl.String)
        text = (
            levels.cast(pl.String).str.strip_suffix(".0")
            if levels.dtype.is_float()
            else levels.cast(pl.String)
        )
        dtype = pl.Enum(text.unique(maintain_order=True)) if is_ordered else pl.Categorical
        return text.gather(codes).cast(dtype)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return convert_to_series(name, series.to_numpy())
    if series.dtype.name.startswith("period"):
        return convert_to_series(name, series.dt.to_timestamp())
    if series.dtype.name.startswith("interval"):
        return convert_objects(name, series.astype(str).astype(object).where(series.notna(), None).tolist())
    if hasattr(series, "sparse"):
        return convert_to_series(name, series.sparse.to_dense())
    if series.dtype.kind == "M" or hasattr(series.dtype, "pyarrow_dtype"):
        return convert_to_series(name, pa.array(series))
    if series.dtype.kind == "O" and not series.dtype.name.startswith(("str", "large_string")):
        return convert_objects(name, series.astype(object).where(series.notna(), None).tolist())
    return pl.Series(name, series)


def _convert_to_native_dtype(array: np.ndarray) -> np.ndarray:
    """Convert to a float width and byte order that the kernels and polars support."""
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        return array.astype(np.float32 if array.dtype.type is np.float16 else np.float64)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def select_float_dtype(dtype: np.dtype) -> pl.DataType:
    """Return Float32 if it represents every value of the numeric `dtype`, and otherwise Float64."""
    return pl.Float32() if np.can_cast(dtype, np.float32) else pl.Float64()


def _fill_masked(values: Any) -> np.ndarray:
    if np.ma.is_masked(values):
        return values.astype(float if values.dtype.kind in NUMERIC_KINDS else object).filled(np.nan)
    return np.asarray(values)


def wrap_columns(columns: Mapping[Any, Any]) -> TableReader:
    names = deduplicate_names(columns)
    values_by_name = dict(zip(names, columns.values(), strict=True))

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        first, *other_series = (convert_to_series(name, values_by_name[name]) for name in requested_names)
        for other in other_series:
            if len(other) != len(first):
                raise InputError(
                    column_messages.unequal_column_lengths(
                        column=other.name,
                        row_count=len(other),
                        first_column=first.name,
                        expected_count=len(first),
                    )
                )
        return pl.DataFrame([first, *other_series])

    return TableReader(names, read_columns)


def _wrap_polars_frame(frame: pl.DataFrame | pl.LazyFrame) -> TableReader:
    header = frame.collect_schema().names()
    stored_names = dict(zip(deduplicate_names(header), header, strict=True))

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        columns = [stored_names[name] for name in requested_names]
        if isinstance(frame, pl.LazyFrame):
            selection = frame.select(pl.selectors.by_name(columns)).collect()[columns]
        else:
            selection = frame[columns]
        selection.columns = list(requested_names)
        if any(isinstance(dtype, pl.BaseExtension) for dtype in selection.dtypes):
            return pl.DataFrame([_unwrap_extension(column) for column in selection])
        return selection

    return TableReader(tuple(stored_names), read_columns)


def _wrap_pandas_frame(frame: Any) -> TableReader:
    names = deduplicate_names(" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame)
    index_by_name = {name: index for index, name in enumerate(names)}
    dtypes = frame.dtypes.tolist()

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        return pl.DataFrame(
            [convert_to_series(name, frame.iloc[:, index_by_name[name]]) for name in requested_names]
        )

    def read_block(requested_names: Sequence[str]) -> Block | None:
        indices = [index_by_name[name] for name in requested_names]
        requested_dtypes = {dtypes[index] for index in indices}
        if all(
            hasattr(dtype, "subtype") and getattr(dtype, "fill_value", 1) == 0 for dtype in requested_dtypes
        ):
            return wrap_sparse_matrix(frame.iloc[:, indices].sparse.to_coo()).read_block(
                _generate_names(len(indices))
            )
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in requested_dtypes):
            return None
        require_memory(
            _FLOAT64_BYTES * len(frame) * len(indices),
            messages.frame_conversion_task(column_count=len(indices)),
        )
        return Block(_convert_to_native_dtype(frame.iloc[:, _compress_indices(indices)].to_numpy()))

    return TableReader(names, read_columns, read_block, index=frame.index)


def _generate_names(column_count: int) -> tuple[str, ...]:
    return tuple([f"x{index}" for index in range(column_count)])


def _compress_indices(indices: list[int]) -> slice | list[int]:
    """Return consecutive indices as a slice, which selects a view and not a copy."""
    index_range = range(indices[0], indices[0] + len(indices))
    return slice(index_range.start, index_range.stop) if indices == list(index_range) else indices


def _find_indices(requested_names: Sequence[str], names: Sequence[str]) -> slice | list[int]:
    return (
        slice(None)
        if tuple(requested_names) == names
        else _compress_indices(parse_column_indices(requested_names))
    )


def wrap_array(values: Any) -> TableReader:
    array = _fill_masked(values) if hasattr(values, "__array__") else np.array(values, object)
    if array.dtype.names:
        return wrap_columns({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, MATRIX_NDIM):
        raise InputError(messages.invalid_array_shape(shape=array.shape))
    array = array[:, None] if array.ndim == 1 else array
    names = _generate_names(array.shape[1])
    is_numeric = array.dtype.kind in NUMERIC_KINDS

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        require_memory_for_cells(len(array), len(requested_names))
        return pl.DataFrame([convert_to_series(name, array[:, int(name[1:])]) for name in requested_names])

    def read_block(requested_names: Sequence[str]) -> Block | None:
        indices = _find_indices(requested_names, names)
        is_within_copy_limit = isinstance(indices, slice) or len(array) * len(indices) <= BLOCK_CELLS
        return Block(array[:, indices]) if is_numeric and is_within_copy_limit else None

    return TableReader(
        names, read_columns, read_block, array_width=len(names), array=array if is_numeric else None
    )


def wrap_sparse_matrix(values: Any) -> TableReader:
    if values.ndim != MATRIX_NDIM or values.dtype.kind not in NUMERIC_KINDS:
        raise InputError(messages.invalid_sparse_matrix(shape=values.shape, dtype=str(values.dtype)))
    matrix = csr_array(values)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    names = _generate_names(matrix.shape[1])

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        require_memory_for_cells(matrix.shape[0], len(requested_names))
        columns = matrix[:, parse_column_indices(requested_names)].toarray()
        return pl.DataFrame(
            [convert_to_series(name, column) for name, column in zip(requested_names, columns.T, strict=True)]
        )

    def read_block(requested_names: Sequence[str]) -> Block:
        selection = (
            matrix
            if len(requested_names) == len(names) and tuple(requested_names) == names
            else matrix[:, _find_indices(requested_names, names)]
        )
        return Block(np.empty((matrix.shape[0], 0), np.float32), selection)

    return TableReader(names, read_columns, read_block, array_width=len(names), is_sparse=True)


def parse_column_indices(names: Sequence[str]) -> list[int]:
    """Return the column indices of the generated `names` x0, x1, ... of an array."""
    return [int(name[1:]) for name in names]
