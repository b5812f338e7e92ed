"""Convert between the package's objects and the records of the present format, as `schema` lists them."""

from typing import Any

from fiddle_ate.designs.registry import DESIGNS
from fiddle_ate.io.archive import Record
from fiddle_ate.persistence.schema import DESIGN_KIND, SCHEMA

_KINDS_BY_CLASS = frozendict({entry.record_class: kind for kind, entry in SCHEMA.items()})
_DESIGN_CLASSES = frozenset(type(design) for design in DESIGNS.values())


class UnknownNameError(Exception):
    """A file holds a record kind, field or design that this version does not define."""

    def __init__(self, category: str, name: str) -> None:
        super().__init__(category, name)
        self.category = category
        self.name = name


def encode_records(value: Any) -> Any:
    """Return `value` with each object of the schema replaced by a `Record`."""
    value_class = type(value)
    if kind := _KINDS_BY_CLASS.get(value_class):
        attributes = SCHEMA[kind].attributes
        return Record(kind, {name: encode_records(getattr(value, attributes[name])) for name in attributes})
    if value_class in _DESIGN_CLASSES:
        return Record(DESIGN_KIND, {"name": value.metadata.name})
    if value_class in (tuple, list):
        return tuple(map(encode_records, value))
    if value_class is frozendict:
        return frozendict(encode_records(tuple(value.items())))
    return value


def decode_records(value: Any) -> Any:
    """Return `value` with each `Record` replaced by its object. No field is filled from a default.

    Raises
    ------
    UnknownNameError
        If a record, a field or a design is not known.
    KeyError
        If a record lacks a field.
    """
    match value:
        case tuple():
            return tuple(map(decode_records, value))
        case frozendict():
            return frozendict(decode_records(tuple(value.items())))
        case Record():
            return _decode_record(value)
    return value


def _decode_record(record: Record) -> Any:
    if record.kind == DESIGN_KIND:
        if (design_name := record.fields["name"]) not in DESIGNS:
            raise UnknownNameError("design", str(design_name))
        return DESIGNS[design_name]
    if record.kind not in SCHEMA:
        raise UnknownNameError("record kind", record.kind)
    entry = SCHEMA[record.kind]
    if unknown_names := record.fields.keys() - entry.attributes.keys():
        raise UnknownNameError("field", f"{record.kind}.{min(unknown_names)}")
    arguments = {
        attribute: decode_records(record.fields[name]) for name, attribute in entry.attributes.items()
    }
    return entry.record_class(**arguments)
