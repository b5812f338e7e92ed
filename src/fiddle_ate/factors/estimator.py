"""Diversified projection as a scikit-learn transformer."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fiddle_ate.errors import InputError, ParameterError
from fiddle_ate.factors.pca import compute_principal_components
from fiddle_ate.matrix.moments import compute_column_moments
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix, Scaling
from fiddle_ate.messages import factors as messages
from fiddle_ate.runtime.workers import use_executor

ARRAY_VALIDATION_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
MIN_PASSES = 5
MIN_RELATIVE_EIGENVALUE = 1e-6  # of the largest; a smaller one is beyond the rank of the data


class DiversifiedProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Factors f = W'z / p, where z is the centered and standardized row (Fan and Liao 2022).

    The columns of W are the leading eigenvectors of the covariance of z, each multiplied by the square root
    of its eigenvalue.

    Parameters
    ----------
    n_factors
        "auto" estimates the number of factors, tends to overestimate it, and may give 0. An integer is
        reduced to the rank of the data.
    weights
        An array of shape (p, r) to use as W instead of estimating it.
    standardize
        False only centers the columns.
    n_jobs
        The number of threads; None for every core. The result does not depend on it.
    random_state
        Seeds the randomized solver.

    Attributes
    ----------
    weights_
        W, shape (p, n_factors_).
    n_factors_
        The number of factors.
    scaling_
        The center and inverse scale of each column.
    """

    def __init__(
        self,
        n_factors: int | str = "auto",
        *,
        weights: Any = None,
        standardize: bool = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_factors = n_factors
        self.weights = weights
        self.standardize = standardize
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> DiversifiedProjection:
        """Estimate the scaling and W from `X`, dense or sparse, of shape (n, p). `y` is ignored."""
        requested_count = check_factor_count(self.n_factors)
        source = build_array_source(validate_data(self, X, **ARRAY_VALIDATION_OPTIONS))
        row_count, column_count = source.shape
        with use_executor(self.n_jobs):
            moments = compute_column_moments(source)
            scaling = Scaling.from_moments(moments)
            if not self.standardize:
                scaling = Scaling(scaling.center, scaling.active_mask.astype(float))
            if self.weights is None:
                total_variance = float(moments.sum_of_squares @ scaling.inverse_scale**2) / row_count
                weights = self._estimate_weights(Matrix(source, scaling), requested_count, total_variance)
            else:
                weights = check_array(self.weights, dtype=float, copy=True, ensure_min_features=0)
        if len(weights) != column_count:
            raise InputError(
                messages.projection_weights_shape_mismatch(row_count=len(weights), column_count=column_count)
            )
        self.weights_ = weights
        self.n_factors_ = weights.shape[1]
        self.scaling_ = scaling
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the factors of `X`, shape (n, n_factors_). They are computed in single precision."""
        check_is_fitted(self, "weights_")
        X = validate_data(self, X, reset=False, **ARRAY_VALIDATION_OPTIONS)
        with use_executor(self.n_jobs):
            return (
                Matrix(build_array_source(X), self.scaling_).dot(self.weights_ / X.shape[1]).astype(X.dtype)
            )

    def _estimate_weights(self, matrix: Matrix, count: int | None, total_variance: float) -> np.ndarray:
        rng = create_random_generator(self.random_state)
        components = compute_principal_components(matrix, count, total_variance, rng, min_passes=MIN_PASSES)
        rank = int(
            (components.eigenvalues > MIN_RELATIVE_EIGENVALUE * components.eigenvalues.max(initial=0)).sum()
        )
        components = components.select_leading(rank)
        signs = np.where((components.eigenvectors**3).sum(0) < 0, -1, 1)
        return components.eigenvectors * signs * np.sqrt(components.eigenvalues)

    @property
    def _n_features_out(self) -> int:
        return self.n_factors_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def build_array_source(x: Any) -> InMemorySource:
    """Return the source of `x`, a validated array or CSR matrix of shape (n, p)."""
    if not sparse.issparse(x):
        return InMemorySource(Block(x))
    x = sparse.csr_array(x, copy=not x.has_canonical_format)
    x.sum_duplicates()
    return InMemorySource(Block(np.empty((x.shape[0], 0), np.float32), x))


def check_factor_count(n_factors: Any) -> int | None:
    """Return `n_factors` as an int, or None for "auto". Raise a `ParameterError` for any other value."""
    if isinstance(n_factors, Integral) and int(n_factors) >= 0:
        return int(n_factors)
    if not isinstance(n_factors, str) or n_factors != "auto":
        raise ParameterError(messages.invalid_factor_count(value=repr(n_factors)))
    return None


def create_random_generator(random_state: Any) -> np.random.Generator:
    """Convert a scikit-learn `random_state`. None seeds from OS entropy, never NumPy's global state."""
    seed = None if random_state is None else check_random_state(random_state).randint(np.iinfo(np.int32).max)
    return np.random.default_rng(seed)
