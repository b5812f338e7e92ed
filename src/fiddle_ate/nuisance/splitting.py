"""The assignment of rows to folds, and the subsample on which the learners train."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.messages import nuisance as messages
from fiddle_ate.nuisance.task import RowStructure
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.selection.working_set import MAX_NARROW_COLUMNS

MAX_FULL_SAMPLE_ROWS = 40_000
SUBSAMPLE_GROWTH_EXPONENT = 0.6
SMALL_SAMPLE_ROWS = 2000
SMALL_SAMPLE_FOLDS = 10
DEFAULT_FOLDS = 5
SUBSAMPLED_FOLDS = 3
# Splits are repeated below the first number of rows, and for a narrow matrix with few folds below the second.
REPEATED_SPLIT_ROWS = 1000
NARROW_REPEATED_SPLIT_ROWS = 8000
SMALL_SAMPLE_REPEATS = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Splits:
    """Repeated partitions of the rows. A split is one fold of one repeat, with its training rows."""

    folds: np.ndarray  # (repeats, n)
    fold_count: int

    @property
    def split_count(self) -> int:
        return len(self.folds) * self.fold_count

    def compute_split_indices(self) -> np.ndarray:
        """Return the split that holds out each row, shape (repeats, n)."""
        return self.folds + self.fold_count * np.arange(len(self.folds), dtype=np.int16)[:, None]


def draw_splits(
    shape: tuple[int, int],
    rows: RowStructure,
    config: LearnerConfig,
    max_full_sample_rows: int,
    rng: np.random.Generator,
) -> Splits:
    """Partition the rows of a matrix of `shape`.

    Under "auto", small samples get more folds, to train on more rows, and more repeats, to average over.
    """
    row_count, column_count = shape
    unit_count = row_count if rows.clusters is None else int(rows.clusters.max()) + 1
    if config.folds != "auto":
        fold_count = int(config.folds)
    elif row_count < SMALL_SAMPLE_ROWS:
        fold_count = min(SMALL_SAMPLE_FOLDS, unit_count)
    else:
        fold_count = min(DEFAULT_FOLDS if row_count <= max_full_sample_rows else SUBSAMPLED_FOLDS, unit_count)
    if fold_count > unit_count:
        raise InputError(messages.too_many_folds(unit_count=unit_count, fold_count=fold_count))
    is_small_narrow_sample = (
        SMALL_SAMPLE_ROWS <= row_count < NARROW_REPEATED_SPLIT_ROWS and column_count <= MAX_NARROW_COLUMNS
    )
    auto_repeats = SMALL_SAMPLE_REPEATS if row_count < REPEATED_SPLIT_ROWS or is_small_narrow_sample else 1
    repeat_count = auto_repeats if config.repeats == "auto" else int(config.repeats)
    folds = [assign_folds(rows.strata, rows.clusters, fold_count, rng) for _ in range(repeat_count)]
    return Splits(folds=np.array(folds), fold_count=fold_count)


def assign_folds(
    strata: np.ndarray, clusters: np.ndarray | None, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign rows, or whole clusters, to the folds in rotation within each stratum; return shape (n,).

    A cluster belongs to the rarest stratum that it contains, so that rare strata reach every fold.
    """
    if clusters is None:
        unit_strata = strata
        order = rng.permutation(len(strata))
    else:
        frequency_ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))[strata]
        unit_strata = np.full(clusters.max() + 1, frequency_ranks.max())
        np.minimum.at(unit_strata, clusters, frequency_ranks)
        order = rng.permutation(len(unit_strata))
        # Clusters of similar size are assigned consecutively, which balances the sizes of the folds.
        order = order[np.argsort(-np.log2(np.bincount(clusters)[order]).astype(int), kind="stable")]
    order = order[np.argsort(unit_strata[order].astype(np.uint16), kind="stable")]
    folds = np.empty(len(order), np.int8)
    folds[order] = np.arange(len(order)) % fold_count
    return folds if clusters is None else folds[clusters]


class Subsample(NamedTuple):
    rows: np.ndarray  # sorted
    inclusion_probabilities: np.ndarray  # by class


def subsample_training_rows(
    classes: np.ndarray, max_full_sample_rows: int, rng: np.random.Generator
) -> Subsample | None:
    """Draw the rows on which the learners train, given each row's class; return None for all rows.

    Their number m grows like n to the power 0.6. The estimate's bias is a product of two learners' errors,
    of order 1 / m at best, so it keeps shrinking faster than the standard error. Frequent classes are
    downsampled first, and rare ones are kept complete.
    """
    row_count = len(classes)
    if row_count <= max_full_sample_rows:
        return None
    counts = np.bincount(classes)
    sorted_counts = np.sort(counts)
    subsample_size = max_full_sample_rows * (row_count / max_full_sample_rows) ** SUBSAMPLE_GROWTH_EXPONENT
    smaller_class_rows = np.cumsum(sorted_counts) - sorted_counts
    max_class_size = ((subsample_size - smaller_class_rows) / np.arange(len(counts), 0, -1)).max()
    probabilities = np.minimum(max_class_size / np.maximum(counts, 1), 1)
    return Subsample(np.flatnonzero(rng.random(row_count) < probabilities[classes]), probabilities)
