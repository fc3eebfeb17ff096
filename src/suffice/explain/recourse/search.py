"""The search for the cheapest valid plan: branch and bound over move spaces, for every engine.

Each node asks the engine for its cheapest row that reaches the goal. If that row is not a valid
plan, the node is split to exclude it.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import count

from suffice._utils.bitsets import list_members
from suffice._utils.deadline import Deadline, Progress
from suffice.explain.float32_rounding import find_unstable_range
from suffice.explain.recourse.boxes import replace_values
from suffice.explain.recourse.branching import (
    Node,
    find_separating_box,
    partition_moves,
    restrict_feature,
)
from suffice.explain.recourse.goal import Goal
from suffice.explain.recourse.goal_search import GoalSearch
from suffice.explain.recourse.robustness import RobustnessChecker, Scenario, pin_features
from suffice.explain.recourse.simplification import (
    find_changed_features,
    shorten_changes,
    simplify_plan,
)
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domains import Choices, Range
from suffice.space.moves import MoveSpace
from suffice.space.space import Box, Row

MIN_STEPS = 4  # towards a first plan, whatever the timeout; a black box may be slow, and gets one
MAX_INVALID_ADVANCES = 16  # of an unfinished node whose best row is invalid, before it is split
REPAIR_PERIOD = 6  # each costly repair is tried on one in so many rows that are not robust
SUMMATION_TOLERANCE = 1e-12  # relative; costs that are summed in another order differ by less
INTEGER_TOLERANCE = 1e-6  # by which a bound may pass an integer cost, and still be rounded down
CONTINUOUS_TOLERANCE = 1e-9  # relative; it ends the bisection of a network's continuous features


class PlanSearch:
    """An anytime search for the cheapest row of `moves` that is allowed and reaches `goal`.

    It goes depth first until it has a plan, and best first after that. No step depends on a clock.

    Parameters
    ----------
    goal, moves, constraints, deadline
        What a plan must do, what it may do, the rows that exist, and the time limit.
    robust
        As for `Question.find_recourse`.
    min_cost
        A known lower bound on the cost.

    Attributes
    ----------
    best_row : Row or None
        The cheapest plan so far. None of its changes is needless.
    best_cost : float
        Its cost, or infinity.
    moves : MoveSpace
    """

    def __init__(
        self,
        goal: Goal,
        moves: MoveSpace,
        constraints: ConstraintSet,
        deadline: Deadline,
        *,
        robust: bool = False,
        min_cost: float = 0.0,
    ) -> None:
        self._goal, self.moves = goal, moves
        self._constraints, self._deadline = constraints, deadline
        self._robustness = RobustnessChecker(goal, moves, constraints, deadline) if robust else None
        self.best_row: Row | None = None
        self.best_cost = math.inf
        self._excluded_sets: list[int] = []
        self._visited: set[MoveSpace] = set()  # of the children of excluded sets, which overlap
        self._heap: list[tuple[tuple[float, ...], int, Node]] = []
        self._closed: list[Node] = []  # the nodes that cannot improve on `best_row`
        self._counter, self._repair_counter = count(), count()
        self._shortened_row: Row | None = None
        self._step_count = 0
        self._has_integer_costs = not any(item.unit_cost or item.fixed_cost % 1 for item in moves)
        self._is_continuous = goal.engine.has_rounding_error and any(
            isinstance(item.domain, Range) and not item.grid for item in moves
        )
        self._add_node(Node(moves, min_cost))
        self._offer_ties()

    @property
    def lower_bound(self) -> float:
        """A cost that no plan is below. It is infinite if none exists."""
        nodes = [*self._closed, *(node for _, _, node in self._heap)]
        bound = min((node.bound for node in nodes), default=math.inf)
        return self.best_cost if bound >= self.best_cost * (1 - SUMMATION_TOLERANCE) else bound

    @property
    def is_finished(self) -> bool:
        """Whether more time would change nothing."""
        return not self._heap or self._heap[0][-1].bound >= self._cutoff

    @property
    def is_optimal(self) -> bool:
        """Whether no plan is cheaper than `best_row`, up to the engine's rounding error bound."""
        if not self._goal.engine.has_rounding_error:
            return self.is_finished and self.lower_bound == self.best_cost
        is_open = (node.is_abandoned and node.bound < self._cutoff for node in self._closed)
        return self.is_finished and not any(is_open)

    def find_cheapest(self, fraction: float = 1.0, max_steps: float = math.inf) -> Row | None:
        """Search to the end or, given a plan, to `fraction` of the timeout or to `max_steps`."""
        while self.best_row is None or self._step_count < max_steps:
            if not self._take_step(1.0 if self.best_row is None else fraction):
                break
        return self.best_row

    def find_any(self) -> Row | None:
        """Search until there is a plan."""
        while self.best_row is None and self._take_step(1.0):
            pass
        return self.best_row

    def is_valid(self, row: Row) -> bool | None:
        """Return `check_plan(row)`, or False if float32 rounds a new value across a split."""
        return not self._find_unstable_change(row) and self.check_plan(row)

    def check_plan(self, row: Row) -> bool | None:
        """Return whether `row` is a plan, or None if its robustness is undecided."""
        if not (self.moves.allows_row(row) and self._constraints.allows_row(row)):
            return False
        if self._find_excluded_set(row) is not None or not self._goal.is_reached(row):
            return False
        return self._robustness.check_plan(row).holds if self._robustness else True

    def offer_row(self, row: Row | None) -> bool:
        """Adopt `row` if it is a plan that is cheaper than `best_row`, and return whether it is."""
        if row is None or self.moves.compute_cost(row) >= self.best_cost or not self.is_valid(row):
            return False
        self._adopt_plan(row, 0.0)
        return True

    def exclude_supersets(self, features: int) -> None:
        """Rule out the plans that change all of `features`, and start on the cheapest other one."""
        self._excluded_sets.append(features)
        self.best_row, self.best_cost = None, math.inf
        nodes = [*self._closed, *(node for _, _, node in self._heap)]
        self._closed, self._heap = [], []
        for node in nodes:
            search = node.search
            # A search under a cutoff may have skipped the next plan, unless it found its optimum.
            if not (search and search.is_finished and search.lower_bound >= search.best_cost):
                node.search = None
            node.advance_count, node.is_abandoned = 0, False
            self._push_node(node)
        self._offer_ties()

    @property
    def _cutoff(self) -> float:
        """The cost from which a plan is no improvement."""
        if self._has_integer_costs:
            return self.best_cost - 1 + 2 * INTEGER_TOLERANCE
        return self.best_cost * (1 - CONTINUOUS_TOLERANCE * self._is_continuous)

    def _offer_ties(self) -> None:
        """Offer the copies of rivals that reach the goal by a tie, which rounding would hide."""
        for rival in self._goal.tie_rows:
            box = Box(self.moves.domains, self.moves.row, 0)
            self.offer_row(self._goal.engine.find_equal_row(box, rival))

    def _take_step(self, fraction: float) -> bool:
        """Work on one node, and return True, unless the search is finished or out of time."""
        if self.is_finished:
            return False
        min_steps = 1 if self._goal.engine.is_exhaustive or self.best_row else MIN_STEPS
        is_timed = self._step_count >= min_steps
        if is_timed and self._deadline.has_expired(self._describe_progress, fraction):
            return False
        self._step_count += 1
        _, _, node = heapq.heappop(self._heap)
        row = self._advance_node(node)
        children = None if row is None else self._split_node(node, row)
        assert node.search is not None
        if children is not None:
            for child in children:
                self._add_node(child)
            return True
        is_undecided = row is not None and self.moves.compute_cost(row) < self._cutoff
        if not node.search.is_finished or (is_undecided and self._deadline.has_expired()):
            self._push_node(node)
        else:
            node.is_abandoned = is_undecided or node.search.is_sampled
            self._closed.append(node)
        return True

    def _advance_node(self, node: Node) -> Row | None:
        """Advance the search of `node`, and return its best row if that beats `best_row`."""
        cheapest = {feature: node.moves[feature].cheapest_value for feature, _ in node.scenario}
        offset = sum(node.moves[f].compute_cost(value) for f, value in cheapest.items())
        if node.search is None:
            node.search = GoalSearch(self._goal, pin_features(node.moves, dict(node.scenario)))
        search = node.search
        if not search.is_finished:
            search.run_steps(self._cutoff - offset)
        node.advance_count += 1
        node.bound = max(node.bound, search.lower_bound + offset)
        if self._has_integer_costs and node.bound < math.inf:
            node.bound = float(math.ceil(node.bound - INTEGER_TOLERANCE))
        if search.best_row is None:
            return None
        row = replace_values(search.best_row, cheapest)
        return row if self.moves.compute_cost(row) < self._cutoff else None

    def _split_node(self, node: Node, row: Row) -> list[Node] | None:
        """Return nodes that replace `node` because `row` is invalid, or None to keep it.

        `row` is adopted if it is a plan, and otherwise a repair of it is tried.
        """
        assert node.search is not None
        is_due = (
            node.search.is_finished
            or self.best_row is None
            or node.advance_count >= MAX_INVALID_ADVANCES
        )
        if (features := self._find_excluded_set(row)) is not None:
            return list(self._split_on_set(node, features)) if is_due else None
        if unstable := self._find_unstable_change(row):
            return self._split_on_range(node, *unstable)
        if not self._constraints.allows_row(row):
            domains = node.moves.domains
            self.offer_row(self._constraints.find_allowed_row(domains, row))
            if not is_due:
                return None
            parts = map(node.moves.restrict_values, self._constraints.split_domains(domains, row))
            return [node.create_child(moves) for moves in parts if moves]
        if self._robustness:
            holds, scenario = self._robustness.check_plan(row)
            if not holds:
                self._repair_robustness(row, scenario)
                if scenario is None or not is_due:
                    return None
                return self._split_on_scenario(node, row, scenario)
        self._adopt_plan(row, min(node.bound, self.lower_bound))
        return None

    def _repair_robustness(self, row: Row, scenario: Scenario | None) -> None:
        """Look for a robust plan near `row`, which fails in `scenario`. Costly steps take turns."""
        robustness, phase = self._robustness, next(self._repair_counter) % REPAIR_PERIOD
        assert robustness is not None
        if phase == 0 and scenario is not None:
            self.offer_row(robustness.complete_plan(row, scenario, self._cutoff))
        self.offer_row(robustness.move_to_ends(row))
        if phase == REPAIR_PERIOD - 1 and self.best_row and self.best_row != self._shortened_row:
            features = list_members(find_changed_features(self.moves.row, self.best_row))
            self.offer_row(shorten_changes(self.moves, self.best_row, features, self.is_valid))
            self._shortened_row = self.best_row

    def _split_on_set(self, node: Node, features: int) -> Iterator[Node]:
        """Yield a child for each of `features`, in which that feature keeps its value."""
        for feature in list_members(features):
            moves = restrict_feature(node.moves, feature, Choices((node.moves.row[feature],)))
            if moves and moves not in self._visited:
                self._visited.add(moves)
                yield node.create_child(moves)

    def _split_on_range(self, node: Node, feature: int, excluded: Range) -> list[Node]:
        """Split `node` so that no child changes `feature` to a value of `excluded`."""
        _, parts = partition_moves(node.moves, {feature: excluded})
        original = node.moves.row[feature]
        if original in excluded and (
            kept := restrict_feature(node.moves, feature, Choices((original,)))
        ):
            parts.append(kept)
        return list(map(node.create_child, parts))

    def _split_on_scenario(self, node: Node, row: Row, scenario: Scenario) -> list[Node] | None:
        """Split `node` so that the part with `row` is searched under `scenario`, where it fails."""
        assert self._robustness is not None
        node.rows = {**node.rows, node.scenario: row}
        trigger = self._robustness.build_trigger(scenario, row, node.moves)
        inside, outside = partition_moves(node.moves, trigger)
        other = node.rows.get(scenario)
        if not outside and other is not None and inside.allows_row(other):
            # Each of two scenarios defeats the other's best row, so separate those rows.
            features = sorted(set(range(len(row))) - dict(scenario).keys())
            side = find_separating_box(self._goal.engine, node.moves, row, other, features)
            if side is None:
                return None
            inside, outside = partition_moves(node.moves, side)
        return [node.create_child(inside, scenario), *map(node.create_child, outside)]

    def _adopt_plan(self, row: Row, min_cost: float) -> None:
        """Make the plan `row` the best one, without needless changes. None is below `min_cost`."""

        def is_valid(candidate: Row) -> bool | None:
            if self._goal.engine.is_exhaustive and self._deadline.has_expired():
                return None
            cost = self.moves.compute_cost(candidate) * (1 + SUMMATION_TOLERANCE)
            return cost >= min_cost and self.is_valid(candidate)

        row = simplify_plan(self.moves, self._constraints, row, is_valid)
        had_plan = self.best_row is not None
        self.best_row, self.best_cost = row, self.moves.compute_cost(row)
        if not had_plan:
            nodes, self._heap = [node for _, _, node in sorted(self._heap)], []
            for node in nodes:
                self._push_node(node)

    def _find_unstable_change(self, row: Row) -> tuple[int, Range] | None:
        """Return a feature whose new value float32 rounds across a split, and all such values."""
        for feature, (moves, value) in enumerate(zip(self.moves, row, strict=True)):
            is_rounded = moves.is_float32 and value != moves.original
            if is_rounded and (unstable := find_unstable_range(self._goal.engine, feature, value)):
                return feature, unstable
        return None

    def _find_excluded_set(self, row: Row) -> int | None:
        """Return an excluded set whose features `row` all changes."""
        if not self._excluded_sets:
            return None
        changed = find_changed_features(self.moves.row, row)
        return next((item for item in self._excluded_sets if not item & ~changed), None)

    def _add_node(self, node: Node) -> None:
        """Queue a new node, after propagating the constraints, unless it has no allowed row."""
        if self._constraints:
            domains = self._constraints.narrow_domains(node.moves.domains)
            if domains is None or (moves := node.moves.restrict_values(domains)) is None:
                return
            node.moves = moves
        node.bound = max(node.bound, node.moves.compute_cost(node.moves.cheapest_row))
        self._push_node(node)

    def _push_node(self, node: Node) -> None:
        """Queue `node`, unless it is proved to have no plan."""
        priority: tuple[float, ...] = (node.bound, -node.depth)
        if self.best_row is None:
            priority = (node.advance_count, -node.depth, node.bound)
        if node.bound < math.inf:
            heapq.heappush(self._heap, (priority, next(self._counter), node))

    def _describe_progress(self) -> Progress:
        """Return the fraction of the best cost that the lower bound has reached."""
        has_plan = 0 < self.best_cost < math.inf
        return Progress("Plan search", self.lower_bound / self.best_cost if has_plan else None)
