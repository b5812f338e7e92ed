"""DoubleML on external predictions."""

from doubleml import DoubleMLData, DoubleMLIRM
from doubleml.utils import DMLDummyClassifier, DMLDummyRegressor


def build_external_predictions(study):
    means = study["means"]
    propensity = study["propensity"]
    return {"d": {"ml_g0": means[:, :1], "ml_g1": means[:, 1:], "ml_m": propensity[:, 1:]}}


def fit_doubleml(study, score="ATE"):
    data = DoubleMLData.from_arrays(study["x"], study["y"], study["arm"])
    model = DoubleMLIRM(data, DMLDummyRegressor(), DMLDummyClassifier(), score=score)
    return model.fit(external_predictions=build_external_predictions(study))
