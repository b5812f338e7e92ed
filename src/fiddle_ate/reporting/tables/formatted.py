"""A table of formatted cells, and its rendering as text, HTML, Markdown, LaTeX and CSV."""

import csv
import html
import io
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
lazy from importlib.resources import files

lazy import jinja2
lazy import markupsafe
lazy import numpy as np
lazy from rich.cells import cell_len

from fiddle_ate.reporting.escaping import escape_latex, escape_markdown, escape_spreadsheet
from fiddle_ate.reporting.number_format import IntervalText, Number
from fiddle_ate.runtime.terminal import escape_for_terminal

TERMINAL_WIDTH = 80
COLUMN_SEPARATOR = "  "
LONG_CELL_LENGTH = 30  # an HTML column with a longer cell gets a minimum width on narrow screens


@dataclass(frozen=True)
class FormattedTable:
    """A title, a header, rows and notes. Every string but a `Number` is escaped when it is rendered."""

    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()

    def to_text(self) -> str:
        """Render the table for a terminal."""
        # `rich.table` is not used: importing it would delay every printed result.
        rows = [[escape_for_terminal(cell) for cell in row] for row in (self.header, *self.rows)]
        numeric_mask = self._find_numeric_columns()
        if self.rows and not numeric_mask[-1]:
            rows = _wrap_last_column(rows)
        widths = _measure_columns(rows)
        rows.insert(1, ["-" * width for width in widths])
        lines = [
            COLUMN_SEPARATOR.join(map(_pad_cell, row, widths, numeric_mask, strict=True)).rstrip()
            for row in rows
        ]
        title = [wrap_paragraph(self.title)] if self.title else []
        return "\n".join([*title, *(lines if self.rows else ["None."]), *map(wrap_paragraph, self.notes)])

    def to_html(self) -> str:
        """Render the table as an HTML fragment."""
        long_mask = self._match_columns(lambda cell: len(cell) > LONG_CELL_LENGTH)
        css_classes = [
            "number" if is_numeric else "long" if is_long else ""
            for is_numeric, is_long in zip(self._find_numeric_columns(), long_mask, strict=True)
        ]
        return _load_html_template().render(table=self, css_classes=css_classes)

    def to_markdown(self) -> str:
        """Render the table and its notes as Markdown."""
        rows = [[_format_markdown_cell(cell) for cell in row] for row in (self.header, *self.rows)]
        rows.insert(1, ["---:" if is_numeric else ":---" for is_numeric in self._find_numeric_columns()])
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join([table, *map(escape_markdown, self.notes)]) + "\n"

    def to_latex(self) -> str:
        """Render a `tabular` that needs no package, preceded by the title and the notes as comments."""
        header, *body = [
            " & ".join(map(_format_latex_cell, row)) + r" \\" for row in (self.header, *self.rows)
        ]
        alignment = "".join("r" if is_numeric else "l" for is_numeric in self._find_numeric_columns())
        comments = [f"% {escape_latex(line)}" for line in (self.title, *self.notes) if line]
        rule = r"\hline"
        begin = rf"\begin{{tabular}}{{{alignment}}}"
        return "\n".join([*comments, begin, rule, header, rule, *body, rule, r"\end{tabular}"]) + "\n"

    def to_csv(self) -> str:
        """Render the table as CSV, with one column for each limit of an interval."""
        interval_mask = self._match_columns(lambda cell: isinstance(cell, IntervalText))
        header = [
            heading + suffix
            for heading, is_interval in zip(self.header, interval_mask, strict=True)
            for suffix in ((", low", ", high") if is_interval else ("",))
        ]
        return format_csv([header, *(_split_intervals(row, interval_mask) for row in self.rows)])

    def append_notes(self, *notes: str) -> FormattedTable:
        """Return a copy with the nonempty `notes` appended."""
        return replace(self, notes=(*self.notes, *filter(None, notes)))

    def _find_numeric_columns(self) -> list[bool]:
        return self._match_columns(lambda cell: isinstance(cell, Number))

    def _match_columns(self, predicate: Callable[[str], bool]) -> list[bool]:
        """Return, for each column, whether any of its cells satisfies `predicate`."""
        return [any(predicate(row[index]) for row in self.rows) for index in range(len(self.header))]


def build_formatted_table(
    title: str, columns: Mapping[str, Sequence[str] | None], *notes: str
) -> FormattedTable:
    """Build a formatted table from its columns.

    Parameters
    ----------
    title
        The title, or "" for none.
    columns
        Cells by heading, all of one length. A column that is None is omitted.
    *notes
        Paragraphs below the table. Empty ones are omitted.
    """
    included_columns = {heading: cells for heading, cells in columns.items() if cells is not None}
    return FormattedTable(
        title, tuple(included_columns), tuple(zip(*included_columns.values(), strict=True))
    ).append_notes(*notes)


def wrap_paragraph(text: str, prefix: str = "") -> str:
    """Escape and wrap text for a terminal.

    Parameters
    ----------
    text
        One paragraph.
    prefix
        Starts the first line. The other lines are indented by its length.
    """
    return textwrap.fill(
        escape_for_terminal(text),
        TERMINAL_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )


def replace_minus_signs(number: str) -> str:
    """Replace the hyphens of a formatted number with minus signs."""
    return number.replace("-", "\N{MINUS SIGN}")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Render `rows` as CSV in which no text is a spreadsheet formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_format_csv_cell, row) for row in rows)
    return buffer.getvalue()


def _split_intervals(row: Sequence[str], interval_mask: Sequence[bool]) -> Iterator[str]:
    for cell, is_interval in zip(row, interval_mask, strict=True):
        if isinstance(cell, IntervalText):
            yield from cell.limits
        else:
            yield from (cell, cell) if is_interval else (cell,)


def _measure_text(text: str) -> int:
    """Return the terminal width of `text`. Printable ASCII avoids the import of rich."""
    return len(text) if text.isascii() and text.isprintable() else cell_len(text)


def _measure_columns(rows: list[list[str]]) -> list[int]:
    return [max(map(_measure_text, column)) for column in zip(*rows, strict=True)]


def _wrap_last_column(rows: list[list[str]]) -> list[list[str]]:
    """Wrap a final text column onto continuation rows, so that it fits the terminal."""
    used_width = sum(width + len(COLUMN_SEPARATOR) for width in _measure_columns(rows)[:-1])
    max_width = max(TERMINAL_WIDTH - used_width, TERMINAL_WIDTH // 2)
    wrapped_rows = rows[:1]
    for *labels, text in rows[1:]:
        lines = textwrap.wrap(text, max_width, break_long_words=False, break_on_hyphens=False) or [""]
        wrapped_rows.append([*labels, lines[0]])
        wrapped_rows += [[""] * len(labels) + [line] for line in lines[1:]]
    return wrapped_rows


def _pad_cell(text: str, width: int, align_right: bool) -> str:
    padding = " " * (width - _measure_text(text))
    return padding + text if align_right else text + padding


@cache
def _load_html_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_format_html_value, trim_blocks=True
    )
    return environment.from_string(files(__package__).joinpath("table.html").read_text("utf-8"))


def _format_html_value(value: str) -> str:
    """Escape an interpolated value, control characters included. The output of a macro is already HTML."""
    if isinstance(value, markupsafe.Markup):
        return value
    return markupsafe.Markup(
        html.escape(replace_minus_signs(value) if isinstance(value, Number) else escape_for_terminal(value))
    )


def _format_csv_cell(cell: object) -> object:
    if isinstance(cell, Number):
        return cell.replace(",", "")
    if isinstance(cell, tuple | np.ndarray):
        return escape_spreadsheet("; ".join(map(str, cell)))
    if isinstance(cell, str):
        return escape_spreadsheet(cell)
    return "" if cell != cell else cell  # NaN and NaT differ from themselves


def _format_markdown_cell(cell: str) -> str:
    return cell if isinstance(cell, Number) else escape_markdown(cell)


def _format_latex_cell(cell: str) -> str:
    return escape_latex(replace_minus_signs(cell) if isinstance(cell, Number) else cell)
