"""Messages about the parameters of a diversified projection."""

from fiddle_ate.messages.core import Option, Text, template


@template
def invalid_factor_count(*, value: str) -> Text:
    return t"{Option('n_factors')} is {value}. Give 'auto' or an integer of at least 0."


@template
def projection_weights_shape_mismatch(*, row_count: int, column_count: int) -> Text:
    return (
        t"{Option('weights')} has {row_count} rows and X has {column_count} columns. "
        t"Give a row for each column of X and a column for each factor."
    )
