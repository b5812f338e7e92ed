"""The sections on findings, baseline characteristics, overlap, balance, selection and model fit."""

from collections.abc import Iterator
from dataclasses import fields
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

from fiddle_ate.options.base import Options
from fiddle_ate.options.queries import OverlapOptions, QueryOptions
from fiddle_ate.reporting.sections.base import (
    SUBSET_OPTIONS,
    AnalysisInputs,
    OptionValues,
    ProtectedPaths,
    Section,
)
lazy from fiddle_ate.analyses.diagnostics.balance import summarize_balance
lazy from fiddle_ate.analyses.diagnostics.baseline import summarize_baseline
lazy from fiddle_ate.analyses.diagnostics.findings import run_diagnostic_checks
lazy from fiddle_ate.analyses.diagnostics.model_fit import summarize_model_fit
lazy from fiddle_ate.analyses.diagnostics.overlap import summarize_overlap
lazy from fiddle_ate.analyses.diagnostics.records import (
    Balance,
    Characteristic,
    Finding,
    ModelFit,
    Overlap,
    SelectionSummary,
)
lazy from fiddle_ate.analyses.diagnostics.selected import summarize_selection
lazy from fiddle_ate.messages.formatting import format_count
lazy from fiddle_ate.reporting import plots
lazy from fiddle_ate.reporting.figures import SHORT_FIGURE_HEIGHT, FigureSpec
lazy from fiddle_ate.reporting.labels import format_arm_name, format_estimand_name
lazy from fiddle_ate.reporting.number_format import format_percent
lazy from fiddle_ate.reporting.plots.diagnostics import (
    IMBALANCE_REFERENCE,
    MAX_BALANCE_COVARIATES,
    compute_balance_height,
    compute_covariate_imbalance,
    compute_overlap_height,
)
lazy from fiddle_ate.reporting.tables import diagnostics
lazy from fiddle_ate.reporting.tables.table import ColumnarRecords, MultipartTable, Table
lazy from fiddle_ate.reporting.tables.views import PartLayout, build_multipart_table

if TYPE_CHECKING:
    from fiddle_ate.reporting.context import ReportContext

PRINTED_BALANCE_ROWS = 20


class FindingsSection(Section[QueryOptions]):
    name = "findings"
    options_class = QueryOptions

    def compute_result(self, inputs: AnalysisInputs, options: QueryOptions) -> tuple[Finding, ...]:
        return run_diagnostic_checks(inputs.state, options)

    def build_view(self, result: tuple[Finding, ...], protected_paths: ProtectedPaths) -> Table[Finding]:
        return Table(result, diagnostics.format_findings_table, protected_paths, record_type=Finding)

    def list_summary_queries(self, context: ReportContext) -> Iterator[OptionValues]:
        for estimand, values in product(context.design.estimands, ({}, context.options)):
            yield {**values, "estimand": estimand}


class BaselineSection(Section[Options]):
    name = "baseline"
    options_class = Options
    heading = "Baseline characteristics"
    report_row_limits = frozendict(baseline=150)
    standard_tables = ("baseline",)

    def compute_result(self, inputs: AnalysisInputs, options: Options) -> tuple[Characteristic, ...]:
        return summarize_baseline(inputs.state)

    def build_view(
        self, result: tuple[Characteristic, ...], protected_paths: ProtectedPaths
    ) -> Table[Characteristic]:
        return Table(result, diagnostics.format_baseline_table, protected_paths, record_type=Characteristic)

    def describe_result(self, table: Table[Characteristic], context: ReportContext) -> str:
        metadata = context.metadata
        sentences = []
        if len({record.covariate for record in table}) < metadata.covariates:
            sentences.append(
                f"Of {metadata.covariates:,} covariates, these are the ones that were kept or that differ "
                "most between arms."
            )
        if metadata.weights:
            sentences.append(f"Means, standard deviations and shares are weighted by {metadata.weights}.")
        return " ".join(sentences)


class OverlapSection(Section[OverlapOptions]):
    name = "overlap"
    options_class = OverlapOptions
    heading = "Overlap"
    caption = (
        "The propensity score of an arm, among the rows in it (upward) and the others (downward). "
        "Where one side is empty, rows have no counterparts."
    )
    standard_tables = ("arms",)
    standard_figures = ("overlap",)
    shareable_values = frozendict(top=0)
    format_1_omitted_options = SUBSET_OPTIONS

    def compute_result(self, inputs: AnalysisInputs, options: OverlapOptions) -> Overlap:
        return summarize_overlap(inputs.state, options)

    def build_view(self, result: Overlap, protected_paths: ProtectedPaths) -> MultipartTable:
        layouts = {
            "arms": PartLayout(partial(diagnostics.format_arm_overlap_table, result)),
            "influential": PartLayout(diagnostics.format_influence_table, max_rows=10),
        }
        return build_multipart_table(result, layouts, protected_paths)

    def build_options(self, values: OptionValues) -> list[OverlapOptions]:
        # An arm that is excluded for lack of overlap must still appear in this diagnostic.
        return super().build_options({**values, "arms": None})

    def list_figures(self, table: MultipartTable) -> Iterator[FigureSpec]:
        yield FigureSpec("overlap", partial(plots.overlap, table), compute_overlap_height(table))

    def describe_result(self, table: MultipartTable, context: ReportContext) -> str:
        min_arm = min(table.arms, key=lambda arm: arm.effective_rows / arm.rows)
        return (
            f"Weighting for the {format_estimand_name(table.estimand)} costs most in "
            f"{format_arm_name(min_arm.arm)}, whose "
            f"{format_count(min_arm.rows, 'row')} have an effective sample "
            f"size of {min_arm.effective_rows:,.0f} "
            f"({format_percent(min_arm.effective_rows / min_arm.rows)})."
        )


class BalanceSection(Section[QueryOptions]):
    name = "balance"
    options_class = QueryOptions
    heading = "Balance"
    report_row_limits = frozendict(balance=10)
    standard_tables = ("balance",)
    standard_figures = ("balance",)
    format_1_omitted_options = SUBSET_OPTIONS

    def compute_result(self, inputs: AnalysisInputs, options: QueryOptions) -> Balance:
        return summarize_balance(inputs.state, options)

    def build_view(self, result: Balance, protected_paths: ProtectedPaths) -> Table[Any]:
        arrays = {field.name: getattr(result, field.name) for field in fields(diagnostics.BalanceRecord)}
        records = ColumnarRecords(arrays, diagnostics.BalanceRecord)
        return Table(
            records,
            partial(diagnostics.format_balance_table, result),
            protected_paths,
            max_display_rows=PRINTED_BALANCE_ROWS,
        )

    def list_figures(self, table: Table[Any]) -> Iterator[FigureSpec]:
        covariate_count = len(set(table["covariate"].tolist()))
        height = compute_balance_height(covariate_count)
        if covariate_count:
            yield FigureSpec("balance", partial(plots.balance, table), height)
        if covariate_count > MAX_BALANCE_COVARIATES:
            yield FigureSpec("balance-profile", partial(plots.balance_profile, table), height)

    def format_caption(self) -> str:
        return (
            "Differences between the arms, in standard deviations; with several contrasts, the largest. "
            f"The dashed line marks {IMBALANCE_REFERENCE}."
        )

    def describe_result(self, table: Table[Any], context: ReportContext) -> str:
        names, before, after = compute_covariate_imbalance(table)
        imbalanced_count = int((after > IMBALANCE_REFERENCE).sum())
        factors = " and factors" if "factor" in table["kind"] else ""
        sentence = (
            f"Of {format_count(len(names), 'column')}{factors}, "
            f"{int((before > IMBALANCE_REFERENCE).sum()):,} differed between arms by more than "
            f"{IMBALANCE_REFERENCE} standard deviations before weighting for the "
            f"{format_estimand_name(context.reported_estimand)}, and {imbalanced_count:,} after."
        )
        if not imbalanced_count:
            return sentence
        flagged_count = len(set(table["covariate"][table["flagged"]].tolist()))
        verb = "are" if flagged_count > 1 else "is"
        return f"{sentence} Of those, {flagged_count or 'none'} {verb} beyond sampling variation."


class SelectionSection(Section[Options]):
    name = "selected"
    options_class = Options
    heading = "Factors and selected covariates"
    caption = "The share of the standardized covariates' variance that each factor explains."
    report_row_limits = frozendict(covariates=15, factors=10)

    def compute_result(self, inputs: AnalysisInputs, options: Options) -> SelectionSummary:
        return summarize_selection(inputs.state)

    def build_view(self, result: SelectionSummary, protected_paths: ProtectedPaths) -> MultipartTable:
        layouts = {
            "covariates": PartLayout(diagnostics.format_selection_table, max_rows=20),
            "factors": PartLayout(diagnostics.format_factors_table, max_rows=10),
        }
        return build_multipart_table(result, layouts, protected_paths)

    def list_figures(self, table: MultipartTable) -> Iterator[FigureSpec]:
        if len(table.factors) > 1:
            yield FigureSpec("factors", partial(plots.factors, table), SHORT_FIGURE_HEIGHT)

    def describe_result(self, table: MultipartTable, context: ReportContext) -> str:
        factors = "no factors"
        if table.factors:
            share = format_percent(sum(factor.variance_share for factor in table.factors))
            factors = (
                f"{format_count(len(table.factors), 'factor')}, with {share} of the covariates' variance"
            )
        columns = format_count(len({record.covariate for record in table.covariates}), "column")
        return f"The models used {factors}, and selected {columns} in at least one fold."


class ModelFitSection(Section[QueryOptions]):
    name = "model_fit"
    options_class = QueryOptions
    heading = "Model fit"
    caption = (
        "Observed against predicted values, in bins of the prediction, with two standard errors. "
        "A calibrated model follows the dashed line."
    )
    report_row_limits = frozendict(calibration=0)
    standard_tables = ("models", "calibration")
    standard_figures = ("calibration",)
    format_1_omitted_options = SUBSET_OPTIONS

    def compute_result(self, inputs: AnalysisInputs, options: QueryOptions) -> ModelFit:
        return summarize_model_fit(inputs.state, options)

    def build_view(self, result: ModelFit, protected_paths: ProtectedPaths) -> MultipartTable:
        layouts = {
            "estimators": PartLayout(partial(diagnostics.format_estimators_table, result), max_rows=30),
            "models": PartLayout(diagnostics.format_model_fit_table, max_rows=30),
            "learners": PartLayout(diagnostics.format_learners_table, max_rows=30),
            "calibration": PartLayout(diagnostics.format_calibration_table, max_rows=0),
        }
        return build_multipart_table(result, layouts, protected_paths)

    def list_hidden_tables(self, context: ReportContext) -> tuple[str, ...]:
        # The comparison of estimators would show the estimate that a positivity violation withholds.
        names = ["estimand", "extrapolate"]
        if not context.cache.has_unrestricted_diagnostics:
            names += SUBSET_OPTIONS
        values = {name: value for name, value in context.reported_values.items() if name in names}
        return () if context.can_estimate_effects(values) else ("estimators",)

    def list_figures(self, table: MultipartTable) -> Iterator[FigureSpec]:
        for role, target in dict.fromkeys((record.role, record.target) for record in table.calibration):
            yield FigureSpec("calibration", partial(plots.calibration, table, role=role, target=target))
