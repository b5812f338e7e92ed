"""Ordered parallel maps on threads or a Dask cluster, with progress and prompt cancellation.

Results never depend on the number of workers: work is partitioned by its size alone, BLAS runs on one
thread inside each task, and results are returned in order.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

lazy import dask

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import runtime as messages
from fiddle_ate.runtime.thread_limits import limit_current_thread, limit_native_threads

ProgressCallback = Callable[[str, int, int], None]
"""Receives (stage, completed count, total count). A total of zero means that the total is unknown."""

PENDING_TASKS_PER_THREAD = 4
EXTRA_PENDING_CLUSTER_TASKS = 8


@dataclass(frozen=True, kw_only=True)
class _ExecutionContext:
    pool: ThreadPoolExecutor | None = None
    pool_size: int = 1
    client: Any = None
    progress_callback: ProgressCallback | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)


_SERIAL_CONTEXT = _ExecutionContext()
_context = ContextVar("execution_context", default=_SERIAL_CONTEXT)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for `n_jobs`. None and -1 mean every core that the process may use."""
    if n_jobs is None or n_jobs == -1:
        return os.process_cpu_count() or 1
    if not isinstance(n_jobs, Integral) or n_jobs < 1:
        raise ParameterError(messages.invalid_thread_count(value=repr(n_jobs)))
    return int(n_jobs)


@contextmanager
def use_executor(
    n_jobs: int | None = None, client: Any = None, progress_callback: ProgressCallback | None = None
) -> Iterator[None]:
    """Set where the enclosed parallel maps run. A nested block keeps the settings of the outer one.

    Parameters
    ----------
    n_jobs
        The number of threads; None or -1 for every core.
    client
        The Dask client that runs remote tasks, if any.
    progress_callback
        Receives the progress of each stage.
    """
    pool_size = resolve_thread_count(n_jobs)
    if _context.get() is not _SERIAL_CONTEXT:
        yield
        return
    with (
        limit_native_threads(),
        ThreadPoolExecutor(pool_size, thread_name_prefix="fiddle", initializer=limit_current_thread) as pool,
    ):
        context = _ExecutionContext(
            pool=pool if pool_size > 1 else None,
            pool_size=pool_size,
            client=client,
            progress_callback=progress_callback,
        )
        try:
            with _context.set(context):
                yield
        finally:
            context.cancelled.set()


def get_dask_client() -> Any:
    """Return the Dask client of the enclosing executor block, or None."""
    return _context.get().client


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if the fit was interrupted or failed. Call between the steps of a long task."""
    if _context.get().cancelled.is_set():
        raise CancelledError


def report_progress(stage: str, completed_count: int = 0, total_count: int = 0) -> None:
    """Pass the progress of `stage` to the progress callback. An empty `stage` is not reported."""
    if stage and (callback := _context.get().progress_callback):
        callback(stage, completed_count, total_count)


def map_in_parallel[T](
    task: Callable[[Any], T], items: Sequence[Any], stage: str = "", remote: bool = False
) -> Iterator[T]:
    """Yield `task(item)` for each item, in order. A map that is nested in another runs serially.

    Parameters
    ----------
    task
        A function of one item.
    items
        The arguments of `task`.
    stage
        The name under which progress is reported.
    remote
        Whether to use the Dask cluster, if there is one. `task` and `items` must then be picklable.
    """
    context = _context.get()
    if remote and context.client is not None:
        return map_on_cluster(context.client, task, [(item,) for item in items], stage)
    if (pool := context.pool) is None or len(items) <= 1:
        return _track_progress(map(task, items), len(items), stage)
    task_context = replace(context, pool=None, client=None)

    def submit_item(item: Any) -> Future[T]:
        return pool.submit(copy_context().run, _run_in_context, task_context, task, item)

    results = _iterate_results(submit_item, items, PENDING_TASKS_PER_THREAD * context.pool_size)
    return _track_progress(results, len(items), stage)


def map_on_cluster[T](
    client: Any, task: Callable[..., T], calls: Sequence[tuple[Any, ...]], stage: str = ""
) -> Iterator[T]:
    """Yield `task(*call)` for each call, in order, from a Dask cluster.

    Parameters
    ----------
    client
        A Dask client.
    task
        A picklable function.
    calls
        The positional arguments of each call. A future among them is replaced by its value.
    stage
        The name under which progress is reported.
    """
    max_pending = EXTRA_PENDING_CLUSTER_TASKS + PENDING_TASKS_PER_THREAD * sum(client.nthreads().values())
    results = _iterate_results(_create_submitter(client, task), calls, max_pending)
    return _track_progress(results, len(calls), stage)


def submit_to_cluster(client: Any, task: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return the future of `task(*call)` for each of `calls`. The values stay on the cluster of `client`."""
    return list(map(_create_submitter(client, task), calls))


def _create_submitter(client: Any, task: Callable[..., Any]) -> Callable[[tuple[Any, ...]], Any]:
    """Send `task` once, as the result of another task: scattered data would be lost with their worker."""
    with _suppress_large_graph_warning():
        task_future = client.submit(partial(_return_argument, task), pure=False)

    def submit_call(call: tuple[Any, ...]) -> Any:
        with _suppress_large_graph_warning():
            return client.submit(_run_serially, task_future, *call, pure=False)

    return submit_call


def _suppress_large_graph_warning() -> AbstractContextManager[Any]:
    """Suppress Dask's warning to scatter, which `_create_submitter` avoids on purpose."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})


def _return_argument[T](value: T) -> T:
    return value


def _track_progress[T](results: Iterator[T], total_count: int, stage: str) -> Iterator[T]:
    report_progress(stage, 0, total_count)
    for completed_count, result in enumerate(results, 1):
        report_progress(stage, completed_count, total_count)
        yield result


def _iterate_results(submit: Callable[[Any], Any], items: Sequence[Any], max_pending: int) -> Iterator[Any]:
    """Keep at most `max_pending` tasks submitted, so that unconsumed results cannot fill memory."""
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _run_in_context[T](context: _ExecutionContext, task: Callable[[Any], T], item: Any) -> T:
    _context.set(context)
    raise_if_cancelled()
    return task(item)


def _run_serially[T](task: Callable[..., T], *arguments: Any) -> T:
    with use_executor(1):
        return task(*arguments)
