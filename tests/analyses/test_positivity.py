"""The positivity check."""

import pickle

import numpy as np
import pytest
from analyses.queries import (
    query_effects,
    query_means,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx
from scipy.special import expit

from fiddle_ate.errors import OverlapError


def simulate_data(compute_propensity, n=2000, seed=0):
    """x is uniform on (-1, 1), and the effect is 1 + x."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    arm = (rng.random(n) < compute_propensity(x)).astype(int)
    outcomes = np.column_stack([x, 1 + 2 * x])
    y = outcomes[np.arange(n), arm] + 0.3 * rng.standard_normal(n)
    return {
        "arm": arm,
        "y": y,
        "propensity": compute_propensity(x).clip(1e-4, 1 - 1e-4),
        "means": outcomes,
        "x": x,
    }


def build_step_propensity(cut):
    return lambda x: np.where(x > cut, 1, 0.5)


def test_overlap_error_lists_supported_estimands():
    state = build_fit_state(**simulate_data(build_step_propensity(0.5)))
    with pytest.raises(OverlapError, match=r"ATE: about 2\d%.*t = 0.*'atc'.*trim='auto'") as error_info:
        query_effects(state)
    assert pickle.loads(pickle.dumps(error_info.value)).supported == ("atc", "overlap")
    for run_query in (lambda: query_effects(state, "att"), lambda: query_means(state)):
        with pytest.raises(OverlapError):
            run_query()
    for options in ({"estimand": "atc"}, {"estimand": "overlap"}, {"trim": "auto"}, {"trim": 0.05}):
        (effect,) = query_effects(state, **options)
        assert effect.estimate == approx(0.75, abs=0.06) and not effect.extrapolated


def test_overlap_error_names_violating_and_supported_arms():
    arguments = simulate_known_study(n=3000, arm_count=4)
    is_ineligible = arguments["x"][:, 0] < -0.5
    arguments["arm"][is_ineligible & (arguments["arm"] == 2)] = 0
    arguments["propensity"][is_ineligible, 2] = 1e-4
    state = build_fit_state(**arguments)
    with pytest.raises(OverlapError, match=r"rows with t = 2\. .*arms=\['1', '3'\]") as error_info:
        query_effects(state, pairs=True)
    assert len(query_effects(state, pairs=True, arms=error_info.value.arms)) == 3


def test_extrapolated_effect_is_flagged():
    (effect,) = query_effects(build_fit_state(**simulate_data(build_step_propensity(0.5))), extrapolate=True)
    assert effect.extrapolated and effect.share_without_overlap == approx(0.25, abs=0.03)


def test_positivity_rejects_complete_separation():
    with pytest.raises(OverlapError, match="No other estimand") as error_info:
        query_effects(build_fit_state(**simulate_data(lambda x: 1.0 * (x > 0))), "overlap")
    assert error_info.value.supported == ()


def test_positivity_accepts_rare_treatment():
    for seed in range(20):
        rare = simulate_data(lambda x: expit(x - 6), n=20_000, seed=seed) | {"x": None}
        assert not query_effects(build_fit_state(**rare))[0].extrapolated


def test_positivity_uses_sampling_weights():
    arguments = simulate_data(build_step_propensity(0.9))
    assert query_effects(build_fit_state(**arguments))[0].share_without_overlap == approx(0.05, abs=0.02)
    with pytest.raises(OverlapError):
        query_effects(build_fit_state(**arguments, weights=1 + 9.0 * (arguments["x"] > 0.9)))


def test_positivity_rejects_subgroup_inside_small_violation():
    arguments = simulate_data(build_step_propensity(0.9))
    state = build_fit_state(**arguments, keep={"high": arguments["x"] > 0.85})
    with pytest.raises(OverlapError, match=r"group high = 1.*`groups`"):
        query_effects(state, by="high")
    assert len(query_effects(state, by="high", groups="0")) == 1


def test_positivity_detects_violation_in_one_subgroup():
    arguments = simulate_data(lambda x: 0.5 + x / 5)
    group = np.arange(2000) < 600
    arguments["arm"][group & (arguments["x"] > 0.3)] = 1
    state = build_fit_state(**arguments, keep={"g": group})
    assert query_effects(state)[0].share_without_overlap == 0
    with pytest.raises(OverlapError, match="group g = 1: about 3"):
        query_effects(state, by="g")


def test_positivity_rejects_empty_arm_despite_extrapolate():
    arguments = simulate_data(build_step_propensity(0.9))
    with pytest.raises(OverlapError, match=r"Too few rows have t = 0.*high = 1: 0"):
        query_effects(
            build_fit_state(**arguments, keep={"high": arguments["x"] > 0.9}), by="high", extrapolate=True
        )


def test_positivity_requires_observed_outcomes():
    arguments = simulate_data(build_step_propensity(1))
    arguments["y"][arguments["x"] > 0.4] = np.nan
    observed = np.where(arguments["x"] > 0.4, 0.01, 0.99).repeat(2)
    with pytest.raises(OverlapError, match="an observed y"):
        query_effects(build_fit_state(**arguments, observed=observed))


def test_positivity_accounts_for_cluster_assignment():
    cluster = np.arange(2000) // 100
    arm = np.where(cluster < 4, 1, cluster % 2)
    arguments = simulate_data(build_step_propensity(1)) | {"arm": arm, "propensity": 0.6 - cluster / 1000}
    assert query_effects(build_fit_state(**arguments, cluster=cluster))[0].share_without_overlap == 0
    with pytest.raises(OverlapError):
        query_effects(build_fit_state(**arguments))
