"""Studies with a known effect, each of which violates a different modeling assumption.

A design maps a seed to a study, and its docstring is its description on the benchmark page.

Designs on real matrices resample treatment and outcome for fixed rows, so their true effect is the sample
mean. Their effects are constant, so it is also the population mean.
"""

from functools import cache

import numpy as np
import polars as pl
from scipy import sparse
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import zscore
from sklearn.utils.extmath import randomized_svd

from benchmarks.common import get_data_path
from fiddle_ate.datasets import SimulatedStudy


def sample_study(rng, x, propensity, baseline, effect=1.0, *, noise=1.0, truth=None):
    """Sample a study. `noise` is a standard deviation, an array of errors, or None for a binary outcome."""
    n = len(baseline)
    treatment = rng.binomial(1, propensity)
    effect = np.broadcast_to(effect, n)
    mean = baseline + treatment * effect
    if noise is None:
        outcome = rng.binomial(1, mean)
    else:
        outcome = mean + (noise * rng.standard_normal(n) if np.isscalar(noise) else noise)
    truth = float(effect.mean() if truth is None else truth)
    return SimulatedStudy(x, treatment, outcome.astype(float), propensity, baseline, effect, truth)


def compute_propensity(log_odds):
    """Map log odds to a propensity score in [0.05, 0.95]."""
    return 0.05 + 0.9 * expit(log_odds)


def compute_components(x, component_count):
    """Return the standardized nonconstant columns of `x`, and their leading principal components."""
    z = zscore(x[:, x.std(0) > 0]).astype(np.float32)
    components, _, _ = randomized_svd(z, component_count, random_state=0)
    return z, zscore(components)


@cache
def _load_genes():
    return compute_components(
        np.log1p(np.load(get_data_path("pbmc_3774x2000.npz"))["counts"].astype(float)), 6
    )


def simulate_gene_expression(seed):
    """Gene expression, 3,774 x 2,000: factors plus a weak signal in every gene."""
    rng = np.random.default_rng(seed)
    x, factors = _load_genes()
    dense_signal = zscore(x @ rng.standard_normal(x.shape[1]))
    baseline = factors[:, 0] + np.tanh(factors[:, 1]) + 0.5 * factors[:, 2] + 0.7 * dense_signal
    return sample_study(
        rng, x, compute_propensity(0.6 * factors[:, 0] + 0.4 * factors[:, 1] + 0.4 * dense_signal), baseline
    )


@cache
def _load_genotypes():
    x = np.load(get_data_path("mice_snps.npz"))["x"]
    _, components = compute_components(x.astype(np.float32), 3)
    return x, components


def simulate_genotypes(seed):
    """Genotypes of related mice, 1,814 x 10,346: family structure and ten loci, two of them dominant."""
    rng = np.random.default_rng(seed)
    x, factors = _load_genotypes()
    loci = x[:, rng.choice(x.shape[1], 10, replace=False)].astype(float)
    loci[:, :2] = loci[:, :2] > 0
    score = zscore(loci @ rng.uniform(0.5, 1, 10))
    return sample_study(
        rng,
        x,
        compute_propensity(0.6 * score + 0.4 * factors[:, 0]),
        score + 0.5 * factors[:, 0] + 0.5 * factors[:, 1],
    )


@cache
def _load_word_counts():
    return np.load(get_data_path("basehock_words.npz"))["x"].astype(np.float32)


def simulate_word_counts(seed):
    """Sparse word counts, 1,993 x 4,862: the presence of six common words, and the document's length."""
    rng = np.random.default_rng(seed)
    x = _load_word_counts()
    frequent_words = np.argsort(-(x > 0).sum(0))[10:150]
    score = zscore((x[:, rng.choice(frequent_words, 6, replace=False)] > 0).sum(1)) + 0.4 * zscore(
        np.log1p(x.sum(1))
    )
    return sample_study(rng, sparse.csr_array(x), compute_propensity(0.6 * score), score)


@cache
def _load_macro_series():
    levels = pl.read_csv(get_data_path("fred_md.csv"), infer_schema_length=None).drop("month").to_numpy()
    changes = np.diff(levels[:, ~np.isnan(levels).any(0)], axis=0)
    return compute_components(changes, 3)


def simulate_macro_series(seed):
    """Monthly changes of macro series, 776 x 99, with very heavy tails: bounded functions of factors."""
    rng = np.random.default_rng(seed)
    x, factors = _load_macro_series()
    selected_columns = x[:, rng.choice(x.shape[1], 2, replace=False)]
    score = np.tanh(2 * factors[:, 0]) + np.tanh(factors[:, 1]) + np.tanh(selected_columns).sum(1)
    return sample_study(rng, x, compute_propensity(0.7 * score), score + (selected_columns[:, 0] > 0))


def simulate_local_factors(seed, n=3000, block_count=50, block_size=20):
    """Fifty blocks of twenty columns, each with its own factor; four act through curves and a product."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, block_count))
    x = np.repeat(factors, block_size, axis=1) + rng.standard_normal((n, block_count * block_size))
    block_means = x.reshape(n, block_count, block_size).mean(2)
    score = (
        np.sin(1.5 * block_means[:, 0])
        + 0.5 * block_means[:, 1] * block_means[:, 2]
        + np.abs(block_means[:, 3])
        - 0.8
    )
    return sample_study(
        rng,
        x,
        compute_propensity(score),
        1.5 * score + block_means[:, 4:12].sum(1) / 3,
        1 + block_means[:, 0],
        truth=1,
    )


def simulate_weak_factors(seed, n=2000, p=600):
    """Three factors that carry 2% of each column's variance."""
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((3, p))
    x = 0.08 * rng.standard_normal((n, 3)) @ loadings + rng.standard_normal((n, p))
    factors = zscore(x @ loadings.T)
    return sample_study(
        rng,
        x,
        compute_propensity(0.5 * factors[:, 0] + 0.5 * factors[:, 1]),
        factors[:, 0] + factors[:, 1] + 0.5 * factors[:, 2] ** 2,
    )


def simulate_polygenic(seed, n=2000, p=4000):
    """More weak confounders than rows, so that no model can recover their index."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p), np.float32)
    index = zscore(x @ rng.standard_normal(p))
    return sample_study(rng, x, compute_propensity(0.8 * index), 1.5 * index)


def _simulate_mixed_columns(rng, n):
    columns = {
        "age": rng.integers(18, 90, n),
        "income": rng.lognormal(10, 1, n),
        "visits": rng.poisson(2, n),
        "smoker": rng.random(n) < 0.3,
        "region": rng.choice(list("ABCDEFGH"), n),
        "marker": rng.standard_t(3, n),
    }
    return columns | {f"other{j}": rng.standard_normal(n) for j in range(14)}


def simulate_step_functions(seed, n=3000):
    """A mixed table whose confounding is all thresholds and their intersections."""
    rng = np.random.default_rng(seed)
    columns = _simulate_mixed_columns(rng, n)
    score = (
        1.0 * (columns["age"] > 65)
        + 1.5 * (columns["income"] < 12_000) * (columns["visits"] > 1)
        - (columns["marker"] > 0.5)
    )
    score += np.isin(columns["region"], ["B", "F"]) * (1.0 + columns["smoker"])
    return sample_study(rng, pl.DataFrame(columns), compute_propensity(score - 0.7), 2 * score, noise=0.7)


def simulate_informative_missingness(seed, n=3000):
    """A test is ordered for the sick, so that its absence is itself a confounder."""
    rng = np.random.default_rng(seed)
    columns = _simulate_mixed_columns(rng, n)
    is_ordered = rng.random(n) < expit((columns["age"] - 55) / 15)
    score = np.where(is_ordered, 0.8 + columns["other0"] * (1 + columns["smoker"]) / 1.5, -0.8)
    columns["other0"] = np.where(is_ordered, columns["other0"], np.nan)
    return sample_study(
        rng, pl.DataFrame(columns), compute_propensity(0.8 * score), 1.5 * score + columns["age"] / 30
    )


def simulate_skewed_outcome(seed, n=3000):
    """Costs: a log-linear mean in heavy-tailed covariates, with gamma noise that grows with it."""
    rng = np.random.default_rng(seed)
    columns = _simulate_mixed_columns(rng, n)
    score = (
        0.5 * (np.log(columns["income"]) - 10)
        + 0.3 * columns["visits"]
        - 0.6
        + 0.4 * np.tanh(columns["marker"])
    )
    baseline = np.exp(score)
    return sample_study(
        rng,
        pl.DataFrame(columns),
        compute_propensity(score),
        baseline,
        noise=baseline * (rng.gamma(1, 1, n) - 1),
    )


def simulate_heavy_tails(seed, n=2000, p=200):
    """Student's t with three degrees of freedom, in the covariates and in the noise."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (n, p))
    score = x[:, :4].sum(1) / 3
    return sample_study(
        rng, x, compute_propensity(0.8 * score), 1.5 * score + np.abs(x[:, 0]), noise=rng.standard_t(3, n)
    )


def simulate_rare_treatment(seed, n=10_000, p=50):
    """Two rows in a hundred are treated."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    score = np.tanh(x[:, 0]) + 0.5 * np.sin(x[:, 1]) + 0.4 * (x[:, 2] > 0)
    return sample_study(rng, x, expit(score - 4.3), 2 * score + x[:, 3])


def simulate_instruments(seed, n=2000, p=200):
    """Five columns drive the treatment alone, and mask two weak confounders."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    log_odds = 0.5 * x[:, :5].sum(1) + 0.15 * x[:, 5] + 0.6 * x[:, 6]
    return sample_study(rng, x, expit(log_odds), 1.5 * x[:, 5] + 0.12 * x[:, 6] + x[:, 7])


def simulate_kang_schafer(seed, n=1000):
    """Kang and Schafer (2007): a nearly noise-free linear outcome, seen through distorted covariates."""
    rng = np.random.default_rng(seed)
    a, b, c, d = z = rng.standard_normal((4, n))
    x = np.c_[np.exp(a / 2), b / (1 + np.exp(a)) + 10, (a * c / 25 + 0.6) ** 3, (b + d + 20) ** 2]
    return sample_study(rng, x, expit([-1, 0.5, -0.25, -0.1] @ z), 210 + [27.4, 13.7, 13.7, 13.7] @ z, 10.0)


def simulate_binary_outcome(seed, n=4000, p=300):
    """A binary outcome, confounded by a product of two columns that do nothing alone."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    score = x[:, 0] * x[:, 1] + 0.5 * x[:, 2]
    return sample_study(
        rng, x, compute_propensity(score), 0.05 + 0.75 * expit(1.3 * score - 0.5), 0.1, noise=None
    )


def simulate_small_sample(seed, n=200, p=20):
    """Two hundred rows, with dummies and a curve."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    x[:, 10:] = x[:, 10:] > 0.5
    score = x[:, 0] + 0.5 * x[:, 1] + x[:, 10] - 0.3
    return sample_study(
        rng, x, compute_propensity(0.7 * score), score + 0.5 * x[:, 0] ** 2, 1 + 0.5 * x[:, 1], truth=1
    )


def simulate_moderate_sparsity(seed, n=1000, p=3000):
    """Fifty equal confounders among 3,000 correlated columns, which hide each other from selection."""
    rng = np.random.default_rng(seed)
    x = lfilter([0.87], [1, -0.5], rng.standard_normal((n, p)))
    score = zscore(x[:, rng.choice(p, 50, replace=False)] @ rng.choice([-1, 1], 50))
    return sample_study(rng, x, compute_propensity(score), 2 * score)


def simulate_seasons(seed, n=3000, p=20):
    """A date that acts through ten years of seasons."""
    rng = np.random.default_rng(seed)
    x = np.c_[rng.integers(3650, size=n), rng.standard_normal((n, p - 1))]
    season = 1.4 * np.sin(2 * np.pi * x[:, 0] / 365)
    return sample_study(rng, x, compute_propensity(0.8 * season + 0.4 * x[:, 1]), season + x[:, 1])


def simulate_spatial_surface(seed, n=3000, p=15):
    """Longitude and latitude, which act through 25 local maxima and minima."""
    rng = np.random.default_rng(seed)
    x = rng.random((n, p))
    squared_distances = np.square(x[:, None, :2] - rng.random((25, 2))).sum(2)
    surface = zscore(np.exp(-80 * squared_distances) @ rng.standard_normal(25))
    return sample_study(rng, x, compute_propensity(0.8 * surface + x[:, 2] - 0.5), surface + 3 * x[:, 2])


def simulate_hospital_codes(seed, n=4000, p=10):
    """The codes of 150 hospitals, which are not declared categorical."""
    rng = np.random.default_rng(seed)
    hospital = rng.integers(150, size=n)
    x = rng.standard_normal((n, p - 1))
    hospital_effects = rng.standard_normal(150)[hospital]
    return sample_study(
        rng,
        np.c_[hospital, x],
        compute_propensity(0.8 * hospital_effects + 0.4 * x[:, 0]),
        hospital_effects + x[:, 0],
    )


def simulate_additive_sinusoids(seed, n=3000, p=40):
    """Thirty columns that each act through a weak wave of their own."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    score = zscore(np.sin(x[:, :30] * rng.uniform(1, 3, 30) + rng.uniform(0, 2 * np.pi, 30)).sum(1))
    return sample_study(rng, x, compute_propensity(0.8 * score), score)


def simulate_pairwise_interactions(seed, n=3000, p=20):
    """All 190 products of two columns act, each weakly."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    score = zscore((x @ np.triu(rng.standard_normal((p, p)), 1) * x).sum(1))
    return sample_study(rng, x, compute_propensity(0.8 * score), score)


def simulate_out_of_range(seed, n=3000, p=40):
    """The number of 25 laboratory values that lie out of range, which is not itself a column."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    count = zscore((np.abs(x[:, :25]) > 1.5).sum(1))
    return sample_study(rng, x, compute_propensity(0.8 * count), count)


def simulate_max_score(seed, n=2000, p=40):
    """The largest of 15 scores, which is not itself a column."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    max_score = zscore(x[:, :15].max(1))
    return sample_study(rng, x, compute_propensity(0.8 * max_score), max_score)


DESIGNS = {
    "genes": simulate_gene_expression,
    "genotypes": simulate_genotypes,
    "words": simulate_word_counts,
    "macro": simulate_macro_series,
    "local-factors": simulate_local_factors,
    "weak-factors": simulate_weak_factors,
    "polygenic": simulate_polygenic,
    "steps": simulate_step_functions,
    "informative-missingness": simulate_informative_missingness,
    "skewed": simulate_skewed_outcome,
    "heavy-tails": simulate_heavy_tails,
    "rare": simulate_rare_treatment,
    "instruments": simulate_instruments,
    "distorted": simulate_kang_schafer,
    "binary": simulate_binary_outcome,
    "tiny": simulate_small_sample,
    "moderate": simulate_moderate_sparsity,
    "seasons": simulate_seasons,
    "places": simulate_spatial_surface,
    "codes": simulate_hospital_codes,
    "curves": simulate_additive_sinusoids,
    "products": simulate_pairwise_interactions,
    "out-of-range": simulate_out_of_range,
    "worst-of": simulate_max_score,
}
