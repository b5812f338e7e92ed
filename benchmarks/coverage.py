"""Coverage of 95% intervals over arms x clusters x weights x missing outcomes x scales."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit, softmax
from scipy.stats import binom

import fiddle_ate as fa
from benchmarks.common import create_process_pool, format_table, run_standalone

ROW_COUNT = 1000
CLUSTER_SIZE = 20
REFERENCE_ROW_COUNT = 1_000_000
LINKS = {"difference": lambda mean: mean, "ratio": np.log, "odds_ratio": logit}
QUERIES = {
    "Difference": {"outcomes": "level"},
    "Risk difference": {"outcomes": "event"},
    "Risk ratio": {"outcomes": "event", "scale": "ratio"},
    "Odds ratio": {"outcomes": "event", "scale": "odds_ratio"},
    "ATT": {"outcomes": "level", "estimand": "att"},
    "Overlap": {"outcomes": "level", "estimand": "overlap"},
    "By group": {"outcomes": "level", "by": "group"},
    "Joint": {"by": "group", "joint": True},
}


class Design(NamedTuple):
    arm_count: int
    has_clusters: bool
    has_weights: bool
    has_missing_outcomes: bool


class Population(NamedTuple):
    x: np.ndarray
    propensity: np.ndarray  # (n, arm_count)
    means: dict  # by outcome, the true mean under each arm
    weights: np.ndarray


def simulate_population(design, rng, n):
    x = rng.uniform(-1.7, 1.7, (n, 5))
    arms = np.arange(design.arm_count)
    group = x[:, 4] > 0
    logits = np.outer(0.6 * x[:, 0] + 0.3 * x[:, 1], arms > 0) - 0.3 * arms + 0.2 * arms * x[:, [2]]
    # Each cluster has a random effect under each arm, independent of the covariates.
    cluster_effects = rng.normal(0, 0.4 * design.has_clusters, (n // CLUSTER_SIZE, design.arm_count))
    mean = (
        (x[:, 0] + np.sin(x[:, 1]))[:, None]
        + np.outer(1 + x[:, 0] / 2 + group / 2, arms) / 2
        + cluster_effects.repeat(CLUSTER_SIZE, 0)
    )
    weights = np.exp(0.4 * x[:, 0] + rng.normal(0, 0.4, n)) if design.has_weights else np.ones(n)
    return Population(x, softmax(logits, 1), {"level": mean, "event": expit(0.7 * mean - 1)}, weights)


def simulate_data(design, seed):
    rng = np.random.default_rng([seed, *design])
    x, propensity, means, weights = simulate_population(design, rng, ROW_COUNT)
    arm = (rng.random((ROW_COUNT, 1)) > propensity.cumsum(1)[:, :-1]).sum(1)
    level = means["level"][np.arange(ROW_COUNT), arm]
    risk = means["event"][np.arange(ROW_COUNT), arm]
    missing_probability = expit(-1.3 + 0.6 * x[:, 0] + 0.4 * (arm > 0))
    is_missing = design.has_missing_outcomes & (rng.random(ROW_COUNT) < missing_probability)
    columns = {f"x{j}": x[:, j] for j in range(4)} | {
        "group": (x[:, 4] > 0).astype(int),
        "arm": arm,
        "level": np.where(is_missing, np.nan, level + rng.standard_normal(ROW_COUNT)),
        "event": np.where(is_missing, np.nan, rng.random(ROW_COUNT) < risk),
        "weight": weights,
        "cluster": np.arange(ROW_COUNT) // CLUSTER_SIZE,
    }
    return pl.DataFrame(columns, nan_to_null=True)


@cache
def compute_true_effect(design, *, outcome, arm, estimand, scale, group):
    x, propensity, means, weights = _simulate_reference_population(design)
    tilting = {"ate": 1, "att": propensity[:, arm], "overlap": 1 / (1 / propensity).sum(1)}[estimand]
    weights = weights * tilting * (1 if group is None else (x[:, 4] > 0) == int(group))
    control, treated = LINKS[scale](np.average(means[outcome][:, [0, arm]], 0, weights))
    return treated - control if scale == "difference" else np.exp(treated - control)


@cache
def _simulate_reference_population(design):
    return simulate_population(design, np.random.default_rng(0), REFERENCE_ROW_COUNT)


def run_queries(design, seed):
    """Return the effects of each query in one draw; a rejected query has none."""
    roles = {
        "cluster": "cluster" if design.has_clusters else None,
        "weights": "weight" if design.has_weights else None,
    }
    settings = {"learner": "fast-nn", "folds": 5, "repeats": 1, "seed": seed, "n_jobs": 1, "progress": False}
    data = simulate_data(design, seed)
    fit = fa.estimate(data, ["level", "event"], "arm", ["x*", "group"], control=0, **roles, **settings)
    effects_by_query = {}
    for name, options in QUERIES.items():
        try:
            effects_by_query[name] = list(fit.effects(**options))
        except fa.InputError:
            effects_by_query[name] = []
    return effects_by_query


def covers_true_effect(design, effect):
    true_effect = compute_true_effect(
        design,
        outcome=effect.outcome,
        arm=int(effect.arm),
        estimand=effect.estimand,
        scale=effect.scale,
        group=effect.group,
    )
    return effect.conf_low <= true_effect <= effect.conf_high


def measure_coverage(design, draw_count):
    """Return the coverage, shape (n_draws, n_queries). Joint intervals must all cover; a rejection is NaN."""

    def summarize_query(name, effects):
        aggregate = np.all if name == "Joint" else np.mean
        return aggregate([covers_true_effect(design, effect) for effect in effects]) if effects else np.nan

    coverage = [
        [summarize_query(name, effects) for name, effects in run_queries(design, seed).items()]
        for seed in range(draw_count)
    ]
    _simulate_reference_population.cache_clear()
    return np.array(coverage, float)


def main(quick):
    """Coverage of the intervals under every combination of options."""
    draw_count = 3 if quick else 100
    designs = [Design(*flags) for flags in product((2, 3), *[(False, True)] * 3)]
    with create_process_pool() as pool:
        coverage = np.array(list(pool.map(measure_coverage, designs, [draw_count] * len(designs))))
    cells = np.nanmean(coverage, 1)
    by_draw = np.nanmean(coverage, 2).ravel()
    critical_coverage = binom.ppf(0.05 / cells.size, draw_count, 0.95) / draw_count
    rows = [
        [
            arm_count,
            *("yes" if flag else "no" for flag in flags),
            *(f"{value:.3f}" for value in design_coverage),
        ]
        for (arm_count, *flags), design_coverage in zip(designs, cells, strict=True)
    ]
    rows.append(["all", "", "", "", *(f"{value:.3f}" for value in cells.mean(0))])
    return (
        f'{draw_count} draws of {ROW_COUNT:,} rows for each line, with `learner="fast-nn"` and five folds. '
        f"Pooled coverage is {np.nanmean(by_draw):.3f} "
        f"(Monte Carlo error {np.nanstd(by_draw) / by_draw.size**0.5:.3f}; target 0.935 to 0.965). "
        f"The lowest cell is {cells.min():.3f}; if all {cells.size} were truly 0.95, one would fall below "
        f"{critical_coverage:.3f} in under 5% of runs. {np.isnan(coverage).sum()} of {coverage.size:,} "
        f"questions were "
        "refused.\n\n" + format_table(["Arms", "Clusters", "Weights", "Missing", *QUERIES], rows)
    )


if __name__ == "__main__":
    run_standalone(main)
