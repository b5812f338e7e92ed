"""Messages as data: a code, its values, and text in which each option can be named as a keyword or a flag."""

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from string.templatelib import Template, convert
from typing import NamedTuple, Self

type Text = Template | str
"""What a template function returns."""


class Option(NamedTuple):
    """An option that a message names, with the value to give it, if any."""

    name: str
    value: object = None


type OptionFormatter = Callable[[Option], str]


def format_keyword(option: Option) -> str:
    """Name an option as a Python caller writes it."""
    if option.value is None:
        return f"`{option.name}`"
    value = list(option.value) if isinstance(option.value, tuple) else option.value
    return f"{option.name}={value!r}"


class Message(str):
    """The text of a message for a Python caller, together with its code and values.

    Attributes
    ----------
    code
        The name of the template function; None for a message from a file of format 1.
    values
        The arguments of that function. They may reach a shared file, so they hold only what the text shows.
    parts
        Literal text and options, in order.
    """

    code: str | None
    values: frozendict[str, object]
    parts: tuple[str | Option, ...]

    def __new__(cls, code: str | None, values: Mapping[str, object], parts: tuple[str | Option, ...]) -> Self:
        message = super().__new__(cls, _join_parts(parts, format_keyword))
        message.code = code
        message.values = frozendict(values)
        message.parts = parts
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.code, self.values, self.parts)


def render_message(text: str, format_option: OptionFormatter) -> str:
    """Return `text` with its options named by `format_option`. Plain text names no option."""
    return _join_parts(text.parts, format_option) if isinstance(text, Message) else text


def template[**P](function: Callable[P, Text]) -> Callable[P, Message]:
    """Turn a function of keyword-only values that returns a t-string into one that returns a `Message`.

    The t-string may interpolate an `Option`, another t-string or `Message`, or a list or tuple of these,
    whose format specification is then the separator. Any other value is formatted as in an f-string.
    """

    @wraps(function)
    def build_message(*args: P.args, **kwargs: P.kwargs) -> Message:
        return Message(function.__name__, kwargs, tuple(_flatten(function(*args, **kwargs))))

    return build_message


def _flatten(value: object, format_spec: str = "") -> Iterator[str | Option]:
    match value:
        case Option():
            yield value
        case Message():
            yield from value.parts
        case Template():
            for part in value:
                if isinstance(part, str):
                    yield part
                else:
                    yield from _flatten(convert(part.value, part.conversion), part.format_spec)
        case list() | tuple():
            for index, item in enumerate(value):
                yield format_spec if index else ""
                yield from _flatten(item)
        case _:
            yield format(value, format_spec)


def _join_parts(parts: tuple[str | Option, ...], format_option: OptionFormatter) -> str:
    return "".join(part if isinstance(part, str) else format_option(part) for part in parts)
