"""The positivity check: which rows have no counterpart in an arm, and what share of them is acceptable."""

from dataclasses import replace
from functools import cache, lru_cache, partial, reduce
from itertools import product

import numpy as np

from fiddle_ate.errors import OverlapError
from fiddle_ate.inference.arms.design import select_arm_rows
from fiddle_ate.inference.arms.positivity_causes import describe_positivity_violation
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.design import Extrapolation, RecordKey
from fiddle_ate.inference.query import Query
from fiddle_ate.inference.variance import compute_design_effect, count_units
from fiddle_ate.messages import inference as messages
from fiddle_ate.messages.core import Message

MAX_TAIL_OCCUPANCY = 0.02  # a tail with at most this share of its expected members violates positivity
MIN_EXPECTED_MEMBERS = 20  # where fewer are expected, their absence may be sampling error
MAX_VIOLATING_SHARE = 0.15  # of a target population
MIN_ARM_UNITS = 3  # rows, or clusters, with an observed outcome in each arm of each subgroup
MIN_ARM_CONTRIBUTION = 0.1  # to a violation, for the error to name the arm


def find_positivity_violations(rows: ArmRows, outcome: int, arm: int) -> np.ndarray:
    """Return the mask of the widest lower tail of the propensity score that is nearly empty of `arm`.

    Only the order of the predictions matters, so a rare arm or a miscalibrated model is no violation.
    """
    probability = rows.uncalibrated_propensity[:, arm]
    if rows.observation_probability is not None:
        probability = probability * rows.observation_probability[:, outcome, arm]
    members = rows.find_observed_indices(outcome, arm)
    if not len(members):
        return np.ones(len(probability), bool)
    cutoffs = np.sort(probability[members])[: int(MAX_TAIL_OCCUPANCY * len(members)) + 1]
    expected_counts = np.searchsorted(np.sort(probability), cutoffs) * len(members) / len(probability)
    observed_counts = np.searchsorted(cutoffs, cutoffs)
    # Where clusters are treated together, several rows amount to one independent assignment.
    residuals = -probability
    residuals[members] += 1
    min_expected_count = MIN_EXPECTED_MEMBERS * compute_design_effect(residuals, rows.cluster)
    is_empty = observed_counts <= MAX_TAIL_OCCUPANCY * expected_counts
    return probability < cutoffs[is_empty & (expected_counts >= min_expected_count)].max(initial=-np.inf)


def compute_violating_shares(query: Query) -> dict[RecordKey, float]:
    """Return the share of each record's target population that lacks a counterpart in one of its arms.

    A row lacks one if it does so in the whole sample or in its subgroup: a small subgroup may lie in a
    tail that only the whole sample reveals, and a tail may be empty in one subgroup alone.
    """
    all_rows = select_arm_rows(query)
    is_complete = all_rows.observation_probability is None
    find_in_sample = cache(partial(find_positivity_violations, all_rows))
    shares = {}
    for index, subgroup in enumerate(query.subgroups):
        rows = all_rows.select_rows(subgroup.rows)
        compute_target_weights = lru_cache(1)(rows.compute_target_weights)
        find_in_subgroup = cache(partial(find_positivity_violations, rows))
        for parameter, outcome in product(query.parameters, query.outcomes):
            checked_outcome = 0 if is_complete else outcome
            masks = [find_in_sample(checked_outcome, arm)[subgroup.rows] for arm in parameter.arms]
            if len(rows.arm) < len(all_rows.arm):
                masks += [find_in_subgroup(checked_outcome, arm) for arm in parameter.arms]
            weights = compute_target_weights(parameter.population)
            violating_weight = weights[reduce(np.logical_or, masks)].sum()
            share = float(violating_weight / weights.sum()) if violating_weight else 0.0
            shares[RecordKey(index, outcome, parameter)] = share
    return shares


def check_positivity(query: Query) -> dict[RecordKey, Extrapolation]:
    """Return the share of each record's target population that violates positivity.

    Raises
    ------
    OverlapError
        If a share exceeds `MAX_VIOLATING_SHARE` and `query.extrapolate` is false, or an arm is too small.
    """
    if message := _describe_small_arm(query):
        raise OverlapError(message)
    shares = compute_violating_shares(query)
    max_share_key = max(shares, key=shares.__getitem__)
    if not query.extrapolate and shares[max_share_key] > MAX_VIOLATING_SHARE:
        raise _build_overlap_error(query, max_share_key, shares[max_share_key])
    return {key: Extrapolation(share, share > MAX_VIOLATING_SHARE) for key, share in shares.items()}


def check_trimmed_arm_sizes(query: Query) -> None:
    """Raise an `OverlapError` if `query.trim` leaves an arm too small for any diagnostic."""
    if query.trim is not None and (message := _describe_small_arm(query)):
        raise OverlapError(message)


def locate_violation(query: Query, key: RecordKey) -> Message | None:
    """Return a sentence on the covariates that cause a record's positivity violation, if any do."""
    all_rows = select_arm_rows(query)
    subgroup_rows = query.subgroups[key.subgroup].rows
    rows = all_rows.select_rows(subgroup_rows)
    is_in_population = rows.compute_target_weights(key.parameter.population) > 0
    violations = {}
    for arm in key.parameter.arms:
        in_sample = find_positivity_violations(all_rows, key.outcome, arm)[subgroup_rows]
        violations[arm] = is_in_population & (in_sample | find_positivity_violations(rows, key.outcome, arm))
    arm = max(violations, key=lambda arm: violations[arm].sum())
    is_member = (rows.arm == arm) & ~np.isnan(rows.y[:, key.outcome])
    return describe_positivity_violation(
        query.state, subgroup_rows, violations[arm], is_member, query.describe_arm(arm)
    )


def _describe_small_arm(query: Query) -> Message | None:
    """Describe the first arm of a subgroup that is too small for an interval."""
    sample = query.sample
    for index, subgroup in enumerate(query.subgroups):
        arms = sample.arm[subgroup.rows]
        is_observed = ~np.isnan(sample.y[subgroup.rows])
        cluster = None if sample.cluster is None else sample.cluster[subgroup.rows]
        for outcome, arm in product(query.outcomes, query.arms):
            unit_count = count_units(cluster, np.flatnonzero((arms == arm) & is_observed[:, outcome]))
            if unit_count < MIN_ARM_UNITS:
                return messages.too_few_units_in_arm(
                    is_clustered=cluster is not None,
                    arm=query.describe_arm(arm),
                    outcome=sample.outcomes[outcome].name,
                    location=query.describe_location(index),
                    count=unit_count,
                    min_count=MIN_ARM_UNITS,
                    is_trimmed=query.trim is not None,
                    is_grouped=query.by is not None,
                    subsetting=query.describe_subsetting(),
                )
    return None


def _is_query_supported(query: Query) -> bool:
    if _describe_small_arm(query):
        return False
    return max(compute_violating_shares(query).values()) <= MAX_VIOLATING_SHARE


def _find_supported_arms(query: Query) -> tuple[str, ...]:
    """Return the arms for which `query` would succeed, if only the others violate positivity."""
    reference, *other_arms = query.arms
    arms = [arm for arm in other_arms if _is_query_supported(replace(query, arms=(reference, arm)))]
    if not arms or not _is_query_supported(replace(query, arms=(reference, *arms))):
        return ()
    return tuple(query.sample.arms[arm] for arm in arms)


def _build_overlap_error(query: Query, key: RecordKey, share: float) -> OverlapError:
    sample = query.sample
    estimands = tuple(
        estimand
        for estimand in query.design.metadata.estimands
        if _is_query_supported(replace(query, estimand=estimand))
    )
    supported_arms = _find_supported_arms(query)
    arm_shares = compute_violating_shares(replace(query, asks_for_means=True))
    violating_arms = [
        arm
        for arm in key.parameter.arms
        if arm_shares[key._replace(parameter=replace(key.parameter, arms=(arm,)))]
        > MIN_ARM_CONTRIBUTION * share
    ]
    has_missing_values = np.isnan(sample.y[:, key.outcome]).any()
    message = messages.positivity_violation(
        estimand=query.estimand,
        location=query.describe_location(key.subgroup),
        share=share,
        population=query.design.describe_population(sample, key.parameter.population),
        arms=tuple(map(query.describe_arm, violating_arms)),
        incomplete_outcome=sample.outcomes[key.outcome].name if has_missing_values else None,
        cause=locate_violation(query, key),
        alternatives=messages.positivity_alternatives(
            arms=supported_arms,
            estimands=estimands,
            supports_trimming=query.trim is None and _is_query_supported(replace(query, trim="auto")),
        ),
        subsetting=None if supported_arms else query.describe_subsetting(),
    )
    return OverlapError(message, estimands, supported_arms)
