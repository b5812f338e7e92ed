"""Which files an output may replace, and what a failed write leaves on disk."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import SIMPLE_FIT_ARGUMENTS, get_fit_without_overlap, get_simple_fit, simulate_clinic

import fiddle_ate as fa

WRITERS = {
    "study.fiddle": lambda fit, path, **options: fit.save(path, **options),
    "table.csv": lambda fit, path, **options: fit.baseline().to_csv(path, **options),
    "table.md": lambda fit, path, **options: fit.baseline().to_markdown(path, **options),
    "table.tex": lambda fit, path, **options: fit.baseline().to_latex(path, **options),
    "table.parquet": lambda fit, path, **options: fit.baseline().to_parquet(path, **options),
    "rows.csv": lambda fit, path, **options: fit.rows().save(path, **options),
}
KILL_DURING_WRITE = """
import os, pathlib, sys
from fiddle_ate.io.output.atomic_write import write_atomically
if sys.argv[1] == "named":
    vars(os).pop("O_TMPFILE", None)
with write_atomically(pathlib.Path("result.csv")) as file:
    print(oct(os.fstat(file.fileno()).st_mode & 0o777), flush=True)
    os.kill(os.getpid(), int(sys.argv[2]))
"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_output_replaces_unrecognized_file_only_with_overwrite(name):
    Path(name).write_text("id,weight\n1,80\n")
    with pytest.raises(fa.InputError, match="overwrite=True"):
        WRITERS[name](get_simple_fit(), name)
    assert Path(name).read_text() == "id,weight\n1,80\n"
    WRITERS[name](get_simple_fit(), name, overwrite=True)
    assert b"1,80" not in Path(name).read_bytes()[:20]


@pytest.mark.parametrize("name", WRITERS)
def test_output_replaces_earlier_output_in_copied_directory(name):
    Path("first").mkdir()
    WRITERS[name](get_fit_without_overlap(), Path("first", name))
    shutil.copytree("first", "second", copy_function=shutil.copyfile)
    WRITERS[name](get_simple_fit(), Path("second", name))
    assert Path("second", name).read_bytes() != Path("first", name).read_bytes()


def test_table_keeps_output_that_user_extended():
    get_simple_fit().rows().to_csv("rows.csv")
    extended = Path("rows.csv").read_text().replace("\n", ",note\n")
    Path("rows.csv").write_text(extended)
    with pytest.raises(fa.InputError, match="overwrite=True"):
        get_simple_fit().rows().to_csv("rows.csv")
    assert Path("rows.csv").read_text() == extended


def test_report_replaces_only_unedited_report():
    path = get_fit_without_overlap().report("report.html", title="First")
    get_fit_without_overlap().report(path, title="Second")
    assert os.listdir() == ["report.html"]
    path.write_bytes(path.read_bytes().replace(b"Second", b"Edited"))
    with pytest.raises(fa.InputError, match="not a report"):
        get_fit_without_overlap().report(path)


def test_output_keeps_output_of_another_kind():
    fit = get_simple_fit()
    fit.rows().to_csv("rows.csv")
    with pytest.raises(fa.InputError, match="not a table of results"):
        fit.effects().to_csv("rows.csv")
    fit.save("study.fiddle")
    with pytest.raises(fa.InputError, match="summaries only"):
        fit.save("study.fiddle", rows=False)
    fit.save("study.fiddle", rows=False, overwrite=True)
    with pytest.raises(fa.InputError, match="with rows"):
        fit.save("study.fiddle")
    fa.load("study.fiddle").save("study.fiddle")


def test_overwrite_keeps_data_under_any_path_and_after_move():
    Path("before").mkdir()
    simulate_clinic().write_csv("before/data.csv")
    table = fa.estimate("before/data.csv", **SIMPLE_FIT_ARGUMENTS, learner="fast-nn").effects()
    Path("link.csv").symlink_to("before/data.csv")
    for path in ("before/../before/data.csv", "link.csv"):
        with pytest.raises(fa.InputError, match="input of this study"):
            table.to_csv(path, overwrite=True)
    os.rename("before", "after")
    with pytest.raises(fa.InputError, match="input of this study"):
        table.to_csv("after/data.csv", overwrite=True)


@pytest.mark.parametrize("name", WRITERS)
def test_output_reports_full_disk_and_keeps_earlier_file(name, monkeypatch):
    def fail_with_full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path(name).write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail_with_full_disk)
    with pytest.raises(fa.InputError, match=r"No space left.*unchanged"):
        WRITERS[name](get_simple_fit(), name, overwrite=True)
    assert Path(name).read_text() == "earlier"
    assert os.listdir() == [name]


@pytest.mark.parametrize("temporary_file", ["named", "unnamed"])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_temporary_file_is_private_and_removed_on_signal(temporary_file, signal_number):
    command = [sys.executable, "-c", KILL_DURING_WRITE, temporary_file, str(int(signal_number))]
    process = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    )
    assert (process.returncode, process.stdout) == (-signal_number, "0o600\n")
    assert os.listdir() == []


def test_output_has_default_permissions_or_those_of_earlier_file():
    path = Path("table.md")
    Path("reference").touch()
    get_simple_fit().effects().to_markdown(path)
    assert path.stat().st_mode == Path("reference").stat().st_mode
    path.chmod(0o640)
    Path("link.md").symlink_to(path)
    get_simple_fit().means().to_markdown("link.md")
    assert Path("link.md").is_symlink()
    assert path.read_text("utf-8") == get_simple_fit().means().to_markdown()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (".", "is a directory"),
        ("absent/a.html", "no directory"),
        ("a.txt", r"end in \.html"),
        ("pipe.html", "not a regular file"),
    ],
)
def test_report_rejects_unwritable_path_with_reason(name, reason):
    os.mkfifo("pipe.html")
    with pytest.raises(fa.InputError, match=reason):
        get_simple_fit().report(name, overwrite=True)
