"""End-to-end time from a file: wide files, startup, scaling with size, and the overhead of the audit."""

import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import fiddle_ate as fa
from benchmarks.common import (
    WORK_DIRECTORY,
    MissingDataError,
    format_table,
    get_data_path,
    measure_wall_time,
    record_audit_durations,
    run_input_stage,
    run_process,
    run_standalone,
)
from benchmarks.designs import simulate_step_functions
from benchmarks.studies import PUBLIC_STUDIES

RUN_COUNT = 3
FIDDLE_COMMAND = (sys.executable, "-m", "fiddle_ate")
STUDY_NAMES = ("401(k)", "NHEFS", "Birth weight")


def write_study(directory, n, p):
    study = fa.datasets.factor_study(n=n, p=p)
    path = Path(directory) / f"{n}x{p}.csv"
    pl.DataFrame(study.x).with_columns(y=study.outcome, t=study.treatment).write_csv(path)
    return path


def fit_and_format(data, outcome="y", treatment="t", covariates="*"):
    return str(fa.estimate(data, outcome, treatment, covariates, progress=False).effects())


def time_command(path, outcome="y", treatment="t", covariates="*"):
    options = ["--outcome", outcome, "--treatment", treatment, "--covariates", covariates]
    return measure_wall_time(
        lambda: run_process(*FIDDLE_COMMAND, "estimate", path, *options), RUN_COUNT
    ).seconds


def get_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def print_file_cost(warm_up_path, path):
    """Run in a separate process, so that the increase in peak memory is due to `path` alone."""
    fit_and_format(warm_up_path)
    initial_bytes = get_peak_bytes()
    first_seconds = measure_wall_time(lambda: fit_and_format(path)).seconds
    added_bytes = get_peak_bytes() - initial_bytes
    second_seconds = measure_wall_time(lambda: fit_and_format(path)).seconds
    print(json.dumps({"seconds": min(first_seconds, second_seconds), "bytes": added_bytes}))


def measure_file_cost(warm_up_path, path):
    code = "import sys; from benchmarks.reading import print_file_cost; print_file_cost(*sys.argv[1:])"
    return json.loads(run_process(sys.executable, "-c", code, warm_up_path, path).stdout)


def time_read_and_fit(path):
    frame, read_seconds = measure_wall_time(lambda: pl.read_csv(path), RUN_COUNT)
    x = frame.drop("y", "t").to_numpy(order="c")
    return read_seconds, measure_wall_time(
        lambda: fit_and_format(x, frame["y"], frame["t"]), RUN_COUNT
    ).seconds


def report_wide_file(path, small_path):
    read_seconds, fit_seconds = time_read_and_fit(path)
    library_seconds = measure_wall_time(lambda: fit_and_format(path), RUN_COUNT).seconds
    startup_seconds = time_command(small_path)
    command_seconds = time_command(path)

    def build_comparison_row(step, seconds):
        return [step, f"{seconds:.2f} s", f"{seconds / (read_seconds + fit_seconds):.2f}", "1.5"]

    rows = [
        ["polars.read_csv", f"{read_seconds:.2f} s", "", ""],
        ["The fit, on the array in memory", f"{fit_seconds:.2f} s", "", ""],
        build_comparison_row("`estimate(path)` to the printed result", library_seconds),
        build_comparison_row("`fiddle estimate`, the whole process", command_seconds),
        ["Of which start-up (the same command on a tiny file)", f"{startup_seconds:.2f} s", "", ""],
    ]
    return format_table(["Step", "Time", "Over polars plus the fit", "Target"], rows)


def find_public_studies():
    """Yield the file name of each available study, with its path and column roles."""
    for name in STUDY_NAMES:
        study = PUBLIC_STUDIES[name]
        try:
            yield (
                study.file_name,
                (get_data_path(study.file_name), study.outcome, study.treatment, study.covariates),
            )
        except MissingDataError as error:
            print(error, file=sys.stderr)


def report_commands():
    help_seconds = measure_wall_time(lambda: run_process(*FIDDLE_COMMAND, "--help"), RUN_COUNT).seconds
    rows = [["`fiddle --help`", f"{help_seconds:.2f} s", "0.3 s"]]
    for name, arguments in find_public_studies():
        rows.append([f"`fiddle estimate {name}`", f"{time_command(*arguments):.2f} s", "3 s"])
    return format_table(["Whole process", "Time", "Target"], rows)


def report_scaling(paths_by_shape, small_path):
    costs = {shape: measure_file_cost(small_path, path) for shape, path in paths_by_shape.items()}
    base_cost = next(iter(costs.values()))
    rows = []
    for (n, p), cost in costs.items():
        ratios = [f"{np.divide(cost[metric], base_cost[metric]):.1f}" for metric in ("seconds", "bytes")]
        comparison = ["", "", ""] if cost is base_cost else [*ratios, "12"]
        rows.append(
            [f"{n:,} x {p:,}", f"{cost['seconds']:.2f} s", f"{cost['bytes'] / 1e6:,.0f} MB", *comparison]
        )
    return format_table(["CSV", "Time", "Added memory", "Time ratio", "Memory ratio", "Target"], rows)


def build_audit_row(name, data, outcome, treatment, covariates="*"):
    arguments = (data, outcome, treatment, covariates)
    fit_and_format(*arguments)
    audit_durations = []
    with record_audit_durations(audit_durations):
        total_seconds = measure_wall_time(lambda: fit_and_format(*arguments), RUN_COUNT).seconds
    audit_seconds = sum(audit_durations) / RUN_COUNT
    input_seconds = measure_wall_time(lambda: run_input_stage(*arguments), RUN_COUNT).seconds
    cells = (f"{1000 * seconds:,.0f} ms" for seconds in (total_seconds, input_seconds, audit_seconds))
    return [name, *cells, f"{audit_seconds / (total_seconds - input_seconds):.1%}", "10%"]


def report_audit_overhead(shapes):
    rows = []
    for n, p in shapes:
        study = fa.datasets.factor_study(n=n, p=p)
        rows.append(build_audit_row(f"Array, {n:,} x {p:,}", study.x, study.outcome, study.treatment))
    study = simulate_step_functions(0)
    rows.append(build_audit_row("Mixed table, 3,000 x 20", study.x, study.outcome, study.treatment))
    rows += [build_audit_row(name, *arguments) for name, arguments in find_public_studies()]
    return format_table(["Data", "In all", "Input stage", "Its audit", "Audit over the fit", "Target"], rows)


def main(quick):
    """Reading files, starting up, and the audit."""
    n = 1000 if quick else 5000
    p = 100 if quick else 1000
    WORK_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        small_path = write_study(directory, 200, 20)
        paths = {shape: write_study(directory, *shape) for shape in [(n, p), (10 * n, p), (n, 10 * p)]}
        fit_and_format(paths[n, p])  # compiles the kernels unless they are cached
        return "\n".join(
            [
                f"Wall times with default settings and compiled kernels, the median of {RUN_COUNT} runs. "
                f"The wide "
                f"file is a CSV of the factor design, {n:,} x {10 * p:,} "
                f"({paths[n, 10 * p].stat().st_size / 1e6:,.0f} MB), in the system's file cache.\n",
                report_wide_file(paths[n, 10 * p], small_path),
                report_commands(),
                "Ten times the rows or the columns, from the file to the result (the faster of two runs; "
                "memory is the rise of the process's peak):\n",
                report_scaling(paths, small_path),
                "The input stage reads, encodes, "
                "takes the columns' moments and audits; the rest is the fit.\n",
                report_audit_overhead(paths),
            ]
        )


if __name__ == "__main__":
    run_standalone(main)
