"""Scale the prior of a regression network's hidden layers to the nonlinear part of its response.

The prior is stated for a response of unit variance, but the skip connection fits the linear part. Where
little else remains, that prior is so wide that the hidden layers fit the noise.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fiddle_ate.learners.fastnn.network import NetworkConfig
from fiddle_ate.learners.fastnn.standalone import find_input_features, fit_on_working_set
from fiddle_ate.selection.features import take_submatrix
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.terms import LINEAR, Term, build_linear_terms, evaluate_terms, pack_terms
from fiddle_ate.selection.working_set import WorkingSet

REFERENCE_NONLINEAR_VARIANCE = 0.08  # of the standardized response, at which the precision is 1
REFERENCE_RESIDUAL_VARIANCE = 0.35  # likewise, of the linear model
MIN_HIDDEN_PRECISION = 1.4  # a smaller increase does not justify a pilot network
MAX_HIDDEN_PRECISION = 8.0
# The search admits some null terms. This is about the largest squared z-score among 10,000 of them.
MIN_SQUARED_Z = 18.0
VALIDATION_FRACTION = 0.2
MIN_VALIDATION_ROWS = 10
PILOT_STEP_FRACTION = 0.5
PILOT_ERROR_RATIO = 0.95  # to the terms' error; a higher ratio is within the noise of the comparison
RELATIVE_COLLINEARITY_TOLERANCE = 1e-6
MIN_VARIANCE = 1e-12
CHUNK_ROWS = 4096


class TermSelection(NamedTuple):
    term_indices: list[int]  # the linear terms that are not collinear, then the significant nonlinear ones
    residual_variance: float  # of the linear terms alone
    nonlinear_variance: float  # the part of it that the nonlinear terms explain


def choose_hidden_precision(
    working_set: WorkingSet, target: Target, config: NetworkConfig, rng: np.random.Generator
) -> float:
    """Return the factor, at least 1, by which the hidden layers' prior precision exceeds `config.ridge`.

    The factor is large if a linear model leaves little variance, and the selected nonlinear terms explain
    little. Those terms miss a smooth function of many columns, so it is 1 if a pilot network predicts
    held-out rows better than they do.
    `working_set` must have been selected for the Gaussian `target` alone.
    """
    (state,) = working_set.states
    validation_count = int(VALIDATION_FRACTION * len(state.rows))
    if validation_count < MIN_VALIDATION_ROWS or not config.hidden:
        return 1.0
    values = working_set.features.values
    inputs = find_input_features(working_set, [state])
    linear_terms = [(), *build_linear_terms(inputs)]
    terms = linear_terms + [term for term in state.terms if len(term) > 1 or term[0].kind != LINEAR]
    gram = compute_gram(values, target, terms, state.rows)
    selection = select_significant_terms(gram, len(linear_terms), len(state.rows))
    precision = min(
        REFERENCE_NONLINEAR_VARIANCE / max(selection.nonlinear_variance, MIN_VARIANCE),
        REFERENCE_RESIDUAL_VARIANCE / max(selection.residual_variance, MIN_VARIANCE),
        MAX_HIDDEN_PRECISION,
    )
    if precision < MIN_HIDDEN_PRECISION:
        return 1.0

    is_training = rng.permutation(len(state.rows)) >= validation_count
    validation_rows = state.rows[~is_training]
    pilot_state = replace(state, rows=state.rows[is_training], residual=state.residual[is_training])
    pilot_config = replace(config, step_count=max(1, int(PILOT_STEP_FRACTION * config.step_count)))
    pilot = fit_on_working_set(replace(working_set, states=[pilot_state]), 0, target, pilot_config, rng)
    predictions = pilot.model.predict(take_submatrix(values, inputs, validation_rows))[:, 0]
    pilot_error = target.weight[validation_rows] @ np.square(predictions - target.response[validation_rows])
    validation_gram = compute_gram(values, target, terms, validation_rows)
    term_error = compute_validation_error(gram - validation_gram, validation_gram, selection.term_indices)
    return 1.0 if pilot_error < PILOT_ERROR_RATIO * term_error else precision


def compute_gram(values: np.ndarray, target: Target, terms: list[Term], rows: np.ndarray) -> np.ndarray:
    """Return the weighted Gram matrix on `rows` of `terms` and, at the last index, the response."""
    packed_terms = pack_terms(terms)
    gram = np.zeros((len(terms) + 1, len(terms) + 1))
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk_rows = rows[start : start + CHUNK_ROWS]
        term_values = evaluate_terms(packed_terms, values[:, chunk_rows])
        chunk = np.vstack([term_values, target.response[chunk_rows]], dtype=float)
        chunk *= np.sqrt(target.weight[chunk_rows])
        gram += chunk @ chunk.T
    return gram


def select_significant_terms(gram: np.ndarray, linear_count: int, row_count: int) -> TermSelection:
    """Force in the first `linear_count` terms of `gram`, and select forward among the others."""
    gram = gram.copy()
    min_squared_norms = RELATIVE_COLLINEARITY_TOLERANCE * gram.diagonal()[:-1]
    term_indices: list[int] = []

    def add_term(index: int) -> None:
        gram[:] -= np.outer(gram[index], gram[index] / gram[index, index])
        term_indices.append(index)

    def compute_residual_variance(gain: float = 0.0) -> float:
        return max(float(gram[-1, -1]) - gain, 0) / max(row_count - len(term_indices), 1)

    for index in range(linear_count):
        if gram[index, index] > min_squared_norms[index]:
            add_term(index)
    linear_residual_variance = compute_residual_variance()
    while True:
        squared_norms = gram.diagonal()[:-1]
        gains = gram[-1, :-1] ** 2 / np.where(squared_norms > min_squared_norms, squared_norms, np.inf)
        index = int(gains.argmax())
        if gains[index] <= MIN_SQUARED_Z * compute_residual_variance(gains[index]):
            nonlinear_variance = linear_residual_variance - compute_residual_variance()
            return TermSelection(term_indices, linear_residual_variance, nonlinear_variance)
        add_term(index)


def compute_validation_error(
    training_gram: np.ndarray, validation_gram: np.ndarray, term_indices: list[int]
) -> float:
    """Return the weighted sum of squared validation errors of least squares on `term_indices`."""
    coefficients = np.zeros(len(training_gram))
    coefficients[term_indices] = np.linalg.lstsq(
        training_gram[np.ix_(term_indices, term_indices)], training_gram[term_indices, -1]
    )[0]
    coefficients[-1] = -1
    return float(coefficients @ validation_gram @ coefficients)
