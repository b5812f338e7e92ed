import shlex
from typing import NamedTuple

import pytest
from fixtures import get_simple_fit, simulate_clinic, simulate_positivity_violation

from fiddle_ate.cli import main


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_fiddle(tmp_path, monkeypatch, capsys):
    """Run a command in a directory that holds data.csv, no_overlap.csv and a saved study.fiddle."""
    monkeypatch.chdir(tmp_path)
    simulate_clinic().write_csv("data.csv")
    simulate_positivity_violation().write_csv("no_overlap.csv")
    get_simple_fit().save("study.fiddle")

    def run_command(command):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command))
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
