"""A kernel gives identical results whether it was just compiled, was loaded, or cannot be cached."""

import os
import subprocess
import sys

import numpy as np

from fiddle_ate.runtime.jit import COMPILATION_STAGE, kernel
from fiddle_ate.runtime.workers import use_executor

# The callee is too large to be inlined, and optimizing it a second time reorders its float32 sums.
KERNEL_SOURCE = """
import numpy as np
from fiddle_ate.runtime.jit import kernel

@kernel
def sum_moments(x, weights):
    totals = np.zeros(4, np.float32)
    for i in range(len(x)):
        first = second = weighted_first = weighted_second = np.float32(0)
        for j in range(len(weights)):
            value = x[i, j]
            first += value
            second += value * value
            weighted_first += value * weights[j]
            weighted_second += value * value * weights[j]
        totals[0] += first
        totals[1] += second
        totals[2] += weighted_first
        totals[3] += weighted_second
    return totals[0] + totals[1] + totals[2] + totals[3]

@kernel
def sum_batches(x, weights, out):
    for i in range(len(x)):
        out[i] = sum_moments(x[i], weights)

x = np.random.default_rng(0).random((50, 3, 101), np.float32)
out = np.empty(len(x), np.float32)
sum_batches(x, x[0, 0], out)
print(sum_batches.stats.cache_hits.total(), out.tobytes().hex())
"""


def test_kernel_result_is_independent_of_cache_state(tmp_path, capsys):
    source_path = tmp_path / "kernels.py"
    source_path.write_text(KERNEL_SOURCE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    outputs = [
        subprocess.check_output([sys.executable, source_path], env=environment, text=True) for _ in range(2)
    ]
    exec(KERNEL_SOURCE, {})  # A function without a source file cannot be cached.
    outputs.append(capsys.readouterr().out)
    hit_counts, results = zip(*map(str.split, outputs), strict=True)
    assert hit_counts == ("0", "1", "0")
    assert len(set(results)) == 1


def test_kernel_without_cache_directory_runs_and_reports_compilation():
    # Numba has no cache directory for a function without a file, as for a read-only install and home.
    namespace = {}
    exec("def add_pair(x):\n    return x[0] + x[1]", namespace)
    stages = []
    with use_executor(1, progress_callback=lambda stage, completed_count, total_count: stages.append(stage)):
        assert kernel(namespace["add_pair"])(np.array([1.0, 2.0])) == 3
    assert COMPILATION_STAGE in stages
