"""The authors' five-arm comparison of operations, on the synthetic registry, whose effects are known."""

from functools import partial

import numpy as np
import polars as pl

from benchmarks.common import NORMAL_QUANTILE, REGISTRY_ROW_COUNT, format_table, run_standalone
from benchmarks.comparison import (
    LEARNERS,
    NOTATION,
    MultiArmStudy,
    build_method_trials,
    format_better_peers,
    format_coverage,
    format_rmse,
)
from benchmarks.peers import PEERS
from benchmarks.trials import run_trials
from fiddle_ate.datasets.registry import OPERATIONS, REGISTRY_COVARIATES, REGISTRY_EFFECTS, bariatric_registry

OUTCOME = "bmi_reduction"
TRUE_EFFECTS = np.array([REGISTRY_EFFECTS[OUTCOME][operation] for operation in OPERATIONS[1:]])
SUBSET_ROW_COUNT = 30_000


def encode_covariates(covariates):
    """Build the peers' numeric matrix: dummies for text, and median imputation with missing indicators."""
    indicators = [
        pl.col(column.name).is_null().alias(f"{column.name} missing")
        for column in covariates
        if column.has_nulls()
    ]
    frame = (
        covariates.with_columns(indicators)
        .to_dummies(~pl.selectors.numeric(), drop_first=True)
        .cast(pl.Float64)
    )
    return frame.select(column.fill_null(column.median()) for column in frame).to_numpy()


def simulate_study(n, seed):
    data = bariatric_registry(n, seed).drop_nulls(OUTCOME)
    arm = data["operation"].replace_strict(OPERATIONS, range(len(OPERATIONS))).to_numpy()
    return MultiArmStudy(
        encode_covariates(data.select(REGISTRY_COVARIATES)), arm, data[OUTCOME].to_numpy(), TRUE_EFFECTS
    )


def _build_trials_for_row_count(n, methods, **limits):
    return build_method_trials("surgery", f"{n:,} records", partial(simulate_study, n), methods, **limits)


def build_trials(quick):
    if quick:
        return _build_trials_for_row_count(
            SUBSET_ROW_COUNT, [*LEARNERS, "DoubleML, LightGBM"], max_draws=1, budget_seconds=0
        )
    return [
        *_build_trials_for_row_count(SUBSET_ROW_COUNT, LEARNERS, max_draws=20, budget_seconds=40),
        *_build_trials_for_row_count(SUBSET_ROW_COUNT, PEERS, max_draws=20, budget_seconds=12),
        *_build_trials_for_row_count(REGISTRY_ROW_COUNT, LEARNERS, max_draws=20, budget_seconds=45),
    ]


def _format_first_draw(metrics):
    for estimate, std_error in zip(TRUE_EFFECTS + metrics["error"][0], metrics["std_error"][0], strict=True):
        half_width = "" if np.isnan(std_error) else f" ± {NORMAL_QUANTILE * std_error:.3f}"
        yield f"{estimate:.3f}{half_width}"


def _format_results(metrics_by_method):
    rows = [
        [
            method,
            *_format_first_draw(metrics),
            len(metrics["error"]),
            format_rmse(metrics["error"]),
            format_coverage(metrics),
            f"{np.median(metrics['seconds']):.1f}",
        ]
        for method, metrics in metrics_by_method.items()
    ]
    truth_row = ["Truth", *(f"{effect:.3f}" for effect in TRUE_EFFECTS), "", "", "", ""]
    return format_table(
        ["Method", *OPERATIONS[1:], "Draws", "RMSE", "Coverage", "CPU s a fit"], [truth_row, *rows]
    )


def main(quick):
    """Four operations against the sleeve, compared with every peer."""
    results = run_trials(build_trials(quick))
    return "\n".join(
        [
            "The authors' registry is closed, so this is `fiddle_ate.datasets.bariatric_registry`, which "
            "is **synthetic** and is not evidence about real operations. Each of four is compared with the "
            "sleeve on BMI reduction. Every method gets the same numeric matrix and the 93% of records "
            f"that have an outcome. The peers need minutes at the full size, so they run on "
            f"{SUBSET_ROW_COUNT:,} "
            "records. The operations' columns show the first draw's estimate ± half its 95% interval; RMSE "
            f"and coverage are over all draws and contrasts. In those two columns, {NOTATION}\n",
            *(
                f"### {design}\n\n{_format_results(metrics_by_method)}"
                for design, metrics_by_method in results.items()
            ),
            format_better_peers(results),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
