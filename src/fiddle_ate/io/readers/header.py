"""Locating the header among the first rows of a table, and choosing among the tables of a file."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import normalize_name, normalize_text
from fiddle_ate.io.parsing.columns import NA_VALUES, NUMERIC_NA_VALUES
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.formatting import format_list

MAX_HEADER_ROWS = 100

_MAX_LISTED_CELLS = 4
_MAX_LISTED_SHEETS = 20
_NUMBER = re.compile(r"\s*[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*")
_AMOUNT = re.compile(r"\W*\d[\d\WeE]*")
_MIN_DISTINCT_UNITS = 2  # one repeated word, such as "unknown", may be a missing-value code
_POSITIONAL_NAME = re.compile(r"x?[0-9]+")

type Row = Sequence[str | None]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def count_required_names(cells: Row, required_names: Sequence[str]) -> int:
    """Return how many of `required_names` occur in `cells`, ignoring case and spacing."""
    if set(cells).issuperset(required_names):
        return len(required_names)
    normalized_cells = {normalize_name(cell) for cell in cells if cell}
    return sum(normalize_name(name) in normalized_cells for name in required_names)


def find_header_index(rows: Sequence[Row], required_names: Sequence[str]) -> int | None:
    """Return the first row with most of `required_names`, or else the first of about the modal width."""
    match_counts = [count_required_names(row, required_names) for row in rows]
    if any(match_counts):
        return match_counts.index(max(match_counts))
    cell_counts = [sum(bool(cell and cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, cell_count in zip(rows, cell_counts, strict=True) if cell_count)
    if not widths:
        return None
    [(modal_width, _)] = widths.most_common(1)
    candidates = [index for index, row in enumerate(rows) if len(row) >= modal_width - 1]
    max_cell_count = max(cell_counts[index] for index in candidates)
    return next(index for index in candidates if 2 * cell_counts[index] > max_cell_count)


def is_data_row(cells: Row, required_names: Sequence[str]) -> bool:
    """Return whether the best candidate for the header is data, so that the table has no header.

    Raise if it is data and `required_names` are not positional (`x0`, `x1`, ...).
    """
    if required_names and count_required_names(cells, required_names) == len(required_names):
        return False
    values = [cell for cell in cells if cell and cell not in NUMERIC_NA_VALUES]
    numbers = [float(cell.replace(",", ".")) for cell in values if is_number(cell)]
    is_increasing = all(left < right for left, right in pairwise(numbers))  # years, wavelengths, 0, 1, ...
    is_numeric = len(numbers) == len(values) > 0
    if not required_names:
        return is_numeric and not is_increasing
    if all(map(_POSITIONAL_NAME.fullmatch, required_names)):
        return bool(numbers) and not count_required_names(cells, required_names)
    if is_numeric:
        raise InputError(
            messages.header_not_found(
                required_columns=format_list(required_names), first_row=format_list(values, _MAX_LISTED_CELLS)
            )
        )
    return False


def is_units_row(rows: Sequence[Row]) -> bool:
    """Return whether the first of `rows` has only dashes, or different words above numeric columns."""
    if not rows or any(cell and _AMOUNT.fullmatch(cell) for cell in rows[0]):
        return False
    if set("".join(filter(None, rows[0])).replace(" ", "")) == {"-"}:
        return True
    units = set()
    for unit, *cells in zip(*(row for row in rows if len(row) == len(rows[0])), strict=True):
        values = [cell for cell in cells if cell and cell.strip() not in NUMERIC_NA_VALUES]
        if unit and unit.strip() not in NA_VALUES and values and all(map(is_number, values)):
            units.add(unit.strip())
    return len(units - {""}) >= _MIN_DISTINCT_UNITS


def resolve_sheet(sheet_names: Sequence[str], sheet: str | int) -> str:
    """Return the name that `sheet` refers to, as a name or as a number counted from 1."""
    for name in sheet_names:
        if normalize_text(name) == normalize_text(str(sheet)):
            return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(sheet_names):
        return sheet_names[int(sheet) - 1]
    raise InputError(
        messages.sheet_not_found(sheet=str(sheet), sheets=format_list(sheet_names, _MAX_LISTED_SHEETS))
    )


def select_sheet(headers: Mapping[str, Row], required_names: Sequence[str]) -> str:
    """Return the only key of `headers` whose header has most of `required_names`."""
    match_counts = {name: count_required_names(header, required_names) for name, header in headers.items()}
    max_count = max(match_counts.values())
    candidates = [name for name, match_count in match_counts.items() if match_count == max_count]
    if len(candidates) > 1:
        raise InputError(messages.ambiguous_sheet(sheets=format_list(candidates, _MAX_LISTED_SHEETS)))
    return candidates[0]
