"""Decoding bytes."""

lazy import chardet

from fiddle_ate.errors import InputError
from fiddle_ate.messages import io_readers as messages

DETECTED_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ASCII_DETECTION_BYTES = 1 << 16  # enough to distinguish ASCII from UTF-16 without a byte-order mark


def detect_encoding(content: bytes) -> str | None:
    """Return one of `DETECTED_ENCODINGS`, or None for binary data."""
    max_bytes = _ASCII_DETECTION_BYTES if content.isascii() else len(content)
    result = chardet.detect(
        content, max_bytes=max_bytes, include_encodings=DETECTED_ENCODINGS, compat_names=False
    )
    return result["encoding"]


def transcode_to_utf8(content: bytes, encoding: str | None) -> bytes:
    """Return `content` as UTF-8 without a byte-order mark."""
    codec_name = encoding or detect_encoding(content) or "utf-8"
    if encoding is None and codec_name == "ascii":  # a subset of UTF-8: avoid two copies of a large file
        return content
    try:
        return content.decode(codec_name).lstrip("\ufeff").encode()
    except UnicodeError as error:
        raise InputError(messages.undecodable_text(cause=str(error))) from error


def decode_cell(cell: bytes) -> str:
    """Decode a binary cell. Undecodable bytes are escaped, so that binary ids remain distinct."""
    return cell.decode(detect_encoding(cell) or "ascii", "backslashreplace")
