"""The records of average effects. Each is self-describing, and holds only text, numbers and None."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EstimateRecord:
    """What an effect and an arm's mean have in common."""

    outcome: str
    group: str | None  # the level of `by`
    estimate: float
    std_error: float  # in the units of `estimate`, for ratios too
    conf_low: float  # the open end of a one-sided interval is infinite, or 0 for a ratio
    conf_high: float
    df: float  # degrees of freedom of the t distribution of the interval
    level: float
    joint: bool  # the interval and p-value hold for all records of the result at once
    interval: str  # "population", or "sample" for the effect in these rows
    estimand: str
    population: str  # a `Message`, whose value `base` describes the population before trimming
    by: str | None
    event: str | None  # the level whose risk this is, for a binary outcome
    n: int  # rows used, in all arms, after grouping and trimming
    n_missing: int  # those of them without this outcome, which are corrected for
    n_clusters: int | None
    n_trimmed: int
    share_kept: float  # of the target population, after trimming
    share_without_overlap: float  # of the target population
    extrapolated: bool  # that share is too large, and the estimate relies on the outcome model alone
    note: str | None  # a `Message` that describes a correction or a degenerate case
    small_counts: bool = False  # an arm has so few events that an exact or score interval was used


@dataclass(frozen=True, kw_only=True)
class Effect(EstimateRecord):
    """One arm against another."""

    contrast: str  # "drug vs placebo"
    arm: str
    reference: str
    scale: str
    p_value: float  # against no effect; adjusted for the other records if `joint`
    alternative: str  # "two-sided", "greater" or "less"
    log_std_error: float | None  # of the logarithm of a ratio, on which its interval is built
    arm_mean: float  # NaN, as is `reference_mean`, where the design estimates only the difference
    reference_mean: float


@dataclass(frozen=True, kw_only=True)
class Mean(EstimateRecord):
    """The mean outcome had the whole target population received one arm."""

    arm: str
