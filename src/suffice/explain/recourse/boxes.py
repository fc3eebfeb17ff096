"""Proofs that every allowed row of a box reaches a goal."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from suffice._utils.bitsets import from_indices, list_members
from suffice._utils.deadline import Deadline
from suffice.engines.base import Engine, Search
from suffice.engines.cost_search import Requirement
from suffice.explain.recourse.goal import Goal
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domain_operations import clip_domain, find_nearest_value, step_down, step_up
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_countable
from suffice.space.moves import FeatureMoves
from suffice.space.space import Box, Row

MAX_ROUNDING_BISECTIONS = 256  # of one box, on an engine with a rounding error
WORST_CASE_ITERATIONS = 4  # spent on making a counterexample fail by more

type FreeDomains = Mapping[int, Domain]  # by feature; the other features keep a row's values


class BoxVerdict(NamedTuple):
    """Whether a goal holds throughout a box, or None if that is undecided."""

    holds: bool | None
    witness: Row | None = None  # an allowed row that is not certain to reach the goal


class BoxChecker:
    """Decides `goal` on the rows of boxes that `constraints` allow, until `deadline` expires."""

    def __init__(self, goal: Goal, constraints: ConstraintSet, deadline: Deadline) -> None:
        self._goal, self._constraints, self._deadline = goal, constraints, deadline
        self._searches: dict[Requirement, Search] = {}
        self._iterations_left = math.inf

    def check_box(
        self,
        row: Row,
        free: FreeDomains,
        max_iterations: float = math.inf,
        *,
        seeks_worst: bool = False,
    ) -> BoxVerdict:
        """Decide the box of the `free` domains around `row`.

        A part of the box is proved once it meets one alternative throughout. It is split if its
        witness violates a constraint, or meets another alternative.

        Parameters
        ----------
        row, free
            The values of the fixed features, and the domains of the others.
        max_iterations
            The maximum number of times to advance a search.
        seeks_worst
            Whether the witness should fail by as much as a brief search can find.
        """
        goal, constraints = self._goal, self._constraints
        self._iterations_left = max_iterations
        bisections_left = MAX_ROUNDING_BISECTIONS if goal.engine.has_rounding_error else math.inf
        stack = [(free, 0)]
        while stack:
            part, depth = stack.pop()
            if depth and self._is_exhausted():
                return BoxVerdict(None)
            holds, witness = self._check_alternatives(self._build_box(row, part), seeks_worst)
            if holds:
                continue
            if witness is None:
                return BoxVerdict(None)
            if not constraints.allows_row(witness):
                split = constraints.split_domains(build_domains(row, part), witness)
                children = [{feature: domains[feature] for feature in part} for domains in split]
            elif not goal.is_reached(witness):
                return BoxVerdict(holds, witness)
            elif (bisections_left := bisections_left - 1) < 0:
                return BoxVerdict(None, witness)
            else:
                children = _bisect_box(goal.engine, part, depth)
            stack += [(child, depth + 1) for child in reversed(children)]
        return BoxVerdict(True)

    def _check_alternatives(self, box: Box, seeks_worst: bool) -> BoxVerdict:
        """Prove one alternative throughout `box`, or else return the most telling witness."""
        verdict = BoxVerdict(False, box.row)
        for alternative in self._goal.alternatives:
            verdicts = (self._check_requirement(box, item) for item in alternative.sufficient)
            failure = next(((holds, search) for holds, search in verdicts if not holds), None)
            if failure is None:
                return BoxVerdict(True)
            holds, search = failure
            if holds is None and not search.is_converged:
                return BoxVerdict(None)
            for _ in range(WORST_CASE_ITERATIONS if seeks_worst else 0):
                if search.lower_bound < search.upper_bound and not search.is_converged:
                    search.tighten_bounds(search.lower_bound)
            verdict = BoxVerdict(holds, search.get_witness())
            if len(self._goal.alternatives) > 1 and not self._goal.is_reached(search.get_witness()):
                break
        return verdict

    def _check_requirement(self, box: Box, requirement: Requirement) -> tuple[bool | None, Search]:
        """Return whether `requirement` holds throughout `box`, and the search for a violation."""
        if requirement not in self._searches:
            create_search = self._goal.engine.create_search
            self._searches[requirement] = create_search(-requirement.objective, needs_witness=True)
        search, limit = self._searches[requirement], -requirement.threshold
        search.set_box(box)
        while search.lower_bound <= limit < search.upper_bound:
            if search.is_converged or self._is_exhausted():
                return None, search
            search.tighten_bounds(limit)
        return search.upper_bound <= limit, search

    def _is_exhausted(self) -> bool:
        """Count one iteration, and return whether the iterations or the time have run out."""
        self._iterations_left -= 1
        return self._iterations_left < 0 or self._deadline.has_expired()

    def _build_box(self, row: Row, free: FreeDomains) -> Box:
        """Return the box of `free`, around its point that is nearest to `row`."""
        space = self._goal.problem.space
        values = {feature: find_nearest_value(free[feature], row[feature]) for feature in free}
        if any(row[feature] != value for feature, value in values.items()):
            row = replace_values(row, values)
        varying = {feature: domain for feature, domain in free.items() if domain.size > 1}
        fixed = space.all_features & ~from_indices(list(varying))
        return Box(replace_values(space.domains, varying), row, fixed)


def replace_values[T](items: tuple[T, ...], replacements: Mapping[int, T]) -> tuple[T, ...]:
    """Return `items` with the entries of `replacements` at their indices."""
    result = list(items)
    for index, item in replacements.items():
        result[index] = item
    return tuple(result)


def build_domains(row: Row, free: FreeDomains) -> tuple[Domain, ...]:
    """Return a domain for each feature: that of `free`, or else the value of `row` alone."""
    return tuple(free.get(feature) or Choices((value,)) for feature, value in enumerate(row))


def narrow_feature(constraints: ConstraintSet, row: Row, feature: int, domain: Domain) -> Domain:
    """Narrow `domain`, which has the value of the allowed `row`, with the other features fixed."""
    if feature not in list_members(constraints.features):
        return domain
    domains = constraints.narrow_domains(build_domains(row, {feature: domain}))
    assert domains is not None
    return domains[feature]


def find_provable_domain(engine: Engine, moves: FeatureMoves, max_size: int) -> Domain | None:
    """Return the new values of `moves` that `engine` can prove a goal on, or None if it cannot.

    A black box needs a finite domain, so a range of fractions becomes the points of its grid, if
    those are at most `max_size`.
    """
    domain, grid = moves.domain, moves.grid
    if not isinstance(domain, Range) or not engine.is_exhaustive or is_countable(domain):
        return domain
    if grid is None or (domain.high - domain.low) * grid.scale >= max_size * grid.step:
        return None
    first, last = round(domain.low * grid.scale), round(domain.high * grid.scale)
    values: list[FeatureValue] = [item / grid.scale for item in range(first, last + 1, grid.step)]
    return Choices(tuple(values))


def _bisect_box(engine: Engine, free: FreeDomains, depth: int) -> list[dict[int, Domain]]:
    """Halve one domain, in rotation by `depth`. A box on which the model is constant gives []."""
    halves = {feature: _bisect_domain(engine, feature, free[feature]) for feature in free}
    features = [feature for feature in free if halves[feature]]
    if not features:
        return []
    feature = features[depth % len(features)]
    return [{**free, feature: half} for half in halves[feature]]


def _bisect_domain(engine: Engine, feature: int, domain: Domain) -> list[Domain]:
    """Return two halves of `domain`, or none if the model distinguishes none of its values."""
    if domain.size == 1:
        return []
    if isinstance(domain, Choices):
        index = domain.size // 2
        return [Choices(domain.values[:index]), Choices(domain.values[index:])]
    middle = min(domain.low / 2 + domain.high / 2, step_down(domain.high))
    if intervals := engine.get_constant_intervals(feature, domain):
        _, highs = intervals
        if len(highs) == 1:
            return []
        middle = highs.item(len(highs) // 2 - 1)
    halves = clip_domain(domain, -math.inf, middle), clip_domain(domain, step_up(middle), math.inf)
    return list(filter(None, halves))
