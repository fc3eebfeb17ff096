"""Values that a float32 column would round across a split of a model that compares in float64."""

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.base import Engine
from suffice.models.float32 import FLOAT32_MAX, find_last_rounding_at_most
from suffice.space.domains import FeatureValue, Range, is_number
from suffice.space.precision import round_to_float32


def find_unstable_range(engine: Engine, feature: int, value: FeatureValue) -> Range | None:
    """Return the numbers that round across a split as `value` does, or None if it crosses none."""
    if not (is_number(value) and abs(value) < FLOAT32_MAX):
        return None
    rounded = round_to_float32(np.array([value], float))
    if rounded.item() == value:
        return None
    low, high = _find_rounding_preimage(rounded, rounded)
    intervals = engine.get_constant_intervals(feature, Range(low.item(), high.item()))
    ranges = [Range(*ends) for ends in np.transpose(intervals).tolist()] if intervals else []
    return next((item for item in ranges if value in item and rounded.item() not in item), None)


def shrink_to_stable(
    lows: FloatArray, highs: FloatArray, domain: Range
) -> tuple[FloatArray, FloatArray]:
    """Remove the numbers that round out of their interval, except at the bounds of `domain`."""
    starts, stops = _find_rounding_preimage(lows, highs)
    lows = np.where(lows == domain.low, lows, np.maximum(lows, starts))
    highs = np.where(highs == domain.high, highs, np.minimum(highs, stops))
    return lows[lows <= highs], highs[lows <= highs]


def _find_rounding_preimage(lows: FloatArray, highs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the least and the greatest float64 whose float32 rounding is in each interval."""
    return -find_last_rounding_at_most(-lows), find_last_rounding_at_most(highs)
