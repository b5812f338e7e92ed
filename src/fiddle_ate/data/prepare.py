"""The entry point of the package: read the data, assign the roles, and encode and audit the covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from fiddle_ate.data.alignment import align_rows, infer_row_labels
from fiddle_ate.data.checks.audit import AuditOptions
from fiddle_ate.data.covariates import Covariates, build_covariates
from fiddle_ate.data.encoding.encoder import list_matrix_column_names
from fiddle_ate.data.forced_columns import add_forced_columns
from fiddle_ate.data.role_columns import build_sample
from fiddle_ate.data.roles import (
    OPTIONAL_ROLES,
    ColumnAssignment,
    RoleArgument,
    assign_columns,
    get_column_names,
    list_required_roles,
    match_option_columns,
    parse_role_arguments,
)
from fiddle_ate.data.sample import Dataset, Encoding, EncodingSpec, RoleSpec, RowLabels, Variable
from fiddle_ate.data.sources.factory import open_covariates
from fiddle_ate.data.sources.store import CovariateStore, MissingCodes, apply_value_labels
from fiddle_ate.data.variables import decode_covariates, parse_variable
from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.io.parsing.columns import is_date_column, mask_missing_codes, resolve_missing_codes
from fiddle_ate.io.readers import open_table
from fiddle_ate.messages import data_roles as messages
from fiddle_ate.options.fitting import ColumnOptions, ReadOptions


def prepare_dataset(
    data: Any,
    roles: Mapping[str, Any],
    *,
    role_specs: Sequence[RoleSpec],
    columns: ColumnOptions,
    reading: ReadOptions,
    has_level_effects: bool = False,
) -> Dataset:
    """Read `data` as the sample and covariate matrix of a study design.

    Parameters
    ----------
    data
        A path, a table, a 2-D array or a sparse matrix.
    roles
        Maps "outcome" and each `RoleSpec.name`, and optionally "cluster", "weights" and "keep", to column
        names or per-row values. None denotes a role that was not given.
    role_specs
        The roles that the design declares, one of which is named "treatment". Their columns are never
        covariates, and rows in which one is missing are excluded.
    columns
        Which columns are covariates, and what their values mean.
    reading
        How to parse a file, and the missing-value codes.
    has_level_effects
        Whether the learner fits level effects, which replace the rare dummies of `always_adjust`.

    Returns
    -------
    Dataset
        `sample.role_columns[name]` has the values of each declared role, shape (n,): floats, or integer
        level indices. Level 0 of the treatment is the control. Level 0 of another role is the 0 of 0/1,
        false/true or no/yes, or else the first in sorted order.

    Raises
    ------
    InputError
        If the data cannot be read, a role is invalid, or the audit rejects the covariates.
    """
    arguments = parse_role_arguments(roles, role_specs)
    required_roles = list_required_roles(role_specs)
    table = open_table(data, reading, get_column_names(arguments, required_roles))
    assignment = assign_columns(table.names, arguments, required_roles, columns)
    arguments = list(assignment.arguments)
    all_names = list(dict.fromkeys([*table.names, *(argument.name for argument in arguments)]))
    codes = resolve_missing_codes(reading.missing, all_names)
    measured_names = frozenset(match_option_columns(ColumnLookup(all_names), "measured", columns.measured))
    label_roles = ("cluster", *(spec.name for spec in role_specs if spec.kind == "levels"))
    store = open_covariates(
        table,
        assignment.covariates,
        other_names=get_column_names(arguments, (*required_roles, *OPTIONAL_ROLES)),
        label_names=assignment.categorical.union(get_column_names(arguments, label_roles)),
        codes=codes,
    )

    row_labels = infer_row_labels(table.index, [item.values for item in arguments], store.input_row_count)
    role_series: dict[str, list[pl.Series]] = {}
    for argument in arguments:
        role_series.setdefault(argument.role, []).append(_read_role(argument, store, codes, row_labels))
    sample = build_sample(role_series, role_specs, columns, table)

    store = store.select_rows(sample.input_indices if sample.excluded_rows else None, assignment.categorical)
    fitted_encoding = store.fit_encoding(assignment.categorical)
    date_names = _find_date_columns(fitted_encoding.spec, store)
    audit_options = AuditOptions(
        named=assignment.named_covariates,
        measured=measured_names,
        dates=date_names,
        value_labels=table.value_labels,
    )
    covariates = build_covariates(store, fitted_encoding, sample, audit_options)

    variables = _retain_covariates(covariates, assignment, date_names)
    keep_arguments = [argument for argument in arguments if argument.role == "keep"]
    for argument, column in zip(keep_arguments, role_series.get("keep", ()), strict=True):
        if argument.name not in variables:
            is_categorical = argument.name in assignment.categorical or argument.name == sample.cluster_name
            variables[argument.name] = _parse_keep_column(column, store, is_categorical=is_categorical)
        elif argument.values is not None:
            raise InputError(messages.keep_values_shadow_covariate(column=argument.name))
    names, sources = list_matrix_column_names(covariates.spec)
    encoding = Encoding(
        names=names,
        sources=sources,
        scaling=covariates.matrix.scaling,
        spec=covariates.spec,
        read_options=reading,
        role_column_names=tuple(get_column_names(arguments, required_roles)),
        array_width=table.array_width,
    )
    sample = replace(
        sample,
        encoding=encoding,
        variables=tuple(variables.values()),
        excluded_columns=covariates.excluded_columns,
        notes=(*sample.notes, *covariates.notes),
        fingerprint=covariates.fingerprint,
        row_labels=row_labels,
    )
    sample = add_forced_columns(
        sample,
        covariates.matrix,
        assignment.forced_covariates,
        is_default=columns.always_adjust is None,
        has_level_effects=has_level_effects,
    )
    return Dataset(sample, covariates.matrix, covariates.screening_block)


def _read_role(
    argument: RoleArgument, store: CovariateStore, codes: MissingCodes, row_labels: RowLabels | None
) -> pl.Series:
    if argument.values is None:
        return store.frame[argument.name]
    column = align_rows(argument.role, argument.name, argument.values, row_labels, store.input_row_count)
    return mask_missing_codes(column, codes[argument.name]) if argument.name in codes else column


def _find_date_columns(spec: EncodingSpec, store: CovariateStore) -> frozenset[str]:
    dtypes = store.dtypes
    formats = dict(spec.formats)
    candidates = {name for name, dtype in dtypes.items() if dtype.is_temporal()} | formats.keys()
    return frozenset(
        name
        for name in candidates.intersection(spec.numeric_columns)
        if is_date_column(dtypes.get(name, pl.Null()), formats.get(name))
    )


def _retain_covariates(
    covariates: Covariates, assignment: ColumnAssignment, date_names: frozenset[str]
) -> dict[str, Variable]:
    keep_names = get_column_names(assignment.arguments, ["keep"])
    variables = decode_covariates(covariates, keep_names, assignment.covariates)
    return {name: replace(variable, is_date=name in date_names) for name, variable in variables.items()}


def _parse_keep_column(column: pl.Series, store: CovariateStore, *, is_categorical: bool) -> Variable:
    column = column if store.rows is None else column.gather(store.rows)
    column = apply_value_labels(
        column, store.table.value_labels.get(column.name), is_categorical=is_categorical
    )
    return parse_variable(column, is_categorical, store.parse_context)
