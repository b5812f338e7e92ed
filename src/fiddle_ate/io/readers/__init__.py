"""One reader for each type of file or object, and the function that selects among them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fiddle_ate.io.readers.dask_collections import is_dask_collection, open_dask_collection
from fiddle_ate.io.readers.files import open_file
from fiddle_ate.io.readers.in_memory import open_in_memory, unwrap_narwhals
from fiddle_ate.io.readers.memory_mapped import open_memory_map
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.options.fitting import ReadOptions


def open_table(data: Any, read_options: ReadOptions, required_names: Sequence[str] = ()) -> TableReader:
    """Open a file or an object as a table whose columns are read on demand.

    Parameters
    ----------
    data
        A path, a table or array in memory, or a Dask collection.
    read_options
        The sheet, separator, decimal mark and encoding, where they are not to be inferred.
    required_names
        Column names that identify the header and the sheet of a file.

    Raises
    ------
    InputError
        If `data` are malformed or of an unsupported type.
    """
    data = unwrap_narwhals(data)
    if isinstance(data, str | os.PathLike):
        table = open_file(data, read_options, required_names)
    elif is_dask_collection(data):
        table = open_dask_collection(data)
    elif isinstance(data, np.memmap):
        table = open_memory_map(lambda: data)
    else:
        table = open_in_memory(data)
    if read_options.decimal:
        return replace(table, parse_context=replace(table.parse_context, decimal=read_options.decimal))
    return table
