"""Wall time compared with DoubleML, on the same inputs and with every core, and the compile time."""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

import fiddle_ate as fa
from benchmarks import peers
from benchmarks.common import (
    REGISTRY_ROW_COUNT,
    MissingDataError,
    format_table,
    get_data_path,
    measure_wall_time,
    run_process,
    run_standalone,
)
from benchmarks.surgery import encode_covariates
from benchmarks.trials import Trial
from fiddle_ate.datasets.registry import REGISTRY_COVARIATES, bariatric_registry

LASSO = "DoubleML, factor lasso"
REDUCED_LASSO = "DoubleML, lean factor lasso"
BOOSTING = "DoubleML, default LightGBM"


class SpeedCase(NamedTuple):
    name: str
    load_data: Callable  # returns (x, arm, y)
    peer: str
    target_speedups: dict  # by learner


def simulate_factor_data(n, p):
    study = fa.datasets.factor_study(n, p)
    return study.x, study.treatment, study.outcome


def simulate_registry_data(n):
    """Compare the sleeve with all other operations, in `n` records that have an outcome."""
    data = bariatric_registry(n * 11 // 10).drop_nulls("bmi_reduction").head(n)
    is_other_operation = (data["operation"] != "sleeve").cast(int).to_numpy()
    return (
        encode_covariates(data.select(REGISTRY_COVARIATES)),
        is_other_operation,
        data["bmi_reduction"].to_numpy(),
    )


def load_pension_data():
    data = pl.read_csv(get_data_path("sipp1991_401k.csv"), infer_schema_length=None)
    x = data.select("age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown")
    return x.to_numpy(), data["e401"].cast(int).to_numpy(), data["net_tfa"].to_numpy()


def build_cases(quick):
    n = 2000 if quick else 5000
    p = 300 if quick else 1000
    registry_rows = 20_000 if quick else REGISTRY_ROW_COUNT
    simulation_name = f"Simulation, {n:,} x {p:,}"
    cases = [
        *(
            SpeedCase(
                simulation_name, partial(simulate_factor_data, n, p), lasso, {"auto": 30, "fast-nn": 70}
            )
            for lasso in (LASSO, REDUCED_LASSO)
        ),
        SpeedCase("401(k), 9,915 x 9", load_pension_data, BOOSTING, {"auto": 1}),
        SpeedCase(
            f"Registry, {registry_rows:,} x 42",
            partial(simulate_registry_data, registry_rows),
            BOOSTING,
            {"auto": 3},
        ),
        SpeedCase(
            "Simulation, 1,000,000 x 100",
            partial(simulate_factor_data, 1_000_000, 100),
            BOOSTING,
            {"auto": 6},
        ),
    ]
    return cases[:-1] if quick else cases


def _estimate_effect(method, x, arm, y):
    if method in (LASSO, REDUCED_LASSO):
        return peers.run_factor_lasso(
            x, arm, y, seed=0, n_jobs=-1, reduced_grid=method == REDUCED_LASSO
        ).values[0]
    if method == BOOSTING:
        return peers.run_default_lightgbm(x, arm, y).values[0]
    return fa.estimate(x, y, arm, learner=method, progress=False).effects()[0].estimate


@cache
def _warm_up_method(method):
    _estimate_effect(method, *simulate_factor_data(1000, 200))


def _measure_run(method, load_data, run_index):
    data = load_data()
    _warm_up_method(method)
    estimate, seconds = measure_wall_time(lambda: _estimate_effect(method, *data))
    return {"estimate": estimate, "seconds": seconds}


def _build_trial(case, method):
    return Trial(
        part="peer_speed",
        design=case.name,
        method=method,
        is_peer=method == case.peer,
        measure_draw=partial(_measure_run, method, case.load_data),
        max_draws=5,
        budget_seconds=15,
    )


def build_trials(quick):
    return [_build_trial(case, case.peer) for case in build_cases(quick)]


def _format_duration(seconds):
    run_summary = (
        f"{seconds.min():.2f} to {seconds.max():.2f}, {len(seconds)} runs" if len(seconds) > 1 else "1 run"
    )
    return f"{np.median(seconds):.2f} s ({run_summary})"


def _build_rows(case):
    try:
        peer_metrics = _build_trial(case, case.peer).collect_draws()
    except MissingDataError:
        yield [case.name, case.peer, "not run: no data", *[""] * 5]
        return
    for learner, target in case.target_speedups.items():
        metrics = _build_trial(case, learner).collect_draws()
        speedup = np.median(peer_metrics["seconds"]) / np.median(metrics["seconds"])
        yield [
            case.name,
            case.peer,
            _format_duration(peer_metrics["seconds"]),
            f"`{learner}`",
            _format_duration(metrics["seconds"]),
            f"{speedup:.1f} x",
            f"{target} x, {'met' if speedup >= target else '**missed**'}",
            f"{peer_metrics['estimate'][0]:.4g} and {metrics['estimate'][0]:.4g}",
        ]


def measure_compile_time():
    """Time a fit in a new process with an empty kernel cache, minus the same fit with a warm cache."""
    code = "import fiddle_ate as fa; s = fa.datasets.factor_study(2000, 300); "
    code += "fa.estimate(s.x, s.outcome, s.treatment, progress=False).effects()"
    with tempfile.TemporaryDirectory() as cache_directory:
        env = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        cold_seconds = run_process(sys.executable, "-c", code, env=env).seconds
        warm_seconds = run_process(sys.executable, "-c", code, env=env).seconds
    return cold_seconds - warm_seconds


def main(quick):
    """Speed compared with DoubleML."""
    header = [
        "Input",
        "Peer",
        "Its time",
        "Our learner",
        "Our time",
        "Faster by",
        "Target",
        "Its estimate and ours",
    ]
    return "\n".join(
        [
            "Median wall time from arrays to an estimate, with every core, after a warm-up. The peer uses "
            "5 folds. The lasso on factors and remainders runs them in parallel, with scikit-learn's "
            "default numbers of penalties and inner folds; the lean one, which the accuracy tables use, "
            "tries 20 penalties (3 for the propensity) in 3 folds. Both sides get the registry as "
            "dummies. The simulation's true effect is 5, but at p = 100 some confounding stays hidden from "
            "both.\n",
            format_table(header, [row for case in build_cases(quick) for row in _build_rows(case)]),
            f"The first run after installing spends {measure_compile_time():.1f} s compiling (one run; the "
            f"target is "
            "15 s).\n",
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
