"""Coverage of the sensitivity bounds when a confounder of known strength is omitted from the fit."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import fiddle_ate as fa
from benchmarks.common import create_process_pool, format_table, run_standalone

ROW_COUNT = 2000
COLUMN_COUNT = 10
REFERENCE_ROW_COUNT = 1_000_000
ESTIMANDS = ("ate", "att")
# The coefficient of the unmeasured confounder, in both the log odds of treatment and the outcome.
STRENGTHS = {"weak": 0.2, "moderate": 0.4, "strong": 0.8}


class TrueParameters(NamedTuple):
    effect: float
    cf_y: float
    cf_d: float
    rho: float


class Population(NamedTuple):
    x: np.ndarray
    confounder: np.ndarray  # -1 or 1, with equal probability
    t: np.ndarray
    high_propensity: np.ndarray  # if the confounder is 1
    low_propensity: np.ndarray  # if it is -1


def simulate_population(strength, rng, n):
    x = rng.uniform(-1.7, 1.7, (n, COLUMN_COUNT))
    confounder = rng.choice([-1, 1], n)
    log_odds = 0.5 * x[:, 0] + 0.4 * np.sin(2 * x[:, 1])
    high_propensity = expit(log_odds + strength)
    low_propensity = expit(log_odds - strength)
    t = rng.random(n) < np.where(confounder > 0, high_propensity, low_propensity)
    return Population(x, confounder, t, high_propensity, low_propensity)


def compute_conditional_effect(x):
    return 1 + x[:, 0] / 2


def compute_true_parameters(strength, estimand):
    """Evaluate each parameter's definition on a large sample. The noise has variance 1."""
    x, confounder, t, high, low = simulate_population(strength, np.random.default_rng(0), REFERENCE_ROW_COUNT)

    def compute_weights(propensity):
        return (t / propensity - ~t / (1 - propensity)) * (1 if estimand == "ate" else propensity / t.mean())

    observed_weights = compute_weights((high + low) / 2)
    full_weights = compute_weights(np.where(confounder > 0, high, low))
    omitted_term = strength * (confounder - (high - low) / np.where(t, high + low, high + low - 2))
    return TrueParameters(
        effect=float(compute_conditional_effect(x if estimand == "ate" else x[t]).mean()),
        cf_y=omitted_term.var() / (1 + omitted_term.var()),
        cf_d=(full_weights - observed_weights).var() / np.mean(full_weights**2),
        rho=np.corrcoef(omitted_term, observed_weights - full_weights)[0, 1],
    )


def measure_draw(strength, truths, seed):
    """Return, per estimand, the error and whether the interval and both kinds of limits cover the effect."""
    rng = np.random.default_rng([seed, 1])
    x, confounder, t, _, _ = simulate_population(strength, rng, ROW_COUNT)
    mean = x[:, 0] + np.abs(x[:, 1]) + x[:, 2] + t * compute_conditional_effect(x) + strength * confounder
    fit = fa.estimate(x, mean + rng.standard_normal(ROW_COUNT), t, seed=seed, n_jobs=1, progress=False)
    metrics = []
    for estimand, truth in zip(ESTIMANDS, truths, strict=True):
        (effect,) = fit.effects(estimand)
        bounds = (
            fit.sensitivity(estimand, cf_y=truth.cf_y, cf_d=truth.cf_d, rho=rho)[0] for rho in (1, truth.rho)
        )
        is_covered = [record.conf_low <= truth.effect <= record.conf_high for record in (effect, *bounds)]
        metrics.append([effect.estimate - truth.effect, *is_covered])
    return metrics


def main(quick):
    """Coverage of the sensitivity bounds under an unmeasured confounder of known strength."""
    draw_count = 6 if quick else 100
    rows = []
    with create_process_pool() as pool:
        for name, strength in STRENGTHS.items():
            truths = [compute_true_parameters(strength, estimand) for estimand in ESTIMANDS]
            means = np.mean(
                list(pool.map(partial(measure_draw, strength, truths), range(draw_count))), axis=0
            )
            for estimand, truth, metrics in zip(ESTIMANDS, truths, means, strict=True):
                values = (truth.cf_y, truth.cf_d, truth.rho, *metrics)
                rows.append([name, estimand.upper(), *(f"{value:.3f}" for value in values)])
    header = ["Confounder", "Estimand", "cf_y", "cf_d", "Its rho", "Bias", "Plain interval"]
    return (
        "An unobserved Bernoulli variable affects both the treatment and the outcome. "
        f"Each confounder has {draw_count} draws of "
        f"{ROW_COUNT:,} rows, fitted with the defaults on {COLUMN_COUNT} other columns. The last three "
        f"columns are "
        "the share of draws that cover the truth: by the usual 95% interval, by the 95% limits of the "
        "bounds at the confounder's true `cf_y` and `cf_d`, and by those limits at its true `rho` too, "
        "where the lower bound is the truth itself. "
        f"The Monte Carlo error at 0.95 is {np.sqrt(0.95 * 0.05 / draw_count):.3f}.\n\n"
        + format_table(
            [*header, "Limits, rho = 1 (target: at least 0.95)", "Limits, its rho (target: 0.95)"], rows
        )
    )


if __name__ == "__main__":
    run_standalone(main)
