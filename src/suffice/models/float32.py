"""Restatement of float32 comparisons as exactly equivalent float64 thresholds."""

from typing import Any

import numpy as np

from suffice._utils.arrays import FloatArray

FLOAT32_MAX = float(np.finfo(np.float32).max)


def find_last_rounding_at_most(thresholds: Any) -> FloatArray:
    """Restate `float32(x) <= threshold` as `x <= result`.

    Parameters
    ----------
    thresholds
        An array of float32 or float64 thresholds.

    Returns
    -------
    ndarray
        For each threshold, the largest float64 that rounds to a float32 that is at most it.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = np.asarray(thresholds).astype(np.float32)
        floor = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        midpoint = (floor.astype(np.float64) + np.nextafter(floor, np.float32(np.inf))) / 2
        rounds_down = midpoint.astype(np.float32) == floor  # ties round to even
        return np.where(rounds_down, midpoint, np.nextafter(midpoint, -np.inf))


def find_last_rounding_below(thresholds: Any) -> FloatArray:
    """Restate `float32(x) < threshold` as `x <= result`.

    Parameters
    ----------
    thresholds
        An array of float32 thresholds.

    Returns
    -------
    ndarray
        For each threshold, the largest float64 that rounds to a float32 below it.
    """
    return find_last_rounding_at_most(np.nextafter(thresholds, np.float32(-np.inf)))
