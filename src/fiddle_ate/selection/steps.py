"""Refinement of the knots of step functions, from bin edges to the exact location of the jump."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.selection.features import MAX_BIN_COUNT, BinnedFeatures
from fiddle_ate.selection.terms import Term, evaluate_terms, pack_terms

MIN_ERROR_REDUCTION = 4  # in noise variances


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchResult:
    terms: list[Term]
    residual: np.ndarray


def refine_step_knots(
    features: BinnedFeatures,
    fit: SearchResult,
    coefficients: np.ndarray,
    weight: np.ndarray,
    noise_variance: float,
) -> SearchResult:
    """Move each step's knot within the neighboring bins, where that clearly reduces the squared error."""
    terms = fit.terms
    residual = fit.residual.copy()
    active_terms = [term for term, coefficient in zip(terms, coefficients, strict=True) if coefficient]
    steps = {(step.feature, step.knot) for term in active_terms for step in term if step.is_step}
    for feature, knot in sorted(steps):
        knot_bin = int(np.searchsorted(features.edges[feature], knot))
        bins = features.bins[feature]
        rows = np.flatnonzero((bins >= max(knot_bin - 1, 0)) & (bins <= min(knot_bin + 2, MAX_BIN_COUNT - 1)))
        rows = rows[np.argsort(features.values[feature, rows])]
        values = features.values[:, rows]
        x = values[feature]
        affected_indices = [
            k for k, term in enumerate(terms) if term != _move_knot(term, feature, knot, np.inf)
        ]
        right_fit, left_fit = (
            coefficients[affected_indices]
            @ evaluate_terms(
                pack_terms([_move_knot(terms[k], feature, knot, end) for k in affected_indices]), values
            )
            for end in (-np.inf, np.inf)
        )
        y = residual[rows] + np.where(x > knot, right_fit, left_fit)
        # Entry i is the error, up to a constant, with rows 0 to i to the left of the knot.
        errors = np.cumsum(weight[rows] * (np.square(y - left_fit) - np.square(y - right_fit)))
        splits = np.flatnonzero(x[:-1] < x[1:])
        left_count = int(np.searchsorted(x, knot, "right"))
        if not (splits.size and left_count):
            continue
        if errors[splits].min() < errors[left_count - 1] - MIN_ERROR_REDUCTION * noise_variance:
            split = splits[errors[splits].argmin()]
            midpoint = (x[split] + x[split + 1]) / 2
            new_knot = float(midpoint if midpoint < x[split + 1] else x[split])
            residual[rows] = y - np.where(x > new_knot, right_fit, left_fit)
            terms = [_move_knot(term, feature, knot, new_knot) for term in terms]
    return SearchResult(terms=terms, residual=residual)


def _move_knot(term: Term, feature: int, knot: float, new_knot: float) -> Term:
    return tuple(
        function._replace(knot=new_knot)
        if function.is_step and (function.feature, function.knot) == (feature, knot)
        else function
        for function in term
    )
