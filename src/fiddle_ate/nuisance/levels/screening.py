"""The tests that decide which tasks get the level effects of a covariate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtri

from fiddle_ate.nuisance.levels.grouping import Grouping
from fiddle_ate.nuisance.levels.responses import ScalarResponse
from fiddle_ate.selection.family import EPSILON

# The two-sided significance levels, for all categorical and for all numeric candidates together.
CATEGORICAL_ALPHA = 0.02
NUMERIC_ALPHA = 0.005
MIN_SHARED_Z = 2.0  # of the covariance of two tasks' level effects, or of both variances
MIN_EXPLAINED_SHARE = 0.01  # of a task's residual variance, for effects that only add precision
BIAS_TOLERANCE = 0.25  # in standard errors


@dataclass(frozen=True, kw_only=True)
class LevelTest:
    """The tasks, by name, that need the level effects of one covariate."""

    tasks: frozenset[str]
    confounded_pairs: frozenset[tuple[str, str]]  # (task, one of its weighting tasks)
    strength: float  # the largest z-score that was significant


def compute_z_threshold(column_count: int, *, is_categorical: bool) -> float:
    """Return Bonferroni's threshold for `column_count` candidates of one kind."""
    return float(-ndtri((CATEGORICAL_ALPHA if is_categorical else NUMERIC_ALPHA) / (2 * column_count)))


def screen_grouping(
    grouping: Grouping,
    responses: Mapping[str, Sequence[ScalarResponse]],
    weighting_tasks: Mapping[str, Sequence[str]],
    threshold: float,
) -> LevelTest:
    """Test the residuals of each task for level effects.

    A weighting task gets them only together with a task that it weights: effects on the treatment alone
    cause no bias, and adjusting for them would add variance.

    Parameters
    ----------
    grouping
        The levels of the covariate.
    responses
        By task name.
    weighting_tasks
        For each task that is not itself a weighting task, the names of its own.
    threshold
        The z-score beyond which a moment is significant.
    """
    z_scores = {
        response: grouping.compute_pair_moment(response.scores, response.scores).z_score
        for task_responses in responses.values()
        for response in task_responses
    }
    tasks = set()
    pairs = set()
    strength = 0.0
    for name, weighting_names in weighting_tasks.items():
        for response in responses[name]:
            if z_scores[response] > threshold and _improves_prediction(grouping, response):
                tasks.add(name)
                strength = max(strength, z_scores[response])
        for weighting_name in weighting_names:
            for first, second in product(responses[name], responses[weighting_name]):
                cross_z = abs(grouping.compute_pair_moment(first.scores, second.scores).z_score)
                pair_z = _combine_z_scores(z_scores[first], z_scores[second], cross_z)
                if pair_z > threshold and _compute_bias_bound(grouping, first, second) > BIAS_TOLERANCE:
                    tasks |= {name, weighting_name}
                    pairs.add((name, weighting_name))
                    strength = max(strength, pair_z)
    return LevelTest(tasks=frozenset(tasks), confounded_pairs=frozenset(pairs), strength=strength)


def _combine_z_scores(first_z: float, second_z: float, cross_z: float) -> float:
    """Return the evidence of level effects in two residuals, or 0 if it may be due to one of them alone."""
    if max(cross_z, min(first_z, second_z)) <= MIN_SHARED_Z:
        return 0.0
    summed_residual_z = (first_z + second_z) / 2 + cross_z / 2**0.5
    return max(first_z, second_z, cross_z, summed_residual_z)


def _improves_prediction(grouping: Grouping, response: ScalarResponse) -> bool:
    components = grouping.estimate_variance_components(response.scores, response.information)
    return components.explained_share > MIN_EXPLAINED_SHARE


def _compute_bias_bound(grouping: Grouping, first: ScalarResponse, second: ScalarResponse) -> float:
    """Return the bias, in standard errors, if the level effects of both were perfectly correlated."""
    bound = float(np.count_nonzero(first.weight))
    for response in (first, second):
        components = grouping.estimate_variance_components(response.scores, response.information)
        variance = (components.level_variance + components.std_error) * np.square(response.information).sum()
        bound *= variance / (response.scores @ response.scores + EPSILON)
    return bound**0.5
