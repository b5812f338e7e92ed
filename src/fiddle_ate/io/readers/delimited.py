"""CSV and other delimited text."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.parsing.columns import NA_VALUES
from fiddle_ate.io.parsing.numbers import AMBIGUOUS_NUMBER
from fiddle_ate.io.parsing.text import transcode_to_utf8
from fiddle_ate.io.readers.header import (
    MAX_HEADER_ROWS,
    count_required_names,
    find_header_index,
    is_data_row,
    is_units_row,
)
from fiddle_ate.io.readers.mark_evidence import MarkEvidence
from fiddle_ate.io.readers.numeric_columns import (
    convert_numeric_columns,
    reduce_any_by_column,
    requires_decimal_mark,
)
from fiddle_ate.io.readers.record_index import (
    RecordIndex,
    create_csv_reader,
    index_records,
    normalize_records,
)
from fiddle_ate.io.readers.row_validation import has_row_names, validate_records
from fiddle_ate.io.table_reader import ASSUMED_DECIMAL_POINT, ParseContext, TableReader
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.options.fitting import ReadOptions
from fiddle_ate.runtime.memory_limits import require_memory_for_cells

SEPARATORS = (",", "\t", ";", "|", " ")
SAMPLE_CELLS = 20_000

_MIN_SAMPLE_ROWS = 3
_MIN_REGULAR_SHARE = 0.5  # of the rows that a separator must split into as many cells as the header
_ROW_NAMES = " row names"  # cannot collide with a column name, since names are stripped

type Schema = dict[str, type[pl.DataType]]


class _Row(NamedTuple):
    cells: list[str]
    separator: str
    start: int  # byte offsets
    end: int


def open_delimited(
    content: bytes,
    read_options: ReadOptions,
    required_names: Sequence[str],
    *,
    sample_cell_count: int = SAMPLE_CELLS,
) -> TableReader:
    """Locate the header, which `required_names` identify, and validate every row.

    The first `sample_cell_count` cells predict the column types.
    """
    content = _normalize_line_ends(transcode_to_utf8(content, read_options.encoding))
    header = _find_header(
        content, [read_options.separator] if read_options.separator else SEPARATORS, required_names
    )
    if is_data_row(header.cells, required_names):
        header = header._replace(cells=[f"x{index}" for index in range(len(header.cells))], end=header.start)
    records = _index_body(content, header)
    names = deduplicate_names(header.cells)
    leading_names = [_ROW_NAMES] if has_row_names(records, header.cells) else []
    comment_indices = validate_records(records, [*leading_names, *header.cells])
    sample_row_count = max(_MIN_SAMPLE_ROWS, sample_cell_count // max(len(names), 1))
    row_count = min(len(records.starts), MAX_HEADER_ROWS, sample_row_count)
    if 0 not in comment_indices and is_units_row([records.get_cells(index) for index in range(row_count)]):
        comment_indices.insert(0, 0)
    if comment_indices:
        records = _clear_records(records, comment_indices)
    evidence = MarkEvidence(records)
    parse_context = ParseContext(
        decimal=read_options.decimal,
        infer_decimal=lambda: evidence.table_mark,
        first_line=content.count(b"\n", 0, header.end) + 1,
    )
    reader = _ColumnReader(records, (*leading_names, *names), parse_context, evidence, sample_row_count)
    return TableReader(names, reader.read_columns, parse_context=parse_context)


def _normalize_line_ends(content: bytes) -> bytes:
    first_line = content[: content.find(b"\n")].rstrip(b"\r")
    if b"\r" in first_line and first_line.count(b"\r") > content.count(b"\n"):
        content = content.replace(b"\r", b"\n")
    if content[-4:].count(b"\n") > 1 and not content[-2:].strip():
        content = content.rstrip(b"\r\n") + b"\n"
    return content


def _iterate_rows(content: bytes, separator: str) -> Iterator[_Row]:
    stream = io.BytesIO(content)
    start = 0
    with suppress(csv.Error):  # another separator, or a malformed row that validation reports
        for cells in create_csv_reader(stream, separator):
            if separator == " ":  # NumPy writes a comment sign before the header
                cells = cells[cells[:1] == ["#"] : -1 if cells[-1:] == [""] else None]
            yield _Row(cells, separator, start, stream.tell())
            start = stream.tell()


def _find_header(content: bytes, separators: Sequence[str], required_names: Sequence[str]) -> _Row:
    """Return the first row that some separator splits into all `required_names`, or the best candidate."""
    rows_by_separator: dict[str, list[_Row]] = {separator: [] for separator in separators}
    iterators = [_iterate_rows(content, separator) for separator in separators]
    for alternatives in islice(zip_longest(*iterators), MAX_HEADER_ROWS):
        for row in filter(None, alternatives):
            is_split = row.separator != " " and len(row.cells) > 1
            if is_split and 0 < len(required_names) == count_required_names(row.cells, required_names):
                return row
            rows_by_separator[row.separator].append(row)
    ranks = {}
    headers = {}
    for separator, rows in rows_by_separator.items():
        if (index := find_header_index([row.cells for row in rows], required_names)) is not None:
            header = rows[index]
            regular_share = np.mean([len(row.cells) - len(header.cells) in (0, 1) for row in rows[index:]])
            is_split = bool(regular_share > _MIN_REGULAR_SHARE) and len(header.cells) > 1
            match_count = count_required_names(header.cells, required_names)
            headers[separator] = header
            ranks[separator] = (
                is_split and match_count,
                is_split and separator != " ",
                match_count,
                -header.end,
                is_split,
            )
    if not headers:
        raise InputError(messages.empty_data_file())
    return headers[max(ranks, key=ranks.__getitem__)]


def _index_body(content: bytes, header: _Row) -> RecordIndex:
    """Index the records below the header, after normalizing irregular quotes and aligned columns."""
    records = (
        index_records(content, header.end, header.separator)
        or index_records(content.replace(b'\\"', b'""'), header.end, header.separator)  # R's escapes
        or normalize_records(content, header.end, header.separator, is_aligned=False)
    )
    if header.separator == " ":
        # Consecutive spaces delimit empty cells, unless that gives a row more cells than the header.
        long_indices = np.flatnonzero(records.field_counts > len(header.cells)).tolist()
        if any(records.count_filled_fields(index) > len(header.cells) for index in long_indices):
            return normalize_records(records.content, header.end, " ", is_aligned=True)
    return records


def _clear_records(records: RecordIndex, indices: Sequence[int]) -> RecordIndex:
    """Replace records with blank lines, which are later excluded and counted as rows without treatment."""
    view = memoryview(records.content)
    starts = [0, *(records.ends[indices] + 1)]
    ends = [*records.starts[indices], len(view)]
    content = b"\n".join(view[start:end] for start, end in zip(starts, ends, strict=True))
    cleared_records = index_records(content, records.offset, records.separator)
    assert cleared_records is not None
    return cleared_records


@dataclass(frozen=True, eq=False)
class _ColumnReader:
    """Reads columns of validated records.

    The first rows predict each column's type, so that polars can parse numbers directly. The prediction
    affects only speed: a column that contradicts it, or whose decimal mark is ambiguous, is read as text.
    """

    records: RecordIndex
    names: tuple[str, ...]
    parse_context: ParseContext
    evidence: MarkEvidence
    sample_row_count: int

    def read_columns(self, requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        if not len(self.records.starts):
            return pl.DataFrame(schema=dict.fromkeys(requested_names, pl.String))
        require_memory_for_cells(len(self.records.starts), len(requested_names))
        schema, point_names = self._predict_types()
        schema = {name: pl.String if name in label_names else schema[name] for name in requested_names}
        null_values = self._find_null_values()
        try:
            frame, schema = self._parse_typed_columns(schema, null_values)
        except pl.exceptions.ComputeError:
            schema = dict.fromkeys(schema, pl.String)
            null_values = []
            frame = self._parse_columns(schema, null_values)
        reread_names = self._find_ambiguous_names(
            frame, [name for name, dtype in schema.items() if dtype is pl.Float64 and name not in point_names]
        )
        if null_values:  # the label NA may be a level
            reread_names += [
                name for name, dtype in schema.items() if dtype is pl.String and frame[name].has_nulls()
            ]
        text = (
            self._parse_columns(dict.fromkeys(reread_names, pl.String), []).to_dict() if reread_names else {}
        )
        text |= {
            name: frame[name] for name, dtype in schema.items() if dtype is pl.String and name not in text
        }
        convertible = [column for name, column in text.items() if name not in label_names]
        text |= {column.name: column for column in convert_numeric_columns(convertible, self.parse_context)}
        if not reread_names and not convertible:
            return frame
        return pl.DataFrame([text.get(column.name, column) for column in frame])

    def _find_ambiguous_names(self, frame: pl.DataFrame, names: list[str]) -> list[str]:
        """Return those `names` of float columns in which the point may be a thousands separator."""

        def is_ambiguous(name: str) -> bool:
            return not requires_decimal_mark(frame[name].to_numpy())

        if self.parse_context.decimal or not any(map(is_ambiguous, names)):
            return []
        if self.parse_context.infer_decimal() in (".", ASSUMED_DECIMAL_POINT):
            indices = {name: index for index, name in enumerate(self.names)}
            grouped_indices = self.evidence.filter_grouped_columns({indices[name] for name in names})
            names = [name for name in names if indices[name] in grouped_indices]
        return list(filter(is_ambiguous, names))

    def _predict_types(self) -> tuple[Schema, set[str]]:
        """Return the predicted schema, and the columns in which some cell requires a decimal point."""
        width = len(self.names)
        row_count = min(len(self.records.starts), self.sample_row_count)
        rows = [(self.records.get_cells(index) + [""] * width)[:width] for index in range(row_count)]
        cells = pl.Series([cell for column in zip(*rows, strict=True) for cell in column], dtype=pl.String)
        cells = cells.str.strip_chars_start(" ")
        is_present = ~cells.is_in(["", *NA_VALUES])
        is_integer = ~reduce_any_by_column(is_present & cells.cast(pl.Int64, strict=False).is_null(), width)
        is_float = ~reduce_any_by_column(is_present & cells.cast(pl.Float64, strict=False).is_null(), width)
        is_float &= self.parse_context.decimal != ","
        requires_point = (
            is_present & cells.str.contains(".", literal=True) & ~cells.str.contains(AMBIGUOUS_NUMBER)
        )
        schema: Schema = {
            name: pl.Int64 if is_integer[index] else pl.Float64 if is_float[index] else pl.String
            for index, name in enumerate(self.names)
        }
        return schema, {
            self.names[index] for index in np.flatnonzero(reduce_any_by_column(requires_point, width))
        }

    def _find_null_values(self) -> list[str]:
        """Return the missing-value strings that may occur; polars compares every cell with each of them."""
        initials = {value[0] for value in NA_VALUES}
        start = self.records.starts[0]
        present_initials = {
            initial for initial in initials if self.records.content.find(ord(initial), start) >= 0
        }
        return [value for value in NA_VALUES if value[0] in present_initials]

    def _parse_typed_columns(self, schema: Schema, null_values: list[str]) -> tuple[pl.DataFrame, Schema]:
        """Parse by `schema`, or else with floats for its integers. Return the frame and the schema used."""
        try:
            return self._parse_columns(schema, null_values), schema
        except pl.exceptions.ComputeError:
            if pl.Int64 not in schema.values() or self.parse_context.decimal == ",":
                raise
        schema = {name: pl.Float64 if dtype is pl.Int64 else dtype for name, dtype in schema.items()}
        return self._parse_columns(schema, null_values), schema

    def _parse_columns(self, schema: Schema, null_values: list[str]) -> pl.DataFrame:
        """Parse the columns of `schema`. Integers are returned as floats."""
        frame = pl.read_csv(
            self.records.content,
            has_header=False,
            skip_lines=self.records.get_line_number(0) - 1,
            separator=self.records.separator,
            quote_char='"' if self.records.has_quotes else None,
            schema={name: schema.get(name, pl.String) for name in self.names},
            columns=[index for index, name in enumerate(self.names) if name in schema],
            null_values=null_values or None,
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
        )
        if pl.Int64 not in schema.values():
            return frame
        return pl.DataFrame(
            [column.cast(pl.Float64) if column.dtype == pl.Int64 else column for column in frame]
        )
