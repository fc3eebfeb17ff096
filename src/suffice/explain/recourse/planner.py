"""The entry point of recourse: from the user's request to confirmed plans."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from suffice._utils.bitsets import from_indices, list_members
from suffice._utils.deadline import Deadline
from suffice.exceptions import SufficeError, format_values, validate_count
from suffice.explain.context import MAX_MAGNITUDE
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.recourse.actions import DEFAULT_ACTION, build_move_space, resolve_actions
from suffice.explain.recourse.goal import Goal, create_goal
from suffice.explain.recourse.ranges import RangeFinder
from suffice.explain.recourse.robustness import find_numeric_domains
from suffice.explain.recourse.search import PlanSearch
from suffice.explain.recourse.simplification import find_changed_features, round_changes
from suffice.results.claims import PairwiseClaim
from suffice.results.recourse import Plan, Recourse
from suffice.space.actions import Action, ColumnProfile
from suffice.space.domains import Range, is_number, normalize_value
from suffice.space.moves import MoveSpace
from suffice.space.space import FeatureName, Row

SEARCH_FRACTION = 0.9  # of the timeout, once there is a plan; the rest is for the ranges
FIRST_PLAN_FRACTION = 0.6  # of the timeout, if more plans are requested


class PlanList(NamedTuple):
    """The result of `find_plans`."""

    rows: list[Row]  # the cheapest first
    lower_bound: float  # on the cost of any plan
    is_optimal: bool


def find_recourse(
    problem: ExplanationProblem,
    deadline: Deadline,
    actions: Any,
    *,
    count: int,
    margin: float,
    robust: bool,
    row: str,
    to_class: Any,
) -> Recourse:
    """Find the cheapest plans. The parameters are those of `Question.find_recourse`."""
    validate_recourse_options(count, margin, robust)
    margin, to_class = float(margin), _parse_class(to_class)
    goal = create_goal(problem, _parse_row(problem, row), margin=margin, to_class=to_class)
    profiles = problem.context.bound_model.column_profiles
    resolved = resolve_actions(problem.context, actions, profiles)
    planner = Planner(goal, profiles, deadline, robust=bool(robust))
    search = planner.create_search(resolved)
    rows, lower_bound, is_optimal = find_plans(search, int(count), deadline)
    if not rows and search.is_finished and planner.is_outcome_fixed(search):
        lower_bound = math.inf
    feasible = True if rows else False if lower_bound == math.inf else None
    plans = planner.build_plans(search.moves, rows)
    limiting = planner.find_limiting_features(resolved) if feasible is False else ()
    return Recourse(
        plans=plans,
        optimal=is_optimal and feasible is not None,
        lower_bound=lower_bound,
        feasible=feasible,
        limiting_features=limiting,
        timed_out=deadline.timed_out,
        claim=problem.claim,
        row_index=problem.first_varying_index + goal.row_index,
        actions=resolved,
        count=int(count),
        margin=margin,
        robust=bool(robust),
        to_class=to_class,
        profiles=profiles,
        data_fingerprint=problem.context.bound_model.data_fingerprint,
    )


def validate_recourse_options(count: Any, margin: Any, robust: Any) -> None:
    """Raise `SufficeError` unless these are valid arguments of `Question.find_recourse`."""
    validate_count("count", count, minimum=1)
    value = normalize_value(margin) if is_number(margin) else None
    if value is None or isinstance(value, bool) or not 0 <= value < MAX_MAGNITUDE:
        raise SufficeError(f"`margin` must be a finite number of at least 0; got {margin!r}.")
    if not isinstance(robust, bool | np.bool):
        raise SufficeError(f"`robust` must be True or False; got {robust!r}.")


def find_plans(search: PlanSearch, count: int, deadline: Deadline) -> PlanList:
    """Find up to `count` plans, of which none changes all the features of another.

    Each is the cheapest whose features include those of no plan found before it. One whose
    features are a subset of a cheaper listed plan's is not listed.
    """
    moves = search.moves
    found: list[Row] = []
    listed: dict[int, Row] = {}  # by the set of changed features
    lower_bound, is_optimal = math.inf, True
    while len(listed) < count:
        share = len(listed) / (count - 1) if count > 1 else 1.0
        fraction = FIRST_PLAN_FRACTION + share * (SEARCH_FRACTION - FIRST_PLAN_FRACTION)
        row = search.find_cheapest(fraction)
        lower_bound = min(lower_bound, search.lower_bound)
        is_optimal &= search.is_optimal
        if row is None:
            break
        if not search.is_optimal:  # the last digits of an unproved plan mean nothing
            row = round_changes(
                moves,
                row,
                lambda candidate: not deadline.has_expired() and search.is_valid(candidate),
            )
        found.append(row)
        listed = {}
        for plan in sorted(found, key=moves.compute_cost):  # a timeout can disturb the order
            features = find_changed_features(moves.row, plan)
            if all(features & ~other and other & ~features for other in listed):
                listed[features] = plan
        if len(listed) < count:
            search.exclude_supersets(find_changed_features(moves.row, row))
    return PlanList(list(listed.values())[:count], lower_bound, is_optimal)


@dataclass(frozen=True)
class Planner:
    """The parts of one request that do not depend on its actions."""

    goal: Goal
    profiles: Sequence[ColumnProfile]
    deadline: Deadline
    robust: bool

    def create_search(self, actions: Mapping[FeatureName, Action]) -> PlanSearch:
        """Create the search under resolved `actions`, or raise if the engine cannot do it."""
        goal, context = self.goal, self.goal.problem.context
        moves = build_move_space(context, goal.row_index, actions, self.profiles)
        self._build_validator(moves)(_find_movable_features(moves))
        with self.deadline.pause():
            goal.engine.compile_cost_search()
        return PlanSearch(goal, moves, context.constraints, self.deadline, robust=self.robust)

    def build_plans(self, moves: MoveSpace, rows: Sequence[Row]) -> tuple[Plan, ...]:
        """Confirm `rows` with the model's own prediction, and add their costs and ranges."""
        problem = self.goal.problem
        explainer = CounterfactualExplainer(problem, self.deadline)
        finder = RangeFinder(self.goal, moves, problem.context.constraints, self.deadline)
        plans = []
        for row in rows:
            change = explainer.build_change(self.goal.row_index, row)
            domains, names = finder.find_ranges(row), problem.space.names
            ranges = {
                names[feature]: domain if isinstance(domain, Range) else list(domain.values)
                for feature, domain in domains.items()
            }
            original = {names[feature]: moves.row[feature] for feature in domains}
            cost = moves.compute_cost(row)
            plans.append(Plan(**vars(change), cost=cost, ranges=ranges, original=original))
        return tuple(plans)

    def is_outcome_fixed(self, search: PlanSearch) -> bool:
        """Return whether exact ties prove the outcome, where `search` ended within rounding."""
        problem, moves = self.goal.problem, search.moves
        if search.lower_bound == math.inf or not problem.engine.has_rounding_error:
            return False
        oracle, all_features = problem.create_oracle(self.deadline), problem.space.all_features
        boxes = oracle.build_boxes(problem.all_features)
        fixed = all_features & ~_find_movable_features(moves)
        row_index = self.goal.row_index
        boxes[row_index] = boxes[row_index]._replace(domains=moves.domains, fixed=fixed)
        return bool(oracle.check_boxes(boxes))

    def find_limiting_features(
        self, actions: Mapping[FeatureName, Action]
    ) -> tuple[FeatureName, ...]:
        """Return a minimal set of features that admit a plan once their `actions` are lifted.

        It is a set of the features that have actions, if lifting those is enough.
        """
        context = self.goal.problem.context
        space = context.space
        moves = build_move_space(context, self.goal.row_index, actions, self.profiles)

        def find_needed_features(lifted: int) -> int | None:
            """Return those of `lifted` on which some plan relies, or None if none is found."""
            lifted_actions = dict.fromkeys(space.get_names(lifted), DEFAULT_ACTION)
            row = self.create_search({**actions, **lifted_actions}).find_any() if lifted else None
            if row is None:
                return None
            return from_indices([f for f in list_members(lifted) if row[f] not in moves[f]])

        liftable = self._find_liftable_features(moves)
        restricted = liftable & space.get_bitset(list(actions))
        needed = find_needed_features(restricted)
        if needed is None and restricted != liftable:
            needed = find_needed_features(liftable)
        necessary = 0
        while needed and (untried := list_members(needed & ~necessary)):
            feature = 1 << untried[0]
            if smaller := find_needed_features(needed & ~feature):
                needed = smaller
                necessary = 0 if self.robust else necessary  # a narrower range is easier to cover
            else:
                necessary |= feature
        return space.get_names(needed or 0)

    def _find_liftable_features(self, moves: MoveSpace) -> int:
        """Return the features to which the default action gives other, searchable moves."""
        context = self.goal.problem.context
        actions = resolve_actions(context, None, self.profiles)
        lifted = build_move_space(context, self.goal.row_index, actions, self.profiles)
        validate_features, features = self._build_validator(lifted), 0
        for feature in list_members(_find_movable_features(lifted) & ~context.inert_features):
            old, new = moves[feature], lifted[feature]
            if (old.domain, old.grid) != (new.domain, new.grid):
                with suppress(SufficeError):
                    validate_features(1 << feature)
                    features |= 1 << feature
        return features

    def _build_validator(self, moves: MoveSpace) -> Callable[[int], None]:
        """Return a function that raises unless the engine can search some features of `moves`."""
        engine, space = self.goal.engine, self.goal.problem.space
        if engine.has_rounding_error:
            return partial(engine.validate_searchable, replace(space, domains=moves.domains))
        domains = find_numeric_domains(self.goal, moves) if self.robust else {}
        continuous = from_indices([f for f, domain in domains.items() if domain is None])

        def validate_features(features: int) -> None:
            if names := space.get_names(features & continuous):
                raise SufficeError(
                    "`robust` cannot be proved on a black box over a continuous feature: "
                    f"{format_values(names)}. Give its action a `step`, or a list of `allowed` "
                    "values."
                )

        return validate_features


def _find_movable_features(moves: MoveSpace) -> int:
    """Return the bitset of the features that have a new value in `moves`."""
    return from_indices([feature for feature, item in enumerate(moves) if item.domain])


def _parse_class(to_class: Any) -> Any:
    """Return the user's `to_class` as a plain value, or raise."""
    if to_class is None:
        return None
    if np.ndim(to_class) or isinstance(to_class, set | dict) or to_class != to_class:
        raise SufficeError(f"`to_class` must be one class; got {to_class!r}.")
    return normalize_value(to_class)


def _parse_row(problem: ExplanationProblem, row: Any) -> int:
    """Return the index, among the rows that vary, of the one that the user's `row` names."""
    if not (isinstance(row, str) and row in ("a", "b")):
        raise SufficeError(f'`row` must be "a" or "b"; got {row!r}.')
    if row == "a" and not isinstance(problem.claim, PairwiseClaim):
        raise SufficeError(
            '`row` is "a", which demotes the first row of a pair, but this question is not about a '
            "pair. Omit it, or ask `why_above`."
        )
    return 0 if row == "a" else problem.subject_indices[-1]
