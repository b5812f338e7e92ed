"""Normalization of equivalent labels: 1, 1.0 and 1,00, or True and TRUE."""

from collections.abc import Sequence

import polars as pl

_NUMBER = r"^-?\d+([.,]\d+)?$"
_SCIENTIFIC = r"^-?[0-9]\.[0-9]+[eE][-+][0-9]{2}$"
_AMBIGUOUS_THOUSANDS = r"^-?[1-9]\d{0,2}[.,]\d{3}$"


def _expand_exponents(labels: pl.Series) -> pl.Series:
    """Rewrite 1.000e+00, the default format of numpy.savetxt, as 1.0."""
    is_scientific = labels.str.contains(_SCIENTIFIC).fill_null(False)
    if not is_scientific.any():
        return labels
    return labels.cast(pl.Float64, strict=False).cast(pl.String).zip_with(is_scientific, labels)


def _normalize_numbers(labels: pl.Series) -> pl.Series:
    """Use a decimal point and strip trailing zeros. 1,000 may be a thousand, so it is unchanged."""
    normalized = labels.str.replace(",", ".", literal=True).str.replace(r"\.0+$|(\.\d*[1-9])0+$", "$1")
    return normalized.zip_with(
        labels.str.contains(_NUMBER) & ~labels.str.contains(_AMBIGUOUS_THOUSANDS), labels
    )


def normalize_labels(labels: pl.Series) -> pl.Series:
    """Format the numeric codes of a whole column as the labels of a numeric column.

    Nothing changes if the notation distinguishes levels, as in the diagnoses 250.1 and 250.10.

    Parameters
    ----------
    labels
        A string column, shape (n,).
    """
    labels = _expand_exponents(labels)
    decimal_labels = labels.filter(labels.str.contains(r"\d[.,]\d")).unique()
    if decimal_labels.is_empty() or not decimal_labels.str.contains(_NUMBER).all():
        return labels
    normalized = _normalize_numbers(decimal_labels)
    point_labels = decimal_labels.str.replace(",", ".", literal=True)
    if normalized.str.contains("[.,]").any() and normalized.n_unique() < point_labels.n_unique():
        return labels
    return labels.replace(decimal_labels, normalized)


def map_labels_to_levels(labels: pl.Series, levels: Sequence[str]) -> pl.Series:
    """Map each label to its equivalent level; null if there is none, or several.

    Parameters
    ----------
    labels
        A string column, shape (n,).
    levels
        The levels of a fitted category.
    """
    known_levels = pl.Series(levels, dtype=pl.String)
    keys = _compute_keys(known_levels)
    is_unique = keys.is_unique()
    if not is_unique.any():
        return labels.clear(len(labels))
    return _compute_keys(labels).replace_strict(
        keys.filter(is_unique), known_levels.filter(is_unique), default=None
    )


def are_numeric_codes(labels: pl.Series) -> bool:
    """Return whether there are `labels`, and each is a number, true or false."""
    return not labels.is_empty() and replace_booleans_with_digits(labels).str.contains(_NUMBER).all()


def replace_booleans_with_digits(labels: pl.Series) -> pl.Series:
    return labels.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0")


def replace_no_break_spaces(labels: pl.Series) -> pl.Series:
    return labels.str.replace_all("\u00a0", " ", literal=True)


def _compute_keys(labels: pl.Series) -> pl.Series:
    labels = replace_no_break_spaces(labels)  # the levels of a saved study may contain them
    return replace_booleans_with_digits(
        _normalize_numbers(_expand_exponents(labels)).str.replace(r"^0+(\d+(\.\d+)?)$", "$1")
    )
