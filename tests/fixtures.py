"""A small simulated study with every complication, and fits of it that the tests share."""

from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit, softmax

import fiddle_ate as fa

ARMS = np.array(["placebo", "low", "high"])
EFFECTS = {"low vs placebo": 1.0, "high vs placebo": 2.0}  # on the score, on average
COVARIATES = ["age", "sex", "lab_*"]
SIMPLE_FIT_ARGUMENTS = {
    "outcome": "score",
    "treatment": "treated",
    "covariates": COVARIATES,
    "folds": 3,
    "repeats": 1,
}
FULL_FIT_ARGUMENTS = SIMPLE_FIT_ARGUMENTS | {
    "outcome": ["later", "status"],
    "event": "ill",
    "treatment": "arm",
    "control": "placebo",
    "cluster": "site",
    "weights": "weight",
    "keep": ["region"],
    "repeats": 2,
}

# Text that an output format could interpret as markup, mathematics, a formula or a command.
TREATMENT = "<script>alert(1)</script>"
OUTCOME = "=SUM(A1) $\\frac{$ & 100%"
CONTROL = "_<img src=x>"
TREATED = "@$a^$ {{7*7}}"
COVARIATE = "\x1b[31m+dose [bold]#1</svg>"
LEVELS = ("-1+1", "\\input{x} é")


def simulate_clinic(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1.7, 1.7, row_count)
    is_male = rng.random(row_count) < 0.5
    labs = rng.standard_normal((row_count, 1)) + 0.5 * rng.standard_normal((row_count, 6))
    dose = (rng.random((row_count, 1)) > softmax(np.outer(z, [0, 0.3, 0.6]), axis=1).cumsum(1)[:, :-1]).sum(1)
    score = 2 * z + labs[:, 0] + dose * (1 + z / 2) + 0.5 * rng.standard_normal(row_count)
    columns = {
        "id": [f"patient-{row:04}" for row in range(row_count)],
        "arm": ARMS[dose],
        "treated": (dose > 0).astype(int),
        "score": score,
        "later": np.where(rng.random(row_count) < 0.1, np.nan, score),
        "status": np.where(rng.random(row_count) < expit(z - dose / 2), "ill", "well"),
        "age": 50 + 10 * z,
        "sex": np.where(is_male, "m", "f"),
        **{f"lab_{index}": lab for index, lab in enumerate(labs.T)},
        "site": rng.integers(0, 60, row_count),
        "weight": rng.uniform(0.5, 2, row_count),
        "region": rng.choice(["north", "south"], row_count),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def simulate_positivity_violation(row_count=800):
    """Everyone with x above 0.4 is treated, so the data support neither the ATE nor the ATT."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, row_count)
    t = ((x > 0.4) | (rng.random(row_count) < 0.5)).astype(int)
    return pl.DataFrame({"x": x, "t": t, "y": t * (1 + x) + rng.normal(0, 0.5, row_count)})


def simulate_single_arm_violation(row_count=1500):
    """Arms 0 and 1 are equally likely, and arm 2 is given only where x is below 0."""
    row = pl.int_range(row_count)
    return simulate_positivity_violation(row_count).with_columns(
        t=pl.when((pl.col("x") < 0) & (row % 3 == 0)).then(2).otherwise(row // 3 % 2)
    )


@cache
def get_simple_fit():
    return fa.estimate(simulate_clinic(), **SIMPLE_FIT_ARGUMENTS)


@cache
def get_full_fit():
    return fa.estimate(simulate_clinic(), **FULL_FIT_ARGUMENTS)


@cache
def get_fit_without_overlap():
    return fa.estimate(simulate_positivity_violation(), "y", "t", "x", folds=3, repeats=1)


@cache
def get_fit_with_markup_names():
    data = simulate_clinic()
    columns = {
        TREATMENT: np.where(data["treated"], TREATED, CONTROL),
        OUTCOME: data["score"],
        COVARIATE: data["age"],
        "sex": np.where(data["sex"] == "m", *LEVELS),
    }
    return fa.estimate(pl.DataFrame(columns), OUTCOME, TREATMENT, "*", control=CONTROL, folds=3, repeats=1)
