"""Estimate the parameters of a query in every subgroup, from the scores of any design."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import block_diag
lazy from scipy.sparse import csr_array, vstack

from fiddle_ate.errors import InputError
from fiddle_ate.inference.design import Parameter, RecordKey
from fiddle_ate.inference.estimate import (
    LINK_CONTRASTS,
    Estimate,
    EstimateSummary,
    apply_delta_method,
    summarize_contrast,
)
from fiddle_ate.inference.query import Query
from fiddle_ate.inference.score import solve_score
from fiddle_ate.inference.variance import SamplingUnits
from fiddle_ate.messages import analyses as messages
from fiddle_ate.messages.core import Message

MIN_RATIO_Z_SCORE = 3  # of a mean in a ratio, if the outcome can be negative


@dataclass(frozen=True, kw_only=True)
class ParameterEstimate:
    """The estimate of one record, without its influence values."""

    summary: EstimateSummary
    component_values: tuple[float, ...]
    component_notes: tuple[Message | None, ...]


class ParameterEstimates(NamedTuple):
    by_key: dict[RecordKey, ParameterEstimate]  # ordered by outcome, subgroup and parameter
    covariance: np.ndarray | None  # in the same order


def estimate_parameters(
    query: Query, scale: str = "difference", *, joint: bool = False
) -> ParameterEstimates:
    """Estimate every parameter of `query`, for each outcome and subgroup.

    Parameters
    ----------
    query
        A query that has passed its design's `check_identification`.
    scale
        How two components are contrasted: a key of `LINK_CONTRASTS`.
    joint
        Whether to compute the covariance of the estimates. Otherwise only the influence values of one
        subgroup, outcome and population are in memory at a time.
    """
    estimates = {}
    blocks = []
    for index, subgroup in enumerate(query.subgroups):
        influences = []
        for key, estimate, influence in _estimate_subgroup(query, index, scale):
            estimates[key] = estimate
            if joint:
                influences.append(influence)
        if joint:
            blocks.append(_build_covariance_block(np.stack(influences), query.sample.cluster, subgroup.rows))
    keys = list(estimates)
    order = np.argsort([query.outcomes.index(key.outcome) for key in keys], kind="stable")
    by_key = {keys[index]: estimates[keys[index]] for index in order}
    for key, estimate in by_key.items():
        if estimate.summary.variance.value == 0:
            name = query.sample.outcomes[key.outcome].name
            location = query.describe_location(key.subgroup)
            raise InputError(messages.outcome_predicted_exactly(outcome=name, location=location))
    if not joint:
        return ParameterEstimates(by_key, None)
    covariance = _assemble_covariance(blocks, query.sample.cluster is not None)[np.ix_(order, order)]
    # The variance from splits and rare events is taken as independent, which can only widen a joint band.
    np.fill_diagonal(covariance, [estimate.summary.variance.value for estimate in by_key.values()])
    return ParameterEstimates(by_key, covariance)


def _estimate_subgroup(
    query: Query, subgroup_index: int, scale: str
) -> Iterator[tuple[RecordKey, ParameterEstimate, np.ndarray]]:
    """Yield each estimate of one subgroup, with its influence values."""
    design = query.design
    sample = query.sample
    nuisances = query.state.nuisances
    rows = query.subgroups[subgroup_index].rows
    units = SamplingUnits()
    if sample.cluster is not None:
        units = SamplingUnits(sample.cluster[rows], None if sample.weights is None else sample.weights[rows])
    build_score = design.build_scores(query, nuisances.predictions, rows)
    split_builders = [design.build_scores(query, split, rows) for split in nuisances.splits]

    def estimate_component(outcome: int, component: Parameter) -> Estimate:
        estimate = solve_score(build_score(outcome, component), units)
        if scale != "difference":
            _check_ratio_component(query, RecordKey(subgroup_index, outcome, component), estimate, scale)
        split_values = [
            build_split_score(outcome, component).find_root() for build_split_score in split_builders
        ]
        return replace(estimate, split_values=np.array(split_values))

    for _, group in groupby(query.parameters, attrgetter("population")):
        parameters = list(group)
        for outcome in query.outcomes:
            get_component = cache(partial(estimate_component, outcome))
            for parameter in parameters:
                components = [get_component(component) for component in design.list_components(parameter)]
                contrast = apply_delta_method(LINK_CONTRASTS[scale], *components)
                estimate = ParameterEstimate(
                    summary=summarize_contrast(contrast, components, scale),
                    component_values=tuple(component.value for component in components),
                    component_notes=tuple(component.correction.note for component in components),
                )
                yield RecordKey(subgroup_index, outcome, parameter), estimate, contrast.influence


def _check_ratio_component(query: Query, key: RecordKey, mean: Estimate, scale: str) -> None:
    """Require a mean above 0, and significantly so if the outcome can be negative."""
    sample = query.sample
    rows = query.subgroups[key.subgroup].rows
    arm = key.parameter.arms[0]
    has_negative_values = np.any((sample.y[rows, key.outcome] < 0) & (sample.arm[rows] == arm))
    min_mean = MIN_RATIO_Z_SCORE * mean.sampling_std_error if has_negative_values else 0
    if mean.value > min_mean and (scale == "ratio" or mean.value < 1):
        return
    outcome = sample.outcomes[key.outcome]
    raise InputError(
        messages.ratio_undefined(
            outcome=outcome.name,
            is_binary=outcome.binary,
            mean=mean.value,
            arm=query.describe_arm(arm),
            location=query.describe_location(key.subgroup),
            scale=scale,
            subsetting=query.describe_subsetting(),
        )
    )


def _build_covariance_block(
    influences: np.ndarray, cluster: np.ndarray | None, rows: np.ndarray | slice
) -> Any:
    """Return a subgroup's covariance or, since subgroups may share clusters, its sparse cluster totals."""
    if cluster is None:
        return influences @ influences.T
    codes = np.flatnonzero(np.bincount(cluster[rows]))
    column_indices = np.tile(codes, len(influences))
    row_offsets = np.arange(len(influences) + 1) * len(codes)
    shape = (len(influences), cluster.max() + 1)
    return csr_array((influences.ravel(), column_indices, row_offsets), shape=shape)


def _assemble_covariance(blocks: Sequence[Any], is_clustered: bool) -> np.ndarray:
    if not is_clustered:
        return block_diag(*blocks)
    totals = vstack(blocks, "csr")
    return (totals @ totals.T).toarray()
