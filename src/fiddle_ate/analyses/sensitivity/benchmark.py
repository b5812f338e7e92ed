"""Measure the strength of observed confounders by refitting without them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fiddle_ate.analyses.diagnostics.selected import build_factor_names
from fiddle_ate.analyses.sensitivity.bias import (
    BiasModel,
    EffectBounds,
    compute_bias_factor,
    estimate_representer_variance,
    estimate_residual_variance,
)
from fiddle_ate.analyses.sensitivity.records import Benchmark
from fiddle_ate.data.sample import Dataset, DatasetLoader, EncodingSpec, check_not_excluded
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.arms.design import get_arm_design
from fiddle_ate.inference.design import RecordKey, cross_fit_design
from fiddle_ate.inference.query import Query
from fiddle_ate.inference.state import FitState
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.messages import analyses as messages
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.options.queries import SensitivityOptions
from fiddle_ate.validation import convert_to_list
lazy from fiddle_ate.learners.sklearn_adapter import validate_sklearn_pair

UNBOUNDED = EffectBounds(lower=-np.inf, upper=np.inf, conf_low=-np.inf, conf_high=np.inf)


class Omission(NamedTuple):
    """The columns or the factors that one benchmark omits."""

    name: str
    columns: np.ndarray  # indices in the matrix
    factors: tuple[int, ...]


def run_benchmarks(
    query: Query,
    models: Mapping[RecordKey, BiasModel],
    options: SensitivityOptions,
    *,
    load_dataset: DatasetLoader | None,
    learner: Any,
) -> tuple[Benchmark, ...]:
    """Return one record for each of `options.benchmarks` and each of the contrasts' `models`."""
    state = query.state
    if not (omissions := list(_resolve_omissions(state, options.benchmarks))):
        return ()
    config = _build_learner_config(state, learner)
    dataset = None
    if any(omission.columns.size for omission in omissions):
        if load_dataset is None:
            raise InputError(messages.benchmark_needs_data())
        dataset = load_dataset()

    @cache
    def refit_without_factors(factors: tuple[int, ...]) -> list[Contrast]:
        return _refit_contrasts(query, _omit_factors(state, factors), config)

    benchmarks = []
    for omission in omissions:
        if dataset is None or omission.factors:
            long_contrasts = refit_without_factors(())
            short_contrasts = refit_without_factors(omission.factors)
        else:
            long_contrasts = build_contrasts(query)
            short_contrasts = _refit_contrasts(query, _omit_columns(dataset, omission.columns), config)
        benchmarks += [
            compare_fits(omission, long, short, models[long.key], options.rho)
            for long, short in zip(long_contrasts, short_contrasts, strict=True)
        ]
    return tuple(benchmarks)


def compare_fits(
    omission: Omission, long: Contrast, short: Contrast, model: BiasModel, rho: float
) -> Benchmark:
    """Return the gains of the full fit (`long`) over the one without the benchmark (`short`)."""
    residual_variance = estimate_residual_variance(long).value
    representer_variance = estimate_representer_variance(short).value
    outcome_gain = estimate_residual_variance(short).value - residual_variance
    representer_gain = estimate_representer_variance(long).value - representer_variance
    cf_y = float(np.clip(outcome_gain / (residual_variance or np.inf), 0, 1))
    cf_d = float(np.clip(representer_gain / representer_variance, 0, 1))
    shift = short.score.find_root() - long.score.find_root()
    correlation = np.sign(shift)
    if min(outcome_gain, representer_gain) > 0:
        correlation = np.clip(shift / np.sqrt(outcome_gain * representer_gain), -1, 1)
    bounds = model.compute_bounds(compute_bias_factor(cf_y, cf_d, rho)) if cf_d < 1 else UNBOUNDED
    return Benchmark(
        name=omission.name,
        columns=len(omission.columns),
        **long.labels,
        cf_y=cf_y,
        cf_d=cf_d,
        rho=float(correlation),
        shift=shift,
        **bounds._asdict(),
    )


def _resolve_omissions(state: FitState, benchmarks: Any) -> Iterator[Omission]:
    if isinstance(benchmarks, Mapping):
        blocks = list(benchmarks.items())
    else:
        blocks = [(", ".join(map(str, convert_to_list(item))), item) for item in convert_to_list(benchmarks)]
    for name, patterns in blocks:
        yield _resolve_omission(state, str(name), patterns)


def _resolve_omission(state: FitState, name: str, patterns: Any) -> Omission:
    encoding = state.sample.encoding
    features = state.nuisances.features
    check_not_excluded(state.sample, patterns, messages.benchmark_covariate_advice())
    sources = dict.fromkeys(encoding.sources)
    factor_names = build_factor_names(features.factor_count)
    matches, exact_matches = ColumnLookup(list(sources | dict.fromkeys(factor_names))).resolve_patterns(
        patterns, "benchmark"
    )
    covariates = sources.keys() & matches
    # A pattern that matches covariates does not also match factors.
    factors = set(exact_matches if covariates else matches) - covariates
    is_omitted = encoding.scaling.active_mask & [source in covariates for source in encoding.sources]
    if factors and covariates:
        raise InputError(messages.benchmark_mixes_factors_and_columns(name=name))
    if factors and not get_arm_design(state).get_learner_traits(state.nuisances).can_omit_factors:
        raise InputError(messages.benchmark_factor_unsupported(name=name, learner=state.nuisances.learner))
    if not factors and not is_omitted.any():
        raise InputError(messages.benchmark_without_covariates(name=name))
    if is_omitted.sum() == encoding.scaling.active_mask.sum() or 0 < len(factors) == features.values.shape[1]:
        raise InputError(messages.benchmark_omits_all_covariates(name=name))
    return Omission(name, np.flatnonzero(is_omitted), tuple(sorted(map(factor_names.index, factors))))


def _build_learner_config(state: FitState, learner: Any) -> LearnerConfig:
    """Return the configuration of the fit. The same seed gives the same folds, so only covariates differ."""
    nuisances = state.nuisances
    is_builtin = get_arm_design(state).get_learner_traits(nuisances).is_builtin
    if is_builtin and learner in (None, nuisances.learner):
        learner = nuisances.learner
    elif learner is None or isinstance(learner, str) or validate_sklearn_pair(learner) != nuisances.learner:
        raise InputError(messages.benchmark_needs_same_learner(learner=nuisances.learner))
    config = LearnerConfig(learner=learner, seed=nuisances.seed)
    if not nuisances.folds.any():
        return config
    return replace(config, folds=int(nuisances.folds.max()) + 1, repeats=len(nuisances.folds))


def _omit_columns(dataset: Dataset, columns: np.ndarray) -> Dataset:
    scaling = dataset.matrix.scaling.deactivate_columns(columns)
    sample = replace(dataset.sample, encoding=replace(dataset.sample.encoding, scaling=scaling))
    return replace(dataset, sample=sample, matrix=replace(dataset.matrix, scaling=scaling))


def _omit_factors(state: FitState, factor_indices: tuple[int, ...]) -> Dataset:
    """Return the other factors and the selected columns, with the omitted factors regressed out.

    Dropping a factor would not suffice, since the models would reconstruct it from the columns.
    """
    features = state.nuisances.features
    values = features.values.astype(float)
    factors = values[:, list(factor_indices)]
    remainder = np.delete(values, list(factor_indices), axis=1)
    if factor_indices:
        factors -= factors.mean(0)
        coefficients, *_ = np.linalg.lstsq(factors, remainder)
        remainder -= factors @ coefficients
    is_forced = np.isin(features.columns, state.sample.encoding.forced_columns)
    forced_columns = features.factor_count - len(factor_indices) + np.flatnonzero(is_forced)
    # The specification of the covariates does not describe this matrix.
    encoding = replace(
        state.sample.encoding, spec=EncodingSpec(), forced_columns=tuple(forced_columns.tolist())
    )
    return Dataset(
        replace(state.sample, encoding=encoding), Matrix.from_source(InMemorySource(Block(remainder)))
    )


def _refit_contrasts(query: Query, dataset: Dataset, config: LearnerConfig) -> list[Contrast]:
    """Return the contrasts of `query`, on the same rows, with predictions from `dataset`."""
    design = get_arm_design(query.state)
    nuisances = cross_fit_design(design, dataset, config)
    # Both fits weight the same complete rows, so that only their covariates differ.
    nuisances = replace(nuisances, missing_covariates=query.state.nuisances.missing_covariates)
    rows = design.build_arm_rows(dataset.sample, nuisances, query.rows)
    return [replace(contrast, rows=rows) for contrast in build_contrasts(query)]
