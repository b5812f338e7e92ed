"""The covariate stores for data in memory: a numeric block, a large array, or a frame."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from fiddle_ate.data.encoding.encoder import (
    append_missing_indicators,
    encode_frame,
    find_incomplete_sparse_columns,
)
from fiddle_ate.data.encoding.fitting import FittedEncoding, count_label_values, fit_encoding_spec
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.data.sources.column_subset import ColumnSubsetSource
from fiddle_ate.data.sources.store import (
    MissingCodes,
    apply_value_labels,
    read_masked_columns,
    take_frame_rows,
)
from fiddle_ate.errors import InputError
from fiddle_ate.io.table_reader import ParseContext, TableReader
from fiddle_ate.matrix.source import BLOCK_CELLS, Block, InMemorySource, Source, concatenate_blocks
from fiddle_ate.messages import data as messages

MAX_LISTED_RECODED_COLUMNS = 3


class _BlockCache:
    """The block of the most recent specification, without its missing-value indicators."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int], Block] = {}

    def get_block(self, spec: EncodingSpec, encode_block: Callable[[EncodingSpec], Block]) -> Block:
        # A specification only ever loses columns, so their counts identify it.
        key = (len(spec.numeric_columns), len(spec.categories))
        if key not in self._blocks:
            self._blocks.clear()
            self._blocks[key] = encode_block(spec)
        return append_missing_indicators(self._blocks[key], spec.incomplete_column_indices)


@dataclass(frozen=True, eq=False, kw_only=True)
class _InMemoryCovariates:
    """The part of `CovariateStore` that does not depend on how the covariates are stored."""

    table: TableReader
    names: Sequence[str]
    frame: pl.DataFrame
    input_row_count: int
    rows: np.ndarray | None = None

    @property
    def parse_context(self) -> ParseContext:
        return replace(self.table.parse_context, row_indices=self.rows)

    @property
    def dtypes(self) -> Mapping[str, pl.DataType]:
        return self.frame.schema

    def select_rows(self, rows: np.ndarray | None, categorical: Collection[str]) -> Self:
        frame = take_frame_rows(self.frame, rows)
        if labeled_names := self.table.value_labels.keys() & self.names:
            frame = frame.with_columns(
                apply_value_labels(
                    frame[name], self.table.value_labels[name], is_categorical=name in categorical
                )
                for name in labeled_names
            )
        return replace(self, frame=frame, rows=rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockCovariates(_InMemoryCovariates):
    """Plain numbers that need no recoding, and are used as the table stores them."""

    block: Block  # of all input rows
    _cache: _BlockCache = field(default_factory=_BlockCache)

    def fit_encoding(self, categorical: Collection[str]) -> FittedEncoding:
        return FittedEncoding(
            EncodingSpec(
                tuple(self.names), incomplete_column_indices=find_incomplete_sparse_columns(self.block)
            )
        )

    def build_source(self, spec: EncodingSpec) -> Source:
        return InMemorySource(self._cache.get_block(spec, self._select_columns), self.rows)

    def encode_rows(self, spec: EncodingSpec, rows: np.ndarray | None, parse_context: ParseContext) -> Block:
        """Return `rows` of all the covariates, which `spec` lists, as one block without indicators."""
        return self.block if rows is None else self.block.select_rows(rows)

    def _select_columns(self, spec: EncodingSpec) -> Block:
        block = (
            self.block
            if len(spec.numeric_columns) == len(self.names)
            else self.table.read_block(spec.numeric_columns)
        )
        assert block is not None
        return block


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrayCovariates(_InMemoryCovariates):
    """Columns of an array that is too large to copy. Only the categorical ones are in `frame`."""

    array: np.ndarray
    codes: MissingCodes

    def fit_encoding(self, categorical: Collection[str]) -> FittedEncoding:
        categories = self.frame[[name for name in self.names if name in categorical]]
        return fit_encoding_spec(self.names, count_label_values(categories, categorical), self.parse_context)

    def build_source(self, spec: EncodingSpec) -> Source:
        array_source = InMemorySource(Block(self.array), self.rows)
        dummies = Block(np.empty((array_source.shape[0], 0)))
        if spec.categories:
            dummies = encode_frame(EncodingSpec(categories=spec.categories), self.parse_context, self.frame)
        return ColumnSubsetSource.from_array(array_source, spec, self.codes, dummies)

    def encode_rows(self, spec: EncodingSpec, rows: np.ndarray | None, parse_context: ParseContext) -> Block:
        """Return `rows` of all the covariates, which `spec` lists, as one block without indicators."""
        return concatenate_blocks(
            list(self.select_rows(rows, ()).build_source(spec).map(lambda block: block))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameCovariates(_InMemoryCovariates):
    """Columns of any type, which are all in `frame`."""

    _cache: _BlockCache = field(default_factory=_BlockCache)

    def fit_encoding(self, categorical: Collection[str]) -> FittedEncoding:
        value_counts = count_label_values(self.frame[list(self.names)], categorical)
        return fit_encoding_spec(self.names, value_counts, self.parse_context)

    def build_source(self, spec: EncodingSpec) -> Source:
        return InMemorySource(self._cache.get_block(spec, self._encode_frame), None)

    def encode_rows(self, spec: EncodingSpec, rows: np.ndarray | None, parse_context: ParseContext) -> Block:
        """Return `rows` of all the covariates, which `spec` lists, as one block without indicators."""
        return encode_frame(spec, parse_context, self.select_rows(rows, ()).frame)

    def _encode_frame(self, spec: EncodingSpec) -> Block:
        return encode_frame(spec, self.parse_context, self.frame)


def load_covariates(
    table: TableReader,
    names: Sequence[str],
    *,
    other_names: Sequence[str],
    label_names: Collection[str],
    codes: MissingCodes,
) -> BlockCovariates | ArrayCovariates | FrameCovariates:
    """Load the covariates `names` into the store that copies the fewest values."""

    def read_frame(covariate_names: Sequence[str]) -> pl.DataFrame:
        frame_names = list(dict.fromkeys([*covariate_names, *other_names]))
        return read_masked_columns(table, frame_names, label_names, codes)

    recoded_names = (
        [name for name in names if name in label_names or name in codes] if label_names or codes else []
    )
    if recoded_names and table.is_sparse:
        listed_names = messages.abbreviate_names(recoded_names, MAX_LISTED_RECODED_COLUMNS)
        raise InputError(messages.sparse_matrix_recoded(columns=listed_names))
    if not recoded_names and (block := table.read_block(names)) is not None:
        return BlockCovariates(
            table=table, names=names, frame=read_frame(()), input_row_count=len(block.dense), block=block
        )
    if table.array is not None and len(table.array) * len(names) > BLOCK_CELLS:
        return ArrayCovariates(
            table=table,
            names=names,
            frame=read_frame([name for name in recoded_names if name in label_names]),
            input_row_count=len(table.array),
            array=table.array,
            codes=codes,
        )
    frame = read_frame(names)
    return FrameCovariates(table=table, names=names, frame=frame, input_row_count=len(frame))
