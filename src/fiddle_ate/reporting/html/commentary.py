"""The text of the report that belongs to no single section."""

from typing import NamedTuple

from fiddle_ate.messages.designs import assumes_no_interference, assumes_positivity
from fiddle_ate.reporting.context import ReportContext
from fiddle_ate.reporting.labels import (
    ESTIMAND_NAMES,
    build_effect_sentences,
    format_arm_name,
    format_estimand_name,
    join_words,
)
from fiddle_ate.reporting.sections.base import SUBSET_OPTIONS
from fiddle_ate.reporting.sections.registry import EFFECTS
from fiddle_ate.reporting.tables.formatted import replace_minus_signs
from fiddle_ate.reporting.tables.table import Table

MAX_LISTED_COLUMNS = 30
_EXTRAPOLATION_ASSUMPTION = (
    "the outcome model is correctly specified even for the many rows that have no counterpart in an arm"
)


class ExclusionGroup(NamedTuple):
    """The columns that were excluded for one reason."""

    column_count: int
    reason: str
    names: str


def get_estimand_name(estimand: str) -> str:
    """Return the name of `estimand` in prose."""
    return ESTIMAND_NAMES.get(estimand, estimand.upper())


def list_summary_sentences(context: ReportContext) -> list[str]:
    """Return a sentence for each outcome. After a positivity violation, they describe the first fallback."""
    tables = context.list_tables(EFFECTS)
    sentences = (
        build_effect_sentences(tables[0].table, context.metadata.treatment, replace_minus_signs)
        if tables
        else []
    )
    if sentences and context.positivity_error is not None:
        subject = get_estimand_name(context.reported_estimand) + describe_fallback_arms(context)
        sentences[0] = f"They do give the {subject}. {sentences[0]}"
    return sentences


def describe_assumptions(context: ReportContext) -> str:
    """Return the sentence on the assumptions of the design and of the sample."""
    metadata = context.metadata
    effects = context.effects
    units = "clusters" if metadata.clusters else "rows"
    replacements = {assumes_no_interference().code: f"{units} do not affect each other"}
    if isinstance(effects, Table) and any(effect.extrapolated for effect in effects):
        replacements[assumes_positivity().code] = _EXTRAPOLATION_ASSUMPTION
    clauses = [replacements.get(assumption.code, assumption) for assumption in context.design.assumptions]
    if any(metadata.missing_outcomes):
        clauses.append("treatment and covariates explain whose outcome is missing")
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"An estimate here is a causal effect only if {'; '.join(clauses)}." if clauses else ""


def describe_scope(context: ReportContext) -> str:
    """Return the sentences on where the later sections depart from the requested options."""
    sentences = []
    given_names = {name for name, value in context.recorded_options if value} | context.overrides.keys()
    if context.overrides:
        subject = format_estimand_name(context.reported_estimand) + describe_fallback_arms(context)
        sentences.append(f"The findings and the later sections are about the {subject}.")
    if "by" in given_names:
        sentences.append("Only the effects and the means are split into groups.")
    if context.cache.has_unrestricted_diagnostics and given_names.intersection(SUBSET_OPTIONS):
        control = format_arm_name(context.metadata.arms[0])
        sentences.append(
            f"Overlap, balance and model fit cover every analysed row, with each arm compared with {control}."
        )
    return " ".join(sentences)


def describe_fallback_arms(context: ReportContext) -> str:
    """Return the phrase that names the arms to which a positivity violation restricts the report, if any."""
    arms = context.overrides.get("arms")
    return f" for {context.metadata.treatment} = {join_words(arms)}" if arms else ""


def group_excluded_columns(context: ReportContext) -> list[ExclusionGroup]:
    """Group the excluded columns by their reason."""
    names_by_reason: dict[str, list[str]] = {}
    for column in context.metadata.left_out_columns:
        names_by_reason.setdefault(context.render_text(column.reason), []).append(column.name)
    return [
        ExclusionGroup(
            column_count=len(names), reason=reason, names=join_words(names, max_items=MAX_LISTED_COLUMNS)
        )
        for reason, names in names_by_reason.items()
    ]
