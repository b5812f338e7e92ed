"""Resolving the names and glob patterns of an option to the columns of a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fnmatch import translate
from functools import cached_property
from typing import Any, NamedTuple

from fiddle_ate.errors import InputError
from fiddle_ate.messages import io_columns as messages
from fiddle_ate.messages.core import Message, Option
from fiddle_ate.messages.formatting import format_list
from fiddle_ate.validation import convert_to_list

_MAX_SUGGESTIONS = 3
_MAX_LISTED_COLUMNS = 12
_GLOB_CHARACTER = re.compile(r"[*?[]")


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFKC, case-folded and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_name(name: str) -> str:
    """Normalize a name as text, with hyphens and underscores as spaces and no leading comment sign."""
    return normalize_text(name.lstrip("#").replace("_", " ").replace("-", " "))


def deduplicate_names(header: Iterable[Any]) -> tuple[str, ...]:
    """Strip the cells of `header`, and append the column number to each blank or repeated name."""
    names = ["" if name is None else str(name).strip() for name in header]
    name_counts = Counter(names)
    return tuple(
        name if name and name_counts[name] == 1 else f"{name} (column {column_number})".strip()
        for column_number, name in enumerate(names, 1)
    )


class ColumnMatches(NamedTuple):
    """The columns that names and patterns select."""

    names: list[str]  # in the order of the table
    explicit_names: set[str]  # the subset that a name selects, as opposed to a pattern


class ColumnLookup:
    """A lookup that tries the exact name, then the normalized name, then a glob pattern.

    Parameters
    ----------
    names
        The distinct column names of a table.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def find_matches(self, name: Any) -> list[str]:
        """Return every column that `name` may refer to. The integer 3 also refers to the column `x3`."""
        text = str(name).strip()
        if text in self._name_set:
            return [text]
        if not isinstance(name, str) and f"x{text}" in self._name_set:
            return [f"x{text}"]
        return self._names_by_key.get(normalize_name(text), [])

    def resolve_name(self, name: Any, role: str | Option = "column") -> str:
        """Return the only column that `name` refers to.

        Parameters
        ----------
        name
            A column name, or the index of a column of an array.
        role
            How an error refers to the column: a noun, a `Message`, or the `Option` that contains `name`.

        Raises
        ------
        InputError
            If no column matches, or several do.
        """
        matches = self.find_matches(name)
        if len(matches) == 1:
            return matches[0]
        candidates = matches or [other for other in self.names if other.startswith(f"{name} (column ")]
        if candidates:
            raise InputError(
                messages.ambiguous_column_name(
                    role=_describe_role(role), name=str(name), candidates=format_list(candidates)
                )
            )
        advice = self._suggest_names(str(name))
        raise InputError(messages.column_not_found(role=_describe_role(role), name=str(name), advice=advice))

    def resolve_patterns(self, patterns: Any, role: str | Option = "column") -> ColumnMatches:
        """Return the columns that `patterns` select.

        Parameters
        ----------
        patterns
            A name or glob pattern, a sequence of them, or one comma-separated string of them.
        role
            How an error refers to a column: a noun, a `Message`, or the `Option` that contains `patterns`.

        Raises
        ------
        InputError
            If a name or pattern matches no column, or a name matches several.
        """
        if isinstance(patterns, str) and patterns == "*":
            return ColumnMatches(names=list(self.names), explicit_names=set())
        if isinstance(patterns, str) and "," in patterns and not self.find_matches(patterns):
            patterns = patterns.split(",")
        explicit_names: set[str] = set()
        matches: set[str] = set()
        for pattern in convert_to_list(patterns):
            if pattern == "*":
                matches.update(self.names)
            elif _GLOB_CHARACTER.search(str(pattern)) and not self.find_matches(pattern):
                matches.update(self._match_pattern(str(pattern).strip(), role))
            else:
                explicit_names.add(self.resolve_name(pattern, role))
        matches |= explicit_names
        names = [name for name in self.names if name in matches] if matches else []
        return ColumnMatches(names=names, explicit_names=explicit_names)

    def _match_pattern(self, pattern: str, role: str | Option) -> list[str]:
        for flags in (re.NOFLAG, re.IGNORECASE):
            if matches := list(filter(re.compile(translate(pattern), flags).match, self.names)):
                return matches
        raise InputError(
            messages.unmatched_column_pattern(
                role=_describe_role(role), pattern=pattern, advice=self._list_columns()
            )
        )

    def _suggest_names(self, name: str) -> Message:
        if keys := get_close_matches(normalize_name(name), self._names_by_key, n=_MAX_SUGGESTIONS):
            return messages.similar_names(names=tuple(self._names_by_key[key][0] for key in keys))
        return self._list_columns()

    def _list_columns(self) -> Message:
        return messages.available_columns(columns=format_list(self.names, _MAX_LISTED_COLUMNS))

    @cached_property
    def _name_set(self) -> set[str]:
        return set(self.names)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name in self.names:
            names_by_key.setdefault(normalize_name(name), []).append(name)
        return names_by_key


def _describe_role(role: str | Option) -> str:
    return messages.option_column_role(parameter=role.name) if isinstance(role, Option) else role
