"""The sequence of records that a query returns, with its display and export methods."""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
lazy import pandas
lazy import polars

from fiddle_ate.data.sample import RowLabels
from fiddle_ate.io.output.files import OutputFile, PathLike
from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.messages.core import Message
from fiddle_ate.reporting.tables.formatted import FormattedTable, format_csv
lazy from fiddle_ate.data.alignment import decode_index

TABLE_SUFFIXES = (".csv", ".md", ".tex", ".parquet")
DATA_SUFFIXES = (".csv", ".parquet")
SCALAR_TYPES = (bool, int, float, str)


@dataclass(frozen=True, eq=False)
class ColumnarRecords(Sequence[Any]):
    """Records stored as one array per field. A record is constructed only when it is accessed."""

    arrays: Mapping[str, np.ndarray]
    record: Callable[..., Any] = dict
    row_labels: RowLabels | None = None  # the input's index; the array "row" has positions in it

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, arrays={name: values[index] for name, values in self.arrays.items()})
        return self.record(**{name: values.item(index) for name, values in self.arrays.items()})


@dataclass(frozen=True, eq=False, repr=False)
class Table[R](Sequence[R]):
    """An immutable sequence of records that prints as a table. `table["estimate"]` is one column.

    Printing, `to_markdown`, `to_latex` and `to_csv` round each number to the precision that its standard
    error supports. The records, `to_polars`, `to_pandas` and `to_dicts` keep every digit.

    A method that writes a file replaces only an earlier table of the same kind, unless `overwrite` is true.
    """

    records: Sequence[R]
    layout: Callable[[Sequence[R]], FormattedTable]
    protected_paths: tuple[str, ...] = ()  # path hashes of the files that an export must not replace
    max_display_rows: int = 60  # the row limit for display; exports include every row
    output_kind: OutputKind = OutputKind.TABLE  # the CSV of any other kind is not rounded
    record_type: type | None = None  # defines the columns of an empty table

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> Table[R]: ...
    @overload
    def __getitem__(self, index: str) -> np.ndarray: ...
    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, str):
            return np.asarray(self._get_columns()[index])
        if isinstance(index, slice):
            return Table(
                self.records[index],
                self.layout,
                self.protected_paths,
                self.max_display_rows,
                self.output_kind,
                self.record_type,
            )
        return self.records[index]

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[R]:
        return iter(self.records)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and convert_to_json(self, _tag_float) == convert_to_json(
            other, _tag_float
        )

    def __repr__(self) -> str:
        return "\n\n".join(formatted.to_text() for formatted in self._format_for_display())

    def _repr_html_(self) -> str:
        return "\n".join(formatted.to_html() for formatted in self._format_for_display())

    def _format_for_display(self) -> list[FormattedTable]:
        return [self.format_rows(self.max_display_rows)]

    def format_rows(self, limit: int | None = None) -> FormattedTable:
        """Format the first `limit` rows, or all of them."""
        formatted = self.layout(
            self.records[:limit] if isinstance(self.records, ColumnarRecords) else self.records
        )
        row_count = len(self if isinstance(self.records, ColumnarRecords) else formatted.rows)
        if limit is None or row_count <= limit:
            return formatted
        return replace(formatted, rows=formatted.rows[:limit]).append_notes(
            f"The first {limit:,} of {row_count:,} lines."
        )

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return each record as a JSON-serializable dict. Non-finite numbers become None."""
        return [convert_to_json(record) for record in self.records]

    def to_polars(self) -> Any:
        """Return the unrounded records as a Polars data frame, with null for NaN."""
        columns = {
            name: values.tolist() if getattr(values, "dtype", None) == np.dtype(object) else values
            for name, values in self._get_frame_columns().items()
        }
        return polars.DataFrame(columns, strict=False, nan_to_null=True)

    def to_pandas(self) -> Any:
        """Return the unrounded records as a pandas data frame. Per-row output has the input's index."""
        frame = pandas.DataFrame(self._get_frame_columns())
        if isinstance(self.records, ColumnarRecords) and self.records.row_labels is not None:
            frame.index = decode_index(self.records.row_labels)[frame["row"].to_numpy()]
        return frame

    def to_markdown(self, path: PathLike | None = None, *, overwrite: bool = False) -> Any:
        """Return the table as Markdown, or write it to `path`."""
        return self._export_text(self.format_rows().to_markdown(), path, overwrite)

    def to_latex(self, path: PathLike | None = None, *, overwrite: bool = False) -> Any:
        """Return a `tabular` environment that needs no package, or write it to `path`."""
        return self._export_text(self.format_rows().to_latex(), path, overwrite)

    def to_csv(self, path: PathLike | None = None, *, rounded: bool = True, overwrite: bool = False) -> Any:
        """Return CSV, or write it to `path`. `rounded=False` exports every field at full precision."""
        # A layout may derive its whole header from the records, and so have none for an empty table.
        if rounded and self.output_kind is OutputKind.TABLE and (formatted := self.format_rows()).header:
            return self._export_text(formatted.to_csv(), path, overwrite)
        columns = self._get_columns()
        return self._export_text(format_csv([columns, *zip(*columns.values(), strict=True)]), path, overwrite)

    def to_parquet(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the unrounded records to `path` as Parquet."""
        # Polars would report a failed write to the file as a ComputeError, without its errno.
        buffer = io.BytesIO()
        self.to_polars().write_parquet(buffer)
        OutputFile(path, self.output_kind, self.protected_paths, overwrite).write_bytes(buffer.getvalue())

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write CSV, Markdown, LaTeX or Parquet, according to the suffix: .csv, .md, .tex or .parquet."""
        OutputFile(path, self.output_kind, self.protected_paths, overwrite).check_writable(TABLE_SUFFIXES)
        writers: dict[str, Callable[..., object]] = {
            ".csv": self.to_csv,
            ".md": self.to_markdown,
            ".tex": self.to_latex,
            ".parquet": self.to_parquet,
        }
        writers[Path(path).suffix.lower()](path, overwrite=overwrite)

    def _get_frame_columns(self) -> dict[str, Any]:
        return {name: _convert_messages(values) for name, values in self._get_columns().items()}

    def _get_columns(self) -> dict[str, Any]:
        if isinstance(self.records, ColumnarRecords):
            return dict(self.records.arrays)
        if not self.records:
            return self._build_empty_columns()
        names = [record_field.name for record_field in fields(self.records[0])]  # type: ignore[arg-type]
        return {name: [getattr(record, name) for record in self.records] for name in names}

    def _build_empty_columns(self) -> dict[str, np.ndarray]:
        if self.record_type is None:
            return {}
        return {
            record_field.name: np.empty(0, record_field.type if record_field.type in SCALAR_TYPES else object)
            for record_field in fields(self.record_type)
        }

    def _export_text(self, text: str, path: PathLike | None, overwrite: bool) -> str | None:
        if path is None:
            return text
        OutputFile(path, self.output_kind, self.protected_paths, overwrite).write_text(text)
        return None


@dataclass(frozen=True, eq=False, repr=False)
class MultipartTable(Table[Any]):
    """A result with several tables. It acts as its main table, and exposes every part as an attribute."""

    record: Any = None
    tables: Mapping[str, Table[Any]] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.tables[name] if name in self.tables else getattr(self.record, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.tables, *vars(self.record)})

    def _format_for_display(self) -> list[FormattedTable]:
        tables = [table for table in self.tables.values() if len(table) and table.max_display_rows]
        return [
            table.format_rows(table.max_display_rows) for table in tables
        ] or super()._format_for_display()

    def to_dict(self) -> dict[str, Any]:
        """Return every part as a JSON-serializable dict."""
        return convert_to_json(self)


def convert_to_json(value: Any, convert_nonfinite: Callable[[float], Any] = lambda number: None) -> Any:
    """Convert a value to the dicts, lists, strings and finite numbers of JSON.

    Parameters
    ----------
    value
        Records, tables, arrays and scalars, nested to any depth.
    convert_nonfinite
        Returns the replacement for NaN or an infinity.
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else convert_nonfinite(value)
    convert = partial(convert_to_json, convert_nonfinite=convert_nonfinite)
    if isinstance(value, np.ndarray | np.generic):
        return convert(value.tolist())
    if isinstance(value, MultipartTable):
        return convert(value.record)
    if isinstance(value, tuple | list | Table):
        return [convert(item) for item in value]
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        return {
            record_field.name: convert(getattr(value, record_field.name)) for record_field in fields(value)
        }
    return value


def _convert_messages(values: Any) -> Any:
    """Replace each `Message` of a column with plain text, so that a data frame infers a string type."""
    if isinstance(values, list | tuple):
        items = [str(item) if isinstance(item, Message) else _convert_messages(item) for item in values]
        return items if isinstance(values, list) else tuple(items)
    if isinstance(values, np.ndarray) and values.dtype == object and Message in set(map(type, values)):
        return np.array(_convert_messages(values.tolist()), object)
    return values


def _tag_float(number: float) -> tuple[str, str]:
    """Return a key under which NaN equals itself, and differs from either infinity, None and any text."""
    return "float", str(number)
