"""The covariates that a fit retains for each row: all of a narrow table, else the kept and selected ones."""

from dataclasses import replace

import numpy as np
lazy import polars as pl

from fiddle_ate.data.sample import Dataset, Variable
from fiddle_ate.inference.state import FitState
from fiddle_ate.matrix.source import InMemorySource
from fiddle_ate.matrix.standardized import Matrix
lazy from fiddle_ate.data.encoding.encoder import (
    append_missing_indicators,
    drop_columns,
    encode_frame,
    list_matrix_column_names,
)
lazy from fiddle_ate.io.table_reader import ParseContext

FLOAT32_DIGITS = 5  # decimals of a standardized value that are preserved, so that integers are restored


def restore_selected_columns(state: FitState) -> dict[str, Variable]:
    """Return the numeric covariates that the models selected, in the user's units.

    One with missing values is omitted, since a standardized 0 does not show whether it was missing.
    """
    encoding = state.sample.encoding
    features = state.nuisances.features
    variables = {}
    for column, values in zip(features.columns, features.values.T[features.factor_count :], strict=True):
        name = encoding.names[column]
        if name == encoding.sources[column] and column not in encoding.spec.incomplete_column_indices:
            scale = 1 / encoding.scaling.inverse_scale[column]
            decimals = FLOAT32_DIGITS - int(np.floor(np.log10(scale)))
            unscaled = encoding.scaling.center[column] + scale * values.astype(float)
            variables[name] = Variable(name, np.round(unscaled, decimals))
    return variables


def get_retained_covariates(state: FitState) -> dict[str, Variable]:
    retained_variables = {
        variable.name: variable for variable in state.sample.variables if variable.is_covariate
    }
    is_complete = len(retained_variables) >= len(set(state.sample.encoding.sources))
    return retained_variables if is_complete else restore_selected_columns(state) | retained_variables


def rebuild_dataset(state: FitState) -> Dataset:
    """Return the dataset with its retained covariates alone, encoded and scaled as in the fit."""
    sample = state.sample
    encoding = sample.encoding
    variables = get_retained_covariates(state)
    # A sparse matrix stores a missing value as 0, so that a retained column no longer shows it.
    incomplete_names = {
        encoding.spec.numeric_columns[column] for column in encoding.spec.incomplete_column_indices
    }
    omitted = {
        name
        for name in encoding.sources
        if name not in variables or (name in incomplete_names and not np.isnan(variables[name].values).any())
    }
    spec = replace(drop_columns(encoding.spec, omitted), formats=(), units=())
    names, sources = list_matrix_column_names(spec)
    columns = [_convert_to_series(variables[name]) for name in dict.fromkeys(sources)]
    frame = pl.DataFrame(columns, height=len(sample.arm))
    block = append_missing_indicators(
        encode_frame(spec, ParseContext(), frame), spec.incomplete_column_indices
    )
    scaling = encoding.scaling.select_columns(np.flatnonzero(np.isin(encoding.sources, sources)))
    encoding = replace(encoding, names=names, sources=sources, scaling=scaling, spec=spec)
    return Dataset(replace(sample, encoding=encoding), Matrix(InMemorySource(block), scaling))


def _convert_to_series(variable: Variable) -> pl.Series:
    values = pl.Series(variable.name, variable.values, nan_to_null=True)
    return (
        pl.Series(variable.name, variable.levels).gather(values.cast(pl.Int64)) if variable.levels else values
    )
