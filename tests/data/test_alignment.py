"""Per-row arguments are matched to the data by their pandas index, or rejected."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import fiddle_ate as fa
from fiddle_ate.data.alignment import decode_index, encode_index
from tests.data.studies import assert_same_sample, capture_error_message, prepare_sample, simulate_basic_frame

ROW_COUNT = 400
FAST_FIT_OPTIONS = {"learner": "fast-nn", "folds": 2, "repeats": 1}
ROW_INDICES = np.arange(ROW_COUNT)
INDEXES = {
    "default": pd.RangeIndex(ROW_COUNT),
    "integers": pd.Index(7 * ROW_INDICES + 3, name="id"),
    "text": pd.Index([f"p{index}" for index in ROW_INDICES]),
    "timestamps": pd.date_range("2021-03-01", periods=ROW_COUNT, tz="Europe/Oslo", unit="s"),
    "periods": pd.period_range("1990-01", periods=ROW_COUNT, freq="M"),
    "levels": pd.MultiIndex.from_arrays(
        [ROW_INDICES // 4, np.array(list("abcd"))[ROW_INDICES % 4]], names=["u", "v"]
    ),
}


def simulate_frame():
    frame = simulate_basic_frame(ROW_COUNT).to_pandas()
    return frame.assign(sex=np.where(frame["z"] > 0, "f", "m"), site=ROW_INDICES % 16)


def get_group_estimates(fit, by):
    return [(effect.group, effect.n, effect.estimate) for effect in fit.effects(by=by)]


@pytest.fixture(scope="module")
def shuffled_fit():
    shuffled = simulate_frame().sample(frac=1, random_state=0)
    return fa.estimate(shuffled, "y", "t", ["x", "sex", "site"], categorical="site", **FAST_FIT_OPTIONS)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_index_survives_encoding(index):
    pd.testing.assert_index_equal(
        decode_index(encode_index(index[::-1])), index[::-1], exact=False, check_freq=False
    )


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_roles_align_by_index(index):
    frame = simulate_frame().set_axis(index)
    shuffled = frame.sample(frac=1, random_state=1)
    actual = prepare_sample(frame[["x", "z"]], shuffled["y"], shuffled["t"])
    assert_same_sample(actual, prepare_sample(frame, covariates=["x", "z"]))


@pytest.mark.parametrize("column", ["sex", "site"])
def test_by_series_aligns_by_index_also_after_loading(shuffled_fit, column, tmp_path):
    expected = get_group_estimates(shuffled_fit, column)
    loaded = fa.load(shuffled_fit.save(tmp_path / "study.fiddle"))
    for series in (simulate_frame()[column], simulate_frame().sort_values("y")[column]):
        assert get_group_estimates(shuffled_fit, series) == expected
        assert get_group_estimates(loaded, series) == expected


def test_by_series_with_absent_labels_is_rejected(shuffled_fit):
    with pytest.raises(fa.InputError, match=r"index of `by` differs.*lacks"):
        shuffled_fit.effects(by=simulate_frame()["sex"].set_axis(ROW_INDICES + 1))


def test_by_interval_categories_keep_their_order(shuffled_fit):
    effects = shuffled_fit.effects(by=pd.cut(simulate_frame()["z"], [-10, -0.5, 0.5, 10]))
    assert effects["n"].tolist() == np.histogram(simulate_frame()["z"], [-10, -0.5, 0.5, 10])[0].tolist()


def test_by_frame_crosses_its_columns(shuffled_fit):
    frame = simulate_frame().assign(half=ROW_INDICES % 2)
    assert len(shuffled_fit.effects(by=frame[["sex", "half"]])) == 4


def test_rows_to_pandas_has_the_input_index(shuffled_fit):
    rows = shuffled_fit.rows().to_pandas()
    np.testing.assert_array_equal(rows["outcome"].sort_index(), simulate_frame()["y"])
    assert shuffled_fit.rows()[5:9].to_pandas().index.equals(rows.index[5:9])


def test_dask_frame_aligns_series_by_index():
    frame = simulate_frame()
    shuffled = frame.sample(frac=1, random_state=0)
    partitioned = dd.from_pandas(shuffled[["x", "z"]], npartitions=3)  # sorts by the index
    actual = prepare_sample(partitioned, shuffled["y"], shuffled["t"])
    assert_same_sample(actual, prepare_sample(frame, covariates=["x", "z"]))


def test_series_against_repeated_labels_is_rejected():
    frame = simulate_frame()
    concatenated = frame[["x", "z"]].set_axis(ROW_INDICES % 200)
    assert "repeated labels" in capture_error_message(concatenated, frame["y"], frame["t"])


def test_masked_matrix_of_outcomes_keeps_its_mask():
    frame = simulate_frame()
    mask = np.column_stack([ROW_INDICES < 30, ROW_INDICES < 0])
    outcomes = np.ma.array(frame[["y", "z"]].to_numpy(), mask=mask)
    np.testing.assert_array_equal(np.isnan(prepare_sample(frame[["x"]], outcomes, frame["t"]).y), mask)


def test_sparse_column_is_accepted_as_outcome():
    frame = simulate_frame()
    matrix = csr_matrix(frame[["y", "x", "z"]].to_numpy())
    np.testing.assert_array_equal(prepare_sample(matrix[:, 1:], matrix[:, 0], frame["t"]).y[:, 0], frame["y"])


def test_rows_without_cluster_id_are_excluded_and_counted():
    frame = simulate_frame().assign(village=np.where(ROW_INDICES < 4, np.nan, ROW_INDICES % 40))
    fit = fa.estimate(frame, "y", "t", ["x"], cluster="village", keep="village", **FAST_FIT_OPTIONS)
    assert fit.outline.left_out_rows == (("no value of 'village'", 4),)
    assert (fit.effects()[0].n, fit.outline.clusters) == (ROW_COUNT - 4, 40)
    with pytest.raises(fa.InputError, match="Too few clusters"):  # the ids are labels, not a measurement
        fit.effects(by="village")
