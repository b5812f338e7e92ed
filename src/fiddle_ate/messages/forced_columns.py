"""Messages about the option `always_adjust`."""

from fiddle_ate.messages.core import Message, Option, Text, template
from fiddle_ate.messages.formatting import format_count, quote_value


@template
def always_adjust_names_role_column(*, column: str, role: str) -> Text:
    return (
        t"{quote_value(column)} is the {role}, so it cannot be a covariate. Remove it from "
        t"{Option('always_adjust')}."
    )


@template
def always_adjust_names_excluded_column(*, column: str) -> Text:
    return (
        t"{quote_value(column)} is in both {Option('always_adjust')} and {Option('exclude')}. Remove it from "
        t"one of them."
    )


@template
def always_adjust_matches_no_covariate(*, pattern: str) -> Text:
    return (
        t"The pattern {quote_value(pattern)} in {Option('always_adjust')} matches only columns that are not "
        t"covariates. Add it to {Option('covariates')}."
    )


@template
def always_adjust_has_too_many_columns(*, column_count: int, row_count: int, limit: int) -> Text:
    return (
        t"{Option('always_adjust')} selects {format_count(column_count, 'column')}, counting dummies and "
        t"missing-value indicators, but the limit for {format_count(row_count, 'row')} is {limit:,}. Name "
        t"fewer; the other covariates are still adjusted for where the data select them."
    )


@template
def named_covariates_not_forced(*, columns: Message, limit: int) -> Text:
    return (
        t"By default, this sample allows {format_count(limit, 'column')} in every model, so selection "
        t"applied to {columns}. Set {Option('always_adjust')} to override this."
    )
