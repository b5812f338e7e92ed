"""The result of every reader: column names, and a function that reads a subset of the columns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from fiddle_ate.matrix.source import Block
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.core import Message

if TYPE_CHECKING:
    from fiddle_ate.io.partitions import Partitions

ASSUMED_DECIMAL_POINT = "likely ."

ValueLabels = Mapping[Any, str]
"""The value labels of one column, by code."""


def _get_default_decimal_mark() -> str:
    return ASSUMED_DECIMAL_POINT


@dataclass(frozen=True, eq=False, kw_only=True)
class ParseContext:
    """The context for parsing a table's cells, and for locating one of them in an error message.

    Attributes
    ----------
    decimal
        The `decimal` option, which applies to every column.
    infer_decimal
        Returns the decimal mark of the whole table. It may scan every cell, so it is called only for a
        column that is ambiguous by itself. With `ASSUMED_DECIMAL_POINT`, 1.234 is a fraction but
        1,234 is ambiguous;
        with None, both are ambiguous.
    first_line
        The line number of the first row, in a text file or a sheet.
    row_indices
        The index in the input of each row, shape (n,), if some rows are excluded.
    fitted_formats
        For new data, the decimal mark, date format or duration format that the fit inferred for each column.
    is_new_data
        Whether the column types are those of a finished fit.
    """

    decimal: str | None = None
    infer_decimal: Callable[[], str | None] = _get_default_decimal_mark
    first_line: int | None = None
    row_indices: np.ndarray | None = None
    fitted_formats: Mapping[str, str] = field(default_factory=dict)
    is_new_data: bool = False

    def describe_row(self, row_index: int) -> Message:
        """Return the location in the input of the included row `row_index`, to be nested in a message."""
        input_index = int(row_index if self.row_indices is None else self.row_indices[row_index])
        if self.first_line is None:
            return messages.row_in_memory(row_index=input_index)
        return messages.row_in_file(row_index=input_index, line_number=self.first_line + input_index)


@dataclass(frozen=True, eq=False)
class TableReader:
    """An opened file or object, whose columns are read on demand.

    Attributes
    ----------
    names
        The distinct column names.
    read_columns
        Returns a frame, given the names of its columns and the subset of them to read as labels, in which
        007 differs from 7.
    read_block
        Returns the named columns as a `Block`, without a copy where possible; None unless they are stored
        as plain numbers.
    parse_context
        The context for parsing the cells.
    value_labels
        The value labels of each column that has any.
    index
        The index of a pandas table.
    array_width
        The column count of an array, whose column names are generated from their indices.
    array
        The data, shape (n, p), if they are an array of plain numbers.
    is_sparse
        Whether the data are a sparse matrix, whose covariates must never be read into a frame.
    partitions
        The row partitions, if the table can be read in partitions.
    """

    names: tuple[str, ...]
    read_columns: Callable[[Sequence[str], Collection[str]], pl.DataFrame]
    read_block: Callable[[Sequence[str]], Block | None] = lambda names: None
    _: KW_ONLY
    parse_context: ParseContext = field(default_factory=ParseContext)
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)
    index: Any = None
    array_width: int | None = None
    array: np.ndarray | None = None
    is_sparse: bool = False
    partitions: Partitions | None = None
