"""The style of every figure. It is set on the axes, so the user's Matplotlib settings do not change."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy
lazy from matplotlib import pyplot

from fiddle_ate.reporting.escaping import escape_mathtext
from fiddle_ate.reporting.tables.formatted import replace_minus_signs
from fiddle_ate.runtime.terminal import escape_for_terminal

# The palette of Okabe and Ito, which is distinguishable under any common color vision deficiency.
BLUE = "#0072B2"
ORANGE = "#E69F00"
RED = "#D55E00"
SERIES_COLORS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#56B4E9", RED, "#000000")
SERIES_MARKERS = "osD^vP"
TEXT_COLOR = "#22272E"
GRAY = "#6B7480"
LIGHT_GRAY = "#E4E7EB"
REFERENCE_LINE_STYLE: Mapping[str, Any] = frozendict(color=GRAY, linewidth=0.8, linestyle=(0, (3, 2)))

# In inches: one column of a journal, and legible on a phone.
FIGURE_WIDTH = 4.4
FIGURE_HEIGHT = 3.1

# In points.
FONT_SIZE = 9
LEGEND_OFFSET = 34  # below axes whose x label has one line
LABEL_LINE_HEIGHT = 11

# In characters.
X_LABEL_WIDTH = 40
Y_LABEL_WIDTH = 30
CATEGORY_LABEL_WIDTH = 22
LEGEND_WIDTH = 52
LEGEND_LABEL_WIDTH = 21
LEGEND_HANDLE_WIDTH = 5

MAX_LEGEND_COLUMNS = 4


def prepare_axes(ax: Axes | None, height: float = FIGURE_HEIGHT) -> Axes:
    """Apply the style to `ax`, or to the axes of a new figure of `height` inches."""
    if ax is None:
        ax = pyplot.figure(figsize=(FIGURE_WIDTH, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set(color=GRAY, linewidth=0.6)
    ax.tick_params(color=GRAY, labelcolor=TEXT_COLOR, labelsize=FONT_SIZE - 0.5, width=0.6, length=3)
    ax.set_axisbelow(True)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(nbins=4, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(format_number_tick)
    return ax


def label_axes(ax: Axes, x_label: str = "", y_label: str = "", title: str = "") -> Axes:
    """Label the axes, and put any legend below them, where it covers no data."""
    ax.set_xlabel(wrap_label(x_label, X_LABEL_WIDTH, max_lines=2), fontsize=FONT_SIZE, color=TEXT_COLOR)
    ax.set_ylabel(wrap_label(y_label, Y_LABEL_WIDTH, max_lines=2), fontsize=FONT_SIZE, color=TEXT_COLOR)
    ax.set_title(
        wrap_label(title, X_LABEL_WIDTH, max_lines=2), fontsize=FONT_SIZE, color=TEXT_COLOR, loc="left", y=1
    )
    _, labels = ax.get_legend_handles_labels()
    if labels:
        offset = LEGEND_OFFSET + LABEL_LINE_HEIGHT * ax.get_xlabel().count("\n")
        entry_width = max(map(len, labels)) + LEGEND_HANDLE_WIDTH
        ax.legend(
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=offset_copy(ax.transAxes, ax.get_figure(root=True), y=-offset, units="points"),
            ncols=min(MAX_LEGEND_COLUMNS, max(1, LEGEND_WIDTH // entry_width)),
            frameon=False,
            fontsize=FONT_SIZE - 0.5,
            labelcolor=TEXT_COLOR,
            borderaxespad=0,
            borderpad=0,
            columnspacing=1.2,
            handletextpad=0.5,
        )
    return ax


def format_number_tick(value: float, position: float = 0) -> str:
    return replace_minus_signs(f"{value + 0.0:,.7g}")


def format_percent_tick(fraction: float, position: float) -> str:
    return f"{100 * fraction:.4g}%"


def wrap_label(text: str, width: int, max_lines: int = 1) -> str:
    """Escape and wrap `text`. If it is too long, elide its middle, since names often differ at the end."""
    text = escape_for_terminal(text)
    for max_length in range(width * max_lines, 2, -1):
        elided = f"{text[: max_length // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - max_length // 2 :]}"
        lines = textwrap.wrap(text if len(text) <= max_length else elided, width)
        if len(lines) <= max_lines:
            break
    return "\n".join(map(escape_mathtext, lines))


def format_legend_label(text: str) -> str:
    """Fit `text` to the legend. Pad a leading underscore, since Matplotlib would omit the entry."""
    return " " * text.startswith("_") + wrap_label(text, LEGEND_LABEL_WIDTH)


def set_category_labels(ax: Axes, labels: Sequence[str], max_lines: int = 1) -> None:
    """Make the y axis categorical, with the first of `labels` at the top."""
    ax.set_yticks(
        range(len(labels)), [wrap_label(label, CATEGORY_LABEL_WIDTH, max_lines) for label in labels]
    )
    ax.set_ylim(len(labels) - 0.4, -0.7)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)


def get_series_style(index: int, marker_size: float = 4) -> dict[str, Any]:
    """Return a color and a marker, so that series also differ in grayscale."""
    return {
        "color": SERIES_COLORS[index % len(SERIES_COLORS)],
        "marker": SERIES_MARKERS[index % len(SERIES_MARKERS)],
        "markersize": marker_size,
    }
