"""A search for an order statistic of many rows' maxima, and the top-k oracle that uses it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.deadline import Deadline
from suffice.engines.base import Search, SearchState
from suffice.engines.points import Point, find_differing_features
from suffice.engines.scaled import ScaledSearch
from suffice.explain.context import ProblemContext
from suffice.explain.problems.oracle import RowSearch
from suffice.explain.problems.pairwise import PairwiseOracle
from suffice.models.outputs.links import Link
from suffice.models.outputs.objectives import Objective, RawOutputs
from suffice.space.domains import Domain
from suffice.space.space import Box, Row

ITEM_SLACK_FRACTION = 0.1  # the item's part of the slack between it and its k-th best rival
MAX_BATCH_SIZE = 256  # rows that are bounded or evaluated in one call
MAX_SEARCHES_PER_ITERATION = 32
MAX_ROWS_WITHOUT_TRANSFER = 2  # to raise so few rows, searching is cheaper than reusing a witness

_ALL_ROWS = slice(None)


class RivalRows(NamedTuple):
    """The items of a list other than the one that is explained."""

    indices: list[int]  # among all the items
    rows: list[Row]
    points: Point
    outputs: RawOutputs
    domains: list[tuple[Domain, ...]]  # of each row
    hull: tuple[Domain, ...]  # contains all of those; without a scope, it is each of them


class OrderStatisticSearch(Search):
    """Bounds the `rank`-th greatest of the rivals' maxima, each over the box around its row.

    The box of `set_box` gives the fixed features of all those boxes. Most rows need no search of
    their own: a root bound keeps many below the target and, unless a scope gives each row its own
    domains, the free values that raise one row above it usually raise many more.

    Parameters
    ----------
    context, objective
        The engine and the constraints of the searches, and what they maximize.
    rivals
        The rows whose maxima are ranked.
    rank
        Counted from 1, the greatest.
    get_link
        Given a NumPy index of some rivals, returns the map to apply to their objective values.
        None to compare the values as they are.
    needs_witness
        Whether the searches must locate their witnesses.
    """

    def __init__(
        self,
        context: ProblemContext,
        objective: Objective,
        rivals: RivalRows,
        rank: int,
        get_link: Callable[[Any], Link] | None,
        *,
        needs_witness: bool,
    ) -> None:
        super().__init__()
        self._context = context
        self._engine = engine = context.engine
        self._objective = objective
        self._rank = rank
        self._get_link = get_link
        self._needs_witness = needs_witness
        self.row_indices = rivals.indices
        self._rows = rivals.rows
        self._domains = rivals.domains
        self._hull = rivals.hull
        self._instance_points = rivals.points
        values = engine.compute_guaranteed_values(objective, rivals.points, rivals.outputs)
        self._instance_values = self._apply_link(values.astype(float), _ALL_ROWS)
        self._searches: dict[int, Search] = {}  # by rival, created on demand
        self._active_row: int | None = None  # whose search holds the buffers

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        self.release_buffers()
        row_count = len(self._rows)
        self._lower_bounds = self._instance_values.copy()
        self._witness_points = self._instance_points.copy()
        if not box.is_point:
            self._upper_bounds = np.full(row_count, np.inf)
        elif self._engine.has_rounding_error:
            self._upper_bounds = self._compute_root_bounds(box, _ALL_ROWS)
        else:
            self._upper_bounds = self._instance_values
        self.is_converged = False
        self._is_row_converged = np.full(row_count, box.is_point)
        self._needs_root_bound = np.ones(row_count, np.bool)
        self._donor_row: int | None = None  # whose witness is to be tried on other rows
        self._has_witness_points = True  # every lower bound is reached at its witness point
        self._update_bounds()

    def release_buffers(self) -> None:
        if self._active_row is not None:
            self._searches[self._active_row].release_buffers()
            self._active_row = None

    def tighten_bounds(self, target: float) -> None:
        """Raise enough rows above `target`, or bound enough below it, whichever takes fewer."""
        is_above = self._lower_bounds > target
        is_undecided = ~is_above & (self._upper_bounds > target)
        raise_count = self._rank - int(is_above.sum())
        bound_count = int(is_undecided.sum()) - raise_count + 1
        if raise_count > 0 and bound_count > 0:
            pending = np.flatnonzero(is_undecided & ~self._is_row_converged)
            pending = pending[np.argsort(self._lower_bounds[pending], kind="stable")]
            if not len(pending):  # the target is within the rounding error of some rows
                self.is_converged = target <= self.lower_bound
                if not self.is_converged:
                    self.tighten_bounds(self.lower_bound)
            elif self._donor_row is not None and raise_count > MAX_ROWS_WITHOUT_TRANSFER:
                highest = pending[::-1][: min(2 * raise_count, MAX_BATCH_SIZE)]
                self._transfer_witness(self._donor_row, highest)
            elif raise_count <= bound_count:
                self._tighten_rows(pending[::-1], raise_count, target)
            else:
                self._tighten_rows(pending, bound_count, target)
        self._update_bounds()

    def get_row_witnesses(self) -> dict[int, Row]:
        """Return new values, by item index, for just enough rows to reach `lower_bound`."""
        assert self._box is not None
        witnesses = {}
        for row in self._select_witness_rows().tolist():
            box = self._move_box(self._box, row)
            witness = self._context.decode_point(self._witness_points[row], box)
            witnesses[self.row_indices[row]] = witness
        return witnesses

    def get_changed_features(self) -> int:
        if not self._has_witness_points:
            return -1  # any feature may have changed
        rows = self._select_witness_rows()
        changed = find_differing_features(self._instance_points[rows], self._witness_points[rows])
        return self._context.constraints.find_connected(changed)

    def estimate_increases(self, box: Box) -> Iterator[NDArray[Any]]:
        row = int(np.argsort(-self._instance_values, kind="stable")[self._rank - 1])
        search = self._context.create_search(self._objective, needs_witness=self._needs_witness)
        return search.estimate_increases(self._move_box(box, row))

    def _move_box(self, box: Box, row: int) -> Box:
        """Return the box around one rival that has the fixed features of `box`."""
        return Box(self._domains[row], self._rows[row], box.fixed)

    def _select_witness_rows(self) -> NDArray[np.intp]:
        """Return just enough rows whose witnesses bring the statistic to `lower_bound`."""
        values, bound = self._instance_values, self.lower_bound
        raise_count = self._rank - np.count_nonzero(values >= bound)
        raised = np.flatnonzero((self._lower_bounds >= bound) & (values < bound))
        return raised[: max(0, raise_count)]

    def _transfer_witness(self, donor_row: int, rows: NDArray[np.intp]) -> None:
        """Try the free values of one row's witness in `rows`, and keep any improvements."""
        assert self._box is not None
        # Values that are allowed beside the donor's fixed ones may not be beside another row's.
        kept = self._context.constraints.find_connected(self._box.fixed)
        points, free = self._instance_points[rows], self._box._replace(fixed=kept).free_features
        points[:, free] = self._witness_points[donor_row, free]
        outputs = self._engine.compute_outputs(points).T
        values = self._engine.compute_guaranteed_values(self._objective, points, outputs)
        values = self._apply_link(values, rows)
        is_improved = values > self._lower_bounds[rows]
        improved_rows = rows[is_improved]
        self._lower_bounds[improved_rows] = values[is_improved]
        self._witness_points[improved_rows] = points[is_improved]
        self._donor_row = None

    def _tighten_rows(self, rows: NDArray[np.intp], max_count: int, target: float) -> None:
        """Give `rows` root bounds if the first has none; else advance up to `max_count` of them."""
        assert self._box is not None
        if self._needs_root_bound[rows[0]]:
            batch = rows[self._needs_root_bound[rows]][:MAX_BATCH_SIZE]
            root_bounds = self._compute_root_bounds(self._box, batch)
            self._upper_bounds[batch] = np.minimum(self._upper_bounds[batch], root_bounds)
            self._needs_root_bound[batch] = False
            return
        for row in rows[: min(max_count, MAX_SEARCHES_PER_ITERATION)].tolist():
            search = self._advance_row(row, target)
            if search.upper_bound > target:
                break

    def _advance_row(self, row: int, target: float) -> Search:
        """Advance the search of one row once, record its bounds, and return it."""
        assert self._box is not None
        if row != self._active_row:
            self.release_buffers()
        if row not in self._searches:
            search = self._context.create_search(self._objective, needs_witness=self._needs_witness)
            if self._get_link:
                search = ScaledSearch(search, self._get_link(row))
            self._searches[row] = search
        search = self._searches[row]
        self._active_row = row
        search.set_box(self._move_box(self._box, row))
        initial_step_count = search.step_count
        if search.lower_bound <= target < search.upper_bound and not search.is_converged:
            search.tighten_bounds(target)
        self.step_count += search.step_count - initial_step_count
        self._is_row_converged[row] = search.is_converged
        self._upper_bounds[row] = min(self._upper_bounds[row], search.upper_bound)
        if search.lower_bound > self._lower_bounds[row]:
            self._lower_bounds[row] = search.lower_bound
            if search.witness_point is None:
                self._has_witness_points = False
            else:
                self._witness_points[row] = search.witness_point[: self._instance_points.shape[1]]
                if search.lower_bound > target and self._domains[row] is self._hull:
                    self._donor_row = row
        return search

    def _compute_root_bounds(self, box: Box, rows: Any) -> NDArray[Any]:
        """Return a quick upper bound for each of `rows`, a NumPy index."""
        box = box._replace(domains=self._hull)
        bounds = self._engine.compute_root_bounds(self._objective, box, self._instance_points[rows])
        return self._apply_link(bounds, rows)

    def _apply_link(self, values: NDArray[Any], rows: Any) -> NDArray[Any]:
        """Map the objective values of `rows` to the units in which they are compared."""
        return self._get_link(rows)(values) if self._get_link else values

    def _update_bounds(self) -> None:
        """Set the bounds on the statistic from those on the rows."""
        index = len(self._rows) - self._rank
        self.lower_bound = np.partition(self._lower_bounds, index).item(index)
        self.upper_bound = np.partition(self._upper_bounds, index).item(index)


class TopKOracle(PairwiseOracle):
    """A `PairwiseOracle` on an item and its k-th best rival.

    The box of the first rival stands for the boxes of all the rivals.

    Parameters
    ----------
    context, deadline, link
        As for `PairwiseOracle`.
    item
        The item's index and its search.
    rival_search
        The search for the k-th best rival's score.
    is_inside
        Whether the outcome is that the item is in the top k.
    """

    def __init__(
        self,
        context: ProblemContext,
        item: RowSearch,
        rival_search: OrderStatisticSearch,
        deadline: Deadline,
        link: Link,
        *,
        is_inside: bool,
    ) -> None:
        self._item_index, self._item_search = item
        self._rival_search = rival_search
        rival = rival_search.row_indices[0], rival_search
        row_searches = [item, rival] if is_inside else [rival, item]
        super().__init__(context, row_searches, deadline, link, is_strict=not is_inside)

    def _advance_search(self) -> bool:
        """Give the rivals most of the slack, since they need many searches and the item one."""
        item, rivals = self._item_search, self._rival_search
        slack = max(0.0, -(item.lower_bound + rivals.lower_bound))
        target = item.lower_bound + ITEM_SLACK_FRACTION * slack
        if target >= item.upper_bound or item.step_count > rivals.step_count or item.is_converged:
            return super()._advance_search()
        item.tighten_bounds(target)
        return True

    def _collect_witnesses(self) -> dict[int, Row]:
        item_witness = self._item_search.get_witness()
        return {self._item_index: item_witness, **self._rival_search.get_row_witnesses()}
