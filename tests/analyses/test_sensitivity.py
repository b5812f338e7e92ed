from dataclasses import astuple

import numpy as np
import pytest
from analyses.doubleml_reference import build_external_predictions, fit_doubleml
from analyses.queries import (
    build_last_contrast,
    query_effects,
    query_sensitivity,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx
from scipy.special import expit

from fiddle_ate import InputError
from fiddle_ate.analyses.sensitivity.benchmark import Omission, compare_fits
from fiddle_ate.analyses.sensitivity.bias import BiasModel
from fiddle_ate.analyses.sensitivity.evalue import compute_e_value, compute_e_values
from fiddle_ate.inference.estimate import summarize_estimate

ESTIMANDS = ["ate", "att", "atc", "overlap"]


@pytest.mark.parametrize(("estimand", "score", "tolerance"), [("ate", "ATE", 1e-9), ("att", "ATTE", 0.01)])
def test_bounds_and_robustness_values_match_doubleml(estimand, score, tolerance):
    study = simulate_known_study()
    expected = (
        fit_doubleml(study, score).sensitivity_analysis(cf_y=0.1, cf_d=0.05, rho=0.8).sensitivity_params
    )
    (actual,) = query_sensitivity(
        build_fit_state(**study, learner="published"), estimand, cf_y=0.1, cf_d=0.05, rho=0.8
    ).bounds
    assert (actual.lower, actual.upper) == approx(
        (expected["theta"]["lower"][0], expected["theta"]["upper"][0])
    )
    assert actual.robustness_value == approx(expected["rv"][0], abs=1e-4)
    # DoubleML swaps the two errors, and for the ATT it takes the share of treated rows as known.
    swapped = expected["se"]["upper"][0], expected["se"]["lower"][0]
    assert (actual.lower_std_error, actual.upper_std_error) == approx(swapped, rel=tolerance)
    assert actual.robustness_value_ci == approx(expected["rva"][0], abs=0.01)


def test_benchmark_matches_doubleml():
    study = simulate_known_study()
    study["x"] = np.hstack([study["x"], study["x"] ** 2])
    short = study | {"means": 0.7 * study["means"], "propensity": 0.25 + study["propensity"] / 2}
    expected = fit_doubleml(study).sensitivity_benchmark(
        ["X2"], fit_args={"external_predictions": build_external_predictions(short)}
    )
    long, short = (
        build_last_contrast(build_fit_state(**item, learner="published")) for item in (study, short)
    )
    actual = compare_fits(
        Omission("x1", np.array([1]), ()),
        long,
        short,
        BiasModel.from_effect(long, summarize_estimate(long.estimate_difference()), 0.95),
        1,
    )
    assert min(actual.cf_y, actual.cf_d) > 0.01
    assert [actual.cf_y, actual.cf_d, actual.rho, actual.shift] == approx(
        expected.loc["d", ["cf_y", "cf_d", "rho", "delta_theta"]].tolist()
    )


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_bound_std_errors_match_jackknife(estimand):
    study = simulate_known_study(n=1200, arm_count=3, missing=True)
    blocks = np.arange(1200) % 40
    study["weights"] = np.random.default_rng(1).uniform(0.5, 2, 1200)

    def compute_bounds(rows, **roles):
        fit = build_fit_state(**{name: values[rows] for name, values in study.items()} | {"x": None}, **roles)
        return query_sensitivity(fit, estimand, cf_y=0.8, cf_d=0.6, extrapolate=True).bounds[1]

    actual = compute_bounds(slice(None), cluster=blocks)
    ends = [(item.lower, item.upper) for item in (compute_bounds(blocks != block) for block in range(40))]
    assert (actual.lower_std_error, actual.upper_std_error) == approx(
        np.std(ends, axis=0) * 39**0.5, rel=0.08
    )


def test_bound_is_attained_by_worst_case_confounder():
    """A binary confounder sets the propensity to 0.3 or 0.7, and shifts the outcome with the weights."""
    rng = np.random.default_rng(0)
    n = 200_000
    e = rng.choice([0.3, 0.7], n)
    arm = rng.random(n) < e
    confounding = np.where(arm, 1 / e - 2, 2 - 1 / (1 - e))
    y = arm - confounding + rng.standard_normal(n)
    cf_y = confounding.var() / (confounding.var() + 1)
    cf_d = 1 - 4 / (1 / 0.3 + 1 / 0.7)
    expected = 1 - np.mean(1 / e - 2 - (2 - 1 / (1 - e)))
    fit = build_fit_state(arm, y, np.full(n, 0.5), np.tile([0.0, 1.0], (n, 1)))
    (result,) = query_sensitivity(fit, cf_y=cf_y, cf_d=cf_d).bounds
    assert result.estimate - expected > 0.7
    assert result.lower == approx(expected, abs=3 * result.lower_std_error)


@pytest.mark.parametrize("null", [0.0, 0.5, 3.0])
def test_robustness_values_move_bound_and_limit_to_null(null):
    fit = build_fit_state(**simulate_known_study())
    sensitivity = query_sensitivity(fit, null=null, rho=0.5)
    (result,) = sensitivity.bounds
    (contour,) = sensitivity.contours
    names = ("lower", "conf_low") if null < 1 else ("upper", "conf_high")
    values = result.robustness_value, result.robustness_value_ci
    for name, value, grid in zip(names, values, (contour.bound, contour.limit), strict=True):
        assert getattr(query_sensitivity(fit, cf_y=value, cf_d=value, rho=0.5).bounds[0], name) == approx(
            null, abs=1e-9
        )
        assert np.interp(value, contour.strengths, grid.diagonal()) == approx(null, abs=0.01)


def test_robustness_value_ci_is_zero_when_interval_covers_null():
    fit = build_fit_state(**simulate_known_study())
    (result,) = query_sensitivity(fit, null=query_effects(fit)[0].estimate - 0.01).bounds
    assert result.robustness_value > result.robustness_value_ci == 0


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_bounds_without_confounding_match_effects(estimand):
    fit = build_fit_state(
        **simulate_known_study(arm_count=3, binary=True, missing=True), cluster=np.arange(1000) % 50
    )
    for result, effect in zip(
        query_sensitivity(fit, estimand, cf_y=0).bounds, query_effects(fit, estimand, level=0.9), strict=True
    ):
        assert (result.contrast, result.lower, result.upper) == (
            effect.contrast,
            effect.estimate,
            effect.estimate,
        )
        assert (result.conf_low, result.conf_high) == approx((effect.conf_low, effect.conf_high))


def test_bounds_with_integer_weights_match_repeated_rows():
    study = simulate_known_study()
    counts = np.random.default_rng(1).integers(1, 4, 1000)
    repeated = {name: np.repeat(values, counts, 0) for name, values in study.items() if values is not None}
    weighted, unweighted_result = (
        query_sensitivity(fit, "att").bounds[0]
        for fit in (build_fit_state(**study, weights=counts), build_fit_state(**repeated))
    )
    assert (weighted.lower, weighted.robustness_value) == approx(
        (unweighted_result.lower, unweighted_result.robustness_value)
    )


def test_robustness_values_are_scale_invariant():
    study = simulate_known_study()
    scaled = study | {"y": 1e6 * study["y"] + 1e9, "means": 1e6 * study["means"] + 1e9}
    first, second = (
        astuple(query_sensitivity(build_fit_state(**item)).bounds[0]) for item in (study, scaled)
    )
    assert second[8:12] == approx(first[8:12], rel=1e-6)


def test_e_values_match_closed_form():
    assert compute_e_value(np.log(2)) == compute_e_value(np.log(0.5)) == approx(2 + 2**0.5)
    assert compute_e_values(*np.log([2, 0.9, 4])).e_value_ci == 1
    fit = build_fit_state(**simulate_known_study(binary=True))
    ratio = query_effects(fit, scale="ratio")[0]
    (result,) = query_sensitivity(fit).bounds
    assert [result.e_value, result.e_value_ci] == approx(
        [r + np.sqrt(r * (r - 1)) for r in (ratio.estimate, ratio.conf_low)]
    )


def test_e_value_of_mean_uses_standardized_difference():
    rng = np.random.default_rng(0)
    arm = rng.integers(0, 2, 50_000)
    fit = build_fit_state(
        arm, 3 * (arm + rng.standard_normal(50_000)), np.full(50_000, 0.5), np.tile([0, 3], (50_000, 1))
    )
    assert query_sensitivity(fit).bounds[0].e_value == approx(compute_e_value(0.91), rel=0.03)


def test_e_value_is_none_for_arm_without_events():
    study = simulate_known_study(binary=True)
    study["y"][study["arm"] == 0] = 0
    (result,) = query_sensitivity(build_fit_state(**study)).bounds
    assert result.e_value is None
    assert result.lower < result.estimate < result.upper


@pytest.mark.parametrize(
    "option", [{"cf_y": 3}, {"cf_d": 1}, {"rho": "high"}, {"null": np.nan}, {"level": 95}], ids=str
)
def test_sensitivity_rejects_invalid_options(option):
    with pytest.raises(InputError, match=f"^`{next(iter(option))}` is"):
        query_sensitivity(build_fit_state(**simulate_known_study()), **option)


def test_sensitivity_rejects_positivity_violation():
    study = simulate_known_study()
    x = study["x"][:, 0]
    fit = build_fit_state(**study | {"arm": x > 0, "propensity": expit(5 * x)})
    with pytest.raises(InputError, match="lacks overlap"):
        query_sensitivity(fit)


@pytest.mark.parametrize(
    "options", [{"pairs": True}, {"reference": "2", "arms": "1"}, {"trim": 0.15}], ids=str
)
def test_bounds_apply_query_options(options):
    fit = build_fit_state(**simulate_known_study(n=2000, arm_count=3, binary=True))
    for result, effect in zip(
        query_sensitivity(fit, **options).bounds, query_effects(fit, **options), strict=True
    ):
        assert (result.contrast, result.estimate) == (effect.contrast, effect.estimate)
        assert result.e_value > 1


def test_trimmed_bounds_match_retained_rows():
    study = simulate_known_study()
    is_retained = study["propensity"].min(1) >= 0.25
    part = build_fit_state(
        **{name: values[is_retained] for name, values in study.items() if values is not None}
    )
    trimmed = query_sensitivity(build_fit_state(**study), trim=0.25).bounds[0]
    expected = query_sensitivity(part).bounds[0]
    assert astuple(trimmed)[2:] == approx(astuple(expected)[2:])
