"""The plot of the selection rates of a protected column's groups."""

from matplotlib.axes import Axes

from suffice.rendering.formatting import format_feature
from suffice.rendering.plots.base import AGAINST_COLOR, NEUTRAL_COLOR, TOWARDS_COLOR, Plot
from suffice.rendering.text.audit.selection import format_group
from suffice.results.findings import FOUR_FIFTHS, ColumnFindings, GroupSelection


class SelectionRatePlot(Plot):
    """A bar for each group's rate, with its confidence interval and the four-fifths line."""

    def __init__(self, findings: ColumnFindings) -> None:
        self._findings = findings
        self.alt_text = f"The selection rate of each group of {format_feature(findings.column)}"
        super().__init__(list(map(format_group, findings.groups)))

    @property
    def figure_size(self) -> tuple[float, float]:
        width, _ = super().figure_size
        return width, 0.85 + 0.26 * len(self._findings.groups)

    def _draw_data(self, ax: Axes) -> None:
        groups = self._findings.groups
        positions = range(len(groups))
        rates = [group.rate for group in groups]
        ax.barh(positions, rates, height=0.66, color=list(map(_choose_color, groups)))
        lows, highs = zip(*(group.rate_interval for group in groups), strict=True)
        ax.hlines(positions, lows, highs, color="0.15", linewidth=1.2)
        if reference := self._findings.reference_group:
            limit = FOUR_FIFTHS * reference.rate
            ax.axvline(limit, color="0.3", linestyle="--", linewidth=1)
            ax.annotate(
                "four fifths of the reference",
                (limit, 1),
                (0, 3),
                xycoords=ax.get_xaxis_transform(),
                textcoords="offset points",
                horizontalalignment="center",
                color="0.3",
                fontsize="small",
            )
        ax.set_xlim(0, 1.04 * max(highs))
        ax.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
        ax.set_xlabel("Selection rate, with its 95% interval")


def _choose_color(group: GroupSelection) -> str:
    """Return the color of a bar: neutral for a small group, and a warning below four fifths."""
    if group.is_small or group.ratio is None:
        return NEUTRAL_COLOR
    return AGAINST_COLOR if group.ratio < FOUR_FIFTHS else TOWARDS_COLOR
