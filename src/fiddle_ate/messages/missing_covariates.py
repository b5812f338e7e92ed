"""The descriptions and findings of the methods for missing covariate values."""

from collections.abc import Iterable

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_count

MAX_LISTED_COVARIATES = 5
_INDICATOR_OPTION = Option("missing_covariates", "indicator")
_INDICATOR_ASSUMPTION = "treatment depended on a value only where it was recorded"


@template
def missing_counts(*, names: tuple[str, ...], counts: tuple[int, ...], omitted_count: int) -> Text:
    items = [f"{name} ({format_count(count, 'row')})" for name, count in zip(names, counts, strict=True)]
    items += [f"{omitted_count:,} more"] * bool(omitted_count)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def abbreviate_missing_counts(counts: Iterable[tuple[str, int]]) -> Message:
    """Return a list of (covariate, missing count) whose values, like its text, include only the first few."""
    items = list(counts)
    names, listed_counts = zip(*items[:MAX_LISTED_COVARIATES], strict=True)
    return missing_counts(names=names, counts=listed_counts, omitted_count=len(items) - len(names))


@template
def covariates_use_indicators(*, covariates: Message) -> Text:
    return (
        t"Missing values in {covariates} were marked by indicators, and numbers imputed. This assumes that "
        t"{_INDICATOR_ASSUMPTION}."
    )


@template
def unsupported_rows(*, other_covariates: Message | None) -> Text:
    return t"those rows and in {other_covariates}" if other_covariates else "those rows"


@template
def complete_cases_weighted(
    *, covariates: Message, incomplete_count: int, unsupported_count: int, other_covariates: Message | None
) -> Text:
    unsupported = (
        f" Another {format_count(unsupported_count, 'row')} had too few complete counterparts."
        if unsupported_count
        else ""
    )
    subject = unsupported_rows(other_covariates=other_covariates) if unsupported_count else other_covariates
    indicators = t" {covariates_use_indicators(covariates=subject)}" if subject else ""
    return (
        t"Because missing values in {covariates} could leave confounding, the effect in "
        t"{format_count(incomplete_count, 'incomplete row')} was estimated from the complete rows, weighted "
        t"by the inverse probability of being complete. This assumes that missingness depends on neither the "
        t"outcome nor the effect, given the treatment and the other covariates.{unsupported}{indicators}"
    )


@template
def many_incomplete_rows(*, covariates: Message, share: float) -> Text:
    return (
        t"Confounders are missing in {share:.0%} of the rows: {covariates}. The complete rows represent "
        t"them, which holds only if missingness depends on neither the outcome nor the effect, given the "
        t"treatment and the other covariates."
    )


@template
def missingness_predicts_outcome(*, covariates: Message, outcome: str) -> Text:
    return (
        t"Rows with missing values in {covariates} differ in {outcome} from complete rows with the same "
        t"treatment and other covariates. The estimate is biased if the outcome caused the missingness, or "
        t"if the effect differs in those rows. Compare it with {_INDICATOR_OPTION}."
    )


@template
def effect_differs_in_incomplete_rows(*, covariates: Message, is_weighted: bool) -> Text:
    consequence = (
        t"The complete rows represent them nonetheless, because another contrast needs it. Compare the "
        t"estimates with {_INDICATOR_OPTION}."
        if is_weighted
        else t"The complete rows cannot represent them, so the indicator method was used. It is biased "
        t"unless {_INDICATOR_ASSUMPTION}."
    )
    return (
        t"An effect differs in the rows with missing values in {covariates}, by more than confounding "
        t"explains. {consequence}"
    )


@template
def indicators_may_leave_confounding(*, covariates: Message, bias: float) -> Text:
    return (
        t"Confounders are missing where too few comparable rows are complete: {covariates}. The indicator "
        t"method was used there. Unless {_INDICATOR_ASSUMPTION}, that leaves a bias of about {bias:.1f} "
        t"standard errors, which the interval does not include."
    )


@template
def arm_has_few_complete_rows() -> Text:
    return "has too few complete rows, so its missing covariates rely on the indicator method"
