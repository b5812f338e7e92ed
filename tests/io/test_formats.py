"""Binary formats, JSON Lines and in-memory column types."""

import json
import struct
import zipfile
from decimal import Decimal
from enum import IntEnum
from pathlib import Path

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from pyarrow import feather

from fiddle_ate.io.readers.in_memory import convert_to_series
from tests.data.studies import (
    assert_same_sample,
    capture_error_message,
    get_variable,
    prepare_sample,
    simulate_basic_frame,
)

DATA_DIRECTORY = Path(__file__).with_name("data")
ROW_COUNT = 60
FRAME = simulate_basic_frame(ROW_COUNT)
LEVEL_CODES = np.arange(ROW_COUNT) % 3


def convert_to_container(container, table, directory):
    """Return an Arrow table in the named container."""
    if container == "parquet":
        pq.write_table(table, directory / "study.parquet")
    elif container == "feather":
        feather.write_feather(table, directory / "study.feather")
    else:
        return table.to_pandas() if container == "pandas" else table
    return directory / f"study.{container}"


@pytest.mark.parametrize("container", ["pandas", "arrow", "parquet", "feather"])
def test_reader_converts_periods_offsets_and_intervals(tmp_path, container):
    frame = FRAME.to_pandas().assign(
        month=pd.period_range("1970-02", periods=3, freq="M")[LEVEL_CODES],
        visit=pd.to_datetime([f"1970-01-{index % 7 + 2:02}T05:30+05:30" for index in range(ROW_COUNT)]),
        band=pd.interval_range(0, 2)[np.arange(ROW_COUNT) % 2],
    )
    sample = prepare_sample(convert_to_container(container, pa.table(frame), tmp_path))
    assert get_variable(sample, "month").values[:3].tolist() == [31, 59, 90]
    assert get_variable(sample, "visit").values[:3].tolist() == [1, 2, 3]
    assert get_variable(sample, "band").levels == ("(0, 1]", "(1, 2]")
    assert get_variable(
        prepare_sample(convert_to_container(container, pa.table(frame), tmp_path), covariates="month"),
        "month",
    ).is_date


@pytest.mark.parametrize("dtype", [pa.uuid(), pa.binary()])
@pytest.mark.parametrize("container", ["pandas", "arrow", "parquet", "feather"])
def test_reader_accepts_binary_cluster_ids(tmp_path, container, dtype):
    ids = [np.random.default_rng(index % 20).bytes(16) for index in range(ROW_COUNT)]
    table = FRAME.to_arrow().append_column("clinic", pa.array(ids, dtype))
    assert (
        prepare_sample(convert_to_container(container, table, tmp_path), cluster="clinic").cluster.max() == 19
    )


@pytest.mark.parametrize("container", ["arrow", "parquet", "feather"])
def test_reader_ignores_unused_column_of_unsupported_type(tmp_path, container):
    dtype = pa.list_(pa.decimal256(50, 0))
    table = FRAME.to_arrow().append_column("codes", pa.array([[Decimal(1)]] * ROW_COUNT, dtype))
    data = convert_to_container(container, table, tmp_path)
    assert_same_sample(prepare_sample(data, exclude="codes"), prepare_sample(FRAME))
    assert "Column 'codes'" in capture_error_message(data)


def test_reader_ignores_unused_column_that_differs_between_parquet_files(tmp_path):
    FRAME.head(30).with_columns(note=1).write_parquet(tmp_path / "part.0.parquet")
    FRAME.tail(30).with_columns(note=pl.lit("a"), wave=2).write_parquet(tmp_path / "part.1.parquet")
    assert_same_sample(prepare_sample(tmp_path, covariates=["x", "z"]), prepare_sample(FRAME))
    assert "stores 'note' as String" in capture_error_message(tmp_path, covariates=["x", "note"])
    assert "has 'wave'" in capture_error_message(tmp_path, covariates=["x", "wave"])


@pytest.mark.filterwarnings("ignore:Feather V1")
def test_reader_opens_feather_version_1(tmp_path):
    feather.write_feather(FRAME.to_arrow(), tmp_path / "study.feather", version=1)
    assert_same_sample(prepare_sample(tmp_path / "study.feather"), prepare_sample(FRAME))


@pytest.mark.parametrize("native_frame", [FRAME, FRAME.lazy(), FRAME.to_pandas(), FRAME.to_arrow()])
def test_reader_keeps_names_of_narwhals_frame(native_frame):
    assert prepare_sample(narwhals.from_native(native_frame)).encoding.names == ("x", "z")


@pytest.mark.parametrize("name", ["study.rds", "study.RData"])
def test_reader_converts_r_data_frame(name):
    sample = prepare_sample(DATA_DIRECTORY / name, exclude="unused_*")
    assert sample.y[:3, 0].tolist() == [0.5, 7.5, 3.5]
    assert get_variable(sample, "city").levels == ("Zürich", "Bern")
    assert get_variable(sample, "region").levels == ("west", "east")
    expected_values = {
        "city": [0, 1, np.nan],
        "ward": [1, 2, np.nan],
        "smoker": [1, 0, np.nan],
        "visits": [np.nan, 5, 10],
        "admitted": [18_628, 18_631, 18_634],
        "seen": [18_628.5, 18_629.5, 18_630.5],
        "stay": [30 / 24, 41 / 24, 33 / 24],
        "scaled": [-0.5, 0, 0.5],
    }
    for column_name, expected in expected_values.items():
        np.testing.assert_allclose(get_variable(sample, column_name).values[:3], expected)


def test_reader_opens_json_lines_with_irregular_unused_key(tmp_path):
    rows = FRAME.to_dicts()
    rows[0] |= {"extra": {"nested": 1}, "x": float("nan")}
    rows[1] |= {"extra": "text"}
    del rows[2]["x"]
    path = tmp_path / "study.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)) + "\n\n")
    expected = FRAME.with_columns(FRAME["x"].clone().scatter([0, 2], None))
    assert_same_sample(prepare_sample(path, exclude="extra"), prepare_sample(expected))
    path.write_text(path.read_text()[:-9])
    assert f"Line {ROW_COUNT} is not" in capture_error_message(path)


def test_reader_masks_missing_double_of_old_stata_formats(tmp_path):
    pyreadstat.write_dta(FRAME.with_columns(FRAME["x"].clone().scatter(0, 2.0**333)), tmp_path / "old.dta")
    assert np.isnan(get_variable(prepare_sample(tmp_path / "old.dta"), "x").values[0])


@pytest.mark.parametrize(
    ("suffix", "label", "stored_encoding", "encoding"),
    [
        ("dta", "Zürich", "latin-1", "latin-1"),
        ("dta", "Zürich", "utf-8", None),
        ("dta", "Zürich", "cp1252", None),
        ("dta", "Zürich", "mac_roman", "macroman"),
        ("sav", "Łódź", "iso8859_2", "L2"),
        ("sav", "東京", "euc_jp", "ujis"),
        ("xpt", "Zürich", "cp1252", None),
        ("xpt", "東京", "shift_jis", "s_jis"),
    ],
)
def test_reader_decodes_statistical_file(tmp_path, suffix, label, stored_encoding, encoding):
    path = tmp_path / f"study.{suffix}"
    placeholder = "abcdefgh"[: len(label.encode(stored_encoding))]
    frame = FRAME.with_columns(city=pl.Series(["Bern", placeholder, "Bern"]).gather(LEVEL_CODES))
    if suffix == "dta":
        pyreadstat.write_dta(frame, path, version=12)
    else:
        {"sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}[suffix](frame, path)
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), label.encode(stored_encoding)))
    assert get_variable(prepare_sample(path, encoding=encoding), "city").levels == ("Bern", label)


def test_reader_skips_xlsx_chart_sheet(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "study.xlsx") as workbook:
        chart = workbook.add_chart({"type": "bar"})
        chart.add_series({"values": "=data!$A$2:$A$9"})
        workbook.add_chartsheet().set_chart(chart)
        FRAME.write_excel(workbook, "data")
    assert_same_sample(prepare_sample(tmp_path / "study.xlsx"), prepare_sample(FRAME))


class XlsbRecord(IntEnum):
    ROW_HEADER = 0
    REAL_CELL = 5
    STRING_CELL = 6
    BEGIN_SHEET = 129
    END_SHEETS = 144
    BEGIN_DATA = 145
    END_DATA = 146
    DIMENSIONS = 148
    SHEET_ENTRY = 156
    NAMES_END = 157


def pack_xlsb_record(record_type, payload=b""):
    type_bytes = [record_type] if record_type < 128 else [record_type % 128 + 128, record_type // 128]
    return bytes([*type_bytes, len(payload)]) + payload


def pack_xlsb_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def test_reader_skips_xlsb_chart_sheet(tmp_path):
    cells = pack_xlsb_record(XlsbRecord.DIMENSIONS, struct.pack("<4I", 0, ROW_COUNT, 0, 3))
    cells += pack_xlsb_record(XlsbRecord.BEGIN_DATA)
    for row_index, row in enumerate([FRAME.columns, *FRAME.rows()]):
        cells += pack_xlsb_record(XlsbRecord.ROW_HEADER, struct.pack("<I", row_index) + bytes(21))
        for column_index, cell in enumerate(row):
            value = struct.pack("<d", cell) if row_index else pack_xlsb_string(cell)
            record_type = XlsbRecord.REAL_CELL if row_index else XlsbRecord.STRING_CELL
            cells += pack_xlsb_record(record_type, struct.pack("<2I", column_index, 0) + value)
    members = {
        "chartsheets": pack_xlsb_record(XlsbRecord.BEGIN_SHEET),
        "worksheets": cells + pack_xlsb_record(XlsbRecord.END_DATA),
    }
    entries = b"".join(
        pack_xlsb_record(XlsbRecord.SHEET_ENTRY, bytes(8) + 2 * pack_xlsb_string(name)) for name in members
    )
    links = "".join(f'<Relationship Id="{name}" Target="{name}/sheet1.bin"/>' for name in members)
    with zipfile.ZipFile(tmp_path / "study.xlsb", "w") as archive:
        archive.writestr(
            "xl/workbook.bin",
            entries + pack_xlsb_record(XlsbRecord.END_SHEETS) + pack_xlsb_record(XlsbRecord.NAMES_END),
        )
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        for name, content in members.items():
            archive.writestr(f"xl/{name}/sheet1.bin", content)
    assert_same_sample(prepare_sample(tmp_path / "study.xlsb"), prepare_sample(FRAME))


def test_as_series_keeps_order_and_labels_of_interval_categories():
    series = convert_to_series("band", pd.cut(pd.Series([30, 5, np.nan, 150]), [0, 20, 100, 200]))
    assert series.to_list() == ["(20, 100]", "(0, 20]", None, "(100, 200]"]
    assert series.dtype.categories.to_list() == ["(0, 20]", "(20, 100]", "(100, 200]"]


@pytest.mark.parametrize(
    ("values", "first_value"),
    [
        (np.ma.array([2**60 + 1, 0], mask=[False, True]), 2**60 + 1),
        (np.ma.array([True, False], mask=[False, True]), True),
        (np.ma.array(["a", "b"], mask=[False, True]), "a"),
        (pd.array([1, None], "Int64"), 1),
        (pd.Series([True, None], dtype="boolean"), True),
        (pd.Series([0.5, None], dtype="Float64"), 0.5),
        (pd.array(["a", None], "string"), "a"),
        (pd.Series(["a", None], dtype="string[pyarrow]"), "a"),
        (pd.Series(["a", None], dtype=pd.SparseDtype(object)), "a"),
        (pd.Series([1, None], dtype="int8[pyarrow]"), 1),
    ],
)
def test_as_series_converts_masked_value_to_null(values, first_value):
    actual = convert_to_series("value", values).to_list()
    assert actual == [first_value, None]
    assert type(actual[0]) is type(first_value)
