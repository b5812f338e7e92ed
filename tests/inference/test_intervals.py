"""Scores, the delta method, variances and critical values."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fiddle_ate.inference.estimate import LINK_CONTRASTS, apply_delta_method, summarize_estimate
from fiddle_ate.inference.intervals import ReferenceDistribution
from fiddle_ate.inference.score import LinearScore, solve_score
from fiddle_ate.inference.variance import SamplingUnits, compute_sampling_variance, sum_by_cluster


def test_delta_method_log_ratio_matches_ratio_score():
    numerator, denominator = np.random.default_rng(0).uniform(1, 2, (2, 200))
    means = [
        solve_score(LinearScore(numerator=values, denominator=np.ones(200)))
        for values in (numerator, denominator)
    ]
    log_ratio = apply_delta_method(LINK_CONTRASTS["ratio"], *means)
    ratio = solve_score(LinearScore(numerator=numerator, denominator=denominator))
    assert summarize_estimate(means[0]).std_error == approx(stats.sem(numerator, ddof=0))
    assert log_ratio.value == approx(np.log(ratio.value))
    assert log_ratio.influence == approx(ratio.influence / ratio.value)


def test_sampling_variance_df_counts_nonzero_units():
    totals = np.random.default_rng(0).standard_normal(10_000) * (np.arange(10_000) < 1000)
    assert compute_sampling_variance(totals).df == approx(1000, rel=0.15)
    assert compute_sampling_variance(np.array([100.0, *np.ones(50)])).df == approx(1, abs=0.1)


def test_sum_by_cluster_corrects_for_leverage():
    totals = sum_by_cluster(np.array([1.0, 1, 1, -3]), SamplingUnits(np.array([0, 0, 0, 2])))
    assert totals == approx([3 / np.sqrt(1 / 4), -3 / np.sqrt(3 / 4)])


@pytest.mark.parametrize(("alternative", "tail_count"), [("greater", 1), ("two-sided", 2)])
def test_joint_critical_value_ranges_from_pointwise_to_sidak(alternative, tail_count):
    sidak = stats.norm.isf((1 - 0.95**0.2) / tail_count)
    independent = ReferenceDistribution(np.diag([1.0, 2, 3, 4, 5]), alternative)
    assert independent.compute_critical_value(0.95) == approx(sidak, abs=0.02)
    assert independent.compute_tail_probability(sidak) == approx(0.05, abs=0.003)
    identical = ReferenceDistribution(np.ones((5, 5)), alternative)
    assert identical.compute_critical_value(0.95) == approx(stats.norm.isf(0.05 / tail_count), abs=0.02)
