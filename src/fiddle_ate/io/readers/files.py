"""Selecting the reader of a file, and converting its exceptions to `InputError`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import polars as pl
lazy from scipy.sparse import load_npz

from fiddle_ate.errors import InputError
from fiddle_ate.io.readers import stata_sas_spss as statistical
from fiddle_ate.io.readers.arrow import open_arrow
from fiddle_ate.io.readers.compression import read_decompressed
from fiddle_ate.io.readers.delimited import open_delimited
from fiddle_ate.io.readers.excel import open_workbook
from fiddle_ate.io.readers.in_memory import MATRIX_NDIM, wrap_array, wrap_columns, wrap_sparse_matrix
from fiddle_ate.io.readers.json_lines import open_json_lines
from fiddle_ate.io.readers.memory_mapped import open_npy
from fiddle_ate.io.readers.parquet import open_parquet
from fiddle_ate.io.readers.r_data import open_r_data
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.options.fitting import ReadOptions

_UNSUPPORTED_SUFFIXES = {".pkl", ".pickle", ".json", ".mat", ".h5", ".hdf5", ".h5ad"}
_JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}


def open_file(
    name: str | os.PathLike[str], read_options: ReadOptions, required_names: Sequence[str]
) -> TableReader:
    path = Path(os.path.expanduser(name))
    with _translate_errors(path):
        if not path.exists():
            raise InputError(
                messages.data_file_not_found(path=str(name), similar_name=_find_similar_name(path))
            )
        if path.is_file() and not path.stat().st_size:
            raise InputError(messages.empty_data_file())
        table = _open_by_suffix(path, read_options, required_names)
    return replace(table, read_columns=_translate_errors(path)(table.read_columns))


def _find_similar_name(path: Path) -> str | None:
    sibling_names = os.listdir(path.parent) if path.parent.is_dir() else []
    return next(iter(get_close_matches(path.name, sibling_names, n=1)), None)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Catch every exception, since the libraries raise built-in types for a corrupt file too."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if isinstance(error, UnicodeError) or "encoding" in cause or "character set" in cause:
            raise InputError(messages.undecodable_data_file(path=str(path), cause=cause)) from error
        raise InputError(messages.unreadable_data_file(path=str(path), cause=cause)) from error


def _open_by_suffix(path: Path, read_options: ReadOptions, required_names: Sequence[str]) -> TableReader:
    match ".parquet" if path.is_dir() else path.suffix.lower():
        case ".parquet" | ".pq":
            return open_parquet(path)
        case ".feather" | ".arrow" | ".arrows" | ".ipc":
            return open_arrow(path)
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return open_workbook(path, read_options, required_names)
        case ".rds" | ".rda" | ".rdata":
            return open_r_data(path, read_options, required_names)
        case ".npy":
            return open_npy(path)
        case ".npz":
            return _open_npz(path)
        case suffix if suffix in statistical.READERS:
            return statistical.open_statistical(path, read_options, required_names)
        case suffix if suffix in _UNSUPPORTED_SUFFIXES:
            raise InputError(messages.unsupported_data_format(suffix=suffix))
    if _JSON_LINES_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        return open_json_lines(read_decompressed(path), read_options)
    return open_delimited(read_decompressed(path), read_options, required_names)


def _open_npz(path: Path) -> TableReader:
    """Open a scipy.sparse matrix, or named arrays, of which a 2-D `x` gives the columns x0, x1, ..."""
    with np.load(path) as arrays:
        if {"format", "shape", "data"} <= set(arrays):
            return wrap_sparse_matrix(load_npz(path))
        if len(arrays) == 1:
            return wrap_array(*arrays.values())
        columns: dict[str, np.ndarray] = {}
        for name, array in arrays.items():
            if array.ndim == MATRIX_NDIM:
                columns |= {f"{name}{index}": column for index, column in enumerate(array.T)}
            else:
                columns[name] = array
    return wrap_columns(columns)
