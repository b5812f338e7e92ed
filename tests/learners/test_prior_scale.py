import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from fiddle_ate import FASTRegressor
from fiddle_ate.learners.fastnn import estimators, prior_scale
from fiddle_ate.selection.target import GAUSSIAN_FAMILY, Target
from fiddle_ate.selection.terms import BasisFunction, build_linear_terms


def test_term_selection_and_validation_error_match_weighted_least_squares():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((4, 6000), np.float32)
    values[3] = values[0]  # collinear, so it uses no degree of freedom
    response = values[0] + 0.5 * values[1] * values[2] + rng.standard_normal(6000, np.float32)
    weight = np.tile(np.float32([0.5, 1.5]), 3000)
    target = Target(GAUSSIAN_FAMILY, response, weight, np.zeros(6000, np.intp))
    products = [(BasisFunction(0), BasisFunction(1)), (BasisFunction(1), BasisFunction(2))]
    terms = [(), *build_linear_terms(np.arange(4)), *products]
    training_rows, validation_rows = np.split(np.arange(6000), [5000])
    training_gram = prior_scale.compute_gram(values, target, terms, training_rows)
    validation_gram = prior_scale.compute_gram(values, target, terms, validation_rows)
    selection = prior_scale.select_significant_terms(training_gram, 5, 5000)

    def compute_squared_errors(x):
        model = LinearRegression().fit(x[training_rows], response[training_rows], weight[training_rows])
        return weight * (response - model.predict(x)) ** 2

    x = values[:3].T.astype(float)
    linear_errors = compute_squared_errors(x)
    errors = compute_squared_errors(np.c_[x, x[:, 1] * x[:, 2]])
    expected_variance = linear_errors[training_rows].sum() / 4996 - errors[training_rows].sum() / 4995
    assert selection.term_indices == [0, 1, 2, 3, 6]
    assert selection.nonlinear_variance == pytest.approx(expected_variance, rel=1e-5)
    assert prior_scale.compute_validation_error(
        training_gram, validation_gram, selection.term_indices
    ) == pytest.approx(errors[validation_rows].sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("compute_mean", "expected_precision"),
    [
        pytest.param(lambda x: 5 * x[:, 0], 8, id="linear"),
        pytest.param(lambda x: 3 * x[:, 0], 3.5, id="10% noise"),
        pytest.param(lambda x: 14 * x[:, 0] + 2 * x[:, 1] * x[:, 2], 4, id="2% nonlinear"),
        pytest.param(lambda x: 2 * x[:, 0] + 2 * x[:, 1] * x[:, 2], 1, id="product"),
        pytest.param(lambda x: 10 * np.tanh(x.sum(1) / 6), 1, id="single index that the terms miss"),
    ],
)
def test_hidden_precision_follows_nonlinear_variance(monkeypatch, compute_mean, expected_precision):
    precisions = []

    def record_precision(*arguments):
        precisions.append(prior_scale.choose_hidden_precision(*arguments))
        return precisions[-1]

    monkeypatch.setattr(estimators, "choose_hidden_precision", record_precision)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((1500, 20))
        FASTRegressor().fit(x, compute_mean(x) + rng.standard_normal(1500))
    assert np.median(precisions) == pytest.approx(expected_precision, rel=0.15)


def test_regressor_approaches_least_squares_on_true_inputs_of_linear_factor_model():
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        factors = rng.uniform(-1, 1, (2000, 4))
        idiosyncratic = rng.uniform(-1, 1, (2000, 100))
        loadings = rng.uniform(-1.7, 1.7, (4, 100))
        x = factors @ loadings + idiosyncratic
        mean = factors.sum(1) + idiosyncratic[:, :5].sum(1)
        y = mean[:1000] + rng.normal(0, 0.3, 1000)
        predictions = [
            model.fit(inputs[:1000], y).predict(inputs[1000:])
            for model, inputs in [(FASTRegressor(), x), (LinearRegression(), np.c_[x @ loadings.T, x[:, :5]])]
        ]
        errors.append(np.mean(np.square(predictions - mean[1000:]), axis=1))
    network_error, least_squares_error = np.mean(errors, axis=0)
    assert network_error < 1.3 * least_squares_error
