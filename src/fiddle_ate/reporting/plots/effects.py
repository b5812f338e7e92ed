"""Plots of effects, their sensitivity to unmeasured confounding and their heterogeneity."""

from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from fiddle_ate.analyses.records import Effect
from fiddle_ate.reporting.labels import (
    capitalize_first,
    format_arm_name,
    format_estimand_name,
    format_interval_name,
    format_outcome_name,
    get_measure_name,
    get_null_value,
)
from fiddle_ate.reporting.number_format import format_estimate, format_interval, format_level
from fiddle_ate.reporting.plots.selection import resolve_result, select_records
from fiddle_ate.reporting.plots.style import (
    BLUE,
    FIGURE_HEIGHT,
    FONT_SIZE,
    GRAY,
    ORANGE,
    RED,
    REFERENCE_LINE_STYLE,
    TEXT_COLOR,
    X_LABEL_WIDTH,
    format_legend_label,
    format_number_tick,
    format_percent_tick,
    get_series_style,
    label_axes,
    prepare_axes,
    set_category_labels,
    wrap_label,
)
from fiddle_ate.reporting.tables.formatted import replace_minus_signs

# In inches.
FOREST_MARGIN = 1.25
FOREST_ROW_HEIGHT = 0.4
SENSITIVITY_HEIGHT = FIGURE_HEIGHT + 0.5

# As fractions of an axis.
AXIS_PADDING = 0.1
ANNOTATION_EDGE_MARGIN = 0.33  # an estimate this close to an edge has its annotation aligned to that edge
CONTOUR_LABEL_MARGIN = 0.07
MIN_CONTOUR_LABEL_SPACING = 0.1

# In units of the distance between categories.
ANNOTATION_OFFSET = 0.17
DODGE_WIDTH = 0.6
PREDICTION_OFFSET = 0.12

MAX_LOG_RATIO = 20
LINEAR_TICKS_MAX_RATIO = 3  # of the axis limits; a wider axis has ticks at powers of 2
BINARY_TICKS_MAX_RATIO = 50  # and a still wider one at powers of 10
NULL_CONTOUR_TOLERANCE = 1e-9  # relative to the range of the bound
MAX_PLOTTED_BENCHMARKS = 6
LABEL_BACKGROUND = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}  # hides lines behind a label


def compute_forest_height(effect_count: int) -> float:
    """Return the height of the forest plot in inches."""
    return FOREST_MARGIN + FOREST_ROW_HEIGHT * effect_count


def forest(effects: Any, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
    """Plot each effect on one outcome, with its confidence interval.

    Parameters
    ----------
    effects
        A fit, or the result of `fit.effects`.
    ax
        The axes to draw on; by default those of a new figure.
    outcome
        The outcome to plot; by default the first.
    """
    records = select_records(resolve_result(effects, "effects"), outcome=outcome)
    first = records[0]
    ax = prepare_axes(ax, compute_forest_height(len(records)))
    values = np.array([[effect.conf_low, effect.estimate, effect.conf_high] for effect in records])
    is_ratio = first.scale != "difference"
    if is_ratio:
        ax.set_xscale("log")
    is_plottable = np.isfinite(values) & ((values > 0) | (not is_ratio))
    limits = _compute_axis_limits(np.append(values[is_plottable], get_null_value(first)), is_ratio)
    low, estimate, high = np.clip(values, *limits).T
    is_low_open, _, is_high_open = ~is_plottable.T
    y = np.arange(len(records))
    ax.axvline(get_null_value(first), **REFERENCE_LINE_STYLE)
    ax.hlines(y, low, high, color=BLUE, linewidth=1.8)
    ax.plot(estimate, y, "s", color=BLUE, markersize=6)
    for endpoint, marker, is_open in ((low, "<", is_low_open), (high, ">", is_high_open)):
        ax.plot(endpoint[is_open], y[is_open], marker, color=BLUE, markersize=5, clip_on=False)
    ax.set_xlim(*limits)
    if is_ratio:
        _set_ratio_ticks(ax, *limits)
    has_common_reference = len({effect.reference for effect in records}) == 1
    labels = [_format_effect_label(effect, has_common_reference) for effect in records]
    set_category_labels(ax, labels, max_lines=2)
    _annotate_estimates(ax, records)
    title = f"{capitalize_first(format_estimand_name(first.estimand))} on {format_outcome_name(first)}"
    if first.by:
        title += f", by {first.by}"
    label_axes(
        ax, f"{capitalize_first(get_measure_name(first))} ({format_interval_name(first)})", title=title
    )
    if has_common_reference:
        reference_label = wrap_label(f"against {format_arm_name(first.reference)}", X_LABEL_WIDTH)
        ax.xaxis.label.set_text(f"{ax.get_xlabel()}\n{reference_label}")
    return ax


def _format_effect_label(effect: Effect, has_common_reference: bool) -> str:
    name = format_arm_name(effect.arm) if has_common_reference else effect.contrast
    return name if effect.by is None else f"{effect.group}: {name}"


def _annotate_estimates(ax: Axes, records: list[Effect]) -> None:
    """Print each estimate above its marker, aligned so that the text stays inside the axes."""
    data_to_axes = ax.transData + ax.transAxes.inverted()
    for index, effect in enumerate(records):
        interval = format_interval(effect.conf_low, effect.conf_high, effect.std_error)
        marker_x, _ = data_to_axes.transform((effect.estimate, index))
        if marker_x < ANNOTATION_EDGE_MARGIN:
            alignment = "left"
        elif marker_x > 1 - ANNOTATION_EDGE_MARGIN:
            alignment = "right"
        else:
            alignment = "center"
        ax.text(
            {"left": 0, "center": 0.5, "right": 1}[alignment],
            index - ANNOTATION_OFFSET,
            replace_minus_signs(f"{format_estimate(effect.estimate, effect.std_error)} ({interval})"),
            transform=ax.get_yaxis_transform(),
            ha=alignment,
            va="bottom",
            fontsize=FONT_SIZE - 1.5,
            color=GRAY,
            bbox=LABEL_BACKGROUND,
            in_layout=False,
        )


def _compute_axis_limits(values: np.ndarray, is_ratio: bool) -> tuple[float, float]:
    scaled = np.log(values).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO) if is_ratio else values
    padding = AXIS_PADDING * (np.ptp(scaled) or 1)
    limits = np.array([scaled.min() - padding, scaled.max() + padding])
    return tuple(np.exp(limits) if is_ratio else limits)


def _set_ratio_ticks(ax: Axes, low: float, high: float) -> None:
    """Put ticks at round numbers on a logarithmic axis."""
    if high / low < LINEAR_TICKS_MAX_RATIO:
        ticks = np.asarray(MaxNLocator(nbins=5, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        base = 2.0 if high / low < BINARY_TICKS_MAX_RATIO else 10.0
        exponents = MaxNLocator(nbins=4, integer=True).tick_values(*np.log([low, high]) / np.log(base))
        ticks = base ** np.asarray(exponents)
    ax.set_xticks(ticks[(ticks >= low) & (ticks <= high)])
    ax.xaxis.set_major_formatter(format_number_tick)
    ax.xaxis.set_minor_locator(NullLocator())


def sensitivity(
    result: Any, ax: Axes | None = None, *, outcome: str | None = None, contrast: str | None = None
) -> Axes:
    """Plot contours of the bound nearer to the null value, over the strengths of an unmeasured confounder.

    Parameters
    ----------
    result
        A fit, or the result of `fit.sensitivity`.
    ax
        The axes to draw on; by default those of a new figure.
    outcome, contrast
        The effect to plot; by default the first.
    """
    result = resolve_result(result, "sensitivity")
    grid = select_records(result.contours, outcome=outcome, contrast=contrast)[0]
    ax = prepare_axes(ax, SENSITIVITY_HEIGHT)
    strengths = grid.strengths
    _draw_contours(ax, strengths, grid.bound, result.null)
    for values, name, linestyle in (
        (grid.bound, "Bound", "-"),
        (grid.limit, f"{format_level(result.level)} limit", "--"),
    ):
        if values.min() < result.null < values.max():
            ax.contour(
                strengths, strengths, values, [result.null], colors=RED, linewidths=1.6, linestyles=linestyle
            )
            ax.plot([], [], linestyle, color=RED, linewidth=1.6, label=f"{name} reaches {result.null:g}")
    benchmarks = [
        benchmark
        for benchmark in result.benchmarks
        if (benchmark.outcome, benchmark.contrast) == (grid.outcome, grid.contrast)
    ]
    for index, benchmark in enumerate(benchmarks[:MAX_PLOTTED_BENCHMARKS]):
        coordinates = np.minimum([benchmark.cf_d, benchmark.cf_y], strengths[-1])
        is_clipped = max(benchmark.cf_d, benchmark.cf_y) > strengths[-1]
        label = format_legend_label(f"{benchmark.name} (beyond)" if is_clipped else benchmark.name)
        style = get_series_style(index, marker_size=6)
        ax.plot(*coordinates, linestyle="", clip_on=False, label=label, zorder=4, **style)
    ax.set(xlim=strengths[[0, -1]], ylim=strengths[[0, -1]])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(format_percent_tick)
    title = f"{capitalize_first(grid.side)} bound: {grid.outcome}, {grid.contrast}"
    return label_axes(ax, "Confounder's share of the weights", "Its share of the outcome", title)


def _draw_contours(ax: Axes, strengths: np.ndarray, bound: np.ndarray, null_value: float) -> None:
    """Draw contours at round values, labeled on the diagonal so that the labels never overlap."""
    diagonal = bound.diagonal()
    order = np.argsort(diagonal)
    levels = np.asarray(MaxNLocator(nbins=6).tick_values(diagonal.min(), diagonal.max()))
    positions = np.interp(levels, diagonal[order], strengths[order]) / strengths[-1]
    indices: list[int] = []
    for index, position in enumerate(positions):
        is_inside = CONTOUR_LABEL_MARGIN < position < 1 - CONTOUR_LABEL_MARGIN
        if is_inside and np.all(np.abs(position - positions[indices]) > MIN_CONTOUR_LABEL_SPACING):
            indices.append(index)
    tolerance = NULL_CONTOUR_TOLERANCE * np.ptp(diagonal)
    indices = [index for index in indices if abs(levels[index] - null_value) > tolerance]
    if indices:
        ax.contour(strengths, strengths, bound, levels[indices], colors=GRAY, linewidths=0.6, linestyles="-")
    for value, coordinate in zip(levels[indices], positions[indices] * strengths[-1], strict=True):
        ax.text(
            coordinate,
            coordinate,
            format_number_tick(value),
            ha="center",
            va="center",
            fontsize=FONT_SIZE - 1,
            color=TEXT_COLOR,
            bbox=LABEL_BACKGROUND,
        )


def quantiles(result: Any, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
    """Plot the effect in each quantile group of the predicted effect.

    Parameters
    ----------
    result
        A fit, or the result of `fit.heterogeneity`.
    ax
        The axes to draw on; by default those of a new figure.
    outcome
        The outcome to plot; by default the first.
    """
    records = select_records(resolve_result(result, "heterogeneity").groups, outcome=outcome)
    contrasts = [list(groups) for _, groups in groupby(records, attrgetter("contrast"))]
    get_values = attrgetter("group", "estimate", "conf_low", "conf_high")
    ax = prepare_axes(ax)
    for index, groups in enumerate(contrasts):
        x, estimate, low, high = np.array([get_values(group) for group in groups]).T
        x += DODGE_WIDTH * (index - (len(contrasts) - 1) / 2) / len(contrasts)
        style = get_series_style(index)
        ax.vlines(x, low, high, color=style["color"], linewidth=1.3)
        ax.plot(x, estimate, linestyle="", label=format_legend_label(groups[0].contrast), **style)
    if len(contrasts) == 1:
        predicted = [record.predicted for record in records]
        ax.plot(x + PREDICTION_OFFSET, predicted, "x", color=ORANGE, markersize=5, label="Predicted")
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(nbins=10, integer=True))
    ax.set_xlim(0.5, max(record.group for record in records) + 0.5)
    return label_axes(ax, "Group of predicted effect, lowest first", "Effect", records[0].outcome)


def ranking(result: Any, ax: Axes | None = None, *, outcome: str | None = None) -> Axes:
    """Plot the effect among the rows with the highest predicted effect, minus the average effect.

    Parameters
    ----------
    result
        A fit, or the result of `fit.heterogeneity`.
    ax
        The axes to draw on; by default those of a new figure.
    outcome
        The outcome to plot; by default the first.
    """
    records = select_records(resolve_result(result, "heterogeneity").curves, outcome=outcome)
    ax = prepare_axes(ax)
    for index, record in enumerate(records):
        style = get_series_style(index)
        label = format_legend_label(record.contrast)
        ax.plot(record.share, record.estimate, linewidth=1.3, markevery=0.25, label=label, **style)
        if len(records) == 1:
            ax.fill_between(
                record.share, record.conf_low, record.conf_high, color=style["color"], alpha=0.15, linewidth=0
            )
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(format_percent_tick)
    return label_axes(
        ax, "Share of rows, highest prediction first", "Effect minus the average", records[0].outcome
    )


def curve(
    curves: Any, ax: Axes | None = None, *, outcome: str | None = None, contrast: str | None = None
) -> Axes:
    """Plot an effect curve with its pointwise intervals and its simultaneous band.

    Parameters
    ----------
    curves
        The result of `fit.effect_curve`.
    ax
        The axes to draw on; by default those of a new figure.
    outcome, contrast
        The effect to plot; by default the first.
    """
    record = select_records(curves, outcome=outcome, contrast=contrast)[0]
    ax = prepare_axes(ax)
    for low, high, alpha, label in (
        (record.band_low, record.band_high, 0.12, "Simultaneous"),
        (record.conf_low, record.conf_high, 0.25, f"{format_level(record.level)} pointwise"),
    ):
        ax.fill_between(record.x, low, high, alpha=alpha, label=label, color=BLUE, linewidth=0)
    ax.plot(record.x, record.estimate, color=BLUE, linewidth=1.5)
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.set_xlim(record.x[0], record.x[-1])
    return label_axes(ax, record.covariate, "Effect", f"{record.outcome}, {record.contrast}")
