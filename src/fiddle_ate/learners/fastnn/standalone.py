"""One FAST-NN for each target, trained on all its rows: the estimator of Fan and Gu (2024) by itself."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.learners.fastnn.model import (
    NOISE_FLOOR_FRACTION,
    FastNN,
    fit_fast_nn,
    move_forced_inputs,
    select_network_inputs,
)
from fiddle_ate.learners.fastnn.network import NetworkConfig, TrainingContext
from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.selection.features import RAW_COLUMN, FeatureMap, take_submatrix
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.working_set import SelectionState, WorkingSet


class NonzeroSelection(NamedTuple):
    columns: np.ndarray  # sorted: the columns whose row of the selection matrix is not zero
    weights: np.ndarray  # those rows


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedFastNN:
    """A network with its inputs: the factors, which bypass the selection matrix, and then columns."""

    feature_map: FeatureMap
    model: FastNN

    def extract_selection(self) -> NonzeroSelection:
        has_column = self.feature_map.has_column
        (network,) = self.model.networks
        theta = network.theta[has_column][:, (~has_column).sum() :]
        columns = self.feature_map.column_indices[has_column]
        nonzero_rows = [row for row in np.argsort(columns) if theta[row].any()]
        return NonzeroSelection(columns[nonzero_rows], theta[nonzero_rows])


def fit_on_working_set(
    working_set: WorkingSet,
    target_index: int,
    target: Target,
    config: NetworkConfig,
    rng: np.random.Generator,
) -> FittedFastNN:
    """Train on the factors and the columns selected for `target`. The other rows of theta are zero."""
    feature_map = working_set.features.feature_map
    states = [state for state in working_set.states if state.target_index == target_index]
    rows = states[0].rows
    training_target = target.take_rows(rows)
    selected_columns = np.concatenate([working_set.get_selected_columns(state) for state in states])
    inputs = find_input_features(working_set, states)
    inputs, bypass_count = move_forced_inputs(
        feature_map, inputs, int((~feature_map.has_column[inputs]).sum()), working_set.forced_columns
    )
    input_map = feature_map[inputs]
    noise_variance = float(np.mean(training_target.weight * np.square(states[0].residual)))
    context = TrainingContext(
        bypass_count=bypass_count,
        unpenalized_mask=np.isin(input_map.column_indices[bypass_count:], selected_columns),
        column_count=working_set.column_count,
        inverse_design_effect=_compute_inverse_design_effect(training_target),
        noise_floor=NOISE_FLOOR_FRACTION * noise_variance,
    )
    values = take_submatrix(working_set.features.values, inputs, rows)
    model = fit_fast_nn(
        values, np.arange(len(inputs)), training_target, config=config, context=context, rng=rng
    )
    return FittedFastNN(feature_map=input_map, model=model)


def find_input_features(working_set: WorkingSet, states: list[SelectionState]) -> np.ndarray:
    """Return the indices in `working_set` of the inputs of a network for the target of `states`."""
    feature_map = working_set.features.feature_map
    columns = np.concatenate(
        [np.r_[working_set.get_selected_columns(state), state.heteroskedastic_columns] for state in states]
    )
    is_requested = (feature_map.kinds == RAW_COLUMN) & np.isin(
        feature_map.column_indices, np.r_[columns, working_set.forced_columns]
    )
    return _select_nonempty_inputs(feature_map, np.flatnonzero(is_requested))


def fit_on_columns(
    matrix: Matrix,
    projection: Projection,
    columns: np.ndarray,
    *,
    target: Target,
    config: NetworkConfig,
    rng: np.random.Generator,
) -> FittedFastNN:
    """Train on the factors and all of `columns`, without selection."""
    z = matrix.take_columns(columns)
    feature_map = FeatureMap.from_projection(projection) + FeatureMap.from_columns(columns, z, projection)
    input_map = feature_map[_select_nonempty_inputs(feature_map, np.flatnonzero(feature_map.has_column))]
    context = TrainingContext(
        bypass_count=int((~input_map.has_column).sum()),
        unpenalized_mask=np.ones(input_map.has_column.sum(), bool),
        column_count=len(columns),
        inverse_design_effect=_compute_inverse_design_effect(target),
    )
    values = input_map.compute_values(matrix.dot(projection.weights), z)
    model = fit_fast_nn(values, np.arange(len(values)), target, config=config, context=context, rng=rng)
    return FittedFastNN(feature_map=input_map, model=model)


def predict_networks(
    matrix: Matrix, factor_weights: np.ndarray, networks: list[FittedFastNN]
) -> list[np.ndarray]:
    """Return each linear predictor, shape (n, outputs), in one pass and in the precision of the weights."""
    return matrix.map_reduce_tiles(partial(_predict_tile, factor_weights, networks)).row_arrays


def _select_nonempty_inputs(feature_map: FeatureMap, requested_features: np.ndarray) -> np.ndarray:
    inputs = select_network_inputs(feature_map, requested_features, all_factors=True)
    return inputs if inputs.size else np.zeros(1, np.intp)  # The first feature is constant.


def _compute_inverse_design_effect(target: Target) -> float:
    return 1 / float(np.mean(np.square(target.weight)))


def _predict_tile(factor_weights: np.ndarray, networks: list[FittedFastNN], tile: Tile) -> TileResult:
    factors = tile.dot(factor_weights)
    linear_predictors = []
    for network in networks:
        z = tile.take_columns(network.feature_map.required_columns)
        linear_predictors.append(network.model.predict(network.feature_map.compute_values(factors, z)))
    return TileResult(row_arrays=linear_predictors, sums=[])
