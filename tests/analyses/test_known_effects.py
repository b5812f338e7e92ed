"""Studies with known effects, from the table to the records, with the default models."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from fiddle_ate.datasets.registry import REGISTRY_COVARIATES, REGISTRY_EFFECTS, bariatric_registry
from fiddle_ate.errors import OverlapError
from fiddle_ate.inference.arms.estimands import ESTIMANDS


def fit_columns(columns, **roles):
    return fa.estimate(pl.DataFrame(columns, nan_to_null=True), "y", "t", covariates=["x"], **roles)


def assert_near(effect, expected, errors=3):
    assert effect.estimate == approx(expected, abs=errors * effect.std_error)


def compute_width(effect):
    return effect.conf_high - effect.conf_low


def simulate_confounded(n=1000, intercept=0.0):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(n)
    t = (rng.random(n) < expit(intercept + x)).astype(int)
    return {"x": x, "t": t, "y": 2 * t + x + rng.standard_normal(n)}


def simulate_strata():
    x = np.repeat([0, 1], [600, 400])
    t = np.repeat([1, 0, 1, 0], [120, 480, 200, 200])
    return {"x": x, "t": t, "y": x + t * (1 + 2 * x) + 0.05 * np.random.default_rng(0).standard_normal(1000)}


@pytest.mark.parametrize(
    ("pair", "is_consistent"),
    [
        ((LinearRegression(), DummyClassifier()), True),
        ((DummyRegressor(), LogisticRegression()), True),
        ((DummyRegressor(), DummyClassifier()), False),
    ],
)
def test_effects_are_doubly_robust_with_trained_learners(pair, is_consistent):
    effect = fit_columns(simulate_confounded(4000), learner=pair).effects()[0]
    assert (abs(effect.estimate - 2) < 3 * effect.std_error) == is_consistent


def test_estimands_weight_strata_differently():
    result = fit_columns(simulate_strata())
    result = [result.effects(estimand)[0].estimate for estimand in ESTIMANDS]
    assert result == approx([1.8, 2.25, 1.588, 2.020], abs=0.02)


def test_effects_follow_weights_and_ignore_their_scale():
    columns = simulate_strata()
    baseline, rescaled = (
        fit_columns(columns | {"w": k * (1 + 2 * columns["x"])}, weights="w") for k in (1, 10)
    )
    for estimand, expected in [("ate", 2.333), ("att", 2.667)]:
        first = baseline.effects(estimand)[0]
        second = rescaled.effects(estimand)[0]
        assert first.estimate == approx(expected, abs=0.02)
        assert (second.estimate, second.std_error) == approx((first.estimate, first.std_error))


def test_effects_precision_ignores_duplicates_within_clusters():
    columns = simulate_confounded() | {"id": np.arange(1000), "g": np.arange(1000) % 2}
    unduplicated_fit = fit_columns(columns, keep=["g"])
    repeated = fit_columns(
        {name: values.repeat(10) for name, values in columns.items()}, cluster="id", keep=["g"]
    )
    for options in [*({"estimand": name} for name in ESTIMANDS), {"by": "g"}, {"by": "g", "joint": True}]:
        for first, second in zip(
            unduplicated_fit.effects(**options), repeated.effects(**options), strict=True
        ):
            assert compute_width(second) == approx(compute_width(first), rel=0.2)
    folds = repeated.rows().to_polars()["fold"].to_numpy().reshape(1000, 10)
    assert (folds == folds[:, :1]).all()


def test_effects_match_two_by_two_table():
    y = np.repeat([1, 0, 1, 0], [300, 700, 100, 900])
    t = np.repeat([1, 0], 1000)
    result = fit_columns({"x": np.random.default_rng(0).standard_normal(2000), "t": t, "y": y})
    difference, ratio, odds = (result.effects(scale=s)[0] for s in ("difference", "ratio", "odds_ratio"))
    assert (difference.estimate, odds.estimate) == approx((0.2, 3.857), rel=0.02)
    assert (ratio.estimate, ratio.conf_low, ratio.conf_high) == approx((3, 2.44, 3.70), rel=0.02)


def test_event_option_selects_outcome_level():
    y = np.repeat(["dead", "alive"] * 2, [300, 700, 100, 900])
    t = np.repeat([1, 0], 1000)
    columns = {"x": np.arange(2000) % 2, "t": t, "y": y}
    for event, ratio in [("dead", 3), ("alive", 7 / 9)]:
        (effect,) = fit_columns(columns, event=event).effects(scale="ratio")
        assert (effect.event, effect.estimate) == (event, approx(ratio, rel=0.02))


def test_ratio_std_error_matches_bootstrap():
    rng = np.random.default_rng(0)
    x, t = rng.integers(0, 2, (2, 2000))
    y = (rng.random(2000) < expit(-3.5 + 4.5 * x + t)).astype(int)
    counts = rng.multinomial(2000, np.bincount(4 * x + 2 * t + y) / 2000, 4000).reshape(-1, 2, 2, 2)
    risks = (counts[..., 1] / counts.sum(3) * counts.sum((2, 3))[..., None]).sum(1)
    ratio = fit_columns({"x": x, "t": t, "y": y}).effects(scale="ratio")[0]
    assert ratio.std_error == approx(np.std(risks[:, 1] / risks[:, 0]), rel=0.07)


def test_effects_report_interval_type():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000)
    t = rng.integers(0, 2, 1000)
    result = fit_columns({"x": x, "t": t, "y": t * (2 + 5 * x) + rng.standard_normal(1000)})
    for interval, error in [("population", 0.170), ("sample", 0.063)]:
        (effect,) = result.effects(interval=interval)
        assert (effect.interval, effect.std_error) == (interval, approx(error, rel=0.1))
    assert "for the population" in str(result.effects())
    assert "rows themselves" in str(result.effects(interval="sample"))


def test_effects_correct_and_count_missing_outcomes():
    rng = np.random.default_rng(0)
    x = np.arange(1000) % 2
    t = rng.integers(0, 2, 1000)
    is_missing = (x == 1) & (rng.random(1000) < 0.75)
    y = np.where(is_missing, np.nan, t * (1 + 2 * x) + rng.standard_normal(1000))
    result = fit_columns({"x": x, "t": t, "y": y})
    (effect,) = result.effects()
    assert_near(effect, 2)
    assert effect.conf_low > 1.4
    assert (effect.n, effect.n_missing) == (1000, is_missing.sum())
    assert str(is_missing.sum()) in str(result)


def test_rows_with_missing_treatment_keep_their_index():
    columns = simulate_confounded()
    result = fit_columns(columns | {"t": np.where(np.arange(1000) % 27 == 0, np.nan, columns["t"])})
    table = result.rows().to_polars()
    assert result.effects()[0].n == 962 and "38" in str(result)
    assert table["left_out"].is_not_null().arg_true().to_list() == list(range(0, 1000, 27))
    assert table["outcome"][1:27].to_numpy() == approx(columns["y"][1:27])


def test_effects_label_three_arms_and_widen_joint_intervals():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000)
    t = np.digitize(x + rng.logistic(size=1000), [-0.8, 0.8])
    y = np.array([0, 1, 5])[t] + x + rng.standard_normal(1000)
    result = fit_columns({"x": x, "t": np.array(["none", "low", "high"])[t], "y": y}, control="none")
    expected_effects = {"low vs none": 1, "high vs none": 5}
    for unduplicated_fit, joint in zip(result.effects(), result.effects(joint=True), strict=True):
        assert_near(unduplicated_fit, expected_effects.pop(unduplicated_fit.contrast))
        assert 1.05 < compute_width(joint) / compute_width(unduplicated_fit) < 1.2
    assert not expected_effects and len(result.effects(pairs=True)) == 3


def test_effects_support_rare_treatment():
    columns = simulate_confounded(20_000, intercept=-6.3)
    result = fit_columns(columns)
    table = result.rows().to_polars()
    assert 45 < columns["t"].sum() < 75
    assert set(table.filter(pl.col("arm") == "1")["fold"]) == set(table["fold"])
    assert table["propensity[1]"].quantile(0.1) < 0.0015 < 0.005 < table["propensity[1]"].quantile(0.95)
    for estimand in ("ate", "att"):
        assert_near(result.effects(estimand)[0], 2)


def test_effects_reject_positivity_violation():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 1000)
    t = ((x > 0.5) | (rng.random(1000) < 0.5)).astype(int)
    result = fit_columns({"x": x, "t": t, "y": t * (1 + x) + x + rng.standard_normal(1000)})
    for estimand, share in [("ate", r"2\d%"), ("att", r"[34]\d%")]:
        with pytest.raises(OverlapError, match=share) as error_info:
            result.effects(estimand)
        assert error_info.value.supported == ("atc", "overlap")
    for options in ({"estimand": "atc"}, {"estimand": "overlap"}, {"trim": 0.1}, {"trim": "auto"}):
        assert_near(result.effects(**options)[0], 0.75)


def test_lalonde_survey_controls_support_only_att(public_data):
    data = pl.read_csv(public_data("lalonde.csv"), infer_schema_length=None)
    data = data.filter((pl.col("sample") == "cps1") | (pl.col("treat") == 1))
    covariates = ["age", "education", "black", "hispanic", "married", "nodegree", "re74", "re75"]
    result = fa.estimate(data, "re78", "treat", covariates=covariates)
    with pytest.raises(OverlapError) as error_info:
        result.effects()
    assert "att" in error_info.value.supported
    (effect,) = result.effects("att")
    assert effect.conf_low < 1794 < effect.conf_high and effect.std_error < 1000


def test_registry_dataset_recovers_stated_effects():
    data = bariatric_registry(20_000)
    assert len(REGISTRY_COVARIATES) == 42 and data["hospital"].str.starts_with("synthetic").all()
    assert (data["operation"].value_counts()["count"] < 200).sum() == 2
    roles = {"covariates": REGISTRY_COVARIATES, "control": "sleeve", "cluster": "hospital"}
    result = fa.estimate(data, list(REGISTRY_EFFECTS), "operation", **roles, learner="fast-nn")
    for outcome, scale in [("bmi_reduction", "difference"), ("readmitted", "ratio")]:
        for effect in result.effects(outcomes=outcome, scale=scale, level=0.999, joint=True):
            assert effect.conf_low < REGISTRY_EFFECTS[outcome][effect.arm] < effect.conf_high
