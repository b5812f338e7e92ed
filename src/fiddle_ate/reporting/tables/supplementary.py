"""Table layouts for the sensitivity analysis and for conditional effects."""

from collections.abc import Sequence

from fiddle_ate.analyses.heterogeneity import records as heterogeneity
from fiddle_ate.analyses.sensitivity.records import Benchmark, Bounds, Sensitivity
from fiddle_ate.reporting.labels import format_estimand_name
from fiddle_ate.reporting.number_format import (
    Number,
    format_estimate,
    format_integer,
    format_interval,
    format_level,
    format_p_value,
    format_significant,
)
from fiddle_ate.reporting.tables.cells import (
    build_estimate_columns,
    build_key_columns,
    format_column,
    format_precise_percent,
    format_rounded_column,
    format_two_decimals,
)
from fiddle_ate.reporting.tables.formatted import FormattedTable, build_formatted_table

CURVE_POINT_COUNT = 7


def format_bounds_table(result: Sensitivity, records: Sequence[Bounds]) -> FormattedTable:
    """Format the bounds, robustness value and E-value of each effect."""
    columns = {
        **build_key_columns(records),
        "Estimate": format_rounded_column(records, "estimate"),
        "Bounds": [format_interval(record.lower, record.upper, record.std_error) for record in records],
        f"{format_level(result.level)} limits": [
            format_interval(record.conf_low, record.conf_high, record.std_error) for record in records
        ],
        "RV (limit)": [
            Number(
                f"{format_precise_percent(record.robustness_value)} "
                f"({format_precise_percent(record.robustness_value_ci)})"
            )
            for record in records
        ],
        "E-value (limit)": [
            Number(
                (
                    record.e_value
                    and f"{format_two_decimals(record.e_value)} ({format_two_decimals(record.e_value_ci)})"
                )
                or ""
            )
            for record in records
        ],
    }
    correlation_clause = (
        "" if abs(result.rho) == 1 else f", with a correlation of {result.rho:g} between the two"
    )
    notes = (
        "Bounds: on the difference, under a hidden confounder that explains "
        f"{format_level(result.cf_y)} of the outcome's "
        f"residual variance and {format_level(result.cf_d)} of the variance of the "
        f"weights{correlation_clause}. Each limit is one-sided.",
        f"RV, the robustness value: the share of both at which a bound (its limit) reaches {result.null:g}.",
    )
    return build_formatted_table(
        f"Sensitivity to hidden confounding ({format_estimand_name(result.estimand)})", columns, *notes
    )


def format_benchmarks_table(result: Sensitivity, records: Sequence[Benchmark]) -> FormattedTable:
    """Format the bounds under a confounder as strong as each benchmark."""
    std_errors = {(bound.outcome, bound.contrast): bound.std_error for bound in result.bounds}
    records_with_errors = [(record, std_errors[record.outcome, record.contrast]) for record in records]
    columns = {
        "Like": format_column(records, "name"),
        **build_key_columns(records),
        "Outcome share": format_column(records, "cf_y", format_precise_percent),
        "Weight share": format_column(records, "cf_d", format_precise_percent),
        "Shift": [format_estimate(record.shift, std_error) for record, std_error in records_with_errors],
        "Bounds": [
            format_interval(record.lower, record.upper, std_error)
            for record, std_error in records_with_errors
        ],
        f"{format_level(result.level)} limits": [
            format_interval(record.conf_low, record.conf_high, std_error)
            for record, std_error in records_with_errors
        ],
    }
    note = "Shift: how far the estimate moves when these covariates are omitted."
    return build_formatted_table("A hidden confounder as strong as measured covariates", columns, note)


def format_heterogeneity_test_table(
    result: heterogeneity.Heterogeneity, records: Sequence[heterogeneity.CalibrationTest]
) -> FormattedTable:
    """Format the calibration test of each effect."""
    columns = {
        **build_key_columns(records),
        "Rows": format_column(records, "rows", format_integer),
        "Slope": format_rounded_column(records, "slope"),
        "Std. error": format_rounded_column(records, "std_error"),
        "p": format_column(records, "p_value", format_p_value),
    }
    note = (
        "Slope: 1 if predicted differences in the effect are confirmed in "
        "full on unseen rows, 0 if not at all."
    )
    return build_formatted_table(
        f"Test of a constant effect ({format_estimand_name(result.estimand)})", columns, note, *result.notes
    )


def format_quantile_table(
    result: heterogeneity.Heterogeneity, records: Sequence[heterogeneity.QuantileEffect]
) -> FormattedTable:
    """Format the effect in each quantile group of the predicted effect."""
    columns = {
        **build_key_columns(records),
        "Group": format_column(records, "group", format_integer),
        "Rows": format_column(records, "rows", format_integer),
        "Predicted": format_rounded_column(records, "predicted"),
        **build_estimate_columns(records, f"{format_level(result.level)} CI"),
    }
    return build_formatted_table("Effects by quantile of the predicted effect, lowest first", columns)


def format_ranking_table(
    result: heterogeneity.Heterogeneity, records: Sequence[heterogeneity.RankedEffect]
) -> FormattedTable:
    """Format the rank-weighted average effects."""
    names = format_column(records, "weighting", {"autoc": "AUTOC", "qini": "Qini"}.__getitem__)
    return _build_test_table(
        "Gain from treating in order of the predicted effect", result, records, {"Weighting": names}
    )


def format_projection_table(
    result: heterogeneity.Heterogeneity, records: Sequence[heterogeneity.ProjectionTerm]
) -> FormattedTable:
    """Format the terms of the best linear projection."""
    return _build_test_table(
        "Best linear projection of the effect", result, records, {"Term": format_column(records, "term")}
    )


def _build_test_table(
    title: str, result: heterogeneity.Heterogeneity, records: Sequence, labels: dict[str, list[str]]
) -> FormattedTable:
    interval = f"{format_level(result.level)} CI"
    return build_formatted_table(
        title,
        {
            **build_key_columns(records),
            **labels,
            **build_estimate_columns(records, interval),
            "p": format_column(records, "p_value", format_p_value),
        },
    )


def format_curves_table(records: Sequence[heterogeneity.EffectCurve]) -> FormattedTable:
    """Format `CURVE_POINT_COUNT` evenly spaced points of each curve. The records have every point."""
    if not records:
        return build_formatted_table("", {})
    first = records[0]
    points = [(record, index) for record in records for index in _select_point_indices(len(record.x))]
    columns = {
        **build_key_columns([record for record, _ in points]),
        f"At {first.covariate}": [format_significant(record.x[index]) for record, index in points],
        "Estimate": [
            format_estimate(record.estimate[index], record.std_error[index]) for record, index in points
        ],
        f"{format_level(first.level)} CI": [
            format_interval(record.conf_low[index], record.conf_high[index], record.std_error[index])
            for record, index in points
        ],
        "Simultaneous band": [
            format_interval(record.band_low[index], record.band_high[index], record.std_error[index])
            for record, index in points
        ],
    }
    p_values = "; ".join(
        f"{format_p_value(record.p_value)} ({record.outcome}, {record.contrast})" for record in records
    )
    out_of_range_count = max(record.outside for record in records)
    exclusion_note = (
        f"Excluded: {first.missing:,} rows with a missing value, and up to {out_of_range_count:,} "
        "beyond the range that the arms share."
    )
    notes = [
        f"p against a flat curve: {p_values}.",
        exclusion_note if first.missing or out_of_range_count else "",
    ]
    title = f"The effect along {first.covariate} ({format_estimand_name(first.estimand)})"
    return build_formatted_table(title, columns, *notes)


def _select_point_indices(point_count: int) -> list[int]:
    return sorted({step * (point_count - 1) // (CURVE_POINT_COUNT - 1) for step in range(CURVE_POINT_COUNT)})
