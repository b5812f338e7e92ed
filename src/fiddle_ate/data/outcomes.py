"""Parse the outcome columns as numbers or as binary events."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fiddle_ate.data.levels import EncodedLevels, encode_levels
from fiddle_ate.data.limits import MAX_MAGNITUDE, check_magnitude
from fiddle_ate.data.sample import BINARY_LEVEL_COUNT, Outcome
from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.io.parsing.columns import (
    convert_to_labels,
    convert_to_numbers,
    count_quantities,
    is_quantity,
    mask_na_values,
)
from fiddle_ate.io.table_reader import ParseContext, ValueLabels
from fiddle_ate.messages import data_roles as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.data import abbreviate_names
from fiddle_ate.validation import convert_to_list

MAX_BINARY_NUMERIC_VALUES = 4  # two levels, null and NaN
MAX_BINARY_SPELLINGS = 100
HEAD_ROW_COUNT = 1000  # these rows suffice to rule out most continuous columns
ROUNDING_TOLERANCE = 1e-14  # relative to the largest magnitude


class ParsedOutcomes(NamedTuple):
    outcomes: tuple[Outcome, ...]
    values: np.ndarray  # (n, outcome count), NaN for a missing value
    notes: list[Message]


def parse_outcomes(
    columns: Sequence[pl.Series],
    event: Any,
    value_labels: Mapping[str, ValueLabels],
    parse_context: ParseContext,
) -> ParsedOutcomes:
    """Return the outcomes as floats. `event` is a level, several, or a mapping from outcomes to levels."""
    names = [column.name for column in columns]
    if len(set(names)) < len(names):
        raise InputError(messages.duplicate_outcome_names(columns=abbreviate_names(names)))
    if isinstance(event, Mapping):
        lookup = ColumnLookup(names)
        role = messages.outcome_of_event_option()
        events_by_outcome = {lookup.resolve_name(name, role): [level] for name, level in event.items()}
    else:
        events_by_outcome = dict.fromkeys(names, convert_to_list(event))
    must_match = len(columns) == 1 or isinstance(event, Mapping)
    outcomes = []
    values = []
    notes = []
    for column in columns:
        if (levels := _encode_binary_levels(column, value_labels.get(column.name))) is not None:
            events = events_by_outcome.get(column.name, [])
            event_index = _find_event_level(levels, column.name, events, must_match=must_match)
            outcomes.append(Outcome(column.name, True, levels.labels[event_index]))
            values.append(np.where(levels.codes < 0, np.nan, levels.codes == event_index))
            notes += levels.notes
        else:
            numbers = parse_finite_numbers(column, parse_context)
            check_variation("outcome", column.name, numbers)
            outcomes.append(Outcome(column.name))
            values.append(numbers)
    if convert_to_list(event) and not any(outcome.binary for outcome in outcomes):
        raise InputError(messages.event_without_binary_outcome(columns=abbreviate_names(names)))
    return ParsedOutcomes(tuple(outcomes), np.column_stack(values), notes)


def parse_finite_numbers(column: pl.Series, parse_context: ParseContext) -> np.ndarray:
    """Return `column` as floats, with NaN for a missing value. Raise an `InputError` for an infinite one."""
    values = convert_to_numbers(column, None, parse_context).to_numpy()
    check_magnitude(column.name, values, parse_context)
    return values


def check_variation(role: str, name: str, values: np.ndarray) -> None:
    """Raise an `InputError` if the observed `values` are equal up to rounding."""
    observed = values[~np.isnan(values)]
    if not len(observed) or np.ptp(observed) <= max(
        ROUNDING_TOLERANCE * np.abs(observed).max(), 1 / MAX_MAGNITUDE
    ):
        raise InputError(messages.numeric_role_constant(role=role, column=name))


def _encode_binary_levels(column: pl.Series, value_labels: ValueLabels | None) -> EncodedLevels | None:
    """Return the levels of a binary outcome, or None for a numeric one. Raise for any other."""
    if is_quantity(column.dtype):
        has_numbers = True
        is_numeric = (
            column.head(HEAD_ROW_COUNT).n_unique() > MAX_BINARY_NUMERIC_VALUES
            or column.n_unique() > MAX_BINARY_NUMERIC_VALUES
        )
    else:
        text = mask_na_values(convert_to_labels(column)).drop_nulls().unique()
        number_count = count_quantities(text)
        has_numbers = number_count > 0
        is_numeric = number_count > BINARY_LEVEL_COUNT or (has_numbers and len(text) > MAX_BINARY_SPELLINGS)
    if is_numeric:
        return None
    levels = encode_levels(column, value_labels)
    if len(levels.labels) == BINARY_LEVEL_COUNT:
        return levels
    if len(levels.labels) < BINARY_LEVEL_COUNT:
        raise InputError(messages.constant_outcome(column=column.name, level=next(iter(levels.labels), None)))
    if has_numbers:
        return None
    raise InputError(
        messages.outcome_has_several_labels(column=column.name, levels=abbreviate_names(levels.labels))
    )


def _find_event_level(levels: EncodedLevels, name: str, events: list[Any], *, must_match: bool) -> int:
    """Return the level among `events`. Unless they `must_match`, they may be meant for other outcomes."""
    matches = {level for event in events if (level := levels.find_level(event)) is not None}
    if len(matches) == 1:
        return matches.pop()
    reference = levels.find_conventional_reference()
    if not matches and not (events and must_match) and reference is not None:
        return 1 - reference
    raise InputError(
        messages.event_not_identified(
            column=name,
            levels=abbreviate_names(levels.labels),
            events=abbreviate_names(events) if events else None,
        )
    )
