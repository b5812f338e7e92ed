"""The top-level record of a saved study."""

from dataclasses import dataclass
from typing import Any

from fiddle_ate.inference.state import FitState
from fiddle_ate.reporting.metadata import FitMetadata
from fiddle_ate.reporting.option_values import OptionPairs
from fiddle_ate.reporting.provenance import Provenance
from fiddle_ate.reporting.result_cache import ResultKey


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedStudy:
    """The content of a file."""

    provenance: Provenance
    metadata: FitMetadata
    options: OptionPairs  # the default query of `fiddle show` and the report
    results: tuple[tuple[ResultKey, Any], ...]
    state: FitState | None  # no other field holds per-row data
    has_unrestricted_diagnostics: bool  # see `ResultCache`
