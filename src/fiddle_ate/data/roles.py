"""Resolve the arguments of a fit to columns: those that have a role, and the covariates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from fiddle_ate.data.forced_columns import find_named_columns, match_forced_covariates
from fiddle_ate.data.sample import RoleSpec
from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.io.readers.dask_collections import compute_dask_values
from fiddle_ate.io.readers.in_memory import is_pandas_instance, open_in_memory
from fiddle_ate.messages import data_roles as messages
from fiddle_ate.messages.data import abbreviate_names
from fiddle_ate.options.fitting import ColumnOptions

OPTIONAL_ROLES = ("cluster", "weights", "keep")
MULTI_COLUMN_ROLES = ("outcome", "keep")
MIN_TEXT_VALUE_COUNT = 10  # a shorter list of strings is read as column names, not as per-row values
MATRIX_NDIM = 2


@dataclass(frozen=True, eq=False)
class RoleArgument:
    """One column that was given for a role, by name or as per-row values."""

    role: str  # "outcome", one of `OPTIONAL_ROLES`, "by", or a `RoleSpec.name`
    name: str
    values: Any = None  # None for a column of the data


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnAssignment:
    """The arguments of a fit, with every name resolved to a column of the data."""

    arguments: tuple[RoleArgument, ...]
    covariates: list[str]
    categorical: frozenset[str]
    named_covariates: frozenset[str]  # those that `covariates` names, rather than matches by a pattern
    forced_covariates: tuple[str, ...]  # those of `always_adjust` or its default, before any limit


def list_required_roles(role_specs: Sequence[RoleSpec]) -> tuple[str, ...]:
    """Return the roles that must be given, and whose columns can never be covariates."""
    return ("outcome", *(spec.name for spec in role_specs))


def get_column_names(arguments: Sequence[RoleArgument], roles: Collection[str]) -> list[str]:
    """Return the columns of the data that have one of `roles`."""
    return [str(item.name) for item in arguments if item.values is None and item.role in roles]


def parse_role_arguments(roles: Mapping[str, Any], role_specs: Sequence[RoleSpec]) -> list[RoleArgument]:
    """Return the columns of all `roles`, and check that each role has a valid number of them."""
    required_roles = list_required_roles(role_specs)
    known_roles = (*required_roles, *OPTIONAL_ROLES)
    for role, value in roles.items():
        if role not in known_roles and value is not None:
            raise InputError(messages.role_not_declared(role=role))
    arguments = []
    for role in known_roles:
        columns = parse_role_argument(role, roles.get(role))
        if not columns and role in required_roles:
            raise InputError(messages.role_not_given(role=role))
        if len(columns) > 1 and role not in MULTI_COLUMN_ROLES:
            names = abbreviate_names(column.name for column in columns)
            raise InputError(messages.role_has_several_columns(role=role, columns=names))
        arguments += columns
    return arguments


def parse_role_argument(role: str, value: Any) -> list[RoleArgument]:
    """Return the columns in `value`: names, arrays, a table, or a mapping of names to arrays."""
    value = compute_dask_values(value)
    if value is None:
        return []
    if _is_column_name(value):
        return [RoleArgument(role, value)]
    if isinstance(value, Mapping) or is_pandas_instance(value, "DataFrame"):
        return [RoleArgument(role, str(name), values) for name, values in value.items()]
    if isinstance(value, pl.DataFrame) or hasattr(value, "column_names"):
        table = open_in_memory(value)
        return [RoleArgument(role, column.name, column) for column in table.read_columns(table.names, ())]
    if hasattr(value, "toarray"):  # a few columns of a sparse matrix
        value = value.toarray()
    if getattr(value, "ndim", 1) == MATRIX_NDIM:
        value = list((value if np.ma.isMaskedArray(value) else np.asarray(value)).T)
    elif not hasattr(value, "__len__") or getattr(value, "ndim", 1) != 1:
        raise InputError(messages.invalid_role_argument(role=role, value=str(value)))
    elif not _is_column_list(role, value):
        value = [value]
    arguments = []
    for number, item in enumerate(value, 1):
        if _is_column_name(item):
            arguments.append(RoleArgument(role, item))
        else:
            default_name = f"{role} {number}" if len(value) > 1 else role
            arguments.append(RoleArgument(role, str(getattr(item, "name", None) or default_name), item))
    return arguments


def _is_column_name(value: Any) -> bool:
    return isinstance(value, str | Integral)


def _is_column_list(role: str, value: Any) -> bool:
    """Return whether `value` is a list of names or of arrays, rather than the values of one column."""
    if not isinstance(value, list | tuple) and not is_pandas_instance(value, "Index"):
        return False
    if all(hasattr(item, "__len__") and not isinstance(item, str) for item in value):
        return True
    if role in ("keep", "by"):
        return True
    if not all(isinstance(item, str) for item in value):
        return False
    return len(value) < MIN_TEXT_VALUE_COUNT or (role == "outcome" and len(set(value)) == len(value))


def assign_columns(
    names: Sequence[str],
    arguments: Sequence[RoleArgument],
    required_roles: Collection[str],
    options: ColumnOptions,
) -> ColumnAssignment:
    """Resolve every name among `names`. A pattern never matches a column that has a role but `keep`."""
    lookup = ColumnLookup(names)
    resolved = [column for argument in arguments for column in _resolve_argument(argument, lookup)]
    role_by_column = _index_roles_by_column(resolved)
    if options.covariates is None and get_column_names(arguments, required_roles):
        raise InputError(messages.covariates_not_named())
    patterns = "*" if options.covariates is None else options.covariates
    covariates, named_covariates = lookup.resolve_patterns(patterns, "covariate")
    excluded_names = set(match_option_columns(lookup, "exclude", options.exclude))
    for name in named_covariates - excluded_names:
        if role_by_column.get(name) in required_roles:
            raise InputError(messages.role_column_named_as_covariate(column=name, role=role_by_column[name]))
    required_columns = {name: role for name, role in role_by_column.items() if role in required_roles}
    if forced_names := find_named_columns(lookup, options.always_adjust, excluded_names, required_columns):
        named_covariates |= forced_names
        covariate_names = forced_names.union(covariates)
        covariates = [name for name in names if name in covariate_names]
    if dropped_names := excluded_names | (role_by_column.keys() - named_covariates):
        covariates = [name for name in covariates if name not in dropped_names]
    if not covariates:
        raise InputError(messages.no_covariate_remains())
    return ColumnAssignment(
        arguments=tuple(resolved),
        covariates=covariates,
        categorical=frozenset(match_option_columns(lookup, "categorical", options.categorical)),
        named_covariates=frozenset(named_covariates - excluded_names),
        forced_covariates=match_forced_covariates(
            lookup, options.always_adjust, covariates, named_covariates - excluded_names
        ),
    )


def match_option_columns(lookup: ColumnLookup, option: str, patterns: Any) -> list[str]:
    """Return the columns that the names and patterns of `option` select."""
    matches, _ = lookup.resolve_patterns(patterns, messages.column_of_option(option=option))
    return matches


def _resolve_argument(argument: RoleArgument, lookup: ColumnLookup) -> list[RoleArgument]:
    if argument.values is not None:
        return [argument]
    if argument.role == "keep":
        return [RoleArgument("keep", name) for name in match_option_columns(lookup, "keep", argument.name)]
    return [RoleArgument(argument.role, lookup.resolve_name(argument.name, argument.role))]


def _index_roles_by_column(arguments: Sequence[RoleArgument]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for argument in arguments:
        if argument.values is not None or argument.role == "keep":
            continue
        if argument.name in roles:
            raise InputError(
                messages.column_has_two_roles(
                    column=argument.name, first_role=roles[argument.name], second_role=argument.role
                )
            )
        roles[argument.name] = argument.role
    return roles
