"""The terms of the doubly robust score of one arm's mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fiddle_ate.inference.remainder import NO_REMAINDER, Remainder


@dataclass(frozen=True, kw_only=True, eq=False)
class ArmScores:
    """An arm's mean in a population: the mean prediction, plus the weighted residuals, less the remainder."""

    target_weights: np.ndarray  # (n,)
    predicted: np.ndarray  # (n,)
    augmentation: np.ndarray | None = None  # (n,): the term that complete-case weighting adds to `predicted`
    observed_indices: np.ndarray  # (m,): the complete rows whose outcome under this arm is observed
    residual_weights: np.ndarray  # (m,): sampling weight * h / (propensity * observation probability)
    y: np.ndarray  # (m,)
    remainder: Remainder = NO_REMAINDER
    remainder_noise: np.ndarray | float = 0.0  # (n,), with a sum of 0: the rows' terms of `remainder.bias`

    @cached_property
    def total_weight(self) -> float:
        return float(self.target_weights.sum())

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.y - self.predicted[self.observed_indices]

    @cached_property
    def augmented_prediction(self) -> np.ndarray:
        return self.predicted if self.augmentation is None else self.predicted + self.augmentation

    @cached_property
    def centered_augmentation(self) -> np.ndarray | None:
        """The term that contributes the variance of `augmentation`, but nothing to the mean."""
        if self.augmentation is None:
            return None
        return self.augmentation - np.average(self.augmentation, weights=self.target_weights)

    @cached_property
    def mean_prediction(self) -> float:
        return float(np.einsum("i,i", self.target_weights, self.augmented_prediction)) / self.total_weight

    @cached_property
    def mean(self) -> float:
        mean_residual = float((self.residual_weights * self.residuals).sum()) / self.total_weight
        return self.mean_prediction + mean_residual - self.remainder.bias

    @cached_property
    def is_constant(self) -> bool:
        return bool(self.y.min() == self.y.max())

    def compute_numerator(self) -> np.ndarray:
        """Return the numerator, of shape (n,), of the linear score whose denominator is `target_weights`."""
        numerator = self.target_weights * (self.augmented_prediction - self.remainder.bias)
        numerator -= self.remainder_noise
        numerator[self.observed_indices] += self.residual_weights * self.residuals
        return numerator
