"""The universe of a question: the elements that its explanations are subsets of."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from suffice._utils.bitsets import from_indices, list_members
from suffice.exceptions import SufficeError, format_feature_name
from suffice.space.families import FamilyPartition
from suffice.space.space import FeatureName, find_indices, list_names

PAIR_ROW_LABELS = ("A", "B")


class FeatureCopy(NamedTuple):
    """The name of a feature in only one row of a pair. It prints as a plain tuple.

    Attributes
    ----------
    row
        "A" or "B".
    feature
        The name of a feature or a family.
    """

    row: str
    feature: FeatureName

    def __repr__(self) -> str:
        return repr((self.row, self.feature))


@dataclass(frozen=True, eq=False)
class FeatureUniverse:
    """The elements that an explanation may fix. Algorithms and answers call them features.

    An element is a family of the model's features, usually of just one, and is fixed in all the
    rows at once. For a pair with `separate=True`, the elements are a `FeatureCopy` of each family
    for row A, and then one for row B.

    Attributes
    ----------
    families
        The families. Each is `given` whole or not at all.
    given
        The bitset of the elements that are always fixed.
    used_features
        The bitset of those that can change an output of the model.
    pinned
        The bitset of those that cannot within the question's scope.
    copy_offset
        The index of a family's copy for row B minus that for row A; 0 if there are no copies.
    """

    families: FamilyPartition
    given: int
    used_features: int
    pinned: int = 0
    copy_offset: int = 0

    @classmethod
    def from_features(
        cls, families: FamilyPartition, given: int, used: int, movable: int, *, separate: bool
    ) -> Self:
        """Build the universe of a question from sets of the model's features.

        Parameters
        ----------
        families
            The explainer's families. The `given` members of one stand alone in the result.
        given
            The features that are always fixed.
        used
            The features that can change an output.
        movable
            Those of them that the scope leaves more than one value.
        separate
            Whether each row of a pair has its own copy of each family.

        Returns
        -------
        FeatureUniverse
        """
        families = families.split_off(given)
        offset = len(families.names) if separate else 0

        def find_elements(features: int) -> int:
            containing = families.find_containing(features)
            return containing | (containing << offset)

        used_elements = find_elements(used)
        pinned = 0 if movable == used else used_elements & ~find_elements(movable)
        return cls(families, find_elements(given), used_elements, pinned, offset)

    @cached_property
    def names(self) -> tuple[FeatureName, ...]:
        """The name of each element."""
        names = self.families.names
        return build_feature_copies(names) if self.has_row_copies else names

    @property
    def all_features(self) -> int:
        """The bitset of all the elements."""
        return (1 << len(self.names)) - 1

    @property
    def has_row_copies(self) -> bool:
        """Whether each row has its own copy of each feature, as with `separate=True`."""
        return self.copy_offset > 0

    @property
    def candidates(self) -> int:
        """The bitset of the elements that a proof may need: used, and neither given nor pinned."""
        return self.used_features & ~(self.given | self.pinned)

    def get_indices(self, names: Any) -> list[int]:
        """Look up elements by name, as `Space.get_indices` looks up the model's features."""
        requested, index_by_name = list_names(names), self.families.index_by_name
        if self.has_row_copies:
            index_by_name = {name: index for index, name in enumerate(self.names)}
        try:
            return find_indices(index_by_name, requested)
        except SufficeError:
            self._validate_not_members(requested)
            raise

    def get_bitset(self, names: Any) -> int:
        """Return the bitset of `names`, which are as for `get_indices`."""
        return from_indices(self.get_indices(names))

    def get_names(self, features: int) -> tuple[FeatureName, ...]:
        """Return the names of the elements in the bitset `features`, in their order."""
        return tuple(map(self.names.__getitem__, list_members(features)))

    def get_row_families(self, features: int, row_index: int) -> int:
        """Return the bitset of the families that the elements `features` fix in one row."""
        if not self.has_row_copies:
            return features
        return (features >> (row_index * self.copy_offset)) & ((1 << self.copy_offset) - 1)

    def get_row_features(self, features: int, row_index: int) -> int:
        """Return the bitset of the model's features that `features` fixes in one row."""
        return self.families.expand(self.get_row_families(features, row_index))

    def get_shared_features(self, features: int) -> int:
        """Return the bitset of the model's features that `features` fixes in every row."""
        shared = self.get_row_families(features, 0) & self.get_row_families(features, 1)
        return self.families.expand(shared)

    def find_containing(self, model_features: int, row_index: int) -> int:
        """Return the elements that contain any of `model_features`, a bitset, of one row."""
        families = self.families.find_containing(model_features)
        if not self.has_row_copies:
            return families
        return (families & ((1 << self.copy_offset) - 1)) << (row_index * self.copy_offset)

    def list_resampled_features(self, fixed: int, row_count: int) -> list[int]:
        """List the model's features that are free, once for each row in which they are.

        Parameters
        ----------
        fixed
            The bitset of the features that are fixed in addition to `given`.
        row_count
            The number of rows that vary.

        Returns
        -------
        list of int
            The indices of the model's features, row by row.
        """
        free = self.all_features & ~(fixed | self.given)
        row_masks = (self.get_row_features(free, row_index) for row_index in range(row_count))
        return [feature for mask in row_masks for feature in list_members(mask)]

    def _validate_not_members(self, names: list[FeatureName]) -> None:
        """Raise `SufficeError` if one of `names` is a member of a family, and not a family."""
        for member, family in self.families.family_by_member.items():
            spellings = build_feature_copies((member,)) if self.has_row_copies else (member,)
            if member != family and any(name in spellings for name in names):
                raise SufficeError(
                    f"{format_feature_name(member)} is a member of the family {family!r}, whose "
                    "features are kept or freed together. Pass the family's name."
                ) from None


def build_feature_copies(names: tuple[FeatureName, ...]) -> tuple[FeatureName, ...]:
    """Return a `FeatureCopy` of each of `names` for row A, and then of each for row B."""
    return tuple(FeatureCopy(row, name) for row in PAIR_ROW_LABELS for name in names)
