"""The tests on the residuals of all folds together: the scan for pairs, and the omnibus test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.column_pool import MIN_POOL_COLUMNS, ColumnPool
from fiddle_ate.selection.omnibus import OmnibusTest, select_probable_indices
from fiddle_ate.selection.pairs import scan_pairs

INITIAL_POOL_CELLS = 2_000_000
ENLARGED_POOL_CELLS = 8_000_000  # once the initial pool has revealed a column
MIN_REVEALED_PROBABILITY = 0.5


class PooledFindings(NamedTuple):
    """Matrix columns, each array sorted."""

    paired_columns: np.ndarray  # in a significant product; each fold retests them on its training rows
    probable_columns: np.ndarray  # unselected, but probably relevant
    has_clear_column: bool  # whether one of those is more likely relevant than not


@dataclass(frozen=True, kw_only=True, eq=False)
class PooledSearch:
    matrix: Matrix
    factors: np.ndarray  # (n, k)
    clusters: np.ndarray | None  # (n,)
    confounded_pair: tuple[int, int]  # as for `select_features`

    def test_columns(
        self,
        residuals: list[np.ndarray],
        ranking_scores: np.ndarray,
        selection_shares: np.ndarray,
        pool_size: int,
    ) -> PooledFindings:
        """Test the selected columns and those with the largest `ranking_scores`, `pool_size` in all.

        Parameters
        ----------
        residuals
            Those of each target, standardized, shape (responses, n).
        ranking_scores, selection_shares
            Shape (p,). The latter is the share of the splits that selected each column.
        """
        active_columns = np.flatnonzero(self.matrix.scaling.active_mask)
        ranking = np.lexsort((-ranking_scores[active_columns], selection_shares[active_columns] == 0))
        pool = ColumnPool.from_matrix(self.matrix, self.factors, active_columns[ranking[:pool_size]])
        outcome_index, treatment_index = self.confounded_pair
        has_treatment = outcome_index != treatment_index

        def test_residual(job: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            target_index, residual = job
            is_treatment = has_treatment and target_index == treatment_index
            scan = scan_pairs(pool, residual, MIN_POOL_COLUMNS if is_treatment else pool_size, self.clusters)
            if is_treatment or not has_treatment:
                return scan.find_significant_indices(), np.zeros(len(pool.columns))
            test = OmnibusTest(
                pool=pool,
                pair_scan=scan,
                residual=residual,
                treatment_residual=residuals[treatment_index][-1],
                factors=self.factors,
                clusters=self.clusters,
                selection_shares=selection_shares[pool.columns],
                column_count=len(active_columns),
            )
            return scan.find_significant_indices(), test.compute_probabilities()

        jobs = [(index, residual) for index, responses in enumerate(residuals) for residual in responses]
        paired_indices, probability_sets = zip(*map_in_parallel(test_residual, jobs), strict=True)
        probabilities = np.max(probability_sets, axis=0)
        return PooledFindings(
            paired_columns=np.unique(pool.columns[np.concatenate(paired_indices)]),
            probable_columns=np.sort(pool.columns[select_probable_indices(probabilities, len(pool.rows))]),
            has_clear_column=bool(probabilities.max() > MIN_REVEALED_PROBABILITY),
        )
