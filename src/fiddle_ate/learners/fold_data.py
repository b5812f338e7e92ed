"""The input of a learner: one target within one fold."""

from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.selection.family import Binomial
from fiddle_ate.selection.features import BinnedFeatures, take_submatrix
from fiddle_ate.selection.target import Target, compute_design_effects
from fiddle_ate.selection.terms import Term, invert_indices, renumber_terms
from fiddle_ate.selection.working_set import SelectionState, WorkingSet

MAX_VALIDATION_ROWS = 15_000
MAX_DESIGN_EFFECT_FEATURES = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class FoldData:
    """The training rows of one target. Feature indices refer to `features`."""

    features: BinnedFeatures
    target: Target
    selected_terms: list[Term]  # for this target
    confounder_terms: list[Term]  # selected for any target of the fold, without conditioning variables
    selected_features: np.ndarray  # the covariates in `selected_terms`
    confounder_features: np.ndarray  # the covariates that are relevant to any target of the fold
    forced_features: np.ndarray  # the subset of those that must not be shrunk: `always_adjust`
    inverse_design_effect: float  # below 1 with clusters or unequal weights
    residual: np.ndarray  # of the forward search
    column_count: int  # of the wide matrix, without its constant columns
    validation_features: np.ndarray  # (features, rows): held-out rows, for early stopping
    validation_target: Target

    @property
    def noise_variance(self) -> float:
        return float(np.mean(self.target.weight * np.square(self.residual)))

    @property
    def conditioning_features(self) -> np.ndarray:
        """The features that hold the target's continuous conditioning variables."""
        return self.features.feature_map.find_conditioning_slots(self.target)

    def select_class_pair(self, label: int, reference_label: int) -> FoldData:
        """Reduce a multinomial target to the event `label` among the rows of the two classes."""

        def find_pair_rows(target: Target) -> np.ndarray:
            return np.flatnonzero((target.response == label) | (target.response == reference_label))

        def build_binomial_target(target: Target) -> Target:
            response = (target.response == label).astype(np.float32)
            return replace(target, family=Binomial(), response=response, output_count=1)

        rows = find_pair_rows(self.target)
        validation_rows = find_pair_rows(self.validation_target)
        return replace(
            self,
            features=self.features.take_subset(np.arange(len(self.features.values)), rows),
            target=build_binomial_target(self.target.take_rows(rows)),
            validation_features=self.validation_features.take(validation_rows, axis=1),
            validation_target=build_binomial_target(self.validation_target.take_rows(validation_rows)),
        )


def find_split_features(working_set: WorkingSet, split_index: int) -> np.ndarray:
    """Return the features of `working_set` that the learners of one split may use."""
    feature_map = working_set.features.feature_map
    if working_set.is_narrow:
        return np.arange(len(feature_map))
    columns = np.concatenate(
        [
            np.r_[working_set.get_selected_columns(state), state.heteroskedastic_columns]
            for state in working_set.states
            if state.split_index == split_index
        ]
    )
    columns = np.r_[columns, working_set.forced_columns]
    return np.flatnonzero(~feature_map.has_column | np.isin(feature_map.column_indices, columns))


def build_fold_data(
    working_set: WorkingSet, target: Target, target_index: int, split_index: int, test_rows: np.ndarray
) -> FoldData:
    """Gather the input of the learners of `target`, whose `test_rows` the split holds out."""
    feature_indices = find_split_features(working_set, split_index)
    feature_map = working_set.features.feature_map[feature_indices]
    is_conditioning = feature_map.is_conditioning
    split_states = [state for state in working_set.states if state.split_index == split_index]
    target_states = [state for state in split_states if state.target_index == target_index]
    first_state = target_states[0]
    features = working_set.features.take_for_target(target, feature_indices, first_state.rows)
    training_target = target.take_rows(first_state.rows)

    def collect_terms(states: list[SelectionState]) -> list[Term]:
        terms = [term for state in states for term in state.terms]
        return renumber_terms(terms, invert_indices(feature_indices))

    def collect_covariates(terms: list[Term]) -> np.ndarray:
        indices = np.unique([function.feature for term in terms for function in term]).astype(np.intp)
        return indices[~is_conditioning[indices]]

    selected_terms = collect_terms(target_states)
    covariate_terms = [
        tuple(function for function in term if not is_conditioning[function.feature])
        for term in collect_terms(split_states)
    ]
    heteroskedastic_columns = np.concatenate([state.heteroskedastic_columns for state in split_states])
    confounders = np.union1d(
        collect_covariates(covariate_terms),
        np.flatnonzero(np.isin(feature_map.column_indices, heteroskedastic_columns)),
    )
    forced_features = feature_map.find_raw_features(working_set.forced_columns)
    confounders = np.union1d(confounders, forced_features)
    design_effects = compute_design_effects(
        features.values[confounders[:MAX_DESIGN_EFFECT_FEATURES] if confounders.size else [-1]],
        first_state.residual,
        training_target.clusters,
    )
    observed_rows = test_rows[target.weight[test_rows] > 0]
    validation_rows = observed_rows[sample_indices(len(observed_rows), MAX_VALIDATION_ROWS)]
    validation_target = target.take_rows(validation_rows)
    validation_features = take_submatrix(
        working_set.features.values, feature_indices, target.get_matrix_rows(validation_rows)
    )
    if validation_target.conditioning is not None:
        validation_features[feature_map.find_conditioning_slots(target)] = validation_target.conditioning
    return FoldData(
        features=features,
        target=training_target,
        selected_terms=selected_terms,
        confounder_terms=[term for term in covariate_terms if term],
        selected_features=collect_covariates(selected_terms),
        confounder_features=confounders,
        forced_features=forced_features,
        inverse_design_effect=1 / float(np.mean(np.square(training_target.weight)) * design_effects.mean()),
        residual=first_state.residual,
        column_count=working_set.column_count,
        validation_features=validation_features,
        validation_target=validation_target,
    )
