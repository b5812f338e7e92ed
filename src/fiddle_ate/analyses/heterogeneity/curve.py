"""The effect as a smooth function of one covariate, with a simultaneous band."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from fiddle_ate.analyses.heterogeneity.covariates import resolve_variables
from fiddle_ate.analyses.heterogeneity.projection import find_dependent_column, project_score
from fiddle_ate.analyses.heterogeneity.records import EffectCurve
from fiddle_ate.data.sample import DatasetLoader, Variable
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.estimate import summarize_estimate
from fiddle_ate.inference.intervals import ReferenceDistribution, compute_interval
from fiddle_ate.inference.query import build_query
from fiddle_ate.inference.state import FitState
from fiddle_ate.inference.variance import compute_effective_size
from fiddle_ate.matrix.quantiles import cap_ties
from fiddle_ate.messages import analyses as messages
from fiddle_ate.options.queries import CurveOptions

GRID_SIZE = 50
MIN_ROWS_PER_VALUE = 10  # for the grid to consist of the covariate's distinct values
TAIL_SHARE = 0.025  # of the population at either end, where the curve is not evaluated
MAX_DEFAULT_DF = 10
DF_GROWTH_EXPONENT = 0.25  # above the rate that minimizes squared error, so that the band dominates the bias
MIN_UNITS_PER_KNOT = 5  # rows, or clusters, in each arm
MIN_DISTINCT_VALUES = 3
MIN_KNOTS_WITH_TIE = 4
MAX_DISCRETE_VALUES = 8  # a covariate with no more values, such as a count, may have fewer knots


def estimate_effect_curves(
    state: FitState, options: CurveOptions, *, load_dataset: DatasetLoader | None = None
) -> tuple[EffectCurve, ...]:
    """Fit a natural cubic spline to the doubly robust scores, for each outcome and contrast.

    Parameters
    ----------
    state
        The fit.
    options
        The options of `Fit.effect_curve`. `covariate` is a numeric column or a factor. A `df` of 1 gives a
        straight line, and the default grows with the smaller arm.
    load_dataset
        Reads the original data, if the fit does not retain the covariate.
    """
    query = build_query(state, options, "effect_curve")
    variables = resolve_variables(state, options.covariate, load_dataset, query.rows)
    if len(variables) != 1:
        raise InputError(
            messages.ambiguous_curve_covariate(value=repr(options.covariate), count=len(variables))
        )
    (variable,) = variables
    if variable.levels or len(np.unique(variable.values[~np.isnan(variable.values)])) < MIN_DISTINCT_VALUES:
        raise InputError(messages.discrete_curve_covariate(name=variable.name))
    query.design.check_identification(query)
    return tuple(
        _estimate_curve(contrast, variable, query.estimand, options) for contrast in build_contrasts(query)
    )


def evaluate_natural_spline(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the basis, of shape (len(x), len(knots)), whose splines are 1 at one knot and 0 at the others.

    The splines are linear beyond the outer knots.
    """
    width = knots[-1] - knots[0]
    scaled_knots = (knots - knots[0]) / width

    def evaluate_truncated_powers(values: np.ndarray) -> np.ndarray:
        scaled = (values - knots[0]) / width
        hinges = np.maximum(scaled[:, None] - scaled_knots, 0)
        cubes = hinges * hinges * hinges
        differences = (cubes[:, :-1] - cubes[:, -1:]) / (1 - scaled_knots[:-1])
        return np.column_stack([np.ones(len(scaled)), scaled, differences[:, :-1] - differences[:, -1:]])

    return evaluate_truncated_powers(x) @ np.linalg.inv(evaluate_truncated_powers(knots))


def _estimate_curve(
    full_contrast: Contrast, variable: Variable, estimand: str, options: CurveOptions
) -> EffectCurve:
    is_complete = full_contrast.rows.complete_mask
    incomplete_count = int((~is_complete).sum())
    variable = replace(variable, values=variable.values[is_complete])
    full_contrast = full_contrast.select_complete_rows()
    is_in_range = _find_common_range(full_contrast, variable)
    contrast = full_contrast.select_rows(is_in_range)
    x = variable.values[is_in_range]
    knots = _compute_knots(x, contrast, options.df)
    if len(knots) <= 1 or contrast.count_min_arm_units() < MIN_UNITS_PER_KNOT * len(knots):
        raise _build_support_error(contrast, variable)
    basis = evaluate_natural_spline(x, knots)
    if find_dependent_column(basis, contrast.target_weights) is not None:
        raise _build_support_error(contrast, variable)
    projection = project_score(contrast.score, basis, contrast.rows.units, uses_hc3=True)
    covariance = projection.influence.T @ projection.influence
    grid = _build_grid(x, knots)
    grid_basis = evaluate_natural_spline(grid, knots)
    summaries = [summarize_estimate(projection.estimate_combination(point)) for point in grid_basis]
    joint_distribution = ReferenceDistribution(grid_basis @ covariance @ grid_basis.T)
    intervals = [compute_interval(summary, options.level) for summary in summaries]
    bands = [compute_interval(summary, options.level, joint_distribution) for summary in summaries]
    median_df = float(np.median([summary.df for summary in summaries]))
    missing_count = int(np.isnan(variable.values).sum())
    return EffectCurve(
        **contrast.labels,
        covariate=variable.name,
        estimand=estimand,
        level=options.level,
        rows=len(x),
        missing=missing_count + incomplete_count,
        outside=len(variable.values) - missing_count - len(x),
        p_value=_test_constant_effect(projection.coefficients, covariance, median_df),
        x=grid,
        estimate=np.array([interval.estimate for interval in intervals]),
        std_error=np.array([interval.std_error for interval in intervals]),
        conf_low=np.array([interval.conf_low for interval in intervals]),
        conf_high=np.array([interval.conf_high for interval in intervals]),
        band_low=np.array([band.conf_low for band in bands]),
        band_high=np.array([band.conf_high for band in bands]),
    )


def _find_common_range(contrast: Contrast, variable: Variable) -> np.ndarray:
    """Mark the rows within the range of both arms. Outside it a band would omit the residual variance."""
    x = variable.values
    by_arm = [x[scores.observed_indices] for scores in contrast.untargeted_arm_scores]
    low = max(np.fmin.reduce(values, initial=np.inf) for values in by_arm)
    high = min(np.fmax.reduce(values, initial=-np.inf) for values in by_arm)
    is_in_range = (x >= low) & (x <= high)
    if contrast.count_min_arm_units(is_in_range) < 2 * MIN_UNITS_PER_KNOT:
        raise _build_support_error(contrast, variable)
    return is_in_range


def _build_support_error(contrast: Contrast, variable: Variable) -> InputError:
    return InputError(
        messages.too_few_values_for_curve(contrast=contrast.labels["contrast"], name=variable.name)
    )


def _compute_default_df(contrast: Contrast) -> int:
    size = min(compute_effective_size(scores.residual_weights) for scores in contrast.untargeted_arm_scores)
    max_df = contrast.count_min_arm_units() // MIN_UNITS_PER_KNOT - 1
    return int(np.clip(round(size**DF_GROWTH_EXPONENT), 1, min(max_df, MAX_DEFAULT_DF)))


def _compute_knots(x: np.ndarray, contrast: Contrast, df: int | None) -> np.ndarray:
    """Return up to `df` + 1 knots at quantiles of the population, where a heavy tie takes only one of them.

    There are none if too few rows lie outside a tie: the band of an inflexible spline would not cover.
    """
    weights = contrast.expected_target_weights
    max_knot_count = (df or _compute_default_df(contrast)) + 1
    smaller_arm_size = min(len(scores.y) for scores in contrast.untargeted_arm_scores)
    distribution = cap_ties(x, max_knot_count, weights.sum() * MIN_UNITS_PER_KNOT / smaller_arm_size, weights)
    probabilities = np.linspace(TAIL_SHARE, 1 - TAIL_SHARE, distribution.bin_count)
    knots = np.unique(distribution.compute_quantiles(probabilities))
    distinct, row_counts = np.unique(x, return_counts=True)
    spanned_count = np.count_nonzero((distinct >= knots[0]) & (distinct <= knots[-1]))
    has_few_knots = distribution.bin_count < min(max_knot_count, MIN_KNOTS_WITH_TIE)
    has_insufficient_knots = has_few_knots and spanned_count > MAX_DISCRETE_VALUES
    if (
        has_insufficient_knots
        or contrast.count_min_arm_units(x != distinct[row_counts.argmax()]) < MIN_UNITS_PER_KNOT
    ):
        return np.empty(0)
    return knots


def _build_grid(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    distinct = np.unique(x[(x >= knots[0]) & (x <= knots[-1])])
    if len(distinct) <= min(GRID_SIZE, len(x) / MIN_ROWS_PER_VALUE):
        return distinct
    return np.linspace(knots[0], knots[-1], GRID_SIZE)


def _test_constant_effect(knot_effects: np.ndarray, covariance: np.ndarray, df: float) -> float:
    """Return the p-value of Wald's test that the effect is the same at all knots."""
    differencing = np.diff(np.eye(len(knot_effects)), axis=0)
    differences = differencing @ knot_effects
    precision = np.linalg.pinv(differencing @ covariance @ differencing.T, hermitian=True)
    return float(fdtrc(len(differences), df, differences @ precision @ differences / len(differences)))
