"""Match a per-row argument (a role column, `keep` or `by`) to the rows of the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
lazy import pandas as pd

from fiddle_ate.data.sample import RowLabels
from fiddle_ate.errors import InputError
from fiddle_ate.io.readers.in_memory import convert_to_series, is_pandas_instance
from fiddle_ate.messages import data_roles as messages
from fiddle_ate.messages.data import abbreviate_names

MAX_LISTED_INDEX_LABELS = 3


def encode_index(index: Any) -> RowLabels:
    """Copy a pandas index into plain arrays, which a fit can store and save."""
    names = tuple(None if name is None else str(name) for name in index.names)
    if index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))):
        return RowLabels(len(index), names)
    values, dtypes = zip(
        *(_encode_level(index.get_level_values(level)) for level in range(index.nlevels)), strict=True
    )
    return RowLabels(len(index), names, values, dtypes)


def _encode_level(level: Any) -> tuple[np.ndarray, str]:
    """Return the labels as numbers or text, and the pandas dtype that restores them."""
    if level.dtype == "category" or level.dtype == object:
        level = pd.Index(np.asarray(level)).infer_objects()
    if isinstance(level, pd.DatetimeIndex | pd.TimedeltaIndex):
        return level.asi8.copy(), str(level.dtype)
    values = np.array(level)
    if values.dtype.kind in "biuf":
        return values, str(values.dtype)
    return values.astype(str), str(level.dtype) if isinstance(level, pd.PeriodIndex) else "str"


def decode_index(labels: RowLabels) -> Any:
    """Return the pandas index that `encode_index` copied. Labels of an unusual type are restored as text."""
    levels = [
        pd.Index(values).astype(dtype) for values, dtype in zip(labels.values, labels.dtypes, strict=True)
    ]
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=labels.names)
    return (levels[0] if levels else pd.RangeIndex(labels.row_count)).rename(labels.names[0])


def infer_row_labels(data_index: Any, arguments: Sequence[Any], row_count: int) -> RowLabels | None:
    """Return the labels of the input rows: the index of the data, or else one that several Series share."""
    if data_index is not None:
        return encode_index(data_index)
    indexes = [
        values.index
        for values in arguments
        if is_pandas_instance(values, "Series") and len(values) == row_count
    ]
    if not indexes:
        return None
    is_shared = len(indexes) > 1 and all(index.equals(indexes[0]) for index in indexes)
    sorted_indexes = [index for index in indexes if index.is_monotonic_increasing]
    return next(map(encode_index, indexes if is_shared else sorted_indexes), None)


def align_rows(parameter: str, name: str, values: Any, labels: RowLabels | None, row_count: int) -> pl.Series:
    """Return `values` as a column `name` in the order of the data.

    A pandas Series is matched by its index; any other sequence by position.
    """
    if is_pandas_instance(values, "Series"):
        values = _reindex_series(parameter, values, labels)
    column = convert_to_series(name, values)
    if len(column) != row_count:
        raise InputError(
            messages.per_row_length_mismatch(
                parameter=parameter, value_count=len(column), row_count=row_count
            )
        )
    return column


def _reindex_series(parameter: str, series: Any, labels: RowLabels | None) -> Any:
    if labels is None:
        if not series.index.is_monotonic_increasing:
            raise InputError(messages.series_index_unsorted(parameter=parameter))
        return series
    if not labels.is_known:
        raise InputError(messages.data_index_not_saved(parameter=parameter))
    data_index = decode_index(labels)
    series_index = decode_index(encode_index(series.index))
    if series_index.equals(data_index):
        return series
    if series_index.nlevels != data_index.nlevels:
        raise InputError(messages.series_index_level_count_differs(parameter=parameter))
    if not series_index.is_unique:
        raise InputError(messages.series_index_not_unique(parameter=parameter))
    if not data_index.is_unique and len(series_index) == len(data_index):
        raise InputError(messages.data_index_not_unique(parameter=parameter))
    row_indices = series_index.get_indexer(data_index)
    if (row_indices < 0).any():
        absent_labels = abbreviate_names(data_index[row_indices < 0], MAX_LISTED_INDEX_LABELS)
        raise InputError(messages.series_index_lacks_labels(parameter=parameter, labels=absent_labels))
    return series.iloc[row_indices]
