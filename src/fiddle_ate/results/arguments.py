"""The keyword arguments of `Fit.summary`, `Fit.report` and `Fit.save`.

They have no defaults, because giving any of them replaces the query that a study was saved with.
"""

from typing import Any, TypedDict

from fiddle_ate.options.queries import Names


class SummaryArguments(TypedDict, total=False):
    """The options of `Fit.effects`."""

    estimand: str | None
    scale: str
    by: Any
    level: float
    joint: bool
    pairs: bool
    trim: float | str | None
    interval: str
    alternative: str
    extrapolate: bool
    reference: str | None
    arms: Names
    outcomes: Names
    groups: Names


class ReportArguments(SummaryArguments, total=False):
    """Those, and the options of the sensitivity analysis, heterogeneity and the curves."""

    cf_y: float
    cf_d: float
    rho: float
    null: float
    benchmarks: Any
    on: Names
    quantiles: int
    curves: Names
    df: int | None
    data: Any
    learner: Any
