"""Deciding a ranking inside the rounding error bound, where rows have equal model inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from suffice._utils.bitsets import from_indices
from suffice._utils.deadline import Deadline
from suffice.engines.base import Search
from suffice.engines.points import Point
from suffice.engines.scaled import ScaledSearch
from suffice.explain.context import ProblemContext
from suffice.models.outputs.scores import Score
from suffice.space.domains import Domain
from suffice.space.space import Box, Row


class TieVerdict(NamedTuple):
    """A verdict that depends on equal inputs having equal scores."""

    holds: bool
    witnesses: dict[int, Row]  # by row index, if it is a refutation
    row_changes: dict[int, int]  # the features in which each differs from its row


@dataclass(frozen=True)
class TieResolver:
    """Decides whether fewer than `k` rivals score strictly higher than an item.

    A pair is a list of two rows with `k = 1`. Two points tie if their model inputs and offsets are
    equal. Every other comparison must hold with the rounding error bound against it.

    Attributes
    ----------
    context : ProblemContext
        Its engine and its constraints.
    score : Score
        Without offsets.
    rows, points, offsets
        The values, the encoding and the offset of every item.
    position : int
        The index of the item among `rows`.
    k : int
    is_inside : bool
        Whether the outcome is that the item is in the top k.
    item_index : int
        The index of the item among the rows that vary.
    row_domains, hull
        If the rivals vary within a scope, every item's domains, and domains that contain them all.
    """

    context: ProblemContext
    score: Score
    rows: Sequence[Row]
    points: Point
    offsets: Sequence[float]
    position: int
    k: int
    is_inside: bool
    item_index: int = 0
    row_domains: Sequence[tuple[Domain, ...]] = ()
    hull: tuple[Domain, ...] = ()

    def resolve_tie(
        self, boxes: dict[int, Box], extreme_row: Row, deadline: Deadline
    ) -> TieVerdict | None:
        """Decide a check by exact ties.

        Parameters
        ----------
        boxes
            The boxes of the rows that vary, by row index.
        extreme_row
            The point of the item's box that is nearest to the other outcome.
        deadline
            The time limit of the call.

        Returns
        -------
        TieVerdict or None
            None if no exact tie decides the check, or if the deadline expires.
        """
        item_box = boxes[self.item_index]
        rival_boxes = (box for index, box in boxes.items() if index != self.item_index)
        point_box = item_box._replace(fixed=(1 << len(item_box.row)) - 1)
        rival_box = next(rival_boxes, point_box)  # its row is replaced by each rival's
        if self.is_inside:
            return self._prove_inside(item_box, rival_box, extreme_row, deadline)
        return self._refute_outside(rival_box, extreme_row, deadline)

    def bound_threshold(self) -> tuple[float, float]:
        """Return a lower and an upper bound on the model's own score for the k-th best rival."""

        def bound_kth_score(sign: int) -> float:
            bounds = self._bound_scores(self.points, sign) + self.offsets
            return float(np.sort(np.delete(bounds, self.position))[-self.k])

        return bound_kth_score(-1), bound_kth_score(1)

    def _prove_inside(
        self, item_box: Box, rival_box: Box, lowest_row: Row, deadline: Deadline
    ) -> TieVerdict | None:
        """Prove that fewer than k rivals outscore `lowest_row`, and that no point is lower."""
        engine = self.context.engine
        low, high = self._bound_item(lowest_row)
        hull_box = rival_box._replace(domains=self.hull or rival_box.domains)
        root_bounds = engine.compute_root_bounds(self.score.objective, hull_box, self.points)
        may_be_higher = self.score.link(root_bounds) + self.offsets > low
        higher_count = 0
        has_tie = False
        for index, box in self._iterate_rivals(may_be_higher, rival_box):
            is_tied = self._find_equal_row(index, box, lowest_row) is not None
            sub_boxes = engine.exclude_inputs(box, lowest_row) if is_tied else [box]
            searches = (self._run_search(index, sub_box, 1, low, deadline) for sub_box in sub_boxes)
            if all(search.upper_bound <= low for search in searches):
                has_tie |= is_tied
            else:
                higher_count += 1
            if higher_count >= self.k or deadline.has_expired():
                return None
        if not has_tie:
            return None
        for sub_box in engine.exclude_inputs(item_box, lowest_row):
            search = self._run_search(self.position, sub_box, -1, -high, deadline)
            if search.upper_bound > -high or deadline.has_expired():
                return None
        return TieVerdict(holds=True, witnesses={}, row_changes={})

    def _refute_outside(
        self, rival_box: Box, highest_row: Row, deadline: Deadline
    ) -> TieVerdict | None:
        """Find values for the rivals with which fewer than k outscore `highest_row`."""
        low, _ = self._bound_item(highest_row)
        target = math.nextafter(-low, -math.inf)
        may_be_higher = self._bound_scores(self.points, 1) + self.offsets > low
        rivals = list(self._iterate_rivals(may_be_higher, rival_box))
        higher_count = len(rivals)
        witnesses = {self.item_index: highest_row}
        changes = {self.item_index: _find_changes(self.rows[self.position], highest_row)}
        for index, box in rivals:
            if higher_count < self.k or deadline.has_expired():
                break
            row = self._find_equal_row(index, box, highest_row)
            if row is None and not box.is_point:
                search = self._run_search(index, box, -1, target, deadline)
                row = search.get_witness() if search.lower_bound > target else None
            if row is not None:
                higher_count -= 1
                if row != box.row:
                    witnesses[index] = row
                    changes[index] = _find_changes(box.row, row)
        if higher_count >= self.k:
            return None
        return TieVerdict(holds=False, witnesses=witnesses, row_changes=changes)

    def _iterate_rivals(self, mask: Point, box: Box) -> Iterator[tuple[int, Box]]:
        """Yield the index of each rival that `mask` selects, and `box` around its row."""
        for index in np.flatnonzero(mask).tolist():
            if index != self.position:
                domains = self.row_domains[index] if self.row_domains else box.domains
                yield index, Box(domains, self.rows[index], box.fixed)

    def _find_equal_row(self, index: int, box: Box, item_row: Row) -> Row | None:
        """Return a point of `box` at which rival `index` ties with `item_row`, if one is known."""
        if self.offsets[index] != self.offsets[self.position]:
            return None
        engine, constraints = self.context.engine, self.context.constraints
        row = engine.find_equal_row(box, item_row)
        if row is None or constraints.allows_row(row):
            return row
        equal_box = Box(box.domains, row, box.fixed | engine.used_features)
        return constraints.find_allowed_row(constraints.build_domains(equal_box), row)

    def _bound_item(self, row: Row) -> tuple[float, float]:
        """Return a lower and an upper bound on the model's own score for the item at `row`."""
        points, offset = self.context.engine.encode_row(row)[None], self.offsets[self.position]
        low, high = (self._bound_scores(points, sign).item() + offset for sign in (-1, 1))
        return low, high

    def _bound_scores(self, points: Point, sign: int) -> Point:
        """Return upper bounds on the scores if `sign` is 1, or lower bounds if it is -1."""
        engine, objective = self.context.engine, self.score.get_signed_objective(-sign)
        outputs = engine.compute_outputs(points).T
        guaranteed = engine.compute_guaranteed_values(objective, points, outputs)
        return np.asarray(self.score.link(-sign * guaranteed))

    def _run_search(
        self, index: int, box: Box, sign: int, target: float, deadline: Deadline
    ) -> Search:
        """Maximize `sign` times the score of row `index`, until it is decided against `target`."""
        score = self.score.add_offset(self.offsets[index])
        objective = score.get_signed_objective(sign)
        raw_search = self.context.create_search(objective, needs_witness=True)
        search = ScaledSearch(raw_search, score.get_signed_link(sign))
        search.set_box(box)
        while search.lower_bound <= target < search.upper_bound:
            if search.is_converged or deadline.has_expired():
                break
            search.tighten_bounds(target)
        return search


def _find_changes(old_row: Row, new_row: Row) -> int:
    """Return the set of features in which two rows differ."""
    return from_indices([index for index, value in enumerate(old_row) if value != new_row[index]])
