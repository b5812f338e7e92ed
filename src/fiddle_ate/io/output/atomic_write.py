"""Writes a file under its final name only once it is complete, and leaves no temporary file."""

import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

PRIVATE_MODE = 0o600
DEFAULT_MODE = 0o666
PRIVATE_UMASK = 0o077
DESCRIPTOR_DIRECTORY = "/proc/self/fd"
TERMINATION_SIGNALS = [
    signal_number for signal_number in signal.Signals if signal_number.name in ("SIGTERM", "SIGHUP")
]

_UMASK_LOCK = threading.Lock()


@contextmanager
def write_atomically(target: Path) -> Iterator[BinaryIO]:
    """Yield a private file that replaces `target` on success, with the permissions of `target` if any."""
    temporary_path = target.with_name(f".fiddle-{os.urandom(6).hex()}.part")
    with _remove_on_exit(temporary_path):
        unnamed_file = _open_unnamed_file(target.parent)
        with unnamed_file or open(temporary_path, "xb", opener=partial(os.open, mode=PRIVATE_MODE)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed_file:
                os.link(f"{DESCRIPTOR_DIRECTORY}/{file.fileno()}", temporary_path, follow_symlinks=True)
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else DEFAULT_MODE & ~_get_umask()
        os.replace(temporary_path, target)
        # A file system without permissions, such as FAT, rejects chmod.
        with suppress(OSError):
            target.chmod(mode)


def _open_unnamed_file(directory: Path) -> BinaryIO | None:
    """Open a file that the kernel removes however the process ends. Only local Linux file systems can."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(DESCRIPTOR_DIRECTORY):
        with suppress(OSError):
            return open(os.open(directory, os.O_TMPFILE | os.O_WRONLY, PRIVATE_MODE), "wb")
    return None


@contextmanager
def _remove_on_exit(path: Path) -> Iterator[None]:
    """Remove `path` after the block, or before a signal's default action ends the process within it."""

    def remove_and_terminate(signal_number: int, frame: Any) -> None:
        path.unlink(missing_ok=True)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    # Only the main thread may set a handler, and handlers that the caller installed are kept.
    signals = TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else []
    unhandled_signals = [
        signal_number for signal_number in signals if signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    for signal_number in unhandled_signals:
        signal.signal(signal_number, remove_and_terminate)
    try:
        yield
    finally:
        for signal_number in unhandled_signals:
            signal.signal(signal_number, signal.SIG_DFL)
        path.unlink(missing_ok=True)


def _get_umask() -> int:
    with _UMASK_LOCK:
        umask = os.umask(PRIVATE_UMASK)
        os.umask(umask)
    return umask
