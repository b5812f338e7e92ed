"""Time and memory of a fit, the time of every feature, and the throughput of the kernels."""

import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

import fiddle_ate as fa
from benchmarks.common import (
    CPU_COUNT,
    format_table,
    measure_wall_time,
    run_process,
    run_standalone,
    time_matrix_pass,
    time_network_training,
)
from benchmarks.peers import run_default_lightgbm

STEP_COUNT = 4000
BATCH_SIZE = 128
FLOPS_PER_PARAMETER = 6  # per row: 2 in the forward pass and 4 in the backward pass
TARGET_SECONDS = {
    (1000, "fast-nn"): 0.25,
    (10_000, "fast-nn"): 0.8,
    (1000, "auto"): 0.6,
    (10_000, "auto"): 1.5,
}


def fit_effects(x, y, arm, **options):
    fit = fa.estimate(x, y, arm, control=0, progress=False, **options)
    fit.effects()
    return fit


def measure_simulation_fits(quick):
    study = fa.datasets.factor_study(1000, 200)
    fit_effects(study.x, study.outcome, study.treatment)  # loads the kernels
    for (p, learner), target in TARGET_SECONDS.items():
        studies = (fa.datasets.factor_study(5000, p, seed) for seed in range(2 if quick else 7))
        seconds = []
        for study in studies:
            run_fit = partial(fit_effects, study.x, study.outcome, study.treatment, learner=learner)
            seconds.append(measure_wall_time(run_fit).seconds)
        tracemalloc.start()
        run_fit()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield [
            f"5,000 x {p:,}",
            f"`{learner}`",
            f"{np.median(seconds):.2f} s",
            f"{target} s",
            f"{peak_bytes / 1e6:.0f} MB",
            f"{study.x.nbytes / 1e6:.0f} MB",
        ]


def simulate_holdout_study(n, p, arm_count=2, density=None):
    """Simulate a study on which no default was tuned: correlated columns, or sparse counts."""
    rng = np.random.default_rng(n + p)
    if density:
        x = sparse.random_array((n, p), density=density, format="csr", dtype=np.float32, rng=rng)
        confounders = np.sqrt(x[:, :60].toarray().reshape(n, 3, 20).sum(2))
    else:
        x = rng.standard_normal((n, p), np.float32)
        x[:, 1:] += 0.6 * x[:, :-1]
        confounders = x[:, :3]
    score = np.tanh(confounders[:, 0]) + 0.5 * confounders[:, 1] * expit(confounders[:, 2])
    propensity = softmax(np.outer(score, np.linspace(0, 1, arm_count)), axis=1)
    arm = (rng.random((n, 1)) > propensity.cumsum(1)[:, :-1]).sum(1)
    return x, 1.5 * score + (arm > 0) * (1 + confounders[:, 0]) + rng.standard_normal(n), arm


def _time_command(directory, x, y, arm):
    if sparse.issparse(x):
        path = directory / "x.npz"
        sparse.save_npz(path, x)
        np.save(directory / "y.npy", y)
        np.save(directory / "arm.npy", arm)
        roles = ["--outcome", directory / "y.npy", "--treatment", directory / "arm.npy"]
    else:
        path = directory / "study.parquet"
        pl.DataFrame(x).with_columns(y=y, arm=arm).write_parquet(path)
        roles = ["--outcome", "y", "--treatment", "arm", "--covariates", "*"]
    return run_process(sys.executable, "-m", "fiddle_ate", "estimate", path, *roles, "--control", 0).seconds


def time_features(name, x, y, arm):
    fit, fit_seconds = measure_wall_time(lambda: fit_effects(x, y, arm))
    dense_x = x.toarray() if sparse.issparse(x) else x
    peer_seconds = measure_wall_time(lambda: run_default_lightgbm(dense_x, arm, y)).seconds
    with TemporaryDirectory() as directory:
        operations = [
            lambda: (fit.overlap(), fit.balance(), fit.selected(), fit.model_fit(), fit.sensitivity()),
            fit.heterogeneity,
            lambda: fit.predict_effect(x),
            lambda: fit.report(Path(directory, "study.html")),
            lambda: fa.load(fit.save(Path(directory, "study.fiddle"))),
        ]
        durations = [measure_wall_time(operation).seconds for operation in operations]
        durations.append(_time_command(Path(directory), x, y, arm))
    return [name, *(f"{seconds:.2f}" for seconds in (peer_seconds, fit_seconds, *durations))]


def report_throughput():
    x = np.random.default_rng(0).standard_normal((5000, 10_000), np.float32)
    chunks = np.array_split(x, CPU_COUNT)
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        read_seconds = measure_wall_time(lambda: list(pool.map(np.max, chunks)), run_count=5).seconds
    pass_seconds = time_matrix_pass(x, vector_count=16, run_count=5)
    square = x[:2000, :2000].copy()
    with threadpool_limits(1):
        blas_flops = 2 * len(square) ** 3 / measure_wall_time(lambda: square @ square, run_count=3).seconds
        parameter_count, training_seconds = time_network_training(
            x[:, :16], x[:, -1].copy(), STEP_COUNT, run_count=3
        )
    network_flops = FLOPS_PER_PARAMETER * parameter_count * BATCH_SIZE * STEP_COUNT / training_seconds
    return (
        f"A pass over a 5,000 x 10,000 matrix, which standardises it and multiplies it by 16 vectors, moves "
        f"{x.nbytes / pass_seconds / 1e9:.1f} GB/s; merely reading it moves "
        f"{x.nbytes / read_seconds / 1e9:.1f} GB/s. "
        f"On one core the network kernel (16 inputs, 32 x 32, batches of 128) trains at "
        f"{network_flops / 1e9:.0f} "
        f"GFLOP/s, where BLAS reaches {blas_flops / 1e9:.0f} on a large product.\n"
    )


def measure_interrupt_latency(x, y, arm, delay):
    """Return the seconds from a SIGINT, sent after `delay` seconds, until the call returns."""
    timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
    start = time.perf_counter()
    timer.start()
    try:
        fit_effects(x, y, arm, repeats=20)
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay
    raise RuntimeError("The fit ended before it could be interrupted.")


def main(quick):
    """Speed of the library and the command."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    large_row_count = 20_000 if quick else 300_000
    inputs = {
        "300 x 12": (300, 12),
        "2,500 x 40": (2500, 40),
        "700 x 2,000": (700, 2000),
        f"{large_row_count:,} x 25": (large_row_count, 25),
        "8,000 x 3,000, 1% filled": (8000, 3000, 2, 0.01),
        "12,000 x 30, 12 arms": (12_000, 30, 12),
    }
    time_features("Loads the libraries", *simulate_holdout_study(400, 200))
    header = ["Input", "DoubleML", "Fit", "Diagnostics", "Heterogeneity", "Predict", "Report", "Save, load"]
    latency = max(
        measure_interrupt_latency(*simulate_holdout_study(large_row_count, 25), delay)
        for delay in (0.3, 1.0, 2.0)
    )
    return "\n".join(
        [
            "From arrays to an effect on the authors' simulation, once compiled: the median wall time over "
            "seven draws, and the peak of the memory allocated beyond the data.\n",
            format_table(
                ["Input", "Learner", "Time", "Target", "Extra memory", "Size of X"],
                measure_simulation_fits(quick),
            ),
            "Every feature in turn, in wall seconds, one run each, on inputs that nothing was tuned on. "
            "DoubleML uses LightGBM's defaults, and needs sparse data made dense. The last column is the "
            "whole process of `fiddle estimate` on a file.\n",
            format_table(
                [*header, "Command"],
                [time_features(name, *simulate_holdout_study(*shape)) for name, shape in inputs.items()],
            ),
            report_throughput(),
            f"Ctrl-C ended a fit on {large_row_count:,} rows within {latency:.2f} s (the slowest of three "
            f"tries).\n",
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
