"""Intervals for a binary outcome with few events or non-events, against exact and score intervals."""

from itertools import product

import numpy as np
import pytest
from analyses.queries import (
    query_effects,
    query_means,
    query_sensitivity,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep

from fiddle_ate.inference.arms.estimands import ESTIMANDS
from fiddle_ate.options.queries import SCALES

TABLES = [(1, 500, 15, 500), (3, 500, 15, 500), (1, 30, 10, 3000), (29, 30, 22, 30), (8, 100, 40, 200)]


def build_table_state(event_count, size, reference_event_count, reference_size, copies=1, **roles):
    """Return the analysis of a randomized two-by-two table in which each row occurs `copies` times."""
    arm = np.repeat([1, 0], [size, reference_size]).repeat(copies)
    outcome = np.r_[np.arange(size) < event_count, np.arange(reference_size) < reference_event_count]
    risks = np.tile([reference_event_count / reference_size, event_count / size], (len(arm), 1))
    return build_fit_state(arm, outcome.repeat(copies), np.full(len(arm), arm.mean()), risks, **roles)


def get_limits(record):
    return record.conf_low, record.conf_high


@pytest.mark.parametrize("event_count", [0, 1, 2, 7, 15, 497, 500])
def test_means_gives_clopper_pearson_limits(event_count):
    risk = query_means(build_table_state(event_count, 500, 15, 500))[1]
    assert get_limits(risk) == approx(stats.binomtest(event_count, 500).proportion_ci(), rel=0.01)


@pytest.mark.parametrize("table", TABLES)
def test_effects_odds_ratio_lies_between_score_and_exact_intervals(table):
    event_count, size, reference_event_count, reference_size = table
    cells = [
        [event_count, size - event_count],
        [reference_event_count, reference_size - reference_event_count],
    ]
    exact = stats.contingency.odds_ratio(cells).confidence_interval()
    score_low, score_high = confint_proportions_2indep(*table, method="score", compare="odds-ratio")
    (effect,) = query_effects(build_table_state(*table), scale="odds_ratio")
    assert exact.low < effect.conf_low < 1.02 * score_low
    assert 0.98 * score_high < effect.conf_high < exact.high


@pytest.mark.parametrize("event_count", [1, 2, 3, 10])
def test_effects_ratio_has_koopman_upper_limit(event_count):
    table = event_count, 500, 15, 500
    _, expected = confint_proportions_2indep(*table, method="score", compare="ratio")
    assert query_effects(build_table_state(*table), scale="ratio")[0].conf_high == approx(expected, rel=0.02)


@pytest.mark.parametrize("table", [*TABLES, (0, 500, 15, 500), (29, 30, 0, 30), (30, 30, 0, 30)])
def test_effects_difference_is_near_newcombe_and_in_range(table):
    expected = confint_proportions_2indep(*table, method="newcomb")
    (effect,) = query_effects(build_table_state(*table))
    assert get_limits(effect) == approx(expected, abs=0.25 * np.ptp(expected))
    assert -1 <= effect.conf_low <= effect.estimate <= effect.conf_high <= 1


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_effects_p_value_is_the_same_on_every_scale_and_matches_the_interval(estimand):
    rng = np.random.default_rng(0)
    study = simulate_known_study(n=240, arm_count=3, binary=True, missing=True)
    roles = {"weights": rng.uniform(0.5, 2, 240), "cluster": np.arange(240) // 3}
    state = build_fit_state(**study, **roles)
    options = {"estimand": estimand, "arms": "2", "extrapolate": True}
    p_value = query_effects(state, **options)[0].p_value
    for scale in SCALES:
        (effect,) = query_effects(state, scale=scale, level=1 - p_value, **options)
        assert effect.p_value == approx(p_value)
        assert effect.conf_low == approx(float(scale != "difference"), abs=1e-6)


def test_effects_coverage_summed_over_all_tables():
    """One event in a small arm where a fraction was expected is where the score interval alone fails."""
    size = 30
    reference_size = 600
    risk = 0.005
    coverage = 0.0
    for event_count, reference_event_count in product(range(4), range(12)):
        probability = stats.binom.pmf(
            [event_count, reference_event_count], [size, reference_size], risk
        ).prod()
        if event_count + reference_event_count:
            (effect,) = query_effects(
                build_table_state(event_count, size, reference_event_count, reference_size)
            )
            probability *= effect.conf_low <= 0 <= effect.conf_high
        coverage += probability
    assert coverage > 0.95


@pytest.mark.parametrize("event_count", [0, 3])
def test_effects_counts_a_cluster_of_identical_rows_once(event_count):
    table = event_count, 200, 12, 200
    unclustered_state = build_table_state(*table)
    repeated = build_table_state(*table, copies=5, cluster=np.arange(2000) // 5)
    for estimate_records in (query_effects, query_means):
        assert get_limits(estimate_records(repeated)[-1]) == approx(
            get_limits(estimate_records(unclustered_state)[-1]), rel=0.03
        )


def test_means_uses_kish_size_when_the_events_have_low_weights():
    weights = np.tile(np.repeat([1.0, 9.0], 250), 2)
    kish_size = weights[:500].sum() ** 2 / np.square(weights[:500]).sum()
    risk = query_means(build_table_state(0, 500, 15, 500, weights=weights))[1]
    assert risk.conf_high == approx(1 - 0.025 ** (1 / kish_size), rel=0.01)


def test_effects_limits_change_smoothly_into_the_large_count_interval():
    records = [
        query_effects(build_table_state(count, 1000, 60, 1000), scale="ratio")[0] for count in range(10, 31)
    ]
    steps = np.diff([get_limits(record) for record in records], axis=0)
    assert (steps > 0).all()
    assert steps[1:] == approx(steps[:-1], rel=0.15)
    last = records[-1]
    expected = np.exp(stats.t.interval(0.95, last.df, np.log(last.estimate), last.log_std_error))
    assert get_limits(last) == approx(expected)


@pytest.mark.parametrize("table", [(1, 500, 15, 500), (29, 30, 0, 30)])
def test_sensitivity_limits_start_at_the_one_sided_limits_and_stay_in_range(table):
    state = build_table_state(*table)
    (unconfounded,) = query_sensitivity(state, cf_y=0, cf_d=0).bounds
    assert unconfounded.conf_low == approx(query_effects(state, alternative="greater")[0].conf_low)
    assert unconfounded.conf_high == approx(query_effects(state, alternative="less")[0].conf_high)
    (confounded,) = query_sensitivity(state, cf_y=0.9, cf_d=0.9).bounds
    assert -1 <= confounded.conf_low <= confounded.lower < confounded.upper <= confounded.conf_high <= 1
