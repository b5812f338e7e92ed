"""Dask collections, and a real cluster of worker processes."""

import json
import os

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from distributed.protocol import pickle
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.dummy import DummyClassifier, DummyRegressor
from storage_formats import (
    ROLES,
    build_pandas_frame,
    simulate_count_arrays,
    simulate_mixed_type_frame,
    write_partitions,
)

import fiddle_ate as fa
from fiddle_ate.cli import main
from fiddle_ate.matrix.cluster import ClusterSource
from fiddle_ate.matrix.streamed import StreamedSource

MIXED_FRAME, MIXED_ARGUMENTS = simulate_mixed_type_frame()
X, Y, T = simulate_count_arrays(1200)
FAST_OPTIONS = {"learner": "fast-nn", "folds": 3}
TIMEOUT_SECONDS = 120


def fit_constant_models(*arguments, **options):
    """Fit with minimal training, for tests of how the data are read."""
    return fa.estimate(
        *arguments, **options, learner=(DummyRegressor(), DummyClassifier()), folds=2, repeats=1
    )


def assert_same_data(actual, expected):
    """Compare the columns in use, their statistics in each arm, and the outcome and arm of each row."""
    assert actual.outline.arm_rows == expected.outline.arm_rows
    assert actual.outline.columns == expected.outline.columns
    assert set(actual.outline.left_out_columns) == set(expected.outline.left_out_columns)
    differences, expected_differences = (
        {row.covariate: row.before for row in fit.balance() if row.kind == "covariate"}
        for fit in (actual, expected)
    )
    assert expected_differences
    assert differences == pytest.approx(expected_differences, abs=1e-5)
    rows, expected_rows = (
        fit.rows().to_polars().select(pl.selectors.numeric()) for fit in (actual, expected)
    )
    assert_allclose(rows.to_numpy(), expected_rows.to_numpy(), atol=1e-5)


@pytest.fixture
def sources(monkeypatch):
    """Record the source of every pass over data that are not in memory."""
    recorded = []

    def record_sources(method):
        def run_pass(source, *arguments, **options):
            recorded.append(source)
            return method(source, *arguments, **options)

        return run_pass

    for source_type in (ClusterSource, StreamedSource):
        monkeypatch.setattr(source_type, "map", record_sources(source_type.map))
    return recorded


@pytest.mark.parametrize("storage", ["frame", "frame without cluster", "directory"])
def test_estimate_encodes_partitioned_table_as_in_memory(storage, client, tmp_path):
    rows = MIXED_FRAME.filter(pl.int_range(pl.len()) // 150 != 1)
    if storage == "directory":
        data = write_partitions(rows, tmp_path, 200)
    else:  # The second partition is empty.
        table = MIXED_FRAME.to_pandas().assign(block=np.arange(len(MIXED_FRAME)) // 150)
        data = dd.from_pandas(table, npartitions=6).query("block != 1").drop(columns="block")
    fit = fit_constant_models(data, **MIXED_ARGUMENTS, client=None if "without" in storage else client)
    assert_same_data(fit, fit_constant_models(rows, **MIXED_ARGUMENTS))


@pytest.mark.parametrize("use_cluster", [True, False])
def test_estimate_keeps_sparse_chunks_sparse(use_cluster, client, sources):
    x = X.copy()
    x[1000:1010, 7] = np.nan
    data = da.from_array(x, (500, -1)).map_blocks(csr_array)
    fit = fit_constant_models(data, Y, T, client=client if use_cluster else None)
    assert set(sources[-1].map(lambda block: block.dense.size)) == {0}
    assert_same_data(fit, fit_constant_models(csr_array(x), Y, T))


def test_estimate_reads_persisted_collection_on_its_cluster(client, sources):
    table = build_pandas_frame(X[:, :5], Y, T)
    sparse_table = table.astype({f"x{j}": pd.SparseDtype("f4", 0) for j in range(5)})
    fit = fit_constant_models(client.persist(dd.from_pandas(sparse_table, npartitions=2)), **ROLES)
    assert {source.client for source in sources} == {client}
    assert_same_data(fit, fit_constant_models(table, **ROLES))


def test_estimate_does_not_transfer_wide_matrix_to_client(client, monkeypatch):
    x, y, t = simulate_count_arrays(4000, 600)
    client_pid = os.getpid()
    get_result = distributed.Future.result
    result_sizes = []

    def assert_on_worker(chunk):
        assert os.getpid() != client_pid
        return chunk

    def record_result_size(future, *arguments):
        value = get_result(future, *arguments)
        result_sizes.append(len(pickle.dumps(value)))
        return value

    monkeypatch.setattr(distributed.Future, "result", record_result_size)
    data = da.from_array(x, (2000, -1)).map_blocks(assert_on_worker, meta=x[:0])
    fa.estimate(data, y, t, client=client, **FAST_OPTIONS)
    # The largest results are the selected columns, and the sample of rows for the data checks.
    chunk_bytes = x.nbytes / data.npartitions
    assert 0 < max(result_sizes) < chunk_bytes / 4


def test_estimate_is_unchanged_by_worker_failure(client):
    data = dd.from_pandas(build_pandas_frame(X, Y, T), npartitions=4)
    expected = fa.estimate(data, **ROLES, client=client, **FAST_OPTIONS)
    killed_pids = []

    def kill_worker(stage, completed_count, total_count):
        if stage == "Screening columns" and completed_count == 1 and not killed_pids:
            keys_by_worker = client.has_what()
            address = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
            killed_pids.append(client.run(os.getpid)[address])
            psutil.Process(killed_pids[0]).kill()

    fit = fa.estimate(data, **ROLES, client=client, progress=kill_worker, **FAST_OPTIONS)
    client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)
    (killed_pid,) = killed_pids
    assert killed_pid not in client.run(os.getpid).values()
    assert fit.effects()[0] == expected.effects()[0]


def test_estimate_with_remote_folds_matches_local_fit(client):
    remote = fa.estimate(X, Y, T, client=client, repeats=2, **FAST_OPTIONS)
    local = fa.estimate(X, Y, T, repeats=2, **FAST_OPTIONS)
    assert remote.effects()[0] == local.effects()[0]


def test_command_uses_scheduler_and_names_corrupt_partition(client, tmp_path, capsys):
    directory = write_partitions(pl.from_pandas(build_pandas_frame(X, Y, T)), tmp_path / "partitions", 400)
    flags = "--outcome y --treatment t --covariates x* --learner fast-nn --folds 3 --json"
    arguments = ["estimate", str(directory), *flags.split(), "--scheduler", client.scheduler.address]
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    (expected,) = fa.estimate(directory, **ROLES, client=client, **FAST_OPTIONS).effects()
    assert json.loads(capsys.readouterr().out)["effects"][0]["estimate"] == expected.estimate

    path = directory / "part.1.parquet"
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 100 + content[104:])
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert path.name in "".join(capsys.readouterr().err.split())


def shuffle_without_seed(partition):
    return partition.sample(frac=1, random_state=np.random.default_rng()).reset_index(drop=True)


def test_estimate_rejects_nondeterministic_partitions():
    table = build_pandas_frame(X, Y, T)
    shuffled = dd.from_pandas(table, npartitions=2).map_partitions(shuffle_without_seed, meta=table[:0])
    with pytest.raises(fa.InputError, match="different rows when it was computed again"):
        fa.estimate(shuffled, **ROLES)


def test_estimate_rejects_three_dimensional_collection():
    with pytest.raises(fa.InputError, match="2-D Dask Array"):
        fa.estimate(da.zeros((1200, 3, 3)), Y, T)
