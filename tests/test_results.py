import copy
import gc
import pickle
import re
import weakref
from dataclasses import FrozenInstanceError, fields, replace
from inspect import signature

import numpy as np
import polars as pl
import pytest
from fixtures import (
    EFFECTS,
    SIMPLE_FIT_ARGUMENTS,
    get_fit_without_overlap,
    get_full_fit,
    get_simple_fit,
    simulate_clinic,
)

import fiddle_ate as fa
from fiddle_ate.reporting.context import REFIT_ARGUMENTS
from fiddle_ate.reporting.result_cache import ResultCache
from fiddle_ate.reporting.sections.registry import REPORT_FLAGS, SECTIONS
from fiddle_ate.results.arguments import ReportArguments

METHOD_NAMES = [
    section.method_name for section in SECTIONS.values() if section.name not in ("curves", "effect_model")
]


def test_effects_recover_true_values():
    effects = get_full_fit().effects(outcomes="later")
    assert {effect.contrast for effect in effects} == set(EFFECTS)
    for effect in effects:
        assert abs(effect.estimate - EFFECTS[effect.contrast]) < 3 * effect.std_error < 0.5


def test_fit_and_results_are_immutable():
    fit = get_simple_fit()
    before = fit.effects()
    with pytest.raises(AttributeError, match="immutable"):
        fit.outline = None
    with pytest.raises(AttributeError, match="immutable"):
        del fit.outline
    with pytest.raises(FrozenInstanceError):
        before[0].estimate = 0
    for array in (fit.state.sample.y, fit.state.nuisances.folds):
        with pytest.raises(ValueError, match="read-only"):
            array.fill(0)
    fit.effects("att", level=0.5)
    assert fit.effects() == before != fit.effects("att")


def test_estimate_releases_input_arrays():
    data = simulate_clinic()
    x, y, t = (np.array(data[name].to_numpy()) for name in (["age", "lab_0"], "score", "treated"))
    fit = fa.estimate(x, y, t, learner="fast-nn", folds=3, repeats=1)
    before = fit.effects()
    references = [weakref.ref(array) for array in (x, y, t)]
    x[:] = y[:] = t[:] = 0
    del x, y, t
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert fit.effects() == before


def test_fit_and_results_can_be_pickled():
    fit = get_simple_fit()
    assert pickle.loads(pickle.dumps(fit)).effects() == copy.deepcopy(fit).effects() == fit.effects()
    assert pickle.loads(pickle.dumps(fit.overlap())) == fit.overlap()


@pytest.mark.parametrize("method_name", METHOD_NAMES)
def test_result_prints_and_converts(method_name):
    result = getattr(get_full_fit(), method_name)()
    for table in getattr(result, "tables", {"": result}).values():
        frame = table.to_polars()
        assert len(frame) == len(table.to_pandas()) == len(table.to_dicts()) == len(table)
        assert frame.columns == list(table.to_pandas()) != []
        assert all(list(record) == frame.columns for record in table.to_dicts()[:1])
        row_count = len(table.format_rows().rows)
        assert len(pl.read_csv(table.to_csv().encode())) == row_count
        if len(table):
            assert table.to_latex().count("\\\\\n") == table.to_markdown().count("|\n") - 1 == row_count + 1
    assert "<table>" in result._repr_html_()
    assert "object at" not in repr(result) and "nan" not in repr(result).split()


def test_export_rounds_but_frame_does_not(tmp_path):
    effects = get_simple_fit().effects()
    effects.save(tmp_path / "effects.csv")
    (rounded,) = pl.read_csv(tmp_path / "effects.csv")["Estimate"]
    (effect,) = effects
    assert 0 < abs(rounded - effect.estimate) < effect.std_error / 20
    assert effects.to_polars()["estimate"][0] == effects["estimate"][0] == effect.estimate
    assert pl.read_csv(effects.to_csv(rounded=False).encode())["estimate"][0] == effect.estimate


def test_summary_starts_with_effect_and_fits_terminal():
    fit = get_simple_fit()
    lines = repr(fit).splitlines()
    (effect,) = fit.effects()
    assert lines[0].startswith("Compared with treated = 0, treated = 1 changes the mean of score")
    assert float(" ".join(lines).split("estimated ")[1].split()[0]) == pytest.approx(
        effect.estimate, abs=0.01
    )
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "<table>" in fit._repr_html_()


def test_summary_counts_exclusions():
    data = simulate_clinic().with_columns(
        treated=pl.when(pl.int_range(600) >= 7).then("treated"), lab_same=pl.lit(1.0)
    )
    text = " ".join(repr(fa.estimate(data, **SIMPLE_FIT_ARGUMENTS, learner="fast-nn")).split())
    assert "593 of 600 analyzed" in text and "7 excluded" in text and "1 excluded: lab_same" in text


def test_effects_table_counts_missing_outcomes():
    note = f"Corrected for {simulate_clinic()['later'].null_count()} missing outcomes."
    assert note in repr(get_full_fit().effects()) and note in repr(get_full_fit().effects(by="sex"))


def test_summary_gives_risk_difference_in_percentage_points():
    fit = fa.estimate(simulate_clinic(), "status", "treated", "age", event="ill", folds=2, repeats=1)
    sentence = fit.summary().sentences[0]
    points = float(sentence.split("estimated ")[1].split(" percentage points")[0])
    assert points == pytest.approx(100 * fit.effects()[0].estimate, abs=0.05)
    assert "multiplies the odds" in fit.summary(scale="odds_ratio").sentences[0]


def test_findings_wrap_to_terminal_width():
    findings = get_fit_without_overlap().findings()
    assert findings[0].message in " ".join(repr(findings).split())
    assert max(map(len, repr(findings).splitlines())) <= 80 < len(findings[0].message)


def test_summary_omits_effect_without_overlap():
    text = repr(get_fit_without_overlap())
    assert "overlap" in text and "atc" in text and "Std. error" not in text
    with pytest.raises(fa.InputError, match="overlap"):
        get_fit_without_overlap().effects()


def test_predict_effect_matches_columns_by_name():
    fit = get_full_fit()
    new_data = simulate_clinic(200, seed=1)
    effects = fit.predict_effect(new_data)
    assert effects.shape == (200, 4) == (200, len(fit.effect_labels))
    np.testing.assert_array_equal(fit.predict_effect(new_data[new_data.columns[::-1]]), effects)
    high = effects[:, fit.effect_labels.index(("later", "high vs placebo"))]
    assert np.corrcoef(high, new_data["age"])[0, 1] > 0.8  # the true effect rises with age
    assert get_simple_fit().predict_effect(new_data).shape == (200,)


def test_empty_table_keeps_its_columns():
    fit = get_simple_fit()
    parts = [
        *fit.selected().tables.values(),
        *fit.model_fit().tables.values(),
        *fit.overlap().tables.values(),
    ]
    for table in filter(len, [fit.effects(), fit.means(), fit.baseline(), fit.balance(), fit.rows(), *parts]):
        names = table.to_polars().columns
        empty_table = table[:0]
        assert empty_table[names[0]].shape == (0,)
        assert empty_table.to_polars().columns == list(empty_table.to_pandas().columns) == names
        assert (
            empty_table.to_csv(rounded=False)
            == ",".join(f'"{name}"' if "," in name else name for name in names) + "\n"
        )
        assert empty_table.to_csv().strip()
    assert fit.findings()[:0]["topic"].tolist() == []
    assert fit.findings()[:0].to_csv().strip()


def test_report_and_save_take_column_index_as_by(tmp_path):
    data = simulate_clinic()
    x = np.column_stack([data["sex"] == "m", data["age"]])
    fit = fa.estimate(x, data["score"].to_numpy(), data["treated"].to_numpy(), folds=2, repeats=1)
    assert "by=0" in fit.report(by=0)
    assert repr(fa.load(fit.save(tmp_path / "study.fiddle", by=0))) == repr(fit.summary(by=0))


@pytest.mark.parametrize("section", SECTIONS.values(), ids=list(SECTIONS))
def test_method_defaults_match_options_class(section):
    parameters = dict(signature(getattr(fa.Fit, section.method_name)).parameters)
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    if section.name == "heterogeneity":
        parameters["quantiles"] = parameters.pop("groups")
    # The defaults of the first two depend on the fit, and `covariate` has none.
    for field in fields(section.options_class):
        if field.name in parameters.keys() - {"estimand", "top", "covariate"}:
            assert parameters[field.name].default == field.default, field.name


def test_report_arguments_match_registry():
    assert ReportArguments.__optional_keys__ == {*REPORT_FLAGS, *REFIT_ARGUMENTS}


def test_summary_rejects_unknown_option():
    with pytest.raises(TypeError, match="estimate"):
        get_simple_fit().summary(estimate="att")


def test_heterogeneity_error_names_its_parameter():
    with pytest.raises(fa.InputError, match="`groups` is 1"):
        get_simple_fit().heterogeneity(groups=1)


def test_design_sets_default_estimand_and_supported_sections(monkeypatch, tmp_path):
    fit = get_simple_fit()
    expected = fit.effects("att")
    design = replace(
        fit.build_report_context().design, estimands=("att",), analyses=frozenset({"effects", "means"})
    )
    monkeypatch.setattr(ResultCache, "design", design)
    assert fit.effects() == expected
    for call in (fit.balance, lambda: fit.report(cf_y=0.1), lambda: fit.predict_effect(simulate_clinic())):
        with pytest.raises(fa.InputError) as error_info:
            call()
        assert error_info.value.code == "analysis_not_supported"
    page = fa.load(fit.save(tmp_path / "study.fiddle", rows=False)).report()
    assert re.findall(r'<section id="(\w+)"', page) == ["answer", "effects", "flow", "methods", "reproduce"]
