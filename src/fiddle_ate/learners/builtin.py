"""The built-in learners: FAST-NN, a linear model, splines, and boosted trees."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fiddle_ate.learners.boosting import BoostedTrees, BoostingRows, fit_boosted_trees
from fiddle_ate.learners.fastnn.model import (
    NOISE_FLOOR_FRACTION,
    FastNN,
    fit_fast_nn,
    move_forced_inputs,
    select_network_inputs,
)
from fiddle_ate.learners.fastnn.network import NetworkConfig, TrainingContext
from fiddle_ate.learners.fold_data import FoldData
from fiddle_ate.learners.linear import TermFit, TermModel, fit_term_model
from fiddle_ate.learners.protocol import Predictor
from fiddle_ate.selection.features import FACTOR, MAX_FORCED_FACTORS, RAW_COLUMN
from fiddle_ate.selection.terms import (
    MAX_TERM_DEGREE,
    BasisFunction,
    Term,
    build_linear_terms,
    multiply_term,
)

REGRESSION_NETWORK = NetworkConfig(hidden=(32, 32), smoothing_width=1.3, ridge=4, penalty=12, tau=1.5)
CLASSIFICATION_NETWORK = NetworkConfig(hidden=(16, 16), smoothing_width=1.0, ridge=1.5, penalty=2, tau=0.9)
NETWORK_COLUMN_COUNT = 32
MIN_STEP_COUNT = 400
STEPS_PER_ROOT_ROW = 10
CLASSIFICATION_STEP_FRACTION = 0.5
NETWORK_ONLY_STEP_FRACTION = 0.75
SMALL_SAMPLE_ROWS = 1000
SMALL_BATCH_SIZE = 64
BATCH_SIZE = 128
# A response with more terms or less noise than these trains for longer.
REFERENCE_TERM_COUNT = 20
REFERENCE_NOISE_VARIANCE = 0.06
MIN_NOISE_VARIANCE = 1e-6
NOISE_EXPONENT = 0.6
MAX_STEP_MULTIPLIER = 4
# Extra networks are trained if the first one's validation loss is below this fraction of the splines'.
EXTRA_NETWORK_LOSS_RATIO = 0.92
EXTRA_NETWORK_LAYERS = ((32, 32), (32, 32, 32))
EXTRA_NETWORK_STEP_MULTIPLIER = 2
EXTRA_NETWORK_SMOOTHING_WIDTH = 2.0
EXTRA_NETWORK_PENALTY = 20.0

MAX_INTERACTION_TERMS = 120
MAX_UNSELECTED_INTERACTIONS = 40
# The probabilities with which a tree may split on a feature.
SELECTED_FEATURE_PROBABILITY = 0.8
CONFOUNDER_FEATURE_PROBABILITY = 0.7
CONFOUNDER_COLUMN_PROBABILITY = 0.6
MAX_UNSELECTED_PROBABILITY = 0.5
UNSELECTED_FEATURES_PER_TREE = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class OffsetBoostedModel:
    """Boosted trees on top of a spline model."""

    offset_model: TermModel
    trees: BoostedTrees

    def predict(self, values: np.ndarray) -> np.ndarray:
        return self.offset_model.predict(values) + self.trees.predict(values)


@dataclass(frozen=True, kw_only=True, eq=False)
class PairwiseClassifier:
    """The log odds of each class against the most frequent, each from a model of those two classes' rows."""

    reference_label: int
    models: tuple[Predictor, ...]

    def predict(self, values: np.ndarray) -> np.ndarray:
        log_odds = np.hstack([model.predict(values) for model in self.models])
        return np.insert(log_odds, self.reference_label, 0, axis=1)


class NetworkLearner:
    """FAST-NN alone."""

    def fit_fold(self, fold: FoldData, rng: np.random.Generator) -> dict[str, Predictor]:
        config = _choose_network_config(fold)
        config = replace(config, step_count=int(NETWORK_ONLY_STEP_FRACTION * config.step_count))
        return {"fast-nn": _fit_fold_network(fold, config, rng)}


class EnsembleLearner:
    """FAST-NN, a linear model, splines, and trees boosted from the splines."""

    def fit_fold(self, fold: FoldData, rng: np.random.Generator) -> dict[str, Predictor]:
        config = _choose_network_config(fold)
        network = _fit_fold_network(fold, config, rng)
        family = fold.target.family
        models = (
            _fit_pairwise_learners(fold, rng) if family.is_multiclass else _fit_spline_learners(fold, rng)
        )
        if not family.predicts_probability and _outperforms_splines(fold, network, models["splines"]):
            # The response is then smooth and complex, and more networks justify their cost.
            config = replace(
                config,
                step_count=EXTRA_NETWORK_STEP_MULTIPLIER * config.step_count,
                smoothing_width=EXTRA_NETWORK_SMOOTHING_WIDTH,
                penalty=EXTRA_NETWORK_PENALTY,
            )
            for hidden in EXTRA_NETWORK_LAYERS:
                extra_network = _fit_fold_network(fold, replace(config, hidden=hidden), rng)
                network = replace(network, networks=network.networks + extra_network.networks)
        return {"fast-nn": network, **models}


def select_boosting_rounds(models: list[Any]) -> list[Any]:
    """Truncate one model's trees, in all folds, to the rounds with the smallest pooled validation loss."""
    if isinstance(models[0], PairwiseClassifier):
        class_models = zip(*(model.models for model in models), strict=True)
        fold_models = zip(*(select_boosting_rounds(list(folds)) for folds in class_models), strict=True)
        return [replace(model, models=pairs) for model, pairs in zip(models, fold_models, strict=True)]
    if not isinstance(models[0], OffsetBoostedModel):
        return models
    curves = [model.trees.validation_losses for model in models]
    max_length = max(map(len, curves))
    round_count = int(np.argmin(sum(np.pad(curve, (0, max_length - len(curve)), "edge") for curve in curves)))
    return [replace(model, trees=model.trees.truncate_rounds(round_count)) for model in models]


def _outperforms_splines(fold: FoldData, network: Predictor, splines: Predictor) -> bool:
    if not len(fold.validation_target.response):
        return False
    network_loss = fold.validation_target.compute_loss(network.predict(fold.validation_features))
    spline_loss = fold.validation_target.compute_loss(splines.predict(fold.validation_features))
    return network_loss < EXTRA_NETWORK_LOSS_RATIO * spline_loss


def _choose_network_config(fold: FoldData) -> NetworkConfig:
    row_count = len(fold.target.response)
    step_count = max(MIN_STEP_COUNT, STEPS_PER_ROOT_ROW * row_count**0.5)
    batch_size = BATCH_SIZE if row_count > SMALL_SAMPLE_ROWS else SMALL_BATCH_SIZE
    if fold.target.family.predicts_probability:
        step_count *= CLASSIFICATION_STEP_FRACTION
        return replace(CLASSIFICATION_NETWORK, step_count=int(step_count), batch_size=batch_size)
    complexity = len(fold.selected_terms) / REFERENCE_TERM_COUNT
    precision = (REFERENCE_NOISE_VARIANCE / max(fold.noise_variance, MIN_NOISE_VARIANCE)) ** NOISE_EXPONENT
    step_count *= np.clip(max(complexity, precision), 1, MAX_STEP_MULTIPLIER)
    return replace(REGRESSION_NETWORK, step_count=int(step_count), batch_size=batch_size)


def _find_confounder_columns(fold: FoldData) -> np.ndarray:
    """Return a mask of the features that share a column with a possible confounder."""
    feature_map = fold.features.feature_map
    columns = feature_map.column_indices
    return feature_map.has_column & np.isin(columns, columns[fold.confounder_features])


def _fit_fold_network(fold: FoldData, config: NetworkConfig, rng: np.random.Generator) -> FastNN:
    """Fit FAST-NN on the possible confounders, then on the columns most correlated with the residual."""
    feature_map = fold.features.feature_map
    has_few_factors = len(feature_map.find_features(FACTOR)) <= MAX_FORCED_FACTORS
    is_confounder = _find_confounder_columns(fold)
    unselected = np.flatnonzero((feature_map.kinds == RAW_COLUMN) & ~is_confounder)
    unselected = unselected[np.argsort(-np.abs(fold.features.values[unselected] @ fold.residual))]
    extra_count = max(NETWORK_COLUMN_COUNT - len(fold.confounder_features), 0)
    covariates = select_network_inputs(
        feature_map, np.r_[fold.confounder_features, unselected[:extra_count]], all_factors=has_few_factors
    )
    inputs = np.r_[fold.conditioning_features, covariates]
    factor_count = int((feature_map.kinds[inputs] == FACTOR).sum()) if has_few_factors else 0
    bypass_count = fold.target.conditioning_count + factor_count
    forced_columns = feature_map.column_indices[fold.forced_features]
    inputs, bypass_count = move_forced_inputs(feature_map, inputs, bypass_count, forced_columns)
    context = TrainingContext(
        bypass_count=bypass_count,
        unpenalized_mask=(is_confounder | ~feature_map.has_column)[inputs[bypass_count:]],
        column_count=fold.column_count,
        inverse_design_effect=fold.inverse_design_effect,
        noise_floor=NOISE_FLOOR_FRACTION * fold.noise_variance,
    )
    return fit_fast_nn(fold.features.values, inputs, fold.target, config=config, context=context, rng=rng)


def _fit_pairwise_learners(fold: FoldData, rng: np.random.Generator) -> dict[str, Predictor]:
    reference_label = int(np.argmax(fold.target.fit_intercept()))
    fits = [
        _fit_spline_learners(fold.select_class_pair(label, reference_label), rng)
        for label in range(fold.target.output_count)
        if label != reference_label
    ]
    return {
        name: PairwiseClassifier(reference_label=reference_label, models=tuple(fit[name] for fit in fits))
        for name in fits[0]
    }


def _fit_spline_learners(fold: FoldData, rng: np.random.Generator) -> dict[str, Predictor]:
    linear, splines = _fit_term_models(fold)
    validation_outputs = splines.model.predict(fold.validation_features)
    validation_offset = fold.validation_target.select_factual_outputs(validation_outputs)[:, 0]
    trees = fit_boosted_trees(
        fold.features,
        BoostingRows(fold.features.values, fold.target, splines.linear_predictor),
        BoostingRows(fold.validation_features, fold.validation_target, validation_offset),
        feature_probabilities=_compute_feature_probabilities(fold),
        inverse_design_effect=fold.inverse_design_effect,
        rng=rng,
    )
    boosted = OffsetBoostedModel(offset_model=splines.model, trees=trees)
    return {"linear": linear.model, "splines": splines.model, "trees": boosted}


def _list_conditioning_features(fold: FoldData) -> list[int]:
    indicators = range(fold.target.level_count if fold.target.level_count > 1 else 0)
    return [*indicators, *fold.conditioning_features.tolist()]


def _fit_term_models(fold: FoldData) -> tuple[TermFit, TermFit]:
    """Fit the linear model, and from its predictions the spline model."""
    feature_map = fold.features.feature_map
    is_conditioning = feature_map.is_conditioning
    modifiers = [BasisFunction(feature) for feature in _list_conditioning_features(fold)]

    def build_interactions(terms: list[Term]) -> list[Term]:
        eligible = [
            term for term in terms if len(term) < MAX_TERM_DEGREE and not is_conditioning[term[0].feature]
        ]
        term_count = MAX_INTERACTION_TERMS // max(len(modifiers), 1)
        return [multiply_term(term, modifier) for term in eligible[:term_count] for modifier in modifiers]

    intercepts: list[Term] = [(), *((modifier,) for modifier in modifiers)]
    factors = build_linear_terms(feature_map.find_features(FACTOR))
    selected = build_linear_terms(fold.selected_features)
    confounders = build_linear_terms(fold.confounder_features)
    is_unselected = (feature_map.kinds == RAW_COLUMN) & ~_find_confounder_columns(fold)
    unselected = build_linear_terms(np.flatnonzero(is_unselected))
    main_effects = selected + confounders + factors[:MAX_FORCED_FACTORS]
    linear_groups = [
        intercepts,
        selected,
        confounders,
        factors,
        unselected,
        build_interactions(main_effects),
        build_interactions(unselected[:MAX_UNSELECTED_INTERACTIONS]),
    ]
    spline_groups = [
        intercepts,
        fold.selected_terms,
        fold.confounder_terms + selected + confounders,
        factors,
        unselected,
        build_interactions(fold.selected_terms + main_effects),
    ]
    values = fold.features.values
    forced = build_linear_terms(fold.forced_features)
    linear = fit_term_model(
        values, fold.target, linear_groups, fold.inverse_design_effect, forced_terms=forced
    )
    splines = fit_term_model(
        values,
        fold.target,
        spline_groups,
        fold.inverse_design_effect,
        linear.linear_predictor,
        forced_terms=forced,
    )
    return linear, splines


def _compute_feature_probabilities(fold: FoldData) -> np.ndarray:
    feature_map = fold.features.feature_map
    unselected_probability = min(MAX_UNSELECTED_PROBABILITY, UNSELECTED_FEATURES_PER_TREE / len(feature_map))
    probabilities = np.where(feature_map.is_conditioning, 0.0, unselected_probability)
    probabilities[_list_conditioning_features(fold)] = 1
    probabilities[_find_confounder_columns(fold)] = CONFOUNDER_COLUMN_PROBABILITY
    probabilities[fold.confounder_features] = CONFOUNDER_FEATURE_PROBABILITY
    probabilities[fold.selected_features] = SELECTED_FEATURE_PROBABILITY
    return probabilities
