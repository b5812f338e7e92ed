"""The sampler against closed forms and finite differences, and the remainder in a conjugate linear model."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.special import logsumexp

from fiddle_ate.inference.remainder import estimate_remainder
from fiddle_ate.nuisance.posterior import kernels
from fiddle_ate.nuisance.posterior.chain import build_batches, predict_output_units, run_chain
from fiddle_ate.nuisance.posterior.heads import Head, summarize_errors
from fiddle_ate.nuisance.posterior.inputs import InputExpansion
from fiddle_ate.nuisance.posterior.prior import build_network
from fiddle_ate.selection.family import GAUSSIAN_CODE, Binomial, Gaussian, Multinomial
from fiddle_ate.selection.target import Target

ROW_COUNT = 256
COLUMN_COUNT = 60
PRIOR_STD = 0.08
EFFECT_RATIO = 0.8  # of the treatment's coefficients to the outcome's


def build_target(response, family=Gaussian(), levels=None, output_count=1, weight=None):  # noqa: B008
    return Target(
        family,
        response.astype(np.float32),
        np.ones(len(response), np.float32) if weight is None else weight.astype(np.float32),
        np.zeros(len(response), np.intp) if levels is None else levels,
        output_count,
    )


def simulate_linear_study(rng):
    """Return x, the shared index, the outcome and the treatment, with unit noise and no effect."""
    x = rng.standard_normal((ROW_COUNT, COLUMN_COUNT))
    index = x @ rng.normal(0, PRIOR_STD, COLUMN_COUNT)
    return x, index, *(slope * index + rng.standard_normal(ROW_COUNT) for slope in (1, EFFECT_RATIO))


def compute_conjugate_posterior(x, y, t):
    """Return the posterior mean and covariance of the coefficients that outcome and treatment share."""
    covariance = np.linalg.inv((1 + EFFECT_RATIO**2) * x.T @ x + np.eye(COLUMN_COUNT) / PRIOR_STD**2)
    return covariance @ x.T @ (y + EFFECT_RATIO * t), covariance


def sample_linear_index(x, y, t, rng):
    """Sample the conjugate model with the network's sampler: the two responses are rows of one regression."""
    network = kernels.Network(
        layers=np.array([[0, COLUMN_COUNT, COLUMN_COUNT, COLUMN_COUNT + 2, 0, 0, 0]]),
        cubic_shares=np.zeros(1, np.float32),
        row_scales=np.zeros((COLUMN_COUNT, 2), np.intp),
        column_scales=np.r_[np.zeros(COLUMN_COUNT, np.intp), 1, 1],
        # The shared unit and the level's unit each have half of the prior variance.
        log_scale_means=np.log([1, PRIOR_STD / np.sqrt(2)], dtype=np.float32),
        log_scale_stds=np.zeros(2, np.float32),
        heads=np.array([[GAUSSIAN_CODE, COLUMN_COUNT, COLUMN_COUNT + 2, 0]]),
    )
    inputs = np.vstack([x, EFFECT_RATIO * x]).T
    batches = build_batches(inputs, [build_target(np.r_[y, t])], np.zeros((2, 2 * ROW_COUNT)), rng)
    draws = run_chain(network, batches, np.zeros(2), step_count=40_000, draw_count=300, rng=rng)
    return predict_output_units(network, draws.weights, x.T).sum(1)


@pytest.mark.parametrize("seed", range(3))
def test_sampler_matches_conjugate_posterior_and_remainder(seed):
    rng = np.random.default_rng(seed)
    x, _, y, t = simulate_linear_study(rng)
    mean, covariance = compute_conjugate_posterior(x, y, t)
    variances = np.einsum("ij,jk,ik->i", x, covariance, x)
    draws = sample_linear_index(x, y, t, rng)
    assert np.mean((draws.mean(0) - x @ mean) ** 2) < 0.05 * variances.mean()
    assert draws.var(0).mean() == approx(variances.mean(), rel=0.1)
    # Without any adjustment, the estimator weights the outcome model's errors by the treatment.
    weights = t / (t @ t)
    remainders = draws @ weights
    expected_std = np.sqrt(weights @ x @ covariance @ x.T @ weights)
    assert remainders.mean() == approx(weights @ x @ mean, abs=0.35 * expected_std)
    assert remainders.std() == approx(expected_std, rel=0.2)


def test_exact_posterior_removes_bias_that_separate_fits_leave():
    """Both models are ridge regressions on other rows, whose shrinkage leaves the mean product of errors."""
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(300):
        x, _, y, t = simulate_linear_study(rng)
        hat = x @ np.linalg.solve(x.T @ x + np.eye(COLUMN_COUNT) / PRIOR_STD**2, x.T)
        y_residual, t_residual = ((values - hat @ values) / (1 - hat.diagonal()) for values in (y, t))
        weights = t_residual / (t_residual @ t_residual)
        mean, _ = compute_conjugate_posterior(x, y, t)
        estimate = weights @ y_residual
        errors.append([estimate, estimate - weights @ (x @ mean - (y - y_residual))])
    uncorrected_z, corrected_z = np.mean(errors, 0) / np.std(errors, 0) * np.sqrt(len(errors))
    assert uncorrected_z > 8
    assert abs(corrected_z) < 3.5


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    row_count = 48
    features = rng.standard_normal((3, row_count)).astype(np.float32)
    levels = rng.integers(3, size=row_count)
    weight = rng.uniform(0.5, 1.5, row_count)
    targets = [
        build_target(rng.standard_normal(row_count), Gaussian(), levels, 3, weight),
        build_target(rng.integers(2, size=row_count), Binomial(), levels, 3),
        build_target(levels, Multinomial(3), None, 3, weight),
    ]
    expansion = InputExpansion.from_features(features, np.ones(3))
    network = build_network(expansion, targets, np.zeros(3), np.array([True, False, False]))
    inputs = expansion.expand_features(features)
    offsets = rng.normal(0, 0.3, (11, row_count))
    batches = build_batches(inputs, targets, offsets, rng)
    weights, scales = (
        values[0]
        for values in run_chain(
            network, batches, 0 * network.log_scale_stds, step_count=5, draw_count=1, rng=rng
        )
    )

    def compute_loss(parameters):
        kernels.fill_weights(network, parameters.astype(np.float32), weights, scales)
        units = predict_output_units(network, weights[None], inputs)[0] + offsets
        rows = np.arange(row_count)
        noise = float(scales[network.heads[0, 3]])
        mean, log_odds = (units[start] + units[start + 1 + levels, rows] for start in (0, 4))
        loss = weight @ (np.square((targets[0].response - mean) / noise) / 2 + np.log(noise))
        loss += np.sum(np.logaddexp(0, log_odds) - targets[1].response * log_odds)
        return loss + weight @ (logsumexp(units[8:], axis=0) - units[8 + levels, rows])

    parameters = 0.6 * rng.standard_normal(len(weights) + len(scales))
    state = np.zeros((kernels.STATE_ROW_COUNT, len(parameters)), np.float32)
    state[kernels.PARAMETERS] = parameters
    schedule = np.array([[1e-9, 0, 0, 0]], np.float32)
    kernels.run_langevin_steps(network, batches, state, schedule, np.zeros(len(parameters), np.float32))
    boundaries = [*network.layers[:, 4], len(weights), len(parameters)]
    for start, end in zip(boundaries, boundaries[1:], strict=False):  # noqa: RUF007
        direction = np.zeros(len(parameters))
        direction[start:end] = np.sign(state[kernels.GRADIENT, start:end]) * rng.random(end - start) / 500
        expected = (compute_loss(parameters + direction) - compute_loss(parameters - direction)) / 2
        assert state[kernels.GRADIENT] @ direction == approx(expected, rel=0.01)


@pytest.mark.parametrize(("prediction_error", "expected"), [(0, 0), (0.5, 0.5), (3, 0.97)])
def test_excess_loss_ratio_is_share_of_distance_that_predictions_cause(prediction_error, expected):
    """Draws have the noise's own loss, and are at the distance 0.5 from the truth."""
    rng = np.random.default_rng(1)
    row_count = 40_000
    y = rng.standard_normal(row_count)
    draws = 0.125 * y[:, None] + np.sqrt(0.25 - 0.125**2) * rng.standard_normal((row_count, 8))
    mean = prediction_error * rng.standard_normal((row_count, 1))
    head = Head(target=build_target(y), mean=mean, offset=0 * mean)
    assert summarize_errors(head, (draws - mean)[:, None]).excess_loss_ratio == approx(expected, abs=0.04)


def test_likelihood_counts_clusters_only_where_features_identify_them():
    rng = np.random.default_rng(2)
    clusters = np.repeat(np.arange(200), 10)
    target = replace(build_target(rng.standard_normal(200)[clusters]), clusters=clusters)
    head = Head(target=target, mean=np.zeros((2000, 1)), offset=np.zeros((2000, 1)))
    by_row, by_cluster = rng.standard_normal((1, 2000)), rng.standard_normal((1, 200))[:, clusters]
    assert head.prepare_likelihood(by_cluster).target.weight.sum() == approx(200, rel=0.02)
    assert head.prepare_likelihood(by_row).target.weight.sum() > 1500


def test_remainder_is_shrunk_only_if_small_and_is_scale_equivariant():
    draws = np.random.default_rng(3).normal(1, 0.2, 24)
    large, small = estimate_remainder(draws, 0.01), estimate_remainder(draws, 100)
    assert large.bias == approx(draws.mean(), rel=0.05)
    assert large.std_error > draws.std()
    assert abs(small.bias) + small.std_error < 0.01
    rescaled = estimate_remainder(-7 * draws, 0.07)
    assert (rescaled.bias, rescaled.std_error) == approx((-7 * large.bias, 7 * large.std_error))
    assert estimate_remainder(np.zeros(24), 0.0).std_error == 0
