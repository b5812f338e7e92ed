"""The schema is complete and strict, and files of format 2 give the results recorded with them."""

import dataclasses
import gzip
import inspect
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from assertions import assert_contains

import fiddle_ate as fa
from fiddle_ate.persistence.schema import DESIGN_KIND, SCHEMA
from fiddle_ate.reporting.tables.table import convert_to_json

FIXTURE_DIRECTORY = Path(__file__).parent / "format_2"
EXPECTED = json.loads(gzip.decompress((FIXTURE_DIRECTORY / "expected.json.gz").read_bytes()))


def read_manifest(name):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / name) as zip_file:
        return zip_file.read("study.json").decode()


@pytest.mark.parametrize("kind", SCHEMA)
def test_schema_lists_every_attribute(kind):
    record_class = SCHEMA[kind].record_class
    if dataclasses.is_dataclass(record_class):
        expected = {field.name for field in dataclasses.fields(record_class)}
    else:
        expected = set(inspect.signature(record_class).parameters)
    assert set(SCHEMA[kind].attributes.values()) == expected


def test_fixtures_contain_every_record_kind():
    kinds = {kind for name in EXPECTED for kind in re.findall(r'"record": "(\w+)"', read_manifest(name))}
    assert kinds == {*SCHEMA, DESIGN_KIND}


def test_fixtures_contain_errors_of_level_effects():
    prediction = fa.load(FIXTURE_DIRECTORY / "adjusted_rows.fiddle").state.nuisances.predictions["outcome:y"]
    assert prediction.mean_errors is not None


@pytest.mark.parametrize("name", EXPECTED)
def test_load_gives_recorded_results(name):
    fit = fa.load(FIXTURE_DIRECTORY / name)
    recorded = EXPECTED[name]
    assert_contains(convert_to_json(fit.outline), recorded["outline"], "outline")
    for method_name, options, expected in recorded["queries"]:
        if isinstance(expected, dict) and "error" in expected:
            with pytest.raises(fa.InputError) as error_info:
                getattr(fit, method_name)(**options)
            assert error_info.value.code == expected["error"]
        else:
            assert_contains(convert_to_json(getattr(fit, method_name)(**options)), expected, method_name)
    predictions = fit.predict_effect(FIXTURE_DIRECTORY.parent / recorded["data"])
    np.testing.assert_allclose(predictions[:20], recorded["predicted_effects"], atol=1e-4)
    assert "do not cover" not in fit.report()


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ('"record": "scaling"', '"record": "whitening"', "newer version.*record kind 'whitening'"),
        ('"min_cell_count": 11', '"min_cell_count": 11, "added": 1', "newer version.*field 'sample.added'"),
        ('"unconfounded"', '"added"', "newer version.*design 'added'"),
        ('[["effect_model"', '[["added"', "newer version.*section 'added'"),
        (', "min_cell_count": 11', "", "damaged.*min_cell_count"),  # although the class has a default
    ],
)
def test_load_distinguishes_unknown_name_from_missing_field(old_text, new_text, expected_message, tmp_path):
    name = "irregular_rows.fiddle"
    manifest = read_manifest(name)
    assert old_text in manifest
    with zipfile.ZipFile(FIXTURE_DIRECTORY / name) as source, zipfile.ZipFile(tmp_path / name, "w") as copy:
        copy.writestr("study.json", manifest.replace(old_text, new_text))
        for member_name in source.namelist()[1:]:
            copy.writestr(member_name, source.read(member_name))
    with pytest.raises(fa.InputError, match=expected_message):
        fa.load(tmp_path / name)
