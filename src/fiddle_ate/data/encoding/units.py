"""Distinguish measurements with a unit, such as `72 kg` or `kr 76974`, from labels and ids."""

import polars as pl

MIN_DISTINCT_COUNT = 21  # fewer distinct values, such as doses, serve as well as a category
MAX_TEMPLATE_COUNT = 5  # of unit spellings that cover most values; addresses and hashes have many more
MIN_TEMPLATE_SHARE = 0.9
MAX_SEQUENCE_SPAN = 2  # ids that were numbered in sequence span at most this multiple of their count

_NUMBER = r"[-+\u2212]?\d+(?:[.,'\s]\d{3})*(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_CELL = rf"^(?P<prefix>[^\d]*?)(?P<number>{_NUMBER})(?P<suffix>.*)$"
_COMPARATOR = r"^[<>~≤≥]?=?\s*"
_CURRENCY_PREFIX = (
    r"\p{Sc}|^(?i:kr|rs|rp|rm|ksh|ush|tsh|zł|kč|ft|lei|s?fr|tk|"
    r"usd|eur|gbp|chf|sek|nok|dkk|isk|pln|czk|huf|ron|inr|jpy|cny|krw|cad|aud|nzd|brl|mxn|zar|kes|ngn|idr)\.?\s*$"
)
_WORD_PREFIX = r"^\p{L}{1,4}\.?\s+$"
_ID_PREFIX = r"(?i)^(id|no|nr|num|pt|pat|case|subj|user|row|obs|ref|mrn|site|ward|unit)\b"
_UNIT_SUFFIX = r"""^(\s+[\p{L}°%/\p{Sc}]|[\p{Ll}°%/'"\p{Sc}][^\d]|[\p{Ll}°%'"\p{Sc}]$)[^@]*$"""


def _split_cells(labels: pl.Series) -> pl.DataFrame:
    return labels.str.extract_groups(_CELL).struct.unnest()


def is_measurement(labels: pl.Series, *, is_nearly_unique: bool) -> bool:
    """Return whether the distinct `labels` of a column are numbers with one of a few units.

    A short word before an integer may be a currency or a kind of label (`Gs 76974`, `Dept 12`). It counts
    as a unit only if the column `is_nearly_unique`, and so unusable as a category, yet is not a sequence.
    """
    if len(labels) < MIN_DISTINCT_COUNT:
        return False
    cells = _split_cells(labels).drop_nulls()
    numbers = cells["number"]
    prefixes = cells["prefix"].str.replace(_COMPARATOR, "")
    suffixes = cells["suffix"]
    is_unit_prefix = prefixes.str.contains(_CURRENCY_PREFIX)
    if numbers.str.contains("[.,]").any() or (is_nearly_unique and not _is_sequence(numbers)):
        is_unit_prefix |= prefixes.str.contains(_WORD_PREFIX) & ~prefixes.str.contains(_ID_PREFIX)
    has_unit = (is_unit_prefix | (prefixes == "")) & (suffixes.str.contains(_UNIT_SUFFIX) | (suffixes == ""))
    templates = (prefixes + "#" + suffixes.str.replace_all(r"[\d\s]", "")).filter(has_unit)
    template_counts = templates.rename("template").value_counts(sort=True)["count"]
    return bool(template_counts.head(MAX_TEMPLATE_COUNT).sum() > MIN_TEMPLATE_SHARE * len(labels))


def _is_sequence(numbers: pl.Series) -> bool:
    values = numbers.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    is_dense = len(values) > 0 and values.max() - values.min() <= MAX_SEQUENCE_SPAN * len(values)
    return bool(is_dense or numbers.str.contains(r"^0\d").any())


def find_common_unit(labels: pl.Series) -> tuple[str, str] | None:
    """Return the (prefix, suffix) that all `labels` share around their number, if there is one."""
    cells = _split_cells(labels).select(pl.col("prefix", "suffix").str.strip_chars()).unique()
    if len(cells) != 1 or cells["prefix"].has_nulls() or cells["prefix"].str.contains("^[<>~≤≥]").any():
        return None
    prefix, suffix = cells.row(0)
    return (prefix, suffix) if prefix or suffix else None


def strip_unit(text: pl.Series, prefix: str, suffix: str) -> pl.Series:
    return text.str.strip_prefix(prefix).str.strip_suffix(suffix).str.strip_chars()
