"""Saving and loading is the identity."""

import math
from dataclasses import fields, is_dataclass, replace

import numpy as np
from fixtures import get_simple_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

import fiddle_ate as fa
from fiddle_ate.persistence.study_file import read_study, write_study

NONFINITE_NUMBERS = (math.nan, math.inf, -math.inf)
FLOATS = st.floats() | st.sampled_from(NONFINITE_NUMBERS)
ARRAYS = array_strategies.arrays(
    st.sampled_from(["?", "i1", "<u4", ">i8", "<f4", "<f8", "<U3"]),
    array_strategies.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | FLOATS | st.text() | ARRAYS | ARRAYS.map(np.transpose),
    lambda values: st.lists(values, max_size=4).map(tuple),
    max_leaves=8,
)


def assert_identical(actual, expected):
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    elif is_dataclass(expected):
        assert type(actual) is type(expected)
        for field in fields(expected):
            assert_identical(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_identical(actual_item, expected_item)
    elif isinstance(expected, frozendict):
        assert_identical(tuple(actual.items()), tuple(expected.items()))
    else:
        assert repr(actual) == repr(expected.item() if isinstance(expected, np.generic) else expected)


def test_load_returns_saved_values(tmp_path):
    study = read_study(get_simple_fit().save(tmp_path / "study.fiddle"))

    @settings(derandomize=True, max_examples=30, deadline=None, database=None)
    @given(VALUES)
    def check_round_trip(value):
        provenance = replace(study.provenance, options=(("value", value),))
        with (tmp_path / "study.fiddle").open("wb") as file:
            write_study(file, replace(study, provenance=provenance))
        loaded = fa.load(tmp_path / "study.fiddle")
        assert_identical(loaded.provenance, provenance)
        assert_identical(loaded.state, get_simple_fit().state)

    check_round_trip()


def test_table_equality_distinguishes_nonfinite_numbers():
    table = get_simple_fit().effects()

    def build_table(estimate):
        return replace(table, records=(replace(table[0], estimate=estimate),))

    values = (*NONFINITE_NUMBERS, None, "nan")
    for first in values:
        for second in values:
            assert (build_table(first) == build_table(second)) == (first is second)
