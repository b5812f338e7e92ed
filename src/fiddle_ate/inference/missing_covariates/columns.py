"""The incomplete covariates of a dataset, and where their values are missing."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.data.sample import Dataset, Sample
from fiddle_ate.matrix.standardized import Matrix, Scaling
from fiddle_ate.nuisance.results import Features
lazy from fiddle_ate.data.encoding.encoder import compute_dummy_offsets, count_dummies

MAX_CANDIDATE_COVARIATES = 64  # those that most folds selected
MIN_FACTOR_SHARE = 0.1  # of a factor's variance, that its unselected columns must carry
MAX_MISSING_FRACTION = 0.5  # a row that lacks more of a factor's columns lacks the factor
MIN_SHARED_ROW_SHARE = 0.1  # of the incomplete rows, that a covariate must lack to reveal them


class IncompleteCovariate(NamedTuple):
    name: str
    columns: range  # the matrix columns of its values
    indicator: int  # the matrix column that marks its missing values
    missing_count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """The J incomplete inputs of the models: covariates, and then factors of incomplete columns."""

    names: tuple[str, ...]
    membership: np.ndarray  # (J, r + s): the features that each determines
    missing_fractions: np.ndarray  # (n, J): 0 or 1 for a covariate; for a factor, the share of its columns

    def find_complete_rows(self, indices: list[int]) -> np.ndarray:
        """Return the mask of the rows that have all the candidates at `indices`."""
        return (self.missing_fractions[:, indices] <= MAX_MISSING_FRACTION).all(1)


def list_incomplete_covariates(sample: Sample) -> list[IncompleteCovariate]:
    """Return the covariates in use that have missing values: numeric columns, then categories."""
    encoding = sample.encoding
    spec = encoding.spec
    if not spec.incomplete_column_indices and not any(item.has_missing_level for item in spec.categories):
        return []
    offsets = compute_dummy_offsets(spec)
    layouts = [
        (range(column, column + 1), offsets[-1] + index)
        for index, column in enumerate(spec.incomplete_column_indices)
    ]
    for category, start in zip(spec.categories, offsets, strict=False):
        if category.has_missing_level:
            indicator = start + count_dummies(category) - 1
            layouts.append((range(start, indicator), indicator))
    counts = np.round(encoding.scaling.center * sample.row_count).clip(0, sample.row_count)
    is_active = encoding.scaling.active_mask
    return [
        IncompleteCovariate(encoding.sources[indicator], columns, indicator, int(counts[indicator]))
        for columns, indicator in layouts
        if counts[indicator] and is_active[columns.start : columns.stop].any()
    ]


def find_candidates(
    dataset: Dataset, covariates: list[IncompleteCovariate], features: Features, fold_counts: np.ndarray
) -> Candidates | None:
    """Locate the missing values of the models' inputs in one pass; return None if no input has any.

    Parameters
    ----------
    dataset
        The data of the fit.
    covariates
        Its incomplete covariates.
    features
        The factors and the selected columns.
    fold_counts
        Shape (p,): how often each matrix column was selected, over all tasks.
    """
    column_count = len(fold_counts)
    indicators = np.full(column_count, -1)
    for covariate in covariates:
        indicators[covariate.columns.start : covariate.columns.stop] = covariate.indicator
    is_incomplete = indicators >= 0
    priorities = np.bincount(indicators[is_incomplete], fold_counts[is_incomplete], column_count)
    selected = [covariate for covariate in covariates if priorities[covariate.indicator]]
    selected.sort(key=lambda covariate: -priorities[covariate.indicator])
    names = []
    membership = []
    selectors = []
    for covariate in selected[:MAX_CANDIDATE_COVARIATES]:
        names.append(covariate.name)
        is_own_column = indicators[features.columns] == covariate.indicator
        membership.append(np.r_[np.zeros(features.factor_count, bool), is_own_column])
        selectors.append(np.arange(column_count) == covariate.indicator)
    variance_shares = np.abs(features.weights * features.loadings)
    variance_shares[features.columns] = 0
    for factor, shares in enumerate(variance_shares.T):
        if shares[is_incomplete].sum() >= MIN_FACTOR_SHARE:
            names.append(f"factor {factor + 1}")
            membership.append(np.arange(features.values.shape[1]) == factor)
            weights = shares[is_incomplete] / shares.sum()
            selectors.append(np.bincount(indicators[is_incomplete], weights, column_count))
    if not names:
        return None
    fractions = _build_indicator_matrix(dataset, covariates).dot(np.transpose(selectors))
    return Candidates(names=tuple(names), membership=np.array(membership), missing_fractions=fractions)


def find_jointly_missing(
    dataset: Dataset, covariates: list[IncompleteCovariate], is_complete: np.ndarray
) -> dict[IncompleteCovariate, int]:
    """Find the covariates whose missing values reveal that a row is not complete, as in a test panel.

    Returns
    -------
    dict
        For each, the number of its missing values that lie in complete rows.
    """
    is_incomplete = ~is_complete
    shared_counts = _build_indicator_matrix(dataset, covariates).transpose_dot(is_incomplete[:, None])[:, 0]
    min_count = MIN_SHARED_ROW_SHARE * is_incomplete.sum()
    min_share = (1 + is_incomplete.mean()) / 2  # halfway from independence to certainty
    return {
        covariate: covariate.missing_count - round(float(shared_counts[covariate.indicator]))
        for covariate in covariates
        if shared_counts[covariate.indicator] >= max(min_count, min_share * covariate.missing_count)
    }


def compute_separated_features(features: Features, rows: np.ndarray | slice) -> np.ndarray:
    """Return `rows` of the features, with the selected columns' contributions removed from the factors."""
    values = features.values[rows].astype(float)
    values[:, : features.factor_count] -= (
        values[:, features.factor_count :] @ features.weights[features.columns]
    )
    return values


def _build_indicator_matrix(dataset: Dataset, covariates: list[IncompleteCovariate]) -> Matrix:
    """Return the matrix with unscaled indicators, including any that the audit found redundant."""
    inverse_scale = np.zeros(dataset.matrix.shape[1])
    inverse_scale[[covariate.indicator for covariate in covariates]] = 1
    return Matrix(dataset.matrix.source, Scaling(np.zeros_like(inverse_scale), inverse_scale))
