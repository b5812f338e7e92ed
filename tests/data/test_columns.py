"""Covariates of every type are encoded with the correct values."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.data.studies import (
    capture_error_message,
    get_variable,
    prepare_sample,
    prepare_study,
    simulate_basic_frame,
)

FRAME = simulate_basic_frame(240)
ROW_INDEX = pl.int_range(pl.len())


def add_covariate(cells):
    """Add a covariate `v` that repeats `cells`."""
    return FRAME.with_columns(v=pl.Series(cells * (len(FRAME) // len(cells))))


def test_category_levels_are_case_sensitive():
    sample = prepare_sample(add_covariate(["AA", "Aa", "aa", " aa "]))
    assert sample.encoding.names == ("x", "z", "v=AA", "v=Aa", "v=aa")
    np.testing.assert_array_equal(get_variable(sample, "v").values[:4], [0, 1, 2, 2])


def test_category_level_none_is_not_missing(tmp_path):
    add_covariate(["None", "Some", "NA", None]).write_csv(tmp_path / "study.csv")
    actual = get_variable(prepare_sample(tmp_path / "study.csv"), "v")
    assert actual.levels == ("None", "Some", "NA")
    np.testing.assert_array_equal(actual.values[:4], [0, 1, 2, np.nan])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "NA", ".", "", " 2 ", "n/a"], [1.5, np.nan, np.nan, np.nan, 2, np.nan]),
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234,5", "0,25", "1\u00a0000"], [1234.5, 0.25, 1000]),
        (["$1,200.50", "(3.00)", "7-", "\u22122"], [1200.5, -3, -7, -2]),
        (["12%", "0.5 %", "1e-3"], [0.12, 0.005, 0.001]),
        (["\uff11\uff0e\uff15", "2", "3"], [1.5, 2, 3]),
    ],
)
def test_numeric_text_formats_are_parsed(cells, expected):
    actual = get_variable(prepare_sample(add_covariate(cells)), "v")
    assert not actual.levels
    np.testing.assert_allclose(actual.values[: len(cells)], expected)


def test_numeric_column_allows_first_decimal_after_inference_sample(tmp_path):
    cells = [str(row % 97) for row in range(6000)]
    cells[4999] = "2.5"
    cells[5500] = "NA"
    cells[5600] = "."
    cells[5700] = None
    simulate_basic_frame(6000).with_columns(v=pl.Series(cells)).write_csv(tmp_path / "study.csv")
    values = get_variable(prepare_sample(tmp_path / "study.csv"), "v").values
    assert values[4999] == 2.5 and np.flatnonzero(np.isnan(values)).tolist() == [5500, 5600, 5700]


@pytest.mark.parametrize("word", ["<5", "unknown", "inf", "-inf"])
@pytest.mark.parametrize("column", ["x", "y"])
def test_invalid_numeric_cell_is_located_unless_declared(tmp_path, word, column):
    path = tmp_path / "study.csv"
    FRAME.with_columns(FRAME[column].cast(pl.String).scatter(200, word)).write_csv(path)
    message = capture_error_message(path)
    assert f"'{column}'" in message and "row 201 (line 202" in message and word in message
    sample = prepare_sample(path, missing=word)
    assert np.isnan(sample.y[200, 0] if column == "y" else get_variable(sample, "x").values[200])


def test_missing_values_add_indicator():
    study = prepare_study(
        FRAME.with_columns(x=pl.when(ROW_INDEX % 7 > 0).then("x")), "y", "t", covariates="*"
    )
    assert study.sample.encoding.names == ("x", "z", "x (missing)")
    indicator = study.matrix.source.block.sparse.toarray()[:, 0]
    np.testing.assert_array_equal(indicator, np.arange(240) % 7 == 0)


def test_missing_codes_apply_globally_or_by_column():
    frame = FRAME.with_columns(
        pl.when(ROW_INDEX < 5).then(-99).otherwise(pl.col(name)).alias(name) for name in "xy"
    )
    all_masked = prepare_sample(frame, missing=-99)
    x_masked = prepare_sample(frame, missing={"x": [-99]}, measured="y")
    assert np.isnan(all_masked.y).sum() == np.isnan(get_variable(all_masked, "x").values).sum() == 5
    assert np.isnan(get_variable(x_masked, "x").values).sum() == 5 and not np.isnan(x_masked.y).any()
    assert (x_masked.y == -99).sum() == 5


def test_numeric_codes_are_categorical_only_if_declared():
    frame = add_covariate([10, 2, 7])
    assert prepare_sample(frame).encoding.names[2:] == ("v",)
    assert prepare_sample(frame, categorical="v").encoding.names[2:] == ("v=2", "v=7", "v=10")


@pytest.mark.parametrize(
    "date_format", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%d%b%Y"]
)
def test_dates_are_encoded_as_days_since_1970(date_format):
    days = [date(2020, 1, 1) + timedelta(17 * step) for step in range(40)]
    frame = add_covariate([day.strftime(date_format) for day in days] if date_format else days)
    expected = [(day - date(1970, 1, 1)).days for day in days]
    np.testing.assert_array_equal(get_variable(prepare_sample(frame), "v").values[:40], expected)


def test_dates_with_ambiguous_order_are_rejected():
    assert "day or the month" in capture_error_message(
        add_covariate(["01/02/2024", "03/04/2024", "05/06/2024"])
    )


def test_pandas_dtypes_preserve_values():
    row = np.arange(240)
    frame = FRAME.to_pandas().assign(
        grade=pd.Categorical.from_codes(row % 3, ["low", "mid", "high"], ordered=True),
        count=pd.array(np.where(row % 5 == 0, None, row % 11), "Int64"),
        flag=pd.array(np.where(row % 7 == 0, None, row % 2 == 0), "boolean"),
        when=pd.to_datetime(row % 13, unit="D", utc=True),
        stay=pd.to_timedelta(12 * (row % 17), unit="h"),
    )
    sample = prepare_sample(frame)
    assert get_variable(sample, "grade").levels == ("low", "mid", "high")
    np.testing.assert_array_equal(get_variable(sample, "count").values, np.where(row % 5, row % 11, np.nan))
    np.testing.assert_array_equal(
        get_variable(sample, "flag").values, np.where(row % 7, row % 2 == 0, np.nan)
    )
    np.testing.assert_array_equal(get_variable(sample, "when").values, row % 13)
    np.testing.assert_array_equal(get_variable(sample, "stay").values, row % 17 / 2)


def test_high_cardinality_category_is_sparse():
    frame = simulate_basic_frame(20_000).with_columns(town=pl.format("town {}", ROW_INDEX % 4000))
    study = prepare_study(frame, "y", "t", covariates="*")
    assert study.matrix.source.shape == (20_000, 4002)
    assert study.matrix.source.block.cell_count == 3 * 20_000


def test_list_column_is_rejected():
    assert "'v' holds lists" in capture_error_message(add_covariate([[1, 2], [3]]))
