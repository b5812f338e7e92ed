"""The best linear projection of the effect on covariates that the user names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fiddle_ate.analyses.heterogeneity.projection import find_dependent_column, project_score
from fiddle_ate.analyses.heterogeneity.records import ProjectionTerm
from fiddle_ate.data.sample import Variable
from fiddle_ate.errors import InputError
from fiddle_ate.inference.arms.contrasts import Contrast
from fiddle_ate.inference.arms.positivity import MIN_ARM_UNITS
from fiddle_ate.inference.estimate import summarize_estimate
from fiddle_ate.inference.intervals import compute_interval, compute_p_value
from fiddle_ate.messages import analyses as messages

MAX_TERM_COUNT = 200
BINARY_VALUE_COUNT = 2


def estimate_linear_projection(
    contrast: Contrast, variables: Sequence[Variable], level: float
) -> Iterator[ProjectionTerm]:
    """Yield slopes in the units of `variables`. The intercept is the effect where every term is 0."""
    if (count := sum(max(len(variable.levels) - 1, 1) for variable in variables)) > MAX_TERM_COUNT:
        raise InputError(messages.too_many_projection_terms(count=count, max_count=MAX_TERM_COUNT))
    variables = [replace(item, values=item.values[contrast.rows.complete_mask]) for item in variables]
    contrast = contrast.select_complete_rows()
    terms = [term for variable in variables for term in _build_terms(contrast, variable)]
    names = ["intercept", *(name for name, _ in terms)]
    columns = np.column_stack([values for _, values in terms])
    center = columns.mean(0)
    scale = columns.std(0)
    basis = np.column_stack([np.ones(len(columns)), (columns - center) / scale])
    if (dependent := find_dependent_column(basis, contrast.target_weights)) is not None:
        raise InputError(messages.collinear_projection_term(term=names[dependent]))
    unscaling = np.diag(np.r_[1, 1 / scale])
    unscaling[0, 1:] = -center / scale
    projection = project_score(contrast.score, basis, contrast.rows.units)
    for name, weights in zip(names, unscaling, strict=True):
        summary = summarize_estimate(projection.estimate_combination(weights))
        yield ProjectionTerm(
            **contrast.labels,
            term=name,
            **compute_interval(summary, level)._asdict(),
            p_value=compute_p_value(summary),
        )


def _build_terms(contrast: Contrast, variable: Variable) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a numeric column, or dummies against the first level, and an indicator of missing values."""
    name = variable.name
    values = variable.values
    is_missing = np.isnan(values)
    distinct = np.unique(values[~is_missing])
    if len(distinct) <= 1:
        raise InputError(messages.constant_projection_covariate(name=name))
    if variable.levels or len(distinct) == BINARY_VALUE_COUNT:
        for index, value in enumerate(distinct):
            term = f"{name}={variable.levels[int(value)] if variable.levels else format(value, 'g')}"
            _require_both_arms(contrast, term, values == value)
            if variable.levels and index:
                yield term, (values == value).astype(float)
    if not variable.levels:
        yield name, np.where(is_missing, values[~is_missing].mean(), values)
    if is_missing.any():
        _require_both_arms(contrast, f"{name} (missing)", is_missing)
        yield f"{name} (missing)", is_missing.astype(float)


def _require_both_arms(contrast: Contrast, term: str, mask: np.ndarray) -> None:
    if (count := contrast.count_min_arm_units(mask)) < MIN_ARM_UNITS:
        raise InputError(
            messages.rare_projection_level(
                contrast=contrast.labels["contrast"],
                term=term,
                count=count,
                min_count=MIN_ARM_UNITS,
                is_clustered=contrast.rows.cluster is not None,
            )
        )
