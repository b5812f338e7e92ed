"""Validating that every record of delimited text has the fields of the header."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.io.parsing.columns import NUMERIC_NA_VALUES
from fiddle_ate.io.readers.header import is_number
from fiddle_ate.io.readers.record_index import RecordIndex
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.formatting import quote_value

# A first cell indicates a comment if it matches a pattern that no cell of the first column matches.
_COMMENT_PATTERNS = (r"^([^\W\d]|[#*])", r"\S \S", ":", r"^\D+$")
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_ID_NAME = re.compile(r"(?i)^id|id$")


def has_row_names(records: RecordIndex, header_cells: Sequence[str]) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as in R's write.table."""
    field_count = len(header_cells) + 1
    row_indices = np.flatnonzero(records.field_counts == field_count).tolist()
    if 2 * len(row_indices) <= len(records.field_counts):
        return False
    if all(records.count_filled_fields(index) < field_count for index in row_indices):
        return False  # trailing separators
    names = [records.get_first_cell(index) for index in row_indices]
    if _ID_NAME.search(header_cells[0]) and not records.get_bytes(row_indices[0]).startswith(b'"'):
        return False
    has_fractions = all(map(is_number, names)) and not all(map(str.isdigit, names))
    return len(set(names)) == len(names) and not has_fractions


def validate_records(records: RecordIndex, header_cells: Sequence[str]) -> list[int]:
    """Raise for a malformed row. Return the indices of comments, such as subheadings and footnotes."""
    _check_multiline_records(records)
    width = len(header_cells)
    named_width = max((index + 1 for index, cell in enumerate(header_cells) if cell.strip()), default=width)
    counts = records.field_counts
    complete_counts = counts[counts >= named_width]
    modal_count = np.bincount(complete_counts).argmax() if len(complete_counts) else width
    is_regular = counts == modal_count
    if modal_count > width:  # trailing separators
        is_regular &= records.filled_counts <= width
    regular_indices = np.flatnonzero(is_regular).tolist()

    @cache
    def has_empty_last_cell() -> bool:
        filled_counts = records.filled_counts[is_regular]
        return bool(np.any((filled_counts > 0) & (filled_counts < named_width)))

    @cache
    def occurs_in_first_column(pattern: str) -> bool:
        cells = (records.get_first_cell(index).strip() for index in regular_indices)
        return any(re.search(pattern, cell) for cell in cells if cell not in NUMERIC_NA_VALUES)

    def is_comment(index: int, is_footer: bool) -> bool:
        first_cell, *other_cells = (cell.strip() for cell in records.get_cells(index))
        is_caption = is_footer and sum(map(is_number, other_cells)) <= 1
        if (is_caption or not any(other_cells)) and not is_number(first_cell):
            return True
        is_between_rows = len(regular_indices) and regular_indices[0] < index < regular_indices[-1]
        if first_cell in NUMERIC_NA_VALUES or (is_between_rows and any(map(is_number, other_cells))):
            return False
        return len(regular_indices) > 0 and any(
            re.search(pattern, first_cell) and not occurs_in_first_column(pattern)
            for pattern in _COMMENT_PATTERNS
        )

    comment_indices = []
    is_footer = False  # below the last row and a blank line
    for index in np.flatnonzero(~is_regular).tolist():
        filled_count = records.count_filled_fields(index)
        if filled_count == 0:
            is_footer = len(regular_indices) > 0 and index > regular_indices[-1]
        elif named_width <= filled_count <= width and (counts[index] <= width or not has_empty_last_cell()):
            continue  # only the trailing separators differ, and no cell can have shifted
        elif is_comment(index, is_footer):
            comment_indices.append(index)
        else:
            raise InputError(_describe_malformed_row(records, index, max(width, int(modal_count)), width))
    return comment_indices


def _describe_malformed_row(records: RecordIndex, index: int, expected_count: int, width: int) -> Message:
    field_count = int(records.field_counts[index])
    line_number = records.get_line_number(index)
    line = quote_value(records.get_bytes(index).decode().strip())
    if field_count > expected_count or records.count_filled_fields(index) > width:
        return messages.too_many_cells(
            line_number=line_number, line=line, expected_count=width, separator=records.separator
        )
    return messages.too_few_cells(
        line_number=line_number,
        line=line,
        cell_count=field_count,
        expected_count=expected_count,
        is_truncated=bool(records.ends[index] == len(records.content)),
    )


def _check_multiline_records(records: RecordIndex) -> None:
    """Raise if a quoted cell contains complete rows, as between two ditto marks."""
    for index in records.multiline_indices.tolist():
        first_line, *other_lines = records.get_bytes(index).decode().split("\n")
        first_types = _classify_cells(first_line, records.separator)
        if len(first_types) < records.field_counts[index] or not any(first_types):
            continue
        if any(_classify_cells(line, records.separator) == first_types for line in other_lines):
            raise InputError(messages.quoted_cell_contains_rows(line_number=records.get_line_number(index)))


def _classify_cells(line: str, separator: str) -> list[bool]:
    return [is_number(cell) for cell in _QUOTED_TEXT.sub("", line).split(separator)]
