"""Resolve the options of an analysis to indices of outcomes, arms and rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, cast

import numpy as np

from fiddle_ate.data.sample import Sample
from fiddle_ate.errors import InputError
from fiddle_ate.inference.design import Design, Parameter, RowSelection, TrimmingDesign
from fiddle_ate.inference.effective_counts import estimate_intracluster_correlation
from fiddle_ate.inference.state import FitState
from fiddle_ate.inference.subgroups import build_grouping
from fiddle_ate.io.column_lookup import ColumnLookup, normalize_name
from fiddle_ate.messages import inference as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.options.queries import InferenceOptions, MeanOptions, QueryOptions
from fiddle_ate.validation import check_choice, convert_to_list


@dataclass(frozen=True, kw_only=True, eq=False)
class Subgroup:
    """The rows of a subgroup: one level of `by`, or the whole sample."""

    label: str | None
    untrimmed_rows: RowSelection
    rows: RowSelection


@dataclass(frozen=True, kw_only=True, eq=False)
class Query:
    """The resolved options of an analysis. Outcomes and arms are indices into the sample's."""

    state: FitState
    estimand: str
    outcomes: tuple[int, ...]
    arms: tuple[int, ...]  # the reference comes first
    pairs: bool
    trim: float | str | None
    extrapolate: bool = False
    interval: str = "population"
    asks_for_means: bool = False  # the parameters are the arms' means, and not their contrasts
    by: str | None = None
    rows_by_group: dict[str | None, RowSelection] = field(default_factory=lambda: {None: slice(None)})

    @property
    def sample(self) -> Sample:
        return self.state.sample

    @property
    def design(self) -> Design:
        return self.state.design

    @property
    def arm_pairs(self) -> list[tuple[int, int]]:
        """The (arm, reference) of each contrast."""
        pairs = combinations(self.arms, 2)
        return [(arm, reference) for reference, arm in pairs if self.pairs or reference == self.arms[0]]

    @cached_property
    def parameters(self) -> Sequence[Parameter]:
        return self.design.list_parameters(self)

    @cached_property
    def subgroups(self) -> list[Subgroup]:
        groups = self.rows_by_group.items()
        if self.trim is None:
            return [Subgroup(label=label, untrimmed_rows=rows, rows=rows) for label, rows in groups]
        is_retained = cast(TrimmingDesign, self.design).find_retained_rows(self)
        indices = np.arange(len(is_retained))
        return [
            Subgroup(label=label, untrimmed_rows=rows, rows=indices[rows][is_retained[rows]])
            for label, rows in groups
        ]

    @property
    def rows(self) -> RowSelection:
        """The rows that remain after trimming, for a query without `by`."""
        (subgroup,) = self.subgroups
        return subgroup.rows

    @cached_property
    def intracluster_correlations(self) -> dict[int, float]:
        """The correlation of each binary outcome in the whole sample, which all subgroups share."""
        return {
            outcome: estimate_intracluster_correlation(self.sample, outcome)
            for outcome in self.outcomes
            if self.sample.outcomes[outcome].binary
        }

    def describe_location(self, subgroup_index: int) -> Message:
        """Return the phrase that locates an error in a subgroup; empty for the untrimmed sample."""
        label = self.subgroups[subgroup_index].label
        return messages.subgroup_location(by=self.by, group=label, is_trimmed=self.trim is not None)

    def describe_arm(self, arm: int) -> Message:
        return messages.arm_condition(treatment=self.sample.treatment, arm=self.sample.arms[arm])

    def describe_subsetting(self) -> Message:
        """Return a sentence on the options that exclude part of the query; empty if there are none."""
        counts = {
            "groups": len(self.rows_by_group),
            "arms": len(self.arms) - 1,
            "outcomes": len(self.outcomes),
        }
        return messages.subsetting_advice(options=tuple(name for name, count in counts.items() if count > 1))


def build_query(state: FitState, options: QueryOptions, analysis: str) -> Query:
    """Check `options` against the design and the sample, and resolve their names to indices.

    Parameters
    ----------
    state
        The fit.
    options
        The validated options. An `estimand` of None denotes the design's default.
    analysis
        The method of `Fit` that was called, which the design must support.
    """
    state.require_analysis(analysis)
    sample = state.sample
    metadata = state.design.metadata
    estimand = metadata.estimands[0] if options.estimand is None else options.estimand
    estimand = check_choice("estimand", estimand, metadata.estimands)
    if options.trim and not isinstance(state.design, TrimmingDesign):
        raise InputError(messages.option_not_in_design(option="trim", design=metadata.name))
    reference = _resolve_labels("reference", options.reference, sample.arms)[0]
    arms = tuple(dict.fromkeys([reference, *_resolve_labels("arms", options.arms, sample.arms)]))
    if len(arms) == 1:
        raise InputError(messages.only_reference_arm(reference=sample.arms[reference]))
    query = Query(
        state=state,
        estimand=estimand,
        outcomes=_resolve_labels("outcomes", options.outcomes, [outcome.name for outcome in sample.outcomes]),
        arms=arms,
        pairs=options.pairs,
        trim=options.trim or None,
        extrapolate=isinstance(options, InferenceOptions) and bool(options.extrapolate),
    )
    if not isinstance(options, MeanOptions):
        return query
    query = replace(query, interval=check_choice("interval", options.interval, metadata.intervals))
    if options.by is None:
        return query
    grouping = build_grouping(sample, options.by)
    group_rows = grouping.split_rows()
    indices = _resolve_labels("groups", options.groups, grouping.labels)
    return replace(
        query,
        by=grouping.name,
        rows_by_group={grouping.labels[index]: group_rows[index] for index in indices},
    )


def format_contrast(sample: Sample, arms: tuple[int, ...]) -> str:
    """Return the key of a contrast in the records, such as "drug vs placebo"."""
    return " vs ".join(sample.arms[arm] for arm in arms)


def _resolve_labels(option: str, requested: Any, labels: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the `requested` labels, or of all labels for None."""
    if requested is None:
        return tuple(range(len(labels)))
    matches_by_name = [ColumnLookup(labels).find_matches(name) for name in convert_to_list(requested)]
    if {len(matches) for matches in matches_by_name} != {1}:
        raise InputError(
            messages.unknown_query_label(
                option=option,
                value=repr(requested),
                labels=tuple(labels[: messages.MAX_LISTED_LABELS]),
                label_count=len(labels),
                split_label=_find_split_label(requested, labels),
            )
        )
    return tuple(dict.fromkeys(labels.index(match) for (match,) in matches_by_name))


def _find_split_label(requested: Any, labels: Sequence[str]) -> str | None:
    """Return a label that was split into several `requested` names at its commas."""
    names = {normalize_name(str(name)) for name in convert_to_list(requested)}
    split_labels = (label for label in labels if names.issuperset(map(normalize_name, label.split(","))))
    return next((label for label in split_labels if "," in label), None)
