"""The simulation of Fan, Jana, Kulkarni and Yin (2025), with its true nuisance functions."""

from dataclasses import dataclass

import numpy as np

from fiddle_ate.validation import check_integer

_FACTOR_COUNT = 4
_CONFOUNDING_COLUMN_COUNT = 5
_AVERAGE_EFFECT = 5.0
_SEED_SUFFIX = 2025  # separates this random stream from others with the same seed
_CHUNK_ROWS = 512  # limits the temporary array that adds the factors to x


@dataclass(frozen=True, eq=False)
class SimulatedStudy:
    """A study together with the quantities that a real one does not observe.

    Attributes
    ----------
    x
        The covariates, shape (n, p).
    treatment
        0 or 1, shape (n,).
    outcome
        Shape (n,).
    propensity
        The true propensity score, shape (n,).
    baseline
        The true conditional mean of the outcome without treatment, shape (n,).
    effect
        The true conditional effect, shape (n,).
    truth
        The average effect in the population.
    """

    x: np.ndarray
    treatment: np.ndarray
    outcome: np.ndarray
    propensity: np.ndarray
    baseline: np.ndarray
    effect: np.ndarray
    truth: float

    @property
    def oracle(self) -> float:
        """The AIPW estimate with the true nuisance functions, the benchmark for any estimator."""
        weights = self.treatment / self.propensity - (1 - self.treatment) / (1 - self.propensity)
        residuals = self.outcome - self.baseline - self.treatment * self.effect
        return float(np.mean(self.effect + weights * residuals))


def factor_study(n: int = 5000, p: int = 1000, seed: int = 0, noise: float = 0.5) -> SimulatedStudy:
    """Simulate a study that four factors f and five idiosyncratic components u confound.

    Only x = B f + u is observed. The average effect is 5, and the unadjusted difference is about 6.5.

    Parameters
    ----------
    n
        The number of rows.
    p
        The number of covariates, at least 5.
    seed
        Seeds every random draw.
    noise
        The standard deviation of the outcome's error term.
    """
    n = check_integer("n", n, minimum=1)
    p = check_integer("p", p, minimum=_CONFOUNDING_COLUMN_COUNT)
    rng = np.random.default_rng([seed, _SEED_SUFFIX])
    factors = rng.uniform(-1, 1, (n, _FACTOR_COUNT))
    x = rng.random((n, p), np.float32)
    x -= 0.5
    x *= 2
    f1, f2, f3, f4 = factors.T
    u1, u2, u3, u4, u5 = x[:, :_CONFOUNDING_COLUMN_COUNT].T.astype(float)
    loadings = rng.uniform(-np.sqrt(3), np.sqrt(3), (_FACTOR_COUNT, p)).astype(np.float32)
    for start in range(0, n, _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        x[chunk] += factors[chunk].astype(np.float32) @ loadings
    log_odds = np.sin(f1) + np.tan(f2) + f3 + f4 + u1 + u2 + u3 + u4 + u5
    propensity = 0.1 + 0.8 / (1 + np.exp(-log_odds))
    baseline = 10 + f1 + f2 * f3 + np.sin(f4) + np.log(5 + u1 + u2 * u3) + np.tan(u4) + u5
    effect = _AVERAGE_EFFECT + f1 + f2 + np.sin(f3) + np.tan(f4) + u1 + u2 + np.sin(u3 + u4) + np.tan(u5)
    treatment = rng.binomial(1, propensity)
    outcome = baseline + treatment * effect + rng.normal(0, noise, n)
    return SimulatedStudy(
        x=x,
        treatment=treatment,
        outcome=outcome,
        propensity=propensity,
        baseline=baseline,
        effect=effect,
        truth=_AVERAGE_EFFECT,
    )
