"""The layers and the prior of the joint network.

Two hidden layers and the inputs feed a few linear latent units, from which every output is read. So the
outcomes and the treatment share their structure a priori, and an error in one implies an error in the other.
Each feature has a log-normal scale for all its weights, which is what selects features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiddle_ate.nuisance.posterior.inputs import InputExpansion
from fiddle_ate.nuisance.posterior.kernels import Network
from fiddle_ate.selection.target import Target

FIRST_LAYER_WIDTH = 32
SECOND_LAYER_WIDTH = 16
MAX_LATENT_COUNT = 12
FIRST_LAYER_CUBIC_SHARE = 0.6
# Fewer effective rows cannot tell a rough function from noise, so the first layer's scale falls with them.
SMALL_SAMPLE_ROWS = 1000
SMOOTHING_EXPONENT = 2


class LogNormal(NamedTuple):
    """The prior of a scale: the mean and the standard deviation of its logarithm."""

    mean: float
    std: float


UNIT_SCALE = LogNormal(0.0, 0.0)
FEATURE_STD = 1.8
FIRST_LAYER = LogNormal(-1.0, 1.0)
FIRST_LAYER_BIAS = LogNormal(-0.9, 0.0)
FIRST_LAYER_UNIT = LogNormal(0.0, 0.5)
ORDER_LOG_SCALES = np.array([0.0, -0.7, -1.1, -1.5])  # by `InputExpansion.input_orders`
SECOND_LAYER = LogNormal(np.log(2 / FIRST_LAYER_WIDTH) / 2, 0.7)
LINEAR_PATH = LogNormal(-2.0, 1.0)
HIDDEN_READOUT = LogNormal(-1.5, 2.5)  # for all the units of a layer together
HIDDEN_UNIT = LogNormal(0.0, 0.7)
LATENT_UNIT = LogNormal(0.0, 0.7)
INTERCEPT = LogNormal(1.0, 0.0)
SHARED_OUTPUT = LogNormal(-0.7, 0.5)
LEVEL_OUTPUT = LogNormal(-2.0, 0.5)
NOISE_LEVEL = LogNormal(-0.4, 0.7)


class _ScaleTable:
    """Collects the priors of the scales. Scale 0 is fixed at 1."""

    def __init__(self) -> None:
        self.priors = [UNIT_SCALE]

    def add_scales(self, prior: LogNormal, count: int = 1, shifts: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the indices of `count` new scales, whose means are those of `prior` plus `shifts`."""
        self.priors += [LogNormal(prior.mean + shift, prior.std) for shift in np.broadcast_to(shifts, count)]
        return np.arange(len(self.priors) - count, len(self.priors))


def get_feature_scales(feature_count: int) -> slice:
    """Return the indices of the features' scales."""
    return slice(1, 1 + feature_count)


def count_output_units(target: Target) -> int:
    """Return the number of classes, or else of levels plus one for what they share."""
    return target.output_count + (not target.family.is_multiclass)


def build_network(
    expansion: InputExpansion,
    targets: Sequence[Target],
    feature_log_scales: np.ndarray,
    is_forced: np.ndarray,
) -> Network:
    """Lay out the units as inputs, 1, first layer, 1, second layer, latent units, 1 and outputs.

    Parameters
    ----------
    expansion
        The inputs, from d features.
    targets
        One for each head.
    feature_log_scales
        Shape (d,): the prior mean of the logarithm of each feature's scale.
    is_forced
        Shape (d,): the features whose linear effect is hardly shrunk.
    """
    table = _ScaleTable()
    feature_scales = table.add_scales(LogNormal(0, FEATURE_STD), expansion.feature_count, feature_log_scales)
    input_scales = feature_scales[expansion.input_features]

    def pair_scales(first: np.ndarray | int, second: np.ndarray | int = 0) -> np.ndarray:
        return np.column_stack(np.broadcast_arrays(np.atleast_1d(first), second))

    def build_input_rows(prior: LogNormal, shift: float = 0.0) -> np.ndarray:
        order_scales = table.add_scales(prior, len(ORDER_LOG_SCALES), ORDER_LOG_SCALES + shift)
        return pair_scales(input_scales, order_scales[expansion.input_orders])

    def build_readout_rows(width: int) -> np.ndarray:
        layer_scale = table.add_scales(HIDDEN_READOUT, shifts=-np.log(width) / 2)
        return pair_scales(table.add_scales(HIDDEN_UNIT, width), layer_scale)

    log_size_ratio = float(np.log(targets[0].weight.sum() / SMALL_SAMPLE_ROWS))
    latent_count = min(sum(target.output_count for target in targets) + 1, MAX_LATENT_COUNT)
    linear_rows = build_input_rows(LINEAR_PATH)
    linear_rows[np.flatnonzero(is_forced)] = 0
    constant_row = pair_scales(0)
    rows_by_layer = [
        [
            build_input_rows(FIRST_LAYER, SMOOTHING_EXPONENT * min(log_size_ratio, 0)),
            pair_scales(table.add_scales(FIRST_LAYER_BIAS)),
        ],
        [pair_scales(np.zeros(FIRST_LAYER_WIDTH, int), table.add_scales(SECOND_LAYER)), constant_row],
        [
            linear_rows,
            constant_row,
            build_readout_rows(FIRST_LAYER_WIDTH),
            constant_row,
            build_readout_rows(SECOND_LAYER_WIDTH),
        ],
        [pair_scales(table.add_scales(LATENT_UNIT, latent_count)), pair_scales(table.add_scales(INTERCEPT))],
    ]
    first_start = len(input_scales) + 1
    second_start = first_start + FIRST_LAYER_WIDTH + 1
    latent_start = second_start + SECOND_LAYER_WIDTH
    output_start = latent_start + latent_count + 1
    column_scales = [0] * output_start
    column_scales[first_start : second_start - 1] = table.add_scales(FIRST_LAYER_UNIT, FIRST_LAYER_WIDTH)
    heads = []
    for target in targets:
        head_start = len(column_scales)
        shared_count = target.output_count if target.family.is_multiclass else 1
        column_scales += [*table.add_scales(SHARED_OUTPUT)] * shared_count
        column_scales += [*table.add_scales(LEVEL_OUTPUT)] * (count_output_units(target) - shared_count)
        heads.append(
            [target.family.kernel_code, head_start, len(column_scales), *table.add_scales(NOISE_LEVEL)]
        )
    spans = np.array(
        [
            [0, first_start, first_start, second_start - 1],
            [first_start, second_start, second_start, latent_start],
            [0, latent_start, latent_start, output_start - 1],
            [latent_start, output_start, output_start, len(column_scales)],
        ]
    )
    input_counts, output_counts = (spans[:, 1::2] - spans[:, ::2]).T
    weight_counts = input_counts * output_counts
    starts = [weight_counts.cumsum() - weight_counts, input_counts.cumsum() - input_counts]
    means, stds = np.array(table.priors, np.float32).T.copy()
    return Network(
        layers=np.column_stack([spans, *starts, [True, True, False, False]]),
        cubic_shares=np.array([FIRST_LAYER_CUBIC_SHARE, 0, 0, 0], np.float32),
        row_scales=np.vstack([rows for layer_rows in rows_by_layer for rows in layer_rows]),
        column_scales=np.array(column_scales),
        log_scale_means=means,
        log_scale_stds=stds,
        heads=np.array(heads),
    )
