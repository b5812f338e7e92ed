"""Rows that repeat more than expected are rejected without `cluster`; discrete data are not."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

from tests.data.studies import capture_error_message, prepare_sample, simulate_basic_frame

SUBJECTS = simulate_basic_frame(300).with_row_index("subject")
RNG = np.random.default_rng(0)
STACKED_FRAME = pl.concat([SUBJECTS] * 3)
REPEATED_ROW_CASES = {
    "duplicates": STACKED_FRAME,
    "some duplicates": pl.concat([SUBJECTS, SUBJECTS[:80]]),
    "discrete covariate": STACKED_FRAME.with_columns(pl.col("x").round(), z=pl.col("z") > 0),
    "binary outcome": STACKED_FRAME.with_columns(y=pl.col("y") > 1),
    "repeated measurements": STACKED_FRAME.with_columns(y=pl.col("y") + RNG.normal(size=900)),
    "time-varying covariate": STACKED_FRAME.with_columns(
        y=pl.col("y") + RNG.normal(size=900), w=RNG.normal(size=900)
    ),
    "imputations": STACKED_FRAME.with_columns(z=RNG.normal(size=900)),
}


@pytest.mark.parametrize("frame", REPEATED_ROW_CASES.values(), ids=REPEATED_ROW_CASES)
def test_repeated_rows_are_rejected_without_cluster(frame):
    assert "`cluster`" in capture_error_message(
        frame.sample(fraction=1, shuffle=True, seed=0), exclude="subject"
    )
    assert prepare_sample(frame, cluster="subject").cluster.max() == 299


def test_repeated_rows_are_rejected_when_sparse_or_streamed(streaming, tmp_path):
    sparse = csr_array(STACKED_FRAME["x", "z"].to_numpy())
    assert "600 of the 900 rows" in capture_error_message(sparse, STACKED_FRAME["y"], STACKED_FRAME["t"])
    STACKED_FRAME.drop("subject").write_parquet(path := tmp_path / "study.parquet", row_group_size=70)
    assert "600 of the 900 rows" in capture_error_message(path)


@pytest.mark.parametrize("seed", range(12))
def test_independent_discrete_rows_are_accepted(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([300, 3000]))
    covariates = rng.integers(0, rng.choice([2, 5, 40]), (row_count, rng.choice([1, 3, 6])))
    index = (covariates - covariates.mean(0)).sum(1) / covariates.sum(1).std()
    treatment = (index + rng.logistic(size=row_count) > rng.choice([0, 2])).astype(int)
    signal = index + treatment
    outcomes = [
        signal + rng.logistic(size=row_count) > 0,
        rng.poisson(np.exp(signal)),
        np.maximum(signal + rng.normal(size=row_count) - 1.5, 0),
        (signal + rng.normal(size=row_count)).round(1),
    ]
    for outcome in outcomes:
        assert len(prepare_sample(covariates, outcome, treatment).arm) == row_count


def test_amounts_deflated_by_arm_are_accepted():
    frame = simulate_basic_frame(2000).with_columns(
        wage=(20 * pl.col("z")).round() / (1 + 0.0713 * pl.col("t")) + 100
    )
    assert len(prepare_sample(frame.with_columns(log_wage=pl.col("wage").log())).arm) == 2000
