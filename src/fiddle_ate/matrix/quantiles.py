"""Quantiles for knots and bins that stay distinct where one value has much of the probability mass."""

from typing import NamedTuple

import numpy as np

ROUNDING_TOLERANCE = 1e-12  # of a cumulative probability


class CappedDistribution(NamedTuple):
    """A distribution in which no value outweighs one of `bin_count` equal bins."""

    values: np.ndarray  # sorted and distinct
    weights: np.ndarray
    bin_count: int

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """For each of `probabilities`, return the first value whose CDF exceeds it, or else the last."""
        cumulative = self.weights.cumsum()
        thresholds = (probabilities + ROUNDING_TOLERANCE) * cumulative[-1]
        indices = np.searchsorted(cumulative, thresholds, side="right")
        return self.values[np.minimum(indices, len(self.values) - 1)]


def cap_ties(
    values: np.ndarray, max_bin_count: int, min_bin_weight: float, weights: np.ndarray | None = None
) -> CappedDistribution:
    """Return the distribution of `values`, with each heavy tie reduced to the weight of one bin.

    The other bins then divide the remaining values, wherever in the range the tie lies.

    Parameters
    ----------
    values
        Shape (n,).
    max_bin_count
        The number of bins, unless there are fewer distinct values.
    min_bin_weight
        The number of bins is reduced further while a tie would leave each bin less weight than this.
    weights
        Shape (n,). By default each row has weight 1.
    """
    totals: np.ndarray
    if weights is None:
        distinct, totals = np.unique(values, return_counts=True)
    else:
        distinct, inverse = np.unique(values, return_inverse=True)
        totals = np.bincount(inverse, weights)
    bin_count = min(max_bin_count, len(distinct))
    if totals.max() * bin_count <= totals.sum():
        return CappedDistribution(distinct, totals, bin_count)
    descending = np.sort(totals)[::-1]
    remaining = descending[::-1].cumsum()[::-1]
    while True:
        # If the k heaviest values fill a bin each, the others share the remaining bins equally.
        bin_weight = (remaining[:bin_count] / np.arange(bin_count, 0, -1)).min()
        if bin_weight >= min_bin_weight or bin_weight >= descending[0]:
            return CappedDistribution(distinct, np.minimum(totals, bin_weight), bin_count)
        bin_count -= 1
