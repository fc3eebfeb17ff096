"""The ranges of a plan: a maximal box around it in which every row is allowed and works."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray
from suffice._utils.deadline import Deadline
from suffice.algorithms.inflation import inflate_bounds
from suffice.explain.recourse.boxes import (
    BoxChecker,
    FreeDomains,
    build_domains,
    find_provable_domain,
    narrow_feature,
)
from suffice.explain.recourse.goal import Goal
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domain_operations import clip_domain, step_down, step_up, subtract_domain
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_number
from suffice.space.moves import FeatureMoves, Grid, MoveSpace, snap_to_grid
from suffice.space.precision import round_to_float32
from suffice.space.space import Row
from suffice.tabular.columns import Column, build_column

MAX_ITERATIONS = 256  # of the check of one extension, which is abandoned after that
MAX_BLACK_BOX_ROWS = 2**16  # in the product of the ranges
MAX_LISTED_VALUES = 64  # of a black box's range of fractions
UNROUNDED_DIGITS = 6  # of the width of an unrounded feature's range, that its ends resolve


class _Direction(NamedTuple):
    """A way in which the domain of `feature` grows, to include `get_value(steps)`."""

    feature: int
    max_steps: int
    get_value: Callable[[int], FeatureValue]
    is_further: bool  # it leads away from the original value
    is_scanned: bool  # every step is known to work while the other features keep to their cells


def check_ranges(
    goal: Goal, row: Row, ranges: FreeDomains, constraints: ConstraintSet, deadline: Deadline
) -> bool | None:
    """Decide whether every row of `ranges` around `row` is allowed and reaches `goal`."""
    if not constraints.allows_all(build_domains(row, ranges)):
        return False
    return BoxChecker(goal, constraints, deadline).check_box(row, ranges).holds


class RangeFinder:
    """Widens the plans of `moves` that reach `goal` under `constraints`, until `deadline`."""

    def __init__(
        self, goal: Goal, moves: MoveSpace, constraints: ConstraintSet, deadline: Deadline
    ) -> None:
        self._goal, self._moves = goal, moves
        self._constraints, self._deadline = constraints, deadline
        self._box_checker = BoxChecker(goal, constraints, deadline)

    def find_ranges(self, row: Row) -> dict[int, Domain]:
        """Return the range of each changed feature of the plan `row`. Far ends grow first."""
        ranges: dict[int, Domain] = {}
        directions: list[_Direction] = []
        for feature, moves in enumerate(self._moves):
            if row[feature] != moves.original:
                ranges[feature], feature_directions = self._start_range(row, feature)
                directions += feature_directions
        directions.sort(key=lambda direction: not direction.is_further)
        grown: set[int] = set()

        def try_steps(index: int, steps: int) -> bool | None:
            feature, _, get_value, _, is_scanned = directions[index]
            candidate = {**ranges, feature: ranges[feature].include_value(get_value(steps))}
            is_known = is_scanned and grown <= {feature}
            holds = self._check_candidate(row, ranges, candidate, feature, is_known=is_known)
            if holds:
                ranges.update(candidate)
                grown.add(feature)
            return holds

        inflate_bounds([direction.max_steps for direction in directions], try_steps)
        return {
            feature: _sort_values(self._trim_range(row, feature, domain), self._moves[feature])
            for feature, domain in ranges.items()
        }

    def _trim_range(self, row: Row, feature: int, domain: Domain) -> Domain:
        """Move inwards each end of `domain` that a float32 column would round across a split."""
        moves = self._moves[feature]
        if not (moves.is_float32 and isinstance(domain, Range)):
            return domain
        ends = np.array([domain.low, domain.high], float)
        for index, direction in enumerate((1, -1)):
            end, rounded = ends.item(index), round_to_float32(ends).item(index)
            span = Range(min(end, rounded), max(end, rounded))
            intervals = self._goal.engine.get_constant_intervals(feature, span)
            if intervals and len(intervals[0]) > 1:
                inner = round_to_float32(ends, direction).item(index)
                inner = moves.grid.find_neighbors(inner)[1 - index] if moves.grid else inner
                ends[index] = sorted((end, inner, row[feature]))[1]
        return replace(
            domain, low=moves.convert_number(ends[0]), high=moves.convert_number(ends[1])
        )

    def _check_candidate(
        self, row: Row, proved: FreeDomains, candidate: FreeDomains, feature: int, *, is_known: bool
    ) -> bool | None:
        """Return whether `candidate`, which widens `feature` of `proved`, holds, or None."""
        if self._constraints and not self._constraints.allows_all(build_domains(row, candidate)):
            return False
        if is_known:
            return True
        if self._deadline.has_expired():
            return None
        if self._goal.engine.is_exhaustive:
            if math.prod(domain.size for domain in candidate.values()) > MAX_BLACK_BOX_ROWS:
                return False
            added = subtract_domain(candidate[feature], proved[feature])
            if not added:
                return True
            candidate = {**candidate, feature: added[0]}  # a range grows at one end at a time
        holds = self._box_checker.check_box(row, candidate, MAX_ITERATIONS).holds
        return None if holds is None and self._deadline.has_expired() else bool(holds)

    def _start_range(self, row: Row, feature: int) -> tuple[Domain, list[_Direction]]:
        """Return the range that needs no check, and the directions in which it may grow."""
        value, moves = row[feature], self._moves[feature]
        domain = find_provable_domain(self._goal.engine, moves, MAX_LISTED_VALUES)
        if domain is None:
            return Range(value, value), []
        domain = narrow_feature(self._constraints, row, feature, domain)
        if isinstance(domain, Choices):
            return Choices((value,)), self._list_value_directions(row, feature, domain)
        if is_number(original := moves.original):
            is_increase = value > original
            side = (
                (step_up(original), math.inf) if is_increase else (-math.inf, step_down(original))
            )
            domain = clip_domain(domain, *side)
        domain, _ = snap_to_grid(domain, moves.grid)
        assert isinstance(domain, Range)
        start = Range(value, value, domain.integer)
        intervals = self._goal.engine.get_constant_intervals(feature, domain)
        grid = moves.grid or _build_fine_grid(domain, value)
        directions = []
        if intervals is None or self._constraints.features >> feature & 1:
            for sign, end in (-1, domain.low), (1, domain.high):
                max_steps = math.ceil(min(abs(end - value) * grid.scale / grid.step, 2**53))
                get_value = partial(_step_along_grid, moves, grid, value, end, max_steps)
                is_further = _is_further(moves, value, value + sign)
                directions.append(_Direction(feature, max_steps, get_value, is_further, False))
            return start, directions
        lows, highs = intervals
        index = int(highs.searchsorted(value))
        is_reached = self._scan_line(row, feature, np.minimum(np.maximum(lows, value), highs))
        for sign, ends, end in (-1, lows, domain.low), (1, highs, domain.high):
            cell_count = [*is_reached[index::sign].tolist(), False].index(False)
            get_value = partial(_round_cell_end, moves, grid, value, end, ends[index::sign])
            start = start.include_value(get_value(0))
            is_further = _is_further(moves, value, value + sign)
            directions.append(_Direction(feature, cell_count - 1, get_value, is_further, True))
        return start, directions

    def _list_value_directions(self, row: Row, feature: int, domain: Choices) -> list[_Direction]:
        """Return a direction for each other value of `domain` that works on its own."""
        value, moves = row[feature], self._moves[feature]
        excluded = value, moves.original
        others = [other for other in domain.values if other in moves and other not in excluded]
        if not others:
            return []
        is_reached = self._scan_line(row, feature, build_column(others))
        return [
            _Direction(feature, 1, {1: other}.__getitem__, _is_further(moves, value, other), True)
            for other, is_working in zip(others, is_reached, strict=True)
            if is_working
        ]

    def _scan_line(self, row: Row, feature: int, values: Column) -> BoolArray:
        """Return whether `row` reaches the goal with each of `values` for `feature`."""
        engine = self._goal.engine
        codes = engine.masked_evaluator.encode_column(feature, values)
        points = np.repeat(engine.encode_row(row)[None], len(codes), axis=0)
        points[:, feature] = codes
        return self._goal.compute_mask(points)


def _is_further(moves: FeatureMoves, value: FeatureValue, other: FeatureValue) -> bool:
    """Return whether `other` lies beyond `value`, as seen from the original number."""
    are_numbers = all(map(is_number, (moves.original, value, other)))
    return are_numbers and (other > value) == (value > moves.original)


def _build_fine_grid(domain: Range, value: float) -> Grid:
    """Return the round numbers on which the ranges of an unrounded feature end."""
    width = domain.high - domain.low
    magnitude = width if 0 < width < math.inf else abs(value) or 1.0
    decimals = min(UNROUNDED_DIGITS - math.floor(math.log10(magnitude)), 300)
    return Grid(scale=10**decimals) if decimals > 0 else Grid()


def _step_along_grid(
    moves: FeatureMoves, grid: Grid, value: float, end: float, max_steps: int, steps: int
) -> FeatureValue:
    """Return the number of `grid` that is `steps` from `value` towards `end`, or else `end`."""
    sign = 1 if end > value else -1
    below, above = grid.find_neighbors(value)
    base = round((below if sign > 0 else above) * grid.scale)
    number = end if steps == max_steps else (base + sign * steps * grid.step) / grid.scale
    return moves.convert_number(sorted((value, number, end))[1])


def _round_cell_end(
    moves: FeatureMoves, grid: Grid, value: float, end: float, cell_ends: FloatArray, steps: int
) -> FeatureValue:
    """Return the end of the cell at `steps`, rounded to `grid` towards `value`, or `end`."""
    number = cell_ends.item(steps)
    if steps == len(cell_ends) - 1:
        return moves.convert_number(end)
    below, above = grid.find_neighbors(number)
    return moves.convert_number(max(value, below) if number >= value else min(value, above))


def _sort_values(domain: Domain, moves: FeatureMoves) -> Domain:
    """Return `domain` with any list of values in the order of `moves`."""
    if isinstance(domain, Range):
        return domain
    if isinstance(moves.domain, Choices):
        return Choices(tuple(value for value in moves.domain.values if value in domain))
    return Choices(tuple(sorted(domain.values)))
