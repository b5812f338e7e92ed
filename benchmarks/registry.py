"""Five operations in 174,013 synthetic records: time, memory and accuracy of one call."""

import json
import sys
from dataclasses import asdict
from functools import partial

import polars as pl

import fiddle_ate as fa
from benchmarks.common import (
    REGISTRY_ROW_COUNT,
    WORK_DIRECTORY,
    format_table,
    measure_wall_time,
    run_process,
    run_standalone,
)
from fiddle_ate.datasets.registry import REGISTRY_COVARIATES, REGISTRY_EFFECTS, bariatric_registry

OUTCOME = "bmi_reduction"
WARM_UP_ROW_COUNT = 5000
QUERIES = {
    "effects()": {},
    'effects("att")': {"estimand": "att"},
    "effects(pairs=True, joint=True)": {"pairs": True, "joint": True},
    'effects(by="sex")': {"by": "sex"},
}


def fit_registry(data):
    covariates = list(REGISTRY_COVARIATES)
    return fa.estimate(data, OUTCOME, "operation", covariates=covariates, control="sleeve", progress=False)


def print_measurements(path):
    """Run in a separate process, so that its peak memory is that of the fit."""
    data = pl.read_parquet(path)
    fit_registry(data.head(WARM_UP_ROW_COUNT))  # loads the compiled kernels
    fit, fit_seconds = measure_wall_time(lambda: fit_registry(data))
    seconds = {
        name: measure_wall_time(partial(fit.effects, **options)).seconds for name, options in QUERIES.items()
    }
    print(json.dumps({"fit": fit_seconds, "seconds": seconds, "effects": list(map(asdict, fit.effects()))}))


def main(quick):
    """The synthetic bariatric registry."""
    data = bariatric_registry(30_000 if quick else REGISTRY_ROW_COUNT)
    path = WORK_DIRECTORY / "registry.parquet"
    WORK_DIRECTORY.mkdir(exist_ok=True)
    data.write_parquet(path)
    fit_registry(data.head(WARM_UP_ROW_COUNT))  # compiles the kernels unless they are cached
    code = "import sys; from benchmarks.registry import print_measurements; print_measurements(sys.argv[1])"
    process = run_process(sys.executable, "-c", code, path)
    measurements = json.loads(process.stdout)
    cost_rows = [
        ["estimate(), default settings", f"{measurements['fit']:.1f} s", "10 s"],
        ["Peak memory of the whole process", f"{process.peak_bytes / 1e9:.2f} GB", "1 GB"],
        *([name, f"{seconds:.3f} s", "0.2 s"] for name, seconds in measurements["seconds"].items()),
    ]
    unadjusted_means = dict(data.group_by("operation").agg(pl.col(OUTCOME).mean()).iter_rows())
    accuracy_rows = [
        [
            effect["contrast"],
            f"{(data['operation'] == effect['arm']).mean():.1%}",
            f"{unadjusted_means[effect['arm']] - unadjusted_means['sleeve']:.3f}",
            "{estimate:.3f} ({conf_low:.3f} to {conf_high:.3f})".format(**effect),
            f"{REGISTRY_EFFECTS[OUTCOME][effect['arm']]:.3f}",
        ]
        for effect in measurements["effects"]
    ]
    return "\n".join(
        [
            f"A synthetic registry of {len(data):,} rows, 42 covariates and five operations; one draw.\n",
            format_table(["Step", "Measured", "Target"], cost_rows),
            format_table(
                ["Contrast", "Share of rows", "Raw difference", "Estimate (95% interval)", "Truth"],
                accuracy_rows,
            ),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
