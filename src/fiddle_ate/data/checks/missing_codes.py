"""Find values that look like undeclared missing-value codes: repeated extremes, isolated from the rest."""

import re
from collections.abc import Mapping

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.messages import data_checks as messages
from fiddle_ate.messages.core import Message

MIN_SENTINEL_COUNT = 3  # rows; fewer may be the tail of a distribution
# An extreme is isolated if its distance from all other values exceeds this multiple of their range.
ONE_DIGIT_CODE_ISOLATION = 1.0
LONG_CODE_ISOLATION = 0.5
ARBITRARY_VALUE_ISOLATION = 10.0
LOW_CARDINALITY_ISOLATION = 1e7  # for an arbitrary value beside few others, as doses 0, 1 and 50 are
LOW_CARDINALITY_THRESHOLD = 12
MIN_CODE_DISTANCE = 3  # so that -1 beside 0 and 1, or 7 beside 4 and 5, is part of a scale
MAX_DESCRIBED_COLUMNS = 10
MIN_OTHER_VALUE_COUNT = 2  # distinct values beside a code, so that they have a range
MAX_ONE_DIGIT_CODE = 9
DAYS_PER_WEEK = 7
MIN_NEGATIVE_CODE_DISTANCE = 7  # from values that are never negative, however wide their range
# Conventional codes, in either sign. Each group is tried together with the longer ones.
CODES_BY_LENGTH = (
    (7, 8, 9),
    (77, 88, 97, 98, 99, 99.9, 99.99),
    (777, 888, 996, 997, 998, 999, 999.9, 999.99),
    (7777, 8888, 9996, 9997, 9998, 9999, 9999.9, 9999.99, 32767, 32768, 65535),
    (*(10**digits - offset for digits in range(5, 12) for offset in (1, 2, 3)), 2**31 - 1, 2**31),
)
ALL_CODES = np.concatenate([[1.0], *CODES_BY_LENGTH])  # 1 counts only as -1
NONRESPONSE_LABEL = re.compile(
    r"refus|do ?n.?t know|unknown|missing|inapplicable|\bdk\b"
    r"|not (applicable|asked|ascertained|stated)|no (answer|response)",
    re.IGNORECASE,
)


def is_conventional_code(values: np.ndarray, codes: np.ndarray = ALL_CODES) -> np.ndarray:
    """Compare in float32, in which a file may have stored a code such as 999.9."""
    with np.errstate(over="ignore"):
        return np.isin(np.abs(values).astype(np.float32), codes.astype(np.float32)) & (values != 1)


def is_one_digit(values: np.ndarray) -> np.ndarray:
    return np.abs(values) < MAX_ONE_DIGIT_CODE + 1


def find_sentinels(values: np.ndarray) -> np.ndarray:
    """Return the distinct values that are isolated extremes. Zero, a common point mass, is never one."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for min_length in range(len(CODES_BY_LENGTH)):
        is_code = is_conventional_code(distinct, np.concatenate(CODES_BY_LENGTH[min_length:]))
        if min_length == 0:
            # Without a 9, a 7 is more likely a count of days.
            is_code &= (distinct != DAYS_PER_WEEK) | (MAX_ONE_DIGIT_CODE in distinct)
            is_code |= distinct == -1
        if len(codes := _select_isolated_codes(distinct[is_code], distinct[~is_code])):
            return codes
    isolation = (
        ARBITRARY_VALUE_ISOLATION if len(distinct) > LOW_CARDINALITY_THRESHOLD else LOW_CARDINALITY_ISOLATION
    )
    for index in (0, -1) if len(distinct) > MIN_OTHER_VALUE_COUNT else ():
        other_values = np.delete(distinct, index)
        is_isolated = np.abs(other_values - distinct[index]).min() > isolation * np.ptp(other_values)
        if is_isolated and distinct[index] and counts[index] >= MIN_SENTINEL_COUNT:
            return distinct[[index]]
    return distinct[:0]


def _select_isolated_codes(codes: np.ndarray, other_values: np.ndarray) -> np.ndarray:
    """Return those of the conventional `codes` that lie apart from the sorted, distinct `others`."""
    if len(other_values) < MIN_OTHER_VALUE_COUNT:
        return codes[:0]
    distances = np.maximum(other_values[0] - codes, codes - other_values[-1])
    is_rating_scale = (np.diff(other_values) == 1).all()
    is_isolated = np.where(
        is_one_digit(codes),
        is_rating_scale & (distances > ONE_DIGIT_CODE_ISOLATION * np.ptp(other_values)),
        distances > LONG_CODE_ISOLATION * np.ptp(other_values),
    )
    is_isolated |= (codes < 0) & (other_values[0] >= 0) & (distances >= MIN_NEGATIVE_CODE_DISTANCE)
    # A code that is not isolated is a measurement, and may be the neighbor of one that is.
    measurements = np.concatenate([other_values, codes[~is_isolated]])
    distances = np.maximum(measurements.min() - codes, codes - measurements.max())
    return codes[is_isolated & (distances >= MIN_CODE_DISTANCE)]


def describe_sentinels(
    name: str, values: np.ndarray, *, min_count: int, is_date: bool = False
) -> Message | None:
    """Return a clause that names the sentinels of a column, or None.

    Parameters
    ----------
    name
        The name of the column.
    values
        Shape (n,), with NaN for a missing value.
    min_count
        The number of rows that must have a sentinel.
    is_date
        Whether the values are days since 1970.
    """
    sentinels = find_sentinels(values)
    if (row_count := int(np.isin(values, sentinels).sum())) < min_count:
        return None
    texts = [str(np.datetime64(int(value), "D")) if is_date else f"{value:.7g}" for value in sentinels]
    return messages.isolated_extreme_values(column=name, values=tuple(texts), row_count=row_count)


def describe_labeled_codes(name: str, values: np.ndarray, labels: Mapping[float, str]) -> Message | None:
    """Return a clause that names a code in a numeric column whose value label denotes nonresponse."""
    for code, label in labels.items():
        if NONRESPONSE_LABEL.search(label) and (values == code).any():
            return messages.labeled_nonresponse_code(column=name, code=float(code), label=label)
    return None


def raise_for_sentinels(descriptions: list[Message]) -> None:
    """Raise one `InputError` for all the `descriptions`, if there are any."""
    if descriptions:
        listed_descriptions = tuple(descriptions[:MAX_DESCRIBED_COLUMNS])
        raise InputError(
            messages.undeclared_missing_codes(
                descriptions=listed_descriptions, omitted_count=len(descriptions) - len(listed_descriptions)
            )
        )
