"""Batched root finding: the exact floats at which monotone functions cross given levels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.models.float32 import find_last_rounding_at_most

# One call of a Pipeline's steps costs as much as thousands of rows, so each round samples many.
SAMPLES_PER_ROUND = 2**14
MAX_SAMPLES_PER_QUERY = 255


class CrossingQueries(NamedTuple):
    """Parallel arrays with one entry per query, each of which has its own function.

    Attributes
    ----------
    levels
        The level to cross.
    lows, highs
        The ends of an interval on which the function is monotone.
    is_float32
        Whether the function first rounds its argument to float32.
    """

    levels: FloatArray
    lows: FloatArray
    highs: FloatArray
    is_float32: NDArray[np.bool]


def find_crossings(
    evaluate: Callable[[NDArray[np.intp], FloatArray], FloatArray], queries: CrossingQueries
) -> FloatArray:
    """Find where each function crosses its level, by multisection over the floats.

    A value equal to the level counts as below it.

    Parameters
    ----------
    evaluate
        Takes the indices of some queries and a matrix with a row of arguments for each, and
        returns the values of their functions.
    queries
        The levels and intervals.

    Returns
    -------
    ndarray
        For each query, the last float whose value is on the same side of the level as that of
        `lows`, or NaN if the value of `highs` is on that side too.
    """
    levels, lows, highs = queries.levels[:, None], queries.lows.copy(), queries.highs.copy()
    anchors = np.clip([1.0, 2.0**20], lows[:, None], highs[:, None])
    initial_values = evaluate(np.arange(len(lows)), np.column_stack([lows, highs, anchors]))
    starts_below = initial_values[:, :1] <= levels
    has_crossing = starts_below[:, 0] != (initial_values[:, 1] <= queries.levels)
    active = np.flatnonzero(has_crossing)
    samples = _estimate_brackets(anchors, initial_values[:, 2:], queries)[has_crossing]
    # Invariant: the crossing of each active query lies between its `lows` and its `highs`.
    while len(active):
        samples = samples.clip(lows[active, None], highs[active, None])
        grid = np.column_stack([lows[active], samples, highs[active]])
        has_crossed = (evaluate(active, samples) <= levels[active]) != starts_below[active]
        last_before = np.column_stack([has_crossed, np.ones(len(active), bool)]).argmax(axis=1)
        rows = np.arange(len(active))
        lows[active], highs[active] = grid[rows, last_before], grid[rows, last_before + 1]
        active = active[~_are_adjacent(lows[active], highs[active], queries.is_float32[active])]
        sample_count = min(max(1, SAMPLES_PER_ROUND // max(1, len(active))), MAX_SAMPLES_PER_QUERY)
        samples = _sample_between(lows[active], highs[active], sample_count)
    with np.errstate(over="ignore"):
        float32_crossings = find_last_rounding_at_most(lows.astype(np.float32))
    return np.where(has_crossing, np.where(queries.is_float32, float32_crossings, lows), np.nan)


def _estimate_brackets(
    arguments: FloatArray, values: FloatArray, queries: CrossingQueries
) -> FloatArray:
    """Bracket the crossing of the line through two points, which is exact for a scaler."""
    with np.errstate(all="ignore"):
        slopes = np.diff(values)[:, 0] / np.diff(arguments)[:, 0]
        estimates = arguments[:, 0] + (queries.levels - values[:, 0]) / slopes
        magnitudes = np.abs(estimates) + np.abs(values[:, 0] / slopes) + 1
        radii = magnitudes * np.where(queries.is_float32, 2.0**-21, 2.0**-50)
        return np.asarray(np.nan_to_num(np.column_stack([estimates - radii, estimates + radii])))


def _are_adjacent(
    lows: FloatArray, highs: FloatArray, is_float32: NDArray[np.bool]
) -> NDArray[np.bool]:
    """Return whether each interval has no float of its precision strictly inside."""
    with np.errstate(over="ignore"):
        in_float32 = np.nextafter(lows.astype(np.float32), np.inf) >= highs.astype(np.float32)
    return np.asarray(np.where(is_float32, in_float32, np.nextafter(lows, np.inf) >= highs))


def _sample_between(lows: FloatArray, highs: FloatArray, sample_count: int) -> FloatArray:
    """Return `sample_count` numbers in each interval, evenly spaced in the order of all floats."""
    low_ranks = _convert_float_rank(lows.view(np.int64))[:, None]
    high_ranks = _convert_float_rank(highs.view(np.int64))[:, None]
    widths = (high_ranks - low_ranks).view(np.uint64)
    strides = np.maximum(widths // np.uint64(sample_count + 1), 1).view(np.int64)
    ranks = np.minimum(low_ranks + strides * np.arange(1, sample_count + 1), high_ranks)
    return _convert_float_rank(ranks).view(np.float64)


def _convert_float_rank(bits: NDArray[Any]) -> NDArray[Any]:
    """Map a float's bits to its rank among all floats. The map is its own inverse."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
