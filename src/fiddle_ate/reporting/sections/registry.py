"""The registry of sections, which drives the report, the exports, the command and the summary file."""

from collections.abc import Mapping
from typing import Any

from fiddle_ate.options.flags import Flag
from fiddle_ate.reporting.sections.averages import EffectsSection, MeansSection, RowsSection
from fiddle_ate.reporting.sections.base import Section
from fiddle_ate.reporting.sections.diagnostics import (
    BalanceSection,
    BaselineSection,
    FindingsSection,
    ModelFitSection,
    OverlapSection,
    SelectionSection,
)
from fiddle_ate.reporting.sections.heterogeneity import (
    CurvesSection,
    EffectModelSection,
    HeterogeneitySection,
)
from fiddle_ate.reporting.sections.sensitivity import SensitivitySection

# In the order of the report. `Fit` refers to each entry by its constant.
_ENTRIES: tuple[Section[Any], ...] = (
    EFFECTS := EffectsSection(),
    MEANS := MeansSection(),
    FINDINGS := FindingsSection(),
    BASELINE := BaselineSection(),
    OVERLAP := OverlapSection(),
    BALANCE := BalanceSection(),
    SELECTION := SelectionSection(),
    MODEL_FIT := ModelFitSection(),
    SENSITIVITY := SensitivitySection(),
    HETEROGENEITY := HeterogeneitySection(),
    CURVES := CurvesSection(),
    ROWS := RowsSection(),
    EFFECT_MODEL := EffectModelSection(),
)
SECTIONS: Mapping[str, Section[Any]] = frozendict({section.name: section for section in _ENTRIES})
REPORTED_SECTIONS = tuple(section for section in _ENTRIES if section.is_reported)
# The options of a report, which a study stores as its default query.
REPORT_FLAGS: Mapping[str, Flag] = frozendict(
    {
        name: flag
        for section in REPORTED_SECTIONS
        for name, flag in section.flags.items()
        if name not in section.shareable_values
    }
)
