"""The part of a large remainder that lies in the span of a fixed basis, by series regression.

A regression of the outcome's residuals on a basis, almost without a penalty, removes that part of the bias
whatever its size. Where outcome and treatment share many weak curves or products, or fine detail along a date
or over a map, this is more precise than the network's draws, which then stand for the rest alone.
"""

from typing import NamedTuple

import numpy as np

from fiddle_ate.nuisance.corrections.state import compute_cross_moment_statistic, compute_shared_z_scores
from fiddle_ate.nuisance.posterior.heads import Head
from fiddle_ate.nuisance.posterior.series_basis import FunctionFamily, RankedFeatures
from fiddle_ate.selection.family import EPSILON

MAX_FUNCTION_COUNT = 600
MIN_ROWS_PER_FUNCTION = 8
ROWS_PER_EVENT = 5  # the effective rows of a binary outcome, for each of its rarer values
SHARED_Z_THRESHOLD = 3.5  # for the sum or difference of the two residuals
CROSS_Z_THRESHOLD = 1.5  # for their product alone
BIAS_TOLERANCE = 0.25  # in standard errors
FUNCTION_PENALTY = 0.2  # in noise variances; a function adds 1 to the squared error, but bias is worse
RIDGE_PENALTY = 0.003  # relative to the total weight
MAX_RESIDUAL_Z = 5


class SeriesCorrection(NamedTuple):
    shift: np.ndarray  # (n, outputs), out of fold: what the score adds to the predictions
    errors: np.ndarray  # (n, outputs, draws): the draws of the errors, without their part in the basis


def correct_by_series(
    features: RankedFeatures, head: Head, weighting_head: Head, errors: np.ndarray, folds: np.ndarray
) -> SeriesCorrection | None:
    """Regress on the families in which the two heads' residuals share signal; None if there is no such one.

    For a probability, the regression is one Newton step in the log odds.
    """
    fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    families = _select_families(features, head, weighting_head, fold_rows)
    if not families:
        return None
    functions = np.vstack([family.functions for family in families])
    target = head.target
    level_count = target.level_count
    variance = target.family.compute_variance(head.mean) + np.zeros_like(head.mean)
    weight = target.weight * target.select_factual_outputs(variance)[:, 0]
    responses = target.weight[:, None] * np.c_[head.residuals[0], head.select_factual_errors(errors)]
    # The sums over all rows, less those of one fold, give the regression that predicts that fold.
    size = level_count + len(functions)
    grams = np.empty((len(fold_rows), size, size), np.float32)
    moments = np.empty((len(fold_rows), size, responses.shape[1]))
    for fold, rows in enumerate(fold_rows):
        indicators = np.arange(level_count)[:, None] == target.levels[rows]
        design = np.vstack([indicators, features.evaluate_functions(functions, rows)])
        grams[fold] = (design * weight[rows]) @ design.T
        moments[fold] = design @ responses[rows]
    penalties = np.r_[np.full(level_count, EPSILON), np.full(len(functions), RIDGE_PENALTY)] * weight.sum()
    gram = grams.sum(0, dtype=float) + np.diag(penalties)
    moment = moments.sum(0)
    error_coefficients = np.linalg.solve(gram, moment[:, 1:])[level_count:]
    changes = np.empty(responses.shape, np.float32)
    # Uncentered functions would move each fold's predictions by a constant of its own.
    function_means = gram[:level_count, level_count:].sum(0) / weight.sum()
    for fold, rows in enumerate(fold_rows):
        coefficients = np.linalg.solve(gram - grams[fold], (moment - moments[fold])[:, 0])[level_count:]
        basis = features.evaluate_functions(functions, rows).T - function_means
        changes[rows] = basis @ np.c_[coefficients, error_coefficients]
    remaining_errors = errors - variance[:, :, None] * changes[:, None, 1:]
    return SeriesCorrection(variance * changes[:, :1], remaining_errors.astype(errors.dtype))


def _select_families(
    features: RankedFeatures, head: Head, weighting_head: Head, fold_rows: list[np.ndarray]
) -> list[FunctionFamily]:
    """Choose greedily by shared signal less a penalty for size, with one family from each group."""
    remaining_size = _compute_max_size(head)
    residuals = np.vstack([other.target.weight * other.residuals for other in (head, weighting_head)])
    row_count = residuals.shape[1]
    residuals /= residuals.std(1, keepdims=True) + EPSILON
    residuals = (residuals.clip(-MAX_RESIDUAL_Z, MAX_RESIDUAL_Z) / row_count**0.5).astype(np.float32)
    candidates = []
    for family in features.list_families(remaining_size):
        scores = [
            features.evaluate_functions(family.functions, rows) @ residuals[:, rows].T for rows in fold_rows
        ]
        signal, std_error = compute_cross_moment_statistic(np.stack(scores, 2, dtype=float))
        z = signal / std_error
        # A shared signal of s noise variances biases the estimate by about s / sqrt(n) standard errors.
        is_confounded = (
            (compute_shared_z_scores(z)[0, 1:] > SHARED_Z_THRESHOLD)
            & (np.abs(z[0, 1:]) > CROSS_Z_THRESHOLD)
            & (np.abs(signal[0, 1:]) > BIAS_TOLERANCE * row_count**0.5)
        )
        if is_confounded.any():
            shared_signal = (signal[0, 0] + signal.diagonal()[1:] + 2 * np.abs(signal[0, 1:])).max() / 4
            candidates.append((shared_signal - FUNCTION_PENALTY * len(family.functions), family))
    selected: list[FunctionFamily] = []
    for _, family in sorted(candidates, key=lambda candidate: -candidate[0]):
        if len(family.functions) <= remaining_size and all(
            family.groups.isdisjoint(other.groups) for other in selected
        ):
            selected.append(family)
            remaining_size -= len(family.functions)
    return selected


def _compute_max_size(head: Head) -> int:
    """Return the number of functions that the effective rows, to which the weights sum, can support."""
    target = head.target
    row_count = float(target.weight.sum())
    if target.family.predicts_probability:
        event_count = float(target.weight @ target.response)
        row_count = min(row_count, ROWS_PER_EVENT * min(event_count, row_count - event_count))
    return min(int(row_count / MIN_ROWS_PER_FUNCTION), MAX_FUNCTION_COUNT)
