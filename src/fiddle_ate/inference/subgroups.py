"""Resolve the option `by` to labeled groups of rows."""

from collections.abc import Sequence
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fiddle_ate.data.sample import Sample, Variable, check_not_excluded
from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.messages import inference as messages

MAX_DISTINCT_VALUES = 12  # a number with more distinct values is cut at its quartiles
MAX_GROUP_COUNT = 1000
VALUE_DIGITS = 15  # significant digits in the label of a value
CUT_DIGITS = 6  # and in that of a quartile
MICROSECONDS_PER_DAY = 86_400e6
QUARTILES = (0.25, 0.5, 0.75)


class Grouping(NamedTuple):
    """A partition of the rows."""

    name: str
    labels: tuple[str, ...]
    codes: np.ndarray  # (n,) indices of `labels`, each of which occurs

    def split_rows(self) -> list[np.ndarray]:
        """Return the row indices of each group."""
        order = np.argsort(self.codes.astype(np.int16), kind="stable")
        return np.split(order, np.bincount(self.codes).cumsum()[:-1])


def build_grouping(sample: Sample, by: Any) -> Grouping:
    """Cross the columns in `by`, which holds names of retained columns or `Variable`s."""
    if not by:
        raise InputError(messages.empty_group_columns())
    variables = (column if isinstance(column, Variable) else _get_variable(sample, column) for column in by)
    groups, *other_groupings = (_assign_levels(variable) for variable in variables)
    for other in other_groupings:
        labels = [f"{first}, {second}" for first in groups.labels for second in other.labels]
        codes = groups.codes * len(other.labels) + other.codes
        groups = _drop_empty_groups(f"{groups.name}, {other.name}", labels, codes)
    return groups


def _get_variable(sample: Sample, name: str | int) -> Variable:
    names = [variable.name for variable in sample.variables]
    if len(matches := ColumnLookup(names).find_matches(name)) == 1:
        return sample.variables[names.index(matches[0])]
    if ColumnLookup([sample.treatment, *(outcome.name for outcome in sample.outcomes)]).find_matches(name):
        raise InputError(messages.post_treatment_group_column(name=str(name)))
    check_not_excluded(sample, name, messages.keep_group_column_advice(name=str(name)))
    suggestions = matches or get_close_matches(str(name), names)
    is_covariate = bool(ColumnLookup(sample.encoding.sources).find_matches(name))
    if is_covariate or not suggestions:
        hint = messages.retained_columns_hint(
            names=tuple(names[: messages.MAX_LISTED_COLUMNS]), count=len(names)
        )
    else:
        hint = messages.group_column_suggestion(names=tuple(suggestions))
    raise InputError(messages.unknown_group_column(name=str(name), hint=hint))


def _assign_levels(variable: Variable) -> Grouping:
    values = variable.values
    labels = list(variable.levels)
    is_observed = ~np.isnan(values)
    if not labels:
        distinct = np.unique(values[is_observed])
        if len(distinct) <= MAX_DISTINCT_VALUES:
            labels = _format_dates(distinct) if variable.is_date else _format_numbers(distinct, VALUE_DIGITS)
            values = np.searchsorted(distinct, values)
        else:
            cuts = _find_quartile_cuts(values[is_observed])
            cut_labels = _format_dates(cuts) if variable.is_date else _format_numbers(cuts, CUT_DIGITS)
            labels = [
                str(messages.quartile_group_label(lower=lower, upper=upper, is_date=variable.is_date))
                for lower, upper in pairwise([None, *cut_labels, None])
            ]
            values = np.searchsorted(cuts, values)
    codes = np.where(is_observed, values, len(labels)).astype(np.intp)
    return _drop_empty_groups(variable.name, [*labels, str(messages.missing_group_label())], codes)


def _find_quartile_cuts(values: np.ndarray) -> np.ndarray:
    """Return the upper ends of the first three of four groups of about equal size.

    Where ties collapse the quartiles, the most frequent value is a group of its own, and the other groups
    divide the remaining rows.
    """
    cuts = np.quantile(values, QUARTILES, method="lower")
    if (np.diff([*cuts, values.max()]) > 0).all():
        return cuts
    distinct, counts = np.unique(values, return_counts=True)
    mode = distinct[counts.argmax()]
    values_below_mode = values[values < mode]
    values_above_mode = values[values > mode]
    cut_list = [mode, *([values_below_mode.max()] if len(values_below_mode) else [])]
    for side in (values_below_mode, values_above_mode):
        group_count = round(len(QUARTILES) * len(side) / (len(values_below_mode) + len(values_above_mode)))
        if group_count > 1:
            cut_list += np.quantile(side, np.arange(1, group_count) / group_count, method="lower").tolist()
    cuts = np.unique(cut_list)
    return cuts[cuts < values.max()]


def _format_numbers(values: np.ndarray, digits: int) -> list[str]:
    labels = [np.format_float_positional(value, digits, fractional=False, trim="-") for value in values]
    return labels if len(set(labels)) == len(labels) else _format_numbers(values, digits + 1)


def _format_dates(days: np.ndarray) -> list[str]:
    """Format dates to the day, or to the finer unit that distinguishes them."""
    timestamps = np.round(days * MICROSECONDS_PER_DAY).astype("datetime64[us]")
    for unit in ("D", "s", "us"):
        labels = np.datetime_as_string(timestamps.astype(f"datetime64[{unit}]")).tolist()
        if len(set(labels)) == len(labels):
            break
    return [label.replace("T", " ") for label in labels]


def _drop_empty_groups(name: str, labels: Sequence[str], codes: np.ndarray) -> Grouping:
    is_nonempty = np.bincount(codes) > 0
    if is_nonempty.sum() > MAX_GROUP_COUNT:
        raise InputError(
            messages.too_many_groups(name=name, count=int(is_nonempty.sum()), max_count=MAX_GROUP_COUNT)
        )
    occurring_labels = tuple(labels[index] for index in np.flatnonzero(is_nonempty).tolist())
    return Grouping(name, occurring_labels, (is_nonempty.cumsum() - 1)[codes])
