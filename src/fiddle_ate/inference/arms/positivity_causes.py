"""Describe the rows that violate positivity by the covariates and ranges that set them apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.disclosure import pool_variable
from fiddle_ate.data.sample import Variable
from fiddle_ate.inference.design import RowSelection
from fiddle_ate.inference.retained_covariates import get_retained_covariates
from fiddle_ate.inference.state import FitState
from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.messages import inference as messages
from fiddle_ate.messages.core import Message

MAX_ROW_COUNT = 50_000
MAX_CAUSE_COUNT = 3
MAX_OCCUPANCY = 0.05  # a region is nearly empty of an arm if it has at most this share of the expected rows
MIN_EXPECTED_COUNT = 5  # of the arm's rows in a region, without which their absence is no evidence
MIN_COVERAGE = 0.15  # of the violating rows, that a further region must explain
MIN_MEAN_SHIFT = 0.3  # in standard deviations, for a covariate to be named where no region is empty
MIN_MAJORITY_SHARE = 0.5
TYPICAL_RANGE_QUANTILES = (0.1, 0.9)
SIGNIFICANT_DIGITS = 4


class CovariateRegion(NamedTuple):
    description: Message
    mask: np.ndarray


def describe_positivity_violation(
    state: FitState,
    subgroup_rows: RowSelection,
    is_violating: np.ndarray,
    is_member: np.ndarray,
    arm: Message,
) -> Message | None:
    """Return a sentence on where the `is_violating` rows lie; None if no covariate shows it.

    Both masks are over `subgroup_rows`. `is_member` marks the arm in which they have no counterpart.
    """
    rows = sample_indices(len(is_member), MAX_ROW_COUNT)
    is_violating = is_violating[rows]
    if not is_violating.any():
        return None
    variables = [
        Variable(pooled.name, pooled.values[subgroup_rows][rows], pooled.levels, is_date=pooled.is_date)
        for variable in get_retained_covariates(state).values()
        for pooled in [pool_variable(variable, state.sample)]
    ]
    regions = [region for variable in variables for region in _find_empty_regions(variable, is_member[rows])]
    descriptions: list[Message] = []
    is_unexplained = is_violating
    while regions and len(descriptions) < MAX_CAUSE_COUNT:
        counts = [np.count_nonzero(region.mask & is_unexplained) for region in regions]
        if max(counts) < MIN_COVERAGE * is_violating.sum():
            break
        region = regions.pop(int(np.argmax(counts)))
        descriptions.append(region.description)
        is_unexplained = is_unexplained & ~region.mask
    if 2 * is_unexplained.sum() < is_violating.sum():
        return messages.empty_covariate_regions(arm=arm, regions=tuple(descriptions))
    shifts = [shift for variable in variables for shift in _describe_shift(variable, is_violating)]
    descriptions = [description for _, description in sorted(shifts, reverse=True)[:MAX_CAUSE_COUNT]]
    return messages.typical_violating_rows(ranges=tuple(descriptions)) if descriptions else None


def _find_empty_regions(variable: Variable, is_member: np.ndarray) -> Iterator[CovariateRegion]:
    """Yield those of the levels, the two tails and the missing values that are nearly empty of the arm."""
    name = variable.name
    is_missing = np.isnan(variable.values)

    def is_empty(row_counts: np.ndarray, member_counts: np.ndarray) -> np.ndarray:
        expected_counts = row_counts * is_member.mean()
        return (member_counts <= MAX_OCCUPANCY * expected_counts) & (expected_counts >= MIN_EXPECTED_COUNT)

    if is_empty(is_missing.sum(), is_member[is_missing].sum()):
        yield CovariateRegion(messages.covariate_is_missing(name=name), is_missing)
    distinct, codes, counts = np.unique(variable.values[~is_missing], return_inverse=True, return_counts=True)
    member_counts = np.bincount(codes, is_member[~is_missing])
    if variable.levels:
        if len(empty_codes := distinct[is_empty(counts, member_counts)]):
            labels = tuple(variable.levels[int(code)] for code in empty_codes[: messages.MAX_LISTED_LEVELS])
            description = messages.covariate_in_levels(name=name, levels=labels, count=len(empty_codes))
            yield CovariateRegion(description, np.isin(variable.values, empty_codes))
        return
    for sign in (1, -1):
        tail_counts = counts[::sign].cumsum()
        tail_member_counts = member_counts[::sign].cumsum()
        if len(ends := np.flatnonzero(is_empty(tail_counts, tail_member_counts))):
            # Stop where the arm's rows begin, not where they have used up the tolerance.
            member_deficit = 2 * MAX_OCCUPANCY * tail_counts * is_member.mean() - tail_member_counts
            end = ends[member_deficit[ends].argmax()]
            limit = distinct[::sign][end]
            text = _format_value(variable, limit)
            # A tail of one distinct value is closed at both ends.
            description = messages.covariate_in_range(
                name=name, low=None if end and sign > 0 else text, high=None if end and sign < 0 else text
            )
            yield CovariateRegion(description, sign * variable.values <= sign * limit)


def _describe_shift(variable: Variable, is_violating: np.ndarray) -> Iterator[tuple[float, Message]]:
    """Yield how far the violating rows lie from the mean, and their usual range, if that is far enough."""
    is_observed = ~np.isnan(variable.values)
    values = variable.values[is_observed]
    is_violating = is_violating[is_observed]
    if not is_violating.any():
        return
    if variable.levels:
        code = np.bincount(values[is_violating].astype(int)).argmax()
        values = (values == code).astype(float)
        description = messages.covariate_in_levels(
            name=variable.name, levels=(variable.levels[code],), count=1
        )
        if values[is_violating].mean() < MIN_MAJORITY_SHARE:
            return
    else:
        low, high = np.quantile(values[is_violating], TYPICAL_RANGE_QUANTILES, method="nearest")
        description = messages.covariate_in_range(
            name=variable.name, low=_format_value(variable, low), high=_format_value(variable, high)
        )
    # Rows in the middle of a range differ from the rest by their distance from their own mean.
    distances = np.abs(values - values[is_violating].mean())
    shift = max(
        abs(feature[is_violating].mean() - feature.mean()) / (feature.std() or np.inf)
        for feature in (values, distances)
    )
    if shift >= MIN_MEAN_SHIFT:
        yield float(shift), description


def _format_value(variable: Variable, value: float) -> str:
    if variable.is_date:
        return str(np.datetime64(int(value), "D"))
    return np.format_float_positional(value, SIGNIFICANT_DIGITS, fractional=False, trim="-")
