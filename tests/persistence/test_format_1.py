"""Files of format 1 open whole and give the answers that were recorded when they were written."""

import gzip
import json
import re
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from assertions import assert_contains

import fiddle_ate as fa
from fiddle_ate.io.archive import Record
from fiddle_ate.messages.core import render_message
from fiddle_ate.persistence.codec import decode_records
from fiddle_ate.persistence.format_1 import migrate_records
from fiddle_ate.reporting.command_line import format_flag
from fiddle_ate.reporting.html.methods import build_methods_paragraph
from fiddle_ate.reporting.tables.table import convert_to_json

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1" / "all_records"
STUDY_NAMES = sorted(path.name for path in FIXTURE_DIRECTORY.glob("*.fiddle"))
RECORD_TYPE_COUNT = 62


@cache
def load_recorded_answers():
    return json.loads(gzip.decompress((FIXTURE_DIRECTORY / "expected.json.gz").read_bytes()))


def remove_outcome_model_accuracy(model_fit):
    return model_fit | {
        table: [record for record in model_fit[table] if record["role"] != "outcome"]
        for table in ("models", "calibration")
    }


def test_fixtures_contain_every_record_type():
    record_types = set()
    for name in STUDY_NAMES:
        with zipfile.ZipFile(FIXTURE_DIRECTORY / name) as archive:
            record_types.update(re.findall(r'"record": "(\w+)"', archive.read("study.json").decode()))
    assert len(record_types) == RECORD_TYPE_COUNT


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_load_gives_recorded_answers(name):
    fit = fa.load(FIXTURE_DIRECTORY / name)
    recorded = load_recorded_answers()[name]
    assert_contains(convert_to_json(fit.outline), recorded["outline"], "outline")
    for method, options, expected in recorded["queries"]:
        if isinstance(expected, dict) and "error" in expected:
            with pytest.raises(fa.InputError):
                getattr(fit, method)(**options)
        elif method == "findings" and fit.state is not None:
            # These are derived anew from the rows, in the present wording.
            assert [finding.topic for finding in fit.findings()] == [finding["topic"] for finding in expected]
        elif method == "heterogeneity" and fit.state is not None and not options:
            # This answer is not saved but trained anew, so its digits depend on the BLAS kernel.
            assert len(fit.heterogeneity().tests) == len(expected["tests"])
        elif method == "model_fit" and fit.state is not None:
            # These were recorded for outcome predictions that no estimate used, which loading discards.
            actual = remove_outcome_model_accuracy(convert_to_json(fit.model_fit(**options)))
            assert_contains(actual, remove_outcome_model_accuracy(expected), f"model_fit({options})")
        else:
            assert_contains(
                convert_to_json(getattr(fit, method)(**options)), expected, f"{method}({options})"
            )


@pytest.mark.parametrize("name", [name for name in STUDY_NAMES if name != "no_overlap_summaries.fiddle"])
def test_migrated_study_has_no_remainder(name):
    for comparison in fa.load(FIXTURE_DIRECTORY / name).model_fit().estimators:
        assert comparison.remainder == comparison.remainder_std_error == 0


def test_model_fit_describes_saved_predictions_of_the_estimate():
    fit = fa.load(FIXTURE_DIRECTORY / "array_rows.fiddle")
    sample = fit.state.sample
    means = fit.state.nuisances.predictions[f"outcome:{sample.outcomes[0].name}"].mean
    model = next(model for model in fit.model_fit().models if model.role == "outcome")
    arm = sample.arms.index(model.arm)
    residuals = (sample.y[:, 0] - means[:, arm])[sample.arm == arm]
    assert model.rmse == pytest.approx(np.sqrt(np.mean(residuals**2)))


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_predict_effect_gives_recorded_predictions(name):
    recorded = load_recorded_answers()[name]
    predictions = fa.load(FIXTURE_DIRECTORY / name).predict_effect(FIXTURE_DIRECTORY / recorded["data"])
    np.testing.assert_allclose(predictions[:20], recorded["predicted_effects"], atol=1e-4)


@pytest.mark.parametrize(("name", "covariate"), [("irregular", "age"), ("threshold", "b"), ("array", "x7")])
def test_original_data_match_saved_fingerprint(name, covariate):
    data_path = FIXTURE_DIRECTORY / load_recorded_answers()[f"{name}_rows.fiddle"]["data"]
    fit = fa.load(FIXTURE_DIRECTORY / f"{name}_rows.fiddle")
    (benchmark,) = fit.sensitivity(benchmarks=[covariate], data=data_path).benchmarks
    assert 0 <= benchmark.cf_y <= 1


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_methods_paragraph_equals_recorded_text(name):
    context = fa.load(FIXTURE_DIRECTORY / name).build_report_context()
    assert build_methods_paragraph(context).text == load_recorded_answers()[name]["methods"]


def test_narrowed_summaries_keep_every_section():
    report = fa.load(FIXTURE_DIRECTORY.parent / "narrowed_summaries.fiddle").report()
    assert "do not cover" not in report
    assert "Overlap, balance and model fit cover every analysed row" in report


def test_series_is_rejected_where_the_index_was_not_saved():
    fit = fa.load(FIXTURE_DIRECTORY.parent / "shuffled_rows.fiddle")
    labels = pd.Series(np.arange(400) % 2)
    with pytest.raises(fa.InputError, match="saved without the index"):
        fit.effects(by=labels)
    assert len(fit.effects(by=labels.to_numpy())) == 4


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_save_preserves_migrated_study(name, tmp_path):
    fit = fa.load(FIXTURE_DIRECTORY / name)
    resaved_fit = fa.load(fit.save(tmp_path / name))
    assert resaved_fit.outline == fit.outline
    assert repr(resaved_fit) == repr(fit)
    assert resaved_fit.effects("atc") == fit.effects("atc")


def test_migration_separates_population_from_trimming_clause():
    text = "everyone, trimmed to the 80.0% with the best overlap"
    population = decode_records(migrate_records(Record("Mean", {"population": text})).fields["population"])
    assert (population, population.values["base"]) == (text, "everyone")


def test_stored_error_names_options_as_flags_after_saving_again(tmp_path):
    fit = fa.load(FIXTURE_DIRECTORY / "no_overlap_summaries.fiddle")
    for study in (fit, fa.load(fit.save(tmp_path / "study.fiddle"))):
        with pytest.raises(fa.OverlapError, match="extrapolate=True") as error_info:
            study.effects("ate")
        assert (error_info.value.code, error_info.value.values) == (None, {})
        shell_text = render_message(error_info.value.message, format_flag)
        assert "--extrapolate" in shell_text and "extrapolate=" not in shell_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use estimand='overlap', or trim=0.05.", "Use --estimand overlap, or --trim 0.05."),
        ("Give arms=['a', 'b c'] or `missing`.", "Give --arms 'a,b c' or --missing."),
        ("The column 'trim=1' has dose=3.", "The column 'trim=1' has dose=3."),
    ],
)
def test_migration_recovers_options_of_finding(text, expected):
    finding = decode_records(migrate_records(Record("Finding", {"topic": "overlap", "message": text})))
    assert (finding.message, finding.code) == (text, None)
    assert render_message(finding.message, format_flag) == expected
