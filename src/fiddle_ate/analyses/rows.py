"""The per-row values of a fit, aligned with the input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fiddle_ate.data.sample import RowLabels
from fiddle_ate.inference.arms.contrasts import Contrast
from fiddle_ate.inference.arms.design import get_arm_design, select_arm_rows
from fiddle_ate.inference.arms.rows import ArmRows
from fiddle_ate.inference.query import Query, build_query
from fiddle_ate.inference.score import solve_score
from fiddle_ate.inference.state import FitState
from fiddle_ate.options.queries import QueryOptions

FILL_VALUES: dict[str, Any] = {"O": None, "i": -1, "f": np.nan}  # for an excluded row, by kind of dtype

type NamedColumns = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class RowTable:
    """Columns with one entry for each row of the input.

    Text is in object arrays. An excluded row has its reason, the fold -1, and None or NaN elsewhere.
    """

    estimand: str
    columns: dict[str, np.ndarray]
    row_labels: RowLabels | None


def build_row_table(state: FitState, options: QueryOptions) -> RowTable:
    """Return each row's fold, predictions, weights and scores.

    The mean of a `score` column over the analyzed rows is the effect. The norm of an `influence` column,
    divided by the number of those rows, is its standard error. A column that exists for each arm or
    contrast, or for each of several outcomes or splits, carries that label in brackets.

    Parameters
    ----------
    state
        The fit.
    options
        Only `estimand` applies: the table covers every row, arm and outcome.
    """
    query = build_query(state, QueryOptions(estimand=options.estimand), "rows")
    sample = state.sample
    rows = select_arm_rows(query)
    input_indices = sample.input_indices
    reasons = np.full(sample.input_row_count, None, object)
    for excluded in sample.excluded_rows:
        reasons[excluded.row_indices] = excluded.reason
    columns = {"row": np.arange(len(reasons)), "left_out": reasons}
    for name, values in (*_build_treatment_columns(query, rows), *_build_outcome_columns(query, rows)):
        columns[name] = np.full(len(reasons), FILL_VALUES[values.dtype.kind], values.dtype)
        columns[name][input_indices] = values
    return RowTable(query.estimand, columns, sample.row_labels)


def _format_name(name: str, *labels: str) -> str:
    return f"{name}[{', '.join(labels)}]" if labels else name


def _build_treatment_columns(query: Query, rows: ArmRows) -> NamedColumns:
    sample = query.sample
    yield "arm", np.array(sample.arms, object)[rows.arm]
    for split, folds in enumerate(query.state.nuisances.folds):
        yield f"fold[{split + 1}]" if split else "fold", folds.astype(np.int64)
    if sample.weights is not None:
        yield "sampling_weight", sample.weights
    for arm, label in enumerate(sample.arms):
        yield _format_name("propensity", label), rows.propensity[:, arm]
    if (cases := rows.complete_cases) is not None:
        yield "complete", cases.is_complete.astype(np.int64)
        yield "chance_complete", 1 / (1 + cases.odds[np.arange(len(rows.arm)), rows.arm])
    populations = dict.fromkeys(parameter.population for parameter in query.parameters)
    for population in populations:
        labels = [sample.arms[arm] for arm in population if len(populations) > 1]
        yield _format_name("weight", *labels), rows.weights * rows.compute_balancing_weights(population)


def _build_outcome_columns(query: Query, rows: ArmRows) -> NamedColumns:
    sample = query.sample
    design = get_arm_design(query.state)
    row_count = len(rows.arm)
    for index, outcome in enumerate(sample.outcomes):
        prefix = [outcome.name] if len(sample.outcomes) > 1 else []
        yield _format_name("outcome", *prefix), rows.y[:, index]
        if rows.observation_probability is not None:
            probability = rows.observation_probability[np.arange(row_count), index, rows.arm]
            yield _format_name("chance_observed", *prefix), probability
        for arm, label in enumerate(sample.arms):
            yield _format_name("prediction", *prefix, label), rows.compute_predictions(index, arm)
        for parameter in query.parameters:
            contrast = Contrast(design=design, sample=sample, rows=rows, outcome=index, parameter=parameter)
            labels = [*prefix, contrast.labels["contrast"]]
            score = contrast.score
            yield _format_name("score", *labels), score.numerator / score.denominator.mean()
            yield _format_name("influence", *labels), solve_score(score).influence * row_count
