"""Diversified projection against an exact SVD and scikit-learn's conventions."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import zscore
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from fiddle_ate import DiversifiedProjection, InputError


class FactorSample(NamedTuple):
    x: np.ndarray
    factors: np.ndarray


def simulate_factor_model(n, p, r, seed=0):
    """Return x and its `r` factors, whose strengths differ so that each component is well defined."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, r))
    x = factors * np.linspace(2, 1, r) @ rng.standard_normal((r, p)) + rng.standard_normal((n, p))
    return FactorSample(x, factors)


@pytest.mark.parametrize("shape", [(400, 60), (80, 500)])
@pytest.mark.parametrize("standardize", [True, False])
def test_projection_matches_exact_svd(shape, standardize):
    x = simulate_factor_model(*shape, 3).x * np.linspace(1, 3, shape[1]) + 1e7
    z = zscore(x) if standardize else x - x.mean(0)
    _, singular_values, vectors = np.linalg.svd(z, full_matrices=False)
    expected_weights = vectors[:3].T * singular_values[:3] / len(z) ** 0.5
    fitted = DiversifiedProjection(3, standardize=standardize).fit(x)
    expected_weights *= np.sign((expected_weights * fitted.weights_).sum(0))
    np.testing.assert_allclose(fitted.weights_, expected_weights, atol=1e-3 * np.abs(expected_weights).max())
    factors = z @ expected_weights / shape[1]
    np.testing.assert_allclose(fitted.transform(x), factors, atol=1e-3 * np.abs(factors).max())


@pytest.mark.parametrize("r", [0, 1, 4, 25])
@pytest.mark.parametrize("seed", [0, 1])
def test_projection_does_not_underestimate_factor_count(r, seed):
    x = simulate_factor_model(600, 400, r, seed).x
    fitted = DiversifiedProjection().fit(x)
    assert r <= fitted.n_factors_ <= 1.25 * r
    assert fitted.transform(x).shape == (600, fitted.n_factors_)


def test_projection_limits_factor_count_to_rank():
    x = simulate_factor_model(100, 6, 2).x
    counts = [DiversifiedProjection(r).fit(np.c_[x, x, np.ones(100)]).n_factors_ for r in (0, 5, 50)]
    assert counts == [0, 5, 6]


def test_projection_from_small_sample_recovers_factors():
    x, factors = simulate_factor_model(1000, 800, 4)
    transformed = DiversifiedProjection(8).fit(x[:50]).transform(x[50:])
    assert LinearRegression().fit(transformed, factors[50:]).score(transformed, factors[50:]) > 0.99


def test_projection_uses_given_weights():
    x = simulate_factor_model(50, 20, 2).x
    weights = np.random.default_rng(1).choice([-1.0, 1.0], (20, 3))
    transformed = DiversifiedProjection(weights=weights).fit_transform(x)
    np.testing.assert_allclose(transformed, zscore(x) @ weights / 20, atol=1e-5)


def test_frozen_projection_is_not_refitted_in_cloned_pipeline():
    x, factors = simulate_factor_model(200, 40, 2)
    fitted = DiversifiedProjection().fit(x[:100])
    pipeline = clone(make_pipeline(FrozenEstimator(fitted), LinearRegression())).fit(x[100:], factors[100:])
    np.testing.assert_array_equal(pipeline[0].transform(x), fitted.transform(x))


@pytest.mark.parametrize("sparse_type", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_projection_of_sparse_input_matches_dense(sparse_type):
    x = np.maximum(simulate_factor_model(200, 50, 2).x - 2, 0)
    expected = DiversifiedProjection(2).fit_transform(x)
    np.testing.assert_allclose(DiversifiedProjection(2).fit_transform(sparse_type(x)), expected, atol=1e-3)


def test_projection_is_independent_of_thread_count():
    x = simulate_factor_model(1000, 300, 3).x
    np.testing.assert_array_equal(*(DiversifiedProjection(n_jobs=k).fit_transform(x) for k in (1, 3)))


def test_projection_names_output_columns():
    x = pd.DataFrame(simulate_factor_model(100, 30, 2).x).add_prefix("x")
    transformed = DiversifiedProjection().set_output(transform="pandas").fit_transform(x)
    assert list(transformed) == ["diversifiedprojection0", "diversifiedprojection1"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_factors": -1}, "`n_factors` is -1"),
        ({"n_factors": "many"}, "'auto'"),
        ({"weights": np.ones((3, 2))}, "3 rows"),
    ],
)
def test_projection_rejects_invalid_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        DiversifiedProjection(**parameters).fit(simulate_factor_model(30, 8, 1).x)


@parametrize_with_checks([DiversifiedProjection(), DiversifiedProjection(2)])
def test_projection_passes_sklearn_checks(estimator, check):
    check(estimator)
