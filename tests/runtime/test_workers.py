"""Parallel maps keep their order, and stop promptly when interrupted."""

import threading

import pytest

import fiddle_ate as fa
from fiddle_ate.runtime.workers import map_in_parallel, raise_if_cancelled, use_executor

TIMEOUT_SECONDS = 30


def test_map_in_parallel_preserves_order():
    later_task_finished = threading.Event()

    def run_task(item):
        if item == 0:
            assert later_task_finished.wait(TIMEOUT_SECONDS)
        later_task_finished.set()
        return item

    with use_executor(2):
        assert list(map_in_parallel(run_task, range(20))) == list(range(20))


def test_executor_interrupt_cancels_running_task():
    started = threading.Event()

    def run_task(item):
        if item == 0:
            return started.wait(TIMEOUT_SECONDS)
        while True:
            started.set()
            raise_if_cancelled()

    with pytest.raises(KeyboardInterrupt), use_executor(2):
        for _ in map_in_parallel(run_task, range(2)):
            raise KeyboardInterrupt
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fiddle")]


def test_estimate_interrupt_does_not_affect_next_fit():
    study = fa.datasets.factor_study(600, 150)

    def estimate_effect(progress):
        fit = fa.estimate(
            study.x, study.outcome, study.treatment, learner="fast-nn", folds=3, repeats=1, progress=progress
        )
        return fit.effects()[0].estimate

    def interrupt_training(stage, completed_count, total_count):
        if stage == "Training the models" and completed_count:
            raise KeyboardInterrupt

    expected = estimate_effect(False)
    with pytest.raises(KeyboardInterrupt):
        estimate_effect(interrupt_training)
    assert estimate_effect(False) == expected


@pytest.mark.parametrize("n_jobs", [0, -2, 1.5, "two"])
def test_executor_rejects_invalid_thread_count(n_jobs):
    with pytest.raises(fa.InputError, match=f"`n_jobs` is {n_jobs!r}"), use_executor(n_jobs):
        pass
