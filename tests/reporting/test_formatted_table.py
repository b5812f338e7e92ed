import csv
import io
import math
import shutil
import subprocess
from dataclasses import dataclass
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

from fiddle_ate.messages.core import Message
from fiddle_ate.reporting.number_format import (
    format_estimate,
    format_interval,
    format_p_value,
    format_percent,
    format_significant,
)
from fiddle_ate.reporting.tables.formatted import build_formatted_table
from fiddle_ate.reporting.tables.table import ColumnarRecords, Table

SPECIAL_NAMES = [
    "<b>bold</b> & <script>x</script>",
    "=1+1",
    "+dose",
    "-dose",
    "@home",
    "a|b `c` *d* _e_ [f](g) ~~h~~ &amp;",
    r"50% of $x_1^2$ #1 {a} \input{b} \\",
    "[2em] *",
    'Größe ≥ 5 µg, "β" þ ą 年齢 🙂',
]


@pytest.fixture
def special_table():
    row_count = len(SPECIAL_NAMES)
    columns = {
        "Name & <i>": SPECIAL_NAMES,
        "Estimate": [format_estimate(-1234.5, 21)] * row_count,
        "95% CI": [format_interval(-1, 2, 0.7)] * row_count,
    }
    return build_formatted_table("Title\nwith a break", columns)


class ContentCollector(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = set()
        self.texts = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    ("value", "std_error", "expected"),
    [
        (8123.456, 1234.5, "8,100"),
        (3.4405, 0.5255, "3.44"),
        (-0.08123, 0.036, "-0.081"),
        (-0.0001, 0.5, "0.00"),
        (1.23456, 0.0996, "1.23"),
        (1.2345e-9, 2e-11, "1.235e-09"),
        (2.5e15, 1e14, "2.50e+15"),
        (1.23456, 0.0, "1.23"),
        (math.inf, 0.1, "inf"),
        (math.nan, 0.1, ""),
    ],
)
def test_format_estimate_rounds_at_second_digit_of_std_error(value, std_error, expected):
    assert format_estimate(value, std_error) == expected


def test_format_estimate_bounds_rounding_error():
    rng = np.random.default_rng(0)
    for std_error in 10 ** rng.uniform(-14, 14, 2000):
        value = std_error * rng.normal() * 10 ** rng.uniform(-2, 5)
        assert abs(float(format_estimate(value, std_error).replace(",", "")) - value) <= std_error / 19


def test_number_formats_keep_small_values_nonzero():
    assert (format_p_value(1e-9), format_p_value(0.049), format_p_value(0.5)) == ("<0.001", "0.049", "0.50")
    assert (format_percent(0.001), format_percent(0), format_percent(0.256)) == ("<1%", "0%", "26%")
    assert (format_significant(123456.7), format_significant(0.0012345), format_significant(0)) == (
        "123,457",
        "0.00123",
        "0",
    )


def test_html_and_markdown_escape_names(special_table):
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(special_table.to_markdown())
    for page in (special_table.to_html(), rendered):
        content = ContentCollector(page)
        assert content.tags <= {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
        assert set(SPECIAL_NAMES) <= set(content.texts)


def test_csv_keeps_numbers_and_escapes_formulas(special_table):
    header, *rows = csv.reader(io.StringIO(special_table.to_csv()))
    assert header[1:] == ["Estimate", "95% CI, low", "95% CI, high"]
    assert [row[0].removeprefix("'") for row in rows] == SPECIAL_NAMES
    assert not any(row[0].startswith(("=", "+", "-", "@")) for row in rows)
    assert [float(cell) for cell in rows[0][1:]] == [-1234, -1, 2]


def test_text_escapes_control_characters_and_aligns_columns():
    text = build_formatted_table(
        "", {"Name": ["\x1b[2Jred\r\n", "年齢"], "n": [format_estimate(1, 1)] * 2}
    ).to_text()
    assert text.splitlines()[2:] == [r"\x1b[2Jred\r\n  1.0", "年齢            1.0"]


@dataclass
class Note:
    text: str


@pytest.mark.parametrize("is_columnar", [False, True])
def test_table_treats_messages_as_text(is_columnar):
    def build_table(texts):
        records = (
            ColumnarRecords({"text": np.array(texts, object)}, Note)
            if is_columnar
            else list(map(Note, texts))
        )
        return Table(
            records, lambda notes: build_formatted_table("", {"Note": [note.text for note in notes]})
        )

    table = build_table([Message("note", {}, (name,)) for name in SPECIAL_NAMES])
    expected = build_table(SPECIAL_NAMES)
    for method_name in ("__repr__", "_repr_html_", "to_markdown", "to_latex", "to_csv"):
        assert getattr(table, method_name)() == getattr(expected, method_name)()
    assert table.to_polars().schema == {"text": pl.String}
    assert table.to_pandas().equals(expected.to_pandas())
    assert {type(record["text"]) for record in table.to_dicts()} == {str}


def test_unrounded_csv_joins_array_fields():
    table = Table([Note(np.array([1.5, 2.0]))], layout=None)
    assert table.to_csv(rounded=False) == "text\n1.5; 2.0\n"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_packages(special_table, tmp_path):
    letters = "".join(map(chr, [*range(32, 0x250), *range(0x391, 0x3CA), *range(0x2010, 0x2030)]))
    character_table = build_formatted_table(
        "", {"Characters": [letters[start : start + 20] for start in range(0, len(letters), 20)]}
    )
    body = special_table.to_latex() + character_table.to_latex()
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-800:]
