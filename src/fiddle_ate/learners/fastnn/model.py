"""A FAST-NN fitted on a working set, with the selection and scaling of its inputs."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.learners.fastnn.network import Network, NetworkConfig, TrainingContext, train_network
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.selection.features import FACTOR, IDIOSYNCRATIC, RAW_COLUMN, FeatureMap, take_submatrix
from fiddle_ate.selection.target import Target

MAX_SCALING_ROWS = 3000
TAIL_THRESHOLD = 3.5  # inputs are not compressed within this many robust standard deviations
SCALING_QUANTILES = (0.1, 0.5, 0.9)
NORMAL_INTERDECILE_RANGE = 2.56
MIN_INPUT_STD = 1e-6
NOISE_FLOOR_FRACTION = 0.7  # of the mean squared residual of the forward search


@dataclass(frozen=True, kw_only=True, eq=False)
class InputScaler:
    """Selects the input features, compresses their tails logarithmically, and standardizes them."""

    feature_indices: np.ndarray
    median: np.ndarray  # this and the following have shape (inputs, 1)
    tail_threshold: np.ndarray
    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, feature_indices: np.ndarray) -> InputScaler:
        x = take_submatrix(values, feature_indices, sample_indices(values.shape[1], MAX_SCALING_ROWS))
        sorted_x = np.sort(x, axis=1)
        lower, median, upper = (sorted_x[:, [int(quantile * x.shape[1])]] for quantile in SCALING_QUANTILES)
        robust_std = (upper - lower) / NORMAL_INTERDECILE_RANGE
        # A heavy tie shrinks the interdecile range, so the feature's standard deviation of 1 is its floor.
        has_heavy_tie = (lower == median) | (median == upper)
        robust_std = np.where(has_heavy_tie, np.maximum(robust_std, 1), robust_std).astype(np.float32)
        tail_threshold = TAIL_THRESHOLD * robust_std
        x = _compress_tails(x, median, tail_threshold)
        std = x.std(1, keepdims=True)
        return cls(
            feature_indices=feature_indices,
            median=median,
            tail_threshold=tail_threshold,
            center=x.mean(1, keepdims=True),
            scale=np.where(std > MIN_INPUT_STD, std, 1),
        )

    def transform_values(self, values: np.ndarray) -> np.ndarray:
        """Return the network's inputs, shape (n, inputs), from `values`, shape (features, n)."""
        x = _compress_tails(values[self.feature_indices], self.median, self.tail_threshold)
        x -= self.center
        x /= self.scale
        return np.ascontiguousarray(x.T)


def _compress_tails(x: np.ndarray, median: np.ndarray, tail_threshold: np.ndarray) -> np.ndarray:
    scaled = (x - median) / tail_threshold
    is_tail = np.abs(scaled) > 1
    scaled[is_tail] = np.sign(scaled[is_tail]) * (1 + np.log(np.abs(scaled[is_tail])))
    return scaled


@dataclass(frozen=True, kw_only=True, eq=False)
class FastNN:
    """The mean of one or more networks on the same inputs."""

    scaler: InputScaler
    networks: tuple[Network, ...]

    def predict(self, values: np.ndarray) -> np.ndarray:
        x = self.scaler.transform_values(values)
        return np.mean([network.predict(x) for network in self.networks], axis=0)


def select_network_inputs(
    feature_map: FeatureMap, requested_features: np.ndarray, *, all_factors: bool
) -> np.ndarray:
    """Return factors, then columns. With `all_factors`, a column's idiosyncratic part replaces it."""
    kinds = feature_map.kinds
    columns = feature_map.column_indices
    if all_factors:
        is_input = (kinds == FACTOR) | (
            np.isin(columns, columns[requested_features]) & feature_map.has_column
        )
        is_input &= ~((kinds == RAW_COLUMN) & np.isin(columns, columns[kinds == IDIOSYNCRATIC]))
    else:
        is_input = np.isin(np.arange(len(kinds)), requested_features)
    inputs = np.flatnonzero(is_input & ~feature_map.is_conditioning)
    return inputs[np.argsort(feature_map.has_column[inputs], kind="stable")]


def move_forced_inputs(
    feature_map: FeatureMap, inputs: np.ndarray, bypass_count: int, forced_columns: np.ndarray
) -> tuple[np.ndarray, int]:
    """Move the inputs of `forced_columns` behind the first `bypass_count`; return all, and the new count."""
    is_bypassed = np.isin(feature_map.column_indices[inputs], forced_columns)
    is_bypassed[:bypass_count] = True
    return inputs[np.argsort(~is_bypassed, kind="stable")], int(is_bypassed.sum())


def fit_fast_nn(
    values: np.ndarray,
    feature_indices: np.ndarray,
    target: Target,
    *,
    config: NetworkConfig,
    context: TrainingContext,
    rng: np.random.Generator,
) -> FastNN:
    """Train one network on the rows `feature_indices` of `values`, shape (features, m)."""
    scaler = InputScaler.from_values(values, feature_indices)
    network = train_network(scaler.transform_values(values), target, config, context, rng)
    return FastNN(scaler=scaler, networks=(network,))
