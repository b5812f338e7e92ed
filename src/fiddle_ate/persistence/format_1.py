"""Migrate the records of format 1 to those of format 2.

Files of format 1 do not change, so this module is frozen: it works on stored records only, and repeats the
constants, defaults and sentences of the release that wrote them instead of importing the present ones.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fiddle_ate.io.archive import Record
from fiddle_ate.persistence.format_1_messages import migrate_message

type Fields = Mapping[str, Any]

# By format 1 kind: the format 2 kind, and the format 2 name of each field that has another.
_RENAMES: Mapping[str, tuple[str, Mapping[str, str]]] = {
    "SavedStudy": ("study", {}),
    "Provenance": ("provenance", {"place": "path_digest"}),
    "Described": ("argument_placeholder", {}),
    "Outline": ("fit_metadata", {}),
    "Refusal": ("error", {}),
    "Analysis": ("fit_state", {}),
    "Sample": ("sample", {"left_out_rows": "excluded_rows", "left_out_columns": "excluded_columns"}),
    "Variable": ("variable", {"covariate": "is_covariate", "date": "is_date"}),
    "Outcome": ("outcome", {}),
    "LeftOutRows": ("excluded_rows", {"positions": "row_indices"}),
    "LeftOutColumn": ("excluded_column", {}),
    "Encoding": (
        "encoding",
        {"recipe": "spec", "reading": "read_options", "named_roles": "role_column_names"},
    ),
    "Recipe": ("encoding_spec", {"numbers": "numeric_columns", "gaps": "incomplete_column_indices"}),
    "Category": ("category", {"gaps": "has_missing_level"}),
    "Reading": ("read_options", {}),
    "Scaling": ("scaling", {"centre": "center"}),
    "Nuisances": ("nuisances", {}),
    "Predictions": ("predictions", {}),  # `_migrate_fit_state` splits it into tasks
    "LearnerScore": ("learner_score", {}),
    "Selection": ("selection", {"folds": "fold_counts"}),
    "Features": ("features", {"chosen": "selection_mask"}),
    "BalanceSums": ("balance_sums", {}),
    "EffectModel": ("effect_model", {}),
    "EffectFunction": ("effect_function", {"guess": "plugin_model"}),
    "Constant": ("constant_regression", {}),
    "Regression": ("regression", {"variables": "feature_map", "panels": "fold_models"}),
    "Variables": (
        "feature_map",
        {
            "role": "kinds",
            "column": "column_indices",
            "own": "column_coefficients",
            "mix": "factor_coefficients",
        },
    ),
    "Panel": (
        "fold_models",
        {"which": "feature_indices", "outputs": "output_count", "low": "lower_bound", "high": "upper_bound"},
    ),
    "FastNN": ("fast_nn", {"inputs": "scaler"}),
    "Inputs": (
        "input_scaler",
        {"which": "feature_indices", "middle": "median", "reach": "tail_threshold", "centre": "center"},
    ),
    "Network": ("network", {"kind": "family", "sizes": "layer_sizes", "bend": "smoothing_width"}),
    "TermModel": (
        "term_model",
        {"terms": "packed_terms", "low": "lower_bounds", "high": "upper_bounds", "arms": "level_count"},
    ),
    "Boosted": ("offset_boosted_model", {"start": "offset_model", "forest": "trees"}),
    "Forest": (
        "boosted_trees",
        {
            "variable": "split_features",
            "threshold": "thresholds",
            "leaf": "leaf_values",
            "arms": "level_count",
            "losses": "validation_losses",
        },
    ),
    "Effect": ("effect", {}),
    "Mean": ("mean", {}),
    "Finding": ("finding", {}),
    "Characteristic": ("characteristic", {}),
    "Balance": ("balance", {}),
    "Overlap": ("overlap", {}),
    "ArmOverlap": ("arm_overlap", {}),
    "PropensityHistogram": ("propensity_histogram", {}),
    "Selected": ("selection_summary", {}),
    "SelectedCovariate": ("selected_covariate", {}),
    "Factor": ("factor", {}),
    "ModelFit": ("model_fit", {}),
    "NuisanceFit": ("nuisance_fit", {}),
    "LearnerFit": ("learner_fit", {}),
    "CalibrationBin": ("calibration_bin", {}),
    "EstimatorComparison": ("estimator_comparison", {}),
    "Sensitivity": ("sensitivity", {}),
    "Bounds": ("bounds", {}),
    "Contour": ("contour", {}),
    "Benchmark": ("benchmark", {}),
    "Heterogeneity": ("heterogeneity", {}),
    "CalibrationTest": ("calibration_test", {}),
    "QuantileEffect": ("quantile_effect", {}),
    "RankedEffect": ("ranked_effect", {}),
    "RankCurve": ("rank_curve", {}),
    "ProjectionTerm": ("projection_term", {}),
    "EffectCurve": ("effect_curve", {}),
}
_DESIGN_NAME = "unconfounded"
_MIN_CELL_COUNT = 11
_MAX_FULL_SAMPLE_ROWS = 40_000
_MAX_LISTED_NAMES = 12
_NETWORK_TRUNCATION = 8.0
_TREE_DEPTH = 4
_FAMILY_KINDS = {0: "gaussian_family"}  # effect models are regressions
_FEATURE_KINDS = ("level", "factor", "component", "column", "idiosyncratic")
_BASIS_KINDS = ("linear", "right_hinge", "left_hinge", "right_step", "left_step")
_LEARNER_NAMES = {
    "fast-nn": "FAST-NN ${fast}",
    "linear": "a linear model",
    "splines": "regression splines",
    "trees": "boosted trees",
}
_EXCLUSION_CODES = {
    "constant": "constant_column",
    "empty": "empty_column",
    "an id: nearly every row has a value of its own": "text_id_column",
    "an id: every row has a value of its own": "numeric_id_column",
}
_SUBSET_OPTIONS = frozenset({"pairs", "trim", "reference", "arms", "outcomes"})
# A key of format 1 omits the options that had these values.
_OPTION_DEFAULTS = frozendict(
    estimand="ate",
    pairs=False,
    trim=None,
    reference=None,
    arms=None,
    outcomes=None,
    top=10,
    level=0.95,
    extrapolate=False,
    by=None,
    groups=None,
    joint=False,
    interval="population",
    scale="difference",
    alternative="two-sided",
    cf_y=0.03,
    cf_d=0.03,
    rho=1.0,
    null=0.0,
    benchmarks=(),
    on=(),
    quantiles=4,
    df=None,
)


def migrate_records(value: Any) -> Any:
    """Return the format 2 equivalent of `value`, a tree of format 1 records."""
    if isinstance(value, tuple):
        return tuple(map(migrate_records, value))
    if not isinstance(value, Record):
        return value
    if value.kind == "Pairs":
        return frozendict(migrate_records(value.fields["pairs"]))
    kind, new_names = _RENAMES[value.kind]
    fields = {new_names.get(name, name): migrate_records(item) for name, item in value.fields.items()}
    if kind == "network":
        del fields["noise"]  # used in training only
    if kind == "nuisances":
        del fields["best_outcome"]  # predictions that no estimate uses
    if kind in _MIGRATIONS:
        fields |= _MIGRATIONS[kind](fields)
    return Record(kind, fields)


def _update_record(record: Record, **changes: Any) -> Record:
    return Record(record.kind, {**record.fields, **changes})


def _build_message(code: str, text: str, **values: Any) -> Record:
    return Record("message", {"code": code, "values": frozendict(values), "parts": (text,)})


def _migrate_study(fields: Fields) -> Fields:
    state = fields["analysis"]
    if state is not None and fields["provenance"].fields["source"] == "DataFrame":
        # The frame may have had an index, which was not saved.
        labels = {
            "row_count": fields["outline"].fields["input_rows"],
            "names": (None,),
            "values": (),
            "dtypes": (),
            "is_known": False,
        }
        sample = _update_record(state.fields["sample"], row_labels=Record("row_labels", labels))
        state = _update_record(state, sample=sample)
    balance_options = {
        name for (section, pairs), _ in fields["answers"] if section == "balance" for name, _ in pairs
    }
    return {
        "analysis": state,
        "answers": tuple((_migrate_key(*key), result) for key, result in fields["answers"]),
        "has_unrestricted_diagnostics": state is None and balance_options.isdisjoint(_SUBSET_OPTIONS),
    }


def _migrate_key(section: str, pairs: Iterable[tuple[str, Any]]) -> tuple[str, tuple[tuple[str, Any], ...]]:
    """Return a key with every option of every section; the reader selects those that apply."""
    options = dict(pairs)
    if section == "heterogeneity" and "groups" in options:
        options["quantiles"] = options.pop("groups")
    return "curves" if section == "effect_curve" else section, tuple((_OPTION_DEFAULTS | options).items())


def _migrate_sample(fields: Fields) -> Fields:
    treatment = {
        "name": fields["treatment"],
        "values": fields["arm"],
        "levels": fields["arms"],
        "is_covariate": False,
        "is_date": False,
    }
    return {
        "role_columns": frozendict(treatment=Record("variable", treatment)),
        "row_labels": None,
        "min_cell_count": _MIN_CELL_COUNT,
    }


def _migrate_excluded_column(fields: Fields) -> Fields:
    reason = fields["reason"]
    return {"reason": _build_message(_EXCLUSION_CODES.get(reason, "duplicate_column"), reason)}


def _migrate_read_options(fields: Fields) -> Fields:
    codes_by_pattern: dict[str, tuple[str, ...]] = {}
    for column, code in fields["missing"]:
        pattern = "*" if column is None else column
        codes_by_pattern[pattern] = (*codes_by_pattern.get(pattern, ()), code)
    return {"missing": frozendict(codes_by_pattern)}


def _migrate_estimate(fields: Fields) -> Fields:
    text = fields["population"]
    base, _, _ = text.partition(", trimmed")
    return {"population": _build_message("target_population", text, base=base), "small_counts": False}


def _migrate_fit_state(fields: Fields) -> Fields:
    """Replace the arrays that were indexed by outcome with predictions by task name."""
    sample = fields["sample"].fields
    nuisances = fields["nuisances"].fields
    outcome_names = [outcome.fields["name"] for outcome in sample["outcomes"]]
    has_missing_values = np.isnan(sample["y"]).any(axis=0)

    def build_task(mean: np.ndarray, uncalibrated_mean: np.ndarray | None = None) -> Record:
        arrays = {"mean": np.ascontiguousarray(mean), "uncalibrated_mean": uncalibrated_mean}
        return Record(
            "task_prediction", {**arrays, "mean_errors": None, "error_draws": None, "debiasing_shift": None}
        )

    def split_tasks(predictions: Record) -> frozendict[str, Record]:
        arrays = predictions.fields
        tasks = {"propensity": build_task(arrays["propensity"], arrays["raw_propensity"])}
        for index, name in enumerate(outcome_names):
            tasks[f"outcome:{name}"] = build_task(arrays["outcome"][:, index])
            if has_missing_values[index]:
                tasks[f"observation:{name}"] = build_task(arrays["observed"][:, index])
        return frozendict(tasks)

    return {
        "design": Record("design", {"name": _DESIGN_NAME}),
        "nuisances": _update_record(
            fields["nuisances"],
            predictions=split_tasks(nuisances["predictions"]),
            splits=tuple(map(split_tasks, nuisances["splits"])),
            missing_covariates=None,
            level_covariates=(),
            assignment_covariates=(),
        ),
    }


def _migrate_metadata(fields: Fields) -> Fields:
    return {
        "design": _DESIGN_NAME,
        "model_sentences": tuple(_describe_models(fields)),
        "notes": tuple(map(migrate_message, fields["notes"])),
        "level_covariates": (),
        "always_adjust": (),
    }


def _describe_models(metadata: Fields) -> Iterator[str]:
    """Yield the sentences of the methods paragraph on the algorithm that made format 1 fits."""
    learner = metadata["learner"]
    if learner == "published":
        yield (
            "Treatment and outcomes were modelled by a separate FAST-NN ${fast} each, as published: "
            "with the projection learned on other rows, and without cross-fitting or calibration."
        )
        return
    scores = [score.fields for score in metadata["scores"]]
    if learner == "auto":
        learners = (score["learner"] for score in scores if score["learner"] not in ("stack", "ridge"))
        description = f"a non-negative stack of {_join_distinct(map(_get_learner_name, learners))}"
    else:
        description = _get_learner_name(learner)
    yield f"Treatment and outcomes were modelled by {description}."
    if ridge_targets := _join_distinct(score["target"] for score in scores if score["learner"] == "ridge"):
        yield f"A ridge regression on all columns was added for {ridge_targets.replace('$', '$$')}."
    if learner == "auto":
        yield "A last, lightly penalised series regression of the residuals corrected the outcome models."
    clustering = " of whole clusters" if metadata["clusters"] else ""
    pooling = f", and pooled over {metadata['repeats']} random splits" if metadata["repeats"] > 1 else ""
    yield (
        "Columns were selected and predictions cross-fitted ${dml} "
        f"in {metadata['folds']} folds{clustering}{pooling} (seed {metadata['seed']})."
    )
    if sum(metadata["arm_rows"]) > _MAX_FULL_SAMPLE_ROWS:
        yield "The learners were trained on a random sample of the rows, and every row entered the estimate."
    yield "Propensities were calibrated, and the weights normalised within each arm."


def _get_learner_name(learner: str) -> str:
    return _LEARNER_NAMES.get(learner, learner.replace("$", "$$"))


def _join_distinct(names: Iterable[str]) -> str:
    items = list(dict.fromkeys(names))
    if len(items) > _MAX_LISTED_NAMES:
        items[_MAX_LISTED_NAMES - 1 :] = [f"{len(items) - _MAX_LISTED_NAMES + 1:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


# By format 2 kind: the fields to add or replace, from the renamed fields.
_MIGRATIONS: Mapping[str, Callable[[Fields], Fields]] = {
    "study": _migrate_study,
    "error": lambda fields: {"message": migrate_message(fields["message"])},
    "finding": lambda fields: {"message": migrate_message(fields["message"])},
    "fit_metadata": _migrate_metadata,
    "encoding": lambda _: {"always_adjust": (), "forced_columns": ()},
    "fit_state": _migrate_fit_state,
    "sample": _migrate_sample,
    "excluded_column": _migrate_excluded_column,
    "encoding_spec": lambda _: {"units": ()},
    "read_options": _migrate_read_options,
    "scaling": lambda _: {"limits": None},
    "feature_map": lambda fields: {"kinds": np.array(_FEATURE_KINDS)[fields["kinds"]]},
    "network": lambda fields: {
        "family": Record(_FAMILY_KINDS[fields["family"]], {}),
        "truncation": _NETWORK_TRUNCATION,
    },
    "term_model": lambda _: {"basis_kinds": _BASIS_KINDS},
    "boosted_trees": lambda _: {"depth": _TREE_DEPTH},
    "estimator_comparison": lambda _: {"remainder": 0.0, "remainder_std_error": 0.0},
    "effect": _migrate_estimate,
    "mean": _migrate_estimate,
}
