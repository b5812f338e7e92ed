"""Treatments, outcomes, weights and clusters: their labels, their names and their rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.data.studies import (
    assert_same_sample,
    capture_error_message,
    get_variable,
    prepare_sample,
    relabel_column,
    simulate_basic_frame,
)

FRAME = simulate_basic_frame()
ROW_INDEX = pl.int_range(pl.len())
BINARY_OUTCOME_FRAME = FRAME.with_columns(y=(pl.col("y") > 1).cast(int))


@pytest.mark.parametrize("labels", [(0, 1), (0.0, 1.0), (False, True), ("No", "Yes"), ("FALSE", "TRUE")])
def test_control_is_inferred_from_conventional_labels(labels):
    sample = prepare_sample(relabel_column(FRAME, "t", *labels))
    np.testing.assert_array_equal(sample.arm, FRAME["t"])


@pytest.mark.parametrize("labels", [("placebo", "drug"), (1, 2), (2, 1), (1, -1)])
def test_control_is_required_for_other_labels(labels):
    frame = relabel_column(FRAME, "t", *labels)
    for control in (None, "absent"):
        message = capture_error_message(frame, control=control)
        assert "`control`" in message and all(f"'{label}'" in message for label in labels)
    for control in (labels[0], str(labels[0]).upper()):
        sample = prepare_sample(frame, control=control)
        assert sample.arms == tuple(map(str, labels))
        np.testing.assert_array_equal(sample.arm, FRAME["t"])


def test_treatment_spellings_are_merged_with_note():
    variants = FRAME.with_columns(t=pl.col("t") * (1 + ROW_INDEX % 3))
    sample = prepare_sample(
        relabel_column(variants, "t", "placebo", "Drug", "drug ", "DRUG"), control="placebo"
    )
    np.testing.assert_array_equal(sample.arm, FRAME["t"])
    assert any(note.code == "spellings_merged" and "'DRUG'" in note for note in sample.notes)


def test_small_arm_error_lists_other_arms():
    frame = relabel_column(
        FRAME.with_columns(FRAME["t"].clone().scatter(5, 2)), "t", "placebo", "drug", "drgu"
    )
    message = capture_error_message(frame, control="placebo")
    assert "'drgu' of 't' has 1 row" in message and "'drug'" in message


@pytest.mark.parametrize("labels", [("alive", "dead"), (1, 2), (2, 1)])
def test_event_selects_level_coded_one(labels):
    frame = relabel_column(BINARY_OUTCOME_FRAME, "y", *labels)
    message = capture_error_message(frame)
    assert "`event`" in message and all(f"'{label}'" in message for label in labels)
    np.testing.assert_array_equal(prepare_sample(frame, event=labels[1]).y[:, 0], BINARY_OUTCOME_FRAME["y"])
    np.testing.assert_array_equal(
        prepare_sample(frame, event=labels[0]).y[:, 0], 1 - BINARY_OUTCOME_FRAME["y"]
    )


def test_event_applies_to_matching_outcomes():
    frame = relabel_column(BINARY_OUTCOME_FRAME, "y", "alive", "dead").with_columns(
        cost=pl.col("z"), ill=pl.col("z") > 0
    )
    sample = prepare_sample(frame, ["y", "cost", "ill"], covariates="x", event="dead")
    assert [outcome.event for outcome in sample.outcomes] == ["dead", None, "true"]


def test_role_name_prefers_exact_case():
    frame = FRAME.with_columns(T=pl.col("z") > 0).drop("z")
    assert prepare_sample(frame).encoding.sources == ("x", "T")
    np.testing.assert_array_equal(prepare_sample(frame, treatment="T").arm, frame["T"])
    assert "could be 'ab' and 'AB'" in capture_error_message(
        frame.rename({"t": "ab", "T": "AB"}), treatment="Ab"
    )


def test_covariate_patterns_keep_table_order_and_skip_roles():
    frame = FRAME.select(gene_2="z", gene_y="y", t="t", gene_1="x", gene_3=pl.col("x") * pl.col("z"))
    sample = prepare_sample(frame, "gene_y", covariates=["gene_*"], exclude="*3", keep="gene_3")
    assert sample.encoding.names == ("gene_2", "gene_1")
    assert not get_variable(sample, "gene_3").is_covariate


INVALID_ROLES = [
    ({"outcome": "wieght"}, "Did you mean 'weight'?"),
    ({"covariates": ["x", "gene*"]}, "'gene*' matches no column"),
    ({"covariates": None}, "Name the `covariates`"),
    ({"covariates": ["x", "t"]}, "both the treatment and a covariate"),
    ({"exclude": "x,z"}, "No column is left"),
    ({"treatment": "weight"}, "named twice"),
    ({"treatment": np.arange(999) % 2}, "999 values and the data have 1,000 rows"),
    ({"event": 1}, "`event` is for an outcome with two levels"),
]


@pytest.mark.parametrize(("options", "expected"), INVALID_ROLES)
def test_invalid_role_error_names_cause(options, expected):
    assert expected in capture_error_message(
        FRAME.rename({"y": "weight"}), **{"outcome": "weight", **options}
    )


INSUFFICIENT_DATA = {
    "one arm": (FRAME.with_columns(t=1), "only one level, '1'", "two arms"),
    "a small arm": (FRAME.with_columns(t=ROW_INDEX < 3), "has 3 rows", "at least 10"),
    "an arm without outcomes": (FRAME.with_columns(y=pl.when(t=0).then("y")), "0 rows with a value", "10"),
    "a constant outcome": (FRAME.with_columns(y=5.0), "is '5' in every row", "varies"),
    "no rows": (FRAME.clear(), "no rows", "at least 10"),
    "a dose": (FRAME.with_columns(t=ROW_INDEX % 300), "300 different values", "at most 50"),
    "a text outcome": (FRAME.with_columns(y=pl.format("{}a", ROW_INDEX % 3)), "'2a'", "two levels"),
}


@pytest.mark.parametrize(
    ("frame", "expected_problem", "expected_requirement"), INSUFFICIENT_DATA.values(), ids=INSUFFICIENT_DATA
)
def test_insufficient_data_error_states_requirement(frame, expected_problem, expected_requirement):
    message = capture_error_message(frame)
    assert expected_problem in message and expected_requirement in message


def test_rows_are_excluded_for_treatment_or_weight_but_not_outcome():
    frame = FRAME.with_columns(
        t=pl.when(ROW_INDEX >= 3).then("t"),
        y=pl.when(ROW_INDEX < 900).then("y"),
        w=pl.when(ROW_INDEX == 7).then(0).otherwise(5),
    )
    sample = prepare_sample(frame, weights="w")
    assert [(rows.reason.code, rows.reason, rows.row_indices.tolist()) for rows in sample.excluded_rows] == [
        ("row_with_missing_role", "no value of 't'", [0, 1, 2]),
        ("row_with_zero_weight", "'w' is zero", [7]),
    ]
    assert sample.input_row_count == 1000 and np.isnan(sample.y).sum() == 100
    np.testing.assert_array_equal(sample.weights, 1)
    np.testing.assert_array_equal(get_variable(sample, "x").values, frame["x"].gather(sample.input_indices))


@pytest.mark.parametrize(
    ("role", "values", "expected"),
    [
        ("weights", 10 - ROW_INDEX, "is -1 in row 12"),
        ("weights", pl.when(ROW_INDEX != 4).then(1.0), "is missing in row 5"),
        ("cluster", pl.when(ROW_INDEX < 0).then(1), "missing in every row"),
        ("cluster", ROW_INDEX % 3, "3 clusters"),
    ],
)
def test_invalid_weights_and_clusters_are_located(role, values, expected):
    assert expected in capture_error_message(FRAME.with_columns(extra=values), **{role: "extra"})


def test_role_series_match_by_index():
    frame = FRAME.to_pandas().set_axis(pd.RangeIndex(1000) * 3)
    covariates = frame[["x", "z"]]
    shuffled = frame["y"].sample(frac=1, random_state=0)
    assert_same_sample(prepare_sample(covariates, shuffled, frame["t"]), prepare_sample(FRAME))
    assert "lacks" in capture_error_message(covariates, shuffled.reset_index(drop=True), frame["t"])
    assert "no index to match it by" in capture_error_message(
        covariates.to_numpy(), shuffled, frame["t"].to_numpy()
    )
