import numpy as np
import pandas as pd
import polars as pl
import pytest
from analyses.queries import (
    query_effects,
)
from factories import build_fit_state, simulate_known_study

from fiddle_ate.data.sample import ExcludedRows
from fiddle_ate.errors import InputError

SEX = np.array(["m", "f"] * 600)
DOSE = np.array([10, 2.5, np.nan] * 400)


@pytest.fixture(scope="module")
def state():
    keep = {"sex": SEX, "dose": DOSE, "age": np.arange(1, 1201)}
    return build_fit_state(**simulate_known_study(n=1200), keep=keep)


def get_group_sizes(state, by):
    return [(effect.group, effect.n) for effect in query_effects(state, by=by)]


def test_subgroups_from_levels_numbers_and_missing_values(state):
    assert get_group_sizes(state, "sex") == [("f", 600), ("m", 600)]
    assert get_group_sizes(state, "dose") == [("2.5", 400), ("10", 400), ("(missing)", 400)]


def test_subgroups_cut_continuous_column_at_quartiles(state):
    labels = ["up to 300", "over 300 to 600", "over 600 to 900", "over 900"]
    assert get_group_sizes(state, "age") == [(label, 300) for label in labels]


def test_subgroups_cross_several_columns(state):
    result = query_effects(state, by=["sex", "dose"])
    assert (len(result), result[1].by, result[1].group, result[1].n) == (6, "sex, dose", "f, 10", 200)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_subgroups_from_labels_match_retained_column(state, container):
    for name, labels in [("sex", SEX), ("dose", DOSE)]:
        arguments = query_effects(state, by=container(labels.tolist()))
        retained_column_effects = query_effects(state, by=name)
        assert [(e.group, e.estimate) for e in arguments] == [
            (e.group, e.estimate) for e in retained_column_effects
        ]


def test_subgroup_labels_align_with_input_rows():
    excluded_indices = (ExcludedRows("no treatment", np.arange(200)),)
    state = build_fit_state(**simulate_known_study(), excluded_rows=excluded_indices)
    assert get_group_sizes(state, ["a"] * 500 + ["b"] * 400 + [np.nan] * 300) == [
        ("a", 300),
        ("b", 400),
        ("(missing)", 300),
    ]


def test_subgroups_reject_shuffled_series(state):
    with pytest.raises(InputError, match="unsorted index"):
        query_effects(state, by=pd.Series(SEX).sample(frac=1, random_state=0))


def test_subgroups_reject_identifier(state):
    with pytest.raises(InputError, match="1,200 groups"):
        query_effects(state, by=[f"id{i}" for i in range(1200)])
