"""`means`, `model_fit` and `overlap` describe the rows, contrasts and weights of `effects`."""

import numpy as np
import pytest
from analyses.queries import (
    query_effects,
    query_means,
    query_model_fit,
    query_overlap,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx
from sklearn.metrics import root_mean_squared_error

from fiddle_ate.inference.arms.estimands import ESTIMANDS


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_means_with_pairs_contains_both_means_of_every_pair(estimand):
    state = build_fit_state(**simulate_known_study(arm_count=3))
    estimates = {
        (mean.population, mean.arm): mean.estimate for mean in query_means(state, estimand, pairs=True)
    }
    for effect in query_effects(state, estimand, pairs=True):
        assert estimates[effect.population, effect.arm] == effect.arm_mean
        assert estimates[effect.population, effect.reference] == effect.reference_mean


@pytest.mark.parametrize("options", [{"pairs": True}, {"reference": "2", "arms": "1", "trim": 0.2}])
def test_model_fit_estimators_match_effects(options):
    state = build_fit_state(**simulate_known_study(arm_count=3, missing=True))
    actual = [(item.contrast, item.doubly_robust) for item in query_model_fit(state, **options).estimators]
    assert actual == [(item.contrast, item.estimate) for item in query_effects(state, **options)]


def test_diagnostics_use_the_trimmed_rows_and_full_weights():
    study = simulate_known_study(missing=True)
    sampling_weights = np.exp(study["x"][:, 0])
    state = build_fit_state(**study, weights=sampling_weights)
    propensity = study["propensity"]
    in_arm = (study["arm"] == 0) & (propensity.min(1) >= 0.25)
    members = in_arm & ~np.isnan(study["y"])
    observed_weights = (sampling_weights / study["observed"][:, 0])[members]

    models = {(item.role, item.arm): item for item in query_model_fit(state, trim=0.25).models}
    expected_rmse = root_mean_squared_error(
        study["y"][members], study["means"][members, 0], sample_weight=observed_weights
    )
    assert models["outcome", "0"].rmse == approx(expected_rmse)
    assert models["missingness", "0"].rows == in_arm.sum()

    result = query_overlap(state, "att", trim=0.25)
    control = result.arms[0]
    weights = observed_weights * propensity[members, 1] / propensity[members, 0]
    assert control.rows == members.sum()
    assert control.effective_rows == approx(weights.sum() ** 2 / np.square(weights).sum())
    is_below_median = propensity[in_arm, 0] <= control.propensity_median
    assert np.average(is_below_median, weights=sampling_weights[in_arm]) == approx(0.5, abs=0.01)
    assert [row.observed for row in result.influential] == approx(
        study["y"][[row.row for row in result.influential]], nan_ok=True
    )
