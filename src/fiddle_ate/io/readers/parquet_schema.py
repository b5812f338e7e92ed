"""A common schema for the Parquet files of a directory.

`pyarrow.unify_schemas` is not used: it rejects the whole directory for a conflict in an unused column, names
no file, and merges neither dictionaries with strings nor dates with timestamps.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.formatting import format_list

_MAX_LISTED_COLUMNS = 5

type ColumnTypes = dict[str, pl.DataType]


class UnifiedSchema(NamedTuple):
    dtypes: ColumnTypes
    conflicts: dict[str, Message]  # the error to raise on reading each column that has no common type


def unify_schemas(dtypes_by_path: Mapping[str, ColumnTypes]) -> UnifiedSchema:
    """Return a common type for each column. Files may differ in column order and in the width of a type.

    Files with the same schema must share one dictionary, so that it is compared only once.
    """
    first_paths = {id(dtypes): path for path, dtypes in reversed(list(dtypes_by_path.items()))}
    [(most_common_id, _)] = Counter(map(id, dtypes_by_path.values())).most_common(1)
    reference_path = first_paths[most_common_id]
    reference_dtypes = dtypes_by_path[reference_path]
    common_dtypes = reference_dtypes
    conflicts: dict[str, Message] = {}
    for path in first_paths.values():
        dtypes = dtypes_by_path[path]
        absent_names = [name for name in reference_dtypes if name not in dtypes]
        extra_names = [name for name in dtypes if name not in reference_dtypes]
        if absent_names or extra_names:
            message = messages.parquet_columns_differ(
                path=path,
                reference_path=reference_path,
                absent_columns=format_list(absent_names, _MAX_LISTED_COLUMNS),
                extra_columns=format_list(extra_names, _MAX_LISTED_COLUMNS),
            )
            conflicts |= dict.fromkeys([*absent_names, *extra_names], message)
        promoted_dtypes = {}
        for name, dtype in dtypes.items():
            if name not in common_dtypes:
                promoted_dtypes[name] = dtype
            elif dtype == common_dtypes[name]:
                continue
            elif (promoted_dtype := _promote_dtypes(common_dtypes[name], dtype)) is not None:
                promoted_dtypes[name] = promoted_dtype
            else:
                conflicts[name] = messages.parquet_types_differ(
                    path=path, column=name, dtype=str(dtype), expected_dtype=str(common_dtypes[name])
                )
        if promoted_dtypes:
            common_dtypes = common_dtypes | promoted_dtypes
    return UnifiedSchema(dtypes=common_dtypes, conflicts=conflicts)


def _promote_dtypes(*dtypes: pl.DataType) -> pl.DataType | None:
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes):
        return pl.String()
    time_zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    are_dates = all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes) and len(time_zones) == 1
    if pl.Object not in dtypes and (
        pl.Null in dtypes or are_dates or all(dtype.is_numeric() for dtype in dtypes)
    ):
        frames = [pl.DataFrame(schema={"value": dtype}) for dtype in dtypes]
        return pl.concat(frames, how="vertical_relaxed").schema["value"]
    return None
