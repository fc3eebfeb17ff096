"""One-vs-rest probabilities, each of which is a sigmoid of a single raw output."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suffice.models.outputs.links import Link, invert_link
from suffice.models.outputs.objectives import (
    InnerApproximation,
    LinearObjective,
    NonlinearObjective,
    RawOutputs,
)


def compute_tie_tolerance(slope: float, max_output: float) -> float:
    """Bound the gap between two raw outputs whose sigmoids round to the same probability.

    The gap grows with `max_output`, because the sigmoid flattens.

    Parameters
    ----------
    slope
        The factor that the sigmoid applies to a raw output.
    max_output
        An upper bound on the magnitude of the raw outputs.

    Returns
    -------
    float
    """
    inverse_derivative = (2 + math.exp(min(slope * max_output, 700))) / slope
    tolerance = 2.0**-48 * inverse_derivative + 2.0**-48 * max_output
    return tolerance if slope * tolerance < 0.1 else 2 * max_output


@dataclass(frozen=True)
class ProbabilityMargin(NonlinearObjective):
    """The probability of class `positive_index` minus that of class `negative_index`."""

    link: Link
    positive_index: int
    negative_index: int

    @classmethod
    def from_weights(cls, link: Link, weights: LinearObjective) -> Self:
        """Return the margin between the classes whose `weights` are 1 and -1."""
        return cls(link, weights.index(1.0), weights.index(-1.0))

    @property
    def upper_bound(self) -> float:
        return 1.0

    def evaluate(self, outputs: RawOutputs) -> NDArray[Any]:
        positive = self.link(outputs[self.positive_index])
        negative = self.link(outputs[self.negative_index])
        return np.asarray(positive - negative)

    def __neg__(self) -> ProbabilityMargin:
        return replace(self, positive_index=self.negative_index, negative_index=self.positive_index)

    def build_inner_approximation(self, center: RawOutputs, level: float) -> InnerApproximation:
        objectives = [
            LinearObjective.from_output(self.positive_index, len(center)),
            -LinearObjective.from_output(self.negative_index, len(center)),
        ]
        center_probabilities = (
            self.link(center.item(self.positive_index)),
            self.link(center.item(self.negative_index)),
        )
        compute_limits = partial(self._compute_limits, level, center_probabilities)
        return InnerApproximation(objectives, compute_limits)

    def _compute_limits(
        self, level: float, center_probabilities: tuple[float, float], attained: list[float]
    ) -> list[float]:
        """Return limits on both objectives that split the slack below `level` equally."""
        positive, negative = self.link(attained[0]), self.link(-attained[1])
        if positive - negative > level:
            # Report the class that moved further from the center as the violated limit.
            center_positive, center_negative = center_probabilities
            is_positive_further = positive - center_positive > center_negative - negative
            return [-math.inf, math.inf] if is_positive_further else [math.inf, -math.inf]
        slack = (level - (positive - negative)) / 2.001
        if (positive + slack) - (negative - slack) <= level:
            positive, negative = positive + slack, negative - slack
        first_above = invert_link(self.link, math.nextafter(positive, math.inf))
        return [math.nextafter(first_above, -math.inf), -invert_link(self.link, negative)]
