"""The table of baseline characteristics by arm."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.analyses.diagnostics.records import Characteristic
from fiddle_ate.data.disclosure import find_suppressed_levels, pool_variable
from fiddle_ate.data.sample import Variable
from fiddle_ate.inference.state import FitState

MAX_UNRETAINED_COLUMNS = 20
MAX_LEVEL_COUNT = 30  # rarer levels are pooled


class _Arm(NamedTuple):
    label: str
    indices: np.ndarray
    weights: np.ndarray


def summarize_baseline(state: FitState) -> tuple[Characteristic, ...]:
    """Return the unadjusted means, standard deviations and proportions by arm.

    The table covers every column that the fit retains. Of the other covariates of a wide table it adds those
    that differ most between the arms.
    """
    state.require_analysis("baseline")
    sample = state.sample
    arms = []
    for arm, label in enumerate(sample.arms):
        indices = np.flatnonzero(sample.arm == arm)
        arms.append(_Arm(label, indices, sample.row_weights[indices]))
    records: list[Characteristic] = []
    for variable in sample.variables:
        pooled = pool_variable(variable, sample, MAX_LEVEL_COUNT)
        is_indicator = bool(((pooled.values == 0) | (pooled.values == 1) | np.isnan(pooled.values)).all())
        by_arm = [_summarize_variable(pooled, arm, is_indicator) for arm in arms]
        records += (record for by_level in zip(*by_arm, strict=True) for record in by_level)
    return (*records, *_summarize_unretained_columns(state, arms))


def _summarize_variable(variable: Variable, arm: _Arm, is_indicator: bool) -> list[Characteristic]:
    """Return one record for each level of a category, or a single one for a numeric column."""
    values = variable.values[arm.indices]
    is_observed = ~np.isnan(values)
    values = values[is_observed]
    weights = arm.weights[is_observed]
    record = Characteristic(
        covariate=variable.name,
        level=None,
        arm=arm.label,
        mean=np.nan,
        sd=None,
        count=None,
        missing=int((~is_observed).sum()),
        rows=len(arm.indices),
    )
    if not (variable.levels or is_indicator):
        mean, sd = _compute_mean_and_sd(values, weights)
        return [replace(record, mean=mean, sd=sd, date=variable.is_date)]
    levels: dict[int, str | None] = dict(enumerate(variable.levels)) or {1: None}
    codes = values.astype(np.intp)
    shares = np.bincount(codes, weights, max(levels) + 1) / (weights.sum() or np.nan)
    counts = np.bincount(codes, minlength=max(levels) + 1)
    return [
        replace(record, level=level, mean=float(shares[code]), count=int(counts[code]))
        for code, level in levels.items()
    ]


def _compute_mean_and_sd(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    if len(values) <= 1:
        return float(values[0]) if len(values) else np.nan, np.nan
    shares = weights / weights.sum()
    mean = float((shares * values).sum())
    return mean, float(np.sqrt((shares * (values - mean) ** 2).sum() / (1 - np.square(shares).sum())))


def _summarize_unretained_columns(state: FitState, arms: list[_Arm]) -> Iterator[Characteristic]:
    """Yield, from the balance sums, the unretained columns that differ most between the arms."""
    if state.balance is None:
        return
    sample = state.sample
    encoding = sample.encoding
    retained_names = {variable.name for variable in sample.variables}
    is_candidate = encoding.scaling.active_mask & [
        source not in retained_names for source in encoding.sources
    ]
    for suppressed in find_suppressed_levels(sample):
        is_candidate[suppressed.columns] = False
    candidates = np.flatnonzero(is_candidate)
    factor_count = state.nuisances.features.factor_count
    means = state.balance.means[: len(arms), factor_count:]
    variances = state.balance.variances[:, factor_count:]
    order = np.argsort(-np.ptp(means[:, candidates], axis=0), kind="stable")
    for column in candidates[order[:MAX_UNRETAINED_COLUMNS]]:
        scale = 1 / encoding.scaling.inverse_scale[column]
        for index, arm in enumerate(arms):
            yield Characteristic(
                covariate=encoding.names[column],
                level=None,
                arm=arm.label,
                mean=float(encoding.scaling.center[column] + scale * means[index, column]),
                sd=float(scale * np.sqrt(variances[index, column])),
                count=None,
                missing=None,
                rows=len(arm.indices),
            )
