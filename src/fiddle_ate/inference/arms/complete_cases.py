"""Complete-case weighting within a set of rows (Robins, Rotnitzky and Zhao 1994).

Let R mark the rows that are complete in the confounders, and rho be R over its probability given the arm and
the other covariates. With phi the AIPW score of an arm's mean and h the expected effect of that arm against
the row's own, the score is

    y + rho (phi - y) + (1 - rho) h.

Only the effect is transported from complete rows to incomplete ones. Their outcomes keep their own level, so
that the means are also right where missingness predicts the outcome.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fiddle_ate.inference.arms.estimands import compute_tilting_function
from fiddle_ate.inference.design import Population, RowSelection
from fiddle_ate.inference.variance import count_units
from fiddle_ate.nuisance.completeness import CompletenessModel

if TYPE_CHECKING:
    from fiddle_ate.inference.arms.rows import ArmRows

MIN_COMPLETE_PROBABILITY = 0.05  # so that a complete row represents at most 20 rows
MIN_COMPLETE_UNITS = 5  # rows, or clusters, with an observed outcome in an arm that has incomplete rows


@dataclass(frozen=True, kw_only=True, eq=False)
class CompleteCases:
    """The entries of a `CompletenessModel` for n rows."""

    is_complete: np.ndarray  # (n,)
    odds: np.ndarray  # (n, K): of being incomplete under each arm
    effects: np.ndarray  # (n, M, K)
    unweighted_arms: frozenset[int] = frozenset()  # whose incomplete rows count as complete

    @classmethod
    def from_model(cls, model: CompletenessModel, rows: RowSelection) -> CompleteCases:
        return cls(
            is_complete=model.is_complete[rows],
            odds=1 / model.probability[rows] - 1,
            effects=model.effects[rows],
        )

    def select_rows(self, rows: RowSelection) -> CompleteCases:
        return replace(
            self, is_complete=self.is_complete[rows], odds=self.odds[rows], effects=self.effects[rows]
        )

    def normalize_odds(self, rows: ArmRows) -> CompleteCases:
        """Scale the odds so that each arm's complete `rows` represent exactly its incomplete ones.

        This keeps a subgroup valid whose definition involves an incomplete covariate. An arm with too few
        complete rows is left to the indicators.
        """
        is_complete = self.is_complete.copy()
        odds = np.zeros_like(self.odds)
        unweighted_arms = set(self.unweighted_arms)
        for arm in np.unique(rows.arm[~self.is_complete]).tolist():
            is_member = rows.arm == arm
            donors = np.flatnonzero(is_member & self.is_complete & (self.odds[:, arm] > 0))
            recipients = np.flatnonzero(is_member & ~self.is_complete)
            if _can_represent(rows, donors, recipients):
                represented_weight = (rows.weights[donors] * self.odds[donors, arm]).sum()
                odds[:, arm] = self.odds[:, arm] * (rows.weights[recipients].sum() / represented_weight)
            else:
                is_complete[recipients] = True
                unweighted_arms.add(arm)
        return replace(self, is_complete=is_complete, odds=odds, unweighted_arms=frozenset(unweighted_arms))

    def compute_inverse_probabilities(self, arm: np.ndarray) -> np.ndarray:
        """Return rho, of shape (n,), given each row's `arm`."""
        return self.is_complete * (1 + self.odds[np.arange(len(arm)), arm])

    def compute_score_terms(self, rows: ArmRows, outcome: int, arm: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's predicted `outcome` under `arm`, and the augmentation term, whose mean is 0."""
        means = rows.outcome_mean[:, outcome]
        factual_means = means[np.arange(len(means)), rows.arm]
        transported = factual_means + self.effects[:, outcome, arm]
        predicted = np.where(self.is_complete, means[:, arm], transported)
        # The augmentation term restores what this removes, which keeps a predicted risk within 0 and 1.
        predicted = predicted.clip(means.min(), means.max())
        residuals = np.nan_to_num(rows.y[:, outcome] - factual_means)
        residuals *= rows.compute_observation_weights(outcome) / rows.weights
        rho = self.compute_inverse_probabilities(rows.arm)
        return predicted, rho * means[:, arm] + (1 - rho) * (transported + residuals) - predicted


def compute_representation_factors(
    population: Population, propensity: np.ndarray, odds: np.ndarray
) -> np.ndarray:
    """Return how many rows of `population` each complete row represents, itself included.

    Parameters
    ----------
    population
        The target population.
    propensity, odds
        Shape (n, K): the probability of each arm among complete rows, and the odds of being incomplete in it.
    """
    if not population:
        return 1 + (propensity * odds).sum(1)
    tilt = compute_tilting_function(population, propensity)
    return 1 + tilt * sum(odds[:, arm] / propensity[:, arm] for arm in population)


def _can_represent(rows: ArmRows, donors: np.ndarray, recipients: np.ndarray) -> bool:
    """Return whether the complete rows `donors` suffice for the incomplete rows `recipients`."""
    donor_weight = rows.weights[donors].sum()
    if donor_weight < MIN_COMPLETE_PROBABILITY * (donor_weight + rows.weights[recipients].sum()):
        return False
    for y in rows.y.T:
        observed = donors[~np.isnan(y[donors])]
        if count_units(rows.cluster, observed) < MIN_COMPLETE_UNITS:
            return False
        # Otherwise an arm whose only events are in incomplete rows would have a risk of exactly 0.
        if not np.ptp(y[observed]) and (np.abs(y[recipients] - y[observed[0]]) > 0).any():
            return False
    return True
