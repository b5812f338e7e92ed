"""One pass over the encoded covariates: their moments, their fingerprint and a sample of rows.

Saved files store the fingerprint, and `data=` is accepted only if it gives the same one. The algorithm must
therefore never change: neither the hashed values, nor their order, nor their rounding, nor the constants.
"""

from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.encoding.decoder import extract_columns
from fiddle_ate.matrix.moments import Moments, compute_block_moments
from fiddle_ate.matrix.source import Block, Source, concatenate_blocks

FINGERPRINT_COLUMN_COUNT = 3
FINGERPRINT_DECIMALS = 8
FINGERPRINT_LENGTH = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class CovariateScan:
    moments: Moments
    fingerprint: str
    sampled_rows: np.ndarray  # indices among the analyzed rows
    sampled_block: Block


class _BlockScan(NamedTuple):
    moments: Moments
    row_order_bytes: bytes
    sampled_block: Block


def scan_covariates(source: Source, sample_mask: np.ndarray) -> CovariateScan:
    """Scan `source`, and copy the rows in `sample_mask`.

    The fingerprint covers the moments of every column and, to detect reordered rows, a few whole columns.
    """
    digest = sha256()
    moments = None
    sampled_blocks = []
    for scan in source.map(_scan_block, sample_mask, stage="Reading the covariates"):
        moments = scan.moments if moments is None else moments.merge(scan.moments)
        digest.update(scan.row_order_bytes)
        sampled_blocks.append(scan.sampled_block)
    assert moments is not None
    with np.errstate(all="ignore"):
        # Rounded, since the last digits of a mean depend on the machine and on the partitioning.
        magnitudes = np.abs(moments.maximum) + np.abs(moments.minimum)
        relative_means = np.round((moments.mean - moments.minimum) / magnitudes * np.pi, FINGERPRINT_DECIMALS)
    digest.update(
        _serialize_floats(np.array([moments.count, moments.minimum, moments.maximum, relative_means]))
    )
    return CovariateScan(
        moments=moments,
        fingerprint=digest.hexdigest()[:FINGERPRINT_LENGTH],
        sampled_rows=np.flatnonzero(sample_mask),
        sampled_block=concatenate_blocks(sampled_blocks),
    )


def _scan_block(block: Block, sample_mask: np.ndarray) -> _BlockScan:
    dense_count = block.dense.shape[1]
    columns = np.linspace(0, dense_count - 1, min(dense_count, FINGERPRINT_COLUMN_COUNT)).astype(int)
    hashed_values = extract_columns(columns, block)
    if block.sparse is not None:
        index_sums = np.concatenate([[0], np.cumsum(block.sparse.indices, dtype=np.int64)])
        hashed_values = np.column_stack([hashed_values, np.diff(index_sums[block.sparse.indptr])])
    sampled_block = block.select_rows(np.flatnonzero(sample_mask))
    return _BlockScan(compute_block_moments(block), _serialize_floats(hashed_values), sampled_block)


def _serialize_floats(values: np.ndarray) -> bytes:
    """Return bytes that are the same for every NaN, and for both signs of zero."""
    return np.where(np.isnan(values), np.inf, values + 0.0).astype("<f8").tobytes()
