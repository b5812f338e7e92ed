"""Labels and summary sentences for estimates."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import cast

from fiddle_ate.analyses.records import Effect, EstimateRecord
from fiddle_ate.messages.core import Message
from fiddle_ate.reporting.number_format import format_estimate, format_level, format_lower_limit

type NumberStyler = Callable[[str], str]

ESTIMAND_NAMES = {
    "ate": "average treatment effect (ATE)",
    "att": "average effect on the treated (ATT)",
    "atc": "average effect on the controls (ATC)",
    "overlap": "overlap-weighted average effect",
}
GENERAL_POPULATIONS = {
    "ate": "everyone",
    "att": "those in each treated arm",
    "atc": "those in each reference arm",
    "overlap": "those who could have had any of the arms (overlap weights)",
}
MAX_ARM_CODE_LENGTH = 2  # a label this short is taken for a code


def join_words(words: Iterable[str], conjunction: str = "and", max_items: int = 12) -> str:
    """Join unquoted `words` as in "a, b and c". In a list that is too long, a count replaces the tail."""
    items = list(words)
    if len(items) > max_items:
        items[max_items - 1 :] = [f"{len(items) - max_items + 1:,} more"]
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def capitalize_first(text: str) -> str:
    """Capitalize the first character. Unlike `str.capitalize`, keep the case of the others."""
    return text[:1].upper() + text[1:]


def format_estimand_name(estimand: str) -> str:
    """Return the short name of `estimand`, such as "ATT"."""
    return "overlap-weighted effect" if estimand == "overlap" else estimand.upper()


def format_arm_name(label: str) -> str:
    """Prefix "arm" to a label, such as 1 or No, that is meaningless without context."""
    is_code = len(label) <= MAX_ARM_CODE_LENGTH or label.lower() in ("yes", "true", "false")
    return f"arm {label}" if is_code else label


def format_model_name(target: str, role: str) -> str:
    """Name a nuisance model by its target column and that column's role."""
    return target if target == role else f"{target} ({role})"


def describe_population(estimates: Sequence[EstimateRecord]) -> str:
    """Describe the target population. With several arms, the ATT and the ATC have one per contrast."""
    first = estimates[0]
    if all(estimate.population == first.population for estimate in estimates):
        return first.population
    if first.estimand in ("att", "atc"):
        description = GENERAL_POPULATIONS[first.estimand]
    else:
        description = _describe_untrimmed_population(first)
    is_trimmed = any(estimate.n_trimmed for estimate in estimates)
    return f"{description}, after trimming" if is_trimmed else description


def _describe_untrimmed_population(estimate: EstimateRecord) -> str:
    return str(cast(Message, estimate.population).values["base"])


def get_measure_name(effect: Effect) -> str:
    """Return the name of the effect measure, such as "risk ratio"."""
    if effect.scale == "odds_ratio":
        return "odds ratio"
    if effect.event is not None:
        return f"risk {effect.scale}"
    return "ratio of means" if effect.scale == "ratio" else "difference in means"


def format_outcome_name(estimate: EstimateRecord) -> str:
    """Name the outcome, with its event level if it is binary."""
    return estimate.outcome if estimate.event is None else f"{estimate.outcome} = {estimate.event}"


def format_interval_name(estimate: EstimateRecord) -> str:
    """Name the confidence interval, as in "95% joint CI"."""
    is_one_sided = getattr(estimate, "alternative", "two-sided") != "two-sided"
    return f"{format_level(estimate.level)} {'one-sided ' * is_one_sided}{'joint ' * estimate.joint}CI"


def get_null_value(effect: Effect) -> float:
    """Return the value that means no effect on the scale of `effect`."""
    return 0.0 if effect.scale == "difference" else 1.0


def build_effect_sentences(
    effects: Sequence[Effect], treatment: str, style_number: NumberStyler = str
) -> list[str]:
    """Summarize the effects in one sentence per outcome.

    Parameters
    ----------
    effects
        Records in which those of each outcome are consecutive.
    treatment
        The name of the treatment column.
    style_number
        Applied to each formatted number.
    """
    return [
        _build_effect_sentence(list(outcome_effects), treatment, style_number)
        for _, outcome_effects in groupby(effects, attrgetter("outcome"))
    ]


def _build_effect_sentence(effects: list[Effect], treatment: str, style_number: NumberStyler) -> str:
    first = effects[0]
    format_effect = partial(_format_effect, style_number=style_number, include_label=len(effects) > 1)
    statistic = "mean" if first.event is None else "odds" if first.scale == "odds_ratio" else "risk"
    target = f"the {statistic} of {format_outcome_name(first)}"
    is_difference = first.scale == "difference"
    verb = "changes" if is_difference else "multiplies"
    population = f"{'on average over' if is_difference else 'among'} {describe_population(effects)}"
    if len(effects) == 1:
        group = f" with {first.by} = {first.group}" if first.by else ""
        return (
            f"Compared with {treatment} = {first.reference}, {treatment} = {first.arm} {verb} {target} "
            f"by an estimated {format_effect(first)}, {population}{group}."
        )
    smallest, *_, largest = sorted(effects, key=attrgetter("estimate"))
    significant_count = sum(
        not effect.conf_low <= get_null_value(effect) <= effect.conf_high for effect in effects
    )
    quantifier = {0: "none", len(effects): "each"}.get(significant_count, significant_count)
    is_singular = significant_count in (0, 1, len(effects))
    return (
        f"{capitalize_first(population)}, {treatment} {verb} {target} by estimates that run from "
        f"{format_effect(smallest)} to {format_effect(largest)}; {quantifier} of the {len(effects)} "
        f"intervals {'excludes' if is_singular else 'exclude'} {get_null_value(first):.0f}."
    )


def _format_effect(effect: Effect, style_number: NumberStyler, include_label: bool) -> str:
    is_difference = effect.scale == "difference"
    is_risk_difference = is_difference and effect.event is not None
    multiplier = 100 if is_risk_difference else 1
    unit = " percentage points" if is_risk_difference else ""
    std_error = multiplier * effect.std_error
    value = style_number(format_estimate(multiplier * effect.estimate, std_error))
    low = style_number(format_lower_limit(multiplier * effect.conf_low, std_error, not is_difference))
    high = style_number(format_estimate(multiplier * effect.conf_high, std_error))
    one_sided_intervals = {"greater": f"{low} or more", "less": f"{high} or less"}
    interval = one_sided_intervals.get(effect.alternative, f"{low} to {high}")
    sign = "+" if is_difference and effect.estimate > 0 else ""
    group = f", {effect.by} = {effect.group}" if effect.by else ""
    label = f"{effect.contrast}{group}; " if include_label else ""
    return f"{sign}{value}{unit} ({label}{format_interval_name(effect)} {interval})"
