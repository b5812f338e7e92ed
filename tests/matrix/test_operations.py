"""Every operation of the matrix, on every kind of storage, against plain NumPy in float64."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from fiddle_ate.matrix.cluster import ClusterSource
from fiddle_ate.matrix.moments import compute_column_moments
from fiddle_ate.matrix.source import Block, InMemorySource, compute_block_slices
from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult
from fiddle_ate.matrix.streamed import DecodeTask, StreamedSource, spill_to_scratch
from fiddle_ate.matrix.subset import sample_matrix_rows, take_matrix_rows
from fiddle_ate.runtime.streaming_config import StreamingConfig, use_streaming_config
from fiddle_ate.runtime.workers import submit_to_cluster, use_executor

ROW_COUNT = 600
COLUMN_COUNT = 15
DENSE_COUNT = 9
PARTITION_ROW_COUNTS = [250, 1, 49, 300]
CONSTANT_COLUMN = 3
EMPTY_COLUMN = 4
IDENTITY = np.eye(COLUMN_COUNT)
STORAGES = ["row-major", "column-major", "sparse", "mixed", "row subset", "streamed", "scratch", "cluster"]


class Case(NamedTuple):
    x: np.ndarray
    z: np.ndarray  # x, standardized by NumPy
    matrix: Matrix


def simulate_values(*, has_missing_values):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROW_COUNT, COLUMN_COUNT))
    x[:, 0] += 1.7e9  # a timestamp, whose values are all equal in float32
    x[:, 1] *= 1e-12
    x[:, 2] = np.sort(x[:, 2]) * 1e8  # each block has a different mean
    x[:, CONSTANT_COLUMN] = 0.1
    x[:, DENSE_COUNT:] *= rng.random((ROW_COUNT, COLUMN_COUNT - DENSE_COUNT)) < 0.1
    x[:, -1] = 0
    if has_missing_values:
        x[:, EMPTY_COLUMN] = np.nan
        x[rng.random(ROW_COUNT) < 0.3, 0] = np.nan
        x[:300, 5] = np.nan  # entire blocks are missing
    return x


def build_mixed_block(x):
    return Block(x[:, :DENSE_COUNT], csr_array(x[:, DENSE_COUNT:]))


def build_streamed_source(partitions) -> StreamedSource:
    loaders = [partial(build_mixed_block, partition) for partition in partitions]
    return StreamedSource(loaders, list(map(len, partitions)), COLUMN_COUNT, COLUMN_COUNT)


def iterate_column_batches(x, edges):
    for start, stop in pairwise(edges):
        batch = x[:, start:stop]
        yield Block(batch) if stop <= DENSE_COUNT else Block(batch[:, :0], csr_array(batch))


def build_source(storage, x, request):
    partitions = [x[row_slice] for row_slice in compute_block_slices(PARTITION_ROW_COUNTS)]
    match storage:
        case "row-major" | "column-major":
            return InMemorySource(Block(np.array(x, order="C" if storage == "row-major" else "F")))
        case "sparse":
            return InMemorySource(Block(x[:, :0], csr_array(x)))
        case "mixed":
            return InMemorySource(build_mixed_block(x))
        case "row subset":
            interleaved = np.zeros((2 * ROW_COUNT, COLUMN_COUNT))
            interleaved[1::2] = x
            return InMemorySource(build_mixed_block(interleaved), np.arange(1, 2 * ROW_COUNT, 2))
        case "streamed":
            return build_streamed_source(partitions)
        case "scratch":
            tasks = [
                DecodeTask(
                    index, min(edges[0], DENSE_COUNT), partial(iterate_column_batches, partition, edges)
                )
                for index, partition in enumerate(partitions)
                for edges in ([0, 2, 5], [5, DENSE_COUNT, 11, 12], [12, COLUMN_COUNT])
            ]
            return spill_to_scratch(tasks, PARTITION_ROW_COUNTS, DENSE_COUNT, COLUMN_COUNT, x.dtype)
    client = request.getfixturevalue("client")
    futures = submit_to_cluster(
        client, Block, [tuple(build_mixed_block(partition)) for partition in partitions]
    )
    return ClusterSource(client, futures, PARTITION_ROW_COUNTS, COLUMN_COUNT)


@pytest.fixture(params=STORAGES)
def case(request):
    """Build the matrix in each storage, with blocks so small that every pass has several."""
    x = simulate_values(has_missing_values=request.param != "sparse")
    z = np.zeros_like(x)
    for column, values in zip(z.T, x.T, strict=True):
        is_observed = ~np.isnan(values)
        if len(set(values[is_observed])) > 1:
            shifted = values[is_observed] - values[is_observed][0]
            column[is_observed] = (shifted - shifted.mean()) / shifted.std()
    with use_streaming_config(StreamingConfig(block_cells=1000, scratch_block_cells=1000)):
        yield Case(x, z, Matrix.from_source(build_source(request.param, x, request)))


def assert_close(actual, expected):
    """Compare to the precision of float32, in which products are computed."""
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, atol=5e-6 * np.abs(expected).max(initial=1))


def test_moments_match_numpy(case: Case):
    x = case.x
    matrix = case.matrix
    moments = compute_column_moments(matrix.source)
    has_values = ~np.isnan(x).all(0)
    assert matrix.shape == x.shape
    assert_array_equal(moments.count, (~np.isnan(x)).sum(0))
    assert_array_equal(moments.minimum[has_values], np.nanmin(x[:, has_values], 0))
    assert_array_equal(moments.maximum[has_values], np.nanmax(x[:, has_values], 0))
    assert_allclose(moments.mean[has_values], np.nanmean(x[:, has_values], 0), rtol=1e-11)
    is_active = matrix.scaling.active_mask
    assert set(np.flatnonzero(~is_active)) == {
        CONSTANT_COLUMN,
        COLUMN_COUNT - 1,
        *np.flatnonzero(~has_values),
    }
    assert_allclose(1 / matrix.scaling.inverse_scale[is_active], np.nanstd(x[:, is_active], 0), rtol=1e-7)


def test_matrix_products_match_numpy(case: Case):
    rng = np.random.default_rng(1)
    right = rng.standard_normal((COLUMN_COUNT, 3))
    left = rng.standard_normal((ROW_COUNT, 2)) + 1
    assert_close(case.matrix.dot(right), case.z @ right)
    assert_close(case.matrix.transpose_dot(left), case.z.T @ left)

    def multiply_squares(tile: Tile, operand):
        return TileResult(row_arrays=[], sums=[tile.apply_elementwise(np.square).transpose_dot(operand)])

    (product,) = case.matrix.map_reduce_tiles(multiply_squares, left).sums
    assert_close(product, np.square(case.z).T @ left)


def test_take_columns_preserves_requested_order(case: Case):
    for column_indices in ([12, 0, 10, 5, 0], [2], [11], []):
        assert_close(case.matrix.take_columns(column_indices), case.z[:, column_indices])


def test_scaling_deactivated_columns_are_zero(case: Case):
    expected = case.z.copy()
    expected[:, [0, 10]] = 0
    assert_close(
        Matrix(case.matrix.source, case.matrix.scaling.deactivate_columns([0, 10])).dot(IDENTITY), expected
    )


def test_map_reduce_tiles_aligns_row_arrays(case: Case):
    def summarize_tile(tile: Tile, row_indices):
        return TileResult(
            row_arrays=[row_indices, tile.take_columns(np.array([10, 2]))],
            sums=[np.array([len(row_indices), row_indices.sum()]), np.ones(1)],
        )

    result = case.matrix.map_reduce_tiles(summarize_tile, np.arange(ROW_COUNT))
    row_indices, values = result.row_arrays
    totals, tile_count = result.sums
    assert_array_equal(row_indices, np.arange(ROW_COUNT))
    assert_close(values, case.z[:, [10, 2]])
    assert_array_equal(totals, [ROW_COUNT, ROW_COUNT * (ROW_COUNT - 1) // 2])
    assert tile_count > len(PARTITION_ROW_COUNTS)


@pytest.mark.parametrize(
    "row_indices", [np.arange(0, ROW_COUNT, 3), np.array([250]), np.r_[3:9, 590:600]], ids=len
)
def test_take_rows_skips_blocks_without_selected_rows(case: Case, row_indices):
    subset = take_matrix_rows(case.matrix, row_indices)
    left = np.random.default_rng(2).standard_normal((len(row_indices), 2))
    assert_close(subset.transpose_dot(left), case.z[row_indices].T @ left)
    nested_subset = take_matrix_rows(subset, np.arange(0, len(row_indices), 2))
    assert_close(nested_subset.dot(IDENTITY), case.z[row_indices[::2]])


def test_matrix_product_is_independent_of_thread_count(case: Case):
    left = np.random.default_rng(3).standard_normal((ROW_COUNT, 4))
    with use_executor(1):
        expected = case.matrix.transpose_dot(left)
    with use_executor(3):
        assert_array_equal(case.matrix.transpose_dot(left), expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float16, np.float32])
def test_matrix_accepts_read_only_array_of_any_real_dtype(dtype, order):
    x = np.random.default_rng(4).integers(0, 3, (70, 4)).astype(dtype, order=order)
    x.flags.writeable = False
    values = x.astype(float)
    assert_close(
        Matrix.from_source(InMemorySource(Block(x))).dot(np.eye(4)), (values - values.mean(0)) / values.std(0)
    )


@pytest.mark.parametrize(
    ("memory_bytes", "scratch_bytes", "expected_load_count"), [(1 << 20, 0, 4), (0, 1 << 20, 4), (0, 0, 12)]
)
def test_sample_rows_loads_once_if_memory_or_scratch_has_space(
    memory_bytes, scratch_bytes, expected_load_count
):
    x = simulate_values(has_missing_values=True)
    in_memory = Matrix.from_source(InMemorySource(build_mixed_block(x)))
    expected = sample_matrix_rows(in_memory, np.random.default_rng(5), 100).dot(IDENTITY)
    loaded_blocks = []

    def record_block(block):
        loaded_blocks.append(block)
        return block

    source = build_streamed_source(np.split(x, 4)).transform_blocks(record_block, COLUMN_COUNT)
    config = StreamingConfig(max_resident_sample_bytes=memory_bytes, scratch_bytes=scratch_bytes)
    with use_streaming_config(config):
        sample = sample_matrix_rows(Matrix(source, in_memory.scaling), np.random.default_rng(5), 100)
    for _ in range(3):
        assert_close(sample.dot(IDENTITY), expected)
    assert len(loaded_blocks) == expected_load_count
