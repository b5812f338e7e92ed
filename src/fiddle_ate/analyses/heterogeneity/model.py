"""The conditional average effect of new rows."""

from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.analyses.heterogeneity.learner import ConstantRegression, PseudoOutcomes
from fiddle_ate.data.sample import Encoding
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.query import build_query
from fiddle_ate.inference.state import FitState
from fiddle_ate.nuisance.regression import Regression
from fiddle_ate.nuisance.results import Features
from fiddle_ate.options.queries import QueryOptions
from fiddle_ate.runtime.workers import map_in_parallel

MAX_TRAINING_ROWS = 40_000
MAX_CALIBRATION_SLOPE = 1.5  # by which a shrunken plug-in contrast may be rescaled


@dataclass(frozen=True, eq=False)
class EffectFunction:
    """One contrast's effect: a smooth plug-in model, and a doubly robust correction.

    The plug-in model fits the outcome models' contrast, shifted and scaled to agree with the doubly robust
    scores. The correction fits the residuals of those scores, which are unbiased but noisy.
    """

    plugin_model: Regression | ConstantRegression
    correction: Regression | ConstantRegression
    binary: bool

    def predict(self, x: np.ndarray) -> np.ndarray:
        effect = self.plugin_model.predict(x) + self.correction.predict(x)
        return effect.clip(-1, 1) if self.binary else effect


@dataclass(frozen=True, eq=False)
class EffectModel:
    """The model that `predict_effect` uses, as plain arrays and without its training rows."""

    labels: tuple[tuple[str, str], ...]  # the outcome and contrast of each function
    functions: tuple[EffectFunction, ...]
    encoding: Encoding
    features: Features

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Map rows like `Features.values` to shape (rows,) for one contrast, else (rows, contrasts)."""
        effects = list(map_in_parallel(lambda function: function.predict(x), self.functions))
        return effects[0] if len(effects) == 1 else np.column_stack(effects)


def fit_effect_model(state: FitState) -> EffectModel:
    """Train a doubly robust learner (Kennedy 2023) for each outcome and each arm against the control."""
    contrasts = build_contrasts(build_query(state, QueryOptions(), "predict_effect"))
    functions = map_in_parallel(
        lambda contrast: _fit_effect_function(state, contrast), contrasts, "Learning conditional effects"
    )
    features = state.nuisances.features
    return EffectModel(
        labels=tuple((contrast.labels["outcome"], contrast.labels["contrast"]) for contrast in contrasts),
        functions=tuple(functions),
        encoding=state.sample.encoding,
        features=replace(features, values=features.values[:0].copy(), selection_mask=None),
    )


def _fit_effect_function(state: FitState, contrast: Contrast) -> EffectFunction:
    features = state.nuisances.features
    seed = state.nuisances.seed
    pseudo_outcomes = PseudoOutcomes.from_contrast(contrast)
    rows = pseudo_outcomes.sample_training_rows(
        np.arange(len(pseudo_outcomes.values)), MAX_TRAINING_ROWS, seed
    )
    plugin_effects = _calibrate_plugin_effects(pseudo_outcomes)
    responses = (
        replace(pseudo_outcomes, values=plugin_effects, weights=contrast.rows.weights),
        replace(pseudo_outcomes, values=pseudo_outcomes.values - plugin_effects),
    )
    plugin_model, correction = map_in_parallel(
        lambda response: response.fit_regression(features.values, rows, features.factor_count, seed),
        responses,
    )
    return EffectFunction(plugin_model, correction, contrast.is_binary)


def _calibrate_plugin_effects(pseudo_outcomes: PseudoOutcomes) -> np.ndarray:
    """Regress the scores linearly on the plug-in effects. The slope is 0 if those are only noise."""
    columns = np.array([pseudo_outcomes.plugin_effects, pseudo_outcomes.values])
    plugin_mean, score_mean = np.average(columns, axis=1, weights=pseudo_outcomes.weights)
    (variance, covariance), _ = np.cov(columns, aweights=pseudo_outcomes.weights)
    slope = np.clip(covariance / (variance or np.inf), 0, MAX_CALIBRATION_SLOPE)
    return score_mean + slope * (pseudo_outcomes.plugin_effects - plugin_mean)
