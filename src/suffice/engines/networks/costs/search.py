"""The `CostSearch` of networks and linear models."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.base import Engine
from suffice.engines.cost_search import Requirement
from suffice.engines.costs.base import GeneratorCostSearch, Steps
from suffice.engines.networks.costs.kernels.layout import (
    FEATURE,
    SEGMENT,
    STATUS,
    VERTEX,
    Problem,
    Stack,
)
from suffice.engines.networks.costs.kernels.search import advance_search
from suffice.engines.networks.costs.segments import MoveSegments
from suffice.engines.networks.evaluator import NetworkEvaluator
from suffice.engines.networks.kernels.layout import FlatNetwork, Records
from suffice.engines.networks.search import SAFETY_FACTOR
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.moves import MoveSpace

OPTIMALITY_GAP = 1e-6
SAMPLED_OPTIMALITY_GAP = 1e-4  # if a nonlinear step is known only at some values
INITIAL_STACK_DEPTH = 32
STEP_BUDGET = 3_000_000  # for one call of the kernel; a step takes about a nanosecond
MIN_ROUND_GROWTH, MAX_ROUND_GROWTH = 3, 10  # of the work from one target to the next


class NetworkCostSearch(GeneratorCostSearch):
    """A depth-first branch and bound, whose bound is a knapsack on an affine relaxation.

    The relaxation tightens as the budget falls. So unless a brief search finishes, or the model is
    linear, it deepens iteratively: each round excludes the plans under a higher target cost.

    Parameters
    ----------
    engine, requirements, moves
        As in `Engine.create_cost_search`.
    evaluator
        The engine's network.
    network
        The result of `build_requirement_network`.
    """

    def __init__(
        self,
        engine: Engine,
        requirements: Sequence[Requirement],
        moves: MoveSpace,
        evaluator: NetworkEvaluator,
        network: FlatNetwork,
    ) -> None:
        super().__init__(engine, requirements, moves)
        self._evaluator, self._network = evaluator, network

    def _run_search(self) -> Iterator[None]:
        is_linear = self._evaluator.is_linear
        if not is_linear:
            yield from self._search_greedily()
        if self._slack <= 0:
            return
        if not self._prepare_problem():
            self.is_sampled = True
            return
        if not (yield from self._search_below(math.inf, math.inf if is_linear else STEP_BUDGET)):
            yield from self._deepen_iteratively()
        self.is_sampled = self.lower_bound >= self._table.omitted_cost
        if self.best_row and self.lower_bound < self._limit * (
            1 - 2 * self._status["optimality_gap"]
        ):
            yield from self._move_back(self.best_row)  # the error bound is lower at a single row

    def _prepare_problem(self) -> bool:
        """Build the kernel's arrays. Return False if the rounding error allows no bound."""
        self._table = table = MoveSegments(self._evaluator, self._moves, self._slack)
        segments = table.segments
        self._problem, self._stack = _allocate_arrays(
            self._network, segments, table.features, table.knots
        )
        far_costs = segments["cost"] + segments["cost_rate"] * segments["length"]
        max_cost = np.maximum.reduceat(far_costs, table.features["segment_start"]).sum()
        self._max_target = 1.001 * float(max_cost) or 1.0
        self._status = status = self._problem.statuses[0]
        status["cost_unit"] = not (segments["cost_rate"].any() or (segments["cost"] % 1).any())
        status["optimality_gap"] = (
            SAMPLED_OPTIMALITY_GAP if table.has_sampled_knots else OPTIMALITY_GAP
        )
        status["reject_level"], status["accept_level"] = self._compute_levels()
        return math.isfinite(status["reject_level"])

    def _compute_levels(self) -> tuple[float, float]:
        """Return the values of the network's objective between which rounding decides."""
        rounding, error_bound = self._evaluator.rounding, self._table.bound_output_error()
        below, above = [], []
        for objective, threshold in self._requirements:
            if isinstance(objective, LinearObjective):
                error = (error_bound + rounding.link_error) * sum(map(abs, objective))
                error = SAFETY_FACTOR * error + 4 * math.ulp(threshold)
                below.append(rounding.shift_value(threshold, objective[0], -error) - threshold)
                above.append(rounding.shift_value(threshold, objective[0], error) - threshold)
            else:  # the network compares two terms
                boundary = self._evaluator.decision_boundary
                radius = rounding.compute_radius(boundary, np.array([error_bound])).item()
                below.append(-2 * SAFETY_FACTOR * radius)
                above.append(4 * SAFETY_FACTOR * radius)
        return min(below), max(above)

    def _deepen_iteratively(self) -> Steps[None]:
        """Search below rising targets, spaced so that each round takes several times the last."""
        target, previous_steps = self.lower_bound, STEP_BUDGET / MIN_ROUND_GROWTH
        increment = (min(self._limit, self._max_target) - target) / 4
        while target < math.inf:
            target = math.ceil(target + 0.5) if self._status["cost_unit"] else target + increment
            if target + increment / 2 >= min(self._limit, self._max_target):
                target = math.inf
            yield from self._search_below(target, math.inf)
            if target >= self._limit:
                return
            growth, previous_steps = self._step_count / previous_steps, self._step_count
            if growth > MAX_ROUND_GROWTH:
                increment /= 2
            elif growth < MIN_ROUND_GROWTH and previous_steps > STEP_BUDGET:
                increment *= 1.5
            yield

    def _search_below(self, target: float, max_steps: float) -> Steps[bool]:
        """Search the rows that cost under `target`. Return whether `max_steps` were enough."""
        status, self._step_count = self._status, 0
        self._reset_stack()
        while status["depth"] and self._step_count < max_steps:
            status["target"] = min(target, self._cutoff, self._max_target)
            status["best_cost"] = self.best_cost
            advance_search(self._problem, self._stack, STEP_BUDGET)
            self._step_count += int(status["step_count"])
            if status["best_cost"] < self.best_cost and not self._confirm_incumbent():
                status["accept_level"] *= 4
                self._reset_stack()
            open_bound = self._stack.lower_bounds[: status["depth"]].min(initial=target)
            bound = min(open_bound, status["closed_bound"], self._table.omitted_cost, self._limit)
            self.lower_bound = max(self.lower_bound, float(bound))
            if status["depth"]:
                self._extend_arrays()
                yield
        return not status["depth"]

    def _reset_stack(self) -> None:
        """Make the root the only node."""
        self._stack.segments[0] = np.outer([0, 1], self._table.segments["length"])
        self._stack.units[0] = [[-math.inf], [math.inf], [0.5], [1.0]]
        self._stack.lower_bounds[0] = self.lower_bound
        self._status["depth"], self._status["closed_bound"] = 1, math.inf

    def _confirm_incumbent(self) -> bool:
        """Keep the kernel's incumbent if it is a plan however the model rounds. Return if it is."""
        row = self._table.decode_incumbent()
        is_plan = self._compute_margins(self._engine.encode_row(row)[None]).item() >= 0
        if is_plan:
            self._update_incumbent(row)
        return is_plan

    def _extend_arrays(self) -> None:
        """Add the knots that the kernel asks for, and double the stack if it is full."""
        depth = self._status["depth"]
        if self._status["needs_knots"]:
            lows, highs = self._stack.segments[depth - 1]
            indices = np.flatnonzero(self._table.segments["needs_knots"] & (lows <= highs))
            self._table.add_knots(
                {index: (lows[index], highs[index]) for index in indices.tolist()}
            )
            self._problem = self._problem._replace(knots=self._table.knots)
        if depth == len(self._stack.lower_bounds):
            self._stack = Stack(*(np.concatenate([array, array]) for array in self._stack))


def compile_kernels(network: FlatNetwork) -> None:
    """Compile or load the kernels, by a call with an empty stack."""
    arrays = np.zeros(0, SEGMENT), np.zeros(0, FEATURE), np.zeros((2, 0))
    advance_search(*_allocate_arrays(network, *arrays), STEP_BUDGET)


def _allocate_arrays(
    network: FlatNetwork, segments: Records, features: Records, knots: FloatArray
) -> tuple[Problem, Stack]:
    """Return the kernel's arguments, with scratch buffers that suffice for every node."""
    unit_count = len(network.units)
    vertex_count = 1 + np.where(segments["knot_stop"], 4 * segments["part_count"], 2).sum()
    problem = Problem(
        network=network,
        segments=segments,
        features=features,
        knots=knots,
        vertices=np.zeros(vertex_count, VERTEX),
        forms=np.zeros((3, vertex_count, unit_count)),
        values=np.zeros((8, unit_count)),
        statuses=np.zeros(1, STATUS),
    )
    stack = Stack(
        segments=np.empty((INITIAL_STACK_DEPTH, 2, len(segments))),
        units=np.empty((INITIAL_STACK_DEPTH, 4, unit_count)),
        lower_bounds=np.empty(INITIAL_STACK_DEPTH),
    )
    return problem, stack
