"""Progress on a terminal, in a log and through a callback."""

import io
import sys
import threading

import pytest

from fiddle_ate import InputError
from fiddle_ate.runtime.jit import COMPILATION_STAGE
from fiddle_ate.runtime.progress import open_progress_reporter

TIMEOUT_SECONDS = 30


@pytest.mark.parametrize(
    ("progress", "expected_lines"), [("auto", [COMPILATION_STAGE]), (True, ["Training", COMPILATION_STAGE])]
)
def test_progress_without_terminal_prints_each_stage_once(progress, expected_lines, capsys):
    with open_progress_reporter(progress) as callback:
        for completed_count in range(3):
            callback("Training", completed_count, 3)
            callback(COMPILATION_STAGE, 0, 0)
    assert capsys.readouterr() == ("", "".join(line + "\n" for line in expected_lines))


def test_progress_on_terminal_shows_stage_and_percentage(monkeypatch):
    percentage_written = threading.Event()

    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "25%" in text:
                percentage_written.set()
            return super().write(text)

    terminal = FakeTerminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with open_progress_reporter("auto") as callback:
        callback("Training [bold]", 1, 4)
        assert percentage_written.wait(TIMEOUT_SECONDS)
    assert "Training [bold]" in terminal.getvalue()


@pytest.mark.parametrize(("progress", "expected"), [(False, None), (None, None), (print, print)])
def test_progress_can_be_disabled_or_delegated(progress, expected):
    with open_progress_reporter(progress) as callback:
        assert callback is expected


def test_progress_rejects_unknown_mode():
    with pytest.raises(InputError, match="`progress` is 'yes'"), open_progress_reporter("yes"):
        pass
