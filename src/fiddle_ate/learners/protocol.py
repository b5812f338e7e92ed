"""The interface between cross-fitting and a learner."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from fiddle_ate.learners.fold_data import FoldData


class Predictor(Protocol):
    """A fitted model."""

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return the linear predictor of every output, shape (rows, outputs).

        `values` has shape (features, rows), numbered as in `FoldData.features`, and is never modified. Its
        level indicators are ignored; its continuous conditioning variables are ordinary inputs.
        """


class Learner(Protocol):
    """A procedure that fits one or more models, which are then stacked. It must be picklable."""

    def fit_fold(self, fold: FoldData, rng: np.random.Generator) -> Mapping[str, Predictor]:
        """Return the models fitted on the training rows of `fold`, under the same names in every fold."""
