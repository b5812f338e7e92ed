"""A study gives the same results in every storage format, and every analysis accepts each format."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csc_matrix, csr_array, random_array, save_npz
from storage_formats import ROLES, build_pandas_frame, simulate_count_arrays, write_partitions

import fiddle_ate as fa
from fiddle_ate.matrix.streamed import StreamedSource

X, Y, T = simulate_count_arrays()
ARRAY_ROLES = {"outcome": Y, "treatment": T}
STORAGES = ["sparse", "npz", "npy", "parquet", "dask frame", "dask array", "directory on cluster"]


@pytest.fixture(scope="module")
def dense_fit():
    return fa.estimate(X, Y, T)


def store_study(storage, directory, request):
    """Return the data, and the other arguments of `estimate`."""
    table = build_pandas_frame(X, Y, T)
    match storage:
        case "sparse":
            return csc_matrix(X), ARRAY_ROLES
        case "npz":
            save_npz(directory / "x.npz", csr_array(X))
            return directory / "x.npz", ARRAY_ROLES
        case "npy":
            np.save(directory / "x.npy", X)
            return directory / "x.npy", ARRAY_ROLES
        case "parquet":
            table.to_parquet(directory / "x.parquet", row_group_size=1000)
            return directory / "x.parquet", ROLES
    cluster = {"client": request.getfixturevalue("client")}
    match storage:
        case "dask frame":
            return dd.from_pandas(table, npartitions=3), ROLES | cluster
        case "dask array":
            return da.from_array(X, (900, 100)), {"outcome": da.from_array(Y), "treatment": T} | cluster
    return write_partitions(pl.from_pandas(table), directory / "partitions", 900), ROLES | cluster


def get_unadjusted_differences(fit):
    """Return the standardized difference of each covariate, in the order of their names."""
    rows = sorted((row for row in fit.balance() if row.kind == "covariate"), key=lambda row: row.covariate)
    assert len(rows) == X.shape[1]
    return [row.before for row in rows]


@pytest.mark.parametrize("storage", STORAGES)
def test_estimate_matches_dense_fit(storage, dense_fit, streaming, tmp_path, request):
    data, arguments = store_study(storage, tmp_path, request)
    fit = fa.estimate(data, **arguments)
    (effect,) = fit.effects()
    (expected,) = dense_fit.effects()
    assert abs(effect.estimate - expected.estimate) < 0.5 * expected.std_error
    assert effect.std_error == pytest.approx(expected.std_error, rel=0.05)
    assert abs(effect.estimate - 1) < 3 * effect.std_error
    assert_allclose(get_unadjusted_differences(fit), get_unadjusted_differences(dense_fit), atol=1e-5)

    loaded = fa.load(fit.save(tmp_path / "study.fiddle"))
    assert loaded.effects()[0] == effect
    in_memory = X if isinstance(arguments["treatment"], np.ndarray) else build_pandas_frame(X, Y, T)
    assert_allclose(loaded.predict_effect(data), fit.predict_effect(in_memory), atol=1e-4)


@pytest.mark.parametrize("storage", ["sparse", "parquet", "dask frame"])
def test_analyses_reload_training_data(storage, streaming, tmp_path, request):
    data, arguments = store_study(storage, tmp_path, request)
    fit = fa.estimate(data, **arguments, learner="fast-nn", folds=2)
    confounder, noise = fit.sensitivity(benchmarks=["x0", "x4"], data=data).benchmarks
    assert confounder.cf_y > 0.1 > noise.cf_y
    if storage == "parquet":  # Rendering does not depend on the storage.
        assert "x0" in fit.report(on="x50", data=data)


def test_estimate_does_not_densify_sparse_data():
    rng = np.random.default_rng(0)
    x = random_array((8000, 40_000), density=2e-4, format="csr", dtype="f4", rng=rng)
    t = rng.integers(0, 2, 8000)
    y = t + rng.standard_normal(8000)
    tracemalloc.start()
    try:
        (effect,) = fa.estimate(x, y, t, n_jobs=1).effects()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < np.prod(x.shape)  # less than a byte for each cell
    assert abs(effect.estimate - 1) < 3 * effect.std_error


def test_estimate_decodes_long_file_once_and_limits_full_passes(streaming, tmp_path, monkeypatch):
    x, y, t = simulate_count_arrays(45_000, 8)  # enough rows that the learners train on a subsample
    path = tmp_path / "long.parquet"
    build_pandas_frame(x, y, t).to_parquet(path, row_group_size=15_000)
    pass_row_counts = []

    def record_passes(method):
        def run_pass(source, *arguments, **options):
            pass_row_counts.append(source.shape[0])
            return method(source, *arguments, **options)

        return run_pass

    def delete_after_decoding(stage, completed_count, total_count):
        if stage == "Decoding the data" and completed_count == total_count:
            path.unlink()

    for name in ("map", "take"):
        monkeypatch.setattr(StreamedSource, name, record_passes(getattr(StreamedSource, name)))
    # The default learner would add passes for its bias corrections.
    (effect,) = fa.estimate(path, **ROLES, learner="fast-nn", progress=delete_after_decoding).effects()
    assert not path.exists()
    # Four passes read every column: moments, the subsample, predictions and balance. Four read only some:
    # outliers, missing-value codes, repeated rows, and the covariates that a narrow study retains.
    assert 0 < pass_row_counts.count(len(x)) <= 8 < len(pass_row_counts)
    assert abs(effect.estimate - 1) < 3 * effect.std_error
