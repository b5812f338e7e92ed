"""The checks that are shown with every result. A study without problems has no findings.

Each check is a few passes over n values or p sums, and reports only its worst case.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.analyses.diagnostics.balance import compute_differences
from fiddle_ate.analyses.diagnostics.leakage import describe_leakage
from fiddle_ate.analyses.diagnostics.model_fit import build_outcome_evaluations
from fiddle_ate.analyses.diagnostics.records import Finding
from fiddle_ate.data.checks.missing_codes import describe_sentinels
from fiddle_ate.inference.arms.contrasts import Contrast, build_contrasts
from fiddle_ate.inference.arms.design import get_arm_design
from fiddle_ate.inference.arms.positivity import (
    check_trimmed_arm_sizes,
    compute_violating_shares,
    locate_violation,
)
from fiddle_ate.inference.arms.scores import ArmScores
from fiddle_ate.inference.query import Query, build_query
from fiddle_ate.inference.score import solve_score
from fiddle_ate.inference.state import FitState
from fiddle_ate.inference.variance import compute_effective_size, compute_split_variance, count_units
from fiddle_ate.messages import analyses_findings as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.options.queries import QueryOptions

MAX_VIOLATING_SHARE = 0.05  # of the target population
MIN_EFFECTIVE_SIZE = 30
MAX_ROW_INFLUENCE = 0.8  # standard errors
MAX_EXCESS_LOSS = 0.1  # relative to the loss of a constant
EXCESS_LOSS_Z_THRESHOLD = 4
MAX_SPLIT_ERROR = 0.75  # standard errors
MAX_REMAINDER_ERROR = 1.0  # standard errors
MIN_ARM_CLUSTERS = 10
MIN_ARM_EVENTS = 10
MAX_MISSING_SHARE = 0.2  # of an arm's outcomes
MAX_NAMED_COVARIATES = 3

type DiagnosticCheck = Callable[[Query, Sequence[Contrast]], Message | None]


class _ContrastArm(NamedTuple):
    contrast: Contrast
    arm: int
    scores: ArmScores


def run_diagnostic_checks(state: FitState, options: QueryOptions) -> tuple[Finding, ...]:
    """Return the problems of the effects under the same `options`, in order of decreasing severity."""
    query = build_query(state, options, "findings")
    check_trimmed_arm_sizes(query)
    contrasts = build_contrasts(query)
    results = ((topic, check(query, contrasts)) for topic, check in CHECKS.items())
    return tuple(Finding(topic, message) for topic, message in results if message)


def _check_leakage(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    return describe_leakage(query)


def _check_missing_codes(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    """Report the sentinels in an outcome that are too few to have been rejected."""
    sample = query.sample
    clauses = tuple(
        clause
        for index in query.outcomes
        if (clause := describe_sentinels(sample.outcomes[index].name, sample.y[:, index], min_count=1))
    )
    return messages.possible_missing_code_in_outcome(clauses=clauses) if clauses else None


def _check_overlap(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    shares = compute_violating_shares(query)
    key = max(shares, key=shares.__getitem__)
    if shares[key] <= MAX_VIOLATING_SHARE:
        return None
    return messages.limited_overlap(
        share=shares[key],
        contrast=_describe_contrast(
            next(contrast for contrast in contrasts if contrast.key == key), contrasts
        ),
        cause=locate_violation(query, key),
        advice=messages.overlap_advice(is_overlap_weighted=query.estimand == "overlap"),
    )


def _check_remainder(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    def compute_relative_error(contrast: Contrast) -> float:
        std_error = contrast.remainder.std_error
        return std_error and std_error / (contrast.estimate_difference().sampling_std_error or np.inf)

    errors = {contrast: compute_relative_error(contrast) for contrast in contrasts}
    contrast = max(errors, key=errors.__getitem__)
    if errors[contrast] <= MAX_REMAINDER_ERROR:
        return None
    return messages.large_remainder(
        contrast=_describe_contrast(contrast, contrasts),
        shift=-contrast.remainder.bias,
        widening=float(np.hypot(1, errors[contrast])),
    )


def _check_balance(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    differences = compute_differences(query)
    if not differences.is_flagged.any():
        return None
    sizes = np.where(differences.is_flagged, np.abs(differences.after), 0).max(0)
    count = int(np.count_nonzero(sizes))
    top_indices = np.argsort(-sizes)[: min(count, MAX_NAMED_COVARIATES)]
    return messages.residual_imbalance(
        covariates=tuple(differences.names[top_indices].tolist()),
        differences=tuple(sizes[top_indices].tolist()),
        count=count,
    )


def _check_weights(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    effective_size, row_count, arm = min(
        (compute_effective_size(scores.residual_weights), len(scores.y), arm)
        for _, arm, scores in _iterate_arms(contrasts)
    )
    if effective_size >= MIN_EFFECTIVE_SIZE:
        return None
    if effective_size > row_count / 2:
        return messages.few_observed_outcomes(row_count=row_count, arm=query.describe_arm(arm))
    return messages.small_effective_sample_size(
        row_count=row_count,
        arm=query.describe_arm(arm),
        effective_size=effective_size,
        advice=messages.overlap_advice(is_overlap_weighted=query.estimand == "overlap"),
    )


def _check_influence(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    def compute_max_shift(contrast: Contrast) -> float:
        by_row = solve_score(contrast.score)
        by_unit = by_row if contrast.rows.cluster is None else contrast.estimate_difference()
        std_error = max(by_unit.sampling_std_error or np.inf, by_row.sampling_std_error)
        return float(np.abs(by_row.influence).max() / std_error)

    shifts = {contrast: compute_max_shift(contrast) for contrast in contrasts}
    max_shift_key = max(shifts, key=shifts.__getitem__)
    if shifts[max_shift_key] <= MAX_ROW_INFLUENCE:
        return None
    return messages.influential_row(
        shift=shifts[max_shift_key], contrast=_describe_contrast(max_shift_key, contrasts)
    )


def _check_outcome_models(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    for evaluation in build_outcome_evaluations(query):
        loss, constant_loss = evaluation.compute_losses()
        excess = evaluation.estimate_mean(loss - constant_loss)
        exceeds_loss_limit = excess.value > MAX_EXCESS_LOSS * evaluation.compute_mean(constant_loss)
        is_significant = excess.value > EXCESS_LOSS_Z_THRESHOLD * excess.sampling_std_error
        if np.ptp(evaluation.actual) and exceeds_loss_limit and is_significant:
            labels = evaluation.labels
            return messages.poor_outcome_model(
                outcome=labels["target"], treatment=query.sample.treatment, arm=labels["arm"]
            )
    return None


def _check_splits(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    nuisances = query.state.nuisances
    if not nuisances.splits:
        return None
    design = get_arm_design(query.state)
    rows_by_split = [
        design.build_arm_rows(query.sample, replace(nuisances, predictions=split), query.rows)
        for split in nuisances.splits
    ]

    def compute_relative_error(contrast: Contrast) -> float:
        values = np.array([replace(contrast, rows=rows).score.find_root() for rows in rows_by_split])
        std_error = contrast.estimate_difference().sampling_std_error or np.inf
        return float(np.sqrt(compute_split_variance(values).value) / std_error)

    errors = {contrast: compute_relative_error(contrast) for contrast in contrasts}
    max_shift_key = max(errors, key=errors.__getitem__)
    if errors[max_shift_key] <= MAX_SPLIT_ERROR:
        return None
    return messages.large_split_variance(contrast=_describe_contrast(max_shift_key, contrasts))


def _check_clusters(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    if query.sample.cluster is None:
        return None
    count, arm = min(
        (count_units(contrast.rows.cluster, scores.observed_indices), arm)
        for contrast, arm, scores in _iterate_arms(contrasts)
    )
    return (
        messages.few_clusters_in_arm(count=count, arm=query.describe_arm(arm))
        if count < MIN_ARM_CLUSTERS
        else None
    )


def _check_assignment(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    covariates = query.state.nuisances.assignment_covariates[:MAX_NAMED_COVARIATES]
    return messages.treatment_assigned_by_level(covariates=covariates) if covariates else None


def _check_events(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    counts = [
        (int((scores.y == is_event).sum()), is_event, contrast.labels["outcome"], arm)
        for contrast, arm, scores in _iterate_arms(contrasts)
        if contrast.is_binary
        for is_event in (False, True)
    ]
    if not counts:
        return None
    count, is_event, outcome, arm = min(counts)
    if count >= MIN_ARM_EVENTS:
        return None
    return messages.few_events_in_arm(
        outcome=outcome, is_event=is_event, count=count, arm=query.describe_arm(arm)
    )


def _check_missing_outcomes(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    arm_sizes = np.bincount(query.sample.arm[query.rows])
    share, outcome, arm = max(
        (float(1 - len(indices) / arm_sizes[arm]), contrast.labels["outcome"], arm)
        for contrast, arm, _ in _iterate_arms(contrasts)
        for indices in [contrast.rows.find_observed_indices(contrast.outcome, arm)]
    )
    if share <= MAX_MISSING_SHARE:
        return None
    return messages.many_missing_outcomes(outcome=outcome, share=share, arm=query.describe_arm(arm))


def _check_incomplete_rows(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    record = query.state.nuisances.missing_covariates
    return record.weighting_finding if record else None


def _check_imputation(query: Query, contrasts: Sequence[Contrast]) -> Message | None:
    record = query.state.nuisances.missing_covariates
    return record.imputation_finding if record else None


CHECKS: dict[str, DiagnosticCheck] = {
    "leakage": _check_leakage,
    "codes": _check_missing_codes,
    "overlap": _check_overlap,
    "imputation": _check_imputation,
    "remainder": _check_remainder,
    "balance": _check_balance,
    "weights": _check_weights,
    "influence": _check_influence,
    "model": _check_outcome_models,
    "clusters": _check_clusters,
    "assignment": _check_assignment,
    "events": _check_events,
    "missing": _check_missing_outcomes,
    "incomplete": _check_incomplete_rows,
    "splits": _check_splits,
}


def _iterate_arms(contrasts: Sequence[Contrast]) -> Iterator[_ContrastArm]:
    for contrast in contrasts:
        for arm, scores in zip(contrast.parameter.arms, contrast.arm_scores, strict=True):
            yield _ContrastArm(contrast, arm, scores)


def _describe_contrast(contrast: Contrast, contrasts: Sequence[Contrast]) -> Message | None:
    return messages.contrast_qualifier(**contrast.labels) if len(contrasts) > 1 else None
