"""The compiled passes against a network written out in double precision, and its finite differences."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit, logsumexp

from fiddle_ate.learners.fastnn import kernels
from fiddle_ate.learners.fastnn.network import INPUT_TRUNCATION_LIMIT
from fiddle_ate.selection.family import BINOMIAL_CODE, GAUSSIAN_CODE, MULTINOMIAL_CODE

ROW_COUNT = 12


def compute_reference_outputs(parameters, sizes, smoothing_width, x):
    offset = 0
    values = x
    for layer, (fan_in, fan_out) in enumerate(pairwise(sizes)):
        block = parameters[offset : (offset := offset + (fan_in + 1) * fan_out)].reshape(-1, fan_out)
        values = values @ block[:-1] + block[-1]
        if layer == 0:
            values = truncated = np.clip(values, -INPUT_TRUNCATION_LIMIT, INPUT_TRUNCATION_LIMIT)
        elif layer < len(sizes) - 2:
            values = np.where(
                np.abs(values) < smoothing_width,
                (values + smoothing_width) ** 2 / (4 * smoothing_width or 1),
                np.maximum(values, 0),
            )
    return values + truncated @ parameters[offset:].reshape(sizes[1], sizes[-1])


def compute_loss(loss_code, out, y, weight, levels):
    rows = np.arange(ROW_COUNT)
    if loss_code == MULTINOMIAL_CODE:
        return np.mean(weight * (logsumexp(out, axis=1) - out[rows, y.astype(int)]))
    linear_predictor = out[:, -1] + out[rows, levels]
    if loss_code == BINOMIAL_CODE:
        return np.mean(weight * (np.logaddexp(0, linear_predictor) - y * linear_predictor))
    return (
        np.mean(
            weight * ((linear_predictor if loss_code == GAUSSIAN_CODE else expit(linear_predictor)) - y) ** 2
        )
        / 2
    )


@pytest.mark.parametrize(
    "loss_code", [GAUSSIAN_CODE, BINOMIAL_CODE, MULTINOMIAL_CODE, kernels.BRIER_LOSS_CODE]
)
@pytest.mark.parametrize("hidden", [(), (5,), (6, 4, 5)])
@pytest.mark.parametrize("smoothing_width", [0.0, 1.0])
def test_gradients_match_finite_differences(loss_code, hidden, smoothing_width):
    rng = np.random.default_rng([loss_code % 4, len(hidden)])
    sizes = np.array([5, 4, *hidden, 3])
    count = sum((a + 1) * b for a, b in pairwise(sizes)) + sizes[1] * sizes[-1]
    parameters = rng.normal(0, 0.3, count).astype(np.float32)
    x = rng.standard_normal((ROW_COUNT, 5)).astype(np.float32)
    x[0] *= 40  # so that the truncation binds
    y = rng.integers(0, 3 if loss_code == MULTINOMIAL_CODE else 2, ROW_COUNT).astype(np.float32)
    weight = rng.uniform(0.5, 2, ROW_COUNT).astype(np.float32)
    levels = rng.integers(0, 2, ROW_COUNT)

    activations, derivatives, scratch = np.zeros((3, ROW_COUNT * sizes.sum()), np.float32)
    activations[: x.size] = x.ravel()
    out = kernels.run_forward_pass(
        parameters,
        sizes,
        np.float32(smoothing_width),
        np.float32(INPUT_TRUNCATION_LIMIT),
        ROW_COUNT,
        activations,
        derivatives,
    )
    np.testing.assert_allclose(
        out, compute_reference_outputs(parameters.astype(float), sizes, smoothing_width, x), atol=1e-4
    )
    kernels.differentiate_loss(loss_code, out, y, weight, levels, np.arange(ROW_COUNT, dtype=np.int32))
    gradient = np.empty_like(parameters)
    kernels.run_backward_pass(parameters, sizes, ROW_COUNT, activations, derivatives, scratch, gradient)

    def compute_shifted_loss(shift):
        return compute_loss(
            loss_code,
            compute_reference_outputs(parameters + shift, sizes, smoothing_width, x),
            y,
            weight,
            levels,
        )

    numeric = np.array(
        [(compute_shifted_loss(step) - compute_shifted_loss(-step)) / 2e-6 for step in 1e-6 * np.eye(count)]
    )
    np.testing.assert_allclose(gradient, numeric, atol=1e-5 * np.abs(numeric).max())


def test_clipped_penalty_shrinks_only_small_entries():
    state = np.zeros((kernels.STATE_ROW_COUNT, 4), np.float32)
    state[kernels.PARAMETERS] = [0.01, -0.3, 0.9, 0.01]
    state[kernels.SECOND_MOMENT] = 1 / kernels.BETA2
    state[kernels.RATE_SCALE] = 1
    state[kernels.L1_SCALE] = [1, 1, 1, 0]  # The last is not in theta.
    kernels.update_parameters(state, *np.float32([0.1, 0, 1, 0.5]))
    np.testing.assert_allclose(state[kernels.PARAMETERS], [0, -0.2, 0.9, 0.01], rtol=1e-5)
