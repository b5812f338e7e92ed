"""Any small random table gives a finite estimate or an InputError."""

from contextlib import suppress

import numpy as np
import polars as pl
import pytest

import fiddle_ate as fa
from tests.data.studies import prepare_study

WORDS = ["a", "A", " a", "", "NA", "None", "é", "1", "1,5", "<5", '5" x', "a\nb", "2020-01-02", "=1", "-"]
NUMERIC_GENERATORS = [
    lambda rng, row_count: rng.normal(size=row_count),
    lambda rng, row_count: rng.normal(size=row_count) * 10.0 ** rng.integers(-150, 120),
    lambda rng, row_count: rng.normal(size=row_count) + 10.0 ** rng.integers(6, 18),
    lambda rng, row_count: rng.standard_cauchy(row_count).astype("f4") ** 3,
    lambda rng, row_count: rng.integers(0, rng.integers(1, 6), row_count),
    lambda rng, row_count: rng.integers(0, 2**64, row_count, "u8"),
    lambda rng, row_count: rng.integers(-128, 128, row_count, "i1"),
    lambda rng, row_count: rng.random(row_count) < rng.choice([0.02, 0.5, 0.98]),
    lambda rng, row_count: np.where(np.arange(row_count) == 1, 10.0 ** rng.integers(0, 90), 0),
    lambda rng, row_count: np.where(
        np.arange(row_count) == 1, 10.0 ** rng.integers(0, 90), rng.normal(size=row_count)
    ),
    lambda rng, row_count: np.where(rng.random(row_count) < 0.3, np.nan, rng.exponential(size=row_count)),
    lambda rng, row_count: np.arange(row_count),
]
OTHER_GENERATORS = [
    lambda rng, row_count: rng.choice(rng.choice(WORDS, rng.integers(1, 5)), row_count),
    lambda rng, row_count: pl.Series(rng.choice(WORDS, row_count), dtype=pl.Categorical),
    lambda rng, row_count: np.char.add("id", rng.integers(0, row_count + 1, row_count).astype(str)),
    lambda rng, row_count: rng.normal(size=row_count).round(1).astype(str),
    lambda rng, row_count: rng.integers(-20_000, 20_000, row_count).astype("M8[D]"),
    lambda rng, row_count: rng.choice(
        [0.0, 1.0, -0.0, 5e-324, np.inf], row_count, p=[0.4, 0.4, 0.1, 0.09, 0.01]
    ),
    lambda rng, row_count: pl.Series([None] * row_count),
]


def simulate_column(rng, row_count, generators):
    column = pl.Series(generators[rng.integers(len(generators))](rng, row_count))
    missing_share = rng.choice([0, 0, 0, 0, 0.05, 0.5, 0.97])
    return pl.select(pl.when(pl.Series(rng.random(row_count) >= missing_share)).then(column)).to_series()


def simulate_study(seed, directory):
    """Return a table in a random format, and options. Most are valid edge cases that pass validation."""
    rng = np.random.default_rng(seed)
    row_count = int(
        rng.choice([0, 1, 20, 21, 25, 40, 70, 150], p=[0.02, 0.02, 0.1, 0.1, 0.1, 0.2, 0.23, 0.23])
    )
    all_generators = NUMERIC_GENERATORS + OTHER_GENERATORS
    arm = rng.permutation(np.arange(row_count) % (rng.choice([2, 3]) if row_count > 30 else 2))
    columns = {
        f"v{j}": simulate_column(rng, row_count, all_generators) for j in range(rng.choice([1, 1, 2, 4, 9]))
    }
    columns["t"] = simulate_column(rng, row_count, all_generators) if rng.random() < 0.1 else pl.Series(arm)
    columns["y"] = (
        simulate_column(rng, row_count, all_generators)
        if rng.random() < 0.2
        else rng.choice(NUMERIC_GENERATORS)(rng, row_count)
    )
    options = {"covariates": "*", "control": 0}
    for role, values in {
        "weights": rng.lognormal(0, 4, row_count),
        "cluster": rng.integers(0, 9, row_count),
    }.items():
        if rng.random() < 0.2:
            columns[role] = simulate_column(rng, row_count, all_generators) if rng.random() < 0.3 else values
            options[role] = role
    for option, value in {"categorical": "v0", "missing": [1, "a"], "keep": "v0"}.items():
        if rng.random() < 0.1:
            options[option] = value
    frame = pl.DataFrame(columns)
    format_index = rng.integers(3)
    if format_index < 2:
        return frame.to_pandas() if format_index else frame, options
    frame.write_csv(directory / "table.csv", separator=rng.choice([",", ";", "\t"]))
    return directory / "table.csv", options


def assert_finite_matrix(seed, directory):
    data, options = simulate_study(seed, directory)
    study = prepare_study(data, "y", "t", **options)
    assert np.isfinite(study.matrix.take_columns(np.arange(study.matrix.shape[1]))).all(), seed


def assert_finite_effects(seed, directory):
    data, options = simulate_study(seed, directory)
    repeats = "auto" if seed % 5 == 0 else 1  # further splits run the same code on the same table
    for effect in fa.estimate(data, "y", "t", repeats=repeats, **options).effects():
        assert np.isfinite([effect.estimate, effect.std_error, effect.conf_low, effect.p_value]).all(), seed


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("check", "seeds"), [(assert_finite_matrix, range(100, 400)), (assert_finite_effects, range(100))]
)
def test_random_table_gives_finite_result_or_input_error(check, seeds, tmp_path):
    success_count = 0
    for seed in seeds:
        with suppress(fa.InputError):
            check(seed, tmp_path)
            success_count += 1
    assert len(seeds) / 4 < success_count < len(seeds)
