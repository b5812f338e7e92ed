"""Encode a role column or a binary outcome as levels, and look up the level that an option names."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fiddle_ate.io.column_lookup import normalize_text
from fiddle_ate.io.label_normalization import normalize_labels
from fiddle_ate.io.parsing.columns import NA_VALUES, convert_to_labels, mask_na_values, parse_quantities
from fiddle_ate.io.table_reader import ValueLabels
from fiddle_ate.messages import data_roles as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.data import abbreviate_names

MISSING_LEVEL_CODE = -1
_CONVENTIONAL_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"))  # (reference level, other level)


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedLevels:
    """A column as indices into its levels."""

    codes: np.ndarray  # (n,) indices into `labels`, or `MISSING_LEVEL_CODE`
    labels: list[str]
    keys: list[str]  # the normalized cell values, which differ from `labels` if there are value labels
    notes: list[Message]

    def find_level(self, value: Any) -> int | None:
        """Return the index of the level whose key or label is `value`."""
        key = str(value) if str(value) in self.keys else _normalize_keys(pl.Series([str(value)]))[0]
        if isinstance(value, bool | np.bool_) and key not in self.keys:
            key = str(int(value))
        name_lists = (self.keys, [normalize_text(label) for label in self.labels])
        return next((names.index(key) for names in name_lists if key in names), None)

    def find_conventional_reference(self) -> int | None:
        """Return the index of the 0 of 0/1, false/true or no/yes. Labels take precedence over keys."""
        for names in ([normalize_text(label) for label in self.labels], self.keys):
            for reference, other in _CONVENTIONAL_PAIRS:
                if sorted(names) == [reference, other]:
                    return names.index(reference)
        return None


class _Spelling(NamedTuple):
    cell: Any
    row_count: int
    text: str


def encode_levels(column: pl.Series, value_labels: ValueLabels | None = None) -> EncodedLevels:
    """Return the levels of `column` in sorted order, with the spellings of each merged."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if not (column.dtype.is_numeric() or column.dtype == pl.Enum):
        column = convert_to_labels(column)
    counts = column.drop_nulls().alias("cell").value_counts(name="rows").sort("cell")
    counts = counts.with_columns(
        text=mask_na_values(convert_to_labels(counts["cell"]), NA_VALUES)
    ).drop_nulls()
    if counts.is_empty():
        return EncodedLevels(codes=np.full(len(column), MISSING_LEVEL_CODE), labels=[], keys=[], notes=[])
    is_alphabetical = False
    if column.dtype == pl.String:
        numbers = parse_quantities(normalize_labels(counts["text"]), ".")
        is_alphabetical = numbers.has_nulls()
        counts = counts if is_alphabetical else counts.sort(numbers)
    cell_keys = _normalize_keys(counts["text"])
    spellings: dict[str, list[_Spelling]] = {}
    for key, row in zip(cell_keys, counts.iter_rows(), strict=True):
        spellings.setdefault(key, []).append(_Spelling(*row))
    keys = sorted(spellings) if is_alphabetical else list(spellings)
    labels = [_select_label(key, spellings[key], value_labels or {}) for key in keys]
    notes = [
        messages.spellings_merged(column=column.name, spellings=abbreviate_names(variants), level=label)
        for key, label in zip(keys, labels, strict=True)
        if len(variants := dict.fromkeys(spelling.text for spelling in spellings[key])) > 1
    ]
    if value_labels:
        labels = [
            label if labels.count(label) == 1 else f"{label} ({key})"
            for label, key in zip(labels, keys, strict=True)
        ]
    index_by_key = {key: index for index, key in enumerate(keys)}
    cell_codes = [index_by_key[key] for key in cell_keys]
    codes = column.replace_strict(
        counts["cell"], cell_codes, default=MISSING_LEVEL_CODE, return_dtype=pl.Int64
    ).fill_null(MISSING_LEVEL_CODE)
    return EncodedLevels(codes=codes.to_numpy(), labels=labels, keys=keys, notes=notes)


def _normalize_keys(text: pl.Series) -> list[str]:
    """Return keys that ignore case and spacing, and in which 1.0 and 1,00 are 1."""
    without_zero_decimals = text.str.replace(r"^([-+]?\d+)[.,]0{1,2}$|^([-+]?\d+)\.0+$", "$1$2")
    return [normalize_text(cell) for cell in normalize_labels(without_zero_decimals)]


def _select_label(key: str, spellings: list[_Spelling], value_labels: ValueLabels) -> str:
    """Return the value label, or else the normalized number, or else the most frequent spelling."""
    mode = max(spellings, key=lambda spelling: spelling.row_count)
    return value_labels.get(mode.cell) or (key if re.fullmatch(r"-?\d+(\.\d+)?", key) else mode.text)
