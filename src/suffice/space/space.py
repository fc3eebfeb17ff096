"""The feature space, which is a product of domains, and boxes inside it.

A set of features is a bitset, in which bit `i` stands for the feature at index `i`.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from suffice._utils.bitsets import from_indices, list_members
from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.space.domains import Choices, Domain, FeatureValue, Range, is_number

type FeatureName = Hashable
type Row = tuple[FeatureValue, ...]


class Box(NamedTuple):
    """The points that agree with `row` on the `fixed` features, and lie in `domains` elsewhere.

    Attributes
    ----------
    domains
        The domain of each feature, which must contain its value in `row`. These need not be the
        space's own, so a box can restrict each feature to any subset of its domain.
    row
        One point of the box.
    fixed
        The bitset of the features that keep their values in `row`.
    """

    domains: tuple[Domain, ...]
    row: Row
    fixed: int

    @property
    def free_features(self) -> list[int]:
        """The indices of the features that are not fixed."""
        full_mask = (1 << len(self.row)) - 1
        return list_members(full_mask & ~self.fixed)

    @property
    def is_point(self) -> bool:
        """Whether every feature is fixed."""
        return self.fixed == (1 << len(self.row)) - 1

    def with_free_feature(self, feature: int, domain: Domain) -> Box:
        """Return this box with the feature at index `feature` ranging over `domain`."""
        domains = (*self.domains[:feature], domain, *self.domains[feature + 1 :])
        return Box(domains, self.row, self.fixed & ~(1 << feature))

    def is_relaxation_of(self, other: Box) -> bool:
        """Return whether this is `other` with zero or more additional features freed.

        For speed, `domains` and `row` are compared by identity.
        """
        return (
            self.domains is other.domains
            and self.row is other.row
            and not self.fixed & ~other.fixed
        )


@dataclass(frozen=True)
class Space:
    """The rows that an explanation holds over: the product of the features' domains.

    Attributes
    ----------
    names
        The name of each feature, in column order.
    domains
        The `Range` or `Choices` of each feature.
    declared
        The names of the features whose domains the user gave. Those are never extended.
    stretched
        The `(name, value)` pairs that were added to inferred domains to contain some rows.
    unseen
        The `(name, category)` pairs in the domains that the model did not see in training.
    """

    # The field names are keys of stored records.
    names: tuple[FeatureName, ...]
    domains: tuple[Domain, ...]
    declared: frozenset[FeatureName] = frozenset()
    stretched: tuple[tuple[FeatureName, FeatureValue], ...] = ()
    unseen: tuple[tuple[FeatureName, FeatureValue], ...] = ()

    @cached_property
    def index_by_name(self) -> dict[FeatureName, int]:
        """The index of each feature."""
        return {name: index for index, name in enumerate(self.names)}

    @property
    def all_features(self) -> int:
        """The bitset of all the features."""
        return (1 << len(self.names)) - 1

    @property
    def always_missing_names(self) -> set[FeatureName]:
        """The features whose only value is missing, such as columns that a Pipeline drops."""
        only_missing = Choices((None,))
        pairs = zip(self.names, self.domains, strict=True)
        return {name for name, domain in pairs if domain == only_missing}

    @cached_property
    def unknown_categories(self) -> tuple[tuple[FeatureName, FeatureValue], ...]:
        """The `(name, category)` pairs that may be typos: those in `unseen` or `stretched`."""
        added = (
            (name, value)
            for name, value in self.stretched
            if value is not None and isinstance(self.domains[self.index_by_name[name]], Choices)
        )
        return tuple(dict.fromkeys([*self.unseen, *added]))

    def get_indices(self, names: Iterable[FeatureName] | FeatureName) -> list[int]:
        """Look up features by name.

        Parameters
        ----------
        names
            Several names, one name, or an explanation, which stands for its `features`.

        Returns
        -------
        list of int
            The distinct indices, in the order of `names`.

        Raises
        ------
        SufficeError
            If `names` is a mapping, or if a name is unknown.
        """
        return find_indices(self.index_by_name, names)

    def get_bitset(self, names: Iterable[FeatureName] | FeatureName) -> int:
        """Return the bitset of `names`, which are as for `get_indices`."""
        return from_indices(self.get_indices(names))

    def get_names(self, features: int) -> tuple[FeatureName, ...]:
        """Return the names in the bitset `features`, in column order."""
        return tuple(self.names[feature] for feature in list_members(features))

    def flag_unseen_categories(
        self, training_categories: Mapping[int, Iterable[FeatureValue]]
    ) -> Space:
        """Record which categories of the domains the model did not see in training.

        Parameters
        ----------
        training_categories
            The categories of training by feature index, for the features where they are known.

        Returns
        -------
        Space
            A copy with `unseen` recomputed, and without those features in `stretched`.
        """
        unseen = []
        for index, categories in training_categories.items():
            name, domain = self.names[index], self.domains[index]
            if isinstance(domain, Choices):
                known = {*categories, None}
                unseen += [(name, value) for value in domain.values if value not in known]
        stretched = tuple(
            (name, value)
            for name, value in self.stretched
            if self.index_by_name[name] not in training_categories
        )
        return replace(self, stretched=stretched, unseen=tuple(unseen))

    def restrict_to_suggestions(
        self, domains: Iterable[Domain], row: Row | None = None
    ) -> tuple[Domain, ...]:
        """Remove the values that a counterfactual should not suggest.

        Parameters
        ----------
        domains
            A domain for each feature.
        row
            The row to be changed, whose own values are never removed.

        Returns
        -------
        tuple of Domain
            `domains` without missing and without unseen categories, except in declared features.
        """
        unseen = set(self.unseen)

        def restrict_domain(name: FeatureName, domain: Domain, current: FeatureValue) -> Domain:
            if name in self.declared:
                return domain
            if isinstance(domain, Range):
                excludes_missing = domain.missing and current is not None
                return replace(domain, missing=False) if excludes_missing else domain
            values = tuple(
                value
                for value in domain.values
                if value == current or not (value is None or (name, value) in unseen)
            )
            return domain if len(values) == domain.size else Choices(values)

        current_values = row or [object()] * len(self.names)  # a sentinel that equals no value
        return tuple(map(restrict_domain, self.names, domains, current_values, strict=True))

    def include_values(self, values: Mapping[int, Iterable[FeatureValue]]) -> Space:
        """Extend the inferred domains to contain `values`. Declared domains are skipped.

        Parameters
        ----------
        values
            Distinct normalized values, by feature index.

        Returns
        -------
        Space
            The extended space, or this one if no domain changes.
        """
        domains, stretched = list(self.domains), list(self.stretched)
        for index, candidates in values.items():
            name, domain = self.names[index], domains[index]
            if name in self.declared:
                continue
            new_values = [value for value in candidates if value not in domain]
            if isinstance(domain, Range):
                domains[index] = reduce(Range.include_value, new_values, domain)
            elif new_values:
                domains[index] = Choices((*domain.values, *new_values))
                stretched += [(name, value) for value in new_values if value is not None]
        if tuple(domains) == self.domains:
            return self
        return replace(self, domains=tuple(domains), stretched=tuple(stretched))

    def include_rows(self, rows: Sequence[Row]) -> Space:
        """Extend the inferred domains to contain `rows`.

        Parameters
        ----------
        rows
            Rows of normalized values.

        Returns
        -------
        Space
            The extended space, or this one if it already contains the rows.

        Raises
        ------
        SufficeError
            If a value is outside a declared domain, or is a category in a numeric feature.
        """
        if len(rows) > 2:  # a long list is faster to check by the distinct values of each column
            columns = zip(self.domains, zip(*rows, strict=True), strict=True)
            if all(all(map(domain.__contains__, set(cells))) for domain, cells in columns):
                return self
        return reduce(Space._include_row, rows, self)

    def _include_row(self, row: Row) -> Space:
        """Return this space extended to contain `row`."""
        if all(value in domain for value, domain in zip(row, self.domains, strict=True)):
            return self
        domains = tuple(map(self._extend_domain, self.names, self.domains, row, strict=True))
        cells = zip(self.names, row, self.domains, strict=True)
        added = [(name, value) for name, value, domain in cells if value not in domain]
        return replace(self, domains=domains, stretched=(*self.stretched, *added))

    def _extend_domain(self, name: FeatureName, domain: Domain, value: FeatureValue) -> Domain:
        """Return `domain` extended to contain `value`, or raise if that is not allowed."""
        if value in domain:
            return domain
        if name in self.declared:
            actual = "missing" if value is None else repr(value)
            allowed = f"[{format_values(domain.values)}]" if isinstance(domain, Choices) else domain
            raise SufficeError(
                f"{format_feature_name(name)} is {actual} in this row, outside the domain given "
                f"for it, {allowed}. Widen it in `domains`, or correct the row."
            )
        if isinstance(domain, Range) and not (value is None or is_number(value)):
            raise SufficeError(
                f"{format_feature_name(name)} is a number, but this row has {value!r}. "
                "Correct the row."
            )
        return domain.include_value(value)


def list_names(names: Any) -> list[FeatureName]:
    """Return several names, one name or an explanation's `features` as a list."""
    names = getattr(names, "features", names)
    if isinstance(names, np.ndarray):
        names = names.tolist()
    if isinstance(names, Mapping):
        raise SufficeError("Give features as a list of their names, not as a dict.")
    return [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)


def find_indices[T](index_by_name: Mapping[FeatureName, T], names: Any) -> list[T]:
    """Return the distinct entries for `list_names(names)`, or raise if a name is unknown."""
    requested = list_names(names)
    # The True and False of a Boolean mask would otherwise match the features 1 and 0.
    unknown = [
        name
        for name in requested
        if isinstance(name, bool | np.bool)
        or not isinstance(name, Hashable)
        or name not in index_by_name
    ]
    if unknown:
        raise SufficeError(
            f"There is no feature {format_values(unknown)}. "
            f"The features are {format_values(index_by_name)}."
        )
    return list(dict.fromkeys(index_by_name[name] for name in requested))
