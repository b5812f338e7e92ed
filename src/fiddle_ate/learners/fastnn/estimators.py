"""FAST-NN as a scikit-learn regressor and classifier."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from fiddle_ate.errors import InputError, ParameterError
from fiddle_ate.factors.estimator import (
    ARRAY_VALIDATION_OPTIONS,
    DiversifiedProjection,
    build_array_source,
    check_factor_count,
    create_random_generator,
)
from fiddle_ate.factors.projection import Projection, fit_projection
from fiddle_ate.learners.fastnn.network import NetworkConfig
from fiddle_ate.learners.fastnn.prior_scale import choose_hidden_precision
from fiddle_ate.learners.fastnn.standalone import (
    FittedFastNN,
    fit_on_columns,
    fit_on_working_set,
    predict_networks,
)
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.matrix.subset import sample_matrix_rows
from fiddle_ate.messages import nuisance as messages
from fiddle_ate.messages.validation import invalid_choice
from fiddle_ate.runtime.workers import use_executor
from fiddle_ate.selection.family import Family, get_class_family
from fiddle_ate.selection.target import GAUSSIAN_FAMILY, Target, fit_standardization
from fiddle_ate.selection.working_set import FULL_SEARCH, select_features
from fiddle_ate.validation import check_integer

COLUMN_MODES = ("select", "none", "all")
# The values that "auto" resolves to.
REGRESSION_SMOOTHING_WIDTH = 2
CLASSIFICATION_SMOOTHING_WIDTH = 1
BASE_LEARNING_RATE = 0.02
BASE_LAYER_WIDTH = 32  # the learning rate falls in proportion for wider layers
MIN_STEP_COUNT = 400
STEPS_PER_ROOT_ROW = 40


class _FASTEstimator(BaseEstimator):
    def __init__(
        self,
        *,
        n_factors: int | str = "auto",
        projection: Any = None,
        columns: str = "select",
        hidden: tuple[int, ...] = (32, 32),
        bend: float | str = "auto",
        penalty: float = 3.0,
        tau: float = 0.5,
        ridge: float = 5.0,
        steps: int | str = "auto",
        learning_rate: float | str = "auto",
        batch_size: int = 128,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        """Store the parameters.

        Parameters
        ----------
        n_factors
            "auto", or an integer; 0 gives the sparse-only network.
        projection
            A `DiversifiedProjection`, which overrides `n_factors`. One that is already fitted, on other
            rows for instance, is kept unchanged, also by `clone`.
        columns
            "select" selects them; "none" gives the factors-only network (FAR-NN); "all" passes every
            column, unpenalized, and with `n_factors=0` gives the plain network.
        hidden
            The width of each hidden layer.
        bend
            The ReLU is smoothed within this distance of zero; 0 is the exact ReLU. "auto" is 2 for
            regression and 1 for classification.
        penalty
            Lambda of the clipped-L1 penalty, in units of log(p) / n.
        tau
            The magnitude at which that penalty stops growing.
        ridge
            The prior precision of each weight. With selected columns, the regressor raises that of the
            hidden layers up to eightfold for a response that is nearly linear.
        steps, learning_rate, batch_size
            The settings of Adam.
        n_jobs
            Threads for the passes over X; None for every core. The result does not depend on it.
        random_state
            The seed of every random choice.
        """
        self.n_factors = n_factors
        self.projection = projection
        self.columns = columns
        self.hidden = hidden
        self.bend = bend
        self.penalty = penalty
        self.tau = tau
        self.ridge = ridge
        self.steps = steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        estimator = super().__sklearn_clone__()
        if hasattr(self.projection, "weights_"):
            estimator.projection = self.projection
        return estimator

    def _fit_target(
        self, x: Any, family: Family, y: np.ndarray, weight: np.ndarray, output_count: int = 1
    ) -> None:
        self._check_parameters()
        rng = create_random_generator(self.random_state)
        rows = np.flatnonzero(weight)
        relative_weight = (weight / weight.max()).astype(np.float32)
        target = Target(
            family, y.astype(np.float32), relative_weight, np.zeros(len(y), np.intp), output_count
        )
        with use_executor(self.n_jobs):
            x = x if len(rows) == len(y) else x[rows]
            matrix = Matrix.from_source(build_array_source(x))
            projection = self._fit_projection(x, matrix, rng)
            self._network = self._fit_network(matrix, projection, target.take_rows(rows), rng)
        selection = self._network.extract_selection()
        self.selected_ = selection.columns
        self.selection_matrix_ = np.zeros((x.shape[1], selection.weights.shape[1]), np.float32)
        self.selection_matrix_[selection.columns] = selection.weights
        self.n_factors_ = projection.factor_count
        self._scaling = matrix.scaling
        self._factor_weights = projection.weights

    def _fit_projection(self, x: Any, matrix: Matrix, rng: np.random.Generator) -> Projection:
        if self.projection is None:
            return fit_projection(sample_matrix_rows(matrix, rng), check_factor_count(self.n_factors), rng)
        fitted = self.projection if hasattr(self.projection, "weights_") else clone(self.projection).fit(x)
        column_names = {
            tuple(estimator.feature_names_in_)
            for estimator in (self, fitted)
            if hasattr(estimator, "feature_names_in_")
        }
        if len(fitted.weights_) != x.shape[1] or len(column_names) > 1:
            raise InputError(
                messages.projection_column_mismatch(
                    projection_column_count=len(fitted.weights_), column_count=x.shape[1]
                )
            )
        inverse_scale = matrix.scaling.inverse_scale
        ratio = np.zeros_like(inverse_scale)
        np.divide(fitted.scaling_.inverse_scale, inverse_scale, out=ratio, where=inverse_scale > 0)
        return Projection.from_directions(matrix, fitted.weights_ * ratio[:, None])

    def _fit_network(
        self, matrix: Matrix, projection: Projection, target: Target, rng: np.random.Generator
    ) -> FittedFastNN:
        row_count = len(target.response)
        max_width = max(self.hidden, default=BASE_LAYER_WIDTH)
        is_classifier = target.family.predicts_probability
        auto_width = CLASSIFICATION_SMOOTHING_WIDTH if is_classifier else REGRESSION_SMOOTHING_WIDTH
        auto_rate = BASE_LEARNING_RATE * min(1, BASE_LAYER_WIDTH / max_width)
        auto_steps = max(MIN_STEP_COUNT, STEPS_PER_ROOT_ROW * row_count**0.5)
        config = NetworkConfig(
            hidden=tuple(self.hidden),
            smoothing_width=float(auto_width if self.bend == "auto" else self.bend),
            penalty=self.penalty,
            tau=self.tau,
            ridge=self.ridge,
            batch_size=self.batch_size,
            learning_rate=float(auto_rate if self.learning_rate == "auto" else self.learning_rate),
            step_count=int(auto_steps if self.steps == "auto" else self.steps),
        )
        if self.columns == "select":
            working_set = select_features(matrix, projection, [target], [np.arange(row_count)], FULL_SEARCH)
            if not is_classifier:
                precision = choose_hidden_precision(working_set, target, config, rng.spawn(1)[0])
                config = replace(config, hidden_precision=precision)
            return fit_on_working_set(working_set, 0, target, config, rng)
        columns = np.flatnonzero(matrix.scaling.active_mask & (self.columns == "all"))
        config = replace(config, penalty=0, selection_width=max_width)
        return fit_on_columns(matrix, projection, columns, target=target, config=config, rng=rng)

    def _check_parameters(self) -> None:
        if not (self.projection is None or isinstance(self.projection, DiversifiedProjection)):
            raise ParameterError(messages.invalid_projection(value=repr(self.projection)))
        if self.columns not in COLUMN_MODES:
            message = invalid_choice(parameter="columns", value=repr(self.columns), choices=COLUMN_MODES)
            raise ParameterError(message)
        is_sequence = isinstance(self.hidden, tuple | list)
        if not (is_sequence and all(isinstance(width, Integral) and int(width) > 0 for width in self.hidden)):
            raise ParameterError(messages.invalid_hidden_widths(value=repr(self.hidden)))
        _check_real("penalty", self.penalty, allows_zero=True)
        _check_real("ridge", self.ridge, allows_zero=True)
        _check_real("bend", self.bend, allows_zero=True, allows_auto=True)
        _check_real("tau", self.tau)
        _check_real("learning_rate", self.learning_rate, allows_auto=True)
        if self.steps != "auto":
            check_integer("steps", self.steps, minimum=1)
        check_integer("batch_size", self.batch_size, minimum=1)

    def _compute_linear_predictor(self, x: Any) -> np.ndarray:
        check_is_fitted(self, "selected_")
        matrix = Matrix(
            build_array_source(validate_data(self, x, reset=False, **ARRAY_VALIDATION_OPTIONS)), self._scaling
        )
        with use_executor(self.n_jobs):
            # In double precision, so that rounding does not depend on a row's position among the others.
            (linear_predictor,) = predict_networks(matrix, self._factor_weights, [self._network])
        return linear_predictor


class FASTRegressor(RegressorMixin, _FASTEstimator):
    """The factor-augmented sparse throughput network of Fan and Gu (2024), for a numeric response.

    It fits g([f, trunc(theta' u)]): f are fixed factors, u are the idiosyncratic parts of the columns,
    theta is a selection matrix under the clipped-L1 penalty, and g is a ReLU network.

    Attributes
    ----------
    selected_
        The indices of the columns whose row of theta is not zero.
    selection_matrix_
        Theta, with a row for each column of X.
    n_factors_
        The number of factors.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, **ARRAY_VALIDATION_OPTIONS)
        weight = _validate_weights(sample_weight, X)
        y = y.astype(float)
        self._standardization = fit_standardization(y[weight > 0], weight[weight > 0])
        self._fit_target(X, GAUSSIAN_FAMILY, self._standardization.standardize_values(y), weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        linear_predictor = self._compute_linear_predictor(X)
        return self._standardization.restore_units(linear_predictor[:, 0])


class FASTClassifier(ClassifierMixin, _FASTEstimator):
    """FAST-NN under the log loss, for any number of classes. It has the attributes of `FASTRegressor`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, ensure_min_samples=2, **ARRAY_VALIDATION_OPTIONS)
        check_classification_targets(y)
        weight = _validate_weights(sample_weight, X)
        classes, labels = np.unique(y, return_inverse=True)
        if np.ptp(labels[weight > 0]) == 0:
            raise InputError(messages.single_weighted_class())
        family = get_class_family(len(classes))
        self._fit_target(X, family, labels, weight, len(classes) if family.is_multiclass else 1)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        logits = self._compute_linear_predictor(X)
        return softmax(np.pad(logits, ((0, 0), (len(self.classes_) - logits.shape[1], 0))), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        labels = self.predict_proba(X).argmax(1)
        return self.classes_[labels]


def _check_real(parameter: str, value: Any, *, allows_zero: bool = False, allows_auto: bool = False) -> None:
    if allows_auto and value == "auto":
        return
    if not (isinstance(value, Real) and 0 <= float(value) < np.inf and (allows_zero or value != 0)):
        raise ParameterError(
            messages.invalid_network_parameter(
                parameter=parameter, value=repr(value), allows_zero=allows_zero, allows_auto=allows_auto
            )
        )


def _validate_weights(sample_weight: Any, x: Any) -> np.ndarray:
    weight = _check_sample_weight(sample_weight, x, dtype=np.float64, ensure_non_negative=True)
    if not weight.any():
        raise InputError(messages.all_sample_weights_zero())
    return weight
