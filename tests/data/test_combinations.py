"""One study gives the same matrix in every format, with any combination of options, and as new data."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pyreadstat
import pytest

from fiddle_ate.data.transform import reload_training_data, transform_covariates
from tests.data.studies import prepare_study

ROW_COUNT = 160


def simulate_frame():
    rng = np.random.default_rng(0)

    def insert_missing_values(values, share=0.08):
        return pl.Series(values).scatter(rng.choice(ROW_COUNT, int(share * ROW_COUNT), replace=False), None)

    def simulate_dates():
        return [date(2019, 1, 1) + timedelta(int(k)) for k in rng.integers(0, 900, ROW_COUNT)]

    return pl.DataFrame(
        {
            "y": insert_missing_values(rng.normal(5, 2, ROW_COUNT).round(2)),
            "t": insert_missing_values(rng.integers(0, 2, ROW_COUNT), 0.04),
            "age": np.where(rng.random(ROW_COUNT) < 0.1, -99, rng.integers(20, 80, ROW_COUNT)),
            "cost": insert_missing_values(
                rng.lognormal(7, 1, ROW_COUNT).round(2) * (rng.random(ROW_COUNT) < 0.8)
            ),
            "city": insert_missing_values(rng.choice(["Köln", "New York", "unknown", "Bern"], ROW_COUNT)),
            "day": insert_missing_values(simulate_dates()),
            "born": simulate_dates(),
            "smoker": rng.random(ROW_COUNT) < 0.4,
            "insured": insert_missing_values(rng.random(ROW_COUNT) < 0.6),
            "grade": insert_missing_values(rng.choice([1, 2, 10, -99], ROW_COUNT)),
            "dose": rng.choice([0.5, 1.0, 2.5], ROW_COUNT),
            "ward": insert_missing_values(rng.integers(1, 30, ROW_COUNT)),
            "site": rng.integers(1, 20, ROW_COUNT),
            "w": rng.choice([0, 0.5, 1, 1.25, 2], ROW_COUNT, p=[0.04, 0.24, 0.24, 0.24, 0.24]),
        }
    )


FRAME = simulate_frame()
FLOAT_FRAME = FRAME.with_columns(pl.selectors.integer().cast(pl.Float64))
ACCOUNTING_FORMAT_FRAME = FRAME.with_columns(
    cost=FRAME["cost"].map_elements(lambda cost: f" {cost:,.2f} " if cost else " -   ", pl.String)
)
WRITERS = {
    "plain.csv": FRAME.write_csv,
    "pandas.csv": lambda path: FRAME.to_pandas().to_csv(path, index=False),
    "r.csv": lambda path: FRAME.with_columns(
        pl.col(pl.Boolean).cast(pl.String).str.to_uppercase(), pl.col("city").fill_null("")
    ).write_csv(path, null_value="NA"),
    "german.csv": lambda path: FLOAT_FRAME.write_csv(
        path, separator=";", decimal_comma=True, date_format="%d.%m.%Y", float_precision=2
    ),
    "accounts.csv": lambda path: ACCOUNTING_FORMAT_FRAME.write_csv(path, date_format="%m/%d/%Y"),
    "quoted.tsv": lambda path: FLOAT_FRAME.write_csv(path, separator="\t", quote_style="always"),
    "book.xlsx": FRAME.write_excel,
    "typed.parquet": FRAME.write_parquet,
    "streamed.parquet": lambda path: FLOAT_FRAME.write_parquet(path, row_group_size=90),
    "streamed text.parquet": lambda path: ACCOUNTING_FORMAT_FRAME.cast(pl.String).write_parquet(
        path, row_group_size=90
    ),
    "stata.dta": lambda path: pyreadstat.write_dta(
        FLOAT_FRAME.with_columns(pl.col(pl.Boolean).cast(pl.Float64)),
        path,
        variable_value_labels={"insured": {0: "false", 1: "true"}},
    ),
}
FORMATS = [*WRITERS, "pandas", "pandas categories"]
OPTION_CHOICES = {
    "missing": [None, [-99, "unknown"], {"age": -99, "grade": -99, "city": "unknown"}],
    "categorical": [(), ["grade", "ward"], ["grade", "dose", "site"]],
    "exclude": [(), ["city", "born"], ["grade", "cost", "day"]],
    "keep": [(), ["day", "city", "grade", "cost"]],
    "weights": [None, "w"],
    "cluster": [None, "site"],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    for name, write in WRITERS.items():
        write(directory / name)
    table = FRAME.to_pandas()
    coded = table.astype({"city": "category", "insured": "boolean", "ward": "Int64"})
    return {name: directory / name for name in WRITERS} | {"pandas": table, "pandas categories": coded}


def get_sorted_columns(matrix):
    """Return the standardized columns in a canonical order, since a boolean may be a number or a dummy."""
    values = matrix.take_columns(np.arange(matrix.source.shape[1]))
    return values[:, np.argsort(np.cos(np.arange(len(values))) @ values)]


def assert_format_agrees(data, name, seed):
    rng = np.random.default_rng(seed)
    options = {option: choices[rng.integers(len(choices))] for option, choices in OPTION_CHOICES.items()}
    options["measured"] = ["age", "grade"] if options["missing"] is None else ()
    actual, expected = (
        prepare_study(table, "y", "t", covariates="*", **options) for table in (data[name], FRAME)
    )
    for field in ("arm", "y", "input_indices", "row_weights", "cluster"):
        np.testing.assert_array_equal(getattr(actual.sample, field), getattr(expected.sample, field))
    np.testing.assert_allclose(
        get_sorted_columns(actual.matrix), get_sorted_columns(expected.matrix), atol=1e-5
    )
    for actual_variable, expected_variable in zip(
        actual.sample.variables, expected.sample.variables, strict=True
    ):
        assert (actual_variable.name, actual_variable.is_date) == (
            expected_variable.name,
            expected_variable.is_date,
        )
        np.testing.assert_array_equal(
            *(
                variable.values[~np.isnan(expected_variable.values)]
                for variable in (actual_variable, expected_variable)
            )
        )
    reload_training_data(actual.sample, data[name])
    other_format = FORMATS[rng.integers(len(FORMATS))]
    transformed = get_sorted_columns(transform_covariates(actual.sample.encoding, data[other_format]))
    np.testing.assert_allclose(
        transformed,
        get_sorted_columns(transform_covariates(expected.sample.encoding, FRAME)),
        atol=1e-5,
        err_msg=other_format,
    )


@pytest.mark.parametrize("name", FORMATS)
def test_formats_and_options_agree(data, name, request):
    if name.startswith("streamed"):
        request.getfixturevalue("streaming")
    assert_format_agrees(data, name, FORMATS.index(name))
