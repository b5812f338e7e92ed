import numpy as np
import pandas as pd
import pytest
from analyses.doubleml_reference import fit_doubleml
from analyses.queries import (
    query_effect_curve,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx
from scipy.interpolate import CubicSpline

from fiddle_ate import InputError
from fiddle_ate.analyses.heterogeneity.curve import evaluate_natural_spline
from fiddle_ate.inference.intervals import JOINT_DRAW_COUNT


@pytest.fixture(autouse=True)
def reduce_joint_draws():
    with JOINT_DRAW_COUNT.set(5000):
        yield


def simulate_with_effect(effect, seed, n=1000):
    """Simulate a study whose outcome models do not include `effect`."""
    study = simulate_known_study(seed, n)
    x = study["x"][:, 0]
    return study | {"y": study["y"] + study["arm"] * (effect(x) - 1 - x / 2)}


def test_spline_basis_matches_scipy():
    knots = 1e9 + np.array([0, 1, 1.5, 7, 10])
    x = 1e9 + np.linspace(0, 10, 33)
    assert evaluate_natural_spline(x, knots) == approx(
        CubicSpline(knots, np.eye(5), bc_type="natural")(x), abs=1e-9
    )
    assert np.diff(evaluate_natural_spline(x + 10, knots), 2, axis=0) == approx(0, abs=1e-9)


def test_effect_curve_with_one_df_matches_doubleml():
    study = simulate_known_study()
    study["x"] = study["x"].round(1).clip(-1.4, 1.4)  # both arms reach both ends
    (curve,) = query_effect_curve(build_fit_state(**study, learner="published"), "x0", df=1)
    intercept, slope = (
        fit_doubleml(study).cate(pd.DataFrame({"one": 1.0, "x": study["x"][:, 0]})).summary["coef"]
    )
    assert curve.estimate == approx(intercept + slope * curve.x)


def test_effect_curve_band_has_simultaneous_coverage():
    def effect(x):
        return np.sin(1.5 * x)

    curves = [
        query_effect_curve(build_fit_state(**simulate_with_effect(effect, seed)), "x0")[0]
        for seed in range(100)
    ]
    band = [((c.band_low < effect(c.x)) & (effect(c.x) < c.band_high)).all() for c in curves]
    points = np.array([(c.conf_low < effect(c.x)) & (effect(c.x) < c.conf_high) for c in curves])
    assert np.mean(band) >= 0.87  # a coverage of 95% fails with probability 0.0005
    # The band of a spline with 5 or 6 coefficients is narrower than Scheffé's, which is 1.7 times pointwise.
    assert np.median([(c.band_high - c.band_low) / (c.conf_high - c.conf_low) for c in curves]) < 1.6
    assert points.mean() == approx(0.95, abs=0.03)
    assert points.all(1).mean() < 0.85
    assert max(curve.p_value for curve in curves) < 0.01


def test_effect_curve_test_has_nominal_size():
    curves = [
        query_effect_curve(build_fit_state(**simulate_with_effect(np.ones_like, seed, 400)), "x0")[0]
        for seed in range(60)
    ]
    assert sum(curve.p_value < 0.05 for curve in curves) <= 9  # a size of 5% fails with probability 0.0007


def test_effect_curve_excludes_missing_and_unsupported_values():
    study = simulate_known_study()
    age = study["x"][:, 0] + 10 * ((study["arm"] == 1) & (np.arange(1000) > 850))
    age[:50] = np.nan
    (curve,) = query_effect_curve(build_fit_state(**study, keep={"age": age}), "age")
    assert (curve.missing, curve.rows + curve.outside) == (50, 950)
    assert curve.outside >= (age > 5).sum()
    assert curve.x.max() < 1.7


def test_effect_curve_evaluates_count_at_distinct_values():
    study = simulate_known_study(n=3000, arm_count=3)
    curves = query_effect_curve(
        build_fit_state(**study, keep={"visits": np.arange(3000) % 4}), "visits", estimand="att"
    )
    assert [(curve.contrast, curve.x.tolist()) for curve in curves] == [
        (f"{k} vs 0", [0, 1, 2, 3]) for k in (1, 2)
    ]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("site", {}, "by='site'"),
        ("apart", {}, "too few values"),
        ("*", {}, "exactly one"),
        ("x0", {"df": 0}, "`df` is 0"),
    ],
)
def test_effect_curve_rejects_invalid_covariate_or_df(name, options, message):
    study = simulate_known_study()
    keep = {"site": np.resize(["a", "b", "c"], 1000), "apart": study["x"][:, 0] + 9 * study["arm"]}
    with pytest.raises(InputError, match=message):
        query_effect_curve(build_fit_state(**study, keep=keep), name, **options)
