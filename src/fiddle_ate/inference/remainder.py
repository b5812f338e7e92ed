"""The remainder of a doubly robust estimate: its error beyond that of the true outcome model.

Evaluating the estimator with a posterior draw of the outcome model in place of the predictions gives a draw
of that error. docs/method.md says how the constants were chosen.
"""

from typing import NamedTuple

import numpy as np

# Sizes are root mean squares of the draws, in standard errors of the estimate.
SHRINKAGE_SIZE = 0.5  # a remainder of this size is shrunk by half
MAX_INFLATION = 2.1  # of a small remainder, of which the posterior sees only a part
INFLATION_DECAY_SIZE = 4  # at this size the excess of the inflation over 1 has halved
EXTRA_STD_ERROR = 2.3  # relative to a small remainder; for a large one, in standard errors


class Remainder(NamedTuple):
    """The amount to subtract from an estimate, and its `FiniteSampleCorrection.model_errors`."""

    bias: float
    errors: np.ndarray

    @property
    def std_error(self) -> float:
        return float(np.linalg.norm(self.errors))


NO_REMAINDER = Remainder(0.0, np.zeros(1))


def estimate_remainder(draws: np.ndarray, std_error: float) -> Remainder:
    """Calibrate the posterior `draws`, shape (d,), of the remainder of an estimate with this `std_error`.

    The prior expects every study to hold some undiscovered structure. A remainder that is small against
    `std_error`, or against the spread of the draws, is mostly that expectation, and is shrunk toward 0.
    """
    mean_square = float(np.mean(np.square(draws)))
    if not mean_square or not std_error:
        return Remainder(0.0, np.zeros(len(draws) + 1))
    size = np.sqrt(mean_square) / std_error
    shrunk_draws = draws / (1 + (SHRINKAGE_SIZE / size) ** 2)
    mean = float(shrunk_draws.mean())
    inflation = 1 + (MAX_INFLATION - 1) / (1 + size / INFLATION_DECAY_SIZE)
    bias = mean * inflation * float(draws.mean()) ** 2 / mean_square
    deviations = (shrunk_draws - mean) / np.sqrt(len(draws))
    return Remainder(float(bias), np.r_[deviations, EXTRA_STD_ERROR * mean / (1 + size)])
