"""Ridge regression on every column of the wide matrix, by Lanczos iteration.

One Krylov basis serves every penalty, and all splits share each pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.selection.target import FLOAT32_EPSILON

MAX_LANCZOS_STEPS = 24
RELATIVE_PENALTIES = np.geomspace(30, 1e-4, 23)  # in units of the first Lanczos step's curvature
CONVERGENCE_PENALTY = RELATIVE_PENALTIES[-6]
CONVERGENCE_TOLERANCE = 0.03  # for the last coefficient, relative to the norm of the solution
BREAKDOWN_TOLERANCE = 1e-4
PSEUDOINVERSE_TOLERANCE = 1e-6
CHUNK_ROWS = 65_536


@dataclass(frozen=True, kw_only=True, eq=False)
class BaseRegression:
    """Weighted least squares, for all splits, on the b columns that the ridge penalty does not shrink."""

    levels: np.ndarray  # (n,)
    level_count: int
    leading_columns: np.ndarray  # (n, a): an indicator of each level, and then any others
    features: np.ndarray  # (n, b - a); separate, so that they are not copied
    weight: np.ndarray  # (n, splits), 0 outside the training rows
    precision: np.ndarray  # (b,): of a fixed, weak prior
    column_masks: np.ndarray  # (splits, b): the columns that each split uses

    @cached_property
    def inverse_grams(self) -> np.ndarray:
        """Shape (splits, b, b), with 0 for the columns that a split does not use."""
        inverse_grams = np.zeros((*self.column_masks.shape, len(self.precision)))
        for split, mask in enumerate(self.column_masks):
            gram = np.diag(self.precision[mask])
            for start in range(0, len(self.levels), CHUNK_ROWS):
                rows = slice(start, start + CHUNK_ROWS)
                root_weight = np.sqrt(self.weight[rows, split, None])
                chunk = np.hstack([self.leading_columns[rows], self.features[rows]])[:, mask] * root_weight
                gram += chunk.T @ chunk
            inverse_grams[split][np.ix_(mask, mask)] = np.linalg.pinv(
                gram, PSEUDOINVERSE_TOLERANCE, hermitian=True
            )
        return inverse_grams

    def drop_column(self, column_index: int) -> BaseRegression:
        """Return the regression in which no split uses the column at `column_index`."""
        return replace(
            self, column_masks=self.column_masks & (np.arange(len(self.precision)) != column_index)
        )

    def expand_to_splits(self, responses: np.ndarray) -> np.ndarray:
        """Convert shape (repeats, n) to (n, splits), in float32."""
        return np.repeat(responses.T.astype(np.float32), len(self.column_masks) // len(responses), axis=1)

    def select_levels(self, outputs: np.ndarray) -> np.ndarray:
        """Reduce shape (..., n, levels) to (..., n): the output at each row's level."""
        return outputs[..., np.arange(len(self.levels)), self.levels]

    def fit_coefficients(self, responses: np.ndarray) -> np.ndarray:
        """Return shape (b, splits) for `responses`, shape (n, splits) or (n, 1)."""
        weighted = self.weight * responses
        right_hand_side = np.vstack([self.leading_columns.T @ weighted, self.features.T @ weighted])
        return np.einsum("sab,bs->as", self.inverse_grams, right_hand_side).astype(np.float32)

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each split's predictions at the observed levels, shape (n, splits)."""
        leading, trailing = np.split(coefficients, [self.leading_columns.shape[1]])
        return self.leading_columns @ leading + self.features @ trailing

    def predict_held_out(self, responses: np.ndarray, split_indices: np.ndarray) -> np.ndarray:
        """Fit `responses`, shape (repeats or 1, n); return the predictions, shape (repeats, n, levels)."""
        coefficients = self.fit_coefficients(self.expand_to_splits(responses))
        factual = self.predict(coefficients)[np.arange(len(self.levels)), split_indices]
        common_part = factual - coefficients[self.levels, split_indices]
        return common_part[:, :, None] + coefficients[: self.level_count].T[split_indices]


class LanczosSystem(NamedTuple):
    """The tridiagonal matrix of each split, and its right-hand side."""

    diagonal: np.ndarray  # (splits, steps)
    off_diagonal: np.ndarray  # (splits, steps - 1)
    initial_norm: np.ndarray  # (splits,)

    def solve_ridge(self, penalty: float, removed_penalty: float = np.inf) -> np.ndarray:
        """Return the ridge solution in each split's Lanczos basis, shape (splits, steps).

        With `removed_penalty`, return the part of it that a ridge regression at that penalty shrinks away.
        """
        split_count, step_count = self.diagonal.shape
        system = np.zeros((split_count, step_count, step_count))
        steps = np.arange(step_count)
        system[:, steps, steps] = self.diagonal + penalty
        system[:, steps[1:], steps[:-1]] = self.off_diagonal
        system[:, steps[:-1], steps[1:]] = self.off_diagonal
        solution = np.linalg.solve(system, np.outer(self.initial_norm, steps == 0)[..., None])
        if removed_penalty < np.inf:
            system[:, steps, steps] = self.diagonal + removed_penalty
            solution = removed_penalty * np.linalg.solve(system, solution)
        return solution[..., 0]


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgePath:
    """Held-out predictions at any penalty. Column 0 is the base fit; the others are Krylov steps."""

    columns: np.ndarray  # (repeats, n, steps + 1), without the intercepts of the levels
    intercepts: np.ndarray  # (splits, levels, steps + 1)
    split_indices: np.ndarray  # (repeats, n): the split that holds out each row
    system: LanczosSystem

    @property
    def penalties(self) -> np.ndarray:
        """In decreasing order, from one that leaves only the base fit to nearly zero."""
        return RELATIVE_PENALTIES * self.system.diagonal[:, 0].mean()

    def take_rows(self, rows: np.ndarray) -> RidgePath:
        """Return the path restricted to the sorted, distinct `rows`."""
        if len(rows) == self.split_indices.shape[1]:
            return self
        return replace(
            self, columns=self.columns.take(rows, axis=1), split_indices=self.split_indices[:, rows]
        )

    def predict_base(self) -> np.ndarray:
        """Return the base fit, shape (repeats, n, levels)."""
        return self.columns[:, :, :1] + self.intercepts[self.split_indices, :, 0]

    def predict_penalized(self, penalty: float, removed_penalty: float = np.inf) -> np.ndarray:
        """Return what ridge regression adds to the base fit, shape (repeats, n, levels)."""
        solution = self.system.solve_ridge(penalty, removed_penalty)
        row_solutions = solution.astype(np.float32)[self.split_indices]
        common_part = np.einsum("rnk,rnk->rn", self.columns[:, :, 1:], row_solutions)
        intercepts = np.einsum("sak,sk->sa", self.intercepts[:, :, 1:], solution)
        return common_part[:, :, None] + intercepts[self.split_indices]


def fit_ridge_path(
    matrix: Matrix,
    scales: np.ndarray,
    regression: BaseRegression,
    responses: np.ndarray,
    split_indices: np.ndarray,
) -> RidgePath:
    """Fit `responses`, shape (n, splits) or (n, 1), on `regression` and on `matrix` times `scales`."""
    columns = []
    intercepts = []
    rows = np.arange(len(responses))

    def append_column(values: np.ndarray, coefficients: np.ndarray) -> None:
        columns.append(values[rows, split_indices] - coefficients[regression.levels, split_indices])
        intercepts.append(coefficients[: regression.level_count].T)

    def multiply_transposed(operand: np.ndarray) -> np.ndarray:
        return scales[:, None] * np.asarray(matrix.transpose_dot(operand), np.float32)

    coefficients = regression.fit_coefficients(responses)
    fitted_values = regression.predict(coefficients)
    append_column(fitted_values, coefficients)
    direction = multiply_transposed(regression.weight * (responses - fitted_values))
    initial_norm = np.linalg.norm(direction, axis=0).astype(float) + FLOAT32_EPSILON
    vectors = [direction / initial_norm.astype(np.float32)]
    diagonal = []
    off_diagonal = [np.zeros_like(initial_norm)]
    while True:
        image = matrix.dot(scales[:, None] * vectors[-1])
        coefficients = regression.fit_coefficients(image)
        image -= regression.predict(coefficients)
        append_column(image, -coefficients)
        weighted_image = regression.weight * image
        squared_norm = np.einsum("ns,ns->s", weighted_image, image, dtype=float)
        diagonal.append(squared_norm + regression.precision @ np.square(coefficients) + FLOAT32_EPSILON)
        system = LanczosSystem(np.array(diagonal).T, np.array(off_diagonal).T[:, 1:], initial_norm)
        solution = system.solve_ridge(CONVERGENCE_PENALTY * diagonal[0].mean())
        has_converged = np.abs(solution[:, -1]) <= CONVERGENCE_TOLERANCE * np.linalg.norm(solution, axis=1)
        if len(vectors) == MAX_LANCZOS_STEPS or has_converged.all():
            return RidgePath(
                columns=np.stack(columns, 2),
                intercepts=np.stack(intercepts, 2),
                split_indices=split_indices,
                system=system,
            )
        direction = multiply_transposed(weighted_image)
        for vector in reversed(vectors):
            direction -= vector * np.einsum("ps,ps->s", vector, direction)
        norm = np.linalg.norm(direction, axis=0)
        is_active = norm > BREAKDOWN_TOLERANCE * diagonal[0]
        off_diagonal.append(norm * is_active)
        vectors.append(direction * (is_active / np.maximum(norm, FLOAT32_EPSILON)).astype(np.float32))
