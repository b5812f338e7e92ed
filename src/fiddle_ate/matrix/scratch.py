"""Arrays in an anonymous temporary file, mapped into memory only while they are in use."""

import mmap
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from fiddle_ate.errors import InputError
from fiddle_ate.matrix.source import Block, stack_sparse_blocks
from fiddle_ate.messages import matrix as messages
from fiddle_ate.runtime.streaming_config import get_streaming_config

MAX_FREE_SPACE_FRACTION = 0.5  # the remainder is left to other programs


class ArrayRegion(NamedTuple):
    """The location of a C-contiguous array in a scratch file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class SparseRegions(NamedTuple):
    """The locations of the three arrays of a CSR array."""

    data: ArrayRegion
    indices: ArrayRegion
    indptr: ArrayRegion
    shape: tuple[int, int]


def fits_in_scratch_space(n_bytes: float) -> bool:
    """Return whether a scratch file of `n_bytes` takes at most `MAX_FREE_SPACE_FRACTION` of free space."""
    free_bytes = get_streaming_config().scratch_bytes
    if free_bytes is None:
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    return n_bytes <= MAX_FREE_SPACE_FRACTION * free_bytes


class ScratchFile:
    """A file that the operating system deletes with its last reference, or however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, prefix="fiddle-")  # noqa: SIM115
        self._lock = threading.Lock()
        self._end_offset = 0
        weakref.finalize(self, self._file.close)

    def reserve_region(self, shape: tuple[int, ...], dtype: np.dtype) -> ArrayRegion:
        """Allocate space for an array, at an offset that can be memory-mapped."""
        page_count = ceil(prod(shape) * dtype.itemsize / mmap.ALLOCATIONGRANULARITY)
        with self._lock:
            offset = self._end_offset
            self._end_offset += page_count * mmap.ALLOCATIONGRANULARITY
        return ArrayRegion(offset, shape, dtype)

    def write_slice(self, region: ArrayRegion, values: np.ndarray, start: int = 0) -> None:
        """Set `array[start : start + len(values)]` of the array in `region`."""
        remaining_bytes = np.ascontiguousarray(values, region.dtype).reshape(-1).view(np.uint8)
        try:
            with self._lock:
                self._file.seek(region.offset + start * prod(region.shape[1:]) * region.dtype.itemsize)
                while len(remaining_bytes):
                    remaining_bytes = remaining_bytes[self._file.write(remaining_bytes.data) :]
        except OSError as error:
            raise InputError(
                messages.scratch_write_failed(directory=tempfile.gettempdir(), reason=str(error.strerror))
            ) from error

    def write_array(self, array: np.ndarray) -> ArrayRegion:
        """Append `array`."""
        region = self.reserve_region(array.shape, array.dtype)
        self.write_slice(region, array)
        return region

    def write_sparse_columns(self, block: Block) -> list[SparseRegions]:
        """Append the sparse columns of `block`. The list is empty if it has none."""
        if (sparse := block.sparse) is None:
            return []
        data, indices, indptr = map(self.write_array, (sparse.data, sparse.indices, sparse.indptr))
        return [SparseRegions(data, indices, indptr, sparse.shape)]

    def read_array(self, region: ArrayRegion) -> np.ndarray:
        """Return a read-only view. Only accessed pages are read, and they are released with the view."""
        if not (byte_count := prod(region.shape) * region.dtype.itemsize):
            return np.empty(region.shape, region.dtype)
        pages = mmap.mmap(self._file.fileno(), byte_count, offset=region.offset, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, region.dtype).reshape(region.shape)

    def read_block(self, dense: ArrayRegion, sparse: Sequence[SparseRegions], *, transposed: bool) -> Block:
        """Return a block from its dense array, which may be stored `transposed`, and its sparse batches."""
        values = self.read_array(dense)
        return Block(
            values.T if transposed else values, stack_sparse_blocks(list(map(self._read_sparse, sparse)))
        )

    def _read_sparse(self, regions: SparseRegions) -> Any:
        arrays = tuple(map(self.read_array, (regions.data, regions.indices, regions.indptr)))
        return csr_array(arrays, regions.shape, copy=True)
