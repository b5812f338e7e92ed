"""The stack of learners as a plain regression, for the final stage of conditional effects."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.learners.builtin import EnsembleLearner
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix, Scaling
from fiddle_ate.nuisance.ensemble import FoldModels, list_training_rows, train_ensemble
from fiddle_ate.nuisance.splitting import Splits, assign_folds
from fiddle_ate.nuisance.stacking import fit_stack
from fiddle_ate.runtime.workers import use_executor
from fiddle_ate.selection.features import FeatureMap
from fiddle_ate.selection.target import GAUSSIAN_FAMILY, Target, fit_standardization
from fiddle_ate.selection.working_set import FULL_SEARCH, select_features

FOLD_COUNT = 4
MIN_CLUSTER_COUNT = 2 * FOLD_COUNT  # with fewer, the learners are validated on rows


@dataclass(frozen=True, kw_only=True, eq=False)
class Regression:
    """The mean of the folds' stacked models, stored as plain arrays."""

    scaling: Scaling
    factor_weights: np.ndarray
    feature_map: FeatureMap
    fold_models: tuple[FoldModels, ...]
    weights: np.ndarray  # of the models, in the units of the response
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the predictions, shape (n,), for `x`, shape (n, columns)."""
        z = ((x - self.scaling.center) * self.scaling.inverse_scale).astype(np.float32)
        values = self.feature_map.compute_values(
            z @ self.factor_weights, z[:, self.feature_map.required_columns]
        )
        rows = np.arange(len(x))
        total = np.zeros(len(x))
        for models in self.fold_models:
            total += models.predict(values, rows)[:, 0] @ self.weights
        return self.intercept + total / len(self.fold_models)


def fit_stacked_regression(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray | None,
    *,
    factor_count: int,
    seed: int,
) -> Regression:
    """Regress `y` on a narrow matrix. A constant is one of the stacked models, so noise gives nearly that.

    Parameters
    ----------
    x
        Shape (n, columns); the first `factor_count` columns are factors.
    y, weights, clusters
        Shape (n,): the response, the sampling weights, and cluster labels or None.
    seed
        The seed of the folds and the learners.
    """
    standardization = fit_standardization(y, weights)
    target = Target(
        family=GAUSSIAN_FAMILY,
        response=standardization.standardize_values(y).astype(np.float32),
        weight=(weights / weights.mean()).astype(np.float32),
        levels=np.zeros(len(y), np.intp),
        clusters=_encode_clusters(clusters),
    )
    folds = assign_folds(target.levels, target.clusters, FOLD_COUNT, np.random.default_rng(seed))
    splits = Splits(folds=folds[None], fold_count=int(folds.max()) + 1)
    with use_executor():
        matrix = Matrix.from_source(InMemorySource(Block(x)))
        projection = Projection.from_directions(matrix, np.eye(x.shape[1], factor_count))
        working_set = select_features(matrix, projection, [target], list_training_rows(splits), FULL_SEARCH)
        ensemble = train_ensemble(working_set, [target], splits, EnsembleLearner(), seed)
    ((out_of_fold,),) = ensemble.linear_predictors
    (fold_models,) = ensemble.fold_models
    constant_model = np.zeros_like(out_of_fold[:, :, :1])
    model_weights = fit_stack(np.dstack([out_of_fold, constant_model]), target).weights[0, :-1]
    is_used = model_weights > 0
    return Regression(
        scaling=matrix.scaling,
        factor_weights=projection.weights.astype(np.float32),
        feature_map=ensemble.feature_map,
        fold_models=tuple(
            replace(fold, models=tuple(compress(fold.models, is_used))) for fold in fold_models
        ),
        weights=standardization.scale * model_weights[is_used],
        intercept=standardization.center,
    )


def _encode_clusters(clusters: np.ndarray | None) -> np.ndarray | None:
    if clusters is None:
        return None
    labels, codes = np.unique(clusters, return_inverse=True)
    return codes if len(labels) >= MIN_CLUSTER_COUNT else None
