"""Resumable branch and bound for one flat network on one box, without the model's rounding."""

import math

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.networks.kernels import entry
from suffice.engines.networks.kernels.layout import CODE, STATUS, FlatNetwork, Records, SegmentBox
from suffice.engines.networks.regions import UNRESOLVED_CODE, InputRegion

INITIAL_STACK_DEPTH = 32
MAX_STACK_SIZE = 2**26  # floats
# For one call of the kernel. A step takes about a nanosecond.
MIN_STEP_BUDGET = 200_000
MAX_STEP_BUDGET = 20_000_000


class BranchAndBoundSolver:
    """The owner of the arrays on which `kernels.entry.advance_search` works.

    Parameters
    ----------
    network
        Its last unit is the objective.
    region
        The segments of every feature.
    instance
        The encoded point that gives the fixed features their values.
    fixed
        A mask of the fixed features.
    start
        An encoded point of the box, as the first incumbent.

    Attributes
    ----------
    point
        The encoded incumbent. Its codes are all resolved.
    lower_bound, upper_bound
        The objective at `point`, and a bound on its maximum in the box.
    error_bound
        A bound on the rounding error of the model's raw outputs in the box.
    is_converged
        The gap is within the tolerance, or no further search can narrow it.
    """

    lower_bound: float
    error_bound: float
    _box: SegmentBox
    _stack: FloatArray
    _depth: int
    _level: float  # the highest level at which a node was pruned

    def __init__(
        self,
        network: FlatNetwork,
        region: InputRegion,
        instance: FloatArray,
        fixed: NDArray[np.bool],
        start: FloatArray,
    ) -> None:
        self._network = network
        self._instance = instance
        self._fixed = fixed
        self._status: Records = np.zeros(1, STATUS)
        self.point = start.copy()
        self.upper_bound = math.inf
        self.step_count = 0
        self.is_converged = False
        self._restart_search(region)

    def advance_search(self, level: float, goal: float, tolerance: float) -> None:
        """Search for a bounded number of steps.

        Parameters
        ----------
        level
            Nodes are pruned at or below it, in order to reach `upper_bound <= level`.
        goal
            The search pauses once `lower_bound > goal`.
        tolerance
            Smaller improvements of `lower_bound` are not looked for.
        """
        if not self._depth:  # the last search ended at a higher level
            self._restart_search(self._region)
        if self._depth == len(self._stack) and not self._grow_stack():
            return
        goal = max(goal, self.lower_bound)
        thresholds = level, goal, tolerance
        step_budget = min(max(MIN_STEP_BUDGET, self.step_count // 2), MAX_STEP_BUDGET)
        entry.advance_search(
            self._network, self._box, self._stack, self._status, self.point, thresholds, step_budget
        )
        # One `item()` is several times as fast as reading the fields by name.
        self.lower_bound, bound, pruned_bound, _, self._depth, step_count, _ = self._status.item()
        self.upper_bound = min(self.upper_bound, bound)
        self.step_count += step_count + 1
        self._level = max(self._level, level, self.lower_bound + tolerance)
        has_unsplittable_node = pruned_bound > self._level
        if self._region.encoder.nonlinear_inputs and (self.point[CODE] == UNRESOLVED_CODE).any():
            self._resolve_witness(goal, tolerance)
        is_gap_closed = self.upper_bound <= self.lower_bound + 1.5 * tolerance
        self.is_converged = is_gap_closed or (has_unsplittable_node and not self._depth)

    def _restart_search(self, region: InputRegion) -> None:
        """Start from the root of `region`, keeping the incumbent and the upper bound."""
        self._region = region
        self._level = -math.inf
        self._box = region.create_box(self._instance, self._fixed)
        node_size = 2 * len(region.segments) + 3 * len(self._network.units) + 1
        self._stack = np.empty((INITIAL_STACK_DEPTH, node_size))
        entry.start_search(self._network, self._box, self._stack, self._status, self.point)
        self.lower_bound, bound, _, self.error_bound, self._depth, *_ = self._status.item()
        self.upper_bound = min(self.upper_bound, bound)

    def _resolve_witness(self, goal: float, tolerance: float) -> None:
        """Move the incumbent to real feature values, and refine the region if that loses much."""
        relaxed_point, relaxed_value = self.point.copy(), self.lower_bound
        self._region.resolve_codes(self.point)
        status, stack = self._status.copy(), np.empty_like(self._stack[:1])
        entry.start_search(self._network, self._box, stack, status, self.point)  # to evaluate it
        self.lower_bound = self._status["lower_bound"] = status["lower_bound"].item()
        if self.lower_bound <= goal and self.lower_bound < relaxed_value - tolerance / 2:
            region = self._region.refine_around(relaxed_point)
            region.resolve_codes(relaxed_point)
            self.point = relaxed_point
            self._restart_search(region)

    def _grow_stack(self) -> bool:
        """Double the stack, or end the search at the size limit. Return whether it can go on."""
        if self._stack.size > MAX_STACK_SIZE:
            self.is_converged = True
        else:
            self._stack = np.concatenate([self._stack, np.empty_like(self._stack)])
        return not self.is_converged
