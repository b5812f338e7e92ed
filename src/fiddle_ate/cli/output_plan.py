"""Validate the output flags, then compute what a command prints and write its files."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fiddle_ate.cli.options import (
    ANALYSIS_FLAGS,
    OUTPUT_FLAGS,
    ROW_LEVEL_NAMES,
    SELECTABLE_SECTIONS,
    FlagValues,
)
from fiddle_ate.cli.streams import write_stdout
from fiddle_ate.cli.writers import WRITERS, check_output_paths
from fiddle_ate.errors import InputError, ParameterError
from fiddle_ate.messages import cli as messages
from fiddle_ate.messages.core import render_message
from fiddle_ate.options.commands import OutputOptions
from fiddle_ate.reporting.command_line import format_flag
from fiddle_ate.reporting.context import ReportContext, SectionResult, is_section_requested
from fiddle_ate.reporting.result_cache import ErrorRecord
from fiddle_ate.reporting.sections.base import OptionValues, ProtectedPaths, Section
from fiddle_ate.reporting.sections.registry import FINDINGS, REPORTED_SECTIONS
from fiddle_ate.reporting.summary import Summary
from fiddle_ate.reporting.tables.table import Table, convert_to_json
from fiddle_ate.reporting.tables.views import render_table_messages
from fiddle_ate.runtime.terminal import escape_for_terminal

ALL_SECTIONS = "all"

type SectionResults = Mapping[str, list[SectionResult]]


@dataclass(frozen=True, kw_only=True)
class CommandOutput:
    """The output of a command, which is printed after the progress bar has closed."""

    text_blocks: list[str] = field(default_factory=list)
    json_object: dict[str, Any] | None = None
    notices: list[str]
    errors: list[str]

    def print_output(
        self,
        *,
        header: Sequence[str] = (),
        footer: Sequence[str] = (),
        json_fields: Mapping[str, Any] = frozendict(),
    ) -> None:
        """Print the results and the notices, then raise the errors as one InputError."""
        if self.json_object is not None:
            content = convert_to_json({**self.json_object, **json_fields})
            write_stdout(json.dumps(content, indent=2, allow_nan=False) + "\n")
        elif self.text_blocks:
            write_stdout("\n\n".join([*header, *self.text_blocks, *footer]) + "\n")
        for notice in self.notices:
            print(escape_for_terminal(render_message(notice, format_flag)), file=sys.stderr)
        if self.errors:
            raise InputError(messages.command_errors(errors=tuple(dict.fromkeys(self.errors))))


@dataclass(frozen=True, kw_only=True)
class OutputPlan:
    """The validated output flags of a command.

    Attributes
    ----------
    row_values
        The options under which a printed section lists individual rows.
    implied_sections
        The sections that an option was given for.
    protected_paths
        The digests of the files that the command reads.
    """

    options: OutputOptions
    row_values: OptionValues
    implied_sections: tuple[Section[Any], ...]
    protected_paths: ProtectedPaths

    @classmethod
    def from_flags(
        cls, values: FlagValues, protected_paths: ProtectedPaths = (), *, has_rows: bool = True
    ) -> OutputPlan:
        """Raise InputError now, before any fitting, for an output that could not be produced later."""
        output_values = OUTPUT_FLAGS.parse_values(values)
        row_values = {name: output_values.pop(name) for name in ROW_LEVEL_NAMES if name in output_values}
        options = OutputOptions(**output_values)
        for name in options.show:
            if name.replace("_", "-") not in (*SELECTABLE_SECTIONS, ALL_SECTIONS):
                raise ParameterError(messages.unknown_section(name=name, choices=tuple(SELECTABLE_SECTIONS)))
        for section in REPORTED_SECTIONS:
            section.build_options(row_values)
        check_output_paths(options, protected_paths, has_rows=has_rows)
        implied_sections = tuple(
            section
            for given_values in (ANALYSIS_FLAGS.parse_values(values), row_values)
            for section in REPORTED_SECTIONS
            if is_section_requested(section, given_values)
        )
        return cls(
            options=options,
            row_values=row_values,
            implied_sections=implied_sections,
            protected_paths=protected_paths,
        )

    def produce_output(self, context: ReportContext) -> CommandOutput:
        """Produce every output that can be: an error in the query or in one file does not lose the fit."""
        context = replace(context, other_inputs=self.protected_paths, format_option=format_flag)
        try:
            context.check_requested_results()
        except InputError as error:
            output = self._write_files(replace(context, options={}), ["save"])
            return replace(output, errors=[error.message, *output.errors])
        output = self._write_files(context, WRITERS)
        errors = output.errors
        if context.positivity_error is not None:
            errors = [context.positivity_error.message, *errors]
            if "arms" in context.overrides:
                # The same query is still evaluated for the other arms.
                context = replace(context, options={**context.options, **context.overrides})
        results = {
            section.name: context.evaluate_with_rows(section, self.row_values)
            for section in self._list_printed_sections(context)
        }
        errors = errors + [
            result.message
            for section_results in results.values()
            for result in section_results
            if isinstance(result, ErrorRecord)
        ]
        output = replace(output, errors=errors)
        has_effects = context.positivity_error is None
        if self.options.json:
            return (
                replace(output, json_object=_build_json_object(context, results)) if has_effects else output
            )
        # Without effects there is no summary, but the diagnostics may show the cause.
        summary = [repr(Summary.from_context(context))] if has_effects else []
        return replace(output, text_blocks=summary + _format_tables(results))

    def _list_printed_sections(self, context: ReportContext) -> list[Section[Any]]:
        if ALL_SECTIONS in self.options.show:
            selected = [section for section in context.sections if section.is_selectable]
        else:
            selected = [SELECTABLE_SECTIONS[name.replace("_", "-")] for name in self.options.show]
        return list(dict.fromkeys([*selected, *self.implied_sections]))

    def _write_files(self, context: ReportContext, option_names: Iterable[str]) -> CommandOutput:
        notices: list[str] = []
        errors = []
        for name in option_names:
            if (path := getattr(self.options, name)) is not None:
                try:
                    notices.append(WRITERS[name](context, path, self.options))
                except InputError as error:
                    errors.append(error.message)
        return CommandOutput(notices=notices, errors=errors)


def _format_tables(results: SectionResults) -> list[str]:
    return [
        repr(render_table_messages(result, format_flag))
        for section_results in results.values()
        for result in section_results
        if isinstance(result, Table)
    ]


def _build_json_object(context: ReportContext, results: SectionResults) -> dict[str, Any]:
    content: dict[str, Any] = {"effects": context.effects, FINDINGS.name: [], "study": context.metadata}
    for name, section_results in {FINDINGS.name: [context.findings], **results}.items():
        match [result for result in section_results if isinstance(result, Table)]:
            case [table]:
                content[name] = table
            case [_, *_] as tables:
                content[name] = [record for table in tables for record in table]
    return content
