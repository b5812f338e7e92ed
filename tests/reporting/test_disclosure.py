"""No shareable output holds a rare level, or any level of an identifier-like column."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import fiddle_ate as fa
from fiddle_ate.cli import main

ROW_COUNT = 600
ROW_INDICES = np.arange(ROW_COUNT)
SUPPRESSED_PREFIX = "zq"  # begins every level that must not be shown


def simulate_study():
    rng = np.random.default_rng(0)
    x = rng.normal(size=ROW_COUNT)
    treatment = rng.binomial(1, expit(x / 2))
    city = rng.choice(["Bern", "Oslo", "Riga"], ROW_COUNT).astype(object)
    city[:10] = f"{SUPPRESSED_PREFIX}Vaduz"
    city[10:13] = f"{SUPPRESSED_PREFIX}Apia"
    city[13:24] = "Lima"
    return pl.DataFrame(
        {
            # The rare city has a large effect, so that the models select it.
            "y": treatment * (1 + x) + x + 8 * (ROW_INDICES < 10) + rng.normal(size=ROW_COUNT),
            "t": treatment,
            "x": x,
            "city": city.tolist(),
            "sex": np.where(ROW_INDICES % 120 == 50, f"{SUPPRESSED_PREFIX}Xeno", "F"),
            "contact": [f"{SUPPRESSED_PREFIX}{index % 30}@example.org" for index in ROW_INDICES],
            "visitor": [f"{SUPPRESSED_PREFIX}Person{index // 3}x" for index in ROW_INDICES],
            "patient_name": [f"{SUPPRESSED_PREFIX}Name{index % 7}x" for index in ROW_INDICES],
        }
    )


STUDY = simulate_study()


@pytest.fixture(scope="module")
def fit():
    return fa.estimate(STUDY, "y", "t", "*", folds=3, repeats=1)


def contains_suppressed_level(content):
    """Search text and JSON, and the UTF-32 of NumPy's string arrays."""
    labels = [SUPPRESSED_PREFIX + suffix for suffix in ("Vaduz", "Apia", "Xeno", "1@", "Person", "Name")]
    return any(label.encode(encoding) in content for label in labels for encoding in ("utf-8", "utf-32-le"))


def test_shareable_outputs_contain_no_suppressed_level(fit, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert contains_suppressed_level(fit.save("full.fiddle").read_bytes())
    options = "--save shared.fiddle --summaries-only --report report.html --tables ."
    options += " --figures . --figure-format svg"
    with pytest.raises(SystemExit, match="0"):
        main(["show", "full.fiddle", "--json", "--show", "all", *options.split()])
    printed = capsys.readouterr().out
    assert "city=Lima" in {record["covariate"] for record in json.loads(printed)["balance"]}
    assert not contains_suppressed_level(printed.encode())
    assert [path.name for path in tmp_path.iterdir() if contains_suppressed_level(path.read_bytes())] == [
        "full.fiddle"
    ]


def test_pooled_level_has_the_counts_and_balance_of_its_members(fit):
    is_pooled = (ROW_INDICES < 13).astype(float)
    treated = is_pooled[STUDY["t"] == 1]
    control = is_pooled[STUDY["t"] == 0]
    counts = [
        record.count
        for record in fit.baseline()
        if (record.covariate, record.level) == ("city", "(other levels)")
    ]
    assert counts == [control.sum(), treated.sum()]
    (record,) = (record for record in fit.balance() if record.covariate == "city=(other levels)")
    assert record.before == pytest.approx(
        (treated.mean() - control.mean()) / np.sqrt((treated.var() + control.var()) / 2), abs=1e-4
    )


def test_summary_file_predicts_as_the_fit_does(tmp_path):
    data = STUDY["y", "t", "x", "city", "sex"]
    fit = fa.estimate(data, "y", "t", "*", folds=3, repeats=1)
    assert f"city={SUPPRESSED_PREFIX}Vaduz" in fit.selected(min_cell_count=1)["covariate"]
    shared = fa.load(fit.save(tmp_path / "shared.fiddle", rows=False))
    predictions = shared.predict_effect(data)
    np.testing.assert_allclose(predictions[13:], fit.predict_effect(data)[13:], atol=1e-4)
    assert np.isfinite(predictions).all()


def test_min_cell_count_changes_the_limit(fit):
    def get_cities(table):
        return {record.level for record in table if record.covariate == "city"}

    assert get_cities(fit.baseline()) == {"Bern", "Oslo", "Riga", "Lima", "(other levels)"}
    assert "Lima" not in get_cities(fit.baseline(min_cell_count=12))
    refit = fa.estimate(STUDY, "y", "t", ["x", "city"], learner="fast-nn", folds=2, min_cell_count=5)
    assert get_cities(refit.baseline()) - get_cities(fit.baseline()) == {f"{SUPPRESSED_PREFIX}Vaduz"}
    assert "@example.org" not in repr(fit.balance(min_cell_count=1)["covariate"].tolist())


def test_requested_groups_are_exempt(fit):
    assert len(fit.effects(by="patient_name")) == 7
