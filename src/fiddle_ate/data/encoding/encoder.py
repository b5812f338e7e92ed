"""Encode rows as a block of the matrix. The result depends only on the specification and on those rows.

Saved files store specifications, so the block that a given one produces must never change.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from fiddle_ate.data.encoding.fitting import MAX_DENSE_LEVELS
from fiddle_ate.data.encoding.units import strip_unit
from fiddle_ate.data.sample import BINARY_LEVEL_COUNT, POOLED_LEVEL, Category, EncodingSpec
from fiddle_ate.errors import InputError
from fiddle_ate.io.label_normalization import map_labels_to_levels
from fiddle_ate.io.parsing.columns import NA_VALUES, convert_to_labels, convert_to_numbers
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.matrix.source import BLOCK_CELLS, Block, split_rows, stack_sparse_blocks
from fiddle_ate.messages import data as messages
from fiddle_ate.runtime.memory_limits import require_memory


class MatrixColumnNames(NamedTuple):
    names: tuple[str, ...]  # of each matrix column
    sources: tuple[str, ...]  # the covariate from which each derives


def count_dummies(category: Category) -> int:
    """Return the number of dummies of `category`: one for each level, but one in all for two levels."""
    level_count = len(category.levels) + category.has_missing_level
    return 1 if level_count == BINARY_LEVEL_COUNT else level_count


def compute_dummy_offsets(spec: EncodingSpec) -> list[int]:
    """Return the matrix column of each category's first dummy, and last that of the first indicator."""
    return list(accumulate(map(count_dummies, spec.categories), initial=len(spec.numeric_columns)))


def count_dense_columns(spec: EncodingSpec) -> int:
    """Return the number of numeric columns and dense dummies."""
    return compute_dummy_offsets(spec)[
        sum(len(category.levels) <= MAX_DENSE_LEVELS for category in spec.categories)
    ]


def list_matrix_column_names(spec: EncodingSpec) -> MatrixColumnNames:
    """Return the name of each matrix column of `spec`, and that of the covariate from which it derives."""
    incomplete_names = [spec.numeric_columns[column] for column in spec.incomplete_column_indices]
    dummy_names = [name for category in spec.categories for name in _list_dummy_names(category)]
    dummy_sources = [category.name for category in spec.categories for _ in range(count_dummies(category))]
    return MatrixColumnNames(
        names=(*spec.numeric_columns, *dummy_names, *(f"{name} (missing)" for name in incomplete_names)),
        sources=(*spec.numeric_columns, *dummy_sources, *incomplete_names),
    )


def _list_dummy_names(category: Category) -> list[str]:
    names = [f"{category.name}={level}" for level in category.levels]
    names += [f"{category.name} (missing)"] * category.has_missing_level
    return names[1:] if len(names) == BINARY_LEVEL_COUNT else names


def drop_columns(spec: EncodingSpec, names: Collection[str]) -> EncodingSpec:
    """Return `spec` without the covariates `names`."""
    numeric_names = tuple(name for name in spec.numeric_columns if name not in names)
    incomplete_names = {spec.numeric_columns[column] for column in spec.incomplete_column_indices}
    return EncodingSpec(
        numeric_columns=numeric_names,
        categories=tuple(category for category in spec.categories if category.name not in names),
        formats=tuple((name, pattern) for name, pattern in spec.formats if name not in names),
        incomplete_column_indices=tuple(
            column for column, name in enumerate(numeric_names) if name in incomplete_names
        ),
        units=tuple((name, prefix, suffix) for name, prefix, suffix in spec.units if name not in names),
    )


def encode_frame(spec: EncodingSpec, parse_context: ParseContext, frame: pl.DataFrame) -> Block:
    """Encode the numeric columns and dummies of `frame`. `append_missing_indicators` completes the block.

    Parameters
    ----------
    spec
        The columns to encode.
    parse_context
        The context for parsing text, and for locating an invalid cell.
    frame
        n rows of those columns.

    Returns
    -------
    Block
        n rows, unscaled. The dummies of categories with more than `MAX_DENSE_LEVELS` levels are sparse.
    """
    row_count = len(frame)
    dense_categories = [category for category in spec.categories if len(category.levels) <= MAX_DENSE_LEVELS]
    offsets = compute_dummy_offsets(spec)
    dense_count = offsets[len(dense_categories)]
    require_memory(
        np.dtype(float).itemsize * row_count * dense_count,
        messages.covariate_matrix_allocation(column_count=dense_count),
    )
    dense = (
        _encode_numbers(spec, parse_context, frame)
        if spec.numeric_columns
        else np.empty((row_count, 0), np.float32)
    )
    if dense_categories:
        numbers = dense
        dense = np.zeros((row_count, dense_count), numbers.dtype)
        dense[:, : len(spec.numeric_columns)] = numbers
    for category, start, stop in zip(dense_categories, offsets, offsets[1:], strict=False):
        codes = encode_category(category, frame[category.name], parse_context)
        if stop - start == 1:
            dense[:, start] = codes
        else:
            dense[np.arange(row_count), start + codes.clip(0)] = 1
        dense[codes < 0, start:stop] = np.nan
    sparse_dummies = [
        _build_sparse_dummies(category, frame[category.name], parse_context)
        for category in spec.categories[len(dense_categories) :]
    ]
    return Block(dense, stack_sparse_blocks(sparse_dummies))


def _encode_numbers(spec: EncodingSpec, parse_context: ParseContext, frame: pl.DataFrame) -> np.ndarray:
    """Return a row-major array, as every later pass reads it; in float32 only if that is lossless."""
    numbers = frame if tuple(frame.columns) == spec.numeric_columns else frame[list(spec.numeric_columns)]
    dtypes = numbers.dtypes
    if not all(dtype.is_float() or dtype.is_integer() for dtype in set(dtypes)):
        formats = dict(spec.formats)
        advice = messages.categorical_option_advice()
        numbers = numbers.with_columns(
            strip_unit(convert_to_labels(numbers[name]), prefix, suffix)
            for name, prefix, suffix in spec.units
            if numbers.schema.get(name) == pl.String
        )
        numbers = pl.DataFrame(
            [
                convert_to_numbers(column, formats.get(column.name), parse_context, advice)
                for column in numbers
            ]
        )
    elif len(set(dtypes)) > 1 or dtypes[0] == pl.Int128:
        fits_float32 = set(dtypes) <= {pl.Float32(), pl.Int8(), pl.UInt8(), pl.Int16(), pl.UInt16()}
        numbers = numbers.cast(pl.Float32 if fits_float32 else pl.Float64)
    values = numbers.to_numpy(order="c")
    return values if values.dtype.kind == "f" or not spec.categories else values.astype(float)


def encode_category(category: Category, column: pl.Series, parse_context: ParseContext) -> np.ndarray:
    """Return the level index of each row.

    It is -1 for a missing value if `category` has no level for one, and for an unknown level of a category
    with sparse dummies. An unknown level of any other category raises an `InputError`.
    """
    dtype = pl.Enum(category.levels)
    if column.dtype == pl.String and not (exact_matches := column.cast(dtype, strict=False)).has_nulls():
        return exact_matches.to_physical().cast(pl.Int64).to_numpy()
    text = convert_to_labels(column)
    codes = text.cast(dtype, strict=False).to_physical().cast(pl.Int64)
    is_missing = text.is_null() | text.is_in(NA_VALUES)
    if (codes.is_null() & ~is_missing).any():
        codes = codes.fill_null(
            map_labels_to_levels(text, category.levels).cast(dtype).to_physical().cast(pl.Int64)
        )
    is_unknown = codes.is_null() & ~is_missing
    if POOLED_LEVEL in category.levels:
        codes = codes.set(is_unknown, category.levels.index(POOLED_LEVEL))
        is_unknown = codes.is_null() & ~is_missing
    if is_unknown.any() and len(category.levels) <= MAX_DENSE_LEVELS:
        row = is_unknown.arg_true()[0]
        raise InputError(
            messages.level_absent_from_fit(
                column=category.name,
                level=text[row],
                location=parse_context.describe_row(row),
                levels=messages.abbreviate_names(category.levels, MAX_DENSE_LEVELS),
            )
        )
    missing_label_codes = (code for code, level in enumerate(category.levels) if level in NA_VALUES)
    missing_code = len(category.levels) if category.has_missing_level else next(missing_label_codes, -1)
    return np.where(is_unknown.to_numpy(), -1, codes.fill_null(missing_code).to_numpy())


def _build_sparse_dummies(category: Category, column: pl.Series, parse_context: ParseContext) -> Any:
    codes = encode_category(category, column, parse_context)
    rows = np.flatnonzero(codes >= 0)
    return _build_binary_matrix(rows, codes[rows], (len(codes), count_dummies(category)))


def _build_binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    coordinates = (rows.astype(np.int32), columns.astype(np.int32))
    return csr_array((np.ones(len(rows), np.float32), coordinates), shape)


def find_incomplete_sparse_columns(block: Block) -> tuple[int, ...]:
    """Return the sparse columns that contain a NaN."""
    if block.sparse is None or block.sparse.dtype.kind != "f":
        return ()
    return tuple(np.unique(block.sparse.indices[np.isnan(block.sparse.data)]).tolist())


def append_missing_indicators(block: Block, columns: Sequence[int]) -> Block:
    """Append a sparse missing-value indicator for each of `columns`. The dense part is not copied.

    Parameters
    ----------
    block
        Shape (n, p). A NaN in its sparse part becomes zero, since sparse products cannot skip it.
    columns
        The indices of k numeric columns.

    Returns
    -------
    Block
        Shape (n, p + k).
    """
    dense, sparse = block
    indicators = []
    if len(columns) and not dense.shape[1]:
        cells = sparse[:, list(columns)].tocoo()
        is_missing = np.isnan(cells.data)
        indicators.append(_build_binary_matrix(cells.row[is_missing], cells.col[is_missing], cells.shape))
    elif len(columns):
        for row_slice in split_rows(len(dense), len(dense) * len(columns) // BLOCK_CELLS):
            is_missing = np.isnan(dense[row_slice].take(columns, axis=1))
            missing_rows, missing_columns = np.nonzero(is_missing)
            indicators.append(_build_binary_matrix(missing_rows, missing_columns, is_missing.shape))
    if find_incomplete_sparse_columns(block):
        values = np.where(np.isnan(sparse.data), 0, sparse.data)
        sparse = type(sparse)((values, sparse.indices, sparse.indptr), sparse.shape)
    return Block(dense, stack_sparse_blocks([sparse, stack_sparse_blocks(indicators, axis=0)]))
