"""Feature selection and training in every split, and the predictions of the fitted models."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fiddle_ate.learners.builtin import select_boosting_rounds
from fiddle_ate.learners.fold_data import build_fold_data, find_split_features
from fiddle_ate.learners.protocol import Learner, Predictor
from fiddle_ate.nuisance.splitting import Splits
from fiddle_ate.runtime.workers import map_in_parallel, raise_if_cancelled
from fiddle_ate.selection.features import FeatureMap, take_submatrix
from fiddle_ate.selection.target import Target
from fiddle_ate.selection.working_set import WorkingSet

CHUNK_ROWS = 16_384


@dataclass(frozen=True, kw_only=True, eq=False)
class FoldModels:
    """The models that one split trained for one target."""

    feature_indices: np.ndarray  # their inputs, among the features of the working set
    models: tuple[Predictor, ...]
    output_count: int
    lower_bound: float  # of the linear predictor
    upper_bound: float

    def predict(
        self,
        values: np.ndarray,
        rows: np.ndarray,
        *,
        model_mask: np.ndarray | None = None,
        conditioning: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return the linear predictors, shape (rows, outputs, models).

        Parameters
        ----------
        values, rows
            The features of the working set, shape (features, n), and the rows to predict.
        model_mask
            The models to evaluate; the others predict 0.
        conditioning
            The slots of the continuous conditioning variables, and their values, shape (k, rows).
        """
        linear_predictors = np.zeros((len(rows), self.output_count, len(self.models)), np.float32)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            inputs = take_submatrix(values, self.feature_indices, rows[chunk])
            if conditioning is not None:
                slots, conditioning_values = conditioning
                inputs[slots] = conditioning_values[:, chunk]
            for model_index, model in enumerate(self.models):
                raise_if_cancelled()
                if model_mask is None or model_mask[model_index]:
                    prediction = np.clip(model.predict(inputs), self.lower_bound, self.upper_bound)
                    linear_predictors[chunk, :, model_index] = prediction
        return linear_predictors


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble:
    feature_map: FeatureMap
    model_names: tuple[str, ...]
    fold_models: list[list[FoldModels]]  # by target, then by split
    linear_predictors: list[np.ndarray]  # by target, out of fold: (repeats, m, outputs, models)


def list_training_rows(splits: Splits) -> list[np.ndarray]:
    """Return the training rows of each split."""
    return [np.flatnonzero(folds != fold) for folds in splits.folds for fold in range(splits.fold_count)]


def train_ensemble(
    working_set: WorkingSet, targets: list[Target], splits: Splits, learner: Learner, seed: int
) -> Ensemble:
    """Fit `learner` to every target in every split, and predict the rows that the split holds out."""
    feature_map = working_set.features.feature_map
    test_rows = [np.flatnonzero(folds == fold) for folds in splits.folds for fold in range(splits.fold_count)]
    jobs = [(target, split) for target in range(len(targets)) for split in range(splits.split_count)]
    fit_split = partial(_fit_split, working_set, targets, test_rows, learner=learner, seed=seed)
    fits = dict(zip(jobs, map_in_parallel(fit_split, jobs, "Training the models", remote=True), strict=True))
    model_names = tuple(fits[0, 0])

    fold_models = []
    for target_index, target in enumerate(targets):
        target_fits = [fits[target_index, split_index] for split_index in range(splits.split_count)]
        models_by_name = [select_boosting_rounds([fit[name] for fit in target_fits]) for name in model_names]
        lower_bound, upper_bound = target.family.compute_prediction_bounds(target.response[target.weight > 0])
        fold_models.append(
            [
                FoldModels(
                    feature_indices=find_split_features(working_set, split_index),
                    models=models,
                    output_count=target.output_count,
                    lower_bound=lower_bound,
                    upper_bound=upper_bound,
                )
                for split_index, models in enumerate(zip(*models_by_name, strict=True))
            ]
        )

    def predict_split(job: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        target_index, split_index = job
        target = targets[target_index]
        rows = target.find_rows(test_rows[split_index])
        slots = feature_map.find_conditioning_slots(target)
        return rows, fold_models[target_index][split_index].predict(
            working_set.features.values,
            target.get_matrix_rows(rows),
            conditioning=None if target.conditioning is None else (slots, target.conditioning[:, rows]),
        )

    linear_predictors = [
        np.empty((len(splits.folds), len(target.response), target.output_count, len(model_names)), np.float32)
        for target in targets
    ]
    for (target_index, split_index), (rows, predicted) in zip(
        jobs, map_in_parallel(predict_split, jobs), strict=True
    ):
        linear_predictors[target_index][split_index // splits.fold_count, rows] = predicted
    return Ensemble(
        feature_map=feature_map,
        model_names=model_names,
        fold_models=fold_models,
        linear_predictors=linear_predictors,
    )


def _fit_split(
    working_set: WorkingSet,
    targets: list[Target],
    test_rows: list[np.ndarray],
    job: tuple[int, int],
    *,
    learner: Learner,
    seed: int,
) -> dict[str, Predictor]:
    target_index, split_index = job
    target = targets[target_index]
    target_test_rows = target.find_rows(test_rows[split_index])
    fold = build_fold_data(working_set, target, target_index, split_index, target_test_rows)
    return dict(learner.fit_fold(fold, np.random.default_rng([seed, target_index, split_index])))
