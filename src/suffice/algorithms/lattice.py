"""Enumeration of all the minimal sets of a few features, on a bitmap of their subset lattice.

The lattice is scanned in lexicographic order, so each seed is a minimal hitting set of the known
contrastive sets. A seed that suffices is therefore minimal, and costs one check. A seed that fails
gives a new contrastive set. This is the scheme that Gunopulos et al. call dualize and advance
("Discovering All Most Specific Sentences", 2003).

The seeds that fail depend on the oracle's counterexamples, and so on its cache. The order of the
abductive explanations does not, nor does a complete result.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from suffice.algorithms.hitting_sets import DeadlineCheck
from suffice.algorithms.kernels.bitmaps import WORD_MASK, WORD_SHIFT, add_subcube, find_first_absent
from suffice.algorithms.oracle import MinimalSet, Oracle
from suffice.exceptions import Timeout

MAX_LATTICE_FEATURES = 24  # a bitmap then has 2 MB


@cache
def compile_kernels() -> None:
    """Compile or load the kernels on bitmaps."""
    words = np.zeros(1, np.int64)
    add_subcube(words, 0, 0)
    find_first_absent(words, 0)


class LatticeEnumerator:
    """Enumerates the abductive and the contrastive explanations, once.

    A *subset* is a bitset over the candidates, whose lowest bit is the most important one. That
    order needs the fewest checks. Sets of *features* are the oracle's bitsets.

    Parameters
    ----------
    oracle
        The predicate. It raises `Timeout` instead of leaving a check undecided.
    order
        At most `MAX_LATTICE_FEATURES` candidates, the least important first. Together they must
        suffice.
    check_deadline
        Called for each seed.
    """

    def __init__(self, oracle: Oracle, order: Sequence[int], check_deadline: DeadlineCheck) -> None:
        self._oracle = oracle
        self._check_deadline = check_deadline
        self._order = order[::-1]
        self._bit_pairs = [(1 << index, 1 << feature) for index, feature in enumerate(self._order)]
        self._full_subset = (1 << len(order)) - 1
        word_count = (self._full_subset >> WORD_SHIFT) + 1
        # Supersets of the abductive explanations so far, and subsets that are known to fail.
        self._explored = np.zeros(word_count, np.int64)
        self._sufficient = np.zeros(word_count, np.int64)
        self._sufficient_words = memoryview(self._sufficient)  # indexes faster than the array
        add_subcube(self._sufficient, self._full_subset, self._full_subset)

    def enumerate_minimal_sets(self) -> Iterator[MinimalSet]:
        """Yield each set once: the abductive explanations, and then the contrastive ones.

        Raises
        ------
        Timeout
            If the deadline passes or a check is undecided, after all the sets that are proved
            minimal.
        """
        freed_subsets: list[int] = []
        seed = 0
        try:
            while (seed := find_first_absent(self._explored, seed)) <= self._full_subset:
                self._check_deadline()
                if self._check_subset(seed):
                    add_subcube(self._explored, seed, seed)
                    yield MinimalSet(True, self._to_features(seed))
                else:
                    freed_subsets.append(self._find_freed_subset(seed))
                    add_subcube(self._explored, freed_subsets[-1], 0)
        except Timeout:
            yield from self._select_minimal(freed_subsets)
            raise
        yield from self._select_minimal(freed_subsets)

    def _find_freed_subset(self, seed: int) -> int:
        """Return a small subset outside the refuted `seed` that can change the outcome if freed."""
        changed = self._oracle.shrink_counterexample(self._order)
        if changed is not None:
            return sum([bit for bit, feature_bit in self._bit_pairs if changed & feature_bit])
        for bit, _ in self._bit_pairs:
            if not (seed & bit or self._check_subset(seed | bit)):
                seed |= bit
        return self._full_subset & ~seed

    def _select_minimal(self, freed_subsets: list[int]) -> Iterator[MinimalSet]:
        """Yield those of `freed_subsets` whose every member is known to be necessary."""
        for freed in freed_subsets:
            fixed = self._full_subset & ~freed
            larger_subsets = (fixed | bit for bit, _ in self._bit_pairs if freed & bit)
            if all(map(self._is_known_sufficient, larger_subsets)):
                yield MinimalSet(False, self._to_features(freed))

    def _check_subset(self, subset: int) -> bool:
        """Return whether `subset` suffices, asking the oracle unless that is known."""
        if self._is_known_sufficient(subset):
            return True
        if holds := bool(self._oracle.check_sufficiency(self._to_features(subset))):
            add_subcube(self._sufficient, subset, subset)
        return holds

    def _is_known_sufficient(self, subset: int) -> bool:
        """Return whether an earlier check implies that `subset` suffices."""
        return bool(self._sufficient_words[subset >> WORD_SHIFT] >> (subset & WORD_MASK) & 1)

    def _to_features(self, subset: int) -> int:
        """Return `subset` as a bitset of features."""
        return sum([feature_bit for bit, feature_bit in self._bit_pairs if subset & bit])
