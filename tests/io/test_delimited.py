"""Malformed rows, encodings and decimal marks of delimited text."""

import numpy as np
import polars as pl
import pytest

import fiddle_ate as fa
from fiddle_ate.io.readers import delimited, open_table
from fiddle_ate.io.readers.record_index import match_bytes
from fiddle_ate.options.fitting import ReadOptions
from fiddle_ate.runtime.workers import use_executor
from tests.data.studies import capture_error_message, get_variable, prepare_sample, simulate_basic_frame

FRAME = simulate_basic_frame(60).select(pl.col("y", "t", "x").round(2))
HEADER = "y,t,x,note"
ROWS = [f"{y},{t},{x},{('', 'seen')[index % 2]}" for index, (y, t, x) in enumerate(FRAME.rows())]


@pytest.fixture
def write_lines(tmp_path):
    def write(lines, encoding="utf-8"):
        path = tmp_path / "study.csv"
        path.write_bytes("\n".join([*lines, ""]).encode(encoding))
        return path

    return write


@pytest.mark.parametrize("covariates", ["x", "*"])
@pytest.mark.parametrize(
    ("inserted_rows", "expected"),
    [
        (["1.5,1,0.3"], "Line 12 has 3 of 4 cells"),
        (["1.5"], "Line 12 has 1 of 4 cells"),
        (["unknown,1,0.3"], "Line 12 has 3 of 4 cells"),
        (["1.5,1,0,3,"], "Line 12 has more cells"),
        (["1.5,1,0,3,", "1.5,1,0.3"], "Line 12 has more cells"),
        (["1.5,1,0.3,,,late"], "Line 12 has more cells"),
        (['1.5,1,0.3,"two', 'lines"', "1.5,1"], "Line 14 has 2 of 4 cells"),
        (['1.5,1,0.3,"dizzy', *ROWS[:3], '1.5,1,0.3,"tired'], "starts on line 12"),
        (['1.5,1,0.3,"dizzy"\r#'], "starts on line 12"),
        (['1.5,1,0.3,"', *ROWS[:3], '1.5,1,0.3,"'], "starts on line 12"),
    ],
)
def test_estimate_rejects_malformed_row_by_line(write_lines, inserted_rows, expected, covariates):
    path = write_lines([HEADER, *ROWS[:10], *inserted_rows, *ROWS[10:]])
    with pytest.raises(fa.InputError, match=expected):
        fa.estimate(path, "y", "t", covariates)


@pytest.mark.parametrize(
    "note", ['"first, second,\nthird, fourth, fifth, sixth"', '5" tall', '"Big" Jim', ' "a, b"', r'"a\", b"']
)
def test_delimited_accepts_quotes_in_unused_column(write_lines, note):
    sample = prepare_sample(write_lines([HEADER, f"9.5,1,0.3,{note}", *ROWS]), covariates="x")
    assert sample.y[:, 0].tolist() == [9.5, *FRAME["y"]]


def test_delimited_accepts_multiline_cell_between_quoted_separators(write_lines):
    path = write_lines(["a,b,y,t", '"1, 234,5","two', 'lines",-7,"x,z"'])
    assert open_table(path, ReadOptions(), ["y", "t"]).read_columns(["b"], ())["b"].to_list() == [
        "two\nlines"
    ]


def test_delimited_accepts_trailing_separator_if_last_column_is_complete(write_lines):
    lines = FRAME.write_csv().splitlines()
    lines[5] += ",,"
    assert get_variable(prepare_sample(write_lines(lines)), "x").values.tolist() == FRAME["x"].to_list()


def test_delimited_keeps_first_row_in_scientific_notation(write_lines):
    lines = ["y,t,x", *(f"{y:e},{t:e},{x:e}" for y, t, x in FRAME.rows())]
    assert prepare_sample(write_lines(lines)).y[:, 0].tolist() == FRAME["y"].to_list()


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_delimited_names_headerless_columns_by_index(write_lines, separator):
    path = write_lines(FRAME.write_csv(include_header=False, separator=separator).splitlines())
    assert prepare_sample(path, "x0", "x1").y[:, 0].tolist() == FRAME["y"].to_list()
    assert "no header" in capture_error_message(path)


@pytest.mark.parametrize("error_value", ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#¡VALOR!"])
def test_delimited_reads_spreadsheet_error_as_missing(write_lines, error_value):
    sample = prepare_sample(write_lines([HEADER, f"{error_value},1,{error_value},seen", *ROWS]))
    assert np.isnan([sample.y[0, 0], get_variable(sample, "x").values[0]]).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_open_table_detects_encoding_of_short_files(write_lines, encoding):
    for word in ["âge", "año", "größe", "µg", "°C", "£", "€", "SÃO", "½", "l\u2019œil", "Škoda", "plain"]:
        table = open_table(write_lines([f"y,t,{word}", "1,0,2"], encoding), ReadOptions(), ["y", "t"])
        assert table.names[2] == word
        path = write_lines([HEADER, *ROWS, f"1,0,2,{word}"], encoding)
        assert open_table(path, ReadOptions(), ["y", "t"]).read_columns(["note"], ())["note"][-1] == word


def test_delimited_detects_encoding_from_last_line_of_large_file(write_lines):
    path = write_lines([HEADER, *ROWS * 300, "1,0,2,£5"], "cp1252")
    assert open_table(path, ReadOptions(), ["y", "t"]).read_columns(["note"], ())["note"][-1] == "£5"


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_estimate_rejects_unknown_encoding(write_lines, encoding):
    assert f"`encoding` is {encoding!r}" in capture_error_message(
        write_lines([HEADER, *ROWS]), encoding=encoding
    )


def test_estimate_rejects_late_thousands_separator(write_lines):
    rows = [f"{500 + index % 499},{index % 2},{index % 7}" for index in range(delimited.SAMPLE_CELLS)]
    path = write_lines(["y,t,x", *rows, "1.040,1,3"])
    with pytest.raises(fa.InputError, match=r"'1\.040'.*`decimal`"):
        fa.estimate(path, "y", "t", "x")
    assert prepare_sample(path, decimal=",").y[-1, 0] == 1040


def test_delimited_infers_decimal_mark_from_late_cell_of_unused_column(write_lines):
    rows = [f"1.{101 + index % 9};{index % 2};{index % 7};1" for index in range(delimited.SAMPLE_CELLS)]
    assert prepare_sample(write_lines(["y;t;x;dose", *rows, "1.101;1;3;0,5"]), covariates="x").y[0, 0] == 1101


def test_delimited_reads_late_irregular_spacing(write_lines):
    rows = [f"{index % 11} {index % 2} {index % 7}" for index in range(delimited.SAMPLE_CELLS)]
    assert prepare_sample(write_lines(["y t x", *rows, " 12  1   3"])).y[-1, 0] == 12


@pytest.mark.parametrize("note", ['"a"\r\r', f'"{"a," * 100}"'], ids=["two_returns", "long_cell"])
def test_delimited_reads_quoted_cell_at_every_byte_alignment(write_lines, note):
    lines = ["y,t,note", *(f"{'1' * length},0,{note}" for length in range(1, 130))]
    table = open_table(write_lines(lines), ReadOptions(), ["y", "t"])
    assert table.read_columns(["note"], ())["note"].to_list() == [note.strip('"\r')] * 129


@pytest.mark.parametrize(
    ("first_cell", "last_cell", "expected"),
    [
        ("0.5", "1.234", "."),
        ("0.5", "0,5", None),
        ("0.5", '"-1.234.567"', None),
        ("0.5", "-\uff11.\uff12\uff13\uff14.\uff15\uff16\uff17", None),
        ("0.5", f"0,{'5' * 200}", None),
        ("1.234", "-1.234", None),
        ("1.234", "0.234", "."),
        ("1.234", "1.2345", "."),
        ("1.234", "1234,567", ","),
    ],
)
def test_infer_decimal_uses_first_and_last_cell(write_lines, first_cell, last_cell, expected):
    path = write_lines(["y;t;x", f"{first_cell};0;1", *["8.123;1;2"] * 3000, f"8.123;1;{last_cell}"])
    assert open_table(path, ReadOptions(), ["y", "t"]).parse_context.infer_decimal() == expected


@pytest.mark.parametrize("quote", ["", '"'])
def test_delimited_keeps_text_only_for_column_with_integer_and_padded_group(write_lines, quote):
    rows = [["8.123"] * 4] * delimited.SAMPLE_CELLS + [["8.000", "987", "987", "987"], [], ["1.040"] * 4]
    rows.append(["1.041", "1.041", "1.04", "1.0415"])
    lines = ["y,t,a,b", *(",".join(f"{quote}{cell}{quote}" for cell in row) for row in rows)]
    table = open_table(write_lines(lines), ReadOptions(), ["y", "t"])
    assert table.read_columns(table.names, ()).dtypes == [pl.Float64, pl.String, pl.Float64, pl.Float64]


@pytest.mark.parametrize("thread_count", [1, 2])
def test_match_bytes_equals_direct_comparison_across_blocks(thread_count):
    content = np.random.default_rng(0).bytes(9_000_001)
    data = np.frombuffer(content, np.uint8)[3:]
    with use_executor(thread_count):
        words = match_bytes(content, 3, ord("0"), ord("9"))
    bits = np.unpackbits(words.view(np.uint8), bitorder="little").view(bool)
    assert np.array_equal(bits[: len(data)], (data >= ord("0")) & (data <= ord("9")))
    assert not bits[len(data) :].any()
