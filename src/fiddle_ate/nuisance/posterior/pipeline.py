"""Sample the errors of the outcome models, for as long as the data call for.

Two short pilot chains, without and with the selected terms, show whether the joint network knows anything
that the stacked models do not. Only then does it get further columns and longer chains, which
are longer still if they reveal a remainder, or must search among many columns of a wide matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.nuisance.posterior.candidates import find_candidate_columns
from fiddle_ate.nuisance.posterior.heads import ErrorSummary, Head, compute_remainder_size, summarize_errors
from fiddle_ate.nuisance.posterior.joint_model import STAGE, Effort, JointPosterior, sample_posterior
from fiddle_ate.nuisance.posterior.problem import JointProblem, NetworkFeatures
from fiddle_ate.nuisance.posterior.series import SeriesCorrection, correct_by_series
from fiddle_ate.nuisance.posterior.series_basis import RankedFeatures
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import ErrorDraws
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.working_set import MAX_NARROW_COLUMNS

MAX_TRAINING_ROWS = 40_000
# Thresholds on `ErrorSummary.excess_loss_ratio`. A pilot has not converged, so its ratio is lower.
MIN_PILOT_RATIO = -0.25
MIN_TERM_PILOT_RATIO = 0.45
FULL_RELIABILITY_RATIO = 0.25
# Short chains suffice unless the remainder exceeds this many standard errors, or there are many candidates.
MAX_SHORT_REMAINDER = 0.7
MAX_SHORT_CANDIDATES = 15
SERIES_DRAW_SCALE = 0.8  # the draws overstate what a series regression leaves
MAX_CANDIDATE_COUNT = 60
PARAMETERS_PER_CANDIDATE = 10
MIN_ROWS_PER_CANDIDATE = 25


class ChainSchedule(NamedTuple):
    """The number and length of the chains at each stage."""

    pilot: Effort = Effort(chain_count=1, reference_step_count=800, draw_count=6)
    short: Effort = Effort(chain_count=2, reference_step_count=2400, draw_count=12)
    long: Effort = Effort(chain_count=2, reference_step_count=8000, draw_count=12)


class ModelErrors(NamedTuple):
    """By task name; both are standardized."""

    draws: Mapping[str, ErrorDraws] = frozendict()
    debiasing_shifts: Mapping[str, np.ndarray] = frozendict()  # (n, outputs), from the series regression


class _Result(NamedTuple):
    """A posterior, and by outcome its errors on the training rows."""

    posterior: JointPosterior
    errors: list[np.ndarray]
    summaries: list[ErrorSummary]


def sample_model_errors(
    problem: JointProblem,
    tasks: Sequence[PreparedTask],
    rng: np.random.Generator,
    schedule: ChainSchedule,
) -> ModelErrors:
    """Return the standardized errors of each task with a fitted weighting task, unless it shows none.

    Tasks with `row_index` or continuous conditioning take no part, and a multinomial one only as a weighting
    task.
    """
    eligible = {task.name: task for task in tasks if task.is_fitted and task.target.is_matrix_aligned}
    outcome_names = [
        name
        for name, task in eligible.items()
        if eligible.keys() & task.spec.weighting_tasks and not task.target.family.is_multiclass
    ]
    weighting_names = [name for outcome in outcome_names for name in eligible[outcome].spec.weighting_tasks]
    names = [name for name in dict.fromkeys(outcome_names + weighting_names) if name in eligible]
    if not names or not problem.features.values.shape[1]:
        return ModelErrors()
    row_count = problem.matrix.shape[0]
    rows = sample_indices(row_count, MAX_TRAINING_ROWS)
    features = NetworkFeatures(problem=problem)
    heads = [
        problem.build_head(eligible[name], rows).prepare_likelihood(features.read_rows(rows))
        for name in names
    ]

    def predict_errors(posterior: JointPosterior, rows: np.ndarray, heads: list[Head]) -> list[np.ndarray]:
        errors = posterior.predict_errors(rows, heads[: len(outcome_names)])
        return [problem.remove_ridge_part(*pair, rows) for pair in zip(outcome_names, errors, strict=True)]

    def run_chains(features: NetworkFeatures, effort: Effort, rng: np.random.Generator) -> _Result:
        posterior = sample_posterior(features, rows, heads, effort, rng)
        errors = predict_errors(posterior, rows, heads)
        summaries = list(map(summarize_errors, heads, errors, strict=False))
        return _Result(posterior, errors, summaries)

    jobs = list(zip([features, replace(features, has_terms=True)], rng.spawn(2), strict=True))
    pilot = _choose_pilot(
        *map_in_parallel(lambda job: run_chains(job[0], schedule.pilot, job[1]), jobs, STAGE)
    )
    if pilot is None:
        return ModelErrors()
    features = pilot.posterior.features
    # Further columns would undo a ridge regression's correction, and so many rows need no help in selection.
    if len(rows) == row_count and not any(map(problem.has_added_part, outcome_names)):
        features = features.add_candidates(_find_candidates(problem, heads, pilot))
    result = None
    is_wide = problem.matrix.scaling.active_mask.sum() > MAX_NARROW_COLUMNS
    if not is_wide or len(features.candidate_values) <= MAX_SHORT_CANDIDATES:
        result = run_chains(features, schedule.short, rng)
    if result is None or _has_large_remainder(result, heads):
        result = run_chains(features, schedule.long, rng)
    posterior, errors, summaries = result
    reliabilities = [min(summary.excess_loss_ratio / FULL_RELIABILITY_RATIO, 1.0) for summary in summaries]
    if len(rows) < row_count and max(reliabilities) > 0:
        all_rows = np.arange(row_count)
        errors = predict_errors(
            posterior, all_rows, [problem.build_head(eligible[name], all_rows) for name in outcome_names]
        )
    draws = {}
    shifts = {}
    for name, head, values, reliability in zip(outcome_names, heads, errors, reliabilities, strict=False):
        draws[name] = ErrorDraws(values, reliability)
        if (
            len(rows) == row_count
            and name not in problem.ridge_task_names
            and reliability * compute_remainder_size(head, values, heads[-1]) > MAX_SHORT_REMAINDER
            and (series := _fit_series(problem, head, heads[-1], values))
        ):
            shifts[name] = series.shift
            summary = summarize_errors(replace(head, mean=head.mean + series.shift), series.errors)
            scale = reliability * SERIES_DRAW_SCALE * min(summary.excess_loss_ratio, 1.0)
            draws[name] = ErrorDraws(series.errors, scale)
    return ModelErrors({name: draw for name, draw in draws.items() if draw.scale > 0}, shifts)


def _fit_series(
    problem: JointProblem, head: Head, weighting_head: Head, errors: np.ndarray
) -> SeriesCorrection | None:
    features = RankedFeatures.from_values(problem.features.values, problem.relevance, head.mean.mean(1))
    return correct_by_series(features, head, weighting_head, errors, problem.correction_folds)


def _choose_pilot(plain: _Result, with_terms: _Result) -> _Result | None:
    """Return the pilot to continue, or None if neither improves on the stack.

    The terms were selected on the same rows, which makes the posterior too sure. So they are used only where
    the network otherwise fails.
    """
    plain_ratios, term_ratios = (
        np.array([summary.excess_loss_ratio for summary in pilot.summaries]) for pilot in (plain, with_terms)
    )
    if ((plain_ratios < 0) & (term_ratios > MIN_TERM_PILOT_RATIO)).any():
        return with_terms
    return plain if plain_ratios.max() > MIN_PILOT_RATIO else None


def _has_large_remainder(result: _Result, heads: list[Head]) -> bool:
    return any(
        compute_remainder_size(head, errors, heads[-1]) > MAX_SHORT_REMAINDER
        for head, errors in zip(heads, result.errors, strict=False)
    )


def _find_candidates(problem: JointProblem, heads: list[Head], pilot: _Result) -> np.ndarray:
    """Return unselected columns, in proportion to the complexity that the pilot has found.

    The best of many null columns look relevant, so each costs precision. A simple regression gets few.
    """
    complexity_limit = max(summary.parameter_count for summary in pilot.summaries) / PARAMETERS_PER_CANDIDATE
    count = int(min(complexity_limit, problem.matrix.shape[0] / MIN_ROWS_PER_CANDIDATE, MAX_CANDIDATE_COUNT))
    if not count:
        return np.empty(0, np.intp)
    indices = pilot.posterior.features.selected_indices
    log_scales = np.full(problem.features.values.shape[1], pilot.posterior.feature_log_scales.min())
    log_scales[indices] = pilot.posterior.feature_log_scales[: len(indices)]
    residuals = [
        head.target.weight * (head.residuals[0] - head.select_factual_errors(errors).mean(1))
        for head, errors in zip(heads, pilot.errors, strict=False)
    ]
    return find_candidate_columns(
        problem.matrix,
        problem.projection,
        problem.features,
        count=count,
        column_log_scales=log_scales[problem.features.factor_count :],
        residuals=[*residuals, heads[-1].target.weight * heads[-1].residuals[-1]],
        clusters=heads[0].target.clusters,
    )
