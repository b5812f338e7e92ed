"""Small simulated studies in the storage formats of large ones."""

import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_allclose

ROLES = {"outcome": "y", "treatment": "t", "covariates": "*"}


def simulate_count_arrays(row_count=2400, column_count=160, seed=0):
    """Simulate counts that are mostly zero, so that they can also be stored sparsely. The effect is 1."""
    rng = np.random.default_rng(seed)
    topic = rng.random((row_count, 1))
    x = rng.poisson(
        np.where(np.arange(column_count) < 3, 0.7, 0.4 * topic * (np.arange(column_count) % 2) + 0.02)
    ).astype("f4")
    confounder = x[:, 3::2].mean(1) * 5 - 1
    t = (rng.random(row_count) < 1 / (1 + np.exp(-0.6 * (x[:, 0] - x[:, 1] + confounder)))).astype(int)
    return x, t + x[:, 0] - np.sqrt(x[:, 1]) + confounder + rng.standard_normal(row_count), t


def build_pandas_frame(x, y, t):
    return pd.DataFrame(x).add_prefix("x").join(pd.DataFrame({"y": y, "t": t}))


def simulate_mixed_type_frame(row_count=900):
    """Simulate every column type, values that only some partitions have, and rows without a treatment."""
    rng = np.random.default_rng(1)
    is_last_fifth = np.arange(row_count) > 0.8 * row_count
    columns = {f"x{index}": rng.standard_normal(row_count).astype("f4") for index in range(40)}
    frame = pl.DataFrame(
        columns
        | {
            "timestamp": 1.7e9 + rng.standard_normal(row_count),
            "incomplete": np.where(is_last_fifth, rng.standard_normal(row_count), np.nan),
            "coded": np.where(rng.random(row_count) < 0.1, -99, rng.integers(0, 50, row_count)),
            "ward": rng.integers(1, 4, row_count),
            "smoker": rng.random(row_count) < 0.3,
            "site": np.where(
                is_last_fifth,
                rng.choice(["north", "isle"], row_count),
                rng.choice(["north", "south"], row_count),
            ),
            "doctor": rng.choice(
                [f"dr {letter}{other}" for letter in "abcdef" for other in "uvwxyz"], row_count
            ),
            "dose": np.where(
                is_last_fifth,
                rng.choice(["2,5", "0,25"], row_count),
                rng.choice(["1,250", "3,500"], row_count),
            ),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 400, row_count),
            "id": [f"patient {chr(97 + row % 26)}{row}z" for row in range(row_count)],
            "duplicate": 2 * columns["x0"],
            "constant": np.ones(row_count),
            "y": rng.standard_normal(row_count),
            "t": np.where(
                (np.arange(row_count) // 100 == 3) | (rng.random(row_count) < 0.05),
                np.nan,
                rng.integers(0, 2, row_count),
            ),
        }
    )
    return frame, ROLES | {"categorical": "ward", "missing": {"coded": -99}}


def write_partitions(frame, directory, partition_size, **options):
    directory.mkdir(parents=True, exist_ok=True)
    for number, partition in enumerate(frame.iter_slices(partition_size)):
        partition.write_parquet(directory / f"part.{number}.parquet", **options)
    return directory


def get_standardized_columns(study):
    """Return each active column by name."""
    active = np.flatnonzero(study.matrix.scaling.active_mask)
    names = study.sample.encoding.names
    return dict(zip((names[index] for index in active), study.matrix.take_columns(active).T, strict=True))


def assert_same_dataset(actual, expected):
    actual_columns = get_standardized_columns(actual)
    expected_columns = get_standardized_columns(expected)
    assert list(actual_columns) == list(expected_columns)
    assert_allclose(list(actual_columns.values()), list(expected_columns.values()), atol=1e-5)
    assert_allclose(actual.sample.y, expected.sample.y)
    assert actual.sample.arm.tolist() == expected.sample.arm.tolist()
    assert set(actual.sample.excluded_columns) == set(expected.sample.excluded_columns)
