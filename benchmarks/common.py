"""Shared helpers: data files, timing, memory, Markdown tables, and access to the package's internals."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
lazy from unittest.mock import patch

import numpy as np

# Lazy, so that they add nothing to the memory of a process that does not use them.
lazy from fiddle_ate.data import covariates as covariates_module
lazy from fiddle_ate.data.prepare import prepare_dataset
lazy from fiddle_ate.designs.registry import DEFAULT_DESIGN
lazy from fiddle_ate.learners.fastnn.network import NetworkConfig, TrainingContext, train_network
lazy from fiddle_ate.matrix.source import Block, InMemorySource
lazy from fiddle_ate.matrix.standardized import Matrix
lazy from fiddle_ate.options.fitting import ColumnOptions, ReadOptions
lazy from fiddle_ate.runtime.workers import use_executor
lazy from fiddle_ate.selection.target import GAUSSIAN_FAMILY, Target

PROJECT_ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = Path(os.environ.get("FIDDLE_DATA", PROJECT_ROOT.parent / "shared" / "data"))
WORK_DIRECTORY = PROJECT_ROOT / "benchmarks" / ".work"  # generated inputs and cached results; not versioned
CPU_COUNT = os.process_cpu_count() or 1
REGISTRY_ROW_COUNT = 174_013  # as in the authors' registry
NORMAL_QUANTILE = 1.96  # of a two-sided 95% interval

# A child inherits its parent's peak memory, so a minimal interpreter launches the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss * 1024}", end="")
sys.exit(bool(status))
"""


class MissingDataError(Exception):
    """A public dataset that the project does not ship is absent."""


class Timing(NamedTuple):
    result: Any
    seconds: float


class ProcessResult(NamedTuple):
    stdout: str
    seconds: float
    peak_bytes: int


def get_data_path(name):
    """Return the path of a public dataset, or raise `MissingDataError`."""
    if not (DATA_DIRECTORY / name).exists():
        raise MissingDataError(
            f"{name} is not shipped with the project; set FIDDLE_DATA to a directory that contains it"
        )
    return DATA_DIRECTORY / name


def measure_wall_time(function, run_count=1):
    """Return the last result of `function()` and its median wall time over `run_count` calls."""
    durations = []
    for _ in range(run_count):
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
    return Timing(result, float(np.median(durations)))


def measure_cpu_time(function):
    """Return the result of `function()` and its CPU time, summed over all threads."""
    start = time.process_time()
    result = function()
    return Timing(result, time.process_time() - start)


def run_process(*command, env=None):
    """Run `command`, and return its standard output, wall time and peak resident memory."""
    arguments = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    process = subprocess.run(
        arguments, stdout=subprocess.PIPE, text=True, cwd=PROJECT_ROOT, env=env, check=True
    )
    stdout, _, usage = process.stdout.rpartition("\n")
    seconds, peak_bytes = usage.split()
    return ProcessResult(stdout, float(seconds), int(peak_bytes))


def create_process_pool(worker_count=CPU_COUNT):
    """Create a pool of spawned processes, which inherit no imports or threads."""
    return ProcessPoolExecutor(worker_count, get_context("spawn"))


def format_table(header, rows):
    """Render a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) + "\n"


def run_standalone(main):
    """Parse the command line of a single benchmark, and print its Markdown."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer draws")
    print(main(parser.parse_args().quick))


# The public interface cannot time these stages in isolation.


def run_input_stage(data, outcome, treatment, covariates):
    """Read, encode and audit the data as `estimate` does, without fitting."""
    prepare_dataset(
        data,
        {"outcome": outcome, "treatment": treatment},
        role_specs=DEFAULT_DESIGN.metadata.roles,
        columns=ColumnOptions(covariates=covariates),
        reading=ReadOptions(),
    )


def record_audit_durations(durations):
    """Return a context in which each audit of the covariates appends its wall time to `durations`."""
    run_audit = covariates_module.audit_covariates

    def time_audit(*args, **kwargs):
        timing = measure_wall_time(partial(run_audit, *args, **kwargs))
        durations.append(timing.seconds)
        return timing.result

    return patch.object(covariates_module, run_audit.__name__, time_audit)


def time_matrix_pass(x, vector_count, run_count):
    """Return the seconds of one pass that standardizes `x` and multiplies it by `vector_count` vectors."""
    with use_executor():
        matrix = Matrix.from_source(InMemorySource(Block(x)))
        return measure_wall_time(
            lambda: matrix.transpose_dot(np.ones((len(x), vector_count))), run_count
        ).seconds


def time_network_training(features, response, step_count, run_count):
    """Return the parameter count of the default network, and the seconds of `step_count` steps."""
    row_count, input_count = features.shape
    factor_count = 4
    context = TrainingContext(
        bypass_count=factor_count,
        unpenalized_mask=np.ones(input_count - factor_count, bool),
        column_count=1000,  # sets the strength of the selection penalty
    )
    target = Target(GAUSSIAN_FAMILY, response, np.ones(row_count, np.float32), np.zeros(row_count, np.intp))
    config = NetworkConfig(step_count=step_count)
    rng = np.random.default_rng(0)
    network, seconds = measure_wall_time(
        lambda: train_network(features, target, config, context, rng), run_count
    )
    return len(network.parameters), seconds
