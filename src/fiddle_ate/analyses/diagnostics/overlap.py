"""Propensity scores and effective sample sizes by arm, and the most influential rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fiddle_ate.analyses.diagnostics.model_fit import BINARY_ARM_COUNT
from fiddle_ate.analyses.diagnostics.records import ArmOverlap, InfluentialRow, Overlap, PropensityHistogram
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.arms.design import get_arm_design, select_arm_rows
from fiddle_ate.inference.arms.positivity import check_trimmed_arm_sizes
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.design import Parameter
from fiddle_ate.inference.query import Query, build_query, format_contrast
from fiddle_ate.inference.score import solve_score
from fiddle_ate.inference.state import FitState
from fiddle_ate.inference.variance import compute_effective_size
from fiddle_ate.options.queries import OverlapOptions

BIN_COUNT = 40
QUANTILE_FIELDS = {
    "propensity_min": 0,
    "propensity_q05": 0.05,
    "propensity_median": 0.5,
    "propensity_q95": 0.95,
    "propensity_max": 1,
}
HISTOGRAM_LIMITS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # a rare arm's histogram ends below 1


def summarize_overlap(state: FitState, options: OverlapOptions) -> Overlap:
    """Describe the overlap of the arms, also where positivity is violated.

    Parameters
    ----------
    state
        The fit.
    options
        The rows and contrasts, as for `estimate_effects`, and the number `top` of influential rows for each
        contrast. `arms` is ignored, since an arm that the effects must exclude is the one to inspect.
    """
    query = build_query(state, replace(options, arms=None), "overlap")
    check_trimmed_arm_sizes(query)
    sample = state.sample
    rows = select_arm_rows(query, query.rows)
    histogram_arms = range(len(sample.arms)) if len(sample.arms) > BINARY_ARM_COUNT else [1]
    histograms = tuple(_compute_histogram(rows, arm, sample.arms) for arm in histogram_arms)
    input_indices = sample.input_indices[query.rows]
    influential = tuple(
        row
        for contrast in (build_contrasts(query) if options.top else ())
        for row in _find_influential_rows(contrast, input_indices, options.top)
    )
    return Overlap(query.estimand, sample.arms, tuple(_summarize_arms(query, rows)), histograms, influential)


def _summarize_arms(query: Query, rows: ArmRows) -> Iterator[ArmOverlap]:
    """Yield a record for each arm and population, under the weights that the estimate gives its residuals.

    Where outcomes are missing in different rows, it describes the outcome with the smallest effective size.
    """
    sample = query.sample
    design = get_arm_design(query.state)
    populations = dict.fromkeys(parameter.population for parameter in query.parameters)
    outcomes = query.outcomes[:1] if rows.observation_probability is None else query.outcomes
    for population in populations:
        pairs = [parameter.arms for parameter in query.parameters if parameter.population == population]
        label = ", ".join(format_contrast(sample, pair) for pair in pairs) if len(populations) > 1 else None
        target_weights = rows.compute_target_weights(population)
        for arm in sorted({arm for pair in pairs for arm in pair}):
            mean = Parameter(arms=(arm,), population=population)
            by_outcome = (
                design.build_arm_scores(rows, outcome, mean, target_weights) for outcome in outcomes
            )
            weights = min((scores.residual_weights for scores in by_outcome), key=compute_effective_size)
            yield ArmOverlap(
                contrast=label,
                arm=sample.arms[arm],
                rows=len(weights),
                effective_rows=compute_effective_size(weights),
                largest_weight=float(weights.max() / weights.sum()),
                **dict(zip(QUANTILE_FIELDS, _compute_propensity_quantiles(rows, arm), strict=True)),
            )


def _compute_propensity_quantiles(rows: ArmRows, arm: int) -> list[float]:
    is_in_arm = rows.arm == arm
    propensity = rows.propensity[is_in_arm, arm]
    weights = rows.weights[is_in_arm]
    probabilities = list(QUANTILE_FIELDS.values())
    if np.ptp(weights) == 0:
        return np.quantile(propensity, probabilities).tolist()
    return np.quantile(propensity, probabilities, method="inverted_cdf", weights=weights).tolist()


def _compute_histogram(rows: ArmRows, arm: int, labels: tuple[str, ...]) -> PropensityHistogram:
    propensity = rows.propensity[:, arm]
    limit = HISTOGRAM_LIMITS[np.searchsorted(HISTOGRAM_LIMITS, propensity.max())]
    bin_indices = np.minimum(propensity * (BIN_COUNT / limit), BIN_COUNT - 1).astype(np.intp)
    codes = rows.arm.astype(np.intp) * BIN_COUNT + bin_indices
    bin_weights = np.bincount(codes, rows.weights, len(labels) * BIN_COUNT).reshape(-1, BIN_COUNT)
    shares = bin_weights / bin_weights.sum(1, keepdims=True)
    return PropensityHistogram(labels[arm], np.linspace(0, limit, BIN_COUNT + 1), shares)


def _find_influential_rows(
    contrast: Contrast, input_indices: np.ndarray, count: int
) -> Iterator[InfluentialRow]:
    rows = contrast.rows
    influence = solve_score(contrast.score).influence
    std_error = contrast.estimate_difference().sampling_std_error or np.inf
    sort_keys = -np.abs(influence)
    top_indices = np.argpartition(sort_keys, min(count, len(sort_keys)) - 1)[:count]
    for index in top_indices[np.lexsort((top_indices, sort_keys[top_indices]))]:
        arm = rows.arm[index]
        yield InfluentialRow(
            **contrast.labels,
            row=int(input_indices[index]),
            arm=contrast.sample.arms[arm],
            propensity=float(rows.propensity[index, arm]),
            observed=float(rows.y[index, contrast.outcome]),
            predicted=float(rows.outcome_mean[index, contrast.outcome, arm]),
            shift=float(-influence[index]),
            shift_in_errors=float(-influence[index] / std_error),
        )
