"""The connection to a Dask scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fiddle_ate.errors import InputError
from fiddle_ate.messages import cli as messages

CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_scheduler(
    address: str | None, timeout_seconds: float = CONNECT_TIMEOUT_SECONDS
) -> Iterator[Any]:
    """Yield a Dask client for `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        from dask.distributed import Client
    except ImportError as error:
        raise InputError(messages.scheduler_requires_dask()) from error
    try:
        client = Client(address, timeout=timeout_seconds, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(messages.unreachable_scheduler(address=address, cause=str(error))) from error
    with client:
        yield client
