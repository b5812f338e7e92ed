"""Run every check that precedes training: reject leakage and dependent rows, and exclude redundant columns.

Leakage is an exact relation, so it holds in any subset of the rows. Every column is therefore screened on a
small sample of rows, and only the candidates are read in full.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.checks.derived_targets import check_derived_targets
from fiddle_ate.data.checks.leakage import check_target_leakage
from fiddle_ate.data.checks.missing_code_screen import describe_covariate_sentinels
from fiddle_ate.data.checks.missing_codes import (
    MIN_SENTINEL_COUNT,
    describe_labeled_codes,
    describe_sentinels,
    raise_for_sentinels,
)
from fiddle_ate.data.checks.outliers import compute_robust_scaling
from fiddle_ate.data.checks.redundancy import exclude_redundant_columns
from fiddle_ate.data.checks.repeated_rows import check_repeated_rows
from fiddle_ate.data.checks.row_sample import RowSample
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.sample import ExcludedColumn, Sample
from fiddle_ate.data.scan import CovariateScan
from fiddle_ate.io.table_reader import ValueLabels
from fiddle_ate.matrix.moments import Moments
from fiddle_ate.matrix.source import Source
from fiddle_ate.matrix.standardized import Scaling
from fiddle_ate.messages import data_checks as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.data import abbreviate_names

MAX_LISTED_WINSORIZED_COLUMNS = 5


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """What the user and the file declare about the columns, by name."""

    named: Collection[str] = ()  # covariates that the user named, which are never excluded as ids
    measured: Collection[str] = ()  # columns whose repeated extremes are real
    dates: Collection[str] = ()
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)


class AuditResult(NamedTuple):
    scaling: Scaling  # in which the excluded columns are inactive
    excluded_columns: list[ExcludedColumn]
    notes: tuple[Message, ...]


def audit_covariates(
    source: Source, decoder: CovariateDecoder, sample: Sample, *, scan: CovariateScan, options: AuditOptions
) -> AuditResult:
    """Check the encoded covariates in `source` against the role columns of `sample`."""
    moments = scan.moments
    winsorization = compute_robust_scaling(
        source, moments, scan.sampled_block, len(decoder.spec.numeric_columns)
    )
    row_sample = RowSample.from_scan(source, decoder, winsorization.scaling, scan)
    check_target_leakage(row_sample, sample)
    redundancy = exclude_redundant_columns(row_sample, moments, winsorization.scaling, options.named)
    check_derived_targets(row_sample, sample, redundancy.scaling)
    raise_for_sentinels(list(_describe_all_sentinels(row_sample, sample, moments, options)))
    check_repeated_rows(row_sample, sample)
    notes = []
    if outlier_counts := winsorization.outlier_counts:
        names = (decoder.names[column] for column in outlier_counts)
        notes.append(
            messages.outliers_winsorized(
                columns=abbreviate_names(names, MAX_LISTED_WINSORIZED_COLUMNS),
                value_count=sum(outlier_counts.values()),
            )
        )
    return AuditResult(redundancy.scaling, redundancy.excluded_columns, tuple(notes))


def _describe_all_sentinels(
    row_sample: RowSample, sample: Sample, moments: Moments, options: AuditOptions
) -> Iterator[Message]:
    names = row_sample.decoder.spec.numeric_columns
    labeled_fields = np.array(
        [index for index, name in enumerate(names) if name in options.value_labels], int
    )
    columns = {names[index]: values for index, values in row_sample.read_full_columns(labeled_fields)}
    columns |= {
        outcome.name: values
        for outcome, values in zip(sample.outcomes, sample.y.T, strict=True)
        if not outcome.binary
    }
    columns |= {role.name: role.values for role in sample.role_columns.values() if not role.levels}
    for name, values in columns.items():
        if name not in options.measured and (
            clause := describe_labeled_codes(name, values, options.value_labels.get(name, {}))
            or describe_sentinels(name, values, min_count=MIN_SENTINEL_COUNT, is_date=name in options.dates)
        ):
            yield clause
    yield from describe_covariate_sentinels(row_sample, moments, {*options.measured, *columns}, options.dates)
