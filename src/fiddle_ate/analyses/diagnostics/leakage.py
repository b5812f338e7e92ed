"""Name the covariates that nearly determine the treatment or an outcome, as a noisy copy of it does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fiddle_ate.inference.arms.design import select_arm_rows
from fiddle_ate.inference.query import Query
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.messages import analyses_findings as messages
from fiddle_ate.messages.core import Message

MAX_ROW_COUNT = 5000
MAX_NAMED_COUNT = 5
# Shares of the variance. A copy of a class with one label in ten flipped explains 0.64.
MIN_CLASS_R2 = 0.6
MIN_SINGLE_COLUMN_R2 = 0.9
MIN_COLUMN_SUBSET_R2 = 0.98
MIN_RELATIVE_SIZE = 0.25  # to the largest coefficient or t-statistic, for a column to be named
RIDGE_PENALTY = 1e-6


class _Leak(NamedTuple):
    role: str
    target: str
    covariates: list[str]
    r2_score: float


def describe_leakage(query: Query) -> Message | None:
    """Return the finding on the targets of `query` that a few covariates nearly determine, if any."""
    clauses = tuple(
        messages.explained_target(
            role=leak.role, target=leak.target, covariates=tuple(leak.covariates), r2_score=leak.r2_score
        )
        for leak in _find_leaks(query)
        if leak.covariates
    )
    return messages.possible_leakage(clauses=clauses) if clauses else None


def _find_leaks(query: Query) -> Iterator[_Leak]:
    sample = query.sample
    nuisances = query.state.nuisances
    features = nuisances.features
    if not len(features.columns):
        return
    rows = sample_indices(len(sample.arm), MAX_ROW_COUNT)
    columns = features.values[rows, features.factor_count :].astype(float)
    sources = np.array([sample.encoding.sources[column] for column in features.columns])
    arms = sample.arm[rows]

    arm_rows = select_arm_rows(query, rows)
    propensity = arm_rows.propensity
    r2_score, arm = max((_compute_r2(arms == arm, propensity[:, arm]), arm) for arm in query.arms)
    if r2_score >= MIN_CLASS_R2:
        yield _Leak("treatment", sample.treatment, _rank_sources(columns, sources, arms == arm), r2_score)

    for index in query.outcomes:
        target = sample.outcomes[index].name
        is_observed = ~np.isnan(sample.y[rows, index])
        response = sample.y[rows, index][is_observed]
        predictors = columns[is_observed]
        if len(response) <= 1 or not np.ptp(response):
            continue
        if sample.outcomes[index].binary:
            predictions = arm_rows.outcome_mean[np.arange(len(arms)), index, arms][is_observed]
            baseline = _compute_arm_means(response, arms[is_observed])
            if (r2_score := _compute_r2(response - baseline, predictions - baseline)) >= MIN_CLASS_R2:
                yield _Leak("outcome", target, _rank_sources(predictors, sources, response), r2_score)
            continue
        correlations = _standardize(predictors).T @ _standardize(response) / len(response)
        if (r2_score := float(np.max(correlations**2))) >= MIN_SINGLE_COLUMN_R2:
            names = list(dict.fromkeys(sources[correlations**2 >= MIN_SINGLE_COLUMN_R2].tolist()))
            yield _Leak("outcome", target, names, r2_score)
            continue
        names = _rank_sources(predictors, sources, response)
        predictors = _standardize(predictors[:, np.isin(sources, names)])
        coefficients, _ = _fit_least_squares(predictors, response)
        predictions = response.mean() + predictors @ coefficients
        if (r2_score := _compute_r2(response, predictions)) >= MIN_COLUMN_SUBSET_R2:
            yield _Leak("outcome", target, names, r2_score)


def _compute_arm_means(response: np.ndarray, arms: np.ndarray) -> np.ndarray:
    return np.bincount(arms, response)[arms] / np.bincount(arms)[arms]


def _compute_r2(response: np.ndarray, predictions: np.ndarray) -> float:
    variance = np.var(response)
    return float(1 - np.mean((response - predictions) ** 2) / variance) if variance else 0.0


def _standardize(values: np.ndarray) -> np.ndarray:
    scale = values.std(0)
    return (values - values.mean(0)) / np.where(scale > 0, scale, 1)


def _fit_least_squares(predictors: np.ndarray, response: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of centered `predictors`, and a multiple of their t-statistics."""
    gram = predictors.T @ predictors + RIDGE_PENALTY * len(response) * np.eye(predictors.shape[1])
    inverse = np.linalg.inv(gram)
    coefficients = inverse @ (predictors.T @ (response - response.mean()))
    return coefficients, coefficients / np.sqrt(inverse.diagonal())


def _rank_sources(columns: np.ndarray, sources: np.ndarray, response: np.ndarray) -> list[str]:
    """Return the user's columns that lead a linear fit, by coefficient or by t-statistic.

    Columns that leak through their difference, as two dates do, have the largest coefficients.
    """
    sizes = np.abs(_fit_least_squares(_standardize(columns), response))
    relative_sizes = (sizes / (sizes.max(1, keepdims=True) + np.finfo(float).tiny)).max(0)
    order = np.argsort(-relative_sizes, kind="stable")
    top_indices = order[relative_sizes[order] >= MIN_RELATIVE_SIZE]
    return list(dict.fromkeys(sources[top_indices].tolist()))[:MAX_NAMED_COUNT]
