"""A task as the joint network sees it, and the summaries of the draws of its errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fiddle_ate.selection.family import EPSILON
from fiddle_ate.selection.target import Target, compute_design_effects

MAX_RESIDUAL_Z = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Head:
    """One task on m rows. The arrays have shape (m, outputs)."""

    target: Target
    mean: np.ndarray  # the predictions that the estimate uses
    offset: np.ndarray  # the part of their linear predictor that the network does not have to learn

    @cached_property
    def residuals(self) -> np.ndarray:
        """Shape (responses, m); 0 where the response is missing."""
        target = self.target
        errors = np.array(target.encode_response()) - target.select_factual_outputs(self.mean).T
        return errors * (target.weight > 0)

    def select_factual_errors(self, errors: np.ndarray) -> np.ndarray:
        """Reduce shape (m, outputs, draws) to (m, draws), in float32."""
        return self.target.select_factual_outputs(errors)[:, 0].astype(np.float32)

    def prepare_likelihood(self, features: np.ndarray) -> Head:
        """Winsorize a numeric response about its prediction, and scale the weights to the effective rows.

        The likelihood would otherwise chase outliers, and take the rows of a cluster as independent.
        """
        target = self.target
        residual = self.residuals[-1]
        is_observed = target.weight > 0
        if not target.family.predicts_probability:
            limit = np.inf
            for _ in range(2):
                limit = MAX_RESIDUAL_Z * residual[is_observed].clip(-limit, limit).std()
            excess = residual - residual.clip(-limit, limit)
            target = replace(target, response=(target.response - excess).astype(np.float32))
        design_effect = compute_design_effects(features, residual, target.clusters).max()
        weight = target.weight * (target.weight.sum() / np.square(target.weight).sum() / design_effect)
        return replace(self, target=replace(target, weight=weight.astype(np.float32)))

    def get_unit_offsets(self) -> np.ndarray:
        """Return shape (output units, m). The unit that the levels share has no offset."""
        shared_count = 0 if self.target.family.is_multiclass else 1
        return np.pad(self.offset.T, ((shared_count, 0), (0, 0)))


class ErrorSummary(NamedTuple):
    """How the draws of one head differ from its predictions.

    Attributes
    ----------
    excess_loss_ratio
        The predictions' squared error beyond that of the draws, over their squared distance from the draws.
        It is 1 if the draws are exchangeable with the true regression. At 0 or less the predictions are as
        good as the truth can be under the posterior, which then says nothing of their errors.
    parameter_count
        That squared distance, in units of the variance that one fitted parameter adds.
    """

    excess_loss_ratio: float
    parameter_count: float


def summarize_errors(head: Head, errors: np.ndarray) -> ErrorSummary:
    """Summarize `errors`, of shape (m, outputs, draws)."""
    factual_errors = head.select_factual_errors(errors)
    mean_errors = factual_errors.mean(1)
    weight = head.target.weight.astype(float)
    (residual,) = head.residuals
    distance = weight @ np.square(factual_errors).mean(1)
    excess_loss = 2 * (weight * residual) @ mean_errors - distance
    return ErrorSummary(
        excess_loss_ratio=float(excess_loss / (distance + EPSILON)),
        parameter_count=float(distance * weight.sum() / (weight @ np.square(residual) + EPSILON)),
    )


def compute_remainder_size(head: Head, errors: np.ndarray, weighting_head: Head) -> float:
    """Return the root mean square of the draws of a typical remainder, in standard errors.

    Each response of `weighting_head` weights the errors by its residual over its variance, as the average
    effect of a binary treatment does. The largest result is returned.
    """
    target = weighting_head.target
    variance = target.family.compute_variance(target.select_factual_outputs(weighting_head.mean).T)
    weights = head.target.weight * weighting_head.residuals / variance
    centered_errors = errors - errors.mean(0, dtype=np.float32)  # A constant error in a level cancels.
    remainders = weights @ head.select_factual_errors(centered_errors)
    variances = np.square(weights * head.residuals).sum(1) + EPSILON
    return float(np.sqrt(np.square(remainders).mean(1) / variances).max())
