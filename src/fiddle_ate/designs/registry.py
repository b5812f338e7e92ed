"""The designs by name. No other module imports a concrete design."""

from fiddle_ate.designs.unconfounded import Unconfounded
from fiddle_ate.errors import InputError
from fiddle_ate.inference.design import Design
from fiddle_ate.messages import designs as messages

DEFAULT_DESIGN: Design = Unconfounded()
DESIGNS: frozendict[str, Design] = frozendict({design.metadata.name: design for design in [DEFAULT_DESIGN]})


def get_design(name: str) -> Design:
    """Return the design whose `metadata.name` is `name`, or raise an `InputError`."""
    if name not in DESIGNS:
        raise InputError(messages.unknown_design(name=name, known=tuple(DESIGNS)))
    return DESIGNS[name]
