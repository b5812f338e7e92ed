"""Dashes, decimal marks, codes and dates are parsed to the same values in every notation."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from fiddle_ate import InputError
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.transform import transform_covariates
from tests.data.studies import capture_error_message, get_variable, prepare_sample, simulate_basic_frame

ROW_COUNT = 120
INTEGER_FRAME = simulate_basic_frame(ROW_COUNT).select(
    "t", y=(10 * pl.col("y")).round().cast(int), x=(9 * pl.col("x")).round().cast(int)
)


@pytest.fixture
def write_csv(tmp_path):
    def write(separator=",", footer="", **columns):
        frame = INTEGER_FRAME.with_columns(
            pl.Series(name, (cells * ROW_COUNT)[:ROW_COUNT]) for name, cells in columns.items()
        )
        (tmp_path / "study.csv").write_text(frame.write_csv(separator=separator) + footer, "utf-8")
        return tmp_path / "study.csv"

    return write


def read_new_values(sample, data):
    decoder = CovariateDecoder(sample.encoding.spec)
    source = transform_covariates(sample.encoding, data).source
    return decoder.decode_source(source, np.array([decoder.names.index("v")]))[:, 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 1,200.50 ", " -   ", " (3.00)", " 7.00 "], [1200.5, 0, -3, 7]),
        ([" 200.50 ", " -   ", " 3.00 ", None], [200.5, 0, 3, np.nan]),
        ([" 1,200,000 ", " - ", " 3 ", "-"], [1.2e6, 0, 3, np.nan]),
        ([" $ 1,200.50 ", " $ -   ", "$-", "$7.00"], [1200.5, 0, 0, 7]),
        (["1.200,50 €", "- €", "3,00 €", "7,00 €"], [1200.5, 0, 3, 7]),
        (["1,200.50", "-", "0.00", "7.00"], [1200.5, np.nan, 0, 7]),
        (["1.5", "-", "3", "7"], [1.5, np.nan, 3, 7]),
    ],
)
def test_accounting_dash_is_parsed_as_zero(write_csv, cells, expected):
    np.testing.assert_array_equal(get_variable(prepare_sample(write_csv(v=cells)), "v").values[:4], expected)
    np.testing.assert_array_equal(prepare_sample(write_csv(y=cells)).y[:4, 0], expected)


@pytest.mark.parametrize("cells", [["1,200.50", "-", "3.00", "7.00"], [" 12 ", " - ", " 3 ", " 7 "]])
def test_ambiguous_dash_is_rejected(write_csv, cells):
    path = write_csv(y=cells)
    assert "write 0" in capture_error_message(path) and "'-' under `missing`" in capture_error_message(path)
    assert np.isnan(prepare_sample(path, missing="-").y[1, 0])


@pytest.mark.parametrize(
    ("separator", "other_cells", "cells", "decimal"),
    [
        (";", ["250.1", "401.9"], ["1.040", "987", "2.500"], ","),
        (";", ["250.1", "401.9"], ["1.041", "3.987", "2.502"], ","),
        (";", ["-0.5", "1.25"], ["1.040", "987", "2.500"], ","),
        (",", ["1,2", "2,3"], ["1,041", "3,987", "2,502"], "."),
        (",", ["a", "b"], ["1.040", "987", "2.500"], ","),
    ],
)
def test_decimal_mark_is_not_inferred_from_codes(write_csv, separator, other_cells, cells, decimal):
    path = write_csv(separator, v=cells, other_cells=other_cells)
    assert "`decimal`" in capture_error_message(path, covariates="v")
    sample = prepare_sample(path, covariates="v", decimal=decimal)
    assert get_variable(sample, "v").values[0] in (1040, 1041)


@pytest.mark.parametrize(
    ("other_cells", "cells", "expected"),
    [
        (["25,1", "30,9"], ["1.040", "987", "2.500"], 1040),
        (["-0.5", "1.25"], ["1.040", "3.987", "2.500"], 1.04),
        (["250.1", "401.9"], ["1.040", "0.987", "2.500"], 1.04),
    ],
)
def test_decimal_mark_is_inferred_from_measurements(write_csv, other_cells, cells, expected):
    assert (
        get_variable(prepare_sample(write_csv(";", v=cells, other_cells=other_cells)), "v").values[0]
        == expected
    )


def test_new_data_keep_fitted_decimal_mark_or_are_rejected(write_csv):
    sample = prepare_sample(write_csv(v=["1.041", "3.987", "2.502"]), decimal=",")
    with pytest.raises(InputError, match="`decimal`"):
        read_new_values(sample, write_csv(v=["1.041"]))
    assert read_new_values(sample, write_csv(";", v=["1.041"]))[0] == 1041


@pytest.mark.parametrize("level_count", [3, 30])
@pytest.mark.parametrize("code_format", ["{}", "{}.0", "{},00"])
def test_numeric_code_is_one_level_in_any_notation(write_csv, level_count, code_format):
    sample = prepare_sample(
        write_csv(";", v=[code_format.format(code) for code in range(level_count)]), categorical="v"
    )
    assert get_variable(sample, "v").levels == tuple(map(str, range(level_count)))
    assert read_new_values(sample, write_csv(";", v=["1", "2.0", "1,0", "02"]))[:4].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["1", "1.0", "2,0", "2"], ("1", "2")),
        (["0,5", "1,0", "1"], ("0.5", "1")),
        (["250.1", "250.10", "250.0"], ("250.0", "250.1", "250.10")),
        (["007", "7", "1,000", "1"], ("1", "007", "7", "1,000")),
    ],
)
def test_numeric_codes_merge_unless_notation_distinguishes_levels(write_csv, cells, levels):
    assert get_variable(prepare_sample(write_csv(";", v=cells), categorical="v"), "v").levels == levels


def test_na_label_and_declared_code_share_missing_indicator(write_csv):
    sample = prepare_sample(write_csv(v=["1", "2", "NA", "-99"]), categorical="v", missing=-99)
    assert sample.encoding.names[1:] == ("v=1", "v=2", "v (missing)")


@pytest.mark.parametrize(
    ("fitted_cells", "new_cell", "expected"),
    [([0, 1, 1], "TRUE", 1), ([True, False], "0", 0), ([True, False], "True", 1), ([3, 5, 9], " -   ", 0)],
)
def test_new_data_accept_other_notation_in_single_cell(write_csv, fitted_cells, new_cell, expected):
    sample = prepare_sample(write_csv(v=fitted_cells))
    assert read_new_values(sample, write_csv(v=[new_cell]))[0] == expected


def test_treatment_levels_are_normalized_unless_notation_distinguishes_them(write_csv):
    sample = prepare_sample(write_csv(";", t=["10,00", "0,50", "2,50"]), control=0.5)
    assert sample.arms == ("0.5", "2.5", "10")
    assert prepare_sample(write_csv(t=["1.1", "1.10"]), control="1.10").arms == ("1.10", "1.1")


def test_accounting_dash_is_missing_if_zero_is_missing_code(write_csv):
    sample = prepare_sample(write_csv(y=[" 1,200.50 ", " -   ", " 3.00 ", " 7.00 "]), missing={"y": 0})
    assert np.isnan(sample.y[:4, 0]).tolist() == [False, True, False, False]


def test_new_label_matches_saved_level_with_no_break_space(write_csv):
    sample = prepare_sample(write_csv(v=["Bern", "New York", "Oslo"]))
    category = replace(sample.encoding.spec.categories[0], levels=("Bern", "New\u00a0York", "Oslo"))
    encoding = replace(sample.encoding, spec=replace(sample.encoding.spec, categories=(category,)))
    assert (
        read_new_values(replace(sample, encoding=encoding), write_csv(v=["New\u00a0York", " Oslo"]))[0] == 1
    )


def test_cluster_id_is_one_cluster_in_any_notation(write_csv):
    cells = [code_format.format(code) for code_format in ("{}", "{}.0") for code in range(10)]
    assert prepare_sample(write_csv(v=cells), cluster="v").cluster.max() == 9


@pytest.mark.parametrize(("fitted_date", "expected_day"), [("25.03.2021", 18_720), ("03.25.2021", 18_690)])
def test_new_data_use_fitted_date_format(write_csv, fitted_date, expected_day):
    sample = prepare_sample(write_csv(v=[fitted_date, "01.01.2020", "02.02.2020"]))
    assert read_new_values(sample, write_csv(v=["03.04.2021"]))[0] == expected_day
    assert read_new_values(sample, write_csv(v=["2021-04-03"]))[0] == 18_720


def test_new_data_errors_omit_categorical_option(write_csv):
    sample = prepare_sample(write_csv(v=["2021-03-25", "2020-01-01", "2020-02-02"]))
    for cells in (["03.04.2021"], ["soon"]):
        with pytest.raises(InputError) as error:
            read_new_values(sample, write_csv(v=cells))
        assert "categorical" not in str(error.value)


@pytest.mark.parametrize("cell", [INTEGER_FRAME["t"].sum(), "Total"])
def test_totals_row_with_treatment_is_excluded(write_csv, cell):
    (excluded_rows,) = prepare_sample(write_csv(footer=f"{cell},1200,7\n")).excluded_rows
    assert (excluded_rows.reason, excluded_rows.row_indices.tolist()) == ("a row of totals", [ROW_COUNT])
    assert "the levels" in capture_error_message(write_csv(footer="7,12,7\n"))


def test_footnote_without_line_end_is_not_truncated_row(tmp_path):
    frame = INTEGER_FRAME.select("x", "y", "t")
    (path := tmp_path / "study.csv").write_text(frame.write_csv() + "Source: registry, 2020")
    assert len(prepare_sample(path).arm) == ROW_COUNT
