"""Build the audited covariate matrix from a store, whether its rows are in memory or streamed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.data import limits
from fiddle_ate.data.checks.audit import AuditOptions, audit_covariates
from fiddle_ate.data.checks.row_sample import select_screening_rows
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.encoding.encoder import append_missing_indicators, drop_columns
from fiddle_ate.data.encoding.fitting import FittedEncoding
from fiddle_ate.data.sample import EncodingSpec, ExcludedColumn, Sample
from fiddle_ate.data.scan import CovariateScan, scan_covariates
from fiddle_ate.data.sources.store import CovariateStore
from fiddle_ate.errors import InputError
from fiddle_ate.io.parsing.columns import NA_VALUES
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.matrix.moments import Moments
from fiddle_ate.matrix.source import BLOCK_CELLS, Block, Source
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.messages import data as messages
from fiddle_ate.messages.core import Message

MAX_LISTED_INCOMPLETE_COLUMNS = 5


@dataclass(frozen=True, eq=False)
class Covariates:
    """The covariate matrix of the analyzed rows, and how it was made."""

    spec: EncodingSpec
    matrix: Matrix
    fingerprint: str
    excluded_columns: tuple[ExcludedColumn, ...]
    notes: tuple[Message, ...] = ()
    screening_block: Block | None = None  # the audit's sample of the rows


def build_covariates(
    store: CovariateStore, fitted_encoding: FittedEncoding, sample: Sample, options: AuditOptions
) -> Covariates:
    """Add missing-value indicators, reject target leakage, and exclude the redundant columns."""
    spec = fitted_encoding.spec
    _check_no_named_ids(fitted_encoding.excluded_columns, options)
    _require_informative_covariate(
        len(spec.numeric_columns) + len(spec.categories), fitted_encoding.excluded_columns
    )
    source = store.build_source(spec)
    row_count, column_count = source.shape
    screening_mask = select_screening_rows(sample, column_count)
    scan = scan_covariates(source, screening_mask)
    check_covariate_magnitudes(source, spec, scan.moments, store.parse_context)
    incomplete_columns = np.flatnonzero((scan.moments.count < row_count) & (scan.moments.count > 0))
    if len(incomplete_columns):
        spec = replace(spec, incomplete_column_indices=tuple(incomplete_columns.tolist()))
        source = store.build_source(spec)
        scan = _append_indicator_moments(scan, incomplete_columns, row_count)
    result = audit_covariates(source, CovariateDecoder(spec, NA_VALUES), sample, scan=scan, options=options)
    excluded_columns = (*fitted_encoding.excluded_columns, *result.excluded_columns)
    _require_informative_covariate(result.scaling.active_mask.sum(), excluded_columns)
    if (
        result.excluded_columns
        and source.is_resident
        and row_count * len(spec.numeric_columns) <= BLOCK_CELLS
    ):
        # A small copy makes the fit exactly what it would be without those columns.
        reduced_spec = drop_columns(fitted_encoding.spec, {column.name for column in result.excluded_columns})
        return build_covariates(store, FittedEncoding(reduced_spec, excluded_columns), sample, options)
    notes = result.notes
    if spec.incomplete_column_indices:
        names = (spec.numeric_columns[column] for column in spec.incomplete_column_indices)
        listed_names = messages.abbreviate_names(names, MAX_LISTED_INCOMPLETE_COLUMNS)
        notes = (*notes, messages.missing_values_imputed(columns=listed_names))
    matrix = Matrix(source, result.scaling)
    return Covariates(spec, matrix, scan.fingerprint, excluded_columns, notes, scan.sampled_block)


def check_covariate_magnitudes(
    source: Source, spec: EncodingSpec, moments: Moments, parse_context: ParseContext
) -> None:
    """Raise an `InputError` that locates an infinite value, if `moments` show that there is one."""
    is_too_large = (moments.maximum > limits.MAX_MAGNITUDE) | (moments.minimum < -limits.MAX_MAGNITUDE)
    for field in np.flatnonzero(is_too_large)[:1]:
        values = CovariateDecoder(spec).decode_source(source, np.array([field]))[:, 0]
        limits.check_magnitude(spec.numeric_columns[field], values, parse_context)


def _append_indicator_moments(scan: CovariateScan, columns: np.ndarray, row_count: int) -> CovariateScan:
    """Derive the moments of the indicators of `columns` from their counts, without another pass."""
    moments = scan.moments
    missing_shares = 1 - moments.count[columns] / row_count
    extended_moments = Moments(
        np.concatenate([moments.count, np.full(len(columns), float(row_count))]),
        np.concatenate([moments.mean, missing_shares]),
        np.concatenate([moments.sum_of_squares, row_count * missing_shares * (1 - missing_shares)]),
        np.concatenate([moments.minimum, np.zeros(len(columns))]),
        np.concatenate([moments.maximum, np.ones(len(columns))]),
    )
    sampled_block = append_missing_indicators(scan.sampled_block, columns.tolist())
    return replace(scan, moments=extended_moments, sampled_block=sampled_block)


def _check_no_named_ids(excluded_columns: Sequence[ExcludedColumn], options: AuditOptions) -> None:
    id_code = messages.text_id_column().code
    names = [
        column.name
        for column in excluded_columns
        if column.reason.code == id_code and column.name in options.named
    ]
    if names:
        raise InputError(messages.text_id_named_as_covariate(columns=messages.abbreviate_names(names)))


def _require_informative_covariate(count: int, excluded_columns: Sequence[ExcludedColumn]) -> None:
    if not count:
        names = messages.abbreviate_names(column.name for column in excluded_columns)
        raise InputError(messages.no_informative_covariate(columns=names))
