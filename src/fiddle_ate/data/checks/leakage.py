"""Reject a single covariate that determines the treatment or an outcome."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fiddle_ate.data.checks.monotonicity import (
    detect_monotone_recoding,
    order_levels_by_target,
    screen_monotonicity,
)
from fiddle_ate.data.checks.row_sample import RowSample, encode_classes, sample_rows, sample_stratified_rows
from fiddle_ate.data.checks.separation import detect_separation, screen_separation
from fiddle_ate.data.encoding.decoder import CovariateDecoder
from fiddle_ate.data.sample import TREATMENT_ROLE, Sample
from fiddle_ate.errors import InputError
from fiddle_ate.messages import data_checks as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.messages.data import abbreviate_names

# In nats beyond log(column count). About one study in 8,000 without leakage is then rejected.
MIN_LOG_LIKELIHOOD_RATIO = 9.0
RESCREEN_CANDIDATE_THRESHOLD = 20
RESCREEN_ROW_COUNT = 1024
MAX_REPORTED_COLUMNS = 20
COMMON_MISSING_CODES = (-9999, -999, -99, 999, 9999, 99999)

type _LeakingFields = dict[tuple[str, str], list[int]]
"""The fields that determine each (role, column name)."""


@dataclass(frozen=True, eq=False)
class _ClassTarget:
    """A target whose classes no covariate may separate."""

    role: str
    name: str
    classes: np.ndarray  # -1 for a row in none of them

    def screen_columns(self, values: np.ndarray, rows: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
        classes = self.classes[rows]
        has_class = classes >= 0
        return screen_separation(_mask_rows(values, has_class), classes[has_class], is_categorical)

    def is_determined_by(
        self, values: np.ndarray, sample: Sample, *, is_categorical: bool, min_log_ratio: float
    ) -> bool:
        has_class = self.classes >= 0
        is_observed = has_class & ~np.isnan(values)
        return detect_separation(
            values[is_observed],
            self.classes[is_observed],
            None if sample.cluster is None else sample.cluster[is_observed],
            is_categorical=is_categorical,
            is_complete=bool(is_observed.sum() == has_class.sum()),
            min_log_ratio=min_log_ratio,
        )

    def select_rows(self, count: int) -> np.ndarray:
        return sample_stratified_rows(self.classes, count)


@dataclass(frozen=True, eq=False)
class _NumericTarget:
    """A target of which no covariate may be a monotone recoding."""

    role: str
    name: str
    numbers: np.ndarray  # NaN for a missing value

    def screen_columns(self, values: np.ndarray, rows: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
        is_observed = ~np.isnan(self.numbers[rows])
        target = self.numbers[rows[is_observed]]
        values = _mask_rows(values, is_observed)
        is_candidate = screen_monotonicity(values, target)
        if is_categorical.any():
            ordered_levels = [order_levels_by_target(codes, target) for codes in values.T[is_categorical]]
            is_candidate[is_categorical] = screen_monotonicity(np.column_stack(ordered_levels), target)
        return is_candidate

    def is_determined_by(
        self, values: np.ndarray, sample: Sample, *, is_categorical: bool, min_log_ratio: float
    ) -> bool:
        is_observed = ~np.isnan(self.numbers) & ~np.isnan(values)
        return detect_monotone_recoding(
            values[is_observed],
            self.numbers[is_observed],
            sample.arm[is_observed],
            is_categorical=is_categorical,
            min_log_ratio=min_log_ratio,
        )

    def select_rows(self, count: int) -> np.ndarray:
        return sample_rows(np.flatnonzero(~np.isnan(self.numbers)), count)


type _Target = _ClassTarget | _NumericTarget


def check_target_leakage(row_sample: RowSample, sample: Sample) -> None:
    """Raise an `InputError` that names the covariates that determine the treatment or an outcome."""
    decoder = row_sample.decoder
    targets = list(_list_targets(sample))
    candidates = _screen_fields(row_sample, targets)
    min_log_ratio = MIN_LOG_LIKELIHOOD_RATIO + np.log(max(len(row_sample.fields), 1))
    leaking_fields: _LeakingFields = {}
    for field, values in row_sample.read_full_columns(np.unique(np.concatenate(candidates))):
        is_categorical = bool(decoder.is_category(np.array(field)))
        # The missing values of a category and the undeclared codes of a number may carry or hide the leak.
        recoded = np.nan_to_num(values, nan=-1) if is_categorical else _mask_common_codes(values)
        variants = [values] if np.array_equal(values, recoded, equal_nan=True) else [values, recoded]
        for target, target_candidates in zip(targets, candidates, strict=True):
            if field in target_candidates and any(
                target.is_determined_by(
                    variant, sample, is_categorical=is_categorical, min_log_ratio=min_log_ratio
                )
                for variant in variants
            ):
                fields = leaking_fields.setdefault((target.role, target.name), [])
                if field not in fields:
                    fields.append(field)
        if sum(map(len, leaking_fields.values())) >= MAX_REPORTED_COLUMNS:
            break
    if leaking_fields:
        raise InputError(_describe_leakage(leaking_fields, decoder, sample))


def _list_targets(sample: Sample) -> Iterator[_Target]:
    # A column that separates any set of arms from the rest also separates some arm from the control.
    for arm in range(1, len(sample.arms)):
        classes = np.select([sample.arm == 0, sample.arm == arm], [0, 1], -1)
        yield _ClassTarget(TREATMENT_ROLE, sample.treatment, classes)
    if not sample.arms:
        doses = sample.role_columns[TREATMENT_ROLE].values
        yield from _list_column_targets(TREATMENT_ROLE, sample.treatment, doses, is_binary=False)
    for outcome, values in zip(sample.outcomes, sample.y.T, strict=True):
        yield from _list_column_targets("outcome", outcome.name, values, is_binary=outcome.binary)


def _list_column_targets(role: str, name: str, values: np.ndarray, *, is_binary: bool) -> Iterator[_Target]:
    if (classes := encode_classes(values)) is not None:
        yield _ClassTarget(role, name, classes)
    if not is_binary:
        yield _NumericTarget(role, name, values)


def _screen_fields(row_sample: RowSample, targets: list[_Target]) -> list[np.ndarray]:
    """Return the candidate fields of each target."""
    decoder = row_sample.decoder
    row_count = row_sample.source.shape[0]
    is_categorical = decoder.is_category(row_sample.fields)
    values = _mask_common_codes(row_sample.values)
    candidates = [
        row_sample.fields[target.screen_columns(values, row_sample.rows, is_categorical)]
        for target in targets
    ]
    all_candidates = np.unique(np.concatenate(candidates))
    if len(all_candidates) <= RESCREEN_CANDIDATE_THRESHOLD or row_count <= len(row_sample.rows):
        return candidates
    # Rare indicators and mostly missing columns pass on a small sample; few pass on a larger one.
    rows = np.unique(np.concatenate([target.select_rows(RESCREEN_ROW_COUNT) for target in targets]))
    row_mask = np.zeros(row_count, bool)
    row_mask[rows] = True
    values = _mask_common_codes(decoder.decode_source(row_sample.source, all_candidates, row_mask))
    confirmed_candidates = []
    for target, fields in zip(targets, candidates, strict=True):
        field_values = values[:, np.searchsorted(all_candidates, fields)]
        is_confirmed = target.screen_columns(field_values, rows, decoder.is_category(fields))
        confirmed_candidates.append(fields[is_confirmed])
    return confirmed_candidates


def _mask_rows(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return values if mask.all() else values[mask]


def _mask_common_codes(values: np.ndarray) -> np.ndarray:
    is_code = np.isin(values, COMMON_MISSING_CODES)
    return np.where(is_code, np.nan, values) if is_code.any() else values


def _describe_leakage(leaking_fields: _LeakingFields, decoder: CovariateDecoder, sample: Sample) -> Message:
    leaks = []
    leaking_names: dict[str, None] = {}
    for (role, target), fields in leaking_fields.items():
        names = dict.fromkeys(decoder.names[field] for field in fields)
        leaks.append(
            messages.target_determined_by_covariates(
                role=role,
                target=target,
                columns=abbreviate_names(names, MAX_REPORTED_COLUMNS),
                by_missingness=bool(decoder.is_indicator(np.array(fields)).all()),
            )
        )
        leaking_names |= names
    return messages.target_leakage(
        leaks=tuple(leaks),
        columns=abbreviate_names(leaking_names, MAX_REPORTED_COLUMNS),
        suggest_cluster=sample.cluster is None and (TREATMENT_ROLE, sample.treatment) in leaking_fields,
    )
