"""Verification of recourse: its plans, its lower bound, and the absence of plans."""

import math
from collections.abc import Sequence
from itertools import pairwise, permutations

from suffice._utils.bitsets import list_members
from suffice._utils.deadline import Deadline
from suffice.exceptions import format_feature_name
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.recourse.actions import DEFAULT_ACTION
from suffice.explain.recourse.goal import create_goal
from suffice.explain.recourse.planner import Planner, validate_recourse_options
from suffice.explain.recourse.ranges import check_ranges
from suffice.explain.recourse.search import PlanSearch
from suffice.explain.recourse.simplification import find_changed_features
from suffice.results.recourse import Plan, Recourse
from suffice.space.actions import ColumnProfile
from suffice.space.domain_operations import is_subset
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_countable, is_number
from suffice.space.precision import MAX_DECIMALS
from suffice.space.space import FeatureName, Row
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_condition,
    check_equal,
)
from suffice.workflows.verification.values import check_change

# Relative. A search with a rounding error stops short of a continuous optimum.
COST_TOLERANCE = 1e-9
ROUNDED_COST_TOLERANCE = 2e-4
BOUND_TOLERANCE = 2**-23  # between a bound of float32 data and its decimal number


class RecourseChecker:
    """Checks one untrusted `recourse` against `problem`, its question, until `deadline`.

    The constructor checks the request. Methods raise `RefutationError` if a statement is false, and
    `Timeout` if that cannot be decided.
    """

    def __init__(self, recourse: Recourse, problem: ExplanationProblem, deadline: Deadline) -> None:
        self._recourse, self._problem, self._deadline = recourse, problem, deadline
        self._space = problem.space
        self._row_index = recourse.row_index - problem.first_varying_index
        self._check_request()
        with deadline.pause():
            problem.engine.compile_cost_search()
        self._goal = create_goal(
            problem, self._row_index, margin=recourse.margin, to_class=recourse.to_class
        )
        self._planner = Planner(self._goal, recourse.profiles, deadline, recourse.robust)
        self._search = self._planner.create_search(recourse.actions)
        has_rounding_error = problem.engine.has_rounding_error
        self._tolerance = ROUNDED_COST_TOLERANCE if has_rounding_error else COST_TOLERANCE

    def check_recourse(self) -> None:
        """Check every statement, from the quickest to the slowest."""
        recourse = self._recourse
        self._check_consistent()
        for plan in recourse.plans:
            self._check_plan(plan)
        if recourse.feasible is False:
            self._check_infeasible()
            self._check_limiting_features()
            return
        if row := self._find_cheaper_plan(self._search, recourse.lower_bound):
            raise self._build_cheaper_error(row)
        if recourse.feasible is None:
            raise self._deadline.build_undecided_error("The record states only that none was found")
        if recourse.optimal:
            self._check_plans_cheapest()

    def _check_request(self) -> None:
        """Check that the row, the options, the actions and the profiles suit the question."""
        recourse, space = self._recourse, self._space
        validate_recourse_options(recourse.count, recourse.margin, recourse.robust)
        is_subject = self._row_index in self._problem.subject_indices
        check_condition(is_subject, "The plans change a row that the question is not about.")
        self._check_changeable(tuple(recourse.actions), "An action")
        check_equal("the number of profiles", len(recourse.profiles), len(space.names))
        for name, domain, profile in zip(
            space.names, space.domains, recourse.profiles, strict=True
        ):
            check_condition(
                (profile.domain is None or is_subset(profile.domain, domain))
                and not (profile.domain and profile.domain.missing)
                and (profile.width is None or 0 < profile.width < math.inf)
                and (profile.decimals is None or 0 <= profile.decimals <= MAX_DECIMALS),
                f"The range or the scale of {format_feature_name(name)} does not fit the space.",
            )

    def _check_changeable(self, names: tuple[FeatureName, ...], subject: str) -> None:
        """Check that `names` are features that are not `given`."""
        changeable = set(self._space.names) - set(self._problem.claim.given)
        check_condition(set(names) <= changeable, f"{subject} is on an unknown or given feature.")

    def _check_consistent(self) -> None:
        """Check the statements that need no model."""
        recourse, plans = self._recourse, self._recourse.plans
        check_condition(
            bool(plans) == bool(recourse.feasible)
            and (recourse.feasible is False) == (recourse.lower_bound == math.inf)
            and (recourse.feasible is False or not recourse.limiting_features)
            and (recourse.feasible is not None or not recourse.optimal),
            "The feasibility contradicts the plans, the lower bound or the limiting features.",
        )
        check_condition(len(plans) <= recourse.count, "There are more plans than `count`.")
        costs = [0.0, recourse.lower_bound, *(plan.cost for plan in plans)]
        check_condition(
            all(first <= second for first, second in pairwise(costs)),
            "The lower bound and the costs of the plans are not in ascending order.",
        )
        check_condition(
            not any(a.values.keys() <= b.values.keys() for a, b in permutations(plans, 2)),
            "A plan changes all the features of another.",
        )
        if recourse.optimal and plans and not self._problem.engine.has_rounding_error:
            check_equal("the lower bound of an optimal plan", recourse.lower_bound, plans[0].cost)

    def _check_plan(self, plan: Plan) -> None:
        """Check that `plan` obeys its actions and works, at its cost and throughout its ranges."""
        moves, index_by_name = self._search.moves, self._space.index_by_name
        check_equal("a plan's forced features", plan.forced, ())
        row = check_change(plan, self._problem, self._row_index, "A plan")
        for name, value in plan.values.items():
            check_condition(
                value in moves[index_by_name[name]],
                f"A plan's value of {format_feature_name(name)} does not obey the actions.",
            )
        original = {name: moves.row[index_by_name[name]] for name in plan.values}
        check_equal("a plan's original values", plan.original, original)
        check_equal("a plan's cost", plan.cost, moves.compute_cost(row))
        check_condition(
            self._goal.is_reached(row), "A plan falls short of `margin`, or of `to_class`."
        )
        self._check_decided(self._search.check_plan(row), "A plan is not robust")
        check_equal("the features of a plan's ranges", tuple(plan.ranges), plan.features)
        ranges = {index_by_name[name]: self._read_range(plan, name) for name in plan.ranges}
        if any(domain.size > 1 for domain in ranges.values()):
            constraints = self._problem.context.constraints
            holds = check_ranges(self._goal, row, ranges, constraints, self._deadline)
            self._check_decided(holds, "A plan's ranges have a row that fails or is not allowed")

    def _read_range(self, plan: Plan, name: FeatureName) -> Domain:
        """Return the range of one feature of `plan`, and check it against the actions."""
        values = plan.ranges[name]
        domain = values if isinstance(values, Range) else Choices.from_values(values)
        moves = self._search.moves[self._space.index_by_name[name]]
        check_condition(
            plan.values[name] in domain
            and moves.domain
            and is_subset(domain, moves.domain)
            and (isinstance(domain, Range) or all(value in moves for value in domain.values)),
            f"A plan's range of {format_feature_name(name)} excludes its value, or extends beyond "
            "the actions.",
        )
        if self._goal.engine.is_exhaustive and not is_countable(domain) and domain.size > 1:
            raise self._deadline.build_undecided_error(
                "A black box cannot prove a continuous range"
            )
        return domain

    def _check_decided(self, holds: bool | None, message: str) -> None:
        """Raise `RefutationError` with `message` if `holds` is False, or `Timeout` if None."""
        if holds is None:
            raise self._deadline.build_timeout_error("Whether a plan works was undecided")
        check_condition(holds, f"{message}.")

    def _check_plans_cheapest(self) -> None:
        """Check that each plan is the cheapest after those before it, and that none is missing."""
        recourse, search = self._recourse, self._search
        listed: list[int] = []
        for index in range(min(recourse.count, len(recourse.plans) + 1)):
            plan = recourse.plans[index] if index < len(recourse.plans) else None
            while self._find_cheaper_plan(search, plan.cost if plan else math.inf):
                search.exclude_supersets(self._find_skipped_features(listed))
            if plan:
                listed.append(self._space.get_bitset(plan.features))
                search.exclude_supersets(listed[-1])

    def _find_skipped_features(self, listed: list[int]) -> int:
        """Find the next cheapest plan, which is not listed. Return why it need not be, or raise.

        The reason is a subset of its features and of a `listed` set, with a plan of no more cost.
        """
        moves, actions = self._search.moves, self._recourse.actions
        row = self._search.find_cheapest() if listed else self._search.best_row
        assert row is not None
        if listed and not self._search.is_optimal:
            raise self._deadline.build_undecided_error("Whether a plan is missing was undecided")
        changed = find_changed_features(moves.row, row)
        limit = moves.compute_cost(row) * (1 + 3 * self._tolerance) + math.ulp(0)
        for features in listed:
            names = self._space.get_names(changed & features)
            search = self._planner.create_search({name: actions[name] for name in names})
            if skipped := self._find_cheaper_plan(search, limit):
                return find_changed_features(moves.row, skipped)
        raise self._build_cheaper_error(row)

    def _find_cheaper_plan(self, search: PlanSearch, cost: float) -> Row | None:
        """Return a plan that costs less than `cost`, or None if there is proved to be none."""
        limit, max_steps = cost * (1 - self._tolerance), 1
        while search.lower_bound < limit <= search.best_cost and not search.is_finished:
            if self._deadline.timed_out:
                break
            search.find_cheapest(max_steps=max_steps)
            max_steps *= 2
        if search.best_cost < limit:
            return search.best_row
        if search.lower_bound < limit and not search.is_optimal:
            raise self._deadline.build_undecided_error(
                "Whether a cheaper plan exists was undecided"
            )
        return None

    def _check_infeasible(self) -> None:
        """Check that no plan exists."""
        search = self._search
        if row := search.find_any():
            raise self._build_cheaper_error(row)
        if not self._is_infeasible(search):
            raise self._deadline.build_undecided_error("Whether a plan exists was undecided")

    def _is_infeasible(self, search: PlanSearch) -> bool:
        """Return whether `search`, which found no plan, proves that there is none."""
        return search.is_finished and (
            search.lower_bound == math.inf or self._planner.is_outcome_fixed(search)
        )

    def _check_limiting_features(self) -> None:
        """Check that lifting the limiting features admits a plan, and that each is needed."""
        recourse, deadline = self._recourse, self._deadline
        limiting = recourse.limiting_features
        self._check_changeable(limiting, "A limit")
        if limiting and not (search := self._create_lifted_search(limiting)).find_any():
            check_condition(
                not self._is_infeasible(search), "Lifting the limiting features admits no plan."
            )
            raise deadline.build_undecided_error("The limiting features were undecided")
        if recourse.timed_out:  # it claims no minimality
            return
        for name in limiting:
            others = [other for other in limiting if other != name]
            check_condition(
                not (others and self._create_lifted_search(others).find_any()),
                f"There is a plan without lifting the limit on {format_feature_name(name)}.",
            )
        check_condition(
            limiting or not self._planner.find_limiting_features(recourse.actions),
            "There are limiting features, and the record lists none.",
        )
        if deadline.timed_out:
            raise deadline.build_timeout_error("The limiting features were undecided")

    def _create_lifted_search(self, names: Sequence[FeatureName]) -> PlanSearch:
        """Create the search in which the features `names` have the default action."""
        lifted = dict.fromkeys(names, DEFAULT_ACTION)
        return self._planner.create_search(self._recourse.actions | lifted)

    def _build_cheaper_error(self, row: Row) -> RefutationError:
        """Build the refutation by a plan `row` that the record denies."""
        moves = self._search.moves
        features = list_members(find_changed_features(moves.row, row))
        values = {self._space.names[feature]: row[feature] for feature in features}
        cost = moves.compute_cost(row)
        return RefutationError(f"The record misses a plan of cost {cost:.6g}: {values}.")


def check_profiles(recourse: Recourse, profiles: Sequence[ColumnProfile]) -> None:
    """Check the recorded ranges, cost scales and precisions against the actual `profiles`."""
    claim = recourse.claim
    check_equal("the number of profiles", len(recourse.profiles), len(profiles))
    reference = [claim.scope.reference] if claim.scope and claim.scope.reference else []
    columns = zip(*claim.rows, *reference, strict=True)
    for name, recorded, actual, values in zip(
        claim.space.names, recourse.profiles, profiles, columns, strict=True
    ):
        subject = format_feature_name(name)
        check_equal(f"the cost scale of {subject}", recorded.width, actual.width)
        check_equal(f"the precision of {subject}", recorded.decimals, actual.decimals)
        check_equal(f"whether {subject} is float32", recorded.is_float32, actual.is_float32)
        if not _is_same_range(recorded.domain, actual.domain, values):
            check_equal(f"the range of {subject}", recorded.domain, actual.domain)


def _is_same_range(
    recorded: Domain | None, actual: Domain | None, values: tuple[FeatureValue, ...]
) -> bool:
    """Return whether `actual` is `recorded`, in a space that a question's `values` extended."""
    if isinstance(recorded, Choices) and isinstance(actual, Choices):
        return {*recorded.values} <= {*actual.values} <= {*recorded.values, *values}
    if not (isinstance(recorded, Range) and isinstance(actual, Range)):
        return False
    has_fraction = any(is_number(value) and value % 1 for value in values)
    return (
        math.isclose(recorded.low, actual.low, rel_tol=BOUND_TOLERANCE)
        and math.isclose(recorded.high, actual.high, rel_tol=BOUND_TOLERANCE)
        and (recorded.integer == actual.integer or has_fraction)
    )
