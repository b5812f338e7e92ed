"""Estimates and errors equal DoubleML's on the same predictions."""

import doubleml as dml
import numpy as np
import pandas as pd
import pytest
from analyses.queries import (
    query_effects,
    query_means,
)
from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor, PSProcessorConfig
from factories import build_fit_state, simulate_known_study
from pytest import approx

ROW_COUNT = 1000
NO_CLIPPING = PSProcessorConfig(clipping_threshold=1e-12)


def simulate_noisy_predictions(seed=0, **options):
    """A study whose predictions are perturbed, so that every term of the score is nonzero."""
    study = simulate_known_study(seed, ROW_COUNT, **options)
    rng = np.random.default_rng(seed + 1)
    study["means"] = study["means"] * rng.uniform(0.8, 1, study["means"].shape)
    odds = study["propensity"] * rng.lognormal(0, 0.2, study["propensity"].shape)
    return study | {"propensity": odds / odds.sum(1, keepdims=True)}


def build_plain_aipw_state(study, **roles):
    return build_fit_state(**study, learner="published", **roles)


def build_doubleml_data(study, cluster=None):
    return dml.DoubleMLData.from_arrays(study["x"], study["y"], study["arm"], cluster_vars=cluster)


def fit_irm(study, cluster=None, **options):
    learners = DMLDummyRegressor(), DMLDummyClassifier()
    model = dml.DoubleMLIRM(
        build_doubleml_data(study, cluster), *learners, ps_processor_config=NO_CLIPPING, **options
    )
    m = study["means"]
    e = study["propensity"]
    return model.fit(external_predictions={"d": {"ml_g0": m[:, :1], "ml_g1": m[:, 1:], "ml_m": e[:, 1:]}})


def fit_apos(study):
    levels = list(range(study["means"].shape[1]))
    learners = DMLDummyRegressor(), DMLDummyClassifier()
    model = dml.DoubleMLAPOS(build_doubleml_data(study), *learners, levels, ps_processor_config=NO_CLIPPING)
    m = study["means"]
    e = study["propensity"]
    arguments = {k: {"ml_g_d_lvl0": m[:, [k]], "ml_g_d_lvl1": m[:, [k]], "ml_m": e[:, [k]]} for k in levels}
    return model.fit(external_predictions=arguments)


def assert_agree(records, estimates, errors):
    assert [record.estimate for record in records] == approx(np.ravel(estimates), rel=1e-9)
    assert [record.std_error for record in records] == approx(np.ravel(errors), rel=1e-9)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("learner", ["published", "auto"])
def test_ate_matches_irm_with_plain_and_normalized_weights(learner, binary):
    study = simulate_noisy_predictions(binary=binary)
    reference_model = fit_irm(study, normalize_ipw=learner == "auto")
    assert_agree(
        query_effects(build_fit_state(**study, learner=learner)), reference_model.coef, reference_model.se
    )


def test_att_matches_irm():
    study = simulate_noisy_predictions()
    reference_model = fit_irm(study, score="ATTE")
    assert_agree(
        query_effects(build_plain_aipw_state(study), "att"), reference_model.coef, reference_model.se
    )


def test_atc_matches_att_with_swapped_arms():
    study = simulate_noisy_predictions()
    swapped = {"arm": 1 - study["arm"]} | {name: study[name][:, ::-1] for name in ("means", "propensity")}
    reference_model = fit_irm(study | swapped, score="ATTE")
    assert_agree(
        query_effects(build_plain_aipw_state(study), "atc"), -reference_model.coef, reference_model.se
    )


def test_overlap_effect_matches_plr():
    study = simulate_noisy_predictions()
    marginal = (study["propensity"] * study["means"]).sum(1, keepdims=True)
    reference_model = dml.DoubleMLPLR(build_doubleml_data(study), DMLDummyRegressor(), DMLDummyRegressor())
    reference_model.fit(external_predictions={"d": {"ml_l": marginal, "ml_m": study["propensity"][:, 1:]}})
    assert_agree(
        query_effects(build_plain_aipw_state(study), "overlap"), reference_model.coef, reference_model.se
    )


def test_weighted_effect_matches_irm():
    study = simulate_noisy_predictions()
    weights = np.random.default_rng(2).lognormal(0, 0.5, ROW_COUNT)
    reference_model = fit_irm(study, weights=weights / weights.mean())
    assert_agree(
        query_effects(build_plain_aipw_state(study, weights=weights)),
        reference_model.coef,
        reference_model.se,
    )


def test_trimmed_effect_matches_irm():
    study = simulate_noisy_predictions()
    keep = study["propensity"].min(1) >= 0.25
    (actual,) = query_effects(build_plain_aipw_state(study), trim=0.25)
    reference_model = fit_irm({name: values[keep] for name, values in study.items() if values is not None})
    assert_agree([actual], reference_model.coef, reference_model.se)
    assert (actual.n, actual.n_trimmed, actual.share_kept) == (keep.sum(), (~keep).sum(), approx(keep.mean()))


@pytest.mark.parametrize(("estimand", "score"), [("ate", "ATE"), ("att", "ATTE")])
def test_clustered_effect_matches_irm_with_correction(estimand, score):
    study = simulate_noisy_predictions()
    cluster = np.arange(ROW_COUNT) // 20
    reference_model = fit_irm(study, cluster, score=score)
    assert_agree(
        query_effects(build_plain_aipw_state(study, cluster=cluster), estimand),
        reference_model.coef,
        reference_model.se * np.sqrt(50 / 49),
    )


def test_effect_with_missing_outcomes_matches_irm():
    study = simulate_noisy_predictions(missing=True)
    factual, observation_probability = (
        study[name][np.arange(ROW_COUNT), study["arm"]] for name in ("means", "observed")
    )
    reference_model = fit_irm(
        study | {"y": factual + np.nan_to_num((study["y"] - factual) / observation_probability)}
    )
    assert_agree(query_effects(build_plain_aipw_state(study)), reference_model.coef, reference_model.se)


def test_means_and_pairs_match_apos():
    study = simulate_noisy_predictions(arm_count=3)
    reference_model = fit_apos(study)
    assert_agree(query_means(build_plain_aipw_state(study)), reference_model.coef, reference_model.se)
    pairs = reference_model.causal_contrast([0, 1])
    assert_agree(query_effects(build_plain_aipw_state(study), pairs=True), pairs.thetas, pairs.ses)


@pytest.mark.parametrize("scale", ["ratio", "odds_ratio"])
def test_ratios_match_apos_delta_method(scale):
    study = simulate_noisy_predictions(binary=True)
    reference_model = fit_apos(study)
    level = reference_model.coef if scale == "ratio" else reference_model.coef / (1 - reference_model.coef)
    slope = (
        1 / reference_model.coef
        if scale == "ratio"
        else 1 / (reference_model.coef * (1 - reference_model.coef))
    )
    influence = reference_model.framework.scaled_psi[:, :, 0] @ (slope * [-1, 1])
    (actual,) = query_effects(build_plain_aipw_state(study), scale=scale)
    assert actual.estimate == approx(level[1] / level[0], rel=1e-9)
    assert actual.log_std_error == approx(np.sqrt(np.sum(influence**2)) / ROW_COUNT, rel=1e-9)


def test_subgroup_effects_match_gate():
    study = simulate_noisy_predictions()
    high = study["x"][:, 0] > 0.3
    reference_model = fit_irm(study).gate(pd.DataFrame({"low": ~high, "high": high})).summary
    assert_agree(
        query_effects(build_plain_aipw_state(study, keep={"high": high}), by="high"),
        reference_model["coef"],
        reference_model["std err"],
    )


def test_joint_intervals_match_multiplier_bootstrap():
    study = simulate_noisy_predictions(arm_count=4)
    reference_model = fit_apos(study).causal_contrast(0)
    reference_model.bootstrap("normal", n_rep_boot=5000)
    actual = query_effects(build_plain_aipw_state(study), joint=True)
    # Its critical value is simulated (error 1%), and has no allowance for degrees of freedom (under 1%).
    widths = np.diff(reference_model.confint(joint=True).to_numpy()).ravel()
    assert [effect.conf_high - effect.conf_low for effect in actual] == approx(widths, rel=0.05)
