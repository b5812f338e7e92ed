"""Coverage, error and interval width of the default on random studies, relative to the oracle."""

import math
from functools import partial

import numpy as np
lazy import polars as pl

import fiddle_ate as fa
from benchmarks.common import NORMAL_QUANTILE, format_table, measure_wall_time, run_standalone
from benchmarks.random_studies import FAMILIES, VARIANTS, simulate_random_study
from benchmarks.trials import Trial

FIRST_SEED = 20_000  # disjoint from the seeds of the other parts
STUDY_COUNTS = frozendict({variant: 40 if variant == "plain" else 12 for variant in VARIANTS})
EFFECT_FIELDS = ("estimate", "std_error", "conf_low", "conf_high")
HEADER = (
    "Variant",
    "Studies",
    "Refused",
    "Coverage",
    "Beyond 3 standard errors",
    "RMSE",
    "Mean width",
    "Median width",
    "Oracle's coverage",
    "Median wall s",
)


def _estimate_effects(study, variant, seed):
    """Return `EFFECT_FIELDS` as arrays in the order of `study.truth`, which are NaN after a refusal."""
    data, group_name, options = study.x, None, {}
    if study.group_column is not None:
        data = pl.from_numpy(study.x, orient="row")
        group_name = data.columns[study.group_column]
        options = {"covariates": "*", "keep": group_name}
    try:
        fit = fa.estimate(
            data,
            study.outcome,
            study.treatment,
            control=0,
            cluster=study.cluster,
            weights=study.weights,
            seed=seed,
            progress=False,
            **options,
        )
        effects = fit.effects("att" if variant == "ATT" else "ate", by=group_name)
    except fa.InputError as error:
        return {name: np.full(len(study.truth), np.nan) for name in EFFECT_FIELDS} | {"refusal": str(error)}
    return {name: effects[name] for name in EFFECT_FIELDS} | {"refusal": ""}


def _measure_draw(variant, first_seed, draw_index):
    seed = first_seed + draw_index
    study = simulate_random_study(seed, variant)
    effects, seconds = measure_wall_time(partial(_estimate_effects, study, variant, seed))
    return effects | {
        "seed": seed,
        "description": study.description,
        "truth": study.truth,
        "oracle": study.oracle,
        "oracle_std_error": study.oracle_std_error,
        "seconds": seconds,
    }


def build_trials(quick):
    """Build one trial per variant, on consecutive seed ranges that do not depend on `quick`."""
    trials = []
    first_seed = FIRST_SEED
    for variant, study_count in STUDY_COUNTS.items():
        trials.append(
            Trial(
                part="remainder",
                design=variant,
                method="default",
                is_peer=False,
                measure_draw=partial(_measure_draw, variant, first_seed),
                max_draws=study_count // 10 if quick else study_count,
                budget_seconds=math.inf,
            )
        )
        first_seed += study_count
    return trials


def _format_share(flags):
    return f"{flags.mean():.0%} ({flags.sum()} of {flags.size})"


def _build_row(label, metrics):
    """Summarize flattened `metrics`. The oracle's coverage and the time include the refused studies."""
    is_answered = ~np.isnan(metrics["estimate"])
    default_cells = ["none"] * 5
    if is_answered.any():
        estimate, std_error, conf_low, conf_high, truth, oracle_std_error = (
            metrics[name][is_answered] for name in (*EFFECT_FIELDS, "truth", "oracle_std_error")
        )
        widths = (conf_high - conf_low) / (2 * NORMAL_QUANTILE * oracle_std_error)
        default_cells = [
            _format_share((conf_low <= truth) & (truth <= conf_high)),
            _format_share(np.abs(estimate - truth) > 3 * std_error),
            f"{np.mean(((estimate - truth) / oracle_std_error) ** 2) ** 0.5:.2f}",
            f"{widths.mean():.2f}",
            f"{np.median(widths):.2f}",
        ]
    oracle_errors = np.abs(metrics["oracle"] - metrics["truth"])
    return [
        label,
        len(metrics["seconds"]),
        np.count_nonzero(metrics["refusal"]),
        *default_cells,
        _format_share(oracle_errors <= NORMAL_QUANTILE * metrics["oracle_std_error"]),
        f"{np.median(metrics['seconds']):.1f}",
    ]


def main(quick):
    """Coverage of the default's intervals on random studies."""
    results = {
        trial.design: {name: values.ravel() for name, values in trial.collect_draws().items()}
        for trial in build_trials(quick)
    }
    results["**Pooled**"] = {
        name: np.concatenate([metrics[name] for metrics in results.values()]) for name in results["plain"]
    }
    return "\n".join(
        [
            "Each study is drawn at random: 800 to 6,000 rows, 12 to 1,000 covariates with one of six "
            "structures, propensities from about 0.04 to 0.96, and no hidden confounding. The outcome and "
            "the treatment share a function of 3 to 12 columns, from one family or a composition of two: "
            f"{', '.join(FAMILIES)}. The oracle is AIPW with the true propensity and outcome functions.\n",
            "Coverage is of the default's 95% intervals, two per study with three arms or with groups. "
            "RMSE is in the oracle's standard errors and width is over the oracle's, so the oracle has "
            "about 1 for both. A refused study has no interval: it counts only "
            "towards the studies, the refusals, the oracle's coverage and the time.\n",
            format_table(HEADER, [_build_row(label, metrics) for label, metrics in results.items()]),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
