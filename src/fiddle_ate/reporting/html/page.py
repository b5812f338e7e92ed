"""Assemble the report."""

import re
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from markupsafe import Markup

from fiddle_ate.io.output.files import REPORT_SUFFIXES, OutputFile, PathLike
from fiddle_ate.io.output.kinds import OutputKind, build_report_trailer
from fiddle_ate.messages.core import format_keyword
from fiddle_ate.messages.formatting import format_count
from fiddle_ate.reporting.command_line import format_flag
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.figures import FigureSpec
from fiddle_ate.reporting.html import commentary
from fiddle_ate.reporting.html.methods import build_methods_paragraph
from fiddle_ate.reporting.html.templates import render_template
from fiddle_ate.reporting.labels import join_words
from fiddle_ate.reporting.result_cache import ErrorRecord
from fiddle_ate.reporting.sections.base import Section
from fiddle_ate.reporting.sections.registry import EFFECTS, FINDINGS
from fiddle_ate.reporting.summary import describe_sampling
from fiddle_ate.reporting.tables.views import render_table_messages
from fiddle_ate.runtime.terminal import escape_for_terminal

MAX_FIGURES_PER_SECTION = 6
MAX_OUTCOMES_IN_TITLE = 4
MAX_EXCLUSION_REASONS = 20
DEFAULT_ROW_LIMIT = 60
_SVG_GROUP_ID = re.compile(r'<g id="[^"]*"')  # nothing refers to these, and they repeat between figures


@dataclass(frozen=True, kw_only=True)
class RenderedSection:
    paragraphs: list[str]
    figures: list[Markup]
    caption: str
    tables: list[Markup]


@dataclass(frozen=True, kw_only=True)
class SectionGroup:
    """A heading of the report, and the sections under it."""

    name: str
    heading: str
    sections: list[RenderedSection]


def write_report(
    context: ReportContext, path: PathLike, title: str | None = None, *, overwrite: bool = False
) -> Path:
    """Write the report to `path`, which must end in .html or .htm, and return that path."""
    output_file = OutputFile(path, OutputKind.REPORT, context.protected_paths, overwrite)
    output_file.check_writable(REPORT_SUFFIXES)
    output_file.write_text(render_report(context, title))
    return Path(path)


def render_report(context: ReportContext, title: str | None = None) -> str:
    """Return the report as one self-contained HTML page."""
    provenance = context.cache.provenance
    command = provenance.format_command(context.recorded_options)
    # Messages name options in the language of the code that the report gives for reproducing it.
    context = replace(context, format_option=format_flag if command else format_keyword)
    context.check_requested_results()
    metadata = context.metadata
    outcomes = join_words((outcome.name for outcome in metadata.outcomes), max_items=MAX_OUTCOMES_IN_TITLE)
    chapters = {
        section.name: _build_section_group(context, section)
        for section in context.sections
        if section.heading
    }
    findings = context.findings
    body = render_template(
        "page.html",
        style=Markup(files(__package__).joinpath("page.css").read_text("utf-8")),
        title=title or f"The effect of {metadata.treatment} on {outcomes}",
        metadata=metadata,
        provenance=provenance,
        positivity_error=context.positivity_error,
        estimand=commentary.get_estimand_name(context.requested_estimand),
        headlines=commentary.list_summary_sentences(context),
        assumptions=commentary.describe_assumptions(context),
        has_findings=FINDINGS in context.sections,
        findings=[] if isinstance(findings, ErrorRecord) else findings,
        findings_error=FINDINGS.describe_error(findings, context)
        if isinstance(findings, ErrorRecord)
        else "",
        scope=commentary.describe_scope(context),
        sampling=list(describe_sampling(metadata)),
        excluded_columns=commentary.group_excluded_columns(context),
        max_exclusion_reasons=MAX_EXCLUSION_REASONS,
        effects=chapters.pop(EFFECTS.name),
        chapters=chapters.values(),
        methods=build_methods_paragraph(context),
        code=_escape_code(command or provenance.format_call(context.recorded_options)),
        format_count=format_count,
        render_text=context.render_text,
    )
    return body + build_report_trailer(body.encode())


def _build_section_group(context: ReportContext, parent: Section[Any]) -> SectionGroup:
    members = [section for section in context.sections if parent.name in (section.name, section.parent_name)]
    rendered = [_render_section(context, section) for section in members]
    return SectionGroup(name=parent.name, heading=parent.heading, sections=rendered)


def _render_section(context: ReportContext, section: Section[Any]) -> RenderedSection:
    paragraphs = [
        section.describe_error(result, context)
        if isinstance(result, ErrorRecord)
        else section.describe_result(result, context)
        for result in section.collect_results(context)
    ]
    tables = [
        Markup(render_table_messages(table, context.format_option).format_rows(row_limit).to_html())
        for name, table in context.list_tables(section)
        if (row_limit := section.report_row_limits.get(name, DEFAULT_ROW_LIMIT))
    ]
    figures = context.list_figures(section)
    caption = section.format_caption()
    if len(figures) > MAX_FIGURES_PER_SECTION:
        caption += (
            f" These are the first {MAX_FIGURES_PER_SECTION} of {len(figures)} panels; "
            "--figures writes them all."
        )
    return RenderedSection(
        paragraphs=list(dict.fromkeys(filter(None, paragraphs))),
        figures=[_render_inline_svg(figure) for figure in figures[:MAX_FIGURES_PER_SECTION]],
        caption=caption,
        tables=tables,
    )


def _render_inline_svg(figure: FigureSpec) -> Markup:
    document = figure.render_bytes("svg").decode()
    element = _SVG_GROUP_ID.sub("<g", document[document.index("<svg") :])
    return Markup(element.replace("<svg", f'<svg role="img" aria-label="Figure: {figure.name}"', 1))


def _escape_code(code: str) -> Markup:
    """Escape `code`, keeping its line breaks."""
    return Markup.escape("\n".join(map(escape_for_terminal, code.split("\n"))))
