from dataclasses import replace

import numpy as np
import pytest
from analyses.queries import (
    query_balance,
    query_effects,
    query_model_fit,
    query_overlap,
)
from factories import build_fit_state, simulate_known_study
from pytest import approx
from scipy.sparse import csr_array
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from fiddle_ate import InputError, estimate
from fiddle_ate.analyses.diagnostics.baseline import summarize_baseline
from fiddle_ate.analyses.diagnostics.selected import summarize_selection
from fiddle_ate.data.sample import Dataset, ExcludedRows
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.results import Selection


def simulate_three_covariates(seed=0, n=1500, arm_count=2):
    study = simulate_known_study(seed, n, arm_count)
    rng = np.random.default_rng(99)
    extra_columns = np.column_stack(
        [1e6 + 30 * rng.standard_normal(n) + 10 * study["x"][:, 0], rng.random(n) < 0.2]
    )
    return study | {"x": np.hstack([study["x"], extra_columns])}


def add_factor(fit, matrix):
    """Return the same fit, with the mean of the first two columns as a factor."""
    weights = np.array([[0.5], [0.5], [0.0]])
    original_features = fit.nuisances.features
    values = np.hstack([matrix.dot(weights), original_features.values])
    loadings = np.array([[0.6], [-0.8], [0.0]])
    features = replace(
        original_features, weights=weights, loadings=loadings, variance_share=np.array([0.3]), values=values
    )
    nuisances = replace(fit.nuisances, features=features)
    return replace(
        fit, nuisances=nuisances, balance=fit.design.compute_balance(Dataset(fit.sample, matrix), nuisances)
    )


def compute_variance(values, weights):
    return np.cov(values, aweights=weights)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
@pytest.mark.parametrize(("arm_count", "weighted"), [(2, False), (3, True)])
def test_balance_matches_standardized_difference_formula(estimand, arm_count, weighted):
    study = simulate_three_covariates(arm_count=arm_count)
    arm = study["arm"]
    e = study["propensity"]
    w = np.random.default_rng(1).uniform(0.5, 3, len(arm)) if weighted else np.ones(len(arm))
    table = query_balance(build_fit_state(**study, weights=w if weighted else None), estimand)
    assert len(table.after) == 3 * (arm_count - 1)
    assert (np.diff(np.abs(table.after)) <= 0).all()
    for contrast, name, before, after in zip(
        table.contrast, table.covariate, table.before, table.after, strict=True
    ):
        k = int(contrast[0])
        x = study["x"][:, int(name[1:])]
        tilt = {"ate": 1, "att": e[:, k], "atc": e[:, 0], "overlap": 1 / (1 / e).sum(1)}[estimand]
        factual, other = (compute_variance(x[arm == j], w[arm == j]) for j in (k, 0))
        reference_sd = np.sqrt({"att": factual, "atc": other}.get(estimand, (factual + other) / 2))
        raw = [np.average(x, weights=w * (arm == j)) for j in (k, 0)]
        tilted = [np.average(x, weights=w * (arm == j) * tilt / e[:, j]) for j in (k, 0)]
        assert before == approx((raw[0] - raw[1]) / reference_sd, abs=1e-4)
        assert after == approx((tilted[0] - tilted[1]) / reference_sd, abs=1e-4)


def test_balance_sums_match_for_sparse_and_dense():
    study = simulate_three_covariates()
    fit = build_fit_state(**study)
    x = study["x"]
    matrix = Matrix.from_source(InMemorySource(Block(x[:, :2], csr_array(x[:, 2:]))))
    sums = fit.design.compute_balance(Dataset(fit.sample, matrix), fit.nuisances)
    for name in ("means", "noise", "variances"):
        assert getattr(sums, name) == approx(getattr(fit.balance, name), abs=1e-5)


def test_balance_lists_factors_and_omits_unused_columns():
    study = simulate_three_covariates()
    study["x"][:, 2] = 7
    matrix = Matrix.from_source(InMemorySource(Block(study["x"])))
    fit = add_factor(build_fit_state(**study), matrix)
    table = query_balance(fit)
    assert dict(zip(table.covariate, table.kind, strict=True)) == {
        "factor 1": "factor",
        "x0": "covariate",
        "x1": "covariate",
    }
    factor = fit.nuisances.features.values[:, 0]
    treated = study["arm"] == 1
    reference_sd = np.sqrt((factor[treated].var(ddof=1) + factor[~treated].var(ddof=1)) / 2)
    expected = (factor[treated].mean() - factor[~treated].mean()) / reference_sd
    assert table.before[table.kind == "factor"] == approx([expected], abs=1e-4)


def test_balance_att_is_finite_for_column_constant_in_treated():
    study = simulate_three_covariates()
    study["x"][study["arm"] == 1, 2] = 0
    table = query_balance(build_fit_state(**study), "att")
    assert table.covariate[0] == "x2"
    assert -1.5 < table.after[0] < -0.3


def test_selection_names_columns_and_counts_folds():
    study = simulate_three_covariates()
    fit = add_factor(build_fit_state(**study), Matrix.from_source(InMemorySource(Block(study["x"]))))
    treatment_selection = Selection("treatment", "t", np.array([2, 0]), np.array([5, 1]))
    result = summarize_selection(
        replace(fit, nuisances=replace(fit.nuisances, selections=(treatment_selection,)))
    )
    assert [(item.covariate, item.folds, item.of_folds) for item in result.covariates] == [
        ("x2", 5, 5),
        ("x0", 1, 5),
    ]
    (factor,) = result.factors
    assert (factor.name, factor.columns, factor.loadings) == ("factor 1", ("x1", "x0"), (-0.8, 0.6))


def test_baseline_counts_levels_and_missing_values():
    study = simulate_three_covariates()
    treated = study["arm"] == 1
    rng = np.random.default_rng(2)
    site = rng.choice(["north", "south"], 1500)
    income = rng.normal(50, 5, 1500)
    income[:100] = np.nan
    records = summarize_baseline(build_fit_state(**study, keep={"site": site, "income": income}))
    treated_records = {(record.covariate, record.level): record for record in records if record.arm == "1"}
    assert len(records) == 2 * len(treated_records) == 12
    south = treated_records["site", "south"]
    income_record = treated_records["income", None]
    flag = treated_records["x2", None]
    assert (south.count, south.mean) == approx(
        ((site[treated] == "south").sum(), (site[treated] == "south").mean())
    )
    assert (income_record.mean, income_record.sd) == approx(
        (np.nanmean(income[treated]), np.nanstd(income[treated], ddof=1))
    )
    assert (income_record.missing, income_record.rows) == (treated[:100].sum(), treated.sum())
    assert (flag.count, flag.sd) == (study["x"][treated, 2].sum(), None)


def test_baseline_suppresses_identifier_levels():
    ids = np.array([f"patient {i}" for i in range(1000)])
    records = summarize_baseline(build_fit_state(**simulate_known_study(), keep={"id": ids}))
    assert {record.level for record in records if record.covariate == "id"} == {"(other levels)"}


def test_baseline_uses_balance_sums_for_unretained_columns():
    fit = build_fit_state(**simulate_three_covariates())
    exact_records = {(record.covariate, record.arm): record for record in summarize_baseline(fit)}
    records_from_sums = summarize_baseline(replace(fit, sample=replace(fit.sample, variables=())))
    assert [record.covariate for record in records_from_sums[::2]] == ["x0", "x1", "x2"]
    for record in records_from_sums[:4]:
        expected = exact_records[record.covariate, record.arm]
        assert (record.mean, record.sd) == approx((expected.mean, expected.sd), abs=1e-3)


def test_overlap_reports_effective_sizes_and_histograms():
    study = simulate_known_study()
    treated = study["arm"] == 1
    e = study["propensity"][:, 1]
    result = query_overlap(build_fit_state(**study), "att")
    odds = (e / (1 - e))[~treated]
    assert [arm.effective_rows for arm in result.arms] == approx(
        [odds.sum() ** 2 / (odds**2).sum(), treated.sum()]
    )
    assert result.arms[1].propensity_median == approx(np.median(e[treated]))
    (histogram,) = result.histograms
    assert histogram.shares[1] == approx(np.histogram(e[treated], histogram.edges)[0] / treated.sum())


def test_overlap_att_weights_control_per_contrast():
    result = query_overlap(build_fit_state(**simulate_known_study(arm_count=3)), "att", top=0)
    assert [(arm.contrast, arm.arm) for arm in result.arms] == [
        ("1 vs 0", "0"),
        ("1 vs 0", "1"),
        ("2 vs 0", "0"),
        ("2 vs 0", "2"),
    ]
    assert result.influential == ()


def test_overlap_influential_row_has_input_index_and_shift():
    study = simulate_known_study()
    study["y"][500] += 60
    fit = build_fit_state(**study, excluded_rows=(ExcludedRows("no treatment", np.array([3, 4])),))
    row = query_overlap(fit, top=3).influential[0]
    leave_one_out_state = build_fit_state(
        **{name: np.delete(v, 500, 0) for name, v in study.items() if v is not None}
    )
    assert row.row == 502
    assert row.shift == approx(
        query_effects(leave_one_out_state)[0].estimate - query_effects(fit)[0].estimate, rel=0.02
    )
    with pytest.raises(InputError, match="`top` is -1"):
        query_overlap(fit, top=-1)


def test_model_fit_matches_scikit_learn():
    study = simulate_known_study(missing=True)
    study["propensity"] = study["propensity"].round(1)  # ties
    w = np.random.default_rng(3).uniform(0.5, 2, 1000)
    treated = study["arm"] == 1
    result = query_model_fit(build_fit_state(**study, weights=w))
    models = {(m.role, m.arm): m for m in result.models}
    e = study["propensity"][:, 1]
    assert len(models) == 5
    constant = log_loss(treated, np.full(1000, np.average(treated, weights=w)), sample_weight=w)
    assert models["treatment", "1"].auc == approx(roc_auc_score(treated, e, sample_weight=w))
    assert models["treatment", "1"].explained == approx(1 - log_loss(treated, e, sample_weight=w) / constant)
    rows = treated & ~np.isnan(study["y"])
    y = study["y"][rows]
    predicted = study["means"][rows, 1]
    weights = w[rows] / study["observed"][rows, 1]
    assert models["outcome", "1"].explained == approx(r2_score(y, predicted, sample_weight=weights))
    assert models["outcome", "1"].slope == approx(np.polyfit(predicted, y, 1, w=np.sqrt(weights))[0])
    for key, model in models.items():
        bins = [item for item in result.calibration if (item.role, item.arm) == key]
        assert sum(item.rows for item in bins) == model.rows
        assert all(abs(item.observed - item.predicted) < 4 * item.std_error for item in bins)


def test_model_fit_describes_predictions_in_rows_after_ridge_correction():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 400))
    signal = x @ rng.normal(0, 0.08, 400)
    treatment = (signal + 3 * rng.logistic(size=600) > 0).astype(int)
    outcome = signal + rng.standard_normal(600)
    fit = estimate(x, outcome, treatment, folds=3, repeats=1, n_jobs=1)
    result = fit.model_fit()
    assert "ridge" in {learner.learner for learner in result.learners}
    residuals = (outcome - fit.rows().to_pandas()["prediction[0]"])[treatment == 0]
    (model,) = [model for model in result.models if (model.role, model.arm) == ("outcome", "0")]
    assert model.rmse == approx(np.sqrt(np.mean(residuals**2)))


def test_model_fit_estimators_show_double_robustness():
    study = simulate_known_study(n=20_000)
    (no_regression,) = query_model_fit(build_fit_state(**study | {"means": 0 * study["means"]})).estimators
    (no_weights,) = query_model_fit(
        build_fit_state(**study | {"propensity": np.full(20_000, 0.5)})
    ).estimators
    raw = study["y"][study["arm"] == 1].mean() - study["y"][study["arm"] == 0].mean()
    assert (no_regression.raw, no_regression.regression, no_weights.weighting) == approx((raw, 0, raw))
    consistent = (
        no_regression.weighting,
        no_regression.doubly_robust,
        no_weights.regression,
        no_weights.doubly_robust,
    )
    assert consistent == approx([1] * 4, abs=0.08)
    assert raw > 1.5
