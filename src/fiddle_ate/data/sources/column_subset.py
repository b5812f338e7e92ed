"""Some columns of a large array, with its missing-value codes applied, as a source that never copies it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fiddle_ate.data.encoding.encoder import append_missing_indicators, compute_dummy_offsets
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.data.sources.store import MissingCodes
from fiddle_ate.io.parsing.columns import parse_numeric_codes
from fiddle_ate.io.readers.in_memory import parse_column_indices
from fiddle_ate.matrix.moments import view_as_float
from fiddle_ate.matrix.source import Block, InMemorySource


@dataclass(frozen=True, eq=False)
class ColumnSubsetSource:
    """A `Source` that encodes each block when a pass reads it."""

    array_source: InMemorySource
    spec: EncodingSpec
    column_indices: np.ndarray  # of the numeric columns of `spec`, in the array
    code_masks: dict[float, np.ndarray]  # for each missing-value code, the numeric columns that have it
    dummies: Block  # of the categories of `spec`, for the selected rows

    is_resident = True

    @classmethod
    def from_array(
        cls, array_source: InMemorySource, spec: EncodingSpec, codes: MissingCodes, dummies: Block
    ) -> ColumnSubsetSource:
        codes_by_column = [codes.get(name, ()) for name in spec.numeric_columns]
        code_masks: dict[float, np.ndarray] = {}
        for code in set().union(*codes_by_column):
            has_code = np.array([code in column_codes for column_codes in codes_by_column])
            for value in parse_numeric_codes([code]):
                code_masks[value] = code_masks.get(value, False) | has_code
        return cls(
            array_source, spec, np.array(parse_column_indices(spec.numeric_columns), int), code_masks, dummies
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.array_source.shape[0], compute_dummy_offsets(self.spec)[-1] + len(
            self.spec.incomplete_column_indices
        )

    def map[T](self, job: Callable[..., T], *per_row: np.ndarray, stage: str = "") -> Iterator[T]:
        rows = np.arange(self.shape[0])
        return self.array_source.map(partial(self._encode_and_apply, job), rows, *per_row, stage=stage)

    def take(self, rows: np.ndarray) -> ColumnSubsetSource:
        return replace(
            self, array_source=self.array_source.take(rows), dummies=self.dummies.select_rows(rows)
        )

    def _encode_and_apply[T](
        self, job: Callable[..., T], block: Block, rows: np.ndarray, *per_row: np.ndarray
    ) -> T:
        dense = view_as_float(block.dense.take(self.column_indices, axis=1))
        for value, column_mask in self.code_masks.items():
            dense = np.where((dense == value) & column_mask, np.nan, dense)
        dummies = self.dummies.select_rows(rows)
        dense = np.hstack([dense, dummies.dense]) if dummies.dense.size else dense
        return job(
            append_missing_indicators(Block(dense, dummies.sparse), self.spec.incomplete_column_indices),
            *per_row,
        )
