"""Candidates: the few values of a feature among which each cell has its cheapest, for any row."""

import math
import sys
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.points import Point
from suffice.engines.trees.cells import FeatureCells
from suffice.models.float32 import FLOAT32_MAX
from suffice.space.domains import Domain, FeatureValue, Range, is_number
from suffice.space.moves import FeatureMoves, Grid, MoveSpace
from suffice.space.precision import round_to_float32
from suffice.space.space import Row
from suffice.tabular.inference import convert_to_choices

CACHED_DOMAINS_PER_FEATURE = 32
# Relative distances from an interval's ends. Rounding noise can move the least to another cell.
NOISE_OFFSETS = (0, 2**-48, 2**-42, 2**-36, 2**-21, 2**-18, 2**-15)


class Candidates(NamedTuple):
    """Every value of a finite domain, or both ends of a range in each cell."""

    cells: Point
    numbers: FloatArray  # NaN for a value that is not a number
    values: tuple[FeatureValue, ...] | None  # None for a range, whose values are `numbers`


class CellCosts:
    """The conversion between the moves of a row and the cells of a model. Threads may share it.

    Parameters
    ----------
    cells
        The cells of each feature.
    """

    def __init__(self, cells: list[FeatureCells]) -> None:
        self._cells = cells
        cache = lru_cache(CACHED_DOMAINS_PER_FEATURE * len(cells))
        self._get_candidates = cache(partial(_find_candidates, cells))

    def compute_costs(self, moves: MoveSpace, cheapest: Point) -> FloatArray:
        """Compute the cost of the cheapest move into each cell, or infinity if there is none.

        Parameters
        ----------
        moves, cheapest
            The moves, and the cells of their cheapest row.
        """
        tables = [
            self._get_candidates(feature, item.domain, item.grid, item.is_float32)
            for feature, item in enumerate(moves)
        ]
        cells, numbers, _ = zip(*tables, strict=True)
        terms = [
            (item.original if item.unit_cost else 0, item.unit_cost, item.fixed_cost)
            for item in moves
        ]
        columns = np.array(terms, float).T.repeat([*map(len, cells)], axis=1)
        originals, unit_costs, fixed_costs = columns
        costs = np.full(self._cells[-1].stop, math.inf)
        with np.errstate(over="ignore"):
            distances = _compute_distances(np.concatenate(numbers), originals)
            np.minimum.at(costs, np.concatenate(cells), fixed_costs + unit_costs * distances)
        costs[cheapest] = [*map(FeatureMoves.compute_cost, moves, moves.cheapest_row, strict=True)]
        return costs

    def decode_point(self, moves: MoveSpace, cheapest: Point, point: Point) -> Row:
        """Return the cheapest row of `moves` in the cells of `point`; see `compute_costs`."""
        row = list(moves.cheapest_row)
        for feature in np.flatnonzero(point != cheapest).tolist():
            row[feature] = self._decode_cell(feature, moves[feature], point.item(feature))
        return tuple(row)

    def _decode_cell(self, feature: int, moves: FeatureMoves, cell: int) -> FeatureValue:
        """Return the value of `cell` nearest to the original, or a round one at the same cost."""
        candidates = self._get_candidates(feature, moves.domain, moves.grid, moves.is_float32)
        indices = np.flatnonzero(candidates.cells == cell)
        original = moves.original if is_number(moves.original) else None
        with np.errstate(over="ignore", invalid="ignore"):
            index = indices[_compute_distances(candidates.numbers[indices], original or 0).argmin()]
        if candidates.values is not None:
            return candidates.values[index]
        if math.isnan(candidates.numbers[index]):
            return None
        if moves.unit_cost or moves.grid not in (None, Grid()):
            return moves.convert_number(candidates.numbers[index])
        assert moves.domain is not None
        number = self._cells[feature].decode_cell(cell, moves.domain, moves.original)
        return moves.convert_number(number)


def _compute_distances(numbers: FloatArray, originals: FloatArray | float) -> FloatArray:
    """Return finite distances, so that a unit cost of 0 makes them free; the largest for NaN."""
    return np.fmin(abs(numbers - originals), sys.float_info.max)


def _find_candidates(
    features: list[FeatureCells],
    feature: int,
    domain: Domain | None,
    grid: Grid | None,
    is_float32: bool,
) -> Candidates:
    """Return the candidates of the values of `domain` that are on `grid`."""
    cells = features[feature]
    if domain is None:
        return Candidates(np.empty(0, np.int32), np.empty(0), None)
    if isinstance(domain, Range) and (intervals := cells.get_constant_intervals(domain)):
        with np.errstate(over="ignore", invalid="ignore"):  # at the ends of an unbounded range
            numbers = _list_interval_ends(*intervals, grid, cells.has_exact_edges)
            if is_float32:
                numbers = _adapt_to_float32(cells, numbers, *intervals, grid)
            numbers = np.append(numbers, math.nan) if domain.missing else numbers
            return Candidates(cells.encode_column(numbers), numbers, None)
    values = convert_to_choices(domain, feature).values
    if grid:
        values = tuple(value for value in values if value is None or value in grid)
    numbers = np.array([value if is_number(value) else math.nan for value in values], float)
    return Candidates(np.array([*map(cells.find_cell, values)], np.int32), numbers, values)


def _adapt_to_float32(
    cells: FeatureCells, ends: FloatArray, lows: FloatArray, highs: FloatArray, grid: Grid | None
) -> FloatArray:
    """Replace the `ends` of intervals whose cell changes when they are rounded to float32."""
    lows, highs = round_to_float32(lows, 1), round_to_float32(highs, -1)
    ends = np.concatenate([ends, _list_interval_ends(lows, highs, grid, cells.has_exact_edges)])
    ends = ends.compress(abs(ends) <= FLOAT32_MAX)  # the others would round to an infinity
    return ends.compress(cells.encode_column(ends) == cells.encode_column(round_to_float32(ends)))


def _list_interval_ends(
    lows: FloatArray, highs: FloatArray, grid: Grid | None, has_exact_edges: bool
) -> FloatArray:
    """Return the least and the greatest number of `grid` in each interval that has any."""
    starts, stops = lows[None], highs[None]
    if not has_exact_edges:
        offsets = np.array(NOISE_OFFSETS)[:, None]
        starts, stops = lows + offsets * (abs(lows) + 1), highs - offsets * (abs(highs) + 1)
    if grid:
        starts, stops = grid.find_neighbors(starts)[1], grid.find_neighbors(stops)[0]
    ends = np.concatenate([starts, stops])
    return ends[(lows <= ends) & (ends <= highs)]
