"""Subsamples of rows do not depend on the row order."""

import numpy as np
import pytest
from scipy import stats

from fiddle_ate.matrix.sampling import sample_indices


def test_sample_indices_is_sorted_distinct_and_reproducible():
    indices = sample_indices(100_000, 3000)
    assert len(indices) == 3000
    assert (np.diff(indices) > 0).all()
    assert np.array_equal(indices, sample_indices(100_000, 3000))
    assert np.array_equal(sample_indices(7, 7), np.arange(7))


@pytest.mark.parametrize("row_count", [6000, 120_000])
def test_sample_indices_is_uniform_over_periods_and_blocks(row_count):
    indices = sample_indices(row_count, 3000)
    for cells in (indices % 12, indices * 12 // row_count):
        assert stats.chisquare(np.bincount(cells, minlength=12)).pvalue > 1e-4
