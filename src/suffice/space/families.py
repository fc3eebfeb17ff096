"""Families: named sets of features that an explanation keeps or frees together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_indices, from_mask, to_mask
from suffice.exceptions import SufficeError, format_feature_name, format_values
from suffice.space.domains import normalize_value
from suffice.space.space import FeatureName, Space, find_indices, list_names

type Family = tuple[FeatureName, tuple[FeatureName, ...]]  # a name, and the names of its members


class ExactFeatures(tuple[FeatureName, ...]):
    """Names of the model's own features, even where a family is named after one of its members."""

    __slots__ = ()


@dataclass(frozen=True)
class FamilyPartition:
    """The division of a model's features into families.

    A feature that no declared family contains is a family of one, with its own name. Families are
    ordered by their first column. A set of families is a bitset, like a set of features.

    Attributes
    ----------
    feature_names
        The model's features, in column order.
    declared
        The user's families, which are disjoint.
    """

    feature_names: tuple[FeatureName, ...]
    declared: tuple[Family, ...] = ()

    @property
    def is_trivial(self) -> bool:
        """Whether the families are just the features."""
        return not self.declared

    @cached_property
    def names(self) -> tuple[FeatureName, ...]:
        """The name of each family."""
        return self.feature_names if self.is_trivial else tuple(self._members_by_name)

    @cached_property
    def index_by_name(self) -> dict[FeatureName, int]:
        """The index of each family."""
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def members(self) -> tuple[tuple[int, ...], ...]:
        """The indices of each family's features, in ascending order."""
        return tuple(map(tuple, self._members_by_name.values()))

    @cached_property
    def family_indices(self) -> NDArray[np.intp]:
        """The index of each feature's family."""
        indices = (self.family_by_member.get(name, name) for name in self.feature_names)
        return np.fromiter(map(self.index_by_name.__getitem__, indices), np.intp)

    @cached_property
    def family_by_member(self) -> dict[FeatureName, FeatureName]:
        """The name of the declared family of each feature that has one."""
        return {member: name for name, members in self.declared for member in members}

    def get_member_names(self, name: FeatureName) -> tuple[FeatureName, ...]:
        """Return the features of the family `name`, in column order."""
        return tuple(self.feature_names[feature] for feature in self._members_by_name[name])

    def expand(self, families: int) -> int:
        """Return the set of all the features of the set `families`."""
        if self.is_trivial:
            return families
        count = len(self.names)
        return from_mask(to_mask(families & ((1 << count) - 1), count)[self.family_indices])

    def find_containing(self, features: int) -> int:
        """Return the set of the families that have a member in the set `features`."""
        if self.is_trivial:
            return features
        count = len(self.feature_names)
        mask = np.zeros(len(self.names), np.bool)
        mask[self.family_indices[to_mask(features & ((1 << count) - 1), count)]] = True
        return from_mask(mask)

    def sum_by_family(self, values: NDArray[Any]) -> NDArray[Any]:
        """Add up a vector with one entry for each feature into one entry for each family."""
        return values if self.is_trivial else np.bincount(self.family_indices, values)

    def resolve_features(self, names: Any) -> int:
        """Look up families and features by name.

        Parameters
        ----------
        names
            As for `Space.get_indices`. A name that is both stands for the family, unless `names`
            are `ExactFeatures`.

        Returns
        -------
        int
            The set of the model's features that the names stand for.

        Raises
        ------
        SufficeError
            If a name is unknown.
        """
        if isinstance(names, ExactFeatures):
            return from_indices(find_indices(self._feature_index_by_name, names))
        members = find_indices(self._features_by_any_name, names)
        return from_indices([feature for features in members for feature in features])

    def split_off(self, features: int) -> Self:
        """Return a partition in which the set `features` shares no family with other features."""
        if self.is_trivial or not features:
            return self
        index_by_name = self._feature_index_by_name
        declared = []
        for name, members in self.declared:
            rest = tuple(member for member in members if not features >> index_by_name[member] & 1)
            if name in members and name not in rest and rest:
                raise SufficeError(
                    f"The feature {name!r} is fixed, but the rest of the family of that name is "
                    "not. Rename the family."
                )
            declared.append((name, rest or members))
        return type(self)(self.feature_names, tuple(declared))

    @cached_property
    def _members_by_name(self) -> dict[FeatureName, list[int]]:
        members: dict[FeatureName, list[int]] = {}
        for feature, name in enumerate(self.feature_names):
            members.setdefault(self.family_by_member.get(name, name), []).append(feature)
        return members

    @cached_property
    def _feature_index_by_name(self) -> dict[FeatureName, int]:
        return {name: feature for feature, name in enumerate(self.feature_names)}

    @cached_property
    def _features_by_any_name(self) -> dict[FeatureName, tuple[int, ...]]:
        """The features that each name stands for. The families come first, for error messages."""
        by_family = dict(zip(self.names, self.members, strict=True))
        by_feature = {name: (feature,) for feature, name in enumerate(self.feature_names)}
        return by_family | by_feature | by_family


def read_families(families: Any) -> tuple[Family, ...]:
    """Convert the user's `families` to plain tuples, or raise `SufficeError` if malformed."""
    if families is None:
        return ()
    if not isinstance(families, Mapping):
        raise SufficeError(
            "`families` must be a dict from names to lists of features; "
            f"got a {type(families).__name__}."
        )
    parsed = []
    for key, members in families.items():
        name = normalize_value(key)
        if type(name) not in (str, int):
            raise SufficeError(f"A family's name must be a string or an integer; got {key!r}.")
        if isinstance(members, str | Mapping) or not isinstance(members, Iterable):
            raise SufficeError(f"The family {name!r} must be a list of features; got {members!r}.")
        parsed.append((name, tuple(list_names(members))))
    return tuple(parsed)


def validate_families(families: tuple[Family, ...], space: Space) -> tuple[Family, ...]:
    """Check families against the features of a model.

    Parameters
    ----------
    families
        The result of `read_families`.
    space
        The model's space.

    Returns
    -------
    tuple
        The families, each with its distinct members in column order.

    Raises
    ------
    SufficeError
        If a family is empty, has an unknown member or one of another family, or has the name of
        a feature that is not its member.
    """
    family_by_member: dict[FeatureName, FeatureName] = {}
    validated = []
    for name, requested in families:
        try:
            members = space.get_names(space.get_bitset(requested))
        except SufficeError as error:
            raise SufficeError(f"The family {name!r} has an unknown member. {error}") from None
        if not members:
            raise SufficeError(f"The family {name!r} is empty. List at least one feature.")
        if name in space.index_by_name and name not in members:
            raise SufficeError(
                f"The family {name!r} has the name of a feature that is not one of its members, "
                f"{format_values(members)}. Rename the family."
            )
        for member in members:
            if family_by_member.setdefault(member, name) != name:
                raise SufficeError(
                    f"The families {family_by_member[member]!r} and {name!r} overlap: both have "
                    f"{format_feature_name(member)}. A feature can be in only one."
                )
        validated.append((name, members))
    return tuple(validated)


def expand_family_keys(
    mapping: Mapping[FeatureName, Any], families: tuple[Family, ...]
) -> dict[FeatureName, Any]:
    """Replace each family among the keys of `mapping` by its members.

    A member's own entry takes precedence, and a family's name that is also a member's stands for
    that member alone.
    """
    members_by_name = {name: members for name, members in families if name not in members}
    return {
        member: mapping.get(member, value)
        for name, value in mapping.items()
        for member in members_by_name.get(name, [name])
    }
