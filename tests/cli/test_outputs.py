"""The files and messages of the command."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fiddle_ate.cli.options import QUERY_FLAGS
from fiddle_ate.cli.streams import render_for_shell
from fiddle_ate.messages.core import Option, template
from fiddle_ate.reporting.command_line import format_flag


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--tables out", "baseline.csv"),
        ("--tables out", "estimators.csv"),
        ("--figures out --figure-format svg", "ranking.svg"),
    ],
)
def test_show_writes_no_file_if_one_is_rejected(flags, name, run_fiddle):
    Path("out").mkdir()
    Path("out", name).write_text("user content")
    run = run_fiddle(f"show study.fiddle {flags}")
    assert run.status == 2
    assert name in run.stderr and "--overwrite" in run.stderr
    assert os.listdir("out") == [name]
    assert Path("out", name).read_text() == "user content"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("show study.fiddle --tables . --rows rows.csv --save copy.fiddle", "effects.csv"),
        ("predict study.fiddle data.csv --output effects.csv", "effects.csv"),
    ],
)
def test_command_repeats_without_overwrite(command, name, run_fiddle):
    Path(name).write_text("row,effect\n0,1.5\n")
    assert run_fiddle(command).status == 2
    assert run_fiddle(f"{command} --overwrite").status == 0
    assert run_fiddle(command).status == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
@pytest.mark.parametrize("arguments", ["--help", "predict study.fiddle data.csv"])
def test_command_reports_full_standard_output(arguments, run_fiddle):
    with open("/dev/full", "w") as full_device:
        command = [sys.executable, "-m", "fiddle_ate", *arguments.split()]
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert "No space left" in line


@pytest.mark.parametrize(
    "flag", ["--quantiles 1", "--cf-y 2", "--n-jobs 0", "--top -1", "--trim 0.7", "--groups a", "--arms x"]
)
def test_error_names_typed_flag(flag, run_fiddle):
    assert run_fiddle(f"show study.fiddle {flag}").stderr.startswith(f"Error: {flag.split()[0]} ")


@template
def build_advice(*, option):
    return t"Give {option}."


@pytest.mark.parametrize("labels", [("low, oral",), ("(0, 5]", "it's"), ("a'b\"c", "$HOME")])
def test_format_flag_parses_to_same_labels(labels):
    flag, value = shlex.split(format_flag(Option("arms", labels)))
    assert flag == "--arms"
    assert QUERY_FLAGS.parse_values({"arms": [value]}) == {"arms": list(labels)}


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("control", "low, oral"), "--control 'low, oral'"),
        (Option("missing", frozendict(age=(999, -1))), "--missing age=999,age=-1"),
        (Option("exclude", ("a", "b")), "--exclude a,b"),
        (Option("benchmarks", (("a", "b"), "c")), "--benchmark a,b --benchmark c"),
        (Option("extrapolate", True), "--extrapolate"),
        (Option("event"), "--event"),
        (Option("client"), "--scheduler"),
        (Option("rows", False), "--summaries-only"),
        (Option("random_state", 0), "random_state=0"),
    ],
)
def test_render_for_shell_names_flags(option, expected):
    assert render_for_shell(build_advice(option=option)) == f"Give {expected}."


def test_render_for_shell_only_escapes_user_text():
    assert render_for_shell(build_advice(option="level=2 `by` \x1b[2J")) == "Give level=2 `by` \\x1b[2J."


def test_report_with_shell_command_names_flags(run_fiddle):
    run_fiddle(
        "estimate no_overlap.csv --outcome y --treatment t --covariates x "
        "--folds 2 --repeats 1 --report r.html"
    )
    assert "--estimand atc" in Path("r.html").read_text("utf-8")


def test_predict_accepts_encoding(run_fiddle):
    expected = run_fiddle("predict study.fiddle data.csv")
    assert run_fiddle("predict study.fiddle data.csv --encoding cp1252") == expected
