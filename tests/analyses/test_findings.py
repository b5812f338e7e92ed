from dataclasses import replace

import numpy as np
import pytest
from analyses.queries import (
    query_balance,
    query_findings,
)
from factories import build_fit_state, build_predictions, simulate_known_study
from scipy.special import expit


def get_messages(study, estimand="ate", **overrides):
    return {
        item.topic: item.message for item in query_findings(build_fit_state(**study | overrides), estimand)
    }


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
def test_findings_are_empty_for_valid_studies(estimand):
    studies = [simulate_known_study(seed, arm_count=2 + seed % 2, binary=seed % 3 == 0) for seed in range(12)]
    assert [get_messages(study, estimand) for study in studies] == [{}] * 12


@pytest.mark.parametrize("kind", ["normal", "rare", "shared by clusters"])
def test_findings_ignore_random_imbalance(kind):
    study = simulate_known_study(n=600)
    rng = np.random.default_rng(1)
    roles = {}
    study["x"] = rng.random((600, 4000)) < 0.004 if kind == "rare" else rng.standard_normal((600, 4000))
    if kind == "shared by clusters":
        roles["cluster"] = np.arange(600) % 100
        study = {name: values[roles["cluster"]] for name, values in study.items() if values is not None}
    fit = build_fit_state(**study, **roles)
    assert np.abs(query_balance(fit).after).max() > 0.2
    # A fit would select few of these columns, and the leakage check is slow on 4,000 selected ones.
    features = fit.nuisances.features
    features = replace(features, columns=features.columns[:100], values=features.values[:, :100])
    assert query_findings(replace(fit, nuisances=replace(fit.nuisances, features=features))) == ()


def test_findings_name_unbalanced_confounder():
    study = simulate_known_study()
    study["x"] = np.hstack([np.random.default_rng(1).standard_normal((1000, 2000)), study["x"]])
    messages = get_messages(study, propensity=np.full(1000, 0.5))
    assert list(messages) == ["balance"]
    assert "significantly in x2000 (" in messages["balance"]


@pytest.mark.parametrize(("edge", "share"), [(0.8, "10%"), (0.5, "25%")])
def test_findings_report_positivity_violation(edge, share):
    x = np.linspace(-1, 1, 2000)
    rng = np.random.default_rng(0)
    e = np.where(x > edge, 0.999, 0.5)
    arm = (x > edge) | (rng.random(2000) < 0.5)
    study = {
        "arm": arm,
        "y": rng.standard_normal(2000),
        "propensity": e,
        "means": np.zeros((2000, 2)),
        "x": x,
    }
    assert f"About {share}" in get_messages(study)["overlap"]
    assert get_messages(study, "atc") == {}


def test_findings_report_extreme_weight():
    study = simulate_known_study()
    study["propensity"][np.flatnonzero(study["arm"])[0]] = 0.999, 0.001
    assert "effective sample size of only 4," in get_messages(study)["weights"]


def test_findings_report_outlier_without_row_index():
    study = simulate_known_study()
    study["y"][777] = 900
    assert list(get_messages(study)) == ["influence"]
    assert "777" not in get_messages(study)["influence"]


def test_finding_exposes_code_and_values():
    (finding,) = query_findings(build_fit_state(**simulate_known_study(), cluster=np.arange(1000) % 8))
    assert (finding.code, finding.values["count"]) == ("few_clusters_in_arm", 8)


def test_findings_report_poor_outcome_model():
    study = simulate_known_study()
    assert "model of y predicts worse" in get_messages(study, means=-study["means"])["model"]


def test_findings_report_few_clusters_few_events_and_missing_outcomes():
    assert "Only 8 clusters" in get_messages(simulate_known_study(), cluster=np.arange(1000) % 8)["clusters"]
    assert "is missing for" in get_messages(simulate_known_study(missing=True))["missing"]
    study = simulate_known_study(binary=True)
    study["y"][np.flatnonzero((study["arm"] == 0) & (study["y"] == 1))[4:]] = 0
    assert "present in 4 of the rows with t = 0" in get_messages(study)["events"]


def test_findings_report_split_variance():
    study = simulate_known_study()
    identical_predictions = build_predictions(study["propensity"], study["means"])
    other = build_predictions(expit(-study["x"][:, 0]), 0 * study["means"])
    assert get_messages(study, splits=(identical_predictions, identical_predictions)) == {}
    assert list(get_messages(study, splits=(identical_predictions, other))) == ["splits"]


def test_findings_apply_query_options():
    study = simulate_known_study(n=3000, arm_count=3)
    outlier_index = np.flatnonzero(study["arm"] == 2)[0]
    study["propensity"][outlier_index] = 0.6, 0.3999, 0.0001
    fit = build_fit_state(**study)
    assert "weights" in {item.topic for item in query_findings(fit)}
    assert query_findings(fit, arms="1") == query_findings(fit, trim=0.01) == ()
    assert query_findings(fit, "overlap", reference="1", arms="0") == ()
