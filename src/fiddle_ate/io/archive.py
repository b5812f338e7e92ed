"""The container of a saved study: a ZIP file of one JSON manifest and arrays.

Reading executes nothing and imports nothing that the file names. `persistence` gives the records a meaning.
"""

import io
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from fiddle_ate.errors import InputError
from fiddle_ate.messages import persistence as messages

FILE_KIND = "fiddle-ate study"
PACKAGE_VERSION = version("fiddle-ate")
MANIFEST_NAME = "study.json"
_ARRAY_KINDS = "biufU"  # booleans, numbers and text; never objects
_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_HEADER_BYTES = 30  # the name of the first member follows

# What decoding or using a malformed record can raise. NumPy parses an array's header as Python source.
DAMAGE_ERRORS = (
    tokenize.TokenError,
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)

type StudyPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Record:
    """A record as it is stored. Values are None, numbers, text, arrays, tuples, frozendicts or records."""

    kind: str
    fields: Mapping[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Archive:
    """The content of a file, with its format number and the version of the package that wrote it."""

    content: Any
    file_format: int
    written_by: str = PACKAGE_VERSION


def write_archive(file: BinaryIO, archive: Archive) -> None:
    """Write `archive`. An array that occurs several times is stored once."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}
    manifest = {
        "kind": FILE_KIND,
        "format": archive.file_format,
        "written_by": archive.written_by,
        "content": _encode_value(archive.content, arrays),
    }
    with zipfile.ZipFile(file, "w") as zip_file:
        zip_file.writestr(zipfile.ZipInfo(MANIFEST_NAME), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.values():
            with zip_file.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(path: StudyPath, max_format: int) -> Archive:
    """Read the file at `path`. Its arrays are read-only.

    Raises
    ------
    InputError
        If the file is absent, is no study, is damaged, or has a format above `max_format`.
    """
    try:
        with open(os.path.expanduser(path), "rb") as file, report_damage(path):
            return _read_open_file(file, str(path), max_format)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(messages.study_not_readable(path=str(path), cause=str(error.strerror))) from error
    except OSError as error:
        raise InputError(messages.study_damaged(path=str(path), cause=str(error))) from error


@contextmanager
def report_damage(path: StudyPath | None) -> Iterator[None]:
    """Report an error in the block as damage to the study loaded from `path`, if there is such a file.

    The checksums do not show that the records are consistent. Enclose only code that takes no unchecked
    argument from the user, so that the records are the only possible cause.
    """
    try:
        yield
    except DAMAGE_ERRORS as error:
        if path is None or isinstance(error, InputError):
            raise
        cause = f"{type(error).__name__}: {error}"
        raise InputError(messages.study_damaged(path=str(path), cause=cause)) from error


def detect_rows(file: BinaryIO) -> bool | None:
    """Return whether a study holds per-row data, or None if `file` is not a readable study."""
    with suppress(*DAMAGE_ERRORS), zipfile.ZipFile(file) as zip_file:
        manifest = _read_manifest(zip_file, file)
        if manifest["kind"] == FILE_KIND:
            return manifest["content"]["fields"]["analysis"] is not None
    return None


def _read_open_file(file: BinaryIO, path: str, max_format: int) -> Archive:
    # A truncated study still begins with its manifest, which distinguishes it from a foreign file.
    prefix = file.read(_ZIP_HEADER_BYTES + len(MANIFEST_NAME))
    if not (prefix.startswith(_ZIP_SIGNATURE) and prefix.endswith(MANIFEST_NAME.encode())):
        raise InputError(messages.not_a_study(path=path))
    with zipfile.ZipFile(file) as zip_file:
        manifest = _read_manifest(zip_file, file)
        if manifest["kind"] != FILE_KIND:
            raise InputError(messages.not_a_study(path=path))
        file_format = manifest["format"]
        written_by = str(manifest["written_by"])
        if file_format > max_format:
            raise InputError(
                messages.study_format_too_new(
                    path=path,
                    file_format=file_format,
                    written_by=written_by,
                    version=PACKAGE_VERSION,
                    max_format=max_format,
                )
            )
        arrays = {
            member.filename: _parse_array(zip_file.read(member))
            for member in zip_file.infolist()
            if member.filename != MANIFEST_NAME
        }
    content = _decode_value(manifest["content"], arrays)
    return Archive(content=content, file_format=file_format, written_by=written_by)


def _read_manifest(zip_file: zipfile.ZipFile, file: BinaryIO) -> Any:
    members = zip_file.infolist()
    # Nothing is compressed, so reading never allocates more than the size of the file.
    is_compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
    total_size = sum(max(member.file_size, member.compress_size) for member in members)
    if is_compressed or total_size > os.fstat(file.fileno()).st_size:
        raise ValueError("a member is compressed, or larger than the file")
    return json.loads(zip_file.read(MANIFEST_NAME))


def _parse_array(member: bytes) -> np.ndarray:
    """Return a read-only view of `member`, whose header must account for exactly the remaining bytes."""
    stream = io.BytesIO(member)
    npy.read_magic(stream)
    shape, is_fortran_order, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in _ARRAY_KINDS:
        raise ValueError(f"an array has dtype {dtype}")
    values = np.frombuffer(member, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if is_fortran_order else "C")


def _encode_value(value: Any, arrays: dict[int, tuple[str, np.ndarray]]) -> Any:
    """Return `value` as JSON data. `arrays` collects each array and its member name, by identity."""
    match value:
        case np.generic():
            return _encode_value(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | str() | int() | float():
            return value
        case np.ndarray() if value.dtype.kind in _ARRAY_KINDS:
            name, _ = arrays.setdefault(id(value), (f"arrays/{len(arrays)}.npy", value))
            return {"array": name}
        case tuple():
            return [_encode_value(item, arrays) for item in value]
        case frozendict():
            return {"mapping": _encode_value(tuple(value.items()), arrays)}
        case Record():
            fields = {name: _encode_value(item, arrays) for name, item in value.fields.items()}
            return {"record": value.kind, "fields": fields}
    raise TypeError(f"A value of type {type(value).__name__} cannot be saved.")


def _decode_value(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case list():
            return tuple(_decode_value(item, arrays) for item in value)
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return arrays[name]
        case {"mapping": pairs}:
            return frozendict(_decode_value(pairs, arrays))
        case {"record": str(kind), "fields": dict(fields)}:
            return Record(kind, {name: _decode_value(item, arrays) for name, item in fields.items()})
        case dict():
            raise ValueError("an object is not a number, an array, a mapping or a record")
    return value
