"""Passes sampling weights to every predictor inside a scikit-learn estimator, or rejects the estimator."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fiddle_ate.errors import InputError
from fiddle_ate.messages import nuisance as messages

# scikit-learn names this option when a meta-estimator has no other way to pass weights on.
ROUTING_OPTION = "enable_metadata_routing"


class WeightedPipeline(Pipeline):
    """A pipeline that passes `sample_weight` to its last step, so that it can be nested as any predictor.

    scikit-learn's metadata routing is no substitute: it rejects AdaBoost, and needs a request on each scorer.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Any:
        last_step_name = self.steps[-1][0]
        return super().fit(X, y, **params, **{f"{last_step_name}__sample_weight": sample_weight})


def fit_with_weights(model: Any, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
    """Fit `model`, which must be a clone: its pipelines are converted in place."""
    _enable_weights(model)
    try:
        with config_context(enable_metadata_routing=False):
            return model.fit(x, y, sample_weight=weights)
    except (TypeError, ValueError) as error:
        if "sample_weight" in str(error) or ROUTING_OPTION in str(error):
            raise _build_weight_error(model) from error
        raise


def _enable_weights(model: Any) -> None:
    if type(model) is Pipeline:
        model.__class__ = WeightedPipeline
    if isinstance(model, BaggingRegressor | BaggingClassifier):
        # Bagging applies the weights itself, as the probabilities of its bootstrap.
        return
    parameters = model.steps[-1] if isinstance(model, Pipeline) else model.get_params(deep=False)
    predictors = list(_find_predictors(parameters))
    forwards_keywords = bool(predictors) and inspect.getfullargspec(inspect.unwrap(model.fit)).varkw
    if not (has_fit_parameter(model, "sample_weight") or forwards_keywords):
        raise _build_weight_error(model)
    for predictor in predictors:
        _enable_weights(predictor)
        # CalibratedClassifierCV fits an estimator without the weights unless its signature names them.
        if isinstance(model, CalibratedClassifierCV) and not has_fit_parameter(predictor, "sample_weight"):
            raise _build_weight_error(predictor)


def _find_predictors(value: Any) -> Iterator[Any]:
    """Yield the outermost predictors in a parameter value, including the candidates of a search grid."""
    if isinstance(value, dict):
        yield from _find_predictors(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_predictors(item)
    elif hasattr(type(value), "get_params") and hasattr(type(value), "predict"):
        yield value


def _build_weight_error(model: Any) -> InputError:
    return InputError(messages.sample_weight_unsupported(estimator=type(model).__name__))
