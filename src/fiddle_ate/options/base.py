"""The base class of the options."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Options:
    """Validated options. An analysis that has no options takes an instance of this class."""

    @classmethod
    def list_names(cls) -> tuple[str, ...]:
        """Return the names of the options, in field order."""
        return tuple(field.name for field in fields(cls))

    def get_values(self) -> dict[str, Any]:
        """Return the value of every option by name, without copying it."""
        return {name: getattr(self, name) for name in self.list_names()}

    def _set_normalized_fields(self, **values: object) -> None:
        """Replace fields by their validated values, during `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)
