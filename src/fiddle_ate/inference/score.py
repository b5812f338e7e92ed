"""Neyman-orthogonal moment conditions, and the estimates that solve them."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fiddle_ate.inference.estimate import NO_CORRECTION, Estimate, FiniteSampleCorrection
from fiddle_ate.inference.variance import INDEPENDENT_ROWS, SamplingUnits, sum_by_cluster


class Score(Protocol):
    """The moment condition Σ psi_i(theta) = 0 for one parameter, on n rows."""

    def evaluate_moment(self, theta: float) -> np.ndarray:
        """Return psi(theta), of shape (n,), with the sampling weights included."""

    def compute_jacobian(self, theta: float) -> float:
        """Return the derivative of the expected Σ psi at `theta`."""

    def find_root(self) -> float:
        """Return the point estimate. A score that is a step function needs its own search."""

    def compute_correction(self) -> FiniteSampleCorrection:
        """Return what the interval must allow for in a small sample."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearScore:
    """The score psi(theta) = numerator - theta * denominator. Both include the sampling weights."""

    numerator: np.ndarray  # (n,)
    denominator: np.ndarray  # (n,)
    correction: FiniteSampleCorrection = NO_CORRECTION

    def evaluate_moment(self, theta: float) -> np.ndarray:
        return self.numerator - theta * self.denominator

    def compute_jacobian(self, theta: float) -> float:
        return -float(self.denominator.sum())

    def find_root(self) -> float:
        return float(self.numerator.sum() / self.denominator.sum())

    def compute_correction(self) -> FiniteSampleCorrection:
        return self.correction

    def weight_rows(self, weights: np.ndarray) -> LinearScore:
        """Return the score of the same parameter in the subpopulation with these membership `weights`."""
        return replace(self, numerator=weights * self.numerator, denominator=weights * self.denominator)


def solve_score(score: Score, units: SamplingUnits = INDEPENDENT_ROWS) -> Estimate:
    """Solve a moment condition. The influence values are -psi / Jacobian (Chernozhukov et al. 2018).

    Parameters
    ----------
    score
        The moment condition on n rows.
    units
        The clusters of those rows. By default the estimate has one influence value for each row.
    """
    value = score.find_root()
    totals = sum_by_cluster(score.evaluate_moment(value), units)
    return Estimate(
        value=value, influence=totals / -score.compute_jacobian(value), correction=score.compute_correction()
    )


def estimate_weighted_mean(values: np.ndarray, weights: np.ndarray, units: SamplingUnits) -> Estimate:
    """Estimate the mean of `values` under `weights`, both of shape (n,)."""
    return solve_score(LinearScore(numerator=weights * values, denominator=weights), units)
