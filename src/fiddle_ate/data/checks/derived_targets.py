"""Reject covariates from which the treatment or an outcome was computed: a difference, a total, a ratio."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.checks.monotonicity import screen_monotonicity
from fiddle_ate.data.checks.row_sample import MAX_DISCRETE_VALUES, RowSample
from fiddle_ate.data.sample import BINARY_LEVEL_COUNT, TREATMENT_ROLE, Sample
from fiddle_ate.errors import InputError
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.matrix.standardized import Scaling
from fiddle_ate.messages import data_checks as messages
from fiddle_ate.messages.data import abbreviate_names

MAX_REPORTED_COLUMNS = 20
MIN_DIVISOR = 1e-300

# The linear fit on the sampled rows.
MAX_JOINT_COLUMNS = 100  # among this many columns any sum is detected; among more, only a sum of two
MAX_RESIDUAL_SHARE = 1e-3  # of the target's variance, that rounding may leave unexplained
RIDGE_PENALTY = 1e-11
MIN_TERM_F_STATISTIC = 30
MIN_TERM_RSS_INCREASE = 1e-9

# The search for pairs in a wide table.
PAIR_SEARCH_ROW_COUNT = 24
PAIR_SEARCH_NEIGHBOR_COUNT = 6
MIN_SQUARED_PARTIAL_CORRELATION = 1 - 10 * MAX_RESIDUAL_SHARE
MAX_SQUARED_PAIR_CORRELATION = 1 - 1e-9  # beyond which the two columns are duplicates

# The test of a sum on all rows.
MIN_RESIDUAL_DEGREES_OF_FREEDOM = 10
MAX_TERM_RESOLUTION_RATIO = 10  # to the resolution of the target
UNIFORM_VARIANCE_DIVISOR = 12  # rounding to a resolution r adds the variance r^2 / 12
ROUNDING_VARIANCE_MARGIN = 1.5
NEGLIGIBLE_VARIANCE_SHARE = 1e-18
MAX_ARM_CHI_SQUARE = 25

# The resolution of a recorded column.
RESOLUTION_ROW_COUNT = 2000
MAX_DECIMAL_COUNT = 6
MIN_RESOLUTION_ULPS = 8  # in float32
MAX_FLOAT32_MAGNITUDE = 1e38

# The test of a ratio or product.
MAX_RATIO_RESIDUAL_SHARE = 0.2  # of the linear fit, beyond which no ratio is tested
RATIO_CANDIDATE_COUNT = 3
LOG_RATIO_DECIMALS = 5
MIN_RATIO_DISTINCT_COUNT = 30


class _Target(NamedTuple):
    role: str
    name: str
    values: np.ndarray


class _LinearFit(NamedTuple):
    columns: np.ndarray  # the most important first
    residual_share: float  # of the target's variance


def check_derived_targets(row_sample: RowSample, sample: Sample, scaling: Scaling) -> None:
    """Raise an `InputError` if a target is a linear combination of covariates, or a ratio of two."""
    decoder = row_sample.decoder
    is_single_column = np.diff(decoder.offsets)[row_sample.fields] == 1
    is_usable = scaling.active_mask[decoder.offsets[row_sample.fields]] & is_single_column
    fields = row_sample.fields[is_usable]
    if len(fields) <= 1:
        return
    values = row_sample.values if is_usable.all() else row_sample.values[:, is_usable]
    for target in _list_targets(sample):
        if target.role == TREATMENT_ROLE and len(fields) > MAX_JOINT_COLUMNS:
            continue
        input_fields = _find_input_fields(row_sample, fields, values, target, sample.arm)
        if input_fields is not None:
            names = dict.fromkeys(decoder.names[field] for field in input_fields)
            raise InputError(
                messages.target_derived_from_covariates(
                    role=target.role,
                    target=target.name,
                    columns=abbreviate_names(names, MAX_REPORTED_COLUMNS),
                )
            )


def _list_targets(sample: Sample) -> Iterator[_Target]:
    for outcome, values in zip(sample.outcomes, sample.y.T, strict=True):
        yield _Target("outcome", outcome.name, values)
    if not sample.arms:
        yield _Target(TREATMENT_ROLE, sample.treatment, sample.role_columns[TREATMENT_ROLE].values)
    first_arm = 1 if len(sample.arms) == BINARY_LEVEL_COUNT else 0
    for arm in range(first_arm, len(sample.arms)):
        yield _Target(TREATMENT_ROLE, sample.treatment, (sample.arm == arm).astype(float))


def _find_input_fields(
    row_sample: RowSample, fields: np.ndarray, values: np.ndarray, target: _Target, arm: np.ndarray
) -> np.ndarray | None:
    """Return those of `fields`, whose sampled `values` are given, from which `target` was computed."""

    def read_columns(columns: np.ndarray | list[int]) -> np.ndarray:
        return row_sample.decoder.decode_source(row_sample.source, fields[columns])

    is_observed = ~np.isnan(target.values[row_sample.rows])
    sampled_values = values if is_observed.all() else values[is_observed]
    sampled_target = target.values[row_sample.rows[is_observed]]
    if np.ptp(sampled_target) == 0:
        return None
    fit = _fit_minimal_linear_model(sampled_values, sampled_target)
    is_close = fit.residual_share < MAX_RESIDUAL_SHARE and len(fit.columns) > 1
    if is_close and _is_linear_combination(read_columns(fit.columns), target.values, arm):
        return fields[fit.columns]
    if target.role == "outcome" and fit.residual_share < MAX_RATIO_RESIDUAL_SHARE:
        for pair in map(list, combinations(fit.columns[:RATIO_CANDIDATE_COUNT], 2)):
            is_candidate = _is_ratio(sampled_values[:, pair], sampled_target)
            if is_candidate and _is_ratio(read_columns(pair), target.values):
                return fields[pair]
    return None


def _normalize_columns(values: np.ndarray) -> np.ndarray:
    """Return columns with mean 0 and norm 1, in which a missing value is imputed by the mean."""
    is_missing = np.isnan(values)
    if is_missing.any():
        values = np.where(is_missing, np.nansum(values, 0) / np.maximum((~is_missing).sum(0), 1), values)
    normalized = values - values[0]
    normalized -= normalized.mean(0)
    normalized /= np.maximum(np.sqrt(np.einsum("i...,i...->...", normalized, normalized)), MIN_DIVISOR)
    return normalized


def _fit_minimal_linear_model(values: np.ndarray, target: np.ndarray) -> _LinearFit:
    """Fit by least squares. If the fit is nearly exact, eliminate columns until all are significant."""
    max_column_count = min(MAX_JOINT_COLUMNS, len(target) // 2)
    columns = np.arange(values.shape[1])
    if len(columns) > max_column_count:
        columns = _find_summand_pairs(values, target)[:max_column_count]
    predictors = _normalize_columns(values[:, columns])
    response = _normalize_columns(target)
    while len(columns):
        inverse_gram = np.linalg.inv(predictors.T @ predictors + RIDGE_PENALTY * np.eye(len(columns)))
        slopes = inverse_gram @ (predictors.T @ response)
        residual_share = float(np.sum((response - predictors @ slopes) ** 2))
        rss_increases = slopes**2 / np.diag(inverse_gram)
        significant_increase = MIN_TERM_F_STATISTIC * residual_share / (len(target) - len(columns))
        is_minimal = rss_increases.min() > max(significant_increase, MIN_TERM_RSS_INCREASE)
        if residual_share >= MAX_RESIDUAL_SHARE or is_minimal:
            return _LinearFit(columns[np.argsort(-rss_increases)], residual_share)
        columns = np.delete(columns, rss_increases.argmin())
        predictors = np.delete(predictors, rss_increases.argmin(), axis=1)
    return _LinearFit(columns, 1.0)


def _find_summand_pairs(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the columns that may add up to `target` in pairs, by sorting rather than testing every pair.

    If target = a x1 + b x2, the residuals of x1 and x2 on the target are collinear, and so have the same
    normalized projection on a random direction.
    """
    rows = sample_indices(len(target), PAIR_SEARCH_ROW_COUNT)
    predictors = _normalize_columns(values[rows])
    response = _normalize_columns(target[rows])
    correlations = response @ predictors
    residual_norms = np.sqrt(np.maximum(1 - correlations**2, MIN_DIVISOR))
    direction = np.random.default_rng(0).standard_normal(len(rows))
    order = np.argsort(np.abs((direction - response * (direction @ response)) @ predictors) / residual_norms)
    sorted_columns = predictors.T[order]
    correlations = correlations[order]
    residual_norms = residual_norms[order]
    columns = []
    for lag in range(1, PAIR_SEARCH_NEIGHBOR_COUNT + 1):
        pair_correlations = np.einsum("ij,ij->i", sorted_columns[lag:], sorted_columns[:-lag])
        residual_products = pair_correlations - correlations[lag:] * correlations[:-lag]
        partial_correlations = residual_products / (residual_norms[lag:] * residual_norms[:-lag])
        is_collinear = partial_correlations**2 > MIN_SQUARED_PARTIAL_CORRELATION
        for index in np.flatnonzero(is_collinear & (pair_correlations**2 < MAX_SQUARED_PAIR_CORRELATION)):
            columns += [order[index], order[index + lag]]
    return np.array(list(dict.fromkeys(columns)), int)


def _is_linear_combination(values: np.ndarray, target: np.ndarray, arm: np.ndarray) -> bool:
    """Test that the residuals are only rounding errors, and do not depend on the arm."""
    is_complete = ~np.isnan(target) & ~np.isnan(values).any(1)
    values = values[is_complete]
    target = target[is_complete]
    arm = arm[is_complete]
    if len(target) < values.shape[1] + MIN_RESIDUAL_DEGREES_OF_FREEDOM:
        return False
    centered = values - values.mean(0)
    scales = np.maximum(values.std(0), MIN_DIVISOR)
    scaled_slopes, *_ = np.linalg.lstsq(centered / scales, target - target.mean())
    slopes = scaled_slopes / scales
    residuals = target - target.mean() - centered @ slopes
    target_resolution = _estimate_resolution(target)
    # The cap applies to a coarse column, such as age in years, which is not a rounded input of the target.
    term_resolutions = [
        min(abs(slope) * _estimate_resolution(column), MAX_TERM_RESOLUTION_RATIO * target_resolution)
        for slope, column in zip(slopes, values.T, strict=True)
    ]
    rounding_variance = (
        target_resolution**2 + np.sum(np.square(term_resolutions))
    ) / UNIFORM_VARIANCE_DIVISOR
    max_variance = min(ROUNDING_VARIANCE_MARGIN * rounding_variance, MAX_RESIDUAL_SHARE * target.var())
    negligible_variance = NEGLIGIBLE_VARIANCE_SHARE * target.var()
    if residuals.var() > max_variance + negligible_variance:
        return False
    arm_squares = np.bincount(arm, residuals) ** 2 / np.maximum(np.bincount(arm), 1)
    return bool(arm_squares.max() <= MAX_ARM_CHI_SQUARE * residuals.var() + negligible_variance * len(target))


def _estimate_resolution(values: np.ndarray) -> float:
    """Return the unit of the last recorded decimal, or else the resolution of float32."""
    distinct = np.unique(values[sample_indices(len(values), RESOLUTION_ROW_COUNT)])
    ulp = float(np.spacing(np.float32(min(np.abs(distinct).max(), MAX_FLOAT32_MAGNITUDE))))
    if len(distinct) > MAX_DISCRETE_VALUES:
        for resolution in 10.0 ** -np.arange(MAX_DECIMAL_COUNT + 1):
            if resolution <= MIN_RESOLUTION_ULPS * ulp:
                break
            if (np.abs(distinct - np.round(distinct / resolution) * resolution) <= ulp).all():
                return float(resolution)
    return 2 * ulp


def _is_ratio(pair: np.ndarray, target: np.ndarray) -> bool:
    """Test whether `target` is monotone in the ratio or product of two columns, as a percent change is."""
    is_usable = ~np.isnan(target) & (pair > 0).all(1)
    pair = pair[is_usable]
    target = target[is_usable]
    first_log, second_log = np.log(pair).T
    log_combinations = np.round(
        np.column_stack([first_log - second_log, first_log + second_log]), LOG_RATIO_DECIMALS
    )
    if min(len(np.unique(values)) for values in (target, *log_combinations.T)) < MIN_RATIO_DISTINCT_COUNT:
        return False
    return bool(
        screen_monotonicity(log_combinations, target).any() and not screen_monotonicity(pair, target).any()
    )
