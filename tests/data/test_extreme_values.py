"""Sentinels are rejected, outliers are winsorized, and measurements with a unit are used."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

import fiddle_ate as fa
from tests.data.studies import (
    capture_error_message,
    get_exclusion_reasons,
    get_variable,
    prepare_sample,
    prepare_study,
)

ROW_COUNT = 600


def simulate_study(seed=0):
    """Return a study with an effect of 1 that `age` confounds by about 1.4."""
    rng = np.random.default_rng(seed)
    age = rng.normal(55, 10, ROW_COUNT).round(2)
    treatment = rng.binomial(1, expit((age - 55) / 12))
    outcome = treatment + (age - 55) / 5 + rng.normal(size=ROW_COUNT)
    return pl.DataFrame({"y": outcome, "t": treatment, "age": age, "x": rng.normal(size=ROW_COUNT)})


STUDY = simulate_study()


def replace_cells(column, value, count, values=None):
    values = np.array(STUDY[column] if values is None else values, float)
    values[np.random.default_rng(1).choice(ROW_COUNT, count, replace=False)] = value
    return STUDY.with_columns(pl.Series(column, values))


@pytest.mark.parametrize("column", ["age", "y"])
@pytest.mark.parametrize("value", [999, -99, 9999, 999.9, -9999, 5000, 1e20])
def test_repeated_isolated_extreme_is_rejected_until_declared(column, value):
    frame = replace_cells(column, value, 60)
    message = capture_error_message(frame)
    assert f"'{column}' is {value:.7g} in 60 rows" in message
    assert "`missing`" in message and "`measured`" in message
    prepare_sample(frame, measured=column)
    sample = prepare_sample(frame, missing={column: value})
    assert np.isnan(sample.y[:, 0] if column == "y" else get_variable(sample, column).values).sum() == 60


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (np.arange(ROW_COUNT) % 2 + 1, 9),
        (np.arange(ROW_COUNT) * 150, -9),
        (np.arange(ROW_COUNT) % 50 + 18, -1),
    ],
)
def test_short_code_in_covariate_is_rejected(values, code):
    assert f"'x' is {code} in 30 rows" in capture_error_message(replace_cells("x", code, 30, values))


def test_streamed_sentinel_is_rejected(streaming, tmp_path):
    replace_cells("age", 999, 5).write_parquet(path := tmp_path / "study.parquet", row_group_size=100)
    assert "'age' is 999 in 5 rows" in capture_error_message(path)


@pytest.mark.parametrize(
    "cells",
    [
        range(10),
        [20, 77, 98, 99],
        [7, 8, 9],
        [-1, 0, 1],
        [0, 1990, 1995, 2001],
        [0, 1, 50],
        [0, 999],
        [0, 1, 2, 7],
    ],
)
def test_ordinary_scale_has_no_sentinel(cells):
    values = np.random.default_rng(2).choice(list(cells), ROW_COUNT)
    np.testing.assert_array_equal(
        get_variable(prepare_sample(STUDY.with_columns(x=values)), "x").values, values
    )


@pytest.mark.parametrize("value", [3000, 1e12, -1e20, 9.96921e36])
def test_estimate_is_robust_to_one_outlier(value):
    options = {"learner": "fast-nn", "folds": 3, "repeats": 1}
    (expected,) = fa.estimate(STUDY, "y", "t", "*", **options).effects()
    fit = fa.estimate(replace_cells("age", value, 1), "y", "t", "*", **options)
    assert fit.effects()[0].estimate == pytest.approx(expected.estimate, abs=expected.std_error)
    assert fit.outline.notes[0].code == "outliers_winsorized"


@pytest.mark.parametrize("storage", ["dense", "sparse", "streamed"])
def test_winsorization_preserves_column_variation(storage, request, tmp_path):
    values = np.column_stack([STUDY["age"], STUDY["x"] > 0, STUDY["x"]])
    original_values = values.copy()
    values[[3, 5, 8], [0, 0, 1]] = [1e36, 1e12, 1e15]
    data = csr_array(values) if storage == "sparse" else values
    if storage == "streamed":
        request.getfixturevalue("streaming")
        np.save(data := tmp_path / "x.npy", values)
    standardized = prepare_study(data, STUDY["y"], STUDY["t"]).matrix.take_columns(np.arange(3))[10:]
    assert (standardized.std(0) > 0.8).all()
    assert np.diagonal(np.corrcoef(standardized.T, original_values[10:].T), 3) == pytest.approx(1, abs=1e-5)


def test_skewed_columns_are_not_winsorized():
    rng = np.random.default_rng(3)
    shape = (ROW_COUNT, 20)
    values = np.hstack(
        [
            rng.lognormal(size=shape),
            rng.poisson(0.1, shape),
            rng.exponential(size=shape) * (rng.random(shape) < 0.1),
        ]
    )
    assert prepare_sample(values, STUDY["y"], STUDY["t"]).encoding.scaling.limits is None


@pytest.mark.parametrize(
    "template",
    ["kr {:.0f}", "{:.0f} SEK", "Gs {:.0f}", "R$ {:.2f}", "{:.2f} mg/dL", "{:.0f}kg", "{:.1f} ml/min/1.73m2"],
)
def test_measurement_with_unit_is_a_number(template):
    amounts = (STUDY["age"] * 1000).round()
    frame = STUDY.with_columns(age=pl.Series([template.format(amount) for amount in amounts]))
    np.testing.assert_array_equal(get_variable(prepare_sample(frame), "age").values, amounts)


def test_streamed_measurement_with_unit_is_a_number(streaming, tmp_path):
    frame = STUDY.with_columns(age=pl.Series([f"{age} years" for age in STUDY["age"]]))
    frame.write_parquet(path := tmp_path / "study.parquet", row_group_size=100)
    np.testing.assert_array_equal(get_variable(prepare_sample(path), "age").values, STUDY["age"])


@pytest.mark.parametrize(
    "template", ["P{:05}", "ID {}", "Case {}", "user{}@example.org", "{}A", "555-01{}-77"]
)
def test_text_id_is_excluded_by_pattern_and_rejected_by_name(template):
    numbers = np.random.default_rng(4).choice(90_000, ROW_COUNT, replace=False)
    frame = STUDY.with_columns(code=pl.Series([template.format(number) for number in numbers]))
    assert get_exclusion_reasons(prepare_sample(frame))["code"].code == "text_id_column"
    assert "`covariates` names 'code'" in capture_error_message(frame, covariates=["age", "code"])


def test_named_numeric_id_is_used():
    frame = STUDY.with_columns(id=np.random.default_rng(5).permutation(ROW_COUNT))
    assert "id" in get_exclusion_reasons(prepare_sample(frame))
    assert not get_exclusion_reasons(prepare_sample(frame, covariates=["age", "id"]))


def test_numbered_labels_stay_a_category():
    frame = STUDY.with_columns(clinic=pl.Series([f"Dept {index % 30}" for index in range(ROW_COUNT)]))
    assert len(get_variable(prepare_sample(frame), "clinic").levels) == 30
