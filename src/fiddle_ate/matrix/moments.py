"""The mean, variance and range of every column in one pass, accurate for columns with large offsets."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from fiddle_ate.matrix.source import Block, Source
from fiddle_ate.runtime.jit import kernel

_LANE_COUNT = 64

# The rows of an accumulator, which has a column for each column of data. Sums are taken about the origin.
_COUNT, _ORIGIN, _SUM, _SUM_OF_SQUARES, _MINIMUM, _MAXIMUM = range(6)
_STATISTIC_COUNT = 6


@dataclass(frozen=True, eq=False)
class Moments:
    """Statistics of the non-missing values of each column, shape (p,). The range shows an infinite value."""

    count: np.ndarray
    mean: np.ndarray
    sum_of_squares: np.ndarray  # of the deviations from the mean
    minimum: np.ndarray
    maximum: np.ndarray

    def merge(self, other: Moments) -> Moments:
        """Return the moments of the rows of both `self` and `other`."""
        count = self.count + other.count
        other_fraction = other.count / np.maximum(count, 1)
        with np.errstate(invalid="ignore", over="ignore"):
            mean_difference = other.mean - self.mean
            mean = self.mean + mean_difference * other_fraction
            sum_of_squares = (
                self.sum_of_squares + other.sum_of_squares + mean_difference**2 * self.count * other_fraction
            )
        return Moments(
            count,
            mean,
            sum_of_squares,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )


def compute_column_moments(source: Source) -> Moments:
    """Return the moments of every column of `source`, in one pass."""
    return reduce(Moments.merge, source.map(compute_block_moments, stage="Reading the covariates"))


def compute_block_moments(block: Block) -> Moments:
    """Return the moments of every column of `block`."""
    dense = view_as_float(block.dense)
    accumulator = np.zeros((_STATISTIC_COUNT, dense.shape[1]))
    accumulator[_MINIMUM] = np.inf
    accumulator[_MAXIMUM] = -np.inf
    if dense.strides[0] < dense.strides[1]:
        _accumulate_columns(view_as_float(np.ascontiguousarray(dense.T)), accumulator)
    else:
        _accumulate_rows(view_as_float(np.ascontiguousarray(dense)), accumulator)
    if block.sparse is not None:
        accumulator = np.hstack([accumulator, _accumulate_sparse(block.sparse)])
    count, origin, total, sum_of_squares, minimum, maximum = accumulator
    with np.errstate(invalid="ignore", over="ignore"):
        offset = total / np.maximum(count, 1)
        return Moments(
            count, origin + offset, np.maximum(sum_of_squares - total * offset, 0), minimum, maximum
        )


def view_as_float(array: np.ndarray) -> np.ndarray:
    """Return `array`, read-only, as float32 if that is lossless and else as float64. Copy only to convert."""
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    view = np.asarray(array, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def _accumulate_rows(x: np.ndarray, out: np.ndarray) -> None:
    """Sum deviations from each column's first value, which keeps large offsets out of the squares."""
    count = out[_COUNT]
    origin = out[_ORIGIN]
    total = out[_SUM]
    sum_of_squares = out[_SUM_OF_SQUARES]
    minimum = out[_MINIMUM]
    maximum = out[_MAXIMUM]
    for j in range(x.shape[1]):
        for i in range(x.shape[0]):
            if x[i, j] == x[i, j]:
                origin[j] = x[i, j]
                break
    for i in range(x.shape[0]):
        row = x[i]
        for j in range(x.shape[1]):
            is_observed = row[j] == row[j]
            deviation = row[j] - origin[j] if is_observed else 0.0
            count[j] += 1.0 if is_observed else 0.0
            total[j] += deviation
            sum_of_squares[j] += deviation * deviation
        for j in range(x.shape[1]):
            value = np.float64(row[j])
            minimum[j] = value if value < minimum[j] else minimum[j]
            maximum[j] = value if value > maximum[j] else maximum[j]


@kernel
def _accumulate_columns(columns: np.ndarray, out: np.ndarray) -> None:
    """Accumulate column-major data. Separate extremes for each lane let the loop be vectorized."""
    minima = np.empty(_LANE_COUNT, columns.dtype)
    maxima = np.empty(_LANE_COUNT, columns.dtype)
    for j in range(len(columns)):
        column = columns[j]
        origin = 0.0
        count = 0
        total = 0.0
        sum_of_squares = 0.0
        for value in column:
            if value == value:
                origin = np.float64(value)
                break
        for i in range(len(column)):
            is_observed = column[i] == column[i]
            deviation = column[i] - origin if is_observed else 0.0
            count += is_observed
            total += deviation
            sum_of_squares += deviation * deviation
        minima[:] = np.inf
        maxima[:] = -np.inf
        for start in range(0, len(column), _LANE_COUNT):
            chunk = column[start : start + _LANE_COUNT]
            for i in range(len(chunk)):
                minima[i] = chunk[i] if chunk[i] < minima[i] else minima[i]
                maxima[i] = chunk[i] if chunk[i] > maxima[i] else maxima[i]
        for i in range(_LANE_COUNT):
            out[_MINIMUM, j] = min(out[_MINIMUM, j], minima[i])
            out[_MAXIMUM, j] = max(out[_MAXIMUM, j], maxima[i])
        out[_COUNT, j] = count
        out[_ORIGIN, j] = origin
        out[_SUM, j] = total
        out[_SUM_OF_SQUARES, j] = sum_of_squares


def _accumulate_sparse(sparse: Any) -> np.ndarray:
    row_count, column_count = sparse.shape
    column_indices = sparse.indices
    values = sparse.data.astype(float)
    is_fully_stored = np.bincount(column_indices, minlength=column_count) == row_count
    minimum = np.where(is_fully_stored, np.inf, 0.0)
    maximum = np.where(is_fully_stored, -np.inf, 0.0)
    np.minimum.at(minimum, column_indices, values)
    np.maximum.at(maximum, column_indices, values)
    origin = np.where(is_fully_stored, minimum, 0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        values -= origin[column_indices]
        total = np.bincount(column_indices, values, column_count)
        sum_of_squares = np.bincount(column_indices, values**2, column_count)
    return np.array([np.full(column_count, row_count), origin, total, sum_of_squares, minimum, maximum])
