"""The encoding of a fit applies to new rows, and its fingerprint identifies the training rows."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

from fiddle_ate import InputError
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.transform import reload_training_data, transform_covariates
from tests.data.studies import prepare_sample, simulate_spreadsheet_frame

FRAME = simulate_spreadsheet_frame()


@pytest.fixture(scope="module")
def sample():
    return prepare_sample(FRAME)


def test_transform_matches_columns_by_name(sample):
    new = FRAME.select("bmi", City="city", other=0, income="income", x="x")[[40, 2]]
    source = transform_covariates(sample.encoding, new).source
    actual = CovariateDecoder(sample.encoding.spec).decode_source(source, np.arange(5))
    cities = sorted(set(FRAME["city"]))
    expected = [
        [x, income, np.nan if bmi is None else bmi, cities.index(city), bmi is None]
        for bmi, city, _, income, x in new.rows()
    ]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (FRAME.with_columns(city=pl.lit("Bern")), "'city' has the level 'Bern'"),
        (FRAME.drop("income"), "'income' is not a column"),
        (FRAME.with_columns(x=pl.lit("high")), "'x' should hold numbers"),
        (np.zeros((3, 4)), "a table with names"),
    ],
)
def test_transform_mismatch_error_names_cause(sample, new, expected):
    with pytest.raises(InputError, match=expected):
        transform_covariates(sample.encoding, new)


def test_transform_unseen_missing_value_affects_one_column(sample):
    new = FRAME.head(2).with_columns(city=None)
    actual = CovariateDecoder(sample.encoding.spec).decode_source(
        transform_covariates(sample.encoding, new).source, np.arange(4)
    )
    np.testing.assert_array_equal(actual[:, :3], new.select("x", "income", "bmi"))
    assert np.isnan(actual[:, 3]).all()


def test_reload_accepts_another_file_format(sample, tmp_path):
    FRAME.write_csv(tmp_path / "study.csv", separator=";", decimal_comma=True)
    assert reload_training_data(sample, tmp_path / "study.csv").matrix.source.shape == (
        120,
        len(sample.encoding.names),
    )


@pytest.mark.parametrize(
    "other",
    [
        FRAME.head(100),
        FRAME.drop("y", "t").reverse(),
        FRAME.with_columns(FRAME["income"].clone().scatter(7, 1.0)),
        FRAME.with_columns(pl.col("y") + 1),
    ],
    ids=["fewer rows", "another order", "one cell", "the outcome"],
)
def test_reload_rejects_different_data(sample, other):
    with pytest.raises(InputError, match="not the data that the study was fitted on"):
        reload_training_data(sample, other)


@pytest.mark.parametrize(
    ("storage", "expected"),
    [("dense", "55422fd6a8b6cfebd4802a4eec0e21d5"), ("sparse", "80b96cd26294ad0e24524617bc45d2dd")],
)
def test_fingerprint_equals_that_of_saved_files(storage, expected):
    rows = np.arange(60)
    values = np.column_stack([rows % 7, rows % 5 / 4, np.where(rows % 9, rows % 11, np.nan), rows % 3 - 1])
    data = csr_array(values) if storage == "sparse" else values
    assert prepare_sample(data, np.sin(rows), rows % 2).fingerprint == expected
