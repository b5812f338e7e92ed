"""The forward search's terms as features of the joint network, which cannot itself form sharp steps."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.nuisance.results import Features
from fiddle_ate.selection.features import FeatureMap
from fiddle_ate.selection.terms import (
    LINEAR,
    evaluate_terms,
    invert_indices,
    pack_terms,
    renumber_terms,
)
from fiddle_ate.selection.working_set import WorkingSet

MAX_TERM_COUNT = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectedTerms:
    """The nonlinear terms of the first splits, without their conditioning variables."""

    feature_map: FeatureMap
    packed_terms: np.ndarray

    @classmethod
    def from_working_set(cls, working_set: WorkingSet) -> SelectedTerms:
        feature_map = working_set.features.feature_map
        is_conditioning = feature_map.is_conditioning
        covariate_terms = (
            tuple(function for function in term if not is_conditioning[function.feature])
            for state in working_set.states
            for term in state.terms
        )
        terms = [
            term
            for term in dict.fromkeys(covariate_terms)
            if len(term) > 1 or any(function.kind != LINEAR for function in term)
        ][:MAX_TERM_COUNT]
        indices = np.unique([function.feature for term in terms for function in term]).astype(np.intp)
        packed_terms = pack_terms(renumber_terms(terms, invert_indices(indices)))
        return cls(feature_map=feature_map[indices], packed_terms=packed_terms)

    def evaluate_rows(self, features: Features, rows: np.ndarray | slice) -> np.ndarray:
        """Return shape (terms, rows)."""
        values = features.values[rows]
        indices = features.factor_count + np.searchsorted(features.columns, self.feature_map.required_columns)
        feature_values = self.feature_map.compute_values(
            values[:, : features.factor_count], values[:, indices]
        )
        return evaluate_terms(self.packed_terms, feature_values)
