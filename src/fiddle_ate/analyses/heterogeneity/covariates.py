"""Resolve the names of covariates, from the columns that the fit retains or from the original data."""

from dataclasses import replace
from typing import Any

from fiddle_ate.analyses.diagnostics.selected import build_factor_names
from fiddle_ate.data.disclosure import pool_variable
from fiddle_ate.data.sample import DatasetLoader, Sample, Variable, check_not_excluded
from fiddle_ate.errors import InputError
from fiddle_ate.inference.design import RowSelection
from fiddle_ate.inference.retained_covariates import restore_selected_columns
from fiddle_ate.inference.state import FitState
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.messages import analyses as messages
from fiddle_ate.validation import convert_to_list
lazy from fiddle_ate.data.covariates import Covariates
lazy from fiddle_ate.data.variables import decode_covariates


def resolve_variables(
    state: FitState, patterns: Any, load_dataset: DatasetLoader | None, rows: RowSelection = slice(None)
) -> list[Variable]:
    """Return `rows` of the retained columns, factors and other covariates that match `patterns`, in order."""
    if not (patterns := convert_to_list(patterns)):
        return []
    sample = state.sample
    features = state.nuisances.features
    factors = [
        Variable(name, values.astype(float))
        for name, values in zip(build_factor_names(features.factor_count), features.values.T, strict=False)
        if name not in sample.encoding.sources
    ]
    available = {variable.name: variable for variable in (*factors, *sample.variables)}
    unmatched = [pattern for pattern in patterns if not ColumnLookup(list(available)).find_matches(pattern)]
    check_not_excluded(sample, unmatched, messages.keep_covariate_advice())
    lookup = ColumnLookup(list(dict.fromkeys([*available, *sample.encoding.sources])))
    matches = (lookup.resolve_patterns(pattern, "covariate") for pattern in patterns)
    names = list(dict.fromkeys(name for matched_names, _ in matches for name in matched_names))
    if unretained_names := [name for name in names if name not in available]:
        if load_dataset is None:
            available |= _restore_variables(state, unretained_names)
        else:
            available |= _load_variables(sample, unretained_names, load_dataset)
    variables = (pool_variable(available[name], sample) for name in names)
    return [replace(variable, values=variable.values[rows]) for variable in variables]


def _load_variables(sample: Sample, names: list[str], load_dataset: DatasetLoader) -> dict[str, Variable]:
    covariates = Covariates(sample.encoding.spec, load_dataset().matrix, sample.fingerprint, ())
    return decode_covariates(covariates, names, names)


def _restore_variables(state: FitState, names: list[str]) -> dict[str, Variable]:
    variables = restore_selected_columns(state)
    if absent_names := tuple(name for name in names if name not in variables):
        raise InputError(messages.covariates_not_retained(names=absent_names))
    return variables
