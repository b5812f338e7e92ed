"""The unselected columns that join the network for its long chain."""

from collections.abc import Sequence

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.results import Features
from fiddle_ate.selection.column_pool import MIN_POOL_COLUMNS, ColumnPool, compute_pool_size
from fiddle_ate.selection.omnibus import OmnibusTest
from fiddle_ate.selection.pairs import build_ranking_vectors, compute_ranking_scores, scan_pairs
from fiddle_ate.selection.screening import MAX_RESIDUAL_Z, NORM_EPSILON, score_columns

POOL_CELLS = 4_000_000
# A selected column's share in the omnibus test is linear in the logarithm of its posterior scale.
MEDIAN_SHARE = 0.3
LOG_SCALE_RANGE = 1.5
MIN_SHARE = 0.01


def find_candidate_columns(
    matrix: Matrix,
    projection: Projection,
    features: Features,
    *,
    count: int,
    column_log_scales: np.ndarray,
    residuals: Sequence[np.ndarray],
    clusters: np.ndarray | None,
) -> np.ndarray:
    """Return at most `count` columns outside `features`: those that are most likely to matter.

    Parameters
    ----------
    matrix, projection, features
        The covariates, their factors, and the inputs of the pilot chain.
    column_log_scales
        The posterior mean of the logarithm of the scale of each of `features.columns`.
    residuals
        Each of shape (n,): those of the outcomes under the posterior mean, and last that of the treatment.
    clusters
        Shape (n,), or None.
    """
    active_columns = np.flatnonzero(matrix.scaling.active_mask)
    columns = np.setdiff1d(active_columns, features.columns)
    if len(columns) <= count:
        return columns
    vectors = np.array(residuals, np.float32)
    vectors = (vectors / (vectors.std(1, keepdims=True) + NORM_EPSILON)).clip(-MAX_RESIDUAL_Z, MAX_RESIDUAL_Z)
    *outcome_residuals, treatment_residual = vectors
    factors = features.values[:, : features.factor_count]
    pool_size = compute_pool_size(matrix.shape[0], POOL_CELLS)
    if len(columns) > pool_size:
        ranking_vectors = build_ranking_vectors(vectors, outcome_residuals[0], treatment_residual)
        scores = compute_ranking_scores(score_columns(matrix, factors, projection, ranking_vectors))
        columns = columns[np.argsort(-scores[columns], kind="stable")[:pool_size]]
    pool = ColumnPool.from_matrix(matrix, factors, np.r_[features.columns, columns])
    shares = np.zeros(len(pool.columns))
    if selected_count := len(features.columns):
        deviations = (column_log_scales - np.median(column_log_scales)) / LOG_SCALE_RANGE
        shares[:selected_count] = np.clip(MEDIAN_SHARE + deviations, MIN_SHARE, 1)
    probabilities = [
        OmnibusTest(
            pool=pool,
            pair_scan=scan_pairs(pool, residual, MIN_POOL_COLUMNS, clusters),
            residual=residual,
            treatment_residual=treatment_residual,
            factors=factors,
            clusters=clusters,
            selection_shares=shares,
            column_count=len(active_columns),
        ).compute_probabilities()[selected_count:]
        for residual in outcome_residuals
    ]
    return columns[np.argsort(-np.max(probabilities, axis=0), kind="stable")[:count]]
