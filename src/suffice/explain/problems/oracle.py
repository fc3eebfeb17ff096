"""The sufficiency oracle: it tightens the bounds of searches until they decide an outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_mask
from suffice._utils.deadline import Deadline, Progress
from suffice.algorithms.oracle import Oracle, ScreeningResult
from suffice.engines.base import Search
from suffice.explain.context import ProblemContext
from suffice.explain.problems.ties import TieResolver, TieVerdict
from suffice.explain.progress import summarize_progress
from suffice.space.space import Box, Row

MAX_RESIDENT_SEARCHES = 4  # with more searches than this, they share one set of buffers

type RowSearch = tuple[int, Search]  # a search, after the index of the row whose box it covers


class IncreaseEstimate(NamedTuple):
    """How far freeing each feature alone can raise the objective of each search."""

    increases: NDArray[np.float64]  # shape (search_count, feature_count)
    is_complete: bool  # False if the deadline expired first


class SufficiencyOracle(Oracle, ABC):
    """Decides whether fixing a set of features guarantees an outcome.

    Each search maximizes an objective over the box around one row. A subclass defines how their
    bounds decide the outcome, and which search to advance next.

    Parameters
    ----------
    context
        The model and the rows of the question.
    row_searches
        Each search, with the index of its row.
    deadline
        Limits all the checks together.

    Attributes
    ----------
    is_tie : bool
        Whether the last set that sufficed has a margin of exactly 0.
    tie_resolver : TieResolver or None
        Set for a ranking, on an engine with a rounding error.
    """

    def __init__(
        self, context: ProblemContext, row_searches: Sequence[RowSearch], deadline: Deadline
    ) -> None:
        self._row_searches = row_searches
        self._searches = [search for _, search in row_searches]
        self._shares_buffers = len(row_searches) > MAX_RESIDENT_SEARCHES
        self._open_boxes = {  # of each row, with no element fixed
            index: Box(
                context.get_domains(index), context.rows[index].values, context.inert_features
            )
            for index, _ in row_searches
        }
        self._feature_count = len(context.space.names)
        self._universe = context.universe
        self._deadline = deadline
        self._check_count = 0
        self._tie_verdict: TieVerdict | None = None  # set if a tie decided the last check
        self.is_tie = False
        self.tie_resolver: TieResolver | None = None

    @abstractmethod
    def _decide_from_bounds(self) -> bool | None:
        """Return the verdict that the current bounds imply, or None if they imply none.

        If the verdict is True, it also sets `is_tie`.
        """

    @abstractmethod
    def _advance_search(self) -> bool:
        """Advance one search. Return False if all that could decide the check have converged."""

    @abstractmethod
    def _compute_current_margin(self) -> float:
        """Return the margin at the witnesses. It is exact once every search meets its target."""

    @abstractmethod
    def _find_refuting_features(self, objective_values: NDArray[np.float64]) -> NDArray[np.bool]:
        """Return a mask of the features whose freeing changes the outcome.

        `objective_values[s, f]` is the value of search `s` with only feature `f` freed.
        """

    @abstractmethod
    def _is_refuted_at(self, objective_values: list[float]) -> bool:
        """Return whether these values of the refuting searches certainly change the outcome."""

    def _get_refuting_searches(self) -> Sequence[RowSearch]:
        """Return the searches whose witnesses change the outcome, after a refutation."""
        return self._row_searches

    def _get_margin_target(self, search: Search) -> float:
        """Return the value up to which the maximum of `search` cannot change the margin."""
        return search.lower_bound

    def has_expired(self) -> bool:
        return self._deadline.has_expired(self._describe_progress)

    def build_boxes(self, features: int) -> dict[int, Box]:
        """Return each row's box, by row index, with `features` and the given features fixed."""
        universe = self._universe
        features |= universe.given
        return {
            index: Box(box.domains, box.row, box.fixed | universe.get_row_features(features, index))
            for index, box in self._open_boxes.items()
        }

    def check_sufficiency(self, features: int, max_iterations: float = math.inf) -> bool | None:
        return self.check_boxes(self.build_boxes(features), max_iterations)

    def check_boxes(self, boxes: dict[int, Box], max_iterations: float = math.inf) -> bool | None:
        """Decide whether the outcome holds at every point of some boxes.

        Parameters
        ----------
        boxes
            The box of each row, by row index.
        max_iterations
            The maximum number of times to advance a search.

        Returns
        -------
        bool or None
            None if the deadline or `max_iterations` was reached, or if the outcome depends on the
            model's rounding.
        """
        has_expired, describe_progress = self._deadline.has_expired, self._describe_progress
        # The first check always starts, since its initial bounds often decide it.
        if self._check_count and has_expired(describe_progress):
            return None
        self._start_searches(boxes)
        iteration_count = 0
        while (holds := self._decide_from_bounds()) is None:
            iteration_count += 1
            if has_expired(describe_progress) or iteration_count > max_iterations:
                return None
            if not self._advance_search():
                return self._resolve_tie(boxes)
        return holds

    def screen_features(self, features: int) -> ScreeningResult:
        is_additive = self._searches and all(search.is_additive for search in self._searches)
        if not is_additive or self.has_expired():
            return ScreeningResult()
        self._start_searches(self.build_boxes(features))
        lower, upper = np.stack([search.compute_bounds_if_freed() for search in self._searches], 1)
        necessary = self._find_refuting_elements(lower)
        unprovable = self._find_refuting_elements(upper)
        return ScreeningResult(features & necessary, features & unprovable & ~necessary)

    def shrink_counterexample(self, order: Sequence[int]) -> int | None:
        if self._tie_verdict:
            return None
        row_searches = self._get_refuting_searches()
        get_row_features = self._universe.get_row_features
        restored = changed = 0
        for element in order:
            trial, values = restored | 1 << element, []
            for row_index, search in row_searches:
                value = search.evaluate_restored(get_row_features(trial, row_index))
                if value is None:
                    return None
                values.append(value)
            if self._is_refuted_at(values):
                restored = trial
            else:
                changed |= 1 << element
        for _, search in row_searches:
            self._suspend_search(search)
        return changed

    def compute_margin(self, features: int) -> float | None:
        """Return the worst-case margin with `features` fixed, or None if the deadline expires."""
        boxes = self.build_boxes(features)
        self._start_searches(boxes)
        for search in sorted(self._searches, key=lambda search: -search.lower_bound):
            target = self._get_margin_target(search)
            while target < search.upper_bound and not search.is_converged:
                if self.has_expired():
                    return None
                search.tighten_bounds(target)
                target = self._get_margin_target(search)
            self._suspend_search(search)
        if self.tie_resolver and self._decide_from_bounds() is None:
            if self._resolve_tie(boxes) is not None:
                return 0.0
            if self.has_expired():
                return None
        return self._compute_current_margin()

    def get_witnesses(self) -> dict[int, Row]:
        """Return new values, by row index, that change the outcome. Valid after a refutation."""
        return self._tie_verdict.witnesses if self._tie_verdict else self._collect_witnesses()

    def get_changed_features(self) -> int:
        """Return a set that every sufficient set intersects. Valid after a refutation."""
        return self._find_containing(self.get_row_changes())

    def get_row_changes(self) -> dict[int, int]:
        """Return the model's features that a refutation may have changed, by row index."""
        return self._tie_verdict.row_changes if self._tie_verdict else self._collect_changes()

    def estimate_increases(self, boxes: dict[int, Box]) -> IncreaseEstimate:
        """Estimate how far each free feature of `boxes` alone can raise each objective."""
        increases = np.zeros((len(self._searches), self._feature_count))
        is_complete = True
        for search_increases, (row_index, search) in zip(
            increases, self._row_searches, strict=True
        ):
            for batch_index, batch_increases in enumerate(
                search.estimate_increases(boxes[row_index])
            ):
                search_increases += batch_increases
                if batch_index and self.has_expired():
                    is_complete = False
                    break
            self._suspend_search(search)
        return IncreaseEstimate(increases, is_complete)

    def estimate_margin_costs(self) -> list[float]:
        """Estimate, for each element, how much of the margin is lost if it alone is freed."""
        increases = self.estimate_increases(self.build_boxes(0)).increases
        row_costs = increases if self._universe.has_row_copies else [increases.sum(axis=0)]
        sum_by_family = self._universe.families.sum_by_family
        return [cost for costs in row_costs for cost in sum_by_family(costs).tolist()]

    def sort_by_margin_cost(self, features: list[int]) -> list[int]:
        """Sort `features` by ascending margin cost, the deletion order that tends to free most."""
        return sorted(features, key=self.estimate_margin_costs().__getitem__)

    def _resolve_tie(self, boxes: dict[int, Box]) -> bool | None:
        """Decide a check whose searches have converged inside the rounding error bound."""
        if self.tie_resolver:
            item_search = dict(self._row_searches)[self.tie_resolver.item_index]
            extreme_row = item_search.get_witness()
            self._tie_verdict = self.tie_resolver.resolve_tie(boxes, extreme_row, self._deadline)
        if not self._tie_verdict:
            return None
        self.is_tie = self._tie_verdict.holds
        return self._tie_verdict.holds

    def _collect_witnesses(self) -> dict[int, Row]:
        """Return the witnesses of the refuting searches, by row index."""
        return {index: search.get_witness() for index, search in self._get_refuting_searches()}

    def _collect_changes(self) -> dict[int, int]:
        """Return the model's features in which those witnesses differ from their rows."""
        searches = self._get_refuting_searches()
        return {index: search.get_changed_features() for index, search in searches}

    def _find_refuting_elements(self, objective_values: NDArray[np.float64]) -> int:
        """Return the elements that have a member for which `_find_refuting_features` is true."""
        row_masks = self._find_refuting_features(objective_values).reshape(-1, self._feature_count)
        return self._find_containing(dict(enumerate(map(from_mask, row_masks))))

    def _find_containing(self, features_by_row: dict[int, int]) -> int:
        """Return the elements that contain any of some sets of model features, by row index."""
        elements = 0
        for row_index, features in features_by_row.items():
            elements |= self._universe.find_containing(features, row_index)
        return elements

    def _start_searches(self, boxes: dict[int, Box]) -> None:
        """Begin a new check by moving each search to its row's box."""
        self._check_count += 1
        self._tie_verdict = None
        for row_index, search in self._row_searches:
            search.set_box(boxes[row_index])
            self._suspend_search(search)

    def _suspend_search(self, search: Search) -> None:
        """Release the buffers of `search` if the searches share them."""
        if self._shares_buffers:
            search.release_buffers()

    def _describe_progress(self) -> Progress:
        """Return the progress of the current check."""
        return summarize_progress(f"Check {max(1, self._check_count)}", self._searches)
