"""The user's scikit-learn regressor and classifier as a learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from sklearn.base import clone

from fiddle_ate.errors import InputError, ParameterError
from fiddle_ate.learners.fold_data import FoldData
from fiddle_ate.learners.protocol import Predictor
from fiddle_ate.messages import nuisance as messages
from fiddle_ate.selection.family import Family
from fiddle_ate.selection.features import FACTOR, RAW_COLUMN
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.working_set import MAX_NARROW_COLUMNS
lazy from fiddle_ate.learners.sample_weights import fit_with_weights

PREDICTION_METHODS = {"regressor": "predict", "classifier": "predict_proba"}
MIN_PROBABILITY = 1e-4
SEED_LIMIT = 2**31


def validate_sklearn_pair(learner: Any) -> str:
    """Validate a (regressor, classifier) pair.

    Parameters
    ----------
    learner
        The value of the option of that name.

    Returns
    -------
    The class names of the two estimators, as `Nuisances.learner` records them.
    """
    if not isinstance(learner, tuple | list) or len(learner) != len(PREDICTION_METHODS):
        raise ParameterError(messages.unknown_learner(value=repr(learner)))
    for estimator, (role, method) in zip(learner, PREDICTION_METHODS.items(), strict=True):
        if not _is_estimator_with(estimator, method):
            message = messages.invalid_sklearn_estimator(role=role, value=repr(estimator), method=method)
            raise ParameterError(message)
    return " + ".join(type(estimator).__name__ for estimator in learner)


def _is_estimator_with(estimator: Any, method: str) -> bool:
    if isinstance(estimator, type) or not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        return False
    # A stack with the default final estimator gains its prediction methods only when it is fitted.
    has_default_stack = any(
        name.endswith("final_estimator") and value is None for name, value in estimator.get_params().items()
    )
    return hasattr(type(estimator) if has_default_stack else estimator, method)


@dataclass(frozen=True, kw_only=True, eq=False)
class SklearnPredictor:
    feature_indices: np.ndarray
    family: Family
    estimators: tuple[Any, ...]  # one for each level; a float where the level's response is constant

    def predict(self, values: np.ndarray) -> np.ndarray:
        x = _build_design_matrix(values, self.feature_indices)
        linear_predictor = np.column_stack([self._predict_level(model, x) for model in self.estimators])
        if not np.isfinite(linear_predictor).all():
            raise InputError(messages.nonfinite_learner_predictions())
        return linear_predictor

    def _predict_level(self, estimator: Any, x: np.ndarray) -> np.ndarray:
        if isinstance(estimator, float):
            return np.full(len(x), estimator)
        if not self.family.predicts_probability:
            return estimator.predict(x)
        log_probabilities = np.log(np.maximum(estimator.predict_proba(x), MIN_PROBABILITY))
        return log_probabilities if self.family.is_multiclass else np.diff(log_probabilities)[:, 0]


@dataclass(frozen=True, kw_only=True, eq=False)
class SklearnLearner:
    """Fits a clone for each level of the discrete conditioning variable.

    Its inputs are the continuous conditioning variables, and all columns of a narrow matrix or else the
    factors and the selected columns.
    """

    name: str
    regressor: Any
    classifier: Any

    def fit_fold(self, fold: FoldData, rng: np.random.Generator) -> dict[str, Predictor]:
        target = fold.target
        kinds = fold.features.feature_map.kinds
        is_covariate = (kinds == RAW_COLUMN) | ((kinds == FACTOR) & (fold.column_count > MAX_NARROW_COLUMNS))
        feature_indices = np.r_[fold.conditioning_features, np.flatnonzero(is_covariate)]
        x = _build_design_matrix(fold.features.values, feature_indices)
        prototype = self.classifier if target.family.predicts_probability else self.regressor
        estimators = []
        for level in range(target.level_count):
            rows = np.flatnonzero(target.levels == level)
            if rows.size and np.ptp(target.response[rows]) > 0:
                estimators.append(_fit_clone(prototype, x[rows], target.take_rows(rows), rng))
            else:
                estimators.append(float(target.fit_intercept()[level]))
        predictor = SklearnPredictor(
            feature_indices=feature_indices, family=target.family, estimators=tuple(estimators)
        )
        return {self.name: predictor}


def _build_design_matrix(values: np.ndarray, feature_indices: np.ndarray) -> np.ndarray:
    return values[feature_indices].T.astype(float) if feature_indices.size else np.zeros((values.shape[1], 1))


def _fit_clone(prototype: Any, x: np.ndarray, target: Target, rng: np.random.Generator) -> Any:
    estimator = clone(prototype)
    unset_seeds = [
        key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
    ]
    estimator.set_params(**{key: int(rng.integers(SEED_LIMIT)) for key in unset_seeds})
    y = target.response.astype(int if target.family.predicts_probability else float)
    if np.ptp(target.weight) > 0:
        return fit_with_weights(estimator, x, y, target.weight.astype(float))
    return estimator.fit(x, y)
