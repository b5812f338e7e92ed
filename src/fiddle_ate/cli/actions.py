"""The implementation of each command."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import fiddle_ate as fa
from fiddle_ate.cli import options
from fiddle_ate.cli.options import FlagValues
from fiddle_ate.cli.output_plan import OutputPlan
from fiddle_ate.cli.scheduler import connect_to_scheduler
from fiddle_ate.cli.streams import write_stdout
from fiddle_ate.designs.registry import DEFAULT_DESIGN
from fiddle_ate.errors import InputError
from fiddle_ate.io.archive import report_damage
from fiddle_ate.io.column_lookup import normalize_name
from fiddle_ate.io.output.files import OutputFile, hash_path
from fiddle_ate.io.output.kinds import OutputKind
from fiddle_ate.messages import cli as messages
from fiddle_ate.messages.core import Message, Option
from fiddle_ate.options.commands import PredictionOptions
from fiddle_ate.reporting.context import check_report_options
from fiddle_ate.reporting.number_format import format_estimate
from fiddle_ate.reporting.sections.registry import EFFECTS, REPORT_FLAGS
from fiddle_ate.reporting.tables.formatted import build_formatted_table, wrap_paragraph
from fiddle_ate.reporting.tables.table import DATA_SUFFIXES
from fiddle_ate.reporting.tables.views import build_data_table
from fiddle_ate.runtime.progress import open_progress_reporter
from fiddle_ate.runtime.workers import use_executor
from fiddle_ate.validation import convert_to_list

DEMO_ROW_COUNT = 5000
DEMO_COVARIATE_COUNT = 1000


def run_demo(values: FlagValues) -> None:
    """Fit a simulated study, and compare the estimate with the unadjusted difference and the true effect."""
    plan = OutputPlan.from_flags(values)
    with _use_runtime(values):
        study = fa.datasets.factor_study(n=DEMO_ROW_COUNT, p=DEMO_COVARIATE_COUNT, seed=0)
        context = fa.estimate(study.x, study.outcome, study.treatment, progress=False).build_report_context()
        output = plan.produce_output(context)
    (effect,) = context.list_tables(EFFECTS)[0].table
    is_treated = study.treatment == 1
    raw_difference = float(study.outcome[is_treated].mean() - study.outcome[~is_treated].mean())
    estimates = {"Raw difference": raw_difference, "Estimate": effect.estimate, "True effect": study.truth}
    cells = [format_estimate(value, effect.std_error) for value in estimates.values()]
    comparison = build_formatted_table("", {"": list(estimates), "Effect": cells})
    introduction = (
        f"A simulated study of {DEMO_ROW_COUNT:,} rows and {DEMO_COVARIATE_COUNT:,} correlated covariates. "
        "Those who were treated differed from the start, so the raw difference between the arms is biased."
    )
    example = "fiddle estimate data.csv --outcome y --treatment t --covariates 'age,gene_*'"
    output.print_output(
        header=[wrap_paragraph(introduction), comparison.to_text()],
        footer=[f"Now your own data:\n  {example}"],
        json_fields={"raw_difference": raw_difference, "truth": float(study.truth)},
    )


def run_estimate(data_path: str, values: FlagValues) -> None:
    """Fit the data at `data_path`. Invalid options are rejected before the fit."""
    columns = _resolve_single_event(options.COLUMN_FLAGS.parse_values(values))
    input_paths = [data_path, *filter(_is_array_path, columns.values())]
    plan = OutputPlan.from_flags(values, tuple(map(hash_path, input_paths)))
    query = _parse_query(values)
    check_report_options(query, DEFAULT_DESIGN.metadata)
    arguments: dict[str, Any] = {
        name: _load_array(value) if _is_array_path(value) else value for name, value in columns.items()
    }
    arguments |= options.READING_FLAGS.parse_values(values) | options.FITTING_FLAGS.parse_values(values)
    # Retain the columns of --by, so that the user need not name them twice.
    keep_names = arguments.get("keep", [])
    group_names = [name for name in convert_to_list(query.get("by")) if name not in keep_names]
    arguments["keep"] = list(dict.fromkeys([*keep_names, *group_names]))
    if any(REPORT_FLAGS[name].needs_data for name in query):
        query["data"] = data_path
    with connect_to_scheduler(values.get("scheduler")) as client, _use_runtime(values, client):
        with _attribute_errors_to_by(group_names):
            fit = fa.estimate(data_path, **arguments, client=client, progress=False)
        output = plan.produce_output(fit.build_report_context(**query))
    output.print_output()


def run_show(study_path: str, values: FlagValues) -> None:
    """Print the study at `study_path`, with the flags added to its saved query."""
    data_path = values.get("data") or None
    fit = fa.load(study_path)
    with report_damage(study_path):
        protected_paths = fit.provenance.list_protected_paths(study_path, data_path)
        plan = OutputPlan.from_flags(values, protected_paths, has_rows=fit.state is not None)
        saved_query = {} if values.get("reset") else fit.build_report_context().options
        # Passing `data`, even as None, replaces the saved query.
        query: dict[str, Any] = {**saved_query, **_parse_query(values), "data": data_path}
        with _use_runtime(values):
            output = plan.produce_output(
                fit.build_report_context(**query, min_cell_count=values.get("min_cell_count"))
            )
    output.print_output()


def run_predict(study_path: str, data_path: str, values: FlagValues) -> None:
    """Write the effects that the study at `study_path` predicts for the rows at `data_path`."""
    fit = fa.load(study_path)
    prediction_options = PredictionOptions(**options.PREDICTION_FLAGS.parse_values(values))
    output_path = prediction_options.output
    overwrite = prediction_options.overwrite
    protected_paths = fit.provenance.list_protected_paths(study_path, data_path)
    if output_path:
        OutputFile(output_path, OutputKind.PREDICTIONS, protected_paths, overwrite).check_writable(
            DATA_SUFFIXES
        )
    with _use_runtime(values):
        predictions = fit.predict_effect(data_path, **options.READING_FLAGS.parse_values(values))
    labels = fit.effect_labels
    effects = predictions.reshape(-1, len(labels))
    names = [f"effect[{', '.join(label)}]" for label in labels] if len(labels) > 1 else ["effect"]
    columns = {"row": np.arange(len(effects)), **dict(zip(names, effects.T, strict=True))}
    table = build_data_table(columns, protected_paths, OutputKind.PREDICTIONS)
    if output_path:
        table.save(output_path, overwrite=overwrite)
    else:
        write_stdout(table.to_csv())


def _parse_query(values: FlagValues) -> dict[str, Any]:
    return options.QUERY_FLAGS.parse_values(values) | options.ANALYSIS_FLAGS.parse_values(values)


def _resolve_single_event(columns: dict[str, Any]) -> dict[str, Any]:
    """Distinguish a single OUTCOME=LEVEL from a level such as >=50, by the name before the equals sign."""
    if isinstance(event := columns.get("event"), str):
        name, _, level = event.partition("=")
        if level and normalize_name(name) in map(normalize_name, convert_to_list(columns.get("outcome"))):
            return columns | {"event": {name: level}}
    return columns


def _is_array_path(value: Any) -> bool:
    """Detect a role given as a file, as needed for a .npy or .npz matrix, which has no named columns."""
    return isinstance(value, str) and value.endswith(".npy") and os.path.isfile(value)


def _load_array(path: str) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(messages.unreadable_role_array(path=path, cause=str(error))) from error


@contextmanager
def _attribute_errors_to_by(group_names: list[str]) -> Iterator[None]:
    """Name --by instead of --keep in an error about one of `group_names`, which only --by gave."""
    try:
        yield
    except InputError as error:
        message = error.message
        if not (isinstance(message, Message) and error.values.get("name") in group_names):
            raise
        parts = tuple(Option("by") if part == Option("keep") else part for part in message.parts)
        raise InputError(Message(message.code, message.values, parts)) from error


@contextmanager
def _use_runtime(values: FlagValues, client: Any = None) -> Iterator[None]:
    """Share one thread pool and one progress bar between the fit and its outputs."""
    progress = values.get("progress")
    with (
        open_progress_reporter("auto" if progress is None else progress) as report_progress,
        use_executor(values.get("n_jobs"), client, report_progress),
    ):
        yield
