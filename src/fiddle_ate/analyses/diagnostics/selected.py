"""Which covariates the models use, and the loadings of the factors."""

import numpy as np

from fiddle_ate.analyses.diagnostics.records import Factor, SelectedCovariate, SelectionSummary
from fiddle_ate.data.disclosure import get_display_names
from fiddle_ate.inference.state import FitState

LEADING_COLUMN_COUNT = 5


def summarize_selection(state: FitState) -> SelectionSummary:
    """Return the covariates that predict each target, the most often selected first, and the factors.

    This describes the fit. Among correlated columns the selection is partly random, and a column
    that acts only through the factors is never selected.
    """
    state.require_analysis("selected")
    nuisances = state.nuisances
    names = get_display_names(state.sample)
    total_fold_count = sum(int(split.max()) + 1 for split in nuisances.folds)
    covariates: list[SelectedCovariate] = []
    for selection in nuisances.selections:
        fold_counts: dict[str, int] = {}
        for column, fold_count in zip(selection.columns, selection.fold_counts, strict=True):
            fold_counts.setdefault(names[column], int(fold_count))  # pooled levels share a name
        covariates += (
            SelectedCovariate(selection.role, selection.target, name, fold_count, total_fold_count)
            for name, fold_count in fold_counts.items()
        )
    features = nuisances.features
    factors = tuple(
        _summarize_factor(name, float(share), loadings, names)
        for name, share, loadings in zip(
            build_factor_names(features.factor_count),
            features.variance_share,
            features.loadings.T,
            strict=True,
        )
    )
    return SelectionSummary(tuple(covariates), factors)


def build_factor_names(factor_count: int) -> list[str]:
    """Return the names by which options and records refer to the factors."""
    return [f"factor {number}" for number in range(1, factor_count + 1)]


def _summarize_factor(name: str, share: float, loadings: np.ndarray, names: list[str]) -> Factor:
    top_columns = [
        column
        for column in np.argsort(-np.abs(loadings), kind="stable")[:LEADING_COLUMN_COUNT]
        if loadings[column]
    ]
    return Factor(
        name, share, tuple(names[column] for column in top_columns), tuple(loadings[top_columns].tolist())
    )
