"""Parse the columns that have a role, and exclude the rows in which one of them is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fiddle_ate.data import limits
from fiddle_ate.data.levels import EncodedLevels, encode_levels
from fiddle_ate.data.non_data_rows import find_totals_row
from fiddle_ate.data.outcomes import check_variation, parse_finite_numbers, parse_outcomes
from fiddle_ate.data.sample import (
    BINARY_LEVEL_COUNT,
    TREATMENT_ROLE,
    Encoding,
    ExcludedRows,
    RoleSpec,
    Sample,
    Variable,
)
from fiddle_ate.errors import InputError
from fiddle_ate.io.label_normalization import normalize_labels
from fiddle_ate.io.parsing.columns import NA_VALUES, convert_to_labels, is_quantity, mask_na_values
from fiddle_ate.io.table_reader import ParseContext, TableReader, ValueLabels
from fiddle_ate.matrix.standardized import Scaling
from fiddle_ate.messages import data_roles as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.data import abbreviate_names
from fiddle_ate.options.fitting import ColumnOptions

MAX_LISTED_ARMS = 20
_UNMATCHED_LEVEL_CODE = -2  # equals neither a level's index nor the code of a missing value


class _RowFilter:
    """The input rows that remain, and the reasons for which the others were excluded."""

    def __init__(self, row_count: int, parse_context: ParseContext) -> None:
        self.mask = np.ones(row_count, bool)
        self.exclusions: list[ExcludedRows] = []
        self._input_parse_context = parse_context

    @property
    def parse_context(self) -> ParseContext:
        """The parse context of the remaining rows."""
        return replace(
            self._input_parse_context, row_indices=np.flatnonzero(self.mask) if self.exclusions else None
        )

    def select(self, column: pl.Series) -> pl.Series:
        return column.filter(self.mask) if self.exclusions else column

    def exclude(self, selection: np.ndarray, reason: Message) -> None:
        """Exclude a selection (a mask or indices) of the remaining rows."""
        if len(rows := np.flatnonzero(self.mask)[selection]):
            self.mask[rows] = False
            self.exclusions.append(ExcludedRows(reason, rows))


class _ParsedRole(NamedTuple):
    values: np.ndarray  # numbers, or the codes of `levels`
    levels: EncodedLevels | None  # None for a numeric role

    @property
    def missing_mask(self) -> np.ndarray:
        return np.isnan(self.values) if self.levels is None else self.values < 0


def build_sample(
    columns: Mapping[str, Sequence[pl.Series]],
    role_specs: Sequence[RoleSpec],
    options: ColumnOptions,
    table: TableReader,
) -> Sample:
    """Return a sample that has no covariates yet. `columns` maps each role that was given to its columns."""
    role_series = {spec: columns[spec.name][0] for spec in role_specs}
    (treatment_series,) = columns[TREATMENT_ROLE]
    if treatment_series.is_empty():
        raise InputError(messages.data_without_rows(minimum=limits.MIN_ARM_ROWS))
    rows = _RowFilter(len(treatment_series), table.parse_context)
    rows.exclude(find_totals_row(treatment_series), messages.row_of_totals())
    parsed_roles = {}
    for spec, column in role_series.items():
        parsed_roles[spec] = _parse_role(spec, rows.select(column), table.value_labels, rows.parse_context)
        rows.exclude(parsed_roles[spec].missing_mask, messages.row_with_missing_role(column=column.name))
    cluster_ids = None
    if "cluster" in columns:
        cluster_ids = _normalize_cluster_ids(columns["cluster"][0])
        is_missing = rows.select(cluster_ids).is_null().to_numpy()
        if len(is_missing) and is_missing.all():
            raise InputError(messages.cluster_always_missing(column=cluster_ids.name))
        rows.exclude(is_missing, messages.row_with_missing_role(column=cluster_ids.name))
    weights = None
    weights_name = None
    if "weights" in columns:
        weights_name = columns["weights"][0].name
        weights = _parse_weights(rows.select(columns["weights"][0]), rows.parse_context)
        rows.exclude(weights == 0, messages.row_with_zero_weight(column=weights_name))
        weights = weights[weights > 0]
    if rows.exclusions:  # a level may have lost all its rows
        parsed_roles = {
            spec: _parse_role(spec, rows.select(column), table.value_labels, rows.parse_context)
            for spec, column in role_series.items()
        }
    role_columns = frozendict(
        (spec.name, _build_variable(spec.name, role_series[spec].name, parsed, options.control))
        for spec, parsed in parsed_roles.items()
    )
    treatment = role_columns[TREATMENT_ROLE]
    outcome_series = [rows.select(column) for column in columns["outcome"]]
    parsed_outcomes = parse_outcomes(outcome_series, options.event, table.value_labels, rows.parse_context)
    level_notes = [note for role in parsed_roles.values() if role.levels for note in role.levels.notes]
    # Outputs list the rows without a treatment first.
    exclusions = sorted(rows.exclusions, key=lambda item: item.reason.values.get("column") != treatment.name)
    sample = Sample(
        treatment=treatment.name,
        arms=treatment.levels,
        arm=treatment.values if treatment.levels else np.zeros(len(treatment.values), np.intp),
        outcomes=parsed_outcomes.outcomes,
        y=parsed_outcomes.values,
        encoding=Encoding((), (), Scaling(np.empty(0), np.empty(0))),
        weights=None if weights is None else weights / weights.mean(),
        weights_name=weights_name,
        cluster=None if cluster_ids is None else _encode_clusters(rows.select(cluster_ids)),
        cluster_name=None if cluster_ids is None else cluster_ids.name,
        excluded_rows=tuple(exclusions),
        notes=(*level_notes, *parsed_outcomes.notes),
        role_columns=role_columns,
        min_cell_count=options.min_cell_count,
    )
    _check_sample_size(sample)
    limits.require_memory_for_fit(sample.row_count, max(len(sample.arms), 1), len(sample.outcomes))
    return sample


def matches_sample(
    sample: Sample, column: pl.Series, value_labels: Mapping[str, ValueLabels], parse_context: ParseContext
) -> bool:
    """Return whether a column of the analyzed rows equals the sample's role column or outcome of its name."""
    for variable in sample.role_columns.values():
        if variable.name != column.name:
            continue
        if not variable.levels:
            return np.array_equal(parse_finite_numbers(column, parse_context), variable.values)
        levels = encode_levels(column, value_labels.get(column.name))
        matches = map(levels.find_level, variable.levels)
        codes = np.array([_UNMATCHED_LEVEL_CODE if index is None else index for index in matches])
        return np.array_equal(levels.codes, codes[variable.values])
    index = [outcome.name for outcome in sample.outcomes].index(column.name)
    parsed = parse_outcomes([column], sample.outcomes[index].event, value_labels, parse_context)
    return np.array_equal(parsed.values[:, 0], sample.y[:, index], equal_nan=True)


def _parse_role(
    spec: RoleSpec, column: pl.Series, value_labels: Mapping[str, ValueLabels], parse_context: ParseContext
) -> _ParsedRole:
    if spec.kind == "numeric":
        return _ParsedRole(parse_finite_numbers(column, parse_context), None)
    _check_level_count(spec.name, column)
    levels = encode_levels(column, value_labels.get(column.name))
    return _ParsedRole(levels.codes, levels)


def _check_level_count(role: str, column: pl.Series) -> None:
    values = column if is_quantity(column.dtype) else convert_to_labels(column).str.to_lowercase()
    count = values.drop_nulls().n_unique()
    maximum = limits.MAX_ROLE_LEVELS
    if count <= maximum:
        return
    if role == TREATMENT_ROLE:
        raise InputError(messages.too_many_arms(column=column.name, value_count=count, maximum=maximum))
    raise InputError(
        messages.role_has_too_many_levels(role=role, column=column.name, value_count=count, maximum=maximum)
    )


def _build_variable(role: str, name: str, parsed: _ParsedRole, control: Any) -> Variable:
    """Check that the role column varies, and move its reference level to the front."""
    levels = parsed.levels
    if levels is None:
        if role == TREATMENT_ROLE and control is not None:
            raise InputError(messages.control_for_numeric_treatment(column=name))
        check_variation(role, name, parsed.values)
        return Variable(name, parsed.values.astype(float), is_covariate=False)
    if len(levels.labels) < BINARY_LEVEL_COUNT:
        level = next(iter(levels.labels), None)
        if role == TREATMENT_ROLE:
            raise InputError(messages.too_few_arms(column=name, level=level))
        raise InputError(messages.role_has_too_few_levels(role=role, column=name, level=level))
    if role == TREATMENT_ROLE:
        reference = _find_control_level(levels, name, control)
    else:
        reference = levels.find_conventional_reference() or 0
    order = [reference, *(index for index in range(len(levels.labels)) if index != reference)]
    labels = tuple(levels.labels[index] for index in order)
    return Variable(name, np.argsort(order)[levels.codes], labels, is_covariate=False)


def _find_control_level(levels: EncodedLevels, name: str, control: Any) -> int:
    index = levels.find_conventional_reference() if control is None else levels.find_level(control)
    if index is None:
        raise InputError(
            messages.control_not_identified(
                column=name,
                levels=abbreviate_names(levels.labels, MAX_LISTED_ARMS),
                control=None if control is None else str(control),
            )
        )
    return index


def _parse_weights(column: pl.Series, parse_context: ParseContext) -> np.ndarray:
    values = parse_finite_numbers(column, parse_context).astype(float, copy=False)
    if len(invalid_rows := np.flatnonzero(~(values >= 0))):
        value = float(values[invalid_rows[0]])
        raise InputError(
            messages.invalid_sampling_weight(
                column=column.name,
                value=None if np.isnan(value) else value,
                location=parse_context.describe_row(invalid_rows[0]),
            )
        )
    if len(values) and not values.any():
        raise InputError(messages.sampling_weights_all_zero(column=column.name))
    return values


def _normalize_cluster_ids(column: pl.Series) -> pl.Series:
    """Return the ids in one spelling each, with null for a missing one."""
    return (
        column
        if column.dtype.is_integer()
        else normalize_labels(mask_na_values(convert_to_labels(column), NA_VALUES))
    )


def _encode_clusters(ids: pl.Series) -> np.ndarray:
    """Number the ids by first appearance, so that the codes do not depend on how they are stored."""
    distinct_ids = ids.unique(maintain_order=True)
    codes = ids.replace_strict(distinct_ids, np.arange(len(distinct_ids)), return_dtype=pl.Int64)
    return codes.to_numpy(writable=True)


def _check_sample_size(sample: Sample) -> None:
    """Require enough rows and clusters with each outcome: in every arm or, without arms, in total."""
    stratum_count = max(len(sample.arms), 1)
    for outcome, is_observed in zip(sample.outcomes, ~np.isnan(sample.y.T), strict=True):
        arm = sample.arm[is_observed]
        incomplete_outcome = None if is_observed.all() else outcome.name
        row_counts = np.bincount(arm, minlength=stratum_count)
        _check_unit_counts(sample, row_counts, "row", limits.MIN_ARM_ROWS, incomplete_outcome)
        if sample.cluster is not None:
            cluster_arm_pairs = np.unique(sample.cluster[is_observed] * stratum_count + arm)
            cluster_counts = np.bincount(cluster_arm_pairs % stratum_count, minlength=stratum_count)
            _check_unit_counts(sample, cluster_counts, "cluster", limits.MIN_ARM_CLUSTERS, incomplete_outcome)


def _check_unit_counts(
    sample: Sample, counts: np.ndarray, unit: str, minimum: int, outcome: str | None
) -> None:
    count = int(counts.min())
    if count >= minimum:
        return
    if not sample.arms:
        raise InputError(
            messages.sample_too_small_to_cross_fit(count=count, unit=unit, outcome=outcome, minimum=minimum)
        )
    raise InputError(
        messages.arm_too_small_to_cross_fit(
            arm=sample.arms[counts.argmin()],
            column=sample.treatment,
            count=count,
            unit=unit,
            outcome=outcome,
            minimum=minimum,
            arms=abbreviate_names(sample.arms),
        )
    )
