"""The one pass over the wide matrix from which balance is assessed later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from fiddle_ate.data.sample import Dataset, Encoding
from fiddle_ate.inference.arms.complete_cases import compute_representation_factors
from fiddle_ate.inference.arms.estimands import compute_balancing_weights
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.design import Population, RowSelection
from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.nuisance.results import Features
lazy from fiddle_ate.data.encoding.encoder import compute_dummy_offsets, count_dummies

MAX_ARMS_FOR_ALL_PAIRS = 8  # the number of weightings grows with the square of the number of arms
MIN_OBSERVED_SHARE = 1e-6  # below this, float32 rounding is all that is left of an arm's observed values
MIN_BESSEL_DIVISOR = 1e-12

Weighting = tuple[Population, int]
"""An arm weighted to resemble a population."""


@dataclass(frozen=True, eq=False)
class BalanceSums:
    """Weighted moments, over the observed values, of the r factors and then the p standardized columns.

    The first K of the L weightings are the arms under the sampling weights alone. It holds no rows.
    """

    weightings: tuple[Weighting, ...]
    means: np.ndarray  # (L, r + p); NaN where an arm has no observed value
    noise: np.ndarray  # (L, r + p): Σ w²z² / (Σ w)², a bound on each mean's variance if rows are independent
    variances: np.ndarray  # (K, r + p), within each arm

    def find_weighting(self, population: Population, arm: int) -> int | None:
        """Return the index of an arm's moments under the estimate's weights for `population`."""
        key = (tuple(sorted(population)), arm)
        return max(
            (index for index, weighting in enumerate(self.weightings) if weighting == key), default=None
        )


def list_default_weightings(arm_count: int) -> list[Weighting]:
    """Return the weightings of every estimand: for all pairs of a few arms, else against the control."""
    arms = tuple(range(arm_count))
    pairs = [
        ((first,), second)
        for first, second in product(arms, arms)
        if arm_count <= MAX_ARMS_FOR_ALL_PAIRS or first == second or 0 in (first, second)
    ]
    return [*product([(), arms], arms), *pairs]


def compute_balance_sums(
    dataset: Dataset,
    features: Features,
    arm_rows: ArmRows,
    *,
    weightings: Sequence[Weighting] | None = None,
    outcome: int = 0,
    rows: RowSelection = slice(None),
) -> BalanceSums:
    """Sum every column over `rows`, under the weights that the estimate for `outcome` gives them.

    Parameters
    ----------
    dataset
        The covariate matrix, which is read in one pass.
    features
        The factors, which are summed as further columns.
    arm_rows
        Every row of the sample, with its predictions.
    weightings
        The arms and populations to sum for; by default `list_default_weightings`.
    """
    sample = dataset.sample
    arm_count = len(sample.arms)
    weightings = list_default_weightings(arm_count) if weightings is None else weightings
    is_used = np.zeros(len(sample.arm), bool)
    is_used[rows] = True
    factor_count = features.factor_count
    columns, indicators = _pair_with_indicators(sample.encoding)
    # An indicator that duplicates another is switched off, but its sums are still needed here.
    scaling = dataset.matrix.scaling
    inverse_scale = scaling.inverse_scale.copy()
    inverse_scale[indicators[inverse_scale[indicators] == 0]] = 1
    # Without sampling weights w² equals w, so the variances need no sums of their own.
    job = partial(_sum_tile, weightings=weightings, variance_count=0 if sample.weights is None else arm_count)
    observation_weights = arm_rows.compute_observation_weights(outcome) * (is_used & arm_rows.complete_mask)
    odds = np.empty(0) if arm_rows.complete_cases is None else arm_rows.complete_cases.odds.T
    result = Matrix(dataset.matrix.source, replace(scaling, inverse_scale=inverse_scale)).map_reduce_tiles(
        job,
        sample.arm,
        np.array([sample.row_weights * is_used, observation_weights, *odds]).T,
        arm_rows.propensity,
        features.values[:, :factor_count],
        stage="Checking balance",
    )
    totals, first_sums, second_sums, (dense_cell_count, row_count) = (
        np.asarray(part, float) for part in result.sums
    )
    total, squared_total = totals[:, :, None]
    inverse_effective_size = squared_total / total**2
    means = first_sums.T / total
    second_moments = second_sums.T[:arm_count] / total[:arm_count]
    noise = second_sums.T[-len(total) :] / total**2

    # A missing value reads as the mean of a dense numeric column, and else as 0. That part is taken out.
    missing_shares = np.zeros_like(means)
    missing_shares[:, factor_count + columns] = (
        scaling.center[indicators] + means[:, factor_count + indicators] / inverse_scale[indicators]
    )
    dense_numeric_count = min(int(dense_cell_count / row_count), len(sample.encoding.spec.numeric_columns))
    fill_values = np.zeros(means.shape[1])
    fill_values[factor_count + dense_numeric_count :] = (-scaling.center * scaling.inverse_scale)[
        dense_numeric_count:
    ]
    observed_shares = np.where(1 - missing_shares > MIN_OBSERVED_SHARE, 1 - missing_shares, np.nan)
    fill_squares = fill_values**2 * missing_shares
    means = (means - fill_values * missing_shares) / observed_shares
    noise = (noise - fill_squares * inverse_effective_size) / observed_shares**2
    second_moments = (second_moments - fill_squares[:arm_count]) / observed_shares[:arm_count]
    bessel_divisors = np.maximum(1 - inverse_effective_size / observed_shares, MIN_BESSEL_DIVISOR)[:arm_count]
    variances = np.maximum(second_moments - means[:arm_count] ** 2, 0) / bessel_divisors
    unweighted = (((arm,), arm) for arm in range(arm_count))
    return BalanceSums((*unweighted, *weightings), means, noise, variances)


def _pair_with_indicators(encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix columns that have missing values, and the column that marks those of each."""
    spec = encoding.spec
    offsets = compute_dummy_offsets(spec)
    pairs = [(column, offsets[-1] + index) for index, column in enumerate(spec.incomplete_column_indices)]
    for category, start in zip(spec.categories, offsets, strict=False):
        if category.has_missing_level:
            indicator = start + count_dummies(category) - 1
            pairs += [(column, indicator) for column in range(start, indicator)]
    columns, indicators = np.array(pairs, int).reshape(-1, 2).T
    return columns, indicators


def _sum_tile(
    tile: Tile,
    arm: np.ndarray,
    base_weights: np.ndarray,
    propensity: np.ndarray,
    factors: np.ndarray,
    *,
    weightings: Sequence[Weighting],
    variance_count: int,
) -> TileResult:
    sampling_weights, observation_weights = base_weights.T[:2]
    incomplete_odds = base_weights[:, 2:]
    arm_count = propensity.shape[1]
    populations = {population for population, _ in weightings}
    tilted = {
        population: observation_weights * compute_balancing_weights(population, arm, propensity)
        for population in populations
    }
    if incomplete_odds.size:
        for population in populations:
            tilted[population] *= compute_representation_factors(population, propensity, incomplete_odds)
    arm_weights = [(sampling_weights, index) for index in range(arm_count)]
    arm_weights += [(tilted[population], index) for population, index in weightings]
    weights = np.empty((len(arm_weights), len(arm)), np.float32)
    for output, (row_weights, index) in zip(weights, arm_weights, strict=True):
        np.multiply(row_weights, arm == index, out=output)
    squared = np.vstack([weights[:variance_count], np.square(weights)])
    totals = np.array([weights.sum(1, float), squared[variance_count:].sum(1, float)])
    first_sums = np.vstack([factors.T @ weights.T, tile.transpose_dot(weights.T)])
    second_sums = np.vstack(
        [np.square(factors).T @ squared.T, _square_in_place(tile).transpose_dot(squared.T)]
    )
    counts = np.array([tile.dense.size, len(arm)], float)
    return TileResult(row_arrays=[], sums=[totals, first_sums, second_sums, counts])


def _square_in_place(tile: Tile) -> Tile:
    """Overwrite the dense part, which avoids allocating a second tile."""
    sparse_part = replace(tile, dense=tile.dense[:, :0]).apply_elementwise(np.square)
    return replace(sparse_part, dense=np.square(tile.dense, out=tile.dense))
