"""Sample the joint network's posterior, and predict the errors of the stacked models from it."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fiddle_ate.nuisance.posterior.chain import build_batches, predict_output_units, run_chain
from fiddle_ate.nuisance.posterior.heads import Head
from fiddle_ate.nuisance.posterior.inputs import InputExpansion
from fiddle_ate.nuisance.posterior.kernels import Network
from fiddle_ate.nuisance.posterior.prior import build_network, get_feature_scales
from fiddle_ate.nuisance.posterior.problem import NetworkFeatures
from fiddle_ate.runtime.workers import map_in_parallel

STAGE = "Estimating the remainder"
REFERENCE_ROW_COUNT = 1000  # the steps of a chain grow with the square root of the rows
MIN_STEP_FRACTION = 0.5
UNSELECTED_LOG_SCALE = -1.0
INITIAL_SCALE_RANGE = 1.5  # in prior standard deviations, from an unselected feature to a selected one
CHUNK_ROWS = 1024


class Effort(NamedTuple):
    chain_count: int
    reference_step_count: int  # of each chain, for `REFERENCE_ROW_COUNT` rows
    draw_count: int  # of each chain


@dataclass(frozen=True, kw_only=True, eq=False)
class JointPosterior:
    features: NetworkFeatures
    expansion: InputExpansion
    network: Network
    weight_draws: np.ndarray  # (draws, weights)
    feature_log_scales: np.ndarray  # (d,): their posterior means

    def predict_errors(self, rows: np.ndarray, heads: list[Head]) -> list[np.ndarray]:
        """Return each draw's mean minus `Head.mean`, shape (m, outputs, draws), in float16.

        `heads` are on the m `rows`. They are the first of the network, and none of them is multinomial.
        """
        errors = [np.empty((*head.mean.shape, len(self.weight_draws)), np.float16) for head in heads]
        unit_starts = self.network.heads[:, 1] - self.network.heads[0, 1]

        def predict_chunk(chunk: slice) -> list[np.ndarray]:
            inputs = self.expansion.expand_features(self.features.read_rows(rows[chunk]))
            outputs = predict_output_units(self.network, self.weight_draws, inputs).T
            chunk_errors = []
            for start, head in zip(unit_starts, heads, strict=False):
                units = outputs[:, start : start + 1 + head.target.output_count]
                mean = head.target.family.invert_link(
                    units[:, :1] + units[:, 1:] + head.offset[chunk, :, None]
                )
                chunk_errors.append((mean - head.mean[chunk, :, None]).astype(np.float16))
            return chunk_errors

        chunks = [slice(start, start + CHUNK_ROWS) for start in range(0, len(rows), CHUNK_ROWS)]
        for chunk, chunk_errors in zip(chunks, map_in_parallel(predict_chunk, chunks), strict=True):
            for head_errors, values in zip(errors, chunk_errors, strict=True):
                head_errors[chunk] = values
        return errors


def sample_posterior(
    features: NetworkFeatures, rows: np.ndarray, heads: list[Head], effort: Effort, rng: np.random.Generator
) -> JointPosterior:
    """Run independent chains on `rows`, which are those of `heads`, and pool their draws."""
    values = features.read_rows(rows)
    relevance = features.relevance
    expansion = InputExpansion.from_features(values, relevance[: len(values) - features.term_count])
    targets = [head.target for head in heads]
    log_scales = np.where(relevance > 0, 0, UNSELECTED_LOG_SCALE)
    network = build_network(expansion, targets, log_scales, features.is_forced)
    offsets = np.vstack([head.get_unit_offsets() for head in heads])
    batches = build_batches(expansion.expand_features(values), targets, offsets, rng)
    del values
    feature_scales = get_feature_scales(expansion.feature_count)
    initial_parameters = np.zeros(len(network.log_scale_means))
    initial_parameters[feature_scales] = INITIAL_SCALE_RANGE * (relevance - 1 / 2)
    step_count = effort.reference_step_count * max(
        np.sqrt(len(rows) / REFERENCE_ROW_COUNT), MIN_STEP_FRACTION
    )
    run = partial(
        run_chain,
        network,
        batches,
        initial_parameters,
        step_count=int(step_count),
        draw_count=effort.draw_count,
    )
    chains = list(map_in_parallel(lambda chain_rng: run(rng=chain_rng), rng.spawn(effort.chain_count), STAGE))
    scales = np.vstack([draws.scales for draws in chains])
    return JointPosterior(
        features=features,
        expansion=expansion,
        network=network,
        weight_draws=np.vstack([draws.weights for draws in chains]),
        feature_log_scales=np.log(scales[:, feature_scales]).mean(0),
    )
