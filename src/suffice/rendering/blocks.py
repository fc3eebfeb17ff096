"""The blocks that a rendered result consists of.

`str(block)` is plain text, and `block.to_html()` is HTML in which the user's text is escaped.
"""

import textwrap
from base64 import b64encode
from collections.abc import Collection, Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Protocol

from rich.cells import cell_len, set_cell_size

if TYPE_CHECKING:
    from suffice.rendering.plots.figures import Plottable

LINE_WIDTH = 88
MAX_UNWRAPPED_CELL_WIDTH = 50  # in a table's last column, however wide the other columns are

_COLUMN_GAP = "  "
_PADDING = "\0"  # The user's text has no control characters.


class Block(Protocol):
    """A part of a rendered result."""

    def to_html(self) -> str:
        """Return an HTML fragment."""


class Paragraph:
    """Sentences, joined by spaces and wrapped to `LINE_WIDTH`, after any `label`."""

    def __init__(self, *sentences: str, label: str = "") -> None:
        self._text = " ".join(sentences)
        self._label = label

    def __str__(self) -> str:
        return _wrap_text(f"{self._label} {self._text}" if self._label else self._text)

    def to_html(self) -> str:
        """Return a `<p>` element, with the label in bold."""
        label = f"<strong>{escape(self._label)}</strong> " if self._label else ""
        return f"<p>{label}{escape(self._text)}</p>"


class Heading:
    """The title of a part of a section."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return _wrap_text(self._text)

    def to_html(self) -> str:
        """Return an `<h3>` element."""
        return f"<h3>{escape(self._text)}</h3>"


class Table:
    """Columns, of which only the last one wraps.

    Parameters
    ----------
    rows
        The header, and then the body.
    right_aligned
        The indices of the columns to align on the right, such as those of numbers.
    """

    def __init__(self, rows: Sequence[Sequence[str]], right_aligned: Collection[int] = ()) -> None:
        self._header, *self._rows = rows
        self._right_aligned = right_aligned

    @property
    def row_count(self) -> int:
        """The number of rows in the body."""
        return len(self._rows)

    def __str__(self) -> str:
        columns = zip(self._header, *self._rows, strict=True)
        widths = [max(map(cell_len, column)) for column in columns]
        last_column_start = sum(widths[:-1]) + len(_COLUMN_GAP) * len(widths)
        widths[-1] = min(widths[-1], max(LINE_WIDTH - last_column_start, MAX_UNWRAPPED_CELL_WIDTH))
        line_break = "\n" + " " * last_column_start

        def format_row(row: Sequence[str]) -> str:
            cells = []
            for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
                padding = " " * (width - cell_len(cell))
                cells.append(padding + cell if index in self._right_aligned else cell + padding)
            if len(row[-1]) > widths[-1]:
                cells[-1] = line_break.join(_wrap_lines(row[-1], widths[-1]))
            return _COLUMN_GAP.join(["", *cells]).rstrip()

        underline = ["-" * width for width in widths]
        return "\n".join(map(format_row, [self._header, underline, *self._rows]))

    def to_html(self) -> str:
        """Return a `<table>` element, in a container that scrolls horizontally."""
        header = self._format_html_row("th", self._header)
        body = "".join(self._format_html_row("td", row) for row in self._rows)
        table = f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"
        return f'<div class="scroll">{table}</div>'

    def _format_html_row(self, cell_tag: str, row: Sequence[str]) -> str:
        """Return a `<tr>` element. Its styles are inline, because a notebook has no style sheet."""
        cells = []
        for index, cell in enumerate(row):
            alignment = "right" if index in self._right_aligned else "left"
            cells.append(f'<{cell_tag} style="text-align: {alignment}">{escape(cell)}</{cell_tag}>')
        return f"<tr>{''.join(cells)}</tr>"


class ItemList:
    """A heading, followed by indented items."""

    def __init__(self, heading: str, items: Sequence[str]) -> None:
        self._heading = heading
        self._items = items

    def __str__(self) -> str:
        items = [_wrap_text(item, indent="  ") for item in self._items]
        return "\n".join([_wrap_text(self._heading), *items])

    def to_html(self) -> str:
        """Return a `<p>` and a `<ul>` element."""
        items = "".join(f"<li>{escape(item)}</li>" for item in self._items)
        return f"<p>{escape(self._heading)}</p><ul>{items}</ul>"


class PlotImage:
    """A `Plot`, or the default plot of a result. It has no plain-text form."""

    def __init__(self, result: Plottable) -> None:
        self._result = result

    def to_html(self) -> str:
        """Return an `<img>` element, which unlike inline SVG is isolated from the page."""
        from suffice.rendering.plots import figures  # Matplotlib is slow to import.

        plot = figures.create_plot(self._result)
        source = "data:image/svg+xml;base64," + b64encode(figures.render_svg(plot)).decode()
        return f'<img alt="{escape(plot.alt_text)}" src="{source}">'


class Foldable:
    """Blocks that HTML collapses under a caption. Plain text shows them all."""

    def __init__(self, caption: str, blocks: Iterable[Block]) -> None:
        self._caption = caption
        self._blocks = list(blocks)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._blocks))

    def to_html(self) -> str:
        """Return a closed `<details>` element."""
        content = "".join(block.to_html() for block in self._blocks)
        return f"<details><summary>{escape(self._caption)}</summary>{content}</details>"


def truncate_to_width(text: str, width: int) -> str:
    """Shorten `text` to `width` terminal columns, with an ellipsis before its last third."""
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], width // 3).rstrip()[::-1]
    return f"{set_cell_size(text, width - cell_len(tail) - 1).rstrip()}…{tail}"


def _wrap_text(text: str, indent: str = "") -> str:
    """Wrap `text` to `LINE_WIDTH`."""
    return "\n".join(_wrap_lines(text, LINE_WIDTH, indent))


def _wrap_lines(text: str, width: int, indent: str = "") -> list[str]:
    """Split `text` into lines, of which all but the first are indented twice."""
    if not text.isascii():  # `textwrap` counts characters, of which some take two columns.
        text = "".join(char + _PADDING if cell_len(char) > 1 else char for char in text)
    lines = textwrap.wrap(
        text, width, initial_indent=indent, subsequent_indent=2 * indent, break_on_hyphens=False
    )
    return [line.replace(_PADDING, "") for line in lines]
