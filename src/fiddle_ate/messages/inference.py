"""Messages about queries, subgroups and positivity."""

import shlex

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_list, quote_value

MAX_LISTED_LABELS = 20
MAX_LISTED_COLUMNS = 8
MAX_LISTED_LEVELS = 5


def _format_truncated_list(items: tuple[str, ...], count: int, conjunction: str = "and") -> str:
    """List `items`, which are the first of `count`."""
    texts = [quote_value(item) for item in items]
    if count > len(items):
        texts.append(f"{count - len(items):,} more")
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


@template
def analysis_not_in_design(*, analysis: str, design: str, supported: tuple[str, ...]) -> Text:
    return t"The design {quote_value(design)} does not support {analysis}. It supports {supported:, }."


@template
def option_not_in_design(*, option: str, design: str) -> Text:
    return t"The design {quote_value(design)} does not support {Option(option)}. Omit that option."


@template
def only_reference_arm(*, reference: str) -> Text:
    return t"{Option('arms')} holds only the reference, {reference!r}. Name another arm too."


@template
def unknown_query_label(
    *, option: str, value: str, labels: tuple[str, ...], label_count: int, split_label: str | None
) -> Text:
    hint = ""
    if split_label is not None:
        escaped = shlex.quote(split_label.replace(",", "\\,"))
        hint = f" In a command, commas separate names: write {escaped}."
    return t"{Option(option)} is {value}. Choose from {_format_truncated_list(labels, label_count)}.{hint}"


@template
def subgroup_location(*, by: str | None, group: str | None, is_trimmed: bool) -> Text:
    return ("" if by is None else f" in the group {by} = {group}") + (" after trimming" if is_trimmed else "")


@template
def arm_condition(*, treatment: str, arm: str) -> Text:
    return t"{treatment} = {arm}"


@template
def subsetting_advice(*, options: tuple[str, ...]) -> Text:
    if not options:
        return ""
    return t" To exclude this part, select the others with {[Option(name) for name in options]: or }."


@template
def empty_group_columns() -> Text:
    return t"{Option('by')} is an empty list. Name a column, or omit it for the overall effect."


@template
def post_treatment_group_column(*, name: str) -> Text:
    return t"Groups must be known before treatment, and {quote_value(name)} is not. Choose a covariate."


@template
def keep_group_column_advice(*, name: str) -> Text:
    return t"To group by it, estimate again with {Option('keep', name)}."


@template
def retained_columns_hint(*, names: tuple[str, ...], count: int) -> Text:
    return t"It holds {_format_truncated_list(names, count) or 'none'}."


@template
def group_column_suggestion(*, names: tuple[str, ...]) -> Text:
    return t"Did you mean {format_list(names)}?"


@template
def unknown_group_column(*, name: str, hint: Message) -> Text:
    return (
        t"The fit holds no column {quote_value(name)} to group by. {hint} For another column, estimate again "
        t"with {Option('keep', name)}."
    )


@template
def too_many_groups(*, name: str, count: int, max_count: int) -> Text:
    return (
        t"{name!r} makes {count:,} groups, and at most {max_count:,} can be compared. Merge them into fewer."
    )


@template
def missing_group_label() -> Text:
    return "(missing)"


@template
def quartile_group_label(*, lower: str | None, upper: str | None, is_date: bool) -> Text:
    if lower is None:
        return t"up to {upper}"
    return f"{'after' if is_date else 'over'} {lower}" + ("" if upper is None else f" to {upper}")


@template
def too_few_units_in_arm(
    *,
    is_clustered: bool,
    arm: Message,
    outcome: str,
    location: Message,
    count: int,
    min_count: int,
    is_trimmed: bool,
    is_grouped: bool,
    subsetting: Message,
) -> Text:
    remedy = " Trim less." if is_trimmed else " Merge small groups." if is_grouped else ""
    return (
        t"Too few {'clusters' if is_clustered else 'rows'} have {arm} and an observed {outcome}{location}: "
        t"{count}, where an interval needs {min_count}.{remedy}{subsetting}"
    )


@template
def positivity_violation(
    *,
    estimand: str,
    location: Message,
    share: float,
    population: Message,
    arms: tuple[Message, ...],
    incomplete_outcome: str | None,
    cause: Message | None,
    alternatives: Message,
    subsetting: Message | None,
) -> Text:
    title = "overlap-weighted effect" if estimand == "overlap" else estimand.upper()
    observed = "" if incomplete_outcome is None else f" and an observed {incomplete_outcome}"
    advice = [cause, alternatives] if cause else [alternatives]
    return (
        t"The data cannot give the {title}{location}: about {share:.0%} of its population ({population}) "
        t"lacks overlap, having no comparable rows with {arms: or }{observed}. {advice: }{subsetting or ''} "
        t"{Option('extrapolate', True)} extrapolates from the outcome model alone."
    )


@template
def positivity_alternatives(
    *, arms: tuple[str, ...], estimands: tuple[str, ...], supports_trimming: bool
) -> Text:
    options = [Option("arms", arms)] if arms else []
    options += [Option("estimand", estimand) for estimand in estimands]
    if supports_trimming:
        options.append(Option("trim", "auto"))
    if not options:
        return "No other estimand is supported; check for covariates that were recorded after treatment."
    return t"The data do support {options: or }."


@template
def empty_covariate_regions(*, arm: Message, regions: tuple[Message, ...]) -> Text:
    return t"Few or no rows have {arm} where {regions: or }."


@template
def typical_violating_rows(*, ranges: tuple[Message, ...]) -> Text:
    return t"In most rows without overlap, {ranges: and }."


@template
def covariate_is_missing(*, name: str) -> Text:
    return t"{quote_value(name)} is missing"


@template
def covariate_in_levels(*, name: str, levels: tuple[str, ...], count: int) -> Text:
    return t"{quote_value(name)} is {_format_truncated_list(levels, count, 'or')}"


@template
def covariate_in_range(*, name: str, low: str | None, high: str | None) -> Text:
    if low is None:
        return t"{quote_value(name)} is at most {high}"
    if high is None:
        return t"{quote_value(name)} is at least {low}"
    return t"{quote_value(name)} is {low if low == high else f'between {low} and {high}'}"
