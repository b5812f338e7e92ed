"""Every part of `NuisanceTask`, against a known regression function."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression

from fiddle_ate.errors import InputError
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.config import PUBLISHED_NETWORK, CrossFitTuning
from fiddle_ate.nuisance.cross_fitting import cross_fit_tasks
from fiddle_ate.nuisance.task import NuisanceTask, RowStructure
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.selection.family import Binomial, Gaussian, Multinomial

ROW_COUNT = 3000
LINEAR_PAIR = (LinearRegression(), LogisticRegression())
DOSES = np.array([[9.0, 0.5], [11.0, -0.5]])
PERIODS = np.arange(3)


def build_task(name, family, response, **fields):
    weight = np.ones(len(response))
    response = response.astype(float)
    return NuisanceTask(
        name=name, role="any", column=name, family=family, response=response, sample_weight=weight, **fields
    )


def fit_tasks(x, tasks, learner, *, subsampling_task=None, max_full_sample_rows=ROW_COUNT):
    rows = RowStructure(strata=np.zeros(len(x), np.intp), subsampling_task=subsampling_task)
    config = LearnerConfig(learner=learner, folds=1 if learner == "published" else 2, repeats=1)
    tuning = CrossFitTuning(max_full_sample_rows=max_full_sample_rows)
    return cross_fit_tasks(Matrix.from_source(InMemorySource(Block(x))), tasks, rows, config, tuning=tuning)


def simulate_tasks(column_count):
    """Return the covariates, the tasks by name, and the true predictions by name."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROW_COUNT, column_count))
    x0, x1, x2 = x.T[:3, :, None]
    noise = rng.normal(0, 0.5, (3, ROW_COUNT))
    propensity = expit(x0 - 1)
    instrument = rng.binomial(1, propensity[:, 0])
    compliance = expit(x1)
    doses = np.c_[10 + 0.5 * x0[:, 0] + rng.standard_normal(ROW_COUNT), rng.standard_normal(ROW_COUNT)]
    dose_response = x1 + doses @ [[1], [-1]]
    row_index = rng.permutation(np.repeat(np.arange(ROW_COUNT), rng.integers(3, size=ROW_COUNT)))
    period = rng.choice(PERIODS, len(row_index))
    hazard = expit(x2[row_index] + PERIODS - 1)
    factual_hazard = np.take_along_axis(hazard, period[:, None], 1)
    events = rng.binomial(1, factual_hazard[:, 0])
    risks = softmax((x0[:, :, None] + [[0], [1]]) * [0, 1, -1], axis=2)
    cause = (rng.random((ROW_COUNT, 1)) > risks[np.arange(ROW_COUNT), instrument].cumsum(1)[:, :-1]).sum(1)
    by_instrument = {"conditioning": instrument, "evaluation_points": np.arange(2)}
    by_period = {"conditioning": period, "row_index": row_index}
    dose_outcome = dose_response[:, 0] + noise[0]
    uptake = instrument * rng.binomial(1, compliance[:, 0])
    cases = [
        (
            build_task("instrument", Multinomial(2), instrument, is_inverted=True),
            np.c_[1 - propensity, propensity],
        ),
        (
            build_task(
                "uptake", Binomial(), uptake, weighting_tasks=("instrument", "known"), **by_instrument
            ),
            compliance * [0, 1],
        ),
        (
            build_task(
                "marginal", Gaussian(), 2 * instrument + noise[1], weighting_tasks=("known", "hazard")
            ),
            2 * propensity,
        ),
        (build_task("known", Binomial(), instrument, known_values=propensity, is_inverted=True), propensity),
        (
            build_task(
                "curve",
                Gaussian(),
                dose_outcome,
                conditioning=doses,
                evaluation_points=DOSES,
                weighting_tasks=("known",),
            ),
            x1 + DOSES @ [1, -1],
        ),
        (build_task("dose", Gaussian(), dose_outcome, conditioning=doses), dose_response),
        (
            build_task(
                "hazard", Binomial(), events, evaluation_points=PERIODS[::-1], is_inverted=True, **by_period
            ),
            hazard[:, ::-1],
        ),
        (build_task("factual_hazard", Binomial(), events, **by_period), factual_hazard),
        (build_task("cause", Multinomial(3), cause, **by_instrument), risks),
    ]
    return x, {task.name: task for task, _ in cases}, {task.name: expected for task, expected in cases}


@pytest.mark.parametrize("learner", ["auto", "fast-nn", LINEAR_PAIR], ids=["auto", "fast-nn", "sklearn"])
@pytest.mark.parametrize(
    ("column_count", "max_full_sample_rows", "subsampling_task"),
    [(4, ROW_COUNT, None), (140, 1500, "instrument")],
    ids=["narrow", "wide-subsampled"],
)
def test_cross_fit_tasks_recovers_regression_functions(
    learner, column_count, max_full_sample_rows, subsampling_task
):
    x, tasks, expected = simulate_tasks(column_count)
    nuisances = fit_tasks(
        x,
        list(tasks.values()),
        learner,
        subsampling_task=subsampling_task,
        max_full_sample_rows=max_full_sample_rows,
    )
    for name, expected_mean in expected.items():
        mean = nuisances.predictions[name].mean
        assert mean.shape == expected_mean.shape, name
        max_error = 0.45 * expected_mean.std()
        assert np.sqrt(np.mean((mean - expected_mean) ** 2)) < max_error, name
        # Ignoring the subsampling would shift "instrument" by 0.1 and "marginal" by 0.2.
        assert mean.mean(0) == pytest.approx(expected_mean.mean(0), abs=0.07), name
    assert nuisances.predictions["uptake"].mean[:, 0].mean() < 0.02
    assert nuisances.predictions["instrument"].uncalibrated_mean[:, 1].mean() == pytest.approx(0.3, abs=0.03)
    np.testing.assert_array_equal(nuisances.predictions["known"].mean, expected["known"])
    assert "known" not in {score.target for score in nuisances.scores}


def test_cross_fit_tasks_holds_out_task_rows_with_their_sample_row():
    x, tasks, _ = simulate_tasks(4)
    task = tasks["factual_hazard"]
    task = replace(task, family=Gaussian(), conditioning=None)
    original = fit_tasks(x, [task], LINEAR_PAIR, max_full_sample_rows=1500)
    is_held_out = original.folds[0, task.row_index] == 0
    flipped_task = replace(task, response=np.where(is_held_out, 1 - task.response, task.response))
    flipped = fit_tasks(x, [flipped_task], LINEAR_PAIR, max_full_sample_rows=1500)
    difference = np.abs(flipped.predictions[task.name].mean - original.predictions[task.name].mean)
    assert difference[is_held_out].max() < 1e-5
    assert difference[~is_held_out].mean() > 0.1


@pytest.mark.parametrize("learner", ["auto", "published"])
def test_cross_fit_tasks_accepts_only_known_tasks(learner):
    x, tasks, expected = simulate_tasks(4)
    nuisances = fit_tasks(x, [tasks["known"]], learner)
    np.testing.assert_array_equal(nuisances.predictions["known"].uncalibrated_mean, expected["known"])


@pytest.mark.parametrize(
    ("name", "changes", "learner", "code"),
    [
        ("dose", {}, "published", "published_task_unsupported"),
        ("hazard", {}, "published", "published_task_unsupported"),
        ("uptake", {}, "auto", "unknown_task_name"),
        ("known", {"known_values": np.zeros(ROW_COUNT)}, "auto", "invalid_task_shape"),
        ("dose", {"conditioning": np.full(ROW_COUNT, 0.5)}, "auto", "invalid_task_indices"),
        ("hazard", {"evaluation_points": np.array([7])}, "auto", "invalid_task_indices"),
    ],
)
def test_cross_fit_tasks_rejects_invalid_task(name, changes, learner, code):
    x, tasks, _ = simulate_tasks(4)
    with pytest.raises(InputError) as error:
        fit_tasks(x, [replace(tasks[name], **changes)], learner)
    assert error.value.code == code


def test_published_fits_discrete_conditioning_beside_known_task():
    x, tasks, expected = simulate_tasks(4)
    network = replace(PUBLISHED_NETWORK, hidden=(32, 32), learning_rate=0.02, ridge=10)
    nuisances = cross_fit_tasks(
        Matrix.from_source(InMemorySource(Block(x))),
        [tasks[name] for name in ("instrument", "uptake", "known")],
        RowStructure(strata=np.zeros(ROW_COUNT, np.intp)),
        LearnerConfig(learner="published"),
        tuning=CrossFitTuning(published_network=network),
    )
    for name, prediction in nuisances.predictions.items():
        assert np.sqrt(np.mean((prediction.mean - expected[name]) ** 2)) < 0.3 * expected[name].std(), name
