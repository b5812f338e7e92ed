"""Every file format and text dialect gives the same sample as the table in memory."""

import bz2
import gzip
import lzma
import re
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
import xlsxwriter

from fiddle_ate.runtime.streaming_config import StreamingConfig, use_streaming_config
from tests.data.studies import (
    assert_same_sample,
    capture_error_message,
    get_variable,
    prepare_sample,
    simulate_spreadsheet_frame,
)

FRAME = simulate_spreadsheet_frame()
PLAIN_CSV = FRAME.write_csv()
HEADER, BODY = PLAIN_CSV.split("\n", 1)
SEMICOLON_CSV = FRAME.write_csv(separator=";", decimal_comma=True)
ALIGNED_TEXT = FRAME.to_pandas().to_string(index=False, formatters={"city": '"{}"'.format})


@pytest.fixture(scope="module")
def expected_sample():
    return prepare_sample(FRAME)


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="study.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def insert_group_separators(text, decimal_mark, group_separator):
    return re.sub(rf"(\d)(\d{{3}}{re.escape(decimal_mark)})", rf"\1{group_separator}\2", text)


DIALECTS = {
    "plain": PLAIN_CSV,
    "semicolons and decimal commas": SEMICOLON_CSV,
    "thousands points": insert_group_separators(SEMICOLON_CSV, ",", "."),
    "thousands spaces": insert_group_separators(SEMICOLON_CSV, ",", "\u00a0"),
    "thousands commas": insert_group_separators(FRAME.write_csv(quote_style="always"), ".", ","),
    "tabs": FRAME.write_csv(separator="\t"),
    "bars": FRAME.write_csv(separator="|"),
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "Windows-1252": PLAIN_CSV.encode("cp1252"),
    "UTF-16": FRAME.write_csv(separator="\t").encode("utf-16"),
    "CRLF": PLAIN_CSV.replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "title rows": f"Study export, 2024\n\nSite:,North\n{PLAIN_CSV}",
    "a line that names the separator": f"sep=;\n{SEMICOLON_CSV}",
    "empty rows": f"{HEADER}\n\n,,,,,\n{BODY},,,,,\n\n\n",
    "a row of totals": f"{PLAIN_CSV}Total,,1.5,99,,3\n",
    "padded names in capitals": f"{HEADER.upper().replace(',', ' , ')} \n{BODY}",
    "spaces after separators": PLAIN_CSV.replace(",", ", "),
    "a separator at the end of each row": PLAIN_CSV.replace("\n", ",\n"),
    "a header behind a comment sign": f"# {PLAIN_CSV}",
    "single spaces": FRAME.write_csv(separator=" "),
    "aligned columns": ALIGNED_TEXT,
    "aligned behind a comment sign": f"# {ALIGNED_TEXT}",
    "a header with trailing spaces": FRAME.write_csv(separator=" ").replace("\n", "  \n", 1),
    "a separator at the end of each row but the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "a separator at the end of the header": f"{HEADER},\n{BODY}",
    "footnotes": f"{PLAIN_CSV}Source: registry, 2020\n1 Excludes deaths\n\nRows,120\n",
    "a row of units": f"{HEADER}\nkg,-,cm,EUR,,kg/m2\n{BODY}",
    "a row of dashes": f"{HEADER}\n-,-,-,-,,-\n{BODY}",
    "a no-break space in a label": PLAIN_CSV.replace("New York", "New\u00a0York", 1),
    "a subheading": f"{HEADER}\nFirst wave\n{BODY}",
    "row names from R": FRAME.with_row_index("name", 1)
    .cast({"name": pl.String})
    .write_csv(separator=" ", quote_style="non_numeric", null_value="NA")
    .removeprefix('"name" '),
    "no final line end": PLAIN_CSV.rstrip(),
    "combined": f"Étude;;\n\n{SEMICOLON_CSV};;;;;\n".replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=DIALECTS)
def test_delimited_dialect_matches_frame(content, write_file, expected_sample):
    assert_same_sample(prepare_sample(write_file(content)), expected_sample)


def write_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/study.csv", PLAIN_CSV)


WRITERS = {
    "csv.gz": lambda path: path.write_bytes(gzip.compress(PLAIN_CSV.encode())),
    "csv.bz2": lambda path: path.write_bytes(bz2.compress(PLAIN_CSV.encode())),
    "csv.xz": lambda path: path.write_bytes(lzma.compress(PLAIN_CSV.encode())),
    "csv.zst": lambda path: path.write_bytes(pa.compress(PLAIN_CSV.encode(), "zstd", asbytes=True)),
    "zip": write_zip,
    "parquet": FRAME.write_parquet,
    "feather": FRAME.write_ipc,
    "XLSX": FRAME.write_excel,
    "dta": lambda path: pyreadstat.write_dta(FRAME, path),
    "sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_file_format_matches_frame_and_is_rejected_if_truncated(
    suffix, tmp_path, write_file, expected_sample
):
    path = tmp_path / f"my study [1].{suffix}"
    WRITERS[suffix](path)
    assert_same_sample(prepare_sample(path), expected_sample)
    assert f"truncated.{suffix}" in capture_error_message(
        write_file(path.read_bytes()[:300], f"truncated.{suffix}")
    )


@pytest.mark.parametrize(("write", "suffix"), [(pyreadstat.write_dta, "dta"), (pyreadstat.write_sav, "sav")])
def test_value_labels_name_arms_and_levels(write, suffix, tmp_path):
    row_index = pl.int_range(pl.len())
    frame = FRAME.select("y", "x", t=pl.col("t") + 1, region=row_index % 3, pain=row_index % 7).cast(
        pl.Float64
    )
    labels = {
        "t": {1: "placebo", 2: "drug"},
        "region": {0: "west", 1: "north", 2: "east"},
        "pain": {0: "none", 6: "worst"},
    }
    write(frame, path := tmp_path / f"study.{suffix}", variable_value_labels=labels)
    for control in ("placebo", 1):
        sample = prepare_sample(path, control=control)
        assert sample.arms == ("placebo", "drug")
    assert sample.encoding.names == ("x", "pain", "region=west", "region=north", "region=east")


def test_spss_and_stata_missing_codes_are_missing_values(tmp_path):
    frame = FRAME.to_pandas()
    frame.loc[:4, "x"] = -9
    pyreadstat.write_sav(frame, tmp_path / "study.sav", missing_ranges={"x": [-9]})
    frame["x"] = frame["x"].astype(object).replace(-9, "a")
    pyreadstat.write_dta(frame, tmp_path / "study.dta", missing_user_values={"x": ["a"]})
    for name in ("study.sav", "study.dta"):
        values = get_variable(prepare_sample(tmp_path / name), "x").values
        np.testing.assert_array_equal(values, [np.nan] * 5 + FRAME["x"].to_list()[5:])


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for name, frame in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.write(0, 0, "A title")
            for row_index, row in enumerate([frame.columns, *frame.rows()]):
                sheet.write_row(row_index + 2, 1, row)
    return path


def test_workbook_sheet_is_inferred_from_columns_or_selected(tmp_path, expected_sample):
    notes = pl.DataFrame({"note": ["collected in May"]})
    assert_same_sample(
        prepare_sample(write_workbook(tmp_path / "one.xlsx", notes=notes, data=FRAME)), expected_sample
    )
    path = write_workbook(tmp_path / "two.xlsx", pilot=FRAME.head(60), main=FRAME)
    assert "'pilot' and 'main'. Choose one with `sheet`" in capture_error_message(path)
    assert "no sheet 'third'" in capture_error_message(path, sheet="third")
    for sheet in ("Main", 2):
        assert_same_sample(prepare_sample(path, sheet=sheet), expected_sample)


def test_workbook_skips_row_of_units(tmp_path, expected_sample):
    with xlsxwriter.Workbook(tmp_path / "study.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([FRAME.columns, ["kg", "-", "cm", "EUR", "", "kg/m2"], *FRAME.rows()]):
            sheet.write_row(index, 0, row)
    sample = prepare_sample(tmp_path / "study.xlsx")
    assert_same_sample(sample, expected_sample)
    assert sample.input_indices[0] == 1


def test_workbook_infers_decimal_mark_from_text_cells(tmp_path):
    visits = np.arange(1000, 1120)
    frame = FRAME.with_columns(
        income=pl.Series([f"{amount:,}" for amount in FRAME["income"]]),
        visits=pl.Series([f"{count:,}" for count in visits]),
    )
    sample = prepare_sample(write_workbook(tmp_path / "study.xlsx", data=frame))
    np.testing.assert_array_equal(get_variable(sample, "visits").values, visits)


def test_ambiguous_decimal_mark_requires_decimal_option(write_file):
    path = write_file(
        "y;t;x\n" + "".join(f"{index % 7};{index % 2};1.{100 + index % 31}\n" for index in range(60))
    )
    assert "'1.100'" in capture_error_message(path) and "`decimal`" in capture_error_message(path)
    assert get_variable(prepare_sample(path, decimal="."), "x").values[0] == 1.1
    assert get_variable(prepare_sample(path, decimal=","), "x").values[0] == 1100


def test_separator_and_encoding_options_override_inference(write_file, expected_sample):
    path = write_file(FRAME.write_csv(separator="~").encode("cp850"))
    assert_same_sample(prepare_sample(path, separator="~", encoding="cp850"), expected_sample)
    assert "`encoding`" in capture_error_message(path, separator="~", encoding="utf-8")


def test_delimited_skips_unused_column(write_file):
    assert prepare_sample(write_file(PLAIN_CSV.replace("Köln", "1e999")), covariates="x").encoding.names == (
        "x",
    )


MALFORMED_FILES = {
    "empty": ("", "The file is empty"),
    "header only": (HEADER, "no rows"),
    "truncated": (PLAIN_CSV + "1.5,1,0", "probably truncated"),
    "an unquoted separator": (PLAIN_CSV + "1,1,1,1,Washington, DC,20\n", "Line 122 has more cells"),
    "a surplus cell in every row": ("y,t,x\n" + "1,5,1,2\n" * 30, "Line 2 has more cells"),
    "a blank among aligned cells": ("y  t  x\n" + "1  0  2\n" * 9000 + "1     2\n", "Line 9002 has 2 of 3"),
    "an unclosed quote": (PLAIN_CSV + '1,1,1,1,"Bern,20\n' + BODY, "line 122"),
}


@pytest.mark.parametrize(("content", "expected"), MALFORMED_FILES.values(), ids=MALFORMED_FILES)
def test_malformed_file_is_rejected_with_cause(content, expected, write_file):
    assert expected in capture_error_message(write_file(content))


def test_invalid_path_or_format_is_rejected_with_advice(write_file):
    assert "Did you mean 'study.csv'?" in capture_error_message(write_file(PLAIN_CSV).with_name("stuyd.csv"))
    assert "Save the table as CSV" in capture_error_message(write_file(b"\x80\x04", "study.pkl"))


def test_compressed_file_beyond_available_memory_is_refused(write_file):
    path = write_file(gzip.compress(b"1,1,1\n" * 2**20, 1) * 20, "study.csv.gz")
    with use_streaming_config(StreamingConfig(available_memory_bytes=10**6)):
        message = capture_error_message(path)
    assert "GB of memory" in message and "Parquet" in message
