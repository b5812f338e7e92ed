import html
import io
import json
import re
import signal
import socket
import subprocess
import sys
from inspect import signature
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fixtures import get_full_fit, get_simple_fit, simulate_clinic, simulate_single_arm_violation

import fiddle_ate as fa
from fiddle_ate.cli.options import SELECTABLE_SECTIONS
from fiddle_ate.cli.scheduler import connect_to_scheduler
from fiddle_ate.reporting.command_line import FLAGS

ROLES = "--outcome score --treatment treated --covariates 'age,sex,lab_*'"
ESTIMATE = f"estimate data.csv {ROLES} --folds 3 --repeats 1 --learner fast-nn"
ESTIMATE_WITHOUT_OVERLAP = (
    "estimate no_overlap.csv --outcome y --treatment t --covariates x --folds 3 --repeats 1"
)


def test_flags_cover_library_options():
    methods = ("effects", "sensitivity", "heterogeneity", "effect_curve", "overlap", "predict_effect")
    functions = [fa.estimate, *(getattr(fa.Fit, name) for name in methods)]
    names = {name for function in functions for name in signature(function).parameters}
    assert names - {flag.field_name for flag in FLAGS.values()} == {"self", "new_data"}


def test_event_flag_accepts_single_outcome(run_fiddle):
    run = run_fiddle(
        "estimate data.csv --outcome later,status --event status=ill --treatment arm --control placebo "
        "--covariates age,sex --folds 2 --repeats 1 --n-jobs 1"
    )
    assert (run.status, run.stderr) == (0, "")


def test_json_matches_library_with_every_role(run_fiddle):
    run = run_fiddle(
        "estimate data.csv --outcome later,status --event ill --treatment "
        "arm --control placebo --cluster site "
        "--covariates age,sex --covariates 'lab_*' --weights weight --folds 3 --repeats 2 --n-jobs 1 "
        "--estimand att --by region --joint --level 0.9 --json"
    )
    expected = get_full_fit().effects("att", by="region", joint=True, level=0.9).to_dicts()
    assert (run.status, run.stderr) == (0, "")
    assert json.loads(run.stdout)["effects"] == [pytest.approx(record) for record in expected]


def test_demo_estimate_is_closer_than_raw_difference(run_fiddle):
    result = json.loads(run_fiddle("demo --json").stdout)
    (effect,) = result["effects"]
    truth = result["truth"]
    assert abs(effect["estimate"] - truth) < 4 * effect["std_error"] < abs(result["raw_difference"] - truth)


def test_show_extends_saved_query(run_fiddle):
    first = run_fiddle(f"{ESTIMATE} --estimand att --by region --save new.fiddle")
    assert "per-row data" in first.stderr and "--summaries-only" in first.stderr
    assert run_fiddle("show new.fiddle").stdout == first.stdout
    for flags, expected in (("--level 0.9", ("att", "region", 0.9)), ("--reset", ("ate", None, 0.95))):
        effect = json.loads(run_fiddle(f"show new.fiddle --json {flags}").stdout)["effects"][0]
        assert (effect["estimand"], effect["by"], effect["level"]) == expected


def test_show_prints_every_section_as_text_and_json(run_fiddle):
    command = "show study.fiddle --show all --top 3 --cf-y 0.1 --on sex --quantiles 3 --curves age --df 1"
    result = json.loads(run_fiddle(f"{command} --json").stdout)
    fit = get_simple_fit()
    assert {name.replace("-", "_") for name in SELECTABLE_SECTIONS} | {"effects", "curves"} <= result.keys()
    assert result["sensitivity"] == fit.sensitivity(cf_y=0.1).to_dict()
    assert result["heterogeneity"] == fit.heterogeneity("sex", groups=3).to_dict()
    assert result["curves"] == fit.effect_curve("age", df=1).to_dicts()
    text = run_fiddle(command).stdout
    assert repr(fit.overlap(top=3)) in text and repr(fit.balance()) in text


def test_report_command_reproduces_output(run_fiddle):
    flags = (
        "--missing age=-99 --exclude lab_5 --seed 3 --trim auto --pairs "
        "--benchmark lab_0,lab_1 --benchmark age"
    )
    first = run_fiddle(f"{ESTIMATE} {flags} --report first.html")
    command = html.unescape(
        re.search("<pre>fiddle (.*?)</pre>", Path("first.html").read_text("utf-8"), re.S)[1]
    )
    repeated = run_fiddle(command.replace("\\\n", ""))
    assert "as strong as measured covariates" in first.stdout
    assert (repeated.status, repeated.stdout) == (0, first.stdout)


def test_save_stores_results_that_need_data(run_fiddle):
    wide = pl.DataFrame(np.random.default_rng(0).standard_normal((600, 400)))
    simulate_clinic().hstack(wide).write_parquet("wide.parquet")
    command = ESTIMATE.replace("data.csv", "wide.parquet") + " --covariates 'column_*'"
    first = run_fiddle(f"{command} --on column_7 --curves column_8 --save wide.fiddle")
    assert (
        first.status == 0
        and run_fiddle("show wide.fiddle --on column_7 --curves column_8").stdout == first.stdout
    )
    assert "--data" in run_fiddle("show wide.fiddle --curves column_9").stderr
    assert "along column_9" in run_fiddle("show wide.fiddle --curves column_9 --data wide.parquet").stdout


def test_show_writes_tables_figures_and_rows(run_fiddle):
    run = run_fiddle(
        "show study.fiddle --tables t --table-format md --figures f --figure-format svg --rows rows.parquet"
    )
    assert run.status == 0 and len(run.stderr.splitlines()) == 3
    assert Path("t/effects.md").read_text("utf-8") == get_simple_fit().effects().to_markdown()
    assert Path("f/forest.svg").exists()
    assert pl.read_parquet("rows.parquet").equals(get_simple_fit().rows().to_polars())


def test_summary_file_shows_reports_and_predicts(run_fiddle):
    assert run_fiddle("show study.fiddle --save shared.fiddle --summaries-only").status == 0
    assert run_fiddle("show shared.fiddle --report r.html").stdout == run_fiddle("show study.fiddle").stdout
    assert "Not reported" not in Path("r.html").read_text("utf-8")
    simulate_clinic(30, seed=1).drop("score", "treated").write_csv("new.csv", separator=";")
    expected = get_simple_fit().predict_effect(simulate_clinic(30, seed=1))
    printed = pl.read_csv(io.StringIO(run_fiddle("predict shared.fiddle new.csv").stdout))
    assert printed["effect"].to_numpy() == pytest.approx(expected)
    assert run_fiddle("predict shared.fiddle new.csv --output e.parquet").stdout == ""
    assert pl.read_parquet("e.parquet").equals(printed)


def test_estimate_reads_roles_from_array_files(run_fiddle):
    for name, columns in {"x": ["age", "lab_0"], "y": "score", "t": "treated"}.items():
        np.save(f"{name}.npy", simulate_clinic()[columns].to_numpy())
    run = run_fiddle("estimate x.npy --outcome y.npy --treatment t.npy --learner fast-nn --folds 3 --json")
    expected = fa.estimate(*(np.load(f"{name}.npy") for name in "xyt"), learner="fast-nn", folds=3).effects()
    assert json.loads(run.stdout)["effects"][0]["estimate"] == pytest.approx(expected[0].estimate)


def test_estimate_saves_fit_despite_positivity_violation(run_fiddle):
    run = run_fiddle(f"{ESTIMATE_WITHOUT_OVERLAP} --json --save no_overlap.fiddle")
    assert (run.status, run.stdout) == (2, "")
    assert "--estimand atc" in run.stderr and "--extrapolate" in run.stderr
    assert run_fiddle("show no_overlap.fiddle --estimand atc").status == 0


def test_estimate_reports_arms_with_overlap(run_fiddle):
    simulate_single_arm_violation().write_csv("no_overlap.csv")
    run = run_fiddle(f"{ESTIMATE_WITHOUT_OVERLAP} --control 0 --learner fast-nn --json")
    assert run.status == 2 and "t = 2" in run.stderr and "--arms 1" in run.stderr
    assert [(effect["contrast"], effect["estimand"]) for effect in json.loads(run.stdout)["effects"]] == [
        ("1 vs 0", "ate")
    ]


def test_estimate_saves_fit_despite_unknown_covariate(run_fiddle):
    assert run_fiddle(f"{ESTIMATE} --curves agee --save new.fiddle").status == 2
    assert run_fiddle("show new.fiddle").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--save data.csv", "input of this study"),
        ("--rows ./data.csv", "input of this study"),
        ("--save no_overlap.csv", "not a saved study"),
        ("--rows no_overlap.csv", "--overwrite"),
        ("--save study.fiddle --summaries-only", "--overwrite"),
        ("--save data.csv --overwrite", "input of this study"),
        ("--report absent/r.html", "no directory"),
        ("--report r.pdf", "must end in .html"),
        ("--report r.html --save r.html", "same file"),
        ("--tables data.csv", "Cannot create the directory"),
        ("--summaries-only", "without --save"),
        ("--estimand attt", "--estimand is 'attt'"),
        ("--level 95", "--level is 95"),
        ("--cf-y 2", "--cf-y is 2"),
        ("--quantiles 1", "--quantiles is 1"),
        ("--curves age --df 0", "--df is 0"),
        ("--top -1", "--top is -1"),
        ("--groups f", "--by, which was not given"),
        ("--show balanse", "no part 'balanse'"),
        ("--folds many", "--folds is 'many'"),
    ],
)
def test_estimate_rejects_invalid_flags_before_fitting(flags, message, run_fiddle, monkeypatch):
    monkeypatch.setattr(fa, "estimate", lambda *_, **__: pytest.fail("the fit began"))
    run = run_fiddle(f"{ESTIMATE} {flags}")
    assert (run.status, run.stdout) == (2, "") and message in run.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"estimate absent.csv {ROLES}", "absent.csv"),
        ("estimate data.csv --outcome scor --treatment treated --covariates age", "'score'"),
        ("estimate data.csv --outcome score --treatment arm --covariates age", "--control"),
        ("estimate data.csv --outcome score --treatment treated", "--covariates"),
        ("estimate data.csv --treatment treated", "--outcome"),
        ("show data.csv", "not a saved study"),
        ("show study.fiddle --save study.fiddle --summaries-only", "input of this study"),
        ("predict study.fiddle no_overlap.csv", "age"),
        ("predict study.fiddle data.csv --output data.csv", "input of this study"),
    ],
)
def test_input_error_exits_with_short_message(command, message, run_fiddle):
    run = run_fiddle(command)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr and len(run.stderr) < 500


def test_tables_never_replace_input(run_fiddle):
    before = Path("data.csv").rename("baseline.csv").read_bytes()
    assert run_fiddle(f"estimate baseline.csv {ROLES} --tables .").status == 2
    assert Path("baseline.csv").read_bytes() == before


def test_memory_error_exits_with_message(run_fiddle, monkeypatch):
    monkeypatch.setattr(fa, "estimate", lambda *_, **__: np.empty(2**60, np.uint8))
    run = run_fiddle(ESTIMATE)
    assert run.status == 2 and "memory" in run.stderr


def test_interrupt_exits_without_output(run_fiddle, monkeypatch):
    monkeypatch.setattr(fa, "estimate", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    run = run_fiddle(f"{ESTIMATE} --save new.fiddle")
    assert (run.status, run.stdout) == (130, "") and not Path("new.fiddle").exists()


def test_scheduler_connection_times_out():
    pytest.importorskip("distributed")
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        _, port = unresponsive_socket.getsockname()
        with (
            pytest.raises(fa.InputError, match="Cannot reach a Dask scheduler"),
            connect_to_scheduler(f"tcp://127.0.0.1:{port}", timeout_seconds=0.2),
        ):
            pass


@pytest.mark.parametrize("command", ["", "demo", "estimate", "show", "predict"])
def test_help_has_examples(command, run_fiddle):
    run = run_fiddle(f"{command} --help")
    assert run.status == 0 and f"fiddle {command}" in run.stdout.split("Examples:")[1]


def trace_imports(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "fiddle_ate", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    return run.stdout, {line.split("|")[-1].strip() for line in run.stderr.splitlines()}


def test_help_imports_no_numerical_library():
    _, modules = trace_imports("--help")
    assert not modules & {"numpy", "numba", "polars", "rich"}


def test_piped_estimate_is_plain_and_imports_lazily(run_fiddle):
    stdout, modules = trace_imports(*ESTIMATE_WITHOUT_OVERLAP.split(), "--estimand", "atc")
    assert stdout.startswith("Compared with t = 0") and stdout.isascii() and "\x1b" not in stdout
    assert not modules & {"matplotlib", "jinja2", "sklearn", "pandas", "dask", "rich", "scipy.stats"}
