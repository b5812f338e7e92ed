"""Peer methods from third-party packages. Each maps (x, arm, y, seed) to `EffectEstimates`.

Fits use one thread unless they are given `n_jobs`.
"""

from typing import NamedTuple

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.extmath import randomized_svd

FACTOR_COUNT = 10  # the number that the authors use for FIDDLE
TREE_COUNT = 100

CONFIGURATION_TABLE = """\
| Method | Set-up |
| --- | --- |
| Oracle AIPW, oracle IPW | The true nuisance functions. IPW is not normalised. In the simulation they have \
draws of their own, since they do not depend on p. |
| Plain network | DoubleML's AIPW, 3 folds, with scikit-learn's 128 x 64 ReLU networks on all columns, \
stopped early on a validation set. |
| GANITE | The networks of the `ganite` package, from its authors' laboratory, in a training loop of ours \
(width 30, alpha 1, 1,500 steps a stage, not tuned). The package's own loop leaves the output layers \
untrained and has the generator help the discriminator; it estimated effects of 0 to 2 where the truth is 5. \
Two arms at a time, and no interval. |
| DR forest | EconML's `ForestDRLearner` on LightGBM models, 3 folds, 100 trees; the mean of its effects, \
which has no sampling interval. |
| DML forest | EconML's `CausalForestDML` on LightGBM models, 3 folds, 100 trees; its doubly robust average. |
| Causal forest | The same on 50-tree random forests, after grf, with grf's number of columns to a split. |
| Causal forest on factors | That forest on the top 10 principal components. |
| DoubleML, LightGBM | `DoubleMLIRM`, 5 folds, normalised weights; small, subsampled trees, since the \
default ones overfit the propensity. With more than two arms, `DoubleMLAPOS` and 3 folds. |
| DoubleML, lasso | The same with a cross-validated lasso and L1 logistic regression. |
| DoubleML, factor lasso | That lasso on the top 10 principal components, nearly unpenalised, and the \
remainders of all columns. |
"""


class EffectEstimates(NamedTuple):
    """The effect of each arm against arm 0, shape (n_arms - 1,)."""

    values: np.ndarray
    std_errors: np.ndarray


class Learners(NamedTuple):
    regressor: object
    classifier: object


def standardize_columns(x):
    return StandardScaler().fit_transform(np.asarray(x, np.float32))


def decompose_factors(x, seed):
    """Return unit-variance principal components, and the idiosyncratic part of the standardized `x`."""
    z = standardize_columns(x)
    left_vectors, singular_values, right_vectors = randomized_svd(
        z, min(FACTOR_COUNT, z.shape[1] // 2), random_state=seed
    )
    return left_vectors * len(z) ** 0.5, z - (left_vectors * singular_values) @ right_vectors


def build_lasso_learners(n, seed, reduced_grid=True):
    """With `reduced_grid`, try fewer penalties in fewer folds than scikit-learn's defaults.

    The logistic penalties bracket the usual root-n rule, which avoids slow, nearly unpenalized fits.
    """
    tol = 1e-3 if reduced_grid else 1e-4
    folds = KFold(3 if reduced_grid else 5, shuffle=True, random_state=seed)
    regressor = LassoCV(alphas=20 if reduced_grid else 100, cv=folds, tol=tol)
    classifier = LogisticRegressionCV(
        Cs=np.geomspace(0.5, 4.5, 3 if reduced_grid else 10) / n**0.5,
        l1_ratios=[1],
        solver="liblinear",
        cv=folds,
        tol=tol,
        intercept_scaling=10,
        scoring="neg_log_loss",
        use_legacy_attributes=False,
        random_state=seed,
    )
    return Learners(regressor, classifier)


def build_network_learners(seed):
    settings = {"hidden_layer_sizes": (128, 64), "early_stopping": True, "random_state": seed}
    return Learners(
        TransformedTargetRegressor(
            MLPRegressor(n_iter_no_change=5, **settings), transformer=StandardScaler()
        ),
        MLPClassifier(alpha=1.0, n_iter_no_change=3, **settings),
    )


def build_boosting_learners(seed):
    from lightgbm import LGBMClassifier, LGBMRegressor

    settings = {"max_bin": 63, "colsample_bytree": 0.5, "min_child_samples": 40, "n_jobs": 1, "verbose": -1}
    return Learners(
        LGBMRegressor(n_estimators=150, num_leaves=12, random_state=seed, **settings),
        LGBMClassifier(n_estimators=60, num_leaves=6, reg_lambda=5, random_state=seed, **settings),
    )


def _build_forest_settings(x, seed):
    n, p = x.shape
    return {
        "n_estimators": TREE_COUNT,
        "max_features": min(p, int(p**0.5) + 20),
        "random_state": seed,
        "n_jobs": 1,
        "min_samples_leaf": max(5, n // 1000),
        "max_samples": min(0.45, 10_000 / n),
    }


def run_double_ml(x, arm, y, seed, learners, *, folds=5, n_jobs=None):
    from doubleml import DoubleMLAPOS, DoubleMLData, DoubleMLIRM

    np.random.seed(seed)  # noqa: NPY002  (DoubleML draws its folds from the global state)
    data = DoubleMLData.from_arrays(x, y, arm)
    if arm.max() == 1:
        fit = DoubleMLIRM(data, *learners, n_folds=folds, normalize_ipw=True).fit(n_jobs_cv=n_jobs)
        return EffectEstimates(fit.coef, fit.se)
    from doubleml.utils import PSProcessorConfig

    clipping_config = PSProcessorConfig(clipping_threshold=np.bincount(arm).min() / len(arm) / 10)
    levels = list(range(arm.max() + 1))
    fit = DoubleMLAPOS(
        data, *learners, levels, n_folds=3, normalize_ipw=True, ps_processor_config=clipping_config
    )
    contrasts = fit.fit().causal_contrast(0)
    return EffectEstimates(contrasts.thetas, contrasts.ses)


def run_plain_network(x, arm, y, seed):
    return run_double_ml(standardize_columns(x), arm, y, seed, build_network_learners(seed), folds=3)


def run_default_lightgbm(x, arm, y):
    from lightgbm import LGBMClassifier, LGBMRegressor

    return run_double_ml(
        x, arm, y, seed=0, learners=Learners(LGBMRegressor(verbose=-1), LGBMClassifier(verbose=-1))
    )


def run_lightgbm(x, arm, y, seed):
    return run_double_ml(x, arm, y, seed, build_boosting_learners(seed))


def run_lasso(x, arm, y, seed):
    return run_double_ml(standardize_columns(x), arm, y, seed, build_lasso_learners(len(y), seed))


def run_factor_lasso(x, arm, y, seed, *, n_jobs=None, reduced_grid=True):
    factors, idiosyncratic = decompose_factors(x, seed)
    x = np.hstack([5 * factors, standardize_columns(idiosyncratic)])
    return run_double_ml(x, arm, y, seed, build_lasso_learners(len(y), seed, reduced_grid), n_jobs=n_jobs)


def run_dr_forest(x, arm, y, seed):
    from econml.dr import ForestDRLearner

    regressor, classifier = build_boosting_learners(seed)
    model = ForestDRLearner(
        model_regression=regressor,
        model_propensity=classifier,
        cv=3,
        min_propensity=min(0.01, np.bincount(arm).min() / len(arm) / 10),
        **_build_forest_settings(x, seed),
    )
    estimates = model.fit(y, arm, X=x).const_marginal_ate(x).ravel()
    return EffectEstimates(estimates, np.full_like(estimates, np.nan))


def _run_orthogonal_forest(x, arm, y, seed, learners):
    from econml.dml import CausalForestDML

    model = CausalForestDML(
        model_y=learners.regressor,
        model_t=learners.classifier,
        discrete_treatment=True,
        cv=3,
        **_build_forest_settings(x, seed),
    ).fit(y, arm, X=x)
    return EffectEstimates(model.ate_.ravel(), model.ate_stderr_.ravel())


def run_dml_forest(x, arm, y, seed):
    return _run_orthogonal_forest(x, arm, y, seed, build_boosting_learners(seed))


def run_causal_forest(x, arm, y, seed):
    settings = _build_forest_settings(x, seed) | {"n_estimators": TREE_COUNT // 2, "min_samples_leaf": 10}
    learners = Learners(RandomForestRegressor(**settings), RandomForestClassifier(**settings))
    return _run_orthogonal_forest(x, arm, y, seed, learners)


def run_factor_forest(x, arm, y, seed):
    factors, _ = decompose_factors(x, seed)
    return run_causal_forest(factors, arm, y, seed)


def run_ganite(x, arm, y, seed):
    from benchmarks.adversarial import estimate_mean_effect

    z = standardize_columns(x)
    scaled_y = scale(y)
    pair_masks = (np.isin(arm, [0, treated_arm]) for treated_arm in range(1, arm.max() + 1))
    effects = [estimate_mean_effect(z[rows], arm[rows] > 0, scaled_y[rows], z, seed) for rows in pair_masks]
    return EffectEstimates(y.std() * np.array(effects), np.full(len(effects), np.nan))


PEERS = {
    "Plain network": run_plain_network,
    "GANITE": run_ganite,
    "DR forest": run_dr_forest,
    "DML forest": run_dml_forest,
    "Causal forest": run_causal_forest,
    "Causal forest on factors": run_factor_forest,
    "DoubleML, LightGBM": run_lightgbm,
    "DoubleML, lasso": run_lasso,
    "DoubleML, factor lasso": run_factor_lasso,
}
