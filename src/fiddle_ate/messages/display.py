"""Messages about tables and plots."""

from fiddle_ate.messages.core import Option, Text, template


@template
def no_factors_to_plot() -> Text:
    return "There is nothing to plot: the covariates have no common factors."


@template
def no_records_to_plot() -> Text:
    return "There is nothing to plot: this result has no records."


@template
def unknown_plot_selection(*, parameter: str, value: str, choices: tuple[str, ...]) -> Text:
    return t"{Option(parameter)} is {value}. Choose from {', '.join(map(repr, choices))}."
