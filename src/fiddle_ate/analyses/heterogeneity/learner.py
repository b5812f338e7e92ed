"""Doubly robust learners of the conditional effect, on the factors and the selected columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.inference.arms.contrasts import Contrast
from fiddle_ate.inference.state import FitState
from fiddle_ate.nuisance.regression import Regression, fit_stacked_regression
from fiddle_ate.nuisance.results import Nuisances
from fiddle_ate.runtime.workers import map_in_parallel

MAX_RANKING_ROWS = 8000  # a test needs only an approximate ranking, and gains more from its evaluation rows
MIN_RANKING_ROWS = 50  # a fold that fewer rows precede is not evaluated
MIN_RANKING_DIVISOR = 4  # in a small study, a quarter of the rows suffices
MIN_REGRESSION_ROWS = 12  # with fewer, the prediction is a constant
NOT_EVALUATED = -1


@dataclass(frozen=True)
class ConstantRegression:
    """The regression for too few rows, or for constant features or responses."""

    value: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.full(len(x), self.value)


@dataclass(frozen=True, kw_only=True, eq=False)
class PseudoOutcomes:
    """The responses of a learner: doubly robust scores, each weighted by its precision (Kennedy 2023).

    Only rows with an observed outcome under one of the two arms are informative about their contrast. The
    others have no weight, and the scores are those of a study of these rows alone.
    """

    values: np.ndarray
    weights: np.ndarray
    plugin_effects: np.ndarray  # the out-of-fold contrast of the outcome models
    cluster: np.ndarray | None

    @classmethod
    def from_contrast(cls, contrast: Contrast) -> PseudoOutcomes:
        probabilities = contrast.joint_probabilities
        arm, reference = contrast.untargeted_arm_scores
        plugin_effects = arm.predicted - reference.predicted
        values = plugin_effects.copy()
        weights = np.zeros(len(values))
        for sign, scores, probability in zip((1, -1), (arm, reference), probabilities.T, strict=True):
            indices = scores.observed_indices
            pairwise_propensity = probability[indices] / probabilities[indices].sum(1)
            values[indices] += sign * scores.residuals / pairwise_propensity
            weights[indices] = pairwise_propensity * (1 - pairwise_propensity)
        rows = contrast.rows
        return cls(
            values=values, weights=rows.weights * weights, plugin_effects=plugin_effects, cluster=rows.cluster
        )

    def sample_training_rows(self, rows: np.ndarray, max_count: int, seed: int) -> np.ndarray:
        """Return a random sample of at most `max_count` of the `rows` that have weight."""
        rows = rows[self.weights[rows] > 0]
        if len(rows) <= max_count:
            return rows
        return np.sort(np.random.default_rng(seed).choice(rows, max_count, replace=False))

    def fit_regression(
        self, x: np.ndarray, rows: np.ndarray, factor_count: int, seed: int
    ) -> Regression | ConstantRegression:
        """Regress the values at `rows` on `x`, whose first `factor_count` columns are factors."""
        x = x[rows]
        values = self.values[rows]
        weights = self.weights[rows]
        if len(rows) < MIN_REGRESSION_ROWS or not np.ptp(x, axis=0).any() or not np.ptp(values):
            return ConstantRegression(float(np.average(values, weights=weights)) if len(rows) else 0.0)
        cluster = None if self.cluster is None else self.cluster[rows]
        return fit_stacked_regression(x, values, weights, cluster, factor_count=factor_count, seed=seed)


class SequentialPredictions(NamedTuple):
    effects: np.ndarray  # (n,)
    blocks: np.ndarray  # (n,): the index of the model that predicted each row, or NOT_EVALUATED


class _SequentialSplit(NamedTuple):
    training_rows: np.ndarray
    evaluation_rows: np.ndarray
    columns: np.ndarray


def predict_sequentially(state: FitState, contrast: Contrast) -> SequentialPredictions:
    """Predict each row's effect from the earlier folds alone.

    If every fold were predicted from all the others, the folds' test statistics would be correlated, and a
    test would reject too often. The outcome models' contrast is not used, for the same reason.
    """
    features = state.nuisances.features
    seed = state.nuisances.seed
    pseudo_outcomes = PseudoOutcomes.from_contrast(contrast)

    def predict_split(split: _SequentialSplit) -> np.ndarray:
        x = features.values[:, split.columns]
        rows = pseudo_outcomes.sample_training_rows(split.training_rows, MAX_RANKING_ROWS, seed)
        model = pseudo_outcomes.fit_regression(x, rows, features.factor_count, seed)
        return model.predict(x[split.evaluation_rows])

    splits = _build_splits(state.nuisances)
    effects = np.zeros(len(pseudo_outcomes.values))
    blocks = np.full(len(effects), NOT_EVALUATED)
    for block, predicted in enumerate(
        map_in_parallel(predict_split, splits, "Learning effects fold by fold")
    ):
        effects[splits[block].evaluation_rows] = predicted
        blocks[splits[block].evaluation_rows] = block
    return SequentialPredictions(effects, blocks)


def _build_splits(nuisances: Nuisances) -> list[_SequentialSplit]:
    """Return a split for each fold after the first, on the columns that were selected without that fold."""
    features = nuisances.features
    folds = nuisances.folds[0]
    splits = []
    for fold in range(1, folds.max() + 1):
        training_rows = np.flatnonzero(folds < fold)
        if len(training_rows) < min(MIN_RANKING_ROWS, len(folds) // MIN_RANKING_DIVISOR):
            continue
        is_selected = np.ones(features.values.shape[1], bool)
        if features.selection_mask is not None:
            is_selected[features.factor_count :] = features.selection_mask[fold]
        splits.append(
            _SequentialSplit(training_rows, np.flatnonzero(folds == fold), np.flatnonzero(is_selected))
        )
    return splits
