"""The errors of the readers and parsers carry a code and values, and name options as `Option`."""

import pickle

import numpy as np
import polars as pl
import pytest

from fiddle_ate import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.io.parsing.columns import convert_to_numbers
from fiddle_ate.io.readers import open_table
from fiddle_ate.io.table_reader import ParseContext
from fiddle_ate.messages.core import Option, render_message, template
from fiddle_ate.options.fitting import ReadOptions


@template
def mention_keep_option():
    return t" (see {Option('keep')})"


def capture_error(function, *arguments):
    with pytest.raises(InputError) as error:
        function(*arguments)
    return error.value


def render_with_flags(error):
    return render_message(error.message, lambda option: f"--{option.name}")


@pytest.mark.parametrize(
    ("content", "code", "expected_values"),
    [
        (b"", "empty_data_file", {}),
        (b"1,2\n3,4\n", "header_not_found", {"first_row": "'1' and '2'"}),
        (b"y,t,x\n1,0,2\n1,1,2,3\n1,0,2\n", "too_many_cells", {"line_number": 3, "expected_count": 3}),
        (b"y,t,x\n1,0,2\n1,1", "too_few_cells", {"line_number": 3, "cell_count": 2, "is_truncated": True}),
        (b'y,t,x\n1,0,"a\n1,1,2\n', "unparsable_record", {"line_number": 2}),
    ],
)
def test_open_table_error_has_code_and_plain_values(tmp_path, content, code, expected_values):
    path = tmp_path / "study.csv"
    path.write_bytes(content)
    error = pickle.loads(pickle.dumps(capture_error(open_table, path, ReadOptions(), ["y", "t"])))
    assert error.code == code
    assert {name: error.values[name] for name in expected_values} == expected_values
    assert not any(isinstance(value, np.generic) for value in error.values.values())


@pytest.mark.parametrize("pattern", ["age", "age*"])
@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("covariate", "The covariate "),
        (Option("exclude"), "The --exclude column "),
        (mention_keep_option(), "(see --keep)"),
    ],
)
def test_column_lookup_error_renders_option_in_role(role, pattern, expected):
    assert expected in render_with_flags(
        capture_error(ColumnLookup(["y", "t"]).resolve_patterns, pattern, role)
    )


@pytest.mark.parametrize(
    ("advice", "expected_suffix"),
    [
        ("", "missing values."),
        (Option("categorical"), "list the column under --categorical."),
        (mention_keep_option(), "(see --keep)."),
    ],
)
def test_number_parsing_error_renders_options_and_location(advice, expected_suffix):
    parse_context = ParseContext(first_line=2, row_indices=np.array([0, 7]))
    error = capture_error(convert_to_numbers, pl.Series("age", ["1", "old"]), None, parse_context, advice)
    assert error.values["location"].values == {"row_index": 7, "line_number": 9}
    assert "row 8 (line 9 of the file) has 'old'" in str(error)
    assert "under --missing" in render_with_flags(error)
    assert render_with_flags(error).endswith(expected_suffix)


def test_number_parsing_error_values_omit_cells_that_text_omits():
    column = pl.Series("note", ["a" * 100 + "secret", *"bcde", "secret"])
    assert "secret" not in repr(capture_error(convert_to_numbers, column, None, ParseContext()).values)
