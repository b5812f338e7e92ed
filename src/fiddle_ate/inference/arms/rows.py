"""Rows of a study with a discrete treatment, together with their nuisance predictions."""

from dataclasses import dataclass, fields, replace

import numpy as np

from fiddle_ate.inference.arms.complete_cases import CompleteCases, compute_representation_factors
from fiddle_ate.inference.arms.estimands import compute_balancing_weights, compute_membership
from fiddle_ate.inference.design import Population, RowSelection
from fiddle_ate.inference.variance import SamplingUnits
from fiddle_ate.nuisance.results import ErrorDraws


@dataclass(frozen=True, kw_only=True, eq=False)
class ArmRows:
    """The n rows of a sample or of a subset, for M outcomes and K arms."""

    arm: np.ndarray  # (n,)
    y: np.ndarray  # (n, M), NaN where the outcome is missing
    weights: np.ndarray  # (n,) sampling weights
    cluster: np.ndarray | None  # (n,)
    complete_cases: CompleteCases | None = None  # None unless complete rows represent the incomplete ones
    propensity: np.ndarray  # (n, K), calibrated: the weights use it
    uncalibrated_propensity: np.ndarray  # (n, K): the positivity check uses it
    outcome_mean: np.ndarray  # (n, M, K)
    observation_probability: np.ndarray | None  # (n, M, K); None if no outcome is missing
    error_draws: tuple[ErrorDraws | None, ...] = ()  # by outcome; empty if there are none
    debiasing_shift: np.ndarray | None = None  # (n, M, K)
    normalizes_weights: bool  # False for plain AIPW

    @property
    def units(self) -> SamplingUnits:
        return SamplingUnits(self.cluster, self.weights)

    def select_rows(self, rows: RowSelection) -> ArmRows:
        """Return the subset at these indices."""
        arrays = {
            field.name: take_rows(values, rows)
            for field in fields(self)
            if isinstance(values := getattr(self, field.name), np.ndarray)
        }
        error_draws = tuple(draws and draws.select_rows(rows) for draws in self.error_draws)
        subset = replace(self, error_draws=error_draws, **arrays)  # type: ignore[arg-type]
        cases = self.complete_cases
        return subset if cases is None else subset.with_complete_cases(cases.select_rows(rows))

    def with_complete_cases(self, cases: CompleteCases) -> ArmRows:
        """Return these rows under complete-case weighting, normalized within them."""
        return replace(self, complete_cases=cases.normalize_odds(self))

    @property
    def complete_mask(self) -> np.ndarray:
        """The rows whose residuals may enter an estimate, shape (n,)."""
        return (
            np.ones(len(self.arm), bool) if self.complete_cases is None else self.complete_cases.is_complete
        )

    def select_complete_rows(self) -> ArmRows:
        """Return the rows of `complete_mask`, as a weighted sample of all rows.

        Unlike the augmented scores, theirs are unbiased given any covariate, including an incomplete one.
        """
        if (cases := self.complete_cases) is None:
            return self
        propensity = self.propensity * (1 + cases.odds)
        weighted_rows = replace(
            self,
            weights=self.weights * cases.compute_inverse_probabilities(self.arm),
            propensity=propensity / propensity.sum(1, keepdims=True),
            complete_cases=None,
        )
        return weighted_rows.select_rows(np.flatnonzero(cases.is_complete))

    def compute_complete_case_weights(self, population: Population) -> np.ndarray:
        """Return the rows of `population` that each row represents: 0 if incomplete, 1 without weighting."""
        if (cases := self.complete_cases) is None:
            return np.ones(len(self.arm))
        return cases.is_complete * compute_representation_factors(population, self.propensity, cases.odds)

    def compute_predictions(self, outcome: int, arm: int) -> np.ndarray:
        """Return each row's predicted `outcome` under `arm`, as the estimate uses it."""
        if self.complete_cases is None:
            return self.outcome_mean[:, outcome, arm]
        predicted, _ = self.complete_cases.compute_score_terms(self, outcome, arm)
        return predicted

    def compute_target_weights(self, population: Population) -> np.ndarray:
        """Return each row's weight in `population`, including its sampling weight."""
        return self.weights * compute_membership(population, self.arm, self.propensity)

    def compute_balancing_weights(self, population: Population) -> np.ndarray:
        """Return the weights, without the sampling weights, under which each arm resembles `population`."""
        weights = compute_balancing_weights(population, self.arm, self.propensity)
        return weights * self.compute_complete_case_weights(population)

    def compute_observation_weights(self, outcome: int) -> np.ndarray:
        """Return the sampling weights over the probability of observing `outcome`; 0 where it is missing."""
        if self.observation_probability is None:
            return self.weights
        probability = self.observation_probability[np.arange(len(self.arm)), outcome, self.arm]
        return self.weights * ~np.isnan(self.y[:, outcome]) / probability

    def find_observed_indices(self, outcome: int, arm: int) -> np.ndarray:
        """Return the indices of the rows that received `arm` and whose `outcome` is observed."""
        indices = np.flatnonzero(self.arm == arm)
        return indices[~np.isnan(self.y[indices, outcome])]

    def find_residual_indices(self, outcome: int, arm: int) -> np.ndarray:
        """Return those of `find_observed_indices` that are complete."""
        indices = self.find_observed_indices(outcome, arm)
        return indices if self.complete_cases is None else indices[self.complete_cases.is_complete[indices]]


def take_rows(values: np.ndarray, rows: RowSelection) -> np.ndarray:
    """Return `values[rows]`. For a matrix, `take` is faster than indexing."""
    return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)
