"""The estimate is invariant to how the data are labeled, scaled and stored."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from causaldata import nhefs
from pytest import approx
from scipy import sparse

import fiddle_ate as fa
from fiddle_ate.nuisance.config import CrossFitTuning, use_tuning
from tests.data.studies import relabel_column, simulate_basic_frame

FRAME = simulate_basic_frame()

pytestmark = pytest.mark.usefixtures("default_chains")


def estimate_effect(data, **options):
    return fa.estimate(data, "y", "t", "*", **options).effects()[0]


def run_estimate_command(path, options):
    arguments = [sys.executable, "-m", "fiddle_ate", "estimate", path, "--json", *options.split()]
    return json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)["effects"][0]


def assert_same_effect(estimate, std_error, expected, tolerance=1e-6):
    assert (estimate, std_error) == approx(
        (expected.estimate, expected.std_error), abs=tolerance * expected.std_error
    )


@pytest.fixture(scope="module")
def reference_effect():
    with use_tuning(CrossFitTuning()):
        return estimate_effect(FRAME)


@pytest.mark.parametrize(("labels", "control"), [(("No", "Yes"), None), (("placebo", "drug"), "placebo")])
def test_estimate_is_invariant_to_arm_labels(reference_effect, labels, control):
    effect = estimate_effect(relabel_column(FRAME, "t", *labels), control=control)
    assert effect.estimate == approx(2, abs=3 * effect.std_error)
    assert effect.contrast.startswith(labels[1]) and effect.contrast.endswith(labels[0])
    assert_same_effect(effect.estimate, effect.std_error, reference_effect)


def test_estimate_scales_with_outcome_units_only(reference_effect):
    scaled = FRAME.with_columns(y=1e6 * pl.col("y") + 1e9, x=1e8 * pl.col("x"), z=1.7e9 + 3600 * pl.col("z"))
    effect = estimate_effect(scaled)
    # The networks train in float32, which amplifies a change in the last digit.
    assert_same_effect(effect.estimate / 1e6, effect.std_error / 1e6, reference_effect, tolerance=0.01)


def test_estimate_is_invariant_to_redundant_columns(reference_effect):
    name = pl.format("P-{}", pl.int_range(pl.len()))
    effect = estimate_effect(
        FRAME.with_columns(one=1, empty=pl.lit(None, pl.Float64), duplicate="x", name=name)
    )
    assert_same_effect(effect.estimate, effect.std_error, reference_effect)


def test_estimate_is_invariant_to_threads_global_seed_and_process(reference_effect, tmp_path):
    data = FRAME.to_pandas()
    for n_jobs in (1, 2):
        np.random.seed(n_jobs)  # noqa: NPY002
        effect = estimate_effect(data, n_jobs=n_jobs)
        assert_same_effect(effect.estimate, effect.std_error, reference_effect)
    assert data.equals(simulate_basic_frame().to_pandas())
    FRAME.write_csv(tmp_path / "study.csv")
    record = run_estimate_command(tmp_path / "study.csv", "--outcome y --treatment t --covariates *")
    assert_same_effect(record["estimate"], record["std_error"], reference_effect)


def test_predict_effect_matches_columns_by_name():
    fit = fa.estimate(FRAME.with_columns(y=pl.col("y") + pl.col("t") * pl.col("x")), "y", "t", "*")
    predicted = fit.predict_effect(FRAME["x", "z"])
    assert np.corrcoef(predicted, FRAME["x"])[0, 1] > 0.8
    np.testing.assert_array_equal(fit.predict_effect(FRAME["z", "x"]), predicted)


def test_estimate_sparse_matches_dense():
    x = np.column_stack([FRAME["x"], np.random.default_rng(0).poisson(0.1, (1000, 30))])
    dense_effect, sparse_effect = (
        fa.estimate(data, FRAME["y"], FRAME["t"]).effects()[0] for data in (x, sparse.csr_array(x))
    )
    assert_same_effect(
        sparse_effect.estimate, sparse_effect.std_error, dense_effect, tolerance=0.2
    )  # float32 sums in another order


def test_command_reproduces_rhc_effect(public_data):
    options = (
        "--outcome dth30 --treatment swang1 --covariates * --exclude *dte,death,t3d30,adld3p,das2d3pc,urin1"
    )
    record = run_estimate_command(public_data("rhc_raw.csv"), options + " --control RHC --learner fast-nn")
    # Cross-fitted AIPW gives 0.06 with logistic models and 0.04 with LightGBM, with an error of 0.015.
    assert record["contrast"] == "No RHC vs RHC" and record["estimate"] == approx(-0.05, abs=0.03)


def test_command_reproduces_cattaneo_effect(public_data):
    options = "--outcome bweight --treatment mbsmoke --covariates prenatal1,mmarried,mage,fbaby,medu"
    record = run_estimate_command(public_data("cattaneo2.dta"), options)
    assert record["estimate"] == approx(-231, abs=26)  # Stata's AIPW estimate and its standard error


def test_estimate_rejects_derived_nhefs_outcome():
    with pytest.raises(fa.InputError, match="'wt82' and 'wt71'"):
        fa.estimate(nhefs.load_pandas().data, "wt82_71", "qsmk", "*")
