"""Tables, arrays and sparse matrices in memory, and the files that hold arrays."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
import storage_formats
from scipy import sparse

from fiddle_ate.data.transform import reload_training_data
from fiddle_ate.runtime.streaming_config import StreamingConfig, use_streaming_config
from tests.data.studies import (
    assert_same_sample,
    capture_error_message,
    get_variable,
    prepare_sample,
    prepare_study,
    simulate_basic_frame,
    simulate_spreadsheet_frame,
)

FRAME = simulate_basic_frame(200)
Y = FRAME["y"].to_numpy()
T = FRAME["t"].to_numpy()
X = np.random.default_rng(0).poisson(0.7, (200, 6)).astype(float)

TABLES = {
    "pandas": pl.DataFrame.to_pandas,
    "pandas on arrow": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
    "pandas objects": lambda frame: frame.to_pandas().astype(object),
    "pyarrow": pl.DataFrame.to_arrow,
    "lazy": pl.DataFrame.lazy,
    "lists": lambda frame: frame.to_dict(as_series=False),
}
ARRAYS = {
    "float32": lambda x: x.astype("f4"),
    "float16": lambda x: x.astype("f2"),
    "big-endian": lambda x: x.astype(">f8"),
    "bytes": lambda x: x.astype("u1"),
    "by column": np.asfortranarray,
    "objects": lambda x: x.astype(object),
    "nested lists": np.ndarray.tolist,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo of integers": lambda x: sparse.coo_array(x.astype(int)),
}


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_prepare_table_types_agree(convert):
    assert_same_sample(
        prepare_sample(convert(simulate_spreadsheet_frame())), prepare_sample(simulate_spreadsheet_frame())
    )


@pytest.mark.parametrize("convert", ARRAYS.values(), ids=ARRAYS)
def test_prepare_array_types_preserve_values(convert):
    sample = prepare_study(convert(X), Y, T).sample
    np.testing.assert_array_equal(np.column_stack([column.values for column in sample.variables]), X)


def test_prepare_reads_npy_and_npz(tmp_path):
    expected = prepare_sample(X, Y, T)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "all.npy", np.column_stack([Y, T, X]))
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(X))
    np.savez(tmp_path / "named.npz", x=X, y=Y, t=T, genes=list("abcdef"))
    assert_same_sample(prepare_sample(tmp_path / "x.npy", Y, T), expected)
    assert_same_sample(prepare_sample(tmp_path / "all.npy", "x0", 1), expected)
    assert_same_sample(prepare_sample(tmp_path / "sparse.npz", Y, T), expected)
    assert_same_sample(prepare_sample(tmp_path / "named.npz", covariates="x*"), expected)
    assert "'genes' has 6 rows" in capture_error_message(tmp_path / "named.npz")


def test_prepare_rejects_pickled_arrays(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(object))
    np.savez(tmp_path / "x.npz", x=X.astype(object))
    for name in ("x.npy", "x.npz"):
        assert "cannot be read" in capture_error_message(tmp_path / name, Y, T)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_prepare_detects_missing_and_infinite_array_values(convert):
    x = X.copy()
    x[[3, 9], 2] = np.nan
    assert prepare_sample(convert(x), Y, T).encoding.names[-1] == "x2 (missing)"
    x[17, 4] = -np.inf
    assert "'x4' has the value -inf in row 18" in capture_error_message(convert(x), Y, T)


def test_prepare_reads_masked_cells_as_missing():
    values = get_variable(prepare_sample(np.ma.masked_equal(X, 2), Y, T), "x0").values
    np.testing.assert_array_equal(np.isnan(values), X[:, 0] == 2)


@pytest.mark.parametrize(
    ("data", "expected"),
    [(np.zeros((200, 4, 4)), "reshape"), (X.astype(complex), "real number"), (object(), "of type object")],
)
def test_prepare_rejects_unsupported_objects(data, expected):
    assert expected in capture_error_message(data, Y, T)


@pytest.fixture(scope="module")
def large_arrays():
    x = np.random.default_rng(0).random((16_000, 1500), "f4")
    x[::50, 7] = np.nan
    x[:, 8] = 1
    x[:, 9] = x[:, 0]
    x[:, 10] = np.arange(16_000) % 3
    frame = simulate_basic_frame(len(x))
    return x, frame["y"].to_numpy(), np.where(np.arange(len(x)) < 5, np.nan, frame["t"])


@pytest.mark.parametrize("options", [{}, {"exclude": "x20"}, {"missing": 2}, {"categorical": "x10"}], ids=str)
def test_prepare_does_not_copy_large_array(large_arrays, options):
    x, y, t = large_arrays
    prepare_study(X.astype("f4"), Y, T)  # loads the kernels
    tracemalloc.start()
    study = prepare_study(x, y, t, **options)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(study.sample.excluded_columns) == 2 and peak_bytes < x.nbytes / 2


def test_prepare_large_array_matches_frame(large_arrays):
    x, y, t = large_arrays
    x = x[:, :140].copy()
    x[::9, 3] = 0.1
    x[::11, 4] = 0.1
    x[:, 11] = np.arange(len(x)) % 40
    options = {"exclude": "x20", "categorical": "x10,x11", "missing": {"x3": 0.1, "x10": 2}}
    frame = pl.DataFrame(x, [f"x{index}" for index in range(140)])
    actual = prepare_study(x, y, t, **options)
    expected = prepare_study(frame, y, t, **options)
    assert actual.sample.encoding.names == expected.sample.encoding.names
    all_columns = np.arange(expected.matrix.shape[1])
    for matrix in (actual.matrix, reload_training_data(actual.sample, x).matrix):
        np.testing.assert_allclose(
            matrix.take_columns(all_columns), expected.matrix.take_columns(all_columns), atol=1e-6
        )


def test_prepare_large_mapped_partition_matches_array(large_arrays, tmp_path):
    x, y, t = large_arrays
    np.save(path := tmp_path / "x.npy", np.asfortranarray(x[:, :140]))
    options = {"exclude": "x20", "categorical": "x10", "missing": {"x10": 2}}
    with use_streaming_config(StreamingConfig(max_resident_cells=0)):  # one partition, too large to copy
        study = prepare_study(path, y, t, **options)
    assert not study.matrix.source.is_resident
    storage_formats.assert_same_dataset(study, prepare_study(x[:, :140], y, t, **options))


def test_prepare_keeps_sparse_matrix_sparse():
    rng = np.random.default_rng(0)
    x = sparse.random_array((200, 100_000), density=0.002, format="csr", rng=rng)
    block = prepare_study(x, Y, T).matrix.source.block
    assert block.cell_count == x.nnz and np.shares_memory(block.sparse.data, x.data)


def test_prepare_memory_error_states_remedy():
    with use_streaming_config(StreamingConfig(available_memory_bytes=10**6)):
        message = capture_error_message(simulate_basic_frame(2000))
    assert "2,000 rows needs about" in message and "random sample" in message
