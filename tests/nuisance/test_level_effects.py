"""Level effects: the mixed model against closed forms, and the estimates against simulated truths."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from factories import build_fit_state
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import fiddle_ate as fa
from fiddle_ate.analyses.parameter_estimates import estimate_parameters
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.level_columns import LevelCandidates
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.inference.query import build_query
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.nuisance.levels.grouping import build_grouping
from fiddle_ate.nuisance.levels.mixed_model import RandomIntercept, fit_mixed_model
from fiddle_ate.nuisance.levels.pipeline import fit_level_effects
from fiddle_ate.nuisance.postprocessing import build_predictions
from fiddle_ate.nuisance.preparation import prepare_tasks
from fiddle_ate.options.queries import QueryOptions
from fiddle_ate.selection.family import Gaussian

ROW_COUNT = 1000


class SiteStudy(NamedTuple):
    codes: dict[str, np.ndarray]
    x: np.ndarray
    arm: np.ndarray
    y: np.ndarray
    roles: dict[str, np.ndarray]
    truth: float
    oracle: float


def simulate_sites(
    seed,
    *,
    site_count=200,
    treatment_slope=0.8,
    outcome_slope=1.0,
    effect_slope=0.0,
    case_mix_slope=0.0,
    baseline_log_odds=None,
    arm_count=2,
    has_weights=False,
    second_code=None,
    cluster=None,
):
    """Simulate one standard normal effect for each site; each slope is that of one variable on it."""
    rng = np.random.default_rng([14, seed])
    rows = np.arange(ROW_COUNT)
    units = rows // 4 if cluster == "patient" else rows
    site = rng.integers(site_count, size=ROW_COUNT)[units]
    codes = {"site": site}
    level_effect = rng.standard_normal(site_count)[site]
    if second_code:
        codes["second"] = site // 10 if second_code == "nested" else rng.integers(20, size=ROW_COUNT)
        level_effect += rng.standard_normal(20)[codes["second"]]
    x = rng.standard_normal(ROW_COUNT) + case_mix_slope * level_effect
    propensity = softmax(np.outer(treatment_slope * level_effect, [0, 1, -0.5][:arm_count]), axis=1)
    arm = (rng.random(ROW_COUNT)[units, None] > propensity.cumsum(1)).sum(1)
    effect = 0.5 + effect_slope * level_effect
    means = (outcome_slope * level_effect + x / 2)[:, None] + np.outer(effect, np.arange(arm_count))
    y = means[rows, arm] + rng.standard_normal(ROW_COUNT)[units]
    if baseline_log_odds is not None:
        means = expit(means + baseline_log_odds)
        y = rng.binomial(1, means[rows, arm]).astype(float)
    roles = {"weights": rng.lognormal(0, 0.5, ROW_COUNT)} if has_weights else {}
    roles |= {"cluster": units if cluster == "patient" else site // 2} if cluster else {}
    truth = np.average(means[:, 1] - means[:, 0], weights=roles.get("weights"))
    representer = (arm == 1) / propensity[:, 1] - (arm == 0) / propensity[:, 0]
    oracle = truth + np.average(representer * (y - means[rows, arm]), weights=roles.get("weights"))
    return SiteStudy(codes, x, arm, y, roles, truth, oracle)


def estimate_with_levels(study):
    """Add level effects to least-squares fits on x; return the estimate of arm 1 and the covariates."""
    arms = np.eye(study.arm.max() + 1)[study.arm]
    state = build_fit_state(study.arm, study.y, arms, arms, **study.roles)
    candidates = LevelCandidates(
        source=InMemorySource(Block(np.column_stack(list(study.codes.values())))),
        decoder=CovariateDecoder(EncodingSpec(tuple(study.codes))),
        fields=np.arange(len(study.codes)),
        rare_dummies=np.empty(0, int),
    )
    rows = replace(state.design.build_row_structure(state.sample), level_candidates=candidates)
    tasks = prepare_tasks(state.design.build_tasks(state.sample), rows)
    outcome, treatment = tasks
    coefficients = np.linalg.lstsq(np.c_[arms, study.x], outcome.target.response)[0]
    outcome_mean = coefficients[:-1] + coefficients[-1] * study.x[:, None]
    if outcome.target.family.predicts_probability:
        outcome_mean = outcome_mean.clip(study.y.mean() / 4, 0.9)
    design = np.c_[np.ones(ROW_COUNT), study.x]
    propensity = (design @ np.linalg.lstsq(design, arms)[0]).clip(0.05, 0.95)
    means = {
        outcome.name: outcome_mean[None, None],
        treatment.name: propensity[None, None, :, -treatment.target.output_count :],
    }
    levels = fit_level_effects(tasks, rows, means, features=(study.x / study.x.std())[:, None])
    predictions = build_predictions(
        tasks, means | levels.means, 1, calibrate=True, mean_errors=levels.mean_errors
    )
    state = replace(state, nuisances=replace(state.nuisances, predictions=predictions.pooled))
    estimates = estimate_parameters(build_query(state, QueryOptions(), "effects")).by_key
    return next(iter(estimates.values())).summary, levels.covariates


@pytest.mark.parametrize("has_clusters", [False, True])
def test_leave_out_effects_equal_ridge_regression_without_the_unit(has_clusters):
    rng = np.random.default_rng(0)
    codes, clusters = rng.integers([12, 9], size=(60, 2)).T
    response, weight, x = rng.standard_normal(60), rng.uniform(0.5, 2, 60), rng.standard_normal(60)
    grouping = build_grouping(codes, clusters if has_clusters else None, keeps_clusters=True)
    fit = fit_mixed_model(
        Gaussian(),
        response,
        weight=weight,
        offset=np.zeros(60),
        regressors=x[None],
        intercepts=[RandomIntercept(grouping, 1.5)],
    )
    units = clusters if has_clusters else np.arange(60)
    weights = weight * (codes[:, None] == codes) * (units[:, None] != units)
    smoother = weights / (weights.sum(1, keepdims=True) + 1.5)
    assert_allclose(fit.leave_out_effects, smoother @ (response - fit.coefficients[0] * x), atol=1e-12)
    assert_allclose(fit.effect_gradient[0], -smoother @ x, atol=1e-12)


def test_pair_moment_equals_the_sum_over_pairs_and_has_unit_variance():
    rng = np.random.default_rng(1)
    codes = np.arange(300) % 60
    grouping = build_grouping(codes, None, keeps_clusters=False)
    draws = rng.standard_normal((400, 2, 300))
    is_pair = (codes[:, None] == codes) & ~np.eye(300, dtype=bool)
    moments = [grouping.compute_pair_moment(first, first + second) for first, second in draws]
    ratios = [moments[k].total / (draws[k, 0] @ is_pair @ draws[k].sum(0)) for k in range(3)]
    assert_allclose(ratios, ratios[0])
    z_scores = [moment.z_score for moment in moments]
    assert_allclose([np.mean(z_scores), np.std(z_scores)], [0, 1], atol=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"baseline_log_odds": 0},
        {"baseline_log_odds": -3},
        {"arm_count": 3},
        {"effect_slope": 1},
        {"case_mix_slope": 1},
        {"has_weights": True},
        {"second_code": "crossed"},
        {"second_code": "nested"},
        {"cluster": "site", "site_count": 60},
        {"cluster": "patient", "site_count": 40},
    ],
    ids=str,
)
def test_confounding_by_levels_is_removed(options):
    studies = [simulate_sites(seed, **options) for seed in range(20)]
    summaries = [estimate_with_levels(study)[0] for study in studies]
    errors = [
        (item.value - study.oracle) / item.std_error for item, study in zip(summaries, studies, strict=True)
    ]
    unadjusted, _ = estimate_with_levels(studies[0]._replace(codes={"constant": np.zeros(ROW_COUNT)}))
    assert unadjusted.value - studies[0].oracle > 1.5 * unadjusted.std_error
    assert abs(np.mean(errors)) < 0.5
    assert np.std(errors) < 1


def test_standard_error_includes_the_coefficients_at_two_rows_a_level():
    studies = [simulate_sites(seed, site_count=ROW_COUNT) for seed in range(200)]
    summaries = [estimate_with_levels(study)[0] for study in studies]
    z_scores = [(item.value - 0.5) / item.std_error for item in summaries]
    assert np.sqrt(np.mean(np.square(z_scores))) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("treatment_slope", [0, 0.8])
def test_levels_that_do_not_affect_the_outcome_are_rarely_selected(treatment_slope):
    studies = [simulate_sites(seed, treatment_slope=treatment_slope, outcome_slope=0) for seed in range(30)]
    assert sum(bool(estimate_with_levels(study)[1]) for study in studies) <= 4


def test_levels_that_affect_only_the_outcome_narrow_the_interval():
    study = simulate_sites(0, treatment_slope=0, outcome_slope=2)
    unadjusted, _ = estimate_with_levels(study._replace(codes={"constant": np.zeros(ROW_COUNT)}))
    assert estimate_with_levels(study)[0].std_error < 0.6 * unadjusted.std_error


def test_equivalent_codes_are_selected_once():
    study = simulate_sites(0)
    codes = study.codes | {"recoded": study.codes["site"] * 7 % 200}
    assert len(estimate_with_levels(study._replace(codes=codes))[1]) == 1


@pytest.mark.parametrize("is_text", [False, True])
def test_fit_adjusts_for_sites_and_names_them(is_text, tmp_path):
    study = simulate_sites(0, cluster="site" if is_text else None)
    site = study.codes["site"]
    frame = pl.DataFrame({"x": study.x, "site_id": [f"s{code}" for code in site] if is_text else site})
    fit = fa.estimate(frame, study.y, study.arm, folds=2, **study.roles)
    effect = fit.effects()[0]
    assert abs(effect.estimate - study.oracle) < 1.5 * effect.std_error
    assert fit.outline.level_covariates == ("site_id",)
    assert "Level effects for site_id." in " ".join(str(fit.summary()).split())
    assert any("levels of site_id" in sentence for sentence in fit.outline.model_sentences)
    fit.save(tmp_path / "study.fiddle")
    assert fa.load(tmp_path / "study.fiddle").effects("att")[0] == fit.effects("att")[0]


@pytest.mark.parametrize("is_clustered", [False, True])
def test_treatment_assigned_by_level_gets_no_level_effects(is_clustered):
    study = simulate_sites(0, treatment_slope=0)
    site = study.codes["site"]
    arm = np.random.default_rng(0).integers(2, size=200)[site]
    frame = pl.DataFrame({"x": study.x, "site": site})
    y = study.y + 0.5 * (arm - study.arm)
    fit = fa.estimate(frame, y, arm, folds=2, cluster=site if is_clustered else None)
    assert not fit.outline.level_covariates
    assert ("assignment" in [finding.topic for finding in fit.findings()]) != is_clustered
    assert fit.effects()[0].estimate == pytest.approx(0.5, abs=0.5)
