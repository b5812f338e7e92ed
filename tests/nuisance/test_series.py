"""The series regression, against known functions and scikit-learn's weighted ridge regression."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import Ridge

from fiddle_ate.nuisance.posterior.heads import Head
from fiddle_ate.nuisance.posterior.series import RIDGE_PENALTY, _select_families, correct_by_series
from fiddle_ate.nuisance.posterior.series_basis import RankedFeatures
from fiddle_ate.selection.family import Binomial, Gaussian
from fiddle_ate.selection.target import Target

ROW_COUNT = 4000
FOLDS = np.arange(ROW_COUNT) % 12
FOLD_ROWS = [np.flatnonzero(fold == FOLDS) for fold in range(12)]
CONFOUNDERS = {
    "curves": lambda x: np.cos(2 * x).sum(1),
    "products": lambda x: (x * np.roll(x, 1, axis=1)).sum(1),
    "line": lambda x: np.sin(20 * x[:, 0]),
    "surface": lambda x: np.sin(3 * x[:, 0]) * np.sin(3 * x[:, 1]),
}


def build_head(family, response, mean, levels, weight):
    target = Target(
        family=family, response=response, weight=weight, levels=levels, output_count=levels.max() + 1
    )
    means = np.full((ROW_COUNT, levels.max() + 1), mean, np.float32)
    return Head(target=target, mean=means, offset=np.zeros_like(means))


def simulate_problem(seed, name, *, is_binary=False, strength=1.0):
    """Both models are constant, and so miss the whole confounder."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((ROW_COUNT, 10))
    confounder = CONFOUNDERS[name](x)
    confounder = strength * (confounder - confounder.mean()) / confounder.std()
    treatment = rng.binomial(1, expit(confounder))
    y = rng.binomial(1, expit(confounder)) if is_binary else confounder + rng.standard_normal(ROW_COUNT)
    weight = rng.uniform(0.7, 1.3, ROW_COUNT).astype(np.float32)
    head = build_head(Binomial() if is_binary else Gaussian(), y, y.mean(), treatment, weight)
    weighting_head = build_head(Binomial(), treatment, treatment.mean(), np.zeros_like(treatment), weight)
    features = RankedFeatures.from_values(x, -np.arange(10.0), np.zeros(ROW_COUNT))
    true_error = (expit(confounder) if is_binary else confounder) - y.mean()
    errors = np.tile(true_error[:, None, None], (1, 2, 3)).astype(np.float16)
    return features, head, weighting_head, errors


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("name", CONFOUNDERS)
def test_shift_removes_most_of_the_bias_and_the_draws_lose_that_part(name, is_binary):
    features, head, weighting_head, errors = simulate_problem(0, name, is_binary=is_binary)
    series = correct_by_series(features, head, weighting_head, errors, FOLDS)
    (imbalance,) = weighting_head.residuals
    bias = imbalance @ errors[:, 0, 0].astype(float)
    assert imbalance @ series.shift[:, 0] == approx(bias, rel=0.4)
    assert abs(imbalance @ series.errors[:, 0, 0].astype(float)) < 0.3 * bias


def test_shift_equals_ridge_regression_on_the_other_folds():
    features, head, weighting_head, errors = simulate_problem(1, "products")
    shift = correct_by_series(features, head, weighting_head, errors, FOLDS).shift
    families = _select_families(features, head, weighting_head, FOLD_ROWS)
    basis = features.evaluate_functions(np.vstack([f.functions for f in families]), np.arange(ROW_COUNT)).T
    weight = head.target.weight
    design = np.c_[basis, 1000.0 * head.target.levels]  # At this scale the arm is not penalized.
    is_training = FOLDS != 3
    peer = Ridge(RIDGE_PENALTY * weight.sum()).fit(
        design[is_training], head.target.response[is_training], weight[is_training]
    )
    expected = (basis - np.average(basis, axis=0, weights=weight)) @ peer.coef_[:-1]
    assert shift[~is_training, 0] == approx(expected[~is_training], abs=1e-3)


def test_noise_rarely_selects_a_family():
    problems = (simulate_problem(seed, "curves", strength=0.0) for seed in range(8))
    assert sum(correct_by_series(*problem, FOLDS) is not None for problem in problems) <= 2


def test_families_are_nearly_orthonormal_and_within_the_size_limit():
    features, *_ = simulate_problem(2, "curves")
    families = features.list_families(100)
    assert {group for family in families for group in family.groups} == {"curves", "products", *range(8)}
    for family in families:
        basis = features.evaluate_functions(family.functions, np.arange(ROW_COUNT))
        assert len(basis) <= 100
        assert basis @ basis.T / ROW_COUNT == approx(np.eye(len(basis)), abs=0.25)


def test_constant_and_binary_features_give_finite_functions():
    x = np.c_[np.ones(ROW_COUNT), np.arange(ROW_COUNT) % 2, np.arange(ROW_COUNT) == 0]
    features = RankedFeatures.from_values(x, np.ones(3), np.zeros(ROW_COUNT))
    (family,) = features.list_families(100)
    assert family.groups == {"products"}
    assert np.isfinite(features.evaluate_functions(family.functions, np.arange(ROW_COUNT))).all()
