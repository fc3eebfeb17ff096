"""The cheapest row of a move space that reaches a goal, without constraints or robustness."""

import math
from collections import deque

from suffice.engines.cost_search import CostSearch
from suffice.explain.recourse.goal import Alternative, Goal
from suffice.space.moves import MoveSpace


class GoalSearch(CostSearch):
    """Takes the searches of the alternatives of `goal` in turn, over the same `moves`."""

    def __init__(self, goal: Goal, moves: MoveSpace) -> None:
        super().__init__()
        self._searches = [_AlternativeSearch(goal, item, moves) for item in goal.alternatives]
        self._queue = deque(self._searches)

    def run_steps(self, cutoff: float = math.inf) -> None:
        if self._queue:
            search = self._queue.popleft()
            search.run_steps(min(cutoff, self.best_cost))
            if search.best_cost < self.best_cost:
                self.best_row, self.best_cost = search.best_row, search.best_cost
            if not search.is_finished:
                self._queue.append(search)
        self.lower_bound = min((search.lower_bound for search in self._searches), default=math.inf)
        self.is_finished = not self._queue
        self.is_sampled = any(search.is_sampled for search in self._searches)


class _AlternativeSearch(CostSearch):
    """Searches under the necessary requirements, and the sufficient ones once those fall short."""

    def __init__(self, goal: Goal, alternative: Alternative, moves: MoveSpace) -> None:
        super().__init__()
        self._goal, self._alternative, self._moves = goal, alternative, moves
        self._relaxed: CostSearch | None = None
        self._strict: CostSearch | None = None

    def run_steps(self, cutoff: float = math.inf) -> None:
        engine, (necessary, sufficient, is_exact) = self._goal.engine, self._alternative
        relaxed = self._relaxed = self._relaxed or engine.create_cost_search(necessary, self._moves)
        if not self._advance_search(relaxed, cutoff) and necessary != sufficient:
            self._strict = self._strict or engine.create_cost_search(sufficient, self._moves)
        bound, self.is_finished = relaxed.lower_bound, relaxed.is_finished
        if self._strict and bound < min(cutoff, self.best_cost):
            self._advance_search(self._strict, cutoff)
            self.is_finished &= self._strict.is_finished
            if is_exact:
                bound = max(bound, self._strict.lower_bound)
        self.lower_bound = max(self.lower_bound, min(bound, cutoff, self.best_cost))

    def _advance_search(self, search: CostSearch, cutoff: float) -> bool:
        """Advance `search`, and return False if it finds a row that fails the exact test."""
        if not search.is_finished:
            search.run_steps(min(cutoff, self.best_cost))
            self.is_sampled |= search.is_sampled
        if search.best_row is not None and search.best_cost < min(cutoff, self.best_cost):
            if not self._goal.is_reached(search.best_row):
                return False
            self.best_row, self.best_cost = search.best_row, search.best_cost
        return True
