"""The search for a maximum over the rows of a box that constraints allow, on any engine.

The engine's *relaxed search* may ignore constraints, so its upper bound holds for the allowed rows.
If its witness is not allowed, a nearby allowed row gives a lower bound, and the box is split to
exclude the witness.

A point is *allowed* if an allowed row of the box has its codes. With trees, such a row may differ
from the box's own row in features whose codes are the same.
"""

import heapq
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.base import Engine, Search, SearchState
from suffice.engines.points import Point, find_differing_features
from suffice.models.outputs.objectives import Objective
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import Domains
from suffice.space.domain_operations import find_nearest_value, subtract_domain
from suffice.space.domains import Range
from suffice.space.space import Box, Row


class _OpenNode(NamedTuple):
    """A part of the box that awaits a search. The least is the newest with the highest bound."""

    negated_bound: float
    negated_index: int
    box: Box


class ConstrainedSearch(Search):
    """Best-first branch and bound on the constraints that the relaxed search's witnesses violate.

    `witness_point` is always allowed. One relaxed search serves all the nodes in turn.

    Parameters
    ----------
    engine, objective
        The engine that searches, and what it maximizes.
    constraints
        The constraints on a row.
    domains
        They contain those of every box.
    """

    _root: Box  # the box with narrowed domains and an allowed row
    _node: Box  # the part of it that `_relaxation` searches
    _node_bound: float  # an upper bound in `_node`; -inf once it is split or closed

    def __init__(
        self, engine: Engine, objective: Objective, constraints: ConstraintSet, domains: Domains
    ) -> None:
        super().__init__()
        self._engine = engine
        self._objective = objective
        self._constraints = constraints
        self._domains = domains
        self._relaxation = self._create_relaxation()
        self.is_additive = self._relaxation.is_additive
        self._narrowed_features = constraints.features & ~self._relaxation.enforced_features
        self._last_box = Box((), (), 0)
        self._open_nodes: list[_OpenNode] = []
        self._node_count = 0

    @property
    def progress(self) -> float | None:
        return self._relaxation.progress if self._node is self._root else None

    def tighten_bounds(self, target: float) -> None:
        relaxation, level = self._relaxation, max(target, self.lower_bound)
        if self._get_open_bound() <= level:  # only converged nodes exceed it
            level = self.lower_bound
        if self._node_bound <= level:
            self._switch_node()
        elif not self._is_attained and (relaxation.lower_bound > level or relaxation.is_converged):
            self._split_node()
            self._switch_node()
        else:
            relaxation.tighten_bounds(max(level, relaxation.lower_bound))
        self._update_bounds()

    def get_witness(self) -> Row:
        assert self.witness_point is not None
        return decode_allowed_row(self._engine, self._constraints, self.witness_point, self._root)

    def get_changed_features(self) -> int:
        if self.witness_point is None or self._root.row is not self._last_box.row:
            return -1
        return self._constraints.find_connected(super().get_changed_features())

    def evaluate_restored(self, features: int) -> float | None:
        witness, relaxation = self.witness_point, self._relaxation
        if self._node is not self._root or relaxation.lower_bound != self.lower_bound:
            return None
        assert witness is not None
        if not np.array_equal(witness, relaxation.witness_point):  # type: ignore[arg-type]
            return None
        value = relaxation.evaluate_restored(features)
        if value is None or value == -math.inf:
            return value
        box = self._last_box._replace(fixed=self._last_box.fixed | features)
        return value if self._is_allowed(witness, box, features) else -math.inf

    def estimate_increases(self, box: Box) -> Iterator[NDArray[Any]]:
        """Yield the estimates without constraints, under which some features cannot move alone."""
        search = self._engine.create_search(self._objective, needs_witness=False)
        return search.estimate_increases(box)

    def compute_bounds_if_freed(self) -> FloatArray:
        """Free each unconstrained feature, with the constrained ones fixed as in the witness."""
        if not self.is_converged:
            self.tighten_bounds(self.lower_bound)
        constraints, root = self._constraints, self._root
        search = self._engine.create_search(self._objective, needs_witness=False)
        search.set_box(Box(root.domains, self.get_witness(), root.fixed | constraints.features))
        bounds = search.compute_bounds_if_freed()
        bounds[:, constraints.feature_indices] = self.lower_bound
        return bounds

    def release_buffers(self) -> None:
        self._relaxation.release_buffers()

    def _create_relaxation(self) -> Search:
        """Create a relaxed search of the engine."""
        search = self._engine.create_search(self._objective, needs_witness=True)
        search.add_constraints(self._constraints, self._domains)
        return search

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        self._open_nodes.clear()
        self._converged_bound, self._finished_step_count = -math.inf, 0
        self.lower_bound, self.witness_point = -math.inf, None
        if not self._update_root(box):
            self._node_bound = -math.inf
            self._update_bounds()
            return
        if inner and inner.point is not None and self._is_row_allowed:
            self.lower_bound, self.witness_point = inner.lower_bound, inner.point
            # A newly free feature widens narrowed domains, in which `inner` is then no upper bound.
            if inner.box.fixed & ~box.fixed & self._narrowed_features:
                inner = inner._replace(upper_bound=math.inf)
        else:
            inner = None
        self._start_node(self._root, math.inf, inner)
        self._update_bounds()

    def _update_root(self, box: Box) -> bool:
        """Set `_root`, and return whether `box` has an allowed row."""
        constraints, last = self._constraints, self._last_box
        if box.row is not last.row:
            self._row_point = self._engine.encode_row(box.row)
            self._is_row_allowed = constraints.allows_row(box.row)
        self._last_box = box
        if not self._is_row_allowed:
            row = constraints.find_allowed_row(constraints.build_domains(box), box.row)
            self._root = self._node = box._replace(row=row or box.row)
            return row is not None
        features, domains = self._narrowed_features, box.domains
        if box.row is last.row and box.domains is last.domains:
            features, domains = features & (box.fixed ^ last.fixed), self._root.domains
        self._root = constraints.narrow_box(box, features, domains)
        return True

    def _start_node(self, node: Box, bound: float, inner: SearchState | None = None) -> None:
        """Move the relaxed search to `node`, whose row is allowed."""
        self._node, self._node_bound = node, bound
        self._examined_bound, self._is_attained = -math.inf, True
        self._relaxation.restart_search(node, inner)

    def _switch_node(self) -> None:
        """Put the current node aside, and start the one with the highest bound."""
        self._finished_step_count = self.step_count + 1
        self._push_node(self._node)
        self._node_bound = -math.inf
        if self._open_nodes:
            node = heapq.heappop(self._open_nodes)
            self._start_node(node.box, -node.negated_bound)

    def _push_node(self, box: Box) -> None:
        """Add a part of the current node to the open ones, unless it cannot beat the witness."""
        if self._node_bound > self.lower_bound:
            self._node_count += 1
            heapq.heappush(self._open_nodes, _OpenNode(-self._node_bound, -self._node_count, box))

    def _split_node(self) -> None:
        """Replace the current node with parts that exclude the relaxed search's witness."""
        constraints, node, point = self._constraints, self._node, self._relaxation.witness_point
        assert point is not None
        row = self._engine.decode_point(point, node)
        component = next(
            component
            for component in constraints.components
            if not self._is_allowed(point, node, component.features)
        )
        domains = constraints.build_domains(node)
        relation = component.find_violated(row)
        assert relation is not None
        features = [feature for feature in relation.features if not node.fixed >> feature & 1]
        cells = self._engine.find_cell_domains(point, node, features)
        # Bisection would approach the edge of a cell without reaching it, so cut there first.
        for feature, cell in zip(features, cells, strict=True):
            if isinstance(cell, Range) and cell.low < cell.high and cell != domains[feature]:
                parts = [cell, *subtract_domain(domains[feature], cell)]
                before, after = domains[:feature], domains[feature + 1 :]
                children = [constraints.narrow_domains((*before, part, *after)) for part in parts]
                break
        else:
            children = [*component.split_domains(domains, row)]
        for child in filter(None, reversed(children)):
            if start := constraints.find_allowed_row(child, row):
                self._push_node(Box(child, start, node.fixed))
        self._node_bound = -math.inf

    def _update_bounds(self) -> None:
        """Take the relaxed search's progress into account."""
        relaxation = self._relaxation
        if self._node_bound > -math.inf:
            self._node_bound = min(self._node_bound, relaxation.upper_bound)
            self.step_count = self._finished_step_count + relaxation.step_count
            if relaxation.lower_bound > max(self._examined_bound, self.lower_bound):
                self._examined_bound = relaxation.lower_bound
                self._is_attained = self._update_witness()
            if relaxation.is_converged and self._is_attained:
                self._converged_bound = max(self._converged_bound, self._node_bound)
                self._node_bound = -math.inf
        open_bound = self._get_open_bound()
        self.upper_bound = max(self.lower_bound, self._converged_bound, open_bound)
        self.is_converged = open_bound <= self.lower_bound

    def _get_open_bound(self) -> float:
        """Return an upper bound on the nodes in which a search can continue."""
        if not self._open_nodes:
            return self._node_bound
        return max(self._node_bound, -self._open_nodes[0].negated_bound)

    def _update_witness(self) -> bool:
        """Adopt or repair the relaxed witness. Return whether only rounding may lose some value."""
        relaxation, node, point = self._relaxation, self._node, self._relaxation.witness_point
        assert point is not None
        unchecked = self._constraints.features & ~relaxation.enforced_features
        feature_count, is_root = len(node.row), node is self._root
        if unchecked and is_root and self._is_row_allowed:
            allowed = self._row_point if self.witness_point is None else self.witness_point
            unchecked &= find_differing_features(allowed[:feature_count], point[:feature_count])
        if not unchecked or self._is_allowed(point, self._last_box if is_root else node, unchecked):
            self.lower_bound, self.witness_point = relaxation.lower_bound, point.copy()
            return True
        row = self._constraints.find_allowed_row(
            self._constraints.build_domains(node), self._engine.decode_point(point, node)
        )
        assert row is not None
        repaired = self._create_relaxation()
        repaired.set_box(Box(node.domains, row, (1 << feature_count) - 1))
        if repaired.lower_bound > self.lower_bound:
            self.lower_bound, self.witness_point = repaired.lower_bound, repaired.witness_point
        return repaired.upper_bound >= relaxation.lower_bound

    def _is_allowed(self, point: Point, box: Box, features: int) -> bool:
        """Return whether `point` is allowed in `box`, by the components that `features` touch."""
        for component in self._constraints.select_components(features):
            if _find_row_in_cells(self._engine, component, point, box, box.row) is None:
                return False
        return True


def decode_allowed_row(engine: Engine, constraints: ConstraintSet, point: Point, box: Box) -> Row:
    """Return an allowed row of `box` with the codes of the allowed `point`, close to `box.row`."""
    row = engine.decode_point(point, box)
    for component in constraints.components:
        if not component.allows_row(row):
            allowed_row = _find_row_in_cells(engine, component, point, box, row)
            assert allowed_row is not None
            row = allowed_row
    return row


def _find_row_in_cells(
    engine: Engine, component: ConstraintSet, point: Point, box: Box, row: Row
) -> Row | None:
    """Move the features of `component` in `row` to allowed values with the codes of `point`."""
    features = [feature for feature in component.feature_indices if not box.fixed >> feature & 1]
    cells = [*zip(features, engine.find_cell_domains(point, box, features), strict=True)]
    values = list(row)
    for feature, cell in cells:
        values[feature] = find_nearest_value(cell, row[feature])
    if component.allows_row(nearest := tuple(values)):  # usually so, which saves the propagation
        return nearest
    domains = list(component.build_domains(box))
    for feature, cell in cells:
        domains[feature] = cell
    return component.find_allowed_row(tuple(domains), row)
