"""Random observational studies with a known effect and an oracle estimate. Independent of `fiddle_ate`."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit, logit, logsumexp, ndtr, ndtri, softmax

VARIANTS = ("plain", "binary outcome", "three arms", "ATT", "clusters", "weights", "groups")
STRUCTURES = ("independent", "blocks", "factors", "heavy tails", "counts", "indicators")
REFERENCE_ROW_COUNT = 100_000  # additional rows, over which the population effect is averaged
MIN_PROPENSITY = 0.04
LOGISTIC_STD = np.pi / 3**0.5


class RandomStudy(NamedTuple):
    """`truth` and the oracle's fields have one entry per arm after arm 0, or one per group."""

    description: str
    x: np.ndarray
    treatment: np.ndarray
    outcome: np.ndarray
    propensities: np.ndarray  # (n_rows, n_arms)
    cluster: np.ndarray | None
    weights: np.ndarray | None
    group_column: int | None  # the index in `x` of the binary covariate that defines the groups
    truth: np.ndarray
    oracle: np.ndarray
    oracle_std_error: np.ndarray


def _standardize_columns(values):
    return (values - values.mean(0)) / values.std(0)


def _draw_coefficients(rng, count):
    return rng.choice([-1, 1], count) * rng.uniform(0.5, 1.5, count)


def _dichotomize_column(rng, column):
    """Split at a random quantile. Both sides are nonempty, even if `column` has ties."""
    cutoff = np.quantile(column, rng.uniform(0.25, 0.75))
    return column > cutoff if cutoff < column.max() else column == cutoff


def _shift_to_positive(z):
    """Map standardized columns to positive measurements with a coefficient of variation near 0.3."""
    return np.maximum(z + 3, 0.5)


# Each family maps standardized columns `z` (n_rows, at least 3) to one value per row.


def _draw_linear(rng, z):
    return z @ _draw_coefficients(rng, z.shape[1])


def _draw_ratios(rng, z):
    positive = _shift_to_positive(z)
    return _draw_linear(rng, positive[:, :-1:2] / positive[:, 1::2])


def _draw_differences(rng, z):
    return np.abs(z[:, :-1:2] - z[:, 1::2]).sum(1)


def _draw_point_score(rng, z):
    return sum(rng.integers(1, 4) * _dichotomize_column(rng, column) for column in z.T)


def _draw_order_statistic(rng, z):
    ordered = np.sort(z, axis=1)
    statistics = (np.median(ordered, axis=1), ordered[:, -2], ordered[:, -1] - ordered[:, 0])
    return statistics[rng.integers(len(statistics))]


def _draw_tree(rng, z, depth=3):
    if depth == 0:
        return rng.normal()
    is_right = _dichotomize_column(rng, z[:, rng.integers(z.shape[1])])
    return np.where(is_right, _draw_tree(rng, z, depth - 1), _draw_tree(rng, z, depth - 1))


def _draw_radial_bumps(rng, z):
    centers = rng.normal(0, 0.7, (rng.integers(1, 4), z.shape[1]))
    return _draw_linear(rng, np.column_stack([np.exp(-np.square(z - center).mean(1)) for center in centers]))


def _draw_dose_response(rng, z):
    """Sum Hill curves with random half-maximal doses and exponents."""
    activation = (_shift_to_positive(z) / rng.uniform(2, 4, z.shape[1])) ** rng.uniform(2, 6, z.shape[1])
    return _draw_linear(rng, activation / (1 + activation))


def _draw_log_sum_exp(rng, z):
    return logsumexp(rng.uniform(1, 3) * z, axis=1)


def _draw_entropy(rng, z):
    return entr(softmax(rng.uniform(0.5, 1.5) * z, axis=1)).sum(1)


def _draw_gated_mixture(rng, z):
    gate = expit(rng.uniform(2, 5) * z[:, 0])
    return gate * _draw_linear(rng, z[:, 1:]) + (1 - gate) * _draw_linear(rng, z[:, 1:])


FAMILIES = frozendict(
    {
        "linear": _draw_linear,
        "ratios": _draw_ratios,
        "differences": _draw_differences,
        "point score": _draw_point_score,
        "order statistic": _draw_order_statistic,
        "tree": _draw_tree,
        "radial bumps": _draw_radial_bumps,
        "dose-response": _draw_dose_response,
        "log-sum-exp": _draw_log_sum_exp,
        "entropy": _draw_entropy,
        "gated mixture": _draw_gated_mixture,
    }
)


def _draw_family(rng, z):
    """Return a family's name and its standardized values, winsorized at 5 standard deviations."""
    while True:
        name = rng.choice(list(FAMILIES))
        values = FAMILIES[name](rng, z)
        if values.std() > 1e-6:  # an order statistic of discrete columns can be constant
            return name, _standardize_columns(np.clip(_standardize_columns(values), -5, 5))


def _draw_function(rng, z):
    """Return the name and standardized values of one family or, from 6 columns, possibly a composition."""
    if z.shape[1] < 6 or rng.random() < 0.5:
        return _draw_family(rng, z)
    (first_name, first), (second_name, second) = (_draw_family(rng, half) for half in np.array_split(z, 2, 1))
    compositions = {
        "sum": first + second,
        "maximum": np.maximum(first, second),
        "gating": expit(2 * first) * (second + 1),
    }
    operation = rng.choice(list(compositions))
    return f"{operation} of {first_name} and {second_name}", _standardize_columns(compositions[operation])


def _build_covariate_sampler(rng, structure, column_count):
    """Return `sample_covariates(row_count, columns)`, which draws i.i.d. rows from a Gaussian copula."""
    if structure == "blocks":
        block_count = max(2, column_count // rng.integers(4, 21))
        loadings = np.eye(block_count)[rng.integers(block_count, size=column_count)]
    else:
        loadings = rng.normal(size=(column_count, rng.integers(2, 9)))
        loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    communality_range = {"independent": (0, 0), "blocks": (0.4, 0.85), "factors": (0.3, 0.8)}
    communalities = rng.uniform(*communality_range.get(structure, (0, 0.5)), column_count)
    loadings *= communalities[:, None] ** 0.5
    shapes = rng.random(column_count)  # sets each column's tail weight, mean count or prevalence

    def sample_covariates(row_count, columns):
        active_loadings = loadings[columns][:, loadings[columns].any(0)]
        z = rng.standard_normal((row_count, active_loadings.shape[1])) @ active_loadings.T
        z += rng.standard_normal(z.shape) * (1 - communalities[columns]) ** 0.5
        shape = shapes[columns]
        match structure:
            case "heavy tails":  # Tukey's h distribution, with a tail index from 4 to 10
                return z * np.exp((0.1 + 0.15 * shape) * z**2 / 2)
            case "counts":
                return rng.poisson(np.exp(2.5 * shape - 0.5 + 0.7 * z)).astype(float)
            case "indicators":
                return (ndtr(z) < 0.1 + 0.4 * shape).astype(float)
        return z

    return sample_covariates


def _draw_covariates(rng, structure, shape, active_columns, cluster):
    """Return `x`, and its `active_columns` followed by `REFERENCE_ROW_COUNT` rows of the same population."""
    row_count, column_count = shape
    sample_covariates = _build_covariate_sampler(rng, structure, column_count)
    x = sample_covariates(row_count, np.arange(column_count))
    reference = sample_covariates(REFERENCE_ROW_COUNT, active_columns)
    if cluster is not None:
        is_cluster_level = rng.random(column_count) < 0.25
        is_cluster_level[active_columns[0]] = True
        x[:, is_cluster_level] = sample_covariates(cluster.max() + 1, is_cluster_level)[cluster]
        mask = is_cluster_level[active_columns]
        reference[:, mask] = sample_covariates(REFERENCE_ROW_COUNT, active_columns[mask])
    return x, np.vstack([x[:, active_columns], reference])


def _draw_propensities(rng, confounder, z, arm_count):
    """Return (n_rows, n_arms) probabilities, whose log odds against arm 0 are aligned with `confounder`."""
    log_odds = np.zeros((len(z), arm_count))
    for arm in range(1, arm_count):
        alignment = rng.choice([-1, 1]) * rng.uniform(0.5, 1)
        _, other = _draw_function(rng, z)
        residual = other - np.mean(other * confounder) * confounder
        index = alignment * confounder + (1 - alignment**2) ** 0.5 * residual / max(residual.std(), 1e-6)
        log_odds[:, arm] = rng.uniform(-0.7, 0.3) + rng.uniform(0.4, 0.9) * index
    propensities = np.clip(softmax(log_odds, axis=1), MIN_PROPENSITY, 1 - MIN_PROPENSITY)
    return propensities / propensities.sum(1, keepdims=True)


def _draw_arm_means(rng, variant, baseline, modifier, arm_count):
    """Return the (n_rows, n_arms) conditional means. `baseline` is in standard deviations of the noise."""
    heterogeneity_range = (0.3, 0.6) if variant in {"ATT", "weights", "groups"} else (0, 0.3)
    effects = [
        rng.uniform(-0.6, 0.6) + rng.uniform(*heterogeneity_range) * modifier for _ in range(1, arm_count)
    ]
    means = np.column_stack([baseline, *(baseline + effect for effect in effects)])
    if variant == "binary outcome":  # a latent outcome with logistic noise
        return expit(logit(rng.uniform(0.1, 0.5)) + LOGISTIC_STD * means)
    return means


def _compute_oracle(treatment, outcome, propensities, means, *, arm, weights, cluster, is_att):
    """Return the AIPW estimate of `arm` against arm 0 and its standard error, given the true functions."""
    rows = np.arange(len(outcome))
    signs = (treatment == arm).astype(float) - (treatment == 0)
    corrections = signs * (outcome - means[rows, treatment]) / propensities[rows, treatment]
    target_weights = weights * (treatment == arm) if is_att else weights
    correction_weights = weights * propensities[:, arm] if is_att else weights
    scores = target_weights * (means[:, arm] - means[:, 0]) + correction_weights * corrections
    estimate = scores.sum() / target_weights.sum()
    influence = (scores - estimate * target_weights) / target_weights.sum()
    totals = influence if cluster is None else np.bincount(cluster, influence)
    return estimate, (len(totals) * totals.var(ddof=1)) ** 0.5


def simulate_random_study(seed, variant="plain"):
    """Return the `RandomStudy` of `seed`. `variant` is one of `VARIANTS`."""
    if variant not in VARIANTS:
        raise ValueError(f"variant must be one of {VARIANTS}, not {variant!r}")
    rng = np.random.default_rng(seed)
    row_count, column_count = np.exp(rng.uniform(np.log([800, 12]), np.log([6000, 1000]))).round().astype(int)
    structure = rng.choice(STRUCTURES)
    confounder_count = rng.integers(3, 13)
    arm_count = 3 if variant == "three arms" else 2
    cluster = None
    if variant == "clusters":  # at least 50 clusters, with a mean size from 5 to 30
        labels = rng.integers(max(50, row_count // rng.integers(5, 31)), size=row_count)
        cluster = np.unique_inverse(labels).inverse_indices

    # The confounders, then up to 3 columns that affect only the outcome. From here on, the arrays hold the
    # rows of the study followed by the reference rows.
    active_columns = rng.permutation(column_count)[: confounder_count + 3]
    x, active = _draw_covariates(rng, structure, (row_count, column_count), active_columns, cluster)
    group_column = None
    if variant == "groups":
        group_column = int(active_columns[0])
        active[:, 0] = _dichotomize_column(rng, active[:, 0])
        x[:, group_column] = active[:row_count, 0]
    z, prognostic = np.hsplit(_standardize_columns(active), [confounder_count])
    function_name, confounder = _draw_function(rng, z)
    propensities = _draw_propensities(rng, confounder, z, arm_count)
    baseline = rng.uniform(0.5, 1.1) * confounder + 0.2 * _draw_linear(rng, prognostic)
    modifier = _standardize_columns(z[:, 0] + rng.uniform(-0.8, 0.8) * confounder)
    means = _draw_arm_means(rng, variant, baseline, modifier, arm_count)
    weights = np.ones(len(z))
    if variant == "weights":  # associated with `modifier`, so that the weighted effect differs
        weights = np.exp(rng.uniform(0.3, 0.8) * np.tanh(modifier) + rng.uniform(-0.6, 0.6, len(z)))

    treatment = (rng.random((row_count, 1)) > propensities[:row_count, :-1].cumsum(1)).sum(1)
    observed_means = means[np.arange(row_count), treatment]
    noise = rng.standard_normal(row_count)
    if cluster is not None:
        intraclass_correlation = rng.uniform(0.05, 0.3)
        noise *= (1 - intraclass_correlation) ** 0.5
        noise += rng.normal(0, intraclass_correlation**0.5, cluster.max() + 1)[cluster]
    is_binary = variant == "binary outcome"
    outcome = (noise < ndtri(observed_means)).astype(float) if is_binary else observed_means + noise

    is_att = variant == "ATT"
    weights_by_group = [active[:, 0] == level for level in (0, 1)] if variant == "groups" else [weights]
    records = []
    for arm in range(1, arm_count):
        for group_weights in weights_by_group:
            target_weights = group_weights * propensities[:, arm] if is_att else group_weights
            truth = np.average((means[:, arm] - means[:, 0])[row_count:], weights=target_weights[row_count:])
            oracle = _compute_oracle(
                treatment,
                outcome,
                propensities[:row_count],
                means[:row_count],
                arm=arm,
                weights=group_weights[:row_count],
                cluster=cluster,
                is_att=is_att,
            )
            records.append((truth, *oracle))
    return RandomStudy(
        f"{row_count} x {column_count}, {structure}; {function_name} on {confounder_count} columns",
        x,
        treatment,
        outcome,
        propensities[:row_count],
        cluster,
        weights[:row_count] if variant == "weights" else None,
        group_column,
        *np.transpose(records),
    )
