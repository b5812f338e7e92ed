"""`always_adjust` puts covariates in every model, and every output records them."""

import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from fiddle_ate.data.prepare import prepare_dataset
from fiddle_ate.designs.registry import DEFAULT_DESIGN
from fiddle_ate.inference import design
from fiddle_ate.learners.linear import fit_term_model
from fiddle_ate.nuisance.config import PUBLISHED_NETWORK, get_tuning, use_tuning
from fiddle_ate.options.fitting import ColumnOptions, ReadOptions
from fiddle_ate.reporting.command_line import FLAGS
from fiddle_ate.selection.family import Gaussian
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.terms import build_linear_terms

ROW_COUNT = 400
CLINICAL_NAMES = [f"lab_{index}" for index in range(8)]


def simulate_table(seed=0):
    """Eight confounders, each too weak to be selected, and 200 columns with one factor. The effect is 0."""
    rng = np.random.default_rng(seed)
    clinical = rng.standard_normal((ROW_COUNT, len(CLINICAL_NAMES)))
    genes = rng.standard_normal((ROW_COUNT, 200)) + rng.standard_normal((ROW_COUNT, 1))
    is_missing = rng.random(ROW_COUNT) < 0.1
    return pl.DataFrame(
        {
            **dict(zip(CLINICAL_NAMES, clinical.T, strict=True)),
            **{f"gene_{index}": gene for index, gene in enumerate(genes.T)},
            "height": np.where(is_missing, np.nan, rng.standard_normal(ROW_COUNT)),
            "weight": np.where(is_missing, np.nan, rng.standard_normal(ROW_COUNT)),
            "stage": rng.choice(["a", "b", "c"], ROW_COUNT),
            "lab_copy": 2 * clinical[:, 0],
            "constant": np.ones(ROW_COUNT),
            "t": (rng.random(ROW_COUNT) < expit(0.25 * clinical.sum(1))).astype(int),
            "y": 0.1 * clinical.sum(1) + rng.standard_normal(ROW_COUNT),
        }
    )


def prepare_sample(**options):
    return prepare_dataset(
        simulate_table(),
        {"outcome": "y", "treatment": "t"},
        role_specs=DEFAULT_DESIGN.metadata.roles,
        columns=ColumnOptions(**options),
        reading=ReadOptions(),
    ).sample


@pytest.mark.parametrize(
    ("covariates", "always_adjust", "expected"),
    [
        (["lab_1", "stage", "gene_*"], None, ["lab_1", "stage=a", "stage=b", "stage=c"]),
        (["lab_1", "gene_*"], [], []),
        (["lab_1", "gene_*"], "gene_[12]", ["gene_1", "gene_2"]),
        (["lab_1", "lab_2"], None, []),
        ("*", None, []),
        (["lab_1", "gene_*"], "lab_*", ["lab_1"]),
        ("gene_*", "height,lab_1", ["lab_1", "height", "height (missing)"]),
        ("*", ["weight"], ["weight", "height (missing)"]),  # the two indicators are equal
        ("*", ["lab_copy", "constant"], ["lab_0"]),
    ],
)
def test_option_resolves_to_matrix_columns(covariates, always_adjust, expected):
    encoding = prepare_sample(covariates=covariates, always_adjust=always_adjust).encoding
    assert [encoding.names[column] for column in encoding.forced_columns] == expected


def test_default_is_limited_by_rarest_arm():
    sample = prepare_sample(covariates=["stage", *(f"gene_{index}" for index in range(60)), "lab_?"])
    limit = np.bincount(sample.arm).min() // 5
    assert sample.encoding.always_adjust == tuple(f"gene_{index}" for index in range(limit))
    assert sample.notes[-1].code == "named_covariates_not_forced"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"always_adjust": "lab_9"}, "column_not_found"),
        ({"always_adjust": "y"}, "always_adjust_names_role_column"),
        ({"always_adjust": "gene_1", "exclude": "gene_1*"}, "always_adjust_names_excluded_column"),
        ({"always_adjust": "lab_*"}, "always_adjust_matches_no_covariate"),
        ({"always_adjust": "gene_*"}, "always_adjust_has_too_many_columns"),
    ],
)
def test_invalid_option_is_rejected(options, code):
    with pytest.raises(fa.InputError, match="always_adjust") as error:
        prepare_sample(covariates="gene_*", **options)
    assert error.value.code == code


def test_forced_terms_equal_least_squares():
    rng = np.random.default_rng(0)
    values, y = np.split(rng.standard_normal((6, 1000)).astype(np.float32), [5])
    target = Target(Gaussian(), y[0], np.ones(1000, np.float32), np.zeros(1000, np.intp))
    terms = build_linear_terms(np.arange(1, 5))
    model = fit_term_model(values, target, [[()], terms], 1, forced_terms=terms).model
    assert model.coefficients[1:] == approx(LinearRegression().fit(values[1:].T, y[0]).coef_, rel=0.02)


@pytest.mark.parametrize("learner", ["auto", "fast-nn", (LinearRegression(), LogisticRegression())])
def test_estimate_agrees_with_regression_on_known_confounders(learner):
    differences = []
    for seed in range(3):
        table = simulate_table(seed)
        fit = fa.estimate(table, "y", "t", [*CLINICAL_NAMES, "gene_*"], learner=learner, folds=5, repeats=1)
        expected = LinearRegression().fit(table["t", *CLINICAL_NAMES], table["y"]).coef_[0]
        differences.append(fit.effects()[0].estimate - expected)
    assert abs(np.mean(differences)) < 0.06  # without adjustment, the bias is 0.18


@pytest.mark.parametrize("learner", ["auto", "published"])
def test_indices_of_sparse_matrix_are_in_features(learner):
    table = simulate_table()
    x = sparse.csr_array(table[:, :150].to_numpy().clip(0))
    small_network = replace(PUBLISHED_NETWORK, hidden=(8,))
    with use_tuning(replace(get_tuning(), published_network=small_network)):
        fit = fa.estimate(
            x, table["y"], table["t"], always_adjust=np.array([140, 3]), learner=learner, repeats=1
        )
    assert fit.outline.always_adjust == ("x3", "x140")
    assert all({3, 140} <= set(selection.columns) for selection in fit.state.nuisances.selections)
    assert {3, 140} <= set(fit.state.nuisances.features.columns)


def test_saved_study_reports_default_and_refits_with_it(tmp_path, monkeypatch):
    table = simulate_table()
    fa.estimate(table, "y", "t", ["lab_1", "lab_2", "gene_*"], folds=2, repeats=1).save(tmp_path / "s.fiddle")
    fit = fa.load(tmp_path / "s.fiddle")
    assert "Always adjusted for: lab_1 and lab_2." in " ".join(str(fit.summary()).split())
    assert "always_adjust=['lab_1', 'lab_2']" in fit.provenance.format_call()
    fit.report(tmp_path / "report.html")
    assert "Every model included lab_1 and lab_2" in (tmp_path / "report.html").read_text()

    refits = []
    cross_fit_tasks = design.cross_fit_tasks

    def record_refit(*arguments, **options):
        refits.append(cross_fit_tasks(*arguments, **options))
        return refits[-1]

    monkeypatch.setattr(design, "cross_fit_tasks", record_refit)
    fit.sensitivity(benchmarks=["lab_1", "factor 1"], data=table)
    without_column, with_factor, without_factor = (
        set(refit.features.columns[refit.features.selection_mask.all(0)]) for refit in refits
    )
    assert without_column & {0, 1} == {1} and {1, 2} <= with_factor and {0, 1} <= without_factor


def test_recorded_command_keeps_empty_option(tmp_path):
    simulate_table().write_parquet(path := tmp_path / "study.parquet")
    fit = fa.estimate(path, "y", "t", ["lab_1", "gene_?"], always_adjust=[], folds=2, repeats=1)
    arguments = shlex.split(fit.provenance.format_command())
    assert FLAGS["always_adjust"].parse_value([arguments[arguments.index("--always-adjust") + 1]]) == []
