"""The command on a file with dates, codes, a blank row and totals."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import fiddle_ate as fa

ROW_COUNT = 240


def simulate_study():
    rng = np.random.default_rng(0)
    arm = rng.integers(0, 2, ROW_COUNT)
    age = rng.integers(20, 80, ROW_COUNT)
    return pl.DataFrame(
        {
            "arm": np.array(["Usual", "Drug, low"])[arm],
            "y": np.where(np.arange(ROW_COUNT) % 120, arm + rng.normal(size=ROW_COUNT), -99),
            "age": age,
            "sex": rng.choice(["F", "M", "X"], ROW_COUNT),
            "ward": rng.choice([f"W{index}" for index in range(30)], ROW_COUNT),
            "day": [date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 300, ROW_COUNT)],
        }
    )


@pytest.fixture(scope="module")
def fit():
    return fa.estimate(simulate_study(), "y", "arm", "*", control="Usual", folds=2, repeats=1, n_jobs=1)


@pytest.fixture
def run_show(run_fiddle, fit):
    fit.save("dated.fiddle")
    return lambda options: run_fiddle(f"show dated.fiddle --n-jobs 1 {options}")


def test_missing_code_finding_names_flag(run_show):
    text = " ".join(run_show("--show findings").stdout.split())
    assert "Needs attention ! 'y' is -99 in 2 rows" in text
    assert "--missing" in text and "`missing`" not in text


def test_date_groups_print_as_dates(fit):
    assert all("2020-" in effect.group for effect in fit.effects(by="day"))
    (line,) = (line for line in repr(fit.baseline()).splitlines() if line.lstrip().startswith("day"))
    assert line.count("2020-0") == line.count("days)") == 2


def test_invalid_option_error_suggests_spelling(run_show):
    assert "for 90%, that is 0.9." in run_show("--level 90").stderr
    assert r"write 'Drug\, low'" in run_show("--arms 'Drug, low'").stderr


def test_predict_effect_skips_blank_and_total_rows(fit, tmp_path):
    frame = simulate_study()
    footer = f",,,F,,\n,,,,W3,\n,,,,,\nTotal,,{round(frame['age'].sum(), -2)},,,\nSource: registry,,,,,\n"
    (tmp_path / "new.csv").write_text(frame.write_csv() + footer)
    effects = fit.predict_effect(tmp_path / "new.csv")
    np.testing.assert_allclose(effects[:ROW_COUNT], fit.predict_effect(frame), rtol=1e-5)
    assert np.isnan(effects).nonzero()[0].tolist() == [ROW_COUNT + 2, ROW_COUNT + 3, ROW_COUNT + 4]
