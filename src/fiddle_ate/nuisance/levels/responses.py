"""A task as scalar responses: the task itself, or one binary response for each of several classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fiddle_ate.selection.family import Binomial, Gaussian, Multinomial
from fiddle_ate.selection.target import Target


@dataclass(frozen=True, kw_only=True, eq=False)
class ScalarResponse:
    """The arrays have shape (n,). `mean` is the prediction at each row's own conditioning level."""

    family: Gaussian | Binomial
    values: np.ndarray
    weight: np.ndarray
    mean: np.ndarray

    @cached_property
    def information(self) -> np.ndarray:
        """The weighted variance function."""
        return self.weight * self.family.compute_variance(self.mean)

    @cached_property
    def scores(self) -> np.ndarray:
        """The weighted residuals, with outliers clipped, and without the effect of an intercept."""
        scores = self.weight * self.family.clip_residuals((self.values - self.mean) * (self.weight > 0))
        return scores - self.information * (scores.sum() / self.information.sum())


def get_scalar_family(target: Target) -> Gaussian | Binomial:
    """Return the family of each scalar response of `target`."""
    return Binomial() if isinstance(target.family, Multinomial) else target.family


def list_scalar_responses(target: Target, means: np.ndarray) -> list[ScalarResponse]:
    """Split `target`, whose `means` have shape (repeats, n, outputs), and pool the repeats."""
    factual_means = target.select_factual_outputs(means.mean(0)).T
    weight = target.weight.astype(float)
    return [
        ScalarResponse(family=get_scalar_family(target), values=values, weight=weight, mean=mean)
        for values, mean in zip(target.encode_response(), factual_means, strict=True)
    ]
