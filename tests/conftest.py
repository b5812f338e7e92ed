"""Fixtures that the tests of several packages use."""

import os
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from fiddle_ate.nuisance.config import CrossFitTuning, use_tuning
from fiddle_ate.nuisance.posterior.joint_model import Effort
from fiddle_ate.nuisance.posterior.pipeline import ChainSchedule
from fiddle_ate.runtime.streaming_config import StreamingConfig, use_streaming_config

DATA_DIRECTORY = Path(os.environ.get("FIDDLE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
SHORT_CHAINS = CrossFitTuning(
    chain_schedule=ChainSchedule(
        pilot=Effort(chain_count=1, reference_step_count=300, draw_count=4),
        short=Effort(chain_count=2, reference_step_count=300, draw_count=4),
        long=Effort(chain_count=2, reference_step_count=400, draw_count=4),
    )
)


@pytest.fixture(scope="session", autouse=True)
def short_chains():
    """Shorten the Markov chains, which would take most of the time of a small fit."""
    with use_tuning(SHORT_CHAINS):
        yield


@pytest.fixture(scope="session", autouse=True)
def single_native_thread():
    """Limit BLAS and OpenMP outside of fits too: their idle threads spin, which slows the other workers."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def default_chains():
    """Restore the default chains, for a test of statistical accuracy or a comparison with a subprocess.

    Such a test must not share a cached fit with tests that use the short chains.
    """
    with use_tuning(CrossFitTuning()):
        yield


@pytest.fixture(scope="session")
def public_data():
    """Return a function that gives the path of a public data set, or skips the test if it is absent."""

    def get_path(name):
        if not (DATA_DIRECTORY / name).exists():
            pytest.skip(f"{name} is not shipped with the project; set FIDDLE_DATA to its directory")
        return DATA_DIRECTORY / name

    return get_path


@pytest.fixture(scope="session")
def client():
    """Start a Dask cluster of two worker processes on loopback. It restarts a worker that terminates."""
    import dask
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    # The default monitors poll every 10 to 100 ms, which uses CPU for the rest of the test run.
    monitor_config = {
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "5s",
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.worker.memory.monitor-interval": "2s",
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(monitor_config),
        LocalCluster(processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def streaming():
    """Stream small files as large ones are streamed: in several partitions, column batches and blocks."""
    config = StreamingConfig(
        max_resident_cells=0,
        max_resident_sample_bytes=0,
        parquet_partition_cells=20_000,
        array_partition_cells=20_000,
        column_batch_cells=10_000,
        column_batches_per_task=2,
        scratch_block_cells=30_000,
    )
    with use_streaming_config(config):
        yield config
