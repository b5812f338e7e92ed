"""Messages about the value of an option."""

import math
from collections.abc import Sequence

from fiddle_ate.messages.core import Option, Text, template


@template
def invalid_integer(*, parameter: str, value: str, minimum: int, maximum: float) -> Text:
    limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    return t"{Option(parameter)} is {value}. Give an integer {limits}."


@template
def number_out_of_range(*, parameter: str, value: str, minimum: float, maximum: float, closed: str) -> Text:
    if (minimum, maximum) == (-math.inf, math.inf):
        return t"{Option(parameter)} is {value}. Give a finite number."
    lower = "at least" if closed in ("both", "left") else "above"
    upper = "at most" if closed in ("both", "right") else "below"
    return t"{Option(parameter)} is {value}. Give a number {lower} {minimum:g} and {upper} {maximum:g}."


@template
def invalid_choice(*, parameter: str, value: str, choices: Sequence[str]) -> Text:
    return t"{Option(parameter)} is {value}. Choose one of {', '.join(map(repr, choices))}."


@template
def level_is_percentage(*, value: float) -> Text:
    return (
        t"{Option('level')} is {value:g}. Give a number between 0 and 1: for {value:g}%, that is "
        t"{value / 100:g}."
    )


@template
def invalid_trim(*, value: str) -> Text:
    return t"{Option('trim')} is {value}. Give 'auto', or the smallest propensity score to keep, below 0.5."


@template
def groups_without_by() -> Text:
    return t"{Option('groups')} selects levels of {Option('by')}, which was not given. Name that column."


@template
def invalid_separator(*, value: str) -> Text:
    return t"{Option('separator')} is {value}. Give one character, such as ',' or ';', or 'tab'."


@template
def unknown_encoding(*, value: str) -> Text:
    return t"{Option('encoding')} is {value}. Give the name of an encoding, such as 'utf-8' or 'cp1250'."


@template
def invalid_number_or_auto(*, parameter: str, value: str) -> Text:
    return t"{Option(parameter)} is {value}. Give a number, or auto."
