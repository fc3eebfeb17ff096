"""The search for the maximum of a nonlinear objective, such as a softmax probability.

Around a point, the objective gives an inner approximation: linear constraints under which it cannot
exceed the target. A linear search checks each constraint on a sub-box. If one is violated where the
objective is not, the sub-box is bisected between the two points, and each half is approximated
anew. This ends at the latest when every tree is constant on each sub-box.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray, FloatArray
from suffice.engines.base import SearchState
from suffice.engines.points import Point
from suffice.engines.trees.ensemble import FlatEnsemble
from suffice.engines.trees.kernels.evaluation import is_routed_left
from suffice.engines.trees.kernels.layout import Records
from suffice.engines.trees.search import BranchAndBoundSearch, CellSearch
from suffice.models.outputs.objectives import (
    InnerApproximation,
    LinearObjective,
    NonlinearObjective,
)
from suffice.space.space import Box

STEPS_PER_SUBBOX = 100_000  # the Python overhead of one sub-box, in kernel steps


class SubBox(NamedTuple):
    """A part of the box, and the point in it around which the objective is approximated."""

    cell_mask: BoolArray
    center: Point


class NonlinearSearch(CellSearch):
    """A depth-first search over sub-boxes.

    Parameters
    ----------
    ensemble
        The trees.
    objective
        The function of the raw outputs to maximize.
    """

    def __init__(self, ensemble: FlatEnsemble, objective: NonlinearObjective) -> None:
        super().__init__(ensemble)
        self._objective = objective
        self._linear_searches: dict[LinearObjective, BranchAndBoundSearch] = {}
        self._traversal: Iterator[None] | None = None

    def tighten_bounds(self, target: float) -> None:
        if self._traversal is None:
            self._traversal, self._max_target = self._explore_subboxes(), -math.inf
        # Finished sub-boxes are bounded only by the highest target of this traversal.
        self._max_target = max(self._max_target, target, self.lower_bound)
        try:
            next(self._traversal)
        except StopIteration:
            self._traversal = None
            self.upper_bound = max(self.lower_bound, min(self.upper_bound, self._max_target))

    def estimate_increases(self, box: Box) -> Iterator[FloatArray]:
        """Yield the increases of the tightest linear constraint: the objective may be flat."""
        self._update_box_encoding(box)
        outputs = self._ensemble.compute_outputs(self._row_point[None])[0]
        value = float(self._objective.evaluate(outputs))
        objectives = self._objective.build_inner_approximation(outputs, value).objectives
        if objectives:
            tightest = max(objectives, key=lambda objective: float(objective.evaluate(outputs)))
            search = self._get_linear_search(tightest)
            yield from search.estimate_increases(box)
            search.release_buffers()

    def release_buffers(self) -> None:
        for search in self._linear_searches.values():
            search.release_buffers()

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        self._update_box_encoding(box)
        self._fixed, self._traversal, self.lower_bound = box.fixed, None, -math.inf
        self._update_incumbent(np.array([inner.point if inner else self._row_point]))
        self.upper_bound = self.lower_bound if box.is_point else self._objective.upper_bound

    def _explore_subboxes(self) -> Iterator[None]:
        """Prove that no point exceeds `_max_target`, and yield after each bounded piece of work."""
        assert self.witness_point is not None
        stack = [SubBox(self._domain_mask, self.witness_point)]
        while stack:
            subbox, target = stack.pop(), self._max_target
            self.step_count += STEPS_PER_SUBBOX
            outputs = self._update_incumbent(subbox.center[None])[0]
            violated = None
            if self.lower_bound <= target:
                approximation = self._objective.build_inner_approximation(outputs, target)
                violated = yield from self._find_violated_constraint(subbox, approximation)
            if self.lower_bound > target:  # so the sub-box is repeated with a higher target
                if subbox.cell_mask[self.witness_point].all():
                    subbox = subbox._replace(center=self.witness_point)
                stack.append(subbox)
            elif violated:
                stack += self._bisect_subbox(subbox, violated)
            if stack:
                yield

    def _find_violated_constraint(
        self, subbox: SubBox, approximation: InnerApproximation
    ) -> Generator[None, None, LinearObjective | None]:
        """Return a linear objective that exceeds its limit in `subbox`, if there is one."""
        searches = [self._get_linear_search(objective) for objective in approximation.objectives]
        for search in searches:
            search.set_cell_box(subbox.cell_mask, self._fixed, subbox.center)
            search.release_buffers()
        # The limits depend on the lower bounds, so exceeding one calls for new limits first.
        while searches:
            limits = approximation.compute_limits([search.lower_bound for search in searches])
            for search, limit, objective in zip(
                searches, limits, approximation.objectives, strict=True
            ):
                if search.lower_bound > limit:
                    self._update_incumbent(np.array([*map(self._copy_witness_cells, searches)]))
                    return objective
            pairs = zip(searches, limits, strict=True)
            for search, limit in sorted(pairs, key=lambda pair: pair[1] - pair[0].lower_bound):
                yield from self._decide_constraint(search, limit)
                if search.lower_bound > limit:
                    break
            else:
                break
        return None

    def _decide_constraint(self, search: BranchAndBoundSearch, limit: float) -> Iterator[None]:
        """Run `search` until both bounds are on one side of `limit`, and yield if it is slow."""
        while search.lower_bound <= limit < search.upper_bound:
            previous_step_count = search.step_count
            search.tighten_bounds(limit)
            self.step_count += search.step_count - previous_step_count
            if search.step_count > STEPS_PER_SUBBOX:
                yield
        search.release_buffers()

    def _bisect_subbox(self, subbox: SubBox, violated: LinearObjective) -> list[SubBox]:
        """Return the half with the center and then the other; none if the outputs are constant."""
        far_point = self._copy_witness_cells(self._linear_searches[violated])
        changed = np.flatnonzero(far_point != subbox.center)
        if len(changed):
            feature, is_far = self._choose_steepest_cut(subbox, violated, far_point, changed)
        else:
            node = self._find_reachable_split(subbox, len(violated))
            if node is None:
                return []
            feature, directions = int(node.feature), self._ensemble.forest.directions
            cells = self._ensemble.cells[feature].cell_range
            is_left = np.array([is_routed_left(node, directions, cell) for cell in cells])
            is_far = is_left != is_routed_left(node, directions, far_point[feature])
            far_cells = np.array(cells)[is_far & subbox.cell_mask[cells]]
            far_point[feature] = far_cells[np.abs(far_cells - far_point[feature]).argmin()]
        cells = self._ensemble.cells[feature].cell_range
        near_mask, far_mask = subbox.cell_mask.copy(), subbox.cell_mask.copy()
        near_mask[cells.start : cells.stop] &= ~is_far
        far_mask[cells.start : cells.stop] &= is_far
        return [SubBox(near_mask, subbox.center), SubBox(far_mask, far_point)]

    def _choose_steepest_cut(
        self, subbox: SubBox, violated: LinearObjective, far_point: Point, changed: NDArray[np.intp]
    ) -> tuple[int, BoolArray]:
        """Return the feature that raises `violated` most, and its cells past half that change."""
        reverted = np.tile(far_point, (len(changed), 1))
        reverted[np.arange(len(changed)), changed] = subbox.center[changed]
        feature = int(changed[violated.evaluate(self._update_incumbent(reverted).T).argmin()])
        low, high = sorted((far_point[feature], subbox.center[feature]))
        line = np.tile(far_point, (high - low + 1, 1))
        line[:, feature] = range(low, high + 1)
        values = violated.evaluate(self._ensemble.compute_outputs(line).T)
        variation = np.abs(np.diff(values)).cumsum()
        cut = low + np.searchsorted(variation, variation[-1] / 2)
        is_above = np.array(self._ensemble.cells[feature].cell_range) > cut
        return feature, is_above == (far_point[feature] > cut)

    def _find_reachable_split(self, subbox: SubBox, output_count: int) -> Records | None:
        """Return a split that divides `subbox`, or `None` if every output is constant on it."""
        search = self._get_linear_search(LinearObjective((1.0,) * output_count))
        search.set_cell_box(subbox.cell_mask, self._fixed, subbox.center)
        node = search.find_reachable_split()
        search.release_buffers()
        return None if node is None else np.rec.array(node)

    def _update_incumbent(self, points: Point) -> FloatArray:
        """Make the best of `points` the witness if it is better, and return their raw outputs."""
        outputs = self._ensemble.compute_outputs(points)
        values = self._objective.evaluate(outputs.T)
        if values.max() > self.lower_bound:
            self.lower_bound, self.witness_point = float(values.max()), points[values.argmax()]
        return outputs

    def _get_linear_search(self, objective: LinearObjective) -> BranchAndBoundSearch:
        """Return the search for `objective`, which is created on first use."""
        if objective not in self._linear_searches:
            self._linear_searches[objective] = BranchAndBoundSearch(self._ensemble, objective)
        return self._linear_searches[objective]

    def _copy_witness_cells(self, search: BranchAndBoundSearch) -> Point:
        """Return the witness of `search` without its leaves."""
        assert search.witness_point is not None
        return search.witness_point[: len(self._row_point)].copy()
