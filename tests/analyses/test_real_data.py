"""Public data sets give what has been published for them, under the default settings."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from fiddle_ate.errors import OverlapError


@pytest.mark.usefixtures("default_chains")
def test_401k_effect_matches_literature(public_data):
    covariates = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    fit = fa.estimate(public_data("sipp1991_401k.csv"), "net_tfa", "e401", covariates=covariates)
    (effect,) = fit.effects()
    assert 7000 < effect.estimate < 9200 and 1000 < effect.std_error < 1500


@pytest.mark.usefixtures("default_chains")
def test_nhefs_effect_matches_literature(public_data):
    data = pl.read_csv(public_data("nhefs.csv"), infer_schema_length=None)
    covariates = [
        "sex",
        "race",
        "age",
        "education",
        "smokeintensity",
        "smokeyrs",
        "exercise",
        "active",
        "wt71",
    ]
    for rows, n_missing in [(data, 63), (data.drop_nulls("wt82_71"), 0)]:
        (effect,) = fa.estimate(rows, "wt82_71", "qsmk", covariates=covariates).effects()
        assert (effect.estimate, effect.std_error) == (approx(3.4, abs=0.3), approx(0.5, abs=0.08))
        assert effect.n_missing == n_missing


def test_penn_bonus_effects_match_literature(public_data):
    covariates = ["female", "black", "othrace", "dep", "q[2-6]", "age*", "durable", "lusd", "husd"]
    path = public_data("penn_bonus.csv")
    fit = fa.estimate(path, "log_inuidur1", "tg", covariates=covariates, control=0)
    # Scheme 6 was not offered in the last two quarters, so its effect on everyone is not in the data.
    with pytest.raises(OverlapError, match=r"about 3\d%.*rows with tg = 6\.") as error_info:
        fit.effects()
    assert error_info.value.arms == tuple("12345")
    for result, count in [(fit.effects(arms=error_info.value.arms), 5), (fit.effects("att"), 6)]:
        assert (len(result), result[3].contrast) == (count, "4 vs 0")
        assert (result[3].estimate, result[3].std_error) == (
            approx(-0.08, abs=0.02),
            approx(0.036, abs=0.004),
        )


def test_birth_weight_effects_match_literature(public_data):
    path = public_data("cattaneo2.dta")
    covariates = ["prenatal1", "mmarried", "mage", "fbaby", "medu"]
    fit = fa.estimate(path, "bweight", "mbsmoke", covariates=covariates, control="nonsmoker")
    assert fit.effects()[0].estimate == approx(-231, abs=20)
    levels = fa.estimate(path, "bweight", "msmoke", covariates=covariates, control="0 daily")
    result = {effect.arm: effect for effect in levels.effects()}
    assert len(result) == 3 and all(-330 < e.estimate < -100 and e.conf_high < 0 for e in result.values())
    assert result["11+ daily"].estimate < result["1-5 daily"].estimate


def test_ncds_risk_ratios_match_literature(public_data):
    covariates = ["white", "maemp", "scht", "qmab*", "qvab*", "paed_u", "maed_u", "agepa", "agema", "sib_u"]
    path = public_data("ncds.csv")
    fit = fa.estimate(path, "wagebin", "Dmult", covariates=covariates, control="NoQual")
    result = {(e.arm, e.reference): e for e in fit.effects(scale="ratio", pairs=True)}
    published = {
        (">=A/eq", "NoQual"): (0.607, 0.116),
        ("O/eq", "NoQual"): (0.148, 0.122),
        ("O/eq", ">=A/eq"): (-0.459, 0.052),
    }
    for pair, (logarithm, error) in published.items():  # from weighting alone, under one logistic model
        assert result[pair].conf_low < np.exp(logarithm) < result[pair].conf_high
        assert result[pair].log_std_error == approx(error, rel=0.2)


def test_rhc_effect_matches_literature(public_data):
    path = public_data("rhc_raw.csv")
    post_treatment_columns = ["*dte", "death", "t3d30", "adld3p", "das2d3pc", "urin1"]
    roles = {
        "covariates": "*",
        "exclude": ["(column 1)", "ptid", *post_treatment_columns],
        "control": "No RHC",
    }
    pair = LinearRegression(), LogisticRegression(C=0.05)
    (linear,) = fa.estimate(path, "dth30", "swang1", **roles, learner=pair).effects()
    (effect,) = fa.estimate(path, "dth30", "swang1", **roles).effects()
    # The published 0.06 is from linear models. Flexible ones predict better and find less.
    assert linear.estimate == approx(0.06, abs=0.01)
    assert effect.estimate == approx(0.06, abs=3 * effect.std_error)
    assert 0.012 < effect.std_error < 0.018
