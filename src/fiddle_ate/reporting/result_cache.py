"""The results of a fit: computed from its rows, or looked up among those that were saved with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from fiddle_ate.data.group_labels import resolve_group_columns
from fiddle_ate.designs.registry import get_design
from fiddle_ate.errors import InputError, OverlapError
from fiddle_ate.inference.design import DesignMetadata
from fiddle_ate.inference.state import FitState
from fiddle_ate.messages import reporting as messages
from fiddle_ate.messages.core import Option
from fiddle_ate.options.base import Options
from fiddle_ate.options.queries import MeanOptions
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.option_values import OptionPairs, freeze_value
from fiddle_ate.reporting.provenance import Provenance
from fiddle_ate.reporting.sections.base import AnalysisInputs, Section
from fiddle_ate.reporting.sections.registry import SECTIONS
from fiddle_ate.runtime.workers import use_executor
from fiddle_ate.validation import check_choice, check_integer
lazy from fiddle_ate.data.transform import reload_training_data

MAX_QUOTED_VALUE_LENGTH = 60

type ResultKey = tuple[str, OptionPairs]
"""The name of a section, and the value of every one of its options, sorted by name."""


@dataclass(frozen=True, kw_only=True)
class ErrorRecord:
    """An `InputError` that can be saved. `supported` is None unless it is an `OverlapError`."""

    message: str
    supported: tuple[str, ...] | None = None
    arms: tuple[str, ...] = ()

    @classmethod
    def from_error(cls, error: InputError) -> ErrorRecord:
        if isinstance(error, OverlapError):
            return cls(message=error.message, supported=error.supported, arms=error.arms)
        return cls(message=error.message)

    @property
    def is_positivity_violation(self) -> bool:
        return self.supported is not None

    def build_error(self) -> InputError:
        if self.supported is None:
            return InputError(self.message)
        return OverlapError(self.message, self.supported, self.arms)


@dataclass(frozen=True, eq=False, kw_only=True)
class ResultCache:
    """A fit and its stored results.

    Attributes
    ----------
    state
        None for a study that was saved with summaries only.
    results
        The stored results and `ErrorRecord`s.
    saved_metadata, saved_options, saved_path
        The metadata, the default query and the path of the file that the study was loaded from.
    has_unrestricted_diagnostics
        Whether `results` were computed without the `format_1_omitted_options` of their sections.
    """

    state: FitState | None
    provenance: Provenance
    results: dict[ResultKey, Any] = field(default_factory=dict)
    saved_metadata: FitMetadata | None = None
    saved_options: OptionPairs = ()
    saved_path: str | None = None
    has_unrestricted_diagnostics: bool = False

    @cached_property
    def metadata(self) -> FitMetadata:
        return self.saved_metadata or FitMetadata.from_state(cast(FitState, self.state))

    @property
    def design(self) -> DesignMetadata:
        return (get_design(self.metadata.design) if self.state is None else self.state.design).metadata

    def replace_min_cell_count(self, min_cell_count: int | None) -> ResultCache:
        """Return the cache under another limit for pooling rare levels; None keeps that of the fit."""
        if min_cell_count is None:
            return self
        if self.state is None:
            raise InputError(messages.min_cell_count_requires_rows())
        min_cell_count = check_integer("min_cell_count", min_cell_count, minimum=0)
        options = tuple((dict(self.provenance.options) | {"min_cell_count": min_cell_count}).items())
        return replace(
            self,
            state=replace(self.state, sample=replace(self.state.sample, min_cell_count=min_cell_count)),
            provenance=replace(self.provenance, options=options),
            results={key: result for key, result in self.results.items() if not _depends_on_pooling(key)},
        )

    def get_result[O: Options](
        self, section: Section[O], options: O, *, data: Any = None, learner: Any = None
    ) -> Any:
        """Return the records of `section` under `options`, computing them unless they are stored.

        Parameters
        ----------
        data, learner
            The data and the estimators of the fit, for an analysis that needs them again. They do not
            change the result, and are not part of its key.

        Raises
        ------
        InputError
            If the design does not support the section, the analysis fails, or a summary file lacks it.
        """
        check_section_support(section, self.design)
        if isinstance(learner, tuple | list) and getattr(options, "benchmarks", None) is not None:
            self.provenance.check_learner(learner)
        if self.results and (data is None or self.state is None):
            stored = self.results.get(build_result_key(section.name, options.get_values()))
            if isinstance(stored, ErrorRecord):
                raise stored.build_error()
            if stored is not None:
                return stored
        if self.state is None:
            raise InputError(
                messages.result_not_in_summaries(section=section.name, options=_list_changed_options(options))
            )
        sample = self.state.sample
        load_dataset = None if data is None else partial(reload_training_data, sample, data)
        inputs = AnalysisInputs(state=self.state, load_dataset=load_dataset, learner=learner)
        with use_executor(self.provenance.n_jobs):
            resolved_options = options
            if isinstance(options, MeanOptions) and options.by is not None:
                resolved_options = replace(options, by=resolve_group_columns(sample, options.by))
            result = section.compute_result(inputs, resolved_options)
        freeze_arrays(result)
        if section.is_memoized:
            self.results[build_result_key(section.name, options.get_values())] = result
        return result


def build_result_key(section_name: str, values: Mapping[str, Any]) -> ResultKey:
    """Return the key under which a result is stored.

    Parameters
    ----------
    section_name
        A key of `SECTIONS`.
    values
        A value for every field of the section's options class. No default is filled in, so that a key does
        not change its meaning when a default changes. Equivalent spellings give the same key.

    Raises
    ------
    KeyError
        If the section is unknown, or `values` lacks an option.
    """
    section = SECTIONS[section_name]
    names = section.options_class.list_names()
    options = section.options_class(**{name: values[name] for name in names})
    pairs = []
    for name in sorted(names):
        value = freeze_value(getattr(options, name))
        if name == "estimand":
            value = value.lower()
        elif name in section.flags and section.flags[name].is_list and isinstance(value, str | int | float):
            value = (value,)
        pairs.append((name, value))
    return section_name, tuple(pairs)


def resolve_estimand(estimand: str | None, design: DesignMetadata) -> str:
    """Return the estimand of `design` that `estimand` names, or for None the design's default."""
    return design.estimands[0] if estimand is None else check_choice("estimand", estimand, design.estimands)


def check_section_support(section: Section[Any], design: DesignMetadata) -> None:
    """Raise InputError unless `design` supports the analysis of `section`."""
    if section.method_name not in design.analyses:
        raise InputError(
            messages.analysis_not_supported(
                method=section.method_name, design=design.name, supported=tuple(sorted(design.analyses))
            )
        )


def freeze_arrays(value: Any) -> None:
    """Make every array within records, tuples and mappings read-only."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, tuple):
        for item in value:
            if not isinstance(item, str):
                freeze_arrays(item)
    elif isinstance(value, dict | frozendict):
        freeze_arrays(tuple(value.values()))
    elif is_dataclass(value) and not isinstance(value, type):
        freeze_arrays(tuple(getattr(value, member.name) for member in fields(value)))


def _depends_on_pooling(key: ResultKey) -> bool:
    section_name, pairs = key
    return any(value for name, value in pairs if name in SECTIONS[section_name].pooling_options)


def _list_changed_options(options: Options) -> tuple[Option, ...]:
    """List the options that differ from their defaults, without values that may be per-row labels."""
    changed_options = []
    for member in fields(options):
        value = freeze_value(getattr(options, member.name))
        if value != member.default:
            is_short = len(repr(value)) <= MAX_QUOTED_VALUE_LENGTH
            changed_options.append(Option(member.name, value if is_short else None))
    return tuple(changed_options)
