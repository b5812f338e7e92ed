"""Check and write the files that the output flags request."""

from collections.abc import Callable, Mapping

from fiddle_ate.errors import InputError
from fiddle_ate.io.output.files import REPORT_SUFFIXES, OutputFile, hash_path
from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.messages import cli as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.options.commands import DEFAULT_FIGURE_FORMAT, DEFAULT_TABLE_FORMAT, OutputOptions
from fiddle_ate.options.queries import QueryOptions
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.export import STANDARD_NAMES, plan_files, write_figures, write_tables
from fiddle_ate.reporting.sections.base import ProtectedPaths
from fiddle_ate.reporting.sections.registry import ROWS
from fiddle_ate.reporting.tables.table import DATA_SUFFIXES
from fiddle_ate.runtime.workers import report_progress
lazy from fiddle_ate.persistence.study_file import save_study
lazy from fiddle_ate.reporting.html.page import write_report


def check_output_paths(options: OutputOptions, protected_paths: ProtectedPaths, *, has_rows: bool) -> None:
    """Raise InputError if a requested file must not or cannot be written."""
    study_kind = OutputKind.STUDY if has_rows and not options.summaries_only else OutputKind.SUMMARIES
    paths = [path for path in (options.report, options.rows, options.save) if path is not None]
    if len(set(map(hash_path, paths))) < len(paths):
        raise InputError(messages.duplicate_output_path())
    for path, kind, suffixes in (
        (options.report, OutputKind.REPORT, REPORT_SUFFIXES),
        (options.rows, OutputKind.ROWS, DATA_SUFFIXES),
        (options.save, study_kind, ()),
    ):
        if path is not None:
            OutputFile(path, kind, protected_paths, options.overwrite).check_writable(suffixes)
    for directory, kind, file_format in (
        (options.tables, OutputKind.TABLE, options.table_format or DEFAULT_TABLE_FORMAT),
        (options.figures, OutputKind.FIGURE, options.figure_format or DEFAULT_FIGURE_FORMAT),
    ):
        if directory is not None:
            plan_files(
                directory,
                STANDARD_NAMES[kind],
                file_format,
                kind,
                protected_paths,
                overwrite=options.overwrite,
            )


def _write_study(context: ReportContext, path: str, options: OutputOptions) -> Message:
    return save_study(context, path, rows=not options.summaries_only, overwrite=options.overwrite)


def _write_report(context: ReportContext, path: str, options: OutputOptions) -> Message:
    report_progress("Writing the report")
    report_path = write_report(context, path, options.title, overwrite=options.overwrite)
    return messages.report_written(path=str(report_path))


def _write_rows(context: ReportContext, path: str, options: OutputOptions) -> Message:
    result = context.cache.get_result(ROWS, QueryOptions(estimand=context.requested_estimand))
    table = ROWS.build_view(result, context.protected_paths)
    table.save(path, overwrite=options.overwrite)
    return messages.outputs_written(count=len(table), noun="row", path=path)


def _write_tables(context: ReportContext, output_directory: str, options: OutputOptions) -> Message:
    file_format = options.table_format or DEFAULT_TABLE_FORMAT
    paths = write_tables(context, output_directory, file_format, overwrite=options.overwrite)
    return messages.outputs_written(count=len(paths), noun="table", path=output_directory)


def _write_figures(context: ReportContext, output_directory: str, options: OutputOptions) -> Message:
    report_progress("Drawing the figures")
    file_format = options.figure_format or DEFAULT_FIGURE_FORMAT
    paths = write_figures(context, output_directory, file_format, overwrite=options.overwrite)
    return messages.outputs_written(count=len(paths), noun="figure", path=output_directory)


# By the option that holds the path. The study comes first, because it takes longest to recompute.
WRITERS: Mapping[str, Callable[[ReportContext, str, OutputOptions], Message]] = frozendict(
    save=_write_study, report=_write_report, rows=_write_rows, tables=_write_tables, figures=_write_figures
)
