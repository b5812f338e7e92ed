"""Messages about the columns that have a role: their names, their alignment and their values."""

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_count, quote_value

_POSITIONAL_ADVICE = "pass `.to_numpy()` if the rows are already in the order of the data."


@template
def column_of_option(*, option: str) -> Text:
    return t"{Option(option)} column"


@template
def outcome_of_event_option() -> Text:
    return t"{Option('event')} outcome"


@template
def invalid_role_argument(*, role: str, value: str) -> Text:
    return t"{Option(role)} is {quote_value(value)}. Give the name of a column, or one value for each row."


@template
def role_not_declared(*, role: str) -> Text:
    return t"This study design does not use {Option(role)}. Omit it."


@template
def role_not_given(*, role: str) -> Text:
    return t"There is no {role}. Give the name of its column, or one value for each row."


@template
def role_has_several_columns(*, role: str, columns: Message) -> Text:
    return t"{Option(role)} has several columns, {columns}. Give one."


@template
def column_has_two_roles(*, column: str, first_role: str, second_role: str) -> Text:
    return (
        t"{quote_value(column)} is named twice, as {first_role} and as {second_role}. Give each role a "
        t"separate column."
    )


@template
def covariates_not_named() -> Text:
    return (
        t"Name the {Option('covariates')}: the columns that were measured before treatment. '*' means every "
        t"column that has no other role, and {Option('exclude')} removes columns from that selection."
    )


@template
def role_column_named_as_covariate(*, column: str, role: str) -> Text:
    return t"{quote_value(column)} is both the {role} and a covariate. Remove it from {Option('covariates')}."


@template
def no_covariate_remains() -> Text:
    return (
        t"No column is left as a covariate. Name at least one that was measured before treatment under "
        t"{Option('covariates')}."
    )


@template
def keep_values_shadow_covariate(*, column: str) -> Text:
    return t"{Option('keep')} has values named {quote_value(column)}, as a covariate is. Rename them."


@template
def per_row_length_mismatch(*, parameter: str, value_count: int, row_count: int) -> Text:
    return (
        t"{Option(parameter)} has {format_count(value_count, 'value')} and the data have "
        t"{format_count(row_count, 'row')}. Give one value for each row."
    )


@template
def series_index_unsorted(*, parameter: str) -> Text:
    return (
        t"{Option(parameter)} is a Series with an unsorted index, and the data have no index to match it "
        t"by. Pass the data as a pandas table, or {_POSITIONAL_ADVICE}"
    )


@template
def data_index_not_saved(*, parameter: str) -> Text:
    return (
        t"{Option(parameter)} is a Series, and this study was saved without the index to match it by. Name "
        t"a column, or {_POSITIONAL_ADVICE}"
    )


def _describe_index_mismatch(parameter: str, problem: Text) -> Text:
    return (
        t"The index of {Option(parameter)} differs from that of the data, and {problem}, so their rows "
        t"cannot be matched. Give them one index, or {_POSITIONAL_ADVICE}"
    )


@template
def series_index_level_count_differs(*, parameter: str) -> Text:
    return _describe_index_mismatch(parameter, "has another number of levels")


@template
def series_index_not_unique(*, parameter: str) -> Text:
    return _describe_index_mismatch(parameter, "has repeated labels")


@template
def data_index_not_unique(*, parameter: str) -> Text:
    return _describe_index_mismatch(parameter, "that of the data has repeated labels")


@template
def series_index_lacks_labels(*, parameter: str, labels: Message) -> Text:
    return _describe_index_mismatch(parameter, t"lacks {labels}")


@template
def row_with_missing_role(*, column: str) -> Text:
    return t"no value of {quote_value(column)}"


@template
def row_of_totals() -> Text:
    return "a row of totals"


@template
def row_with_zero_weight(*, column: str) -> Text:
    return t"{quote_value(column)} is zero"


@template
def spellings_merged(*, column: str, spellings: Message, level: str) -> Text:
    return t"In {quote_value(column)}, {spellings} were read as one level, {quote_value(level)}."


@template
def data_without_rows(*, minimum: int) -> Text:
    return t"The data have no rows. Each arm needs at least {minimum}."


@template
def cluster_always_missing(*, column: str) -> Text:
    return t"The cluster {quote_value(column)} is missing in every row. Name another column."


@template
def too_many_arms(*, column: str, value_count: int, maximum: int) -> Text:
    return (
        t"The treatment {quote_value(column)} has {value_count:,} different values, and at most {maximum} "
        t"arms are possible. If it is a dose, group it into a few levels."
    )


@template
def role_has_too_many_levels(*, role: str, column: str, value_count: int, maximum: int) -> Text:
    return (
        t"The {role} {quote_value(column)} has {value_count:,} different values, and at most {maximum} "
        t"levels are possible. Group it into a few levels."
    )


def _describe_single_level(level: str | None) -> str:
    return "no values" if level is None else f"only one level, {quote_value(level)}"


@template
def too_few_arms(*, column: str, level: str | None) -> Text:
    return (
        t"The treatment {quote_value(column)} has {_describe_single_level(level)}. An effect needs rows in "
        t"two arms or more."
    )


@template
def role_has_too_few_levels(*, role: str, column: str, level: str | None) -> Text:
    return (
        t"The {role} {quote_value(column)} has {_describe_single_level(level)}. It needs two levels or more."
    )


@template
def control_not_identified(*, column: str, levels: Message, control: str | None) -> Text:
    problem = "" if control is None else f", but not {quote_value(control)}"
    return (
        t"The treatment {quote_value(column)} has the levels {levels}{problem}. Set {Option('control')} to "
        t"the one that the others are compared with."
    )


@template
def control_for_numeric_treatment(*, column: str) -> Text:
    return t"The treatment {quote_value(column)} is numeric and has no arms. Omit {Option('control')}."


@template
def duplicate_outcome_names(*, columns: Message) -> Text:
    return t"The outcomes {columns} need different names."


@template
def event_without_binary_outcome(*, columns: Message) -> Text:
    return (
        t"{Option('event')} is for an outcome with two levels, and {columns} has more. Omit "
        t"{Option('event')}, or recode the outcome."
    )


@template
def constant_outcome(*, column: str, level: str | None) -> Text:
    problem = "has no values" if level is None else f"is {quote_value(level)} in every row"
    return t"The outcome {quote_value(column)} {problem}. An effect needs an outcome that varies."


@template
def outcome_has_several_labels(*, column: str, levels: Message) -> Text:
    return (
        t"The outcome {quote_value(column)} has the levels {levels}. It must be a number or have two levels. "
        t"Recode it, or list the levels that stand for a missing value under {Option('missing')}."
    )


@template
def event_not_identified(*, column: str, levels: Message, events: Message | None) -> Text:
    problem = t", and {Option('event')} is {events}" if events else t""
    return (
        t"The outcome {quote_value(column)} has the levels {levels}{problem}. Set {Option('event')} to the "
        t"one whose risk is to be estimated."
    )


@template
def numeric_role_constant(*, role: str, column: str) -> Text:
    return t"The {role} {quote_value(column)} does not vary beyond rounding. An effect needs one that does."


@template
def value_not_finite(*, column: str, value: float, location: str, maximum: float) -> Text:
    return (
        t"Column {quote_value(column)} has the value {value:g} in {location}. Numbers must be finite and "
        t"within {maximum:g}. Correct it, or list it under {Option('missing')} to read it as a missing value."
    )


@template
def invalid_sampling_weight(*, column: str, value: float | None, location: str) -> Text:
    description = "missing" if value is None else f"{value:g}"
    return (
        t"The weight {quote_value(column)} is {description} in {location}. Give every row a positive weight, "
        t"or 0 to exclude it."
    )


@template
def sampling_weights_all_zero(*, column: str) -> Text:
    return t"The weight {quote_value(column)} is 0 in every row. Give positive weights."


def _describe_unit_count(count: int, unit: str, outcome: str | None) -> str:
    return format_count(count, unit) + ("" if outcome is None else f" with a value of {quote_value(outcome)}")


@template
def arm_too_small_to_cross_fit(
    *, arm: str, column: str, count: int, unit: str, outcome: str | None, minimum: int, arms: Message
) -> Text:
    return (
        t"Arm {quote_value(arm)} of {quote_value(column)} has {_describe_unit_count(count, unit, outcome)}, "
        t"and cross-fitting needs at least {minimum} in each of {arms}. Correct a mistyped label, add data, "
        t"merge the arm with another, or exclude its rows."
    )


@template
def sample_too_small_to_cross_fit(*, count: int, unit: str, outcome: str | None, minimum: int) -> Text:
    return (
        t"The data have {_describe_unit_count(count, unit, outcome)}, and cross-fitting needs at least "
        t"{minimum}. Add data."
    )
