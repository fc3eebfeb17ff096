"""Inflated explanations: a sufficient set with a maximal domain for each of its features.

They are defined in Izza, Ignatiev, Stuckey and Marques-Silva, "Delivering Inflated Explanations"
(2024).
"""

from bisect import bisect_left
from typing import Any

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import list_members
from suffice._utils.deadline import Deadline
from suffice.algorithms.inflation import inflate_bounds
from suffice.exceptions import SufficeError, format_values
from suffice.explain.context import ProblemContext
from suffice.explain.methods.expansions import (
    ALWAYS_INCLUDED,
    CategoricalExpansion,
    Expansion,
    IntervalExpansion,
)
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.explanations import Rule
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.domain_operations import list_ends
from suffice.space.domains import Choices, Domain, Range, is_number

type RowFeature = tuple[int, int]  # the index of a row, and of one of the model's features


class InflatedExplainer:
    """Widens the fixed values of a sufficient set into domains that suffice together.

    Parameters
    ----------
    problem
        The outcome to explain.
    features
        The sufficient set.
    deadline
        The time limit of the call.

    Raises
    ------
    SufficeError
        If `features` do not suffice.
    Timeout
        If that stays undecided.
    """

    def __init__(self, problem: ExplanationProblem, features: int, deadline: Deadline) -> None:
        problem.context.validate_searchable()
        self._problem = problem
        self._features = features & ~problem.universe.given
        self._deadline = deadline
        self._oracle = problem.create_oracle(deadline)
        self._boxes = self._oracle.build_boxes(features)  # the widest proved so far
        holds = self._oracle.check_boxes(self._boxes)
        if holds is None:
            raise deadline.build_timeout_error("Whether the features suffice was not decided")
        if not holds:
            names = format_values(problem.get_feature_names(features))
            raise SufficeError(
                f"The features [{names}] do not suffice, so there is no proof to widen. Pass one "
                "from `sufficient`, `smallest` or `strongest`."
            )
        self._is_tie = self._oracle.is_tie
        self._undecided: set[RowFeature] = set()

    def find_rule(self) -> Rule:
        """Widen every domain as far as the deadline allows. See `Question.widen`."""
        problem = self._problem
        expansions = {
            (row_index, feature): self._create_expansion(row_index, feature)
            for row_index in problem.subject_indices
            for feature in list_members(
                problem.universe.get_row_features(self._features, row_index)
            )
        }
        steps: dict[RowFeature, dict[int, int]] = {key: {} for key in expansions}
        directions: list[tuple[RowFeature, int]] = []
        max_steps: list[int] = []
        for key, expansion in expansions.items():
            directions += [(key, direction) for direction in range(len(expansion.max_steps))]
            max_steps += expansion.max_steps

        def try_steps(index: int, step_count: int) -> bool | None:
            key, direction = directions[index]
            domain = expansions[key].build_domain({**steps[key], direction: step_count})
            holds = self._try_domain(*key, domain)
            if holds:
                steps[key][direction] = step_count
            return holds

        for index in inflate_bounds(max_steps, try_steps):
            key, _ = directions[index]
            self._undecided.add(key)
        return self._build_rule({key: expansions[key].build_domain(steps[key]) for key in steps})

    def _build_rule(self, domains: dict[RowFeature, Domain]) -> Rule:
        """Build the result from the final domains."""
        problem, space = self._problem, self._problem.space
        row_domains: dict[int, dict[Any, Any]] = {index: {} for index in problem.subject_indices}
        for (row_index, feature), domain in domains.items():
            condition = domain if isinstance(domain, Range) else list(domain.values)
            row_domains[row_index][space.names[feature]] = condition
        undecided = 0
        for row_index, feature in self._undecided:
            undecided |= problem.universe.find_containing(1 << feature, row_index)
        data_domains = problem.context.background_factory.get_bounded_domains(
            space, problem.claim.rows
        )
        return Rule(
            features=problem.get_feature_names(self._features),
            domains=tuple(row_domains.values()),
            undecided=problem.get_feature_names(undecided),
            optimal=not undecided,
            tie=self._is_tie,
            claim=problem.claim,
            integer_features=tuple(
                name
                for name, domain in zip(space.names, data_domains, strict=True)
                if isinstance(domain, Range) and domain.integer
            ),
        )

    def _create_expansion(self, row_index: int, feature: int) -> Expansion:
        """Return the ways in which the domain of one feature of one row can grow."""
        context = self._problem.context
        domain = context.get_domains(row_index)[feature]
        value = context.rows[row_index].values[feature]
        if self._deadline.has_expired():
            self._undecided.add((row_index, feature))
            if isinstance(domain, Choices) or value is None:
                return CategoricalExpansion.from_value(value)
            return IntervalExpansion.from_value(domain, value)
        expansion = create_expansion(context, row_index, feature)
        if isinstance(expansion, CategoricalExpansion) or value is not None:
            return expansion
        # A missing value lies in no interval, so start from the first that suffices with it.
        for start_index in range(len(expansion.lows)):
            candidate = expansion._replace(start_index=start_index)
            holds = self._try_domain(row_index, feature, candidate.build_domain({}))
            if holds:
                return candidate
            if holds is None:
                self._undecided.add((row_index, feature))
                break
        return CategoricalExpansion.from_value(None)

    def _try_domain(self, row_index: int, feature: int, domain: Domain) -> bool | None:
        """Adopt `domain` if the outcome holds with it. Return None on a timeout."""
        box = self._boxes[row_index].with_free_feature(feature, domain)
        boxes = {**self._boxes, row_index: box}
        holds = self._oracle.check_boxes(boxes)
        if holds:
            self._boxes = boxes
            self._is_tie = self._oracle.is_tie
        if holds is None and self._deadline.timed_out:
            return None
        return bool(holds)  # a domain ends where rounding could decide the outcome


def create_expansion(context: ProblemContext, row_index: int, feature: int) -> Expansion:
    """Divide the domain of one feature of one row into the steps by which a rule can grow."""
    engine, domains = context.engine, context.get_domains(row_index)
    domain, value = domains[feature], context.rows[row_index].values[feature]
    components = context.constraints.select_components(1 << feature)
    if isinstance(domain, Choices):
        if not components:
            return CategoricalExpansion.from_domain(engine, feature, domain, value)
        # A constraint may distinguish values that the model does not.
        directions = list(range(domain.size - 1))
        directions.insert(domain.values.index(value), ALWAYS_INCLUDED)
        return CategoricalExpansion(domain.values, directions)
    expansion = IntervalExpansion.from_domain(engine, feature, domain, value)
    if not components or expansion.lows is expansion.highs:  # each step is then one number
        return expansion
    edges = _find_edges(context, row_index, components[0], domain)
    lows, highs = np.append(domain.low, np.nextafter(edges, np.inf)), np.append(edges, domain.high)
    return expansion._replace(
        lows=np.ceil(lows) if domain.integer else lows,
        highs=highs,
        start_index=0 if value is None else bisect_left(highs, value),
    )


def _find_edges(
    context: ProblemContext, row_index: int, component: ConstraintSet, domain: Range
) -> FloatArray:
    """Return the numbers after which the model or `component` may treat `domain` differently."""
    row, domains = context.rows[row_index].values, context.get_domains(row_index)
    constants = [value for relation in component.relations for value in relation.list_constants()]
    parts = []
    for feature in component.feature_indices:
        constants += [row[feature], *list_ends(domains[feature])]
        if intervals := context.engine.get_constant_intervals(feature, domain):
            parts.append(intervals[1][:-1])
    numbers = np.array([*filter(is_number, constants)], float)
    numbers = numbers[np.isfinite(numbers)]
    edges = np.concatenate([*parts, numbers, np.nextafter(numbers, -np.inf)])
    edges = np.unique(np.floor(edges) if domain.integer else edges)
    return edges[(domain.low <= edges) & (edges < domain.high)]
