"""Write the format 1 fixtures in `all_records/`, which between them hold all 62 saved record types.

Only commit 561d4ea can run this program, and its output must never be regenerated:

PYTHONPATH=src:tests python write_all_records.py OUTPUT_DIRECTORY
"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from clinic import clinic, gap
from fiddle_ate.output.report.methods import methods
from fiddle_ate.output.table import plain
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa

QUERIES = [
    ("effects", {}),
    ("effects", {"estimand": "att"}),
    ("effects", {"estimand": "atc"}),
    ("effects", {"estimand": "overlap"}),
    ("effects", {"scale": "ratio"}),
    ("means", {}),
    ("findings", {}),
    ("overlap", {}),
    ("balance", {}),
    ("baseline", {}),
    ("selected", {}),
    ("model_fit", {}),
    ("sensitivity", {}),
    ("heterogeneity", {}),
]


def simulate_irregular_study():
    """Return a table with excluded rows and columns, a missing-value code and a binary outcome."""
    data = clinic(400, seed=2)
    row_index = pl.int_range(len(data))
    return data.select(
        "id",
        "status",
        "sex",
        "lab_0",
        "lab_1",
        "region",
        treated=pl.when(row_index % 50 != 0).then("treated"),
        age=pl.when(row_index % 20 == 3).then(-99).otherwise(pl.col("age").round()),
        wave=pl.lit(1),
    )


def simulate_threshold_study():
    """Return a table whose effect is a step function, so that the effect model contains trees."""
    rng = np.random.default_rng(3)
    covariates = rng.uniform(-1, 1, (1200, 4)).round(3)
    treatment = rng.integers(0, 2, 1200)
    effect = 4.0 * (covariates[:, 0] > 0.2) * (covariates[:, 1] > -0.3) * (covariates[:, 2] < 0.5)
    outcome = treatment * effect + 3.0 * (covariates[:, 3] > 0) + rng.normal(0, 0.2, 1200)
    return pl.DataFrame(covariates, ["a", "b", "c", "d"]).with_columns(t=treatment, y=outcome)


def build_studies(directory):
    """Yield (name, data path, fit, options of `save`)."""

    def write_data(name, frame):
        frame.write_csv(path := directory / f"{name}.csv", float_precision=3)
        return path

    path = write_data("irregular", simulate_irregular_study())
    fit = fa.estimate(path, "status", "treated", "*", event="ill", missing={"age": -99}, folds=3, repeats=1)
    yield "irregular", path, fit, {"by": "sex", "benchmarks": {"labs": ["lab_0", "lab_1"]}, "data": path}

    path = write_data("threshold", simulate_threshold_study())
    fit = fa.estimate(path, "y", "t", "*", folds=3, repeats=1)
    yield "threshold", path, fit, {"on": ["a"], "curves": ["a"]}

    path = write_data("no_overlap", gap(500))
    yield "no_overlap", path, fa.estimate(path, "y", "t", "x", folds=3, repeats=1), {}

    path = write_data("small", clinic(300, seed=4).select("score", "treated", "age", "sex", "^lab_.*$"))
    yield "published", path, fa.estimate(path, "score", "treated", "*", learner="published"), {}
    learner = (LinearRegression(), LogisticRegression())
    fit = fa.estimate(path, "score", "treated", "*", learner=learner, folds=3, repeats=1)
    yield "sklearn", path, fit, {}

    rng = np.random.default_rng(5)
    covariates = (rng.normal(size=(200, 1)) + rng.normal(size=(200, 210))).astype(np.float32)
    treatment = rng.integers(0, 2, 200)
    outcome = treatment + covariates[:, 0] + rng.normal(size=200)
    np.save(path := directory / "array.npy", covariates)
    yield "array", path, fa.estimate(covariates, outcome, treatment, folds=3, repeats=1), {}


def record_answer(fit, method, options):
    try:
        return plain(getattr(fit, method)(**options))
    except fa.InputError as error:
        return {"error": str(error)}


def record_answers(study_path, data_path, save_options):
    """Return the answers of a study as `load` gives them, for the data at `data_path`."""
    fit = fa.load(study_path)
    queries = list(QUERIES)
    if "by" in save_options:
        queries.append(("effects", {"by": save_options["by"]}))
    if "benchmarks" in save_options:
        queries.append(("sensitivity", {"benchmarks": save_options["benchmarks"]}))
    if "on" in save_options:
        queries.append(("heterogeneity", {"on": save_options["on"]}))
        queries.append(("effect_curve", {"covariate": save_options["curves"][0]}))
    return {
        "data": data_path.name,
        "queries": [[method, options, record_answer(fit, method, options)] for method, options in queries],
        "predicted_effects": plain(fit.predict_effect(data_path)[:20]),
        "outline": plain(fit.outline),
        "methods": methods(fit.dossier()).text,
    }


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    expected = {}
    for name, data_path, fit, save_options in build_studies(output_directory):
        for suffix, rows in (("rows", True), ("summaries", False)):
            study_path = fit.save(output_directory / f"{name}_{suffix}.fiddle", rows=rows, **save_options)
            expected[study_path.name] = record_answers(study_path, data_path, save_options)
    (output_directory / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
