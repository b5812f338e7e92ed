"""FAST-NN on a working set: g([factors, trunc(theta' idiosyncratic parts)]), stored as plain arrays."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fiddle_ate.learners.fastnn import kernels
from fiddle_ate.learners.fastnn.kernels import L1_SCALE, PARAMETERS, PRECISION, RATE_SCALE
from fiddle_ate.runtime.workers import raise_if_cancelled
from fiddle_ate.selection.family import Binomial, Family
from fiddle_ate.selection.target import Target

CHUNK_ROWS = 512  # in one forward pass when predicting
INPUT_TRUNCATION_LIMIT = 8.0
OPERATIONS_PER_CANCELLATION_CHECK = 4e8
MAX_PERMUTATIONS = 5  # A few row orders, reused, mix well enough.
WARMUP_FRACTION = 0.05
PENALTY_WARMUP_FRACTION = 0.25
PENALIZED_INITIAL_WEIGHT = 0.2
PENALIZED_L1_SCALE = 4
DENSE_SELECTION_RATE_SCALE = 4
HEAD_INITIAL_SCALE = 0.3
SKIP_PRECISION = 0.25


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The architecture of a network and the settings of its optimizer."""

    hidden: tuple[int, ...] = (32, 32)
    smoothing_width: float = 2.0  # 0 gives the ReLU
    step_count: int = 800
    batch_size: int = 128
    learning_rate: float = 0.02
    ridge: float = 5.0  # prior precision of a weight, against the summed log loss
    hidden_precision: float = 1.0  # multiplies `ridge` in the hidden layers and the head
    penalty: float = 10.0  # lambda of the clipped-L1 penalty, in units of log(p) / n
    tau: float = 1.5
    selection_width: int | None = None  # columns of theta; None gives one for each input
    use_brier_loss: bool = False  # fit a binomial response by least squares, not by the log loss


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingContext:
    """The properties of the data that determine a network's penalties."""

    bypass_count: int  # the leading inputs, which bypass the selection matrix
    unpenalized_mask: np.ndarray  # over the other inputs: those that start with a large selection weight
    column_count: int  # p in the clipped-L1 penalty
    inverse_design_effect: float = 1.0  # below 1 for clustered or unequally weighted rows
    noise_floor: float = 0.0  # a lower bound on the mean squared error


@dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    family: Family
    layer_sizes: np.ndarray
    smoothing_width: float
    truncation: float
    parameters: np.ndarray

    @property
    def theta(self) -> np.ndarray:
        """The first layer, with a row for each input: the identity on factors, then the selection matrix."""
        input_count, output_count = self.layer_sizes[:2]
        return self.parameters[: input_count * output_count].reshape(input_count, output_count)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the linear predictor, shape (n, outputs), in the precision of `x`, shape (n, inputs)."""
        sizes = np.array(self.layer_sizes)
        parameters = np.array(self.parameters, x.dtype)
        activations, derivatives = np.empty((2, CHUNK_ROWS * sizes.sum()), x.dtype)
        outputs = np.empty((len(x), sizes[-1]), x.dtype)
        for start in range(0, len(x), CHUNK_ROWS):
            chunk = x[start : start + CHUNK_ROWS]
            activations[: chunk.size].reshape(chunk.shape)[:] = chunk
            outputs[start : start + CHUNK_ROWS] = kernels.run_forward_pass(
                parameters,
                sizes,
                np.float32(self.smoothing_width),
                np.float32(self.truncation),
                len(chunk),
                activations,
                derivatives,
            )
        return outputs if self.family.is_multiclass else outputs[:, :-1] + outputs[:, -1:]


def train_network(
    x: np.ndarray, target: Target, config: NetworkConfig, context: TrainingContext, rng: np.random.Generator
) -> Network:
    """Train a network on the standardized inputs `x`, shape (m, inputs).

    The ridge penalty is a Gaussian prior, so it adapts to the noise and the sample size without a
    validation set.
    """
    row_count, input_count = x.shape
    selection_width = input_count - context.bypass_count
    if config.selection_width is not None:
        selection_width = min(selection_width, config.selection_width)
    output_count = target.output_count + (not target.family.is_multiclass)
    sizes = np.array([input_count, context.bypass_count + selection_width, *config.hidden, output_count])
    state = _initialize_state(sizes, target, context, rng, config.hidden_precision)
    batch_size = min(config.batch_size, row_count)
    schedule = _build_schedule(config, context, row_count)
    buffers = np.empty((3, batch_size * sizes.sum()), np.float32)
    is_brier = config.use_brier_loss and isinstance(target.family, Binomial)
    x = np.ascontiguousarray(x)
    noise_variance = 1.0
    steps_per_call = max(1, int(OPERATIONS_PER_CANCELLATION_CHECK / (batch_size * state.shape[1])))
    pending_rows = np.empty(0, np.int32)
    for start in range(0, config.step_count, steps_per_call):
        raise_if_cancelled()
        call_schedule = schedule[start : start + steps_per_call]
        required_count = len(call_schedule) * batch_size
        if len(pending_rows) < required_count:
            pending_rows = _shuffle_epochs(row_count, required_count, rng)
        noise_variance = kernels.train_batches(
            state,
            sizes,
            np.float32(config.smoothing_width),
            np.float32(INPUT_TRUNCATION_LIMIT),
            kernels.BRIER_LOSS_CODE if is_brier else target.family.kernel_code,
            x,
            target.response,
            target.weight,
            target.levels,
            pending_rows[:required_count].reshape(-1, batch_size),
            call_schedule,
            noise_variance,
            buffers,
        )
        pending_rows = pending_rows[required_count:]
    return Network(
        family=target.family,
        layer_sizes=sizes,
        smoothing_width=config.smoothing_width,
        truncation=INPUT_TRUNCATION_LIMIT,
        parameters=state[PARAMETERS].copy(),
    )


def _shuffle_epochs(row_count: int, min_length: int, rng: np.random.Generator) -> np.ndarray:
    epoch_count = -(-min_length // row_count)
    orders = [rng.permutation(row_count).astype(np.int32) for _ in range(min(epoch_count, MAX_PERMUTATIONS))]
    return np.concatenate([orders[epoch % len(orders)] for epoch in range(epoch_count)])


def _build_schedule(config: NetworkConfig, context: TrainingContext, row_count: int) -> np.ndarray:
    effective_rows = row_count * context.inverse_design_effect
    step = np.arange(1, config.step_count + 1)
    progress = step / (config.step_count + 1)
    bias_correction = np.sqrt(1 - kernels.ADAM_BETA2**step) / (1 - kernels.ADAM_BETA1**step)
    rate_profile = np.minimum(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
    lasso = config.penalty * np.log(max(context.column_count, 2)) / effective_rows / config.tau
    schedule = np.empty((config.step_count, kernels.SCHEDULE_COLUMN_COUNT), np.float32)
    schedule[:, kernels.LEARNING_RATE] = config.learning_rate * bias_correction * rate_profile
    schedule[:, kernels.RIDGE] = config.ridge / effective_rows
    schedule[:, kernels.LASSO] = lasso * np.minimum(progress / PENALTY_WARMUP_FRACTION, 1)
    schedule[:, kernels.TAU] = config.tau
    schedule[:, kernels.NOISE_FLOOR] = context.noise_floor
    return schedule


def _initialize_state(
    sizes: np.ndarray,
    target: Target,
    context: TrainingContext,
    rng: np.random.Generator,
    hidden_precision: float = 1.0,
) -> np.ndarray:
    """Return the optimizer state, shape (STATE_ROW_COUNT, parameters)."""
    shapes = [(fan_in + 1, fan_out) for fan_in, fan_out in pairwise(sizes)] + [(sizes[1], sizes[-1])]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    state = np.zeros((kernels.STATE_ROW_COUNT, ends[-1]), np.float32)
    state[RATE_SCALE] = 1
    theta, *hidden_layers, head, skip = (
        state[:, end - rows * columns : end].reshape(len(state), rows, columns)
        for end, (rows, columns) in zip(ends, shapes, strict=True)
    )
    bypass_count = context.bypass_count
    selection = theta[:, bypass_count:-1, bypass_count:]
    theta[RATE_SCALE] = 0
    selection[[RATE_SCALE, PRECISION, L1_SCALE]] = 1
    if sizes[0] == sizes[1]:
        initial_weights = np.where(context.unpenalized_mask, 1, PENALIZED_INITIAL_WEIGHT)
        np.fill_diagonal(theta[PARAMETERS], np.r_[np.ones(bypass_count), initial_weights])
        selection[L1_SCALE] = np.where(np.diag(context.unpenalized_mask), 1, PENALIZED_L1_SCALE)
    else:
        root_fan_in = np.sqrt(selection.shape[1])
        np.fill_diagonal(theta[PARAMETERS, :bypass_count], 1)
        selection[PARAMETERS] = rng.standard_normal(selection.shape[1:]) / root_fan_in
        selection[RATE_SCALE] = min(1, DENSE_SELECTION_RATE_SCALE / root_fan_in)
    for layer in hidden_layers:
        fan_in = layer.shape[1] - 1
        layer[PARAMETERS] = rng.standard_normal(layer.shape[1:]) / np.sqrt(max(fan_in, 1))
        layer[PRECISION, :-1] = hidden_precision
    head_weights = rng.standard_normal(head[PARAMETERS, :-1].shape)
    head[PARAMETERS, :-1] = head_weights * HEAD_INITIAL_SCALE / np.sqrt(head.shape[1])
    head[PARAMETERS, -1, : target.output_count] = target.fit_intercept()
    head[PRECISION, :-1] = hidden_precision
    skip[PRECISION] = SKIP_PRECISION
    return state
