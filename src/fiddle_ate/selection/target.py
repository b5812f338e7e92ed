"""The response, weights and conditioning variables of one regression, as the learners receive them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.selection.family import EPSILON, Family, Gaussian

GAUSSIAN_FAMILY = Gaussian()
FLOAT32_EPSILON = 1e-30


@dataclass(frozen=True, eq=False)
class Target:
    """A regression problem with m rows. Learners predict its linear predictor, shape (m, output_count).

    Attributes
    ----------
    family
        The distribution of the response.
    response
        Shape (m,), float32: a standardized number, 0 or 1, or a class index.
    weight
        Shape (m,), float32; 0 where the response is missing.
    levels
        Shape (m,): the level of the discrete conditioning variable; all 0 without one.
    output_count
        The number of levels, or of classes.
    clusters
        Shape (m,): cluster codes; None for independent rows.
    conditioning
        Shape (k, m), float32: the standardized continuous conditioning variables, if any.
    row_index
        Shape (m,): the matrix row of each row; None where they are the same.
    """

    family: Family
    response: np.ndarray
    weight: np.ndarray
    levels: np.ndarray
    output_count: int = 1
    clusters: np.ndarray | None = None
    conditioning: np.ndarray | None = None
    row_index: np.ndarray | None = None

    @property
    def level_count(self) -> int:
        return 1 if self.family.is_multiclass else self.output_count

    @property
    def conditioning_count(self) -> int:
        """The number k of continuous conditioning variables."""
        return 0 if self.conditioning is None else len(self.conditioning)

    @property
    def is_matrix_aligned(self) -> bool:
        """Whether the predictions are one row for each matrix row, and depend on that row alone."""
        return self.row_index is None and self.conditioning is None

    def take_rows(self, rows: np.ndarray) -> Target:
        """Return the target on `rows`, with their weights scaled to a mean of 1."""
        weight = self.weight[rows]
        return replace(
            self,
            response=self.response[rows],
            weight=weight * np.float32(len(weight) / max(weight.sum(dtype=float), EPSILON)),
            levels=self.levels[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
            conditioning=None if self.conditioning is None else self.conditioning[:, rows],
            row_index=None if self.row_index is None else self.row_index[rows],
        )

    def restrict_to_matrix_rows(self, matrix_rows: np.ndarray) -> Target:
        """Return the target for the submatrix of the sorted `matrix_rows`."""
        target = self.take_rows(self.find_rows(matrix_rows))
        if target.row_index is None:
            return target
        return replace(target, row_index=np.searchsorted(matrix_rows, target.row_index))

    def find_rows(self, matrix_rows: np.ndarray) -> np.ndarray:
        """Return the target's rows that belong to `matrix_rows`."""
        if self.row_index is None:
            return matrix_rows
        return np.flatnonzero(np.isin(self.row_index, matrix_rows))

    def get_matrix_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the matrix row of each of the target's `rows`."""
        return rows if self.row_index is None else self.row_index[rows]

    def sum_by_matrix_row(self, values: np.ndarray, matrix_row_count: int) -> np.ndarray:
        """Reduce `values` from shape (vectors, m) to (vectors, matrix_row_count)."""
        if self.row_index is None:
            return values
        return np.array([np.bincount(self.row_index, row, matrix_row_count) for row in values], values.dtype)

    def encode_response(self) -> list[np.ndarray]:
        """Return the least-squares responses: one indicator for each class, or else the response."""
        return self.family.encode_response(self.response)

    def select_factual_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """From shape (m, outputs, ...), keep the output of each row's level, or those of all classes."""
        return self.family.select_factual_outputs(outputs, self.levels)

    def compute_residuals(self, mean: np.ndarray) -> np.ndarray:
        """Return the weighted, clipped and centered residuals of `mean`, shape (responses, m)."""
        errors = np.array(self.encode_response()) - self.select_factual_outputs(mean).T
        residuals = self.family.clip_residuals((self.weight * errors).astype(np.float32))
        return residuals - residuals.mean(1, keepdims=True)

    def compute_loss(self, linear_predictor: np.ndarray) -> float:
        """Return the weighted mean loss of `linear_predictor`, shape (m, outputs)."""
        factual = self.select_factual_outputs(linear_predictor).astype(float)
        losses = self.family.compute_loss(self.response, factual)
        return float(losses @ self.weight / self.weight.sum(dtype=float))

    def fit_intercept(self) -> np.ndarray:
        """Return the linear predictor of the model without covariates, shape (outputs,)."""
        return self.family.fit_intercept(self.response, self.weight, self.levels, self.output_count)


def compute_design_effects(
    columns: np.ndarray, residual: np.ndarray, clusters: np.ndarray | None
) -> np.ndarray:
    """Compute Moulton's factor: how much clustering inflates the variance of a column times the residual.

    It is large only where both are correlated within clusters.

    Parameters
    ----------
    columns
        Shape (columns, m).
    residual, clusters
        Shape (m,).

    Returns
    -------
    Shape (columns,); all 1 without `clusters`.
    """
    if clusters is None:
        return np.ones(len(columns))

    def compute_excess_variance(values: np.ndarray) -> float:
        centered = values - values.mean()
        ratio = (np.bincount(clusters, centered) ** 2).sum() / (centered @ centered + FLOAT32_EPSILON)
        return max(float(ratio) - 1, 0)

    cluster_size = (np.bincount(clusters) ** 2).sum() / len(clusters)
    column_excess = np.array([compute_excess_variance(column) for column in columns])
    return 1 + compute_excess_variance(residual) * column_excess / max(cluster_size - 1, 1)


class Standardization(NamedTuple):
    """The affine map between the units of a variable and its z-scores."""

    center: float = 0.0
    scale: float = 1.0

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center) / self.scale

    def restore_units(self, values: np.ndarray) -> np.ndarray:
        return self.center + self.scale * values


def fit_standardization(values: np.ndarray, weight: np.ndarray) -> Standardization:
    """Return the weighted mean and standard deviation of `values`, shape (m,); the scale is never 0."""
    center = float(np.average(values, weights=weight.astype(float)))
    # Dividing by the largest deviation keeps the squares from overflowing.
    max_deviation = float(np.abs(values - center).max()) or 1.0
    relative_variance = float(np.average(((values - center) / max_deviation) ** 2, weights=weight))
    return Standardization(center, relative_variance**0.5 * max_deviation or 1.0)
