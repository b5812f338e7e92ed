"""The records of a prepared dataset. They are saved, so they hold only text, numbers, tuples and arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fiddle_ate.errors import InputError
from fiddle_ate.io.column_lookup import ColumnLookup
from fiddle_ate.matrix.source import Block
from fiddle_ate.matrix.standardized import Matrix, Scaling
from fiddle_ate.messages import data as messages
from fiddle_ate.messages.core import Message
from fiddle_ate.options.fitting import DEFAULT_MIN_CELL_COUNT, ReadOptions
from fiddle_ate.validation import convert_to_list

POOLED_LEVEL = "(other levels)"  # replaces the levels that an output must not show
BINARY_LEVEL_COUNT = 2
TREATMENT_ROLE = "treatment"


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of the data, retained for later queries."""

    name: str
    values: np.ndarray  # (n,) numbers, or indices into `levels` if there are any; NaN for a missing value
    levels: tuple[str, ...] = ()
    is_covariate: bool = True  # False for a role column, and for a `keep` column that is in no model
    is_date: bool = False  # the values are days since 1970


@dataclass(frozen=True, eq=False)
class RowLabels:
    """The pandas index of the input. Each tuple has one entry for each level of the index."""

    row_count: int
    names: tuple[str | None, ...]
    values: tuple[np.ndarray, ...] = ()  # empty for the default index 0, 1, 2, ...
    dtypes: tuple[str, ...] = ()
    is_known: bool = True  # False for a table whose index was not saved


@dataclass(frozen=True)
class RoleSpec:
    """A column that a study design needs, besides the outcomes and the covariates."""

    name: str  # the argument that gives it: "treatment", "instrument", "time"
    kind: Literal["levels", "numeric"]


@dataclass(frozen=True)
class Outcome:
    """The name and coding of one column of `Sample.y`."""

    name: str
    binary: bool = False  # coded 0/1
    event: str | None = None  # the label that is coded 1


@dataclass(frozen=True, eq=False)
class ExcludedRows:
    """The input rows that were excluded for one reason."""

    reason: Message
    row_indices: np.ndarray  # row indices in the input


@dataclass(frozen=True)
class ExcludedColumn:
    """A covariate that no model uses."""

    name: str
    reason: Message


@dataclass(frozen=True)
class Category:
    """A categorical covariate."""

    name: str
    levels: tuple[str, ...]
    has_missing_level: bool = False  # whether missing values are an additional, last level


@dataclass(frozen=True, eq=False)
class EncodingSpec:
    """The specification by which rows of a table become rows of the matrix.

    The matrix holds the numeric columns, the dummies of each category, and the missing-value indicators, in
    that order. Saved files store this record together with models that index the matrix, so the matrix that
    a given specification produces must never change.
    """

    numeric_columns: tuple[str, ...] = ()  # the numeric columns, including dates as days since 1970
    categories: tuple[Category, ...] = ()  # those with dense dummies first
    formats: tuple[tuple[str, str], ...] = ()  # (column, decimal mark or date format) of numbers in text
    incomplete_column_indices: tuple[
        int, ...
    ] = ()  # indices of the numeric columns that have a missing-value indicator
    units: tuple[tuple[str, str, str], ...] = ()  # (column, prefix, suffix) around the numbers in its text


@dataclass(frozen=True, eq=False)
class Encoding:
    """How the covariates became the p columns of the matrix."""

    names: tuple[str, ...]  # of each matrix column: "age", "race=white", "age (missing)"
    sources: tuple[str, ...]  # the covariate from which each matrix column derives
    scaling: Scaling  # a column that the audit excluded is inactive here
    spec: EncodingSpec = field(default_factory=EncodingSpec)
    read_options: ReadOptions = field(default_factory=ReadOptions)
    role_column_names: tuple[str, ...] = ()  # the outcomes and declared roles that were columns of the data
    array_width: int | None = None  # of the data, if they were an array and so had no names
    always_adjust: tuple[str, ...] = ()  # the covariates that enter every model without selection
    forced_columns: tuple[int, ...] = ()  # their matrix columns, sorted


@dataclass(frozen=True, eq=False)
class Sample:
    """The data of the n analyzed rows except the covariate matrix.

    `role_columns` has a `Variable` without missing values for each `RoleSpec` of the study design.
    `treatment`, `arms` and `arm` are the name, levels and values of a treatment of kind "levels", whose array
    they share. For a numeric treatment `arms` is empty and `arm` is all zeros: the rows are one stratum.
    """

    treatment: str
    arms: tuple[str, ...]  # labels; the control comes first
    arm: np.ndarray  # (n,) indices into `arms`
    outcomes: tuple[Outcome, ...]
    y: np.ndarray  # (n, outcome count) float64, NaN where the outcome is missing
    encoding: Encoding
    weights: np.ndarray | None = None  # (n,) positive sampling weights with mean 1
    weights_name: str | None = None
    cluster: np.ndarray | None = None  # (n,) consecutive codes from 0
    cluster_name: str | None = None
    variables: tuple[Variable, ...] = ()  # `keep` columns, and every covariate of a narrow table
    excluded_rows: tuple[ExcludedRows, ...] = ()  # with the analyzed rows, these partition the input
    excluded_columns: tuple[ExcludedColumn, ...] = ()
    notes: tuple[Message, ...] = ()  # the changes that were made to the values
    fingerprint: str = ""
    role_columns: frozendict[str, Variable] = frozendict()  # by `RoleSpec.name`
    row_labels: RowLabels | None = None  # None if the input had no pandas index
    min_cell_count: int = DEFAULT_MIN_CELL_COUNT  # outputs pool the levels that have fewer rows

    @property
    def row_count(self) -> int:
        """The number of analyzed rows."""
        return len(self.arm)

    @property
    def input_row_count(self) -> int:
        """The number of analyzed and excluded rows."""
        return self.row_count + sum(len(rows.row_indices) for rows in self.excluded_rows)

    @property
    def input_indices(self) -> np.ndarray:
        """The index in the input of each analyzed row."""
        is_analyzed = np.ones(self.input_row_count, bool)
        for rows in self.excluded_rows:
            is_analyzed[rows.row_indices] = False
        return np.flatnonzero(is_analyzed)

    @property
    def row_weights(self) -> np.ndarray:
        """The sampling weights, or ones."""
        return np.ones(self.row_count) if self.weights is None else self.weights


@dataclass(frozen=True, eq=False)
class Dataset:
    """A sample together with its covariate matrix."""

    sample: Sample
    matrix: Matrix = field(repr=False)
    screening_block: Block | None = field(default=None, repr=False)  # the audit's sample of the rows


def check_not_excluded(sample: Sample, names: object, advice: str) -> None:
    """Raise an `InputError` that gives the reason if any of `names` is a covariate that the audit excluded.

    Parameters
    ----------
    sample
        The sample of a fit.
    names
        One column name or several.
    advice
        The remedy to state, unless the column is constant or empty.
    """
    reasons = {column.name: column.reason for column in sample.excluded_columns}
    retained_names = {*sample.encoding.sources, *(variable.name for variable in sample.variables)}
    lookup = ColumnLookup(list(retained_names | reasons.keys()))
    invariant_codes = (messages.constant_column().code, messages.empty_column().code)
    for name in convert_to_list(names):
        if len(matches := lookup.find_matches(name)) == 1 and matches[0] in reasons:
            reason = reasons[matches[0]]
            remedy = messages.varying_column_advice() if reason.code in invariant_codes else advice
            raise InputError(
                messages.excluded_column_requested(column=matches[0], reason=reason, advice=remedy)
            )


type DatasetLoader = Callable[[], Dataset]
"""Reads the data of a fit again. An analysis that needs them receives one, and so opens no file itself."""
