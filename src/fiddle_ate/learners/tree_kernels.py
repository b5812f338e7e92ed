"""The compiled kernels of gradient boosting. Node k has the children 2k and 2k + 1; the root is node 1."""

import numpy as np

from fiddle_ate.runtime.jit import kernel

GRADIENT, HESSIAN = range(2)  # the last axis of derivatives and histograms
NO_SPLIT = 255  # no bin lies to the right of this one
CHUNK_ROWS = 1024


@kernel
def sample_derivatives(
    row_ranks: np.ndarray,
    window_start: int,
    response: np.ndarray,
    weight: np.ndarray,
    linear_predictor: np.ndarray,
    is_logistic: bool,
    rows: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Fill `rows` with those whose rank is in a cyclic window, and the loss's `derivatives` in each."""
    count = 0
    row = 0
    while count < len(rows):
        offset = row_ranks[row] - window_start
        rows[count] = row
        count += (offset + len(row_ranks) if offset < 0 else offset) < len(rows)
        row += 1
    for i in range(len(rows)):
        row = rows[i]
        mean = 1 / (1 + np.exp(-linear_predictor[row])) if is_logistic else linear_predictor[row]
        derivatives[i, GRADIENT] = weight[row] * (response[row] - mean)
        derivatives[i, HESSIAN] = weight[row] * (mean * (1 - mean) if is_logistic else 1.0)


@kernel
def grow_tree(
    bins: np.ndarray,
    edges: np.ndarray,
    usable_features: np.ndarray,
    rows: np.ndarray,
    derivatives: np.ndarray,
    ridge: float,
    learning_rate: float,
    node_rows: np.ndarray,
    node_derivatives: np.ndarray,
    sampled_bins: np.ndarray,
    row_nodes: np.ndarray,
    histograms: np.ndarray,
    split_features: np.ndarray,
    thresholds: np.ndarray,
    leaf_values: np.ndarray,
) -> None:
    """Fill the last three arrays with one Newton tree, level by level; the five before are scratch space.

    A leaf needs a Hessian sum of `ridge`. Only the smaller child of each node is counted; its sibling's
    histogram is the parent's less that.
    """
    row_count = len(row_nodes)
    leaf_count = len(leaf_values)
    bin_count = histograms.shape[2]
    for u in range(len(usable_features)):
        source = bins[usable_features[u]]
        destination = sampled_bins[u]
        for i in range(row_count):
            destination[i] = source[np.uint64(rows[i])]
    for i in range(row_count):
        row_nodes[i] = 1
    counted_nodes = np.uint64(2)  # Bit k is set if node k is to be counted.
    level_width = 1
    while level_width < leaf_count:
        for node in range(level_width, 2 * level_width):
            if counted_nodes >> np.uint64(node) & np.uint64(1):
                count = 0
                for i in range(row_count):
                    node_rows[count] = i
                    count += row_nodes[i] == node
                for k in range(count):
                    node_derivatives[k, GRADIENT] = derivatives[node_rows[k], GRADIENT]
                    node_derivatives[k, HESSIAN] = derivatives[node_rows[k], HESSIAN]
                for u in range(len(usable_features)):
                    histogram = histograms[node, u]
                    feature_bins = sampled_bins[u]
                    for b in range(bin_count):
                        histogram[b, GRADIENT] = 0
                        histogram[b, HESSIAN] = 0
                    for k in range(count):
                        row_bin = feature_bins[np.uint64(node_rows[k])]
                        histogram[row_bin, GRADIENT] += node_derivatives[k, GRADIENT]
                        histogram[row_bin, HESSIAN] += node_derivatives[k, HESSIAN]
                    parent = histograms[node // 2, u]
                    sibling = histograms[node ^ 1, u]
                    for b in range(bin_count if node > 1 else 0):
                        gradient_sum = parent[b, GRADIENT] - histogram[b, GRADIENT]
                        hessian_sum = parent[b, HESSIAN] - histogram[b, HESSIAN]
                        sibling[b, GRADIENT] = gradient_sum
                        sibling[b, HESSIAN] = hessian_sum
        for node in range(level_width, 2 * level_width):
            u, split_bin, is_right_smaller = _find_best_split(histograms[node, : len(usable_features)], ridge)
            if split_bin < NO_SPLIT:
                split_features[node] = usable_features[u]
                thresholds[node] = edges[usable_features[u], split_bin]
            counted_nodes |= np.uint64(1) << np.uint64(2 * node + is_right_smaller)
            feature_bins = sampled_bins[u]
            node_code = np.uint8(node)
            last_left_bin = np.uint8(split_bin)
            for i in range(row_count):
                child = np.uint8(2 * node_code + (feature_bins[i] > last_left_bin))
                row_nodes[i] = child if row_nodes[i] == node_code else row_nodes[i]
        level_width *= 2
    sums = histograms.reshape(-1)
    for k in range(2 * leaf_count):
        sums[k] = 0
    for i in range(row_count):
        sums[2 * (row_nodes[i] - leaf_count) + GRADIENT] += derivatives[i, GRADIENT]
        sums[2 * (row_nodes[i] - leaf_count) + HESSIAN] += derivatives[i, HESSIAN]
    for k in range(leaf_count):
        leaf_values[k] = learning_rate * sums[2 * k + GRADIENT] / (sums[2 * k + HESSIAN] + ridge)


@kernel
def _find_best_split(histograms: np.ndarray, ridge: float) -> tuple[int, int, bool]:
    """Return the feature, the last bin that goes left, and whether the right child is the smaller."""
    total_gradient = 0.0
    total_hessian = 0.0
    for b in range(histograms.shape[1] if len(histograms) else 0):
        total_gradient += histograms[0, b, GRADIENT]
        total_hessian += histograms[0, b, HESSIAN]
    best_gain = total_gradient * total_gradient / (total_hessian + ridge)
    best_feature = 0
    split_bin = NO_SPLIT
    is_right_smaller = True
    for u in range(len(histograms)):
        gradient_sum = 0.0
        hessian_sum = 0.0
        for b in range(histograms.shape[1] - 1):
            gradient_sum += histograms[u, b, GRADIENT]
            hessian_sum += histograms[u, b, HESSIAN]
            if total_hessian - hessian_sum < ridge:
                break
            left = hessian_sum + ridge
            right = total_hessian - hessian_sum + ridge
            gain = gradient_sum * gradient_sum * right + (total_gradient - gradient_sum) ** 2 * left
            if gain > best_gain * left * right and hessian_sum >= ridge:
                best_gain = gain / (left * right)
                best_feature = u
                split_bin = b
                is_right_smaller = right < left
    return best_feature, split_bin, is_right_smaller


@kernel
def add_tree_predictions(
    split_features: np.ndarray,
    thresholds: np.ndarray,
    leaf_values: np.ndarray,
    tree_levels: tuple[int, ...],
    values: np.ndarray,
    predictions: np.ndarray,
) -> None:
    """Add every tree's leaf value to `predictions`.

    The depth is passed as the length of `tree_levels`: that is part of its type, so the loop is unrolled.
    """
    leaf_count = leaf_values.shape[1]
    for start in range(0, len(predictions), CHUNK_ROWS):
        for tree in range(len(leaf_values)):
            node_features = split_features[tree]
            node_thresholds = thresholds[tree]
            tree_values = leaf_values[tree]
            for i in range(start, min(start + CHUNK_ROWS, len(predictions))):
                node = np.uint64(1)
                for _ in range(len(tree_levels)):
                    value = values[np.uint64(node_features[node]), np.uint64(i)]
                    node = np.uint64(2) * node + np.uint64(value > node_thresholds[node])
                predictions[i] += tree_values[node - np.uint64(leaf_count)]
