"""The results of the sensitivity analysis. Effects are differences, in the outcome's units."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Bounds:
    """The bounds on one effect under an unmeasured confounder of the stated strength."""

    outcome: str
    contrast: str
    estimate: float
    std_error: float
    lower: float
    upper: float
    conf_low: float  # one-sided limit for `lower`
    conf_high: float  # one-sided limit for `upper`
    robustness_value: float  # the equal strength at which a bound reaches the null
    robustness_value_ci: float  # the same for its confidence limit
    e_value: float | None  # None where a risk is estimated at 0, so that there is no ratio
    e_value_ci: float | None
    bias_scale: float  # the bias is at most this times |rho| * sqrt(cf_y * cf_d / (1 - cf_d))
    lower_std_error: float
    upper_std_error: float


@dataclass(frozen=True, eq=False)
class Contour:
    """The bound nearer the null over a grid of strengths, indexed [cf_y, cf_d]."""

    outcome: str
    contrast: str
    side: str  # "lower" or "upper"
    strengths: np.ndarray  # (g,) from 0, for both axes
    bound: np.ndarray  # (g, g)
    limit: np.ndarray  # (g, g), its confidence limit


@dataclass(frozen=True)
class Benchmark:
    """The strength of measured covariates, and the bounds under an equally strong unmeasured confounder."""

    name: str
    columns: int  # matrix columns omitted; 0 for a factor
    outcome: str
    contrast: str
    cf_y: float
    cf_d: float
    rho: float  # the correlation of its parts of treatment and outcome; the bounds do not use this
    shift: float  # the estimate without these covariates, minus the estimate with them
    lower: float
    upper: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True, eq=False)
class Sensitivity:
    estimand: str
    cf_y: float  # the share of the outcome's residual variance that the confounder explains
    cf_d: float  # its share of the variance of the Riesz representer
    rho: float
    level: float
    null: float
    bounds: tuple[Bounds, ...]
    contours: tuple[Contour, ...]  # in the order of `bounds`
    benchmarks: tuple[Benchmark, ...]
