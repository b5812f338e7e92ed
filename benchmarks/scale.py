"""Time, peak memory and accuracy on inputs that are long, sparse or larger than memory.

Each fit runs in a separate process. The inputs are written under benchmarks/.work one at a time and
deleted after use; the largest takes 8 GB, and its fit as much again in the temporary directory.
"""

import json
import os
import shutil
import sys
import time
from dataclasses import dataclass

import numpy as np

import fiddle_ate as fa
from benchmarks.common import WORK_DIRECTORY, format_table, run_process, run_standalone

TRUE_EFFECT = 2.0
FACTOR_COUNT = 4
ROW_GROUP_CELLS = 100_000_000
MAX_ROW_GROUP_ROWS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class ScaleCase:
    title: str
    layout: str
    n: int
    p: int
    target: str
    dtype: str = "float32"


CASES = {
    "long": ScaleCase(title="in memory", layout="array", n=1_000_000, p=100, target="30 s", dtype="float64"),
    "sparse": ScaleCase(
        title="sparse, 0.1% filled", layout="sparse", n=200_000, p=100_000, target="60 s, 2 GB"
    ),
    "wide": ScaleCase(title="float32 Parquet", layout="parquet", n=500_000, p=4_000, target="2 GB, 12 reads"),
    "longest": ScaleCase(
        title="float64 Parquet", layout="parquet", n=10_000_000, p=50, target="300 s, 6 GB", dtype="float64"
    ),
}


def simulate_responses(confounders, rng):
    """Simulate treatment and outcome from five zero-mean confounders, each a function of the covariates."""
    c0, c1, c2, c3, c4 = confounders
    log_odds = 0.6 * c0 - 0.5 * c1 + 0.5 * np.sin(1.5 * c2) + 0.3 * c3 * c4 + 0.3 * c4
    treatment = rng.random(len(log_odds)) < 0.05 + 0.9 / (1 + np.exp(-log_odds))
    baseline = c0 - c1 + np.sin(1.5 * c2) + 0.5 * c3 * c4 + 0.3 * c0**2 + 0.5 * c4
    outcome = baseline + treatment * (TRUE_EFFECT + 0.5 * c0) + rng.standard_normal(len(baseline))
    return treatment.astype(np.int8), outcome


def simulate_dense_rows(n, p, dtype, rng):
    """Simulate four-factor columns, shape (p, n). The confounders are two averages and three columns."""
    loadings = np.random.default_rng(p).uniform(-1, 1, (p, FACTOR_COUNT)).astype(dtype)
    factors = rng.standard_normal((FACTOR_COUNT, n), dtype)
    x = rng.random((p, n), dtype)
    for column, loading in zip(x, loadings, strict=True):
        column += loading @ factors / 3 - 0.5
    averages = 3 * np.linalg.pinv(loadings)[:2] @ x
    return x, *simulate_responses([*averages, *(2 * x[[3, p // 2, p - 1]])], rng)


def simulate_sparse_rows(n, p, rng):
    """Simulate word counts with two topics of 100 words. The confounders are their totals and three words."""
    from scipy.sparse import csr_array

    topics = 0.2 * rng.random((n, 2), np.float32).repeat(100, axis=1)
    topic_counts = rng.poisson(np.c_[topics, np.full((n, 3), 0.5)]).astype(np.float32)
    rows, columns = np.nonzero(topic_counts)
    values = topic_counts[rows, columns]
    background_count = n * p // 1000 - len(rows)
    rows = np.r_[rows, rng.integers(n, size=background_count)]
    columns = np.r_[columns, rng.integers(203, p, background_count)]
    x = csr_array(
        (np.r_[values, np.ones(background_count, np.float32)], (rows.astype("i4"), columns.astype("i4"))),
        (n, p),
    )
    totals = (topic_counts[:, :200].reshape(n, 2, 100).sum(2).T - 10) / 6.6
    return x, *simulate_responses([*totals, *(topic_counts[:, 200:].T - 0.5) / 0.7], rng)


def write_input(name, n, directory):
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scipy.sparse import save_npz

    case = CASES[name]
    rng = np.random.default_rng([n, 1])
    if case.layout == "parquet":
        rows_per_group = min(ROW_GROUP_CELLS // case.p, MAX_ROW_GROUP_ROWS)
        names = [*(f"x{j}" for j in range(case.p)), "t", "y"]
        schema = pa.schema(zip(names, [case.dtype] * case.p + ["int8", "float64"], strict=True))
        with pq.ParquetWriter(f"{directory}/data.parquet", schema, use_dictionary=False) as writer:
            for start in range(0, n, rows_per_group):
                x, t, y = simulate_dense_rows(min(rows_per_group, n - start), case.p, case.dtype, rng)
                writer.write_table(pa.table([*x, t, y], schema=schema))
        return
    if case.layout == "sparse":
        x, t, y = simulate_sparse_rows(n, case.p, rng)
        save_npz(f"{directory}/x.npz", x, compressed=False)
    else:
        x, t, y = simulate_dense_rows(n, case.p, case.dtype, rng)
        np.save(f"{directory}/x.npy", np.ascontiguousarray(x.T))
    np.savez(f"{directory}/roles.npz", t=t, y=y)


def time_decoding(directory):
    """Return the seconds to decode the file once, a row group at a time, with PyArrow on every core."""
    import pyarrow.parquet as pq

    start = time.perf_counter()
    with pq.ParquetFile(f"{directory}/data.parquet") as file:
        for group in range(file.num_row_groups):
            file.read_row_group(group)
    return time.perf_counter() - start


def time_fit(name, directory):
    layout = CASES[name].layout
    if layout == "parquet":
        arguments = (f"{directory}/data.parquet", "y", "t", "x*")
    else:
        roles = np.load(f"{directory}/roles.npz")
        x = f"{directory}/x.npz" if layout == "sparse" else np.load(f"{directory}/x.npy")
        arguments = (x, roles["y"], roles["t"])
    start = time.perf_counter()
    effect = fa.estimate(*arguments, progress=False).effects()[0]
    return time.perf_counter() - start, effect.estimate, effect.std_error


def run_in_subprocess(function, *arguments):
    """Call a function of this module in a new process, whose standard output is the result as JSON."""
    call = f"module.{function.__name__}(*{arguments!r})"
    code = f"import json, benchmarks.scale as module; print(json.dumps({call}))"
    return run_process(sys.executable, "-c", code)


def measure_case(name, n):
    case = CASES[name]
    directory = WORK_DIRECTORY / "scale" / f"{name}-{n}"
    directory.mkdir(parents=True, exist_ok=True)
    read_seconds = None
    try:
        run_in_subprocess(write_input, name, n, str(directory))
        os.sync()
        if case.layout == "parquet":
            read_seconds = json.loads(run_in_subprocess(time_decoding, str(directory)).stdout)
        process = run_in_subprocess(time_fit, name, str(directory))
    finally:
        shutil.rmtree(directory)
    seconds, estimate, std_error = json.loads(process.stdout)
    return [
        f"{n:,} x {case.p:,} {case.title}",
        f"{seconds:.1f}",
        f"{seconds / read_seconds:.1f}" if read_seconds else "",
        f"{process.peak_bytes / 1e9:.2f}",
        f"{estimate - TRUE_EFFECT:+.4f}",
        f"{(estimate - TRUE_EFFECT) / std_error:+.1f}",
        case.target if n == case.n else "",
    ]


def main(quick):
    """Time, peak memory and error on large inputs, at full size and at a tenth of the rows."""
    measure_case("wide", 1000)  # compiles the kernels
    rows = [
        measure_case(name, case.n // divisor)
        for name, case in CASES.items()
        for divisor in ((20,) if quick else (10, 1))
    ]
    return (
        "One draw and one fit for each row, with the defaults, on a design whose confounders are functions "
        "of the covariates. The time covers `estimate` and `effects`, with the kernels compiled and the "
        'file in the page cache. "Reads" is that time over the time PyArrow takes to decode the file once '
        "on every core. Memory is the peak of the whole process. The error should be within three standard "
        "errors, and time and memory should grow at most tenfold from a tenth of the rows.\n\n"
        + format_table(
            ["Input", "Seconds", "Reads", "Peak GB", "Error", "In standard errors", "Target"], rows
        )
    )


if __name__ == "__main__":
    run_standalone(main)
