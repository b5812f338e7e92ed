"""The ridge correction against closed forms, scikit-learn and simulated bias."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from fiddle_ate.factors.projection import Projection
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.corrections.ridge import RidgeTask, apply_ridge_correction, compute_dense_signal_test
from fiddle_ate.nuisance.corrections.ridge_debiasing import compute_debiasing_shift
from fiddle_ate.nuisance.corrections.ridge_prior import list_ridge_priors
from fiddle_ate.nuisance.corrections.ridge_refit import refit_ridge
from fiddle_ate.nuisance.corrections.state import CORRECTION_FOLD_COUNT, CrossFitState
from fiddle_ate.nuisance.fit_summary import build_features
from fiddle_ate.selection.family import Binomial, Gaussian, Multinomial
from fiddle_ate.selection.target import Target

FOLD_COUNT = 4


def build_state(x):
    """Return a state without factors or selected columns."""
    matrix = Matrix.from_source(InMemorySource(Block(x)))
    projection = Projection.from_directions(matrix, np.empty((x.shape[1], 0)))
    return CrossFitState(
        matrix=matrix,
        features=build_features(matrix, projection, np.arange(0)),
        selection_mask=np.ones((FOLD_COUNT, 0), bool),
        split_indices=np.arange(len(x))[None] % FOLD_COUNT,
        correction_folds=np.arange(len(x)) % CORRECTION_FOLD_COUNT,
    )


def build_task(family, response, levels=None, weighting_tasks=()):
    """Return a task whose means ignore the covariates."""
    levels = np.zeros(len(response), np.intp) if levels is None else levels
    output_count = family.class_count if family.is_multiclass else levels.max() + 1
    target = Target(
        family, response.astype(np.float32), np.ones(len(levels), np.float32), levels, output_count
    )
    means = np.tile(family.invert_link(target.fit_intercept()), (1, len(levels), 1))
    return RidgeTask(target=target, means=means, weighting_tasks=weighting_tasks)


def refit_task(state, task, prior_index=0):
    prior = list_ridge_priors(state.matrix)[prior_index]
    return refit_ridge(state, prior, task.target, task.means, undoes_shrinkage=False)


def simulate_indicators(rng, row_count, column_count):
    prevalence = np.geomspace(0.005, 0.3, column_count)
    return (rng.random((row_count, column_count)) < prevalence).astype(np.float32)


def test_dense_signal_test_omits_only_columns_that_every_split_selected():
    rng = np.random.default_rng(6)
    x = rng.standard_normal((2000, 100))
    residuals = (x[:, :40] @ rng.normal(0, 0.1, 40) + rng.standard_normal((1, 2000))).astype(np.float32)
    state = build_state(x)
    features = replace(state.features, columns=np.arange(40))
    z_scores = [
        compute_dense_signal_test(
            replace(state, features=features, selection_mask=mask), residuals
        ).z_scores.item()
        for mask in (np.ones((FOLD_COUNT, 40), bool), np.eye(FOLD_COUNT, 40, dtype=bool))
    ]
    assert abs(z_scores[0]) < 3 < z_scores[1]


def test_second_prior_gives_indicators_equal_scales_in_their_own_units():
    rng = np.random.default_rng(0)
    x = simulate_indicators(rng, 2000, 30)
    _, prior = list_ridge_priors(build_state(x * rng.uniform(1, 50, 30)).matrix)
    assert prior.scales / x.std(0) == approx(2, rel=1e-3)
    assert np.corrcoef(prior.column_sum, x.sum(1))[0, 1] == approx(1, abs=1e-5)
    assert len(list_ridge_priors(build_state(rng.standard_normal((2000, 30))).matrix)) == 1


@pytest.mark.parametrize("is_standardized", [True, False])
def test_held_out_loss_favors_prior_that_drew_coefficients(is_standardized):
    rng = np.random.default_rng(1)
    x = simulate_indicators(rng, 3000, 400)
    signal = x @ (rng.standard_normal(400) / (x.std(0) if is_standardized else 1))
    task = build_task(Gaussian(), signal / signal.std() + rng.standard_normal(3000))
    state = build_state(x)
    assert (refit_task(state, task, 0).loss < refit_task(state, task, 1).loss) == is_standardized


@pytest.mark.parametrize("intercepts", [(0, -3), (0, -1, -2)])
def test_refit_is_as_accurate_as_logistic_ridge_at_true_prior(intercepts):
    rng = np.random.default_rng(2)
    x = rng.standard_normal((4000, 60))
    coefficients = rng.normal(0, 0.1, (60, len(intercepts)))
    probabilities = softmax(x @ coefficients + intercepts, axis=1)
    y = rng.multinomial(1, probabilities).argmax(1)
    family = Binomial() if len(intercepts) == 2 else Multinomial(len(intercepts))
    state = build_state(x)
    refit = refit_task(state, build_task(family, y))
    expected = np.empty_like(probabilities)
    for fold in range(FOLD_COUNT):
        is_held_out = state.split_indices[0] == fold
        model = LogisticRegression(C=0.01 if family.is_multiclass else 0.02)
        expected[is_held_out] = model.fit(x[~is_held_out], y[~is_held_out]).predict_proba(x[is_held_out])
    errors = [
        np.mean(np.square(prediction[:, -1] - probabilities[:, -1]))
        for prediction in (family.invert_link(refit.linear_predictor[0]), expected)
    ]
    assert errors[0] < 1.15 * errors[1]


def test_refit_does_not_increase_loss_with_few_events():
    rng = np.random.default_rng(3)
    state = build_state(simulate_indicators(rng, 2000, 100))
    for _ in range(5):
        task = build_task(Binomial(), rng.random(2000) < 0.005)
        assert refit_task(state, task, 1).loss <= task.target.compute_loss(logit(task.means[0]))


def test_debiased_ridge_is_unbiased_in_conjugate_linear_model():
    rng = np.random.default_rng(4)
    x = rng.standard_normal((1600, 400))
    state = build_state(x)
    slopes = []
    for _ in range(6):
        signal = x @ rng.normal(0, 0.04, 400)
        task = build_task(Gaussian(), signal + rng.standard_normal(1600))
        refit = refit_task(state, task)
        shift = compute_debiasing_shift(
            state.matrix,
            task.target,
            refit,
            weighting_residuals=signal[None],
            weighting_penalty=np.inf,
            rng=rng,
        )
        predictors = (refit.linear_predictor, refit.linear_predictor + shift[None])
        slopes.append([np.polyfit(signal, predictor[0, :, 0], 1)[0] for predictor in predictors])
    # The posterior mean retains tr(H) / p of the signal, at the penalty 1 / 0.04².
    eigenvalues = np.linalg.eigvalsh(x[:1200].T @ x[:1200])
    assert np.mean(slopes, 0) == approx([np.mean(eigenvalues / (eigenvalues + 625)), 1], abs=0.06)


@pytest.mark.parametrize("family", [Gaussian(), Binomial()])
def test_correction_removes_bias_of_many_weak_confounders(family):
    rng = np.random.default_rng(5)
    x = simulate_indicators(rng, 5000, 200)
    state = build_state(x)
    errors = []
    for _ in range(8):
        signal = (x - x.mean(0)) @ rng.normal(0.05, 0.2, 200)
        propensity = expit(signal)
        arm = rng.binomial(1, propensity)
        mean = family.invert_link(signal - 2.5)
        y = rng.binomial(1, mean) if family.predicts_probability else mean + rng.standard_normal(5000)
        tasks = {"y": build_task(family, y, arm, ("arm",)), "arm": build_task(Binomial(), arm)}
        means, shifts = apply_ridge_correction(state, tasks, rng)
        outcome_means, fitted_propensity = means["y"][0], means["arm"][0, :, 0]
        residuals = y - outcome_means[np.arange(5000), arm]
        assert abs(residuals.mean()) < 0.01 * y.std()
        shifted_means = outcome_means + shifts["y"]
        residuals = y - shifted_means[np.arange(5000), arm]
        scores = np.diff(shifted_means)[:, 0] + residuals / (fitted_propensity + arm - 1)
        oracle = np.mean((y - mean) / (propensity + arm - 1))
        unadjusted = y[arm == 1].mean() - y[arm == 0].mean()
        errors.append((np.array([unadjusted, scores.mean()]) - oracle) / scores.std() * 5000**0.5)
    unadjusted_bias, bias = np.mean(errors, 0)  # in standard errors
    assert unadjusted_bias > 3
    assert abs(bias) < 0.5
