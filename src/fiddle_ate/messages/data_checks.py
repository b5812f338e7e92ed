"""Messages of the checks that precede training: leakage, missing-value codes, repeated rows, outliers."""

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_count, quote_value


@template
def target_determined_by_covariates(
    *, role: str, target: str, columns: Message, by_missingness: bool
) -> Text:
    pattern = "the missing values in " if by_missingness else ""
    return t"The {role} {quote_value(target)} is determined by {pattern}{columns}."


@template
def target_leakage(*, leaks: tuple[Message, ...], columns: Message, suggest_cluster: bool) -> Text:
    cluster_advice = t" If the treatment was assigned to whole groups, name their id as {Option('cluster')}."
    advice = cluster_advice if suggest_cluster else ""
    return (
        t"{leaks: } A covariate that copies, recodes or is sorted by the treatment or the outcome leaves "
        t"nothing to compare. Exclude {columns} with {Option('exclude')}.{advice}"
    )


@template
def target_derived_from_covariates(*, role: str, target: str, columns: Message) -> Text:
    return (
        t"The {role} {quote_value(target)} can be computed exactly from {columns}, which leaves nothing to "
        t"compare. Exclude with {Option('exclude')} whichever of them was not measured before treatment."
    )


@template
def isolated_extreme_values(*, column: str, values: tuple[str, ...], row_count: int) -> Text:
    return (
        t"{quote_value(column)} is {values: or } in {format_count(row_count, 'row')}, far from its other "
        t"values"
    )


@template
def labeled_nonresponse_code(*, column: str, code: float, label: str) -> Text:
    return t"{quote_value(column)} has the code {code:g}, labeled {quote_value(label)}"


@template
def undeclared_missing_codes(*, descriptions: tuple[Message, ...], omitted_count: int) -> Text:
    omitted = f", and {format_count(omitted_count, 'more column')} likewise" if omitted_count else ""
    return (
        t"Column {descriptions:; }{omitted}. If such a value is a code for a missing value, list it under "
        t"{Option('missing')}. If it is real, list the column under {Option('measured')} or, for a "
        t"covariate whose numbers are labels, under {Option('categorical')}."
    )


@template
def outliers_winsorized(*, columns: Message, value_count: int) -> Text:
    return (
        t"In {columns}, {format_count(value_count, 'value')} far beyond all others entered the models "
        t"winsorized. Check for data errors."
    )


def _describe_dependent_rows(repeat_count: int, row_count: int, predicate: str) -> Text:
    return (
        t"{repeat_count:,} of the {row_count:,} rows {predicate}, far more than expected at random, so the "
        t"rows are not independent. If they are visits, imputations or members of one unit, name its id as "
        t"{Option('cluster')}. If they are accidental duplicates, remove them. If they are independent "
        t"after all, give the row number as {Option('cluster')}."
    )


@template
def rows_repeat_in_covariates(*, repeat_count: int, row_count: int) -> Text:
    predicate = "are identical to another in the covariates and the treatment"
    return _describe_dependent_rows(repeat_count, row_count, predicate)


@template
def rows_duplicated(*, repeat_count: int, row_count: int) -> Text:
    predicate = "are duplicates, identical to another in every column used"
    return _describe_dependent_rows(repeat_count, row_count, predicate)


@template
def rows_repeat_in_column_pair(*, repeat_count: int, row_count: int, first: str, second: str) -> Text:
    predicate = f"are identical to another in {quote_value(first)}, {quote_value(second)} and the treatment"
    return _describe_dependent_rows(repeat_count, row_count, predicate)
