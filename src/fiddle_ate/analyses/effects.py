"""Average effects and the means of arms, with their intervals, for any design."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from fiddle_ate.analyses.parameter_estimates import ParameterEstimate, ParameterEstimates, estimate_parameters
from fiddle_ate.analyses.records import Effect, Mean
from fiddle_ate.errors import InputError
from fiddle_ate.inference.design import Extrapolation, Population, RecordKey, TrimmingDesign
from fiddle_ate.inference.effective_counts import MAX_RARE_RISK, MAX_SMALL_COUNT
from fiddle_ate.inference.intervals import (
    ReferenceDistribution,
    compute_interval,
    compute_mean_interval,
    compute_p_value,
)
from fiddle_ate.inference.query import Query, build_query, format_contrast
from fiddle_ate.inference.state import FitState
from fiddle_ate.messages import analyses as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.options.queries import EffectOptions, MeanOptions
from fiddle_ate.validation import check_choice


def estimate_effects(state: FitState, options: EffectOptions) -> tuple[Effect, ...]:
    """Estimate the effect of each arm against its reference.

    Parameters
    ----------
    state
        The fit.
    options
        The options of `Fit.effects`. `by` is a tuple of column names and `Variable`s.

    Returns
    -------
    tuple of Effect
        One record for each outcome, group and contrast, in that order.

    Raises
    ------
    OverlapError
        If much of the target population has no counterpart in an arm.
    """
    query = build_query(state, options, "effects")
    scale = check_choice("scale", options.scale, state.design.metadata.scales)
    if scale == "odds_ratio":
        _require_binary_outcomes(query)
    shared_fields, estimates = _estimate_records(query, options, scale)
    distribution = ReferenceDistribution(estimates.covariance, options.alternative)
    effects = []
    for key, estimate in estimates.by_key.items():
        summary = estimate.summary
        _, reference = key.parameter.arms
        has_means = len(estimate.component_values) > 1
        arm_mean, reference_mean = estimate.component_values if has_means else (math.nan, math.nan)
        effects.append(
            Effect(
                **shared_fields[key],
                **compute_interval(summary, options.level, distribution)._asdict(),
                log_std_error=None if scale == "difference" else summary.std_error,
                p_value=compute_p_value(summary, distribution),
                contrast=format_contrast(state.sample, key.parameter.arms),
                reference=state.sample.arms[reference],
                scale=scale,
                alternative=options.alternative,
                arm_mean=arm_mean,
                reference_mean=reference_mean,
            )
        )
    return tuple(effects)


def estimate_means(state: FitState, options: MeanOptions) -> tuple[Mean, ...]:
    """Estimate the mean outcome under each arm: the values that `estimate_effects` compares.

    Under "att" each arm has a population, and the control's mean is given for each of them. `options.pairs`
    adds the means that the other pairs of arms compare, which are new only under "att" and "atc".

    Parameters
    ----------
    state
        The fit.
    options
        The options of `Fit.means`. `by` is a tuple of column names and `Variable`s.
    """
    query = replace(build_query(state, options, "means"), asks_for_means=True)
    shared_fields, estimates = _estimate_records(query, options, "difference")
    distribution = ReferenceDistribution(estimates.covariance)
    return tuple(
        Mean(
            **shared_fields[key],
            **compute_mean_interval(estimate.summary, options.level, distribution)._asdict(),
        )
        for key, estimate in estimates.by_key.items()
    )


def _require_binary_outcomes(query: Query) -> None:
    for outcome in (query.sample.outcomes[index] for index in query.outcomes):
        if not outcome.binary:
            raise InputError(
                messages.odds_ratio_of_numeric_outcome(
                    outcome=outcome.name, subsetting=query.describe_subsetting()
                )
            )


def _estimate_records(
    query: Query, options: MeanOptions, scale: str
) -> tuple[dict[RecordKey, dict[str, Any]], ParameterEstimates]:
    """Return the fields that an effect and a mean share, and the estimates."""
    sample = query.sample
    extrapolations = query.design.check_identification(query)
    estimates = estimate_parameters(query, scale, joint=options.joint)
    describe_rows = cache(partial(_describe_rows, query))
    fields = {}
    for key, estimate in estimates.by_key.items():
        outcome = sample.outcomes[key.outcome]
        subgroup = query.subgroups[key.subgroup]
        extrapolation = extrapolations.get(key, Extrapolation())
        sentences = tuple(_build_notes(query, key, estimate))
        fields[key] = describe_rows(key.subgroup, key.parameter.population) | {
            "outcome": outcome.name,
            "event": outcome.event,
            "n_missing": int(np.isnan(sample.y[subgroup.rows, key.outcome]).sum()),
            "by": query.by,
            "group": subgroup.label,
            "arm": sample.arms[key.parameter.arms[0]],
            "estimand": query.estimand,
            "df": estimate.summary.df,
            "level": options.level,
            "joint": options.joint,
            "interval": query.interval,
            "share_without_overlap": extrapolation.share,
            "extrapolated": extrapolation.exceeds_limit,
            "note": messages.estimate_note(sentences=sentences) if sentences else None,
            "small_counts": estimate.summary.small_counts is not None,
        }
    return fields, estimates


def _describe_rows(query: Query, subgroup_index: int, population: Population) -> dict[str, Any]:
    """Return the fields of a record that describe its rows and its target population."""
    sample = query.sample
    subgroup = query.subgroups[subgroup_index]
    row_count = len(sample.arm[subgroup.rows])
    trimmed_count = len(sample.arm[subgroup.untrimmed_rows]) - row_count
    retained_share = 1.0
    if trimmed_count:
        retained_share = cast(TrimmingDesign, query.design).compute_retained_share(
            query, subgroup, population
        )
    cluster_count = None
    if sample.cluster is not None:
        cluster_count = int(np.count_nonzero(np.bincount(sample.cluster[subgroup.rows])))
    return {
        "n": row_count,
        "n_clusters": cluster_count,
        "n_trimmed": trimmed_count,
        "share_kept": retained_share,
        "population": messages.target_population(
            base=query.design.describe_population(sample, population),
            retained_share=retained_share if trimmed_count else None,
        ),
    }


def _build_notes(query: Query, key: RecordKey, estimate: ParameterEstimate) -> Iterator[Message]:
    """Yield a sentence for each component that has few events or a note."""
    counts = estimate.summary.small_counts
    for index, component in enumerate(query.design.list_components(key.parameter)):
        clauses = []
        if counts is not None and 0 < counts.rare_counts[index] < MAX_SMALL_COUNT:
            clauses.append(messages.small_count_clause(are_events_rare=counts.risks[index] <= MAX_RARE_RISK))
        if note := estimate.component_notes[index]:
            clauses.append(note)
        if clauses:
            yield messages.arm_note(
                arm=query.describe_arm(component.arms[0]),
                outcome=query.sample.outcomes[key.outcome].name,
                clauses=tuple(clauses),
            )
