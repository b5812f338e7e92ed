"""The authors' simulation: error against p and against n, coverage, and the normality of the errors."""

from functools import partial

import numpy as np
from scipy import stats

from benchmarks import figures
from benchmarks.common import format_table, run_standalone
from benchmarks.comparison import (
    LEARNERS,
    NOTATION,
    ORACLE_AIPW,
    ORACLES,
    build_method_trials,
    compute_rmse,
    format_better_peers,
    format_coverage,
    format_design_table,
    format_pivot_table,
    format_rmse,
)
from benchmarks.peers import CONFIGURATION_TABLE, PEERS
from benchmarks.trials import run_trials
from fiddle_ate.datasets import factor_study

BASE_N = 5000
BASE_P = 1000
ORACLE_COLUMN_COUNT = 5
MAX_QUICK_PEER_COLUMNS = 10
# By p: the peers that run, and the CPU seconds of each. At p = 10,000 the others take minutes per fit.
PEER_BUDGETS = {
    10: (list(PEERS), 3),
    100: (list(PEERS), 8),
    1000: (list(PEERS), 20),
    10_000: (["Causal forest on factors", "DoubleML, factor lasso"], 1),
}


def get_column_counts(quick):
    return (10, 100, BASE_P) if quick else (10, 50, 100, 500, BASE_P, 5000, 10_000)


def get_row_counts(quick):
    return (1000, BASE_N) if quick else (1000, 2000, 3000, BASE_N, 10_000)


def format_shape(n, p):
    return f"n = {n:,}, p = {p:,}"


def build_trials(quick):
    shapes = [*((BASE_N, p) for p in get_column_counts(quick)), *((n, BASE_P) for n in get_row_counts(quick))]
    all_trials = []
    for n, p in dict.fromkeys(shapes):
        build_trials_for = partial(build_method_trials, "simulation", format_shape(n, p))
        simulate_study = partial(factor_study, n, p)
        # The oracles do not use x, so they get many draws with the minimum number of columns.
        all_trials += build_trials_for(
            partial(factor_study, n, ORACLE_COLUMN_COUNT), ORACLES, max_draws=400, budget_seconds=np.inf
        )
        all_trials += build_trials_for(
            simulate_study,
            LEARNERS,
            max_draws=3 if quick else 200,
            budget_seconds=50 if (n, p) == (BASE_N, BASE_P) else 22,
        )
        if n == BASE_N and p in PEER_BUDGETS and not (quick and p > MAX_QUICK_PEER_COLUMNS):
            peers, budget_seconds = PEER_BUDGETS[p]
            all_trials += build_trials_for(
                simulate_study, peers, max_draws=1 if quick else 100, budget_seconds=budget_seconds
            )
    return all_trials


def format_convergence_rate(results_by_n, method):
    """Format the slope of log RMSE on log n, weighted by the number of draws, with its Monte Carlo error."""
    errors_by_size = [metrics_by_method[method]["error"] for metrics_by_method in results_by_n.values()]
    precision = np.sqrt([2 * len(errors) for errors in errors_by_size])  # of the log of a root mean square
    log_rmse = np.log([compute_rmse(errors).value for errors in errors_by_size])
    (slope, _), covariance = np.polyfit(np.log(list(results_by_n)), log_rmse, 1, w=precision, cov="unscaled")
    return f"{slope:.2f} ± {covariance[0, 0] ** 0.5:.2f}"


def remove_oracle_noise(metrics_by_method):
    """Replace the oracle's error in each method's draws with the oracle's RMSE over all draws."""
    oracle_rmse = compute_rmse(metrics_by_method[ORACLE_AIPW]["error"]).value
    return {
        method: metrics if method in ORACLES else {"error": np.hypot(metrics["from_oracle"], oracle_rmse)}
        for method, metrics in metrics_by_method.items()
    }


def summarize_normality(z):
    std = z.std(ddof=1)
    return [
        len(z),
        f"{z.mean():+.2f} ± {std / len(z) ** 0.5:.2f}",
        f"{std:.2f} ± {std / (2 * len(z)) ** 0.5:.2f}",
        f"{stats.kstest(z, 'norm').pvalue:.2f}",
    ]


def format_rmse_with_count(metrics):
    return f"{format_rmse(metrics['error'])} ({len(metrics['error'])})"


def main(quick):
    """The authors' simulation, compared with every peer."""
    results = run_trials(build_trials(quick))
    results_by_p = {p: results[format_shape(BASE_N, p)] for p in get_column_counts(quick)}
    results_by_n = {n: results[format_shape(n, BASE_P)] for n in get_row_counts(quick)}
    labeled_by_p = {f"p = {p:,}": metrics_by_method for p, metrics_by_method in results_by_p.items()}
    labeled_by_n = {f"n = {n:,}": metrics_by_method for n, metrics_by_method in results_by_n.items()}
    main_methods = [ORACLE_AIPW, *LEARNERS]
    all_methods = [*ORACLES, *LEARNERS, *PEERS]
    base_results = results_by_p[BASE_P]
    z = {
        method: (base_results[method]["error"] / base_results[method]["std_error"])[:, 0]
        for method in main_methods
    }
    return "\n".join(
        [
            "`fiddle_ate.datasets.factor_study`: four factors and five remainders drive treatment and "
            f"outcome, the noise has a standard deviation of 0.5, and the average effect is 5. {NOTATION} "
            "Our learners use every core and the peers one thread; times are CPU seconds over all "
            "threads.\n",
            CONFIGURATION_TABLE,
            f"### Error against p, at n = {BASE_N:,}\n\nRMSE, with the number of draws in brackets. Below a "
            f"few "
            "hundred columns x does not reveal the factors, so some confounding stays hidden from every "
            "method but the oracles, and intervals do not cover.\n",
            format_pivot_table(labeled_by_p, format_rmse_with_count, all_methods),
            "Monte Carlo error can put a method below the oracle. The figure "
            "removes that error: it adds each "
            "method's mean squared distance from oracle AIPW to that oracle's own mean squared error.\n",
            figures.plot_rmse(
                {p: remove_oracle_noise(metrics_by_method) for p, metrics_by_method in results_by_p.items()},
                "p",
                all_methods,
                quick,
            ),
            "Coverage of 95% intervals:\n",
            format_pivot_table(
                labeled_by_p,
                format_coverage,
                [name for name in all_methods if name not in ("GANITE", "DR forest")],
            ),
            f"### In detail, at {format_shape(BASE_N, BASE_P)}\n",
            format_design_table(base_results),
            format_better_peers(labeled_by_p),
            f"### Error against n, at p = {BASE_P:,}\n\nRMSE, then coverage.\n",
            format_pivot_table(labeled_by_n, format_rmse_with_count, main_methods),
            format_pivot_table(labeled_by_n, format_coverage, main_methods),
            format_table(
                ["Method", "Slope of log RMSE on log n", "Theory"],
                [[method, format_convergence_rate(results_by_n, method), -0.5] for method in main_methods],
            ),
            figures.plot_rmse(results_by_n, "n", main_methods, quick),
            "### Are the standardised errors normal?\n\n(Estimate - truth) / standard error, at "
            f"{format_shape(BASE_N, BASE_P)}.\n",
            format_table(
                [
                    "Method",
                    "Draws",
                    "Mean (0)",
                    "Standard deviation (1)",
                    "Kolmogorov-Smirnov p against N(0, 1)",
                ],
                [[method, *summarize_normality(values)] for method, values in z.items()],
            ),
            figures.plot_normal_quantiles({method: z[method] for method in LEARNERS}, quick),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
