"""Decides whether an output may replace a file, and writes it."""

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fiddle_ate.errors import InputError
from fiddle_ate.io.output.atomic_write import write_atomically
from fiddle_ate.io.output.kinds import OutputKind, is_previous_output, record_output
from fiddle_ate.messages import io_output as messages

PathLike = str | os.PathLike[str]

REPORT_SUFFIXES = (".html", ".htm")

_PATH_HASH_LENGTH = 32  # hexadecimal digits; saved studies contain such hashes


def hash_path(path: PathLike) -> str:
    """Return a hash of the resolved `path`, which identifies a file without disclosing directory names."""
    resolved_path = os.path.realpath(os.path.expanduser(path)).casefold()
    return hashlib.sha256(os.fsencode(resolved_path)).hexdigest()[:_PATH_HASH_LENGTH]


def encode_input_name(name: str) -> str:
    """Return an `OutputFile.protected_paths` entry that matches `name` after its directory has moved."""
    return f"name:{name.casefold()}"


@dataclass(frozen=True)
class OutputFile:
    """A file to write. It replaces only an empty file or an earlier output of its kind, unless `overwrite`.

    Attributes
    ----------
    path
        The path as the user gave it.
    kind
        The type of the output.
    protected_paths
        The path hashes and encoded names of the study's inputs, which are never replaced.
    overwrite
        Whether to replace any other file.
    """

    path: PathLike
    kind: OutputKind
    protected_paths: Collection[str] = ()
    overwrite: bool = False

    def check_writable(self, suffixes: Collection[str] = ()) -> Path:
        """Return the resolved path. Raise if it cannot be written, or if it ends in none of `suffixes`."""
        target = Path(os.path.realpath(os.path.expanduser(self.path)))
        path = str(self.path)
        exists = os.path.exists(target)
        if os.path.isdir(target):
            raise InputError(messages.output_is_directory(path=path))
        if exists and any(
            hash_path(candidate) in self.protected_paths for candidate in (target, *target.parents)
        ):
            raise InputError(messages.output_is_input(path=path))
        if suffixes and Path(self.path).suffix.lower() not in suffixes:
            raise InputError(messages.invalid_output_suffix(path=path, suffixes=tuple(suffixes)))
        if not os.path.isdir(target.parent):
            raise InputError(messages.output_parent_not_found(path=path, directory=str(target.parent)))
        if exists and not (target.is_file() and os.access(target, os.W_OK)):
            raise InputError(messages.output_not_writable(path=path))
        if not os.access(target.parent, os.W_OK | os.X_OK):
            raise InputError(messages.output_parent_read_only(path=path, directory=str(target.parent)))
        if exists and target.stat().st_size and not is_previous_output(target, self.kind):
            self._check_overwrite(target)
        return target

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield a stream for an output whose content identifies it, so that no checksum is recorded."""
        target = self.check_writable()
        try:
            with write_atomically(target) as file:
                yield file
        except OSError as error:
            raise InputError(
                messages.output_write_failed(path=str(self.path), cause=error.strerror or str(error))
            ) from error

    def write_bytes(self, content: bytes) -> None:
        """Write `content` and record its checksum."""
        with self.open() as file:
            file.write(content)
        record_output(Path(self.path).expanduser().resolve(), content, self.kind)

    def write_text(self, text: str) -> None:
        # Without a byte-order mark, Excel reads a CSV file in the system's legacy encoding.
        """Write `text` as UTF-8 and record its checksum."""
        needs_bom = Path(self.path).suffix.lower() == ".csv" and not text.isascii()
        self.write_bytes(text.encode("utf-8-sig" if needs_bom else "utf-8"))

    def _check_overwrite(self, target: Path) -> None:
        # The data may be a directory of Parquet files.
        paths = [target, *target.parents] if target.suffix == ".parquet" else [target]
        if any(encode_input_name(candidate.name) in self.protected_paths for candidate in paths):
            raise InputError(messages.output_has_input_name(path=str(self.path)))
        if not self.overwrite:
            raise InputError(messages.output_requires_overwrite(path=str(self.path), kind=self.kind.value))
