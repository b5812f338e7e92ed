"""The remainder through the public interface: its benefit, its identities, and degenerate studies."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import sparse
from scipy.special import expit

import fiddle_ate as fa
from benchmarks import designs
from fiddle_ate.nuisance.config import CrossFitTuning, get_tuning, use_tuning
from fiddle_ate.nuisance.posterior.joint_model import Effort
from fiddle_ate.nuisance.posterior.pipeline import MAX_TRAINING_ROWS, ChainSchedule

FIT_OPTIONS = {"folds": 3, "repeats": 1}
SEEDS = range(3)
# Long enough for the joint network to improve on the stack in `simulate_hard_study`.
MEDIUM_CHAINS = CrossFitTuning(
    chain_schedule=ChainSchedule(
        short=Effort(chain_count=2, reference_step_count=500, draw_count=6),
        long=Effort(chain_count=2, reference_step_count=1000, draw_count=6),
    )
)


def simulate_hard_study(seed, row_count=2000):
    return designs.simulate_max_score(seed, n=row_count, p=20)


def fit_study(study, tuning, **options):
    with use_tuning(tuning):
        return fa.estimate(study.x, study.outcome, study.treatment, **FIT_OPTIONS, **options)


@cache
def get_hard_fit(seed):
    return fit_study(simulate_hard_study(seed), CrossFitTuning())


def get_topics(fit):
    return {finding.topic for finding in fit.findings()}


def compute_plain_aipw(fit):
    """Return the AIPW estimate with Hajek's weights, and its standard error, from the columns of `rows`."""
    rows = fit.rows()
    arm_scores = []
    for arm in ("0", "1"):
        prediction = np.asarray(rows[f"prediction[{arm}]"])
        weights = (np.asarray(rows["arm"]) == arm) / np.asarray(rows[f"propensity[{arm}]"])
        arm_scores.append(prediction + weights / weights.mean() * (np.asarray(rows["outcome"]) - prediction))
    scores = arm_scores[1] - arm_scores[0]
    return scores.mean(), scores.std() / np.sqrt(len(scores))


def test_remainder_reduces_error_and_widens_interval():
    errors = []
    for seed in SEEDS:
        fit = get_hard_fit(seed)
        (effect,) = fit.effects()
        aipw, aipw_std_error = compute_plain_aipw(fit)
        errors.append(np.abs(np.array([effect.estimate, aipw]) - simulate_hard_study(seed).oracle))
        assert effect.std_error > 1.1 * aipw_std_error
    error, aipw_error = np.mean(errors, 0)
    assert error < 0.7 * aipw_error
    assert sum("remainder" in get_topics(get_hard_fit(seed)) for seed in SEEDS) >= len(SEEDS) - 1


@pytest.mark.parametrize("seed", SEEDS)
def test_easy_study_has_no_remainder_finding(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((500, 5))
    study = designs.sample_study(rng, x, expit(0.5 * x[:, 0]), x[:, 0] + x[:, 1])
    assert "remainder" not in get_topics(fit_study(study, CrossFitTuning()))


@pytest.mark.parametrize("seed", SEEDS)
def test_model_fit_reports_remainder(seed):
    fit = get_hard_fit(seed)
    (comparison,) = fit.model_fit().estimators
    aipw, aipw_std_error = compute_plain_aipw(fit)
    assert comparison.doubly_robust == approx(aipw - comparison.remainder)
    assert comparison.std_error == approx(np.hypot(aipw_std_error, comparison.remainder_std_error), rel=0.02)
    assert "Remainder" in str(fit.model_fit())


def test_model_fit_omits_zero_remainder():
    model_fit = fit_study(simulate_hard_study(0, 300), CrossFitTuning(), learner="fast-nn").model_fit()
    (comparison,) = model_fit.estimators
    assert comparison.remainder == comparison.remainder_std_error == 0
    assert "remainder" not in str(model_fit).lower()


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
def test_results_agree_on_corrected_estimate(estimand):
    fit = get_hard_fit(0)
    assert fit.model_fit(estimand).estimators[0].remainder != 0
    (effect,) = fit.effects(estimand)
    means = {mean.arm: mean.estimate for mean in fit.means(estimand)}
    assert effect.estimate == approx(means["1"] - means["0"])
    assert np.mean(np.asarray(fit.rows(estimand)["score[1 vs 0]"])) == approx(effect.estimate)
    (bounds,) = fit.sensitivity(estimand=estimand, cf_y=0, cf_d=0).bounds
    assert (bounds.lower, bounds.upper) == approx((effect.estimate, effect.estimate))
    (two_sided,) = fit.effects(estimand, level=0.9)  # Each limit of the bounds is one-sided, at 0.95.
    assert (bounds.conf_low, bounds.conf_high) == approx((two_sided.conf_low, two_sided.conf_high))


def test_saved_study_keeps_remainder(tmp_path):
    fit = get_hard_fit(0)
    loaded_fit = fa.load(fit.save(tmp_path / "study.fiddle"))
    assert list(loaded_fit.effects("att")) == list(fit.effects("att"))
    assert loaded_fit.model_fit().estimators == fit.model_fit().estimators
    assert get_topics(loaded_fit) == get_topics(fit)


def test_debiasing_shift_enters_remainder_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1000, 300))
    signal = x @ rng.normal(0, 0.06, 300)
    fit = fit_study(designs.sample_study(rng, x, expit(signal), signal), get_tuning())
    assert fit.state.nuisances.predictions["outcome:outcome"].debiasing_shift is not None
    (comparison,) = fit.model_fit().estimators
    assert comparison.doubly_robust == approx(compute_plain_aipw(fit)[0] - comparison.remainder)
    assert np.mean(np.asarray(fit.rows()["score[1 vs 0]"])) == approx(comparison.doubly_robust)
    assert list(fa.load(fit.save(tmp_path / "study.fiddle")).effects("att")) == list(fit.effects("att"))


def test_remainder_is_independent_of_thread_count():
    study = simulate_hard_study(0)
    serial, parallel = (fit_study(study, MEDIUM_CHAINS, n_jobs=count).model_fit() for count in (1, 3))
    assert serial.estimators == parallel.estimators and serial.estimators[0].remainder != 0


def build_degenerate_study(case):
    """Return the covariates, the outcome and the treatment."""
    rng = np.random.default_rng(0)
    row_count = {"30 rows": 30, "ten arms": 600}.get(case, 300)
    x = rng.standard_normal((row_count, 6))
    confounder = x[:, :3].max(1) - 0.8
    t = rng.binomial(1, expit(confounder))
    noise = rng.standard_normal(row_count)
    y = t + 2 * confounder + noise
    match case:
        case "no selected columns":
            return rng.standard_normal((row_count, 300)), noise, rng.integers(2, size=row_count)
        case "one binary covariate":
            return (confounder[:, None] > 0).astype(float), y, t
        case "constant arm":
            y = y * t
        case "no events in one arm":
            y = t * (y > 1)
        case "nearly no noise":
            y = t + x[:, 0] + 1e-6 * noise
        case "missing outcomes":
            y[rng.random(row_count) < 0.7] = np.nan
        case "many outcomes":
            y = pl.DataFrame(y[:, None] + rng.standard_normal((row_count, 12)))
        case "ten arms":
            t = rng.integers(10, size=row_count)
        case "sparse":
            x = sparse.csr_array(x.clip(0))
    return x, y, t


def assert_finite_results(fit):
    for record in (*fit.effects(), *fit.means()):
        assert np.isfinite([record.estimate, record.std_error, record.conf_low, record.conf_high]).all()
    for record in fit.model_fit().estimators:
        assert np.isfinite([record.remainder, record.remainder_std_error]).all()
    assert not re.search(r"\bnan\b", str(fit.summary()), re.IGNORECASE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "case",
    [
        "no selected columns",
        "one binary covariate",
        "constant arm",
        "no events in one arm",
        "nearly no noise",
        "30 rows",
        "missing outcomes",
        "many outcomes",
        "ten arms",
        "sparse",
    ],
)
def test_degenerate_study_has_finite_results(case):
    with use_tuning(MEDIUM_CHAINS):
        fit = fa.estimate(*build_degenerate_study(case), control=0, folds=2, repeats=1)
    assert_finite_results(fit)


@pytest.mark.filterwarnings("error")
def test_error_draws_cover_rows_that_the_chains_omit():
    study = simulate_hard_study(0, MAX_TRAINING_ROWS + 500)
    fit = fit_study(study, replace(MEDIUM_CHAINS, max_full_sample_rows=2000))
    assert_finite_results(fit)
    (comparison,) = fit.model_fit().estimators
    assert abs(comparison.doubly_robust - study.oracle) < abs(compute_plain_aipw(fit)[0] - study.oracle)


@pytest.mark.filterwarnings("error")
def test_streamed_study_has_remainder_in_subgroup_of_few_rows(streaming, tmp_path):
    study = simulate_hard_study(0)
    is_small = np.zeros(len(study.x), bool)
    for arm in (0, 1):
        is_small[np.flatnonzero(study.treatment == arm)[:3]] = True
    frame = pl.DataFrame(study.x).with_columns(y=study.outcome, t=study.treatment, is_small=is_small)
    frame.write_parquet(path := tmp_path / "study.parquet", row_group_size=500)
    with use_tuning(MEDIUM_CHAINS):
        fit = fa.estimate(path, "y", "t", "column_*", keep="is_small", **FIT_OPTIONS)
    assert_finite_results(fit)
    assert fit.model_fit().estimators[0].remainder != 0
    large, small = fit.effects(by="is_small")
    assert np.isfinite(small.estimate) and large.std_error < small.std_error < np.inf
