"""The inputs that all corrections share, and the statistic on which their residual tests rest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.results import Features
from fiddle_ate.selection.family import EPSILON

CORRECTION_FOLD_COUNT = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class CrossFitState:
    matrix: Matrix
    features: Features
    selection_mask: np.ndarray  # (splits, features.columns): the columns that each split selected
    split_indices: np.ndarray  # (repeats, n): the split that holds out each row
    correction_folds: np.ndarray  # (n,): a finer partition, for the cheap steps that follow the stack

    @property
    def factors(self) -> np.ndarray:
        return self.features.values[:, : self.features.factor_count]


class CrossMoments(NamedTuple):
    estimate: np.ndarray  # (residuals, residuals)
    std_error: np.ndarray


def compute_cross_moment_statistic(scores: np.ndarray) -> CrossMoments:
    """Estimate the inner product of the projections of each two residuals onto some functions.

    `scores` has shape (functions, residuals, correction folds). Under the null, scores from disjoint folds
    have an expected inner product of zero, however the functions are correlated.
    """
    _, residual_count, fold_count = scores.shape
    flat_scores = scores.reshape(len(scores), -1)
    products = (flat_scores.T @ flat_scores).reshape(residual_count, fold_count, residual_count, fold_count)
    products = products.transpose(0, 2, 1, 3)
    fold_pairs = (products + products.transpose(0, 1, 3, 2))[:, :, *np.triu_indices(fold_count, 1)]
    return CrossMoments(fold_pairs.sum(2), fold_pairs.std(2) * np.sqrt(fold_pairs.shape[2]) + EPSILON)


def compute_shared_z_scores(z_scores: np.ndarray) -> np.ndarray:
    """Return the z-score of the sum or difference of each two residuals, from those of `CrossMoments`."""
    return np.add.outer(z_scores.diagonal(), z_scores.diagonal()) / 2 + np.abs(z_scores) / np.sqrt(2)
