"""Leading principal components by randomized subspace iteration, and the number of factors among them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fiddle_ate.matrix.standardized import Matrix, Tile, TileResult

INITIAL_SKETCH_SIZE = 16
SKETCH_GROWTH_FACTOR = 3
MAX_EXACT_COLUMNS = 128  # up to this, the sketch spans every column and one pass is exact
N_OVERSAMPLES = 6  # sketch directions beyond the last component, which make that component accurate
SATURATED_NOISE_RATIO = 2  # the sketch grows if its smallest eigenvalue is this far above the noise edge

DEFAULT_MIN_PASSES = 3
MAX_PASS_MULTIPLE = 2  # of the minimum number of passes, if the iteration does not converge
RESIDUAL_RELATIVE_TOLERANCE = 0.15
RESIDUAL_ABSOLUTE_TOLERANCE = 1e-6
RANK_TOLERANCE = 1e-11  # for the eigenvalues of the sketch's normalized Gram matrix
MIN_SQUARED_NORM = 1e-300

MAX_FACTORS = 250
MIN_COLUMNS_PER_FACTOR = 4
MIN_ROWS_PER_FACTOR = 12
MIN_PENALTY_DIMENSION = 20  # a floor for min(n, p) in the penalty of IC2
MIN_EIGENVALUE_RATIO = 1.3  # of a weak factor, to the next eigenvalue and to the noise edge
MIN_MEAN_VARIANCE_RATIO = 2  # of a weak factor's eigenvalue, to the mean variance of a column
MIN_NOISE_VARIANCE_FRACTION = 1e-3  # of the total variance


@dataclass(frozen=True, eq=False)
class Components:
    """Eigenpairs of Z'Z / n, in decreasing order."""

    eigenvalues: np.ndarray  # (r,)
    eigenvectors: np.ndarray  # (p, r), orthonormal
    covariances: np.ndarray  # (p, r): Z'Z / n times the eigenvectors

    def select_leading(self, count: int) -> Components:
        """Return the first `count` components."""
        return Components(self.eigenvalues[:count], self.eigenvectors[:, :count], self.covariances[:, :count])

    @property
    def has_converged(self) -> bool:
        """Whether every residual is so small that another pass would not rotate the eigenvectors."""
        residual_norms = np.linalg.norm(self.covariances - self.eigenvectors * self.eigenvalues, axis=0)
        tolerances = RESIDUAL_RELATIVE_TOLERANCE * self.eigenvalues + RESIDUAL_ABSOLUTE_TOLERANCE
        return bool((residual_norms <= tolerances).all())


def compute_principal_components(
    matrix: Matrix,
    count: int | None,
    total_variance: float,
    rng: np.random.Generator,
    min_passes: int = DEFAULT_MIN_PASSES,
) -> Components:
    """Return the leading principal components of `matrix`.

    Each pass multiplies a thin sketch by Z'Z one block at a time, so wide data need no p x p matrix.
    The sketch grows while nearly all of its directions are factors.

    Parameters
    ----------
    matrix
        Z, shape (n, p).
    count
        The number of components, or None for as many as `count_factors` distinguishes from noise.
    total_variance
        The trace of Z'Z / n.
    rng
        Draws the sketch.
    min_passes
        The minimum number of passes with the final sketch size, unless one pass is exact.
    """
    n, p = matrix.shape
    active_count = int(matrix.scaling.active_mask.sum())
    if count is None:
        max_count = min(active_count // MIN_COLUMNS_PER_FACTOR, n // MIN_ROWS_PER_FACTOR, MAX_FACTORS)
        sketch_size = INITIAL_SKETCH_SIZE
    else:
        max_count = count
        sketch_size = count + N_OVERSAMPLES
    if max_count == 0:
        return Components(np.empty(0), np.empty((p, 0)), np.empty((p, 0)))
    max_sketch_size = min(max_count + N_OVERSAMPLES, p)
    if p <= max(MAX_EXACT_COLUMNS, sketch_size):
        sketch_size = p
        sketch = np.eye(p, dtype=np.float32)
    else:
        sketch = rng.standard_normal((p, sketch_size), np.float32)
    pass_count = 0
    while True:
        components = compute_ritz_components(matrix, sketch)
        sketch = components.covariances
        pass_count += 1
        if pass_count == 1 and sketch_size < p:
            continue  # Random directions carry no information about the spectrum yet.
        selected_count = min(max_count, len(components.eigenvalues))
        is_saturated = False
        if count is None:
            selected_count = count_factors(components.eigenvalues, total_variance, n, active_count, max_count)
            is_saturated = (
                selected_count + N_OVERSAMPLES > sketch_size
                or _compute_noise_ratios(components.eigenvalues, total_variance, n, active_count)[-1]
                > SATURATED_NOISE_RATIO
            )
        if is_saturated and sketch_size < max_sketch_size:
            new_size = min(SKETCH_GROWTH_FACTOR * sketch_size, max_sketch_size)
            sketch = np.hstack([sketch, rng.standard_normal((p, new_size - sketch_size))])
            sketch_size = new_size
            pass_count = 0
            continue
        selected = components.select_leading(selected_count)
        is_last_pass = sketch_size == p or pass_count >= MAX_PASS_MULTIPLE * min_passes
        if is_last_pass or (pass_count >= min_passes and selected.has_converged):
            return selected


def count_factors(
    eigenvalues: np.ndarray, total_variance: float, n: int, p: int, max_count: int | None = None
) -> int:
    """Return the position of the last component that is strong or is separated from the next one.

    A strong component lowers the criterion IC2 of Bai and Ng (2002). Taking the last one, not the criterion's
    minimum, tends to overestimate, which diversified projection tolerates. A factor must also exceed the
    noise edge: the largest eigenvalue that uncorrelated columns would give.

    Parameters
    ----------
    eigenvalues
        The leading eigenvalues of Z'Z / n in decreasing order, shape (r,).
    total_variance
        The trace of Z'Z / n.
    n, p
        The numbers of rows and of active columns.
    max_count
        Later components are ignored.
    """
    penalty = (n + p) / (n * p) * np.log(max(min(n, p), MIN_PENALTY_DIMENSION))
    is_strong = eigenvalues > np.expm1(penalty) * (total_variance - np.cumsum(eigenvalues))
    is_strong &= eigenvalues > _compute_noise_edge(total_variance, n, p)
    is_separated = eigenvalues > MIN_EIGENVALUE_RATIO * np.r_[eigenvalues[1:], np.inf]
    is_separated &= _compute_noise_ratios(eigenvalues, total_variance, n, p) > MIN_EIGENVALUE_RATIO
    is_separated &= eigenvalues > MIN_MEAN_VARIANCE_RATIO * total_variance / p
    return int(np.flatnonzero((is_strong | is_separated)[:max_count]).max(initial=-1)) + 1


def _compute_noise_edge(variance: float | np.ndarray, n: int, p: int) -> np.ndarray:
    """Return the largest eigenvalue of `p` uncorrelated columns with total `variance`, in `n` rows."""
    return variance / p * (1 + np.sqrt(p / n)) ** 2


def _compute_noise_ratios(eigenvalues: np.ndarray, total_variance: float, n: int, p: int) -> np.ndarray:
    """Divide each eigenvalue by the noise edge of the variance that the earlier ones leave."""
    remaining_variance = np.maximum(
        total_variance - np.cumsum(eigenvalues) + eigenvalues, MIN_NOISE_VARIANCE_FRACTION * total_variance
    )
    return eigenvalues / _compute_noise_edge(remaining_variance, n, p)


def compute_ritz_components(matrix: Matrix, sketch: np.ndarray) -> Components:
    """Return the best approximate eigenpairs in the span of `sketch`, shape (p, k), in one pass."""
    basis = _orthonormalize_columns(sketch)
    (product,) = matrix.map_reduce_tiles(
        partial(_multiply_gram, basis.astype(np.float32)), stage="Finding factors"
    ).sums
    covariances = np.asarray(product, float) / matrix.shape[0]
    eigenvalues, rotation = np.linalg.eigh(basis.T @ covariances)
    rotation = rotation[:, ::-1]
    return Components(np.maximum(eigenvalues[::-1], 0), basis @ rotation, covariances @ rotation)


def _orthonormalize_columns(sketch: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the span from the small Gram matrix, which is far faster than QR."""
    sketch = np.asarray(sketch, float)
    gram = sketch.T @ sketch
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), MIN_SQUARED_NORM))
    eigenvalues, eigenvectors = np.linalg.eigh(gram * scale * scale[:, None])
    is_nonzero = eigenvalues > RANK_TOLERANCE
    return sketch @ (scale[:, None] * eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero]))


def _multiply_gram(basis: np.ndarray, tile: Tile) -> TileResult:
    return TileResult(row_arrays=[], sums=[tile.transpose_dot(tile.dot(basis))])
