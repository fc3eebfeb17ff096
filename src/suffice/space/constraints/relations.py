"""The logic of each kind of constraint, over feature indices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray
from suffice.space.constraints.definitions import Constraint, Implies, Linked, Ordered
from suffice.space.domain_operations import (
    clip_domain,
    find_bounds,
    find_intersection,
    is_subset,
    list_ends,
    step_down,
    step_up,
    subtract_domain,
)
from suffice.space.domains import Choices, Domain, FeatureValue, Range, normalize_value
from suffice.space.space import FeatureName, Row

type Domains = tuple[Domain, ...]
type DomainLookup = Domains | Mapping[int, Domain]  # with those of a relation's features
type Restriction = dict[int, Domain | None]  # narrower domains by feature; None allows no row
type Columns = Mapping[int, NDArray[Any]]  # by feature: floats with NaN for missing, or objects


class Relation(ABC):
    """A constraint on the `features` of a row, which are indices.

    Parameters
    ----------
    constraint
        The definition.
    index_by_name
        The index of each feature.
    """

    def __init__(self, constraint: Constraint, index_by_name: Mapping[FeatureName, int]) -> None:
        self.constraint = constraint
        self.features = [index_by_name[name] for name in constraint.features]

    @abstractmethod
    def allows_row(self, row: Row) -> bool:
        """Return whether `row` satisfies the constraint."""

    @abstractmethod
    def allows_all(self, domains: Domains) -> bool:
        """Return whether every row of `domains` satisfies the constraint."""

    @abstractmethod
    def narrow_domains(self, domains: DomainLookup) -> Restriction:
        """Return a restriction of `domains` that keeps every allowed row."""

    @abstractmethod
    def split_domains(self, domains: Domains, row: Row) -> Iterator[Restriction]:
        """Yield disjoint restrictions that cover the allowed rows, and not the violating `row`."""

    @abstractmethod
    def compute_mask(self, columns: Columns) -> BoolArray:
        """Return whether each row of `columns` satisfies the constraint."""

    def list_constants(self) -> list[FeatureValue]:
        """List the values that the constraint compares features with."""
        return []

    def include_rows(self, rows: Sequence[Row]) -> Self:
        """Return the relation in a question on `rows`, which is this one unless they extend it."""
        return self


class LinkedRelation(Relation):
    """A table of the allowed `combinations`."""

    def __init__(self, constraint: Linked, index_by_name: Mapping[FeatureName, int]) -> None:
        super().__init__(constraint, index_by_name)
        self.combinations = dict.fromkeys(constraint.combinations)

    def allows_row(self, row: Row) -> bool:
        return self._project_row(row) in self.combinations

    def allows_all(self, domains: Domains) -> bool:
        row_count = math.prod(domains[feature].size for feature in self.features)
        return len(self._select_combinations(domains)) == row_count

    def narrow_domains(self, domains: DomainLookup) -> Restriction:
        return self._build_restriction(domains, self._select_combinations(domains))

    def split_domains(self, domains: Domains, row: Row) -> Iterator[Restriction]:
        values = self._project_row(row)
        groups: dict[int, list[Row]] = {}  # by the first position that differs from `values`
        for combination in self._select_combinations(domains):
            position = next(i for i, value in enumerate(values) if combination[i] != value)
            groups.setdefault(position, []).append(combination)
        for position in sorted(groups, reverse=True):
            yield self._build_restriction(domains, groups[position])

    def compute_mask(self, columns: Columns) -> BoolArray:
        cells = (map(normalize_value, columns[feature].tolist()) for feature in self.features)
        return np.array([values in self.combinations for values in zip(*cells, strict=True)], bool)

    def list_constants(self) -> list[FeatureValue]:
        return [value for combination in self.combinations for value in combination]

    def include_rows(self, rows: Sequence[Row]) -> Self:
        if all(map(self.allows_row, rows)):
            return self
        extended = copy(self)
        extended.combinations = self.combinations | dict.fromkeys(map(self._project_row, rows))
        return extended

    def _project_row(self, row: Row) -> Row:
        """Return the values of `features` in `row`."""
        return tuple(row[feature] for feature in self.features)

    def _select_combinations(self, domains: DomainLookup) -> list[Row]:
        """List the combinations that lie in `domains`."""
        selected = list(self.combinations)
        feature_domains = enumerate(domains[feature] for feature in self.features)
        for position, domain in sorted(feature_domains, key=lambda item: item[1].size):
            members = set(domain.values) if isinstance(domain, Choices) else domain  # for speed
            selected = [values for values in selected if values[position] in members]
        return selected

    def _build_restriction(self, domains: DomainLookup, combinations: list[Row]) -> Restriction:
        """Restrict each feature to its values in `combinations`."""
        if not combinations:
            return {self.features[0]: None}
        return {
            feature: find_intersection(domains[feature], Choices(tuple(dict.fromkeys(values))))
            for feature, values in zip(self.features, zip(*combinations, strict=True), strict=True)
        }


class OrderedRelation(Relation):
    """A chain of inequalities between the features that are not missing."""

    def allows_row(self, row: Row) -> bool:
        return self._find_inversion(row) is None

    def allows_all(self, domains: Domains) -> bool:
        bounds = filter(None, (find_bounds(domains[feature]) for feature in self.features))
        return all(high <= low for (_, high), (low, _) in pairwise(bounds))

    def narrow_domains(self, domains: DomainLookup) -> Restriction:
        # Only a feature that cannot be missing bounds the others.
        lows, highs = [-math.inf], [math.inf]
        for feature, mirror in zip(self.features, reversed(self.features), strict=True):
            first, last = domains[feature], domains[mirror]
            lows.append(lows[-1] if first.missing else max(lows[-1], min(list_ends(first))))
            highs.append(highs[-1] if last.missing else min(highs[-1], max(list_ends(last))))
        return {
            feature: clip_domain(domains[feature], low, high, missing=True)
            for feature, low, high in zip(self.features, lows[1:], highs[:0:-1], strict=True)
        }

    def split_domains(self, domains: Domains, row: Row) -> Iterator[Restriction]:
        """Lower the first feature of an inversion, raise the second, or let them meet between."""
        inversion = self._find_inversion(row)
        assert inversion is not None
        first, second = inversion
        low, high = row[second], row[first]
        middle = low / 2 + high / 2 if math.isfinite(high - low) else low

        def clip_pair(first_low: float, first_high: float) -> Restriction:
            return {
                first: clip_domain(domains[first], first_low, first_high),
                second: clip_domain(domains[second], first_low, step_down(high)),
            }

        yield {first: clip_domain(domains[first], -math.inf, low, missing=True)}
        yield {
            first: clip_domain(domains[first], step_up(low), math.inf),
            second: clip_domain(domains[second], high, math.inf, missing=True),
        }
        yield clip_pair(step_up(low), middle)
        yield clip_pair(step_up(middle), step_down(high))

    def compute_mask(self, columns: Columns) -> BoolArray:
        values = np.array([columns[feature] for feature in self.features], float)
        return np.asarray(~(values < np.fmax.accumulate(values)).any(axis=0))

    def _find_inversion(self, row: Row) -> tuple[int, int] | None:
        """Return the first two features whose values in `row` decrease."""
        previous = None
        for feature in self.features:
            if row[feature] is not None:
                if previous is not None and row[previous] > row[feature]:
                    return previous, feature
                previous = feature
        return None


class ImpliesRelation(Relation):
    """An implication between two conjunctions, `condition` and `consequence`, by feature index."""

    def __init__(self, constraint: Implies, index_by_name: Mapping[FeatureName, int]) -> None:
        super().__init__(constraint, index_by_name)
        self.condition, self.consequence = (
            {index_by_name[name]: domain for name, domain in conjunction.items()}
            for conjunction in (constraint.condition, constraint.consequence)
        )

    def allows_row(self, row: Row) -> bool:
        return not _is_met(self.condition, row) or _is_met(self.consequence, row)

    def allows_all(self, domains: Domains) -> bool:
        parts = {f: find_intersection(domains[f], values) for f, values in self.condition.items()}
        return None in parts.values() or all(
            is_subset(parts.get(feature) or domains[feature], values)
            for feature, values in self.consequence.items()
        )

    def narrow_domains(self, domains: DomainLookup) -> Restriction:
        undecided = [f for f, part in self.condition.items() if not is_subset(domains[f], part)]
        if len(undecided) > 1:
            return {}
        restriction = self._apply_consequence(domains, {})
        if not undecided:
            return restriction
        (feature,) = undecided
        if None in restriction.values() and isinstance(domains[feature], Choices):
            return {feature: subtract_domain(domains[feature], self.condition[feature])[0]}
        return {}

    def split_domains(self, domains: Domains, row: Row) -> Iterator[Restriction]:
        """Meet the consequence, or else fail the condition in each of its features in turn."""
        parts: dict[int, Domain] = {}
        for feature, values in self.condition.items():
            domain = domains[feature]
            part = find_intersection(domain, values)
            assert part is not None
            is_interval = isinstance(part, Range) and part.integer == getattr(domain, "integer", 0)
            is_subtractable = is_interval or isinstance(domain, Choices)
            parts[feature] = part if is_subtractable else Choices((row[feature],))
        yield self._apply_consequence(domains, parts)
        prefix: Restriction = {}
        for feature, part in parts.items():
            for remainder in subtract_domain(domains[feature], part):
                yield prefix | {feature: remainder}
            prefix[feature] = part

    def compute_mask(self, columns: Columns) -> BoolArray:
        is_condition_met, is_consequence_met = (
            np.all([_mark_members(domain, columns[f]) for f, domain in conjunction.items()], axis=0)
            for conjunction in (self.condition, self.consequence)
        )
        return np.asarray(~is_condition_met | is_consequence_met)

    def list_constants(self) -> list[FeatureValue]:
        domains = [*self.condition.values(), *self.consequence.values()]
        return [value for domain in domains for value in list_ends(domain)]

    def _apply_consequence(self, domains: DomainLookup, parts: dict[int, Domain]) -> Restriction:
        """Return the restriction to `parts` and to the consequence."""
        return parts | {
            feature: find_intersection(parts.get(feature, domains[feature]), values)
            for feature, values in self.consequence.items()
        }


def create_relation(constraint: Constraint, index_by_name: Mapping[FeatureName, int]) -> Relation:
    """Create the relation of `constraint`."""
    match constraint:
        case Linked():
            return LinkedRelation(constraint, index_by_name)
        case Ordered():
            return OrderedRelation(constraint, index_by_name)
        case Implies():
            return ImpliesRelation(constraint, index_by_name)


def _is_met(conjunction: dict[int, Domain], row: Row) -> bool:
    """Return whether each feature of `conjunction` has one of its values in `row`."""
    return all(row[feature] in domain for feature, domain in conjunction.items())


def _mark_members(domain: Domain, column: NDArray[Any]) -> BoolArray:
    """Return whether each cell of `column` is in `domain`."""
    if isinstance(domain, Choices) or column.dtype == object:
        return np.array([normalize_value(cell) in domain for cell in column.tolist()], bool)
    is_inside = (domain.low <= column) & (column <= domain.high)
    if domain.integer:
        is_inside &= np.floor(column) == column
    return np.asarray(np.where(np.isnan(column), domain.missing, is_inside))
