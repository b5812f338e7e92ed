"""Resolve the argument `by` to column names and encoded variables, so that no analysis handles a frame."""

from typing import Any

from fiddle_ate.data.sample import Sample, Variable
lazy from fiddle_ate.data.alignment import align_rows
lazy from fiddle_ate.data.roles import RoleArgument, parse_role_argument
lazy from fiddle_ate.data.variables import parse_variable
lazy from fiddle_ate.io.parsing.columns import mask_missing_codes, resolve_missing_codes
lazy from fiddle_ate.io.table_reader import ParseContext

DEFAULT_GROUP_NAME = "group"


def resolve_group_columns(sample: Sample, by: Any) -> tuple[str | int | Variable, ...]:
    """Return the columns that define subgroups.

    Parameters
    ----------
    sample
        The sample of a fit.
    by
        A column name or one label for each input row; or several of either, which are crossed.

    Returns
    -------
    tuple
        Each name unchanged, and each set of labels as a `Variable` of the analyzed rows.
    """
    if isinstance(by, str | int):
        return (by,)
    if isinstance(by, list | tuple) and len(by) == sample.input_row_count:
        by = {DEFAULT_GROUP_NAME: by}
    return tuple(
        column.name if column.values is None else _encode_labels(sample, column)
        for column in parse_role_argument("by", by)
    )


def _encode_labels(sample: Sample, labels: RoleArgument) -> Variable:
    """Read labels for each row as `keep` reads a column of that name, under the fit's options."""
    name = DEFAULT_GROUP_NAME if labels.name == "by" else labels.name
    column = align_rows("by", name, labels.values, sample.row_labels, sample.input_row_count)
    reading = sample.encoding.read_options
    if codes := resolve_missing_codes(reading.missing, [name], strict=False):
        column = mask_missing_codes(column, codes[name])
    categorical = {
        *(category.name for category in sample.encoding.spec.categories),
        *(variable.name for variable in sample.variables if variable.levels),
        sample.cluster_name,
    }
    parse_context = ParseContext(decimal=reading.decimal, row_indices=sample.input_indices)
    return parse_variable(column.gather(sample.input_indices), name in categorical, parse_context)
