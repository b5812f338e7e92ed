"""Messages render, nest and pickle, and their codes are unique."""

import ast
import pickle
from collections import Counter
from pathlib import Path

import pytest

from fiddle_ate import InputError, messages
from fiddle_ate.messages.core import Message, Option, render_message, template


@template
def example_advice(*, scale):
    return t"Give {Option('scale', scale)}."


@template
def example_error(*, name, row_count, advice):
    return t"{name!r} has {row_count:,} rows in {Option('by')}. {advice}"


@template
def example_value(*, value):
    return t"{value}"


@template
def example_list(*, names):
    return t"Remove {[t'the {Option(name)}' for name in names]: or }."


MESSAGE = example_error(name="age", row_count=1200, advice=example_advice(scale="ratio"))


def format_flag(option):
    return f"--{option.name}" if option.value is None else f"--{option.name} {option.value}"


def test_template_records_code_and_values():
    assert MESSAGE.code == "example_error"
    assert MESSAGE.values == {"name": "age", "row_count": 1200, "advice": "Give scale='ratio'."}
    assert MESSAGE.values["advice"].code == "example_advice"


def test_message_text_names_options_as_keywords():
    assert MESSAGE == "'age' has 1,200 rows in `by`. Give scale='ratio'."


@pytest.mark.parametrize(("value", "expected"), [(False, "False"), (0, "0"), (("a", "b"), "['a', 'b']")])
def test_message_text_shows_option_value_as_python_literal(value, expected):
    assert example_advice(scale=value) == f"Give scale={expected}."


def test_render_message_formats_options_of_nested_messages():
    assert render_message(MESSAGE, format_flag) == "'age' has 1,200 rows in --by. Give --scale ratio."


def test_render_message_joins_list_with_format_spec():
    message = example_list(names=("trim", "pairs"))
    assert render_message(message, format_flag) == "Remove the --trim or the --pairs."


def test_render_message_preserves_user_text_that_resembles_option():
    text = "`by` and scale='ratio' in {braces}"
    assert render_message(text, format_flag) == text
    assert render_message(example_value(value=text), format_flag) == text


def test_message_pickle_preserves_nested_data():
    restored = pickle.loads(pickle.dumps(MESSAGE))
    assert isinstance(restored, Message)
    assert (restored, restored.code, restored.values) == (MESSAGE, MESSAGE.code, MESSAGE.values)
    assert restored.parts == MESSAGE.parts
    assert restored.values["advice"].code == "example_advice"


def test_input_error_pickle_preserves_message():
    restored = pickle.loads(pickle.dumps(InputError(MESSAGE)))
    assert (str(restored), restored.code, restored.values) == (MESSAGE, MESSAGE.code, MESSAGE.values)


@pytest.fixture(scope="module")
def template_definitions():
    """Parse the source, since importing would hide a name that one module defines twice."""
    definitions = [
        node
        for path in Path(messages.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef) and "template" in map(ast.unparse, node.decorator_list)
    ]
    assert "invalid_integer" in {node.name for node in definitions}
    return definitions


def test_template_names_are_unique(template_definitions):
    counts = Counter(node.name for node in template_definitions)
    assert [name for name, count in counts.items() if count > 1] == []


def test_template_parameters_are_keyword_only(template_definitions):
    # A positional argument would be absent from `Message.values`.
    assert [node.name for node in template_definitions if node.args.args or node.args.posonlyargs] == []
