"""Write every table or figure of a study to a separate file."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from fiddle_ate.errors import InputError
from fiddle_ate.io.output.files import OutputFile, PathLike
from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.messages import reporting as messages
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.sections.registry import REPORTED_SECTIONS

# The files that every study has, which can therefore be checked before it is fitted.
STANDARD_NAMES = {
    OutputKind.TABLE: tuple(name for section in REPORTED_SECTIONS for name in section.standard_tables),
    OutputKind.FIGURE: tuple(name for section in REPORTED_SECTIONS for name in section.standard_figures),
}


def write_tables(
    context: ReportContext, output_directory: PathLike, file_format: str, *, overwrite: bool = False
) -> list[Path]:
    """Write the tables of every section as "csv", "md" or "tex", and return their paths."""
    tables = [table for section in context.sections for table in context.list_tables(section)]
    names = [table.name for table in tables]
    files = plan_files(
        output_directory, names, file_format, OutputKind.TABLE, context.protected_paths, overwrite=overwrite
    )
    for file, named_table in zip(files, tables, strict=True):
        named_table.table.save(file.path, overwrite=overwrite)
    return [Path(file.path) for file in files]


def write_figures(
    context: ReportContext, output_directory: PathLike, file_format: str, *, overwrite: bool = False
) -> list[Path]:
    """Write the figures of every section as "pdf", "svg" or "png", and return their paths."""
    figures = [figure for section in context.sections for figure in context.list_figures(section)]
    names = [figure.name for figure in figures]
    files = plan_files(
        output_directory, names, file_format, OutputKind.FIGURE, context.protected_paths, overwrite=overwrite
    )
    for file, figure in zip(files, figures, strict=True):
        file.write_bytes(figure.render_bytes(file_format))
    return [Path(file.path) for file in files]


def plan_files(
    output_directory: PathLike,
    names: Iterable[str],
    file_format: str,
    kind: OutputKind,
    protected_paths: Collection[str],
    *,
    overwrite: bool,
) -> list[OutputFile]:
    """Check a file for each name, so that none is written if one is invalid. Repeated names are numbered."""
    directory = _create_directory(output_directory)
    name_counts = Counter[str]()
    files = []
    for name in names:
        name_counts[name] += 1
        stem = name if name_counts[name] == 1 else f"{name}-{name_counts[name]}"
        file = OutputFile(directory / f"{stem}.{file_format}", kind, protected_paths, overwrite)
        file.check_writable()
        files.append(file)
    return files


def _create_directory(directory: PathLike) -> Path:
    path = Path(directory).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = messages.output_directory_not_created(path=str(directory), cause=str(error.strerror))
        raise InputError(message) from error
    if not os.access(path, os.W_OK | os.X_OK):
        raise InputError(messages.export_directory_read_only(path=str(directory)))
    return path
