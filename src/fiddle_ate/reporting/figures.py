"""Render a figure for the report or for a file."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from fiddle_ate.reporting.plots.style import FIGURE_HEIGHT, FIGURE_WIDTH

TALL_FIGURE_HEIGHT = FIGURE_HEIGHT + 0.3  # inches
SHORT_FIGURE_HEIGHT = FIGURE_HEIGHT - 0.7
_PADDING = 0.4  # as a fraction of the font size
_DOTS_PER_INCH = 300
# Text is not converted to paths, and the bytes of a figure depend only on its content.
_MATPLOTLIB_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "fiddle", "pdf.fonttype": 42}
_UNDATED_METADATA: dict[str, Any] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}


@dataclass(frozen=True)
class FigureSpec:
    """A figure's file name, the function that draws it on the keyword `ax`, and its height in inches."""

    name: str
    draw: Callable[..., Any]
    height: float = TALL_FIGURE_HEIGHT

    def render_bytes(self, file_format: str) -> bytes:
        """Return the figure as "svg", "pdf" or "png", independent of the user's Matplotlib settings."""
        buffer = io.BytesIO()
        with matplotlib.style.context(["default", _MATPLOTLIB_SETTINGS]), warnings.catch_warnings():
            if file_format == "svg":
                # The viewer renders the text, and has more fonts than Matplotlib.
                warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(FIGURE_WIDTH, self.height))
            self.draw(ax=figure.add_subplot())
            # An engine that is attached to the figure would draw it twice.
            TightLayoutEngine(pad=_PADDING).execute(figure)
            metadata = _UNDATED_METADATA.get(file_format)
            figure.savefig(buffer, format=file_format, dpi=_DOTS_PER_INCH, metadata=metadata)
        return buffer.getvalue()
