"""Run the code blocks of each page of the documentation, in order, in an empty directory.

Python blocks share one namespace. Of a shell block the `fiddle` commands are run; where the input is only a
placeholder, the options are still parsed. A block after `<!-- not run -->` is only compiled or parsed.
"""

import re
import shlex
from pathlib import Path

import matplotlib
import pytest
import typer

from fiddle_ate.cli import main
from fiddle_ate.cli.commands import build_app
from fiddle_ate.reporting.command_line import FLAGS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.M | re.S)

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def extract_commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("fiddle "):
            yield shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]


def run_or_parse_command(argv, is_runnable):
    command, *arguments = argv
    is_placeholder = command in ("estimate", "show", "predict") and not Path(arguments[0]).exists()
    if "--help" not in argv and (is_placeholder or not is_runnable or "--scheduler" in argv):
        typer.main.get_command(build_app(argv)).commands[command].make_context(command, arguments)
        return
    with pytest.raises(SystemExit) as exit_info:
        main(argv)
    assert exit_info.value.code == 0, shlex.join(argv)


@parametrize_pages
def test_documentation_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    for block in CODE_BLOCK_PATTERN.finditer(text):
        is_skipped, language, code = block.groups()
        if language == "python":
            program = compile("\n" * text.count("\n", 0, block.start(3)) + code, page, "exec")
            if not is_skipped:
                exec(program, namespace)
        elif language in ("sh", "bash"):
            for argv in extract_commands(code):
                run_or_parse_command(argv, is_runnable=not is_skipped)


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


@parametrize_pages
def test_documentation_links_resolve(page):
    def list_anchors(target):
        headings = re.findall(r"^#+ (.*)", read_prose(target), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`[^`\n]*`", "", read_prose(page)))
    targets = [(page.parent / name if name else page, anchor) for name, anchor in links]
    assert [
        (target.name, anchor)
        for target, anchor in targets
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ] == []


def test_reference_lists_every_flag():
    documented = set(re.findall(r"--[a-z-]+", (ROOT / "docs" / "reference.md").read_text("utf-8")))
    assert {flag.spelling for flag in FLAGS.values()} - documented == set()
