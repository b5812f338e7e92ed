"""Save and read a study. Later releases must read its format, which docs/saved-studies.md describes."""

from dataclasses import replace
from typing import Any, BinaryIO

from fiddle_ate.data.sample import Sample
from fiddle_ate.designs.registry import DESIGNS
from fiddle_ate.errors import InputError
from fiddle_ate.inference.state import FitState
from fiddle_ate.io.archive import PACKAGE_VERSION, Archive, read_archive, report_damage, write_archive
from fiddle_ate.io.output.files import OutputFile, PathLike
from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.messages import reporting as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.persistence import study_content_too_new
from fiddle_ate.persistence.codec import UnknownNameError, decode_records, encode_records
from fiddle_ate.persistence.format_1 import migrate_records
from fiddle_ate.persistence.records import SavedStudy
from fiddle_ate.persistence.schema import FORMAT
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.option_values import ArgumentPlaceholder
from fiddle_ate.reporting.provenance import Provenance
from fiddle_ate.reporting.result_cache import ErrorRecord, ResultKey, build_result_key
from fiddle_ate.reporting.sections.registry import SECTIONS


def save_study(
    context: ReportContext, path: PathLike, *, rows: bool = True, overwrite: bool = False
) -> Message:
    """Write the study of `context`, with its options as the default query.

    Parameters
    ----------
    rows
        Whether to store the per-row data, if the study has them.
    overwrite
        Whether to replace a file that is not an earlier output of the same kind.

    Returns
    -------
    Message
        A notice of what the file holds.
    """
    cache = context.cache
    state = cache.state if rows else None
    kind = OutputKind.SUMMARIES if state is None else OutputKind.STUDY
    output_file = OutputFile(path, kind, context.protected_paths, overwrite)
    output_file.check_writable()
    options = context.recorded_options
    if any(isinstance(value, ArgumentPlaceholder) for _, value in options):
        raise InputError(messages.group_labels_not_savable())
    context.check_requested_results()
    _evaluate_memoized_sections(context)
    results = _collect_summary_results(context) if state is None else _collect_expensive_results(context)
    study = SavedStudy(
        provenance=cache.provenance,
        metadata=cache.metadata,
        options=options,
        results=tuple(results.items()),
        state=state,
        has_unrestricted_diagnostics=cache.has_unrestricted_diagnostics,
    )
    with output_file.open() as file:
        write_study(file, study)
    if state is None:
        return messages.summaries_saved(path=str(path))
    return messages.study_saved_with_rows(path=str(path), row_count=cache.metadata.rows)


def write_study(file: BinaryIO, study: SavedStudy) -> None:
    """Write `study` in the present format."""
    write_archive(file, Archive(content=encode_records(study), file_format=FORMAT))


def read_study(path: PathLike) -> SavedStudy:
    """Read a study of any format, or raise InputError if the file is damaged, too new, or no study."""
    archive = read_archive(path, FORMAT)
    try:
        with report_damage(path):
            content = migrate_records(archive.content) if archive.file_format == 1 else archive.content
            study = decode_records(content)
            _check_study(study)
            # The stored keys are normalized again, so that they match those of the present queries.
            results = [
                (build_result_key(name, dict(pairs)), result) for (name, pairs), result in study.results
            ]
    except UnknownNameError as error:
        raise InputError(
            study_content_too_new(
                path=str(path),
                written_by=archive.written_by,
                version=PACKAGE_VERSION,
                category=error.category,
                name=error.name,
            )
        ) from None
    return replace(study, results=tuple(results))


def _evaluate_memoized_sections(context: ReportContext) -> None:
    for section in SECTIONS.values():
        if section.is_memoized and section.method_name in context.design.analyses:
            context.evaluate_query(section, section.options_class())


def _collect_expensive_results(context: ReportContext) -> dict[ResultKey, Any]:
    """Return the results to store beside the rows: those that need training, or may need the data."""
    results = context.cache.results | context.results
    return {key: result for key, result in results.items() if _is_expensive(key)}


def _is_expensive(key: ResultKey) -> bool:
    section_name, pairs = key
    section = SECTIONS[section_name]
    values = dict(pairs)
    return section.is_memoized or any(
        flag.needs_data and values[flag.field_name] not in (None, ()) for flag in section.flags.values()
    )


def _collect_summary_results(context: ReportContext) -> dict[ResultKey, Any]:
    """Return the results of a file without rows: its report, and the summary queries of each section."""
    for section in context.sections:
        context.list_tables(section)
        for values in section.list_summary_queries(context):
            for options in section.build_options(values):
                context.evaluate_query(section, options)
    state = context.cache.state
    if state is None:
        return context.cache.results | context.results
    # Results that were stored beside the rows are not carried over, because they were not made for sharing.
    results = {}
    for key, result in context.results.items():
        section_name, _ = key
        is_error = isinstance(result, ErrorRecord)
        results[key] = result if is_error else SECTIONS[section_name].anonymize_result(result, state.sample)
    return results


def _check_study(study: Any) -> None:
    if not (
        isinstance(study, SavedStudy)
        and isinstance(study.provenance, Provenance)
        and isinstance(study.metadata, FitMetadata)
        and isinstance(study.state, FitState | None)
    ):
        raise TypeError("the content is not a study")
    if study.metadata.design not in DESIGNS:
        raise UnknownNameError("design", str(study.metadata.design))
    for (section_name, _), _ in study.results:
        if section_name not in SECTIONS:
            raise UnknownNameError("section", str(section_name))
    if study.state is not None:
        _check_codes(study.state.sample)


def _check_codes(sample: Sample) -> None:
    """Reject codes that could exhaust memory, because arrays are allocated by the largest code."""
    if sample.arm.max() >= max(len(sample.arms), 1):
        raise ValueError("an arm code exceeds the number of arms")
    if sample.cluster is not None and sample.cluster.max() >= len(sample.arm):
        raise ValueError("a cluster code exceeds the number of rows")
