"""The rows on which every column is screened, stratified by arm and by outcome class."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.sample import BINARY_LEVEL_COUNT, Sample
from fiddle_ate.data.scan import CovariateScan
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.matrix.source import Block, Source
from fiddle_ate.matrix.standardized import Scaling

MAX_DISCRETE_VALUES = 12  # a numeric column with no more distinct values may hold arbitrary codes
HEAD_ROW_COUNT = 200  # these rows suffice to show that most continuous columns are not discrete
SAMPLE_CELLS_PER_ARM = 1 << 15
MIN_ROWS_PER_ARM = 20
MAX_ROWS_PER_ARM = 200
MIN_ROWS_PER_CLASS = 4
MIN_SPARSE_ENTRIES = 4  # in the sampled rows; a column with fewer cannot leak a target, and stays sparse
MAX_BATCH_CELLS = 1 << 24


def sample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Return a random sample of at most `count` of `rows`."""
    return rows[sample_indices(len(rows), count)]


def encode_classes(values: np.ndarray) -> np.ndarray | None:
    """Return the class indices of a discrete column, with -1 for a missing value; None for any other."""
    is_observed = ~np.isnan(values)
    observed = values[is_observed]
    if len(np.unique(observed[:HEAD_ROW_COUNT])) > MAX_DISCRETE_VALUES:
        return None
    distinct = np.unique(observed)
    if len(distinct) > MAX_DISCRETE_VALUES:
        return None
    return np.where(is_observed, np.searchsorted(distinct, values), -1)


def sample_stratified_rows(classes: np.ndarray, count: int) -> np.ndarray:
    """Return about `count` rows, equally many of each class that has enough."""
    present_classes = np.flatnonzero(np.bincount(classes[classes >= 0]))
    class_size = max(count // len(present_classes), MIN_ROWS_PER_CLASS)
    return np.concatenate(
        [sample_rows(np.flatnonzero(classes == index), class_size) for index in present_classes]
    )


def select_screening_rows(sample: Sample, column_count: int) -> np.ndarray:
    """Return a mask of some rows of each arm, and of twice as many for each outcome."""
    arm_size = int(np.clip(SAMPLE_CELLS_PER_ARM // column_count, MIN_ROWS_PER_ARM, MAX_ROWS_PER_ARM))
    outcome_size = 2 * arm_size
    mask = np.zeros(sample.row_count, bool)
    mask[sample_stratified_rows(sample.arm, arm_size * max(len(sample.arms), BINARY_LEVEL_COUNT))] = True
    for values in sample.y.T:
        classes = encode_classes(values)
        if classes is not None:
            mask[sample_stratified_rows(classes, outcome_size)] = True
        elif np.count_nonzero(mask & ~np.isnan(values)) < outcome_size:
            mask[sample_rows(np.flatnonzero(~np.isnan(values)), outcome_size)] = True
    return mask


@dataclass(frozen=True, eq=False, kw_only=True)
class RowSample:
    """Some rows of the covariates, and the source from which to read a column in full."""

    source: Source
    decoder: CovariateDecoder
    rows: np.ndarray  # indices among the analyzed rows
    block: Block
    fields: np.ndarray  # the indices of those that are screened
    values: np.ndarray  # (row count, field count)

    @classmethod
    def from_scan(
        cls, source: Source, decoder: CovariateDecoder, scaling: Scaling, scan: CovariateScan
    ) -> RowSample:
        block = scan.sampled_block
        is_screened = scaling.active_mask.copy()
        if block.sparse is not None:
            entry_counts = np.bincount(block.sparse.indices, minlength=block.sparse.shape[1])
            is_screened[block.dense.shape[1] :] &= entry_counts >= MIN_SPARSE_ENTRIES
        all_fields = np.arange(len(decoder.offsets) - 1)
        fields = all_fields[is_screened[decoder.offsets[:-1]] | decoder.is_category(all_fields)]
        values = decoder.decode_block(fields, block)
        return cls(
            source=source, decoder=decoder, rows=scan.sampled_rows, block=block, fields=fields, values=values
        )

    def read_full_columns(self, fields: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each of `fields` with its values in all rows, read in batches that bound the memory."""
        batch_size = max(1, MAX_BATCH_CELLS // self.source.shape[0])
        for start in range(0, len(fields), batch_size):
            batch = fields[start : start + batch_size]
            yield from zip(batch.tolist(), self.decoder.decode_source(self.source, batch).T, strict=True)
