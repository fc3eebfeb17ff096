"""Robustness: a plan must also work when its changed numbers go further.

A counterexample becomes a *scenario*: further values for some features. Every robust plan in the
scenario's *trigger* box must reach the goal with those values in place of its own.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from suffice._utils.bitsets import from_indices, list_members
from suffice._utils.deadline import Deadline
from suffice.explain.recourse.boxes import (
    BoxChecker,
    build_domains,
    find_provable_domain,
    narrow_feature,
    replace_values,
)
from suffice.explain.recourse.goal import Goal
from suffice.explain.recourse.goal_search import GoalSearch
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domain_operations import clip_domain, find_bounds, step_down, step_up
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_finite_number
from suffice.space.moves import FeatureMoves, MoveSpace
from suffice.space.space import Row

MAX_COMPLETION_ROUNDS = 8
MAX_GRID_SIZE = 2**16  # of a black box's range of fractions

type Scenario = tuple[tuple[int, FeatureValue], ...]  # each feature with its further value


class RobustnessVerdict(NamedTuple):
    """Whether a plan is robust, or None if that is undecided, and a scenario in which it fails."""

    holds: bool | None
    scenario: Scenario | None = None


class RobustnessChecker:
    """Checks and repairs the plans of `moves`, over the rows that `constraints` allow."""

    def __init__(
        self, goal: Goal, moves: MoveSpace, constraints: ConstraintSet, deadline: Deadline
    ) -> None:
        self._goal, self._moves, self._constraints = goal, moves, constraints
        self._box_checker = BoxChecker(goal, constraints, deadline)
        self._domains = find_numeric_domains(goal, moves)

    def check_plan(self, row: Row) -> RobustnessVerdict:
        """Decide whether the allowed `row` is robust."""
        free = self._build_further_domains(row)
        holds, witness = self._box_checker.check_box(row, free, seeks_worst=True)
        if witness is None:
            return RobustnessVerdict(holds)
        features = [feature for feature in free if witness[feature] != row[feature]]
        for feature in features:
            witness = self._extend_within_cell(witness, feature, free[feature])
        return RobustnessVerdict(holds, tuple((feature, witness[feature]) for feature in features))

    def move_to_ends(self, row: Row) -> Row:
        """Return `row` with each changed number at the end of its range, past which none can go."""
        free = self._build_further_domains(row)
        return replace_values(row, {f: self._get_far_end(row, f, free[f]) for f in free})

    def complete_plan(self, row: Row, scenario: Scenario, cutoff: float) -> Row | None:
        """Greedily change further features of `row`, which fails in `scenario`, until it is robust.

        Returns None if that finds no allowed, robust row that costs less than `cutoff`.
        """
        moves = self._moves
        for _ in range(MAX_COMPLETION_ROUNDS):
            changes = {f: value for f, value in enumerate(row) if value != moves.row[f]}
            pinned = pin_features(moves, changes | dict(scenario))
            search = GoalSearch(self._goal, pinned)
            for _ in self._goal.alternatives:
                search.run_steps(cutoff - moves.compute_cost(row))
            if search.best_row is None:
                break
            row = replace_values(search.best_row, changes)
            verdict = self.check_plan(row) if self._constraints.allows_row(row) else None
            if verdict is None or verdict.scenario is None:
                return row if verdict and verdict.holds else None
            scenario = verdict.scenario
        return None

    def build_trigger(self, scenario: Scenario, row: Row, moves: MoveSpace) -> dict[int, Domain]:
        """Return a box around `row`, within `moves`, whose plans can all run into `scenario`."""
        trigger: dict[int, Domain] = {}
        for feature, value in scenario:
            original = moves.row[feature]
            is_increase = value > original
            bounds = (step_up(original), value) if is_increase else (value, step_down(original))
            trigger[feature] = Range(*bounds)
        # The scenario counts only while the features that are connected to it keep it allowed.
        constraints, pinned = self._constraints, from_indices(list(trigger))
        witness = replace_values(row, dict(scenario))
        partners: dict[int, Domain] = {}
        for feature in list_members(constraints.find_connected(pinned) & ~pinned):
            hull = moves.domains[feature]
            partners[feature] = domain = narrow_feature(constraints, witness, feature, hull)
            is_allowed = constraints.allows_all(build_domains(witness, partners))
            if not is_allowed or type(domain) is not type(hull):
                partners[feature] = Choices((row[feature],))
        return trigger | partners

    def _build_further_domains(self, row: Row) -> dict[int, Domain]:
        """Return the values from each changed number of `row` to the end of its range."""
        free = {}
        for feature, domain in self._domains.items():
            value, original = row[feature], self._moves.row[feature]
            if value != original:
                assert domain is not None
                bounds = (value, math.inf) if value > original else (-math.inf, value)
                free[feature] = clip_domain(domain, *bounds) or Choices((value,))
        return free

    def _extend_within_cell(self, witness: Row, feature: int, domain: Domain) -> Row:
        """Move one value of `witness` as far as it stays allowed and the model is constant."""
        value = witness[feature]
        domain = narrow_feature(self._constraints, witness, feature, domain)
        if not isinstance(domain, Range):
            return witness
        if not (intervals := self._goal.engine.get_constant_intervals(feature, domain)):
            return witness
        lows, highs = intervals
        index = highs.searchsorted(value)
        end = self._get_far_end(witness, feature, Range(lows.item(index), highs.item(index)))
        extended = replace_values(witness, {feature: end})
        return extended if self._constraints.allows_row(extended) else witness

    def _get_far_end(self, row: Row, feature: int, domain: Domain) -> FeatureValue:
        """Return the end of `domain` in the direction in which `row` changes `feature`."""
        moves, bounds = self._moves[feature], find_bounds(domain)
        assert bounds is not None
        end = bounds[1] if row[feature] > moves.original else bounds[0]
        if not math.isfinite(end):
            return row[feature]
        return moves.convert_number(end) if isinstance(domain, Range) and end % 1 == 0 else end


def find_numeric_domains(goal: Goal, moves: MoveSpace) -> dict[int, Domain | None]:
    """Return the allowed range of each number that can change; None if it is not provable."""
    profiles = goal.problem.context.bound_model.column_profiles
    return {
        feature: find_provable_domain(goal.engine, item, MAX_GRID_SIZE)
        for feature, item in enumerate(moves)
        if item.domain and profiles[feature].width and is_finite_number(item.original)
    }


def pin_features(moves: MoveSpace, values: Mapping[int, FeatureValue]) -> MoveSpace:
    """Return `moves` with each feature of `values` fixed at its value there, at no cost."""
    pinned = {feature: FeatureMoves(value) for feature, value in values.items()}
    return MoveSpace(replace_values(moves, pinned)) if pinned else moves
