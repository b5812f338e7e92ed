"""The size and power of the test for dense signal."""

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.corrections import ridge
from fiddle_ate.nuisance.corrections.state import CORRECTION_FOLD_COUNT, CrossFitState
from fiddle_ate.nuisance.fit_summary import build_features
from fiddle_ate.nuisance.splitting import assign_folds

ROW_COUNT = 3000


def build_state(x, *, selected_count=0, clusters=None):
    """Return a state without factors, in which the first `selected_count` columns are selected."""
    matrix = Matrix.from_source(InMemorySource(Block(x)))
    projection = Projection.from_directions(matrix, np.empty((x.shape[1], 0)))
    folds = assign_folds(
        np.zeros(ROW_COUNT, np.intp), clusters, CORRECTION_FOLD_COUNT, np.random.default_rng(0)
    )
    state = CrossFitState(
        matrix=matrix,
        features=build_features(matrix, projection, np.arange(selected_count)),
        selection_mask=np.ones((2, selected_count), bool),
        split_indices=folds[None] % 2,
        correction_folds=folds,
    )
    return state, projection


def test_dense_signal_test_detects_only_shared_signal():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROW_COUNT, 200))
    signal = x @ rng.normal(0, 0.03, 200)
    residuals = rng.standard_normal((3, ROW_COUNT)) + np.outer([1, 1, 0], signal)
    state, _ = build_state(x)
    z_scores = ridge.compute_dense_signal_test(state, residuals.astype(np.float32)).z_scores
    assert (z_scores[:2, :2] > 2 * ridge.Z_THRESHOLD).all()
    assert (np.abs(z_scores[2]) < 3).all()
