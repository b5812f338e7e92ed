"""Accuracy against the oracle on adversarial designs and the authors' design, and variation over seeds."""

from functools import partial

import numpy as np

import fiddle_ate as fa
from benchmarks.common import MissingDataError, format_table, measure_cpu_time, run_standalone
from benchmarks.comparison import (
    DEFAULT_METHOD,
    FAST_NN_METHOD,
    build_method_trials,
    compute_rmse,
    format_coverage,
    format_rmse,
)
from benchmarks.designs import DESIGNS
from benchmarks.studies import PUBLIC_STUDIES, fit_public_study
from benchmarks.trials import Trial, format_mean

FIRST_SEED = 10_000  # disjoint from the seeds on which the defaults were tuned
MIN_RATIO_DRAWS = 5  # with fewer, the ratio mostly reflects how lucky the oracle was


def _build_design_row(name, simulate_study, method, max_draws, budget_seconds):
    (trial,) = build_method_trials(
        "accuracy",
        name,
        lambda seed: simulate_study(FIRST_SEED + seed),
        [method],
        max_draws=max_draws,
        budget_seconds=budget_seconds,
    )
    try:
        metrics = trial.collect_draws()
    except MissingDataError:
        return None
    errors = metrics["error"]
    rmse_ratio = compute_rmse(errors).value / compute_rmse(errors - metrics["from_oracle"]).value
    bias = metrics["from_oracle"] / metrics["std_error"].mean()
    return [
        name,
        len(errors),
        format_rmse(errors),
        f"{rmse_ratio:.2f}" if len(errors) >= MIN_RATIO_DRAWS else "too few draws",
        format_mean(bias, decimals=2),
        format_coverage(metrics),
        f"{np.median(metrics['seconds']):.2f}",
    ]


def _measure_seed(name, seed):
    # In the bonus experiment, positivity holds for the ATT of every arm, but not for the ATE.
    estimand = "att" if name == "Bonus experiment" else "ate"
    effects, seconds = measure_cpu_time(
        lambda: fit_public_study(name, seed=seed, progress=False).effects(estimand)
    )
    return {"estimate": effects["estimate"], "std_error": effects["std_error"], "seconds": seconds}


def _build_seed_row(name, seed_count):
    trial = Trial(
        part="accuracy",
        design=name,
        method="seeds",
        is_peer=False,
        measure_draw=partial(_measure_seed, name),
        max_draws=seed_count,
        budget_seconds=60,
    )
    try:
        metrics = trial.collect_draws()
    except MissingDataError:
        return None
    estimates = metrics["estimate"]
    std_errors = metrics["std_error"].mean(0)
    relative_std = np.sqrt(np.mean(estimates.var(0, ddof=1) / std_errors**2))
    return [
        name,
        len(estimates),
        f"{estimates[:, 0].mean():.4g} ({std_errors[0]:.3g})",
        f"{relative_std:.2f}",
    ]


def main(quick):
    """Accuracy and coverage with default settings."""
    max_draws = 5 if quick else 100
    budget_seconds = 3 if quick else 30
    header = ["Design", "Draws", "RMSE", "Over the oracle's", "Bias in standard errors", "Coverage", "CPU s"]
    simulation_rows = [
        _build_design_row(
            f"5,000 x 1,000, {label}",
            partial(fa.datasets.factor_study, 5000, 1000),
            method,
            2 * max_draws,
            budget_seconds=300,
        )
        for label, method in (("default", DEFAULT_METHOD), ('"fast-nn"', FAST_NN_METHOD))
    ]
    design_rows = [
        _build_design_row(name, design, DEFAULT_METHOD, max_draws, budget_seconds)
        for name, design in DESIGNS.items()
    ]
    seed_rows = [_build_seed_row(name, 3 if quick else 20) for name in PUBLIC_STUDIES]
    descriptions = "".join(f"- **{name}.** {design.__doc__}\n" for name, design in DESIGNS.items())
    return "\n".join(
        [
            "The oracle is AIPW with the true propensity and outcome functions, on the same draws. Bias is "
            "the mean distance from it. Coverage is of 95% intervals, and ± is one Monte Carlo standard "
            "error.\n\nThe authors' simulation (targets: 1.08 and 1.1 times the oracle's RMSE):\n",
            format_table(header, simulation_rows),
            "Designs of our own, each built to break an assumption. The defaults were chosen on other draws "
            "of these same designs, so an unseen design can do worse. Where the truth cannot be learned from "
            "the rows at hand, the aim is an interval that covers, not the oracle's error.\n",
            format_table(header, filter(None, design_rows)),
            descriptions,
            "On public studies, the standard deviation of the estimate over seeds, in standard errors "
            "(target: under 0.25; with 20 seeds each figure is known to about a sixth of itself):\n",
            format_table(
                ["Study", "Seeds", "First estimate (standard error)", "Spread"], filter(None, seed_rows)
            ),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
