"""Cross-fitting in steps: split, subsample, select, train, stack, predict, correct and calibrate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fiddle_ate.factors.projection import Projection, fit_projection
from fiddle_ate.learners.protocol import Learner
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.matrix.subset import sample_matrix_rows
from fiddle_ate.nuisance.config import CrossFitTuning
from fiddle_ate.nuisance.corrections.pipeline import apply_corrections
from fiddle_ate.nuisance.corrections.state import CORRECTION_FOLD_COUNT, CrossFitState
from fiddle_ate.nuisance.ensemble import Ensemble, list_training_rows, train_ensemble
from fiddle_ate.nuisance.extrapolation import refit_extrapolated_effects
from fiddle_ate.nuisance.fit_summary import (
    add_ridge_score,
    build_features,
    build_selection_mask,
    list_reported_tasks,
    score_learners,
    summarize_selection,
)
from fiddle_ate.nuisance.levels.pipeline import fit_level_effects, hide_rare_levels
from fiddle_ate.nuisance.posterior.pipeline import ModelErrors, sample_model_errors
from fiddle_ate.nuisance.posterior.problem import JointProblem
from fiddle_ate.nuisance.posterior.terms import SelectedTerms
from fiddle_ate.nuisance.postprocessing import build_predictions
from fiddle_ate.nuisance.prediction import (
    SamplePredictions,
    SamplePredictor,
    StackedModel,
    predict_task_rows,
)
from fiddle_ate.nuisance.preparation import PreparedTask
from fiddle_ate.nuisance.results import Features, LearnerScore, Nuisances, Selection
from fiddle_ate.nuisance.splitting import Splits, assign_folds, draw_splits
from fiddle_ate.nuisance.stacking import fit_stack
from fiddle_ate.nuisance.task import RowStructure
from fiddle_ate.nuisance.training_sample import TrainingSample, draw_training_sample
from fiddle_ate.options.fitting import LearnerConfig
from fiddle_ate.runtime.workers import map_in_parallel
from fiddle_ate.selection.features import FACTOR, RAW_COLUMN
from fiddle_ate.selection.working_set import SelectionConfig, WorkingSet, select_features


@dataclass(frozen=True, kw_only=True, eq=False)
class _StackedFit:
    """What remains of the models once they have predicted. The dictionaries are by task name."""

    features: Features
    selection_mask: np.ndarray  # (splits, features.columns): selected for any task
    means: dict[str, np.ndarray]  # (repeats, points, m, outputs)
    scores: dict[str, list[LearnerScore]]
    selections: dict[str, Selection]
    terms: SelectedTerms | None = None
    debiasing_shifts: Mapping[str, np.ndarray] = frozendict()


@dataclass(frozen=True, kw_only=True)
class StackedMethod:
    """Cross-fits the models of `learner` on the features that `selection` finds, and stacks them."""

    name: str
    selection: SelectionConfig
    learner: Learner
    corrects_bias: bool = False

    def fit_tasks(
        self,
        matrix: Matrix,
        tasks: list[PreparedTask],
        rows: RowStructure,
        config: LearnerConfig,
        tuning: CrossFitTuning,
        *,
        forced_columns: np.ndarray,
    ) -> Nuisances:
        rngs = np.random.default_rng(config.seed).spawn(5)
        split_rng, subsample_rng, factor_rng, correction_rng, posterior_rng = rngs
        if not self.corrects_bias:
            rows = replace(rows, level_candidates=None)
        matrix = hide_rare_levels(matrix, tasks, rows)
        forced_columns = forced_columns[matrix.scaling.active_mask[forced_columns]]
        splits = draw_splits(matrix.shape, rows, config, tuning.max_full_sample_rows, split_rng)
        sample = draw_training_sample(
            matrix,
            tasks,
            splits,
            subsampling_task=rows.subsampling_task,
            max_full_sample_rows=tuning.max_full_sample_rows,
            rng=subsample_rng,
        )
        projection = fit_projection(sample_matrix_rows(sample.matrix, factor_rng), None, factor_rng)
        fit = self._fit_stacks(
            matrix,
            tasks,
            splits,
            sample=sample,
            projection=projection,
            forced_columns=forced_columns,
            seed=config.seed,
        )
        del sample  # It may hold a copy of many rows of the wide matrix.
        stacked_means = fit.means
        state = None
        if self.corrects_bias and fit.means:
            state = CrossFitState(
                matrix=matrix,
                features=fit.features,
                selection_mask=fit.selection_mask,
                split_indices=splits.compute_split_indices(),
                correction_folds=assign_folds(
                    rows.strata, rows.clusters, CORRECTION_FOLD_COUNT, correction_rng
                ),
            )
            fit = _add_dense_signal(fit, state, tasks, correction_rng)
        levels = fit_level_effects(tasks, rows, fit.means, features=fit.features.values)
        means = fit.means | levels.means
        errors = ModelErrors()
        if state is not None and fit.terms is not None:
            problem = JointProblem(
                matrix=matrix,
                projection=projection,
                features=fit.features,
                selection_shares=fit.selection_mask.mean(0),
                forced_columns=forced_columns,
                terms=fit.terms,
                means=means,
                stacked_means=stacked_means,
                ridge_task_names=frozenset(fit.debiasing_shifts),
                correction_folds=state.correction_folds,
            )
            errors = sample_model_errors(problem, tasks, posterior_rng, tuning.chain_schedule)
        predictions = build_predictions(
            tasks,
            means,
            len(splits.folds),
            calibrate=True,
            mean_errors=levels.mean_errors,
            error_draws=errors.draws,
            debiasing_shifts={**fit.debiasing_shifts, **errors.debiasing_shifts},
        )
        if self.corrects_bias:
            predictions = refit_extrapolated_effects(predictions, tasks, fit.features.values, splits.folds[0])
        reported_names = [task.name for task in list_reported_tasks(tasks)]
        return Nuisances(
            learner=self.name,
            seed=config.seed,
            folds=splits.folds,
            predictions=predictions.pooled,
            splits=predictions.by_repeat,
            scores=tuple(score for name in reported_names for score in fit.scores[name]),
            selections=tuple(fit.selections[name] for name in reported_names),
            features=replace(fit.features, selection_mask=fit.selection_mask[: splits.fold_count]),
            level_covariates=levels.covariates,
            assignment_covariates=levels.assignment_covariates,
        )

    def _fit_stacks(
        self,
        matrix: Matrix,
        tasks: list[PreparedTask],
        splits: Splits,
        *,
        sample: TrainingSample,
        projection: Projection,
        forced_columns: np.ndarray,
        seed: int,
    ) -> _StackedFit:
        fitted_tasks = [task for task in tasks if task.is_fitted]
        if not fitted_tasks:
            features = build_features(matrix, projection, forced_columns)
            mask = np.ones((splits.split_count, len(forced_columns)), bool)
            return _StackedFit(features=features, selection_mask=mask, means={}, scores={}, selections={})
        working_set = select_features(
            sample.matrix,
            projection,
            sample.targets,
            list_training_rows(sample.splits),
            self.selection,
            confounded_pair=_find_confounded_pair(fitted_tasks),
            forced_columns=forced_columns,
        )
        ensemble = train_ensemble(working_set, sample.targets, sample.splits, self.learner, seed)
        models, scores = _stack_models(ensemble, fitted_tasks, sample)
        masks = build_selection_mask(working_set, (len(fitted_tasks), splits.split_count, matrix.shape[1]))
        columns = np.union1d(np.flatnonzero(masks.any((0, 1))), working_set.probable_columns)
        predictor = SamplePredictor(
            feature_map=ensemble.feature_map, projection=projection, selected_columns=columns, models=models
        )
        if sample.is_subsample:
            predictions = predictor.predict_sample(matrix, fitted_tasks, splits.compute_split_indices())
        else:
            predictions = _reuse_training_predictions(predictor, working_set, ensemble, fitted_tasks, splits)
        terms = SelectedTerms.from_working_set(working_set)
        del working_set, ensemble  # The means in double precision need their memory.
        return _StackedFit(
            features=build_features(matrix, projection, columns, predictions.narrow_values),
            selection_mask=masks[:, :, columns].max(0),
            means={
                task.name: _compute_means(task, linear_predictor, sample)
                for task, linear_predictor in zip(fitted_tasks, predictions.linear_predictors, strict=True)
            },
            scores=scores,
            terms=terms,
            selections={
                task.name: summarize_selection(task.spec, mask)
                for task, mask in zip(fitted_tasks, masks, strict=True)
            },
        )


def _find_confounded_pair(tasks: list[PreparedTask]) -> tuple[int, int]:
    """Return the indices of a task and one of its weighting tasks; without such a pair, one task twice."""
    indices = {task.name: index for index, task in enumerate(tasks)}
    pairs = (
        (indices[task.name], indices[name])
        for task in tasks
        for name in task.spec.weighting_tasks
        if name in indices
    )
    return next(pairs, (0, 0))


def _stack_models(
    ensemble: Ensemble, tasks: list[PreparedTask], sample: TrainingSample
) -> tuple[list[StackedModel], dict[str, list[LearnerScore]]]:
    """Fit and score each task's stack on its out-of-fold predictions, averaged over the repeats."""

    def stack_task(index: int) -> tuple[StackedModel, list[LearnerScore]]:
        target = sample.targets[index]
        pooled = ensemble.linear_predictors[index].mean(0)
        stack = fit_stack(pooled, target)
        scores = score_learners(tasks[index].spec, target, pooled, stack, ensemble.model_names)
        return StackedModel(fold_models=ensemble.fold_models[index], stack=stack), scores

    models, scores = zip(*map_in_parallel(stack_task, range(len(tasks))), strict=True)
    return list(models), {task.name: task_scores for task, task_scores in zip(tasks, scores, strict=True)}


def _reuse_training_predictions(
    predictor: SamplePredictor,
    working_set: WorkingSet,
    ensemble: Ensemble,
    tasks: list[PreparedTask],
    splits: Splits,
) -> SamplePredictions:
    """Predict without a pass over the matrix, where the working set covers every sample row."""
    feature_map = predictor.feature_map
    values = working_set.features.values
    is_selected = np.isin(feature_map.column_indices, predictor.selected_columns)
    raw_features = np.flatnonzero((feature_map.kinds == RAW_COLUMN) & is_selected)
    raw_features = raw_features[np.argsort(feature_map.column_indices[raw_features])]
    narrow_values = np.ascontiguousarray(values[np.r_[feature_map.find_features(FACTOR), raw_features]].T)
    linear_predictors = [
        predict_task_rows(task, model, feature_map, values, splits.compute_split_indices())
        if len(task.conditioning_points)
        else model.stack.combine_predictions(out_of_fold)[:, None]
        for task, model, out_of_fold in zip(tasks, predictor.models, ensemble.linear_predictors, strict=True)
    ]
    return SamplePredictions(narrow_values, linear_predictors)


def _compute_means(task: PreparedTask, linear_predictor: np.ndarray, sample: TrainingSample) -> np.ndarray:
    offset = sample.log_odds_offsets.get(task.name, 0.0)
    return task.target.family.invert_link(np.subtract(linear_predictor, offset, dtype=float, order="C"))


def _add_dense_signal(
    fit: _StackedFit,
    state: CrossFitState,
    tasks: list[PreparedTask],
    rng: np.random.Generator,
) -> _StackedFit:
    observed_means = {name: means[:, 0] for name, means in fit.means.items()}
    corrected_means, shifts = apply_corrections(state, tasks, observed_means, rng)
    targets = {task.name: task.target for task in tasks}
    ridge_scores = {
        name: add_ridge_score(fit.scores[name], targets[name], means)
        for name, means in corrected_means.items()
    }
    return replace(
        fit,
        means=fit.means | {name: means[:, None] for name, means in corrected_means.items()},
        scores=fit.scores | ridge_scores,
        debiasing_shifts=shifts,
    )
