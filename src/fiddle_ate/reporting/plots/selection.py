"""Selection of the records that a plot draws."""

from collections.abc import Sequence
from typing import Any

from fiddle_ate.errors import InputError
from fiddle_ate.messages import display as messages


def resolve_result(source: Any, method_name: str) -> Any:
    """Call the method `method_name` if `source` is a fit; otherwise `source` already is its result."""
    method = getattr(source, method_name, None)
    return method() if callable(method) else source


def select_records(records: Sequence[Any], **field_values: str | None) -> list[Any]:
    """Return the records whose fields equal `field_values`. None selects the first value that occurs."""
    selected = list(records)
    for name, value in field_values.items():
        choices = tuple(dict.fromkeys(getattr(record, name) for record in selected))
        if not choices:
            raise InputError(messages.no_records_to_plot())
        if value is not None and value not in choices:
            message = messages.unknown_plot_selection(parameter=name, value=repr(value), choices=choices)
            raise InputError(message)
        required_value = choices[0] if value is None else value
        selected = [record for record in selected if getattr(record, name) == required_value]
    return selected
