"""Sets of features as bitsets: an `int` in which bit i stands for feature i."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MAX_UNINDEXED_COUNT = 32  # a `SubsetIndex` scans fewer new sets than this, and indexes more
MAX_INDEXED_WIDTH = 2048  # its index grows with the square of the sets' width


def list_members(features: int) -> list[int]:
    """Return the indices in the bitset `features`, in ascending order."""
    if features.bit_length() > 64:
        return list(np.flatnonzero(to_mask(features, features.bit_length())).tolist())
    return [feature for feature, bit in enumerate(reversed(f"{features:b}")) if bit == "1"]


def select_members(order: Sequence[int], features: int) -> list[int]:
    """Return the elements of `order` that are in the bitset `features`, in linear time."""
    selected = set(list_members(features))
    return [feature for feature in order if feature in selected]


def from_indices(indices: Sequence[int]) -> int:
    """Return the bitset of `indices`, in linear time."""
    digits = bytearray(b"0" * (max(indices, default=0) + 1))
    for index in indices:
        digits[-1 - index] = ord("1")
    return int(digits, 2)


def from_mask(mask: NDArray[np.bool]) -> int:
    """Return the bitset of the indices at which `mask` is true."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def to_mask(features: int, count: int) -> NDArray[np.bool]:
    """Return the bitset `features` as a Boolean array of length `count`."""
    packed = np.frombuffer(features.to_bytes(count // 8 + 1, "little"), "u1")
    return np.unpackbits(packed, count=count, bitorder="little").view(np.bool)


class SubsetIndex:
    """An append-only collection of bitsets that answers subset queries. It is thread-safe.

    An inverted index maps each feature's bit to a bitset of the stored sets that contain it.
    The newest sets, and those wider than `MAX_INDEXED_WIDTH`, are scanned instead.
    """

    def __init__(self) -> None:
        self._sets: list[int] = []
        self._wide_sets: list[int] = []
        # The number of indexed sets, and their inverted index. Both are replaced in one assignment.
        self._index: tuple[int, dict[int, int]] = 0, {}

    def __len__(self) -> int:
        return len(self._sets) + len(self._wide_sets)

    def add(self, features: int) -> None:
        """Store the bitset `features`."""
        is_wide = features.bit_length() > MAX_INDEXED_WIDTH
        (self._wide_sets if is_wide else self._sets).append(features)

    def has_subset_of(self, features: int) -> bool:
        """Return whether any stored set is a subset of the bitset `features`."""
        indexed_count, postings = self._index
        unindexed = self._sets[indexed_count:]
        if len(unindexed) >= MAX_UNINDEXED_COUNT:
            extended = _extend_index(postings, indexed_count, unindexed)
            self._index = indexed_count + len(unindexed), extended
        for stored in reversed(self._wide_sets + unindexed):
            if stored & features == stored:
                return True
        non_subsets = 0
        for bit, containing_sets in postings.items():
            if not bit & features:
                non_subsets |= containing_sets
        return non_subsets.bit_count() < indexed_count


def _extend_index(postings: dict[int, int], offset: int, sets: list[int]) -> dict[int, int]:
    """Return a copy of the inverted index `postings` with `sets`, numbered from `offset`."""
    added: dict[int, int] = {}
    for set_index, features in enumerate(sets):
        for feature in list_members(features):
            bit = 1 << feature
            added[bit] = added.get(bit, 0) | (1 << set_index)
    merged = {bit: postings.get(bit, 0) | (new_sets << offset) for bit, new_sets in added.items()}
    return postings | merged
