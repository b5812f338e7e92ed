"""The section on unmeasured confounding."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fiddle_ate.options.queries import SensitivityOptions
from fiddle_ate.reporting.sections.base import AnalysisInputs, ProtectedPaths, Section
lazy from fiddle_ate.analyses.sensitivity.bounds import analyze_sensitivity
lazy from fiddle_ate.analyses.sensitivity.records import Sensitivity
lazy from fiddle_ate.reporting import plots
lazy from fiddle_ate.reporting.figures import FigureSpec
lazy from fiddle_ate.reporting.number_format import format_percent
lazy from fiddle_ate.reporting.tables import supplementary as further
lazy from fiddle_ate.reporting.tables.table import MultipartTable
lazy from fiddle_ate.reporting.tables.views import PartLayout, build_multipart_table

if TYPE_CHECKING:
    from fiddle_ate.reporting.context import ReportContext


class SensitivitySection(Section[SensitivityOptions]):
    name = "sensitivity"
    options_class = SensitivityOptions
    heading = "Sensitivity to unmeasured confounding"
    caption = (
        "Gray lines give the bound on the effect for each strength of an unmeasured confounder. "
        "A confounder beyond a red line could account for the whole effect."
    )
    methods_sentence = (
        "Hidden confounding was assessed by omitted-variable bounds ${bounds} and E-values ${evalue}."
    )
    standard_tables = ("bounds",)
    standard_figures = ("sensitivity",)

    def compute_result(self, inputs: AnalysisInputs, options: SensitivityOptions) -> Sensitivity:
        return analyze_sensitivity(
            inputs.state, options, load_dataset=inputs.load_dataset, learner=inputs.learner
        )

    def build_view(self, result: Sensitivity, protected_paths: ProtectedPaths) -> MultipartTable:
        layouts = {
            "bounds": PartLayout(partial(further.format_bounds_table, result)),
            "benchmarks": PartLayout(partial(further.format_benchmarks_table, result)),
        }
        return build_multipart_table(result, layouts, protected_paths)

    def list_figures(self, table: MultipartTable) -> Iterator[FigureSpec]:
        for contour in table.contours:
            draw = partial(plots.sensitivity, table, outcome=contour.outcome, contrast=contour.contrast)
            yield FigureSpec("sensitivity", draw)

    def describe_result(self, table: MultipartTable, context: ReportContext) -> str:
        min_bound = min(table.bounds, key=lambda bound: bound.robustness_value)
        subject = "the estimate"
        if len(table.bounds) > 1:
            subject = f"the least robust estimate ({min_bound.outcome}, {min_bound.contrast})"
        limit_clause = "its confidence limit is there already"
        if min_bound.robustness_value_ci > 0:
            limit_clause = (
                f"{format_percent(min_bound.robustness_value_ci, 1)} would do so for its confidence limit"
            )
        return (
            f"To move {subject} to {table.null:g}, an unmeasured confounder would have to account for "
            f"{format_percent(min_bound.robustness_value, 1)} of both the outcome's residual variance "
            f"and the variance of the weights; {limit_clause}."
        )
