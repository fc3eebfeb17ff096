"""Memoization of sufficiency checks across the calls on one question.

Sufficiency is monotone, so a sufficient set decides its supersets, and a counterexample decides
every set that leaves its changed features free. The cache changes the speed of an algorithm, but
none of its steps.
"""

import math
from collections.abc import Sequence

from suffice._utils.bitsets import SubsetIndex
from suffice._utils.deadline import Deadline
from suffice.algorithms.oracle import Oracle, ScreeningResult
from suffice.explain.problems.base import ExplanationProblem


class OracleCache:
    """The results of earlier checks on one problem. Threads may share it.

    Attributes
    ----------
    strict_sets : SubsetIndex
        Sets that suffice with a positive margin.
    tied_sets : SubsetIndex
        Sets that suffice with a margin of 0.
    searched_ties : set of int
        The same sets, for membership tests.
    contrastive_sets : SubsetIndex
        Sets that can change the outcome if they are freed.
    margins : dict
        The margin of each set for which it was computed.
    """

    def __init__(self) -> None:
        self.strict_sets = SubsetIndex()
        self.tied_sets = SubsetIndex()
        self.searched_ties: set[int] = set()
        self.contrastive_sets = SubsetIndex()
        self.margins: dict[int, float] = {}

    @property
    def is_empty(self) -> bool:
        """Whether no verdict is stored."""
        return not (self.contrastive_sets or self.strict_sets or self.tied_sets)


class CachingOracle(Oracle):
    """An oracle that searches only if the cache does not imply the verdict.

    Parameters
    ----------
    problem
        The outcome to explain.
    cache
        It is read and extended.
    deadline, needs_witness
        As for `ExplanationProblem.create_oracle`.

    Attributes
    ----------
    search_oracle : SufficiencyOracle
        The oracle behind the cache.
    max_iterations : float
        The limit for each search.
    """

    def __init__(
        self,
        problem: ExplanationProblem,
        cache: OracleCache,
        deadline: Deadline,
        *,
        needs_witness: bool = False,
    ) -> None:
        self.search_oracle = problem.create_oracle(deadline, needs_witness=needs_witness)
        self.max_iterations = math.inf
        self._cache = cache
        self._candidates = problem.universe.candidates
        # Fixing an unused feature changes no score, and keeps its value in a counterexample.
        self._always_fixed = problem.all_features & ~self._candidates
        self._is_one_pass = False
        self._skips_lookup = False
        self._was_cache_empty = cache.is_empty
        self._changed_features: int | None = None  # set if a search refuted the last check

    def has_expired(self) -> bool:
        return self.search_oracle.has_expired()

    def enable_single_pass_mode(self) -> None:
        """Store each refutation's whole free set, and skip lookups if the cache is empty.

        Within one minimization no check implies a later one, so more bookkeeping would be wasted.
        """
        self._is_one_pass = True
        self._skips_lookup = self._cache.is_empty

    def check_sufficiency(self, features: int) -> bool | None:
        if self._skips_lookup:
            return self.check_by_search(features)
        cache, self._changed_features = self._cache, None
        if cache.contrastive_sets.has_subset_of(self._candidates & ~features):
            return False
        if cache.strict_sets.has_subset_of(features) or cache.tied_sets.has_subset_of(features):
            return True
        return self.check_by_search(features)

    def screen_features(self, features: int) -> ScreeningResult:
        return self.search_oracle.screen_features(features | self._always_fixed)

    def shrink_counterexample(self, order: Sequence[int]) -> int | None:
        if (changed := self._changed_features) is None:
            return None
        changed_order = [feature for feature in order if changed >> feature & 1]
        shrunk = self.search_oracle.shrink_counterexample(changed_order)
        if shrunk is not None:
            self._cache.contrastive_sets.add(shrunk)
            # The caller now knows all that this oracle stores, and asks nothing that it implies.
            self._is_one_pass, self._skips_lookup = True, self._was_cache_empty
        return shrunk

    def check_by_search(self, features: int) -> bool | None:
        """Check `features` without looking in the cache, and store the result in it."""
        cache, oracle = self._cache, self.search_oracle
        holds = oracle.check_sufficiency(features | self._always_fixed, self.max_iterations)
        fixed = features & self._candidates
        if holds and oracle.is_tie:
            cache.searched_ties.add(fixed)  # first, since another thread may be reading
            cache.tied_sets.add(fixed)
        elif holds:
            cache.strict_sets.add(fixed)
        elif holds is False:
            free = self._candidates & ~features
            changed = free if self._is_one_pass else free & oracle.get_changed_features()
            cache.contrastive_sets.add(changed)
            self._changed_features = changed
        return holds

    def compute_margin(self, features: int) -> float | None:
        """Return the margin of `features`, or None if the deadline expires."""
        margins, fixed = self._cache.margins, features & self._candidates
        if fixed in margins:
            return margins[fixed]
        margin = self.search_oracle.compute_margin(features | self._always_fixed)
        if margin is not None:
            margins[fixed] = margin
        return margin

    def is_strictly_sufficient(self, features: int) -> bool:
        """Return whether the cache implies that `features` suffice with a positive margin."""
        return self._cache.strict_sets.has_subset_of(features)

    def is_tied(self, features: int) -> bool:
        """Return whether a minimal sufficient set, which is always searched, has a margin of 0."""
        return features in self._cache.searched_ties
