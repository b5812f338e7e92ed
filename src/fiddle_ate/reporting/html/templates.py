"""Render the Jinja templates of this package."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fiddle_ate.runtime.terminal import escape_for_terminal


def render_template(name: str, /, **variables: Any) -> str:
    """Render the template `name`. Every string but a `Markup` is escaped, control characters included."""
    return _create_environment().get_template(name).render(variables)


@cache
def _create_environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _escape_control_characters(value: Any) -> Any:
    return escape_for_terminal(value) if isinstance(value, str) and not isinstance(value, Markup) else value
