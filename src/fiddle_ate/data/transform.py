"""Encode data as a finished fit did: new rows, or its training rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from fiddle_ate.data.covariates import check_covariate_magnitudes
from fiddle_ate.data.role_columns import matches_sample
from fiddle_ate.data.sample import Dataset, Encoding, Sample
from fiddle_ate.data.scan import scan_covariates
from fiddle_ate.data.sources.factory import open_covariates
from fiddle_ate.data.sources.store import CovariateStore
from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.io.parsing.columns import resolve_missing_codes
from fiddle_ate.io.readers import open_table
from fiddle_ate.io.table_reader import TableReader
from fiddle_ate.matrix.moments import compute_column_moments
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.messages import data as messages
from fiddle_ate.options.fitting import ReadOptions

HEADER_COLUMN_COUNT = 2  # covariates by which a reader locates the header, if no role column is named


def transform_covariates(encoding: Encoding, new_data: Any, /, **options: Any) -> Matrix:
    """Encode and scale new rows as the covariates of a fit were.

    Parameters
    ----------
    encoding
        The encoding of the fit.
    new_data
        Data with m rows, in any form that `prepare_dataset` accepts. Columns are matched by name.
    **options
        The fields of `ReadOptions`. The fit's missing-value codes apply unless `missing` is given.

    Returns
    -------
    Matrix
        Shape (m, p).
    """
    reading = ReadOptions(**options)
    reading = replace(reading, missing=reading.missing or encoding.read_options.missing)
    store = _open_fitted_columns(encoding, new_data, reading)
    if not store.input_row_count:
        raise InputError(messages.new_data_without_rows())
    store = store.select_rows(None, _get_category_names(encoding))
    source = store.build_source(replace(encoding.spec, formats=()))
    check_covariate_magnitudes(source, encoding.spec, compute_column_moments(source), store.parse_context)
    return Matrix(source, encoding.scaling)


def reload_training_data(sample: Sample, data: Any) -> Dataset:
    """Rebuild the dataset of a fit from its training data.

    Parameters
    ----------
    sample
        The sample of the fit.
    data
        The training data, in any format. The role columns may be absent.

    Raises
    ------
    InputError
        If the row count, a role column or the fingerprint of the covariates differs from that of `sample`.
    """
    encoding = sample.encoding
    store = _open_fitted_columns(encoding, data, encoding.read_options, encoding.role_column_names)
    if store.input_row_count != sample.input_row_count:
        raise InputError(
            messages.training_row_count_differs(
                row_count=store.input_row_count, expected_count=sample.input_row_count
            )
        )
    rows = sample.input_indices if sample.excluded_rows else None
    store = store.select_rows(rows, _get_category_names(encoding))
    for name in set(encoding.role_column_names).intersection(store.frame.columns):
        if not matches_sample(sample, store.frame[name], store.table.value_labels, store.parse_context):
            raise InputError(messages.training_column_differs(column=name))
    spec = replace(encoding.spec, formats=())
    # The fingerprint covers the missing-value indicators only for a sparse matrix.
    scanned_source = store.build_source(
        spec if store.table.is_sparse else replace(spec, incomplete_column_indices=())
    )
    if scan_covariates(scanned_source, np.zeros(sample.row_count, bool)).fingerprint != sample.fingerprint:
        raise InputError(messages.training_covariates_differ())
    return Dataset(sample, Matrix(store.build_source(spec), encoding.scaling))


def _get_category_names(encoding: Encoding) -> list[str]:
    return [category.name for category in encoding.spec.categories]


def _open_fitted_columns(
    encoding: Encoding, data: Any, reading: ReadOptions, role_names: Sequence[str] = ()
) -> CovariateStore:
    """Open the covariates of `encoding`, and those of `role_names` that the data have."""
    category_names = _get_category_names(encoding)
    names = [*encoding.spec.numeric_columns, *category_names]
    table = open_table(data, reading, role_names or names[:HEADER_COLUMN_COUNT])
    if table.array_width is not None and table.array_width != encoding.array_width:
        raise InputError(
            messages.array_shape_differs_from_fit(
                column_count=table.array_width, fitted_column_count=encoding.array_width
            )
        )
    lookup = ColumnLookup(table.names)
    role_names = [name for name in role_names if lookup.find_matches(name)]
    table = _rename_columns(
        table, {name: lookup.resolve_name(name, "covariate") for name in (*names, *role_names)}
    )
    # A labeled code stays a number wherever the fit read it as one.
    labels = {
        name: table.value_labels[name]
        for name in (*category_names, *role_names)
        if name in table.value_labels
    }
    codes = resolve_missing_codes(reading.missing, table.names, strict=False)
    formats = dict(encoding.spec.formats)
    table = replace(
        table,
        value_labels=labels,
        parse_context=replace(table.parse_context, fitted_formats=formats, is_new_data=True),
    )
    # In a column that had a decimal comma, the reader must not silently parse 1.040 as a fraction.
    comma_names = [name for name, pattern in formats.items() if pattern == "," and table.array is None]
    label_names = [*category_names, *comma_names]
    return open_covariates(table, names, other_names=role_names, label_names=label_names, codes=codes)


def _rename_columns(table: TableReader, stored_names: dict[str, str]) -> TableReader:
    """Expose the table under the fit's names, the keys, which may differ in case and spacing."""

    def read_columns(names: Sequence[str], label_names: Collection[str]) -> pl.DataFrame:
        columns = [stored_names[name] for name in names]
        frame = table.read_columns(columns, {stored_names[name] for name in label_names})[columns]
        frame.columns = list(names)
        return frame

    if len(set(stored_names.values())) < len(stored_names):
        raise InputError(messages.fitted_columns_collide())
    if (partitions := table.partitions) is not None:
        open_partition = partitions.open_partition
        partitions = replace(
            partitions,
            open_partition=lambda handle: _rename_columns(open_partition(handle), stored_names),
            dtypes={name: partitions.dtypes[stored] for name, stored in stored_names.items()},
        )
    return replace(
        table,
        partitions=partitions,
        names=tuple(stored_names),
        read_columns=read_columns,
        read_block=lambda names: table.read_block([stored_names[name] for name in names]),
        value_labels={
            name: table.value_labels[stored]
            for name, stored in stored_names.items()
            if stored in table.value_labels
        },
    )
