"""The command-line form of an option, which a field of an options class declares in its metadata."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import validation as messages
from fiddle_ate.options.base import Options

AUTO = "auto"
_METADATA_KEY = "flag"
_UNESCAPED_COMMA = re.compile(r"(?<!\\),")


@dataclass(frozen=True, kw_only=True)
class Flag:
    """How an option is documented, parsed and formatted on the command line.

    Attributes
    ----------
    help, metavar
        The description and the placeholder in `--help`.
    value_type
        The type of one value. A flag of type `bool` takes no value.
    accepts_auto
        Whether "auto" is valid besides a number.
    is_list
        Whether the flag takes several values, separated by commas or given by repeating it.
    is_block_list
        Whether each occurrence of the flag is one item, whose parts are separated by commas.
    convert_list
        Converts the parsed list to the value of the option.
    needs_data
        Whether the value may name covariates that a fit does not retain.
    name
        The name among the arguments of a command or a report; by default `field_name`.
    declaration
        The flag for Typer, if it is not derived from `name`.
    field_name, default
        Those of the field. `collect_flags` sets them.
    """

    help: str = ""
    metavar: str = ""
    value_type: Any = str
    accepts_auto: bool = False
    is_list: bool = False
    is_block_list: bool = False
    convert_list: Callable[[list[str]], Any] = list
    needs_data: bool = False
    name: str = ""
    declaration: str = ""
    field_name: str = ""
    default: Any = None

    @property
    def spelling(self) -> str:
        """The flag as a user types it, such as `--cf-y`."""
        return self.declaration.partition("/")[0] or "--" + self.name.replace("_", "-")

    @property
    def is_required(self) -> bool:
        return self.default is MISSING and self.name == self.field_name

    def parse_value(self, value: Any) -> Any:
        """Convert the value that Typer parsed to the value of the option."""
        if self.is_block_list:
            return [block if len(block) > 1 else "".join(block) for block in map(_split_list, value)]
        if self.is_list:
            return self.convert_list([item for text in value for item in _split_list(text)])
        if self.accepts_auto and value != AUTO:
            try:
                return self.value_type(value)
            except ValueError:
                raise ParameterError(
                    messages.invalid_number_or_auto(parameter=self.name, value=repr(value))
                ) from None
        return value

    def format_arguments(self, value: Any) -> list[list[str]]:
        """Return the unquoted arguments of each occurrence of the flag, which parse back to `value`."""
        if self.value_type is bool:
            return [[self.spelling]] if value else []
        if self.is_block_list:
            blocks = tuple(value.values()) if isinstance(value, Mapping) else value
            blocks = blocks if isinstance(blocks, list | tuple) else [blocks]
            return [[self.spelling, _join_list(block)] for block in blocks]
        return [[self.spelling, _join_list(value) if self.is_list else ",".join(_flatten_value(value))]]


def declare_option(*, default: Any = MISSING, **flag_attributes: Any) -> Any:
    """Return a dataclass field whose metadata holds the `Flag` with `flag_attributes`."""
    return field(default=default, metadata={_METADATA_KEY: Flag(**flag_attributes)})


def collect_flags(*options_classes: type[Options]) -> dict[str, Flag]:
    """Return the flags that the fields of `options_classes` declare, by name and in field order."""
    flags = {}
    for options_class in options_classes:
        for option in fields(options_class):
            if declared_flag := option.metadata.get(_METADATA_KEY):
                name = declared_flag.name or option.name
                flags[name] = replace(
                    declared_flag, name=name, field_name=option.name, default=option.default
                )
    return flags


def unwrap_single_item(items: Sequence[str]) -> str | list[str]:
    """Return the only item of `items`, or else all of them."""
    return items[0] if len(items) == 1 else list(items)


def _split_list(text: str) -> list[str]:
    """Split `text` at the commas that no backslash precedes."""
    return [item.replace("\\,", ",").strip() for item in _UNESCAPED_COMMA.split(text) if item.strip()]


def _join_list(value: Any) -> str:
    return ",".join(item.replace(",", "\\,") for item in _flatten_value(value))


def _flatten_value(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{key}={text}" for key, item in value.items() for text in _flatten_value(item))
    elif isinstance(value, list | tuple):
        yield from (text for item in value for text in _flatten_value(item))
    else:
        yield "..." if value is ... else str(value)
