"""Choose between missing-value indicators and complete-case weighting, covariate by covariate.

Indicators are valid if treatment depended on a value only where it was recorded. Weighting is valid there
too, and also where values are missing at random, provided that the effect is the same in complete and in
incomplete rows with the same other covariates. It costs precision, so it is limited to the covariates whose
missing values would leave a material bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from fiddle_ate.data.sample import Dataset
from fiddle_ate.inference.arms.complete_cases import CompleteCases
from fiddle_ate.inference.arms.contrasts import Contrast
from fiddle_ate.inference.arms.design import ArmDesign
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.design import Parameter
from fiddle_ate.inference.estimate import Estimate
from fiddle_ate.inference.missing_covariates.checks import (
    find_associated_outcomes,
    find_unexplained_changes,
    is_inert_where_missing,
)
from fiddle_ate.inference.missing_covariates.columns import (
    Candidates,
    IncompleteCovariate,
    find_candidates,
)
from fiddle_ate.inference.missing_covariates.models import CompletenessFit, fit_completeness
from fiddle_ate.inference.missing_covariates.screening import BiasScreen, screen_candidates
from fiddle_ate.messages import missing_covariates as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.nuisance.completeness import MissingCovariates
from fiddle_ate.nuisance.results import Nuisances
from fiddle_ate.options.fitting import LearnerConfig

MAX_COMPLETENESS_FITS = 3
MAX_UNSUPPORTED_SHARE = 0.5  # of the incomplete rows; beyond it, a covariate is missing structurally
STRUCTURAL_MISSING_SHARE = 0.9  # of the unsupported rows, relative to the covariate that most of them lack
MAX_CATEGORY_MISSING_SHARE = 0.5  # of the rows; beyond it, a blank label is taken to mean "not applicable"
MIN_REPORTED_BIAS = 1.0  # in standard errors
MAX_INCOMPLETE_SHARE = 0.2  # of the rows, without a finding


def weight_complete_cases(
    design: ArmDesign,
    dataset: Dataset,
    nuisances: Nuisances,
    covariates: list[IncompleteCovariate],
    config: LearnerConfig,
) -> Nuisances:
    """Return `nuisances` with `missing_covariates`, and a completeness model if indicators do not suffice.

    Parameters
    ----------
    design, dataset, config
        Those of the fit.
    nuisances
        The predictions of the models that use missing-value indicators. They are not fitted again.
    covariates
        The incomplete covariates of `dataset`.
    """
    fold_counts = np.zeros(dataset.matrix.shape[1])
    for selection in nuisances.selections:
        fold_counts[selection.columns] += selection.fold_counts
    candidates = find_candidates(dataset, covariates, nuisances.features, fold_counts)
    if candidates is None:
        return record_indicator_method(nuisances, covariates)
    rows = design.build_arm_rows(dataset.sample, nuisances, slice(None))
    estimates = _estimate_contrasts(design, dataset, rows)
    std_errors = np.array([estimate.sampling_std_error or np.inf for estimate in estimates])
    screen = screen_candidates(rows, nuisances.features, candidates, std_errors.reshape(rows.y.shape[1], -1))
    return _Study(
        design=design,
        dataset=dataset,
        nuisances=nuisances,
        covariates=covariates,
        candidates=candidates,
        rows=rows,
        estimates=estimates,
        screen=screen,
    ).apply_method(config)


def record_indicator_method(
    nuisances: Nuisances, covariates: list[IncompleteCovariate], finding: Message | None = None
) -> Nuisances:
    """Return `nuisances` with the record that all `covariates` rely on their indicators."""
    description = messages.covariates_use_indicators(covariates=_format_covariates(covariates))
    record = MissingCovariates(description=description, imputation_finding=finding)
    return replace(nuisances, missing_covariates=record)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Study:
    """A fit under the indicator method, with the bias that is expected of it."""

    design: ArmDesign
    dataset: Dataset
    nuisances: Nuisances
    covariates: list[IncompleteCovariate]
    candidates: Candidates
    rows: ArmRows
    estimates: list[Estimate]
    screen: BiasScreen

    def apply_method(self, config: LearnerConfig) -> Nuisances:
        required, fit = self._fit_supported_candidates(config)
        if fit is None:
            return record_indicator_method(self.nuisances, self.covariates, self._describe_remaining_bias([]))
        model = fit.build_model(self.rows)
        rows = self.rows.with_complete_cases(CompleteCases.from_model(model, slice(None)))
        outcomes = self.dataset.sample.outcomes
        names = self._format_candidates(required, fit.covered_covariates)
        biases = self.screen.compute_bias() - self.screen.compute_bias(required)
        # One set of weights serves every contrast, so the most confounded one decides.
        main_contrast = int(np.abs(biases).argmax())
        main_outcome = main_contrast // (len(biases) // len(outcomes))
        associated_outcomes = find_associated_outcomes(fit, rows)
        if (
            main_outcome in associated_outcomes
            and not outcomes[main_outcome].binary
            and is_inert_where_missing(fit, rows, main_outcome)
        ):
            return record_indicator_method(
                self.nuisances, self.covariates, self._describe_remaining_bias(required)
            )
        estimates = _estimate_contrasts(self.design, self.dataset, rows)
        is_unexplained = find_unexplained_changes(self.estimates, estimates, biases)
        finding = None
        if is_unexplained.any():
            is_weighted = not is_unexplained[main_contrast]
            finding = messages.effect_differs_in_incomplete_rows(covariates=names, is_weighted=is_weighted)
            if not is_weighted:
                return record_indicator_method(self.nuisances, self.covariates, finding)
        elif associated_outcomes:
            outcome = outcomes[associated_outcomes[0]].name
            finding = messages.missingness_predicts_outcome(covariates=names, outcome=outcome)
        elif (share := float(1 - model.is_complete.mean())) > MAX_INCOMPLETE_SHARE:
            finding = messages.many_incomplete_rows(covariates=names, share=share)
        required_names = {self.candidates.names[index] for index in required}
        required_names.update(item.name for item in fit.covered_covariates)
        other_covariates = [item for item in self.covariates if item.name not in required_names]
        record = MissingCovariates(
            description=messages.complete_cases_weighted(
                covariates=names,
                incomplete_count=int((~model.is_complete).sum()),
                unsupported_count=int(fit.unsupported_mask.sum()),
                other_covariates=_format_covariates(other_covariates) if other_covariates else None,
            ),
            model=model,
            weighting_finding=finding,
            imputation_finding=self._describe_unsupported_rows(required, fit)
            or self._describe_remaining_bias(required),
        )
        return replace(self.nuisances, scores=self.nuisances.scores + fit.scores, missing_covariates=record)

    def _fit_supported_candidates(self, config: LearnerConfig) -> tuple[list[int], CompletenessFit | None]:
        """Select the candidates to require, and select again without any that is missing structurally."""
        sample = self.dataset.sample
        category_names = {category.name for category in sample.encoding.spec.categories}
        max_count = MAX_CATEGORY_MISSING_SHARE * sample.row_count
        excluded = {
            index
            for index, name in enumerate(self.candidates.names)
            if name in category_names and self._count_missing_rows(index) > max_count
        }
        for _ in range(MAX_COMPLETENESS_FITS):
            if not (required := self.screen.select_required(excluded)):
                break
            fit = fit_completeness(
                self.dataset,
                self.covariates,
                self.nuisances.features,
                self.candidates,
                required=required,
                config=config,
            )
            if fit.unsupported_mask.sum() <= MAX_UNSUPPORTED_SHARE * (~fit.is_complete).sum():
                return required, fit
            shares = self.candidates.missing_fractions[fit.unsupported_mask].mean(0)
            excluded.update(
                np.flatnonzero(shares >= STRUCTURAL_MISSING_SHARE * shares[required].max()).tolist()
            )
        return [], None

    def _describe_unsupported_rows(self, required: list[int], fit: CompletenessFit) -> Message | None:
        share = fit.unsupported_mask.sum() / (~fit.is_complete).sum()
        bias = share * float(np.abs(self.screen.compute_bias()).max())
        if bias < MIN_REPORTED_BIAS:
            return None
        return messages.indicators_may_leave_confounding(
            covariates=self._format_candidates(required), bias=float(bias)
        )

    def _describe_remaining_bias(self, required: list[int]) -> Message | None:
        bias = float(np.abs(self.screen.compute_bias(required)).max())
        if bias < MIN_REPORTED_BIAS:
            return None
        covariates = self._format_candidates(self.screen.rank_remaining(required))
        return messages.indicators_may_leave_confounding(covariates=covariates, bias=bias)

    def _format_candidates(
        self, indices: list[int], covariates: Sequence[IncompleteCovariate] = ()
    ) -> Message:
        """List the candidates at `indices`, and then further `covariates`, with their missing counts."""
        counts = [(self.candidates.names[index], self._count_missing_rows(index)) for index in indices]
        counts += [(item.name, item.missing_count) for item in covariates]
        return messages.abbreviate_missing_counts(counts)

    def _count_missing_rows(self, index: int) -> int:
        return int((~self.candidates.find_complete_rows([index])).sum())


def _format_covariates(covariates: list[IncompleteCovariate]) -> Message:
    by_count = sorted(covariates, key=lambda covariate: -covariate.missing_count)
    return messages.abbreviate_missing_counts((item.name, item.missing_count) for item in by_count)


def _estimate_contrasts(design: ArmDesign, dataset: Dataset, rows: ArmRows) -> list[Estimate]:
    """Estimate each outcome's contrasts with the control, under overlap weights, which are always stable."""
    _, outcome_count, arm_count = rows.outcome_mean.shape
    return [
        Contrast(
            design=design,
            sample=dataset.sample,
            rows=rows,
            outcome=outcome,
            parameter=Parameter(arms=(arm, 0), population=(0, arm)),
        ).estimate_difference()
        for outcome, arm in product(range(outcome_count), range(1, arm_count))
    ]
