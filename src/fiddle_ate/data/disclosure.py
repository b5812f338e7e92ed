"""Decide which levels of a category an output may show. Rare levels and identifiers reveal individuals."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.sample import BINARY_LEVEL_COUNT, POOLED_LEVEL, Category, Sample, Variable
lazy from fiddle_ate.data.encoding.encoder import compute_dummy_offsets, count_dummies
lazy from fiddle_ate.io.parsing.columns import NA_VALUES

HIGH_CARDINALITY_THRESHOLD = 24
_PERSON_NOUN_PATTERN = (
    r"(patient|pat|pt|subject|subj|person|participant|respondent|customer|client|member|user|employee"
    r"|student)"
)
_PERSONAL_COLUMN = re.compile(
    rf"((first|last|full|given|family|sur|fore|{_PERSON_NOUN_PATTERN}) ?)?name"
    rf"|{_PERSON_NOUN_PATTERN}( ?(id|no|nr|number|code|key))?"
    r"|(.* )?(e ?mail( address)?|ssn|mrn|nhs (no|number)|passport|(tele)?phone (no|number)|address)"
)
_ID_COLUMN = re.compile(r"(.* )?(id|uid|uuid|guid|name|(tele)?phone|mobile)")
_EMAIL_ADDRESS = re.compile(r"\S+@\S+\.\w+")


class SuppressedLevels(NamedTuple):
    """The levels of one category that outputs pool."""

    category: Category
    start: int  # the matrix column of its first dummy
    mask: np.ndarray  # one entry for each of `category.levels`

    @property
    def columns(self) -> np.ndarray:
        """The matrix columns of these levels. Of two levels, only the second has a dummy."""
        indices = np.flatnonzero(self.mask) - (count_dummies(self.category) == 1)
        return self.start + indices[indices >= 0]


def _select_suppressed_levels(
    name: str, levels: Sequence[str], counts: np.ndarray, sample: Sample
) -> np.ndarray:
    """Return a mask of the `levels` that are rare, or of all of them if the column is identifier-like."""
    is_rare = counts < sample.min_cell_count
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()
    has_many_levels = len(levels) > HIGH_CARDINALITY_THRESHOLD
    is_identifier = (
        bool(_PERSONAL_COLUMN.fullmatch(words) and len(levels) > BINARY_LEVEL_COUNT)
        or 2 * sum(bool(_EMAIL_ADDRESS.search(level)) for level in levels) > len(levels)
        or (has_many_levels and bool(_ID_COLUMN.fullmatch(words) or name == sample.cluster_name))
        or (has_many_levels and 2 * counts[is_rare].sum() > counts.sum())
    )
    return (is_rare | is_identifier) & np.array([level not in NA_VALUES for level in levels], bool)


def find_suppressed_levels(sample: Sample) -> Iterator[SuppressedLevels]:
    """Yield the suppressed levels of each categorical covariate that has any."""
    encoding = sample.encoding
    if not encoding.spec.categories:
        return
    for category, start in zip(encoding.spec.categories, compute_dummy_offsets(encoding.spec), strict=False):
        shares = encoding.scaling.center[start : start + count_dummies(category)]
        if len(shares) == 1:
            shares = np.array([1 - shares[0], shares[0]])
        counts = np.round(shares * sample.row_count)[: len(category.levels)]
        if (mask := _select_suppressed_levels(category.name, category.levels, counts, sample)).any():
            yield SuppressedLevels(category, start, mask)


def get_display_names(sample: Sample) -> list[str]:
    """Return the name of each matrix column, with one shared name for a category's suppressed levels."""
    names = list(sample.encoding.names)
    for suppressed in find_suppressed_levels(sample):
        for column in suppressed.columns:
            names[column] = f"{suppressed.category.name}={POOLED_LEVEL}"
    return names


def pool_variable(variable: Variable, sample: Sample, max_level_count: int | None = None) -> Variable:
    """Merge the suppressed levels of a variable into `POOLED_LEVEL`, which comes last.

    Parameters
    ----------
    variable
        A column of the analyzed rows. A numeric one is returned unchanged.
    sample
        Provides `min_cell_count` and the name of the cluster.
    max_level_count
        If given, the rarest levels are also merged until no more than this many remain.
    """
    if not variable.levels:
        return variable
    is_observed = ~np.isnan(variable.values)
    codes = np.where(is_observed, variable.values, 0).astype(np.intp)
    counts = np.bincount(codes[is_observed], minlength=len(variable.levels))
    is_pooled = _select_suppressed_levels(variable.name, variable.levels, counts, sample)
    if max_level_count is not None and len(counts) > max_level_count:
        is_pooled[np.argsort(-counts, kind="stable")[max_level_count - 1 :]] = True
    if not is_pooled.any():
        return variable
    shown_levels = [level for level, pooled in zip(variable.levels, is_pooled, strict=True) if not pooled]
    new_codes = np.where(is_pooled, len(shown_levels), np.cumsum(~is_pooled) - 1)
    values = np.where(is_observed, new_codes[codes], np.nan)
    return replace(variable, values=values, levels=(*shown_levels, POOLED_LEVEL))
