"""The results of the diagnostics. Only `Overlap.influential` describes individual rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fiddle_ate.messages.core import Message


@dataclass(frozen=True)
class Finding:
    """A problem that a diagnostic check detected."""

    topic: str  # a key of `findings.CHECKS`
    message: str  # the problem and a remedy: a `Message`, or plain text from a file of format 1

    @property
    def code(self) -> str | None:
        """The name of the message's template, which does not change with its wording."""
        return self.message.code if isinstance(self.message, Message) else None

    @property
    def values(self) -> Mapping[str, object]:
        """The names and numbers that the message reports."""
        return self.message.values if isinstance(self.message, Message) else {}


@dataclass(frozen=True)
class ArmOverlap:
    """The propensity scores and the effective sample size of one arm's rows."""

    contrast: str | None  # set only where the weights differ by contrast: the ATT with several arms
    arm: str
    rows: int
    effective_rows: float  # (sum of weights)^2 / sum of squared weights
    largest_weight: float  # as a share of the arm's total
    propensity_min: float
    propensity_q05: float
    propensity_median: float
    propensity_q95: float
    propensity_max: float


@dataclass(frozen=True, eq=False)
class PropensityHistogram:
    """The propensity score of `arm`, among the rows of every arm."""

    arm: str
    edges: np.ndarray  # (bins + 1,), evenly spaced
    shares: np.ndarray  # (K, bins), in the order of `Overlap.labels`; each row adds up to 1


@dataclass(frozen=True)
class InfluentialRow:
    outcome: str
    contrast: str
    row: int  # index in the input, from 0
    arm: str
    propensity: float  # of the arm received
    observed: float
    predicted: float
    shift: float  # about how far the estimate would move without this row
    shift_in_errors: float  # the same, in standard errors


@dataclass(frozen=True, eq=False)
class Overlap:
    estimand: str
    labels: tuple[str, ...]  # the arms, control first
    arms: tuple[ArmOverlap, ...]
    histograms: tuple[PropensityHistogram, ...]  # one for each arm; with two arms, only for the treated
    influential: tuple[InfluentialRow, ...]  # individual rows: omit from anything that is shared


@dataclass(frozen=True, eq=False)
class Balance:
    """Stored as columns: one record for each contrast and factor or covariate, by decreasing imbalance."""

    estimand: str
    contrast: np.ndarray  # text
    covariate: np.ndarray  # text: "age", "race=white", "factor 1"
    kind: np.ndarray  # text: "factor" or "covariate"
    before: np.ndarray  # standardized difference, treated minus control
    after: np.ndarray  # the same after weighting
    chance: np.ndarray  # the critical value of `after`, adjusted for the number of records
    flagged: np.ndarray  # bool: `after` exceeds both 0.1 and `chance`


@dataclass(frozen=True)
class Characteristic:
    """One record of the baseline table for one arm. With sampling weights, the moments use them."""

    covariate: str
    level: str | None  # None for a numeric column
    arm: str
    mean: float  # for a level or a 0/1 column, the share
    sd: float | None  # None for a share
    count: int | None  # rows with this level or with a 1; None unless `mean` is a share
    missing: int | None  # rows of the arm with a missing value; None for an unretained column
    rows: int  # in the arm
    date: bool = False  # `mean` is then in days since 1970, and `sd` in days


@dataclass(frozen=True)
class SelectedCovariate:
    role: str  # "treatment", "outcome" or "missingness"
    target: str
    covariate: str
    folds: int  # in how many folds it was selected
    of_folds: int


@dataclass(frozen=True)
class Factor:
    name: str  # "factor 1"
    variance_share: float
    columns: tuple[str, ...]  # those most correlated with it
    loadings: tuple[float, ...]  # their correlations with it


@dataclass(frozen=True)
class SelectionSummary:
    covariates: tuple[SelectedCovariate, ...]
    factors: tuple[Factor, ...]


@dataclass(frozen=True)
class NuisanceFit:
    """The out-of-fold fit of one nuisance model in one arm."""

    role: str
    target: str
    arm: str
    rows: int
    explained: float  # share of a constant's squared error, or log loss for a probability, that is removed
    rmse: float
    auc: float | None  # for probabilities only
    bias: float  # mean predicted minus mean observed
    slope: float | None  # of observed on predicted, 1 if calibrated; None for a constant prediction


@dataclass(frozen=True)
class CalibrationBin:
    role: str
    target: str
    arm: str
    rows: int
    predicted: float
    observed: float
    std_error: float


@dataclass(frozen=True)
class LearnerFit:
    role: str
    target: str
    learner: str  # "stack" is the ensemble that was used
    explained: float
    weight: float


@dataclass(frozen=True)
class EstimatorComparison:
    """One difference by four estimators. Only the doubly robust one has a valid standard error.

    `doubly_robust` is the AIPW estimate minus `remainder`, and `std_error` includes `remainder_std_error`.
    """

    outcome: str
    contrast: str
    raw: float
    regression: float
    weighting: float
    doubly_robust: float
    std_error: float
    remainder: float
    remainder_std_error: float


@dataclass(frozen=True)
class ModelFit:
    estimand: str
    models: tuple[NuisanceFit, ...]
    learners: tuple[LearnerFit, ...]
    calibration: tuple[CalibrationBin, ...]
    estimators: tuple[EstimatorComparison, ...]
