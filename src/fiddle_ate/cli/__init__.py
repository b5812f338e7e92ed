"""The `fiddle` command. It imports `actions` lazily, so that help does not import NumPy."""

import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from fiddle_ate.cli.commands import build_app
from fiddle_ate.cli.streams import discard_unwritable_output, render_for_shell
from fiddle_ate.errors import InputError
from fiddle_ate.messages import cli as messages

ERROR_STATUS = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`. Invalid input gives a short message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may not represent every column name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app = build_app(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="fiddle", windows_expand_args=False)
    except InputError as error:
        _exit_with_error(error.message)
    except OSError as error:
        _exit_with_error(str(error))
    except MemoryError:
        _exit_with_error(messages.command_out_of_memory())
    finally:
        discard_unwritable_output()


def _exit_with_error(message: str) -> NoReturn:
    print(f"Error: {render_for_shell(message)}", file=sys.stderr)
    sys.exit(ERROR_STATUS)
