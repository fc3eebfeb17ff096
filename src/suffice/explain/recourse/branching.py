"""The nodes of the plan search, and the ways to divide their move spaces."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from suffice.engines.base import Engine
from suffice.explain.recourse.boxes import replace_values
from suffice.explain.recourse.goal_search import GoalSearch
from suffice.explain.recourse.robustness import Scenario
from suffice.space.domain_operations import step_down, step_up, subtract_domain
from suffice.space.domains import Choices, Domain, Range, is_number
from suffice.space.moves import MoveSpace
from suffice.space.space import Row


@dataclass(slots=True)
class Node:
    """The plans of `moves`, of which none costs less than `bound`.

    Its search gives the features of `scenario` their further values, at their least cost. `rows`
    has the last result for each scenario that an ancestor searched.
    """

    moves: MoveSpace
    bound: float
    depth: int = 0
    scenario: Scenario = ()
    rows: Mapping[Scenario, Row] = field(default_factory=dict)
    search: GoalSearch | None = None
    advance_count: int = 0
    is_abandoned: bool = False  # it was closed with more than a rounding error undecided

    def create_child(self, moves: MoveSpace, scenario: Scenario | None = None) -> Node:
        """Return the node for a part `moves` of this one, by default under the same scenario."""
        scenario = self.scenario if scenario is None else scenario
        return Node(moves, self.bound, self.depth + 1, scenario, self.rows)


def restrict_feature(moves: MoveSpace, feature: int, domain: Domain) -> MoveSpace | None:
    """Return the rows of `moves` whose `feature` is in `domain`, or None if there are none."""
    restricted = moves[feature].restrict_values(domain)
    return MoveSpace(replace_values(moves, {feature: restricted})) if restricted else None


def partition_moves(
    moves: MoveSpace, box: Mapping[int, Domain]
) -> tuple[MoveSpace, list[MoveSpace]]:
    """Return the rows of `moves` in `box`, which must have one, and disjoint spaces of the rest."""
    outside = []
    for feature, domain in box.items():
        pieces = subtract_domain(moves[feature].hull, domain)
        outside += [restrict_feature(moves, feature, piece) for piece in pieces]
        inside = restrict_feature(moves, feature, domain)
        assert inside is not None
        moves = inside
    return moves, list(filter(None, outside))


def find_separating_box(
    engine: Engine, moves: MoveSpace, row: Row, other: Row, features: Iterable[int]
) -> dict[int, Domain] | None:
    """Return a domain of one of `features` that has the value of `row` and not that of `other`."""
    gaps = {
        f: abs(moves[f].compute_cost(row[f]) - moves[f].compute_cost(other[f]))
        for f in features
        if row[f] != other[f]
    }
    if not gaps:
        return None
    feature = max(gaps, key=gaps.__getitem__)
    value, compute_cost = row[feature], moves[feature].compute_cost
    are_numbers = is_number(value) and is_number(other[feature])
    if not (are_numbers and isinstance(moves.domains[feature], Range)):
        return {feature: Choices((value,))}
    low, high = sorted((value, other[feature]))
    if not engine.get_constant_intervals(feature, Range(low, high)):
        cut = min(low / 2 + high / 2, step_down(high))
    else:  # the costlier value is the first of its cell
        cut = step_down(high) if compute_cost(high) > compute_cost(low) else low
    return {feature: Range(-math.inf, cut) if value == low else Range(step_up(cut), math.inf)}
