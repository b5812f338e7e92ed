"""Working-set selection: fit on a few columns, score all others against the residual, add, repeat.

All folds and targets share each pass over the wide matrix, and each uses only its training rows.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.candidates import find_heteroskedastic_columns, find_significant_columns
from fiddle_ate.selection.column_pool import compute_pool_size
from fiddle_ate.selection.features import (
    FACTOR,
    MAX_FORCED_FACTORS,
    BinnedFeatures,
    FeatureMap,
    encode_levels,
)
from fiddle_ate.selection.forward_search import search_terms
from fiddle_ate.selection.pairs import build_ranking_vectors, compute_ranking_scores
from fiddle_ate.selection.pooled_search import ENLARGED_POOL_CELLS, INITIAL_POOL_CELLS, PooledSearch
from fiddle_ate.selection.screening import (
    MAX_RESIDUAL_Z,
    NORM_EPSILON,
    ColumnScores,
    ScreeningVectors,
    build_screening_vectors,
    score_columns,
)
from fiddle_ate.selection.stepwise_model import StepwiseModel
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.terms import Term, build_linear_terms, invert_indices, renumber_terms

NO_COLUMNS = np.empty(0, np.intp)
MAX_NARROW_COLUMNS = 128  # with no more columns than this, all are in the working set from the start
MAX_PAIR_ROUNDS = 3
MIN_IMPROVEMENT = 4  # of the squared error, in units of log(p) / n


@dataclass(frozen=True, kw_only=True)
class SelectionConfig:
    round_counts: tuple[int, ...]  # the maximum for the term search after each pass over the wide matrix
    modifier_count: int  # features whose interactions with every column are scored
    scan_pairs: bool  # whether products of two unselected columns are scanned
    refine_knots: bool  # whether the terms are used for prediction, which requires exact knots


FULL_SEARCH = SelectionConfig(round_counts=(12,) * 5, modifier_count=3, scan_pairs=True, refine_knots=True)
SCREENING_ONLY = SelectionConfig(
    round_counts=(2, 1, 1), modifier_count=0, scan_pairs=False, refine_knots=False
)


@dataclass(frozen=True, kw_only=True, eq=False)
class SelectionState:
    """The state of selection for one response of one target on one fold's training rows."""

    split_index: int
    target_index: int
    response_index: int
    rows: np.ndarray  # of the target
    candidate_columns: np.ndarray
    # Columns whose magnitude correlates with the residual's: in a product, or a source of noise.
    heteroskedastic_columns: np.ndarray
    terms: list[Term] = field(default_factory=list)  # over the working set's features
    residual: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    is_active: bool = True

    @property
    def selected_features(self) -> list[int]:
        """The features in the terms, strongest first."""
        return list(dict.fromkeys(function.feature for term in self.terms for function in term))


@dataclass(frozen=True, kw_only=True, eq=False)
class WorkingSet:
    features: BinnedFeatures  # on the rows of the matrix
    states: list[SelectionState]
    column_count: int  # of the matrix, without its constant columns
    forced_columns: np.ndarray  # in every model as linear terms, which `SelectionState.terms` omit
    # Columns in no split's terms that the omnibus test finds relevant. It uses all rows, so no fold's
    # learners may receive them.
    probable_columns: np.ndarray = field(default_factory=NO_COLUMNS.copy)

    @property
    def is_narrow(self) -> bool:
        return self.column_count <= MAX_NARROW_COLUMNS

    def get_selected_columns(self, state: SelectionState) -> np.ndarray:
        """Return the matrix column of each feature that `state` selected, with repetitions."""
        columns = self.features.feature_map.column_indices[state.selected_features]
        return columns[columns >= 0]


def select_features(
    matrix: Matrix,
    projection: Projection,
    targets: list[Target],
    training_rows: list[np.ndarray],
    config: SelectionConfig,
    *,
    confounded_pair: tuple[int, int] = (0, 0),
    forced_columns: np.ndarray = NO_COLUMNS,
) -> WorkingSet:
    """Select features and terms for each target within each set of training rows.

    Parameters
    ----------
    matrix, projection
        The covariates, shape (n, p), and their factors.
    targets
        The regressions.
    training_rows
        For each split, sorted rows of `matrix`.
    config
        The extent of the search.
    confounded_pair
        The indices of two targets, such as an outcome and its treatment. The product of their residuals
        ranks the columns for the scan of pairs. Only if they differ are there `probable_columns`.
    forced_columns
        Active columns that enter every model without a test.
    """
    selector = _Selector(matrix, projection, targets, training_rows, config, forced_columns=forced_columns)
    if selector.working_set.is_narrow:
        selector.run_searches(config.round_counts[0])
        return selector.working_set
    selector.run_searches(0)
    for pass_index, round_count in enumerate(config.round_counts):
        ranking_scores = selector.screen_columns(config.modifier_count if pass_index else 0, confounded_pair)
        selector.run_searches(round_count)
        if not any(state.is_active for state in selector.working_set.states):
            break
    if config.scan_pairs:
        selector.run_pooled_search(ranking_scores, confounded_pair)
    return selector.working_set


class _Selector:
    """The steps of `select_features`, each of which replaces `working_set`."""

    def __init__(
        self,
        matrix: Matrix,
        projection: Projection,
        targets: list[Target],
        training_rows: list[np.ndarray],
        config: SelectionConfig,
        *,
        forced_columns: np.ndarray,
    ) -> None:
        self.matrix = matrix
        self.projection = projection
        self.targets = targets
        self.config = config
        no_factors = np.empty((matrix.shape[0], 0), np.float32)
        self.factors = matrix.dot(projection.weights) if projection.factor_count else no_factors
        active_columns = np.flatnonzero(matrix.scaling.active_mask)
        states = []
        for split_index, matrix_rows in enumerate(training_rows):
            for target_index, target in enumerate(targets):
                rows = target.find_rows(matrix_rows)
                state = SelectionState(
                    split_index=split_index,
                    target_index=target_index,
                    response_index=0,
                    rows=rows[target.weight[rows] > 0],
                    candidate_columns=(
                        active_columns if len(active_columns) <= MAX_NARROW_COLUMNS else forced_columns
                    ),
                    heteroskedastic_columns=NO_COLUMNS,
                )
                response_count = target.output_count // target.level_count
                states += [replace(state, response_index=index) for index in range(response_count)]
        self.working_set = WorkingSet(
            features=self._build_initial_features(),
            states=states,
            column_count=len(active_columns),
            forced_columns=forced_columns,
        )

    def run_searches(self, round_count: int) -> None:
        """Read the new candidate columns, and continue every active search."""
        if any(state.is_active for state in self.working_set.states):
            states = self.working_set.states
            self._read_columns(np.concatenate([state.candidate_columns for state in states]))
            search = partial(_continue_search, self.working_set, self.targets, self.config, round_count)
            self._set_states(list(map_in_parallel(search, states, "Selecting covariates")))

    def screen_columns(self, modifier_count: int, confounded_pair: tuple[int, int]) -> np.ndarray:
        """Update the candidates in one pass; return each column's score for a `ColumnPool`."""
        working_set = self.working_set
        active_states = [state for state in working_set.states if state.is_active]
        build_vectors = partial(_build_state_vectors, working_set.features, self.targets, modifier_count)
        vector_sets = list(map_in_parallel(build_vectors, active_states))
        if self.config.scan_pairs:
            residuals = self._pool_residuals()
            first_target, second_target = confounded_pair
            vector_sets += build_ranking_vectors(
                np.vstack(residuals), residuals[first_target][0], residuals[second_target][-1]
            )
        scores = score_columns(self.matrix, self.factors, self.projection, vector_sets)
        state_scores = dict(zip(active_states, scores, strict=False))
        states = [
            _update_candidates(working_set, state, state_scores[state]) if state.is_active else state
            for state in working_set.states
        ]
        self._set_states(_share_candidates(working_set, states))
        return compute_ranking_scores(scores[len(active_states) :])

    def run_pooled_search(self, ranking_scores: np.ndarray, confounded_pair: tuple[int, int]) -> None:
        """Offer significant pairs to every fold while there are new ones, and set `probable_columns`."""
        clusters = next((target.clusters for target in self.targets if target.row_index is None), None)
        search = PooledSearch(
            matrix=self.matrix, factors=self.factors, clusters=clusters, confounded_pair=confounded_pair
        )
        pool_size, max_pool_size = (
            min(compute_pool_size(self.matrix.shape[0], cell_count), self.working_set.column_count)
            for cell_count in (INITIAL_POOL_CELLS, ENLARGED_POOL_CELLS)
        )
        offered_columns = NO_COLUMNS
        for _ in range(MAX_PAIR_ROUNDS):
            shares = self._compute_selection_shares()
            findings = search.test_columns(self._pool_residuals(), ranking_scores, shares, pool_size)
            if np.setdiff1d(findings.paired_columns, offered_columns).size:
                offered_columns = np.union1d(offered_columns, findings.paired_columns)
                self._offer_columns(findings.paired_columns)
                ranking_scores = self.screen_columns(self.config.modifier_count, confounded_pair)
                self.run_searches(self.config.round_counts[-1])
            elif not findings.has_clear_column or pool_size == max_pool_size:
                break
            pool_size = max_pool_size
        columns = np.unique(np.r_[findings.probable_columns, offered_columns])
        if confounded_pair[0] != confounded_pair[1]:
            columns = columns[self._compute_selection_shares()[columns] == 0]
            self.working_set = replace(self.working_set, probable_columns=columns)
            self._read_columns(columns)

    def _offer_columns(self, columns: np.ndarray) -> None:
        states = [
            replace(state, candidate_columns=np.union1d(state.candidate_columns, columns), is_active=True)
            for state in self.working_set.states
        ]
        self._set_states(states)
        self.run_searches(self.config.round_counts[-1])

    def _compute_selection_shares(self) -> np.ndarray:
        """Return the share of the splits in whose models each column is, shape (p,)."""
        working_set = self.working_set
        is_selected = np.zeros((working_set.states[-1].split_index + 1, self.matrix.shape[1]), bool)
        is_selected[:, working_set.forced_columns] = True
        for state in working_set.states:
            is_selected[state.split_index, working_set.get_selected_columns(state)] = True
        return is_selected.mean(0)

    def _set_states(self, states: list[SelectionState]) -> None:
        self.working_set = replace(self.working_set, states=states)

    def _build_initial_features(self) -> BinnedFeatures:
        max_level_target = max(self.targets, key=lambda target: target.level_count)
        conditioning_count = max(target.conditioning_count for target in self.targets)
        feature_map = FeatureMap.from_projection(
            self.projection, max_level_target.level_count, conditioning_count
        )
        values = feature_map.compute_values(self.factors, self.factors[:, :0])
        if max_level_target.row_index is None:
            # No model of a target without levels uses these, but its design effect may be measured on one.
            values[: max_level_target.level_count] = encode_levels(
                max_level_target.levels, max_level_target.level_count
            )
        return BinnedFeatures.from_values(feature_map, values)

    def _read_columns(self, candidates: np.ndarray) -> None:
        features = self.working_set.features
        columns = np.setdiff1d(candidates, features.feature_map.column_indices)
        if columns.size:
            z = self.matrix.take_columns(columns)
            feature_map = FeatureMap.from_columns(columns, z, self.projection)
            features += BinnedFeatures.from_values(feature_map, feature_map.compute_values(self.factors, z))
            self.working_set = replace(self.working_set, features=features)

    def _pool_residuals(self) -> list[np.ndarray]:
        """Return each target's standardized residuals, summed over the folds, shape (responses, n)."""
        sums = [
            np.zeros((target.output_count // target.level_count, len(target.response)), np.float32)
            for target in self.targets
        ]
        for state in self.working_set.states:
            weight = self.targets[state.target_index].weight[state.rows]
            sums[state.target_index][state.response_index, state.rows] += state.residual * weight
        pooled = []
        for target, target_sums in zip(self.targets, sums, strict=True):
            residuals = target.sum_by_matrix_row(target_sums, self.matrix.shape[0])
            z = residuals / (residuals.std(1, keepdims=True) + NORM_EPSILON)
            pooled.append(np.clip(z, -MAX_RESIDUAL_Z, MAX_RESIDUAL_Z))
        return pooled


def _continue_search(
    working_set: WorkingSet,
    targets: list[Target],
    config: SelectionConfig,
    round_count: int,
    state: SelectionState,
) -> SelectionState:
    if not state.is_active:
        return state
    feature_map = working_set.features.feature_map
    is_candidate = np.isin(feature_map.column_indices, state.candidate_columns)
    feature_indices = np.flatnonzero(~feature_map.has_column | is_candidate)
    features = working_set.features.take_for_target(targets[state.target_index], feature_indices, state.rows)
    target = targets[state.target_index].take_rows(state.rows)
    fixed_terms = build_linear_terms(np.arange(target.level_count)) if target.level_count > 1 else [()]
    fixed_terms += build_linear_terms(feature_map.find_conditioning_slots(target))
    factors = feature_map.find_features(FACTOR)
    if len(factors) <= MAX_FORCED_FACTORS or not round_count:
        fixed_terms += build_linear_terms(factors)
    forced_features = features.feature_map.find_raw_features(working_set.forced_columns)
    fixed_terms += build_linear_terms(forced_features)
    response = target.encode_response()[state.response_index]
    result = search_terms(
        StepwiseModel(features, target, response, working_set.column_count, working_set.forced_columns),
        level_count=target.level_count,
        fixed_terms=fixed_terms,
        initial_terms=renumber_terms(state.terms, invert_indices(feature_indices)),
        round_count=round_count,
        refine_knots=config.refine_knots,
    )
    terms = renumber_terms(result.terms, dict(enumerate(feature_indices.tolist())))
    new_state = replace(state, terms=terms, residual=result.residual)
    if not (round_count and state.residual.size):
        return new_state
    # Another pass is needed only if the error has decreased by more than a null column would achieve.
    old_error = target.weight @ np.square(state.residual)
    new_error = target.weight @ np.square(result.residual)
    min_improvement = MIN_IMPROVEMENT * np.log(working_set.column_count) / len(state.rows)
    return replace(new_state, is_active=old_error > new_error * (1 + min_improvement))


def _update_candidates(
    working_set: WorkingSet, state: SelectionState, scores: ColumnScores
) -> SelectionState:
    """Keep the selected columns, and add those that are significant against the residual."""
    selected = working_set.get_selected_columns(state)
    forced = working_set.forced_columns
    new_columns = find_significant_columns(scores, selected, forced, working_set.column_count)
    candidates = np.union1d(selected, np.r_[new_columns, forced])
    heteroskedastic = find_heteroskedastic_columns(scores, working_set.column_count)
    has_started = state.terms or state.candidate_columns.size > working_set.forced_columns.size
    return replace(
        state,
        candidate_columns=candidates,
        heteroskedastic_columns=np.intersect1d(heteroskedastic, candidates),
        is_active=np.setdiff1d(new_columns, state.candidate_columns).size > 0 or not has_started,
    )


def _share_candidates(working_set: WorkingSet, states: list[SelectionState]) -> list[SelectionState]:
    """Make a column that one target selected a candidate for all targets of that split."""
    selected: dict[int, list[np.ndarray]] = {}
    for state in states:
        selected.setdefault(state.split_index, []).append(working_set.get_selected_columns(state))
    shared = {split_index: np.concatenate(columns) for split_index, columns in selected.items()}
    return [
        replace(state, candidate_columns=np.union1d(state.candidate_columns, shared[state.split_index]))
        for state in states
    ]


def _build_state_vectors(
    features: BinnedFeatures, targets: list[Target], modifier_count: int, state: SelectionState
) -> ScreeningVectors:
    """Use the conditioning variables and the `modifier_count` strongest features as modifiers."""
    target = targets[state.target_index]
    is_conditioning = features.feature_map.is_conditioning
    top_columns = [index for index in state.selected_features if not is_conditioning[index]][:modifier_count]
    blocks = [
        encode_levels(target.levels[state.rows], target.level_count)[1:],
        features.values[top_columns].take(target.get_matrix_rows(state.rows), axis=1),
    ]
    if target.conditioning is not None:
        blocks.append(target.conditioning[:, state.rows])
    modifiers = np.vstack(blocks)
    modifiers -= modifiers.mean(1, keepdims=True)
    return build_screening_vectors(target, state.rows, state.residual, modifiers, features.values.shape[1])
