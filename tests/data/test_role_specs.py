"""A study design declares its roles, and the data package needs no change to prepare them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fiddle_ate import InputError
from fiddle_ate.data.sample import RoleSpec
from fiddle_ate.data.transform import reload_training_data
from tests.data.studies import capture_input_error, prepare_sample, relabel_column, simulate_basic_frame

ROW_COUNT = 300
ROW_INDEX = pl.int_range(pl.len())
RNG = np.random.default_rng(3)
FRAME = simulate_basic_frame(ROW_COUNT)
TREATMENT_SPEC = RoleSpec("treatment", "levels")
LATE_OPTIONS = {"role_specs": (TREATMENT_SPEC, RoleSpec("instrument", "levels")), "instrument": "extra"}
DOSE_OPTIONS = {"role_specs": (RoleSpec("treatment", "numeric"),), "treatment": "extra"}
SURVIVAL_OPTIONS = {"role_specs": (TREATMENT_SPEC, RoleSpec("time", "numeric")), "time": "extra"}
LATE_FRAME = FRAME.with_columns(extra=RNG.integers(0, 2, ROW_COUNT))
DOSE_FRAME = FRAME.drop("t").with_columns(extra=pl.col("x") + RNG.normal(5, 1, ROW_COUNT))
SURVIVAL_FRAME = FRAME.with_columns(extra=RNG.exponential(size=ROW_COUNT))
parametrize_designs = pytest.mark.parametrize(
    ("frame", "design", "role"),
    [
        pytest.param(FRAME.rename({"t": "extra"}), {"treatment": "extra"}, "treatment", id="arms"),
        pytest.param(LATE_FRAME, LATE_OPTIONS, "instrument", id="late"),
        pytest.param(DOSE_FRAME, DOSE_OPTIONS, "treatment", id="dose"),
        pytest.param(SURVIVAL_FRAME, SURVIVAL_OPTIONS, "time", id="survival"),
    ],
)


@parametrize_designs
def test_role_column_is_parsed_and_is_not_a_covariate(frame, design, role, tmp_path):
    frame.write_csv(path := tmp_path / "study.csv")
    sample = prepare_sample(path, **design)
    assert sample.role_columns[role].name == "extra"
    assert_array_equal(sample.role_columns[role].values, frame["extra"])
    assert sample.encoding.names == ("x", "z")
    error = capture_input_error(frame, covariates=["x", "extra"], **design)
    assert (error.code, error.values["role"]) == ("role_column_named_as_covariate", role)


@parametrize_designs
def test_role_column_missing_values_exclude_rows(frame, design, role):
    frame = frame.with_columns(extra=pl.when(ROW_INDEX == 2).then(-99).when(ROW_INDEX != 5).then("extra"))
    sample = prepare_sample(frame, missing=-99, **design)
    (excluded,) = sample.excluded_rows
    assert (excluded.reason.code, excluded.reason.values) == ("row_with_missing_role", {"column": "extra"})
    assert excluded.row_indices.tolist() == [2, 5]
    assert_array_equal(sample.role_columns[role].values, frame["extra"].gather(sample.input_indices))
    assert {len(column.values) for column in sample.role_columns.values()} == {ROW_COUNT - 2}


@parametrize_designs
def test_role_series_aligns_by_index(frame, design, role):
    table = frame.to_pandas()
    shuffled = table.pop("extra").sample(frac=1, random_state=0)
    sample = prepare_sample(table, **design | {role: shuffled})
    assert_array_equal(sample.role_columns[role].values, frame["extra"])


@parametrize_designs
def test_role_column_is_verified_on_reload(frame, design, role):
    sample = prepare_sample(frame, **design)
    assert reload_training_data(sample, frame).matrix.shape == (ROW_COUNT, 2)
    with pytest.raises(InputError, match="'extra' differs"):
        reload_training_data(sample, frame.with_columns(pl.col("extra").reverse()))


@parametrize_designs
def test_declared_role_is_required(frame, design, role):
    error = capture_input_error(frame, **design | {role: None})
    assert (error.code, error.values) == ("role_not_given", {"role": role})


def test_undeclared_role_is_rejected():
    assert capture_input_error(LATE_FRAME, instrument="extra").code == "role_not_declared"


def test_treatment_fields_equal_role_column():
    sample = prepare_sample(relabel_column(FRAME, "t", "placebo", "drug"), control="placebo")
    treatment = sample.role_columns["treatment"]
    assert (sample.treatment, sample.arms) == (treatment.name, treatment.levels) == ("t", ("placebo", "drug"))
    assert sample.arm is treatment.values


@pytest.mark.parametrize("labels", [("No", "Yes"), ("far", "near")])
def test_instrument_reference_level_is_first(labels):
    instrument = prepare_sample(relabel_column(LATE_FRAME, "extra", *labels), **LATE_OPTIONS).role_columns[
        "instrument"
    ]
    assert instrument.levels == labels
    assert_array_equal(instrument.values, LATE_FRAME["extra"])


def test_instrument_conventional_reference_overrides_declared_order():
    frame = relabel_column(LATE_FRAME, "extra", "no", "yes").cast({"extra": pl.Enum(["yes", "no"])})
    assert prepare_sample(frame, **LATE_OPTIONS).role_columns["instrument"].levels == ("no", "yes")


@pytest.mark.parametrize(
    ("values", "expected_code"),
    [(pl.lit(1), "role_has_too_few_levels"), (ROW_INDEX, "role_has_too_many_levels")],
)
def test_instrument_level_count_is_checked(values, expected_code):
    assert capture_input_error(FRAME.with_columns(extra=values), **LATE_OPTIONS).code == expected_code


def test_numeric_treatment_has_no_arms():
    sample = prepare_sample(DOSE_FRAME, **DOSE_OPTIONS)
    assert (sample.treatment, sample.arms, sample.row_count) == ("extra", (), ROW_COUNT)


INVALID_DOSE_FRAMES = {
    "target_leakage": DOSE_FRAME.with_columns(log_dose=pl.col("extra").abs().log()),
    "target_derived_from_covariates": DOSE_FRAME.with_columns(extra=pl.col("x") + 2 * pl.col("z")),
    "undeclared_missing_codes": DOSE_FRAME.with_columns(
        extra=pl.when(ROW_INDEX < 9).then(999).otherwise("extra")
    ),
    "rows_repeat_in_covariates": pl.concat([DOSE_FRAME] * 2),
    "numeric_role_constant": DOSE_FRAME.with_columns(extra=1.5),
    "sample_too_small_to_cross_fit": DOSE_FRAME.head(8),
}


@pytest.mark.parametrize("expected_code", INVALID_DOSE_FRAMES)
def test_numeric_treatment_is_audited(expected_code):
    assert capture_input_error(INVALID_DOSE_FRAMES[expected_code], **DOSE_OPTIONS).code == expected_code


def test_numeric_treatment_accepts_discrete_covariates():
    frame = DOSE_FRAME.with_columns((pl.col("x", "z") * 3).round())
    assert prepare_sample(frame, **DOSE_OPTIONS).row_count == ROW_COUNT


def test_numeric_treatment_rejects_control():
    assert capture_input_error(DOSE_FRAME, control=0, **DOSE_OPTIONS).code == "control_for_numeric_treatment"


def test_numeric_treatment_excludes_totals_row():
    frame = DOSE_FRAME.with_columns(DOSE_FRAME["extra"].cast(pl.String).scatter(ROW_COUNT - 1, "Total"))
    (excluded,) = prepare_sample(frame, **DOSE_OPTIONS).excluded_rows
    assert (excluded.reason.code, excluded.row_indices.tolist()) == ("row_of_totals", [ROW_COUNT - 1])
