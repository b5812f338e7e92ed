"""The tuning values of cross-fitting that are not user options."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from fiddle_ate.learners.fastnn.network import NetworkConfig
from fiddle_ate.nuisance import splitting
from fiddle_ate.nuisance.posterior.pipeline import ChainSchedule

PUBLISHED_NETWORK = NetworkConfig(
    hidden=(300,) * 4,
    smoothing_width=0.0,
    batch_size=64,
    learning_rate=0.003,
    ridge=40,
    penalty=3,
    tau=0.5,
    use_brier_loss=True,
)


@dataclass(frozen=True, kw_only=True)
class CrossFitTuning:
    """Defaults that tests and benchmarks may override.

    Attributes
    ----------
    max_full_sample_rows
        With more sample rows than this, the learners train on a subsample.
    published_network
        The networks of learner="published"; their number of steps follows from the number of rows.
    chain_schedule
        The number and length of the joint network's chains.
    """

    max_full_sample_rows: int = field(default_factory=lambda: splitting.MAX_FULL_SAMPLE_ROWS)
    published_network: NetworkConfig = PUBLISHED_NETWORK
    chain_schedule: ChainSchedule = field(default_factory=ChainSchedule)


_tuning = ContextVar[CrossFitTuning]("cross_fit_tuning")


def get_tuning() -> CrossFitTuning:
    """Return the tuning of the enclosing `use_tuning` block, or the default."""
    return _tuning.get(CrossFitTuning())


@contextmanager
def use_tuning(tuning: CrossFitTuning) -> Iterator[None]:
    """Apply `tuning` to the enclosed fits, and to the threads that they start."""
    with _tuning.set(tuning):
        yield
