"""The block that shows a breakdown: a table with text bars, or in HTML with a waterfall chart."""

from html import escape

from rich.cells import cell_len

from suffice.rendering import colors
from suffice.rendering.blocks import LINE_WIDTH, Table, truncate_to_width
from suffice.rendering.breakdown import Breakdown, BreakdownRow

BAR_WIDTH = 8  # characters
PREFERRED_LABEL_WIDTH = 24
PREFERRED_CELL_WIDTH = 12
MIN_MEMBER_WIDTH = 6  # A family's name takes precedence, because arguments take it.
_GAP_WIDTH = 2  # before each column of a `Table`

_CHART_MARGIN = 2  # percent
_ROW_HEIGHT = 26  # pixels


class WaterfallTable:
    """A breakdown as a table, in which each row takes one line of at most `LINE_WIDTH`."""

    def __init__(self, breakdown: Breakdown) -> None:
        self._breakdown = breakdown
        self._rows = [*breakdown.rows, *filter(None, [breakdown.total])]
        self._has_roles = any(row.role for row in self._rows)

    def __str__(self) -> str:
        table = self._build_text_cells(BAR_WIDTH, "in proof")
        if _compute_overflow(_measure_columns(table)) > 0:
            table = self._build_text_cells(BAR_WIDTH // 2, "proof")
        widths = _fit_columns(table[0], _measure_columns(table))
        for cells, row in zip(table[1:], self._rows, strict=True):
            cells[0] = _format_label(row, widths[0])
        return str(
            Table([list(map(truncate_to_width, cells, widths, strict=True)) for cells in table])
        )

    def to_html(self) -> str:
        """Return a `<table>` element, with inline styles: a notebook has no style sheet."""
        breakdown = self._breakdown
        header = [_format_cell("th", "name", "feature")]
        header += [_format_cell("th", "value", text) for text in breakdown.value_headers]
        charts = [""] * len(self._rows)
        if breakdown.total:
            axis, *charts = self._draw_chart()
            header.append(_format_cell("th", "amount", "contribution"))
            header.append(_wrap_chart("th", axis))
            header.append(_format_cell("th", "side", "favours"))
        if self._has_roles:
            header.append(_format_cell("th", "role", "in proof"))
        body = "".join(map(self._format_html_row, self._rows, charts, strict=True))
        return (
            '<div class="scroll"><table class="waterfall" style="border-collapse: collapse">'
            f"<thead><tr>{''.join(header)}</tr></thead><tbody>{body}</tbody></table></div>"
        )

    def _build_text_cells(self, bar_width: int, role_header: str) -> list[list[str]]:
        """Return the header and the rows, untruncated."""
        breakdown = self._breakdown
        header = ["feature", *breakdown.value_headers]
        header += ["contribution", "favours"] if breakdown.total else []
        header += [role_header] if self._has_roles else []
        greatest = max((abs(row.value) for row in breakdown.rows), default=0) or 1
        text_width = max(len(row.text) for row in self._rows)
        table = [header]
        for row in self._rows:
            cells = [_format_label(row, LINE_WIDTH), *self._get_value_cells(row)]
            if breakdown.total:
                length = 0 if row is breakdown.total else abs(row.value) / greatest * bar_width
                cells += [f"{row.text:>{text_width}} {'#' * round(length)}".rstrip(), row.side]
            table.append([*cells, row.role] if self._has_roles else cells)
        return table

    def _get_value_cells(self, row: BreakdownRow) -> list[str]:
        """Return a row's values, with an empty cell for each one that it lacks."""
        return [*row.cells, *[""] * (len(self._breakdown.value_headers) - len(row.cells))]

    def _format_html_row(self, row: BreakdownRow, chart: str) -> str:
        """Return a `<tr>` element."""
        member = (
            f' <small style="opacity: 0.7">({escape(row.member)})</small>' if row.member else ""
        )
        cells = [_format_cell("td", "name", row.label, member)]
        cells += [_format_cell("td", "value", text) for text in self._get_value_cells(row)]
        if chart:
            cells.append(_format_cell("td", "amount", row.text))
            cells.append(_wrap_chart("td", chart))
            cells.append(_format_cell("td", "side", row.side))
        if self._has_roles:
            cells.append(_format_cell("td", "role", row.role))
        kind = "feature" if row.is_feature else "total" if row is self._breakdown.total else "rest"
        return f'<tr class="{kind}">{"".join(cells)}</tr>'

    def _draw_chart(self) -> list[str]:
        """Return the SVG content of the axis, and then of each row's bar."""
        breakdown = self._breakdown
        spans = breakdown.list_spans()
        lowest, highest = min(map(min, spans)), max(map(max, spans))

        def convert_to_percent(score: float) -> float:
            fraction = (score - lowest) / (highest - lowest) if highest > lowest else 0.5
            return _CHART_MARGIN + fraction * (100 - 2 * _CHART_MARGIN)

        start, end = convert_to_percent(breakdown.start), convert_to_percent(breakdown.end)
        guides = "".join(
            f'<line x1="{x:.2f}%" x2="{x:.2f}%" y1="0" y2="100%" stroke="{colors.NEUTRAL}" '
            'stroke-dasharray="2 2"/>'
            for x in (start, end)
        )
        charts = [self._draw_axis(start, end)]
        for row, span in zip(self._rows, spans, strict=True):
            left, right = sorted(map(convert_to_percent, span))
            color = get_color(breakdown, row)
            bar = (
                f'<rect x="{left:.2f}%" width="{max(right - left, 0.3):.2f}%" y="5" '
                f'height="{_ROW_HEIGHT - 10}" rx="2" fill="{color}"/>'
            )
            charts.append(guides + bar if row.value else guides)
        return charts

    def _draw_axis(self, start: float, end: float) -> str:
        """Return the labels of the two guides, on two lines so that they cannot overlap."""
        breakdown = self._breakdown
        names = breakdown.start_name, breakdown.end_name
        labels = zip((start, end), (23, 10), names, breakdown.format_endpoints(), strict=True)
        return "<title>Waterfall chart of the contributions</title>" + "".join(
            f'<text x="{x:.2f}%" y="{y}" text-anchor="{"start" if x < 50 else "end"}" '
            f'font-size="12" fill="currentColor">{escape(f"{name}: {score}")}</text>'
            for x, y, name, score in labels
        )


def get_color(breakdown: Breakdown, row: BreakdownRow) -> str:
    """Return the color of a row's bar."""
    if row is breakdown.total:
        return colors.NEUTRAL
    return colors.TOWARDS if row.is_towards else colors.AGAINST


def _format_label(row: BreakdownRow, width: int) -> str:
    """Return a row's name, with any member in parentheses, within `width` columns."""
    if not row.member:
        return truncate_to_width(row.label, width)
    available = width - len(" ()")
    if available < 2 * MIN_MEMBER_WIDTH:
        return truncate_to_width(f"{row.label} ({row.member})", width)
    label = truncate_to_width(
        row.label, max(available - cell_len(row.member), available - MIN_MEMBER_WIDTH)
    )
    return f"{label} ({truncate_to_width(row.member, available - cell_len(label))})"


def _measure_columns(table: list[list[str]]) -> list[int]:
    """Return the width of each column."""
    return [max(map(cell_len, column)) for column in zip(*table, strict=True)]


def _compute_overflow(widths: list[int]) -> int:
    """Return the number of characters by which a table exceeds `LINE_WIDTH`."""
    return sum(widths) + _GAP_WIDTH * len(widths) - LINE_WIDTH


def _fit_columns(header: list[str], widths: list[int]) -> list[int]:
    """Narrow the widest columns until all fit, but truncate no header and no contribution."""
    widths = list(widths)
    preferred = [PREFERRED_LABEL_WIDTH] + [PREFERRED_CELL_WIDTH] * (len(widths) - 1)
    for _ in range(_compute_overflow(widths)):
        indices = [
            index
            for index, title in enumerate(header)
            if title != "contribution" and widths[index] > len(title)
        ]
        widths[max(indices, key=lambda index: widths[index] - preferred[index])] -= 1
    return widths


def _format_cell(tag: str, css_class: str, text: str, suffix_html: str = "") -> str:
    """Return a `<th>` or `<td>` element."""
    alignment = "right" if css_class in ("value", "amount") else "left"
    attributes = f'class="{css_class}" style="padding: 0 0.5em; text-align: {alignment}"'
    return f"<{tag} {attributes}>{escape(text)}{suffix_html}</{tag}>"


def _wrap_chart(tag: str, content: str) -> str:
    """Return a cell with one row of the chart."""
    style = "display: block; width: 100%; min-width: 10em; max-width: none"
    svg = f'<svg height="{_ROW_HEIGHT}" style="{style}; height: {_ROW_HEIGHT}px">{content}</svg>'
    return f'<{tag} class="chart" style="padding: 0 0.4em">{svg}</{tag}>'
