"""Resolve `always_adjust` to the forced columns: those that enter every model without selection."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from fiddle_ate.data.level_columns import find_rare_dummies
from fiddle_ate.data.sample import Encoding, Sample
from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.messages import forced_columns as messages
from fiddle_ate.messages.data import abbreviate_names, duplicate_column
from fiddle_ate.messages.data_roles import column_of_option
from fiddle_ate.validation import convert_to_list

# The limits on the columns of an explicit `always_adjust`.
MAX_EXPLICIT_COLUMNS = 500
MIN_ROWS_PER_EXPLICIT_COLUMN = 4
# The limits of the default. Events are the rows of the rarest arm, or rarest level of a binary outcome.
MAX_DEFAULT_COLUMNS = 100
MIN_EVENTS_PER_DEFAULT_COLUMN = 5
MIN_DUPLICATE_CORRELATION = 0.9999


def find_named_columns(
    lookup: ColumnLookup, always_adjust: object, excluded_names: Collection[str], roles: Mapping[str, str]
) -> set[str]:
    """Return the columns that `always_adjust` names singly, which become covariates.

    `roles` maps each column that cannot be a covariate to its role.
    """
    _, names = lookup.resolve_patterns(always_adjust, column_of_option(option="always_adjust"))
    for name in sorted(names):
        if name in roles:
            raise InputError(messages.always_adjust_names_role_column(column=name, role=roles[name]))
        if name in excluded_names:
            raise InputError(messages.always_adjust_names_excluded_column(column=name))
    return names


def match_forced_covariates(
    lookup: ColumnLookup, always_adjust: object, covariates: list[str], named_covariates: Collection[str]
) -> tuple[str, ...]:
    """Return the `covariates` that `always_adjust` selects; for None, the single names beside a pattern."""
    if always_adjust is None:
        has_pattern = len(covariates) > len(named_covariates)
        return tuple(name for name in covariates if name in named_covariates) if has_pattern else ()
    matches: set[str] = set()
    for pattern in convert_to_list(always_adjust):
        names = set(lookup.resolve_patterns(pattern).names)
        if names.isdisjoint(covariates):
            raise InputError(messages.always_adjust_matches_no_covariate(pattern=str(pattern)))
        matches |= names
    return tuple(name for name in covariates if name in matches)


def add_forced_columns(
    sample: Sample, matrix: Matrix, names: tuple[str, ...], *, is_default: bool, has_level_effects: bool
) -> Sample:
    """Record in `sample.encoding` the covariates `names`, with their dummies and missing-value indicators.

    If they have too many columns for the rows, the default keeps the covariates with the fewest columns and
    adds a note, and an explicit option raises an `InputError`. Constant covariates are skipped. With
    `has_level_effects`, level effects replace the dummies of rare levels, which are not forced or counted.
    """
    if not names:
        return sample
    columns_by_name = _find_matrix_columns(sample, matrix, names)
    if has_level_effects:
        for name, dummies in find_rare_dummies(sample.encoding.spec, matrix).items():
            if name in columns_by_name:
                columns_by_name[name] = np.setdiff1d(columns_by_name[name], dummies).tolist()
    column_counts = Counter({name: len(columns) for name, columns in columns_by_name.items()})
    notes = sample.notes
    if is_default:
        limit = min(_count_events(sample) // MIN_EVENTS_PER_DEFAULT_COLUMN, MAX_DEFAULT_COLUMNS)
        omitted_names = []
        while column_counts.total() > limit:
            omitted_names.append(max(reversed(column_counts), key=column_counts.__getitem__))
            del column_counts[omitted_names[-1]]
        if omitted_names:
            listed_names = abbreviate_names(name for name in names if name in omitted_names)
            notes = (*notes, messages.named_covariates_not_forced(columns=listed_names, limit=limit))
    else:
        limit = min(sample.row_count // MIN_ROWS_PER_EXPLICIT_COLUMN, MAX_EXPLICIT_COLUMNS)
        if column_counts.total() > limit:
            raise InputError(
                messages.always_adjust_has_too_many_columns(
                    column_count=column_counts.total(), row_count=sample.row_count, limit=limit
                )
            )
    forced_columns = tuple(sorted({column for name in column_counts for column in columns_by_name[name]}))
    encoding = replace(sample.encoding, always_adjust=tuple(column_counts), forced_columns=forced_columns)
    return replace(sample, encoding=encoding, notes=notes)


def _count_events(sample: Sample) -> int:
    counts = np.bincount(sample.arm).tolist()
    for outcome, values in zip(sample.outcomes, sample.y.T, strict=True):
        counts += (
            [(values == 0).sum(), (values == 1).sum()] if outcome.binary else [np.isfinite(values).sum()]
        )
    return int(min(counts))


def _find_matrix_columns(sample: Sample, matrix: Matrix, names: tuple[str, ...]) -> dict[str, list[int]]:
    """Return the active columns of each covariate that has any. An original replaces its duplicate."""
    encoding = sample.encoding
    duplicate_code = duplicate_column(original="").code
    originals = {
        column.name: str(column.reason.values["original"])
        for column in sample.excluded_columns
        if column.reason.code == duplicate_code
    }
    columns_by_source: dict[str, list[int]] = {originals.get(name, name): [] for name in names}
    is_active = encoding.scaling.active_mask
    for column, source in enumerate(encoding.sources):
        if source in columns_by_source:
            columns_by_source[source] += (
                [column] if is_active[column] else _find_original_indicator(encoding, matrix, column)
            )
    return {name: columns for name in names if (columns := columns_by_source[originals.get(name, name)])}


def _find_original_indicator(encoding: Encoding, matrix: Matrix, column: int) -> list[int]:
    """Return the active column that equals the inactive `column`, if that is a missing-value indicator."""
    if column < matrix.shape[1] - len(encoding.spec.incomplete_column_indices):
        return []
    scaling = encoding.scaling
    share = scaling.center[column]
    has_same_share = np.isclose(scaling.center, share) | np.isclose(scaling.center, 1 - share)
    candidates = np.flatnonzero(has_same_share & scaling.active_mask)
    unit_scaling = replace(scaling, inverse_scale=np.ones(matrix.shape[1]))
    values = replace(matrix, scaling=unit_scaling).take_columns(np.r_[column, candidates]).astype(float)
    norms = np.linalg.norm(values, axis=0)
    is_equal = np.abs(values[:, 0] @ values[:, 1:]) > MIN_DUPLICATE_CORRELATION * norms[0] * norms[1:]
    return candidates[is_equal][:1].tolist()
