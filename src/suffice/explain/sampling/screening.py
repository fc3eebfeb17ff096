"""Screening: discarding most candidates of a greedy step on a small pilot sample.

It stands in for racing where several rows vary, so that no sample is a mistake on its own. Unlike
racing it is a heuristic, and so is used only by searches that compare sets on random samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

from suffice.algorithms.subset_selection.base import ErrorFunction

PILOT_FRACTION = 1 / 8  # of the samples
MIN_PILOT_SAMPLE_COUNT = 128
SURVIVOR_COUNT = 16
MIN_SCREENED_COUNT = 36  # candidates; screening fewer saves no time


class ScreeningEvaluator(NamedTuple):
    """An `ErrorFunction` that evaluates only the additions that are best on `pilot`."""

    evaluator: ErrorFunction
    pilot: ErrorFunction
    has_lower_bounds: bool = False

    @property
    def step_count(self) -> float:
        return self.evaluator.step_count + self.pilot.step_count

    def evaluate_set(self, features: int) -> float:
        return self.evaluator.evaluate_set(features)

    def evaluate_neighbors(
        self, features: int, toggled: Sequence[int], cutoff: float = 1.0
    ) -> list[float]:
        if len(toggled) < MIN_SCREENED_COUNT or features >> toggled[0] & 1:
            return self.evaluator.evaluate_neighbors(features, toggled, cutoff)
        estimates = dict(
            zip(toggled, self.pilot.evaluate_neighbors(features, toggled), strict=True)
        )
        threshold = sorted(estimates.values())[SURVIVOR_COUNT - 1]
        survivors = [feature for feature in toggled if estimates[feature] <= threshold]
        survivor_errors = self.evaluator.evaluate_neighbors(features, survivors, cutoff)
        errors = dict(zip(survivors, survivor_errors, strict=True))
        # The others keep their order, after every survivor.
        return [errors.get(feature, 1 + estimates[feature]) for feature in toggled]

    def compute_lower_bounds(self, features: int, candidates: int, max_added: int) -> list[float]:
        return [0.0] * (max_added + 1)

    def estimate_steps(self, size: int, count: int) -> float:
        return self.evaluator.estimate_steps(size, count)
