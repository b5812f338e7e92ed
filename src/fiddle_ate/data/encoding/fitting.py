"""Fit the encoding of the covariates from value counts, which can be computed by partition and merged."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from fiddle_ate.data.encoding.units import find_common_unit, is_measurement, strip_unit
from fiddle_ate.data.sample import Category, EncodingSpec, ExcludedColumn
from fiddle_ate.io.label_normalization import are_numeric_codes, normalize_labels
from fiddle_ate.io.parsing.columns import (
    NA_VALUES,
    NUMERIC_NA_VALUES,
    convert_to_labels,
    infer_temporal_format,
    is_quantity,
    is_text,
    parse_quantities,
)
from fiddle_ate.io.parsing.numbers import infer_decimal_mark
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages import data as messages
from fiddle_ate.messages.core import Message

MAX_DENSE_LEVELS = 24  # the dummies of more levels are sparse; the fingerprints of saved files depend on it
MIN_ID_DISTINCT_SHARE = 0.9  # a text column with this many distinct values per row is an id
MIN_NUMERIC_LABEL_COUNT = 10


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The row count of each label in one column."""

    counts: pl.DataFrame  # "label" (null for a missing value) and "rows"
    is_free_text: bool  # not declared categorical, so it may be parsed as numbers or dates
    level_order: tuple[str, ...] = ()  # if the data declare one

    @classmethod
    def from_column(cls, column: pl.Series, *, is_categorical: bool) -> ValueCounts:
        cells = column if column.dtype == pl.String else convert_to_labels(column)
        counts = cells.alias("label").value_counts(name="rows")
        counts = _sum_by_label(counts.with_columns(convert_to_labels(counts["label"])))
        level_order = (
            tuple(convert_to_labels(column.dtype.categories)) if isinstance(column.dtype, pl.Enum) else ()
        )
        return cls(counts, is_text(column.dtype) and not is_categorical, level_order)

    def merge(self, other: ValueCounts) -> ValueCounts:
        counts = _sum_by_label(pl.concat([self.counts, other.counts]))
        level_order = tuple(dict.fromkeys(self.level_order + other.level_order))
        return ValueCounts(counts, self.is_free_text, level_order)


def _sum_by_label(counts: pl.DataFrame) -> pl.DataFrame:
    if counts["label"].n_unique() == len(counts):
        return counts
    return counts.group_by("label").agg(pl.col("rows").sum())


def count_label_values(frame: pl.DataFrame, categorical: Collection[str]) -> dict[str, ValueCounts]:
    """Count the values of each column that is `categorical` or is not stored as numbers or dates."""
    return {
        name: ValueCounts.from_column(frame[name], is_categorical=name in categorical)
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if name in categorical or not is_quantity(dtype)
    }


class FittedEncoding(NamedTuple):
    spec: EncodingSpec  # without missing-value indicators, unless the data are a sparse matrix
    excluded_columns: tuple[ExcludedColumn, ...] = ()


def fit_encoding_spec(
    names: Sequence[str], counts_by_name: Mapping[str, ValueCounts], parse_context: ParseContext
) -> FittedEncoding:
    """Classify the columns `names` as numeric, categorical or excluded.

    A column without value counts is stored as numbers or dates, and so needs no pass over the data.
    """
    formats = {}
    units = []
    categories = []
    excluded_columns = []
    for name, value_counts in counts_by_name.items():
        if value_counts.is_free_text and (
            text_format := infer_text_format(name, value_counts, parse_context)
        ):
            formats[name] = text_format.pattern
            units += [(name, *text_format.unit)] if text_format.unit else []
        elif reason := _get_exclusion_reason(value_counts):
            excluded_columns.append(ExcludedColumn(name, reason))
        else:
            categories.append(build_category(name, value_counts))
    numeric_names = tuple(name for name in names if name in formats or name not in counts_by_name)
    categories.sort(key=lambda category: len(category.levels) > MAX_DENSE_LEVELS)
    spec = EncodingSpec(numeric_names, tuple(categories), tuple(formats.items()), units=tuple(units))
    return FittedEncoding(spec, tuple(excluded_columns))


class TextFormat(NamedTuple):
    pattern: str  # a decimal mark or a date format
    unit: tuple[str, str] | None = None  # the prefix and suffix to strip first


def infer_text_format(name: str, value_counts: ValueCounts, parse_context: ParseContext) -> TextFormat | None:
    """Return the format of text that is meant as a quantity, even if some cells are not; None for labels."""
    counts = value_counts.counts.filter(~pl.col("label").is_in(NUMERIC_NA_VALUES)).sort("label")
    text = counts["label"].alias(name)
    row_counts = counts["rows"]
    if text.is_empty():
        return TextFormat(".") if value_counts.counts["label"].count() <= 1 else None
    if not text.str.contains(r"\d").any():
        return None
    if pattern := infer_temporal_format(text, parse_context):
        return TextFormat(pattern)
    is_number = parse_quantities(text, ".").is_not_null() | parse_quantities(text, ",").is_not_null()
    has_row_majority = 2 * row_counts.filter(is_number).sum() >= row_counts.sum()
    has_label_majority = is_number.sum() >= MIN_NUMERIC_LABEL_COUNT and 2 * is_number.sum() > len(text)
    if has_row_majority or has_label_majority:
        return TextFormat(infer_decimal_mark(text, parse_context))
    if is_measurement(text, is_nearly_unique=_is_nearly_unique(value_counts)):
        unit = find_common_unit(text)
        return TextFormat(infer_decimal_mark(strip_unit(text, *unit) if unit else text, parse_context), unit)
    return None


def _is_nearly_unique(value_counts: ValueCounts) -> bool:
    """Return whether nearly every row has a distinct label. With many labels, blank rows do not count."""
    counts = value_counts.counts.filter(~pl.col("label").is_in(NA_VALUES))
    row_counts = (counts if len(counts) > MAX_DENSE_LEVELS else value_counts.counts)["rows"]
    return len(counts) >= MIN_ID_DISTINCT_SHARE * int(row_counts.sum())


def _get_exclusion_reason(value_counts: ValueCounts) -> Message | None:
    if len(value_counts.counts) == 1:
        return messages.constant_column() if value_counts.counts["label"].count() else messages.empty_column()
    return messages.text_id_column() if _is_nearly_unique(value_counts) else None


def build_category(name: str, value_counts: ValueCounts) -> Category:
    """Order the levels as declared, or else as numbers ascending, then words, then missing-value labels."""
    labels = value_counts.counts["label"].drop_nulls()
    observed_labels = labels.filter(~labels.is_in(NA_VALUES))
    if are_numeric_codes(observed_labels):  # among numeric codes, NA can only be a missing value
        labels = observed_labels
    has_missing_level = len(labels) < len(value_counts.counts)
    if value_counts.level_order:
        present_labels = set(labels)
        levels = [level for level in dict.fromkeys(value_counts.level_order) if level in present_labels]
    else:
        labels = normalize_labels(labels).unique()
        sort_keys = [labels.is_in(NUMERIC_NA_VALUES), labels.cast(pl.Float64, strict=False), labels]
        levels = labels.to_frame().sort(sort_keys, nulls_last=True).to_series().to_list()
    return Category(name, tuple(levels), has_missing_level)
