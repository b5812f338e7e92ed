"""Messages about effects, sensitivity analyses and heterogeneity."""

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_list, quote_value


@template
def target_population(*, base: Message, retained_share: float | None) -> Text:
    if retained_share is None:
        return t"{base}"
    return t"{base}, trimmed to the {retained_share:.1%} with the best overlap"


@template
def estimate_note(*, sentences: tuple[Message, ...]) -> Text:
    return t"{sentences: }"


@template
def arm_note(*, arm: Message, outcome: str, clauses: tuple[Message, ...]) -> Text:
    return t"With {arm}, {outcome} {clauses:, and }."


@template
def small_count_clause(*, are_events_rare: bool) -> Text:
    return t"has few {'events' if are_events_rare else 'non-events'}, which its interval allows for"


@template
def odds_ratio_of_numeric_outcome(*, outcome: str, subsetting: Message) -> Text:
    return (
        t"An odds ratio needs an outcome with two levels, and {outcome!r} has more. Use "
        t"{Option('scale', 'ratio')} or {Option('scale', 'difference')}.{subsetting}"
    )


@template
def ratio_undefined(
    *,
    outcome: str,
    is_binary: bool,
    mean: float,
    arm: Message,
    location: Message,
    scale: str,
    subsetting: Message,
) -> Text:
    cause = f"has a mean of {mean:.3g}, which is not clearly above zero,"
    if is_binary:
        cause = "is an event in every row" if round(mean) else "has no events"
    return (
        t"{outcome!r} {cause} with {arm}{location}, so there is no {scale.replace('_', ' ')}. Use "
        t"{Option('scale', 'difference')}.{subsetting}"
    )


@template
def outcome_predicted_exactly(*, outcome: str, location: Message) -> Text:
    return (
        t"The models predict {outcome!r} without any error{location}, so there is no interval. Check whether "
        t"it is computed from the treatment and the covariates."
    )


@template
def benchmark_needs_data() -> Text:
    return t"Benchmarks refit the models. Pass the original data as {Option('data')}."


@template
def benchmark_needs_same_learner(*, learner: str) -> Text:
    return (
        t"This fit was made with {learner}, and a benchmark must use the same. Pass that as "
        t"{Option('learner')}."
    )


@template
def benchmark_covariate_advice() -> Text:
    return "Name a covariate that the models use."


@template
def benchmark_mixes_factors_and_columns(*, name: str) -> Text:
    return (
        t"The benchmark {quote_value(name)} mixes factors with columns, and omitting columns changes the "
        t"factors. Give them as separate benchmarks."
    )


@template
def benchmark_factor_unsupported(*, name: str, learner: str) -> Text:
    return (
        t"The benchmark {quote_value(name)} is a factor, which {Option('learner', learner)} cannot omit. "
        t"Name columns instead."
    )


@template
def benchmark_without_covariates(*, name: str) -> Text:
    return t"The benchmark {quote_value(name)} holds no covariate that the models use. Name another."


@template
def benchmark_omits_all_covariates(*, name: str) -> Text:
    return t"The benchmark {quote_value(name)} would leave no covariate at all. Name fewer."


@template
def keep_covariate_advice() -> Text:
    return t"To analyze it, name it under {Option('keep')} when fitting."


@template
def covariates_not_retained(*, names: tuple[str, ...]) -> Text:
    return (
        t"The fit did not keep {format_list(names)}. Pass the original data as {Option('data')}, or name "
        t"such columns under {Option('keep')} when fitting."
    )


@template
def heterogeneity_needs_cross_fitting(*, learner: str) -> Text:
    return (
        t"Heterogeneity is tested on held-out rows, and {Option('learner', learner)} has none. Fit again "
        t"with another learner."
    )


@template
def arm_too_small_for_heterogeneity(*, contrast: str) -> Text:
    return (
        t"In {contrast}, one arm is too small to learn effects from some rows and test them on others. Only "
        t"the average effect can be given."
    )


@template
def constant_predicted_effect(*, outcome: str, contrast: str) -> Text:
    return t"For {outcome}, {contrast}, the learner predicts a constant effect, so the groups do not differ."


@template
def quantile_groups_omitted(*, outcome: str, contrast: str, count: int) -> Text:
    return t"For {outcome}, {contrast}, {count} of the groups have too few rows of one arm and are omitted."


@template
def too_many_projection_terms(*, count: int, max_count: int) -> Text:
    return t"The projection would have {count:,} terms. Choose at most {max_count}."


@template
def collinear_projection_term(*, term: str) -> Text:
    return t"{term!r} is determined by the terms before it, so its slope is not identified. Omit one of them."


@template
def constant_projection_covariate(*, name: str) -> Text:
    return t"{name!r} does not vary in the analyzed rows, so the effect cannot vary with it."


@template
def rare_projection_level(
    *, contrast: str, term: str, count: int, min_count: int, is_clustered: bool
) -> Text:
    return (
        t"In {contrast}, one arm has only {count} {'clusters' if is_clustered else 'rows'} with {term}, "
        t"where an effect needs {min_count}. Merge rare levels, or omit that covariate from the projection."
    )


@template
def ambiguous_curve_covariate(*, value: str, count: int) -> Text:
    return t"{value} names {count} columns. A curve needs exactly one."


@template
def discrete_curve_covariate(*, name: str) -> Text:
    return (
        t"{name!r} is not a numeric column with three or more values, so it has no curve. Estimate effects "
        t"with {Option('by', name)}."
    )


@template
def too_few_values_for_curve(*, contrast: str, name: str) -> Text:
    return (
        t"In {contrast}, the arms have too few values of {name!r} in common for this curve. Try a smaller "
        t"{Option('df')}, or estimate effects with {Option('by', name)}."
    )
