"""Values as text within a message."""

import pytest

from fiddle_ate.messages.formatting import format_count, format_list, quote_value


@pytest.mark.parametrize(
    ("value", "expected"), [(1, "'1'"), ("a" * 60, repr("a" * 60)), ("a" * 61, repr("a" * 57 + "..."))]
)
def test_quote_value_truncates_long_text(value, expected):
    assert quote_value(value) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [("", ""), ("a", "'a'"), ("abc", "'a', 'b' and 'c'"), ("abcde", "'a', 'b', 'c' and 2 more")],
)
def test_format_list_counts_values_beyond_limit(values, expected):
    assert format_list(values, max_count=3) == expected


@pytest.mark.parametrize(("count", "expected"), [(0, "0 rows"), (1, "1 row"), (1200, "1,200 rows")])
def test_format_count_pluralizes_noun(count, expected):
    assert format_count(count, "row") == expected
