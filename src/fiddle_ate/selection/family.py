"""The distribution of a response: its link function and its loss.

Means and linear predictors have one column for each output. The outputs of a Gaussian or binomial model
are the levels of its discrete conditioning variable; those of a multinomial model are the classes.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, softmax

# Compiled kernels cannot dispatch on a class. These codes are never saved.
GAUSSIAN_CODE, BINOMIAL_CODE, MULTINOMIAL_CODE = range(3)

MIN_PROBABILITY = 1e-12
MAX_PROBABILITY = 1 - 1e-7  # float32 has no number nearer to 1
MIN_VARIANCE = 1e-4  # of a binary response, in a Newton step
MIN_WEIGHT_SUM = 1e-12
MAX_LOG_ODDS = 12.0
PSEUDOCOUNT = 0.5
BINARY_CLASS_COUNT = 2
MAX_RESIDUAL_Z = 5
EXTRAPOLATION_MARGIN = 0.5  # as a fraction of the response's range
EPSILON = 1e-300


class _ScalarFamily:
    """A family in which a row observes one output: that of its conditioning level."""

    is_multiclass: ClassVar[bool] = False

    def encode_response(self, response: np.ndarray) -> list[np.ndarray]:
        """Return the responses of the equivalent least-squares problems, each of shape (m,)."""
        return [response]

    def select_factual_outputs(self, outputs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Reduce shape (m, outputs, ...) to (m, 1, ...): the output that each row observes."""
        return outputs[np.arange(len(levels)), levels][:, None]


@dataclass(frozen=True)
class Gaussian(_ScalarFamily):
    """A numeric response, with the identity link and the squared error."""

    kernel_code: ClassVar[int] = GAUSSIAN_CODE
    predicts_probability: ClassVar[bool] = False

    def apply_link(self, mean: np.ndarray) -> np.ndarray:
        """Return the linear predictor of `mean`."""
        return mean

    def invert_link(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the mean of `linear_predictor`."""
        return linear_predictor

    def compute_loss(self, response: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the loss of each row, shape (m,), from its factual `linear_predictor`, shape (m, 1)."""
        return (response - linear_predictor[:, 0]) ** 2

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance function at `mean`, which is also the curvature of the loss."""
        return np.ones_like(mean)

    def compute_working_weight(self, mean: np.ndarray) -> np.ndarray:
        """Return the weight of each output in a Newton step that fits the outputs separately."""
        return self.compute_variance(mean)

    def fit_intercept(
        self, response: np.ndarray, weight: np.ndarray, levels: np.ndarray, output_count: int
    ) -> np.ndarray:
        """Return the linear predictor of the model without covariates, shape (output_count,)."""
        weight_sums = np.bincount(levels, weight, output_count)
        return np.bincount(levels, weight * response, output_count) / np.maximum(weight_sums, MIN_WEIGHT_SUM)

    def clip_residuals(self, residuals: np.ndarray) -> np.ndarray:
        """Limit the outliers among `residuals`."""
        limit = MAX_RESIDUAL_Z * residuals.std()
        return np.clip(residuals, -limit, limit)

    def compute_prediction_bounds(self, response: np.ndarray) -> tuple[float, float]:
        """Return the lower and the upper bound of a linear predictor, given the observed `response`."""
        margin = EXTRAPOLATION_MARGIN * float(np.ptp(response))
        return float(response.min()) - margin, float(response.max()) + margin


class _ProbabilityFamily:
    """A family whose means are probabilities. `Gaussian` documents the methods."""

    predicts_probability: ClassVar[bool] = True

    def compute_variance(self, mean: np.ndarray) -> np.ndarray:
        return np.maximum(mean * (1 - mean), MIN_VARIANCE)

    def clip_residuals(self, residuals: np.ndarray) -> np.ndarray:
        return residuals

    def compute_prediction_bounds(self, response: np.ndarray) -> tuple[float, float]:
        return -MAX_LOG_ODDS, MAX_LOG_ODDS


@dataclass(frozen=True)
class Binomial(_ScalarFamily, _ProbabilityFamily):
    """A response of 0 or 1, with the logit link and the log loss."""

    kernel_code: ClassVar[int] = BINOMIAL_CODE

    def apply_link(self, mean: np.ndarray) -> np.ndarray:
        mean = np.clip(mean, MIN_PROBABILITY, MAX_PROBABILITY)
        return np.log(mean / (1 - mean))

    def invert_link(self, linear_predictor: np.ndarray) -> np.ndarray:
        return expit(linear_predictor)

    def compute_working_weight(self, mean: np.ndarray) -> np.ndarray:
        return self.compute_variance(mean)

    def compute_loss(self, response: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, linear_predictor[:, 0]) - response * linear_predictor[:, 0]

    def fit_intercept(
        self, response: np.ndarray, weight: np.ndarray, levels: np.ndarray, output_count: int
    ) -> np.ndarray:
        event_sums = np.bincount(levels, weight * response, output_count)
        nonevent_sums = np.maximum(np.bincount(levels, weight, output_count) - event_sums, 0)
        return np.log((event_sums + PSEUDOCOUNT) / (nonevent_sums + PSEUDOCOUNT))


@dataclass(frozen=True)
class Multinomial(_ProbabilityFamily):
    """A response that is the index of one of `class_count` classes, with the softmax and the log loss."""

    class_count: int

    kernel_code: ClassVar[int] = MULTINOMIAL_CODE
    is_multiclass: ClassVar[bool] = True

    def encode_response(self, response: np.ndarray) -> list[np.ndarray]:
        return [(response == label).astype(np.float32) for label in range(self.class_count)]

    def select_factual_outputs(self, outputs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return outputs

    def apply_link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.clip(mean, MIN_PROBABILITY, MAX_PROBABILITY))

    def invert_link(self, linear_predictor: np.ndarray) -> np.ndarray:
        return softmax(linear_predictor, axis=-1)

    def compute_working_weight(self, mean: np.ndarray) -> np.ndarray:
        # Each class is a Poisson regression, whose shared intercept of each row the softmax removes.
        return np.maximum(mean, MIN_VARIANCE)

    def compute_loss(self, response: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        probabilities = self.invert_link(linear_predictor)
        return -np.log(probabilities[np.arange(len(response)), response.astype(int)] + EPSILON)

    def fit_intercept(
        self, response: np.ndarray, weight: np.ndarray, levels: np.ndarray, output_count: int
    ) -> np.ndarray:
        return np.log(np.bincount(response.astype(int), weight, output_count) + PSEUDOCOUNT)


type Family = Gaussian | Binomial | Multinomial


def get_class_family(class_count: int) -> Binomial | Multinomial:
    """Return the family in which `class_count` classes are fitted: two need only one output."""
    return Binomial() if class_count == BINARY_CLASS_COUNT else Multinomial(class_count)
