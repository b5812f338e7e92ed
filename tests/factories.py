"""Build the state of a fit from known nuisance functions, without training."""

import numpy as np
from scipy.special import expit, softmax

from fiddle_ate.data.sample import Dataset, Encoding, EncodingSpec, Outcome, Sample, Variable
from fiddle_ate.designs.unconfounded import (
    PROPENSITY_TASK,
    Unconfounded,
    get_observation_task,
    get_outcome_task,
)
from fiddle_ate.inference.state import FitState
from fiddle_ate.matrix.source import Block, InMemorySource
from fiddle_ate.matrix.standardized import Matrix
from fiddle_ate.nuisance.results import Features, Nuisances, TaskPrediction

FOLD_COUNT = 5


def build_predictions(propensity, means, observed=None):
    """`propensity` is (n, K), or (n,) for two arms; `means` and `observed` are (n, K) or (n, M, K)."""
    propensity = np.asarray(propensity, float)
    if propensity.ndim == 1:
        propensity = np.column_stack([1 - propensity, propensity])
    shape = (len(propensity), -1, propensity.shape[1])
    observed = None if observed is None else np.asarray(observed, float).reshape(shape)
    means = np.asarray(means, float).reshape(shape)
    tasks = {PROPENSITY_TASK: TaskPrediction(propensity, propensity)}
    for index in range(means.shape[1]):
        tasks[get_outcome_task(f"y{index or ''}")] = TaskPrediction(means[:, index])
        if observed is not None:
            tasks[get_observation_task(f"y{index or ''}")] = TaskPrediction(observed[:, index])
    return frozendict(tasks)


def build_fit_state(
    arm, y, propensity, means, *, observed=None, x=None, keep=None, learner="auto", splits=(), **roles
):
    """Return the state of a fit with these out-of-fold predictions.

    `x` (n, p) becomes the covariates x0, x1, ...; without it there are no balance sums. `keep` maps names to
    numbers or text. `roles` are further fields of `Sample`, such as `weights`, `cluster` and `arms`.
    """
    row_count = len(arm)
    predictions = build_predictions(propensity, means, observed)
    y = np.asarray(y, float).reshape(row_count, -1)
    values = np.empty((row_count, 0)) if x is None else np.asarray(x, float).reshape(row_count, -1)
    names = tuple(f"x{index}" for index in range(values.shape[1]))
    matrix = None if x is None else Matrix.from_source(InMemorySource(Block(values, None)))
    variables = [Variable(name, column) for name, column in zip(names, values.T, strict=True)]
    if roles.get("weights") is not None:
        roles["weights"] = roles["weights"] / np.mean(roles["weights"])
    fields = {
        "treatment": "t",
        "arms": tuple(map(str, range(predictions[PROPENSITY_TASK].mean.shape[1]))),
        "outcomes": tuple(_build_outcome(f"y{index or ''}", column) for index, column in enumerate(y.T)),
        "encoding": Encoding(names, names, matrix and matrix.scaling, EncodingSpec(names)),
        "variables": (*variables, *(_build_variable(*item) for item in (keep or {}).items())),
    }
    sample = Sample(arm=np.asarray(arm, np.intp), y=y, **(fields | roles))
    columns = np.arange(len(names))
    no_factors = np.empty((len(names), 0))
    feature_values = matrix.take_columns(columns) if matrix else values.astype(np.float32)
    features = Features(no_factors, no_factors, np.empty(0), columns, feature_values)
    units = np.arange(row_count) if sample.cluster is None else sample.cluster
    folds = np.tile(units % FOLD_COUNT, (max(len(splits), 1), 1))
    nuisances = Nuisances(learner, 0, folds, predictions, tuple(splits), (), (), features)
    design = Unconfounded()
    return FitState(
        sample, nuisances, matrix and design.compute_balance(Dataset(sample, matrix), nuisances), design
    )


def _build_outcome(name, column):
    is_binary = bool(np.isin(column[~np.isnan(column)], (0, 1)).all())
    return Outcome(name, is_binary, "1" if is_binary else None)


def _build_variable(name, column):
    if np.asarray(column).dtype.kind != "U":
        return Variable(name, np.asarray(column, float), is_covariate=False)
    levels, codes = np.unique(column, return_inverse=True)
    return Variable(name, codes.astype(float), tuple(levels.tolist()), is_covariate=False)


def simulate_known_study(seed=0, n=1000, arm_count=2, binary=False, missing=False):
    """Simulate a confounded study with its true nuisances. Arm k adds k (1 + x / 2) to the mean or logit."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1.7, 1.7, (n, 1))
    arms = np.arange(arm_count)
    propensity = softmax(x * arms / (arm_count - 1), axis=1)
    arm = (rng.random((n, 1)) > propensity.cumsum(1)[:, :-1]).sum(1)
    means = x + arms * (1 + x / 2)
    means = expit(means - 1) if binary else means
    factual_means = means[np.arange(n), arm]
    y = (rng.random(n) < factual_means).astype(float) if binary else factual_means + rng.standard_normal(n)
    observed = expit(1 + x / 2 - arms / 4) if missing else None
    if missing:
        y[rng.random(n) > observed[np.arange(n), arm]] = np.nan
    return {"arm": arm, "y": y, "propensity": propensity, "means": means, "observed": observed, "x": x}
