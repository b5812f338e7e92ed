"""Arms, clusters, weights, missing values and outcomes at once, through the learners and the command line."""

import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from factories import simulate_known_study
from pytest import approx

import fiddle_ate as fa
from fiddle_ate.nuisance.splitting import MAX_FULL_SAMPLE_ROWS


def simulate_data(seed, n, arm_count, missing):
    """Arm k adds k to `level` on average."""
    simulated_study = simulate_known_study(seed, n, arm_count, missing=missing)
    rng = np.random.default_rng([seed, 1])
    columns = {
        "x": simulated_study["x"][:, 0],
        "g": rng.choice(["a", "b"], n),
        "t": simulated_study["arm"],
        "level": simulated_study["y"] + 6,
        "event": rng.random(n) < 0.3 + 0.1 * simulated_study["x"][:, 0],
        "id": rng.integers(0, n // 8, n),
        "w": rng.lognormal(0, 0.5, n),
    }
    return pl.DataFrame(columns, nan_to_null=True)


@pytest.mark.parametrize("seed", range(12))
def test_estimate_recovers_effects_for_random_roles(seed):
    rng = np.random.default_rng(seed)

    def choose_option(*options):
        return options[rng.integers(len(options))]

    arm_count = choose_option(2, 3, 5)
    data = simulate_data(seed, choose_option(400, 1200), arm_count, missing=choose_option(False, True))
    roles = {"cluster": choose_option(None, "id"), "weights": choose_option(None, "w"), "control": 0}
    fitting = {
        "learner": choose_option("auto", "fast-nn"),
        "folds": choose_option(2, 4),
        "repeats": choose_option(1, 2),
        "seed": seed,
    }
    fit = fa.estimate(data, ["level", "event"], "t", ["x", "g"], **roles, **fitting)
    result = fit.effects(by=choose_option(None, "g"), pairs=True, joint=True, level=0.999)
    assert len({(effect.outcome, effect.contrast) for effect in result}) == arm_count * (arm_count - 1)
    for effect in result:
        expected = (int(effect.arm) - int(effect.reference)) * (effect.outcome == "level")
        assert effect.conf_low < expected < effect.conf_high


def test_estimate_is_stable_with_one_missing_outcome():
    data = simulate_data(0, 600, 2, missing=False)
    incomplete = data.with_columns(level=pl.when(pl.int_range(pl.len()) > 0).then("level"))
    (reference_effect,), (effect,) = (
        fa.estimate(table, "level", "t", "x", repeats=1).effects() for table in (data, incomplete)
    )
    assert (effect.n_missing, effect.estimate) == (
        1,
        approx(reference_effect.estimate, abs=reference_effect.std_error / 2),
    )


def test_estimate_recovers_effects_with_subsampled_training():
    data = simulate_data(0, 80_000, 3, missing=True).filter(
        (pl.col("t") < 2) | (pl.int_range(pl.len()) % 8 == 0)
    )
    fit = fa.estimate(data, "level", "t", "x", control=0, cluster="id", weights="w", learner="fast-nn")
    assert len(data) > MAX_FULL_SAMPLE_ROWS
    shares = data["t"].value_counts(normalize=True).sort("t")["proportion"]
    assert fit.rows().to_polars().select("^propensity.*$").mean().row(0) == approx(list(shares), rel=0.05)
    for effect in fit.effects():
        expected = int(effect.arm) * (1 + data["x"].mean() / 2)
        assert effect.estimate == approx(expected, abs=3 * effect.std_error)


def test_command_effects_match_library(tmp_path):
    path = tmp_path / "study.csv"
    simulate_data(0, 1500, 4, missing=True).write_csv(path)
    roles = {"outcome": "level,event", "treatment": "t", "covariates": "x,g", "control": "0", "cluster": "id"}
    roles |= {"weights": "w", "learner": "fast-nn", "folds": 3, "repeats": 2}
    query = {"estimand": "att", "scale": "ratio", "by": "g", "groups": "b", "level": 0.9, "trim": 0.05}
    query |= {"interval": "sample", "alternative": "greater", "reference": "1", "arms": "0,3"}
    query |= {"outcomes": "event"}
    boolean_options = {"joint": True, "pairs": True, "extrapolate": True}
    flags = [f"--{name}={value}" for name, value in (roles | query).items()] + [
        f"--{s}" for s in boolean_options
    ]
    command = [sys.executable, "-m", "fiddle_ate", "estimate", path, "--json", *flags]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["effects"]

    def split_lists(options):
        return {name: value.split(",") if "," in str(value) else value for name, value in options.items()}

    expected = fa.estimate(path, **split_lists(roles)).effects(**split_lists(query), **boolean_options)
    assert len(printed) == 3
    for record, effect in zip(printed, expected, strict=True):
        assert record == approx(asdict(effect) | {"conf_high": None})
