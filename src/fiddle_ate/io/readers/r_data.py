"""R data frames in .rds and .RData files."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy import rdata

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.parsing.dates import MICROSECONDS_PER_DAY
from fiddle_ate.io.readers.header import resolve_sheet, select_sheet
from fiddle_ate.io.readers.in_memory import convert_to_series
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.options.fitting import ReadOptions

_SUPPORTED_R_CLASSES = ("factor", "Date", "POSIXct", "difftime", "integer64")
_MICROSECONDS_PER_UNIT = {
    "secs": 1e6,
    "mins": 60e6,
    "hours": 3600e6,
    "days": MICROSECONDS_PER_DAY,
    "weeks": 7 * MICROSECONDS_PER_DAY,
}
_INTEGER64_MISSING = np.iinfo(np.int64).min


class _ClassedVector(NamedTuple):
    """An R vector of one of `_SUPPORTED_R_CLASSES`, with its attributes."""

    value: Any
    attributes: Mapping[str, Any]

    def inherits(self, class_name: str) -> bool:
        return class_name in list(self.attributes["class"])


def open_r_data(path: Path, read_options: ReadOptions, required_names: Sequence[str]) -> TableReader:
    """Open the data frame with `required_names`. Other objects and unused columns are not converted."""
    is_single_object = path.suffix.lower() == ".rds"
    parsed = rdata.parser.parse_file(path, extension=".rds" if is_single_object else ".rda")

    def convert_node(node: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):  # rdata warns of every class without a constructor
            return rdata.conversion.convert(
                node,
                constructor_dict=dict.fromkeys(_SUPPORTED_R_CLASSES, _ClassedVector),
                default_encoding=read_options.encoding or parsed.extra.encoding or "utf-8",
            )

    def get_attribute(node: Any, name: str) -> Any:
        attribute = _unpack_pair_list(node.attributes, convert_node).get(name)
        return () if attribute is None else convert_node(attribute)

    objects = (
        {path.stem: parsed.object} if is_single_object else _unpack_pair_list(parsed.object, convert_node)
    )
    headers = {
        name: deduplicate_names(get_attribute(node, "names"))
        for name, node in objects.items()
        if "data.frame" in list(get_attribute(node, "class"))
    }
    if not headers:
        raise InputError(messages.r_file_without_data_frame(file_name=path.name))
    if read_options.sheet is None:
        frame_name = select_sheet(headers, required_names)
    else:
        frame_name = resolve_sheet(list(headers), read_options.sheet)
    columns = dict(zip(headers[frame_name], objects[frame_name].value, strict=True))
    labels = {
        name: dict(zip(codes.values.tolist(), codes.coords[codes.dims[0]].values.tolist(), strict=True))
        for name, node in columns.items()
        if hasattr(codes := get_attribute(node, "labels"), "coords")  # a named vector, as in haven
    }

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        return pl.DataFrame([_convert_column(name, convert_node(columns[name])) for name in requested_names])

    return TableReader(tuple(columns), read_columns, value_labels=labels)


def _unpack_pair_list(node: Any, convert_node: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the unconverted elements of an R pairlist by name."""
    elements = {}
    while node is not None and node.info.type is rdata.parser.RObjectType.LIST:
        head, tail = node.value
        elements[str(convert_node(node.tag))] = head
        node = tail
    return elements


def _convert_column(name: str, column: Any) -> pl.Series:
    if not isinstance(column, _ClassedVector):
        is_matrix_column = getattr(column, "shape", ())[1:] == (1,)  # the result of scale()
        series = convert_to_series(name, column[:, 0] if is_matrix_column else column)
        return series.fill_nan(None) if series.dtype.is_float() else series
    if column.inherits("integer64"):
        return pl.Series(name, np.asarray(column.value).view(np.int64)).replace(_INTEGER64_MISSING, None)
    values = _convert_column(name, column.value)
    if column.inherits("factor"):
        levels = convert_to_series(name, column.attributes["levels"]).cast(pl.String)
        dtype = pl.Enum(levels.drop_nulls().unique(maintain_order=True))
        return levels.gather(values.cast(pl.Int64) - 1).cast(dtype)
    if column.inherits("difftime"):
        return _count_microseconds(values, column.attributes["units"][0]).cast(pl.Duration("us"))
    unit = "days" if column.inherits("Date") else "secs"
    return _count_microseconds(values, unit).cast(pl.Datetime("us"))


def _count_microseconds(values: pl.Series, unit: str) -> pl.Series:
    return (values.cast(pl.Float64) * _MICROSECONDS_PER_UNIT[unit]).round().cast(pl.Int64, strict=False)
