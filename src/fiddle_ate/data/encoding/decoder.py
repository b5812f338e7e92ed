"""Decode the covariates from the blocks of an encoded source.

A *field* is a numeric column, a category or a missing-value indicator, indexed in the order of the
specification. The values of a category are level indices, with NaN for a missing value.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fiddle_ate.data.encoding.encoder import compute_dummy_offsets
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.matrix.source import Block, Source


@dataclass(frozen=True, eq=False)
class CovariateDecoder:
    """Maps the fields of `spec` to matrix columns, and decodes their values."""

    spec: EncodingSpec
    missing_labels: tuple[str, ...] = ()  # levels that are also decoded as missing values

    @cached_property
    def offsets(self) -> np.ndarray:
        """Field k occupies the matrix columns `offsets[k]:offsets[k + 1]`."""
        dummy_offsets = compute_dummy_offsets(self.spec)
        indicator_stops = dummy_offsets[-1] + 1 + np.arange(len(self.spec.incomplete_column_indices))
        return np.concatenate([np.arange(dummy_offsets[0]), dummy_offsets, indicator_stops])

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The covariate from which each field derives."""
        return (
            *self.spec.numeric_columns,
            *(category.name for category in self.spec.categories),
            *(self.spec.numeric_columns[column] for column in self.spec.incomplete_column_indices),
        )

    def is_category(self, fields: np.ndarray) -> np.ndarray:
        return (fields >= len(self.spec.numeric_columns)) & ~self.is_indicator(fields)

    def is_indicator(self, fields: np.ndarray) -> np.ndarray:
        return fields >= len(self.spec.numeric_columns) + len(self.spec.categories)

    def decode_block(self, fields: np.ndarray, block: Block) -> np.ndarray:
        """Return the values of `fields` as floats, shape (row count, field count)."""
        values = extract_columns(self.offsets[fields], block)
        dense_count = block.dense.shape[1]
        for index in np.flatnonzero(self.is_category(fields)):
            field = fields[index]
            category = self.spec.categories[field - len(self.spec.numeric_columns)]
            start = self.offsets[field]
            stop = self.offsets[field + 1]
            if stop - start > 1:
                if start < dense_count:
                    dummies = block.dense[:, start:stop]
                else:
                    dummies = block.sparse[:, start - dense_count : stop - dense_count]
                values[:, index] = dummies @ np.arange(stop - start, dtype=float)
            missing_codes = [
                code for code, level in enumerate(category.levels) if level in self.missing_labels
            ]
            values[np.isin(values[:, index], [*missing_codes, len(category.levels)]), index] = np.nan
        return values

    def decode_source(
        self, source: Source, fields: np.ndarray, row_mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Decode `fields` in one pass over `source`, for all rows or for those in `row_mask`."""
        if row_mask is None:
            return np.concatenate(list(source.map(partial(self.decode_block, fields))))
        return np.concatenate(list(source.map(partial(self._decode_masked_rows, fields), row_mask)))

    def _decode_masked_rows(self, fields: np.ndarray, block: Block, row_mask: np.ndarray) -> np.ndarray:
        return self.decode_block(fields, block.select_rows(np.flatnonzero(row_mask)))


def extract_columns(columns: np.ndarray, block: Block) -> np.ndarray:
    """Return an unscaled float64 copy of some matrix columns."""
    dense_count = block.dense.shape[1]
    is_dense = columns < dense_count
    if is_dense.all():
        return block.dense[:, columns].astype(float, copy=False)
    values = np.empty((len(block.dense), len(columns)))
    values[:, is_dense] = block.dense[:, columns[is_dense]]
    values[:, ~is_dense] = block.sparse[:, columns[~is_dense] - dense_count].toarray()
    return values
