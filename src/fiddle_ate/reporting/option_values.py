"""Option values in a form that can be compared, hashed and saved."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

type OptionPairs = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class ArgumentPlaceholder:
    """Describes an argument that must not be recorded, such as an array or an estimator."""

    text: str

    def __repr__(self) -> str:
        return self.text


def freeze_value(value: Any) -> Any:
    """Convert mappings to frozendicts, other iterables to tuples, and other objects to placeholders."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float | ArgumentPlaceholder):
        return value
    if isinstance(value, Mapping):
        return frozendict({freeze_value(key): freeze_value(item) for key, item in value.items()})
    if isinstance(value, Iterable):
        return tuple(map(freeze_value, value))
    return ArgumentPlaceholder(repr(value))
