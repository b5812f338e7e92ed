import errno
import json
import os
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fixtures import (
    SIMPLE_FIT_ARGUMENTS,
    get_fit_without_overlap,
    get_full_fit,
    get_simple_fit,
    simulate_clinic,
)
from sklearn.linear_model import LinearRegression, LogisticRegression

import fiddle_ate as fa
from fiddle_ate.options.queries import EffectOptions
from fiddle_ate.persistence import study_file
from fiddle_ate.reporting.result_cache import build_result_key

FORMAT_1 = Path(__file__).parent / "format_1"
QUERIES = [
    *((name, {}) for name in ("rows", "findings", "baseline", "selected", "model_fit", "overlap")),
    ("effects", {"estimand": "att", "by": "region", "joint": True, "level": 0.9}),
    ("effects", {"scale": "odds_ratio", "outcomes": "status", "pairs": True, "trim": "auto"}),
    ("effects", {"interval": "sample", "alternative": "less", "reference": "low"}),
    ("means", {"estimand": "overlap", "by": "sex"}),
    ("balance", {"estimand": "atc"}),
    ("sensitivity", {"cf_y": 0.1}),
    ("heterogeneity", {"on": ["age", "sex"]}),
    ("effect_curve", {"covariate": "age"}),
]


def save_and_load(fit, output_directory, **options):
    return fa.load(fit.save(output_directory / "study.fiddle", overwrite=True, **options))


def test_loaded_study_gives_same_results(tmp_path):
    fit = get_full_fit()
    new_data = simulate_clinic(50, seed=1)
    loaded = save_and_load(fit, tmp_path)
    for name, options in QUERIES:
        assert getattr(loaded, name)(**options) == getattr(fit, name)(**options), name
    np.testing.assert_array_equal(loaded.predict_effect(new_data), fit.predict_effect(new_data))
    assert (repr(loaded), loaded.provenance, loaded.outline) == (repr(fit), fit.provenance, fit.outline)


@pytest.mark.parametrize("learner", ["fast-nn", "published", (LinearRegression(), LogisticRegression())])
def test_save_supports_every_learner(learner, tmp_path):
    settings = {name: SIMPLE_FIT_ARGUMENTS[name] for name in ("outcome", "treatment", "covariates")}
    fit = fa.estimate(simulate_clinic(300), **settings, learner=learner)
    new_data = simulate_clinic(20, seed=1)
    for rows in (True, False):
        loaded = save_and_load(fit, tmp_path, rows=rows)
        assert repr(loaded) == repr(fit)
        np.testing.assert_array_equal(loaded.predict_effect(new_data), fit.predict_effect(new_data))


def test_loaded_benchmark_requires_original_data(tmp_path):
    fit = get_simple_fit()
    loaded = save_and_load(fit, tmp_path)
    expected = fit.sensitivity(benchmarks=["age"], data=simulate_clinic())
    assert loaded.sensitivity(benchmarks=["age"], data=simulate_clinic()) == expected
    with pytest.raises(fa.InputError, match="data"):
        loaded.sensitivity(benchmarks=["age"], data=simulate_clinic(seed=1))
    loaded_with_benchmark = save_and_load(fit, tmp_path, benchmarks=["age"], data=simulate_clinic())
    assert loaded_with_benchmark.sensitivity(benchmarks=["age"]) == expected


def test_save_prints_notice_of_rows(tmp_path, capsys):
    get_simple_fit().save(tmp_path / "a.fiddle")
    assert "per-row data on 600 rows" in capsys.readouterr().err
    get_simple_fit().save(tmp_path / "b.fiddle", rows=False)
    assert "per-row" not in capsys.readouterr().err


def test_summary_file_shows_reports_and_predicts(tmp_path):
    fit = get_simple_fit()
    new_data = simulate_clinic(50, seed=1)
    options = {"estimand": "att", "by": "sex"}
    loaded = save_and_load(fit, tmp_path, rows=False, **options)
    assert loaded.state is None
    assert repr(loaded) == repr(fit.summary(**options))
    assert loaded.report() == fit.report(**options)
    assert loaded.effects("overlap") == fit.effects("overlap")
    np.testing.assert_array_equal(loaded.predict_effect(new_data), fit.predict_effect(new_data))
    for uncovered_call in (loaded.rows, lambda: loaded.effects(level=0.5), lambda: loaded.overlap(top=3)):
        with pytest.raises(fa.InputError, match="summaries only"):
            uncovered_call()


def test_summary_file_holds_no_rows(tmp_path):
    fit = fa.estimate(data := simulate_clinic(601), **SIMPLE_FIT_ARGUMENTS, keep=["id"])
    with_rows = save_and_load(fit, tmp_path)
    # Results that list rows must not be retained and then saved.
    with_rows.overlap()
    with_rows.rows()
    row_values = (data["id"][5].encode(), data["score"].to_numpy()[5].tobytes())
    assert all(value in (tmp_path / "study.fiddle").read_bytes() for value in row_values)
    path = with_rows.save(tmp_path / "shared.fiddle", rows=False)
    assert not any(value in path.read_bytes() for value in (*row_values, os.fsencode(tmp_path)))
    overlaps = [result for (name, _), result in study_file.read_study(path).results if name == "overlap"]
    assert [overlap.influential for overlap in overlaps] == [()]
    with np.load(path) as arrays:
        assert not any(601 in arrays[name].shape for name in arrays.files if name.startswith("arrays/"))


def test_summary_file_stores_overlap_error(tmp_path):
    loaded = save_and_load(get_fit_without_overlap(), tmp_path, rows=False)
    with pytest.raises(fa.InputError, match="overlap") as error_info:
        loaded.effects()
    assert "atc" in error_info.value.supported
    assert loaded.effects("atc") == get_fit_without_overlap().effects("atc")


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), fa.InputError)],
)
def test_interrupted_save_keeps_earlier_file(error, expected_type, tmp_path, monkeypatch):
    path = get_fit_without_overlap().save(tmp_path / "study.fiddle")
    earlier = path.read_bytes()
    write_array = np.lib.format.write_array
    calls = iter(range(99))

    def write_or_raise(*arguments, **options):
        if next(calls) == 5:
            raise error
        write_array(*arguments, **options)

    monkeypatch.setattr(np.lib.format, "write_array", write_or_raise)
    with pytest.raises(expected_type):
        get_simple_fit().save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == earlier


def test_outputs_never_replace_data_after_loading(tmp_path):
    simulate_clinic().write_csv(data := tmp_path / "data.csv")
    (other := tmp_path / "notes.txt").write_text("user content")
    before = data.read_bytes()
    loaded = save_and_load(fa.estimate(data, **SIMPLE_FIT_ARGUMENTS, learner="fast-nn"), tmp_path)
    for write in (loaded.save, loaded.report, loaded.effects().to_csv, loaded.rows().save):
        with pytest.raises(fa.InputError, match="input of this study"):
            write(data)
    with pytest.raises(fa.InputError, match="not a saved study"):
        loaded.save(other)
    assert (data.read_bytes(), other.read_text()) == (before, "user content")


def test_load_distinguishes_damaged_foreign_and_newer_files(tmp_path):
    valid_path = get_full_fit().save(tmp_path / "valid.fiddle")
    valid_content = valid_path.read_bytes()
    path = tmp_path / "study.fiddle"
    with zipfile.ZipFile(valid_path) as source, zipfile.ZipFile(path, "w") as newer:
        manifest = json.loads(source.read("study.json")) | {"format": 3, "written_by": "9.0"}
        newer.writestr("study.json", json.dumps(manifest))
    cases = {
        path.read_bytes(): "format 3, written by fiddle-ate 9.0.*Upgrade",
        valid_content[: len(valid_content) // 2]: "damaged",
        valid_content.replace(b"placebo", b"plasebo", 1): "damaged",
        pickle.dumps({"a": 1}): "not a saved study",
        b"": "not a saved study",
    }
    for content, message in cases.items():
        path.write_bytes(content)
        with pytest.raises(fa.InputError, match=message):
            fa.load(path)


@pytest.mark.parametrize("name", ["rows.fiddle", "summaries.fiddle"])
def test_load_opens_format_1(name):
    """Never rewrite these files after a release: users hold others like them."""
    fit = fa.load(FORMAT_1 / name)
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    effects = fit.effects()
    assert effects["contrast"].tolist() == expected["contrast"]
    assert effects["estimate"] == pytest.approx(expected["estimate"], rel=1e-6)
    assert effects["std_error"] == pytest.approx(expected["std_error"], rel=0.05)  # corrections may improve
    np.testing.assert_allclose(fit.predict_effect(FORMAT_1 / "new.csv"), expected["predicted"], atol=1e-4)
    assert "Not reported" not in fit.report()


@pytest.mark.parametrize(
    "change",
    [{"arm": np.full(600, 2**40)}, {"cluster": np.full(600, 2**40)}, {"y": np.zeros(3)}, {"outcomes": (1,)}],
)
def test_print_reports_inconsistent_records_as_damage(change, tmp_path):
    study = study_file.read_study(get_simple_fit().save(tmp_path / "valid.fiddle"))
    state = replace(study.state, sample=replace(study.state.sample, **change))
    path = tmp_path / "study.fiddle"
    with path.open("wb") as file:
        study_file.write_study(file, replace(study, state=state))
    with pytest.raises(fa.InputError, match="damaged"):
        repr(fa.load(path))


def test_result_key_holds_every_option():
    values = EffectOptions(by="sex").get_values()
    key = build_result_key("effects", values)
    assert key == ("effects", tuple(sorted((values | {"by": ("sex",)}).items())))
    assert key == build_result_key(
        "effects", values | {"by": ["sex"], "estimand": "ATE", "scale": "Difference"}
    )
    del values["level"]
    with pytest.raises(KeyError, match="level"):
        build_result_key("effects", values)


def test_any_option_replaces_saved_query(tmp_path):
    fit = get_simple_fit()
    loaded = save_and_load(fit, tmp_path, estimand="att", by="sex")
    assert repr(loaded.summary(min_cell_count=11)) == repr(fit.summary(estimand="att", by="sex"))
    assert repr(loaded.summary(level=0.95)) == repr(fit)


def test_unrestricted_diagnostics_are_reported_with_their_scope(tmp_path):
    fit = get_simple_fit()
    plain_study = study_file.read_study(fit.save(tmp_path / "plain.fiddle", rows=False))
    trimmed_study = study_file.read_study(fit.save(tmp_path / "trimmed.fiddle", rows=False, trim=0.1))
    unrestricted_names = ("overlap", "balance", "model_fit")
    results = {
        (name, pairs): result
        for (name, pairs), result in trimmed_study.results
        if name not in unrestricted_names
    }
    results |= {
        (name, pairs): result for (name, pairs), result in plain_study.results if name in unrestricted_names
    }
    study = replace(trimmed_study, results=tuple(results.items()), has_unrestricted_diagnostics=True)
    with (tmp_path / "study.fiddle").open("wb") as file:
        study_file.write_study(file, study)
    report = fa.load(tmp_path / "study.fiddle").report()
    assert "Overlap, balance and model fit cover every" in report
    assert "summaries only" not in report
