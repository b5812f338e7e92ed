"""The scores of complete-case weighting, with known nuisance functions."""

from dataclasses import replace

import numpy as np
import pytest
from analyses.queries import query_effects
from factories import build_fit_state
from pytest import approx
from scipy.special import expit

from fiddle_ate.analyses.sensitivity.bias import estimate_representer_variance
from fiddle_ate.inference.arms.contrasts import build_contrasts
from fiddle_ate.inference.query import build_query
from fiddle_ate.messages.missing_covariates import arm_has_few_complete_rows
from fiddle_ate.nuisance.completeness import CompletenessModel, MissingCovariates
from fiddle_ate.options.queries import QueryOptions


def simulate_state(seed, row_count, *, wrong_model=None):
    """The effect is 1 + v + w. `v` is missing depending on `w` and the arm, and its rows are mispredicted."""
    rng = np.random.default_rng(seed)
    v = rng.choice([-1.0, 1.0], row_count)
    w = rng.uniform(-1.5, 1.5, row_count)
    propensity = expit(0.8 * v + 0.5 * w)
    arm = (rng.random(row_count) < propensity).astype(int)
    means = np.c_[2 * v, 1 + 3 * v + w]
    y = means[np.arange(row_count), arm] + rng.standard_normal(row_count)
    probability = expit(np.c_[1.5 - 0.8 * w, 0.5 - 0.8 * w])
    is_complete = rng.random(row_count) < probability[np.arange(row_count), arm]
    joint = np.c_[1 - propensity, propensity] * probability
    high, low = expit(0.8 + 0.5 * w), expit(-0.8 + 0.5 * w)
    expected_v = np.where(arm, (high - low) / (high + low), (low - high) / (2 - high - low))
    effects = (1 + expected_v + w)[:, None] * (np.arange(2) - arm[:, None])
    state = build_fit_state(
        arm=arm,
        y=y,
        propensity=np.where(is_complete[:, None], joint / joint.sum(1, keepdims=True), 0.5),
        means=np.where(is_complete[:, None], means, [-1.0, 2.0]),
        keep={"v": np.where(is_complete, v, np.nan), "positive": (w > 0).astype(float)},
    )
    model = CompletenessModel(
        is_complete=is_complete,
        probability=np.full_like(probability, 0.7) if wrong_model == "probability" else probability,
        effects=(0 * effects if wrong_model == "effects" else effects)[:, None],
    )
    record = MissingCovariates(description=arm_has_few_complete_rows(), model=model)
    state = replace(state, nuisances=replace(state.nuisances, missing_covariates=record))
    return state, {"effect": 1 + v + w, "propensity": propensity, "joint": joint, "w": w}


def get_contrast(state, estimand="ate"):
    (contrast,) = build_contrasts(build_query(state, QueryOptions(estimand=estimand), "effects"))
    return contrast


@pytest.mark.parametrize("wrong_model", [None, "probability", "effects"])
def test_score_is_doubly_robust_for_each_population(wrong_model):
    state, truth = simulate_state(0, 100_000, wrong_model=wrong_model)
    populations = {"ate": None, "att": truth["propensity"], "atc": 1 - truth["propensity"]}
    for estimand, weights in populations.items():
        (effect,) = query_effects(state, estimand=estimand)
        assert effect.estimate == approx(np.average(truth["effect"], weights=weights), abs=0.035)


def test_standard_error_matches_sampling_distribution():
    effects = [query_effects(simulate_state(seed, 1000)[0])[0] for seed in range(200)]
    z_scores = np.array([(effect.estimate - 1) / effect.std_error for effect in effects])
    assert abs(z_scores.mean()) < 0.25
    assert z_scores.std() == approx(1, abs=0.15)


def test_treated_mean_in_treated_population_is_mean_of_all_treated_rows():
    state, _ = simulate_state(1, 2000)
    (effect,) = query_effects(state, estimand="att")
    assert effect.arm_mean == approx(state.sample.y[state.sample.arm == 1].mean())


def test_subgroups_of_complete_covariate_keep_their_population():
    state, _ = simulate_state(2, 100_000, wrong_model="effects")
    estimates = [effect.estimate for effect in query_effects(state, by="positive")]
    assert estimates == approx([0.25, 1.75], abs=0.05)


def test_subgroups_of_incomplete_covariate_equal_indicator_method():
    state, _ = simulate_state(3, 4000)
    unweighted_state = replace(state, nuisances=replace(state.nuisances, missing_covariates=None))
    actual, expected = (query_effects(item, by="v") for item in (state, unweighted_state))
    assert [(item.estimate, item.std_error) for item in actual] == [
        approx((item.estimate, item.std_error)) for item in expected
    ]
    assert [item.group for item in actual if item.note and "indicator" in item.note] == ["(missing)"]


def test_representer_variance_has_closed_form():
    state, truth = simulate_state(4, 100_000)
    expected = (1 / truth["joint"]).sum(1).mean()
    assert estimate_representer_variance(get_contrast(state)).value == approx(expected, rel=0.02)


def test_complete_rows_are_weighted_sample_of_all_rows():
    state, truth = simulate_state(5, 100_000)
    contrast = get_contrast(state)
    mask = contrast.rows.complete_mask
    rows = contrast.select_complete_rows().rows
    assert np.average(truth["w"][mask], weights=rows.weights) == approx(0, abs=0.015)
    assert rows.propensity[:, 1] == approx(truth["propensity"][mask], abs=0.01)
