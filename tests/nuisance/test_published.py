from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import fiddle_ate as fa
from fiddle_ate.designs.unconfounded import get_observation_task
from fiddle_ate.nuisance.config import PUBLISHED_NETWORK, CrossFitTuning
from fiddle_ate.runtime.workers import use_executor
from tests.data.studies import prepare_study
from tests.nuisance.arm_models import build_arm_rows, compute_aipw_scores, cross_fit, predict_arms

SMALL_NETWORKS = CrossFitTuning(
    published_network=replace(PUBLISHED_NETWORK, hidden=(32, 32), learning_rate=0.02, ridge=10)
)


def test_published_is_plain_aipw_and_near_oracle():
    study = fa.datasets.factor_study(4000, 500)
    fit = fa.estimate(study.x, study.outcome, study.treatment, learner="published")
    nuisances = fit.state.nuisances
    effect = fit.effects()[0]
    predictions = build_arm_rows(fit.state.sample, nuisances)
    propensity = predictions.propensity[:, 1]
    outcome_means = predictions.outcome_mean[:, 0]
    t = study.treatment
    y = study.outcome
    scores = (
        outcome_means[:, 1]
        - outcome_means[:, 0]
        + t * (y - outcome_means[:, 1]) / propensity
        - (1 - t) * (y - outcome_means[:, 0]) / (1 - propensity)
    )
    assert effect.estimate == pytest.approx(scores.mean())
    assert effect.std_error == pytest.approx(scores.std() / len(y) ** 0.5, rel=1e-3)
    assert effect.estimate == pytest.approx(study.oracle, abs=0.08)  # the unadjusted difference is 1.5 away
    assert not nuisances.folds.any() and nuisances.features.factor_count == 10
    np.testing.assert_array_equal(propensity, predictions.uncalibrated_propensity[:, 1])
    assert all(set(range(5)) <= set(selection.columns) for selection in nuisances.selections)


def test_published_fits_separate_network_per_arm():
    """Reflecting the treated outcomes keeps the mean and variance, so the control model is unchanged."""
    study = fa.datasets.factor_study(600, 30)
    treated = study.treatment == 1
    y = study.outcome
    mirrored = np.where(treated, 2 * y[treated].mean() - y, y)
    original, reflected = (
        predict_arms(
            prepare_study(study.x, outcome, study.treatment), "published", SMALL_NETWORKS
        ).outcome_mean[:, 0]
        for outcome in (y, mirrored)
    )
    np.testing.assert_allclose(original[:, 0], reflected[:, 0], atol=0.01)
    assert np.corrcoef(original[:, 1], reflected[:, 1])[0, 1] < -0.9


def test_published_supports_multiple_arms_weights_and_missing_outcomes():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 12))
    propensities = softmax(np.tanh(x[:, :1]) * [0, 1, -1], axis=1)
    arm = (rng.random((5000, 1)) > propensities.cumsum(1)[:, :-1]).sum(1)
    group = x[:, 1] > 0
    y = 2 * np.tanh(x[:, 0]) + arm * (1 + np.tanh(x[:, 1])) + rng.normal(0, 0.5, 5000)
    y[rng.random(5000) < 0.1 + 0.3 * (x[:, 0] > 0)] = np.nan
    study = prepare_study(x, y, arm, control=0, weights=1 + 3 * group)
    nuisances = cross_fit(study, "published", SMALL_NETWORKS)
    predictions = build_arm_rows(study.sample, nuisances)
    observation_probability = nuisances.predictions[get_observation_task(study.sample.outcomes[0].name)].mean
    predictions = replace(predictions, propensity=predictions.propensity * observation_probability)
    means = np.average(compute_aipw_scores(predictions, y, arm), axis=0, weights=1 + 3 * group)
    truth = np.average(1 + np.tanh(x[:, 1]), weights=1 + 3 * group)  # 1.33, against 1 without weights
    assert means[1:] - means[0] == pytest.approx([truth, 2 * truth], abs=0.1)


def test_published_risk_ratio_is_accurate_and_thread_invariant():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 3))
    t = rng.random(3000) < 0.5 + 0.3 * np.tanh(x[:, 0])
    y = rng.random(3000) < (0.25 + 0.2 * np.tanh(x[:, 0])) * (1 + 0.5 * t)
    ratios = []
    for thread_count in (1, 3):
        with use_executor(thread_count):
            predictions = predict_arms(prepare_study(x, y, t), "published", SMALL_NETWORKS)
        control_risk, treated_risk = compute_aipw_scores(predictions, y, t).mean(0)
        ratios.append(treated_risk / control_risk)
    assert ratios[0] == ratios[1] == pytest.approx(1.5, abs=0.25)  # the unadjusted ratio is 2.1


@pytest.mark.parametrize("options", [{"folds": 5}, {"repeats": 2}])
def test_published_rejects_folds_and_repeats(options):
    study = fa.datasets.factor_study(100, 10)
    with pytest.raises(fa.InputError, match="no cross-fitting"):
        fa.estimate(study.x, study.outcome, study.treatment, learner="published", **options)
