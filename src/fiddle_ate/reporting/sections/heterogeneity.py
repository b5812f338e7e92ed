"""The sections on conditional effects: their tests, their curves and the model that predicts them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fiddle_ate.options.base import Options
from fiddle_ate.options.queries import CurveOptions, HeterogeneityOptions
from fiddle_ate.reporting.sections.base import AnalysisInputs, OptionValues, ProtectedPaths, Section
from fiddle_ate.validation import convert_to_list
lazy from fiddle_ate.analyses.heterogeneity.anonymization import anonymize_model
lazy from fiddle_ate.analyses.heterogeneity.curve import estimate_effect_curves
lazy from fiddle_ate.analyses.heterogeneity.evaluation import analyze_heterogeneity
lazy from fiddle_ate.analyses.heterogeneity.model import EffectModel, fit_effect_model
lazy from fiddle_ate.analyses.heterogeneity.records import EffectCurve, Heterogeneity
lazy from fiddle_ate.data.sample import Sample
lazy from fiddle_ate.reporting import plots
lazy from fiddle_ate.reporting.figures import FigureSpec
lazy from fiddle_ate.reporting.number_format import format_p_value
lazy from fiddle_ate.reporting.tables import supplementary as further
lazy from fiddle_ate.reporting.tables.table import MultipartTable, Table
lazy from fiddle_ate.reporting.tables.views import PartLayout, build_multipart_table

if TYPE_CHECKING:
    from fiddle_ate.reporting.context import ReportContext

MIN_PRINTED_P_VALUE = 0.001


class HeterogeneitySection(Section[HeterogeneityOptions]):
    name = "heterogeneity"
    options_class = HeterogeneityOptions
    heading = "Heterogeneity"
    caption = (
        "Effects on held-out rows: by group, and for the rows ranked highest. "
        "With a constant effect, the group effects are equal and the curve stays near zero."
    )
    methods_sentence = (
        "Conditional effects came from a doubly robust learner ${learner}, judged on rows that it had not "
        "seen by a calibration test and rank-weighted average effects ${rate}."
    )
    # A projection on a categorical covariate has a term for each level that is not pooled.
    pooling_options = ("on",)

    def compute_result(self, inputs: AnalysisInputs, options: HeterogeneityOptions) -> Heterogeneity:
        return analyze_heterogeneity(inputs.state, options, load_dataset=inputs.load_dataset)

    def build_view(self, result: Heterogeneity, protected_paths: ProtectedPaths) -> MultipartTable:
        layouts = {
            "tests": PartLayout(partial(further.format_heterogeneity_test_table, result), max_rows=30),
            "groups": PartLayout(partial(further.format_quantile_table, result), max_rows=30),
            "ranked": PartLayout(partial(further.format_ranking_table, result), max_rows=30),
            "projection": PartLayout(partial(further.format_projection_table, result)),
        }
        return build_multipart_table(result, layouts, protected_paths)

    def list_figures(self, table: MultipartTable) -> Iterator[FigureSpec]:
        for outcome in dict.fromkeys(test.outcome for test in table.tests):
            if any(group.outcome == outcome for group in table.groups):
                yield FigureSpec("quantiles", partial(plots.quantiles, table, outcome=outcome))
            if any(curve.outcome == outcome for curve in table.curves):
                yield FigureSpec("ranking", partial(plots.ranking, table, outcome=outcome))

    def describe_result(self, table: MultipartTable, context: ReportContext) -> str:
        if not table.tests:
            return ""
        calibration = _combine_tests(table.tests, table.level)
        if calibration.is_significant:
            return (
                f"The calibration test finds that the effect varies with the covariates ({calibration.text})."
            )
        sentence = (
            "The calibration test finds no significant evidence that the effect varies with the covariates "
            f"({calibration.text})."
        )
        ranking = _combine_tests(table.ranked, table.level)
        if ranking.is_significant:
            return f"{sentence} The rank-weighted effects suggest that it does ({ranking.text})."
        return f"{sentence} That does not show it to be constant."


class CurvesSection(Section[CurveOptions]):
    name = "curves"
    options_class = CurveOptions
    is_selectable = False
    parent_name = "heterogeneity"
    caption = "The effect along one covariate. The outer band holds for the whole curve at once."

    @property
    def method_name(self) -> str:
        return "effect_curve"

    def compute_result(self, inputs: AnalysisInputs, options: CurveOptions) -> tuple[EffectCurve, ...]:
        return estimate_effect_curves(inputs.state, options, load_dataset=inputs.load_dataset)

    def build_view(
        self, result: tuple[EffectCurve, ...], protected_paths: ProtectedPaths
    ) -> Table[EffectCurve]:
        return Table(result, further.format_curves_table, protected_paths, record_type=EffectCurve)

    def build_options(self, values: OptionValues) -> list[CurveOptions]:
        options = []
        for covariate in convert_to_list(values.get("curves")):
            options += super().build_options({**values, "covariate": covariate})
        return options

    def list_figures(self, table: Table[EffectCurve]) -> list[FigureSpec]:
        return [FigureSpec("curve", partial(plots.curve, [curve])) for curve in table]


class EffectModelSection(Section[Options]):
    name = "effect_model"
    options_class = Options
    is_reported = False
    is_selectable = False
    is_memoized = True

    @property
    def method_name(self) -> str:
        return "predict_effect"

    def compute_result(self, inputs: AnalysisInputs, options: Options) -> EffectModel:
        return fit_effect_model(inputs.state)

    def build_view(self, result: EffectModel, protected_paths: ProtectedPaths) -> EffectModel:
        return result

    def anonymize_result(self, result: EffectModel, sample: Sample) -> EffectModel:
        return anonymize_model(result, sample)


class _CombinedTest(NamedTuple):
    is_significant: bool
    text: str


def _combine_tests(tests: Sequence[Any], level: float) -> _CombinedTest:
    """Test at `level` with the smallest Bonferroni-adjusted p-value."""
    adjusted = min([1.0, *(test.p_value * len(tests) for test in tests)])
    text = (
        f"p < {MIN_PRINTED_P_VALUE}" if adjusted < MIN_PRINTED_P_VALUE else f"p = {format_p_value(adjusted)}"
    )
    if len(tests) > 1:
        text += f", adjusted for {len(tests)} tests"
    return _CombinedTest(is_significant=adjusted < 1 - level, text=text)
