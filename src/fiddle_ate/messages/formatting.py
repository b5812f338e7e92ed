"""Values as text within a message."""

from collections.abc import Iterable

MAX_VALUE_LENGTH = 60
MAX_LIST_LENGTH = 8
_ELLIPSIS = "..."


def quote_value(value: object) -> str:
    """Return `value` as text in quotes, truncated to `MAX_VALUE_LENGTH` characters."""
    text = str(value)
    if len(text) > MAX_VALUE_LENGTH:
        text = text[: MAX_VALUE_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
    return repr(text)


def format_list(values: Iterable[object], max_count: int = MAX_LIST_LENGTH) -> str:
    """Return `values` as "'a', 'b' and 'c'". Those after the first `max_count` are only counted."""
    all_values = list(values)
    items = [quote_value(value) for value in all_values[:max_count]]
    if len(all_values) > max_count:
        items.append(f"{len(all_values) - max_count:,} more")
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun` as "1 row" or "1,200 rows". The plural must be regular."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
