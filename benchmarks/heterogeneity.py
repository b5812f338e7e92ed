"""The test of heterogeneity, conditional effects compared with EconML, and the time of each analysis."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit
from threadpoolctl import threadpool_limits

import fiddle_ate as fa
from benchmarks.common import (
    MissingDataError,
    create_process_pool,
    format_table,
    get_data_path,
    measure_wall_time,
    run_standalone,
)
from fiddle_ate.datasets import factor_study

ROW_COUNT = 1000
COLUMN_COUNT = 300
CLUSTER_SIZE = 10
HOLDOUT_ROW_COUNT = 800
SIGNIFICANCE_LEVEL = 0.05
PEERS = ("Causal forest", "DR learner, lasso", "DR learner, boosting")


class RejectionDesign(NamedTuple):
    simulate_study: Callable  # maps a seed to the positional and keyword arguments of `estimate`
    draw_count: int
    target: str


class CateStudy(NamedTuple):
    data: object  # the covariates as the package receives them
    x: np.ndarray  # and as a numeric matrix, for the peers
    y: np.ndarray
    t: np.ndarray
    effect: np.ndarray


def simulate_constant_effect(seed):
    study = factor_study(ROW_COUNT, COLUMN_COUNT, seed)
    y = study.outcome + study.treatment * (study.truth - study.effect)
    return (study.x, y, study.treatment), {}


def simulate_constant_risk_difference(seed):
    """Give each cluster a random intercept and a random effect, both independent of the covariates."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(ROW_COUNT) // CLUSTER_SIZE
    cluster_values = rng.uniform(-1, 1, (ROW_COUNT // CLUSTER_SIZE, 5))[cluster]
    x = np.column_stack([cluster_values[:, :3], rng.uniform(-1, 1, (ROW_COUNT, 7))])
    t = rng.random(ROW_COUNT) < expit(x[:, 0] + x[:, 3] - 0.5)
    risk = 0.35 + 0.1 * (x[:, 0] + x[:, 3] + cluster_values[:, 3]) + t * (0.15 + 0.2 * cluster_values[:, 4])
    y = np.where(rng.random(ROW_COUNT) < expit(x[:, 3] - 2), np.nan, rng.random(ROW_COUNT) < risk)
    return (x, y, t), {"cluster": cluster, "weights": rng.uniform(0.5, 2, ROW_COUNT)}


def simulate_varying_effect(seed):
    study = factor_study(ROW_COUNT, COLUMN_COUNT, seed)
    return (study.x, study.outcome, study.treatment), {}


REJECTION_DESIGNS = {
    "`factor`, constant effect": RejectionDesign(simulate_constant_effect, 400, "at most 0.08"),
    "Constant risk difference; clusters, weights, missing outcomes": RejectionDesign(
        simulate_constant_risk_difference, 150, "at most 0.08"
    ),
    "`factor`": RejectionDesign(simulate_varying_effect, 20, "near 1"),
}


def run_tests(simulate_study, seed):
    """Return whether the calibration test, AUTOC and Qini reject, and whether the study has a finding."""
    arrays, roles = simulate_study(seed)
    fit = fa.estimate(*arrays, **roles, folds=5, seed=seed, n_jobs=1, progress=False)
    result = fit.heterogeneity()
    rejections = [test.p_value < SIGNIFICANCE_LEVEL for test in (*result.tests, *result.ranked)]
    return [*rejections, len(fit.findings()) > 0]


def report_size_and_power(pool, quick):
    rows = []
    for name, design in REJECTION_DESIGNS.items():
        draw_count = 4 if quick else design.draw_count
        rejections = list(pool.map(partial(run_tests, design.simulate_study), range(draw_count)))
        rate, *other_rates = np.mean(rejections, axis=0)
        std_error = np.sqrt(rate * (1 - rate) / draw_count)
        other_cells = [f"{other_rate:.3f}" for other_rate in other_rates]
        rows.append([name, draw_count, f"{rate:.3f} ({std_error:.3f})", design.target, *other_cells])
    return (
        "The share of draws in which each test rejects a constant effect at 5%, with its Monte Carlo error. "
        f"Studies have {ROW_COUNT:,} rows and five folds; `factor` has {COLUMN_COUNT} columns. All are "
        "healthy, so the last column counts false positives among the findings.\n\n"
        + format_table(
            ["Design", "Draws", "Calibration test", "Target", "AUTOC", "Qini", "Any finding"], rows
        )
    )


def simulate_factor_study(quick):
    study = factor_study(*((1000 + HOLDOUT_ROW_COUNT, 50) if quick else (5000 + HOLDOUT_ROW_COUNT, 1000)))
    return CateStudy(study.x, study.x, study.outcome, study.treatment, study.effect)


def load_acic_study(setting):
    """Load one setting of ACIC 2016 in random order, with the outcome scaled to unit variance."""
    x = pl.read_csv(get_data_path("acic2016_x.csv"))
    order = np.random.default_rng(setting).permutation(len(x))
    rows = (
        pl.read_parquet(get_data_path("acic2016_instances.parquet"))
        .filter(setting=setting)
        .sort("row")[order]
    )
    dummies = x.to_dummies(pl.selectors.string(), drop_first=True).to_numpy()
    y, t, effect = (rows[name].to_numpy() for name in ("y", "z", "effect"))
    return CateStudy(x[order], dummies[order], y / y.std(), t, effect / y.std())


def predict_with_peers(x, y, t, holdout_x):
    from econml.dml import CausalForestDML
    from econml.dr import DRLearner
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.linear_model import LassoCV

    boosting = {"num_leaves": 15, "max_bin": 63, "colsample_bytree": 0.5, "n_jobs": 1, "verbose": -1}
    outcome_model = LGBMRegressor(**boosting)
    treatment_model = LGBMClassifier(**boosting, learning_rate=0.03)
    forest = CausalForestDML(
        model_y=outcome_model, model_t=treatment_model, discrete_treatment=True, n_jobs=1, random_state=0
    )
    yield forest.fit(y, t, X=x).effect(holdout_x)
    learner = DRLearner(
        model_regression=outcome_model,
        model_propensity=treatment_model,
        min_propensity=0.02,
        random_state=0,
        model_final=LassoCV(cv=3, eps=0.02, alphas=20, tol=0.002),
    )
    yield learner.fit(y, t, X=x, cache_values=True).effect(holdout_x)
    learner.model_final = LGBMRegressor(**boosting, learning_rate=0.03, min_child_samples=50)
    yield learner.refit_final().effect(holdout_x)


def compute_holdout_rmse(load_study):
    """Return each method's RMSE on the holdout rows, with the package's first."""
    data, x, y, t, effect = load_study()
    train = slice(-HOLDOUT_ROW_COUNT)
    holdout = slice(-HOLDOUT_ROW_COUNT, None)
    z = (x - x.mean(0)) / x.std(0)
    fit = fa.estimate(data[train], y[train], t[train], n_jobs=1, progress=False)
    package_predictions = fit.predict_effect(data[holdout])
    with threadpool_limits(1):
        peer_predictions = list(predict_with_peers(z[train], y[train], t[train], z[holdout]))
    predictions = np.array([package_predictions, *peer_predictions])
    return np.sqrt(np.mean((predictions - effect[holdout]) ** 2, axis=1))


def submit_accuracy_tasks(pool, quick):
    """Submit the peers' one slow fit first, so that it runs concurrently with all the fast ones."""
    studies = {
        "`factor`": ([partial(simulate_factor_study, quick)], "at most 0.5"),
        "ACIC 2016": (
            [partial(load_acic_study, setting) for setting in range(1, 78, 77 if quick else 6)],
            "at most 1",
        ),
    }
    return {
        name: (pool.map(compute_holdout_rmse, loaders), target) for name, (loaders, target) in studies.items()
    }


def report_accuracy(pending_results, quick):
    rows = []
    skip_note = ""
    for name, (results, target) in pending_results.items():
        try:
            errors = np.array(list(results))
        except MissingDataError as error:
            skip_note = f"\n{name} was skipped: {error}.\n"
            continue
        package_rmse, *peer_rmses = means = errors.mean(0)
        best_count = (errors.argmin(1) == 0).sum()
        ratio = package_rmse / np.min(peer_rmses)
        rows.append(
            [
                name,
                *(f"{mean:.3f}" for mean in means),
                f"{ratio:.2f}",
                target,
                f"{best_count} of {len(errors)}",
            ]
        )
    return (
        f"Mean RMSE of the conditional effect on {HOLDOUT_ROW_COUNT} new rows. `factor` is one draw of "
        f"{'1,000 x 50' if quick else '5,000 x 1,000'}. ACIC is every sixth setting, fitted on the other "
        "4,002 rows, in standard deviations of the outcome. The peers are EconML's `CausalForestDML` and "
        "`DRLearner`, with LightGBM for the nuisance models and two choices of the DR learner's last "
        "stage. The last column counts the data sets on which fiddle-ate is best.\n\n"
        + format_table(["Data", "fiddle-ate", *PEERS, "Ratio to the best peer", "Target", "Best in"], rows)
        + skip_note
    )


def time_analyses(study):
    fit, seconds = measure_wall_time(
        lambda: fa.estimate(study.x, study.outcome, study.treatment, progress=False)
    )
    diagnostics = fit.overlap, fit.balance, fit.baseline, fit.selected, fit.model_fit
    analyses = {
        "`findings`, shown with every result": fit.findings,
        "`overlap`, `balance`, `baseline`, `selected`, `model_fit`": lambda: [
            run_analysis() for run_analysis in diagnostics
        ],
        "`sensitivity`": fit.sensitivity,
        "`heterogeneity`, with a projection": lambda: fit.heterogeneity(["x0", "factor 1"]),
        "`effect_curve`": lambda: fit.effect_curve("x0"),
        "`predict_effect`: training, then every row": lambda: fit.predict_effect(study.x),
    }
    return {"The fit": seconds} | {
        name: measure_wall_time(run_analysis).seconds for name, run_analysis in analyses.items()
    }


def report_timings(quick):
    n = 1000 if quick else 5000
    p = 1000 if quick else 10_000
    study = factor_study(n, p)
    _, *runs = [time_analyses(study) for _ in range(2 if quick else 4)]
    seconds = {name: float(np.median([run[name] for run in runs])) for name in runs[0]}
    seconds["All the questions (target at 5,000 x 10,000: at most 1)"] = (
        sum(seconds.values()) - seconds["The fit"]
    )
    rows = [
        [name, f"{duration:.3f}", f"{duration / seconds['The fit']:.3f}"]
        for name, duration in seconds.items()
    ]
    return (
        f"Wall time on `factor` at {n:,} x {p:,}: the median of {len(runs)} runs, after one to warm up.\n\n"
        + format_table(["Step", "Seconds", "In fits"], rows)
    )


def main(quick):
    """The test of heterogeneity, the accuracy of conditional effects, and the cost of all the diagnostics."""
    with create_process_pool() as pool:
        pending_results = submit_accuracy_tasks(pool, quick)
        sections = [report_size_and_power(pool, quick), report_accuracy(pending_results, quick)]
    return "\n".join([*sections, report_timings(quick)])


if __name__ == "__main__":
    run_standalone(main)
