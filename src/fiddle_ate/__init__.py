"""Treatment effects from observational data with many correlated covariates."""

# The lazy imports are resolved on first use, so that `fiddle --help` does not wait for NumPy.
from fiddle_ate.errors import InputError, OverlapError
lazy import fiddle_ate.datasets as datasets
lazy from fiddle_ate.api import estimate
lazy from fiddle_ate.factors.estimator import DiversifiedProjection
lazy from fiddle_ate.learners.fastnn.estimators import FASTClassifier, FASTRegressor
lazy from fiddle_ate.reporting import plots
lazy from fiddle_ate.results import Fit, load

__version__ = "0.2.0"
__all__ = [
    "DiversifiedProjection",
    "FASTClassifier",
    "FASTRegressor",
    "Fit",
    "InputError",
    "OverlapError",
    "datasets",
    "estimate",
    "load",
    "plots",
]
