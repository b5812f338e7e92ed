"""Reading the bytes of an optionally compressed file, within the available memory."""

from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import IO
lazy import zipfile

from fiddle_ate.errors import InputError
from fiddle_ate.messages import io_readers as messages
from fiddle_ate.messages.formatting import format_list
from fiddle_ate.runtime.memory_limits import require_memory

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
_CHUNK_BYTES = 1 << 24


def read_decompressed(path: Path) -> bytes:
    suffix = path.suffix.lower()
    if suffix in _COMPRESSORS:
        return _read_stream(import_module(_COMPRESSORS[suffix]).open(path), path)
    if suffix == ".zip":
        return _read_zip_member(path)
    require_memory(
        path.stat().st_size,
        messages.file_read_task(file_name=path.name),
        messages.convert_to_parquet_advice(),
    )
    return path.read_bytes()


def _read_zip_member(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise InputError(
                messages.zip_without_single_member(file_name=path.name, members=format_list(members))
            )
        return _read_stream(archive.open(members[0]), path)


def _read_stream(stream: IO[bytes], path: Path) -> bytes:
    """Check after each chunk that a copy would fit in memory, since the decompressed size is unknown."""
    output = BytesIO()
    with stream:
        while chunk := stream.read(_CHUNK_BYTES):
            output.write(chunk)
            require_memory(
                output.tell(),
                messages.decompression_task(file_name=path.name),
                messages.convert_to_parquet_advice(),
            )
    return output.getvalue()
