"""Level effects, complete-case weighting and `always_adjust` in one fit."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit

import fiddle_ate as fa
from fiddle_ate.inference.missing_covariates import models

FIT_OPTIONS = {"folds": 3, "repeats": 1}
ROLES = {"cluster": "region", "keep": "cohort", "always_adjust": ["weak", "ward"]}

pytestmark = pytest.mark.filterwarnings("error")


def simulate_study(seed=0, row_count=2000):
    """The confounders are `site`, nested in `region`, `w` and the incomplete `v`. The effect is 1."""
    rng = np.random.default_rng(seed)
    v, w, weak, noise = rng.standard_normal((4, row_count))
    site = rng.integers(120, size=row_count)
    site_effect = rng.standard_normal(120)[site]
    t = rng.binomial(1, expit(0.7 * v + 0.3 * w + 0.5 * site_effect))
    columns = {
        "v": np.where(rng.random(row_count) < expit(0.5 * w - 1), np.nan, v),
        "w": w,
        "weak": weak,
        "site": [f"s{code}" for code in site],
        "ward": [f"w{code}" for code in rng.integers(row_count // 3, size=row_count)],
        "region": site // 2,
        "cohort": rng.choice(["early", "late"], row_count),
        "t": t,
        "y": t + 2 * v + w + site_effect + noise,
    }
    return pl.DataFrame(columns, nan_to_null=True)


@cache
def get_fit():
    return fa.estimate(simulate_study(), "y", "t", "*", **ROLES, **FIT_OPTIONS)


@pytest.mark.parametrize(
    "options", [{"covariates": "*", "always_adjust": "ward"}, {"covariates": ["ward", "x*"]}]
)
def test_forced_category_gets_level_effects_without_evidence(options):
    """The dummies of `ward` would exceed the limits of both the explicit and the default option."""
    frame = simulate_study(row_count=600).select("ward", "t", y=pl.col("t") + pl.col("weak"), x="w")
    fit = fa.estimate(frame, "y", "t", **options, **FIT_OPTIONS)
    assert fit.outline.always_adjust == fit.outline.level_covariates == ("ward",)
    (effect,) = fit.effects()
    assert effect.estimate == approx(1, abs=3 * effect.std_error) and effect.std_error < 0.12
    assert not fa.estimate(frame, "y", "t", "*", **FIT_OPTIONS).outline.level_covariates


def test_forced_dummies_count_for_learner_without_level_effects():
    with pytest.raises(fa.InputError) as error:
        fa.estimate(simulate_study(row_count=600), "y", "t", "*", always_adjust="ward", learner="fast-nn")
    assert error.value.code == "always_adjust_has_too_many_columns"


def test_completeness_model_includes_forced_columns_that_remain_active(monkeypatch):
    fits = []
    cross_fit_tasks = models.cross_fit_tasks

    def record_fit(*arguments, **options):
        fits.append(cross_fit_tasks(*arguments, **options))
        return fits[-1]

    monkeypatch.setattr(models, "cross_fit_tasks", record_fit)
    fit = fa.estimate(
        simulate_study(), "y", "t", ["v", "w", "weak"], always_adjust=["v", "weak"], folds=2, repeats=1
    )
    (selection,) = fits[-1].selections
    names = [fit.state.sample.encoding.sources[column] for column in selection.columns]
    assert "v" not in names and selection.fold_counts[names.index("weak")] == 2


def test_pattern_with_cluster_and_keep_gets_every_adjustment():
    fit = get_fit()
    assert fit.outline.always_adjust == ("weak", "ward")
    assert set(fit.outline.level_covariates) == {"site", "ward"}
    assert fit.outline.notes[0].code == "complete_cases_weighted"
    for effect in (*fit.effects(), *fit.effects("att"), *fit.effects(by="cohort")):
        assert effect.estimate == approx(1, abs=3.5 * effect.std_error) and effect.std_error < 0.15
        assert effect.n_clusters == 60


def test_benchmarks_measure_covariates_of_every_adjustment():
    benchmarks = get_fit().sensitivity(benchmarks=["site", "v", "ward"], data=simulate_study()).benchmarks
    site, incomplete, ward = benchmarks
    assert site.cf_y > 0.4 and site.shift > 0.2
    assert incomplete.cf_y > 0.4 and incomplete.shift > 0.5
    assert ward.cf_y < 0.05 and abs(ward.shift) < 0.1
