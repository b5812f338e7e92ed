"""Wrap the records of a result as tables."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, get_args

from fiddle_ate.data.sample import RowLabels
from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.messages.core import Message, OptionFormatter, render_message
from fiddle_ate.reporting.tables import averages
from fiddle_ate.reporting.tables.table import ColumnarRecords, MultipartTable, Table

_PRINTED_DATA_ROWS = 10


class PartLayout(NamedTuple):
    """The function that formats one part of a result, and the number of rows to print."""

    layout: Callable[..., Any]
    max_rows: int = 60


def build_data_table(
    columns: dict[str, Any],
    protected_paths: tuple[str, ...],
    kind: OutputKind,
    row_labels: RowLabels | None = None,
) -> Table[Any]:
    """Return a table of `columns`, which are arrays with an entry for each row of the data."""
    records = ColumnarRecords(columns, row_labels=row_labels)
    return Table(
        records,
        averages.format_rows_table,
        protected_paths,
        max_display_rows=_PRINTED_DATA_ROWS,
        output_kind=kind,
    )


def build_multipart_table(
    record: Any, layouts: Mapping[str, PartLayout], protected_paths: tuple[str, ...]
) -> MultipartTable:
    """Return a table for each field of the dataclass `record` in `layouts`. The first is the main table."""
    field_types = {field.name: field.type for field in fields(record)}
    tables = {}
    for name, part in layouts.items():
        item_type, *_ = get_args(field_types[name])
        tables[name] = Table(
            getattr(record, name),
            part.layout,
            protected_paths,
            max_display_rows=part.max_rows,
            record_type=item_type,
        )
    primary_table = next(iter(tables.values()))
    return MultipartTable(
        primary_table.records,
        primary_table.layout,
        protected_paths,
        record_type=primary_table.record_type,
        record=record,
        tables=tables,
    )


def render_table_messages[R](table: Table[R], format_option: OptionFormatter) -> Table[R]:
    """Return `table` with the options in the messages of its records named by `format_option`."""
    if not isinstance(table.records, tuple):
        return table
    return replace(table, records=tuple(_render_fields(record, format_option) for record in table.records))


def _render_fields(record: Any, format_option: OptionFormatter) -> Any:
    if not is_dataclass(record) or isinstance(record, type):
        return record
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    rendered = {
        name: render_message(value, format_option)
        for name, value in values.items()
        if isinstance(value, Message)
    }
    return replace(record, **rendered) if rendered else record
