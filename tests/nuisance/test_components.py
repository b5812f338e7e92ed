"""Each learner and solver against an independent implementation."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import nnls
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

from fiddle_ate.learners.boosting import BoostingRows, fit_boosted_trees
from fiddle_ate.learners.linear import fit_term_model
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.calibration import fit_calibrator
from fiddle_ate.nuisance.corrections.ridge_path import BaseRegression, fit_ridge_path
from fiddle_ate.nuisance.splitting import assign_folds, subsample_training_rows
from fiddle_ate.nuisance.stacking import fit_stack, minimize_quadratic
from fiddle_ate.selection.family import Binomial, Gaussian
from fiddle_ate.selection.features import LEVEL_INDICATOR, RAW_COLUMN, BinnedFeatures, FeatureMap
from fiddle_ate.selection.line_search import find_step_length
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.terms import BasisFunction


def build_target(y, family=None, weight=None):
    family = family or Gaussian()
    weight = np.ones(len(y)) if weight is None else weight / weight.mean()
    return Target(family, y.astype(np.float32), weight.astype(np.float32), np.zeros(len(y), np.intp))


def build_feature_values(x):
    return np.ascontiguousarray(np.c_[np.ones(len(x)), x].T, np.float32)


@pytest.mark.parametrize("family", [Gaussian(), Binomial()])
def test_term_model_matches_unpenalized_regression(family):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 3))
    weight = rng.uniform(0.2, 2, 3000)
    index = x @ [1.5, -1, 0] - 1
    y = index + rng.standard_normal(3000) if family == Gaussian() else rng.binomial(1, expit(index))
    terms = [(), *((BasisFunction(v),) for v in (1, 2, 3))]
    model, linear_predictor = fit_term_model(
        build_feature_values(x), build_target(y, family, weight), [terms], 1.0
    )
    reference = (LinearRegression() if family == Gaussian() else LogisticRegression(C=1e6)).fit(x, y, weight)
    assert model.coefficients == approx(np.r_[reference.intercept_, reference.coef_.ravel()], abs=5e-3)
    assert model.predict(build_feature_values(x))[:, 0] == approx(linear_predictor, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_term_model_converges_with_rare_response_and_strong_predictor(seed):
    rng = np.random.default_rng(seed)
    x = rng.random(16_000) < 0.04
    y = rng.random(16_000) < np.where(x, 0.2, 0.002)
    terms = [(), (BasisFunction(1),)]
    fit = fit_term_model(build_feature_values(x), build_target(y, Binomial()), [terms], 1.0)
    # The model is saturated, so its probabilities are the event rates.
    assert expit(fit.linear_predictor) == approx(np.where(x, y[x].mean(), y[~x].mean()), rel=0.03)


def test_logistic_stack_converges_with_rare_response_and_strong_predictor():
    rng = np.random.default_rng(0)
    x = rng.random(50_000) < 0.02
    log_odds = np.where(x, 0.0, -7.0)
    y = rng.random(50_000) < expit(log_odds)
    linear_predictors = np.stack([log_odds, rng.standard_normal(50_000)], axis=1)[:, None]
    predictions = fit_stack(linear_predictors, build_target(y, Binomial())).combine_predictions(
        linear_predictors
    )
    assert [expit(predictions[rows]).mean() for rows in (x, ~x)] == approx(
        [y[x].mean(), y[~x].mean()], rel=0.02
    )


@pytest.mark.parametrize(("minimizer", "expected_length"), [(3, 1), (0.8, 1), (0.13, 0.125), (-1, 0)])
def test_find_step_length_returns_best_halving(minimizer, expected_length):
    assert find_step_length(lambda length: (length - minimizer) ** 2) == expected_length


def test_term_model_shrinks_only_irrelevant_group():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((400, 60))
    y = x[:, :3].sum(1) + rng.standard_normal(400)
    linear_terms = [(BasisFunction(v),) for v in range(1, 61)]
    model, _ = fit_term_model(
        build_feature_values(x), build_target(y), [[()], linear_terms[:3], linear_terms[3:]], 1.0
    )
    unpenalized = LinearRegression().fit(x, y).coef_
    assert model.coefficients[1:4] == approx([1, 1, 1], abs=0.18)  # the standard error is 0.05
    assert np.linalg.norm(model.coefficients[4:]) < 0.3 * np.linalg.norm(unpenalized[3:])


def test_boosted_trees_match_sklearn_accuracy():
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, (6000, 4))
    y = 2.0 * (x[:, 0] > 0.3) * (x[:, 1] < 0) + np.sin(3 * x[:, 2]) + 0.5 * rng.standard_normal(6000)
    feature_map = FeatureMap(
        np.array([LEVEL_INDICATOR, *[RAW_COLUMN] * 4]), np.arange(-1, 4), np.ones(5), np.zeros((5, 0))
    )
    features = BinnedFeatures.from_values(feature_map, build_feature_values(x[:4000]))
    validation_values = build_feature_values(x[4000:])
    trees = fit_boosted_trees(
        features,
        BoostingRows(features.values, build_target(y[:4000]), np.zeros(4000)),
        BoostingRows(validation_values, build_target(y[4000:]), np.zeros(2000)),
        feature_probabilities=np.r_[0, np.ones(4)],
        inverse_design_effect=1.0,
        rng=rng,
    )
    reference = HistGradientBoostingRegressor(max_depth=4, random_state=0).fit(x[:4000], y[:4000])
    squared_error = np.mean((trees.predict(validation_values)[:, 0] - y[4000:]) ** 2)
    assert squared_error < 1.05 * np.mean((reference.predict(x[4000:]) - y[4000:]) ** 2)
    assert trees.validation_losses[-1] / 2000 == approx(squared_error, rel=1e-4)


def test_ridge_path_matches_direct_solution():
    rng = np.random.default_rng(3)
    x = rng.standard_normal((300, 20))
    y = x @ rng.standard_normal(20) + rng.standard_normal(300)
    fold = np.arange(300) % 3
    z = (x - x.mean(0)) / x.std(0)
    basis = np.c_[np.ones(300), z[:, 0]].astype(np.float32)
    weight = rng.uniform(0.5, 1.5, 300)
    scales = rng.uniform(0.5, 1.5, 20).astype(np.float32)
    regression = BaseRegression(
        levels=np.zeros(300, np.intp),
        level_count=1,
        leading_columns=basis[:, :1],
        features=basis[:, 1:],
        weight=(weight[:, None] * (fold[:, None] != np.arange(3))).astype(np.float32),
        precision=np.array([0, 40.0]),
        column_masks=np.ones((3, 2), bool),
    )
    path = fit_ridge_path(
        Matrix.from_source(InMemorySource(Block(x))),
        scales,
        regression,
        y[:, None].astype(np.float32),
        fold[None],
    )
    design = np.c_[basis, z]
    penalty = np.diag(np.r_[0, 40, 150 / scales**2])
    predictions = (path.predict_base() + path.predict_penalized(150.0))[0, :, 0]
    for k in range(3):
        train = design[fold != k]
        weighted = train.T * weight[fold != k]
        exact = design[fold == k] @ np.linalg.solve(weighted @ train + penalty, weighted @ y[fold != k])
        assert predictions[fold == k] == approx(
            exact, abs=0.05
        )  # The iteration stops early; y has a spread of 4.


@pytest.mark.parametrize("seed", range(20))
def test_minimize_quadratic_matches_scipy_nnls(seed):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((12, 6))
    b = rng.standard_normal(12)
    assert minimize_quadratic(a.T @ a, a.T @ b, np.ones(6, bool)) == approx(nnls(a, b)[0], abs=1e-8)


def test_stack_weights_learners_by_precision():
    rng = np.random.default_rng(4)
    y = rng.standard_normal(20_000)
    linear_predictors = y[:, None, None] + rng.standard_normal((20_000, 1, 3)) * [1, 2, 30]
    assert fit_stack(linear_predictors, build_target(y)).weights[0] == approx([0.8, 0.2, 0], abs=0.02)


def test_calibrator_is_monotone_and_corrects_tails():
    rng = np.random.default_rng(5)
    predicted = np.sort(expit(3 * rng.standard_normal(20_000)))
    truth = 0.1 + 0.8 * predicted
    calibrated = fit_calibrator(predicted, rng.binomial(1, truth), np.ones(20_000))(predicted)
    assert (np.diff(calibrated) >= 0).all() and calibrated.min() > 0.05
    assert np.abs(logit(calibrated) - logit(truth)).mean() < 0.08


@pytest.mark.parametrize("seed", range(10))
def test_assign_folds_preserves_clusters_and_balances_rare_stratum(seed):
    rng = np.random.default_rng(seed)
    cluster = np.unique(rng.integers(60, size=600), return_inverse=True)[1]
    strata = np.isin(cluster, rng.choice(cluster.max(), 5, replace=False)).astype(np.intp)
    fold = assign_folds(strata, cluster, 5, rng)
    assert all(len(set(fold[cluster == label])) == 1 for label in set(cluster))
    assert set(fold[strata == 1]) == set(range(5))


def test_subsample_keeps_all_rows_of_rare_class():
    arm = (np.arange(400_000) < 3000).astype(np.intp)
    rows, inclusion_probabilities = subsample_training_rows(arm, 40_000, np.random.default_rng(0))
    assert arm[rows].sum() == 3000 and len(rows) == approx(40_000 * 10**0.6, rel=0.01)
    assert inclusion_probabilities == approx([(len(rows) - 3000) / 397_000, 1], rel=0.01)


def test_calibrator_bounds_inverse_weight_in_tail():
    rng = np.random.default_rng(0)
    probability = np.r_[np.geomspace(1e-4, 0.02, 100), rng.uniform(0.1, 0.9, 4000)]
    event_indicator = np.r_[np.arange(100) == 0, rng.random(4000) < probability[100:]]
    weights = 1 / fit_calibrator(probability, event_indicator, np.ones(4100))(probability[:1])
    assert 20 < weights[0] < 100


def test_predictors_do_not_modify_their_argument():
    rng = np.random.default_rng(6)
    levels = rng.integers(2, size=500)
    x = rng.standard_normal(500)
    values = np.array([1 - levels, levels, x], np.float32)
    target = Target(Gaussian(), (levels * x).astype(np.float32), np.ones(500, np.float32), levels, 2)
    kinds = np.array([LEVEL_INDICATOR, LEVEL_INDICATOR, RAW_COLUMN])
    feature_map = FeatureMap(kinds, np.array([-1, -1, 0]), np.ones(3), np.zeros((3, 0)))
    rows = BoostingRows(values, target, np.zeros(500))
    trees = fit_boosted_trees(
        BinnedFeatures.from_values(feature_map, values),
        rows,
        rows,
        feature_probabilities=np.ones(3),
        inverse_design_effect=1.0,
        rng=rng,
    )
    term_model, _ = fit_term_model(values, target, [[(BasisFunction(1), BasisFunction(2))]], 1.0)
    original_values = values.copy()
    for model in (trees, term_model):
        assert np.mean((model.predict(values) - np.outer(x, [0, 1])) ** 2) < 0.05
        np.testing.assert_array_equal(values, original_values)
