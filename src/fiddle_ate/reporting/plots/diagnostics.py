"""Plots of overlap, balance, factors and calibration."""

from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from fiddle_ate.errors import InputError
from fiddle_ate.messages import display as messages
from fiddle_ate.reporting.labels import format_arm_name, format_model_name
from fiddle_ate.reporting.plots.selection import resolve_result, select_records
from fiddle_ate.reporting.plots.style import (
    BLUE,
    FIGURE_HEIGHT,
    FONT_SIZE,
    GRAY,
    LIGHT_GRAY,
    ORANGE,
    REFERENCE_LINE_STYLE,
    format_legend_label,
    format_percent_tick,
    get_series_style,
    label_axes,
    prepare_axes,
    set_category_labels,
)

MAX_BALANCE_COVARIATES = 20
IMBALANCE_REFERENCE = 0.1  # the conventional limit for a standardized difference
PROFILE_POINT_COUNT = 200
HISTOGRAM_HALF_HEIGHT = 0.45  # as a fraction of the distance between arms

# In inches.
OVERLAP_MARGIN = 1
OVERLAP_ROW_HEIGHT = 0.55
BALANCE_MARGIN = 1.2
BALANCE_ROW_HEIGHT = 0.19
FACTORS_HEIGHT = FIGURE_HEIGHT - 0.7


class CovariateImbalance(NamedTuple):
    """Each covariate's largest absolute standardized difference in any contrast, shape (n_covariates,)."""

    names: np.ndarray
    before: np.ndarray
    after: np.ndarray


def compute_overlap_height(result: Any) -> float:
    """Return the height of the overlap plot in inches."""
    return max(FIGURE_HEIGHT, OVERLAP_MARGIN + OVERLAP_ROW_HEIGHT * len(result.histograms))


def overlap(result: Any, ax: Axes | None = None) -> Axes:
    """Plot the propensity scores in an arm (upward) and outside it (downward), for each arm if many.

    Parameters
    ----------
    result
        A fit, or the result of `fit.overlap`.
    ax
        The axes to draw on; by default those of a new figure.
    """
    result = resolve_result(result, "overlap")
    ax = prepare_axes(ax, compute_overlap_height(result))
    if len(result.histograms) > 1:
        return _draw_multi_arm_overlap(result, ax)
    (histogram,) = result.histograms
    control_label, treated_label = (format_legend_label(format_arm_name(label)) for label in result.labels)
    control_shares, treated_shares = histogram.shares
    ax.stairs(treated_shares, histogram.edges, fill=True, color=BLUE, label=treated_label)
    ax.stairs(-control_shares, histogram.edges, fill=True, color=ORANGE, label=control_label)
    ax.yaxis.set_major_formatter(lambda share, position: format_percent_tick(abs(share), position))
    return label_axes(ax, f"Propensity for {format_arm_name(histogram.arm)}", "Share of the arm's rows")


def _draw_multi_arm_overlap(result: Any, ax: Axes) -> Axes:
    """Give each arm a separate x scale, labeled at its ends, so that a rare arm is legible too."""
    row_counts = {arm.arm: arm.rows for arm in result.arms}
    arm_sizes = np.array([row_counts[label] for label in result.labels])
    for index, histogram in enumerate(result.histograms):
        is_arm = np.array(result.labels) == histogram.arm
        arm_shares = histogram.shares[is_arm][0]
        other_shares = np.average(histogram.shares[~is_arm], axis=0, weights=arm_sizes[~is_arm])
        edges = np.linspace(0, 1, len(histogram.edges))
        scale = HISTOGRAM_HALF_HEIGHT / max(arm_shares.max(), other_shares.max())
        for heights, color, name in ((-arm_shares, BLUE, "In the arm"), (other_shares, ORANGE, "Other arms")):
            label = name if index == 0 else ""
            ax.stairs(index + scale * heights, edges, baseline=index, fill=True, color=color, label=label)
        for x, edge, alignment in ((-0.02, histogram.edges[0], "right"), (1.02, histogram.edges[-1], "left")):
            ax.text(x, index, f"{edge:.2g}", ha=alignment, va="center", fontsize=FONT_SIZE - 1, color=GRAY)
    ax.hlines(range(len(result.histograms)), 0, 1, color=GRAY, linewidth=0.4)
    set_category_labels(ax, [format_arm_name(histogram.arm) for histogram in result.histograms], max_lines=2)
    ax.set(xlim=(-0.22, 1.18), xticks=[])
    ax.spines["bottom"].set_visible(False)
    return label_axes(ax, "Propensity for the arm")


def compute_covariate_imbalance(table: Any) -> CovariateImbalance:
    """Reduce the balance `table` to one entry per covariate, before and after weighting."""
    names, covariate_indices = np.unique(table["covariate"], return_inverse=True)
    before = np.zeros(len(names))
    after = np.zeros(len(names))
    np.fmax.at(before, covariate_indices, np.abs(table["before"]))
    np.fmax.at(after, covariate_indices, np.abs(table["after"]))
    return CovariateImbalance(names=names, before=before, after=after)


def compute_balance_height(covariate_count: int, max_covariates: int = MAX_BALANCE_COVARIATES) -> float:
    """Return the height of the balance plot in inches."""
    return BALANCE_MARGIN + BALANCE_ROW_HEIGHT * min(covariate_count, max_covariates)


def balance(table: Any, ax: Axes | None = None, *, most: int = MAX_BALANCE_COVARIATES) -> Axes:
    """Plot the standardized differences that are largest before or after weighting.

    Parameters
    ----------
    table
        A fit, or the result of `fit.balance`.
    ax
        The axes to draw on; by default those of a new figure.
    most
        The maximum number of covariates.
    """
    names, before, after = compute_covariate_imbalance(resolve_result(table, "balance"))
    interleaved = np.column_stack([np.argsort(-after)[:most], np.argsort(-before)[:most]]).ravel()
    selected = np.array(list(dict.fromkeys(interleaved))[:most], int)
    selected = selected[np.argsort(-before[selected])]
    ax = prepare_axes(ax, compute_balance_height(len(names), most))
    y = np.arange(len(selected))
    ax.axvline(IMBALANCE_REFERENCE, **REFERENCE_LINE_STYLE)
    ax.hlines(y, after[selected], before[selected], color=LIGHT_GRAY, linewidth=2)
    marker_style: dict[str, Any] = {"markersize": 4.5, "clip_on": False}
    ax.plot(before[selected], y, "o", color=ORANGE, markerfacecolor="white", label="Before", **marker_style)
    ax.plot(after[selected], y, "o", color=BLUE, label="After weighting", **marker_style)
    ax.set_xlim(left=0)
    set_category_labels(ax, names[selected].tolist())
    title = f"The worst {len(selected)} of {len(names):,}" if len(selected) < len(names) else ""
    return label_axes(ax, "Absolute standardised difference", title=title)


def balance_profile(table: Any, ax: Axes | None = None) -> Axes:
    """Plot every standardized difference against its rank, which is legible for any number of covariates.

    Parameters
    ----------
    table
        A fit, or the result of `fit.balance`.
    ax
        The axes to draw on; by default those of a new figure.
    """
    names, before, after = compute_covariate_imbalance(resolve_result(table, "balance"))
    ax = prepare_axes(ax)
    ranks = np.unique(np.geomspace(1, len(names), PROFILE_POINT_COUNT).round().astype(int))
    ax.axhline(IMBALANCE_REFERENCE, **REFERENCE_LINE_STYLE)
    ax.plot(ranks, np.sort(before)[-ranks], color=ORANGE, linestyle="--", label="Before")
    ax.plot(ranks, np.sort(after)[-ranks], color=BLUE, label="After weighting")
    ax.set(xscale="log", xlim=(1, max(len(names), 10)), ylim=(0, None))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_minor_locator(NullLocator())
    return label_axes(ax, "Rank, largest first", "Absolute standardised difference", f"All {len(names):,}")


def factors(result: Any, ax: Axes | None = None) -> Axes:
    """Plot the fraction of the covariates' variance that each factor explains.

    Parameters
    ----------
    result
        A fit, or the result of `fit.selected`.
    ax
        The axes to draw on; by default those of a new figure.
    """
    shares = [factor.variance_share for factor in resolve_result(result, "selected").factors]
    if not shares:
        raise InputError(messages.no_factors_to_plot())
    ax = prepare_axes(ax, FACTORS_HEIGHT)
    ax.bar(np.arange(1, len(shares) + 1), shares, color=BLUE, width=0.7)
    ax.xaxis.set_major_locator(MaxNLocator(nbins=8, integer=True, min_n_ticks=1))
    ax.set_xlim(0.4, len(shares) + 0.6)
    ax.yaxis.set_major_formatter(format_percent_tick)
    return label_axes(ax, "Factor", "Share of variance")


def calibration(
    result: Any, ax: Axes | None = None, *, role: str | None = None, target: str | None = None
) -> Axes:
    """Plot the observed against the predicted values of one nuisance model, in bins of the prediction.

    Parameters
    ----------
    result
        A fit, or the result of `fit.model_fit`.
    ax
        The axes to draw on; by default those of a new figure.
    role, target
        The role and the target column of the model; by default the first.
    """
    bins = select_records(resolve_result(result, "model_fit").calibration, target=target, role=role)
    bins_by_arm = [list(arm_bins) for _, arm_bins in groupby(bins, attrgetter("arm"))]
    ax = prepare_axes(ax)
    for index, arm_bins in enumerate(bins_by_arm):
        predicted = np.array([record.predicted for record in arm_bins])
        observed = np.array([record.observed for record in arm_bins])
        half_width = 2 * np.array([record.std_error for record in arm_bins])
        style = get_series_style(index)
        label = format_legend_label(format_arm_name(arm_bins[0].arm)) if len(bins_by_arm) > 1 else ""
        ax.vlines(
            predicted,
            observed - half_width,
            observed + half_width,
            color=style["color"],
            linewidth=0.7,
            alpha=0.6,
        )
        ax.plot(predicted, observed, linestyle="", label=label, **style)
    center = float(np.mean([record.predicted for record in bins]))
    ax.axline((center, center), slope=1, zorder=1, **REFERENCE_LINE_STYLE)
    return label_axes(ax, "Predicted", "Observed", format_model_name(bins[0].target, bins[0].role))
