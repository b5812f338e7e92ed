"""The covariates whose values may identify groups of rows, such as sites, and their level codes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fiddle_ate.data.encoding.decoder import CovariateDecoder, extract_columns
from fiddle_ate.data.sample import Dataset, EncodingSpec
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.matrix.source import Block, Source, concatenate_blocks
from fiddle_ate.matrix.standardized import Matrix

MIN_LEVEL_COUNT = 5
MIN_TIED_SHARE = 0.1  # of the sampled values of a column that is not integer-valued
MIN_NONZERO_SHARE = 0.5  # of the sampled values of a sparse column
SCREENING_ROW_COUNT = 200
EDGE_COLUMN_COUNT = 32  # of more numeric candidates, this many at either end of the table are used
MIN_BATCH_COLUMNS = 16
BATCH_CELLS = 1 << 21
# In a category with this many levels, those with fewer rows than this are left to the level effects.
MANY_LEVEL_COUNT = 10
MIN_DUMMY_ROWS = 50
MAX_LEVEL_COVARIATES = 6  # that get level effects


@dataclass(frozen=True, kw_only=True, eq=False)
class LevelColumn:
    """One covariate as level codes. Missing values are one level."""

    name: str
    codes: np.ndarray  # (n,) from 0; a code may have no rows
    is_categorical: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class LevelCandidates:
    """The covariates that may have level effects. Their values are read on demand."""

    source: Source
    decoder: CovariateDecoder
    fields: np.ndarray
    rare_dummies: np.ndarray  # the matrix columns of the levels that are left to the level effects
    forced_names: frozenset[str] = frozenset()  # the covariates in `always_adjust` that have such levels

    def count_columns(self, *, is_categorical: bool) -> int:
        """Return the number of categorical, or of numeric, candidates."""
        return int(np.count_nonzero(self.decoder.is_category(self.fields) == is_categorical))

    def read_columns(self) -> Iterator[LevelColumn]:
        """Yield each candidate, with one pass over the source for each batch of columns."""
        batch_size = max(MIN_BATCH_COLUMNS, BATCH_CELLS // self.source.shape[0])
        for start in range(0, len(self.fields), batch_size):
            fields = self.fields[start : start + batch_size]
            for field, values in zip(fields, self.decoder.decode_source(self.source, fields).T, strict=True):
                yield LevelColumn(
                    name=self.decoder.names[field],
                    codes=encode_values(values),
                    is_categorical=bool(self.decoder.is_category(field)),
                )


def find_level_candidates(dataset: Dataset) -> LevelCandidates:
    """Return the active categories with several levels, and the numeric columns whose values repeat."""
    matrix = dataset.matrix
    decoder = CovariateDecoder(dataset.sample.encoding.spec)
    is_active = matrix.scaling.active_mask
    numeric_count = len(decoder.spec.numeric_columns)
    fields = _find_code_columns(dataset, np.flatnonzero(is_active[:numeric_count])).tolist()
    for field, category in enumerate(decoder.spec.categories, numeric_count):
        dummies = slice(decoder.offsets[field], decoder.offsets[field + 1])
        if len(category.levels) >= MIN_LEVEL_COUNT and is_active[dummies].any():
            fields.append(field)
    rare_dummies = find_rare_dummies(decoder.spec, matrix)
    return LevelCandidates(
        source=matrix.source,
        decoder=decoder,
        fields=np.array(fields, np.intp),
        rare_dummies=np.concatenate([np.empty(0, np.intp), *rare_dummies.values()]),
        forced_names=frozenset(dataset.sample.encoding.always_adjust).intersection(rare_dummies),
    )


def find_rare_dummies(spec: EncodingSpec, matrix: Matrix) -> dict[str, np.ndarray]:
    """Return, by category, the matrix columns of the levels that are left to the level effects."""
    offsets = CovariateDecoder(spec).offsets
    rare_dummies = {}
    for field, category in enumerate(spec.categories, len(spec.numeric_columns)):
        dummies = slice(offsets[field], offsets[field + 1])
        if len(category.levels) >= MANY_LEVEL_COUNT and matrix.scaling.active_mask[dummies].any():
            is_rare = np.round(matrix.scaling.center[dummies] * matrix.shape[0]) < MIN_DUMMY_ROWS
            if is_rare.any():
                rare_dummies[category.name] = dummies.start + np.flatnonzero(is_rare)
    names = sorted(rare_dummies, key=lambda name: len(rare_dummies[name]), reverse=True)
    if len(names) > MAX_LEVEL_COVARIATES:
        # Not all can get level effects, and the ridge correction needs the dummies of the others.
        del names[MAX_LEVEL_COVARIATES // 2 :]
    return {name: rare_dummies[name] for name in names}


def encode_values(values: np.ndarray) -> np.ndarray:
    """Return codes below `len(values) + 1` that are equal exactly where `values` are, or both are NaN."""
    offsets = values - np.fmin.reduce(values)
    if np.fmax.reduce(offsets) < len(values) and not (values > np.floor(values)).any():
        return np.nan_to_num(offsets + 1, nan=0).astype(np.intp)  # avoids a sort
    return np.unique(values, return_inverse=True)[1]


def _find_code_columns(dataset: Dataset, columns: np.ndarray) -> np.ndarray:
    """Return those of the numeric `columns` that are integer-valued or tied in a sample of the rows."""
    if not len(columns):
        return columns
    block = dataset.screening_block or _sample_block(dataset.matrix.source)
    row_count, dense_count = block.dense.shape
    if block.sparse is not None:
        entry_counts = np.bincount(block.sparse.indices, minlength=block.sparse.shape[1])
        is_filled = np.r_[np.ones(dense_count, bool), entry_counts >= MIN_NONZERO_SHARE * row_count]
        columns = columns[is_filled[columns]]
    values = np.sort(extract_columns(columns, block), axis=0)
    distinct_counts = 1 + (values[1:] > values[:-1]).sum(0)
    is_tied = (values[1:] == values[:-1]).sum(0) >= MIN_TIED_SHARE * row_count
    is_integer = ~(values > np.floor(values)).any(0)
    columns = columns[(distinct_counts >= MIN_LEVEL_COUNT) & (is_tied | is_integer)]
    # So many are measurements, such as counts or pixels, and the codes of a table precede or follow those.
    return np.union1d(columns[:EDGE_COLUMN_COUNT], columns[-EDGE_COLUMN_COUNT:])


def _sample_block(source: Source) -> Block:
    rows = sample_indices(source.shape[0], SCREENING_ROW_COUNT)
    return concatenate_blocks(list(source.take(rows).map(Block._make)))
