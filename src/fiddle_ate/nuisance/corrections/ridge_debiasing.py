"""The shift of a ridge regression that cancels the bias from what it and a weighting task both shrink away.

Let the coefficients of the two tasks have a joint Gaussian prior with covariance s, and let H and G be their
hat matrices. The expected product of their errors, which is the estimator's bias, is s tr[(I - G)(I - H)].
Adding c (I - G) H y to the predictions lowers it by c s tr[(I - G)(I - G) H], and of all shifts that do so
this direction has the least variance. So the c that leaves no bias does not depend on s. The shift is noise
to the predictions, so only the score adds it. It is out of fold, so its variance is in the influence values.
"""

import numpy as np

from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.corrections.ridge_path import fit_ridge_path
from fiddle_ate.nuisance.corrections.ridge_refit import RidgeRefit
from fiddle_ate.selection.family import EPSILON
from fiddle_ate.selection.target import Target


def compute_debiasing_shift(
    matrix: Matrix,
    target: Target,
    refit: RidgeRefit,
    *,
    weighting_residuals: np.ndarray,
    weighting_penalty: float,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Return the shift of the mean, shape (n, outputs), or None without evidence of a shared signal.

    Parameters
    ----------
    weighting_residuals
        Shape (responses, n).
    weighting_penalty
        The `relative_penalty` of the weighting task; infinite if it has no ridge regression.
    """
    family = target.family
    step = refit.last_step
    weighting_penalty *= step.mean_weight
    direction = step.path.predict_penalized(step.penalty, weighting_penalty)
    # The traces assume that the means move linearly, so a change in log odds enters to first order.
    change = (family.compute_variance(family.invert_link(refit.linear_predictor)) * direction).mean(0)
    products = weighting_residuals * change.mean(1)
    if target.clusters is not None:
        products = np.array([np.bincount(target.clusters, row) for row in products])
    # The shift adds noise, so James and Stein's factor scales it by the evidence that s is not 0.
    squared_z = (products.sum(1) ** 2 / (np.square(products).sum(1) + EPSILON)).max()
    if squared_z <= 1:
        return None
    multiplier = _estimate_multiplier(matrix, refit, weighting_penalty, rng) * (1 - 1 / squared_z)
    return multiplier * change


def _estimate_multiplier(
    matrix: Matrix, refit: RidgeRefit, weighting_penalty: float, rng: np.random.Generator
) -> float:
    """Estimate c, as Hutchinson does a trace: draw a signal from the prior, and fit it without noise."""
    regression, observed_path, penalty, _ = refit.last_step
    scales = refit.prior.scales
    signal = matrix.dot(scales[:, None] * rng.standard_normal((len(scales), 1)))
    path = fit_ridge_path(matrix, scales, regression, signal, observed_path.split_indices)

    def predict_signal(*penalties: float) -> np.ndarray:
        return regression.select_levels(path.predict_penalized(*penalties).mean(0))

    signal = signal[:, 0] - regression.select_levels(path.predict_base().mean(0))
    weighting_error = signal - predict_signal(weighting_penalty) if weighting_penalty < np.inf else signal
    weighting_error = weighting_error * regression.weight.mean(1)
    bias = weighting_error @ (signal - refit.step_length * predict_signal(penalty))
    removed_bias = weighting_error @ predict_signal(penalty, weighting_penalty)
    return float(bias / removed_bias) if removed_bias > 0 else 0.0
