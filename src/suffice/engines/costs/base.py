"""The base class of cost searches that are written as generators, with a local search."""

import math
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.cost_search import CostSearch, Requirement
from suffice.engines.costs.candidates import (
    SAMPLE_SIZE,
    Candidates,
    build_candidates,
    list_candidates,
)
from suffice.engines.points import Point, PointVariants
from suffice.space.domains import FeatureValue, Range, is_number
from suffice.space.moves import MoveSpace
from suffice.space.space import Row

if TYPE_CHECKING:
    from suffice.engines.base import Engine

type Steps[Result] = Generator[None, None, Result]

COST_TOLERANCE = 1e-12  # relative; sums of the same costs in another order differ by less
MIN_IMPROVEMENT = 1e-7  # relative; a local search stops at a smaller one
RETREAT_FRACTIONS = np.geomspace(MIN_IMPROVEMENT, 1, 128)  # of the way back to the cheapest value


class GeneratorCostSearch(CostSearch):
    """A search whose `run_steps` runs a generator up to its next `yield`.

    Parameters
    ----------
    engine, requirements, moves
        As in `Engine.create_cost_search`.
    """

    def __init__(
        self, engine: Engine, requirements: Sequence[Requirement], moves: MoveSpace
    ) -> None:
        super().__init__()
        self._engine = engine
        self._requirements = requirements
        self._moves = moves
        self._base_cost = self.lower_bound = moves.compute_cost(moves.cheapest_row)
        self._cutoff = math.inf
        self._steps = self._run_search()

    def run_steps(self, cutoff: float = math.inf) -> None:
        self._cutoff = cutoff
        if not self.is_finished:
            self.is_finished = self._slack <= 0 or next(self._steps, True) is True
        if self.lower_bound >= self._limit * (1 - COST_TOLERANCE):
            self.lower_bound = min(max(self.lower_bound, cutoff), self.best_cost)
            self.is_finished = True

    @abstractmethod
    def _run_search(self) -> Iterator[None]:
        """Update the bounds and the incumbent, and yield after each bounded piece of work."""

    @property
    def _limit(self) -> float:
        """The cost from which rows are ignored."""
        return min(self.best_cost, self._cutoff)

    @property
    def _slack(self) -> float:
        """A bound, exclusive, on the extra cost over the cheapest row of any better row."""
        return self._limit * (1 - COST_TOLERANCE) - self._base_cost

    def _raise_lower_bound(self, extra_cost: float) -> None:
        """Record that no row below the limit meets the requirements at a lower `extra_cost`."""
        self.lower_bound = max(self.lower_bound, min(self._base_cost + extra_cost, self._limit))

    def _update_incumbent(self, row: Row) -> None:
        """Keep `row`, which meets the requirements, if it is the cheapest so far."""
        if (cost := self._moves.compute_cost(row)) < self.best_cost:
            self.best_row, self.best_cost = row, cost

    def _list_candidates(self, max_count: int) -> list[Candidates]:
        """Return `list_candidates` for each feature, within the slack."""
        return [
            list_candidates(self._engine, feature, moves, self._slack, max_count)
            for feature, moves in enumerate(self._moves)
        ]

    def _bound_unlisted_cost(self, table: list[Candidates]) -> float:
        """Set `is_sampled`, and bound the extra cost of the rows that `table` omits."""
        costs = [
            moves.fixed_cost if moves.may_stay else 0.0
            for moves, candidates in zip(self._moves, table, strict=True)
            if not candidates.is_complete
        ]
        self.is_sampled = bool(costs)
        return min(costs, default=math.inf)

    def _compute_margins(self, points: Point) -> FloatArray:
        """Return the least surplus of any requirement at each point; at least 0 only for a plan."""
        engine, margins = self._engine, np.full(len(points), math.inf)
        outputs = engine.compute_outputs(points).T
        for objective, threshold in self._requirements:
            values = objective.evaluate(outputs).astype(float)
            if engine.has_rounding_error and (is_met := values >= threshold).any():
                guaranteed = engine.compute_guaranteed_values
                values[is_met] = guaranteed(objective, points[is_met], outputs[:, is_met])
            margins = np.minimum(margins, values - threshold)
        return margins

    def _compute_margins_in_steps(self, points: Point) -> Steps[FloatArray]:
        """Return `_compute_margins`, in calls that are short even on a slow model."""
        margins = np.empty(0)
        while len(margins) < len(points):
            stop = len(margins) + self._engine.masked_evaluator.max_points_per_call
            margins = np.append(margins, self._compute_margins(points[len(margins) : stop]))
            yield
        return margins

    def _evaluate_moves(self, row: Row, table: dict[int, Candidates]) -> Steps[_Variants]:
        """Evaluate `row` with each candidate of each feature in `table` in turn."""
        point, cost = self._engine.encode_row(row), self._moves.compute_cost(row)
        features = np.repeat([*table], [len(candidates.values) for candidates in table.values()])
        codes = np.concatenate([candidates.codes for candidates in table.values()])
        points = PointVariants(np.zeros_like(features), features, codes).apply_to(point[None])
        margins = yield from self._compute_margins_in_steps(points)
        costs = []
        for feature, candidates in table.items():
            compute_cost = self._moves[feature].compute_cost
            saving = compute_cost(row[feature]) - compute_cost(candidates.values[0])
            costs.append(cost - saving + candidates.extra_costs)
        values = [value for candidates in table.values() for value in candidates.values]
        return _Variants(row, features, values, np.concatenate(costs), margins)

    def _search_greedily(self) -> Steps[None]:
        """Take the move of greatest gain for its cost until one is a plan, and then move back."""
        row = self._moves.cheapest_row
        margin = self._compute_margins(self._engine.encode_row(row)[None]).item()
        if margin >= 0:
            self._update_incumbent(row)
            return
        table = {
            feature: _subsample_candidates(candidates)
            for feature, candidates in enumerate(self._list_candidates(SAMPLE_SIZE))
            if len(candidates.values) > 1
        }
        for _ in range(2 * len(table)):
            variants = yield from self._evaluate_moves(row, table)
            if (plan := variants.find_cheapest_plan()) is not None:
                self._update_incumbent(plan)
            is_useful = (margin < variants.margins) & (variants.margins < 0)
            is_useful &= variants.costs - self._base_cost < self._slack
            if not is_useful.any():
                break
            gains = np.where(is_useful, variants.margins - max(margin, -1e100), 0)
            ratios = gains / np.maximum(variants.costs - self._moves.compute_cost(row), 1e-100)
            index = int(np.where(ratios >= 0.8 * ratios.max(), gains, 0).argmax())  # a long step
            row, margin = variants.build_row(index), variants.margins[index]
        if self.best_row is not None:
            yield from self._move_back(self.best_row)

    def _move_back(self, row: Row) -> Steps[None]:
        """Make one feature of the plan `row` cheaper at a time, for as long as it stays a plan."""
        moves, cost = self._moves, math.inf
        while moves.compute_cost(row) < cost * (1 - MIN_IMPROVEMENT):
            cost = moves.compute_cost(row)
            self._update_incumbent(row)
            table = {
                feature: self._list_cheaper_candidates(feature, value)
                for feature, value in enumerate(row)
                if value != moves.cheapest_row[feature]
            }
            if table:
                variants = yield from self._evaluate_moves(row, table)
                row = variants.find_cheapest_plan() or row
        self._update_incumbent(row)

    def _list_cheaper_candidates(self, feature: int, value: FeatureValue) -> Candidates:
        """List moves that are cheaper than `value`. A sample is densest next to it."""
        moves, cheapest = self._moves[feature], self._moves.cheapest_row[feature]
        slack = moves.compute_cost(value) - moves.compute_cost(cheapest)
        candidates = list_candidates(self._engine, feature, moves, slack, len(RETREAT_FRACTIONS))
        if candidates.is_complete or not (isinstance(moves.domain, Range) and is_number(value)):
            return candidates
        numbers = value + (cheapest - value) * RETREAT_FRACTIONS
        numbers = np.concatenate(moves.grid.find_neighbors(numbers)) if moves.grid else numbers
        numbers = moves.find_nearest(numbers, numbers)
        return build_candidates(self._engine, feature, moves, numbers, slack)


class _Variants(NamedTuple):
    """Copies of `row`, each with one feature set to one value, and their costs and margins."""

    row: Row
    features: NDArray[np.intp]
    values: list[FeatureValue]
    costs: FloatArray
    margins: FloatArray

    def build_row(self, index: int) -> Row:
        """Return the copy at `index`."""
        feature = self.features[index]
        return (*self.row[:feature], self.values[index], *self.row[feature + 1 :])

    def find_cheapest_plan(self) -> Row | None:
        """Return the cheapest copy that meets the requirements, if any does."""
        indices = np.flatnonzero(self.margins >= 0)
        return self.build_row(indices[self.costs[indices].argmin()]) if len(indices) else None


def _subsample_candidates(candidates: Candidates) -> Candidates:
    """Return evenly spaced candidates, at most twice `SAMPLE_SIZE`, with the first and the last."""
    count = len(candidates.values)
    indices = np.linspace(0, count - 1, min(count, 2 * SAMPLE_SIZE)).round().astype(np.intp)
    values = [candidates.values[index] for index in indices]
    return Candidates(values, candidates.codes[indices], candidates.extra_costs[indices], False)
