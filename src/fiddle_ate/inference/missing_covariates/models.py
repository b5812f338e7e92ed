"""The regressions of complete-case weighting. None may use a covariate that reveals the incomplete rows."""

from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.data.sample import Dataset
from fiddle_ate.inference.arms.complete_cases import MIN_COMPLETE_PROBABILITY
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.missing_covariates.columns import (
    Candidates,
    IncompleteCovariate,
    find_jointly_missing,
)
from fiddle_ate.inference.missing_covariates.screening import MAX_REGRESSION_ROWS, fit_ridge_regression
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.completeness import COMPLETENESS_TARGET, CompletenessModel
from fiddle_ate.nuisance.cross_fitting import cross_fit_tasks
from fiddle_ate.nuisance.results import Features, LearnerScore
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.selection.family import Binomial

COMPLETENESS_TASK = "completeness"
MIN_MODELED_ROWS = 30  # with fewer incomplete rows, the probability is a constant in each arm


@dataclass(frozen=True, kw_only=True, eq=False)
class CompletenessFit:
    """The probability of being complete in some candidates, given the arm and the other covariates."""

    is_complete: np.ndarray  # (n,)
    probability: np.ndarray  # (n, K)
    is_supported: np.ndarray  # (n,): whether every arm has enough complete rows like this one
    feature_values: np.ndarray  # (n, k): the factors and the selected columns, of the other covariates alone
    covered_covariates: tuple[IncompleteCovariate, ...]  # not required, but observed in every complete row
    scores: tuple[LearnerScore, ...]

    @property
    def unsupported_mask(self) -> np.ndarray:
        """The incomplete rows that no complete rows can represent."""
        return ~self.is_complete & ~self.is_supported

    def predict_linear(self, rows: ArmRows, responses: np.ndarray, training_mask: np.ndarray) -> np.ndarray:
        """Regress `responses`, of shape (n, q), on the arm and `feature_values`; predict all n rows."""
        indices = np.flatnonzero(training_mask)
        indices = indices[sample_indices(len(indices), MAX_REGRESSION_ROWS)]
        arm_count = rows.propensity.shape[1]
        x = np.hstack([np.eye(arm_count)[rows.arm[indices]], self.feature_values[indices]])
        coefficients = fit_ridge_regression(x, responses[indices], rows.weights[indices])
        slopes = coefficients[1 + arm_count :].astype(np.float32)
        return coefficients[0] + coefficients[1 + rows.arm] + self.feature_values @ slopes

    def build_model(self, rows: ArmRows) -> CompletenessModel:
        """Add the expected effects, and leave the unsupported rows to the indicators."""
        contrasts = rows.outcome_mean - rows.outcome_mean[:, :, :1]
        effects = self.predict_linear(rows, contrasts.reshape(len(contrasts), -1), self.is_complete)
        effects = effects.reshape(contrasts.shape)
        effects -= effects[np.arange(len(effects)), :, rows.arm][:, :, None]
        return CompletenessModel(
            is_complete=self.is_complete | ~self.is_supported,
            probability=np.where(self.is_supported[:, None], self.probability, 1.0),
            effects=effects,
        )


def fit_completeness(
    dataset: Dataset,
    covariates: list[IncompleteCovariate],
    features: Features,
    candidates: Candidates,
    *,
    required: list[int],
    config: LearnerConfig,
) -> CompletenessFit:
    """Cross-fit the probability that a row has all the candidates at the indices `required`."""
    sample = dataset.sample
    is_complete = candidates.find_complete_rows(required)
    names = {candidates.names[index] for index in required}
    hidden = [covariate for covariate in covariates if covariate.name in names]
    jointly_missing = find_jointly_missing(dataset, covariates, is_complete)
    hidden += jointly_missing
    for index in required:
        if candidates.membership[index, : features.factor_count].any():
            hidden += find_jointly_missing(dataset, covariates, candidates.find_complete_rows([index]))
    hidden_columns = [column for covariate in hidden for column in (*covariate.columns, covariate.indicator)]
    scaling = dataset.matrix.scaling.deactivate_columns(hidden_columns)
    matrix = Matrix(dataset.matrix.source, scaling)
    scores: tuple[LearnerScore, ...] = ()
    if scaling.active_mask.any() and (~is_complete).sum() >= MIN_MODELED_ROWS:
        task = NuisanceTask(
            name=COMPLETENESS_TASK,
            role="missingness",
            column=COMPLETENESS_TARGET,
            family=Binomial(),
            response=is_complete.astype(float),
            sample_weight=sample.row_weights,
            conditioning=sample.arm,
            evaluation_points=np.arange(len(sample.arms)),
            is_inverted=True,
        )
        structure = RowStructure(strata=2 * sample.arm.astype(np.intp) + is_complete, clusters=sample.cluster)
        nuisances = cross_fit_tasks(
            matrix,
            [task],
            structure,
            replace(config, repeats=1),
            forced_columns=sample.encoding.forced_columns,
        )
        probability = nuisances.predictions[COMPLETENESS_TASK].mean
        scores = nuisances.scores
    else:
        weights = sample.row_weights
        shares = np.bincount(sample.arm, weights * is_complete) / np.bincount(sample.arm, weights)
        probability = np.tile(shares, (sample.row_count, 1))
    visible_columns = features.columns[scaling.active_mask[features.columns]]
    return CompletenessFit(
        is_complete=is_complete,
        probability=probability,
        is_supported=probability.min(1) >= MIN_COMPLETE_PROBABILITY,
        feature_values=replace(features, columns=visible_columns).compute_values(matrix),
        covered_covariates=tuple(
            item for item, count in jointly_missing.items() if not count and item.name not in names
        ),
        scores=scores,
    )
