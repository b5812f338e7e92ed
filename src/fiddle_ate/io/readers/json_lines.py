"""JSON Lines: one object for each row."""

import io
import json
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import deduplicate_names
from fiddle_ate.io.parsing.text import transcode_to_utf8
from fiddle_ate.io.readers.in_memory import convert_objects
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.formatting import quote_value
from fiddle_ate.options.fitting import ReadOptions
from fiddle_ate.runtime.memory_limits import require_memory

_MEMORY_BYTES_PER_INPUT_BYTE = 10  # of Python objects, for each byte of JSON


def open_json_lines(content: bytes, read_options: ReadOptions) -> TableReader:
    """Parse with the standard library, which unlike polars accepts NaN and keys of mixed types."""
    require_memory(
        _MEMORY_BYTES_PER_INPUT_BYTE * len(content),
        messages.json_parsing_task(),
        messages.convert_to_parquet_advice(),
    )
    lines = io.BytesIO(transcode_to_utf8(content, read_options.encoding))
    rows = [_parse_row(line, line_number) for line_number, line in enumerate(lines, 1) if line.strip()]
    keys = dict.fromkeys(key for row in rows for key in row)
    keys_by_name = dict(zip(deduplicate_names(keys), keys, strict=True))

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        return pl.DataFrame(
            [convert_objects(name, [row.get(keys_by_name[name]) for row in rows]) for name in requested_names]
        )

    return TableReader(tuple(keys_by_name), read_columns)


def _parse_row(line: bytes, line_number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except ValueError:
        row = None
    if not isinstance(row, dict):
        raise InputError(
            messages.invalid_json_line(line_number=line_number, line=quote_value(line.decode().strip()))
        )
    return row
