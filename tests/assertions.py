"""Assertions on results in JSON form."""

import pytest


def assert_contains(actual, expected, path):
    """Assert that `actual` equals `expected` to rounding. A record of `actual` may have further fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-8), path
    else:
        assert actual == expected, path
