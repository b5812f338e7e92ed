"""The results of every section under one set of options, for a summary, a report or a saved study."""

from collections.abc import Sized
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from fiddle_ate.errors import InputError
from fiddle_ate.inference.design import DesignMetadata
from fiddle_ate.messages.core import OptionFormatter, format_keyword, render_message
from fiddle_ate.options.base import Options
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.option_values import ArgumentPlaceholder, OptionPairs, freeze_value
from fiddle_ate.reporting.result_cache import (
    ErrorRecord,
    ResultCache,
    ResultKey,
    build_result_key,
    check_section_support,
    resolve_estimand,
)
from fiddle_ate.reporting.sections.base import OptionValues, ProtectedPaths, Section
from fiddle_ate.reporting.sections.registry import EFFECTS, FINDINGS, REPORT_FLAGS, REPORTED_SECTIONS
from fiddle_ate.reporting.tables.table import MultipartTable, Table

if TYPE_CHECKING:
    from fiddle_ate.reporting.figures import FigureSpec

# These arguments supply the inputs of the fit again. They are neither shown nor saved.
REFIT_ARGUMENTS = ("data", "learner")

type SectionResult = Table[Any] | ErrorRecord


class Fallback(NamedTuple):
    """A change to the options that avoids a positivity violation, and the effects under it."""

    overrides: OptionValues
    effects: Table[Any]


class NamedTable(NamedTuple):
    name: str
    table: Table[Any]


def check_report_options(values: OptionValues, design: DesignMetadata) -> None:
    """Validate the options of a report, as far as is possible without the data.

    Raises
    ------
    TypeError
        If a name is not an option.
    InputError
        If a value is invalid, or an option belongs to an analysis that `design` does not support.
    """
    for name in values:
        if name not in REPORT_FLAGS and name not in REFIT_ARGUMENTS:
            raise TypeError(f"unexpected keyword argument {name!r}")
    resolve_estimand(values.get("estimand"), design)
    for section in REPORTED_SECTIONS:
        section.build_options(values)
        if is_section_requested(section, values):
            check_section_support(section, design)


def is_section_requested(section: Section[Any], values: OptionValues) -> bool:
    """Return whether `values` has an option that only `section` takes."""
    return any(name in values for name in section.specific_flags)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportContext:
    """Computes each result once, on first use. A result that raises InputError becomes an `ErrorRecord`.

    Attributes
    ----------
    options
        The options that the user gave, without defaults.
    results
        The results so far. They hold no individual rows, so a summary file may store them.
    other_inputs
        The digests of further files that no output may replace.
    format_option
        Names the options in messages.
    """

    cache: ResultCache
    options: OptionValues = frozendict()
    results: dict[ResultKey, Any] = field(default_factory=dict)
    other_inputs: ProtectedPaths = ()
    format_option: OptionFormatter = format_keyword

    @property
    def metadata(self) -> FitMetadata:
        return self.cache.metadata

    @property
    def design(self) -> DesignMetadata:
        return self.cache.design

    @property
    def sections(self) -> list[Section[Any]]:
        """The sections of the report that the design supports."""
        return [section for section in REPORTED_SECTIONS if section.method_name in self.design.analyses]

    @property
    def protected_paths(self) -> ProtectedPaths:
        return (*self.cache.provenance.list_protected_paths(self.options.get("data")), *self.other_inputs)

    @property
    def recorded_options(self) -> OptionPairs:
        """The options as they may be shown and saved: without the data or per-row labels."""
        options = {name: value for name, value in self.options.items() if name not in REFIT_ARGUMENTS}
        if _contains_row_labels(options.get("by"), self.metadata.input_rows):
            options["by"] = ArgumentPlaceholder("labels")
        return freeze_value(options.items())

    @property
    def requested_estimand(self) -> str:
        return resolve_estimand(self.options.get("estimand"), self.design)

    @cached_property
    def effects(self) -> SectionResult:
        """The requested effects, or their positivity violation. Any other error is raised."""
        result = self._evaluate_effects({**self.options, "estimand": self.requested_estimand})
        _raise_unless_positivity_violation(result)
        return result

    @property
    def positivity_error(self) -> ErrorRecord | None:
        return self.effects if isinstance(self.effects, ErrorRecord) else None

    @cached_property
    def fallbacks(self) -> list[Fallback]:
        """After a positivity violation, each change to the options that the data support."""
        error = self.positivity_error
        if error is None:
            return []
        candidates: list[OptionValues] = [{"arms": error.arms}] if error.arms else []
        candidates += [{"estimand": estimand} for estimand in error.supported or ()]
        fallbacks = []
        for overrides in candidates:
            result = self._evaluate_effects(
                {**self.options, "estimand": self.requested_estimand, **overrides}
            )
            if isinstance(result, Table):
                fallbacks.append(Fallback(overrides=overrides, effects=result))
        return fallbacks

    @property
    def overrides(self) -> OptionValues:
        """The change to the options under which the other sections are computed."""
        return self.fallbacks[0].overrides if self.fallbacks else {}

    @property
    def reported_values(self) -> OptionValues:
        """The options of the sections other than the effects."""
        return {**self.options, "estimand": self.requested_estimand, **self.overrides}

    @property
    def reported_estimand(self) -> str:
        return self.reported_values["estimand"]

    @property
    def findings(self) -> SectionResult:
        (result,) = self.evaluate_section(FINDINGS)
        return result

    def render_text(self, text: str) -> str:
        """Return a message with its options named by `format_option`."""
        return render_message(text, self.format_option)

    def can_estimate_effects(self, values: OptionValues) -> bool:
        """Return whether the effects are available under `values`."""
        return isinstance(self._evaluate_effects(values), Table)

    def evaluate_query[O: Options](self, section: Section[O], options: O) -> Any:
        """Return the view of one result, or its `ErrorRecord`, and keep it in `results`."""
        key = build_result_key(section.name, options.get_values())
        if key not in self.results:
            self.results[key] = self._compute_result(section, options)
        return self._build_view(section, self.results[key])

    def evaluate_section(self, section: Section[Any]) -> list[SectionResult]:
        """Return the results of `section` under `reported_values`, without individual rows."""
        values = {**self.reported_values, **section.shareable_values}
        queries = section.build_options(values)
        if self.cache.has_unrestricted_diagnostics:
            omitted_names = section.format_1_omitted_options
            queries = section.build_options({name: values[name] for name in values.keys() - omitted_names})
        return [self.evaluate_query(section, options) for options in queries]

    def evaluate_with_rows(self, section: Section[Any], row_values: OptionValues) -> list[SectionResult]:
        """Return results that may list individual rows, as `row_values` ask. These are never stored."""
        if self.cache.state is None or not section.shareable_values:
            return self.evaluate_section(section)
        queries = section.build_options({**self.reported_values, **row_values})
        return [self._build_view(section, self._compute_result(section, options)) for options in queries]

    def list_tables(self, section: Section[Any]) -> list[NamedTable]:
        """Return the nonempty tables of `section`."""
        tables = []
        for result in section.collect_results(self):
            if isinstance(result, Table):
                parts = result.tables if isinstance(result, MultipartTable) else {section.name: result}
                tables += [NamedTable(name, table) for name, table in parts.items() if len(table)]
        hidden_names = section.list_hidden_tables(self)
        return [named_table for named_table in tables if named_table.name not in hidden_names]

    def list_figures(self, section: Section[Any]) -> list[FigureSpec]:
        """Return the figures of those results of `section` that could be computed."""
        tables = [result for result in section.collect_results(self) if isinstance(result, Table)]
        return [figure for table in tables for figure in section.list_figures(table)]

    def check_requested_results(self) -> None:
        """Raise the error of any result that an option requests, so that it is not silently omitted."""
        _raise_unless_positivity_violation(self.effects)
        for section in self.sections:
            if is_section_requested(section, self.options):
                for result in section.collect_results(self):
                    _raise_unless_positivity_violation(result)

    def _evaluate_effects(self, values: OptionValues) -> SectionResult:
        (options,) = EFFECTS.build_options(values)
        return self.evaluate_query(EFFECTS, options)

    def _compute_result[O: Options](self, section: Section[O], options: O) -> Any:
        # Passing `data` bypasses the stored results, so pass it only to a section that can use it.
        needs_data = any(flag.needs_data for flag in section.flags.values())
        data = self.options.get("data") if needs_data else None
        try:
            return self.cache.get_result(section, options, data=data, learner=self.options.get("learner"))
        except InputError as error:
            return ErrorRecord.from_error(error)

    def _build_view(self, section: Section[Any], result: Any) -> Any:
        return result if isinstance(result, ErrorRecord) else section.build_view(result, self.protected_paths)


def _raise_unless_positivity_violation(result: SectionResult) -> None:
    if isinstance(result, ErrorRecord) and not result.is_positivity_violation:
        raise result.build_error()


def _contains_row_labels(by: Any, row_count: int) -> bool:
    """Return whether `by` holds a label for each row, and not the names or indices of columns."""
    if isinstance(by, str) or not isinstance(by, Sized):
        return False
    # A Series is aligned by its index, so its length may differ from `row_count`.
    return len(by) == row_count or hasattr(by, "iloc")
