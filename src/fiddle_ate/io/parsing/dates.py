"""Parsing dates in text as days since 1970, and inferring their format."""

import polars as pl

from fiddle_ate.errors import InputError
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.formatting import quote_value

MICROSECONDS_PER_DAY = 86_400e6
DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%B %d %Y", "%d%B%Y"),
    *("%d %m %y", "%m %d %y", "%d %B %y", "%B %d %y"),
)

_TIME_FORMATS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z")
# In days since 1970. A two-digit year is parsed as a year from 1970 to 2069.
_YEAR_2000 = 10_957
_YEAR_2050 = 29_220
_DATE_FIELDS = r"^(\d{1,4}|[A-Za-z]{3,9})[-/., ]*(\d{1,2}|[A-Za-z]{3,9})[-/., ]*(\d{4}|\d{1,2})"
_DATE_PREFIX = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d\d?\b|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{4}-\d\d-\d\dT"
    r"|\d{1,2}[-/. ]*[A-Za-z]{3,9}[-/., ]*\d\d|[A-Za-z]{3,9}\.? \d{1,2},? \d\d)"
)


def parse_dates(text: pl.Series, date_format: str) -> pl.Series:
    """Parse dates in one of `DATE_FORMATS`, each with an optional time; other cells become null."""
    normalized = text if date_format.startswith("%d%B") else text.str.replace(_DATE_FIELDS, "$1 $2 $3")
    if "%Y" in date_format:
        has_full_year = normalized.str.contains(r"^\S*\d{4}|^\S+ \S+ \d{4}").fill_null(True)
        normalized = normalized.set(~has_full_year, None)
    normalized = normalized.str.replace(r"(\d)T(\d)", "$1 $2")
    days = pl.Series(text.name, dtype=pl.Float64).extend_constant(None, len(text))
    for time_format in _TIME_FORMATS:
        if days.null_count() > normalized.null_count():
            timestamps = normalized.str.to_datetime(date_format + time_format, strict=False, cache=False)
            days = days.fill_null(timestamps.dt.epoch("us") / MICROSECONDS_PER_DAY)
    return days


def infer_date_format(text: pl.Series, parse_context: ParseContext) -> str | None:
    """Return the format that parses most cells, or None if fewer than half of them are dates."""
    if text.is_empty() or 2 * text.str.contains(_DATE_PREFIX).sum() < len(text):
        return None
    days_by_format = {date_format: parse_dates(text, date_format) for date_format in DATE_FORMATS}
    best_format = min(DATE_FORMATS, key=lambda date_format: days_by_format[date_format].null_count())
    days = days_by_format[best_format]
    if 2 * days.null_count() > len(text):
        return None
    fitted_format = parse_context.fitted_formats.get(text.name)
    if fitted_format in days_by_format and days_by_format[fitted_format].null_count() == days.null_count():
        return fitted_format
    for other_days in days_by_format.values():
        ambiguous_cells = text.filter(days != other_days)
        if other_days.null_count() == days.null_count() and len(ambiguous_cells):
            raise InputError(
                messages.ambiguous_date_order(
                    column=text.name,
                    cell=quote_value(ambiguous_cells[0]),
                    allows_categorical=not parse_context.is_new_data,
                )
            )
    if "%y" in best_format and (days >= _YEAR_2050).any() and (days < _YEAR_2000).any():
        raise InputError(
            messages.ambiguous_century(column=text.name, cell=quote_value(text.filter(days >= _YEAR_2050)[0]))
        )
    return best_format
