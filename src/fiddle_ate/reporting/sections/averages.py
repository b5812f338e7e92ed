"""The sections on average effects, arm means and per-row scores."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, product
from typing import TYPE_CHECKING, Any

from fiddle_ate.options.queries import SCALES, EffectOptions, MeanOptions, QueryOptions
from fiddle_ate.reporting.sections.base import AnalysisInputs, OptionValues, ProtectedPaths, Section
lazy from fiddle_ate.analyses.effects import estimate_effects, estimate_means
lazy from fiddle_ate.analyses.records import Effect, Mean
lazy from fiddle_ate.analyses.rows import RowTable, build_row_table
lazy from fiddle_ate.io.output.kinds import OutputKind
lazy from fiddle_ate.reporting import plots
lazy from fiddle_ate.reporting.figures import FigureSpec
lazy from fiddle_ate.reporting.plots.effects import compute_forest_height
lazy from fiddle_ate.reporting.tables import averages
lazy from fiddle_ate.reporting.tables.table import Table
lazy from fiddle_ate.reporting.tables.views import build_data_table

if TYPE_CHECKING:
    from fiddle_ate.reporting.context import ReportContext
    from fiddle_ate.reporting.result_cache import ErrorRecord

MAX_EFFECTS_PER_FOREST = 30


class EffectsSection(Section[EffectOptions]):
    name = "effects"
    options_class = EffectOptions
    is_selectable = False
    heading = "Effects"
    caption = "Estimates with their confidence intervals. The dashed line marks no effect."
    report_row_limits = frozendict(effects=300)
    standard_tables = ("effects",)
    standard_figures = ("forest",)

    def compute_result(self, inputs: AnalysisInputs, options: EffectOptions) -> tuple[Effect, ...]:
        return estimate_effects(inputs.state, options)

    def build_view(self, result: tuple[Effect, ...], protected_paths: ProtectedPaths) -> Table[Effect]:
        return Table(result, averages.format_effects_table, protected_paths, record_type=Effect)

    def collect_results(self, context: ReportContext) -> list[Table[Any] | ErrorRecord]:
        return [fallback.effects for fallback in context.fallbacks] or [context.effects]

    def list_summary_queries(self, context: ReportContext) -> Iterator[OptionValues]:
        for estimand, scale, values in product(context.design.estimands, SCALES, ({}, context.options)):
            yield {**values, "estimand": estimand, "scale": scale}

    def list_figures(self, table: Table[Effect]) -> Iterator[FigureSpec]:
        for outcome in dict.fromkeys(effect.outcome for effect in table):
            outcome_effects = [effect for effect in table if effect.outcome == outcome]
            for batch in batched(outcome_effects, MAX_EFFECTS_PER_FOREST, strict=False):
                yield FigureSpec("forest", partial(plots.forest, batch), compute_forest_height(len(batch)))

    def describe_result(self, table: Table[Effect], context: ReportContext) -> str:
        if context.positivity_error is None:
            return ""
        return "The data support the effects below, which are a subset of those requested."

    def describe_error(self, error: ErrorRecord, context: ReportContext) -> str:
        # The report opens with this error.
        return ""


class MeansSection(Section[MeanOptions]):
    name = "means"
    options_class = MeanOptions
    parent_name = "effects"
    standard_tables = ("means",)
    format_1_omitted_options = ("pairs",)

    def compute_result(self, inputs: AnalysisInputs, options: MeanOptions) -> tuple[Mean, ...]:
        return estimate_means(inputs.state, options)

    def build_view(self, result: tuple[Mean, ...], protected_paths: ProtectedPaths) -> Table[Mean]:
        return Table(result, averages.format_means_table, protected_paths, record_type=Mean)

    def list_summary_queries(self, context: ReportContext) -> list[OptionValues]:
        return [{"estimand": estimand} for estimand in context.design.estimands]

    def describe_error(self, error: ErrorRecord, context: ReportContext) -> str:
        return ""


class RowsSection(Section[QueryOptions]):
    name = "rows"
    options_class = QueryOptions
    is_reported = False
    is_selectable = False

    def compute_result(self, inputs: AnalysisInputs, options: QueryOptions) -> RowTable:
        return build_row_table(inputs.state, options)

    def build_view(self, result: RowTable, protected_paths: ProtectedPaths) -> Table[dict[str, Any]]:
        return build_data_table(result.columns, protected_paths, OutputKind.ROWS, result.row_labels)
