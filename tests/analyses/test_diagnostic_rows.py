"""Diagnostics describe the rows and weights of the estimate, and name the covariates that cause a finding."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

import fiddle_ate as fa

ROW_COUNT = 1500
FAST_FIT_OPTIONS = {"learner": "fast-nn", "folds": 2, "repeats": 1}


def simulate_study(seed=0, arm_count=2):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, ROW_COUNT))
    treatment = (0.7 * np.outer(x, np.arange(arm_count)) + rng.gumbel(size=(ROW_COUNT, arm_count))).argmax(1)
    return pl.DataFrame({"y": treatment + x + noise, "t": treatment, "x": x, "z": z})


def compute_standardized_difference(values, treatment, weights, arms=(1, 0), scale_arms=None):
    """The textbook formula over the observed values. The scale uses the rows whose weight is not NaN."""
    is_used = ~np.isnan(values) & ~np.isnan(weights)
    first, second = (
        np.average(values[rows], weights=weights[rows])
        for arm in arms
        for rows in [is_used & (treatment == arm)]
    )
    variances = [values[is_used & (treatment == arm)].var(ddof=1) for arm in scale_arms or arms]
    return (first - second) / np.sqrt(np.mean(variances))


def get_balance_record(table, covariate, contrast="1 vs 0"):
    (record,) = (record for record in table if (record.covariate, record.contrast) == (covariate, contrast))
    return record


def get_messages(fit, topic):
    return " ".join(finding.message for finding in fit.findings() if finding.topic == topic)


@pytest.fixture(scope="module")
def incomplete_study():
    rng = np.random.default_rng(1)
    study = simulate_study()
    is_missing = pl.Series(rng.random(ROW_COUNT) < 0.7)
    return study.with_columns(
        y=pl.when(pl.Series(rng.random(ROW_COUNT) < expit(1 + study["z"].to_numpy()))).then("y"),
        lab=pl.when(~is_missing).then(3 + pl.col("x") + rng.normal(size=ROW_COUNT)),
        grade=pl.when(~is_missing).then(pl.Series(np.where(study["x"] > 0, "high", "low"))),
    )


@pytest.mark.parametrize("trim", [None, 0.25])
def test_balance_uses_observed_values_and_full_weights(incomplete_study, trim):
    fit = fa.estimate(incomplete_study, "y", "t", "*", **FAST_FIT_OPTIONS)
    rows = fit.rows()
    treatment = incomplete_study["t"].to_numpy()
    is_kept = np.minimum(rows["propensity[0]"], rows["propensity[1]"]) >= (trim or 0)
    kept_weights = np.where(is_kept, 1.0, np.nan)
    weights = kept_weights * rows["weight"] * ~np.isnan(rows["outcome"]) / rows["chance_observed"]
    columns_by_name = {
        "z": incomplete_study["z"],
        "lab": incomplete_study["lab"],
        "lab (missing)": incomplete_study["lab"].is_null(),
        "grade=high": incomplete_study["grade"] == "high",
    }
    for name, column in columns_by_name.items():
        values = column.cast(pl.Float64).to_numpy()
        record = get_balance_record(fit.balance(trim=trim), name)
        assert record.before == pytest.approx(
            compute_standardized_difference(values, treatment, kept_weights), abs=1e-3
        )
        assert record.after == pytest.approx(
            compute_standardized_difference(values, treatment, weights), abs=1e-3
        )


def test_balance_of_sparse_column_uses_observed_values(incomplete_study):
    values = incomplete_study["x", "lab"].to_numpy()
    treatment = incomplete_study["t"].to_numpy()
    fit = fa.estimate(csr_array(values), incomplete_study["y"], treatment, **FAST_FIT_OPTIONS)
    expected = compute_standardized_difference(values[:, 1], treatment, np.ones(ROW_COUNT))
    assert get_balance_record(fit.balance(), "x1").before == pytest.approx(expected, abs=1e-3)


def test_balance_compares_any_two_arms():
    study = simulate_study(arm_count=3)
    fit = fa.estimate(study, "y", "t", "*", control=0, **FAST_FIT_OPTIONS)
    rows = fit.rows()
    treatment = study["t"].to_numpy()
    weights = rows["propensity[2]"] * rows["weight"]
    expected = compute_standardized_difference(
        study["x"].to_numpy(), treatment, weights, (2, 1), scale_arms=[2]
    )
    for options in ({"pairs": True}, {"reference": "1"}):
        assert get_balance_record(fit.balance("att", **options), "x", "2 vs 1").after == pytest.approx(
            expected, abs=1e-4
        )
    assert set(fit.balance("overlap", reference="1", arms=["2"])["contrast"]) == {"2 vs 1"}


def test_findings_name_noisy_copies():
    rng = np.random.default_rng(2)
    study = simulate_study()
    assert not get_messages(fa.estimate(study, "y", "t", "*", **FAST_FIT_OPTIONS), "leakage")
    study = study.with_columns(
        follow_up=10 * pl.col("y") + rng.normal(0, 2, ROW_COUNT),
        billed=np.where(rng.random(ROW_COUNT) < 0.04, 1 - study["t"], study["t"]),
    )
    message = get_messages(fa.estimate(study, "y", "t", "*", **FAST_FIT_OPTIONS), "leakage")
    assert "outcome 'y' is explained by 'follow_up'." in message
    assert "treatment 't' is explained by 'billed';" in message


def test_findings_name_the_date_of_death_in_rhc(public_data):
    fit = fa.estimate(
        public_data("rhc_raw.csv"),
        "dth30",
        "swang1",
        "*",
        control="No RHC",
        exclude="t3d30",
        folds=3,
        repeats=1,
    )
    assert "'dthdte'" in get_messages(fit, "leakage")


@pytest.mark.parametrize(
    ("is_never_treated", "expected_phrase"),
    [
        (pl.col("z") > 0.5, r"t = 1 where 'z' is at least 0\.[45]"),
        (pl.col("region").is_in(["east", "west"]), "t = 1 where 'region' is 'east' or 'west'"),
        (pl.col("z").abs() < 0.5, r"'z' is between -0\.[34]\d* and 0\.[34]"),
    ],
)
def test_positivity_error_names_its_cause(is_never_treated, expected_phrase):
    region = np.random.default_rng(3).choice(["east", "north", "south", "west", "center"], ROW_COUNT)
    study = simulate_study().with_columns(region=region).with_columns(t=pl.col("t") * ~is_never_treated)
    with pytest.raises(fa.OverlapError, match=expected_phrase):
        fa.estimate(study, "y", "t", "*", folds=3, repeats=1).effects()


def test_positivity_error_names_the_quarters_in_penn(public_data):
    covariates = "female,black,othrace,dep,q[2-6],age*,durable,lusd,husd"
    fit = fa.estimate(
        public_data("penn_bonus.csv"), "log_inuidur1", "tg", covariates, control=0, **FAST_FIT_OPTIONS
    )
    with pytest.raises(fa.OverlapError, match="tg = 6 where 'q5' is 1 or 'q6' is 1"):
        fit.effects()


@pytest.mark.parametrize("tied_value", [0, 50, 100])
def test_quartile_groups_allow_for_ties(tied_value):
    rng = np.random.default_rng(4)
    spend = np.where(rng.random(ROW_COUNT) < 0.8, tied_value, rng.uniform(0, 100, ROW_COUNT))
    sizes = fa.estimate(simulate_study(), "y", "t", "x", keep={"spend": spend}, **FAST_FIT_OPTIONS).effects(
        by="spend"
    )["n"]
    assert len(sizes) >= 4 and (spend == tied_value).sum() in sizes and sizes.min() > 50


def test_excluded_covariate_is_rejected_with_the_reason():
    study = simulate_study().with_columns(male=pl.col("z") > 0, female=pl.col("z") <= 0, wave=1)
    fit = fa.estimate(study, "y", "t", ["x", "male", "female", "wave"], **FAST_FIT_OPTIONS)
    for name, reason in (("female", "a duplicate of 'male'"), ("wave", "constant")):
        with pytest.raises(fa.InputError, match=reason):
            fit.effects(by=name)
        with pytest.raises(fa.InputError, match=reason):
            fit.heterogeneity(on=[name], data=study)
        with pytest.raises(fa.InputError, match=reason):
            fit.sensitivity(benchmarks=[name], data=study)
