import io
import json
import math
import zipfile

import numpy as np
import pytest

from fiddle_ate import InputError
from fiddle_ate.io.archive import Archive, Record, read_archive, write_archive

FORMAT = 2


def write_value(path, value):
    with path.open("wb") as file:
        write_archive(file, Archive(content=Record("example", {"value": value}), file_format=FORMAT))
    return path


def read_value(path):
    return read_archive(path, FORMAT).content.fields["value"]


@pytest.fixture
def archive_path(tmp_path):
    return write_value(tmp_path / "example.fiddle", (np.arange(40.0), "text"))


def rewrite_archive(path, manifest=None, array=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    members["study.json"] = json.dumps(json.loads(members["study.json"]) | (manifest or {}))
    members["arrays/0.npy"] = array or members["arrays/0.npy"]
    with zipfile.ZipFile(path, "w", compression) as destination:
        for name, content in members.items():
            destination.writestr(name, content)


def test_read_returns_written_values(tmp_path):
    arrays = (
        np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
        np.array(["é", "年齢"]),
        np.empty((5, 0)),
        np.array([True, False]),
    )
    values = (None, True, 0.1 + 0.2, -math.inf, "NaN", ((), (1,)), frozendict({1: "a", "record": ()}))
    path = write_value(tmp_path / "example.fiddle", (values, np.float32("nan"), arrays))
    actual_values, actual_nan, actual_arrays = read_value(path)
    assert actual_values == values
    assert math.isnan(actual_nan)
    for actual, expected in zip(actual_arrays, arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert not actual.flags.writeable


@pytest.mark.parametrize("value", [object(), np.array([object()]), {"a": 1}, b"bytes"])
def test_write_rejects_unsupported_value(value, tmp_path):
    with pytest.raises(TypeError, match="cannot be saved"):
        write_value(tmp_path / "example.fiddle", value)


def test_read_rejects_or_ignores_each_corrupted_byte(archive_path):
    valid = archive_path.read_bytes()
    corrupted = [valid[:i] + bytes([valid[i] ^ 0xFF]) + valid[i + 1 :] for i in range(len(valid))]
    truncated = [valid[:length] for length in range(0, len(valid), 7)]
    for content in corrupted + truncated:
        archive_path.write_bytes(content)
        try:
            values, text = read_value(archive_path)
        except InputError:
            continue
        assert (values.tolist(), text) == (list(range(40)), "text")


def test_read_distinguishes_foreign_newer_and_absent_files(archive_path, tmp_path):
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    rewrite_archive(archive_path, {"format": 3, "written_by": "9.0"})
    for path, expected_message in [
        (archive_path, r"format 3, written by fiddle-ate 9\.0.*Upgrade"),
        (tmp_path / "other.npz", "not a saved study"),
        (tmp_path / "absent", "No such file"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            read_value(path)


@pytest.mark.parametrize(("descr", "shape"), [("<f8", (10**12,)), ("|O", (1,))])
def test_read_rejects_oversized_or_object_array(archive_path, descr, shape):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
    rewrite_archive(archive_path, array=member.getvalue() + bytes(8))
    with pytest.raises(InputError, match="damaged"):
        read_value(archive_path)


def test_read_rejects_compressed_member(archive_path):
    rewrite_archive(archive_path, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(InputError, match="compressed"):
        read_value(archive_path)


def test_read_reports_unbalanced_array_header_as_damage(archive_path):
    with zipfile.ZipFile(archive_path) as source:
        member = source.read("arrays/0.npy")
    rewrite_archive(archive_path, array=member.replace(b"}", b"("))
    with pytest.raises(InputError, match="damaged"):
        read_value(archive_path)
