"""The `CostSearch` of tree ensembles: the Python side of `kernels.search`."""

import math
from collections.abc import Sequence

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.cost_search import CostSearch, Requirement
from suffice.engines.points import Point
from suffice.engines.trees.buffers import SearchBuffers
from suffice.engines.trees.ensemble import FlatEnsemble
from suffice.engines.trees.kernels.layout import QuantizedObjective
from suffice.engines.trees.recourse.candidates import CellCosts
from suffice.engines.trees.recourse.kernels import layout
from suffice.engines.trees.recourse.kernels.search import (
    advance_cost_search,
    create_problem_handle,
)
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.moves import MoveSpace

STEP_BUDGET = 2_000_000  # of one call of `run_steps`. A step takes one to three nanoseconds
# A pass raises the lower bound only at its root and at its end. If the first takes more steps than
# this, shorter passes precede it, and each closes the next of these fractions of the gap.
MAX_FIRST_PASS_STEPS = 100_000_000
PASS_FRACTIONS = (1 / 5, 1 / 4, 1 / 3, 1 / 2)
_GAIN_LIMIT = 2.0**45  # exceeds any gain


class TreeCostSearch(CostSearch):
    """Branch and bound on a Lagrangian relaxation of the cost, from a greedy first plan.

    Costs that differ by less than `budget.COST_TOLERANCE` count as equal.

    Parameters
    ----------
    ensemble, cell_costs
        The trees, which also lend the search its buffers, and the converter for their cells.
    requirements
        At least one. Each objective is a `LinearObjective`.
    moves
        The rows to search.
    """

    _buffers: SearchBuffers | None = None

    def __init__(
        self,
        ensemble: FlatEnsemble,
        cell_costs: CellCosts,
        requirements: Sequence[Requirement],
        moves: MoveSpace,
    ) -> None:
        super().__init__()
        self._ensemble, self._cell_costs, self._moves = ensemble, cell_costs, moves
        self._cheapest = ensemble.encode_row(moves.cheapest_row)
        costs = cell_costs.compute_costs(moves, self._cheapest)
        self._problem = _allocate_problem(ensemble, requirements, costs, self._cheapest)
        self._handle, self._status = create_problem_handle(self._problem), self._problem.status[0]
        self.lower_bound = float(self._status["base_cost"])
        self._objective = LinearObjective(self._problem.weights[0].tolist())
        if len(requirements) > 1:  # the graph needs every tree that some requirement weights
            self._objective = LinearObjective(abs(self._problem.weights).max(axis=0).tolist())
        self._step_count, self._decoded_cost = 0, math.inf
        self._pass_limit, self._pass_fractions = math.inf, iter(PASS_FRACTIONS)
        self._is_first_pass = True

    def run_steps(self, cutoff: float = math.inf) -> None:
        if self.is_finished:
            return
        self._run_kernel(min(cutoff, self._pass_limit))
        status = self._status
        best_cost = float(status["best_cost"])
        if best_cost < self._decoded_cost:
            point = self._problem.incumbent[: len(self._cheapest)]
            self.best_row = self._cell_costs.decode_point(self._moves, self._cheapest, point)
            self.best_cost, self._decoded_cost = self._moves.compute_cost(self.best_row), best_cost

        limit, is_exhausted = min(cutoff, self.best_cost), status["stage"] == layout.EXHAUSTED
        bound = min(limit, self._pass_limit if is_exhausted else float(status["lower_bound"]))
        if status["is_integral"] and bound < limit:
            bound = min(limit, float(math.ceil(bound)))
        self.lower_bound = min(max(self.lower_bound, bound), self.best_cost)
        is_overdue = self._is_first_pass and self._step_count > MAX_FIRST_PASS_STEPS
        if self.lower_bound >= limit:
            self.is_finished = True
            self._release_buffers()
        elif is_exhausted or (is_overdue and limit < math.inf):
            fraction = next(self._pass_fractions, math.inf)
            self._pass_limit = self.lower_bound + fraction * (limit - self.lower_bound)
            self._is_first_pass = False
            status["stage"], status["budget"] = layout.UNBUILT, math.inf

    def _run_kernel(self, limit: float) -> None:
        """Continue the current pass for `STEP_BUDGET` steps, on plans that cost under `limit`."""
        if self._buffers is None:
            self._buffers = self._ensemble.acquire_buffers(self._objective)
            # The kernel overwrites the domain cells, so the buffers must forget their last mask.
            self._buffers.set_domain_cells(self._problem.costs < math.inf)
        limit, max_steps = float(min(limit, self.best_cost)), self._step_count + STEP_BUDGET
        while True:
            self._step_count, overflow = advance_cost_search(
                self._buffers.handle, self._handle, limit, self._step_count, max_steps
            )
            if not overflow:
                return
            self._buffers.grow_buffer(overflow)

    def _release_buffers(self) -> None:
        """Return the buffers to the ensemble's pool."""
        buffers, self._buffers = self._buffers, None
        if buffers:
            self._ensemble.idle_buffers.append(buffers)

    __del__ = _release_buffers


def _allocate_problem(
    ensemble: FlatEnsemble, requirements: Sequence[Requirement], costs: FloatArray, cheapest: Point
) -> layout.CostProblem:
    """Return the kernels' input, in the stage `GREEDY`."""
    forest, cell_count, feature_count = ensemble.forest, len(costs), len(cheapest)
    objectives = [ensemble.quantize_objective(item.objective).objective for item in requirements]
    records = [
        _quantize_threshold(objective, requirement.threshold, len(forest.roots))
        for objective, requirement in zip(objectives, requirements, strict=True)
    ]
    status = np.zeros(1, layout.COST_STATUS)
    status["best_cost"] = status["budget"] = math.inf
    status["base_cost"] = math.fsum(costs[cheapest].tolist())
    status["is_integral"] = (np.floor(costs) == costs).all()
    gains = [objective.gains for objective in objectives]
    return layout.CostProblem(
        requirements=np.array(records, layout.REQUIREMENT),
        weights=np.array([objective.weights for objective in objectives]),
        gains=np.array(gains) if len(gains) > 1 else gains[0][None],
        costs=costs,
        cheapest=ensemble.create_traced_point(cheapest),
        incumbent=ensemble.create_traced_point(),
        point=ensemble.create_traced_point(),
        trial=ensemble.create_traced_point(),
        shortfalls=np.empty(cell_count, np.int64),
        last_trees=np.empty(feature_count, np.int64),
        merged_costs=np.empty(cell_count),
        min_costs=np.empty(feature_count),
        running_minima=np.empty((2, cell_count)),
        leaf_costs=np.empty(len(forest.nodes)),
        multipliers=np.zeros(len(requirements) + 1, layout.MULTIPLIER),
        saved_multipliers=np.empty((cell_count, len(requirements) + 1)),  # a split removes a cell
        status=status,
    )


def _quantize_threshold(
    objective: QuantizedObjective, threshold: float, tree_count: int
) -> tuple[float, int, int, int]:
    """Return a record of `layout.REQUIREMENT`."""

    def convert_to_gain(value: float) -> int:
        gain = (value - objective.offset) * objective.scale
        return math.floor(min(max(gain, -_GAIN_LIMIT), _GAIN_LIMIT))

    cutoff = convert_to_gain(threshold - objective.error_bound) - 1
    is_exact = math.isfinite(threshold) and objective.is_integral.any()
    integral_cutoff = convert_to_gain(math.ceil(threshold)) - 1 if is_exact else cutoff
    return threshold, cutoff, integral_cutoff, convert_to_gain(threshold) + tree_count
