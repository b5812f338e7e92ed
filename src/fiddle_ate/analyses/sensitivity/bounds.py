"""Bounds on each effect under an unmeasured confounder of a stated strength."""

from typing import Any

import numpy as np

from fiddle_ate.analyses.parameter_estimates import estimate_parameters
from fiddle_ate.analyses.sensitivity.benchmark import run_benchmarks
from fiddle_ate.analyses.sensitivity.bias import (
    LOWER,
    UPPER,
    BiasModel,
    compute_bias_factor,
    compute_robustness_value,
)
from fiddle_ate.analyses.sensitivity.evalue import EValues, compute_mean_e_values, compute_risk_e_values
from fiddle_ate.analyses.sensitivity.records import Bounds, Contour, Sensitivity
from fiddle_ate.data.sample import DatasetLoader
from fiddle_ate.inference.arms.contrasts import ContrastLabels, build_contrasts
from fiddle_ate.inference.design import RecordKey
from fiddle_ate.inference.query import build_query
from fiddle_ate.inference.state import FitState
from fiddle_ate.options.queries import SensitivityOptions

CONTOUR_GRID_SIZE = 41
CONTOUR_MARGIN = 1.5  # the grid's limit, relative to the largest strength that a plot marks
MIN_CONTOUR_LIMIT = 0.05
MAX_CONTOUR_LIMIT = 0.98


def analyze_sensitivity(
    state: FitState,
    options: SensitivityOptions,
    *,
    load_dataset: DatasetLoader | None = None,
    learner: Any = None,
) -> Sensitivity:
    """Return bounds, robustness values and E-values for the difference of each arm from its reference.

    Parameters
    ----------
    state
        The fit.
    options
        The options of `Fit.sensitivity`. `cf_y` is the share of the outcome's residual variance that the
        confounder explains, `cf_d` its share of the variance of the Riesz representer, and `rho` the
        correlation of those two parts. `level` is that of the bounds' one-sided limits and of the interval
        behind `e_value_ci`. Each of `benchmarks` is a name, a pattern, "factor 2" or a list of these.
    load_dataset
        Reads the original data, which a benchmark of covariates needs.
    learner
        The scikit-learn pair of the fit, if it had one.
    """
    query = build_query(state, options, "sensitivity")
    query.design.check_identification(query)
    estimates = estimate_parameters(query).by_key
    risk_e_values = compute_risk_e_values(query, options.level)
    models: dict[RecordKey, BiasModel] = {}
    bounds = {}
    for contrast in build_contrasts(query):
        key = contrast.key
        effect = estimates[key].summary
        models[key] = BiasModel.from_effect(contrast, effect, options.level)
        if contrast.is_binary:
            e_values = risk_e_values.get(key, EValues())
        else:
            e_values = compute_mean_e_values(contrast, effect, options.level)
        bounds[key] = _build_bounds(contrast.labels, models[key], e_values, options)
    benchmarks = run_benchmarks(query, models, options, load_dataset=load_dataset, learner=learner)
    max_strength = max(options.cf_y, options.cf_d, *(max(record.cf_y, record.cf_d) for record in benchmarks))
    return Sensitivity(
        estimand=query.estimand,
        cf_y=options.cf_y,
        cf_d=options.cf_d,
        rho=options.rho,
        level=options.level,
        null=options.null,
        bounds=tuple(bounds.values()),
        contours=tuple(_build_contour(bounds[key], models[key], max_strength, options) for key in bounds),
        benchmarks=benchmarks,
    )


def _build_bounds(
    labels: ContrastLabels, model: BiasModel, e_values: EValues, options: SensitivityOptions
) -> Bounds:
    bias_factor = compute_bias_factor(options.cf_y, options.cf_d, options.rho)
    null_factors = model.find_null_bias_factors(options.null)
    return Bounds(
        **labels,
        estimate=model.estimate,
        std_error=float(np.sqrt(model.variance)),
        **model.compute_bounds(bias_factor)._asdict(),
        robustness_value=compute_robustness_value(null_factors.bound, options.rho),
        robustness_value_ci=compute_robustness_value(null_factors.limit, options.rho),
        **e_values._asdict(),
        bias_scale=model.scale,
        lower_std_error=float(model.compute_std_error(LOWER, bias_factor)),
        upper_std_error=float(model.compute_std_error(UPPER, bias_factor)),
    )


def _build_contour(
    bounds: Bounds, model: BiasModel, max_strength: float, options: SensitivityOptions
) -> Contour:
    """Evaluate the bound on a grid that extends beyond the robustness value and `max_strength`."""
    limit = CONTOUR_MARGIN * max(bounds.robustness_value, max_strength)
    strengths = np.linspace(0, np.clip(limit, MIN_CONTOUR_LIMIT, MAX_CONTOUR_LIMIT), CONTOUR_GRID_SIZE)
    side = model.get_null_side(options.null)
    bias_factors = compute_bias_factor(strengths[:, None], strengths, options.rho)
    return Contour(
        outcome=bounds.outcome,
        contrast=bounds.contrast,
        side="lower" if side == LOWER else "upper",
        strengths=strengths,
        bound=model.compute_bound(side, bias_factors),
        limit=model.compute_limit(side, bias_factors),
    )
