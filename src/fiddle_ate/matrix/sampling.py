"""Seeded subsampling of rows. A fixed stride or a prefix would depend on how the rows are ordered."""

import numpy as np

# Not a small integer: simulated data drawn with the same seed would be correlated with the sample.
SAMPLING_SEED = 0x5F3A_91C4_7D2E_B608


def sample_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return sorted indices of `max_count` rows, drawn uniformly without replacement, or of all rows.

    The result depends on the two arguments alone.
    """
    if row_count <= max_count:
        return np.arange(row_count)
    indices = np.random.default_rng(SAMPLING_SEED).choice(row_count, max_count, replace=False, shuffle=False)
    indices.sort()
    return indices
