"""Formatting of numbers, to the precision that their standard error supports."""

import math

STD_ERROR_DIGITS = 2  # significant digits of a standard error
DEFAULT_DIGITS = 3  # significant digits of a value that has no standard error
FLOAT_DIGITS = 15  # significant digits that a float64 preserves
MAX_FIXED_DECIMALS = 7  # more decimals switch to scientific notation
SCIENTIFIC_THRESHOLD = 1e12  # and so does this absolute value
MIN_DISPLAYED_P_VALUE = 0.001
SMALL_P_VALUE_THRESHOLD = 0.1  # smaller p-values get a third decimal


class Number(str):
    """A formatted number. Unlike user text, it is right-aligned and needs no escaping."""


class IntervalText(Number):
    """A formatted interval, whose `limits` become two columns in CSV."""

    limits: tuple[str, str]


def _count_decimals(std_error: float, value: float) -> int:
    """Return the number of decimals to show; it is negative for rounding to tens, hundreds and so on."""
    if math.isfinite(std_error) and std_error > 0:
        return STD_ERROR_DIGITS - 1 - _compute_exponent(std_error, STD_ERROR_DIGITS)
    if math.isfinite(value) and value:
        return DEFAULT_DIGITS - 1 - _compute_exponent(value, DEFAULT_DIGITS)
    return 0


def _compute_exponent(value: float, digits: int) -> int:
    """Return the decimal exponent after rounding to `digits` digits, so that 0.0996 counts as 0.10."""
    return int(f"{value:.{digits - 1}e}".partition("e")[-1])


def format_fixed(value: float | None, decimals: int) -> Number:
    """Round `value` to `decimals`, in scientific notation if it is extreme. None and NaN are blank."""
    if value is None or math.isnan(value):
        return Number("")
    if math.isinf(value):
        return Number(value)
    rounded = round(float(value), decimals) + 0.0  # adding zero turns -0.0 into 0.0
    if rounded and (decimals > MAX_FIXED_DECIMALS or abs(rounded) >= SCIENTIFIC_THRESHOLD):
        precision = min(max(decimals + _compute_exponent(rounded, FLOAT_DIGITS), 0), FLOAT_DIGITS)
        return Number(f"{rounded:.{precision}e}")
    return Number(f"{rounded:,.{max(decimals, 0) if decimals <= MAX_FIXED_DECIMALS else 0}f}")


def format_estimate(value: float, std_error: float) -> Number:
    """Round an estimate at the second significant digit of its standard error.

    Parameters
    ----------
    value
        The estimate.
    std_error
        Its standard error. Unless that is positive and finite, `value` keeps three significant digits.
    """
    return format_fixed(value, _count_decimals(std_error, value))


def format_lower_limit(low: float, std_error: float, is_ratio: bool) -> Number:
    """Format a lower limit. That of a ratio keeps two significant digits, so it is never shown as 0."""
    return format_estimate(low, min(std_error, low) if is_ratio and low > 0 else std_error)


def format_interval(low: float, high: float, std_error: float, is_ratio: bool = False) -> IntervalText:
    """Format an interval to the precision of `std_error`. It is blank if either limit is NaN."""
    limits = (format_lower_limit(low, std_error, is_ratio), format_estimate(high, std_error))
    text = IntervalText(" to ".join(limits) if all(limits) else "")
    text.limits = limits
    return text


def format_significant(value: float, digits: int = DEFAULT_DIGITS) -> Number:
    """Show at least `digits` significant digits, and every digit of the integer part."""
    decimals = _count_decimals(math.nan, value) + digits - DEFAULT_DIGITS if value else 0
    return format_fixed(value, decimals if abs(value) >= SCIENTIFIC_THRESHOLD else max(decimals, 0))


def format_integer(value: float) -> Number:
    """Round `value` to an integer, with thousands separators."""
    return format_fixed(value, 0)


def format_percent(fraction: float, decimals: int = 0) -> Number:
    """Format `fraction` as a percentage. A positive value is never shown as 0%."""
    if 0 < 100 * fraction < 0.5 * 10**-decimals:
        return Number(f"<{10.0**-decimals:.{decimals}f}%")
    return Number("" if math.isnan(fraction) else format_fixed(100 * fraction, decimals) + "%")


def format_p_value(value: float) -> Number:
    """Format a p-value with two or three decimals, or as an upper bound below `MIN_DISPLAYED_P_VALUE`."""
    if value < MIN_DISPLAYED_P_VALUE:
        return Number(f"<{MIN_DISPLAYED_P_VALUE}")
    return format_fixed(value, 3 if value < SMALL_P_VALUE_THRESHOLD else 2)


def format_level(fraction: float) -> str:
    """Format the value of an option, such as a confidence level, as an unrounded percentage."""
    return f"{100 * fraction:.10g}%"
