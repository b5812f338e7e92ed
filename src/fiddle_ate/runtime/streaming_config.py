"""The sizes that decide when data are streamed, and how they are partitioned."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StreamingConfig:
    """Size limits for reading and storing the covariates. A cell is one value of one covariate.

    Attributes
    ----------
    max_resident_cells
        Larger data are streamed, however much memory is free.
    max_resident_sample_bytes
        A larger sample of rows is written to a scratch file.
    parquet_partition_cells
        Smaller row groups of a file are read together, up to this size.
    array_partition_cells
        The size of a partition of a memory-mapped array.
    column_batch_cells
        How much of a columnar partition is decoded at once.
    column_batches_per_task
        Limits a decoding task, so that threads can share a file with a single row group.
    scratch_block_cells
        The size of a block in a scratch file.
    block_cells
        The size of a block in memory. The default, 8 MB of float32, is large enough for BLAS and small
        enough to stay in the processor's cache.
    available_memory_bytes
        The free memory to assume, or None to query the operating system.
    scratch_bytes
        The free space to assume in the temporary directory, or None to query the operating system.
    """

    max_resident_cells: int = 1 << 25
    max_resident_sample_bytes: int = 1 << 27
    parquet_partition_cells: int = 1 << 24
    array_partition_cells: int = 1 << 22
    column_batch_cells: int = 1 << 22
    column_batches_per_task: int = 16
    scratch_block_cells: int = 1 << 21
    block_cells: int = 1 << 21
    available_memory_bytes: int | None = None
    scratch_bytes: int | None = None


_DEFAULT_CONFIG = StreamingConfig()
_config = ContextVar("streaming_config", default=_DEFAULT_CONFIG)


def get_streaming_config() -> StreamingConfig:
    """Return the configuration of the enclosing `use_streaming_config` block, or the default."""
    return _config.get()


@contextmanager
def use_streaming_config(config: StreamingConfig) -> Iterator[None]:
    """Apply `config` to the enclosed calls, and to the threads that they start."""
    with _config.set(config):
        yield
