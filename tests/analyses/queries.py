"""Call the entry points of the analyses with keyword options."""

from fiddle_ate.analyses.diagnostics.balance import summarize_balance
from fiddle_ate.analyses.diagnostics.findings import run_diagnostic_checks
from fiddle_ate.analyses.diagnostics.model_fit import summarize_model_fit
from fiddle_ate.analyses.diagnostics.overlap import summarize_overlap
from fiddle_ate.analyses.effects import estimate_effects, estimate_means
from fiddle_ate.analyses.heterogeneity.curve import estimate_effect_curves
from fiddle_ate.analyses.heterogeneity.evaluation import analyze_heterogeneity
from fiddle_ate.analyses.rows import build_row_table
from fiddle_ate.analyses.sensitivity.bounds import analyze_sensitivity
from fiddle_ate.data.group_labels import resolve_group_columns
from fiddle_ate.inference.arms.contrasts import build_contrasts
from fiddle_ate.inference.query import build_query
from fiddle_ate.options import queries


def _bind_options(entry_point, options_class, positional_option="estimand"):
    def run_query(state, value=None, /, **options):
        if value is not None:
            options[positional_option] = value
        if options.get("by") is not None:
            options["by"] = resolve_group_columns(state.sample, options["by"])
        return entry_point(state, options_class(**options))

    return run_query


query_effects = _bind_options(estimate_effects, queries.EffectOptions)
query_means = _bind_options(estimate_means, queries.MeanOptions)
query_rows = _bind_options(build_row_table, queries.QueryOptions)
query_findings = _bind_options(run_diagnostic_checks, queries.QueryOptions)
query_overlap = _bind_options(summarize_overlap, queries.OverlapOptions)
query_balance = _bind_options(summarize_balance, queries.QueryOptions)
query_model_fit = _bind_options(summarize_model_fit, queries.QueryOptions)
query_sensitivity = _bind_options(analyze_sensitivity, queries.SensitivityOptions)
query_heterogeneity = _bind_options(analyze_heterogeneity, queries.HeterogeneityOptions, "on")
query_effect_curve = _bind_options(estimate_effect_curves, queries.CurveOptions, "covariate")


def build_last_contrast(state, estimand="ate"):
    return build_contrasts(build_query(state, queries.QueryOptions(estimand=estimand), "effects"))[-1]
