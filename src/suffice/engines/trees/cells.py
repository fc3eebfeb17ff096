"""Cells: the sets of a feature's values that no split of the model distinguishes."""

import math
import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import SufficeError, format_feature_name
from suffice.space.domain_operations import ONLY_MISSING, clip_domain, step_up
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_countable
from suffice.space.precision import find_round_value
from suffice.space.space import FeatureName
from suffice.tabular.columns import Column, DictionaryColumn, map_column
from suffice.tabular.inference import convert_to_choices


class FeatureCells(ABC):
    """The cells of one feature, which have consecutive indices.

    | Feature | Ordered cells | Unordered cells, from `unordered_start` |
    |---|---|---|
    | With `edges` | Each interval `(edge, next edge]` | Each of `unordered_intervals`; missing |
    | With `codes` | None | Each of `codes`; all other codes; missing |

    A split divides the ordered cells at one cut, and routes each unordered cell individually.

    Parameters
    ----------
    start
        The index of the first cell.
    edges
        The sorted upper ends of the intervals, except the last, which is unbounded.
    unordered_intervals
        The indices of the intervals that splits route out of order. Their ordered cells are empty.
    codes
        The category codes that splits test, in place of `edges`.

    Attributes
    ----------
    cell_range
        The indices of all the cells: `range(start, stop)`.
    has_exact_edges
        Whether no rounding noise moves a number that is near an edge to its other side.
    """

    has_exact_edges = True
    _name: FeatureName
    _is_categorical: bool
    _max_magnitude: float  # of a number that the model accepts

    def __init__(
        self,
        start: int,
        *,
        edges: Sequence[float] = (),
        unordered_intervals: Sequence[int] = (),
        codes: Sequence[int] | None = None,
    ) -> None:
        self.edges, self.codes = list(edges), codes
        self.unordered_intervals = list(unordered_intervals)
        if codes is None:
            ordered_count, unordered_count = len(edges) + 1, len(unordered_intervals) + 1
        else:
            ordered_count, unordered_count = 0, len(codes) + 2
        self.start, self.unordered_start = start, start + ordered_count
        self.stop = self.unordered_start + unordered_count
        self.cell_range = range(start, self.stop)
        self._code_cells = {
            float(code): cell for cell, code in enumerate(codes or (), self.unordered_start)
        }
        self._interval_cells = np.arange(start, self.unordered_start, dtype=np.int32)
        moved_cells = self.unordered_start + np.arange(len(unordered_intervals))
        self._interval_cells[self.unordered_intervals] = moved_cells

    @abstractmethod
    def encode_value(self, value: FeatureValue) -> float:
        """Convert a value to the number that `edges` or `codes` refer to.

        Parameters
        ----------
        value
            A value of the feature, or `None` for missing.

        Returns
        -------
        float
            The number; NaN for the missing cell.

        Raises
        ------
        SufficeError
            If the model does not accept `value`.
        """

    @abstractmethod
    def sample_probe_values(self, rng: np.random.Generator) -> list[FeatureValue]:
        """Return at least one accepted value, chosen to reveal an import error."""

    def find_cell(self, value: FeatureValue) -> int:
        """Return the index of the cell that holds `value`."""
        code = self.encode_value(value)
        if code != code:  # NaN
            return self.stop - 1
        if self.codes is not None:
            return self._code_cells.get(code, self.stop - 2)
        interval = bisect_left(self.edges, code)
        if self.unordered_intervals:
            return self._interval_cells.item(interval)
        return self.start + interval

    def encode_column(self, column: Column) -> NDArray[np.int32]:
        """Find the cells of many values.

        Parameters
        ----------
        column
            Values of the feature.

        Returns
        -------
        ndarray
            The index of each value's cell.

        Raises
        ------
        SufficeError
            If the model does not accept one of the values.
        """
        if isinstance(column, DictionaryColumn) or self._is_categorical:
            return map_column(column, self.find_cell, np.int32)
        cells = self._interval_cells.take(self._interval_bounds[1, :-1].searchsorted(column))
        is_missing = np.isnan(column)
        if is_missing.any():
            cells[is_missing] = self.find_cell(None)
        if not is_missing.all():  # validate the extremes, and with them every number
            self.encode_value(float(np.fmin.reduce(column)))
            self.encode_value(float(np.fmax.reduce(column)))
        return cells

    def decode_cell(self, cell: int, domain: Domain, original: FeatureValue) -> FeatureValue:
        """Choose a value in a cell.

        Parameters
        ----------
        cell, domain
            A cell, and a domain that has a value in it.
        original
            The instance's value.

        Returns
        -------
        FeatureValue
            `original` if it is in the cell; otherwise a value of `domain`, if numeric a round one
            close to `original`.
        """
        if self.find_cell(original) == cell:
            return original
        if isinstance(domain, Choices) or self._is_categorical:
            values = self._list_values(domain)
            return next(value for value in values if self.find_cell(value) == cell)
        if cell == self.stop - 1:
            return None
        interval = self._get_interval(cell)
        low, high = self._clip_intervals(domain, slice(interval, interval + 1))
        return find_round_value(original or 0, low.item(), high.item(), domain)

    def find_cell_domain(self, cell: int, domain: Domain) -> Domain:
        """Return the values of `domain` in `cell`, of which there must be some."""
        if isinstance(domain, Choices) or self._is_categorical:
            values = self._list_values(domain)
            return Choices(tuple(value for value in values if self.find_cell(value) == cell))
        if cell == self.stop - 1:
            return ONLY_MISSING
        interval = self._get_interval(cell)
        low, high = -math.inf, math.inf  # at the ends of the numbers that the model accepts
        if interval and self.edges[interval - 1] >= -self._max_magnitude:
            low = step_up(self.edges[interval - 1])
        if interval < len(self.edges) and self.edges[interval] < self._max_magnitude:
            high = self.edges[interval]
        has_missing = domain.missing and self.find_cell(None) == cell
        return clip_domain(domain, low, high, missing=has_missing) or ONLY_MISSING

    def compute_domain_mask(self, domain: Domain) -> NDArray[np.bool]:
        """Return whether each cell holds a value of `domain`."""
        is_ordered = not (self._is_categorical or self.unordered_intervals) and self.edges
        if not (is_ordered and isinstance(domain, Range)) or domain.integer or domain.missing:
            return self._measure_cells(domain, np.less_equal, missing_mass=1) > 0
        # A scope gives every feature a new interval in each question, so this case is direct.
        limit = self._max_magnitude
        low, high = float(max(domain.low, -limit)), float(min(domain.high, limit))
        mask = np.zeros(self.stop - self.start, np.bool)
        mask[bisect_left(self.edges, low) : bisect_left(self.edges, high) + 1] = low <= high
        return mask

    def compute_masses(self, domain: Domain) -> FloatArray:
        """Compute the unnormalized probability of each cell, under the uniform distribution.

        Parameters
        ----------
        domain
            The domain to sample from.

        Returns
        -------
        ndarray
            The number of values of a finite domain in each cell, or a multiple of the length of a
            continuous one. For an unbounded domain, 1 in each cell that it reaches.

        Raises
        ------
        SufficeError
            If floats are too sparse in `domain` to measure it.
        """
        if isinstance(domain, Range) and not domain.is_bounded:
            return self.compute_domain_mask(domain).astype(float)
        if isinstance(domain, Range) and not is_countable(domain) and domain.low < domain.high:
            spacing = math.ulp(max(-domain.low, domain.high))
            if spacing > 1 and domain.high - domain.low < 2**30 * spacing:
                raise SufficeError(
                    f"The range of {format_feature_name(self._name)}, {domain.low!r} to "
                    f"{domain.high!r}, is too narrow to measure in float64 beyond 2**53. "
                    "List its values in `domains`."
                )
        if domain.size < math.inf:
            return self._measure_cells(domain, _count_integers, missing_mass=1)
        return self._measure_cells(domain, _compute_half_lengths, missing_mass=0)

    def get_constant_intervals(self, domain: Range) -> tuple[FloatArray, FloatArray] | None:
        """Return the ends of `domain` in each interval that it reaches; `None` for categories."""
        if self._is_categorical:
            return None
        lows, highs = self._clip_intervals(domain)
        is_nonempty = lows <= highs
        return lows[is_nonempty], highs[is_nonempty]

    def _get_interval(self, cell: int) -> int:
        """Return the index of the interval that is `cell`."""
        if cell < self.unordered_start:
            return cell - self.start
        return self.unordered_intervals[cell - self.unordered_start]

    def _sample_edge_values(self, rng: np.random.Generator) -> list[FeatureValue]:
        """Return zero, and the numbers on both sides of a few random edges."""
        edges = rng.choice(self.edges, 8).tolist() if self.edges else []
        numbers = [0.0, *edges, *(math.nextafter(edge, math.inf) for edge in edges)]
        return [number for number in numbers if abs(number) < self._max_magnitude]

    def _measure_cells(
        self, domain: Domain, measure: Callable[[FloatArray, FloatArray], Any], missing_mass: int
    ) -> FloatArray:
        """Return the mass of `domain` in each cell. `measure` takes the ends of its intervals."""
        masses = np.zeros(self.stop - self.start)
        if isinstance(domain, Choices) or self._is_categorical:
            offsets = [self.find_cell(value) - self.start for value in self._list_values(domain)]
            np.add.at(masses, offsets, 1)
            return masses
        if self.edges:
            with np.errstate(invalid="ignore"):
                interval_masses = measure(*self._clip_intervals(domain))
            masses[: len(interval_masses)] = np.where(interval_masses > 0, interval_masses, 0)
        else:
            masses[0] = 1
        intervals, offset = self.unordered_intervals, self.unordered_start - self.start
        masses[offset : offset + len(intervals)] = masses[intervals]
        masses[intervals] = 0
        if domain.missing:
            masses[self.find_cell(None) - self.start] += missing_mass
        return masses

    @cached_property
    def _interval_bounds(self) -> FloatArray:
        """The least and the greatest float of each `(edge, next edge]`, of shape (2, intervals)."""
        edges = np.array([-math.inf, *self.edges, math.inf])
        with np.errstate(over="ignore"):
            lows = np.where(edges[:-1] == math.inf, math.nan, np.nextafter(edges[:-1], math.inf))
        lows[0] = -math.inf  # the first interval is closed at both ends
        return np.array([lows, edges[1:]])

    def _clip_intervals(
        self, domain: Range, intervals: slice = slice(None)
    ) -> tuple[FloatArray, FloatArray]:
        """Return the least and the greatest value of `domain` in each of `intervals`."""
        limit = min(self._max_magnitude, sys.float_info.max if domain.integer else math.inf)
        lows = np.maximum(self._interval_bounds[0, intervals], float(max(domain.low, -limit)))
        highs = np.minimum(self._interval_bounds[1, intervals], float(min(domain.high, limit)))
        return (np.ceil(lows), np.floor(highs)) if domain.integer else (lows, highs)

    def _list_values(self, domain: Domain) -> tuple[FeatureValue, ...]:
        """Return the values of a finite `domain`."""
        return convert_to_choices(domain, self._name).values


def _count_integers(lows: FloatArray, highs: FloatArray) -> FloatArray:
    """Return the number of integers in each `[low, high]`, whose ends are integers."""
    return np.where(lows <= highs, highs - lows + 1, 0)


def _compute_half_lengths(lows: FloatArray, highs: FloatArray) -> FloatArray:
    """Return half the length of each `[low, high]`, which cannot overflow."""
    return np.fmax(highs / 2 - lows / 2, 0)
