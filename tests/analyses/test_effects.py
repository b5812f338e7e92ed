"""Theoretical properties of average effects, on known nuisance functions."""

from dataclasses import replace

import numpy as np
import pytest
from analyses.queries import (
    query_effects,
    query_means,
    query_rows,
)
from factories import build_fit_state, build_predictions, simulate_known_study
from pytest import approx
from scipy import stats
from scipy.special import expit

from fiddle_ate.data.sample import ExcludedRows
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.estimands import ESTIMANDS, compute_trimming_mask


def build_randomized_state(arm, y, **roles):
    """Return a fit with constant predictions."""
    n = len(arm)
    share = np.mean(arm)
    return build_fit_state(arm, y, np.full(n, share), np.full((n, 2), np.mean(y)), **roles)


def compute_true_effect(study, estimand, arm):
    e = study["propensity"]
    tilt = {"ate": None, "att": e[:, arm], "atc": e[:, 0], "overlap": 1 / (1 / e).sum(1)}[estimand]
    return np.average(study["means"][:, arm] - study["means"][:, 0], weights=tilt)


def assert_covers(covered, level=0.95):
    assert np.mean(covered) == approx(level, abs=3 * np.sqrt(level * (1 - level) / len(covered)))


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
@pytest.mark.parametrize("misspecified", [("means",), ("propensity", "observed"), ("means", "propensity")])
def test_effects_are_doubly_robust(estimand, misspecified):
    study = simulate_known_study(n=40_000, arm_count=3, missing=True)
    arguments = study | {name: np.full((40_000, 3), 1 / 3) for name in misspecified} | {"x": None}
    effect = query_effects(build_fit_state(**arguments), estimand)[1]
    error = abs(effect.estimate - compute_true_effect(study, estimand, 2)) / effect.std_error
    assert error > 10 if misspecified == ("means", "propensity") else error < 3.5


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_effects_coverage_with_three_arms_and_missing_outcomes(estimand):
    expected = compute_true_effect(simulate_known_study(n=400_000, arm_count=3), estimand, 2)
    studies = (simulate_known_study(seed, 600, 3, missing=True) | {"x": None} for seed in range(300))
    result = (query_effects(build_fit_state(**study), estimand, extrapolate=True)[1] for study in studies)
    assert_covers([effect.conf_low < expected < effect.conf_high for effect in result])


def test_sample_interval_covers_sample_effect():
    covered = []
    for seed in range(400):
        study = simulate_known_study(seed, 300) | {"x": None}
        effect = query_effects(build_fit_state(**study), interval="sample", level=0.8, extrapolate=True)[0]
        covered.append(effect.conf_low < compute_true_effect(study, "ate", 1) < effect.conf_high)
    assert_covers(covered, 0.8)


def test_effects_coverage_with_ten_clusters():
    rng = np.random.default_rng(0)
    cluster = np.arange(200) // 20
    covered = []
    for _ in range(600):
        arm = np.arange(200) % 2
        y = arm * rng.standard_normal(10)[cluster] + rng.standard_normal(200)
        effect = query_effects(build_randomized_state(arm, y, cluster=cluster))[0]
        covered.append(effect.conf_low < 0 < effect.conf_high)
    assert_covers(covered)


def test_effects_coverage_with_few_events_and_unequal_weights():
    rng = np.random.default_rng(0)
    arm = (np.arange(1000) < 50).astype(int)
    covered = []
    for _ in range(400):
        y = rng.random(1000) < 0.1 + 0.1 * arm
        effect = query_effects(build_randomized_state(arm, y, weights=rng.lognormal(0, 1, 1000)))[0]
        covered.append(effect.conf_low < 0.1 < effect.conf_high)
    assert np.mean(covered) > 0.93


def test_effects_use_t_distribution():
    effect = query_effects(build_fit_state(**simulate_known_study(n=60)), level=0.9)[0]
    student = stats.t(effect.df, effect.estimate, effect.std_error)
    assert (effect.conf_low, effect.conf_high) == approx(student.interval(0.9))
    assert effect.p_value == approx(2 * student.cdf(0))


@pytest.mark.parametrize(("scale", "floor"), [("difference", -np.inf), ("ratio", 0)])
def test_one_sided_intervals_are_open_at_one_end(scale, floor):
    state = build_fit_state(**simulate_known_study(n=200, binary=True))
    (both,) = query_effects(state, scale=scale, level=0.9)
    (greater,), (less,) = (
        query_effects(state, scale=scale, alternative=side) for side in ("greater", "less")
    )
    assert (greater.conf_low, greater.conf_high) == (approx(both.conf_low), np.inf)
    assert (less.conf_low, less.conf_high) == (floor, approx(both.conf_high))
    assert (greater.p_value, less.p_value) == approx((both.p_value / 2, 1 - both.p_value / 2))


def test_joint_intervals_account_for_shared_clusters():
    rng = np.random.default_rng(0)
    cluster = np.arange(4000) // 20
    arm = np.arange(4000) % 2
    y = arm * rng.standard_normal(200)[cluster] + 0.01 * rng.standard_normal(4000)
    for clusters, tests in [(cluster, 1), (None, 5)]:
        state = build_randomized_state(arm, y, cluster=clusters, keep={"g": np.arange(4000) % 5})
        effect = query_effects(state, by="g", joint=True)[0]
        tail = 2 * stats.t.sf((effect.conf_high - effect.estimate) / effect.std_error, effect.df)
        assert tail == approx(1 - 0.95 ** (1 / tests), rel=0.07)


def test_effects_of_several_outcomes_match_separate_fits():
    first = simulate_known_study(binary=True)
    second = simulate_known_study(missing=True)
    first["observed"] = np.ones((1000, 2))
    both = first | {name: np.stack([first[name], second[name]], 1) for name in ("y", "means", "observed")}
    combined_effects = query_effects(build_fit_state(**both), by="x0")
    separate_effects = [
        effect for study in (first, second) for effect in query_effects(build_fit_state(**study), by="x0")
    ]
    assert [replace(effect, outcome="y") for effect in combined_effects] == separate_effects
    assert query_effects(build_fit_state(**both), by="x0", outcomes="y1") == combined_effects[4:]


def test_repeats_add_split_variance():
    study = simulate_known_study()
    rng = np.random.default_rng(1)
    arguments = [study | {"means": study["means"] + rng.standard_normal((1000, 2))} for _ in range(4)]
    item = [query_effects(build_fit_state(**split))[0].estimate for split in arguments]
    splits = [build_predictions(split["propensity"], split["means"]) for split in arguments]
    (baseline,), (repeated,) = (query_effects(build_fit_state(**study, splits=s)) for s in ((), splits))
    assert repeated.estimate == baseline.estimate
    assert repeated.std_error**2 == approx(baseline.std_error**2 + np.var(item, ddof=1) / 4)


def test_reference_option_reverses_contrast():
    state = build_fit_state(**simulate_known_study(arm_count=3))
    (reversed_effect,) = query_effects(state, "atc", reference="2", arms=["0"])
    forward_effect = query_effects(state, "att")[1]
    assert (reversed_effect.contrast, reversed_effect.population) == ("0 vs 2", forward_effect.population)
    assert (-reversed_effect.estimate, reversed_effect.std_error) == approx(
        (forward_effect.estimate, forward_effect.std_error)
    )


def test_effects_trimmed_population_keeps_its_base():
    state = build_fit_state(**simulate_known_study())
    (untrimmed,) = query_effects(state, "att")
    (trimmed,) = query_effects(state, "att", trim=0.25)
    assert trimmed.population != untrimmed.population
    assert trimmed.population.values["base"] == untrimmed.population.values["base"] == "those with t = 1"


def test_means_att_equals_unadjusted_arm_mean():
    study = simulate_known_study(arm_count=3)
    result = query_means(build_fit_state(**study), "att")
    assert [(mean.arm, mean.population[-1]) for mean in result] == [
        tuple(s) for s in ("01", "11", "02", "22")
    ]
    treated = study["y"][study["arm"] == 2]
    assert (result[3].estimate, result[3].std_error) == approx((treated.mean(), stats.sem(treated, ddof=0)))


def test_automatic_trimming_minimizes_variance_bound():
    e = expit(np.random.default_rng(0).normal(0, 2.5, 500))
    cost = 1 / (e * (1 - e))
    is_retained = compute_trimming_mask("auto", np.column_stack([1 - e, e]), np.ones(500))
    min_variance = (np.sort(cost).cumsum() / np.arange(1, 501) ** 2).min()
    assert cost[is_retained].sum() / is_retained.sum() ** 2 == approx(min_variance, rel=1e-3)
    assert compute_trimming_mask("auto", np.full((9, 2), 0.5), np.ones(9)).all()


@pytest.mark.parametrize("learner", ["auto", "published"])
def test_targeting_keeps_a_risk_inside_its_range(learner):
    arm = np.arange(400) % 2
    y = (np.arange(400) % 100 < 2).astype(float)
    predicted = np.column_stack([np.full(400, 0.02), np.where(arm == 1, 0.3, 0.01)])
    assert np.mean(predicted[:, 1] + 2 * arm * (y - predicted[:, 1])) < 0
    state = build_fit_state(arm, y, np.full(400, 0.5), predicted, learner=learner)
    risk = query_means(state)[1]
    odds = (0.02 / 0.98) * (0.01 / 0.99) / (0.3 / 0.7)  # of the controls, once the treated are fitted
    assert risk.estimate == approx((0.02 + odds / (1 + odds)) / 2)
    assert 0 < risk.conf_low < risk.conf_high < 1
    assert "targeting" in query_effects(state, scale="ratio")[0].note


def test_arm_without_events_has_wilson_limit_and_no_ratio():
    arm = (np.arange(1000) < 40).astype(int)
    state = build_randomized_state(arm, (np.arange(1000) >= 950).astype(float))
    risk = query_means(state)[1]
    assert (risk.estimate, risk.conf_low) == (0, 0)
    assert risk.conf_high == approx(stats.binomtest(0, 40).proportion_ci(method="wilson").high, rel=0.03)
    assert query_effects(state)[0].conf_high > 0
    with pytest.raises(InputError, match="'y' has no events with t = 1"):
        query_effects(state, scale="ratio")


def test_subgroup_without_events_has_positive_interval_width():
    arm = np.arange(400) % 2
    group = np.arange(400) >= 100
    state = build_randomized_state(arm, group * (np.arange(400) % 3 == 0), keep={"g": group})
    effect = query_effects(state, by="g", joint=True)[0]
    assert effect.estimate == 0 and effect.conf_high > 3 / 50
    with pytest.raises(InputError, match=r"in the group g = 0.*`groups`"):
        query_effects(state, by="g", scale="odds_ratio")
    assert query_effects(state, by="g", scale="odds_ratio", groups="1")[0].estimate == approx(1)


def test_subgroup_std_error_ignores_outcome_model_offset():
    rng = np.random.default_rng(0)
    arm = np.arange(2000) % 2
    group = np.arange(2000) >= 1000
    y = 10 * group + arm * (1 + 4 * group) + rng.standard_normal(2000)
    result = query_effects(build_randomized_state(arm, y, keep={"g": group}), by="g")
    assert [effect.estimate for effect in result] == approx([1, 5], abs=0.2)
    assert [effect.std_error for effect in result] == approx([np.sqrt(2 / 500)] * 2, rel=0.07)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimand": "cate"}, "'ate', 'att', 'atc', 'overlap'"),
        ({"scale": "log"}, "'odds_ratio'"),
        ({"scale": "odds_ratio"}, "two levels"),
        ({"scale": "ratio"}, "not clearly above zero"),
        ({"level": 95}, "that is 0.95"),
        ({"trim": 0.5}, "below 0.5"),
        ({"trim": 0.4999}, "Trim less"),
        ({"interval": "rows"}, "'sample'"),
        ({"alternative": "both"}, "'greater'"),
        ({"arms": "7"}, "Choose from '0' and '1'"),
        ({"arms": "0"}, "only the reference"),
        ({"groups": "a"}, "`by`, which was not given"),
        ({"by": "x"}, "keep="),
        ({"by": np.zeros(5)}, "the data have 1,000 rows"),
    ],
)
def test_effects_reject_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        query_effects(build_fit_state(**simulate_known_study()), **options)


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_row_table_aligns_with_input_and_reproduces_effect(estimand):
    study = simulate_known_study(arm_count=3, missing=True)
    excluded_indices = np.array([0, 7, 1002])
    roles = {
        "weights": 1.0 + np.arange(1000) % 3,
        "excluded_rows": (ExcludedRows("no treatment", excluded_indices),),
    }
    state = build_fit_state(**study, **roles)
    columns = query_rows(state, estimand).columns
    effect = query_effects(state, estimand)[1]
    assert {len(values) for values in columns.values()} == {1003}
    assert (
        list(columns["left_out"][excluded_indices]) == ["no treatment"] * 3
        and (columns["fold"][excluded_indices] == -1).all()
    )
    assert np.delete(columns["propensity[2]"], excluded_indices) == approx(study["propensity"][:, 2])
    assert np.nanmean(columns["score[2 vs 0]"]) == approx(effect.estimate)
    assert np.sqrt(np.nansum(columns["influence[2 vs 0]"] ** 2)) / 1000 == approx(effect.std_error)
