"""The ways in which one feature's domain in a rule can grow from the instance's value.

An expansion has numbered directions, each with a maximum number of steps. `build_domain` takes the
steps of each direction that has any.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from suffice.engines.base import Engine
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.tabular.columns import build_column

DOWN, UP, MISSING = range(3)  # the directions of an `IntervalExpansion`
ALWAYS_INCLUDED = -1  # the direction of a value that the model treats like the instance's

type Expansion = CategoricalExpansion | IntervalExpansion


class CategoricalExpansion(NamedTuple):
    """One direction, of one step, for each group of values that the model treats alike."""

    values: tuple[FeatureValue, ...]
    directions: list[int]  # of each value

    @classmethod
    def from_domain(
        cls, engine: Engine, feature: int, domain: Choices, instance_value: FeatureValue
    ) -> Self:
        """Group the values of `domain` by their codes in `engine`."""
        codes = engine.masked_evaluator.encode_column(feature, build_column(domain.values))
        _, groups = np.unique(codes, return_inverse=True)
        instance_group = groups[domain.values.index(instance_value)]
        renumbered = groups - (groups > instance_group)
        directions = np.where(groups == instance_group, ALWAYS_INCLUDED, renumbered)
        return cls(domain.values, directions.tolist())

    @classmethod
    def from_value(cls, value: FeatureValue) -> Self:
        """Create an expansion that cannot grow beyond `value`."""
        return cls((value,), [ALWAYS_INCLUDED])

    @property
    def max_steps(self) -> list[int]:
        """The maximum number of steps in each direction."""
        return [1] * (max(self.directions) + 1)

    def build_domain(self, steps: Mapping[int, int]) -> Domain:
        """Return the domain after `steps`, by direction."""
        included = (
            value
            for value, direction in zip(self.values, self.directions, strict=True)
            if direction == ALWAYS_INCLUDED or direction in steps
        )
        return Choices(tuple(included))


class IntervalExpansion(NamedTuple):
    """Three directions for a range that is divided into intervals: down, up, and to missing."""

    full_range: Range
    lows: Sequence[Any] | Any  # the lower end of each interval, ascending
    highs: Sequence[Any] | Any
    start_index: int  # of the interval that is always included
    has_missing: bool  # whether missing is always included

    @classmethod
    def from_domain(
        cls, engine: Engine, feature: int, domain: Range, instance_value: FeatureValue
    ) -> Self:
        """Divide a range into the model's constant intervals, or else into points.

        Parameters
        ----------
        engine, feature, domain
            The model's engine, the index of the feature, and its full range.
        instance_value
            If it is missing, the expansion starts at the first interval, which the caller must
            check like any other.

        Returns
        -------
        IntervalExpansion
        """
        low, high = domain.low, domain.high
        lows: Any
        highs: Any
        if intervals := engine.get_constant_intervals(feature, domain):
            lows, highs = intervals
        elif not math.isfinite(high - low):  # an unbounded range here is one that the model ignores
            lows, highs = np.array([low]), np.array([high])
        elif domain.size == math.inf:
            lows = highs = _build_grid(domain, instance_value)
        else:
            lows = highs = [low] if low == high else range(int(low), int(high) + 1)
        start_index = 0 if instance_value is None else bisect_left(highs, instance_value)
        return cls(domain, lows, highs, start_index, has_missing=instance_value is None)

    @classmethod
    def from_value(cls, domain: Range, value: Any) -> Self:
        """Create an expansion that cannot grow beyond the number `value`."""
        point_range = replace(domain, low=value, high=value, missing=False)
        return cls(point_range, [value], [value], start_index=0, has_missing=False)

    @property
    def max_steps(self) -> list[int]:
        """The maximum number of steps in each direction."""
        up_steps = len(self.lows) - 1 - self.start_index
        return [self.start_index, up_steps, self.full_range.missing - self.has_missing]

    def build_domain(self, steps: Mapping[int, int]) -> Domain:
        """Return the domain after `steps`, by direction."""
        first = self.start_index - steps.get(DOWN, 0)
        last = self.start_index + steps.get(UP, 0)
        low = self.lows[first] if first else self.full_range.low
        high = self.highs[last] if last < len(self.highs) - 1 else self.full_range.high
        has_missing = self.has_missing or MISSING in steps
        return replace(self.full_range, low=low, high=high, missing=has_missing)

    def iterate_extensions(self, low: float, high: float) -> Iterator[tuple[float, float]]:
        """Yield the ends of [low, high] with one more interval below, then with one more above."""
        below = bisect_left(self.lows, low) - 1
        above = bisect_right(self.highs, high)
        if below >= 0:
            yield self.lows[below], high
        if above < len(self.highs):
            yield low, self.highs[above]


def _build_grid(domain: Range, instance_value: FeatureValue) -> NDArray[np.float64]:
    """Return round numbers at most a thousandth of `domain` apart, its ends and the instance."""
    decimals = 3 - math.floor(math.log10(domain.high - domain.low))
    steps = np.arange(math.ceil(domain.low * 10.0**decimals), domain.high * 10.0**decimals)
    numbers = steps / 10**decimals if decimals > 0 else steps * 10**-decimals
    required: list[Any] = [domain.low, domain.high]
    if instance_value is not None:
        required.append(instance_value)
    return np.union1d(numbers.clip(domain.low, domain.high), required)
