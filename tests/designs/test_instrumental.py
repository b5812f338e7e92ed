"""A design that supplies only tasks and scores gets subgroups, clusters, repeats and joint intervals."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from analyses.queries import query_balance, query_effects
from designs.instrumental import Instrumental
from doubleml import DoubleMLData, DoubleMLIIVM
from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor, PSProcessorConfig
from pytest import approx
from scipy import stats
from scipy.special import expit

from fiddle_ate import InputError
from fiddle_ate.api import fit_design
from fiddle_ate.options.fitting import ColumnOptions, LearnerConfig, ReadOptions

ROW_COUNT = 2000
CLUSTER_COUNT = 100
TRUE_EFFECT = 2


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, confounder, noise = rng.standard_normal((3, ROW_COUNT))
    instrument = (rng.random(ROW_COUNT) < expit(x / 2)).astype(int)
    treatment = (2 * instrument + x / 2 + confounder > 1).astype(int)
    columns = {"x": x, "z": instrument, "d": treatment, "y": TRUE_EFFECT * treatment + x + confounder + noise}
    return pl.DataFrame(
        columns | {"g": rng.choice(["a", "b"], ROW_COUNT), "site": np.arange(ROW_COUNT) % CLUSTER_COUNT}
    )


def fit_instrumental(data, repeats=1, **roles):
    return fit_design(
        Instrumental(),
        data,
        {"outcome": "y", "treatment": "d", "instrument": "z", "keep": "g", **roles},
        columns=ColumnOptions(covariates=["x"]),
        reading=ReadOptions(),
        learner=LearnerConfig(folds=3, repeats=repeats),
    )


@pytest.fixture(scope="module")
def fit(data):
    return fit_instrumental(data)


def fit_doubleml(data, fit, rows=slice(None), cluster=None):
    """Fit `DoubleMLIIVM` on `rows`, given the predictions of `fit`."""
    means = {name: task.mean[rows] for name, task in fit.state.nuisances.predictions.items()}
    predictions = {"ml_m": means["instrument"][:, [1]]}
    for level in (0, 1):
        predictions[f"ml_g{level}"] = means["outcome:0"][:, [level]]
        predictions[f"ml_r{level}"] = means["treatment"][:, [level]]
    x, y, d, z = (data[name].to_numpy()[rows] for name in "xydz")
    model = DoubleMLIIVM(
        DoubleMLData.from_arrays(x, y, d, z, cluster_vars=cluster),
        DMLDummyRegressor(),
        DMLDummyClassifier(),
        DMLDummyClassifier(),
        ps_processor_config=PSProcessorConfig(clipping_threshold=1e-12),
    )
    return model.fit(external_predictions={"d": predictions})


def test_late_matches_doubleml(data, fit):
    (effect,) = fit.effects()
    expected = fit_doubleml(data, fit)
    assert (effect.estimate, effect.std_error) == approx((expected.coef[0], expected.se[0]), rel=1e-9)
    assert effect.estimate == approx(TRUE_EFFECT, abs=3 * effect.std_error)
    assert (effect.population, effect.contrast) == ("compliers", "1 vs 0")


def test_late_by_group_matches_doubleml(data, fit):
    effects = fit.effects(by="g")
    assert [effect.group for effect in effects] == ["a", "b"]
    for effect in effects:
        expected = fit_doubleml(data, fit, (data["g"] == effect.group).to_numpy())
        assert (effect.estimate, effect.std_error) == approx((expected.coef[0], expected.se[0]), rel=1e-9)


def test_late_joint_intervals_match_sidak(fit):
    for effect in fit.effects(by="g", joint=True):
        tail = 2 * stats.t.sf((effect.conf_high - effect.estimate) / effect.std_error, effect.df)
        assert tail == approx(1 - 0.95**0.5, rel=0.07)


def test_late_with_clusters_and_repeats_matches_doubleml(data):
    fit = fit_instrumental(data, repeats=2, cluster="site")
    (effect,) = fit.effects()
    state = fit.state
    (pooled,) = query_effects(replace(state, nuisances=replace(state.nuisances, splits=())), "late")
    expected = fit_doubleml(data, fit, cluster=data["site"].to_numpy())
    correction = np.sqrt(CLUSTER_COUNT / (CLUSTER_COUNT - 1))
    assert (pooled.estimate, pooled.std_error) == approx((expected.coef[0], expected.se[0] * correction))
    assert (effect.estimate, effect.n_clusters) == (pooled.estimate, CLUSTER_COUNT)
    assert effect.std_error > pooled.std_error


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"estimand": "att"}, "invalid_choice"),
        ({"scale": "ratio"}, "invalid_choice"),
        ({"interval": "sample"}, "invalid_choice"),
        ({"trim": 0.1}, "option_not_in_design"),
    ],
)
def test_design_rejects_unsupported_option(fit, options, code):
    with pytest.raises(InputError) as error:
        query_effects(fit.state, **{"estimand": "late"} | options)
    assert error.value.code == code


def test_design_rejects_unsupported_analysis(fit):
    with pytest.raises(InputError, match="does not support balance"):
        query_balance(fit.state, "late")
