"""Standardized mean differences between the arms, before and after weighting."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fiddle_ate.analyses.diagnostics.records import Balance
from fiddle_ate.analyses.diagnostics.selected import build_factor_names
from fiddle_ate.data.disclosure import find_suppressed_levels, get_display_names
from fiddle_ate.inference.arms.balance_sums import BalanceSums, compute_balance_sums
from fiddle_ate.inference.arms.design import select_arm_rows
from fiddle_ate.inference.arms.positivity import check_trimmed_arm_sizes
from fiddle_ate.inference.design import Parameter
from fiddle_ate.inference.query import Query, build_query, format_contrast
from fiddle_ate.inference.retained_covariates import rebuild_dataset
from fiddle_ate.inference.state import FitState
from fiddle_ate.inference.variance import compute_design_effect
from fiddle_ate.options.queries import QueryOptions

IMBALANCE_THRESHOLD = 0.1  # the conventional threshold for a standardized difference
FAMILYWISE_ERROR_RATE = 0.01  # of flagging any record of a perfectly weighted study
MIN_VARIANCE = 1e-4  # a smaller variance of a standardized column is only rounding error


class StandardizedDifferences(NamedTuple):
    """One record for each factor and column in use. The numbers have shape (contrasts, records)."""

    names: np.ndarray
    before: np.ndarray
    after: np.ndarray
    critical_values: np.ndarray

    @property
    def is_flagged(self) -> np.ndarray:
        return np.abs(self.after) > np.maximum(self.critical_values, IMBALANCE_THRESHOLD)


def summarize_balance(state: FitState, options: QueryOptions) -> Balance:
    """Compare every factor and covariate in every contrast, the largest difference after weighting first.

    Differences are among the observed values, in standard deviations: of the arm that is the population under
    the ATT and ATC, and otherwise pooled over the two arms.

    Parameters
    ----------
    state
        The fit.
    options
        The rows and contrasts, as for `estimate_effects`.
    """
    query = build_query(state, options, "balance")
    check_trimmed_arm_sizes(query)
    differences = compute_differences(query)
    sizes = np.abs(differences.after)
    order = np.argsort(-sizes, axis=None, kind="stable")[: np.isfinite(sizes).sum()]
    contrast_indices, line_indices = np.unravel_index(order, sizes.shape)
    labels = np.array([format_contrast(state.sample, parameter.arms) for parameter in query.parameters])
    return Balance(
        estimand=query.estimand,
        contrast=labels[contrast_indices],
        covariate=differences.names[line_indices],
        kind=np.where(line_indices < state.nuisances.features.factor_count, "factor", "covariate"),
        before=differences.before.ravel()[order],
        after=differences.after.ravel()[order],
        chance=differences.critical_values.ravel()[order],
        flagged=differences.is_flagged.ravel()[order],
    )


def compute_differences(query: Query) -> StandardizedDifferences:
    """Compare the arms on the rows, and under the weights, of the estimate for the first outcome."""
    names, sums = _pool_suppressed_levels(_get_matching_state(query))
    parts = [_compare_arms(sums, query, parameter) for parameter in query.parameters]
    before, after, standard_errors = np.stack(parts, axis=1)
    z_threshold = -ndtri(FAMILYWISE_ERROR_RATE / 2 / max(after.size, 1))
    return StandardizedDifferences(names, before, after, z_threshold * standard_errors)


def _get_matching_state(query: Query) -> FitState:
    """Return the state if its sums match `query`, or else one with sums of its retained covariates."""
    state = query.state
    outcome = query.outcomes[0]
    weightings = [
        (tuple(sorted(parameter.population)), arm) for parameter in query.parameters for arm in parameter.arms
    ]
    rows = select_arm_rows(query)
    has_same_rows = query.trim is None and (outcome == 0 or rows.observation_probability is None)
    sums = state.get_balance_sums()
    if has_same_rows and all(sums.find_weighting(*weighting) is not None for weighting in weightings):
        return state
    dataset = rebuild_dataset(state)
    sums = compute_balance_sums(
        dataset,
        state.nuisances.features,
        rows,
        weightings=list(dict.fromkeys(weightings)),
        outcome=outcome,
        rows=query.rows,
    )
    return replace(state, sample=dataset.sample, balance=sums)


def _pool_suppressed_levels(state: FitState) -> tuple[np.ndarray, BalanceSums]:
    """Return the names and sums of the reported records, with one for a category's suppressed levels."""
    sample = state.sample
    scaling = sample.encoding.scaling
    sums = state.get_balance_sums()
    factor_count = state.nuisances.features.factor_count
    is_reported = np.concatenate([np.ones(factor_count, bool), scaling.active_mask])
    # An indicator that repeats another enters no model, but each column's missing share has a record.
    incomplete_columns = np.array(sample.encoding.spec.incomplete_column_indices, int)
    indicator_indices = len(is_reported) - len(incomplete_columns) + np.arange(len(incomplete_columns))
    has_sums = sums.variances[:, indicator_indices].any(0)
    is_reported[indicator_indices] = scaling.active_mask[incomplete_columns] & has_sums
    means = sums.means.copy()
    noise = sums.noise.copy()
    variances = sums.variances.copy()
    for suppressed in find_suppressed_levels(sample):
        columns = suppressed.columns[scaling.active_mask[suppressed.columns]]
        if len(columns) <= 1:
            continue
        record_indices = factor_count + columns
        scales = 1 / scaling.inverse_scale[columns]
        shares = scaling.center[columns].sum() + means[:, record_indices] @ scales
        arm_shares = shares[: len(variances)]
        means[:, record_indices[0]] = shares
        noise[:, record_indices[0]] = noise[:, record_indices] @ scales**2
        variances[:, record_indices[0]] = arm_shares * (1 - arm_shares)
        is_reported[record_indices[1:]] = False
        is_reported[record_indices[0]] = not suppressed.mask.all()
    names = np.array([*build_factor_names(factor_count), *get_display_names(sample)], str)
    return names[is_reported], BalanceSums(
        sums.weightings, means[:, is_reported], noise[:, is_reported], variances[:, is_reported]
    )


def _compare_arms(sums: BalanceSums, query: Query, parameter: Parameter) -> np.ndarray:
    """Return the differences before and after weighting, and the standard error of the second."""
    population = parameter.population
    arm, reference = parameter.arms
    arm_index = sums.find_weighting(population, arm)
    reference_index = sums.find_weighting(population, reference)
    variance = (sums.variances[arm] + sums.variances[reference]) / 2
    variance = np.where(variance > MIN_VARIANCE, variance, 1.0)
    if len(population) == 1:
        population_variance = sums.variances[population[0]]
        variance = np.where(population_variance > MIN_VARIANCE, population_variance, variance)
    noise = np.maximum(sums.noise[arm_index] + sums.noise[reference_index], 0) * _compute_cluster_inflation(
        query, parameter
    )
    before = sums.means[arm] - sums.means[reference]
    after = sums.means[arm_index] - sums.means[reference_index]
    return np.array([before, after, np.sqrt(noise)]) / np.sqrt(variance)


def _compute_cluster_inflation(query: Query, parameter: Parameter) -> float:
    """Return how much clusters inflate the variance of a difference in a column that is constant in them."""
    if query.sample.cluster is None:
        return 1.0
    rows = select_arm_rows(query, query.rows)
    weights = rows.compute_observation_weights(query.outcomes[0]) * rows.compute_balancing_weights(
        parameter.population
    )
    arm_weights, reference_weights = (weights * (rows.arm == arm) for arm in parameter.arms)
    signed_shares = arm_weights / arm_weights.sum() - reference_weights / reference_weights.sum()
    return compute_design_effect(signed_shares, rows.cluster)
