"""The inputs of the joint network: each feature, and a few fixed functions of it."""

from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices

MAX_INPUT_Z = 4
MAX_EXPANDED_FEATURES = 40
MIN_DISTINCT_VALUES = 6  # of a feature that is expanded
COSINE_FREQUENCIES = (3, 4)  # in half periods over the ranks; the absolute value replaces 2
MAX_RANKED_ROWS = 1000
MIN_STD = 1e-3
ORDER_COUNT = 2 + len(COSINE_FREQUENCIES)


@dataclass(frozen=True, kw_only=True, eq=False)
class InputExpansion:
    """Maps features to inputs: the features, their absolute values, and cosines of their ranks.

    With these, one unit can hold a sum of curves in many features, which otherwise takes units for each.
    """

    feature_center: np.ndarray  # (d, 1)
    feature_scale: np.ndarray
    expanded_features: np.ndarray
    rank_tables: tuple[np.ndarray, ...]  # for each expanded feature, its distinct values and their mid-ranks
    center: np.ndarray | float = 0.0  # (inputs, 1)
    scale: np.ndarray | float = 1.0

    @classmethod
    def from_features(cls, features: np.ndarray, relevance: np.ndarray) -> InputExpansion:
        """Fit to `features`, shape (d, m). Of the leading ones, which have a `relevance`, expand the best."""
        feature_center = features.mean(1, keepdims=True)
        feature_scale = np.maximum(features.std(1, keepdims=True), MIN_STD)
        subsample = features[:, sample_indices(features.shape[1], MAX_RANKED_ROWS)]
        z = ((subsample - feature_center) / feature_scale).clip(-MAX_INPUT_Z, MAX_INPUT_Z)
        tables: dict[int, np.ndarray] = {}
        for feature in np.argsort(-relevance, kind="stable").tolist():
            values, counts = np.unique(z[feature], return_counts=True)
            if len(values) >= MIN_DISTINCT_VALUES and len(tables) < MAX_EXPANDED_FEATURES:
                tables[feature] = np.array([values, (counts.cumsum() - counts / 2) / counts.sum()])
        expansion = cls(
            feature_center=feature_center,
            feature_scale=feature_scale,
            expanded_features=np.array(list(tables), np.intp),
            rank_tables=tuple(tables.values()),
        )
        inputs = expansion.expand_features(subsample)
        scale = np.maximum(inputs.std(1, keepdims=True), MIN_STD)
        scale[: len(features)] = 1  # Rescaling would undo the clipping of a rare indicator.
        return replace(expansion, center=inputs.mean(1, keepdims=True), scale=scale)

    @property
    def feature_count(self) -> int:
        return len(self.feature_center)

    @property
    def input_features(self) -> np.ndarray:
        """The feature of each input."""
        return np.r_[np.arange(self.feature_count), np.tile(self.expanded_features, ORDER_COUNT - 1)]

    @property
    def input_orders(self) -> np.ndarray:
        """The function of each input: 0 for the feature itself, and higher for a rougher one."""
        counts = [self.feature_count, *[len(self.expanded_features)] * (ORDER_COUNT - 1)]
        return np.repeat(np.arange(ORDER_COUNT), counts)

    def expand_features(self, features: np.ndarray) -> np.ndarray:
        """Return shape (inputs, m), in float32."""
        clipped = ((features - self.feature_center) / self.feature_scale).clip(-MAX_INPUT_Z, MAX_INPUT_Z)
        expanded = clipped[self.expanded_features]
        angles = np.empty_like(expanded)
        for angle, values, table in zip(angles, expanded, self.rank_tables, strict=True):
            angle[:] = np.pi * np.interp(values, *table)
        cosines = (np.cos(frequency * angles) for frequency in COSINE_FREQUENCIES)
        inputs = np.vstack([clipped, np.abs(expanded), *cosines], dtype=np.float32)
        inputs -= self.center
        inputs /= self.scale
        return inputs
