"""A least-squares model to which terms are added, and from which they are removed, under entry penalties."""

import math

import numpy as np

from fiddle_ate.runtime.jit import kernel
from fiddle_ate.selection.family import EPSILON
from fiddle_ate.selection.features import LEVEL_INDICATOR, BinnedFeatures
from fiddle_ate.selection.steps import SearchResult, refine_step_knots
from fiddle_ate.selection.target import FLOAT32_EPSILON, Target, compute_design_effects
from fiddle_ate.selection.terms import LINEAR, Term, evaluate_terms, pack_terms

# Penalties are squared z-scores.
INDICATOR_PENALTY = 2
KNOT_PENALTY = 4
MAX_ACTIVE_FEATURE_PENALTY = 6
FORCED_ENTRY = -1.0
MIN_CANDIDATE_COUNT = 8
FDR_COLUMN_THRESHOLD = 5  # beyond this many selected columns, the entry penalty falls

MIN_TERM_LIMIT = 6
MAX_TERM_LIMIT = 200
MIN_ROWS_PER_TERM = 8
MAX_TERMS_PER_ROOT_ROW = 2.5
MIN_RELATIVE_GAIN = 0.02  # of the first gain in a batch
RELATIVE_NOISE_FLOOR = 1e-5
ABSOLUTE_NOISE_FLOOR = 1e-12
RELATIVE_COLLINEARITY_TOLERANCE = 2e-4
ABSOLUTE_COLLINEARITY_TOLERANCE = 1e-9
MIN_ROOT_WEIGHT = 1e-20
CHUNK_ROWS = 65_536
CHUNK_CELLS = 2**22


def compute_column_penalty(column_count: int, selected_count: int) -> float:
    """Return the squared z-score that a further column must reach.

    It starts at the expected maximum over `column_count` null columns. It falls as `selected_count` grows,
    to control the false discovery rate and not the number of false discoveries, as Benjamini and
    Hochberg's rule does.
    """
    candidate_count = column_count / max(selected_count - FDR_COLUMN_THRESHOLD, 1)
    return 2 * math.log(max(candidate_count, MIN_CANDIDATE_COUNT))


class StepwiseModel:
    """A least-squares fit stored as an orthonormal basis, so that a candidate's gain is one inner product."""

    def __init__(
        self,
        features: BinnedFeatures,
        target: Target,
        response: np.ndarray,
        column_count: int,
        forced_columns: np.ndarray,
    ) -> None:
        row_count = len(response)
        self.features = features
        self.clusters = target.clusters
        self.row_count = row_count
        self.column_count = column_count
        self.forced_columns = set(forced_columns.tolist())
        self.root_weight = np.sqrt(target.weight)
        self.response = response * self.root_weight
        self.residual = self.response.copy()
        self.terms: list[Term] = []
        self.gains: list[float] = []
        self.basis = np.empty((0, row_count), np.float32)
        linear_limit = max(row_count / MIN_ROWS_PER_TERM, MIN_TERM_LIMIT)
        self.max_term_count = int(min(linear_limit, MAX_TERMS_PER_ROOT_ROW * row_count**0.5, MAX_TERM_LIMIT))
        self.max_term_count += len(forced_columns)
        self.feature_penalty = 2 * np.log(max(len(features.values), MIN_CANDIDATE_COUNT))
        self.noise_floor = RELATIVE_NOISE_FLOOR * float(np.var(self.response)) + ABSOLUTE_NOISE_FLOOR

    @property
    def noise_variance(self) -> float:
        degrees_of_freedom = max(self.row_count - 2 * len(self.terms), 1)
        return max(float(self.residual @ self.residual) / degrees_of_freedom, self.noise_floor)

    def force_terms(self, terms: list[Term]) -> None:
        """Add all `terms` that are not collinear with the model, in order."""
        if terms:
            self._add_terms(terms, np.full(len(terms), FORCED_ENTRY))

    def add_significant_terms(self, candidates: list[Term]) -> int:
        """Add the `candidates` whose gain exceeds their entry penalty, and return their number."""
        present_terms = set(self.terms)
        terms = [term for term in dict.fromkeys(candidates) if term not in present_terms]
        return self._add_terms(terms, self._compute_entry_penalties(terms)) if terms else 0

    def prune_terms(self, fixed_count: int, *, refine_knots: bool) -> SearchResult:
        """Eliminate backward, so that a proxy leaves once the true predictor has entered.

        The result lists the terms after the first `fixed_count`, strongest first.
        """
        columns = self._evaluate_weighted_terms(self.terms)
        inverse = np.linalg.inv((self.basis @ columns.T).astype(float))
        covariance = inverse @ inverse.T
        coefficients = inverse @ (self.basis @ self.response)
        is_kept = np.ones(len(self.terms), bool)
        penalties = self._compute_entry_penalties(self.terms) * self.noise_variance
        while True:
            variances = np.maximum(covariance.diagonal(), EPSILON)
            rss_reduction = np.where(is_kept, coefficients**2 / variances, np.inf)
            rss_reduction[:fixed_count] = np.inf
            min_gain_index = int(np.argmin(rss_reduction / np.maximum(penalties, EPSILON)))
            if rss_reduction[min_gain_index] >= penalties[min_gain_index]:
                break
            pivot = covariance[min_gain_index] / covariance[min_gain_index, min_gain_index]
            coefficients = coefficients - pivot * coefficients[min_gain_index]
            covariance = covariance - np.outer(pivot, covariance[min_gain_index])
            is_kept[min_gain_index] = False
        order = [index for index in np.argsort(-rss_reduction) if is_kept[index] and index >= fixed_count]
        residual = self.response - coefficients.astype(np.float32) @ columns
        fit = SearchResult(
            terms=self.terms, residual=residual / np.maximum(self.root_weight, MIN_ROOT_WEIGHT)
        )
        if refine_knots:
            fit = refine_step_knots(
                self.features, fit, coefficients * is_kept, self.root_weight**2, self.noise_variance
            )
        return SearchResult(terms=[fit.terms[index] for index in order], residual=fit.residual)

    def _compute_entry_penalties(self, terms: list[Term]) -> np.ndarray:
        """Return about twice the log of the number of similar terms: the largest gain under the null."""
        kinds = self.features.feature_map.kinds.tolist()
        columns = self.features.feature_map.column_indices.tolist()
        active_columns = {columns[function.feature] for term in self.terms for function in term}
        new_column_penalty = compute_column_penalty(
            self.column_count, len(active_columns - self.forced_columns)
        )

        def compute_penalty(term: Term) -> float:
            penalty = 0.0
            for function in term:
                column = columns[function.feature]
                if kinds[function.feature] == LEVEL_INDICATOR:
                    penalty += INDICATOR_PENALTY
                elif column in active_columns or column < 0:
                    penalty += min(self.feature_penalty, MAX_ACTIVE_FEATURE_PENALTY)
                else:
                    penalty += new_column_penalty
                penalty += KNOT_PENALTY * (function.kind != LINEAR)
            return penalty

        return np.array([compute_penalty(term) for term in terms])

    def _evaluate_weighted_terms(self, terms: list[Term]) -> np.ndarray:
        columns = evaluate_terms(pack_terms(terms), self.features.values)
        columns *= self.root_weight
        return columns

    def _add_terms(self, terms: list[Term], penalties: np.ndarray) -> int:
        columns = self._evaluate_weighted_terms(terms)
        squared_norms = np.einsum("ij,ij->i", columns, columns).astype(float)
        projections = columns @ self.basis.T
        for start in range(0, self.row_count, CHUNK_ROWS):  # Chunks avoid a second copy of the candidates.
            rows = slice(start, start + CHUNK_ROWS)
            columns[:, rows] -= projections @ self.basis[:, rows]
        gram = (columns @ columns.T).astype(float)
        is_forced = penalties[0] == FORCED_ENTRY
        order = np.zeros(len(terms), np.intp)
        gains = np.zeros(len(terms))
        count = _select_pivots(
            gram.copy(),
            (columns @ self.residual).astype(float),
            RELATIVE_COLLINEARITY_TOLERANCE * squared_norms + ABSOLUTE_COLLINEARITY_TOLERANCE,
            penalties * self._compute_variance_inflation(columns, gram.diagonal()),
            float(self.residual @ self.residual),
            self.row_count - 2.0 * len(self.terms),
            self.noise_floor,
            len(terms) if is_forced else self.max_term_count - len(self.terms),
            order,
            gains,
        )
        if count:
            order = order[:count]
            whitening = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(order, order)]))
            new_basis = whitening.astype(np.float32) @ columns[order]
            self.basis = np.vstack([self.basis, new_basis])
            self.residual -= (new_basis @ self.residual) @ new_basis
            self.terms += [terms[index] for index in order]
            self.gains += gains[:count].tolist()
        return count

    def _compute_variance_inflation(self, columns: np.ndarray, squared_norms: np.ndarray) -> np.ndarray:
        """Discount a gain for clustering, and where the residual is large on the term's support."""
        squared_residual = np.square(self.residual)
        step = 1 + CHUNK_CELLS // self.row_count
        sandwich = np.hstack(
            [np.square(columns[k : k + step]) @ squared_residual for k in range(0, len(columns), step)]
        )
        heteroskedasticity = sandwich / (squared_norms * self.noise_variance + FLOAT32_EPSILON)
        design_effects = compute_design_effects(columns, self.residual, self.clusters)
        return np.maximum(heteroskedasticity, 1) * design_effects


@kernel
def _select_pivots(
    gram: np.ndarray,
    right_hand_side: np.ndarray,
    min_norms: np.ndarray,
    penalties: np.ndarray,
    squared_error: float,
    degrees_of_freedom: float,
    noise_floor: float,
    max_count: int,
    order: np.ndarray,
    gains: np.ndarray,
) -> int:
    """Fill `order` and `gains` while a candidate's gain exceeds its penalty; return the number selected.

    Each selected candidate is swept out of `gram` and `right_hand_side`. A negative penalty forces
    candidates in, in order. Otherwise selection stops once the gains are far below the first, since better
    candidates may then exist outside the shortlist.
    """
    size = len(right_hand_side)
    count = 0
    while count < max_count:
        noise_variance = max(squared_error / max(degrees_of_freedom - 2 * count, 1.0), noise_floor)
        best = -1
        max_net_gain = 0.0
        for j in range(size):
            if gram[j, j] > min_norms[j]:
                statistic = right_hand_side[j] ** 2 / gram[j, j] / noise_variance
                net_gain = statistic - penalties[j] if penalties[j] >= 0 else size - j
                if net_gain > max_net_gain:
                    best = j
                    max_net_gain = net_gain
        if best < 0:
            break
        gain = right_hand_side[best] ** 2 / gram[best, best]
        if count and penalties[best] >= 0 and gain < MIN_RELATIVE_GAIN * gains[0]:
            break
        order[count] = best
        gains[count] = gain
        count += 1
        squared_error -= gain
        for j in range(size):
            if j != best:
                multiplier = gram[j, best] / gram[best, best]
                right_hand_side[j] -= multiplier * right_hand_side[best]
                for k in range(size):
                    gram[j, k] -= multiplier * gram[best, k]
        gram[best, best] = 0.0
    return count
