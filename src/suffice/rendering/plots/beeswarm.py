"""The beeswarm plot of an audit: the Shapley values of its items, with a row for each feature."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from suffice.rendering.formatting import (
    escape_control_characters,
    format_feature,
    format_percent,
    format_value,
)
from suffice.rendering.plots.base import LITERAL_TEXT, NEUTRAL_COLOR, Plot, get_user_text_style
from suffice.rendering.text.audit.importance import (
    format_importance,
    name_share_column,
    rank_features,
)
from suffice.results.audit import Audit
from suffice.space.domains import FeatureValue, is_number
from suffice.space.space import FeatureName

MAX_FEATURES = 15  # and the protected inputs
MAX_POINTS = 1000  # in one row
MAX_CATEGORY_LENGTH = 18
BIN_COUNT = 100  # across the plot; the points of one bin are stacked
MAX_OFFSET = 0.38  # of a point from the center of its row
MAX_SPACING = 0.12  # between stacked points
COLUMN_WIDTH = 62  # of a column of numbers, in points

_LOW_COLOR, _HIGH_COLOR = "#1e88e5", "#f5054f"
_COLOR_MAP = LinearSegmentedColormap.from_list("value", [_LOW_COLOR, _HIGH_COLOR]).with_extremes(
    bad=NEUTRAL_COLOR
)

type Floats = NDArray[np.float64]


class BeeswarmPlot(Plot):
    """A point for each item and feature, beside the importance and the share of explanations."""

    alt_text = "The Shapley values of each feature, with its importance"

    def __init__(self, audit: Audit) -> None:
        assert audit.plan.attribution is not None
        self._audit = audit
        self._attribution = audit.plan.attribution
        items = audit.attributions
        self._items = items[:: math.ceil(len(items) / MAX_POINTS)]
        self._features = [
            name
            for index, name in enumerate(rank_features(audit))
            if index < MAX_FEATURES or audit.plan.list_protected([name])
        ]
        super().__init__(list(map(self._format_row_label, self._features)))

    @property
    def figure_size(self) -> tuple[float, float]:
        width, _ = super().figure_size
        return width + 1.5, 1.2 + 0.34 * len(self._features)

    def _format_row_label(self, name: FeatureName) -> str:
        """Format a feature, and mark it if it is protected or has a protected member."""
        suffix = " (protected)" if self._audit.plan.list_protected([name]) else ""
        return format_feature(name) + suffix

    def _draw_data(self, ax: Axes) -> None:
        indices = [self._attribution.names.index(name) for name in self._features]
        values = np.array([item.values for item in self._items])[:, indices].T
        lowest, highest = values.min(initial=0), values.max(initial=0)
        span = (highest - lowest) or 1.0
        left, right = lowest - 0.03 * span, highest + 0.03 * span
        has_neutral_points = False
        for row, (name, row_values) in enumerate(zip(self._features, values, strict=True)):
            columns = self._read_member_columns(name)
            quantiles = _compute_mean_quantiles(columns)
            has_neutral_points |= bool(np.isnan(quantiles).any())
            # Items are in order of rank, so drawing them in that order would hide one color.
            order = np.random.default_rng(0).permutation(len(row_values))
            ax.scatter(
                row_values[order],
                row + _compute_offsets(row_values[order], span / BIN_COUNT),
                s=9 if len(row_values) > 200 else 18,
                color=_COLOR_MAP(quantiles[order]),
                linewidths=0,
                rasterized=True,
                zorder=2,
            )
            is_categorical = len(columns) == 1 and np.isnan(quantiles).all()
            if is_categorical and _label_categories(ax, row, columns[0], row_values):
                left = min(left, row_values.min() - 0.28 * span)
                right = max(right, row_values.max() + 0.28 * span)
        ax.set_xlim(left, right)
        ax.axvline(0, color="0.6", linewidth=0.8, zorder=1)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        units = escape_control_characters(self._attribution.units)
        ax.set_xlabel(f"Shapley values of the {units}", **LITERAL_TEXT)
        self._draw_number_columns(ax)
        _draw_legend(ax, has_neutral_points=has_neutral_points)

    def _read_member_columns(self, name: FeatureName) -> list[list[FeatureValue]]:
        """Return the items' values of a feature, or of each member of a family."""
        members = dict(self._audit.plan.families).get(name, (name,))
        indices = [self._audit.space.index_by_name[member] for member in members]
        return [[item.row[index] for item in self._items] for index in indices]

    def _draw_number_columns(self, ax: Axes) -> None:
        """Write each feature's importance and share of the explanations beside its row."""
        audit = self._audit
        columns = {"importance": format_importance(audit)}
        if audit.explained_entries:
            heading = name_share_column(audit).replace(" of ", " of\n").replace("short ", "")
            frequency = audit.frequency
            columns[heading] = {name: format_percent(frequency[name]) for name in self._features}
        for number, (heading, cells) in enumerate(columns.items(), 1):
            style: dict[str, Any] = {
                "xytext": (COLUMN_WIDTH * number, 0),
                "textcoords": "offset points",
                "horizontalalignment": "right",
            }
            ax.annotate(
                heading, (1, 1), xycoords="axes fraction", va="bottom", size="small", **style
            )
            for row, name in enumerate(self._features):
                ax.annotate(
                    cells[name], (1, row), xycoords=ax.get_yaxis_transform(), va="center", **style
                )


def _compute_offsets(values: Floats, bin_width: float) -> Floats:
    """Return vertical offsets that stack the points of each bin around the center of the row."""
    bins = np.round(values / bin_width)
    order = np.argsort(bins, kind="stable")
    depths = np.empty(len(values))
    depths[order] = np.arange(len(values)) - np.searchsorted(bins[order], bins[order])
    layers = np.ceil(depths / 2) * np.where(depths % 2, 1, -1)
    offsets: Floats = layers * min(MAX_SPACING, MAX_OFFSET / max(1, layers.max()))
    return offsets


def _compute_mean_quantiles(columns: list[list[FeatureValue]]) -> Floats:
    """Return each item's mean quantile over the numeric `columns`, or NaN if it has no number."""
    totals, counts = np.zeros((2, len(columns[0])))
    for column in columns:
        if all(value is None or is_number(value) for value in column):
            numbers = np.array(column, float)
            is_present = ~np.isnan(numbers)
            present = numbers[is_present]
            ascending = np.sort(present)
            ranks = ascending.searchsorted(present) + ascending.searchsorted(present, "right")
            if len(present) and np.ptp(ranks):  # Rescaling gives an indicator both end colors.
                totals[is_present] += (ranks - ranks.min()) / np.ptp(ranks)
            else:
                totals[is_present] += 0.5
            counts += is_present
    quantiles: Floats = totals / np.where(counts, counts, np.nan)
    return quantiles


def _label_categories(ax: Axes, row: int, categories: list[FeatureValue], values: Floats) -> bool:
    """Name the categories with the least and the greatest mean, and return whether they differ."""
    values_by_category = defaultdict[FeatureValue, list[float]](list)
    for category, value in zip(categories, values, strict=True):
        values_by_category[category].append(value)
    means = {category: fmean(group) for category, group in values_by_category.items()}
    lowest, highest = min(means, key=means.__getitem__), max(means, key=means.__getitem__)
    if lowest == highest:
        return False
    ends = [(lowest, values.min(), -6, "right"), (highest, values.max(), 6, "left")]
    for category, position, offset, alignment in ends:
        text = format_value(category)
        ax.annotate(
            text if len(text) <= MAX_CATEGORY_LENGTH else f"{text[: MAX_CATEGORY_LENGTH - 1]}…",
            (position, row),
            (offset, 0),
            textcoords="offset points",
            horizontalalignment=alignment,
            verticalalignment="center",
            color="0.35",
            fontsize="x-small",
            **get_user_text_style(),
        )
    return True


def _draw_legend(ax: Axes, *, has_neutral_points: bool) -> None:
    """Draw the key to the points' colors above the plot."""
    colors = {"low value": _LOW_COLOR, "high value": _HIGH_COLOR}
    if has_neutral_points:
        colors["category or missing"] = NEUTRAL_COLOR
    handles = [
        Line2D([], [], color=color, marker="o", markersize=5, linestyle="", label=label)
        for label, color in colors.items()
    ]
    ax.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(handles),
        frameon=False,
        fontsize="small",
        handletextpad=0,
        borderaxespad=0,
    )
