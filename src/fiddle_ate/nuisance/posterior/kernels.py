"""The compiled Langevin sampler of a network with a hierarchical prior.

Every parameter has a standard normal prior. A weight is its parameter times three scales, two of its row and
one of its column, and the logarithm of each scale is an affine function of a further parameter. Activations
are stored with one row for each unit, so a layer reads one range of rows and writes another.
"""

from typing import NamedTuple

import numpy as np

from fiddle_ate.runtime.jit import kernel
from fiddle_ate.selection.family import BINOMIAL_CODE, MULTINOMIAL_CODE

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
SMOOTHING_WIDTH = np.float32(0.5)  # of the ReLU's corner
MAX_EXPONENT = np.float32(20)
MAX_PARAMETER = np.float32(5)  # in prior standard deviations
MOMENTUM_RATE = np.float32(0.1)
SECOND_MOMENT_RATE = np.float32(0.005)

STATE_ROW_COUNT = 4
PARAMETERS, GRADIENT, MOMENTUM, SECOND_MOMENT = range(STATE_ROW_COUNT)


class Network(NamedTuple):
    """The layers and the prior. The parameters of the weights come first, then those of the scales."""

    # (layers, 7): first and end input unit, first and end output unit, first weight, first entry of
    # `row_scales`, and whether the outputs are activated.
    layers: np.ndarray
    cubic_shares: np.ndarray  # (layers,): a weight is proportional to v (1 - c + c v²), which has heavy tails
    row_scales: np.ndarray  # (input units of all layers, 2): indices of scales
    column_scales: np.ndarray  # (units,)
    log_scale_means: np.ndarray  # (scales,)
    log_scale_stds: np.ndarray  # (scales,)
    # (heads, 4): the family's code, the first and end unit, and the scale that is the noise level. A Gaussian
    # or binomial head adds its first unit to that of the row's level.
    heads: np.ndarray


class Batches(NamedTuple):
    """The training rows. Each array has shape (batches, ..., rows of a batch)."""

    inputs: np.ndarray
    offsets: np.ndarray  # added to the output units
    responses: np.ndarray  # by head
    weights: np.ndarray  # by head, multiplied by the number of batches
    levels: np.ndarray  # by head


@kernel
def fill_weights(network: Network, parameters: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> None:
    """Compute `weights` and `scales` from `parameters`."""
    for k in range(len(scales)):
        scales[k] = np.exp(
            network.log_scale_means[k] + network.log_scale_stds[k] * parameters[len(weights) + k]
        )
    column_scales = np.empty(len(network.column_scales), np.float32)
    for k in range(len(column_scales)):
        column_scales[k] = scales[network.column_scales[k]]
    for layer in range(len(network.layers)):
        start, end, output_start, output_end, offset, first_row, _ = network.layers[layer]
        width = output_end - output_start
        cubic = network.cubic_shares[layer]
        columns = column_scales[output_start:output_end]
        for i in range(end - start):
            scale = (
                scales[network.row_scales[first_row + i, 0]] * scales[network.row_scales[first_row + i, 1]]
            )
            v = parameters[offset + i * width : offset + (i + 1) * width]
            row = weights[offset + i * width : offset + (i + 1) * width]
            for j in range(width):
                row[j] = scale * columns[j] * v[j] * (ONE - cubic + cubic * v[j] * v[j])


@kernel
def run_forward_pass(layers: np.ndarray, weights: np.ndarray, units: np.ndarray, slopes: np.ndarray) -> None:
    """Fill `units`, shape (units, rows), from its inputs and constants, and the activations' `slopes`."""
    for layer in range(len(layers)):
        start, end, output_start, output_end, offset, _, is_activated = layers[layer]
        shape = (end - start, output_end - output_start)
        matrix = weights[offset : offset + shape[0] * shape[1]].reshape(shape)
        np.dot(matrix.T, units[start:end], units[output_start:output_end])
        for unit in range(output_start, output_end if is_activated else output_start):
            values = units[unit]
            unit_slopes = slopes[unit]
            for i in range(len(values)):
                slope = min(max((values[i] + SMOOTHING_WIDTH) * (HALF / SMOOTHING_WIDTH), ZERO), ONE)
                unit_slopes[i] = slope
                values[i] = SMOOTHING_WIDTH * slope * slope + max(values[i] - SMOOTHING_WIDTH, ZERO)


@kernel
def _differentiate_likelihood(
    heads: np.ndarray,
    batches: Batches,
    batch: int,
    scales: np.ndarray,
    units: np.ndarray,
    errors: np.ndarray,
    log_scale_gradient: np.ndarray,
) -> None:
    """Add the derivatives of the negative log-likelihood to `errors` and `log_scale_gradient`."""
    for head in range(len(heads)):
        code, start, end, noise_scale = heads[head]
        precision = ONE / (scales[noise_scale] * scales[noise_scale])
        for i in range(units.shape[1]):
            response = batches.responses[batch, head, i]
            weight = batches.weights[batch, head, i]
            if code == MULTINOMIAL_CODE:
                total = ZERO
                for unit in range(start, end):
                    errors[unit, i] = np.exp(min(max(units[unit, i], -MAX_EXPONENT), MAX_EXPONENT))
                    total += errors[unit, i]
                for unit in range(start, end):
                    errors[unit, i] *= weight / total
                errors[start + int(response), i] -= weight
                continue
            level_unit = start + 1 + batches.levels[batch, head, i]
            output = units[start, i] + units[level_unit, i]
            if code == BINOMIAL_CODE:
                error = ONE / (ONE + np.exp(-min(max(output, -MAX_EXPONENT), MAX_EXPONENT))) - response
            else:
                error = precision * (output - response)
                log_scale_gradient[noise_scale] += weight * (ONE - error * (output - response))
            errors[start, i] = weight * error
            errors[level_unit, i] = weight * error


@kernel
def _run_backward_pass(
    network: Network, state: np.ndarray, weights: np.ndarray, scales: np.ndarray, buffers: np.ndarray
) -> None:
    """Complete the gradient in `state` from the errors of the output units."""
    units = buffers[0]
    slopes = buffers[1]
    errors = buffers[2]
    products = buffers[3]
    log_scale_gradient = state[GRADIENT, len(weights) :]
    column_scales = np.empty(len(units), np.float32)
    column_sums = np.zeros(len(units), np.float32)
    for k in range(len(units)):
        column_scales[k] = scales[network.column_scales[k]]
    for layer in range(len(network.layers) - 1, -1, -1):
        start, end, output_start, output_end, offset, first_row, is_activated = network.layers[layer]
        for unit in range(output_start, output_end if is_activated else output_start):
            for i in range(units.shape[1]):
                errors[unit, i] *= slopes[unit, i]
        shape = (end - start, output_end - output_start)
        matrix = weights[offset : offset + shape[0] * shape[1]].reshape(shape)
        parameters = state[PARAMETERS, offset : offset + matrix.size].reshape(shape)
        gradient = state[GRADIENT, offset : offset + matrix.size].reshape(shape)
        np.dot(units[start:end], errors[output_start:output_end].T, gradient)
        hidden_start = max(start, network.layers[0, 2])
        if hidden_start < end:
            np.dot(
                matrix[hidden_start - start :], errors[output_start:output_end], products[hidden_start:end]
            )
            for unit in range(hidden_start, end):
                for i in range(units.shape[1]):
                    errors[unit, i] += products[unit, i]
        cubic = network.cubic_shares[layer]
        columns = column_scales[output_start:output_end]
        sums = column_sums[output_start:output_end]
        for i in range(shape[0]):
            first_scale, second_scale = network.row_scales[first_row + i]
            scale = scales[first_scale] * scales[second_scale]
            row_sum = ZERO
            for j in range(shape[1]):
                product = gradient[i, j] * matrix[i, j]
                row_sum += product
                sums[j] += product
                derivative = ONE - cubic + np.float32(3) * cubic * parameters[i, j] * parameters[i, j]
                gradient[i, j] *= scale * columns[j] * derivative
            log_scale_gradient[first_scale] += row_sum
            log_scale_gradient[second_scale] += row_sum
    for k in range(len(units)):
        log_scale_gradient[network.column_scales[k]] += column_sums[k]
    for k in range(len(scales)):
        log_scale_gradient[k] *= network.log_scale_stds[k]


@kernel
def run_langevin_steps(
    network: Network, batches: Batches, state: np.ndarray, schedule: np.ndarray, noise: np.ndarray
) -> None:
    """Advance `state` by preconditioned Langevin dynamics with momentum (Li et al. 2016).

    Each row of `schedule` has a step size, a temperature, a batch, and a start in the normal `noise`. The
    batches are taken in rotation, so their errors cancel over an epoch and do not raise the temperature much.
    """
    scales = np.empty(len(network.log_scale_means), np.float32)
    weights = np.empty(state.shape[1] - len(scales), np.float32)
    buffers = np.ones((4, len(network.column_scales), batches.inputs.shape[2]), np.float32)
    units = buffers[0]
    errors = buffers[2]
    parameters = state[PARAMETERS]
    gradient = state[GRADIENT]
    momentum = state[MOMENTUM]
    second_moment = state[SECOND_MOMENT]
    output_start = network.layers[-1, 2]
    for step in range(len(schedule)):
        step_size = schedule[step, 0]
        noise_variance = np.float32(2) * schedule[step, 1] / step_size
        batch = int(schedule[step, 2])
        fill_weights(network, parameters, weights, scales)
        for unit in range(batches.inputs.shape[1]):
            for i in range(units.shape[1]):
                units[unit, i] = batches.inputs[batch, unit, i]
        run_forward_pass(network.layers, weights, units, buffers[1])
        for unit in range(output_start, len(units)):
            for i in range(units.shape[1]):
                units[unit, i] += batches.offsets[batch, unit - output_start, i]
        errors[network.layers[0, 2] :] = 0
        gradient[len(weights) :] = 0
        _differentiate_likelihood(
            network.heads, batches, batch, scales, units, errors, gradient[len(weights) :]
        )
        _run_backward_pass(network, state, weights, scales, buffers)
        normals = noise[int(schedule[step, 3]) :]
        for k in range(len(parameters)):
            slope = gradient[k] + parameters[k]
            second_moment[k] += SECOND_MOMENT_RATE * (slope * slope - second_moment[k])
            mass = np.sqrt(second_moment[k]) + ONE
            momentum[k] += MOMENTUM_RATE * (slope + np.sqrt(noise_variance * mass) * normals[k] - momentum[k])
            parameters[k] = min(
                max(parameters[k] - step_size / mass * momentum[k], -MAX_PARAMETER), MAX_PARAMETER
            )
