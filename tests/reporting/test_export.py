import csv
import shutil
import subprocess

import pytest
from fixtures import OUTCOME, get_fit_with_markup_names, get_fit_without_overlap

from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.reporting.export import STANDARD_NAMES, write_figures, write_tables


@pytest.fixture(scope="module")
def context():
    return get_fit_with_markup_names().build_report_context(by="sex", on="sex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_compile_in_plain_article(context, tmp_path):
    tables = "\n\n".join(rf"\input{{{path.name}}}" for path in write_tables(context, tmp_path, "tex"))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-800:]


def test_csv_tables_escape_formulas(context, tmp_path):
    files = write_tables(context, tmp_path, "csv")
    assert {*STANDARD_NAMES[OutputKind.TABLE], "projection"} <= {path.stem for path in files}
    texts = [path.read_text("utf-8-sig") for path in files]
    texts += [get_fit_with_markup_names().rows().to_csv(), context.effects.to_csv(rounded=False)]
    cells = {cell for text in texts for row in csv.reader(text.splitlines()) for cell in row}
    assert "'" + OUTCOME in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@", "-1+"))]


def test_printed_output_escapes_control_characters():
    fit = get_fit_with_markup_names()
    printed = "".join(map(repr, (fit, fit.balance(), fit.baseline(), fit.selected(), fit.rows())))
    assert "\\x1b[31m+dose" in printed and "\x1b" not in printed
    assert "<script" not in fit._repr_html_() + fit.model_fit()._repr_html_()


@pytest.mark.parametrize(
    ("file_format", "signature"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")]
)
def test_write_figures_supports_format(file_format, signature, tmp_path):
    files = write_figures(
        get_fit_without_overlap().build_report_context(estimand="atc"), tmp_path, file_format
    )
    assert set(STANDARD_NAMES[OutputKind.FIGURE]) <= {path.stem for path in files}
    assert all(path.read_bytes().startswith(signature) for path in files)
