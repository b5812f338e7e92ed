"""Least squares on a linear score: the effect as a linear function of a few columns."""

from typing import NamedTuple

import numpy as np

from fiddle_ate.inference.estimate import Estimate
from fiddle_ate.inference.score import LinearScore
from fiddle_ate.inference.variance import SamplingUnits, sum_by_cluster

MIN_LEVERAGE_COMPLEMENT = 0.01
DEPENDENCE_TOLERANCE = 1e-6  # relative to a column's norm


class ScoreProjection(NamedTuple):
    """The coefficients of q basis functions."""

    coefficients: np.ndarray  # (q,)
    influence: np.ndarray  # (units, q)

    def estimate_combination(self, weights: np.ndarray) -> Estimate:
        """Estimate the linear combination of the coefficients with these `weights`, of shape (q,)."""
        return Estimate(value=float(weights @ self.coefficients), influence=self.influence @ weights)


def project_score(
    score: LinearScore, basis: np.ndarray, units: SamplingUnits, *, uses_hc3: bool = False
) -> ScoreProjection:
    """Solve Σ z (numerator - denominator z'β) = 0 for β.

    Parameters
    ----------
    score
        The score of the average effect on n rows.
    basis
        Shape (n, q): the rows z.
    units
        The clusters of the rows.
    uses_hc3
        Whether each residual is that of a fit without its row, which small samples need.
    """
    loadings = basis @ np.linalg.inv(basis.T @ (score.denominator[:, None] * basis))
    coefficients = score.numerator @ loadings
    residuals = score.numerator - score.denominator * (basis @ coefficients)
    if uses_hc3:
        leverage = score.denominator * np.einsum("ij,ij->i", loadings, basis)
        residuals /= np.maximum(1 - leverage, MIN_LEVERAGE_COMPLEMENT)
    loadings *= residuals[:, None]
    return ScoreProjection(coefficients, sum_by_cluster(loadings, units))


def find_dependent_column(basis: np.ndarray, weights: np.ndarray) -> int | None:
    """Return the first column of `basis` that is collinear with the earlier ones under `weights`."""
    scaled = basis * np.sqrt(weights)[:, None]
    residual_norms = np.zeros(basis.shape[1])
    residual_norms[: len(basis)] = np.abs(np.diagonal(np.linalg.qr(scaled, mode="r")))
    dependent = np.flatnonzero(residual_norms <= DEPENDENCE_TOLERANCE * np.linalg.norm(scaled, axis=0))
    return int(dependent[0]) if len(dependent) else None
