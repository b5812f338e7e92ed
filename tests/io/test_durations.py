"""A duration is a number of days in every format."""

from dataclasses import replace

import numpy as np
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

import fiddle_ate as fa
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.transform import transform_covariates
from tests.data.studies import capture_error_message, get_variable, prepare_sample, simulate_basic_frame

ROW_COUNT = 60
FRAME = simulate_basic_frame(ROW_COUNT)
HOURS = 20 + 48 * FRAME["t"].to_numpy() + np.arange(ROW_COUNT) % 7
DAYS = HOURS / 24


def add_text_column(cells):
    return FRAME.with_columns(stay=pl.Series((cells * ROW_COUNT)[:ROW_COUNT]))


def write_workbook(path, number_format, days=DAYS, last_cell=None):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, [*FRAME.columns, "stay"])
        for index, column in enumerate(FRAME):
            sheet.write_column(1, index, column)
        sheet.write_column(1, FRAME.width, days, workbook.add_format({"num_format": number_format}))
        if last_cell is not None:
            sheet.write(ROW_COUNT, FRAME.width, last_cell)
    return path


def read_new_values(encoding, data):
    decoder = CovariateDecoder(encoding.spec)
    return decoder.decode_source(
        transform_covariates(encoding, data).source, np.array([decoder.names.index("stay")])
    )[:, 0]


@pytest.mark.parametrize(
    ("cells", "expected_seconds"),
    [
        (["2:08:17.6", "26:30:00", "-0:00:30"], [7697.6, 95_400, -30]),
        (["2:08:17,6", "1 02:30:00", "NA", "0:00:01"], [7697.6, 95_400, np.nan]),
        (["26:30", "8:05", "100:00"], [95_400, 29_100, 360_000]),
        (["59:30", "1:02:10", "08:00"], [3570, 3730, 480]),
        (["4:01.5", "3:59.0", "61:00.0"], [241.5, 239, 3660]),
        (["1 days 02:30:00", "-1 days +23:00:00", "2 days"], [95_400, -3600, 172_800]),
        (["1 day, 2:30:00", "0:00:05", "PT1H0.5S"], [95_400, 5, 3600.5]),
    ],
)
def test_text_duration_is_days(cells, expected_seconds):
    frame = add_text_column(cells)
    covariate = get_variable(prepare_sample(frame), "stay")
    assert not covariate.is_date
    np.testing.assert_allclose(covariate.values[:3] * 86_400, expected_seconds)


def test_text_duration_outcome_is_days():
    frame = add_text_column(["2:08:17.6", "26:30:00", "0:45:00"])
    np.testing.assert_allclose(prepare_sample(frame, "stay").y[:3, 0] * 86_400, [7697.6, 95_400, 2700])


@pytest.mark.parametrize(
    "cells", [["08:30", "12:00", "16:45"], ["1:10", "1:40", "1:80"], ["7 days", "9 days"]]
)
def test_text_with_few_clock_times_is_category(cells):
    assert get_variable(prepare_sample(add_text_column(cells)), "stay").levels == tuple(cells)


def test_text_duration_with_ambiguous_fields_is_rejected():
    assert "'8:30' could be hours and minutes" in capture_error_message(
        add_text_column(["8:30", "8:30:15", "9:00:00"])
    )


def test_new_data_use_fitted_duration_format():
    encoding = prepare_sample(add_text_column(["59:30", "1:02:10", "45:00"])).encoding
    assert read_new_values(encoding, add_text_column(["12:00"]))[0] == pytest.approx(12 / 1440)


@pytest.mark.parametrize(
    ("write", "suffix", "display_format", "units_per_hour"),
    [
        (pyreadstat.write_sav, "sav", "DTIME11", 3600),
        (pyreadstat.write_sav, "sav", "TIME11.2", 3600),
        (pyreadstat.write_xport, "xpt", "TIME10.", 3600),
        (pyreadstat.write_xport, "xpt", "HHMM8.", 3600),
        (pyreadstat.write_dta, "dta", "%tcHH:MM", 3_600_000),
    ],
)
def test_statistical_duration_is_days(tmp_path, write, suffix, display_format, units_per_hour):
    path = tmp_path / f"study.{suffix}"
    frame = FRAME.with_columns(stay=HOURS * float(units_per_hour))
    write(frame, path, variable_format={"stay": display_format})
    np.testing.assert_allclose(prepare_sample(path, "stay", covariates="x").y[:, 0], DAYS)


@pytest.mark.parametrize("last_cell", [None, "NA", "pending", 2.5])
@pytest.mark.parametrize("number_format", ["[h]:mm", "h:mm:ss"])
def test_workbook_duration_is_days(tmp_path, number_format, last_cell):
    path = write_workbook(tmp_path / "study.xlsx", number_format, last_cell=last_cell)
    stay = get_variable(prepare_sample(path, covariates="x", keep="stay", missing="pending"), "stay")
    assert not stay.is_date
    np.testing.assert_allclose(stay.values[:-1], DAYS[:-1])


def test_workbook_duration_of_years_is_days(tmp_path):
    path = write_workbook(tmp_path / "study.xlsx", "[h]:mm", 1000 * DAYS)
    np.testing.assert_allclose(prepare_sample(path, "stay", covariates="x").y[:, 0], 1000 * DAYS)


def test_new_workbook_durations_match_study_fitted_on_dates(tmp_path):
    path = write_workbook(tmp_path / "study.xlsx", "[h]:mm", np.resize([1.5, 70.25, 3], ROW_COUNT))
    encoding = prepare_sample(path).encoding
    encoding = replace(encoding, spec=replace(encoding.spec, formats=(("stay", "%Y %m %d"),)))
    expected = np.array(["1900-01-01T12", "1900-03-10T06"], "M8[h]").astype(float) / 24
    np.testing.assert_allclose(read_new_values(encoding, path)[:2], expected)


def test_estimate_reports_duration_effect_in_days(tmp_path):
    path = write_workbook(tmp_path / "study.xlsx", "[h]:mm")
    fit = fa.estimate(path, "stay", "t", "z", learner="fast-nn", folds=2, repeats=1, n_jobs=1)
    assert fit.effects()[0].estimate == pytest.approx(2, abs=0.2)
