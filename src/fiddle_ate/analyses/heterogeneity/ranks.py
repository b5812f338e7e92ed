"""Rank-weighted average effects (Yadlowsky, Fleming, Shah, Brunskill and Wager 2025)."""

from typing import NamedTuple

import numpy as np

from fiddle_ate.inference.estimate import Estimate
from fiddle_ate.inference.variance import INDEPENDENT_ROWS, SamplingUnits, sum_by_cluster

WEIGHTINGS = ("autoc", "qini")
MIN_QUANTILE_WIDTH = 1e-300


class QuantileRanks(NamedTuple):
    """The interval of quantiles of each row, counted from the highest priority. Tied rows share one."""

    start: np.ndarray
    end: np.ndarray

    @classmethod
    def from_priorities(cls, priority: np.ndarray, weights: np.ndarray, blocks: np.ndarray) -> QuantileRanks:
        """Rank within each block, since priorities from different models are not comparable."""
        start = np.empty(len(priority))
        end = np.empty(len(priority))
        for block in np.unique(blocks):
            rows = np.flatnonzero(blocks == block)
            _, tie_indices = np.unique(-priority[rows], return_inverse=True)
            edges = np.concatenate([[0], np.bincount(tie_indices, weights[rows]).cumsum()])
            start[rows] = edges[tie_indices] / edges[-1]
            end[rows] = edges[tie_indices + 1] / edges[-1]
        return cls(start, end)

    def compute_top_membership(self, share: float) -> np.ndarray:
        """Return the fraction of each row that lies in the top `share`."""
        return np.clip((share - self.start) / np.maximum(self.end - self.start, MIN_QUANTILE_WIDTH), 0, 1)


def estimate_ranked_effect(
    scores: np.ndarray,
    weights: np.ndarray,
    priority: np.ndarray,
    weighting: str,
    units: SamplingUnits = INDEPENDENT_ROWS,
) -> Estimate:
    """Estimate the area under the curve of the top rows' mean score minus the overall mean.

    The influence values are the derivatives with respect to each row's weight, so they allow for the
    estimation of the ranks, as a bootstrap would.

    Parameters
    ----------
    scores, weights, priority
        Shape (n,).
    weighting
        "autoc", or "qini" to weight the curve by the share of rows.
    units
        The clusters of the rows.
    """
    _, tie_indices = np.unique(-priority, return_inverse=True)
    if not tie_indices.any():
        return Estimate(value=0.0, influence=sum_by_cluster(np.zeros(len(scores)), units))
    order = np.argsort(tie_indices, kind="stable")
    tie_indices = tie_indices[order]
    shares = weights[order] / weights.sum()

    def average_ties(values: np.ndarray) -> np.ndarray:
        return (np.bincount(tie_indices, shares * values) / np.bincount(tie_indices, shares))[tie_indices]

    def sum_tail(values: np.ndarray) -> np.ndarray:
        return (shares * values)[::-1].cumsum()[::-1]

    centered = scores[order] - (shares * scores[order]).sum()
    cumulative_shares = shares.cumsum()
    curve = (shares * average_ties(centered)).cumsum() / cumulative_shares
    curve_weights = cumulative_shares if weighting == "qini" else np.ones(len(shares))
    score_derivative = sum_tail(curve_weights / cumulative_shares) - (shares * curve_weights).sum()
    rank_derivative = curve_weights * curve - (
        0 if weighting == "qini" else sum_tail(curve / cumulative_shares)
    )
    derivative = average_ties(score_derivative) * centered + average_ties(rank_derivative)
    influence = np.empty(len(scores))
    influence[order] = shares * (derivative - (shares * derivative).sum())
    return Estimate(
        value=float((shares * curve_weights * curve).sum()), influence=sum_by_cluster(influence, units)
    )
