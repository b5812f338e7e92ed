"""The covariates that are candidates for level effects, and their codes."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fiddle_ate.data.level_columns import EDGE_COLUMN_COUNT, encode_values, find_level_candidates
from tests.data.studies import prepare_study, simulate_basic_frame

ROW_COUNT = 1000
SITE = np.random.default_rng(5).permutation(np.arange(ROW_COUNT) // 5)
FRAME = simulate_basic_frame(ROW_COUNT).with_columns(
    physician_id=SITE * 7 % 200 + 1000,
    rate=np.random.default_rng(6).random(20)[SITE % 20],
    grade=SITE % 3,
    site_id=pl.Series([f"site {code}" for code in SITE]),
    region=pl.Series(list("abcdef")).gather(SITE % 6),
)


def read_codes(dataset):
    return {column.name: column.codes for column in find_level_candidates(dataset).read_columns()}


def assert_same_partition(actual, expected):
    assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


def test_codes_with_five_rows_a_level_are_candidates_and_not_ids():
    dataset = prepare_study(FRAME)
    codes = read_codes(dataset)
    assert not dataset.sample.excluded_columns
    assert set(codes) == {"physician_id", "rate", "site_id", "region"}
    assert_same_partition(codes["physician_id"], SITE)
    assert_same_partition(codes["site_id"], SITE)
    rare_columns = find_level_candidates(dataset).rare_dummies
    assert [dataset.sample.encoding.sources[column] for column in rare_columns] == ["site_id"] * 200


def test_streamed_table_gives_the_same_codes(streaming, tmp_path):
    FRAME.write_parquet(tmp_path / "data.parquet", row_group_size=300)
    streamed = prepare_study(tmp_path / "data.parquet")
    assert not streamed.matrix.source.is_resident
    expected = read_codes(prepare_study(FRAME))
    for dataset in (streamed, replace(streamed, screening_block=None)):
        np.testing.assert_equal(read_codes(dataset), expected)


def test_wide_table_of_counts_has_candidates_at_both_ends():
    counts = pl.DataFrame(np.random.default_rng(0).poisson(20, (ROW_COUNT, 100)))
    names = list(read_codes(prepare_study(FRAME.select("y", "t", "rate", *counts, "physician_id"))))
    assert (names[0], names[-1], len(names)) == ("rate", "physician_id", 2 * EDGE_COLUMN_COUNT)


@pytest.mark.parametrize("scale", [1, 0.1, 1e12])
def test_missing_values_are_one_level(scale):
    values = np.array([2, np.nan, -1, 2, np.nan, 0, 1])
    assert_same_partition(encode_values(values * scale), np.nan_to_num(values, nan=9))
