"""Diagnostics, benchmarks and conditional effects of studies with trained models."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa

ROW_COUNT = 2000


@pytest.fixture(scope="module")
def wide_study():
    """A factor and the idiosyncratic part of g0 each confound, with half the variance of the noise."""
    rng = np.random.default_rng(0)
    factor = rng.standard_normal(ROW_COUNT)
    factual = rng.standard_normal((ROW_COUNT, 250))
    x = 50 + 10 * (np.outer(factor, rng.uniform(0.7, 1.3, 250)) + factual)
    t = rng.random(ROW_COUNT) < expit(0.6 * factor + 0.6 * factual[:, 0])
    effect = 1 + factual[:, 1]
    y = 0.5**0.5 * (factor + factual[:, 0]) + t * effect + rng.standard_normal(ROW_COUNT)
    data = pl.DataFrame(x, schema=[f"g{j}" for j in range(250)]).with_columns(t=t, y=y)
    return data, fa.estimate(data, "y", "t", "g*"), effect


def test_selection_names_true_predictors_without_findings(wide_study):
    _, fit, _ = wide_study
    always_selected = {(item.role, item.covariate) for item in fit.selected() if item.folds == item.of_folds}
    assert always_selected == {("treatment", "g0"), ("outcome", "g0"), ("outcome", "g1")}
    assert len(fit.findings()) == 0


def test_benchmarks_recover_column_and_factor_strength(wide_study):
    data, fit, _ = wide_study
    column, noise_column, factor = fit.sensitivity(benchmarks=["g0", "g7", "factor 1"], data=data).benchmarks
    for item in (column, factor):
        # The arm that a row received reveals a little of the omitted confounder, which takes 0.5 to 0.46.
        assert item.cf_y == approx(0.46, abs=0.1)
        assert item.cf_d == approx(0.125, abs=0.06)  # E[weight²] is 2 + 2 exp(variance of the log odds / 2)
        assert item.shift == approx(0.39, abs=0.12)
    assert max(noise_column.cf_y, noise_column.cf_d, abs(noise_column.shift)) < 0.02


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [("g0", "Pass the original data"), ("g*", "no covariate at all"), ([["g0", "factor 1"]], "mixes")],
)
def test_benchmarks_reject_invalid_specification(wide_study, benchmark, message):
    with pytest.raises(fa.InputError, match=message):
        wide_study[1].sensitivity(benchmarks=benchmark)


def test_benchmark_requires_original_learners(wide_study):
    data = wide_study[0].select("g0", "g1", "g2", "t", "y")
    pair = (LinearRegression(), LogisticRegression())
    fit = fa.estimate(data, "y", "t", "g*", learner=pair)
    with pytest.raises(fa.InputError, match="Pass that as `learner`"):
        fit.sensitivity(benchmarks="g0", data=data)
    assert fit.sensitivity(benchmarks="g0", data=data, learner=pair).benchmarks[0].shift > 0.1


def test_predict_effect_matches_columns_by_name(wide_study):
    data, fit, effect = wide_study
    predicted = fit.predict_effect(data)
    assert np.sqrt(np.mean((predicted - effect) ** 2)) < 0.25
    assert fit.predict_effect(data.select(data.columns[::-1]).drop("t", "y")[:5]) == approx(
        predicted[:5], abs=1e-4
    )


def test_projection_on_unretained_column_uses_original_units(wide_study):
    data, fit, _ = wide_study
    with pytest.raises(fa.InputError, match="Pass the original data"):
        fit.heterogeneity("g150")
    result = fit.heterogeneity(["g1", "g150"], data=data)
    design = np.column_stack([np.ones(ROW_COUNT), data["g1"], data["g150"]])
    for term, expected in zip(result.projection, np.linalg.lstsq(design, wide_study[2])[0], strict=True):
        assert term.estimate == approx(expected, abs=3 * term.std_error)
    assert result.tests[0].p_value < 1e-6


def test_projection_reloads_levels_and_missing_values(wide_study):
    site = np.resize(["a", "b", "c"], ROW_COUNT)
    row = pl.int_range(pl.len())
    data = wide_study[0].with_columns(site=site, g1=pl.when(row % 10 > 0).then("g1"))[:600]
    unretained, retained_fit = (
        fa.estimate(data, "y", "t", "*", keep=keep, folds=2) for keep in ([], ["site", "g1"])
    )
    terms = list(unretained.heterogeneity(["site", "g1"], data=data).projection)
    assert [term.term for term in terms] == ["intercept", "site=b", "site=c", "g1", "g1 (missing)"]
    assert terms == list(retained_fit.heterogeneity(["site", "g1"]).projection)
