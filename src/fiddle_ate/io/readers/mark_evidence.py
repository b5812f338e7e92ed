"""Evidence about decimal marks in delimited text, from bit vectors of its bytes.

The bit vectors only exclude cells and columns that cannot affect a decision. The rules of
`parsing.numbers` decide on the remaining ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from fiddle_ate.io.parsing.numbers import find_measurement_marks, find_required_marks
from fiddle_ate.io.readers.record_index import WORD_BITS, RecordIndex, add_bits, match_bytes, shift_bits
from fiddle_ate.io.table_reader import ASSUMED_DECIMAL_POINT
from fiddle_ate.options.fitting import DECIMAL_MARKS

_DEFAULT_MARKS = {",": ".", ";": ","}  # by separator
_NONZERO_DIGITS_TO_ONE = bytes.maketrans(b"23456789", b"11111111")
_NON_ASCII_RANGE = (0x80, 0xFF)
_SAMPLE_BYTES = 1 << 14


@dataclass(frozen=True, eq=False)
class MarkEvidence:
    """Scans `records` on demand. A set of cells is represented by the bits of their delimiters."""

    records: RecordIndex

    @cached_property
    def table_mark(self) -> str | None:
        """The decimal mark that all cells of all columns support, or `ASSUMED_DECIMAL_POINT`, or None."""
        marks = self._find_supported_marks(self._iterate_sample_cells())
        if len(marks) < len(DECIMAL_MARKS):
            marks |= self._find_supported_marks(self.records.iterate_cells(self._find_relevant_cells(marks)))
        if len(marks) == 1:
            return marks.pop()
        return ASSUMED_DECIMAL_POINT if self.records.separator == "," and not marks else None

    def filter_grouped_columns(self, column_indices: set[int]) -> set[int]:
        """Return those `column_indices` that may have both an integer and a group like that of 1.040."""
        integers = self._find_cells(self._digits) & ~self._marked_cells
        if column_indices := column_indices & self.records.find_columns(integers):
            two_decimals = shift_bits(shift_bits(self._marks["."], 1) & self._digits, 1) & self._digits
            column_indices &= self.records.find_columns(
                shift_bits(two_decimals, 1) & self._match_cell_bytes(ord("0"))
            )
        return column_indices

    def _iterate_sample_cells(self) -> Iterable[bytes]:
        """Return the first cells, and the last cells of the first record, which may be very wide."""
        sample = np.zeros_like(self._marked_cells)
        word_count = _SAMPLE_BYTES // WORD_BITS
        end = (
            int(self.records.ends[0] - self.records.offset) // WORD_BITS + 1 if len(self.records.ends) else 0
        )
        for words in (slice(word_count), slice(max(end - word_count, 0), end)):
            sample[words] = self._marked_cells[words]
        return self.records.iterate_cells(sample)

    def _find_supported_marks(self, cells: Iterable[bytes]) -> set[str]:
        patterns = {cell.translate(_NONZERO_DIGITS_TO_ONE, b"\r") for cell in cells}
        if not patterns:
            return set()
        text = pl.Series([pattern.decode() for pattern in patterns], dtype=pl.String)
        text = text.str.strip_prefix('"').str.strip_suffix('"').str.strip_chars()
        default_mark = _DEFAULT_MARKS.get(self.records.separator)
        return find_measurement_marks(text) | (find_required_marks(text) & {default_mark})

    def _find_relevant_cells(self, known_marks: set[str]) -> np.ndarray:
        """Return a superset of the cells that support a mark outside `known_marks` (none or one)."""
        run_starts = self._digits & ~shift_bits(self._digits, 1)
        # A cell may require a mark that it lacks, as 1.234.567 does. It then has three runs of digits.
        irregular_bytes = self._drop_first_in_cell(self._drop_first_in_cell(run_starts))
        if not self.records.content.isascii():  # full-width digits
            irregular_bytes |= self._match_cell_bytes(*_NON_ASCII_RANGE)
        if known_marks:
            relevant_marks = self._marks["," if "." in known_marks else "."]
        else:
            relevant_marks = (self._marks["."] | self._marks[","]) & ~self._find_group_boundaries(run_starts)
        return np.asarray(self._find_cells(irregular_bytes | relevant_marks) & self._marked_cells)

    def _find_group_boundaries(self, run_starts: np.ndarray) -> np.ndarray:
        """Return the bytes that follow an integer from 1 to 999 and precede exactly three digits."""
        digits = self._digits
        integer_digits = run_starts & ~self._match_cell_bytes(ord("0"))
        group_starts = digits & ~shift_bits(digits, -1)
        for _ in range(2):
            integer_digits |= shift_bits(integer_digits, 1) & digits
            group_starts = shift_bits(group_starts, -1) & digits
        return np.asarray(shift_bits(integer_digits, 1) & shift_bits(group_starts, -1))

    def _find_cells(self, bits: np.ndarray) -> np.ndarray:
        """Return the cells that contain one of `bits`: the addition carries it to the next delimiter."""
        return np.asarray(add_bits(bits, self._cell_bytes) & self.records.delimiters)

    def _drop_first_in_cell(self, bits: np.ndarray) -> np.ndarray:
        return np.asarray(add_bits(bits, self._cell_bytes) & bits)

    def _match_cell_bytes(self, first: int, last: int | None = None) -> np.ndarray:
        if last is None and first == ord(self.records.separator) and not self.records.has_quotes:
            return np.zeros(len(self._cell_bytes), self._cell_bytes.dtype)  # every match is a delimiter
        bits = match_bytes(self.records.content, self.records.offset, first, last)
        bits &= self._cell_bytes
        return bits

    @cached_property
    def _cell_bytes(self) -> np.ndarray:
        return ~self.records.delimiters

    @cached_property
    def _digits(self) -> np.ndarray:
        return self._match_cell_bytes(ord("0"), ord("9"))

    @cached_property
    def _marks(self) -> dict[str, np.ndarray]:
        return {mark: self._match_cell_bytes(ord(mark)) for mark in DECIMAL_MARKS}

    @cached_property
    def _marked_cells(self) -> np.ndarray:
        return self._find_cells(self._marks["."] | self._marks[","])
