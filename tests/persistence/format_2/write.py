"""Write the format 2 fixtures, which between them hold every record kind of that format.

Once format 2 is released its output must never be regenerated. From the repository's root:

PYTHONPATH=tests python tests/persistence/format_2/write.py
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from fiddle_ate.reporting.tables.table import convert_to_json

OUTPUT_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = OUTPUT_DIRECTORY.parent / "format_1" / "all_records"
FOLD_OPTIONS = {"folds": 3, "repeats": 1}
METHOD_NAMES = ("effects", "means", "overlap", "balance", "baseline", "selected", "model_fit", "sensitivity")


def simulate_adjusted_study(row_count=600):
    """Simulate a study that gets level effects, error draws and a completeness model."""
    rng = np.random.default_rng(0)
    a, b, c, v, noise = rng.standard_normal((5, row_count)).round(2)
    site = rng.integers(30, size=row_count)
    confounder = rng.standard_normal(30)[site] + 1.5 * v + 2 * np.abs(a + b + c) - 2.8
    t = rng.binomial(1, expit(0.3 * confounder))
    columns = {
        "a": a,
        "b": b,
        "c": c,
        "v": np.where(rng.random(row_count) < 0.25, np.nan, v),
        "site": [f"s{code}" for code in site],
        "t": t,
        "y": (t + confounder + noise / 2).round(2),
    }
    return pd.DataFrame(columns)


def build_studies():
    """Yield (name, data path, fit, options of `save`, further queries)."""
    path = DATA_DIRECTORY / "irregular.csv"
    frame = pd.read_csv(path).set_index("id")
    fit = fa.estimate(frame, "status", "treated", "*", event="ill", missing={"age": -99}, folds=3, repeats=2)
    benchmarks = {"labs": ["lab_0", "lab_1"]}
    queries = [("effects", {"by": "sex"}), ("sensitivity", {"benchmarks": benchmarks})]
    yield "irregular_rows", path, fit, {"by": "sex", "benchmarks": benchmarks, "data": frame}, queries

    path = DATA_DIRECTORY / "threshold.csv"
    fit = fa.estimate(path, "y", "t", "*", **FOLD_OPTIONS)
    queries = [("heterogeneity", {"on": ["a"]}), ("effect_curve", {"covariate": "a"}), ("findings", {})]
    yield "threshold_summaries", path, fit, {"rows": False, "on": ["a"], "curves": ["a"]}, queries

    # Independent columns, so that the effect model is a constant.
    yield "constant_rows", path, fa.estimate(path, "a", "t", "b", **FOLD_OPTIONS), {}, []

    path = DATA_DIRECTORY / "no_overlap.csv"
    fit = fa.estimate(path, "y", "t", "x", learner=(LinearRegression(), LogisticRegression()), **FOLD_OPTIONS)
    yield "no_overlap_summaries", path, fit, {"rows": False}, [("effects", {"estimand": "atc"})]

    path = DATA_DIRECTORY / "array.npy"
    covariates = np.load(path)
    treatment = np.arange(len(covariates)) % 2
    noise = np.random.default_rng(0).normal(size=len(covariates))
    outcome = treatment + covariates[:, 0] + noise
    fit = fa.estimate(covariates, outcome, treatment, **FOLD_OPTIONS)
    yield "array_summaries", path, fit, {"rows": False}, []

    path = OUTPUT_DIRECTORY / "adjusted.csv"
    simulate_adjusted_study().to_csv(path, index=False)
    fit = fa.estimate(path, "y", "t", "*", always_adjust=["v", "site"], **FOLD_OPTIONS)
    yield "adjusted_rows", path, fit, {}, [("effects", {"estimand": "att"}), ("findings", {})]


def record_result(fit, method_name, options):
    try:
        return convert_to_json(getattr(fit, method_name)(**options))
    except fa.InputError as error:
        return {"error": error.code}


def main():
    expected = {}
    for name, data_path, fit, save_options, queries in build_studies():
        path = fit.save(OUTPUT_DIRECTORY / f"{name}.fiddle", **save_options)
        loaded_fit = fa.load(path)
        all_queries = [*((method_name, {}) for method_name in METHOD_NAMES), *queries]
        expected[path.name] = {
            "data": data_path.relative_to(OUTPUT_DIRECTORY.parent).as_posix(),
            "queries": [[*query, record_result(loaded_fit, *query)] for query in all_queries],
            "predicted_effects": convert_to_json(loaded_fit.predict_effect(data_path)[:20]),
            "outline": convert_to_json(fit.outline),
        }
    (OUTPUT_DIRECTORY / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))


if __name__ == "__main__":
    main()
