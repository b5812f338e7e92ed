"""The compiled scan for the best linear, hinge and step function of each feature, times each parent term."""

import numpy as np

from fiddle_ate.runtime.jit import kernel

LINEAR_GAIN, HINGE_GAIN, STEP_GAIN = range(3)  # the second axis of `gains` and `knots`
GAIN_KIND_COUNT = 3
ACCUMULATOR_COUNT = 10
EPSILON = np.float32(1e-12)
MIN_RELATIVE_VARIANCE = np.float32(1e-4)
NORM_REGULARIZATION = np.float32(1e-3)


@kernel
def scan_knots(
    bins: np.ndarray,
    edges: np.ndarray,
    centers: np.ndarray,
    row_sums: np.ndarray,
    min_side_rows: int,
    histogram: np.ndarray,
    accumulators: np.ndarray,
    gains: np.ndarray,
    knots: np.ndarray,
) -> None:
    """Fill `gains`, the reduction in squared error, and `knots`; both have shape (features, 3, parents).

    `row_sums` has shape (n, 2 * parents): parent times residual, then parent squared. One histogram of
    those for each feature serves every knot. A hinge or a step is scored by what the parent and the
    linear function leave unexplained. A knot needs `min_side_rows` rows on each side.
    """
    parent_count = row_sums.shape[1] // 2
    row_count = bins.shape[1]
    weight_sum = accumulators[0]
    mean = accumulators[1]
    square_sum = accumulators[2]
    intercept = accumulators[3]
    slope = accumulators[4]
    # Moments of order 0 to 2 of the weights, and 0 to 1 of the residuals, to the right of the knot.
    w0 = accumulators[5]
    w1 = accumulators[6]
    w2 = accumulators[7]
    r0 = accumulators[8]
    r1 = accumulators[9]
    bin_sizes = histogram[:, -1]
    for feature in range(len(bins)):
        bin_count = 1
        while bin_count <= edges.shape[1] and edges[feature, bin_count - 1] < np.inf:
            bin_count += 1
        for b in range(bin_count):
            for k in range(histogram.shape[1]):
                histogram[b, k] = 0
        for i in range(row_count):
            cell = histogram[bins[feature, i]]
            row = row_sums[i]
            for k in range(len(row)):
                cell[k] += row[k]
            cell[-1] += 1
        for j in range(ACCUMULATOR_COUNT):
            for k in range(parent_count):
                accumulators[j, k] = 0
        for b in range(bin_count):
            x = centers[feature, b]
            gradient_sum = histogram[b, :parent_count]
            hessian_sum = histogram[b, parent_count:]
            for k in range(parent_count):
                weight_sum[k] += hessian_sum[k]
                mean[k] += hessian_sum[k] * x
                square_sum[k] += hessian_sum[k] * x * x
                intercept[k] += gradient_sum[k]
                slope[k] += gradient_sum[k] * x
        linear_gain = gains[feature, LINEAR_GAIN]
        hinge_gain = gains[feature, HINGE_GAIN]
        step_gain = gains[feature, STEP_GAIN]
        hinge_knot = knots[feature, HINGE_GAIN]
        step_knot = knots[feature, STEP_GAIN]
        for k in range(parent_count):
            weight_sum[k] += EPSILON
            mean[k] /= weight_sum[k]
            centered_sum = square_sum[k] - weight_sum[k] * mean[k] * mean[k]
            square_sum[k] = max(centered_sum, MIN_RELATIVE_VARIANCE * square_sum[k]) + EPSILON
            slope[k] = (slope[k] - intercept[k] * mean[k]) / square_sum[k]
            intercept[k] /= weight_sum[k]
            linear_gain[k] = slope[k] * slope[k] * square_sum[k]
        right_rows = 0.0
        for b in range(bin_count - 1, 0 if bin_count > 2 else bin_count, -1):
            x = centers[feature, b]
            gradient_sum = histogram[b, :parent_count]
            hessian_sum = histogram[b, parent_count:]
            knot = edges[feature, b - 1]
            right_rows += bin_sizes[b]
            is_allowed = np.float32(min_side_rows <= right_rows <= row_count - min_side_rows)
            for k in range(parent_count):
                deviation = x - mean[k]
                residual = gradient_sum[k] - hessian_sum[k] * (intercept[k] + slope[k] * deviation)
                w0[k] += hessian_sum[k]
                w1[k] += hessian_sum[k] * deviation
                w2[k] += hessian_sum[k] * deviation * deviation
                r0[k] += residual
                r1[k] += residual * deviation
            for k in range(parent_count):
                norm = w0[k] - w0[k] * w0[k] / weight_sum[k] - w1[k] * w1[k] / square_sum[k]
                norm = max(norm, np.float32(0)) + NORM_REGULARIZATION * weight_sum[k]
                gain = is_allowed * r0[k] * r0[k] / norm
                step_knot[k] = knot if gain > step_gain[k] else step_knot[k]
                step_gain[k] = max(gain, step_gain[k])
            for k in range(parent_count):
                offset = knot - mean[k]
                # The inner products of the hinge with 1, with the centered feature and with the residual.
                constant_product = w1[k] - offset * w0[k]
                linear_product = w2[k] - offset * w1[k]
                residual_product = r1[k] - offset * r0[k]
                norm = (
                    linear_product
                    - offset * constant_product
                    - constant_product * constant_product / weight_sum[k]
                    - linear_product * linear_product / square_sum[k]
                )
                norm = max(norm, np.float32(0)) + NORM_REGULARIZATION * square_sum[k]
                gain = is_allowed * residual_product * residual_product / norm
                hinge_knot[k] = knot if gain > hinge_gain[k] else hinge_knot[k]
                hinge_gain[k] = max(gain, hinge_gain[k])


@kernel
def fill_bin_centers(bins: np.ndarray, values: np.ndarray, centers: np.ndarray, counts: np.ndarray) -> None:
    """Fill `centers` and `counts`, both zero on entry, with the mean value and the size of each bin."""
    for feature in range(len(bins)):
        for i in range(bins.shape[1]):
            centers[feature, bins[feature, i]] += values[feature, i]
            counts[feature, bins[feature, i]] += 1
        for b in range(centers.shape[1]):
            centers[feature, b] /= max(counts[feature, b], 1)
