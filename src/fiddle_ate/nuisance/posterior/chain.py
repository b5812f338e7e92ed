"""Run a Markov chain of a `Network`, and predict from its draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiddle_ate.nuisance.posterior.kernels import (
    PARAMETERS,
    SECOND_MOMENT,
    STATE_ROW_COUNT,
    Batches,
    Network,
    fill_weights,
    run_forward_pass,
    run_langevin_steps,
)
from fiddle_ate.runtime.workers import raise_if_cancelled
from fiddle_ate.selection.target import Target

MAX_BATCH_SIZE = 128
VECTOR_WIDTH = 8
STEP_SIZE = 0.03
SAMPLING_STEP_SIZE = 0.018
WARMUP_STEPS = 100
BURN_IN_FRACTION = 0.4
# The temperature rises from 0 to 1 over this part of the burn-in. Before it the chain is an optimizer.
HEATING_INTERVAL = (0.3, 0.8)
INITIAL_SECOND_MOMENT = 25
INITIAL_READOUT_STD = 0.3
NOISE_START_COUNT = 1 << 16  # a step takes its noise from one table, at a random start
MAX_SEGMENT_STEPS = 2000  # between checks for cancellation


class Draws(NamedTuple):
    weights: np.ndarray  # (draws, weights)
    scales: np.ndarray  # (draws, scales)


def build_batches(
    inputs: np.ndarray, targets: Sequence[Target], offsets: np.ndarray, rng: np.random.Generator
) -> Batches:
    """Shuffle the m rows into batches, and pad with rows of weight 0.

    `inputs` has shape (inputs, m), and `offsets` shape (output units, m).
    """
    row_count = inputs.shape[1]
    batch_count = -(-row_count // MAX_BATCH_SIZE)
    batch_size = VECTOR_WIDTH * -(-row_count // (batch_count * VECTOR_WIDTH))
    # Filling by column spreads the padding over the batches.
    positions = np.arange(batch_count * batch_size).reshape(batch_size, batch_count).T
    rows = rng.permutation(row_count)[positions % row_count]

    def split_rows(values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        return np.array([values.take(batch_rows, axis=1) for batch_rows in rows], dtype)

    weights = split_rows(np.array([target.weight for target in targets]))
    weights *= batch_count * (positions < row_count)[:, None]
    return Batches(
        inputs=split_rows(inputs),
        offsets=split_rows(offsets),
        responses=split_rows(np.array([target.response for target in targets])),
        weights=weights,
        levels=split_rows(np.array([target.levels for target in targets]), np.intp),
    )


def run_chain(
    network: Network,
    batches: Batches,
    initial_scale_parameters: np.ndarray,
    *,
    step_count: int,
    draw_count: int,
    rng: np.random.Generator,
) -> Draws:
    """Start the weights at random, and return `draw_count` evenly spaced states after the burn-in."""
    start, end, output_start, output_end, last_offset, _, _ = network.layers[-1]
    weight_count = last_offset + (end - start) * (output_end - output_start)
    state = np.zeros((STATE_ROW_COUNT, weight_count + len(initial_scale_parameters)), np.float32)
    state[PARAMETERS] = np.r_[rng.standard_normal(weight_count), initial_scale_parameters]
    *_, readout_offset, _, _ = network.layers[max(len(network.layers) - 2, 0)]
    state[PARAMETERS, readout_offset:last_offset] *= INITIAL_READOUT_STD
    state[SECOND_MOMENT] = INITIAL_SECOND_MOMENT
    noise = rng.standard_normal(NOISE_START_COUNT + state.shape[1], np.float32)
    burn_in = BURN_IN_FRACTION * step_count
    steps = np.arange(step_count)
    schedule = np.column_stack(
        [
            np.where(steps < burn_in, STEP_SIZE, SAMPLING_STEP_SIZE)
            * np.minimum(0.1 + steps / WARMUP_STEPS, 1),
            np.interp(steps / burn_in, HEATING_INTERVAL, (0, 1)),
            steps % len(batches.inputs),
            rng.integers(NOISE_START_COUNT, size=step_count),
        ]
    ).astype(np.float32)
    draws = Draws(
        np.empty((draw_count, weight_count), np.float32),
        np.empty((draw_count, len(initial_scale_parameters)), np.float32),
    )
    draw_steps = np.linspace(burn_in, step_count, draw_count + 1).astype(int)[1:]
    for segment, weights, scales in zip(np.split(schedule, draw_steps), *draws, strict=False):
        for part in np.array_split(segment, 1 + len(segment) // MAX_SEGMENT_STEPS):
            raise_if_cancelled()
            run_langevin_steps(network, batches, state, part, noise)
        fill_weights(network, state[PARAMETERS], weights, scales)
    return draws


def predict_output_units(network: Network, weight_draws: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return shape (draws, output units, m), without the offsets, for `inputs` of shape (inputs, m)."""
    units = np.ones((len(network.column_scales), inputs.shape[1]), np.float32)
    units[: len(inputs)] = inputs
    slopes = np.empty_like(units)
    _, _, output_start, output_end, *_ = network.layers[-1]
    outputs = np.empty((len(weight_draws), output_end - output_start, inputs.shape[1]), np.float32)
    for output, weights in zip(outputs, weight_draws, strict=True):
        run_forward_pass(network.layers, weights, units, slopes)
        output[:] = units[output_start:]
    return outputs
