"""The default learner: no leakage, little bias on difficult designs, and nominal coverage."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from benchmarks import designs
from fiddle_ate.nuisance.config import get_tuning, use_tuning
from tests.data.studies import prepare_study
from tests.nuisance.arm_models import cross_fit, predict_arms


def estimate_effect(study, **options):
    return fa.estimate(study.x, study.outcome, study.treatment, **options).effects()[0]


@pytest.mark.parametrize("learner", ["auto", "fast-nn"])
@pytest.mark.parametrize(("p", "arms"), [(8, 2), (400, 2), (400, 3)])
def test_cross_fit_explains_no_variance_of_noise(learner, p, arms):
    rng = np.random.default_rng(p)
    x = rng.standard_normal((1200, p))
    y = rng.standard_normal(1200)
    treatment = rng.integers(arms, size=1200)
    scores = cross_fit(prepare_study(x, y, treatment, control=0), learner, folds=4).scores
    assert max(score.explained for score in scores) < 0.02


@pytest.mark.parametrize("learner", ["auto", "fast-nn"])
@pytest.mark.usefixtures("default_chains")
def test_estimate_matches_oracle_and_columns_on_published_design(learner):
    study = fa.datasets.factor_study(seed=1)
    fit = fa.estimate(study.x, study.outcome, study.treatment, learner=learner)
    assert fit.effects()[0].estimate == approx(study.oracle, abs=0.04)
    assert fit.effects()[0].std_error == approx(0.030, rel=0.08)  # The efficiency bound.
    for selection in cross_fit(prepare_study(study.x, study.outcome, study.treatment), learner).selections:
        assert set(selection.columns[:5]) == set(range(5))


def compute_oracle_std_error(study):
    residuals = study.outcome - study.baseline - study.treatment * study.effect
    scores = study.effect + residuals / (study.propensity + study.treatment - 1)
    return scores.std() / np.sqrt(len(scores))


def assert_near_oracle(deviations, max_root_mean_square):
    """`deviations` maps each design to its estimate's distance from the oracle's, in standard errors.

    A change of seed or of BLAS kernel moves one by up to 0.6 (standard deviation), so each has a wide bound
    and their root mean square a narrow one.
    """
    values = np.array(list(deviations.values()))
    assert np.abs(values).max() < 2.4, deviations
    assert np.sqrt(np.mean(values**2)) < max_root_mean_square, deviations


@pytest.mark.usefixtures("default_chains")
def test_estimate_approximates_oracle_on_adversarial_designs():
    deviations = {}
    for name in (
        "binary",
        "steps",
        "informative-missingness",
        "local-factors",
        "weak-factors",
        "heavy-tails",
        "skewed",
        "rare",
    ):
        study = designs.DESIGNS[name](0)
        effect = estimate_effect(study, repeats=1)
        deviations[name] = (effect.estimate - study.oracle) / effect.std_error
    assert_near_oracle(deviations, max_root_mean_square=0.75)


@pytest.mark.usefixtures("default_chains")
def test_estimate_finds_signal_spread_over_many_columns_or_knots():
    """Deviations are in each estimate's own standard error."""
    deviations = {}
    width_ratios = {}
    for name in ("moderate", "seasons", "places", "codes", "curves", "products"):
        study = designs.DESIGNS[name](0)
        effect = estimate_effect(study, folds=5, repeats=1)
        deviations[name] = (effect.estimate - study.oracle) / effect.std_error
        width_ratios[name] = effect.std_error / compute_oracle_std_error(study)
    assert_near_oracle(deviations, max_root_mean_square=1.25)
    assert max(width_ratios.values()) < 2.6 and np.mean(list(width_ratios.values())) < 1.8, width_ratios


@pytest.mark.usefixtures("default_chains")
def test_remainder_covers_rows_outside_training_subsample():
    study = designs.simulate_pairwise_interactions(0, n=6000)
    with use_tuning(replace(get_tuning(), max_full_sample_rows=1000)):
        fit = fa.estimate(study.x, study.outcome, study.treatment, folds=3, repeats=1)
    (comparison,) = fit.model_fit().estimators
    error = comparison.doubly_robust - study.oracle
    assert abs(error) < 2 * comparison.std_error
    assert abs(error) < abs(error + comparison.remainder) / 2


def test_propensity_is_bounded_for_covariate_outlier():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 5))
    study = designs.sample_study(rng, x, 1 / (1 + np.exp(-0.3 * x[:, 0])), x[:, 0])
    row = np.flatnonzero(study.treatment)[0]
    x[row, 0] = -40
    predictions = predict_arms(prepare_study(x, study.outcome, study.treatment), folds=3, repeats=1)
    assert predictions.uncalibrated_propensity[row, 1] > 0.1


@pytest.mark.usefixtures("default_chains")
def test_estimate_covers_truth_with_more_weak_confounders_than_rows():
    study = designs.simulate_polygenic(0)
    default = estimate_effect(study)
    sparse = estimate_effect(study, learner="fast-nn")
    assert default.estimate == approx(study.truth, abs=3 * default.std_error)
    assert sparse.conf_low > study.truth + 0.5


@pytest.mark.usefixtures("default_chains")
def test_estimate_variance_matches_mean_squared_error():
    """The oracle's error, which needs no fit, is a control variate.

    The ratio is 1.07 with a standard deviation of 0.1. Coverage of 88% would make it 1.6.
    """
    fit_count = 50
    studies = [designs.simulate_small_sample(seed, n=300, p=12) for seed in range(2000)]
    oracle_errors = np.array([study.oracle - study.truth for study in studies])
    estimates = [estimate_effect(study, folds=3, repeats=1, n_jobs=1) for study in studies[:fit_count]]
    errors = np.array([effect.estimate - studies[0].truth for effect in estimates])
    variance = np.mean([effect.std_error**2 for effect in estimates])
    mean_squared_error = np.mean(oracle_errors**2) + np.mean(errors**2 - oracle_errors[:fit_count] ** 2)
    assert 0.75 < mean_squared_error / variance < 1.38
    bias = np.mean(errors - oracle_errors[:fit_count])
    assert abs(bias) < 0.25 * np.sqrt(variance)  # four times the standard error of this mean


def test_subsampling_preserves_mean_propensity():
    tuning = replace(get_tuning(), max_full_sample_rows=2000)
    study = designs.simulate_rare_treatment(0, n=20_000, p=8)
    predictions = predict_arms(prepare_study(study.x, study.outcome, study.treatment), tuning=tuning)
    assert predictions.uncalibrated_propensity[:, 1].mean() == approx(study.treatment.mean(), rel=0.1)
    assert np.corrcoef(predictions.outcome_mean[:, 0, 0], study.baseline)[0, 1] > 0.99


def test_estimate_is_thread_invariant_and_stable_across_seeds():
    study = fa.datasets.factor_study(2000, 300)
    serial_result, parallel_result, other = (
        estimate_effect(study, n_jobs=jobs, seed=seed) for jobs, seed in [(1, 0), (3, 0), (1, 1)]
    )
    assert (serial_result.estimate, serial_result.std_error) == (
        parallel_result.estimate,
        parallel_result.std_error,
    )
    assert 0 < abs(serial_result.estimate - other.estimate) < serial_result.std_error


def test_sklearn_pair_is_cloned_and_seeded():
    study = designs.simulate_small_sample(0, n=600)
    pair = RandomForestRegressor(10), RandomForestClassifier(10, min_samples_leaf=20)
    first, second = (estimate_effect(study, learner=pair, folds=2, repeats=1) for _ in range(2))
    assert first.estimate == second.estimate == approx(study.truth, abs=3.5 * first.std_error)
    assert not hasattr(pair[0], "estimators_") and pair[0].random_state is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "forest"}, "'auto', 'fast-nn', 'published'"),
        ({"learner": (LogisticRegression(), LinearRegression())}, "order is"),
        ({"learner": (LinearRegression, LogisticRegression)}, "not its class"),
        ({"folds": 1}, "from 2 to 100"),
        ({"repeats": 0.5}, "integer from 1 to 100"),
        ({"seed": -1}, "at least 0"),
    ],
)
def test_estimate_rejects_invalid_learner_options(options, message):
    with pytest.raises(fa.InputError, match=message):
        estimate_effect(designs.simulate_small_sample(0), **options)
