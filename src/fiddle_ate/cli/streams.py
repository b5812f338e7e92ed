"""Text for standard output, which may be redirected to a full disk, and for standard error."""

import sys
from contextlib import suppress

from fiddle_ate.errors import InputError
from fiddle_ate.messages import cli as messages
from fiddle_ate.messages.core import render_message
from fiddle_ate.runtime.terminal import escape_for_terminal
lazy from fiddle_ate.reporting.command_line import format_flag


def render_for_shell(message: str) -> str:
    """Name the options in `message` as flags, and escape its control characters except line breaks."""
    return "\n".join(map(escape_for_terminal, render_message(message, format_flag).split("\n")))


def write_stdout(text: str) -> None:
    """Write and flush `text`, or raise InputError."""
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        # Typer exits quietly, as a reader such as `head` expects.
        raise
    except OSError as error:
        raise InputError(messages.unwritable_standard_output(cause=str(error.strerror))) from error


def discard_unwritable_output() -> None:
    """Close standard output if it cannot be flushed, or Python would report the failure again at exit."""
    try:
        print(end="", flush=True)
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
