"""Plots of audits."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from suffice.rendering.formatting import format_feature, format_percent
from suffice.rendering.plots.base import MAX_ROWS, Plot
from suffice.rendering.plots.beeswarm import BeeswarmPlot
from suffice.results.audit import Audit
from suffice.space.space import FeatureName

MAX_COLUMNS = 200


def create_audit_plot(audit: Audit) -> Plot:
    """Return the plot that `Audit.plot` draws: a beeswarm or, without attributions, a heatmap."""
    return BeeswarmPlot(audit) if audit.attributions else HeatmapPlot(audit)


class HeatmapPlot(Plot):
    """Features against decisions, averaged into at most `MAX_COLUMNS` bins."""

    alt_text = "Which features the explanation of each decision keeps"

    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._features = _select_audit_features(audit)
        super().__init__(list(map(format_feature, self._features)))

    def _draw_data(self, ax: Axes) -> None:
        audit, features = self._audit, self._features
        frequency = audit.frequency
        entries = sorted(audit.explained_entries, key=lambda entry: entry.subject.ranks)
        if features and entries:
            membership = np.array(
                [[name in entry.features for name in features] for entry in entries]
            )
            bin_size = math.ceil(len(entries) / MAX_COLUMNS)
            bins = np.array_split(membership, math.ceil(len(entries) / bin_size))
            heatmap = np.array([bin_rows.mean(axis=0) for bin_rows in bins]).T
            left, right = 0.5, len(entries) + 0.5
            extent = left, right, len(features) - 0.5, -0.5
            ax.imshow(
                heatmap,
                "Blues",
                vmin=0,
                vmax=1.2,
                aspect="auto",
                interpolation="none",
                extent=extent,
            )
            ax.hlines(np.arange(1, len(features)) - 0.5, left, right, color="white", linewidth=1.5)
            frequency_labels = [format_percent(frequency[name]) for name in features]
            frequency_axis = ax.secondary_yaxis("right")
            frequency_axis.set_yticks(range(len(features)), frequency_labels)
            frequency_axis.tick_params(length=0)
            frequency_axis.spines["right"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        ax.set_xlabel(
            "Decisions, from the highest rank down. Dark: the explanation keeps the feature"
        )


def _select_audit_features(audit: Audit) -> list[FeatureName]:
    """Return the most frequent features and the protected ones, by descending frequency."""
    frequency = audit.frequency
    most_frequent = [name for name in frequency if frequency[name]][:MAX_ROWS]
    return [name for name in frequency if name in most_frequent or name in audit.plan.protected]
