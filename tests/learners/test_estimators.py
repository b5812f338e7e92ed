import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fiddle_ate import DiversifiedProjection, FASTClassifier, FASTRegressor, InputError
from fiddle_ate.datasets import factor_study

TRAIN = slice(1000)
TEST = slice(1000, None)
SAMPLING_WEIGHTS_REASON = (
    "Weights are sampling weights: a row of weight 2 is not equivalent to two rows, and batches differ."
)
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": SAMPLING_WEIGHTS_REASON,
    "check_sample_weight_equivalence_on_sparse_data": SAMPLING_WEIGHTS_REASON,
}


@parametrize_with_checks(
    [FASTRegressor(steps=200), FASTClassifier(steps=200)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def data():
    """Return x, y and its mean, which depends on two factors and on the columns 3, 70 and 150."""
    rng = np.random.default_rng(0)
    f = rng.uniform(-1, 1, (2000, 2))
    u = rng.uniform(-1, 1, (2000, 300))
    mean = 2 * f[:, 0] * f[:, 1] + f[:, 0] + u[:, 3] - np.sin(2 * u[:, 70]) + 2 * u[:, 150] ** 2
    return f @ rng.uniform(-2, 2, (2, 300)) + u, mean + rng.normal(0, 0.3, 2000), mean


def fit_and_score(data, **settings):
    x, y, mean = data
    model = FASTRegressor(**settings).fit(x[TRAIN], y[TRAIN])
    return model, model.score(x[TEST], mean[TEST])


@pytest.mark.parametrize("settings", [{}, {"hidden": (24, 16, 24, 8)}, {"hidden": [80]}, {"bend": 0}])
def test_regressor_selects_true_columns_with_exact_zeros(data, settings):
    model, score = fit_and_score(data, **settings)
    assert score > 0.9
    assert model.n_factors_ == 2
    assert {3, 70, 150} <= set(model.selected_) and len(model.selected_) <= 6
    assert len(model.selection_matrix_) == 300
    np.testing.assert_array_equal(np.flatnonzero(model.selection_matrix_.any(1)), model.selected_)


def test_large_penalty_empties_selection_matrix(data):
    assert fit_and_score(data, penalty=1e6, tau=2)[0].selected_.size == 0


def test_factors_only_network_explains_factor_variance(data):
    model, score = fit_and_score(data, columns="none")
    assert model.selected_.size == 0
    assert score == pytest.approx(0.38, abs=0.07)  # the factor part's share of the variance


def test_plain_network_uses_all_columns_with_lower_accuracy(data):
    model, score = fit_and_score(data, columns="all", n_factors=0)
    assert (model.n_factors_, len(model.selected_)) == (0, 300)
    assert 0.2 < score < 0.8


def test_sparse_only_network_selects_product_in_sparse_input():
    rng = np.random.default_rng(1)
    x = (rng.random((2000, 200)) < 0.2) * rng.uniform(1, 2, (2000, 200))
    mean = x[:, 5] * x[:, 9] + x[:, 20]
    model, score = fit_and_score((sparse.csr_array(x), mean + rng.normal(0, 0.2, 2000), mean), n_factors=0)
    assert score > 0.95
    assert {5, 9, 20} <= set(model.selected_) and len(model.selected_) <= 6
    np.testing.assert_allclose(model.predict(sparse.csc_array(x)), model.predict(x), atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"columns": "none"}, {"columns": "all"}])
def test_regressor_predicts_mean_for_constant_columns(settings):
    y = np.random.default_rng(0).normal(7, 1, 100)
    model = FASTRegressor(**settings).fit(np.ones((100, 3)), y)
    assert model.predict(np.zeros((1, 3))) == pytest.approx(y.mean(), abs=0.05)


def test_regressor_is_scale_invariant(data):
    x, y, mean = data
    assert fit_and_score((x * np.logspace(-3, 3, 300) + 1e6, 1e9 * y - 5, 1e9 * mean - 5))[1] > 0.9


def test_fitted_projection_is_preserved_by_clone(data):
    x, y, mean = data
    fitted = DiversifiedProjection().fit(x[TEST])
    model = clone(make_pipeline(FASTRegressor(projection=fitted))).fit(x[:150], y[:150])[0]
    assert model.projection is fitted
    # A projection on one column alone shows that it is the given weights that count.
    column = DiversifiedProjection(weights=np.eye(300)[:, [7]]).fit(x[TEST])
    model = clone(FASTRegressor(projection=column, columns="none")).fit(x[TRAIN], x[TRAIN, 7])
    assert model.score(x[TEST], x[TEST, 7]) > 0.99
    assert fit_and_score((x, y, mean), projection=fitted)[1] > 0.9


def test_unfitted_projection_is_cloned(data):
    projection = DiversifiedProjection(5)
    assert fit_and_score(data, projection=projection, steps=10)[0].n_factors_ == 5
    assert not hasattr(projection, "weights_")


def test_regressor_rejects_projection_of_other_columns(data):
    x = pd.DataFrame(data[0][:100, :20]).add_prefix("x")
    y = data[1][:100]
    for other in (x.iloc[:, :10], x.iloc[:, ::-1]):
        with pytest.raises(InputError, match="same columns"):
            FASTRegressor(projection=DiversifiedProjection(1).fit(other)).fit(x, y)


def test_regressor_ignores_zero_weight_rows(data):
    x, y, _ = data
    corrupted = np.r_[y[:300], 1e6 * y[300:400]]
    weight = np.arange(400) < 300
    expected = FASTRegressor().fit(x[:300], y[:300]).predict(x)
    np.testing.assert_array_equal(FASTRegressor().fit(x[:400], corrupted, weight).predict(x), expected)


def test_estimators_fit_weighted_mean():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 4))
    y = np.arange(2000) % 2
    assert FASTRegressor().fit(x, y, 1 + 2 * y).predict(x).mean() == pytest.approx(0.75, abs=0.02)
    assert FASTClassifier().fit(x, y, 1 + 2 * y).predict_proba(x)[:, 1].mean() == pytest.approx(
        0.75, abs=0.02
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_classifier_recovers_probabilities(classes):
    rng = np.random.default_rng(classes)
    x = rng.standard_normal((3000, 150))
    truth = softmax(1.5 * np.c_[x[:, 0], x[:, 1] ** 2 - 1, x[:, 2], -x[:, 0]][:, :classes], axis=1)
    labels = np.array(list("abcd"))[(rng.random((3000, 1)) > truth.cumsum(1)[:, :-1]).sum(1)]
    model = FASTClassifier().fit(x[:2000], labels[:2000])
    assert r2_score(truth[2000:], model.predict_proba(x[2000:])) > 0.9
    assert set(range(min(classes, 3))) <= set(model.selected_) and len(model.selected_) <= 8


def test_regressor_is_thread_invariant_and_picklable(data):
    serial_model, parallel_model = (fit_and_score(data, n_jobs=n_jobs, steps=100)[0] for n_jobs in (1, 3))
    np.testing.assert_array_equal(
        serial_model.predict(data[0]), pickle.loads(pickle.dumps(parallel_model)).predict(data[0])
    )


def test_grid_search_prefers_column_selection(data):
    pipeline = make_pipeline(StandardScaler(), FASTRegressor(steps=300))
    search = GridSearchCV(pipeline, {"fastregressor__columns": ["none", "select"]}, cv=2).fit(*data[:2])
    assert search.best_params_ == {"fastregressor__columns": "select"}


@pytest.mark.parametrize(
    "settings",
    [
        {"columns": "some"},
        {"hidden": 32},
        {"hidden": (8, 0)},
        {"tau": 0},
        {"penalty": -1},
        {"steps": 0},
        {"learning_rate": "fast"},
        {"batch_size": 0.5},
        {"n_factors": 1.5},
        {"projection": np.eye(4)},
    ],
    ids=str,
)
def test_regressor_rejects_invalid_parameter(settings):
    with pytest.raises(InputError, match=f"^`?{next(iter(settings))}`? is"):
        FASTRegressor(**settings).fit(np.eye(4), np.arange(4))


@pytest.fixture(scope="module")
def study():
    """Its unadjusted difference is 1.5 above the oracle's estimate."""
    return factor_study(2000, 400)


def test_estimators_work_in_doubleml(study):
    from doubleml import DoubleMLData, DoubleMLIRM

    data = DoubleMLData.from_arrays(study.x, study.outcome, study.treatment)
    model = DoubleMLIRM(data, FASTRegressor(), FASTClassifier(), draw_sample_splitting=False)
    rows = np.arange(2000)
    model.set_sample_splitting([(rows[rows % 3 != fold], rows[fold::3]) for fold in range(3)])
    assert model.fit().coef[0] == pytest.approx(study.oracle, abs=0.15)


def test_estimators_work_in_econml(study):
    from econml.dml import LinearDML
    from econml.dr import LinearDRLearner

    y = study.outcome
    treatment = study.treatment
    x = study.x
    robust = LinearDRLearner(
        model_regression=FASTRegressor(), model_propensity=FASTClassifier(), random_state=0
    )
    partial = LinearDML(
        model_y=FASTRegressor(), model_t=FASTClassifier(), discrete_treatment=True, random_state=0
    )
    for model in (robust, partial):
        assert model.fit(y, treatment, W=x).ate() == pytest.approx(study.oracle, abs=0.25)
