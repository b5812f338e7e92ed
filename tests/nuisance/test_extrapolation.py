"""The refit of extrapolated effects, against known regression functions."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import softmax

from fiddle_ate.nuisance.extrapolation import refit_extrapolated_effects
from fiddle_ate.nuisance.postprocessing import FinalPredictions
from fiddle_ate.nuisance.preparation import prepare_tasks
from fiddle_ate.nuisance.results import ErrorDraws, TaskPrediction
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.selection.family import Binomial, Gaussian, Multinomial

ROW_COUNT = 100_000
INDEX = np.linspace(-2, 2, ROW_COUNT)


def build_problem(family, propensity, true_link, predicted_link):
    """Return predictions, tasks and folds. The mean of the draws doubles the prediction error."""
    rng = np.random.default_rng(0)
    arm_count = propensity.shape[1]
    arms = (rng.random((ROW_COUNT, 1)) > propensity.cumsum(1)[:, :-1]).sum(1)
    true_mean, mean = family.invert_link(true_link), family.invert_link(predicted_link)
    factual_mean = true_mean[np.arange(ROW_COUNT), arms]
    response = rng.binomial(1, factual_mean) if family.predicts_probability else rng.normal(factual_mean, 0.5)
    shared = {"role": "", "column": "", "sample_weight": np.ones(ROW_COUNT)}
    specs = [
        NuisanceTask(
            name="outcome",
            family=family,
            response=response.astype(float),
            conditioning=arms,
            evaluation_points=np.arange(arm_count),
            weighting_tasks=("arm",),
            **shared,
        ),
        NuisanceTask(
            name="arm", family=Multinomial(arm_count), response=arms.astype(float), is_inverted=True, **shared
        ),
    ]
    draws = ErrorDraws(((mean - true_mean)[:, :, None] + [-0.1, 0.1]).astype(np.float16), 1.0)
    pooled = frozendict(
        outcome=TaskPrediction(mean, error_draws=draws), arm=TaskPrediction(propensity, propensity)
    )
    tasks = prepare_tasks(specs, RowStructure(strata=arms))
    return FinalPredictions(pooled, (pooled,)), tasks, rng.integers(5, size=ROW_COUNT)


@pytest.mark.parametrize("is_curvature_real", [False, True])
@pytest.mark.parametrize(
    ("family", "slopes"), [(Gaussian(), [0, 4]), (Binomial(), [0, 4]), (Gaussian(), [0, 0, 4])]
)
def test_refit_recovers_mean_of_absent_arm(family, slopes, is_curvature_real):
    propensity = softmax(np.outer(INDEX, slopes), axis=1)
    is_last_arm = np.arange(len(slopes)) == len(slopes) - 1
    curvature = np.outer(0.8 * np.minimum(INDEX, 0) ** 2, is_last_arm)
    linear_link = np.tanh(INDEX)[:, None] + np.outer(0.5 + 0.3 * INDEX, is_last_arm)
    true_link = linear_link + is_curvature_real * curvature
    predictions, tasks, folds = build_problem(family, propensity, true_link, linear_link + curvature)

    refitted = refit_extrapolated_effects(predictions, tasks, INDEX[:, None], folds)

    original, outcome = predictions.pooled["outcome"], refitted.pooled["outcome"]
    is_absent = propensity[:, -1] < 0.005
    expected_mean = family.invert_link(true_link)[is_absent, -1].mean()
    extrapolation_error = family.invert_link(linear_link + curvature) - family.invert_link(linear_link)
    tolerance = extrapolation_error[is_absent, -1].mean() / 4
    error = outcome.mean[is_absent, -1].mean() - expected_mean
    assert abs(error) < tolerance
    assert abs(error) < 3 * np.linalg.norm(outcome.mean_errors[is_absent, -1].mean(0))
    draws = outcome.error_draws.values[is_absent, -1].mean(0, dtype=float)
    assert draws == approx([-0.1, 0.1], abs=0.02)
    has_overlap = propensity >= 0.03
    assert np.array_equal(outcome.mean[has_overlap], original.mean[has_overlap])
    assert np.array_equal(refitted.by_repeat[0]["outcome"].mean, outcome.mean)


@pytest.mark.parametrize(("lowest", "highest"), [(0.031, 0.969), (0.002, 0.02)])
def test_overlap_or_rare_arm_leaves_predictions_unchanged(lowest, highest):
    probability = np.linspace(lowest, highest, ROW_COUNT)
    link = np.column_stack([INDEX, INDEX**2])
    predictions, tasks, folds = build_problem(Gaussian(), np.c_[1 - probability, probability], link, link)
    assert refit_extrapolated_effects(predictions, tasks, INDEX[:, None], folds).pooled is predictions.pooled
