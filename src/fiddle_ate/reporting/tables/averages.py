"""Table layouts for average effects, arm means and per-row output."""

from collections.abc import Sequence
from typing import Any

from fiddle_ate.analyses.records import Effect, EstimateRecord, Mean
from fiddle_ate.messages.formatting import format_count
from fiddle_ate.reporting.labels import (
    ESTIMAND_NAMES,
    capitalize_first,
    describe_population,
    format_interval_name,
    format_outcome_name,
    get_measure_name,
    join_words,
)
from fiddle_ate.reporting.number_format import (
    Number,
    format_integer,
    format_p_value,
    format_percent,
    format_significant,
)
from fiddle_ate.reporting.tables.cells import (
    Column,
    build_estimate_columns,
    build_key_columns,
    format_column,
    format_optional_column,
    format_varying_column,
)
from fiddle_ate.reporting.tables.formatted import FormattedTable, build_formatted_table

ROW_VALUE_DIGITS = 4
MAX_TITLE_OUTCOMES = 4


def format_effects_table(records: Sequence[Effect]) -> FormattedTable:
    """Format one row per effect."""
    if not records:
        return build_formatted_table("", {})
    first = records[0]
    measures = join_words(dict.fromkeys(map(get_measure_name, records)), "or")
    columns = {
        **build_key_columns(records),
        **_build_group_columns(records),
        **build_estimate_columns(records, format_interval_name(first)),
        "Adjusted p" if first.joint else "p": format_column(records, "p_value", format_p_value),
    }
    title = f"{capitalize_first(ESTIMAND_NAMES[first.estimand])}: {measures}, {_format_outcome_list(records)}"
    return build_formatted_table(title, columns, *_build_notes(records))


def format_means_table(records: Sequence[Mean]) -> FormattedTable:
    """Format one row per arm mean."""
    if not records:
        return build_formatted_table("", {})
    heading = "Risk" if all(record.event for record in records) else "Mean"
    columns = {
        "Outcome": format_varying_column(records, "outcome"),
        "Population": format_varying_column(records, "population"),
        "Arm": format_column(records, "arm"),
        **_build_group_columns(records),
        **build_estimate_columns(records, format_interval_name(records[0]), heading),
    }
    return build_formatted_table(
        f"Mean outcome under each arm: {_format_outcome_list(records)}", columns, *_build_notes(records)
    )


def format_rows_table(records: Sequence[dict[str, Any]]) -> FormattedTable:
    """Format per-row output, with one column per key of the records."""

    def format_cell(value: Any) -> str:
        if isinstance(value, int | float):
            return Number(value) if isinstance(value, int) else format_significant(value, ROW_VALUE_DIGITS)
        return value or ""

    return build_formatted_table(
        "", {name: [format_cell(row[name]) for row in records] for name in (records[0] if records else ())}
    )


def _format_outcome_list(records: Sequence[EstimateRecord]) -> str:
    return join_words(dict.fromkeys(map(format_outcome_name, records)), max_items=MAX_TITLE_OUTCOMES)


def _build_group_columns(records: Sequence[EstimateRecord]) -> dict[str, Column]:
    if records[0].by is None:
        return {}
    return {
        f"Group ({records[0].by})": format_optional_column(records, "group"),
        "Rows": format_column(records, "n", format_integer),
    }


def _build_notes(records: Sequence[EstimateRecord]) -> list[str]:
    first = records[0]
    inference_target = "population" if first.interval == "population" else "analysed rows themselves"
    cluster_clause = ", and allow for clusters" if first.n_clusters else ""
    notes = [
        f"Population: {describe_population(records)}. Intervals are for the "
        f"{inference_target}{cluster_clause}."
    ]
    missing_counts = {(record.outcome, record.group): record.n_missing for record in records}
    if missing_count := sum(missing_counts.values()):
        notes.append(f"Corrected for {format_count(missing_count, 'missing outcome')}.")
    if extrapolated_fractions := [record.share_without_overlap for record in records if record.extrapolated]:
        notes.append(
            f"Extrapolated: up to {format_percent(max(extrapolated_fractions))} of the population has "
            "no counterpart in the other arm. "
            "That part depends on the outcome model alone, and the interval does "
            "not account for that model's bias."
        )
    return notes + list(dict.fromkeys(record.note for record in records if record.note))
