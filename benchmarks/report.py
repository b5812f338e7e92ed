"""The time and the file size of the HTML report."""

import json
import sys

import fiddle_ate as fa
from benchmarks.common import (
    REGISTRY_ROW_COUNT,
    WORK_DIRECTORY,
    MissingDataError,
    format_table,
    measure_wall_time,
    run_process,
    run_standalone,
)
from benchmarks.studies import fit_public_study
from fiddle_ate.datasets.registry import REGISTRY_COVARIATES


def _fit_factor_simulation(quick):
    study = fa.datasets.factor_study(n=1000 if quick else 5000, p=2000 if quick else 10_000)
    return fa.estimate(study.x, study.outcome, study.treatment)


def _fit_registry(quick):
    data = fa.datasets.bariatric_registry(20_000 if quick else REGISTRY_ROW_COUNT)
    return fa.estimate(data, "bmi_reduction", "operation", list(REGISTRY_COVARIATES), control="sleeve")


FIT_FUNCTIONS = {
    **{
        name: lambda quick, name=name: fit_public_study(name)
        for name in ("401(k)", "Right heart catheters", "Bonus experiment")
    },
    "Factor simulation": _fit_factor_simulation,
    "Synthetic registry": _fit_registry,
}


def measure_report(name, quick):
    """Run in a separate process, so that the time includes importing Matplotlib."""
    try:
        fit = FIT_FUNCTIONS[name](quick)
    except MissingDataError:
        return None
    path, seconds = measure_wall_time(lambda: fit.report(WORK_DIRECTORY / "report.html", overwrite=True))
    metadata = fit.outline
    shape = f"{metadata.rows:,} x {metadata.covariates:,}, {len(metadata.arms)} arms"
    return [name, shape, f"{seconds:.1f} s", f"{path.stat().st_size / 1e6:.2f} MB"]


def main(quick):
    """Time `fit.report()` after a default fit, for five studies."""
    WORK_DIRECTORY.mkdir(exist_ok=True)
    script = "import json, benchmarks.report as module; print(json.dumps(module.measure_report({!r}, {})))"
    rows = [
        json.loads(run_process(sys.executable, "-c", script.format(name, quick)).stdout)
        for name in FIT_FUNCTIONS
    ]
    header = ["Study", "Rows x covariates", "Added time (target: 4 s)", "Size (target: 2 MB)"]
    description = (
        "`fit.report()` after a default fit, once each in a new process. The time includes importing "
        "Matplotlib and training the learners that test for heterogeneity."
    )
    skip_note = " Studies whose public data are absent were skipped." * (None in rows)
    return f"{description}{skip_note}\n\n{format_table(header, filter(None, rows))}"


if __name__ == "__main__":
    run_standalone(main)
