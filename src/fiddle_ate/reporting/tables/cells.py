"""Formatting of the columns that several tables share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fiddle_ate.reporting.number_format import (
    Number,
    format_estimate,
    format_fixed,
    format_interval,
    format_percent,
)

type Column = list[str] | None
"""Formatted cells, or None for a column that is omitted."""

type CellFormatter = Callable[[Any], str]

format_two_decimals = partial(format_fixed, decimals=2)
format_three_decimals = partial(format_fixed, decimals=3)
format_precise_percent = partial(format_percent, decimals=1)


def format_column(records: Sequence[Any], field_name: str, format_cell: CellFormatter = str) -> list[str]:
    """Format one field of each record. None becomes a blank cell."""
    values = (getattr(record, field_name) for record in records)
    return [Number("") if value is None else format_cell(value) for value in values]


def format_optional_column(
    records: Sequence[Any], field_name: str, format_cell: CellFormatter = str
) -> Column:
    """Format one field, or omit the column if the field is None in every record."""
    has_values = any(getattr(record, field_name) is not None for record in records)
    return format_column(records, field_name, format_cell) if has_values else None


def format_varying_column(records: Sequence[Any], field_name: str) -> Column:
    """Format one field, or omit the column if the field is constant."""
    distinct_values = {getattr(record, field_name) for record in records}
    return format_column(records, field_name) if len(distinct_values) > 1 else None


def format_rounded_column(records: Sequence[Any], field_name: str) -> list[str]:
    """Format one field to the precision of each record's `std_error`."""
    return [
        Number("")
        if (value := getattr(record, field_name)) is None
        else format_estimate(value, record.std_error)
        for record in records
    ]


def build_key_columns(records: Sequence[Any]) -> dict[str, Column]:
    """Build the columns that identify the effect of each record."""
    return {
        "Outcome": format_varying_column(records, "outcome"),
        "Contrast": format_column(records, "contrast"),
    }


def build_estimate_columns(
    records: Sequence[Any], interval_heading: str, estimate_heading: str = "Estimate"
) -> dict[str, Column]:
    """Build the columns of the estimate, its standard error and its confidence interval."""
    return {
        estimate_heading: format_rounded_column(records, "estimate"),
        "Std. error": format_rounded_column(records, "std_error"),
        interval_heading: [_format_confidence_interval(record) for record in records],
    }


def _format_confidence_interval(record: Any) -> str:
    is_ratio = getattr(record, "scale", "difference") != "difference"
    return format_interval(record.conf_low, record.conf_high, record.std_error, is_ratio)
