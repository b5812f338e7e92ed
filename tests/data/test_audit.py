"""The audit rejects covariates that leak a target, excludes redundant ones, and keeps valid ones."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit

from benchmarks.designs import (
    simulate_binary_outcome,
    simulate_informative_missingness,
    simulate_kang_schafer,
    simulate_rare_treatment,
    simulate_skewed_outcome,
    simulate_small_sample,
    simulate_step_functions,
)
from tests.data.studies import (
    capture_error_message,
    get_exclusion_reasons,
    prepare_sample,
    relabel_column,
    simulate_basic_frame,
)

t, y, x, z = (pl.col(name) for name in "tyxz")
ROW_INDEX = pl.int_range(pl.len())

TREATMENT_COPIES = {
    "copy": t,
    "flipped": 1 - t,
    "other numbers": 7.5 - 3 * t,
    "boolean": t == 1,
    "labels": pl.when(t == 1).then(pl.lit("drug")).otherwise(pl.lit("placebo")),
    "a dose": t * (1 + z.abs()),
    "wards": pl.format("ward {}", 5 * t + ROW_INDEX % 5),
    "interleaved codes": t + 2 * (ROW_INDEX % 20),
    "recorded for the treated only": pl.when(t == 1).then(z),
    "a copy with missing values": pl.when(ROW_INDEX % 3 > 0).then(t),
    "a copy with a missing code": pl.when(ROW_INDEX % 20 > 0).then(t).otherwise(-99),
    "a missing code for the controls": pl.when(t == 1).then(z).otherwise(999),
    "a date": pl.date(2020 + t, 1, 1 + ROW_INDEX % 28),
}
OUTCOME_COPIES = {
    "copy": y,
    "other units": 32 + 1.8 * y,
    "negated": -y,
    "rounded": (2.2046 * y).round(1),
    "exponential": y.exp(),
    "ranks": y.rank(),
    "a threshold": y > 1,
    "bins": pl.format("bin {}", y.floor().clip(-1, 3)),
    "a copy with missing values": pl.when(ROW_INDEX % 3 > 0).then(y),
    "a copy with a missing code": pl.when(ROW_INDEX % 20 > 0).then(y).otherwise(-99),
}


@pytest.mark.parametrize("copy", TREATMENT_COPIES.values(), ids=TREATMENT_COPIES)
def test_leakage_treatment_recoding_is_rejected(copy):
    message = capture_error_message(simulate_basic_frame().with_columns(leak=copy))
    assert "treatment 't'" in message and "Exclude 'leak' with `exclude`" in message


def test_leakage_row_number_is_rejected_only_if_sorted():
    assert "'visit'" in capture_error_message(simulate_basic_frame().sort("t").with_row_index("visit"))
    assert "visit" in prepare_sample(simulate_basic_frame().with_row_index("visit")).encoding.names


@pytest.mark.parametrize("copy", OUTCOME_COPIES.values(), ids=OUTCOME_COPIES)
def test_leakage_outcome_recoding_is_rejected(copy):
    message = capture_error_message(simulate_basic_frame().with_columns(leak=copy))
    assert "outcome 'y'" in message and "Exclude 'leak' with `exclude`" in message


@pytest.mark.parametrize(
    "outcome",
    [pl.col("after") - pl.col("before"), 100 * (pl.col("after") / pl.col("before") - 1)],
    ids=["difference", "percent change"],
)
def test_derived_outcome_error_names_both_inputs(outcome):
    frame = (
        simulate_basic_frame()
        .with_columns(before=(70 + 9 * z).round(1), after=(70 + 9 * z + y).round(1))
        .drop("z")
    )
    message = capture_error_message(frame.with_columns(y=outcome))
    assert "'after'" in message and "'before'" in message and "'x'" not in message


def test_leakage_labeled_binary_outcome_is_rejected():
    frame = simulate_basic_frame().with_columns(y=(y > 1).cast(int), survived=y <= 1)
    assert "'survived'" in capture_error_message(relabel_column(frame, "y", "alive", "dead"), event="dead")


def test_leakage_single_arm_indicator_is_rejected():
    frame = simulate_basic_frame().with_columns(t=t + (z > 1)).with_columns(high=t == 2).drop("z")
    assert "'high'" in capture_error_message(frame, control=0)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_leakage_is_detected_in_wide_data(convert):
    rng = np.random.default_rng(0)
    frame = simulate_basic_frame(300)
    outcome = frame["y"].to_numpy()
    arm = frame["t"].to_numpy()
    covariates = rng.standard_normal((300, 3000))
    for column, values, expected_name in [
        (1234, arm, "'x1234'"),
        (77, outcome + covariates[:, 2500], "'x2500'"),
    ]:
        leaking_covariates = covariates.copy()
        leaking_covariates[:, column] = values
        message = capture_error_message(convert(leaking_covariates), outcome, arm)
        assert expected_name in message and f"'x{column}'" in message


def test_leakage_group_treatment_requires_cluster():
    frame = simulate_basic_frame().with_columns(school=pl.format("s{}", ROW_INDEX % 40), t=ROW_INDEX % 2)
    assert "`cluster`" in capture_error_message(frame)
    assert prepare_sample(frame, cluster="school").cluster.max() == 39


def test_redundancy_reports_exclusion_reasons():
    frame = simulate_basic_frame().with_columns(
        one=1,
        word=pl.lit("same"),
        empty=pl.lit(None, pl.Float64),
        duplicate=x,
        inches=x / 2.54 + 3,
        name=pl.format("P-{}", ROW_INDEX),
        patient_id=1000 + ROW_INDEX,
    )
    sample = prepare_sample(frame)
    reasons = get_exclusion_reasons(sample)
    assert {name: reason.code for name, reason in reasons.items()} == {
        **dict.fromkeys(["one", "word"], "constant_column"),
        **dict.fromkeys(["duplicate", "inches"], "duplicate_column"),
        "name": "text_id_column",
        "patient_id": "numeric_id_column",
        "empty": "empty_column",
    }
    assert reasons["duplicate"] == reasons["inches"] == "a duplicate of 'x'"
    assert sample.encoding.names == ("x", "z")


def test_redundancy_keeps_near_duplicate():
    assert not get_exclusion_reasons(
        prepare_sample(simulate_basic_frame().with_columns(near=x + (ROW_INDEX == 501)))
    )


def test_audit_requires_informative_covariate():
    assert "'one'" in capture_error_message(simulate_basic_frame().select("y", "t", one=1))


VALID_STUDIES = {
    "strong confounding": lambda rng, row_count, covariate: (
        6 * covariate + rng.logistic(size=row_count) > 0,
        covariate + rng.normal(size=row_count),
    ),
    "a close baseline": lambda rng, row_count, covariate: (
        rng.random(row_count) < 0.5,
        covariate + 0.05 * rng.normal(size=row_count),
    ),
    "a rare event": lambda rng, row_count, covariate: (rng.random(row_count) < 0.5, np.arange(row_count) < 2),
    "mostly zeros": lambda rng, row_count, covariate: (
        rng.random(row_count) < 0.5,
        np.maximum(covariate + rng.normal(size=row_count) - 1, 0),
    ),
    "counts": lambda rng, row_count, covariate: (
        rng.random(row_count) < expit(covariate),
        rng.poisson(np.exp(covariate)),
    ),
}


@pytest.mark.parametrize("simulate_roles", VALID_STUDIES.values(), ids=VALID_STUDIES)
@pytest.mark.parametrize("row_count", [150, 1000])
def test_leakage_accepts_strong_and_coincidental_relations(simulate_roles, row_count):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        covariates = np.column_stack([rng.normal(size=(row_count, 100)), rng.random((row_count, 200)) < 0.02])
        arm, outcome = simulate_roles(rng, row_count, covariates[:, 0])
        assert len(prepare_sample(covariates, outcome, arm).arm) == row_count


@pytest.mark.parametrize("outcome", [2 * t + x, 2 * t + (x > 0), t * (1 + x)], ids=str)
def test_leakage_accepts_noise_free_outcome_with_effect(outcome):
    assert len(prepare_sample(simulate_basic_frame().with_columns(y=outcome, positive=x > 0)).arm) == 1000


@pytest.mark.parametrize(
    "design",
    [
        simulate_binary_outcome,
        simulate_kang_schafer,
        simulate_informative_missingness,
        simulate_rare_treatment,
        simulate_skewed_outcome,
        simulate_step_functions,
        simulate_small_sample,
    ],
)
def test_audit_keeps_benchmark_columns(design):
    study = design(0)
    assert not get_exclusion_reasons(prepare_sample(study.x, study.outcome, study.treatment))
