"""The figures of the report, as Matplotlib functions.

Each takes a fit, or the result of the matching `Fit` method, draws on `ax` (by default the axes of a new
figure) and returns the axes.
"""

from fiddle_ate.reporting.plots.diagnostics import balance, balance_profile, calibration, factors, overlap
from fiddle_ate.reporting.plots.effects import curve, forest, quantiles, ranking, sensitivity

__all__ = [
    "balance",
    "balance_profile",
    "calibration",
    "curve",
    "factors",
    "forest",
    "overlap",
    "quantiles",
    "ranking",
    "sensitivity",
]
