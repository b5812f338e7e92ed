"""Progress on standard error."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from fiddle_ate.errors import ParameterError
from fiddle_ate.messages import runtime as messages
from fiddle_ate.runtime.jit import COMPILATION_STAGE
from fiddle_ate.runtime.terminal import escape_for_terminal
from fiddle_ate.runtime.workers import ProgressCallback

DISPLAY_DELAY_SECONDS = 0.5  # faster work shows no bar, and does not import Rich
REFRESH_INTERVAL_SECONDS = 0.1
BAR_WIDTH = 20


class _ProgressUpdate(NamedTuple):
    stage: str
    completed_count: int
    total_count: int


@contextmanager
def open_progress_reporter(
    progress: bool | str | ProgressCallback | None = "auto",
) -> Iterator[ProgressCallback | None]:
    """Yield the progress callback that `progress` selects, or None.

    Parameters
    ----------
    progress
        "auto" draws a bar on a terminal, and elsewhere reports only the compilation of kernels. True also
        writes a line for each stage if there is no terminal. False and None report nothing. A function is
        yielded unchanged.
    """
    if callable(progress):
        yield progress
    elif progress is False or progress is None:
        yield None
    elif progress is not True and progress != "auto":
        raise ParameterError(messages.invalid_progress_mode(value=repr(progress)))
    elif sys.stderr is not None and sys.stderr.isatty():
        with _open_progress_bar() as callback:
            yield callback
    else:
        yield _create_line_reporter(include_all_stages=progress is True)


def _create_line_reporter(*, include_all_stages: bool) -> ProgressCallback:
    printed_stages: set[str] = set()
    lock = threading.Lock()

    def print_stage(stage: str, completed_count: int, total_count: int) -> None:
        with lock:
            if stage not in printed_stages and (include_all_stages or stage == COMPILATION_STAGE):
                printed_stages.add(stage)
                print(escape_for_terminal(stage), file=sys.stderr, flush=True)

    return print_stage


@contextmanager
def _open_progress_bar() -> Iterator[ProgressCallback]:
    """Show the latest stage on one line. Workers only store an update; a separate thread renders it."""
    latest_update = _ProgressUpdate("Working", 0, 0)
    finished = threading.Event()

    def store_update(stage: str, completed_count: int, total_count: int) -> None:
        nonlocal latest_update
        latest_update = _ProgressUpdate(stage, completed_count, total_count)

    def render_updates() -> None:
        if finished.wait(DISPLAY_DELAY_SECONDS):
            return
        with _create_display() as display:
            task_id = None
            displayed_stage = None
            while not finished.is_set():
                stage, completed_count, total_count = latest_update
                if task_id is None or (stage, total_count) != displayed_stage:
                    if task_id is not None:
                        display.remove_task(task_id)
                    task_id = display.add_task(escape_for_terminal(stage), total=total_count or None)
                    displayed_stage = (stage, total_count)
                display.update(task_id, completed=completed_count, refresh=True)
                finished.wait(REFRESH_INTERVAL_SECONDS)

    render_thread = threading.Thread(target=render_updates, name="fiddle-progress", daemon=True)
    render_thread.start()
    try:
        yield store_update
    finally:
        finished.set()
        render_thread.join()


def _create_display() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=BAR_WIDTH),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
