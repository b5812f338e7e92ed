"""Checks of the values of options."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Literal

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import validation as messages


def convert_to_list(value: Any) -> list[Any]:
    """Return the items of an option that takes one value or several. None has no items."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def check_integer(parameter: str, value: object, *, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int, or raise a `ParameterError` unless it is an integer within the limits."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise ParameterError(
            messages.invalid_integer(parameter=parameter, value=repr(value), minimum=minimum, maximum=maximum)
        )
    return int(value)


def check_range(
    parameter: str,
    value: object,
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    closed: Literal["both", "left", "right", "neither"] = "both",
) -> float:
    """Return `value` as a float, or raise a `ParameterError` unless it is a finite number in the interval."""
    number = float(value) if isinstance(value, Real) else math.nan
    is_above_minimum = number >= minimum if closed in ("both", "left") else number > minimum
    is_below_maximum = number <= maximum if closed in ("both", "right") else number < maximum
    if not (is_above_minimum and is_below_maximum and math.isfinite(number)):
        raise ParameterError(
            messages.number_out_of_range(
                parameter=parameter, value=repr(value), minimum=minimum, maximum=maximum, closed=closed
            )
        )
    return number


def check_choice(parameter: str, value: object, choices: Sequence[str]) -> str:
    """Return the one of `choices` that `value` matches, in any case and with hyphens or underscores."""
    for choice in choices:
        if isinstance(value, str) and value.lower().replace("-", "_") == choice.replace("-", "_"):
            return choice
    raise ParameterError(
        messages.invalid_choice(parameter=parameter, value=repr(value), choices=tuple(choices))
    )
