"""Excel and OpenDocument workbooks."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
lazy import fastexcel

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.parsing.columns import mask_na_values
from fiddle_ate.io.parsing.dates import MICROSECONDS_PER_DAY
from fiddle_ate.io.parsing.durations import SECONDS_PER_DAY
from fiddle_ate.io.parsing.numbers import find_measurement_marks, find_required_marks
from fiddle_ate.io.readers.header import (
    MAX_HEADER_ROWS,
    find_header_index,
    is_data_row,
    is_units_row,
    resolve_sheet,
    select_sheet,
)
from fiddle_ate.io.table_reader import ASSUMED_DECIMAL_POINT, ParseContext, TableReader
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.formatting import format_list
from fiddle_ate.options.fitting import ReadOptions

# Formats such as h:mm and mm:ss are date formats to the library. Serial numbers that all lie below this
# limit (September 1902) are durations whatever their format.
_MAX_DURATION_SERIAL = 1000

# These loggers report chart sheets and empty columns, which need no action from the user.
for _logger_name in ("calamine", "fastexcel"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


class _HeaderLocation(NamedTuple):
    sheet_name: str
    header_index: int
    first_rows: list[tuple[str | None, ...]]


def open_workbook(path: Path, read_options: ReadOptions, required_names: Sequence[str]) -> TableReader:
    workbook = fastexcel.read_excel(path)
    sheet_name, header_index, rows = _find_header(workbook, read_options.sheet, required_names)
    header: Sequence[str | None] = rows[header_index]
    if is_data_row(header, required_names):
        header = [f"x{index}" for index in range(len(header))]
        header_index -= 1
    names = deduplicate_names(header)
    indices = {name: index for index, name in enumerate(names)}
    units_row_count = int(is_units_row(rows[header_index + 1 :]))
    load_cells = partial(_load_cells, workbook, sheet_name, skip_rows=header_index + 1 + units_row_count)

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        text = load_cells("string")
        if text.is_empty():
            return pl.DataFrame(schema=dict.fromkeys(requested_names, pl.String))
        numbers = load_cells("float")
        durations = load_cells("duration")
        # Type inference raises for some mixtures, so it is limited to requested columns that have none.
        inferred_indices = {
            index
            for index in map(indices.__getitem__, requested_names)
            if not (numbers.to_series(index).count() and durations.to_series(index).count())
        }
        typed_column = text
        with suppress(fastexcel.UnsupportedColumnTypeCombinationError):
            typed_column = load_cells(
                {name: "string" for index, name in enumerate(text.columns) if index not in inferred_indices}
            )
        frames = (text, typed_column, numbers, durations)
        frame = pl.DataFrame(
            {
                name: _merge_column(*(frame.to_series(indices[name]) for frame in frames))
                for name in requested_names
            }
        )
        return pl.concat([frame.clear(units_row_count), frame])  # the row of units is counted as blank

    parse_context = ParseContext(
        infer_decimal=cache(lambda: _infer_decimal(load_cells("string"))), first_line=header_index + 2
    )
    return TableReader(names, read_columns, parse_context=parse_context)


def _load_cells(workbook: Any, sheet_name: str, dtypes: Any, **options: Any) -> pl.DataFrame:
    sheet = workbook.load_sheet(
        sheet_name, dtypes=dtypes, header_row=None, schema_sample_rows=None, **options
    )
    return sheet.to_polars()


def _find_header(workbook: Any, sheet: str | int | None, required_names: Sequence[str]) -> _HeaderLocation:
    """Locate the header that has `required_names`."""
    sheet_names = workbook.sheet_names if sheet is None else [resolve_sheet(workbook.sheet_names, sheet)]
    first_rows = {}
    header_indices = {}
    errors = []
    for name in sheet_names:
        try:
            rows = _load_cells(workbook, name, "string", skip_rows=0, n_rows=MAX_HEADER_ROWS).rows()
        except fastexcel.CalamineError as error:  # a chart sheet of an .xlsb file has no cell records
            errors.append(error)
            continue
        if (index := find_header_index(rows, required_names)) is not None:
            first_rows[name] = rows
            header_indices[name] = index
    if errors and not first_rows:
        raise errors[0]
    if not first_rows:
        raise InputError(messages.empty_workbook(sheets=format_list(sheet_names)))
    headers = {name: rows[header_indices[name]] for name, rows in first_rows.items()}
    name = select_sheet(headers, required_names)
    return _HeaderLocation(sheet_name=name, header_index=header_indices[name], first_rows=first_rows[name])


def _infer_decimal(text: pl.DataFrame) -> str | None:
    """Infer the mark from text such as 1,234.5, since numeric cells have a point in any locale."""
    cells = pl.concat([column.unique() for column in text])
    marks = find_required_marks(cells)
    if "," in marks:
        return "," if "." not in marks and find_measurement_marks(cells) else None
    return "." if find_required_marks(cells.filter(cells.str.contains(","))) else ASSUMED_DECIMAL_POINT


def _merge_column(
    text: pl.Series, typed_column: pl.Series, numbers: pl.Series, durations: pl.Series
) -> pl.Series:
    """Combine four loads of one column: text rounds to nine decimals, and the others omit some cells."""
    if typed_column.dtype.is_numeric() and typed_column.count() == text.count() > 0:
        return typed_column
    days = durations.dt.total_microseconds() / MICROSECONDS_PER_DAY
    if days.count() and (typed_column.dtype == pl.Duration or (days.abs() < _MAX_DURATION_SERIAL).all()):
        days = days.fill_null(numbers)
        if days.count() == mask_na_values(text).count():
            return (days * MICROSECONDS_PER_DAY).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        seconds = (days.abs() * SECONDS_PER_DAY).round(3).cast(pl.String)
        return (
            ("PT" + seconds + "S")
            .zip_with((days >= 0).fill_null(True), "-PT" + seconds + "S")
            .fill_null(text)
        )
    is_rounded = (numbers != text.cast(pl.Float64, strict=False)).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, text)
