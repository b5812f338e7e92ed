"""The figures of the benchmark page. Each function saves one and returns the Markdown that shows it."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

from benchmarks.comparison import LEARNERS, compute_rmse
from benchmarks.page import get_output_directory
from fiddle_ate.reporting.plots.style import GRAY, SERIES_COLORS, SERIES_MARKERS, TEXT_COLOR

PEER_MARKERS = "osD^vP<>X"
LONG_LEGEND_THRESHOLD = 5  # more methods need a taller figure


def _create_axes(height):
    ax = Figure(figsize=(7.5, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _save_figure(ax, name, description, quick):
    ax.figure.legend(loc="outside right center", frameon=False, fontsize=9)
    path = get_output_directory(quick) / "images" / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(path, dpi=110)
    return f"![{description}](images/{path.name})\n"


def _get_line_style(method, method_index):
    name = method.strip("*")
    if method in LEARNERS:
        learner_index = list(LEARNERS).index(method)
        return {
            "label": name,
            "color": SERIES_COLORS[learner_index],
            "marker": SERIES_MARKERS[learner_index],
            "linewidth": 2,
            "zorder": 3,
        }
    if method.startswith("Oracle"):
        return {
            "label": name,
            "color": TEXT_COLOR,
            "linestyle": "--" if "AIPW" in method else ":",
            "linewidth": 1,
        }
    marker = PEER_MARKERS[method_index % len(PEER_MARKERS)]
    return {"label": name, "color": GRAY, "marker": marker, "markerfacecolor": "white", "linewidth": 0.7}


def plot_rmse(results, dimension, methods, quick):
    """Plot the RMSE on logarithmic axes; `results` is keyed by the value of `dimension`, n or p."""
    ax = _create_axes(4.5 if len(methods) > LONG_LEGEND_THRESHOLD else 3.2)
    for method_index, method in enumerate(methods):
        points = [
            (x, *compute_rmse(metrics_by_method[method]["error"]))
            for x, metrics_by_method in results.items()
            if method in metrics_by_method
        ]
        x, rmse, std_error = np.array(points).reshape(-1, 3).T
        (line,) = ax.plot(x, rmse, markersize=5, **_get_line_style(method, method_index))
        if method in LEARNERS:
            ax.vlines(x, rmse - std_error, rmse + std_error, color=line.get_color(), linewidth=1)
    ax.set(xscale="log", yscale="log", xlabel={"n": "Rows, n", "p": "Columns, p"}[dimension], ylabel="RMSE")
    ticks = [x for x in results if dimension == "n" or np.log10(x).is_integer()]
    ax.set_xticks(ticks, [f"{x:,}" for x in ticks], fontsize=9)
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(lambda y, _: f"{y:g}" if f"{y:e}"[0] in "25" else "")
    return _save_figure(ax, f"error-against-{dimension}", f"RMSE of each method against {dimension}", quick)


def plot_normal_quantiles(z_scores_by_method, quick):
    ax = _create_axes(3.5)
    ax.axline((0, 0), slope=1, color=TEXT_COLOR, linewidth=0.8, linestyle="--", label="Standard normal")
    for method, z in z_scores_by_method.items():
        expected = norm.ppf((np.arange(len(z)) + 0.5) / len(z))
        ax.plot(expected, np.sort(z), markersize=3, **_get_line_style(method, 0) | {"linewidth": 0})
    ax.set(xlabel="Normal quantile", ylabel="Error / standard error")
    return _save_figure(ax, "standardised-errors", "Standardised errors against normal quantiles", quick)
