"""Reject rows that repeat far more than expected: duplicates, stacked imputations, or visits of a subject.

Such rows are not independent. They shrink the standard error, and leak across the cross-fitting folds.
Independent discrete data also repeat, so each test compares a count of ties with its expected value.
"""

from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from fiddle_ate.data.checks.row_sample import RowSample
from fiddle_ate.data.sample import TREATMENT_ROLE, Sample
from fiddle_ate.errors import InputError
from fiddle_ate.matrix.sampling import SAMPLING_SEED, sample_indices
from fiddle_ate.matrix.source import Block
from fiddle_ate.messages import data_checks as messages

MIN_REPEATED_SHARE = 0.05  # of the rows; fewer repeats change the standard error by under 5%
MIN_GROUP_COUNT = 20  # of groups of equal rows, on which a test must rest
MAX_MIXED_RATIO = 0.02  # of the groups with several arms, observed to expected
MIN_TIE_RATIO = 20  # of the pairs with equal outcomes, observed to expected
MIN_PAIR_RATIO = 1.2  # of all pairs with equal discrete covariates to those within one arm
HASHED_COLUMN_COUNT = 64  # of the dense columns; a subset can only add coincidental ties
PAIRED_COLUMN_COUNT = 6  # of the columns with the most distinct values, which are tested in pairs
MAX_JOINT_VALUE_RATIO = 1.25  # of the distinct pairs to the distinct values of one column
MAX_RANK_CORRELATION = 0.9  # beyond which one column may be a transform of the other


def check_repeated_rows(row_sample: RowSample, sample: Sample) -> None:
    """Raise an `InputError` that names `cluster` if rows repeat and no cluster was given."""
    if sample.cluster is not None:
        return
    row_count = sample.row_count
    # Each distinct value of a numeric treatment counts as an arm.
    arms = (
        sample.arm
        if sample.arms
        else np.unique_inverse(sample.role_columns[TREATMENT_ROLE].values).inverse_indices
    )
    columns = _select_high_cardinality_columns(row_sample)
    row_hashes, column_values = zip(*row_sample.source.map(partial(_hash_rows, columns)), strict=True)
    keys = np.concatenate(row_hashes)
    if repeat_count := _count_same_arm_repeats(keys, arms):
        raise InputError(messages.rows_repeat_in_covariates(repeat_count=repeat_count, row_count=row_count))
    if repeat_count := _count_exact_duplicates(keys, arms, sample.y):
        raise InputError(messages.rows_duplicated(repeat_count=repeat_count, row_count=row_count))
    names = [row_sample.decoder.names[column] for column in columns]
    candidates = dict(zip(names, np.concatenate(column_values).T, strict=True))
    candidates[sample.outcomes[0].name] = sample.y[:, 0]
    repeated_columns = {
        name: values for name, values in candidates.items() if _meets_repeat_threshold(values)
    }
    for first, second in combinations(repeated_columns, 2):
        if repeat_count := _count_joint_repeats(repeated_columns[first], repeated_columns[second], arms):
            raise InputError(
                messages.rows_repeat_in_column_pair(
                    repeat_count=repeat_count, row_count=row_count, first=first, second=second
                )
            )


def _select_high_cardinality_columns(row_sample: RowSample) -> np.ndarray:
    dense = row_sample.block.dense
    columns = sample_indices(
        min(dense.shape[1], len(row_sample.decoder.spec.numeric_columns)), HASHED_COLUMN_COUNT
    )
    distinct_counts = (np.diff(np.sort(dense[:, columns].astype(float), axis=0), axis=0) > 0).sum(0)
    order = np.argsort(-distinct_counts, kind="stable")[:PAIRED_COLUMN_COUNT]
    return columns[order[distinct_counts[order] >= MIN_GROUP_COUNT]]


def _hash_rows(columns: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each row that does not depend on its block, and the values of `columns`."""
    rng = np.random.default_rng(SAMPLING_SEED)
    values = block.dense[:, sample_indices(block.dense.shape[1], HASHED_COLUMN_COUNT)].astype(float)
    if block.sparse is not None:
        values = np.column_stack([values, block.sparse @ rng.random(block.sparse.shape[1])])
    bits = values.view(np.uint64)
    bits ^= bits >> np.uint64(32)  # integers have their information in the high bits
    multipliers = rng.integers(0, 2**63, bits.shape[1], np.uint64) * np.uint64(2) + np.uint64(1)
    return bits @ multipliers, block.dense[:, columns].astype(float)


def _meets_repeat_threshold(keys: np.ndarray) -> bool:
    repeat_count = np.count_nonzero(np.diff(np.sort(keys)) == 0)
    return bool(repeat_count >= max(MIN_REPEATED_SHARE * len(keys), MIN_GROUP_COUNT))


def _count_same_arm_repeats(keys: np.ndarray, arms: np.ndarray) -> int:
    """Return the number of repeats if rows with equal `keys` nearly always share their arm, else 0.

    Independent rows with equal covariates fall into different arms, wherever the arms overlap.
    """
    if not _meets_repeat_threshold(keys):
        return 0
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    group_arms = np.empty(len(sizes), arms.dtype)
    group_arms[groups] = arms
    is_mixed = np.bincount(groups, arms != group_arms[groups]) > 0
    repeated_sizes = sizes[sizes > 1]
    arm_shares, arm_counts = np.unique_counts(np.bincount(arms) / len(arms))
    expected_pure_count = sum(
        count * (share**repeated_sizes).sum() for share, count in zip(arm_shares, arm_counts, strict=True)
    )
    expected_mixed_count = len(repeated_sizes) - expected_pure_count
    is_dependent = (
        expected_mixed_count >= MIN_GROUP_COUNT and is_mixed.sum() <= MAX_MIXED_RATIO * expected_mixed_count
    )
    return len(keys) - len(sizes) if is_dependent else 0


def _count_joint_repeats(first: np.ndarray, second: np.ndarray, arms: np.ndarray) -> int:
    """Return the number of repeats if two unrelated columns and the arm repeat together, else 0.

    This finds the visits of a subject where other covariates vary. One column is no evidence: amounts that
    were rounded or deflated in each arm separately also repeat within one arm only.
    """
    is_observed = ~np.isnan(first) & ~np.isnan(second)
    first_values, first_codes = np.unique(first[is_observed], return_inverse=True)
    second_values, second_codes = np.unique(second[is_observed], return_inverse=True)
    keys = first_codes * len(second_values) + second_codes
    distinct_keys = np.unique(keys)
    min_distinct_count, max_distinct_count = sorted([len(first_values), len(second_values)])
    if (
        min_distinct_count < MIN_GROUP_COUNT
        or len(distinct_keys) > MAX_JOINT_VALUE_RATIO * max_distinct_count
    ):
        return 0
    if abs(np.corrcoef(np.divmod(distinct_keys, len(second_values)))[0, 1]) > MAX_RANK_CORRELATION:
        return 0
    return _count_same_arm_repeats(keys, arms[is_observed])


def _count_exact_duplicates(keys: np.ndarray, arms: np.ndarray, outcomes: np.ndarray) -> int:
    """Return the number of duplicates if rows with equal `keys` and arm tie in the outcome too often.

    The probability of a tie is measured on the pairs that differ in just one of the two, covariates or arm.
    """
    if not _meets_repeat_threshold(keys):
        return 0
    outcome = max(outcomes.T, key=lambda values: len(np.unique(values)))
    rows = pl.DataFrame({"key": keys, "arm": arms, "outcome": outcome}, nan_to_null=True).drop_nulls()
    duplicate_sizes = rows.group_by(rows.columns).len()["len"]
    duplicate_count = len(rows) - len(duplicate_sizes)
    if duplicate_count < MIN_REPEATED_SHARE * len(rows) or (duplicate_sizes > 1).sum() < MIN_GROUP_COUNT:
        return 0

    def count_pairs(*columns: str) -> float:
        sizes = rows.group_by(columns).len()["len"].to_numpy().astype(float)
        return float(sizes @ (sizes - 1)) / 2

    cell_pairs = count_pairs("key", "arm")
    tied_pairs = count_pairs("key", "arm", "outcome")
    is_noise_free = tied_pairs == cell_pairs and count_pairs("key") > MIN_PAIR_RATIO * cell_pairs
    tie_probability = max(
        (count_pairs(column, "outcome") - tied_pairs) / max(count_pairs(column) - cell_pairs, 1)
        for column in ("key", "arm")
    )
    is_dependent = tied_pairs > MIN_TIE_RATIO * tie_probability * cell_pairs and not is_noise_free
    return duplicate_count if is_dependent else 0
