"""The findings of the diagnostic checks."""

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_list, quote_value


@template
def contrast_qualifier(*, outcome: str, contrast: str) -> Text:
    return t" ({outcome}, {contrast})"


@template
def overlap_advice(*, is_overlap_weighted: bool) -> Text:
    if is_overlap_weighted:
        return "Check for covariates that were recorded after treatment."
    return "The overlap-weighted effect needs less overlap."


@template
def explained_target(*, role: str, target: str, covariates: tuple[str, ...], r2_score: float) -> Text:
    return (
        t"{r2_score:.1%} of the variance of the {role} {quote_value(target)} is explained by "
        t"{format_list(covariates)}"
    )


@template
def possible_leakage(*, clauses: tuple[Message, ...]) -> Text:
    return (
        t"{clauses:; }. A covariate that was recorded after treatment, or derived from the treatment or the "
        t"outcome, biases the estimate. Remove any such column with {Option('exclude')}."
    )


@template
def possible_missing_code_in_outcome(*, clauses: tuple[str, ...]) -> Text:
    return (
        t"{clauses:; }. That was taken as a measurement; if it is a code for a missing value, list it under "
        t"{Option('missing')}."
    )


@template
def limited_overlap(
    *, share: float, contrast: Message | None, cause: Message | None, advice: Message
) -> Text:
    sentences = [cause, advice] if cause else [advice]
    return (
        t"About {share:.0%} of the target population has no counterpart in the other arm{contrast or ''}. "
        t"Their effect comes from the outcome model alone, and the interval "
        t"does not account for that model's bias. "
        t"{sentences: }"
    )


@template
def residual_imbalance(*, covariates: tuple[str, ...], differences: tuple[float, ...], count: int) -> Text:
    items = [f"{name} ({difference:.2f})" for name, difference in zip(covariates, differences, strict=True)]
    remainder = f" and {count - len(items):,} more" if count > len(items) else ""
    return (
        t"After weighting, the arms still differ significantly in {items:, }{remainder}, in standard "
        t"deviations. The estimate relies on the outcome model to adjust for that. See the balance table."
    )


@template
def few_observed_outcomes(*, row_count: int, arm: Message) -> Text:
    return t"Only {row_count} rows with {arm} have an outcome, so the interval is approximate."


@template
def small_effective_sample_size(
    *, row_count: int, arm: Message, effective_size: float, advice: Message
) -> Text:
    return (
        t"The {row_count:,} rows with {arm} have an effective sample size of only {effective_size:.0f}, so "
        t"the interval is approximate. {advice}"
    )


@template
def influential_row(*, shift: float, contrast: Message | None) -> Text:
    return (
        t"A single row moves the estimate by {shift:.1f} standard errors{contrast or ''}. Check it for a "
        t"data error; the overlap diagnostics list the most influential rows."
    )


@template
def poor_outcome_model(*, outcome: str, treatment: str, arm: str) -> Text:
    return (
        t"The model of {outcome} predicts worse than a constant for rows with {treatment} = {arm}, so the "
        t"estimate relies on the weights alone. Look for extreme values, or try another learner."
    )


@template
def large_split_variance(*, contrast: Message | None) -> Text:
    return (
        t"The random split into folds moves the estimate almost as much as sampling does, or more"
        t"{contrast or ''}. The interval includes this; more {Option('repeats')} would narrow it."
    )


@template
def treatment_assigned_by_level(*, covariates: tuple[str, ...]) -> Text:
    return (
        t"Rows with the same {format_list(covariates)} have the same treatment and correlated outcomes, so "
        t"the interval is too narrow. If treatment was assigned to such groups, name them as "
        t"{Option('cluster')}."
    )


@template
def few_clusters_in_arm(*, count: int, arm: Message) -> Text:
    return (
        t"Only {count} clusters have {arm}. A standard error from so few is imprecise, whatever their size."
    )


@template
def few_events_in_arm(*, outcome: str, is_event: bool, count: int, arm: Message) -> Text:
    return (
        t"The event of {outcome} is {'present' if is_event else 'absent'} in {count} of the rows with {arm}. "
        t"With so few the interval is approximate, especially for a ratio."
    )


@template
def many_missing_outcomes(*, outcome: str, share: float, arm: Message) -> Text:
    return (
        t"The outcome {outcome} is missing for {share:.0%} of the rows with {arm}. The correction holds only "
        t"if it is missing at random, given the treatment and the covariates."
    )


@template
def large_remainder(*, contrast: Message | None, shift: float, widening: float) -> Text:
    return (
        t"The rows are too few for the nuisance models to learn all the confounding by these covariates. The "
        t"correction for what they missed moved the difference in means{contrast or ''} by {shift:+.3g}, and "
        t"its uncertainty makes the interval {widening:.1f} times as wide. If a known score or rule decided "
        t"the treatment, add it as a covariate."
    )
