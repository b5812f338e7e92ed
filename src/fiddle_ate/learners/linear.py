"""Ridge regression, linear or logistic, on groups of terms with penalties chosen by marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiddle_ate.matrix.sampling import sample_indices
from fiddle_ate.runtime.workers import raise_if_cancelled
from fiddle_ate.selection.features import encode_levels
from fiddle_ate.selection.line_search import damp_newton_step
from fiddle_ate.selection.target import FLOAT32_EPSILON, Target
from fiddle_ate.selection.terms import (
    BASIS_KIND_NAMES,
    FEATURE_FIELD,
    KIND_FIELD,
    Term,
    evaluate_terms,
    pack_terms,
)

CHUNK_ROWS = 4096
MAX_NEWTON_STEPS = 12
NEWTON_TOLERANCE = 0.08  # a step of this size in log odds leaves an error of about its square
LEAST_SQUARES_PRIOR_UPDATES = 6
PRIOR_UPDATES_PER_NEWTON_STEP = 2
FREE_GROUP_PRECISION = 0.01
INITIAL_PRECISION = 30.0
HYPERPRIOR_WEIGHT = 0.02
MIN_SUPPORT_FRACTION = 0.1
JITTER = 1e-6
# How far a term may extrapolate, in multiples of its training range.
LINEAR_EXTRAPOLATION = 2
NONLINEAR_EXTRAPOLATION = 0.25
MAX_LOGISTIC_TERM_SIZE = 4.0  # in multiples of the term's root mean square on its support


@dataclass(frozen=True, kw_only=True, eq=False)
class TermModel:
    """A linear combination of clipped terms."""

    packed_terms: np.ndarray
    basis_kinds: tuple[str, ...]  # the name of each code in `packed_terms[:, :, KIND_FIELD]`
    coefficients: np.ndarray
    lower_bounds: np.ndarray  # (terms, 1)
    upper_bounds: np.ndarray
    level_count: int

    def predict(self, values: np.ndarray) -> np.ndarray:
        """Return the linear predictor, shape (rows, levels), from `values`, shape (features, rows)."""
        features = self.packed_terms[:, :, FEATURE_FIELD]
        has_level = ((features >= 0) & (features < self.level_count)).any(1)
        linear_predictor = np.empty((values.shape[1], self.level_count), np.float32)
        linear_predictor[:] = self._sum_terms(values, ~has_level)[:, None]
        if has_level.any():
            level_values = values.copy()
            for level in range(self.level_count):
                level_values[: self.level_count] = encode_levels(level, self.level_count)
                linear_predictor[:, level] += self._sum_terms(level_values, has_level)
        return linear_predictor

    def _sum_terms(self, values: np.ndarray, term_mask: np.ndarray) -> np.ndarray:
        terms = self.packed_terms[term_mask]
        kernel_codes = np.array([BASIS_KIND_NAMES.index(name) for name in self.basis_kinds])
        terms[:, :, KIND_FIELD] = kernel_codes[terms[:, :, KIND_FIELD].astype(np.intp)]
        columns = evaluate_terms(terms, values)
        np.clip(columns, self.lower_bounds[term_mask], self.upper_bounds[term_mask], out=columns)
        return self.coefficients[term_mask] @ columns


class TermFit(NamedTuple):
    model: TermModel
    linear_predictor: np.ndarray  # (m,): on the training rows, at their observed levels


def fit_term_model(
    values: np.ndarray,
    target: Target,
    groups: list[list[Term]],
    inverse_design_effect: float,
    initial_predictor: np.ndarray | None = None,
    *,
    forced_terms: Sequence[Term] = (),
) -> TermFit:
    """Fit a Gaussian or binomial `target` on `values`, shape (features, m).

    The first of `groups` is nearly unpenalized; each other group shares a Gaussian prior. The prior
    variances maximize the marginal likelihood, by MacKay's (1992) fixed point. Newton's method starts from
    `initial_predictor`, shape (m,). The k `forced_terms` form a further group, whose prior variance is at
    least 1 / k: together they may explain the whole response, so the prior only keeps the fit finite.
    Steps are halved where they overshoot.
    """
    groups = [*groups, list(forced_terms)]
    term_groups: dict[Term, int] = {}
    for group_index, terms in enumerate(groups):
        term_groups |= {term: group_index for term in terms if term not in term_groups}
    term_groups |= dict.fromkeys(forced_terms, len(groups) - 1)
    packed_terms = pack_terms(list(term_groups))
    term_group = np.array(list(term_groups.values()))
    columns = evaluate_terms(packed_terms, values)
    lower_bounds, upper_bounds = _compute_term_bounds(packed_terms, columns, target)
    np.clip(columns, lower_bounds, upper_bounds, out=columns)
    scales = _compute_term_scales(columns, target)

    family = target.family
    is_linear = not family.predicts_probability
    weight = target.weight * np.float32(inverse_design_effect)
    weight_sum = float(weight.sum())
    precision = np.r_[FREE_GROUP_PRECISION, np.full(len(groups) - 1, INITIAL_PRECISION)]
    noise_variance = 1.0
    predictor = initial_predictor
    if predictor is None:
        predictor = target.fit_intercept()[target.levels].astype(np.float32)

    def compute_loss(linear_predictor: np.ndarray) -> float:
        return float(family.compute_loss(target.response, linear_predictor[:, None].astype(float)) @ weight)

    def predict_rows(coefficients: np.ndarray) -> np.ndarray:
        return (coefficients / scales).astype(np.float32) @ columns

    for iteration in range(MAX_NEWTON_STEPS):
        raise_if_cancelled()
        mean = family.invert_link(predictor)
        curvature = weight * family.compute_variance(mean)
        gram = _compute_gram(columns, np.sqrt(curvature)) / np.outer(scales, scales)
        working_response = (
            target.response
            if is_linear
            else predictor + weight * (target.response - mean) / np.maximum(curvature, FLOAT32_EPSILON)
        )
        right_hand_side = columns @ (curvature * working_response) / scales
        for _ in range(LEAST_SQUARES_PRIOR_UPDATES if is_linear else PRIOR_UPDATES_PER_NEWTON_STEP):
            precision[-1] = min(precision[-1], len(forced_terms))
            penalty = noise_variance * precision[term_group]
            prior_precision = np.diag(penalty + JITTER * gram.diagonal())
            covariance = np.linalg.inv(gram + prior_precision)
            solution = covariance @ right_hand_side
            parameter_counts = np.bincount(term_group, 1 - penalty * covariance.diagonal(), len(groups))
            square_sums = np.bincount(term_group, solution**2, len(groups))
            prior_square_sum = HYPERPRIOR_WEIGHT * noise_variance / weight_sum
            precision[1:] = ((parameter_counts + HYPERPRIOR_WEIGHT) / (square_sums + prior_square_sum))[1:]
            if is_linear:
                explained_sum = solution @ (2 * right_hand_side - gram @ solution)
                squared_error = weight @ np.square(target.response, dtype=float) - explained_sum
                noise_variance = max(squared_error / max(weight_sum - parameter_counts.sum(), 1), JITTER)
        if is_linear:
            coefficients, predictor = solution, predict_rows(solution)
            break
        if not iteration:  # The initial predictor has no coefficients, so it is projected on the terms.
            coefficients = covariance @ (columns @ (curvature * predictor) / scales)
            predictor = predict_rows(coefficients)
        step = solution - coefficients
        change = predict_rows(step)
        length = damp_newton_step(
            compute_loss, predictor, change, deviation=coefficients, step=step, precision=prior_precision
        )
        coefficients, predictor = coefficients + length * step, predictor + length * change
        if iteration and curvature @ np.square(change) < NEWTON_TOLERANCE**2 * curvature.sum():
            break
    model = TermModel(
        packed_terms=packed_terms,
        basis_kinds=BASIS_KIND_NAMES,
        coefficients=(coefficients / scales).astype(np.float32),
        lower_bounds=lower_bounds,
        upper_bounds=upper_bounds,
        level_count=target.level_count,
    )
    return TermFit(model, predictor)


def _compute_term_scales(columns: np.ndarray, target: Target) -> np.ndarray:
    """Return each term's root mean square on its support, the unit in which the prior is stated."""
    support_fractions = np.ones(1)
    if target.level_count > 1:
        subsample = columns.take(sample_indices(columns.shape[1], CHUNK_ROWS), axis=1)
        support_fractions = np.count_nonzero(subsample, axis=1) / subsample.shape[1]
    mean_squares = np.einsum("ij,ij->i", columns, columns) / columns.shape[1]
    return np.sqrt(mean_squares / np.maximum(support_fractions, MIN_SUPPORT_FRACTION)) + JITTER


def _compute_term_bounds(packed_terms: np.ndarray, columns: np.ndarray, target: Target) -> np.ndarray:
    """Return the lower and upper bounds, shape (2, terms, 1).

    Log odds are bounded more tightly: one mistyped value would get a probability of 0, which is
    an unbounded inverse weight.
    """
    minimum = columns.min(1, keepdims=True)
    maximum = columns.max(1, keepdims=True)
    covariate_counts = (packed_terms[:, :, FEATURE_FIELD] >= target.level_count).sum(1)
    is_linear = covariate_counts + packed_terms[:, :, KIND_FIELD].sum(1) <= 1
    margin = np.where(is_linear[:, None], LINEAR_EXTRAPOLATION, NONLINEAR_EXTRAPOLATION) * (maximum - minimum)
    bounds = np.array([minimum - margin, maximum + margin], np.float32)
    if target.family.predicts_probability:
        support_sizes = np.maximum(np.count_nonzero(columns, axis=1), 1)
        mean_squares = np.einsum("ij,ij->i", columns, columns) / support_sizes
        limit = MAX_LOGISTIC_TERM_SIZE * np.sqrt(mean_squares[:, None], dtype=np.float32)
        np.clip(bounds, -limit, limit, out=bounds)
    return bounds


def _compute_gram(columns: np.ndarray, root_weight: np.ndarray) -> np.ndarray:
    gram = np.zeros((len(columns), len(columns)))
    for start in range(0, len(root_weight), CHUNK_ROWS):
        chunk = columns[:, start : start + CHUNK_ROWS] * root_weight[start : start + CHUNK_ROWS]
        gram += chunk @ chunk.T
    return gram
