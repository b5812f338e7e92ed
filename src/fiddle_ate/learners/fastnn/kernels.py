"""The compiled network: forward pass, backward pass, and Adam with a proximal step.

All parameters are in one flat buffer. Layer l is a (sizes[l] + 1) x sizes[l + 1] matrix whose last row is
the bias. Layer 0 is the selection matrix, followed by truncation; the others but the last are followed by
the activation. After the last layer comes a linear skip connection from the truncated inputs.
"""

import numpy as np

from fiddle_ate.runtime.jit import kernel
from fiddle_ate.selection.family import BINOMIAL_CODE, MULTINOMIAL_CODE

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
BRIER_LOSS_CODE = -1  # beside the families' codes: a probability fitted by least squares
ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
BETA1 = np.float32(ADAM_BETA1)
BETA2 = np.float32(ADAM_BETA2)
ADAM_EPSILON = np.float32(1e-14)
MIN_MOMENT = np.float32(1e-16)  # Denormal numbers are very slow.
MIN_PARAMETER = np.float32(1e-7)
MIN_SMOOTHING_WIDTH = np.float32(1e-20)
MAX_EXPONENT = np.float32(30)
NOISE_SMOOTHING_RATE = 0.03
MAX_NOISE_TO_FLOOR_RATIO = 1.5

# The rows of the optimizer state.
STATE_ROW_COUNT = 7
PARAMETERS, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, RATE_SCALE, PRECISION, L1_SCALE = range(STATE_ROW_COUNT)
# The columns of the schedule.
SCHEDULE_COLUMN_COUNT = 5
LEARNING_RATE, RIDGE, LASSO, TAU, NOISE_FLOOR = range(SCHEDULE_COLUMN_COUNT)


@kernel
def _view_matrix(buffer: np.ndarray, start: int, row_count: int, column_count: int) -> np.ndarray:
    return buffer[start : start + row_count * column_count].reshape((row_count, column_count))


@kernel
def run_forward_pass(
    parameters: np.ndarray,
    sizes: np.ndarray,
    smoothing_width: np.float32,
    truncation: np.float32,
    row_count: int,
    activations: np.ndarray,
    derivatives: np.ndarray,
) -> np.ndarray:
    """Fill `activations` layer by layer from the input rows at its start, and return the outputs.

    The activation is a ReLU whose corner is a parabola within `smoothing_width` of zero.
    """
    parameter_offset = 0
    offset = 0
    last_layer = len(sizes) - 2
    curvature = HALF / max(smoothing_width, MIN_SMOOTHING_WIDTH)
    outputs = _view_matrix(activations, 0, row_count, sizes[0])
    for layer in range(last_layer + 1):
        fan_in = sizes[layer]
        fan_out = sizes[layer + 1]
        inputs = outputs
        offset += row_count * fan_in
        outputs = _view_matrix(activations, offset, row_count, fan_out)
        np.dot(inputs, _view_matrix(parameters, parameter_offset, fan_in, fan_out), outputs)
        parameter_offset += (fan_in + 1) * fan_out
        bias = parameters[parameter_offset - fan_out : parameter_offset]
        for i in range(row_count):
            for j in range(fan_out):
                outputs[i, j] += bias[j]
        values = activations[offset : offset + row_count * fan_out]
        slopes = derivatives[offset : offset + row_count * fan_out]
        if layer == 0:
            for i in range(len(values)):
                slopes[i] = ONE if abs(values[i]) < truncation else ZERO
                values[i] = min(max(values[i], -truncation), truncation)
        elif layer < last_layer:
            for i in range(len(values)):
                slope = min(max((values[i] + smoothing_width) * curvature, ZERO), ONE)
                slopes[i] = slope
                values[i] = smoothing_width * slope * slope + max(values[i] - smoothing_width, ZERO)
    np.dot(
        _view_matrix(activations, row_count * sizes[0], row_count, sizes[1]),
        _view_matrix(parameters, parameter_offset, sizes[1], sizes[-1]),
        _view_matrix(derivatives, offset, row_count, sizes[-1]),
    )
    for i in range(offset, offset + row_count * sizes[-1]):
        activations[i] += derivatives[i]
    return outputs


@kernel
def differentiate_loss(
    loss_code: int,
    outputs: np.ndarray,
    response: np.ndarray,
    weight: np.ndarray,
    levels: np.ndarray,
    rows: np.ndarray,
) -> float:
    """Overwrite `outputs` with the derivative of the mean loss; return the mean squared residual.

    The loss is half the squared error, or the log loss. A Gaussian or binomial response is predicted by a
    shared last output plus that of its level, so that a rare level borrows strength from the others.
    """
    row_count, width = outputs.shape
    mean_squared_error = 0.0
    for i in range(row_count):
        row = rows[i]
        row_weight = weight[row] / row_count
        if loss_code == MULTINOMIAL_CODE:
            maximum = outputs[i, 0]
            normalizer = 0.0
            for k in range(width):
                maximum = max(maximum, outputs[i, k])
            for k in range(width):
                outputs[i, k] = np.exp(max(outputs[i, k] - maximum, -MAX_EXPONENT))
                normalizer += outputs[i, k]
            for k in range(width):
                outputs[i, k] = row_weight * (outputs[i, k] / normalizer - (response[row] == k))
        else:
            prediction = outputs[i, width - 1] + outputs[i, levels[row]]
            if loss_code in (BINOMIAL_CODE, BRIER_LOSS_CODE):
                prediction = ONE / (ONE + np.exp(min(-prediction, MAX_EXPONENT)))
            error = prediction - response[row]
            mean_squared_error += row_weight * error * error
            if loss_code == BRIER_LOSS_CODE:
                error *= prediction * (ONE - prediction)
            for k in range(width):
                outputs[i, k] = row_weight * error if k == levels[row] or k == width - 1 else 0.0
    return mean_squared_error


@kernel
def run_backward_pass(
    parameters: np.ndarray,
    sizes: np.ndarray,
    row_count: int,
    activations: np.ndarray,
    derivatives: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Fill `gradient` from the derivative that `differentiate_loss` wrote into `activations`."""
    offset = 0
    for layer in range(len(sizes) - 1):
        offset += row_count * sizes[layer]
    parameter_offset = len(parameters) - sizes[1] * sizes[-1]
    output_error = _view_matrix(activations, offset, row_count, sizes[-1])
    error = output_error
    skip_weights = _view_matrix(parameters, parameter_offset, sizes[1], sizes[-1])
    truncated_inputs = _view_matrix(activations, row_count * sizes[0], row_count, sizes[1])
    np.dot(truncated_inputs.T, error, _view_matrix(gradient, parameter_offset, sizes[1], sizes[-1]))
    for layer in range(len(sizes) - 2, -1, -1):
        fan_in = sizes[layer]
        fan_out = sizes[layer + 1]
        offset -= row_count * fan_in
        bias_gradient = gradient[parameter_offset - fan_out : parameter_offset]
        parameter_offset -= (fan_in + 1) * fan_out
        inputs = _view_matrix(activations, offset, row_count, fan_in)
        np.dot(inputs.T, error, _view_matrix(gradient, parameter_offset, fan_in, fan_out))
        for j in range(fan_out):
            bias_gradient[j] = ZERO
        for i in range(row_count):
            for j in range(fan_out):
                bias_gradient[j] += error[i, j]
        if layer > 0:
            np.dot(error, _view_matrix(parameters, parameter_offset, fan_in, fan_out).T, inputs)
            values = activations[offset : offset + row_count * fan_in]
            slopes = derivatives[offset : offset + row_count * fan_in]
            if layer == 1:
                np.dot(output_error, skip_weights.T, _view_matrix(scratch, 0, row_count, fan_in))
                for i in range(len(values)):
                    values[i] += scratch[i]
            for i in range(len(values)):
                values[i] *= slopes[i]
            error = inputs


@kernel
def update_parameters(
    state: np.ndarray, learning_rate: np.float32, ridge: np.float32, lasso: np.float32, tau: np.float32
) -> None:
    """Update `state` by one Adam step on the loss plus the ridge penalty, then the clipped-L1 proximal step.

    An entry of the selection matrix below `tau` is shrunk, to exactly zero if small; a larger one is not.
    """
    parameters = state[PARAMETERS]
    gradient = state[GRADIENT]
    first_moment = state[FIRST_MOMENT]
    second_moment = state[SECOND_MOMENT]
    learning_rate_scale = state[RATE_SCALE]
    precision = state[PRECISION]
    l1_scale = state[L1_SCALE]
    for i in range(len(parameters)):
        slope = gradient[i] + ridge * precision[i] * parameters[i]
        mean = BETA1 * first_moment[i] + (ONE - BETA1) * slope
        first_moment[i] = mean if abs(mean) > MIN_MOMENT else ZERO
        second_moment[i] = BETA2 * second_moment[i] + (ONE - BETA2) * (slope * slope + ADAM_EPSILON)
        step_size = learning_rate * learning_rate_scale[i] / np.sqrt(second_moment[i])
        value = parameters[i] - step_size * mean
        shrinkage = step_size * lasso * l1_scale[i] if abs(value) < tau else ZERO
        magnitude = abs(value) - shrinkage
        parameters[i] = (magnitude if value > 0 else -magnitude) if magnitude > MIN_PARAMETER else ZERO


@kernel
def train_batches(
    state: np.ndarray,
    sizes: np.ndarray,
    smoothing_width: np.float32,
    truncation: np.float32,
    loss_code: int,
    x: np.ndarray,
    response: np.ndarray,
    weight: np.ndarray,
    levels: np.ndarray,
    batches: np.ndarray,
    schedule: np.ndarray,
    noise_variance: float,
    buffers: np.ndarray,
) -> float:
    """Update `state` once for each row of `batches` and of `schedule`.

    Under a squared loss both penalties are scaled by the running mean squared residual, which is returned.
    The scale stays near the noise floor, since strong early penalties would keep the network linear.
    """
    activations = buffers[0]
    derivatives = buffers[1]
    scratch = buffers[2]
    row_count = batches.shape[1]
    width = x.shape[1]
    for step in range(len(batches)):
        rows = batches[step]
        for i in range(row_count):
            source = x[rows[i]]
            destination = activations[i * width : (i + 1) * width]
            for j in range(width):
                destination[j] = source[j]
        outputs = run_forward_pass(
            state[PARAMETERS], sizes, smoothing_width, truncation, row_count, activations, derivatives
        )
        error = differentiate_loss(loss_code, outputs, response, weight, levels, rows)
        run_backward_pass(
            state[PARAMETERS], sizes, row_count, activations, derivatives, scratch, state[GRADIENT]
        )
        settings = schedule[step]
        scale = ONE
        if loss_code != MULTINOMIAL_CODE and loss_code != BINOMIAL_CODE:
            noise_variance += NOISE_SMOOTHING_RATE * (error - noise_variance)
            floor = settings[NOISE_FLOOR]
            bounded_variance = min(max(noise_variance, floor), MAX_NOISE_TO_FLOOR_RATIO * floor)
            scale = np.float32(bounded_variance if floor else noise_variance)
        update_parameters(
            state, settings[LEARNING_RATE], settings[RIDGE] * scale, settings[LASSO] * scale, settings[TAU]
        )
    return noise_variance
