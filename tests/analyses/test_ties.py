"""Knots and bins where one value holds most of the rows."""

import numpy as np
import pytest
from analyses.queries import (
    query_effect_curve,
    query_model_fit,
)
from factories import build_fit_state, simulate_known_study
from scipy.special import expit

from fiddle_ate import InputError
from fiddle_ate.inference.intervals import JOINT_DRAW_COUNT
from fiddle_ate.nuisance.calibration import fit_calibrator


@pytest.fixture(autouse=True)
def reduce_joint_draws():
    with JOINT_DRAW_COUNT.set(2000):
        yield


def compute_true_effect(spend):
    return 2 + 3 * np.sin(np.pi * spend / 100)


def simulate_tied_state(seed, tied_value, tied_share, row_count=4000):
    rng = np.random.default_rng(seed)
    spend = np.where(rng.random(row_count) < tied_share, tied_value, rng.uniform(0, 100, row_count))
    arm = rng.integers(0, 2, row_count)
    outcome = arm * compute_true_effect(spend) + rng.standard_normal(row_count)
    predicted = np.tile([0.0, compute_true_effect(tied_value)], (row_count, 1))
    return build_fit_state(arm, outcome, np.full(row_count, 0.5), predicted, keep={"spend": spend})


@pytest.mark.parametrize("df", [None, 5])
@pytest.mark.parametrize(("tied_value", "tied_share"), [(0, 0.9), (100, 0.9), (40, 0.96), (0, 0.985)])
def test_effect_curve_band_covers_with_heavy_tie(tied_value, tied_share, df):
    run_count = 20
    covered_count = 0
    for seed in range(run_count):
        (curve,) = query_effect_curve(simulate_tied_state(seed, tied_value, tied_share), "spend", df=df)
        expected = compute_true_effect(curve.x)
        covered_count += ((curve.band_low <= expected) & (expected <= curve.band_high)).all()
        assert np.ptp(curve.x) > 75
    assert covered_count >= 15  # a coverage of 95% fails with probability 0.0003


def test_effect_curve_rejects_a_covariate_with_few_rows_outside_its_tie():
    study = simulate_known_study()
    spend = np.zeros(1000)
    for arm in (0, 1):
        spend[np.flatnonzero(study["arm"] == arm)[:8]] = np.arange(1, 9)
    with pytest.raises(InputError, match="too few values"):
        query_effect_curve(build_fit_state(**study, keep={"spend": spend}), "spend")


@pytest.mark.parametrize("tied_value", [0.1, 0.5, 0.9])
def test_model_fit_calibration_bins_divide_the_rows_with_heavy_tie(tied_value):
    study = simulate_known_study(n=4000)
    propensity = np.r_[np.linspace(0.11, 0.89, 200), np.full(3800, tied_value)]
    bins = query_model_fit(build_fit_state(**study | {"propensity": propensity})).calibration
    row_counts = [item.rows for item in bins if item.role == "treatment"]
    assert len(row_counts) >= 7
    assert sum(row_counts) == 4000


def test_fit_curve_is_nonlinear_with_heavy_tie():
    log_odds = np.r_[np.full(198_000, -3.0), np.linspace(-3, 3, 2000)]
    expected = expit(np.minimum(log_odds, 0))
    # Evenly spaced events leave no sampling error.
    events = np.diff(np.floor(expected.cumsum()), prepend=0)
    curve = fit_calibrator(expit(log_odds), events, np.ones(len(log_odds)))
    errors = curve(expit(log_odds[-2000:])) - expected[-2000:]
    assert np.abs(errors).mean() < 0.05  # a line in the log odds leaves 0.1
