"""Streamed data give the same dataset as the same data in memory."""

import errno
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from storage_formats import ROLES, assert_same_dataset, simulate_mixed_type_frame, write_partitions

from fiddle_ate import InputError
from fiddle_ate.data.transform import reload_training_data, transform_covariates
from fiddle_ate.runtime.streaming_config import get_streaming_config, use_streaming_config
from tests.data.studies import prepare_study

FRAME, OPTIONS = simulate_mixed_type_frame()
SIMPLE_FRAME = FRAME.select("x0", "x1", pl.col("coded").clip(0), "site", "y", "t")


def override_config(**changes):
    return use_streaming_config(replace(get_streaming_config(), **changes))


@pytest.fixture(scope="module")
def in_memory():
    return prepare_study(FRAME, **OPTIONS)


@pytest.mark.parametrize("scratch_bytes", [10**9, 0], ids=["scratch file", "no scratch space"])
@pytest.mark.parametrize("layout", ["one row group", "small row groups", "directory"])
def test_streamed_mixed_types_match_in_memory(layout, scratch_bytes, in_memory, streaming, tmp_path):
    path = tmp_path / "data.parquet"
    if layout == "directory":
        write_partitions(FRAME, path, 75)
    else:
        FRAME.write_parquet(path, row_group_size=len(FRAME) if layout == "one row group" else 50)
    with override_config(scratch_bytes=scratch_bytes):
        study = prepare_study(path, **OPTIONS)
    assert not study.matrix.source.is_resident
    assert {column.name for column in study.sample.excluded_columns} == {"id", "duplicate", "constant"}
    assert_same_dataset(study, in_memory)


def test_reload_accepts_streamed_and_in_memory_data(in_memory, streaming, tmp_path):
    directory = write_partitions(FRAME, tmp_path / "parts", 300)
    streamed = prepare_study(directory, **OPTIONS)
    assert_same_dataset(reload_training_data(in_memory.sample, directory), in_memory)
    assert_same_dataset(reload_training_data(streamed.sample, FRAME), streamed)
    other = write_partitions(FRAME.with_columns(pl.col("x7") + 1), tmp_path / "other", 300)
    with pytest.raises(InputError, match="covariates differ"):
        reload_training_data(streamed.sample, other)


def test_transform_streamed_data_uses_names_and_one_format(in_memory, streaming, tmp_path):
    encoding = in_memory.sample.encoding
    directory = write_partitions(FRAME[::-1, ::-1].drop("y", "t").rename(str.upper), tmp_path, 300)
    all_columns = np.arange(len(encoding.names))
    actual, expected = (
        transform_covariates(encoding, data).take_columns(all_columns) for data in (directory, FRAME[::-1])
    )
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "options",
    [{"measured": "x42"}, {"exclude": "x3", "measured": "x42"}, {"missing": -99, "categorical": "x43"}],
    ids=str,
)
def test_streamed_mapped_array_matches_in_memory(order, options, streaming, tmp_path):
    x = FRAME[:, :44].to_numpy().astype(float, order=order)
    y = FRAME["y"]
    t = FRAME["t"]
    np.save(tmp_path / "x.npy", x)
    expected = prepare_study(x, y, t, **options)
    for data in (tmp_path / "x.npy", np.load(tmp_path / "x.npy", mmap_mode="r")):
        study = prepare_study(data, y, t, **options)
        assert not study.matrix.source.is_resident
        assert_same_dataset(study, expected)


def test_prepare_streams_file_that_exceeds_memory(tmp_path):
    FRAME.write_parquet(path := tmp_path / "data.parquet")
    assert prepare_study(path, **OPTIONS).matrix.source.is_resident
    # Enough for the per-row arrays of a fit, but not for loading the covariates.
    with override_config(available_memory_bytes=1_000_000):
        assert not prepare_study(path, **OPTIONS).matrix.source.is_resident


def test_prepare_rejects_row_group_that_exceeds_memory_and_scratch(streaming, tmp_path):
    covariates = np.random.default_rng(0).standard_normal((200, 150))
    pl.DataFrame(covariates).hstack(FRAME["y", "t"].head(200)).write_parquet(
        path := tmp_path / "data.parquet"
    )
    with (
        override_config(scratch_bytes=0, available_memory_bytes=200_000),
        pytest.raises(InputError, match="smaller row groups"),
    ):
        prepare_study(path, **ROLES)


def test_streamed_leakage_is_rejected(streaming, tmp_path):
    write_partitions(SIMPLE_FRAME.with_columns(later=3 * pl.col("y")), tmp_path, 300)
    with pytest.raises(InputError, match="determined by 'later'"):
        prepare_study(tmp_path, **ROLES)


@pytest.mark.parametrize(("cell", "dtype"), [(np.inf, pl.Float64), ("high", pl.String)])
def test_streamed_invalid_cell_is_located_in_whole_table(cell, dtype, streaming, tmp_path):
    row = 700 + SIMPLE_FRAME["t"][700:].is_not_nan().arg_true()[0]
    write_partitions(
        SIMPLE_FRAME.with_columns(SIMPLE_FRAME["x1"].cast(dtype).scatter(row, cell)), tmp_path, 300
    )
    with pytest.raises(InputError, match=rf"'x1'.*position {row}\)"):
        prepare_study(tmp_path, **ROLES)


def test_scratch_file_is_anonymous_and_full_disk_is_reported(streaming, tmp_path, monkeypatch):
    directory = write_partitions(SIMPLE_FRAME, tmp_path / "parts", 300)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    study = prepare_study(directory, **ROLES)
    assert study.matrix.shape[1] and not list(scratch.iterdir())

    class FullDiskFile:
        def __init__(self, **options):
            self.seek = self.close = lambda *arguments: None

        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", FullDiskFile)
    with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
        prepare_study(directory, **ROLES)


@pytest.mark.parametrize("streamed", [False, True], ids=["in memory", "streamed"])
class TestParquetDirectories:
    @pytest.fixture
    def directory(self, streamed, tmp_path, request):
        if streamed:
            request.getfixturevalue("streaming")
        return write_partitions(SIMPLE_FRAME, tmp_path / "parts", 75)

    def rewrite_partition(self, path, transform):
        transform(pl.read_parquet(path.read_bytes())).write_parquet(path)

    def test_partitions_are_sorted_naturally_without_metadata_files(self, directory):
        for name in ("_SUCCESS", "_metadata", ".part.0.parquet.crc"):
            (directory / name).write_text("x")
        SIMPLE_FRAME.clear().write_parquet(directory / "empty.parquet")
        assert_same_dataset(prepare_study(directory, **ROLES), prepare_study(SIMPLE_FRAME, **ROLES))

    def test_partitions_may_differ_in_column_order_and_dtype(self, directory):
        types = {"x0": pl.Float64, "coded": pl.Int8, "site": pl.Categorical}
        self.rewrite_partition(directory / "part.0.parquet", lambda partition: partition[:, ::-1].cast(types))
        self.rewrite_partition(
            directory / "part.2.parquet", lambda partition: partition.with_columns(x1=None, site=None)
        )
        is_retained = pl.int_range(pl.len()) // 75 != 2
        expected = SIMPLE_FRAME.with_columns(pl.when(is_retained).then(pl.col("x1", "site")))
        assert_same_dataset(prepare_study(directory, **ROLES), prepare_study(expected, **ROLES))

    def test_hive_keys_are_columns_and_pandas_index_is_not(self, directory, tmp_path):
        table = (
            SIMPLE_FRAME.drop_nans().with_columns(pl.col("t").cast(int), pl.col("site") + " & co").to_pandas()
        )
        table = table.sample(frac=1, random_state=0).sort_values(["t", "site"])
        table.to_parquet(tmp_path / "hive", partition_cols=["t", "site"], index=True)
        assert "__index_level_0__" in pl.read_parquet(tmp_path / "hive").columns
        assert_same_dataset(
            prepare_study(tmp_path / "hive", **ROLES), prepare_study(pd.DataFrame(table), **ROLES)
        )

    @pytest.mark.parametrize("damage", ["truncated", "emptied", "corrupted", "not Parquet"])
    def test_corrupt_partition_is_named(self, directory, damage):
        content = (path := directory / "part.7.parquet").read_bytes()
        corrupted = content[:4] + b"\xff" * 200 + content[204:]
        path.write_bytes(
            {"truncated": content[:-50], "emptied": b"", "not Parquet": b"a,b\n1,2"}.get(damage, corrupted)
        )
        with pytest.raises(InputError, match=r"part\.7\.parquet' cannot be read"):
            prepare_study(directory, **ROLES)

    @pytest.mark.parametrize("number", [0, 7])
    @pytest.mark.parametrize(
        ("transform", "expected_phrase"),
        [
            (lambda partition: partition.drop("x1"), "lacks 'x1'"),
            (lambda partition: partition.rename({"x1": "z"}), "lacks 'x1' and has 'z'"),
            (lambda partition: partition.cast({"x1": pl.String}), "stores 'x1' as String"),
        ],
    )
    def test_partition_with_different_columns_is_named(self, directory, number, transform, expected_phrase):
        self.rewrite_partition(directory / f"part.{number}.parquet", transform)
        with pytest.raises(InputError, match=rf"part\.{number}\.parquet' {expected_phrase}"):
            prepare_study(directory, **ROLES)

    def test_delta_table_and_empty_directory_are_rejected(self, directory):
        (directory / "_delta_log").mkdir()
        with pytest.raises(InputError, match="Delta table"):
            prepare_study(directory, **ROLES)
        with pytest.raises(InputError, match="no Parquet files"):
            prepare_study(directory / "_delta_log", **ROLES)
