"""Plots of contributions: the waterfall of Shapley values, and bars for shares and reasons."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from suffice.rendering.breakdown import Breakdown, build_attribution_breakdown
from suffice.rendering.formatting import (
    escape_control_characters,
    format_count,
    format_feature,
    format_percent,
    truncate_text,
)
from suffice.rendering.plots.base import (
    LITERAL_TEXT,
    MAX_LABEL_LENGTH,
    MAX_ROWS,
    NEUTRAL_COLOR,
    TOWARDS_COLOR,
    Plot,
)
from suffice.rendering.text.attribution import MAX_TABLE_ROWS, sort_by_share
from suffice.rendering.text.phrases import get_phrases
from suffice.rendering.waterfall_table import get_color
from suffice.results.attribution import Attribution, Reasons

MAX_VALUE_LENGTH = 16


def create_attribution_plot(attribution: Attribution) -> Plot:
    """Return the waterfall of Shapley values, or the bars of a formal attribution."""
    if attribution.method == "formal":
        return SharePlot(attribution)
    return WaterfallPlot(build_attribution_breakdown(attribution, MAX_TABLE_ROWS))


class WaterfallPlot(Plot):
    """Contributions as consecutive bars, which lead from one score to another."""

    alt_text = "Waterfall chart of the contributions"

    def __init__(self, breakdown: Breakdown) -> None:
        assert breakdown.total is not None
        self._breakdown = breakdown
        self._rows = [*breakdown.rows, breakdown.total]
        super().__init__([])
        for row in self._rows:
            label = truncate_text(row.label, MAX_LABEL_LENGTH)
            if row.cells and row.is_feature and not row.member:
                values = [truncate_text(cell, MAX_VALUE_LENGTH) for cell in row.cells]
                label += f" = {' vs '.join(values)}"
            self._row_labels.append(label)

    def _draw_data(self, ax: Axes) -> None:
        breakdown, rows = self._breakdown, self._rows
        starts = [start for start, _ in breakdown.list_spans()]
        colors = [get_color(breakdown, row) for row in rows]
        bars = ax.barh(range(len(rows)), [row.value for row in rows], left=starts, color=colors)
        ax.bar_label(bars, [row.text for row in rows], padding=3, fontsize="small")
        names = breakdown.start_name, breakdown.end_name
        scores = breakdown.start, breakdown.end
        labels = zip(names, scores, breakdown.format_endpoints(), (":", "--"), strict=True)
        for name, score, text, style in labels:
            label = f"{name}: {text}"
            ax.axvline(score, color=NEUTRAL_COLOR, linestyle=style, zorder=0, label=label)
        ax.use_sticky_edges = False
        ax.margins(x=0.18)
        ax.set_xlabel(f"Shapley values of the {breakdown.units}", **LITERAL_TEXT)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


class SharePlot(Plot):
    """The share of minimal proofs that contain each of the most frequent features."""

    alt_text = "The share of minimal proofs that contain each feature"

    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution
        self._features = sort_by_share(attribution)[:MAX_ROWS]
        super().__init__(list(map(format_feature, self._features)))

    def _draw_data(self, ax: Axes) -> None:
        attribution = self._attribution
        shares = [attribution.values[name] for name in self._features]
        _draw_bars(ax, shares, list(map(format_percent, shares)))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        proofs = format_count(attribution.proof_count or 0, "minimal proof")
        ax.set_xlabel(f"Share of the {proofs}{'' if attribution.exact else ' found'}")


class ReasonsPlot(Plot):
    """The contribution of each reason."""

    alt_text = "The contribution of each reason"

    def __init__(self, reasons: Reasons) -> None:
        self._reasons = reasons
        super().__init__(list(map(format_feature, reasons.features)))

    def _draw_data(self, ax: Axes) -> None:
        reasons = self._reasons
        _draw_bars(ax, reasons.contributions, [f"{value:.3g}" for value in reasons.contributions])
        noun, units = get_phrases(reasons.claim).outcome_noun, reasons.units
        label = f"Contribution towards the {noun}, in the {escape_control_characters(units)}"
        ax.set_xlabel(label, **LITERAL_TEXT)


def _draw_bars(ax: Axes, values: Sequence[float], labels: Sequence[str]) -> None:
    """Draw a labeled bar for each positive value."""
    bars = ax.barh(range(len(values)), values, color=TOWARDS_COLOR)
    ax.bar_label(bars, labels, padding=3)
    ax.set_xlim(0, 1.15 * max(values, default=1))
