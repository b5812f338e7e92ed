from types import SimpleNamespace

import pytest

from fiddle_ate.messages.core import Message
from fiddle_ate.reporting.labels import describe_population


def build_trimmed_message(text):
    return Message("trimmed", {"base": "the base population"}, (text,))


@pytest.mark.parametrize(
    ("estimand", "expected"),
    [
        ("ate", "the base population, after trimming"),
        ("att", "those in each treated arm, after trimming"),
    ],
)
def test_describe_population_summarizes_distinct_trimmed_populations(estimand, expected):
    estimates = [
        SimpleNamespace(estimand=estimand, population=build_trimmed_message(text), n_trimmed=1)
        for text in ("a", "b")
    ]
    assert describe_population(estimates) == expected
