"""A search along one constrained feature, in which other features change where they are forced to.

A new value of a feature *forces* the features that differ from the row in every allowed row with
that value. The value counts only if changing those alone is allowed, and in one nearest way.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from suffice._utils.bitsets import from_indices
from suffice.engines.points import Point
from suffice.explain.float32_rounding import find_unstable_range
from suffice.explain.line_search import (
    CATEGORY_DISTANCE,
    LineSearch,
    NearestValue,
    OutputPredicate,
    compute_distance,
)
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import Domains, OrderedRelation
from suffice.space.domain_operations import (
    clip_domain,
    find_intersection,
    find_nearest_value,
    list_ends,
)
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_number
from suffice.space.moves import FeatureMoves
from suffice.space.precision import round_inwards
from suffice.space.space import Row
from suffice.tabular.columns import Column, as_dictionary_column, build_column

INITIAL_BATCH_SIZE = 32
ALL_NUMBERS = Range(-math.inf, math.inf)

type Precision = Callable[[int], int | None]  # from a feature's index to its maximum decimals


class _Repair(NamedTuple):
    """The row of some domains that is nearest to a given row."""

    distance: float  # summed over the numbers
    row: Row
    changed: int
    is_unique: bool


@dataclass(slots=True, kw_only=True)
class ConstrainedLineSearch(LineSearch):
    """A `LineSearch` over the allowed rows.

    Attributes
    ----------
    constraints : ConstraintSet
        The component that contains `feature`.
    forcible : mapping
        The values that each feature may be forced to, by its index. The others are fixed.
    get_decimals : callable
        The precision of each forced value.
    """

    constraints: ConstraintSet
    forcible: Mapping[int, Domain | None]
    get_decimals: Precision
    _domains: Domains = field(init=False)

    def __post_init__(self) -> None:
        domains: list[Domain] = [ALL_NUMBERS] * len(self.row)  # no constraint reads the others
        for feature in self.constraints.feature_indices:
            domain, value = self.forcible.get(feature), self.row[feature]
            if isinstance(domain, Range):  # no number is forced to be missing
                domain = find_intersection(domain, ALL_NUMBERS)
            domain = domain or Choices((value,))
            domains[feature] = domain if value in domain else domain.include_value(value)
        self._domains = tuple(domains)

    def complete_row(self, value: FeatureValue) -> Row | None:
        """Return `row` with `value` and the changes that it forces, or None if it has none."""
        feature = self.feature
        row = _replace_item(self.row, feature, value)
        if self.constraints.allows_row(row):
            return row
        match self.constraints.relations:
            case [OrderedRelation() as relation]:
                return self._complete_chain(relation.features, row)
        domains = _replace_item(self._domains, feature, Choices((value,)))
        narrowed = self.constraints.narrow_domains(domains)
        repairs = list(self._iterate_repairs(narrowed, row)) if narrowed else []
        forced = -1
        for repair in repairs:
            forced &= repair.changed
        minimal = [repair for repair in repairs if repair.changed == forced]
        distance = min((repair.distance for repair in minimal), default=None)
        nearest = [repair for repair in minimal if repair.distance == distance]
        return nearest[0].row if len(nearest) == 1 and nearest[0].is_unique else None

    def is_searchable(self, domain: Domain) -> bool:
        return LineSearch.is_searchable(self, self._narrow_domain(domain) or domain)

    def build_moves(self, domain: Domain) -> FeatureMoves:
        if not LineSearch.is_searchable(self, domain):  # a sample would miss linked values
            domain = self._narrow_domain(domain) or domain
        return LineSearch.build_moves(self, domain)

    def is_exhaustive(self, domain: Domain) -> bool:
        narrowed = self._narrow_domain(domain)
        return narrowed is None or LineSearch.is_exhaustive(self, narrowed)

    def find_nearest(
        self, domain: Domain, original: FeatureValue, is_accepted: OutputPredicate
    ) -> NearestValue | None:
        narrowed = self._narrow_domain(domain)
        return LineSearch.find_nearest(self, narrowed, original, is_accepted) if narrowed else None

    def _narrow_domain(self, domain: Domain) -> Domain | None:
        """Remove from `domain` values that no allowed row has."""
        domains = self.constraints.narrow_domains(
            _replace_item(self._domains, self.feature, domain)
        )
        return domains[self.feature] if domains else None

    def _complete_chain(self, chain: list[int], row: Row) -> Row | None:
        """Restore the order of `chain` outwards from the feature: a fast path of `complete_row`."""
        values, index = list(row), chain.index(self.feature)
        for sign, side in (1, chain[index + 1 :]), (-1, chain[:index][::-1]):
            bound = row[self.feature]
            for feature in side:
                if row[feature] is None or sign * row[feature] >= sign * bound:
                    continue
                low, high = sorted((bound, sign * math.inf))
                domain = clip_domain(self._domains[feature], low, high)
                nearest = self._list_nearest_values(feature, domain, row[feature]) if domain else []
                if not nearest:
                    return None
                values[feature] = bound = nearest[0]
        return tuple(values)

    def _iterate_repairs(self, domains: Domains, row: Row) -> Iterator[_Repair]:
        """Partition the allowed rows of `domains`, and yield each part's nearest row to `row`."""
        self.deadline.raise_if_expired()
        values, is_unique = list(row), True
        features = self.constraints.feature_indices
        changed = [feature for feature in features if row[feature] not in domains[feature]]
        for feature in changed:
            nearest = self._list_nearest_values(feature, domains[feature], row[feature])
            if not nearest:
                return
            values[feature] = nearest[0]
            is_unique &= len(nearest) == 1
        if self.constraints.allows_row(repaired := tuple(values)):
            distances = (compute_distance(row[feature], values[feature]) for feature in changed)
            distance = sum(distance for distance in distances if distance < CATEGORY_DISTANCE)
            yield _Repair(distance, repaired, from_indices(changed), is_unique)
        else:
            for child in self.constraints.split_domains(domains, repaired):
                yield from self._iterate_repairs(child, row)

    def _list_nearest_values(
        self, feature: int, domain: Domain, value: FeatureValue
    ) -> list[FeatureValue]:
        """List the values of `domain`, within the precision, that are nearest to `value`."""
        if isinstance(domain, Choices):
            distances = [compute_distance(value, other) for other in domain.values]
            least = min(distances)
            return [v for v, d in zip(domain.values, distances, strict=True) if d == least]
        nearest, decimals = find_nearest_value(domain, value), self.get_decimals(feature)
        if decimals is None or round(nearest, decimals) == nearest:
            return [nearest]
        full_domain = self._domains[feature]
        assert isinstance(full_domain, Range)
        low, high = np.array([[domain.low], [domain.high]], float)
        lows, highs = round_inwards(low, high, decimals, full_domain)
        return list(np.clip(float(nearest), lows, highs).tolist())

    def _get_constant_intervals(self, domain: Range) -> tuple[Point, Point] | None:
        """Cut `domain` wherever a cell of the model or a constraint ends, on any feature."""
        constraints, features = self.constraints, self.constraints.feature_indices
        domains = _replace_item(self._domains, self.feature, domain)
        constants = [
            value for relation in constraints.relations for value in relation.list_constants()
        ]
        bounds: list[tuple[Point, Point]] = []
        for feature in features:
            constants += [self.row[feature], *list_ends(values := domains[feature])]
            if isinstance(values, Range):
                if (intervals := self._compute_stable_intervals(feature, values)) is None:
                    return None
                bounds.append(intervals)
        numbers = np.array([*filter(is_number, constants)], float)
        lows, highs = _cut_range(ALL_NUMBERS, [*bounds, (numbers, numbers)])
        # A forced value of a coarser precision crosses a cut before this feature does.
        bounds = [(lows, highs)]
        for decimals in {0 if _is_integer(domains[f]) else self.get_decimals(f) for f in features}:
            if decimals is not None:
                bounds.append(round_inwards(lows, highs, decimals, ALL_NUMBERS))
        return _cut_range(domain, bounds)

    def _find_first_accepted(self, values: Column, is_accepted: OutputPredicate) -> int | None:
        dictionary, codes = as_dictionary_column(values)
        evaluator = self.engine.masked_evaluator
        start, batch_size = 0, INITIAL_BATCH_SIZE
        while start < len(codes):
            self.deadline.raise_if_expired()
            batch_size = max(1, min(batch_size, evaluator.max_points_per_call))
            indices = range(start, min(start + batch_size, len(codes)))
            rows = {i: row for i in indices if (row := self.complete_row(dictionary[codes[i]]))}
            start += batch_size
            batch_size *= 4
            if not rows:
                continue
            points = np.repeat(self.point[None], len(rows), axis=0)
            for feature in self.constraints.feature_indices:
                column = build_column([row[feature] for row in rows.values()])
                points[:, feature] = evaluator.encode_column(feature, column)
            outputs = self.engine.compute_outputs(points).T
            for offset in np.flatnonzero(is_accepted(outputs)).tolist():
                index = list(rows)[offset]
                is_certain = self._is_certain(points[offset], outputs[:, [offset]], is_accepted)
                if is_certain and not self._has_unstable_value(rows[index]):
                    return index
        return None

    def _has_unstable_value(self, row: Row) -> bool:
        """Return whether a float32 column rounds a new value of `row` across a split."""
        return any(
            find_unstable_range(self.engine, feature, row[feature])
            for feature in self.constraints.feature_indices
            if row[feature] != self.row[feature] and self.is_float32(feature)
        )


def _replace_item[T](items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    """Return `items` with `item` at `index`."""
    return (*items[:index], item, *items[index + 1 :])


def _is_integer(domain: Domain) -> bool:
    """Return whether `domain` is a range of integers."""
    return isinstance(domain, Range) and domain.integer


@np.errstate(over="ignore")
def _cut_range(domain: Range, intervals: list[tuple[Point, Point]]) -> tuple[Point, Point]:
    """Partition `domain` so that no part crosses an end of any of `intervals`."""
    lows, highs = map(np.concatenate, zip(*intervals, strict=True))
    starts = np.concatenate([lows, np.nextafter(highs, math.inf)])
    starts = np.ceil(starts) if domain.integer else starts
    starts = np.unique(
        starts[(domain.low < starts) & (starts <= domain.high) & (starts < math.inf)]
    )
    ends = np.nextafter(starts, -math.inf)
    ends = np.floor(ends) if domain.integer else ends
    return np.insert(starts, 0, domain.low), np.append(ends, domain.high)
