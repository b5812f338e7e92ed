"""Escaping of user text for a terminal."""

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_for_terminal(text: str) -> str:
    """Return `text` with escapes for the characters that move the cursor, set a color or break the line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
