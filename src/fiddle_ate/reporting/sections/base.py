"""The interface of a section."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fiddle_ate.options.base import Options
from fiddle_ate.options.flags import Flag, collect_flags
from fiddle_ate.options.queries import EffectOptions, QueryOptions

if TYPE_CHECKING:
    from fiddle_ate.data.sample import DatasetLoader, Sample
    from fiddle_ate.inference.state import FitState
    from fiddle_ate.reporting.context import ReportContext
    from fiddle_ate.reporting.figures import FigureSpec
    from fiddle_ate.reporting.result_cache import ErrorRecord
    from fiddle_ate.reporting.tables.table import Table

type OptionValues = Mapping[str, Any]
type ProtectedPaths = tuple[str, ...]

# The options that restrict a query to some contrasts, outcomes or rows.
SUBSET_OPTIONS = tuple(name for name in QueryOptions.list_names() if name != "estimand")


@dataclass(frozen=True, kw_only=True)
class AnalysisInputs:
    """A fit, with the data and the learner for an analysis that needs them again."""

    state: FitState
    load_dataset: DatasetLoader | None = None
    learner: Any = None


class Section[O: Options](ABC):
    """One analysis, as `Fit`, the report, the command and a saved study use it.

    Attributes
    ----------
    name
        Identifies the section in `--show`, the JSON output, the report and the keys of saved results.
    options_class
        The options of the analysis. Its fields declare the flags.
    is_reported
        Whether the report, `--tables`, `--figures` and a summary file include the section.
    is_selectable
        Whether `--show` accepts `name`.
    is_memoized
        Whether a fit retains the result.
    heading, parent_name
        The heading in the report, or the name of the section under whose heading this one appears.
    caption
        The caption of the figures.
    methods_sentence
        The section's sentence in the methods paragraph, with citations as `${key}`.
    report_row_limits
        The rows that the report shows of a table, by its name, if not the default. 0 omits the table.
    standard_tables, standard_figures
        The files that every study exports, which can therefore be checked before it is fitted.
    shareable_values
        The values of options that keep individual rows out of the result.
    pooling_options
        The options under which a stored result depends on `min_cell_count`.
    format_1_omitted_options
        The options that were not applied to this result in a summary file of format 1.
    """

    name: str
    options_class: type[O]
    is_reported = True
    is_selectable = True
    is_memoized = False
    heading = ""
    parent_name = ""
    caption = ""
    methods_sentence = ""
    report_row_limits: Mapping[str, int] = frozendict()
    standard_tables: tuple[str, ...] = ()
    standard_figures: tuple[str, ...] = ()
    shareable_values: OptionValues = frozendict()
    pooling_options: tuple[str, ...] = ()
    format_1_omitted_options: tuple[str, ...] = ()

    @property
    def method_name(self) -> str:
        """The method of `Fit`, as a design lists it among its analyses."""
        return self.name

    @cached_property
    def flags(self) -> Mapping[str, Flag]:
        """The flags of all the options, by name."""
        return collect_flags(self.options_class)

    @cached_property
    def specific_flags(self) -> Mapping[str, Flag]:
        """The flags that `effects` does not have. Giving one of them requests this section."""
        shared_names = EffectOptions.list_names()
        return {name: flag for name, flag in self.flags.items() if name not in shared_names}

    @abstractmethod
    def compute_result(self, inputs: AnalysisInputs, options: O) -> Any:
        """Run the analysis, and return records that can be saved."""

    @abstractmethod
    def build_view(self, result: Any, protected_paths: ProtectedPaths) -> Any:
        """Wrap `result` for the user, usually as a table whose exports do not replace `protected_paths`."""

    def build_options(self, values: OptionValues) -> list[O]:
        """Return the options of each result that a report with `values` has."""
        names = self.options_class.list_names()
        return [self.options_class(**{name: values[name] for name in names if name in values})]

    def collect_results(self, context: ReportContext) -> list[Table[Any] | ErrorRecord]:
        """Return the results that the report shows."""
        return context.evaluate_section(self)

    def list_hidden_tables(self, context: ReportContext) -> tuple[str, ...]:
        """Return the names of the tables that the report and the exports must omit."""
        return ()

    def list_summary_queries(self, context: ReportContext) -> Iterable[OptionValues]:
        """Return the option values of the results that a summary file stores besides its report."""
        return ()

    def anonymize_result(self, result: Any, sample: Sample) -> Any:
        """Return `result` as a summary file may store it."""
        return result

    def list_figures(self, table: Any) -> Iterable[FigureSpec]:
        """Return the figures of one result."""
        return ()

    def format_caption(self) -> str:
        """Return the caption of the figures."""
        return self.caption

    def describe_result(self, table: Any, context: ReportContext) -> str:
        """Return the paragraph that introduces one result in the report, or an empty string."""
        return ""

    def describe_error(self, error: ErrorRecord, context: ReportContext) -> str:
        """Return the paragraph that replaces a result which could not be computed."""
        if error.is_positivity_violation:
            return "Not reported, because the data lack overlap for this estimand."
        return f"Not reported. {context.render_text(error.message)}"
