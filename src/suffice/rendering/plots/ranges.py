"""The plot of score ranges."""

import math

import numpy as np
from matplotlib.axes import Axes

from suffice.rendering.formatting import format_label, truncate_text
from suffice.rendering.plots.base import LITERAL_TEXT, Plot
from suffice.rendering.text.claims import format_qualifier
from suffice.rendering.text.ranges import get_labeled_scores, list_boundaries
from suffice.results.verdicts import Ranges


class RangesPlot(Plot):
    """Each range of scores, with the current score."""

    alt_text = "The range of each score while the features are fixed"

    def __init__(self, ranges: Ranges) -> None:
        labels = get_labeled_scores(ranges.claim)
        super().__init__([label.replace(" of the others", "\nof the others") for label in labels])
        self._ranges = ranges

    @property
    def figure_size(self) -> tuple[float, float]:
        """The width and the height in inches."""
        return 6.4, 1.3 + 0.45 * len(self._ranges.ends)

    def _draw_data(self, ax: Axes) -> None:
        ranges = self._ranges
        claim = ranges.claim
        scores = get_labeled_scores(claim)
        boundaries = list_boundaries(claim)
        positions = [*scores.values(), *np.ravel(ranges.ends)]
        positions += [boundary.score for boundary in boundaries]
        finite_positions = list(filter(math.isfinite, positions)) or [0.0]
        lowest, highest = min(finite_positions), max(finite_positions)
        padding = 0.08 * ((highest - lowest) or abs(highest) or 1)
        left, right = lowest - padding, highest + padding

        for index, (score, ends) in enumerate(zip(scores.values(), ranges.ends, strict=True)):
            low, high = np.clip(ends, left, right)
            color = f"C{index}"
            ax.barh(
                index, high - low, height=0.5, left=low, color=color, edgecolor=color, alpha=0.75
            )
            ax.plot(score, index, "o", color="black", label="as it is now" if index == 0 else None)
        for boundary in boundaries:
            ax.axvline(boundary.score, color="C1", linestyle="--", label=boundary.label)
        if claim.levels:
            class_labels = list(map(format_label, claim.levels))
            ax.set_xticks(range(len(class_labels)), class_labels, **LITERAL_TEXT)
        ax.set_xlim(left, right)
        score_name = truncate_text(claim.score_name, 60)
        label = f"The {score_name}, however the other features change{format_qualifier(claim)}"
        ax.set_xlabel(label, **LITERAL_TEXT)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
