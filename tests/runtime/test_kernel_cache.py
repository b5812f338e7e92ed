"""A kernel returns the same result in every state of its cache."""

import errno
import runpy

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

SOURCE = """
from fiddle_ate.runtime.jit import kernel

@kernel
def get_first(values):
    return values[0]
"""
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: content[::-1],
    "zeroed": lambda content: content[: len(content) // 2] + bytes(64) + content[len(content) // 2 + 64 :],
}


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Define the kernel again, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source_path = tmp_path / "kernels.py"
    source_path.write_text(SOURCE)
    return lambda: runpy.run_path(source_path, run_name="__main__")["get_first"]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_kernel_repairs_corrupt_cache(pattern, corruption, load_kernel, tmp_path):
    load_kernel()(np.ones(1))
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    for expected_hit_count in (0, 1):
        get_first = load_kernel()
        assert get_first(np.array([2.5])) == 2.5
        assert get_first.stats.cache_hits.total() == expected_hit_count


def test_kernel_ignores_machine_code_of_another_signature(load_kernel, tmp_path):
    get_first = load_kernel()
    get_first(np.ones(1))
    get_first(np.ones(1, np.int8))
    # Two processes that compile at the same time choose the same file number.
    first_path, second_path = sorted(tmp_path.rglob("*.nbc"))
    first_path.write_bytes(second_path.read_bytes())
    assert load_kernel()(np.array([2.5])) == 2.5


def test_kernel_runs_if_cache_cannot_be_written(load_kernel, monkeypatch):
    def fail_with_full_disk(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail_with_full_disk)
    assert load_kernel()(np.array([2.5])) == 2.5
