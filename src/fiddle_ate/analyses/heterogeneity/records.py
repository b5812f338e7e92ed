"""The results of the analyses of heterogeneity. Effects are differences, and no record holds a row."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CalibrationTest:
    """Whether effects predicted from earlier folds are confirmed in later ones."""

    outcome: str
    contrast: str
    rows: int  # that were evaluated
    slope: float | None  # 1 if differences are predicted at their true size; None if none are predicted
    std_error: float | None
    p_value: float  # one-sided, against a constant effect
    mean_slope: float | None  # 1 if the average prediction is unbiased; None if that average is 0
    mean_std_error: float | None


@dataclass(frozen=True)
class QuantileEffect:
    outcome: str
    contrast: str
    group: int  # 1 has the lowest predicted effects
    rows: int
    predicted: float
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True)
class RankedEffect:
    """A rank-weighted average effect: the gain from treating in order of the predicted effect."""

    outcome: str
    contrast: str
    weighting: str  # "autoc" or "qini"
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    p_value: float  # one-sided


@dataclass(frozen=True, eq=False)
class RankCurve:
    """The effect among the top `share` of rows minus the average effect, with pointwise intervals."""

    outcome: str
    contrast: str
    share: np.ndarray
    estimate: np.ndarray
    conf_low: np.ndarray
    conf_high: np.ndarray


@dataclass(frozen=True)
class ProjectionTerm:
    outcome: str
    contrast: str
    term: str  # "intercept", "age", "race=white"
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    p_value: float


@dataclass(frozen=True, eq=False)
class Heterogeneity:
    estimand: str
    level: float
    tests: tuple[CalibrationTest, ...]
    groups: tuple[QuantileEffect, ...]
    ranked: tuple[RankedEffect, ...]
    curves: tuple[RankCurve, ...]  # in the order of `tests`
    projection: tuple[ProjectionTerm, ...]  # empty unless covariates were named
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class EffectCurve:
    """The average effect at each value of one covariate."""

    outcome: str
    contrast: str
    covariate: str
    estimand: str
    level: float
    rows: int  # that were used
    missing: int  # excluded for a missing value of the covariate
    outside: int  # excluded for a value beyond the range that the two arms share
    p_value: float  # against a flat curve
    x: np.ndarray
    estimate: np.ndarray
    std_error: np.ndarray
    conf_low: np.ndarray  # pointwise
    conf_high: np.ndarray
    band_low: np.ndarray  # simultaneous over the whole curve
    band_high: np.ndarray
