"""The byte ranges and field counts of all records of delimited text.

Polars pads short rows, and it validates neither surplus fields nor quotes in columns that it skips. This
vectorized scan provides what validation needs at a fraction of the cost of parsing.

The scan uses bit vectors with one bit for each byte, so that one NumPy operation tests 64 bytes. Bit `i` is
bit `i % 64` of word `i // 64`, and there is at least one bit beyond the end of the text.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.runtime.workers import map_in_parallel

WORD_BITS = 64

_CHUNK_BYTES = 1 << 18  # fits in the processor's cache; a multiple of WORD_BITS
_TASK_BYTES = 16 * _CHUNK_BYTES  # scanned by one thread
_ALL_BITS = np.uint64(2**WORD_BITS - 1)
_QUOTED_CELL = re.compile(rb'(?:"[^"]*")*')
_QUOTE = ord('"')
_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")


def create_csv_reader(
    lines: Iterable[bytes], separator: str, *, skipinitialspace: bool = True, strict: bool = False
) -> Any:
    """Return a `csv.reader` of UTF-8 `lines` that skips spaces after a separator by default."""
    return csv.reader(
        map(bytes.decode, lines), delimiter=separator, skipinitialspace=skipinitialspace, strict=strict
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordIndex:
    """The records of `content` from a byte offset on. A record spans several lines if a quoted cell does."""

    content: bytes
    separator: str
    offset: int
    delimiters: np.ndarray  # bit vector of `content[offset:]`: the byte after each cell
    has_quotes: bool
    starts: np.ndarray  # byte offsets
    ends: np.ndarray  # byte offsets of the terminating line feeds
    field_counts: np.ndarray
    multiline_indices: np.ndarray

    def get_bytes(self, index: int) -> bytes:
        return self.content[self.starts[index] : self.ends[index]]

    def get_line_number(self, index: int) -> int:
        return self.content.count(b"\n", 0, self.starts[index]) + 1

    def get_cells(self, index: int) -> list[str]:
        return self._split_record(self.get_bytes(index))

    def get_first_cell(self, index: int) -> str:
        start = self.starts[index]
        end = self.ends[index]
        quoted_cell = _QUOTED_CELL.match(self.content, start, end)
        assert quoted_cell is not None
        cell_end = self.content.find(self.separator.encode(), quoted_cell.end(), end)
        return self._split_record(self.content[start : end if cell_end < 0 else cell_end])[0]

    def iterate_cells(self, cell_ends: np.ndarray) -> Iterator[bytes]:
        """Yield the cells, with their quotes, that end at the bits `cell_ends`, a subset of `delimiters`."""
        if not cell_ends.any():
            return
        # The delimiter before a cell is in the word of the cell's end, or in the previous nonzero word.
        word_indices = np.flatnonzero(self.delimiters != 0)
        is_required_word = cell_ends != 0
        is_required_word[word_indices[:-1][is_required_word[word_indices[1:]]]] = True
        bounds = np.append(-1, _find_set_bits(self.delimiters * is_required_word))
        ends = _find_set_bits(cell_ends)
        starts = bounds[np.searchsorted(bounds, ends) - 1] + 1
        for start, end in zip((starts + self.offset).data, (ends + self.offset).data, strict=True):
            yield self.content[start:end]

    def find_columns(self, bits: np.ndarray) -> set[int]:
        """Return the indices of the columns in which a cell or its delimiter has one of `bits`."""
        cell_indices = _count_bits_before(self.delimiters, _find_set_bits(bits))
        first_indices = np.cumulative_sum(self.field_counts, include_initial=True)
        cell_counts = np.diff(np.searchsorted(cell_indices, first_indices))
        column_indices = cell_indices - np.repeat(first_indices[:-1], cell_counts)
        return set(np.flatnonzero(np.bincount(column_indices)).tolist())

    def _split_record(self, record: bytes) -> list[str]:
        record = record.replace(b"\r", b"")
        try:
            return next(create_csv_reader([record], self.separator, skipinitialspace=False)) or [""]
        except csv.Error:  # a cell exceeds csv.field_size_limit()
            return record.decode().split(self.separator)

    def count_filled_fields(self, index: int) -> int:
        """Return the field count of a record without its trailing empty fields; 0 for a blank record."""
        record = self.get_bytes(index)
        separator = self.separator.encode()
        filled_length = len(record.rstrip(separator + b' \t\r"'))
        return int(self.field_counts[index]) - record.count(separator, filled_length) if filled_length else 0

    @cached_property
    def filled_counts(self) -> np.ndarray:
        return np.array([self.count_filled_fields(index) for index in range(len(self.starts))], int)


def index_records(content: bytes, offset: int, separator: str) -> RecordIndex | None:
    """Index the records from byte `offset` on. Return None unless all quotes conform to RFC 4180."""
    size = len(content) - offset
    line_ends = match_bytes(content, offset, _LINE_FEED)
    if size and content[-1] != _LINE_FEED:
        line_ends[-1] |= np.uint64(1 << size % WORD_BITS)
    delimiters = match_bytes(content, offset, ord(separator))
    delimiters |= line_ends
    quoted_line_ends = np.empty(0, int)
    has_quotes = content.find(_QUOTE, offset) >= 0
    if has_quotes:
        quotes = match_bytes(content, offset, _QUOTE)
        quoted = _accumulate_parity(quotes)  # includes opening quotes, excludes closing quotes
        is_unclosed = quoted[-1] >> (WORD_BITS - 1)
        boundaries = delimiters | quotes
        after_boundaries = shift_bits(boundaries, 1)
        after_boundaries[0] |= 1
        if content.find(_CARRIAGE_RETURN, offset) >= 0:
            boundaries |= match_bytes(content, offset, _CARRIAGE_RETURN) & shift_bits(line_ends, -1)
        unquoted = ~quoted
        # Each quote must start a field, end a field or be one of an escaped pair.
        is_regular = (quoted & after_boundaries) | (unquoted & shift_bits(boundaries, -1))
        if is_unclosed or (quotes & ~is_regular).any():
            return None
        quoted_line_ends = _find_set_bits(line_ends & quoted)
        line_ends &= unquoted
        delimiters &= unquoted
    ends = _find_set_bits(line_ends)
    return RecordIndex(
        content=content,
        separator=separator,
        offset=offset,
        delimiters=delimiters,
        has_quotes=has_quotes,
        starts=np.append(0, ends + 1)[:-1] + offset,
        ends=ends + offset,
        field_counts=np.diff(_count_bits_before(delimiters, ends), prepend=-1),
        multiline_indices=np.unique(np.searchsorted(ends, quoted_line_ends)),
    )


def normalize_records(content: bytes, offset: int, separator: str, *, is_aligned: bool) -> RecordIndex:
    """Rewrite the records from byte `offset` on with RFC 4180 quotes and without padding, and index them.

    An unpaired quote within one line, as in `5" tall`, is text. In a record of several lines it is an error.
    """
    lines = io.BytesIO(content[offset:]).readlines()
    reader = create_csv_reader(lines, separator, skipinitialspace=is_aligned or separator != " ")
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator)
    line_index = 0
    try:
        for cells in reader:
            if reader.line_num > line_index + 1:
                list(create_csv_reader(lines[line_index : reader.line_num], separator, strict=True))
            writer.writerow(cells[:-1] if is_aligned and cells[-1:] == [""] else cells)
            line_index = reader.line_num
    except csv.Error as error:
        line_number = content.count(b"\n", 0, offset) + line_index + 1
        cause, _, _ = str(error).partition(" - ")  # the rest is advice for programmers
        raise InputError(messages.unparsable_record(line_number=line_number, cause=cause)) from error
    records = index_records(content[:offset] + output.getvalue().encode(), offset, separator)
    assert records is not None
    return records


def match_bytes(content: bytes, offset: int, first: int, last: int | None = None) -> np.ndarray:
    """Return the bits of the bytes of `content[offset:]` that equal `first`, or are in `first` to `last`."""
    data = np.frombuffer(content, np.uint8)[offset:]
    words = np.zeros(len(data) // WORD_BITS + 1, "<u8")
    if last is None and content.find(first, offset) < 0:
        return words

    def match_block(block_start: int) -> None:
        for start in range(block_start, min(block_start + _TASK_BYTES, len(data)), _CHUNK_BYTES):
            chunk = data[start : start + _CHUNK_BYTES]
            is_match = chunk == first if last is None else chunk - first <= last - first
            bits = np.packbits(is_match, bitorder="little")
            words.view(np.uint8)[start // 8 :][: len(bits)] = bits

    list(map_in_parallel(match_block, range(0, len(data), _TASK_BYTES)))  # the tasks fill disjoint words
    return words


def shift_bits(words: np.ndarray, distance: int) -> np.ndarray:
    """Move each bit `i` to `i + distance`, for `0 < abs(distance) < WORD_BITS`."""
    if distance > 0:
        shifted = words << distance
        shifted[1:] |= words[:-1] >> (WORD_BITS - distance)
    else:
        shifted = words >> -distance
        shifted[:-1] |= words[1:] << (WORD_BITS + distance)
    return shifted


def add_bits(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Add two bit vectors as little-endian integers."""
    total: np.ndarray = left + right
    carries = total < left
    for index in np.flatnonzero(total[1:] == _ALL_BITS).tolist():  # these words propagate a carry
        carries[index + 1] = carries[index]
    total[1:] += carries[:-1]
    return total


def _accumulate_parity(words: np.ndarray) -> np.ndarray:
    """Return the bits `i` for which an odd number of the bits 0 to `i` is set."""
    parity = words.copy()
    for distance in (1, 2, 4, 8, 16, 32):
        parity ^= parity << distance
    parity[1:] ^= np.bitwise_xor.accumulate(parity.view("<i8")[:-1] >> (WORD_BITS - 1)).view("<u8")
    return parity


def _find_set_bits(words: np.ndarray) -> np.ndarray:
    """Return the indices of the set bits, in ascending order."""
    word_indices = np.flatnonzero(words != 0)
    indices = np.flatnonzero(np.unpackbits(words[word_indices].view(np.uint8), bitorder="little").view(bool))
    return np.asarray(word_indices[indices // WORD_BITS] * WORD_BITS + indices % WORD_BITS)


def _count_bits_before(words: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the number of set bits below each of `indices`."""
    totals = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    word_indices, bit_indices = np.divmod(indices, WORD_BITS)
    return totals[word_indices] - np.bitwise_count(words[word_indices] >> bit_indices.astype(np.uint64))
