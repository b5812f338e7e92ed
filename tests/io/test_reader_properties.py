"""The parsed table does not depend on row order, column order, separator, encoding or file format."""

import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fiddle_ate import InputError
from fiddle_ate.data.variables import parse_variable
from fiddle_ate.io.readers import delimited, open_table
from fiddle_ate.options.fitting import ReadOptions

ROW_COUNT = 8
SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=40)
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
    "feather": pl.DataFrame.write_ipc,
    "xlsx": pl.DataFrame.write_excel,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
}

UNAMBIGUOUS_CELLS = [
    st.integers(-5000, 5000),
    st.integers(-(10**6), 10**6).map(lambda cents: cents / 100),
    st.sampled_from(["Zürich", "São Paulo", "a, b", "c; d", '5" tall', "£ band", "two\nlines"]),
    st.dates().filter(lambda date: date.year > 1000).map(str),
    st.integers(0, 200).map(lambda hours: f"{hours}:08:17"),
]
AMBIGUOUS_CELLS = st.lists(
    st.sampled_from(["987", "5", "1.040", "2.503", "1,040", "0.25", "25.1", "12,5", "1.234.567", "NA", "-"]),
    min_size=1,
    max_size=3,
).map(st.sampled_from)


@st.composite
def generate_frames(draw, cell_strategies):
    """Draw three columns. Each uses a separate strategy from `cell_strategies`."""
    columns = {}
    for name in ("y", "t", "âge"):
        cells = draw(cell_strategies)
        others = draw(st.lists(cells | st.none(), min_size=ROW_COUNT - 1, max_size=ROW_COUNT - 1))
        columns[name] = [*others, draw(cells)]
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def parse_columns(data):
    return parse_table(open_table(data, ReadOptions(), ["y", "t"]))


def parse_table(table):
    """Return each column's levels and values, or "rejected"."""
    columns = {}
    for column in table.read_columns(table.names, ()):
        try:
            variable = parse_variable(column, False, table.parse_context)
        except InputError:
            columns[column.name] = "rejected"
        else:
            values = pl.Series(variable.values, nan_to_null=True).round(9).to_list()
            columns[column.name] = [(variable.levels, variable.is_date, value) for value in values]
    return columns


@settings(SETTINGS, max_examples=70)
@given(
    frame=generate_frames(AMBIGUOUS_CELLS),
    row_order=st.permutations(range(ROW_COUNT)),
    column_order=st.permutations(range(3)),
    separator=st.sampled_from(",;\t"),
)
def test_parsed_table_ignores_row_and_column_order(directory, frame, row_order, column_order, separator):
    path = directory / "study.csv"
    frame.write_csv(path, separator=separator)
    expected = {
        name: cells if cells == "rejected" else [cells[index] for index in row_order]
        for name, cells in parse_columns(path).items()
    }
    frame[row_order, column_order].write_csv(path, separator=separator)
    # Most rows then follow the sample, as in a large file.
    table = delimited.open_delimited(path.read_bytes(), ReadOptions(), ["y", "t"], sample_cell_count=1)
    assert parse_table(table) == expected


@SETTINGS
@given(
    frame=generate_frames(st.sampled_from(UNAMBIGUOUS_CELLS)),
    separator=st.sampled_from(delimited.SEPARATORS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
)
def test_parsed_table_ignores_separator_and_encoding(directory, frame, separator, encoding):
    path = directory / "study.csv"
    path.write_bytes(frame.write_csv(separator=separator).encode(encoding))
    assert parse_columns(path) == parse_columns(frame)


@SETTINGS
@given(frame=generate_frames(st.sampled_from(UNAMBIGUOUS_CELLS)), suffix=st.sampled_from(list(WRITERS)))
def test_parsed_table_ignores_file_format(directory, frame, suffix):
    path = directory / f"study.{suffix}"
    WRITERS[suffix](frame, path)
    assert parse_columns(path) == parse_columns(frame)
