"""Selection finds the relevant columns, for any functional form, and few others."""

import numpy as np
import pytest
from pytest import approx

from fiddle_ate.datasets import factor_study
from fiddle_ate.factors.projection import fit_projection
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.selection.family import Gaussian
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.working_set import FULL_SEARCH, select_features


def run_selection(x, y, rows=None):
    """Return the selection state for y, and the columns in its terms."""
    row_count = len(y)
    matrix = Matrix.from_source(InMemorySource(Block(x)))
    target = Target(
        Gaussian(), y.astype(np.float32), np.ones(row_count, np.float32), np.zeros(row_count, np.intp)
    )
    projection = fit_projection(matrix, None, np.random.default_rng(0))
    working_set = select_features(
        matrix, projection, [target], [np.arange(row_count) if rows is None else rows], FULL_SEARCH
    )
    (state,) = working_set.states
    return state, set(working_set.get_selected_columns(state).tolist())


SIGNALS = {
    "line": (lambda x: 0.3 * x[:, 7], {7}),
    "square": (lambda x: 0.3 * x[:, 7] ** 2, {7}),
    "threshold": (lambda x: 1.0 * (np.abs(x[:, 7]) > 1), {7}),
    "interaction": (lambda x: x[:, 7] + 0.2 * x[:, 7] * x[:, 200], {7, 200}),
    "weak product": (lambda x: 0.2 * x[:, 7] * x[:, 200], {7, 200}),
    "triple product": (lambda x: x[:, 7] * x[:, 200] * (1 + x[:, 99]), {7, 99, 200}),
    "null": (lambda x: 0, set()),
}


@pytest.mark.parametrize("shape", SIGNALS)
def test_selection_finds_relevant_columns(shape):
    rng = np.random.default_rng(0)
    (signal, columns) = SIGNALS[shape]
    x = rng.standard_normal((3000, 300))
    selected_columns = run_selection(x, signal(x) + rng.standard_normal(3000))[1]
    assert columns <= selected_columns and len(selected_columns - columns) <= 2


def test_selection_finds_idiosyncratic_parts_of_published_design():
    study = factor_study(2000, 500)
    assert set(range(5)) <= run_selection(study.x, study.baseline + study.effect)[1]


def test_step_knot_separates_rows_exactly():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((3000, 5))
    above = x[:, 2] > 0.4321
    state, _ = run_selection(x, 3.0 * above + 0.1 * rng.standard_normal(3000))
    (knot,) = {function.knot for function in state.terms[0] if function.is_step}
    assert (((x[:, 2] - x[:, 2].mean()) / x[:, 2].std() > knot) == above).all()
    assert state.residual.std() == approx(0.1, rel=0.05)


def test_selection_ignores_held_out_rows():
    rng = np.random.default_rng(2)
    x = rng.standard_normal((2000, 300))
    y = rng.standard_normal(2000)
    y[1500:] += 5 * x[1500:, 3]
    assert 3 in run_selection(x, y)[1] and 3 not in run_selection(x, y, np.arange(1500))[1]


@pytest.mark.parametrize(("strength", "count"), [(0.0, 0), (0.08, 3)])
def test_projection_distinguishes_weak_factors_from_noise(strength, count):
    rng = np.random.default_rng(3)
    x = strength * rng.standard_normal((2000, 3)) @ rng.standard_normal((3, 600))
    matrix = Matrix.from_source(InMemorySource(Block(x + rng.standard_normal(x.shape))))
    assert fit_projection(matrix, None, rng).factor_count == count
