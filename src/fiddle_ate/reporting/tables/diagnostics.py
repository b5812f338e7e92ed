"""Table layouts for the diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from fiddle_ate.analyses.diagnostics import records as diagnostics
from fiddle_ate.reporting.labels import format_arm_name, format_estimand_name, format_model_name
from fiddle_ate.reporting.number_format import (
    Number,
    format_estimate,
    format_integer,
    format_percent,
    format_significant,
)
from fiddle_ate.reporting.tables.cells import (
    build_key_columns,
    format_column,
    format_optional_column,
    format_precise_percent,
    format_rounded_column,
    format_three_decimals,
    format_two_decimals,
)
from fiddle_ate.reporting.tables.formatted import FormattedTable, build_formatted_table

MAX_LEADING_COLUMNS = 3  # listed for each factor
BASELINE_PRECISION_DIVISOR = 3  # means are rounded as if their standard error were the largest SD over this


@dataclass(frozen=True)
class BalanceRecord:
    """One row of the balance table."""

    contrast: str
    covariate: str
    kind: str
    before: float
    after: float
    chance: float
    flagged: bool


def format_findings_table(records: Sequence[diagnostics.Finding]) -> FormattedTable:
    """Format one row per finding."""
    return build_formatted_table(
        "Findings that need attention",
        {"Topic": format_column(records, "topic"), "Finding": format_column(records, "message")},
    )


def format_arm_overlap_table(
    result: diagnostics.Overlap, records: Sequence[diagnostics.ArmOverlap]
) -> FormattedTable:
    """Format the weights and propensity scores of each arm."""
    columns = {
        "Contrast": format_optional_column(records, "contrast"),
        "Arm": format_column(records, "arm"),
        "Rows": format_column(records, "rows", format_integer),
        "Effective rows": format_column(records, "effective_rows", format_integer),
        "Top weight": format_column(records, "largest_weight", format_precise_percent),
        "Least": format_column(records, "propensity_min", partial(format_significant, digits=2)),
        "Median": format_column(records, "propensity_median", partial(format_significant, digits=2)),
        "Greatest": format_column(records, "propensity_max", format_three_decimals),
    }
    note = (
        "Minimum, median and maximum propensity: the probability of the arm received. "
        "Top weight: the largest row weight as a share of the total in its arm."
    )
    return build_formatted_table(
        f"Overlap and weights by arm ({format_estimand_name(result.estimand)})", columns, note
    )


def format_influence_table(records: Sequence[diagnostics.InfluentialRow]) -> FormattedTable:
    """Format the rows with the largest influence on each estimate."""
    columns = {
        **build_key_columns(records),
        "Row": format_column(records, "row", Number),
        "Arm": format_column(records, "arm"),
        "Propensity": format_column(records, "propensity", format_significant),
        "Observed": format_column(records, "observed", format_significant),
        "Predicted": format_column(records, "predicted", format_significant),
        "Shift": format_column(records, "shift_in_errors", format_two_decimals),
    }
    note = "Rows count from 0. Shift: how far the estimate would move without the row, in standard errors."
    return build_formatted_table("Most influential rows", columns, note)


def format_balance_table(result: diagnostics.Balance, records: Sequence[BalanceRecord]) -> FormattedTable:
    """Format the standardized differences before and after weighting."""
    has_several_contrasts = (result.contrast != result.contrast[:1]).any()
    columns = {
        "Contrast": format_column(records, "contrast") if has_several_contrasts else None,
        "Covariate": format_column(records, "covariate"),
        "Before": format_column(records, "before", format_three_decimals),
        "After": format_column(records, "after", format_three_decimals),
        "Chance": format_column(records, "chance", format_three_decimals),
        "Flagged": format_column(records, "flagged", lambda flagged: "yes" if flagged else "no"),
    }
    note = (
        "Flagged: above 0.1 after weighting, and above what sampling error alone "
        "could give among this many comparisons."
    )
    subtitle = ", ".join(
        [format_estimand_name(result.estimand), *result.contrast[: 0 if has_several_contrasts else 1]]
    )
    return build_formatted_table(
        f"Standardised differences before and after weighting ({subtitle}), sorted by decreasing imbalance",
        columns,
        note,
    )


def format_baseline_table(records: Sequence[diagnostics.Characteristic]) -> FormattedTable:
    """Format one row per covariate or level and one column per arm."""
    arm_sizes = {record.arm: record.rows for record in records}
    table_rows: dict[str, list[diagnostics.Characteristic]] = {}
    for record in records:
        label = record.covariate if record.level is None else f"{record.covariate}: {record.level}"
        table_rows.setdefault(label, []).append(record)
    missing_counts = [sum(record.missing or 0 for record in row) for row in table_rows.values()]
    formatted_rows = [
        {record.arm: _format_characteristic(record, row) for record in row} for row in table_rows.values()
    ]
    columns = {
        "Covariate": list(table_rows),
        **{
            f"{format_arm_name(arm)} (n={size:,})": [row.get(arm, "") for row in formatted_rows]
            for arm, size in arm_sizes.items()
        },
        "Gaps": [
            format_integer(missing_count) if missing_count else Number("") for missing_count in missing_counts
        ]
        if any(missing_counts)
        else None,
    }
    return build_formatted_table(
        "Baseline characteristics by arm", columns, "Mean (standard deviation), or rows (share)."
    )


def _format_characteristic(
    record: diagnostics.Characteristic, row: list[diagnostics.Characteristic]
) -> Number:
    if record.sd is None:
        return Number(
            f"{format_integer(record.count)} ({format_precise_percent(record.mean)})"
            if record.count is not None
            else format_precise_percent(record.mean)
        )
    if record.date and isfinite(record.mean):
        day = np.datetime64(round(record.mean), "D")
        return Number(f"{day} ({format_integer(record.sd)} days)" if isfinite(record.sd) else str(day))
    precision = (
        max((arm_record.sd for arm_record in row if arm_record.sd), default=0) / BASELINE_PRECISION_DIVISOR
    )
    return Number(f"{format_estimate(record.mean, precision)} ({format_estimate(record.sd, precision)})")


def format_selection_table(records: Sequence[diagnostics.SelectedCovariate]) -> FormattedTable:
    """Format the selection counts, with one row per covariate and one column per model."""
    fold_counts: dict[str, dict[str, int]] = {}
    for record in records:
        fold_counts.setdefault(record.covariate, {})[_format_model(record)] = record.folds
    covariate_order = sorted(fold_counts, key=lambda name: -sum(fold_counts[name].values()))
    columns = {
        model: [
            format_integer(fold_counts[name][model]) if model in fold_counts[name] else Number("")
            for name in covariate_order
        ]
        for model in dict.fromkeys(map(_format_model, records))
    }
    fold_total = f" (of {records[0].of_folds})" if records else ""
    note = "Selection describes the fit. It does not test which covariates are causes."
    return build_formatted_table(
        f"Folds{fold_total} in which each covariate was selected",
        {"Covariate": covariate_order, **columns},
        note,
    )


def format_factors_table(records: Sequence[diagnostics.Factor]) -> FormattedTable:
    """Format the variance and the leading columns of each factor."""
    columns = {
        "Factor": format_column(records, "name"),
        "Variance": format_column(records, "variance_share", format_precise_percent),
        "Leading columns (correlation)": list(map(_format_leading_columns, records)),
    }
    return build_formatted_table("Factors", columns)


def _format_leading_columns(factor: diagnostics.Factor) -> str:
    pairs = zip(factor.columns[:MAX_LEADING_COLUMNS], factor.loadings, strict=False)
    return ", ".join(f"{name} ({format_two_decimals(loading)})" for name, loading in pairs)


def _format_model(record: Any) -> str:
    return format_model_name(record.target, record.role)


def format_model_fit_table(records: Sequence[diagnostics.NuisanceFit]) -> FormattedTable:
    """Format the fit statistics of each nuisance model."""
    columns = {
        "Model": list(map(_format_model, records)),
        "Arm": format_column(records, "arm"),
        "Explained": format_column(records, "explained", format_precise_percent),
        "RMSE": format_column(records, "rmse", format_significant),
        "AUC": format_optional_column(records, "auc", format_two_decimals),
        "Bias": [
            format_estimate(record.bias, record.rmse / max(record.rows, 1) ** 0.5) for record in records
        ],
        "Slope": format_column(records, "slope", format_two_decimals),
    }
    note = (
        "Explained: the share of a constant's error that the model removes. A calibrated model has slope 1."
    )
    return build_formatted_table("Fit of the nuisance models", columns, note)


def format_learners_table(records: Sequence[Any]) -> FormattedTable:
    """Format one row per nuisance model and one column per learner."""
    table_rows: dict[str, dict[str, str]] = {}
    for record in records:
        weight = f" ({format_two_decimals(record.weight)})" * (record.learner != "stack")
        name = f"{record.target} missing" if record.role == "missingness" else record.target
        table_rows.setdefault(name, {})[record.learner] = Number(format_percent(record.explained) + weight)
    names = sorted(dict.fromkeys(record.learner for record in records), key=lambda name: name != "stack")
    columns = {name: [row.get(name, "") for row in table_rows.values()] for name in names}
    return build_formatted_table(
        "Share explained by each learner (and its weight in the stack)",
        {"Model of": list(table_rows), **columns},
    )


def format_calibration_table(records: Sequence[diagnostics.CalibrationBin]) -> FormattedTable:
    """Format one row per calibration bin."""
    columns = {
        "Model": list(map(_format_model, records)),
        "Arm": format_column(records, "arm"),
        "Rows": format_column(records, "rows", format_integer),
        "Predicted": format_rounded_column(records, "predicted"),
        "Observed": format_rounded_column(records, "observed"),
        "Std. error": format_rounded_column(records, "std_error"),
    }
    return build_formatted_table("Calibration", columns)


def format_estimators_table(
    result: diagnostics.ModelFit, records: Sequence[diagnostics.EstimatorComparison]
) -> FormattedTable:
    """Format each effect as estimated by four estimators, and its remainder if any is nonzero."""
    columns = {
        **build_key_columns(records),
        "Raw": format_rounded_column(records, "raw"),
        "Regression": format_rounded_column(records, "regression"),
        "Weighting": format_rounded_column(records, "weighting"),
        "Doubly robust": format_rounded_column(records, "doubly_robust"),
        "Std. error": format_rounded_column(records, "std_error"),
    }
    note = (
        "The standard error is that of the doubly robust estimate. The other three are for comparison only."
    )
    for heading, name in (("Remainder", "remainder"), ("Its std. error", "remainder_std_error")):
        if any(getattr(record, name) for record in records):
            columns[heading] = format_rounded_column(records, name)
    if "Remainder" in columns:
        note += (
            " The doubly robust estimate is AIPW minus the remainder, the estimated bias from model errors."
        )
    return build_formatted_table(
        f"The difference by four estimators ({format_estimand_name(result.estimand)})", columns, note
    )
