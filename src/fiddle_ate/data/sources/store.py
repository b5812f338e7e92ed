"""The interface to the covariates of a table, and the recoding that its implementations share."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol, Self

import numpy as np
import polars as pl

from fiddle_ate.data.encoding.fitting import FittedEncoding
from fiddle_ate.data.sample import EncodingSpec
from fiddle_ate.io.parsing.columns import mask_missing_codes, replace_codes_with_labels
from fiddle_ate.io.table_reader import ParseContext, TableReader, ValueLabels
from fiddle_ate.matrix.source import Source

type MissingCodes = Mapping[str, Sequence[str]]
"""The declared missing-value codes of each column that has any."""


class CovariateStore(Protocol):
    """The covariates of a table, in memory or streamed, and some other columns in memory."""

    @property
    def table(self) -> TableReader: ...

    @property
    def frame(self) -> pl.DataFrame:
        """The selected rows of the other columns. It may include covariates too."""

    @property
    def rows(self) -> np.ndarray | None:
        """The input indices of the selected rows, or None for all rows."""

    @property
    def input_row_count(self) -> int: ...

    @property
    def parse_context(self) -> ParseContext:
        """The parse context of the selected rows."""

    @property
    def dtypes(self) -> Mapping[str, pl.DataType]:
        """The type of every covariate, except optionally those that are stored as plain numbers."""

    def select_rows(self, rows: np.ndarray | None, categorical: Collection[str]) -> Self:
        """Select input rows, and apply the value labels of the covariates. Call once, before encoding."""

    def fit_encoding(self, categorical: Collection[str]) -> FittedEncoding:
        """Decide from the selected rows how to encode each covariate."""

    def build_source(self, spec: EncodingSpec) -> Source:
        """Encode the selected rows. A later call may add missing-value indicators or drop columns."""


def read_masked_columns(
    table: TableReader, names: Sequence[str], label_names: Collection[str], codes: MissingCodes
) -> pl.DataFrame:
    """Read the columns `names`, those among `label_names` as text, with null for the missing-value codes."""
    if not names:
        return pl.DataFrame()
    frame = table.read_columns(names, {name for name in names if name in label_names})
    if not codes:
        return frame
    return pl.DataFrame(
        [
            mask_missing_codes(column, codes[column.name], table.value_labels.get(column.name))
            if column.name in codes
            else column
            for column in frame
        ]
    )


def take_frame_rows(frame: pl.DataFrame, rows: np.ndarray | None) -> pl.DataFrame:
    """Return `rows` of a frame that may have no columns."""
    return frame if rows is None or not frame.width else frame[rows]


def apply_value_labels(column: pl.Series, labels: ValueLabels | None, *, is_categorical: bool) -> pl.Series:
    """Replace codes by labels if every code has one; a scale with labels only at its ends stays numeric."""
    if not labels or not column.count():
        return column
    if is_categorical or all(code in labels for code in column.drop_nulls().unique()):
        return replace_codes_with_labels(column, labels)
    return column
