"""The features that learners receive: conditioning variables, factors, columns and idiosyncratic parts."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.runtime.jit import kernel
from fiddle_ate.selection.target import Target

# The kinds of feature. The first two are slots that each target fills with its conditioning variables.
LEVEL_INDICATOR = "level"
CONTINUOUS_CONDITIONING = "conditioning"
FACTOR = "factor"
PRINCIPAL_COMPONENT = "component"
RAW_COLUMN = "column"
IDIOSYNCRATIC = "idiosyncratic"

MAX_FORCED_FACTORS = 8  # up to this many factors enter every model; more must be selected like columns
# A column gets an idiosyncratic feature if the factors leave a fraction of its variance in this range.
MIN_IDIOSYNCRATIC_VARIANCE = 1e-3
MAX_IDIOSYNCRATIC_VARIANCE = 0.8
MAX_BINNING_ROWS = 30_000
MAX_BIN_COUNT = 256
MIN_EDGE_COUNT = 16
EDGES_PER_ROOT_ROW = 1.4
INDICATOR_EDGE = 0.5
TRANSPOSE_CHUNK_ROWS = 4096  # keeps a transposition in the CPU cache
MIN_ROWS_FOR_ROWWISE_TAKE = 20_000


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Feature v is column_coefficients[v] * Z[:, column_indices[v]] + factor_coefficients[v] @ factors.

    The level indicators come first, then the continuous conditioning variables.
    """

    kinds: np.ndarray  # (features,) of str
    column_indices: np.ndarray  # (features,); -1 for a feature without a column
    column_coefficients: np.ndarray  # (features,)
    factor_coefficients: np.ndarray  # (features, factors)

    @classmethod
    def from_projection(
        cls, projection: Projection, level_count: int = 1, conditioning_count: int = 0
    ) -> FeatureMap:
        """Return the conditioning slots and the factors.

        Rotation spreads a dominant principal component over many factors, so those components are added.
        """
        factor_count = projection.factor_count
        component_count = MAX_FORCED_FACTORS if factor_count > MAX_FORCED_FACTORS else 0
        components = projection.principal_rotation[:, :component_count].T
        kinds = np.repeat(
            [LEVEL_INDICATOR, CONTINUOUS_CONDITIONING, FACTOR, PRINCIPAL_COMPONENT],
            [level_count, conditioning_count, factor_count, len(components)],
        )
        slots = np.zeros((level_count + conditioning_count, factor_count))
        coefficients = np.vstack([slots, np.eye(factor_count), components]).astype(np.float32)
        return cls(kinds, np.full(len(kinds), -1), np.zeros(len(kinds), np.float32), coefficients)

    @classmethod
    def from_columns(cls, columns: np.ndarray, z: np.ndarray, projection: Projection) -> FeatureMap:
        """Return each column, and its idiosyncratic part if it is not binary and loads on the factors."""
        loadings = projection.loadings[columns]
        variance = 1 - (loadings**2).sum(1)
        is_decomposed = (variance < MAX_IDIOSYNCRATIC_VARIANCE) & (variance > MIN_IDIOSYNCRATIC_VARIANCE)
        if is_decomposed.any():
            is_decomposed &= ((z > z.min(0)) & (z < z.max(0))).any(0)
        scale = 1 / np.sqrt(variance[is_decomposed])
        coefficients = np.vstack([np.zeros_like(loadings), -loadings[is_decomposed] * scale[:, None]])
        return cls(
            np.repeat([RAW_COLUMN, IDIOSYNCRATIC], [len(columns), is_decomposed.sum()]),
            np.r_[columns, columns[is_decomposed]],
            np.r_[np.ones(len(columns)), scale].astype(np.float32),
            coefficients.astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.kinds)

    def __add__(self, other: FeatureMap) -> FeatureMap:
        return FeatureMap(*(np.concatenate([vars(self)[name], vars(other)[name]]) for name in vars(self)))

    def __getitem__(self, feature_indices: np.ndarray) -> FeatureMap:
        return FeatureMap(*(values[feature_indices] for values in vars(self).values()))

    @property
    def required_columns(self) -> np.ndarray:
        return np.unique(self.column_indices[self.has_column])

    @property
    def has_column(self) -> np.ndarray:
        return self.column_indices >= 0

    @property
    def is_conditioning(self) -> np.ndarray:
        return (self.kinds == LEVEL_INDICATOR) | (self.kinds == CONTINUOUS_CONDITIONING)

    def find_features(self, kind: str) -> np.ndarray:
        """Return the indices of the features of `kind`."""
        return np.flatnonzero(self.kinds == kind)

    def find_raw_features(self, columns: np.ndarray) -> np.ndarray:
        """Return the indices of the features that are the matrix `columns` themselves."""
        return np.flatnonzero((self.kinds == RAW_COLUMN) & np.isin(self.column_indices, columns))

    def find_conditioning_slots(self, target: Target) -> np.ndarray:
        """Return the indices of the features that hold the continuous conditioning variables of `target`."""
        return self.find_features(CONTINUOUS_CONDITIONING)[: target.conditioning_count]

    def compute_values(self, factors: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return shape (features, n) from the factors and Z[:, required_columns]. The slots are 0."""
        values = self.factor_coefficients @ factors.T
        has_column = self.has_column
        z_indices = np.searchsorted(self.required_columns, self.column_indices[has_column])
        for start in range(0, len(z), TRANSPOSE_CHUNK_ROWS):
            rows = slice(start, start + TRANSPOSE_CHUNK_ROWS)
            values[has_column, rows] += self.column_coefficients[has_column, None] * z[rows].T[z_indices]
        return values


def encode_levels(levels: np.ndarray | int, level_count: int) -> np.ndarray:
    """Return the indicators of `levels`, shape (level_count, m), or (level_count, 1) for one level."""
    return np.arange(level_count)[:, None] == levels


@dataclass(frozen=True, eq=False)
class BinnedFeatures:
    """Feature values on some rows, with quantile bins for the searches over knots."""

    feature_map: FeatureMap
    values: np.ndarray  # (features, n) float32
    edges: np.ndarray  # (features, bins - 1): bin b is (edges[b - 1], edges[b]]; unused edges are inf
    bins: np.ndarray  # (features, n) uint8

    @classmethod
    def from_values(cls, feature_map: FeatureMap, values: np.ndarray) -> BinnedFeatures:
        edge_count = np.clip(EDGES_PER_ROOT_ROW * np.sqrt(values.shape[1]), MIN_EDGE_COUNT, MAX_BIN_COUNT - 1)
        edges = _compute_edges(values, int(edge_count))
        is_indicator = feature_map.kinds == LEVEL_INDICATOR
        edges[is_indicator, 0] = INDICATOR_EDGE
        edges[is_indicator, 1:] = np.inf
        return cls(feature_map, values, edges, assign_bins(values, edges))

    def __add__(self, other: BinnedFeatures) -> BinnedFeatures:
        return BinnedFeatures(
            self.feature_map + other.feature_map,
            np.vstack([self.values, other.values]),
            np.vstack([self.edges, other.edges]),
            np.vstack([self.bins, other.bins]),
        )

    def take_subset(self, feature_indices: np.ndarray, rows: np.ndarray) -> BinnedFeatures:
        """Return a copy of the features `feature_indices` on `rows`."""
        return BinnedFeatures(
            self.feature_map[feature_indices],
            take_submatrix(self.values, feature_indices, rows),
            self.edges[feature_indices],
            take_submatrix(self.bins, feature_indices, rows),
        )

    def take_for_target(
        self, target: Target, feature_indices: np.ndarray, rows: np.ndarray
    ) -> BinnedFeatures:
        """Return the features on the `rows` of `target`, with its conditioning variables in the slots.

        `feature_indices` must begin with all the slots.
        """
        subset = self.take_subset(feature_indices, target.get_matrix_rows(rows))
        if target.level_count > 1:
            slot_count = len(subset.feature_map.find_features(LEVEL_INDICATOR))
            indicators = encode_levels(target.levels[rows], slot_count)
            subset.values[:slot_count] = indicators
            subset.bins[:slot_count] = indicators
        if target.conditioning is not None:
            slots = subset.feature_map.find_conditioning_slots(target)
            conditioning = target.conditioning[:, rows]
            subset.values[slots] = conditioning
            subset.edges[slots] = _compute_edges(conditioning, subset.edges.shape[1])
            subset.bins[slots] = assign_bins(conditioning, subset.edges[slots])
        return subset


def take_submatrix(values: np.ndarray, feature_indices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return values[feature_indices][:, rows], without a large intermediate copy."""
    submatrix = np.empty((len(feature_indices), len(rows)), values.dtype)
    if values.shape[1] < MIN_ROWS_FOR_ROWWISE_TAKE:
        return values[feature_indices].take(rows, axis=1, out=submatrix, mode="clip")
    for output_row, feature_index in zip(submatrix, feature_indices, strict=True):
        values[feature_index].take(rows, out=output_row, mode="clip")
    return submatrix


def assign_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the bin of each of `values`, shape (features, n), given `edges`, shape (features, bins - 1)."""
    bins = np.empty(values.shape, np.uint8)
    padded_edges = np.full((len(edges), MAX_BIN_COUNT), np.inf, np.float32)
    padded_edges[:, : edges.shape[1]] = edges
    _search_bins(np.ascontiguousarray(values), padded_edges, bins)
    return bins


def _compute_edges(values: np.ndarray, edge_count: int) -> np.ndarray:
    edges = np.full((len(values), edge_count), np.inf, np.float32)
    subsample = values.take(sample_indices(values.shape[1], MAX_BINNING_ROWS), axis=1)
    subsample.sort(axis=1)
    _fill_edges(subsample, edges)
    return edges


@kernel
def _fill_edges(sorted_values: np.ndarray, edges: np.ndarray) -> None:
    """Write an edge at a change of value whenever a bin is full, or the next value would fill one."""
    row_count = sorted_values.shape[1]
    bin_size = row_count / (edges.shape[1] + 1)
    for feature in range(len(sorted_values)):
        edge_count = 0
        start = 0
        for i in range(1, row_count):
            lower = sorted_values[feature, i - 1]
            upper = sorted_values[feature, i]
            lookahead = sorted_values[feature, min(i + int(bin_size), row_count - 1)]
            is_full = i - start >= bin_size or lookahead == upper
            if upper > lower and is_full and edge_count < edges.shape[1]:
                midpoint = np.float32(0.5 * (lower + upper))
                edges[feature, edge_count] = midpoint if midpoint < upper else lower
                edge_count += 1
                start = i


@kernel
def _search_bins(values: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Fill `bins` by a branch-free binary search among 256 edges."""
    for feature in range(len(values)):
        feature_values = values[feature]
        feature_edges = edges[feature]
        feature_bins = bins[feature]
        for i in range(len(feature_values)):
            index = np.uint64(0)
            for bit in range(7, -1, -1):
                stride = np.uint64(1 << bit)
                index += stride * np.uint64(feature_values[i] > feature_edges[index + stride - np.uint64(1)])
            feature_bins[i] = index
