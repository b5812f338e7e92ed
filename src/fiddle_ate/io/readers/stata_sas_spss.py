"""Stata, SAS and SPSS files, with value labels. The missing-value codes that they declare become null."""

import codecs
import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyreadstat

from fiddle_ate.io.parsing.text import detect_encoding
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.options.fitting import ReadOptions
from fiddle_ate.runtime.memory_limits import require_memory_for_cells

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}

_SECONDS_FORMAT = re.compile(r"(?i)(TIME|DTIME|MTIME|HHMM|HOUR|MMSS)[\d.]*")  # SPSS and SAS
_MILLISECONDS_FORMAT = re.compile(r"%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|[:.s])+")  # Stata
# A larger Stata value is a timestamp, counted from 1960, that is displayed as a time of day.
_MAX_STATA_DURATION_MILLISECONDS = 10 * 365 * 86_400_000
_OLD_STATA_MISSING_DOUBLE = 2.0**333  # formats 105 and earlier; ReadStat returns it as a value
_UTF8_STATA_HEADER = re.compile(rb"<stata_dta><header><release>(?!117)")
_STATA_HEADER_BYTES = 64
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh", "mac-latin2": "mac-centraleurope"}
_BYTE_PRESERVING_ENCODING = "iso-8859-1"


def open_statistical(path: Path, read_options: ReadOptions, required_names: Sequence[str]) -> TableReader:
    suffix = path.suffix.lower()
    read_file = partial(getattr(pyreadstat, READERS[suffix]), path, output_format="polars")
    needs_detection = read_options.encoding is None and _lacks_encoding(path)
    options = {} if suffix == ".por" else {"encoding": _get_iconv_name(read_options.encoding)}
    if needs_detection:
        _, raw_metadata = read_file(metadataonly=True, encoding=_BYTE_PRESERVING_ENCODING)
        metadata_texts = _list_metadata_texts(raw_metadata)
        options["encoding"] = _detect_iconv_name(metadata_texts)
    _, metadata = read_file(metadataonly=True, **options)
    label_sets = metadata.value_labels
    if suffix == ".sas7bdat" and (catalog_path := _find_catalog(path)):
        _, catalog = pyreadstat.read_sas7bcat(catalog_path, output_format="polars", **options)
        label_sets = catalog.value_labels
    labels = {name: label_sets[key] for name, key in metadata.variable_to_label.items() if key in label_sets}

    def read_columns(requested_names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        require_memory_for_cells(metadata.number_rows or 0, len(requested_names))
        read_decoded = partial(read_file, **options)
        text_names = [name for name in requested_names if metadata.readstat_variable_types[name] == "string"]
        if needs_detection and text_names:
            raw_text, _ = read_file(usecols=text_names, encoding=_BYTE_PRESERVING_ENCODING)
            cells = [cell for column in raw_text for cell in column.unique()]
            read_decoded = partial(read_file, encoding=_detect_iconv_name([*metadata_texts, *cells]))
        frame, _ = read_decoded(usecols=list(requested_names))
        formats = {name: metadata.original_variable_types[name] or "" for name in requested_names}
        duration_names = [
            name
            for name, display_format in formats.items()
            if _SECONDS_FORMAT.fullmatch(display_format) or _MILLISECONDS_FORMAT.fullmatch(display_format)
        ]
        if duration_names:  # pyreadstat converts these to times of day, modulo 24 hours
            raw_durations, _ = read_decoded(usecols=duration_names, disable_datetime_conversion=True)
            frame = frame.with_columns(_convert_durations(raw_durations, is_stata=suffix == ".dta"))
        if suffix == ".dta":
            frame = frame.with_columns(pl.col(pl.Float64).replace(_OLD_STATA_MISSING_DOUBLE, None))
        return frame

    return TableReader(tuple(metadata.column_names), read_columns, value_labels=labels)


def _convert_durations(frame: pl.DataFrame, *, is_stata: bool) -> list[pl.Series]:
    microseconds_per_unit = 1e3 if is_stata else 1e6
    return [
        (column * microseconds_per_unit).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
        for column in frame.cast(pl.Float64)
        if not (is_stata and (column.abs() > _MAX_STATA_DURATION_MILLISECONDS).any())
    ]


def _lacks_encoding(path: Path) -> bool:
    """Return whether the format declares no encoding: SAS transport files, and Stata before version 14."""
    with path.open("rb") as stream:
        header = stream.read(_STATA_HEADER_BYTES)
    return path.suffix.lower() in (".xpt", ".dta") and not _UTF8_STATA_HEADER.match(header)


def _list_metadata_texts(metadata: Any) -> list[str | None]:
    value_labels = [label for labels in metadata.value_labels.values() for label in labels.values()]
    return [
        metadata.file_label,
        *metadata.column_names,
        *metadata.column_labels,
        *value_labels,
        *metadata.notes,
    ]


def _detect_iconv_name(texts: Iterable[str | None]) -> str | None:
    content = "\n".join([*filter(None, texts), ""]).encode(_BYTE_PRESERVING_ENCODING, "ignore")
    return "utf-8" if detect_encoding(content) == "utf-8" else "cp1252"


def _get_iconv_name(encoding: str | None) -> str | None:
    """Translate a Python codec alias for ReadStat, which passes it to iconv."""
    if encoding is None:
        return None
    name = codecs.lookup(encoding).name.replace("_", "-").replace("iso8859", "iso-8859")
    return _ICONV_NAMES.get(name, name)


def _find_catalog(path: Path) -> Path | None:
    """Return the file in which SAS stores the value labels of `path`."""
    candidates = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next(filter(Path.is_file, candidates), None)
