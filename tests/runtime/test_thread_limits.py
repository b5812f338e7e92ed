"""BLAS and OpenMP use one thread during a fit, and the caller's limits afterwards."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from fixtures import simulate_positivity_violation
from threadpoolctl import threadpool_info, threadpool_limits

import fiddle_ate as fa

TIMEOUT_SECONDS = 120
CALLER_LIMIT = 3
LATE_IMPORT_PROGRAM = """
import numpy as np
from threadpoolctl import threadpool_info
import fiddle_ate as fa
from fiddle_ate.runtime.workers import use_executor

with use_executor(1):
    pass
from sklearn.dummy import DummyClassifier, DummyRegressor

def get_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}

limits = set()

class RecordingRegressor(DummyRegressor):
    def fit(self, X, y):
        limits.update(get_limits())
        return super().fit(X, y)

x = np.random.default_rng(0).normal(size=(200, 3))
learner = (RecordingRegressor(), DummyClassifier())
for n_jobs in (1, 2):
    fa.estimate(x[:, :2], x[:, 2], np.arange(200) % 2, learner=learner, folds=2, repeats=1, n_jobs=n_jobs)
print(limits, get_limits())
"""


def get_blas_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_estimate_limits_openmp_loaded_later_in_every_thread():
    environment = os.environ | {"OMP_NUM_THREADS": str(CALLER_LIMIT)}
    output = subprocess.check_output([sys.executable, "-c", LATE_IMPORT_PROGRAM], env=environment, text=True)
    assert output == f"{{1}} {{{CALLER_LIMIT}}}\n"


def test_overlapping_fits_hold_blas_limit_and_restore_it():
    first_started = threading.Event()
    second_started = threading.Event()
    first_finished = threading.Event()
    limits_during_fits = set()

    def run_fit(started, resume):
        def record_limits(stage, completed_count, total_count):
            started.set()
            assert resume.wait(TIMEOUT_SECONDS)
            limits_during_fits.update(get_blas_limits())

        fa.estimate(
            simulate_positivity_violation(200),
            "y",
            "t",
            "x",
            folds=2,
            repeats=1,
            n_jobs=1,
            progress=record_limits,
        )

    # A first fit loads every BLAS library, so that the caller's limit applies to all of them.
    fa.estimate(simulate_positivity_violation(200), "y", "t", "x", folds=2, repeats=1)
    with threadpool_limits(CALLER_LIMIT), ThreadPoolExecutor(2) as pool:
        first = pool.submit(run_fit, first_started, second_started)
        assert first_started.wait(TIMEOUT_SECONDS)
        second = pool.submit(run_fit, second_started, first_finished)
        first.result()
        first_finished.set()
        second.result()
        assert limits_during_fits == {1}
        assert get_blas_limits() == {CALLER_LIMIT}
