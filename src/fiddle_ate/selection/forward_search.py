"""Forward selection of terms by least squares.

The terms identify the relevant features, whether they act linearly, through thresholds, or in products.
The columns outside the working set are screened against the residual.
"""

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.runtime.workers import raise_if_cancelled
from fiddle_ate.selection.features import LEVEL_INDICATOR
from fiddle_ate.selection.knot_scan import (
    ACCUMULATOR_COUNT,
    GAIN_KIND_COUNT,
    HINGE_GAIN,
    LINEAR_GAIN,
    STEP_GAIN,
    fill_bin_centers,
    scan_knots,
)
from fiddle_ate.selection.steps import SearchResult
from fiddle_ate.selection.stepwise_model import KNOT_PENALTY, StepwiseModel
from fiddle_ate.selection.terms import (
    LEFT_HINGE,
    LEFT_STEP,
    MAX_TERM_DEGREE,
    RIGHT_HINGE,
    RIGHT_STEP,
    BasisFunction,
    Term,
    evaluate_terms,
    multiply_term,
    pack_terms,
)

# Knots are proposed from this many rows, and then evaluated on all.
FINE_SCAN_ROWS = 12_000
COARSE_SCAN_ROWS = 1600
TOP_CANDIDATE_COUNT = 12
PARTIAL_SCAN_FEATURES = 12  # a partial scan covers the model's features and this many others
FULL_SCAN_PERIOD = 4  # in rounds
SECOND_PAIR_SCAN_ROUND = 3
TOP_PAIR_CANDIDATE_COUNT = 6
TOP_PARENT_COUNT = 20
ROTATING_PARENT_COUNT = 12
MAX_COVARIATES_PER_TERM = MAX_TERM_DEGREE - 1
INTERACTION_PENALTY = 4.0
MIN_PROPOSAL_GAIN = 2
MAX_RESIDUAL_Z = 5
MAX_FEATURE_Z = 4
MIN_SIDE_ROWS = 8
SIDE_ROWS_PER_ROOT_ROW = 0.2
SIMD_WIDTH = 16
KNOT_KINDS = {LINEAR_GAIN: (), HINGE_GAIN: (RIGHT_HINGE, LEFT_HINGE), STEP_GAIN: (RIGHT_STEP, LEFT_STEP)}


def search_terms(
    model: StepwiseModel,
    *,
    level_count: int,
    fixed_terms: list[Term],
    initial_terms: list[Term],
    round_count: int,
    refine_knots: bool,
) -> SearchResult:
    """Grow the empty `model` for at most `round_count` rounds, then prune all but its `fixed_terms`.

    Without `refine_knots` the knots are approximate, which suffices to identify the relevant features.
    """
    model.force_terms(fixed_terms)
    fixed_count = len(model.terms)
    model.force_terms(initial_terms)
    if round_count:
        proposer = _TermProposer(model, level_count, FINE_SCAN_ROWS if refine_knots else COARSE_SCAN_ROWS)
        pair_scan_rounds = (0 if initial_terms else 1, SECOND_PAIR_SCAN_ROUND)
        has_few_features = len(model.features.values) <= 2 * PARTIAL_SCAN_FEATURES
        added_count = 0
        for round_index in range(round_count):
            raise_if_cancelled()
            is_full_scan = not added_count or (round_index + 1) % FULL_SCAN_PERIOD == 0 or has_few_features
            candidates = proposer.propose_terms(
                is_full_scan=is_full_scan, include_pairs=round_index in pair_scan_rounds
            )
            added_count = model.add_significant_terms(candidates)
            if not added_count and is_full_scan and (round_index > 0 or initial_terms):
                break
    return model.prune_terms(fixed_count, refine_knots=refine_knots)


class _TermProposer:
    """Shortlists the terms with the largest estimated gain: a feature, or a parent term times a feature."""

    def __init__(self, model: StepwiseModel, level_count: int, max_row_count: int) -> None:
        features = model.features
        self.model = model
        self.indicator_count = level_count if level_count > 1 else 0
        self.rows = sample_indices(model.row_count, max_row_count)
        is_complete = len(self.rows) == model.row_count
        self.bins = features.bins if is_complete else features.bins.take(self.rows, axis=1)
        self.values = features.values if is_complete else features.values.take(self.rows, axis=1)
        self.root_weight = model.root_weight[self.rows]
        self.is_indicator = features.feature_map.kinds == LEVEL_INDICATOR
        self.is_usable = ~self.is_indicator | (np.arange(len(self.bins)) < self.indicator_count)
        self.centers = np.zeros((len(self.bins), features.edges.shape[1] + 1), np.float32)
        fill_bin_centers(self.bins, self.values, self.centers, np.zeros_like(self.centers))
        self.screening_scores = np.zeros(len(self.bins))  # each feature's best gain in its last scan

    def propose_terms(self, *, is_full_scan: bool, include_pairs: bool) -> list[Term]:
        model = self.model
        # Outliers would otherwise fill the shortlist with terms that fit only them.
        limit = MAX_RESIDUAL_Z * np.sqrt(model.noise_variance)
        residual = np.clip(model.residual, -limit, limit)
        linear_gains = np.square(model.features.values @ (residual * model.root_weight)) * ~self.is_indicator
        top_features = np.argsort(-linear_gains)[: 2 * TOP_CANDIDATE_COUNT]
        terms: list[Term] = [
            (BasisFunction(int(index)),) for index in top_features if linear_gains[index] > 0
        ]
        scanned = np.arange(len(linear_gains))
        if not is_full_scan:
            active = [function.feature for term in model.terms for function in term]
            scanned = np.union1d(active, np.argsort(-self.screening_scores)[:PARTIAL_SCAN_FEATURES])
        terms += self._propose_children(residual[self.rows], scanned.astype(np.intp))
        return terms + (self._propose_pairs(residual[self.rows]) if include_pairs else [])

    def _select_parents(self) -> list[Term]:
        parents: list[Term] = [(), *((BasisFunction(level),) for level in range(self.indicator_count))]
        for index in np.argsort(self.model.gains)[::-1]:
            term = self.model.terms[index]
            parents.append(term)
            parents += [(function,) for function in term]
            parents += [(BasisFunction(function.feature),) for function in term]
        parents = [term for term in dict.fromkeys(parents) if len(term) < MAX_TERM_DEGREE]
        if len(parents) <= TOP_PARENT_COUNT + ROTATING_PARENT_COUNT:
            return parents
        remaining_parents = parents[TOP_PARENT_COUNT:]
        offset = len(self.model.terms) * ROTATING_PARENT_COUNT % len(remaining_parents)
        return (
            parents[:TOP_PARENT_COUNT]
            + (remaining_parents[offset:] + remaining_parents[:offset])[:ROTATING_PARENT_COUNT]
        )

    def _scan_features(
        self, parents: list[Term], residual: np.ndarray, scanned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the penalized gains and the knots, both indexed by feature, kind of gain and parent."""
        width = -(-len(parents) // SIMD_WIDTH) * SIMD_WIDTH
        columns = evaluate_terms(pack_terms(parents), self.values)
        columns *= self.root_weight
        row_sums = np.zeros((len(residual), 2 * width), np.float32)
        row_sums[:, : len(parents)] = (columns * residual).T
        row_sums[:, width : width + len(parents)] = np.square(columns).T
        gains, knots = np.zeros((2, len(scanned), GAIN_KIND_COUNT, width), np.float32)
        scan_knots(
            self.bins[scanned],
            self.model.features.edges[scanned],
            self.centers[scanned],
            row_sums,
            int(max(MIN_SIDE_ROWS, SIDE_ROWS_PER_ROOT_ROW * len(residual) ** 0.5)),
            np.empty((self.centers.shape[1], 2 * width + SIMD_WIDTH), np.float32),
            np.empty((ACCUMULATOR_COUNT, width), np.float32),
            gains,
            knots,
        )
        gains = gains[:, :, : len(parents)] / self.model.noise_variance
        covariate_counts = np.array(
            [sum(not self.is_indicator[function.feature] for function in term) for term in parents]
        )
        gains[:, HINGE_GAIN:] -= KNOT_PENALTY
        gains -= INTERACTION_PENALTY * covariate_counts
        gains[~self.is_usable[scanned]] = -np.inf
        is_saturated = covariate_counts >= MAX_COVARIATES_PER_TERM
        gains[np.ix_(~self.is_indicator[scanned], np.arange(GAIN_KIND_COUNT), is_saturated)] = -np.inf
        return gains, knots

    def _propose_children(self, residual: np.ndarray, scanned: np.ndarray) -> list[Term]:
        parents = self._select_parents()
        gains, knots = self._scan_features(parents, residual, scanned)
        self.screening_scores[scanned] = gains.max((1, 2))
        terms: list[Term] = []
        for gain_kind, basis_kinds in KNOT_KINDS.items():
            # The best parent of each feature and the best feature of each parent keep the list diverse.
            kind_gains = gains[:, gain_kind]
            cells = {*enumerate(kind_gains.argmax(1).tolist())}
            cells |= {(row, parent) for parent, row in enumerate(kind_gains.argmax(0).tolist())}
            ranked_cells = sorted(cells, key=lambda cell: (-kind_gains[cell], cell))
            for row, parent_index in ranked_cells[: TOP_CANDIDATE_COUNT // max(len(basis_kinds), 1)]:
                if kind_gains[row, parent_index] > MIN_PROPOSAL_GAIN:
                    parent = parents[parent_index]
                    feature = int(scanned[row])
                    knot = float(knots[row, gain_kind, parent_index])
                    terms += [parent, multiply_term(parent, BasisFunction(feature))]
                    terms += [multiply_term(parent, BasisFunction(feature, k, knot)) for k in basis_kinds]
        return terms

    def _propose_pairs(self, residual: np.ndarray) -> list[Term]:
        """Return products of two features, of which neither needs a main effect."""
        features = np.flatnonzero(~self.is_indicator)
        values = np.clip(self.values[features], -MAX_FEATURE_Z, MAX_FEATURE_Z)
        scores = np.triu(np.abs((values * (residual * self.root_weight)) @ values.T))
        rank = TOP_PAIR_CANDIDATE_COUNT + 1
        threshold = np.partition(np.append(scores, np.zeros(rank)), -rank)[-rank]
        return [
            multiply_term((BasisFunction(int(features[first])),), BasisFunction(int(features[second])))
            for first, second in np.argwhere(scores > threshold)
        ]
