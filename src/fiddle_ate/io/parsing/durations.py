"""Parsing durations in text as days, and inferring their format."""

import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.formatting import quote_value

# The formats differ only in the meaning of two fields without a fraction, such as 26:30.
HOURS_FIRST = "duration h:mm"
MINUTES_FIRST = "duration m:ss"
DURATION_FORMATS = (HOURS_FIRST, MINUTES_FIRST)
SECONDS_PER_DAY = 86_400
MAX_CLOCK_LEVELS = 24  # up to this many distinct times of day such as 08:30 are a category

_SECONDS_PER_UNIT = {"days": SECONDS_PER_DAY, "hours": 3600, "minutes": 60, "seconds": 1}
_MAX_MINUTES_AS_DAYS = 60 / 24  # the value of 60:00, parsed as hours and minutes
_SIGN = r"^(?<sign>[-\u2212])?"
_FRACTION = r"[.,][0-9]+"
_CLOCK_TIME_PATTERN = rf"(?<hours>[0-9]+):(?<minutes>[0-5][0-9]):(?<seconds>[0-5][0-9](?:{_FRACTION})?)$"
_TWO_FIELD_TIME_PATTERN = r"^[-\u2212]?[0-9]+:[0-5][0-9]$"
_COMMON_PATTERNS = (
    rf"{_SIGN}(?:(?<days>[0-9]+) )?{_CLOCK_TIME_PATTERN}",  # 26:30:00, or 1 02:30:00 from SPSS
    rf"^(?<days>-?[0-9]+) days?,? \+?{_CLOCK_TIME_PATTERN}",  # pandas and Python: only the days are signed
    r"^(?<days>-?[0-9]+) days?$",
    rf"{_SIGN}(?<minutes>[0-9]+):(?<seconds>[0-5][0-9]{_FRACTION})$",
    rf"{_SIGN}P(?:(?<days>[0-9]+)D)?(?:T(?:(?<hours>[0-9]+)H)?(?:(?<minutes>[0-9]+)M)?"
    rf"(?:(?<seconds>[0-9]+(?:{_FRACTION})?)S)?)?$",  # ISO 8601
)
_TWO_FIELD_PATTERNS = {
    HOURS_FIRST: rf"{_SIGN}(?<hours>[0-9]+):(?<minutes>[0-5][0-9])$",
    MINUTES_FIRST: rf"{_SIGN}(?<minutes>[0-9]+):(?<seconds>[0-5][0-9])$",
}
# Labels such as "7 days" or "P1D" are not evidence of a duration column.
_DURATION_MARKER = r"[0-9]:[0-9]|^-?P([0-9]+D)?T[0-9]"


def parse_durations(text: pl.Series, duration_format: str) -> pl.Series:
    """Parse durations in one of `DURATION_FORMATS` as days; other cells become null."""
    days = pl.Series(text.name, dtype=pl.Float64).extend_constant(None, len(text))
    for pattern in (*_COMMON_PATTERNS, _TWO_FIELD_PATTERNS[duration_format]):
        if days.null_count() > text.null_count():
            days = days.fill_null(_parse_pattern(text, pattern))
    return days


def _parse_pattern(text: pl.Series, pattern: str) -> pl.Series:
    fields = text.str.extract_groups(pattern).struct.unnest()
    terms = [
        pl.col(unit).str.replace(",", ".", literal=True).cast(pl.Float64) * unit_seconds
        for unit, unit_seconds in _SECONDS_PER_UNIT.items()
        if unit in fields
    ]
    is_match = pl.any_horizontal(term.is_not_null() for term in terms)
    sign = pl.when(pl.col("sign").is_null()).then(1).otherwise(-1) if "sign" in fields else 1
    return fields.select(
        pl.when(is_match).then(pl.sum_horizontal(terms) * sign / SECONDS_PER_DAY)
    ).to_series()


def infer_duration_format(
    text: pl.Series, parse_context: ParseContext, *, is_quantity: bool = False
) -> str | None:
    """Return the duration format of non-null cells, or None if at most half of them are durations.

    A few distinct times of day are labels, unless `is_quantity` states that numbers are required.
    """
    fitted_format = parse_context.fitted_formats.get(text.name)
    if fitted_format in DURATION_FORMATS:
        return fitted_format
    if not text.str.contains(_DURATION_MARKER).any():
        return None
    days = parse_durations(text, HOURS_FIRST)
    if 2 * days.count() <= len(text):
        return None
    has_two_fields = text.str.contains(_TWO_FIELD_TIME_PATTERN)
    two_field_days = days.filter(has_two_fields).abs()
    other_days = days.filter(~has_two_fields).drop_nulls().abs()
    if other_days.is_empty():
        is_category = (two_field_days < 1).all() and days.drop_nulls().n_unique() <= MAX_CLOCK_LEVELS
        return None if is_category and not is_quantity else HOURS_FIRST
    if not (two_field_days > 0).any():
        return HOURS_FIRST
    # Race results omit the hours below one hour: 59:30 occurs beside 1:02:10 or 58:12.4.
    has_minutes = (two_field_days < _MAX_MINUTES_AS_DAYS).all() and (two_field_days >= 1).any()
    if has_minutes and (other_days < 1).all():
        return MINUTES_FIRST
    raise InputError(
        messages.ambiguous_duration_fields(
            column=text.name,
            cell=quote_value(text.filter(has_two_fields)[0]),
            other_cell=quote_value(text.filter(days.is_not_null() & ~has_two_fields)[0]),
        )
    )
