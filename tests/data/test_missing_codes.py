"""A missing-value code masks only the cells that equal it, and ambiguous cells are rejected."""

import numpy as np
import polars as pl
import pyreadstat
import pytest

from tests.data.studies import (
    assert_same_sample,
    capture_error_message,
    get_variable,
    prepare_sample,
    relabel_column,
    simulate_basic_frame,
)

FRAME = simulate_basic_frame(240)


def repeat_cells(cells):
    return pl.Series(cells * (len(FRAME) // len(cells)))


@pytest.mark.parametrize("missing", [-99, "unknown", {"*": [-99, "unknown"]}])
def test_missing_code_absent_from_data_has_no_effect(missing, tmp_path):
    frame = relabel_column(FRAME, "t", "no", "yes").with_columns(
        y=pl.Series([f"{1000 + 300 * value:,.2f}" for value in FRAME["y"]]),
        sex=repeat_cells(["F", "M"]),
        day=repeat_cells(["2020-01-31", "2021-05-06", "2019-12-01"]),
    )
    frame.write_csv(path := tmp_path / "study.csv")
    assert_same_sample(prepare_sample(path, missing=missing), prepare_sample(path))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200.50", "$9,999", "9999.0", "9.999"], [1200.5, np.nan, np.nan, 9.999]),
        (["1.200,5", "9.999", "9999,0", "9,999"], [1200.5, np.nan, np.nan, 9.999]),
    ],
)
def test_missing_code_matches_formatted_numbers(cells, expected):
    sample = prepare_sample(FRAME.with_columns(v=repeat_cells(cells)), missing=9999)
    np.testing.assert_array_equal(get_variable(sample, "v").values[:4], expected)


@pytest.mark.parametrize("cells", [[0, 1, 0, 9], [0, 1, 1, -9], [1, 2, 1, 99]])
def test_undeclared_code_in_binary_outcome_is_rejected(cells):
    frame = FRAME.with_columns(y=repeat_cells(cells))
    assert f"is {cells[3]} in 60 rows" in capture_error_message(
        frame
    ) and "`missing`" in capture_error_message(frame)
    assert prepare_sample(frame, missing=cells[3], event=1).outcomes[0].binary


def test_labeled_nonresponse_code_in_covariate_is_rejected(tmp_path):
    frame = FRAME.with_columns(v=repeat_cells([3.0, 12, 80, 99]))
    labels = {"v": {98: "Don't know", 99: "Refused"}}
    pyreadstat.write_dta(frame, path := tmp_path / "study.dta", variable_value_labels=labels)
    assert "'v' has the code 99, labeled 'Refused'" in capture_error_message(path)
    assert np.isnan(get_variable(prepare_sample(path, missing="Refused"), "v").values).sum() == 60
    assert get_variable(prepare_sample(path, measured="v"), "v").values.max() == 99


@pytest.mark.parametrize(
    ("cells", "expected_phrase"),
    [
        (["12%", "15", "30%"], "percent sign"),
        (["15-Mar-55", "20-Jun-82", "21-Jan-71"], "'15-Mar-55' could be in this century or the last"),
        ([f"{100 + 7 * k} {('kg', 'lb')[k % 2]}" for k in range(240)], "should hold numbers"),
    ],
)
def test_ambiguous_quantity_is_rejected(cells, expected_phrase):
    assert expected_phrase in capture_error_message(FRAME.with_columns(v=repeat_cells(cells)))


def test_two_digit_years_span_century_boundary():
    sample = prepare_sample(FRAME.with_columns(v=repeat_cells(["31-Dec-99", "01-Jan-00", "01-Jan-21"])))
    np.testing.assert_array_equal(get_variable(sample, "v").values[:2], [10_956, 10_957])
