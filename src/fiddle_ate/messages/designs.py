"""The populations, assumptions and notes of the study designs."""

from fiddle_ate.messages.core import Text, template
from fiddle_ate.messages.formatting import format_list, quote_value


@template
def unknown_design(*, name: str, known: tuple[str, ...]) -> Text:
    return t"This version has no design {quote_value(name)}, only {format_list(known)}. Upgrade fiddle-ate."


@template
def whole_population() -> Text:
    return "everyone"


@template
def arm_population(*, treatment: str, arm: str) -> Text:
    return t"those with {treatment} = {arm}"


@template
def overlap_population(*, arms: tuple[str, ...]) -> Text:
    return t"those who could have had {arms[:-1]:, } or {arms[-1]} (overlap weights)"


@template
def assumes_unconfoundedness() -> Text:
    return "the covariates were measured before treatment and include every confounder"


@template
def assumes_positivity() -> Text:
    return "every row of the target population could have been in each arm (positivity)"


@template
def assumes_no_interference() -> Text:
    return "independent units do not affect each other"


@template
def constant_outcome_in_arm(*, value: float, row_count: int) -> Text:
    return t"is {value:g} in all {row_count:,} rows, so its standard error allows for unobserved values"


@template
def risk_was_targeted() -> Text:
    return "had its risk kept between 0 and 1 by a targeting step"


@template
def generic_estimator() -> Text:
    return "a Neyman-orthogonal score ${dml}"


@template
def aipw_estimator() -> Text:
    return "augmented inverse probability weighting ${aipw} within the FIDDLE framework ${fiddle}"
