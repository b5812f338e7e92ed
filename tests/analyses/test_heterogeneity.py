from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from analyses.doubleml_reference import fit_doubleml
from analyses.queries import (
    build_last_contrast,
    query_heterogeneity,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx

from fiddle_ate import InputError
from fiddle_ate.analyses.heterogeneity.covariates import resolve_variables
from fiddle_ate.analyses.heterogeneity.evaluation import CateValidation
from fiddle_ate.analyses.heterogeneity.learner import NOT_EVALUATED, predict_sequentially
from fiddle_ate.analyses.heterogeneity.linear import estimate_linear_projection
from fiddle_ate.analyses.heterogeneity.model import fit_effect_model
from fiddle_ate.analyses.heterogeneity.ranks import WEIGHTINGS, QuantileRanks, estimate_ranked_effect


def build_validation(study, predicted, estimand="ate", **roles):
    """Validate `predicted` on all rows, with plain AIPW scores."""
    fit = build_fit_state(**study, **roles, learner="published")
    return CateValidation.from_predictions(
        build_last_contrast(fit, estimand), predicted, np.zeros(len(predicted), int)
    )


def estimate_projection(fit, on, estimand="ate"):
    return list(
        estimate_linear_projection(build_last_contrast(fit, estimand), resolve_variables(fit, on, None), 0.95)
    )


def assert_near(records, expected_values, max_std_error):
    for record, expected in zip(records, expected_values, strict=True):
        assert record.estimate == approx(expected, abs=3.5 * record.std_error)
        assert record.std_error < max_std_error


def test_quantile_effects_match_doubleml():
    study = simulate_known_study()
    x = study["x"][:, 0]
    expected = fit_doubleml(study).gate(pd.get_dummies(pd.qcut(x, 4, labels=list("abcd")))).summary
    actual = list(build_validation(study, x).estimate_quantile_effects(4, 0.95))
    assert [group.estimate for group in actual] == approx(expected["coef"].tolist())
    assert [group.std_error for group in actual] == approx(expected["std err"].tolist())
    assert [group.rows for group in actual] == [250] * 4


def test_projection_matches_doubleml():
    study = simulate_known_study()
    site = np.random.default_rng(1).choice(["a", "b", "c"], 1000)
    year = 2000 + 10 * study["x"][:, 0]
    basis = pd.DataFrame({"intercept": 1, "year": year, "site=b": site == "b", "site=c": site == "c"})
    expected = fit_doubleml(study).cate(basis.astype(float)).summary
    actual = estimate_projection(
        build_fit_state(**study, keep={"year": year, "site": site}, learner="published"), ["Year", "site"]
    )
    assert [term.term for term in actual] == list(basis)
    assert [term.estimate for term in actual] == approx(expected["coef"].tolist())
    assert [term.std_error for term in actual] == approx(expected["std err"].tolist())


def test_calibration_matches_hc3_residual_regression():
    study = simulate_known_study()
    e = study["propensity"][:, 1]
    d = 1.5 + study["x"][:, 0]
    center = np.average(d, weights=e * (1 - e))
    treatment_residual = study["arm"] - e
    residual = study["y"] - (study["means"] * study["propensity"]).sum(1)
    expected = sm.OLS(
        residual, np.column_stack([treatment_residual * center, treatment_residual * (d - center)])
    ).fit(cov_type="HC3")
    actual = build_validation(study, d).run_calibration_test()
    assert [actual.mean_slope, actual.slope] == approx(expected.params)
    assert [actual.mean_std_error, actual.std_error] == approx(expected.bse)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
def test_projection_recovers_slope_with_weights_and_missing_outcomes(estimand):
    study = simulate_known_study(n=20_000, arm_count=3, missing=True)
    fit = build_fit_state(**study, weights=np.exp(study["x"][:, 0] / 2))
    for term, expected in zip(estimate_projection(fit, "x0", estimand), (2, 1), strict=True):
        assert term.estimate == approx(expected, abs=3.5 * term.std_error)
        assert term.std_error < 0.05


def test_projection_adds_missing_indicator():
    study = simulate_known_study(n=5000)
    incomplete = np.where(np.arange(5000) < 1000, np.nan, study["x"][:, 0])
    terms = estimate_projection(build_fit_state(**study, keep={"age": incomplete}), "age")
    assert [term.term for term in terms] == ["intercept", "age", "age (missing)"]
    assert_near(terms, [1, 0.5, 0], max_std_error=0.1)


@pytest.mark.parametrize(
    ("on", "message"),
    [
        (["x0", "twice"], "'twice' is determined"),
        ("same", "does not vary"),
        ("rare", "only 0 rows with rare=yes"),
        ("twise", "Did you mean 'twice'"),
    ],
)
def test_projection_rejects_invalid_terms(on, message):
    study = simulate_known_study()
    rare = np.where((study["arm"] == 1) & (np.arange(1000) < 50), "yes", "no")
    keep = {"twice": 2 * study["x"][:, 0], "same": np.ones(1000), "rare": rare}
    with pytest.raises(InputError, match=message):
        query_heterogeneity(build_fit_state(**study, keep=keep), on)


def test_ranked_effect_matches_closed_form():
    scores = np.array([1.0, 3.0, 2.0])
    ones = np.ones(3)
    assert [estimate_ranked_effect(scores, ones, scores, item).value for item in WEIGHTINGS] == approx(
        [1 / 2, 2 / 9]
    )
    assert estimate_ranked_effect(scores, ones, np.array([0, 1, 1]), "autoc").value == approx(1 / 3)
    assert estimate_ranked_effect(scores, ones, ones, "autoc").value == 0


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("decimals", [0, 9])
def test_ranked_effect_std_error_matches_half_samples(weighting, decimals):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000)
    weights = rng.uniform(0.5, 2, 1000)
    columns = np.array([2 * x + rng.standard_normal(1000), weights, x.round(decimals)])
    half_sample_estimates = [
        estimate_ranked_effect(*columns[:, rng.permutation(1000)[:500]], weighting).value for _ in range(600)
    ]
    assert estimate_ranked_effect(*columns, weighting).sampling_std_error == approx(
        np.std(half_sample_estimates), rel=0.1
    )


def test_quantile_ranks_split_ties_within_blocks():
    ranks = QuantileRanks.from_priorities(
        np.array([9.0, 5, 5, 1, 100, 200]), np.ones(6), np.array([0, 0, 0, 0, 1, 1])
    )
    assert ranks.compute_top_membership(0.5) == approx([1, 0.5, 0.5, 0, 0, 1])


def test_rank_curve_covers_true_curve():
    """The top share q of x, uniform on (-1.7, 1.7), has an effect 0.85 (1 - q) above the average."""
    study = simulate_known_study(n=20_000)
    validation = build_validation(study, study["x"][:, 0])
    curve = validation.estimate_rank_curve(0.999)
    expected = 0.85 * (1 - curve.share)
    assert ((curve.conf_low - 1e-9 < expected) & (expected < curve.conf_high + 1e-9)).all()
    assert curve.estimate == approx(expected, abs=0.3)  # the standard error is up to 0.08
    assert_near(
        [validation.estimate_ranked_effect(item, 0.95) for item in WEIGHTINGS],
        [0.425, 0.85 / 6],
        max_std_error=0.025,
    )


def test_heterogeneity_std_errors_ignore_duplicates_within_clusters():
    study = simulate_known_study()
    rows = np.arange(5000) % 1000
    copies = {name: values[rows] for name, values in study.items() if values is not None}

    def get_std_errors(validation):
        records = (
            validation.run_calibration_test(),
            validation.estimate_ranked_effect("qini", 0.95),
            *validation.estimate_quantile_effects(4, 0.95),
        )
        return [record.std_error for record in records]

    baseline_validation = build_validation(study, study["x"][:, 0], "att")
    clustered = build_validation(copies, copies["x"][:, 0], "att", cluster=rows)
    assert get_std_errors(clustered) == approx(get_std_errors(baseline_validation), rel=0.02)


def test_heterogeneity_notes_constant_prediction():
    study = simulate_known_study()
    result = query_heterogeneity(build_fit_state(**study | {"x": None}))
    assert (result.tests[0].slope, result.tests[0].p_value, result.ranked[0].p_value) == (None, 1, 1)
    assert np.ptp([group.estimate for group in result.groups]) == approx(0, abs=1e-9)
    assert "a constant effect" in result.notes[0]


def test_quantile_effects_omit_group_without_an_arm():
    study = simulate_known_study()
    x = study["x"][:, 0]
    validation = build_validation(study | {"arm": np.where(x > 0.7, 1, study["arm"])}, x)
    assert [group.group for group in validation.estimate_quantile_effects(4, 0.95)] == [1, 2, 3]
    assert validation.estimate_rank_curve(0.95).share[0] > 0.25


def test_sequential_predictions_use_only_earlier_folds():
    study = simulate_known_study(n=500)
    fold = np.arange(500) % 5
    perturbed_study = study | {"y": study["y"] + (fold == 3) * study["arm"] * 9 * study["x"][:, 0]}
    (before, blocks), (after, _) = (
        predict_sequentially(fit, build_last_contrast(fit))
        for fit in (build_fit_state(**study), build_fit_state(**perturbed_study))
    )
    assert ((blocks == NOT_EVALUATED) == (fold == 0)).all()
    assert (before[fold <= 3] == after[fold <= 3]).all()
    assert np.abs(before - after)[fold == 4].mean() > 0.3


def test_sequential_predictions_use_out_of_fold_selection():
    fit = build_fit_state(**simulate_known_study())
    features = replace(
        fit.nuisances.features, selection_mask=np.array([[True], [True], [False], [True], [True]])
    )
    fit = replace(fit, nuisances=replace(fit.nuisances, features=features))
    predicted, _ = predict_sequentially(fit, build_last_contrast(fit))
    assert np.ptp(predicted[2::5]) == 0 < np.ptp(predicted[3::5])


def test_heterogeneity_is_detected_in_every_arm():
    result = query_heterogeneity(build_fit_state(**simulate_known_study(n=3000, arm_count=3)), "x0")
    assert [test.contrast for test in result.tests] == ["1 vs 0", "2 vs 0"]
    assert all(record.p_value < 0.001 for record in (*result.tests, *result.ranked))
    assert result.tests[1].slope == approx(1, abs=0.25)
    assert (np.diff([group.estimate for group in result.groups[4:]]) > 0).all()


def test_heterogeneity_requires_cross_fitting():
    fit = build_fit_state(**simulate_known_study())
    with pytest.raises(InputError, match="held-out rows"):
        query_heterogeneity(replace(fit, nuisances=replace(fit.nuisances, folds=np.zeros((1, 1000), int))))


@pytest.mark.parametrize("misspecified", ["means", "propensity"])
def test_effect_model_is_doubly_robust(misspecified):
    study = simulate_known_study(n=6000)
    misspecified_nuisances = {"means": 0 * study["means"], "propensity": np.full(6000, 0.5)}
    fit = build_fit_state(**study | {misspecified: misspecified_nuisances[misspecified]})
    model = fit_effect_model(fit)
    get_std_errors = model.predict(fit.nuisances.features.values) - (1 + study["x"][:, 0] / 2)
    assert np.sqrt(np.mean(get_std_errors**2)) < 0.15
    assert len(model.features.values) == 0


def test_effect_model_without_covariates_predicts_average():
    study = simulate_known_study()
    fit = build_fit_state(**study | {"x": None})
    assert fit_effect_model(fit).predict(np.empty((2, 0))) == approx([1, 1], abs=0.25)


def test_effect_model_handles_missing_outcomes_and_weights():
    """An unlabeled half of the population, sampled a quarter as often, gains 2 more from each arm."""
    study = simulate_known_study(n=8000, arm_count=3, missing=True)
    rng = np.random.default_rng(1)
    rare = rng.random(8000) < 0.2
    study["y"] += 2 * rare * (study["arm"] > 0)
    fit = build_fit_state(**study, weights=1 + 3.0 * rare, cluster=np.arange(8000) // 10)
    get_std_errors = fit_effect_model(fit).predict(fit.nuisances.features.values) - (
        1 + np.array([1, 2]) * (1 + study["x"] / 2)
    )
    assert np.sqrt(np.mean(get_std_errors**2, axis=0)) == approx([0, 0], abs=0.3)  # 0.6 without weights


def test_heterogeneity_applies_reference_and_trim():
    study = simulate_known_study(n=3000, arm_count=3)
    is_retained = study["propensity"][:, 1:].min(1) >= 0.2
    result = query_heterogeneity(build_fit_state(**study), "x0", reference="2", arms="1", trim=0.2)
    (test,) = result.tests
    assert (test.contrast, test.rows) == ("1 vs 2", (is_retained & (np.arange(3000) % 5 > 0)).sum())
    assert_near(result.projection, [-1, -0.5], max_std_error=0.1)
