"""Small simulated studies, and helpers that prepare and compare them."""

from dataclasses import fields

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from fiddle_ate import InputError
from fiddle_ate.data.prepare import prepare_dataset
from fiddle_ate.data.sample import RoleSpec
from fiddle_ate.options.fitting import ColumnOptions, ReadOptions

ARM_ROLE_SPECS = (RoleSpec("treatment", "levels"),)


def simulate_basic_frame(row_count=1000, seed=0):
    """Simulate a standard normal x, P(t = 1) = logistic(x), y = 2 t + x + noise, and an independent z."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_normal((3, row_count))
    t = rng.binomial(1, expit(x))
    return pl.DataFrame({"y": 2 * t + x + noise, "t": t, "x": x, "z": z})


def simulate_spreadsheet_frame(row_count=120):
    """Simulate a spreadsheet: rounded numbers, large amounts, accented labels and missing values."""
    rng = np.random.default_rng(1)
    return simulate_basic_frame(row_count).select(
        pl.col("y", "t", "x").round(2),
        income=rng.lognormal(9, 1, row_count).round(2),
        city=rng.choice(["Zürich", "São Paulo", "New York", "Köln"], row_count),
        bmi=pl.Series(rng.normal(25, 4, row_count).round(1)).scatter([3, 40, 77], None),
    )


def relabel_column(frame, column, *labels):
    return frame.with_columns(pl.Series(column, labels).gather(frame[column]))


def prepare_study(
    data, outcome="y", treatment="t", covariates="*", *, role_specs=ARM_ROLE_SPECS, **arguments
):
    """Call `prepare_dataset`. A keyword argument that is not an option gives a role."""

    def pop_options(option_class):
        return {
            field.name: arguments.pop(field.name) for field in fields(option_class) if field.name in arguments
        }

    columns = ColumnOptions(covariates=covariates, **pop_options(ColumnOptions))
    reading = ReadOptions(**pop_options(ReadOptions))
    roles = {"outcome": outcome, "treatment": treatment, **arguments}
    return prepare_dataset(data, roles, role_specs=role_specs, columns=columns, reading=reading)


def prepare_sample(data, *roles, **options):
    return prepare_study(data, *roles, **options).sample


def capture_input_error(data, *roles, **options):
    with pytest.raises(InputError) as exception_info:
        prepare_study(data, *roles, **options)
    return exception_info.value


def capture_error_message(data, *roles, **options):
    return str(capture_input_error(data, *roles, **options))


def get_variable(sample, name):
    return next(candidate for candidate in sample.variables if candidate.name == name)


def get_exclusion_reasons(sample):
    return {column.name: column.reason for column in sample.excluded_columns}


def assert_same_sample(actual, expected):
    np.testing.assert_array_equal(actual.arm, expected.arm)
    np.testing.assert_allclose(actual.y, expected.y, rtol=1e-14)
    for actual_variable, expected_variable in zip(actual.variables, expected.variables, strict=True):
        assert actual_variable.levels == expected_variable.levels
        np.testing.assert_allclose(actual_variable.values, expected_variable.values, rtol=1e-14)
