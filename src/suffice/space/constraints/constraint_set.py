"""All the constraints of a space together: tests, propagation and branching."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import cycle
from typing import Self

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice._utils.bitsets import from_indices, list_members
from suffice.exceptions import SufficeError
from suffice.space.constraints.definitions import Constraint
from suffice.space.constraints.relations import (
    Columns,
    Domains,
    LinkedRelation,
    Relation,
    create_relation,
)
from suffice.space.domain_operations import find_nearest_value
from suffice.space.domains import Choices, Domain, FeatureValue, Range
from suffice.space.space import Box, Row, Space

NARROWING_CACHE_SIZE = 1024  # questions on categorical features repeat few combinations


@dataclass(frozen=True, eq=False)
class ConstraintSet:
    """The conjunction of some `relations`. It is false if there are none.

    Its methods take a domain for every feature, in which a fixed feature has one value.
    """

    relations: tuple[Relation, ...] = ()

    @classmethod
    def from_definitions(
        cls, constraints: Iterable[Constraint], space: Space, rows: Sequence[Row] = ()
    ) -> Self:
        """Resolve `constraints` in `space`. Each `Linked` also allows `rows`."""
        relations = tuple(create_relation(item, space.index_by_name) for item in constraints)
        return cls(relations).include_rows(rows)

    def include_rows(self, rows: Sequence[Row]) -> Self:
        """Let each `Linked` allow `rows`. If all do, return this set, which is a cache key."""
        relations = tuple(relation.include_rows(rows) for relation in self.relations)
        return self if relations == self.relations else type(self)(relations)

    def __bool__(self) -> bool:
        return bool(self.relations)

    @cached_property
    def features(self) -> int:
        """The bitset of the constrained features."""
        return from_indices([f for relation in self.relations for f in relation.features])

    @cached_property
    def feature_indices(self) -> list[int]:
        """The constrained features, in ascending order."""
        return list_members(self.features)

    @cached_property
    def linked(self) -> ConstraintSet:
        """The `Linked` constraints alone."""
        return ConstraintSet(tuple(item for item in self.relations if type(item) is LinkedRelation))

    @cached_property
    def components(self) -> tuple[ConstraintSet, ...]:
        """The smallest subsets of the constraints that share no feature with the others."""
        groups: list[int] = []
        for relation in self.relations:
            features = from_indices(relation.features)
            merged = features | sum(group for group in groups if group & features)
            groups = [*(group for group in groups if not group & features), merged]
        return tuple(
            ConstraintSet(tuple(item for item in self.relations if group >> item.features[0] & 1))
            for group in groups
        )

    def find_connected(self, features: int) -> int:
        """Return the bitset `features` with all those of the components that it touches."""
        for component in self.select_components(features):
            features |= component.features
        return features

    def select_components(self, features: int) -> list[ConstraintSet]:
        """List the components that have any feature of the bitset `features`."""
        selected, remaining = [], features & self.features
        while remaining:
            selected.append(self._component_by_feature[remaining.bit_length() - 1])
            remaining &= ~selected[-1].features
        return selected

    @cached_property
    def _component_by_feature(self) -> dict[int, ConstraintSet]:
        """The component of each constrained feature."""
        return {feature: part for part in self.components for feature in part.feature_indices}

    def allows_row(self, row: Row) -> bool:
        """Return whether `row` satisfies every constraint."""
        return self.find_violated(row) is None

    def allows_all(self, domains: Domains) -> bool:
        """Return whether every row of `domains` satisfies every constraint."""
        return all(relation.allows_all(domains) for relation in self.relations)

    def find_violated(self, row: Row) -> Relation | None:
        """Return the first relation that `row` violates."""
        for relation in self.relations:
            if not relation.allows_row(row):
                return relation
        return None

    def validate_row(self, row: Row, space: Space, subject: str) -> None:
        """Raise `SufficeError`, which calls the row `subject`, if it violates a constraint."""
        if relation := self.find_violated(row):
            values = ", ".join(f"{space.names[f]!r}: {row[f]!r}" for f in relation.features)
            raise SufficeError(
                f"{subject} violates the constraint {relation.constraint}: it has {{{values}}}. "
                "Correct the row, or the constraint."
            )

    def compute_mask(self, columns: Columns) -> BoolArray:
        """Return whether each row is allowed, from the `columns` of the constrained features."""
        return np.all([relation.compute_mask(columns) for relation in self.relations], axis=0)

    def narrow_domains(self, domains: Domains) -> Domains | None:
        """Propagate the constraints to a fixed point.

        Returns
        -------
        tuple or None
            Domains with all the allowed rows of `domains`, or None if there are proved to be none.
            Whatever is unchanged keeps its identity.
        """
        narrowed = self._propagate_relations(
            {feature: domains[feature] for feature in self.feature_indices}
        )
        return None if narrowed is None else _apply_restriction(domains, narrowed)

    def _propagate_relations(self, domains: dict[int, Domain]) -> dict[int, Domain] | None:
        """Narrow the constrained features' `domains` in place. Return None if one is empty."""
        stable_count = 0  # of the last relations, after each of which `domains` were as now
        for relation in cycle(self.relations):
            stable_count += 1
            for feature, domain in relation.narrow_domains(domains).items():
                if domain is None:
                    return None
                if domain is not domains[feature]:
                    domains[feature], stable_count = domain, 1
            if stable_count == len(self.relations):
                break
        return domains

    def build_domains(self, box: Box) -> Domains:
        """Return the domains of `box`, with one value for each fixed, constrained feature."""
        domains = list(box.domains)
        for feature in self.feature_indices:
            if box.fixed >> feature & 1:
                domains[feature] = Choices((box.row[feature],))
        return tuple(domains)

    def narrow_box(self, box: Box, features: int, domains: Domains) -> Box:
        """Return `box`, whose row must be allowed, with other `domains`.

        The free features that are connected to the bitset `features` get narrowed ones instead.
        """
        for component in self.select_components(features):
            if component.features & ~box.fixed:
                entries = [
                    box.row[feature] if box.fixed >> feature & 1 else box.domains[feature]
                    for feature in component.feature_indices
                ]
                narrowed = _narrow_component(component, *entries)
                domains = _apply_restriction(domains, narrowed) or domains
        return box if domains is box.domains else Box(domains, box.row, box.fixed)

    def split_domains(self, domains: Domains, row: Row) -> list[Domains]:
        """Exclude `row`, which lies in `domains` and violates a constraint.

        Returns
        -------
        list of tuple
            Disjoint, narrowed subsets of `domains` that contain all its allowed rows.
        """
        relation = self.find_violated(row)
        assert relation is not None
        restrictions = relation.split_domains(domains, row)
        children = (_apply_restriction(domains, restriction) for restriction in restrictions)
        return list(filter(None, map(self.narrow_domains, filter(None, children))))

    def find_allowed_row(self, domains: Domains, row: Row) -> Row | None:
        """Return `row` with constrained features moved so that it is allowed and in `domains`.

        The search is complete: None is a proof that `domains` has no allowed row.
        """
        values = list(row)
        for component in self.components:
            stack = list(filter(None, [component.narrow_domains(domains)]))
            while stack:
                node = stack.pop()
                for feature in component.feature_indices:
                    values[feature] = find_nearest_value(node[feature], row[feature])
                if component.allows_row(tuple(values)):
                    break
                stack += reversed(component.split_domains(node, tuple(values)))
            else:
                return None
        return tuple(values)


NO_CONSTRAINTS = ConstraintSet()


@lru_cache(NARROWING_CACHE_SIZE)
def _narrow_component(
    component: ConstraintSet, *entries: Domain | FeatureValue
) -> dict[int, Domain]:
    """Narrow the domains among `entries`, in which a fixed feature of `component` has its value."""
    domains, free = {}, []
    for feature, entry in zip(component.feature_indices, entries, strict=True):
        if isinstance(entry, Range | Choices):
            domains[feature] = entry
            free.append(feature)
        else:
            domains[feature] = Choices((entry,))
    component._propagate_relations(domains)
    return {feature: domains[feature] for feature in free}


def _apply_restriction(
    domains: Domains, restriction: Mapping[int, Domain | None]
) -> Domains | None:
    """Return `domains` with the entries of `restriction`, or None if one of those is empty."""
    for feature, domain in restriction.items():
        if domain is None:
            return None
        if domain is not domains[feature]:
            domains = (*domains[:feature], domain, *domains[feature + 1 :])
    return domains
