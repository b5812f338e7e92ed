"""FAST-NN as a regression method, on the designs of Fan and Gu (2024) and on FRED-MD."""

from functools import cache, partial

import numpy as np
import polars as pl
from sklearn.decomposition import PCA
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from threadpoolctl import threadpool_limits

import fiddle_ate as fa
from benchmarks.common import MissingDataError, format_table, get_data_path, measure_cpu_time, run_standalone
from benchmarks.comparison import format_pivot_table
from benchmarks.peers import build_network_learners
from benchmarks.trials import Trial, format_mean, get_budget_multiplier, run_trials

TRAIN_ROW_COUNT = 1000
TEST_ROW_COUNT = 2000
TRAIN_MONTH_COUNT = 200
ACTIVE_COLUMN_COUNT = 5

# Keys of the cached draws.
FALSE_POSITIVES_KEY = "false"
R2_KEY = "all"
PRE_PANDEMIC_R2_KEY = "calm"

FAST_NN_METHOD = "**FAST-NN**"
PUBLISHED_R2 = {"UEMP15T26": 0.876, "TB3SMFFM": 0.892, "TB6SMFFM": 0.928}


def _build_folds(seed):
    return KFold(3, shuffle=True, random_state=seed)


def _build_lasso(seed):
    return LassoCV(alphas=30, cv=_build_folds(seed), tol=1e-3, max_iter=5000)


def _build_component_regression(seed):
    steps = make_pipeline(StandardScaler(), PCA(random_state=seed), LinearRegression())
    return GridSearchCV(steps, {"pca__n_components": [4, 10, 25]}, cv=_build_folds(seed))


def _build_factor_lasso(seed):
    """Leave the components unscaled, so that the lasso barely shrinks them."""
    return make_pipeline(
        StandardScaler(), make_union(PCA(10, random_state=seed), FunctionTransformer()), _build_lasso(seed)
    )


PACKAGE_METHODS = {
    FAST_NN_METHOD: lambda seed: fa.FASTRegressor(random_state=seed),
    "**FAR-NN** (factors only)": lambda seed: fa.FASTRegressor(columns="none", random_state=seed),
    "**Sparse only**": lambda seed: fa.FASTRegressor(n_factors=0, random_state=seed),
}
PEERS = {
    "Lasso": lambda seed: make_pipeline(StandardScaler(), _build_lasso(seed)),
    "Lasso with factors": _build_factor_lasso,
    "Principal-component regression": _build_component_regression,
    "Plain network": lambda seed: make_pipeline(
        StandardScaler(),
        build_network_learners(seed).regressor.set_params(
            regressor__batch_size=32, regressor__n_iter_no_change=10
        ),
    ),
}
METHODS = PACKAGE_METHODS | PEERS


def compute_linear_response(z):
    return (-1.0) ** np.arange(1, 10) @ z


def compute_nonlinear_response(z):
    z1, z2, z3, z4, z5, z6, z7, z8, z9 = z
    return (
        z1 * z2**2 - z3 + np.log(8 + z4 + 4 * z5 + np.exp(z6 * z7 - 5 * z5)) + np.tan(z8 + 0.1) + np.sin(z9)
    )


RESPONSE_FUNCTIONS = {"linear": compute_linear_response, "nonlinear": compute_nonlinear_response}


def _fit_model(method, x, y, seed):
    if method in PACKAGE_METHODS:
        _compile_kernels()
    with threadpool_limits(1):
        return measure_cpu_time(lambda: METHODS[method](seed).fit(x, y))


@cache
def _compile_kernels():
    study = fa.datasets.factor_study(300, 200)
    fa.FASTRegressor().fit(study.x, study.outcome)


def _measure_simulation(compute_response, p, method, seed):
    rng = np.random.default_rng(seed)
    factors = rng.uniform(-1, 1, (TRAIN_ROW_COUNT + TEST_ROW_COUNT, 4))
    idiosyncratic = rng.uniform(-1, 1, (TRAIN_ROW_COUNT + TEST_ROW_COUNT, p))
    x = factors @ rng.uniform(-(3**0.5), 3**0.5, (4, p)) + idiosyncratic
    mean = compute_response(np.c_[factors, idiosyncratic[:, :ACTIVE_COLUMN_COUNT]].T)
    model, seconds = _fit_model(
        method, x[:TRAIN_ROW_COUNT], mean[:TRAIN_ROW_COUNT] + rng.normal(0, 0.3, TRAIN_ROW_COUNT), seed
    )
    metrics = {
        "error": np.mean((model.predict(x[TRAIN_ROW_COUNT:]) - mean[TRAIN_ROW_COUNT:]) ** 2),
        "seconds": seconds,
    }
    if method == FAST_NN_METHOD:
        is_selected = np.isin(range(p), model.selected_)
    elif method.startswith("Lasso"):
        is_selected = model[-1].coef_[-p:] != 0
    else:
        return metrics
    return metrics | {
        "selected": is_selected[:ACTIVE_COLUMN_COUNT],
        FALSE_POSITIVES_KEY: is_selected[ACTIVE_COLUMN_COUNT:].sum(),
    }


@cache
def load_macro_series():
    """Apply the recommended transformation to each series, and keep the complete months."""
    levels = pl.read_csv(get_data_path("fred_md.csv"), infer_schema_length=None)
    transforms = {
        "none": lambda series: series,
        "1st-diff": lambda series: series.diff(),
        "log": lambda series: series.log(),
        "log-diff": lambda series: series.log().diff(),
        "log-2nd-diff": lambda series: series.log().diff().diff(),
        "pct-ch-diff": lambda series: series.pct_change().diff(),
    }
    recommendations = pl.read_csv(get_data_path("fred_md_transforms.csv")).iter_rows()
    columns = [transforms[transform](pl.col(name)) for name, transform in recommendations]
    return levels.select("month", *columns).drop_nulls().drop_nans()


def _measure_forecast(series, method, seed):
    x = load_macro_series().drop("month", series).to_numpy()
    y = load_macro_series()[series].to_numpy()
    rows = np.random.default_rng(seed).permutation(TRAIN_MONTH_COUNT)[: TRAIN_MONTH_COUNT * 7 // 10]
    model, seconds = _fit_model(method, x[rows], y[rows], seed)
    squared_errors = np.array([model.predict(x) - y, y[rows].mean() - y])[:, TRAIN_MONTH_COUNT:] ** 2
    is_pre_pandemic = (load_macro_series()["month"] < "2020").to_numpy()[TRAIN_MONTH_COUNT:]
    return {
        R2_KEY: 1 - np.divide(*squared_errors.sum(1)),
        PRE_PANDEMIC_R2_KEY: 1 - np.divide(*squared_errors[:, is_pre_pandemic].sum(1)),
        "seconds": seconds,
    }


def _build_design_trials(design, measure_draw, draw_count):
    """Give every method the same draws, since draws vary more than the best methods do."""
    return [
        Trial(
            part="regression",
            design=design,
            method=method,
            is_peer=method in PEERS,
            measure_draw=partial(measure_draw, method),
            max_draws=max(2, round(draw_count * get_budget_multiplier())),
            budget_seconds=np.inf,
        )
        for method in METHODS
    ]


def _build_simulation_trials(quick):
    return [
        trial
        for name, function in RESPONSE_FUNCTIONS.items()
        for p, draw_count in ([(100, 2)] if quick else [(100, 15), (1000, 6), (4000, 3)])
        for trial in _build_design_trials(
            f"{name}, p = {p:,}", partial(_measure_simulation, function, p), draw_count
        )
    ]


def _build_forecast_trials(quick):
    load_macro_series()  # raises MissingDataError before any trial runs
    return [
        trial
        for name in PUBLISHED_R2
        for trial in _build_design_trials(name, partial(_measure_forecast, name), 2 if quick else 15)
    ]


def build_trials(quick):
    yield from _build_simulation_trials(quick)
    yield from _build_forecast_trials(quick)


def _build_cell_formatter(metric, decimals=3):
    return lambda metrics: f"{format_mean(metrics[metric], decimals)} ({len(metrics[metric])})"


def _format_better_peers(results, metric, *, higher_is_better):
    sign = -1 if higher_is_better else 1
    entries = []
    for design, metrics_by_method in results.items():
        mean_losses = {method: sign * metrics[metric].mean() for method, metrics in metrics_by_method.items()}
        best_peer = min(PEERS, key=mean_losses.get)
        if mean_losses[best_peer] < mean_losses[FAST_NN_METHOD]:
            entries.append(f"{design} ({best_peer.lower()})")
    return f"**Where FAST-NN loses to a peer:** {'; '.join(entries) or 'nowhere in this table'}.\n"


def _report_forecasts(quick):
    try:
        results = run_trials(_build_forecast_trials(quick))
    except MissingDataError as error:
        return [f"Not run: {error}.\n"]
    months = load_macro_series()["month"]
    return [
        f"One series of FRED-MD (McCracken and Ng 2016) from the other {load_macro_series().width - 2}. A "
        f"draw trains "
        f"on a random 70% of the first {TRAIN_MONTH_COUNT} complete months ({months[0]} to "
        f"{months[TRAIN_MONTH_COUNT - 1]}) and "
        f"is tested on the later ones. R² against the training mean, to {months[-1]}:\n",
        format_pivot_table(results, _build_cell_formatter(R2_KEY), METHODS),
        _format_better_peers(results, R2_KEY, higher_is_better=True),
        "The months of the pandemic lie far outside the training range. R² to the end of 2019:\n",
        format_pivot_table(results, _build_cell_formatter(PRE_PANDEMIC_R2_KEY), METHODS),
        _format_better_peers(results, PRE_PANDEMIC_R2_KEY, higher_is_better=True),
        "A comment in the authors' code gives FAST-NN "
        f"{', '.join(f'{value} ({name})' for name, value in PUBLISHED_R2.items())}, on an earlier vintage.\n",
    ]


def main(quick):
    """FAST-NN against the lasso, principal-component regression and the plain network."""
    results = run_trials(_build_simulation_trials(quick))
    selection_rows = [
        [
            design,
            method,
            *(f"{frequency:.0%}" for frequency in metrics_by_method[method]["selected"].mean(0)),
            _build_cell_formatter(FALSE_POSITIVES_KEY, decimals=1)(metrics_by_method[method]),
        ]
        for design, metrics_by_method in results.items()
        for method in (FAST_NN_METHOD, "Lasso with factors")
    ]
    return "\n".join(
        [
            f"The designs of Fan and Gu (2024): n = {TRAIN_ROW_COUNT:,}, four factors, five columns that "
            f"matter, and "
            "noise of 0.3. Bold methods are `FASTRegressor`; the peers are scikit-learn's, tuned by "
            f"cross-validation or early stopping. Mean squared error on {TEST_ROW_COUNT:,} new rows without "
            "noise, ± one Monte Carlo standard error, with the number of draws in brackets:\n",
            format_pivot_table(results, _build_cell_formatter("error"), METHODS),
            _format_better_peers(results, "error", higher_is_better=False),
            "### Selection\n\nHow often each true column is selected, and how many others are. In the "
            "nonlinear design columns 2 and 3 act only through one weak product. At p = 100 other columns "
            "do help, by sharpening the factors.\n",
            format_table(
                ["Design", "Method", *(f"Column {j}" for j in range(1, 6)), "Other columns"], selection_rows
            ),
            "### FRED-MD\n",
            *_report_forecasts(quick),
        ]
    )


if __name__ == "__main__":
    run_standalone(main)
