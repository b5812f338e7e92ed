"""Recover the options in the plain text of format 1 messages, so that the command can name them as flags."""

import ast
import re

from fiddle_ate.io.archive import Record

# The options that the release which wrote format 1 named in stored errors, findings and notes.
_OPTION_NAMES = (
    "alternative|arms|benchmarks|by|categorical|cluster|control|covariates|data|decimal|df|estimand|event|"
    "exclude|extrapolate|folds|groups|interval|keep|learner|level|missing|on|outcomes|pairs|reference|"
    "repeats|scale|separator|sheet|trim|weights"
)
_QUOTED = r"""'[^'\\\n]*'|"[^"\\\n]*\""""
_OPTION_PATTERN = re.compile(
    rf"""(?<!\w)(?:{_QUOTED})(?!\w)  # a quoted name from the data, which is skipped
    | `(?P<bare_name>{_OPTION_NAMES})`
    | (?<![\w-])(?P<name>{_OPTION_NAMES})=
      (?P<value>{_QUOTED} | \[(?:{_QUOTED})(?:,\ (?:{_QUOTED}))*\] | True\b | (?:[1-9]\d*|0)(?:\.\d+)?(?!\w)
      | (?=[\s.,;)]|$))""",
    re.VERBOSE,
)


def migrate_message(text: str) -> str | Record:
    """Return a `message` record without a code if `text` names an option, and otherwise `text`."""
    parts: list[str | Record] = []
    start = 0
    for match in _OPTION_PATTERN.finditer(text):
        if name := match["bare_name"] or match["name"]:
            value = ast.literal_eval(match["value"] or "None")
            option = Record("option", {"name": name, "value": tuple(value) if type(value) is list else value})
            parts += [text[start : match.start()], option]
            start = match.end()
    if not parts:
        return text
    return Record("message", {"code": None, "values": frozendict(), "parts": (*parts, text[start:])})
