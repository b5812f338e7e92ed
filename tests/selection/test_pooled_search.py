"""The scan for pairs and the omnibus test find the columns that no single term reveals."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from scipy.stats import norm

import fiddle_ate as fa
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.selection.column_pool import ColumnPool
from fiddle_ate.selection.pairs import scan_pairs
from fiddle_ate.selection.pooled_search import PooledSearch

ROW_COUNT = 1500
COLUMN_COUNT = 600
CONFOUNDER_COUNT = 6
SEEDS = range(3)
CONFOUNDERS = {
    "periodic": lambda x: np.cos(3 * x + np.arange(CONFOUNDER_COUNT)).sum(1),
    "pairs": lambda x: (np.sign(x[:, :3]) * x[:, 3:]).sum(1),
}


def build_matrix(x):
    return Matrix.from_source(InMemorySource(Block(x)))


def build_pool(x):
    return ColumnPool.from_matrix(build_matrix(x), np.empty((len(x), 0), np.float32), np.arange(x.shape[1]))


def standardize_values(values):
    return ((values - values.mean(0)) / values.std(0)).astype(np.float32)


def find_columns(x, residual, rng, *, factors=None, clusters=None):
    """Return all columns that the pooled search finds, with noise as the treatment's residual."""
    search = PooledSearch(
        matrix=build_matrix(x),
        factors=standardize_values(x[:, :0] if factors is None else factors),
        clusters=clusters,
        confounded_pair=(0, 1),
    )
    residuals = [standardize_values(values)[None] for values in (residual, rng.standard_normal(len(x)))]
    findings = search.test_columns(residuals, np.zeros(x.shape[1]), np.zeros(x.shape[1]), x.shape[1])
    return {*findings.paired_columns.tolist(), *findings.probable_columns.tolist()}


def test_pool_basis_is_orthonormal_and_ignores_skew():
    z = np.random.default_rng(0).standard_normal(4000)
    pool = build_pool(np.c_[z, np.exp(z), z > 1])
    for index, rank in enumerate([5, 5, 1]):
        functions = np.vstack([pool.evaluate_basis([index], function) for function in range(5)])
        assert functions @ functions.T / len(z) == approx(np.diag(np.arange(5) < rank) * 1.0, abs=1e-3)
    assert np.corrcoef(pool.values[1], z)[0, 1] > 0.99


def test_pair_scan_equals_exhaustive_search():
    rng = np.random.default_rng(1)
    pool = build_pool(rng.standard_normal((500, 300)))
    residual = standardize_values(rng.standard_normal(500))
    sums = np.einsum("ai,bi,i->ab", pool.values, pool.values, residual, optimize=True)
    square_sums = np.square(pool.values * residual) @ np.square(pool.values).T
    z = np.triu(np.abs(sums) / np.sqrt(square_sums), 1)
    scan = scan_pairs(pool, residual, 300, None)
    assert scan.z == approx(z[*scan.pairs], rel=1e-3)
    assert scan.z[0] == approx(z.max(), rel=1e-3)
    expected_count = 300 * 299 * norm.sf(3.3)
    assert np.count_nonzero(scan.z > 3.3) == approx(expected_count, rel=0.5)


@pytest.mark.parametrize("shape", CONFOUNDERS)
def test_features_include_intricate_confounders(shape):
    selected_counts = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((ROW_COUNT, COLUMN_COUNT))
        confounder = 0.7 * standardize_values(CONFOUNDERS[shape](x[:, :CONFOUNDER_COUNT]))
        treatment = rng.random(ROW_COUNT) < expit(confounder)
        fit = fa.estimate(np.exp(x), confounder + rng.standard_normal(ROW_COUNT), treatment, folds=3)
        features = fit.state.nuisances.features
        assert features.values.shape[1] == features.factor_count + len(features.columns) < 60
        selected_counts.append(np.count_nonzero(features.columns < CONFOUNDER_COUNT))
    assert np.mean(selected_counts) >= CONFOUNDER_COUNT - 1


@pytest.mark.parametrize("seed", SEEDS)
def test_columns_of_triple_product_are_found_through_magnitude(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((ROW_COUNT, COLUMN_COUNT))
    assert {0, 1, 2} <= find_columns(x, x[:, :3].prod(1) + rng.standard_normal(ROW_COUNT), rng)


@pytest.mark.parametrize("structure", ["independent", "clusters", "factors", "rare events"])
def test_irrelevant_columns_are_seldom_found(structure):
    counts = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((ROW_COUNT, COLUMN_COUNT))
        residual = rng.standard_normal(ROW_COUNT)
        options = {}
        if structure == "clusters":
            options["clusters"] = clusters = np.arange(ROW_COUNT) // 15
            x, residual = x[clusters], residual + residual[clusters]
        elif structure == "factors":
            options["factors"] = factors = rng.standard_normal((ROW_COUNT, 2))
            x, residual = x + factors @ rng.standard_normal((2, COLUMN_COUNT)), residual + factors.prod(1)
        elif structure == "rare events":
            x, residual = (x > 2.3) * 1.0, residual > 2
        counts.append(len(find_columns(x, residual, rng, **options)))
    assert np.mean(counts) < 0.02 * COLUMN_COUNT
