"""Recognizes a file as an earlier output, by its content alone, so that a moved or copied file is recognized.

A study identifies itself, and a report ends with its checksum. CSV cannot contain a marker, so the
checksums of tables and figures are listed in a hidden file in their directory. An edited file matches no
checksum, and is no longer treated as an output.
"""

import hashlib
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path

from fiddle_ate.io import archive

CHECKSUM_FILE_NAME = ".fiddle_outputs"
REPORT_TRAILER = "\n<!-- fiddle-ate report, SHA-256 {} -->\n"


class OutputKind(StrEnum):
    """The type of an output. The values are stored in the checksum file."""

    STUDY = auto()
    SUMMARIES = auto()
    REPORT = auto()
    TABLE = auto()
    ROWS = auto()
    PREDICTIONS = auto()
    FIGURE = auto()


def build_report_trailer(body: bytes) -> str:
    """Return the HTML comment with the checksum of `body`, which marks a report as unedited."""
    return REPORT_TRAILER.format(hashlib.sha256(body).hexdigest())


def record_output(target: Path, content: bytes, kind: OutputKind) -> None:
    """List `content` as an output. Without the entry, replacing the file later needs `overwrite`."""
    if kind is OutputKind.REPORT:
        return
    entry = _format_entry(hashlib.sha256(content).hexdigest(), kind)
    # Appending keeps the entries of concurrent processes.
    with suppress(OSError), open(target.with_name(CHECKSUM_FILE_NAME), "a+b") as file:
        file.seek(0)
        if entry not in file.read():
            file.write(entry)


def is_previous_output(target: Path, kind: OutputKind) -> bool:
    try:
        with open(target, "rb") as file:
            if kind in (OutputKind.STUDY, OutputKind.SUMMARIES):
                return archive.detect_rows(file) == (kind is OutputKind.STUDY)
            if kind is OutputKind.REPORT:
                content = file.read()
                body = content[: -len(build_report_trailer(b""))]
                return content.endswith(build_report_trailer(body).encode())
            entries = target.with_name(CHECKSUM_FILE_NAME).read_bytes()
            return _format_entry(hashlib.file_digest(file, "sha256").hexdigest(), kind) in entries
    except OSError:
        return False


def _format_entry(checksum: str, kind: OutputKind) -> bytes:
    return f"{checksum} {kind}\n".encode()
