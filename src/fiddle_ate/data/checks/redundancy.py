"""Find the covariates that are constant, empty, duplicated or ids."""

import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.checks.row_sample import RowSample, sample_rows
from fiddle_ate.data.sample import ExcludedColumn
from fiddle_ate.matrix.moments import Moments
from fiddle_ate.matrix.source import Block
from fiddle_ate.matrix.standardized import Scaling, clip_block
from fiddle_ate.messages import data as messages

# A number that differs in every row may be a date or a rank, and so a confounder: the name must denote an id.
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|seqn)([\W_].*)?|index|unnamed.*|\(column \d+\)|"
    r"(pt|pat|patient|case|subj|subject|user|person|pers|hh|record|row|obs|serial|sample|customer)"
    r"[\W_]?(id|no|nr|num|number|index)?)|.*[a-z](Id|ID)"
)
PROJECTION_TOLERANCE = 1e-9
SCREENING_ROW_COUNT = 24


class RedundancyResult(NamedTuple):
    scaling: Scaling  # in which the redundant matrix columns are inactive
    excluded_columns: list[ExcludedColumn]


def exclude_redundant_columns(
    row_sample: RowSample, moments: Moments, scaling: Scaling, named_covariates: Collection[str]
) -> RedundancyResult:
    """Deactivate each covariate that adds no information, and each indicator that duplicates a column."""
    decoder = row_sample.decoder
    column_fields = np.repeat(np.arange(len(decoder.offsets) - 1), np.diff(decoder.offsets))
    is_indicator = decoder.is_indicator(column_fields)
    column_fields[is_indicator] = (
        decoder.spec.incomplete_column_indices
    )  # an indicator belongs to its numeric column
    id_fields = [
        field
        for field in _find_id_fields(row_sample, moments)
        if decoder.names[field] not in named_covariates
    ]
    scaling = scaling.deactivate_columns(np.flatnonzero(np.isin(column_fields, id_fields)))
    ranks = column_fields + is_indicator * len(column_fields)
    originals = _find_duplicate_columns(row_sample, moments, scaling, ranks)
    is_duplicate = originals >= 0
    is_excluded_field = np.bincount(column_fields, scaling.active_mask & ~is_duplicate) == 0
    is_excluded = is_excluded_field[column_fields]
    reasons = dict.fromkeys(np.flatnonzero(is_excluded_field).tolist(), messages.constant_column())
    reasons |= dict.fromkeys(column_fields[moments.count == 0].tolist(), messages.empty_column())
    reasons |= dict.fromkeys(id_fields, messages.numeric_id_column())
    for column in np.flatnonzero(is_excluded & is_duplicate)[::-1]:
        original = decoder.names[column_fields[originals[column]]]
        reasons[column_fields[column]] = messages.duplicate_column(original=original)
    return RedundancyResult(
        scaling.deactivate_columns(np.flatnonzero(is_excluded | (is_indicator & is_duplicate))),
        [ExcludedColumn(decoder.names[field], reason) for field, reason in reasons.items()],
    )


def _find_id_fields(row_sample: RowSample, moments: Moments) -> list[int]:
    row_count = row_sample.source.shape[0]
    names = row_sample.decoder.spec.numeric_columns
    is_candidate = (moments.maximum - moments.minimum >= row_count - 1) & (moments.count == row_count)
    is_candidate &= moments.minimum == np.round(moments.minimum)
    candidates = [field for field in np.flatnonzero(is_candidate) if _ID_NAME.fullmatch(names[field])]
    return [
        field
        for field, values in row_sample.read_full_columns(np.array(candidates, int))
        if (values % 1 == 0).all() and len(np.unique(values)) == row_count
    ]


def _find_duplicate_columns(
    row_sample: RowSample, moments: Moments, scaling: Scaling, ranks: np.ndarray
) -> np.ndarray:
    """Return for each matrix column one of lower rank that equals it up to an affine map, or -1.

    Columns are compared by their projections on random vectors, first in a few rows and then in all.
    """
    rng = np.random.default_rng(0)
    active_columns = np.flatnonzero(scaling.active_mask)
    rows = sample_rows(np.arange(len(row_sample.rows)), SCREENING_ROW_COUNT)
    directions = rng.standard_normal((len(rows), 1))
    extremes = np.array([moments.minimum, moments.maximum])
    if scaling.limits is not None:
        extremes = extremes.clip(*scaling.limits)
    ranges = np.ptp(extremes[:, active_columns], axis=0) * scaling.inverse_scale[active_columns]
    projections = _project_columns(active_columns, scaling, row_sample.block.select_rows(rows), directions)
    groups = _group_equal_keys(np.abs(projections.ravel()) + ranges)
    candidates = active_columns[np.bincount(groups)[groups] > 1]
    originals = np.full(len(ranks), -1)
    if len(candidates):
        row_count = row_sample.source.shape[0]
        directions = rng.standard_normal((row_count, 2)) / np.sqrt(row_count)
        project_block = partial(_project_columns, candidates, scaling)
        first_keys, second_keys = np.abs(sum(row_sample.source.map(project_block, directions))).T
        groups = _group_equal_keys(first_keys) * len(candidates) + _group_equal_keys(second_keys)
        order = np.lexsort((ranks[candidates], groups))
        lowest_ranked = candidates[order][np.searchsorted(groups[order], groups)]
        originals[candidates] = np.where(ranks[lowest_ranked] < ranks[candidates], lowest_ranked, -1)
    return originals


def _group_equal_keys(keys: np.ndarray) -> np.ndarray:
    """Return one group index for keys that are equal up to rounding."""
    order = np.argsort(keys)
    groups = np.empty(len(keys), int)
    groups[order] = np.cumsum(np.diff(keys[order], prepend=0) > PROJECTION_TOLERANCE)
    return groups


def _project_columns(
    columns: np.ndarray, scaling: Scaling, block: Block, directions: np.ndarray
) -> np.ndarray:
    """Project the standardized `columns` in float64; float32 would confuse similar and equal columns."""
    block = clip_block(block, scaling.limits)
    dense_count = block.dense.shape[1]
    dense_columns = columns[columns < dense_count]
    sparse_columns = columns[columns >= dense_count]
    centered = block.dense.take(dense_columns, axis=1) - scaling.center[dense_columns]
    centered[np.isnan(centered)] = 0
    projections = [centered.T @ directions]
    if len(sparse_columns):
        uncentered = (block.sparse.T @ directions)[sparse_columns - dense_count]
        projections.append(uncentered - np.outer(scaling.center[sparse_columns], directions.sum(0)))
    return np.vstack(projections) * scaling.inverse_scale[columns, None]
