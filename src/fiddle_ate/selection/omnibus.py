"""An omnibus test of each column, for confounders that no single term reveals.

A column may act through a curve, through the variance of the residual, or in products with other columns.
Each of these components has a Bayes factor, and their product adds up several weak signs. The prior
probability of a column is estimated from all columns, so the threshold falls where many show signal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fiddle_ate.selection.column_pool import (
    BASIS_FREQUENCIES,
    BASIS_PHASES,
    ColumnPool,
    split_columns,
    sum_by_bin,
)
from fiddle_ate.selection.features import MAX_FORCED_FACTORS
from fiddle_ate.selection.pairs import PairScan
from fiddle_ate.selection.screening import MAX_MODIFIER_Z, normalize_vectors
from fiddle_ate.selection.target import compute_design_effects

# The prior variances of the means of z-scores, for a relevant column.
CURVE_VARIANCES = np.array([4, 4, 1.5, 1.5, 1])  # by function of `ColumnPool.basis`
SCALE_VARIANCES = np.array([2, 2])  # of the first two functions, against the residual's magnitude
PRODUCT_VARIANCE = 10.0
# The prior probability that a relevant column has each component.
CURVE_PROBABILITY = 0.7
SCALE_PROBABILITY = 0.4
MODIFIER_PROBABILITY = 0.5
PAIR_PROBABILITY = 0.3
TREATMENT_ANGLE = 0.4  # in radians, from the outcome's residual toward plus or minus the treatment's

PRIOR_COLUMN_COUNT = 1.5
PRIOR_UPDATE_COUNT = 20
MIN_PROBABILITY = 0.05
MIN_SIGNAL_PROBABILITY = 0.15
COLUMNS_PER_SIGNAL = 12
MIN_MODIFIER_PROBABILITY = 0.5
MAX_MODIFIER_COLUMNS = 16
MAX_ROUND_COUNT = 4
MAX_COLUMN_COUNT = 40
MIN_ROWS_PER_COLUMN = 25
MAX_LOG_BAYES_FACTOR = 50
MAX_FACTOR_FUNCTIONS = 96
MIN_ROWS_PER_FACTOR_FUNCTION = 10
MIN_SQUARE_VARIANCE = 0.6
RELATIVE_JITTER = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False)
class OmnibusTest:
    """The test of a pool's columns against one residual. The arrays are on the n rows of the matrix."""

    pool: ColumnPool
    pair_scan: PairScan  # of `residual`
    residual: np.ndarray  # (n,), standardized
    treatment_residual: np.ndarray
    factors: np.ndarray  # (n, k)
    clusters: np.ndarray | None
    selection_shares: np.ndarray  # (m,): the share of the splits that selected each column of the pool
    column_count: int  # of the matrix

    def compute_probabilities(self) -> np.ndarray:
        """Return the posterior probability that each unselected column of the pool is relevant, shape (m,).

        Each round adds the probable columns to the modifiers, until there is no new one.
        """
        pool = self.pool
        residual = self._adjusted_residual
        clusters = None if self.clusters is None else self.clusters[pool.rows]
        design_effects = compute_design_effects(pool.values, residual, clusters)
        marginal_evidence = self._compute_marginal_evidence(design_effects, clusters)
        marginal_evidence += self._compute_pair_evidence()
        factors = self.factors[pool.rows, :MAX_FORCED_FACTORS].T
        bayes_factor_sums = self._sum_product_bayes_factors(factors, design_effects)
        modifier_count = 2 * len(factors)
        is_modifier = np.zeros(len(pool.columns), bool)
        probabilities = np.zeros(len(pool.columns))
        for round_index in range(MAX_ROUND_COUNT):
            priorities = np.maximum(probabilities, self.selection_shares) * ~is_modifier
            indices = np.argsort(-priorities, kind="stable")[:MAX_MODIFIER_COLUMNS]
            indices = indices[priorities[indices] >= MIN_MODIFIER_PROBABILITY]
            if round_index and not indices.size:
                break
            is_modifier[indices] = True
            modifiers = np.vstack([pool.evaluate_basis(indices, 0), pool.evaluate_basis(indices, 1)])
            modifiers = modifiers[modifiers.any(1)]
            bayes_factor_sums += self._sum_product_bayes_factors(modifiers, design_effects)
            modifier_count += 2 * len(modifiers)
            evidence = marginal_evidence.copy()
            if modifier_count:
                evidence += _mix_with_null(bayes_factor_sums / modifier_count, MODIFIER_PROBABILITY)
            probabilities = self._compute_posterior(evidence)
        return probabilities * (self.selection_shares == 0)

    @cached_property
    def _factor_basis(self) -> np.ndarray:
        """An orthonormal basis of smooth functions of the factors, shape (functions, r)."""
        factors = self.factors[self.pool.rows, :MAX_FACTOR_FUNCTIONS].T
        leading = factors[:MAX_FORCED_FACTORS].clip(-MAX_MODIFIER_Z, MAX_MODIFIER_Z)
        first, second = np.triu_indices(len(leading))
        waves = (
            np.sin(frequency * factors + phase)
            for frequency, phase in zip(BASIS_FREQUENCIES.tolist(), BASIS_PHASES.tolist(), strict=True)
        )
        row_count = factors.shape[1]
        functions = np.vstack(
            [np.ones(row_count, np.float32), factors, next(waves), leading[first] * leading[second], *waves]
        )[: 1 + min(row_count // MIN_ROWS_PER_FACTOR_FUNCTION, MAX_FACTOR_FUNCTIONS)]
        gram = (functions @ functions.T).astype(float) + RELATIVE_JITTER * row_count * np.eye(len(functions))
        return np.linalg.inv(np.linalg.cholesky(gram)).astype(np.float32) @ functions

    @cached_property
    def _adjusted_residual(self) -> np.ndarray:
        """What the factors leave of the residual, standardized, shape (r,)."""
        rows = self.pool.rows
        return self._standardize_vectors(self.residual[None, rows])[0] * len(rows) ** 0.5

    def _standardize_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Remove what the factors explain, or every column that loads on them would seem relevant."""
        basis = self._factor_basis
        return normalize_vectors(vectors - vectors @ basis.T @ basis).astype(np.float32)

    def _compute_marginal_evidence(
        self, design_effects: np.ndarray, clusters: np.ndarray | None
    ) -> np.ndarray:
        """Return the log Bayes factor for an effect on the residual's mean or on its magnitude.

        Both signs of the treatment's residual count alike. Favoring one would admit the null columns that
        move the estimate in one direction.
        """
        pool = self.pool
        residual = self._adjusted_residual
        mean_part = np.cos(TREATMENT_ANGLE) * residual
        treatment_part = np.sin(TREATMENT_ANGLE) * self.treatment_residual[pool.rows]
        magnitude = np.abs(residual)
        vectors = self._standardize_vectors(
            np.array([mean_part + treatment_part, mean_part - treatment_part, magnitude])
        )
        sums, square_sums = np.split(
            sum_by_bin(pool.bins, np.vstack([vectors, np.square(vectors)])), 2, axis=2
        )
        scores = pool.basis @ sums
        scores[:, 0] = pool.values @ vectors.T
        squared_z = np.square(scores) / np.maximum(np.square(pool.basis) @ square_sums, 1)
        # The U-shaped function is nearly a square, of which the factors explain the squared communality.
        squared_z[:, 1] /= np.maximum(1 - np.square(pool.communalities[:, None]), MIN_SQUARE_VARIANCE)
        squared_z[:, :, :2] /= design_effects[:, None, None]
        squared_z[:, :, 2] /= compute_design_effects(pool.values, magnitude, clusters)[:, None]
        has_function = pool.basis.any(2)
        curve = _compute_log_bayes_factors(squared_z[:, :, :2], CURVE_VARIANCES[:, None])
        scale = _compute_log_bayes_factors(squared_z[:, :2, 2], SCALE_VARIANCES)
        curve_factors = _exponentiate((curve * has_function[:, :, None]).sum(1)).mean(1)
        scale_factors = _exponentiate((scale * has_function[:, :2]).sum(1))
        return _mix_with_null(curve_factors, CURVE_PROBABILITY) + _mix_with_null(
            scale_factors, SCALE_PROBABILITY
        )

    def _compute_pair_evidence(self) -> np.ndarray:
        """Return the log Bayes factor for a product with a column that is not known to be relevant."""
        scan = self.pair_scan
        pair_factors = _exponentiate(_compute_log_bayes_factors(np.square(scan.z), PRODUCT_VARIANCE))
        sums = np.bincount(scan.pairs.ravel(), np.tile(pair_factors, 2), len(self.pool.columns))
        return np.log1p(PAIR_PROBABILITY * sums / self.column_count)

    def _sum_product_bayes_factors(self, modifiers: np.ndarray, design_effects: np.ndarray) -> np.ndarray:
        """Sum over `modifiers`, shape (k, r), times each column's linear and U-shaped function."""
        pool = self.pool
        sums = np.zeros(len(pool.columns))
        if not len(modifiers):
            return sums
        residual = self._adjusted_residual
        vectors = self._standardize_vectors(modifiers.clip(-MAX_MODIFIER_Z, MAX_MODIFIER_Z) * residual).T
        squared_vectors = np.square(vectors)
        for chunk in split_columns(*pool.values.shape):
            for values in (pool.values[chunk], pool.evaluate_basis(chunk, 1)):
                variances = np.maximum(np.square(values) @ squared_vectors, 1) * design_effects[chunk, None]
                squared_z = np.square(values @ vectors) / variances
                sums[chunk] += _exponentiate(_compute_log_bayes_factors(squared_z, PRODUCT_VARIANCE)).sum(1)
        return sums

    def _compute_posterior(self, evidence: np.ndarray) -> np.ndarray:
        """Estimate the number of relevant columns by expectation maximization."""
        bayes_factors = _exponentiate(evidence)
        relevant_count = PRIOR_COLUMN_COUNT
        for _ in range(PRIOR_UPDATE_COUNT):
            odds = bayes_factors * relevant_count / self.column_count
            probabilities = odds / (1 + odds)
            relevant_count = PRIOR_COLUMN_COUNT + probabilities @ (1 - self.selection_shares)
        return probabilities


def select_probable_indices(probabilities: np.ndarray, row_count: int) -> np.ndarray:
    """Return the indices whose `probabilities` reach the threshold, as many as `row_count` allows.

    Their number is also limited by the probability mass that stands out, so that noise alone adds few.
    """
    signal = probabilities[probabilities >= MIN_SIGNAL_PROBABILITY].sum()
    count = min(int(COLUMNS_PER_SIGNAL * signal), row_count // MIN_ROWS_PER_COLUMN, MAX_COLUMN_COUNT)
    indices = np.argsort(-probabilities, kind="stable")[:count]
    return indices[probabilities[indices] >= MIN_PROBABILITY]


def _compute_log_bayes_factors(squared_z: np.ndarray, prior_variance: np.ndarray | float) -> np.ndarray:
    """Return the log density ratio of N(0, 1 + `prior_variance`) to N(0, 1) at z."""
    return (squared_z * prior_variance / (1 + prior_variance) - np.log1p(prior_variance)) / 2


def _exponentiate(log_bayes_factors: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_bayes_factors, MAX_LOG_BAYES_FACTOR), dtype=float)


def _mix_with_null(bayes_factors: np.ndarray, probability: float) -> np.ndarray:
    """Return the log Bayes factor of a component that is present with `probability`."""
    return np.log(1 - probability + probability * bayes_factors)
