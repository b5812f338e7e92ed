"""The package's learners and the peers on the same draws of a design, and the tables that compare them."""

from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import fiddle_ate as fa
from benchmarks.common import NORMAL_QUANTILE, format_table, measure_cpu_time
from benchmarks.peers import PEERS, EffectEstimates
from benchmarks.trials import Trial

DEFAULT_METHOD = "**Default**"
FAST_NN_METHOD = '**"fast-nn"**'
LEARNERS = {DEFAULT_METHOD: "auto", FAST_NN_METHOD: "fast-nn", '**"published"**': "published"}
ORACLE_AIPW = "Oracle AIPW"
ORACLES = (ORACLE_AIPW, "Oracle IPW")
MIN_INTERVALS_FOR_PERCENTAGE = 20

NOTATION = (
    "± is one Monte Carlo standard error. Every method sees the same seeds, but slow ones get fewer draws; "
    "with a single draw the RMSE is that draw's absolute error, and its Monte Carlo error is unknown."
)


class MultiArmStudy(NamedTuple):
    """A study with arms coded from 0, and the true effect of each arm against arm 0."""

    x: np.ndarray
    treatment: np.ndarray
    outcome: np.ndarray
    truth: np.ndarray
    oracle: float = np.nan


class Rmse(NamedTuple):
    value: float
    std_error: float


def build_method_trials(part, design, simulate_study, methods, *, max_draws, budget_seconds):
    """Build one trial per method, on the studies that `simulate_study(seed)` returns."""
    return [
        Trial(
            part=part,
            design=design,
            method=method,
            is_peer=method not in LEARNERS,
            measure_draw=partial(_measure_draw, method, simulate_study),
            max_draws=max_draws,
            budget_seconds=budget_seconds,
        )
        for method in methods
    ]


def collect_estimates(effects):
    """Convert a table of effects to arrays."""
    return EffectEstimates(effects["estimate"], effects["std_error"])


def _measure_draw(method, simulate_study, seed):
    study = simulate_study(seed)
    _warm_up_method(method)
    with threadpool_limits(None if method in LEARNERS else 1):
        estimates, seconds = measure_cpu_time(lambda: _estimate_effects(method, study, seed))
    return {
        "error": np.atleast_1d(estimates.values - study.truth),
        "std_error": np.atleast_1d(estimates.std_errors),
        "from_oracle": np.atleast_1d(estimates.values - study.oracle),
        "seconds": seconds,
    }


@cache
def _warm_up_method(method):
    """Import and compile in advance, so that neither is timed."""
    if method in LEARNERS:
        _estimate_effects(method, fa.datasets.factor_study(500, 200), seed=0)
    elif method in PEERS:
        for package in ["ganite"] if method == "GANITE" else ["doubleml", "econml.dml", "lightgbm"]:
            import_module(package)


def _estimate_effects(method, study, seed):
    arm = study.treatment
    y = study.outcome
    if method in PEERS:
        return PEERS[method](study.x, arm, y, seed)
    if method in LEARNERS:
        fit = fa.estimate(study.x, y, arm, control=0, learner=LEARNERS[method], seed=seed, progress=False)
        return collect_estimates(fit.effects())
    weights = arm / study.propensity - (1 - arm) / (1 - study.propensity)
    scores = weights * y
    if method == ORACLE_AIPW:
        scores += study.effect - weights * (study.baseline + arm * study.effect)
    return EffectEstimates(scores.mean(), scores.std() / len(y) ** 0.5)


def compute_rmse(errors):
    """Pool `errors` (n_draws, n_contrasts). The Monte Carlo error, by the delta method, needs two draws."""
    squared_errors = np.square(errors).mean(1)
    draw_count = len(squared_errors)
    value = squared_errors.mean() ** 0.5
    std_error = squared_errors.std(ddof=1) / draw_count**0.5 / (2 * value) if draw_count > 1 else np.nan
    return Rmse(value, std_error)


def format_rmse(errors):
    value, std_error = compute_rmse(errors)
    return f"{value:.3f}" if np.isnan(std_error) else f"{value:.3f} ± {std_error:.3f}"


def format_coverage(metrics):
    """Format the coverage of 95% intervals, as a count if there are too few for a percentage."""
    if np.isnan(metrics["std_error"]).any():
        return "no interval"
    is_covered = np.abs(metrics["error"]) <= NORMAL_QUANTILE * metrics["std_error"]
    if is_covered.size < MIN_INTERVALS_FOR_PERCENTAGE:
        return f"{is_covered.sum()} of {is_covered.size}"
    coverage = is_covered.mean()
    return f"{100 * coverage:.0f} ± {100 * (coverage * (1 - coverage) / len(is_covered)) ** 0.5:.0f}%"


def format_design_table(metrics_by_method, extra_columns=frozendict()):
    """Tabulate one design, with a row per method. `extra_columns` has cells by heading, then by method."""
    formatters = {
        "Draws": lambda metrics: len(metrics["error"]),
        "RMSE": lambda metrics: format_rmse(metrics["error"]),
        "Bias": lambda metrics: f"{metrics['error'].mean():+.3f}",
        "RMS distance from oracle AIPW": lambda metrics: f"{compute_rmse(metrics['from_oracle']).value:.3f}",
        "Coverage": format_coverage,
        "CPU s a fit": lambda metrics: f"{np.median(metrics['seconds']):.2f}",
    }
    rows = [
        [
            method,
            *(format_cell(metrics) for format_cell in formatters.values()),
            *(cells.get(method, "") for cells in extra_columns.values()),
        ]
        for method, metrics in metrics_by_method.items()
    ]
    return format_table(["Method", *formatters, *extra_columns], rows)


def format_pivot_table(results, format_cell, methods):
    """Tabulate one metric, with a row per method and a column per design."""
    rows = [
        [
            method,
            *(
                format_cell(metrics_by_method[method]) if method in metrics_by_method else "not run"
                for metrics_by_method in results.values()
            ),
        ]
        for method in methods
    ]
    return format_table(["Method", *results], rows)


def format_better_peers(results):
    """List each design on which a peer has a lower RMSE than the default, over their common draws."""
    rows = []
    for design, metrics_by_method in results.items():
        for peer in (method for method in metrics_by_method if method in PEERS):
            peer_errors = metrics_by_method[peer]["error"]
            default_errors = metrics_by_method[DEFAULT_METHOD]["error"]
            draw_count = min(len(peer_errors), len(default_errors))
            peer_rmse = compute_rmse(peer_errors[:draw_count]).value
            default_rmse = compute_rmse(default_errors[:draw_count]).value
            if peer_rmse < default_rmse:
                rows.append([design, peer, draw_count, f"{peer_rmse:.3f}", f"{default_rmse:.3f}"])
    if not rows:
        return "**Where we lose.** No peer had a lower RMSE than the default on the draws that both had.\n"
    return (
        "**Where we lose.** These peers had a lower RMSE than the default on the draws that both had. "
        "A few draws cannot separate methods that are both near the oracle.\n\n"
    ) + format_table(["Design", "Peer", "Shared draws", "Peer's RMSE", "Default's RMSE"], rows)
