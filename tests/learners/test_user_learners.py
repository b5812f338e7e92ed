"""The user's scikit-learn estimators: sampling weights, and their identity in benchmarks."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fiddle_ate as fa

ROW_COUNT = 300
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROW_COUNT, 2))
TREATMENT = np.arange(ROW_COUNT) % 2
OUTCOME = TREATMENT + X[:, 0] + X[:, 0] ** 2 + RNG.normal(size=ROW_COUNT)
WEIGHTS = np.exp(X[:, 0] / 2)


def fit_study(regressor, classifier=None, outcome=OUTCOME, **options):
    learner = (regressor, LogisticRegression() if classifier is None else classifier)
    return fa.estimate(X, outcome, TREATMENT, learner=learner, folds=2, repeats=1, n_jobs=1, **options)


def build_pipeline():
    return make_pipeline(StandardScaler(), LinearRegression())


@pytest.mark.parametrize(
    "regressor",
    [
        build_pipeline(),
        make_pipeline(build_pipeline()),
        GridSearchCV(build_pipeline(), {}, cv=2),
        make_pipeline(GridSearchCV(LinearRegression(), {}, cv=2)),
        GridSearchCV(Pipeline([("model", Ridge())]), {"model": [build_pipeline()]}, cv=2),
        VotingRegressor([("a", build_pipeline()), ("b", LinearRegression())]),
        TransformedTargetRegressor(build_pipeline()),
    ],
)
def test_meta_estimator_matches_weighted_estimate_of_base_estimator(regressor):
    expected = fit_study(LinearRegression(), weights=WEIGHTS).effects()[0].estimate
    assert fit_study(regressor, weights=WEIGHTS).effects()[0].estimate == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("regressor", "classifier"),
    [
        (StackingRegressor([("a", build_pipeline())]), StackingClassifier([("a", LogisticRegression())])),
        (make_pipeline(StackingRegressor([("a", Ridge())])), None),
        (make_pipeline(AdaBoostRegressor(n_estimators=2)), None),
        (BaggingRegressor(KNeighborsRegressor(), 2, max_samples=50), None),
        (Ridge(), CalibratedClassifierCV(make_pipeline(LogisticRegression()), cv=2)),
    ],
)
@pytest.mark.filterwarnings("error:.*sample_weight")
def test_ensemble_accepts_weights(regressor, classifier):
    assert np.isfinite(fit_study(regressor, classifier, weights=WEIGHTS).effects()[0].estimate)


@pytest.mark.parametrize(
    ("classifier", "name"),
    [
        (KNeighborsClassifier(), "KNeighborsClassifier"),
        (make_pipeline(KNeighborsClassifier()), "KNeighborsClassifier"),
        (CalibratedClassifierCV(GridSearchCV(LogisticRegression(), {})), "GridSearchCV"),
        (OneVsRestClassifier(LogisticRegression()), "OneVsRestClassifier"),
    ],
)
def test_estimate_rejects_learner_without_weight_support(classifier, name):
    with pytest.raises(fa.InputError, match=f"{name} in `learner`.*sample_weight"):
        fit_study(Ridge(), classifier, weights=WEIGHTS)


def test_missing_outcomes_need_no_sample_weight():
    outcome = np.where(np.arange(ROW_COUNT) % 7, OUTCOME, np.nan)
    assert fit_study(KNeighborsRegressor(), outcome=outcome).outline.rows == ROW_COUNT


def build_long_learner(alpha=1.0, function=lambda x: x, split_count=2):
    """A pair whose regressor has an abbreviated repr."""
    scalers = [StandardScaler() for _ in range(20)]
    pipeline = make_pipeline(*scalers, FunctionTransformer(function), Ridge(alpha))
    return GridSearchCV(
        pipeline, {"ridge__tol": np.array([1e-4])}, cv=KFold(split_count)
    ), LogisticRegression()


def test_benchmark_compares_learner_parameters_after_loading(tmp_path):
    fit = fa.load(fit_study(*build_long_learner()).save(tmp_path / "study.fiddle"))
    assert len(fit.sensitivity(benchmarks=["x0"], data=X, learner=build_long_learner()).benchmarks) == 1
    for change in ({"alpha": 9.0}, {"function": lambda x: -x}, {"split_count": 3}):
        with pytest.raises(fa.InputError, match="same parameters"):
            fit.sensitivity(benchmarks=["x0"], data=X, learner=build_long_learner(**change))
    assert "learner_digest" not in fit.provenance.format_call()


def remove_learner_digest(fit):
    """Give a fit the provenance that version 0.1.0 saved."""
    options = tuple(pair for pair in fit.provenance.options if pair[0] != "learner_digest")
    return fa.Fit(fit.state, replace(fit.provenance, options=options))


def test_benchmark_without_digest_compares_complete_repr():
    fit = remove_learner_digest(fit_study(Ridge(2.0)))
    assert len(fit.sensitivity(benchmarks=["x0"], data=X, learner=[Ridge(2.0), LogisticRegression()]))
    with pytest.raises(fa.InputError, match="same parameters"):
        fit.sensitivity(benchmarks=["x0"], data=X, learner=(Ridge(3.0), LogisticRegression()))
    fit = remove_learner_digest(fit_study(*build_long_learner()))
    with pytest.raises(fa.InputError, match="abbreviated"):
        fit.sensitivity(benchmarks=["x0"], data=X, learner=build_long_learner())
