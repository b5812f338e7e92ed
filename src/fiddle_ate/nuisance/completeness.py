"""The records of how a fit handled missing covariate values, for n rows, M outcomes and K arms."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.messages.core import Message

COMPLETENESS_TARGET = "covariates"  # the name of the completeness model's response, for display


@dataclass(frozen=True, kw_only=True, eq=False)
class CompletenessModel:
    """The models by which complete rows represent the rows that lack a confounder.

    Both condition on the other covariates alone. A row with too few complete counterparts relies on the
    missing-value indicators: it counts as complete, with probability 1.
    """

    is_complete: np.ndarray  # (n,)
    probability: np.ndarray  # (n, K): of being complete under each arm, out of fold
    effects: np.ndarray  # (n, M, K): the expected predicted effect of each arm against the row's own


@dataclass(frozen=True, kw_only=True, eq=False)
class MissingCovariates:
    """The method for the missing covariate values of one fit."""

    description: Message  # the covariates, their counts and the assumption
    model: CompletenessModel | None = None  # None if every covariate relies on its indicator
    weighting_finding: Message | None = None
    imputation_finding: Message | None = None
