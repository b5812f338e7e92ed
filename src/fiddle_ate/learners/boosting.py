"""Gradient-boosted trees on the binned working set, stored as plain arrays."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.learners.tree_kernels import add_tree_predictions, grow_tree, sample_derivatives
from fiddle_ate.messages import nuisance as messages
from fiddle_ate.runtime.workers import raise_if_cancelled
from fiddle_ate.selection.features import BinnedFeatures, encode_levels
from fiddle_ate.selection.target import Target

TREES_PER_ROUND = 10  # between evaluations of the validation loss
MAX_ROUNDS = 60
TREE_DEPTH = 4
LEARNING_RATE = 0.08
MAX_ROWS_PER_TREE = 30_000
LEAF_PRIOR_ROWS = 5
# The curvature of the log loss at even odds. With that at the event rate, the prior would vanish for a
# rare response, and one event could move the log odds of its leaf by several units.
LOGISTIC_PRIOR_CURVATURE = 0.25
# Early stopping.
LARGE_VALIDATION_ROWS = 5000
ROUNDS_PER_WINDOW_INCREMENT = 4
MIN_RELATIVE_IMPROVEMENT = 0.002
MIN_IMPROVEMENT_ROWS = 10  # an improvement of this many mean row losses always counts


@dataclass(frozen=True, kw_only=True, eq=False)
class BoostedTrees:
    """Complete binary trees: node k has the children 2k and 2k + 1, and the root is node 1."""

    split_features: np.ndarray  # (trees, leaves)
    thresholds: np.ndarray  # (trees, leaves): a row goes right where its value is above this
    leaf_values: np.ndarray  # (trees, leaves)
    depth: int
    level_count: int
    validation_losses: np.ndarray  # summed over rows, after 0, 1, 2, ... rounds

    def __post_init__(self) -> None:
        leaf_count = self.leaf_values.shape[1]
        if leaf_count != 2**self.depth:  # The kernel has no bounds checks.
            raise InputError(messages.inconsistent_tree_depth(depth=self.depth, leaf_count=leaf_count))

    def truncate_rounds(self, round_count: int) -> BoostedTrees:
        """Return the trees of the first `round_count` rounds."""
        trees = slice(round_count * TREES_PER_ROUND)
        return replace(
            self,
            split_features=self.split_features[trees],
            thresholds=self.thresholds[trees],
            leaf_values=self.leaf_values[trees],
        )

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return what the trees add to their offset, shape (rows, levels)."""
        predictions = np.zeros((self.level_count, values.shape[1]), np.float32)
        has_level = ((self.split_features < self.level_count) & np.isfinite(self.thresholds)).any(1)
        add_tree_predictions(*self.get_kernel_arguments(~has_level), values, predictions[0])
        predictions[1:] = predictions[0]
        if has_level.any():
            level_values = values.copy()
            for level in range(self.level_count):
                level_values[: self.level_count] = encode_levels(level, self.level_count)
                add_tree_predictions(*self.get_kernel_arguments(has_level), level_values, predictions[level])
        return predictions.T

    def get_kernel_arguments(
        self, trees: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, ...]]:
        tree_levels = tuple(range(self.depth))
        return self.split_features[trees], self.thresholds[trees], self.leaf_values[trees], tree_levels


class BoostingRows(NamedTuple):
    """Training or validation rows."""

    values: np.ndarray  # (features, rows)
    target: Target
    offset: np.ndarray  # (rows,): the linear predictor from which boosting starts


def fit_boosted_trees(
    features: BinnedFeatures,
    training: BoostingRows,
    validation: BoostingRows,
    *,
    feature_probabilities: np.ndarray,
    inverse_design_effect: float,
    rng: np.random.Generator,
) -> BoostedTrees:
    """Boost a Gaussian or binomial target; a tree may use feature v with `feature_probabilities[v]`.

    The `validation` rows only stop the training. The number of trees to use is chosen later, from the
    losses of all folds together.
    """
    target = training.target
    row_count = len(training.offset)
    shape = (MAX_ROUNDS * TREES_PER_ROUND, 2**TREE_DEPTH)
    trees = BoostedTrees(
        split_features=np.zeros(shape, np.intp),
        thresholds=np.full(shape, np.inf, np.float32),
        leaf_values=np.zeros(shape, np.float32),
        depth=TREE_DEPTH,
        level_count=target.level_count,
        validation_losses=np.empty(0),
    )
    predictor = training.offset.astype(np.float32)
    validation_predictor = validation.offset.astype(np.float32)
    is_logistic = target.family.predicts_probability
    row_curvature = LOGISTIC_PRIOR_CURVATURE if is_logistic else 1.0
    ridge = LEAF_PRIOR_ROWS * row_curvature / inverse_design_effect
    # The predictor is already at each row's level, so it is scored as a single output.
    validation_target = replace(validation.target, levels=np.zeros_like(validation.target.levels))
    validation_count = len(validation_predictor)
    losses = [validation_target.compute_loss(validation_predictor[:, None])]

    sample_size = min(row_count // 2 + 1, MAX_ROWS_PER_TREE)
    row_ranks = rng.permutation(row_count).astype(np.int32)
    rows, node_rows = np.empty((2, sample_size), np.intp)
    derivatives, node_derivatives = np.empty((2, sample_size, 2), np.float32)
    sampled_bins = np.empty((len(features.bins), sample_size), np.uint8)
    row_nodes = np.empty(sample_size, np.uint8)
    histograms = np.empty((2**TREE_DEPTH, len(features.bins), features.edges.shape[1] + 1, 2), np.float32)
    for round_index in range(MAX_ROUNDS):
        window_starts = rng.integers(row_count, size=TREES_PER_ROUND)
        feature_masks = rng.random((TREES_PER_ROUND, len(feature_probabilities))) < feature_probabilities
        first_tree = round_index * TREES_PER_ROUND
        for tree, (start, mask) in enumerate(zip(window_starts, feature_masks, strict=True), first_tree):
            raise_if_cancelled()
            sample_derivatives(
                row_ranks, start, target.response, target.weight, predictor, is_logistic, rows, derivatives
            )
            grow_tree(
                features.bins,
                features.edges,
                np.flatnonzero(mask),
                rows,
                derivatives,
                ridge,
                LEARNING_RATE,
                node_rows,
                node_derivatives,
                sampled_bins,
                row_nodes,
                histograms,
                trees.split_features[tree],
                trees.thresholds[tree],
                trees.leaf_values[tree],
            )
            new_tree = trees.get_kernel_arguments(slice(tree, tree + 1))
            add_tree_predictions(*new_tree, training.values, predictor)
        new_trees = trees.get_kernel_arguments(slice(first_tree, first_tree + TREES_PER_ROUND))
        add_tree_predictions(*new_trees, validation.values, validation_predictor)
        losses.append(validation_target.compute_loss(validation_predictor[:, None]))
        if _has_converged(losses, round_index, validation_count):
            break
    trees = replace(trees, validation_losses=np.array(losses) * validation_count)
    return trees.truncate_rounds(len(losses) - 1)


def _has_converged(losses: list[float], round_index: int, validation_count: int) -> bool:
    """Test whether the latest window of rounds failed to improve on the earlier losses."""
    window = 1 + (validation_count <= LARGE_VALIDATION_ROWS) + round_index // ROUNDS_PER_WINDOW_INCREMENT
    required_ratio = 1 - min(MIN_RELATIVE_IMPROVEMENT, MIN_IMPROVEMENT_ROWS / max(validation_count, 1))
    return len(losses) > window and min(losses[-window:]) >= required_ratio * min(losses[:-window])
