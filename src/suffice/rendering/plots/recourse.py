"""The plot of the plans of a recourse."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from suffice.rendering.formatting import format_feature, truncate_text
from suffice.rendering.plots.base import NEUTRAL_COLOR, TOWARDS_COLOR, Plot, get_user_text_style
from suffice.rendering.text.advice import format_move
from suffice.rendering.text.recourse import describe_status, format_cost
from suffice.results.recourse import Plan, Recourse
from suffice.space.domains import Choices, Range, is_number
from suffice.space.space import FeatureName

MAX_TEXT_LENGTH = 64

_LEGEND = "Dot: the current value. Bar: those that work. Line: the whole range"
_BAR_STYLE: dict[str, Any] = {
    "linewidth": 6,
    "solid_capstyle": "butt",
    "marker": "|",
    "markersize": 9,
    "markeredgewidth": 2,
}


class RecoursePlot(Plot):
    """For each change of each plan, the current value and the range in which the plan works."""

    alt_text = "The current value of each feature that a plan changes, and the values that work"

    def __init__(self, recourse: Recourse, max_rows: int | None) -> None:
        self._recourse = recourse
        # A plan's first row is its heading, which has no feature.
        rows = [(plan, name) for plan in recourse.plans for name in (None, *plan.values)]
        self._rows = rows[:max_rows]
        self._omitted_count = sum(name is not None for _, name in rows[len(self._rows) :])
        super().__init__(["" if name is None else format_feature(name) for _, name in self._rows])

    @property
    def figure_size(self) -> tuple[float, float]:
        width, _ = super().figure_size
        return width, 1.0 + 0.42 * len(self._rows)

    def _draw_data(self, ax: Axes) -> None:
        ax.set_xlim(-0.02, 1.02)
        ax.set_xticks([])
        ax.tick_params(axis="y", length=0)
        ax.spines[["left", "bottom"]].set_visible(False)
        if not self._rows:
            ax.set_axis_off()
            _draw_text(ax, 0, textwrap.fill(describe_status(self._recourse), MAX_TEXT_LENGTH))
            return
        plan_number = 0
        for index, (plan, name) in enumerate(self._rows):
            if name is None:
                plan_number += 1
                heading = f"Plan {plan_number}: cost {format_cost(plan.cost)}"
                _draw_text(ax, index + 0.1, heading, weight="bold")
            else:
                self._draw_change(ax, index, plan, name)
        axis_label = _LEGEND if ax.lines else ""
        if self._omitted_count:
            axis_label += f"\n({self._omitted_count:,} more changes are not shown)"
        ax.set_xlabel(axis_label)

    def _draw_change(self, ax: Axes, index: int, plan: Plan, name: FeatureName) -> None:
        """Draw one change as text, with a bar below it if the feature is numeric."""
        old_value, domain = plan.original[name], plan.ranges[name]
        text = " → ".join(format_move(plan, name))
        text = truncate_text(text, MAX_TEXT_LENGTH)
        profile = self._recourse.profiles[self._recourse.claim.space.index_by_name[name]]
        if profile.width is None:
            _draw_text(ax, index, text)
            return
        _draw_text(ax, index - 0.16, text)
        numbers, limits = _list_numbers(domain), _list_numbers(profile.domain)
        current = [old_value] if is_number(old_value) else []
        finite = list(filter(math.isfinite, [*numbers, *limits, *current, plan.values[name]]))
        extent = min(finite), max(finite)
        positions = np.interp(numbers, extent, (0, 1))
        y = index + 0.2
        ax.plot([0, 1], [y, y], color=NEUTRAL_COLOR, linewidth=1)
        style = "none" if isinstance(domain, list) else "solid"
        ax.plot(positions, [y] * len(positions), color=TOWARDS_COLOR, linestyle=style, **_BAR_STYLE)
        ax.plot(np.interp(current, extent, (0, 1)), [y] * len(current), "o", color="black")


def _list_numbers(domain: Any) -> list[float]:
    """Return the bounds of a `Range`, or the numbers of a list or of `Choices`."""
    if isinstance(domain, Range):
        return [domain.low, domain.high]
    return list(filter(is_number, domain.values if isinstance(domain, Choices) else domain))


def _draw_text(ax: Axes, y: float, text: str, **style: Any) -> None:
    """Draw text that starts at the left end of the axis."""
    ax.text(0, y, text, verticalalignment="center", **style, **get_user_text_style())
