"""The fixed map from standardized covariates to factors, rotated so that each has few large loadings."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.factors.pca import Components, compute_principal_components, compute_ritz_components
from fiddle_ate.matrix.standardized import Matrix

MIN_EIGENVALUE = 1e-6
VARIMAX_MAX_ITERATIONS = 40
VARIMAX_MIN_IMPROVEMENT_RATIO = 1.001


@dataclass(frozen=True, eq=False)
class Projection:
    """Uncorrelated factors of unit variance, F = Z @ weights. Z - F @ loadings.T is idiosyncratic."""

    weights: np.ndarray  # (p, r)
    loadings: np.ndarray  # (p, r)
    principal_rotation: (
        np.ndarray
    )  # (r, r): F times this gives the components before rotation, in decreasing order

    @property
    def factor_count(self) -> int:
        return self.weights.shape[1]

    @property
    def communalities(self) -> np.ndarray:
        """The fraction of each column's variance that the factors explain, shape (p,)."""
        return np.einsum("jk,jk->j", self.loadings, self.loadings)

    @classmethod
    def from_components(cls, components: Components) -> Projection:
        """Rotate `components` by varimax, to positively skewed loadings in decreasing order of variance."""
        components = components.select_leading(int((components.eigenvalues > MIN_EIGENVALUE).sum()))
        standard_deviations = np.sqrt(components.eigenvalues)
        loadings = components.covariances / standard_deviations
        rotation = _compute_varimax_rotation(loadings)
        rotated = loadings @ rotation
        signs = np.where((rotated**2 * rotated).sum(0) < 0, -1, 1)
        rotation = (rotation * signs)[:, np.argsort(-(rotated**2).sum(0))]
        return cls(components.eigenvectors / standard_deviations @ rotation, loadings @ rotation, rotation.T)

    @classmethod
    def from_directions(cls, matrix: Matrix, directions: np.ndarray) -> Projection:
        """Return the factors that span Z @ directions, for any diversified `directions` of shape (p, r)."""
        return cls.from_components(compute_ritz_components(matrix, directions))


def fit_projection(matrix: Matrix, count: int | None, rng: np.random.Generator) -> Projection:
    """Estimate factors from the leading principal components.

    Parameters
    ----------
    matrix
        Z, shape (n, p), whose active columns have unit variance.
    count
        The number of factors, or None to estimate it.
    rng
        Seeds the randomized solver.
    """
    total_variance = float(matrix.scaling.active_mask.sum())
    return Projection.from_components(compute_principal_components(matrix, count, total_variance, rng))


def _compute_varimax_rotation(loadings: np.ndarray) -> np.ndarray:
    """Return the rotation that maximizes the variance of the squared loadings (Kaiser 1958)."""
    column_count, factor_count = loadings.shape
    rotation = np.eye(factor_count)
    if factor_count <= 1:
        return rotation
    loadings = loadings.astype(np.float32)
    objective = 0.0
    for _ in range(VARIMAX_MAX_ITERATIONS):
        rotated = loadings @ rotation.astype(np.float32)
        squares = rotated * rotated
        squares -= squares.sum(0) / column_count
        gradient = (loadings.T @ (rotated * squares)).astype(float)
        left_vectors, singular_values, right_vectors = np.linalg.svd(gradient)
        rotation = left_vectors @ right_vectors
        if singular_values.sum() < objective * VARIMAX_MIN_IMPROVEMENT_RATIO:
            break
        objective = singular_values.sum()
    return rotation
