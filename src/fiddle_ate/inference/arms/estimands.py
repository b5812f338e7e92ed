"""The target populations of a discrete treatment.

Every estimand averages over the rows with a tilting function h(x) (Li, Morgan and Zaslavsky 2018). A
`Population` is a set S of arms, with h = 1 / Σ 1/e_j over S. One arm gives its members (ATT, ATC), several
give their overlap population, and the empty set gives the whole population.
"""

from functools import reduce

import numpy as np

from fiddle_ate.inference.design import Population

ESTIMANDS = ("ate", "att", "atc", "overlap")


def get_population(estimand: str, arm: int, reference: int, all_arms: tuple[int, ...]) -> Population:
    """Return the population of `arm` against `reference`, where `all_arms` are those of the query."""
    return {"ate": (), "att": (arm,), "atc": (reference,), "overlap": all_arms}[estimand]


def compute_tilting_function(population: Population, propensity: np.ndarray) -> np.ndarray:
    """Return h, of shape (n,), from propensity scores of shape (n, K)."""
    if not population:
        return np.ones(len(propensity))
    return np.reciprocal(sum(1 / propensity[:, arm] for arm in population))


def compute_membership(population: Population, arm: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """Return each row's weight in the population: h plus the first-order term for estimating h.

    That sum is 1{T in S} (h / e_T)², which for one arm is its indicator.
    """
    if not population:
        return np.ones(len(arm))
    if len(population) == 1:
        return (arm == population[0]).astype(float)
    return np.isin(arm, population) * compute_balancing_weights(population, arm, propensity) ** 2


def compute_balancing_weights(population: Population, arm: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """Return h / e_T, the weights under which each arm resembles the population."""
    return compute_tilting_function(population, propensity) / propensity[np.arange(len(arm)), arm]


def compute_trimming_mask(trim: float | str, propensity: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mask of the rows that trimming retains.

    Parameters
    ----------
    trim
        The smallest propensity score to retain. "auto" minimizes the variance of the average effect
        (Crump, Hotz, Imbens and Mitnik 2009): in order of Σ 1/e, up to twice the running mean of that sum.
    propensity
        Shape (n, arms), for the arms that are compared.
    weights
        Shape (n,): the sampling weights.
    """
    if trim != "auto":
        return reduce(np.minimum, propensity.T) >= float(trim)
    variances = 1 / compute_tilting_function(tuple(range(propensity.shape[1])), propensity)
    order = np.argsort(variances)
    sorted_variances = variances[order]
    sorted_weights = weights[order]
    running_sums = (sorted_variances * sorted_weights).cumsum()
    exceeds_limit = sorted_variances * sorted_weights.cumsum() >= 2 * running_sums
    return variances < sorted_variances[exceeds_limit].min(initial=np.inf)
