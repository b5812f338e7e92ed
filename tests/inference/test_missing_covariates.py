"""The choice of a method for missing covariates, on simulated studies whose effect is known."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import sparse
from scipy.special import expit, softmax

import fiddle_ate as fa

ROW_COUNT = 3000
FIT_OPTIONS = {"folds": 3, "repeats": 1}


def simulate_study(mechanism):
    """`v` and `w` are confounders, `noise` is incomplete but irrelevant, and the effect is 1."""
    rng = np.random.default_rng(0)
    v, w, z, noise, error = rng.standard_normal((5, ROW_COUNT))
    is_missing = z > 0.5 if mechanism == "structural" else rng.random(ROW_COUNT) < expit(0.5 * w - 1)
    if mechanism == "small_stratum":
        is_missing |= z > 1.5
    recorded_v = np.where(is_missing, -0.8, v)
    uses_recorded_value = mechanism in ("unmeasured", "inert", "other_effect")
    t = (rng.random(ROW_COUNT) < expit(0.8 * (recorded_v if uses_recorded_value else v) + 0.4 * w)).astype(
        int
    )
    effect = 1 - 2 * (is_missing - is_missing.mean()) if mechanism == "other_effect" else 1
    y = 2 * (recorded_v if mechanism == "inert" else v) + w + z + effect * t + error
    noise[rng.random(ROW_COUNT) < 0.1] = np.nan
    columns = {"v": np.where(is_missing, np.nan, v), "w": w, "z": z, "noise": noise, "t": t, "y": y}
    return pl.DataFrame(columns, nan_to_null=True)


@cache
def get_fit(mechanism, **options):
    return fa.estimate(simulate_study(mechanism), "y", "t", "*", **FIT_OPTIONS, **options)


def get_finding_codes(fit):
    return {item.message.code for item in fit.findings() if item.topic in ("incomplete", "imputation")}


def is_weighted(fit):
    return fit.outline.notes[0].code == "complete_cases_weighted"


@pytest.mark.parametrize(
    ("mechanism", "expects_weighting", "codes"),
    [
        ("random", True, {"many_incomplete_rows"}),
        ("unmeasured", True, {"missingness_predicts_outcome"}),
        ("inert", False, set()),
        ("other_effect", False, {"effect_differs_in_incomplete_rows"}),
    ],
)
def test_default_is_unbiased(mechanism, expects_weighting, codes):
    fit = get_fit(mechanism)
    (effect,) = fit.effects()
    assert effect.estimate == approx(1, abs=3 * effect.std_error) and effect.std_error < 0.07
    assert (is_weighted(fit), get_finding_codes(fit)) == (expects_weighting, codes)


def test_indicator_option_keeps_bias_of_values_missing_at_random():
    fit = get_fit("random", missing_covariates="indicator")
    (effect,) = fit.effects()
    assert effect.estimate > 1 + 4 * effect.std_error and not is_weighted(fit)


def test_unknown_method_is_rejected():
    with pytest.raises(fa.InputError, match="missing_covariates"):
        get_fit("random", missing_covariates="drop")


def test_structural_missingness_falls_back_and_reports_its_bias():
    fit = get_fit("structural")
    (effect,) = fit.effects()
    (finding,) = (item.message for item in fit.findings() if item.topic == "imputation")
    assert not is_weighted(fit) and finding.values["covariates"].values["names"] == ("v",)
    assert finding.values["bias"] == approx((effect.estimate - 1) / effect.std_error, rel=0.5)


def test_stratum_without_complete_rows_is_counted_and_has_bounded_weights():
    fit = get_fit("small_stratum")
    data = simulate_study("small_stratum")
    values = fit.outline.notes[0].values
    assert values["unsupported_count"] == approx((data["z"] > 1.5).sum(), rel=0.3)
    assert values["unsupported_count"] + values["incomplete_count"] == data["v"].null_count()
    assert fit.rows().to_polars()["chance_complete"].min() > 0.04


def test_outputs_name_covariates_counts_and_assumption(tmp_path):
    fit = get_fit("random")
    data = simulate_study("random")
    fit.save(tmp_path / "study.fiddle")
    fit.report(tmp_path / "report.html")
    loaded_fit = fa.load(tmp_path / "study.fiddle")
    assert list(loaded_fit.effects("att")) == list(fit.effects("att"))
    summary = " ".join(repr(loaded_fit.summary()).split())
    for text in (summary, (tmp_path / "report.html").read_text(), " ".join(fit.outline.model_sentences)):
        assert f"v ({data['v'].null_count()} rows)" in text
        assert f"noise ({data['noise'].null_count()} rows)" in text
        assert "depends on neither the outcome nor the effect" in text


def test_diagnostics_describe_weights_of_estimate():
    fit = get_fit("random")
    data = simulate_study("random")
    rows = fit.rows().to_polars()
    weights = rows["weight"].to_numpy()
    assert np.array_equal(weights > 0, data["v"].is_not_null())
    assert rows["score[1 vs 0]"].mean() == approx(fit.effects()[0].estimate)
    by_arm = [weights * (data["t"] == arm).to_numpy() for arm in (0, 1)]
    effective_sizes = [values.sum() ** 2 / (values @ values) for values in by_arm]
    assert [arm.effective_rows for arm in fit.overlap().arms] == approx(effective_sizes)
    control_mean, treated_mean = (np.average(data["w"], weights=values) for values in by_arm)
    pooled_sd = np.sqrt(data.group_by("t").agg(pl.col("w").var())["w"].mean())
    (record,) = (item for item in fit.balance() if item.covariate == "w")
    assert record.after == approx((treated_mean - control_mean) / pooled_sd, abs=1e-4)
    assert [control_mean, treated_mean] == approx([data["w"].mean()] * 2, abs=0.08)
    assert ("missingness", "covariates") in {(item.role, item.target) for item in fit.model_fit().models}


def test_heterogeneity_along_incomplete_covariate_has_true_slope():
    data = simulate_study("random").with_columns(pl.col("y") + pl.col("t") * pl.col("v").fill_null(0))
    fit = fa.estimate(data, "y", "t", "*", **FIT_OPTIONS)
    _, slope = fit.heterogeneity(on="v").projection
    assert slope.estimate == approx(1, abs=3 * slope.std_error) and slope.std_error < 0.1
    assert fit.effect_curve("w").to_polars().height and is_weighted(fit)


def test_sparse_input_is_weighted():
    data = simulate_study("random")
    x = sparse.csr_array(data.drop("t", "y").to_numpy())
    fit = fa.estimate(x, data["y"], data["t"], **FIT_OPTIONS)
    assert fit.effects()[0].estimate == approx(get_fit("random").effects()[0].estimate, abs=0.03)


def test_missing_category_with_three_arms_clusters_weights_and_binary_outcome():
    rng = np.random.default_rng(1)
    row_count = 8000
    level = rng.integers(3, size=row_count)
    w = rng.standard_normal(row_count)
    signal = np.array([-2, 0.5, 2])[level]
    propensity = softmax(np.outer(signal, [0, 0.5, -0.4]), axis=1)
    t = (rng.random(row_count)[:, None] > propensity.cumsum(1)).sum(1)
    y = (rng.random(row_count) < expit(signal + 0.5 * w)).astype(int)
    labels = np.where(rng.random(row_count) < expit(0.6 * w - 0.6), None, np.array(list("abc"))[level])
    data = pl.DataFrame({"grade": labels.tolist(), "w": w})
    cluster = np.arange(row_count) // 10
    fit = fa.estimate(data, y, t, control=0, cluster=cluster, weights=np.exp(w / 4), **FIT_OPTIONS)
    assert is_weighted(fit)
    assert all(abs(effect.estimate) < min(3 * effect.std_error, 0.05) for effect in fit.effects())


@pytest.mark.parametrize("is_missing_jointly", [True, False])
def test_columns_behind_factor_are_required_only_if_missing_jointly(is_missing_jointly):
    rng = np.random.default_rng(2)
    row_count = 1500
    factor, age, error = rng.standard_normal((3, row_count))
    genes = factor[:, None] + rng.standard_normal((row_count, 200))
    genes[rng.random(row_count) < 0.35 if is_missing_jointly else rng.random(genes.shape) < 0.05] = np.nan
    t = (rng.random(row_count) < expit(0.8 * factor)).astype(int)
    fit = fa.estimate(np.c_[age, genes], 2 * factor + age + t + error, t, **FIT_OPTIONS)
    (effect,) = fit.effects()
    assert effect.estimate == approx(1, abs=3 * effect.std_error)
    assert is_weighted(fit) == is_missing_jointly


def test_streamed_input_is_weighted(streaming, tmp_path):
    simulate_study("random").write_parquet(tmp_path / "data.parquet", row_group_size=500)
    fit = fa.estimate(tmp_path / "data.parquet", "y", "t", "*", **FIT_OPTIONS)
    (effect,) = fit.effects()
    assert effect.estimate == approx(1, abs=3 * effect.std_error) and is_weighted(fit)
