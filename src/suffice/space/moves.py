"""Moves: the values that each feature of one row may change to, and their costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import compress, count
from operator import ne
from typing import Any, Self

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.space.domain_operations import ONLY_MISSING, find_intersection
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_finite_number, is_number
from suffice.space.space import Row

SNAPPED_CACHE_SIZE = 4096


@dataclass(frozen=True)
class Grid:
    """The numbers `(origin + k * step) / scale` for every integer k. `scale` is a power of 10."""

    origin: int = 0
    step: int = 1
    scale: int = 1

    @classmethod
    def from_step(cls, origin: float, step: float) -> Self:
        """Build the grid through `origin` with a spacing of `step`, both read as decimals."""
        numbers = [Decimal(repr(float(number))).normalize() for number in (origin, step)]
        scale = 10 ** max(0, *(-int(number.as_tuple().exponent) for number in numbers))
        return cls(int(numbers[0] * scale), int(numbers[1] * scale), scale)

    def restrict_decimals(self, decimals: int) -> Grid | None:
        """Return the numbers of this grid that have at most `decimals`, or None if none has."""
        modulus = max(1, self.scale // 10**decimals)
        divisor = math.gcd(self.step, modulus)
        if self.origin % divisor:
            return None
        period = modulus // divisor
        count = -self.origin // divisor * pow(self.step // divisor, -1, period) % period
        origin = self.origin + count * self.step
        return Grid(origin // modulus, self.step // divisor, self.scale // modulus)

    def find_neighbors(self, numbers: Any) -> tuple[Any, Any]:
        """Round a finite number, or an array of them, down and up to the grid."""
        origin, step, scale = float(self.origin), float(self.step), float(self.scale)
        position = (numbers * scale - origin) / step
        is_scalar = type(position) is float and abs(position) < math.inf  # NumPy is slow on one
        steps = origin + (round(position) if is_scalar else np.rint(position)) * step
        below, above = steps / scale < numbers, steps / scale > numbers
        return (steps - step * above) / scale, (steps + step * below) / scale

    def __contains__(self, number: float) -> bool:
        return bool(self.find_neighbors(number)[0] == number)


@dataclass(frozen=True)
class FeatureMoves:
    """The values that one feature may take: `original` if `may_stay`, and those of `domain`.

    Attributes
    ----------
    original : FeatureValue
    domain : Range, Choices or None
        The new values. If it contains `original`, then `may_stay` is true.
    grid : Grid or None
        The numbers of a `Range` that count. It is None for `Choices`, and for a continuous range.
    unit_cost : float
        The cost of each unit of distance from `original`. It is 0 unless that is a finite number.
    fixed_cost : float
        The cost of any change.
    may_stay : bool
        False once a branch has excluded `original`.
    is_float32 : bool
        Whether to avoid the new values that rounding to float32 moves across a split.
    """

    original: FeatureValue
    domain: Domain | None = None
    grid: Grid | None = None
    unit_cost: float = 0.0
    fixed_cost: float = 0.0
    may_stay: bool = True
    is_float32: bool = False

    def __contains__(self, value: FeatureValue) -> bool:
        if value == self.original:
            return self.may_stay
        if self.domain is None or value not in self.domain:
            return False
        return value is None or self.grid is None or value in self.grid

    @cached_property
    def hull(self) -> Domain:
        """A domain of all the values. A range may have others too: off the grid, or in a gap."""
        if self.domain is None:
            return Choices((self.original,))
        if not self.may_stay or self.original in self.domain:
            return self.domain
        return self.domain.include_value(self.original)

    @cached_property
    def cheapest_value(self) -> FeatureValue:
        """The value of least cost."""
        if self.may_stay or self.domain is None:
            return self.original
        if isinstance(self.domain, Choices):
            return min(self.domain.values, key=self.compute_cost)
        if self.unit_cost and not self.domain.low <= self.original <= self.domain.high:
            is_increase = self.original < self.domain.low
            return self.convert_number(self.domain.low if is_increase else self.domain.high)
        return self.convert_number(
            self.find_nearest(np.array([-math.inf]), np.array([math.inf]))[0]
        )

    def compute_cost(self, value: FeatureValue) -> float:
        """Return the cost of changing `original` to `value`."""
        if value == self.original:
            return 0.0
        distance = abs(value - self.original) if self.unit_cost else 0.0
        return float(self.fixed_cost + self.unit_cost * distance)

    def convert_number(self, number: float) -> FeatureValue:
        """Return a result of `find_nearest` as a plain value, which is an int on a whole grid."""
        if number == self.original:
            return self.original
        is_integer = self.grid and self.grid.scale == 1 and math.isfinite(number)
        return int(number) if is_integer else float(number)

    def find_nearest(self, lows: FloatArray, highs: FloatArray) -> FloatArray:
        """Return the value nearest to `original` in each closed interval, or NaN if it has none.

        That is `original` itself if `may_stay`. If it is no finite number, distance is from 0.
        """
        has_number = is_finite_number(self.original)
        reference = float(self.original) if has_number else 0.0
        nearest = np.full(len(lows), math.nan)
        if isinstance(self.domain, Range):
            inner = np.maximum(lows, self.domain.low), np.minimum(highs, self.domain.high)
            below = above = np.nan_to_num(np.clip(reference, *inner))
            if self.grid:
                below, above = self.grid.find_neighbors(below)
            nearest = _select_nearer(reference, below, above, *inner)
        elif self.domain and len(numbers := np.sort([*filter(is_number, self.domain.values)])):
            indices = np.searchsorted(numbers, np.clip(reference, lows, highs))
            below, above = (numbers.take(i, mode="clip") for i in (indices - 1, indices))
            nearest = _select_nearer(reference, below, above, lows, highs)
        if self.may_stay and is_number(self.original):
            nearest[(lows <= self.original) & (self.original <= highs)] = self.original
        return nearest

    def restrict_values(self, domain: Domain) -> FeatureMoves | None:
        """Return the moves to values of `domain`, or None if there is none, not even to stay."""
        may_stay = self.may_stay and self.original in domain
        shared = self.domain and find_intersection(self.domain, domain)
        if shared is self.domain and may_stay == self.may_stay:
            return self
        shared, grid = snap_to_grid(shared, self.grid)
        if shared and shared.size == 1 and self.original in shared:
            shared, grid = None, None
        if shared is None and not may_stay:
            return None
        return replace(self, domain=shared, grid=grid, may_stay=may_stay)


class MoveSpace(tuple[FeatureMoves, ...]):
    """The rows that one row may become: the product of each feature's `FeatureMoves`."""

    @cached_property
    def row(self) -> Row:
        """The original row."""
        return tuple(moves.original for moves in self)

    @cached_property
    def domains(self) -> tuple[Domain, ...]:
        """The hull of each feature's values."""
        return tuple(moves.hull for moves in self)

    @cached_property
    def cheapest_row(self) -> Row:
        """The row of least cost, whatever the model predicts for it."""
        return tuple(moves.cheapest_value for moves in self)

    def allows_row(self, row: Row) -> bool:
        """Return whether each value of `row` is one of its feature's moves."""
        return all(value in moves for moves, value in zip(self, row, strict=True))

    def compute_cost(self, row: Row) -> float:
        """Return the cost of changing the original row to `row`."""
        changed = compress(count(), map(ne, self.row, row, strict=True))
        return math.fsum(self[feature].compute_cost(row[feature]) for feature in changed)

    def restrict_values(self, domains: Sequence[Domain]) -> MoveSpace | None:
        """Return the rows that lie in `domains`, or None if there are none."""
        restricted = []
        for moves, domain in zip(self, domains, strict=True):
            if (
                narrowed := moves if domain is moves.hull else moves.restrict_values(domain)
            ) is None:
                return None
            restricted.append(narrowed)
        return MoveSpace(restricted)


def snap_to_grid(domain: Domain | None, grid: Grid | None) -> tuple[Domain | None, Grid | None]:
    """Return the `domain` and the `grid` of a `FeatureMoves` for the values that are in both."""
    if isinstance(domain, Range):
        return _snap_range(domain, grid)
    if domain and grid:
        values = tuple(value for value in domain.values if value is None or value in grid)
        domain = Choices(values) if values else None
    return domain, None


@lru_cache(SNAPPED_CACHE_SIZE)
def _snap_range(domain: Range, grid: Grid | None) -> tuple[Domain | None, Grid | None]:
    """Return `snap_to_grid` of a range. The rows of a batch share most of their ranges."""
    if domain.integer and not (grid := (grid or Grid()).restrict_decimals(0)):
        return (ONLY_MISSING if domain.missing else None), None
    if grid is None:
        return domain, None
    low, high = domain.low, domain.high
    low = float(grid.find_neighbors(low)[1]) if math.isfinite(low) else low
    high = float(grid.find_neighbors(high)[0]) if math.isfinite(high) else high
    if low <= high:
        return Range(low, high, grid.scale == 1, domain.missing), grid
    return (ONLY_MISSING if domain.missing else None), None


def _select_nearer(
    reference: float, below: FloatArray, above: FloatArray, lows: FloatArray, highs: FloatArray
) -> FloatArray:
    """Return whichever of `below` and `above` is in its interval and nearer `reference`, or NaN."""
    has_below, has_above = ((lows <= values) & (values <= highs) for values in (below, above))
    prefers_below = has_below & ~(has_above & (abs(above - reference) < abs(below - reference)))
    return np.where(prefers_below, below, np.where(has_above, above, math.nan)).astype(float)
