"""The scan for products of two columns of a wide matrix, of which neither needs a main effect.

It tests all pairs in a `ColumnPool`. Where that cannot hold every column, it takes those whose magnitude
correlates best with that of the residuals. That is weak evidence, but it only has to rank a column among the
first few hundred.
"""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.selection.column_pool import ColumnPool, split_columns
from fiddle_ate.selection.screening import (
    NORM_EPSILON,
    ColumnScores,
    ScreeningVectors,
    center_vectors,
    normalize_vectors,
)

RETAINED_PAIR_COUNT = 128
MAX_SIGNIFICANT_PAIRS = 16
MIN_RETAINED_Z = 3
BLOCK_COLUMNS = 128
MAGNITUDE_WEIGHT = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class PairScan:
    """The pairs whose products correlate best with one residual."""

    pairs: np.ndarray  # (2, pairs): indices in the pool
    z: np.ndarray  # (pairs,): absolute z-scores, in decreasing order
    column_count: int  # the leading columns of the pool that were scanned

    def find_significant_indices(self) -> np.ndarray:
        """Return the pool indices in the pairs that exceed the expected maximum under the null."""
        count = np.count_nonzero(self.z**2 > 2 * np.log(self.column_count**2))
        return np.unique(self.pairs[:, : min(count, MAX_SIGNIFICANT_PAIRS)])


def build_ranking_vectors(
    residuals: np.ndarray, outcome_residual: np.ndarray, treatment_residual: np.ndarray
) -> list[ScreeningVectors]:
    """Build the vectors that rank the columns for the pool, from `residuals`, shape (responses, n).

    They are the summed magnitude and the product of two residuals, and then those two themselves.
    """
    vectors = np.array(
        [
            np.abs(residuals).sum(0),
            outcome_residual * treatment_residual,
            outcome_residual,
            treatment_residual,
        ]
    )
    vectors = normalize_vectors(center_vectors(vectors, np.ones(vectors.shape[1], np.float32)))
    return [ScreeningVectors(linear=pair[:1], absolute=pair) for pair in np.split(vectors, 2)]


def compute_ranking_scores(score_sets: list[ColumnScores]) -> np.ndarray:
    """Return a weighted sum of the squared z-scores against the vectors of `build_ranking_vectors`."""
    if not score_sets:
        return np.empty(0)
    magnitude_scores, residual_scores = score_sets
    residual_z = np.vstack([residual_scores.linear, residual_scores.absolute[:1]])
    return MAGNITUDE_WEIGHT * np.square(magnitude_scores.absolute).sum(0) + np.square(residual_z).sum(0)


def scan_pairs(
    pool: ColumnPool, residual: np.ndarray, column_count: int, clusters: np.ndarray | None
) -> PairScan:
    """Test all products of the first `column_count` columns of `pool` against `residual`, shape (n,).

    The z-scores are robust to heteroskedasticity, and to dependence within `clusters`, shape (n,).
    """
    values = pool.values[:column_count]
    vector = residual[pool.rows] - residual[pool.rows].mean()
    vector = normalize_vectors(vector[None])[0]
    block_pairs, block_sums = [], []
    for start in range(0, len(values), BLOCK_COLUMNS):  # Only the upper triangle is computed.
        sums = np.abs((values[start : start + BLOCK_COLUMNS] * vector) @ values[start:].T)
        first, second = np.divmod(np.flatnonzero(sums > MIN_RETAINED_Z), sums.shape[1])
        pairs = np.array([first, second])[:, first < second]
        block_pairs.append(pairs + start)
        block_sums.append(sums[*pairs])
    order = np.argsort(-np.concatenate(block_sums), kind="stable")[:RETAINED_PAIR_COUNT]
    pairs = np.hstack(block_pairs)[:, order]
    z = np.zeros(len(order))
    for chunk in split_columns(len(order), len(vector)):
        products = values[pairs[0, chunk]] * values[pairs[1, chunk]] * vector
        std_errors = np.linalg.norm(products, axis=1)
        if clusters is not None:
            codes = clusters[pool.rows]
            std_errors = np.maximum(std_errors, [np.linalg.norm(np.bincount(codes, row)) for row in products])
        z[chunk] = np.abs(products.sum(1)) / (std_errors + NORM_EPSILON)
    order = np.argsort(-z, kind="stable")
    return PairScan(pairs=pairs[:, order], z=z[order], column_count=len(values))
