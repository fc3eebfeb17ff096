"""Questions about all the minimal sufficient sets, answered through hitting-set duality.

The abductive explanations are the minimal hitting sets of the contrastive ones, and vice versa:
Ignatiev, Narodytska, Asher and Marques-Silva, "From Contrastive to Abductive Explanations and Back
Again", 2020. Every step here depends on verdicts alone, so what an oracle has cached changes no
answer.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from suffice._utils.bitsets import from_indices, list_members, select_members
from suffice.algorithms.hitting_sets import DeadlineCheck, MapSolver, MinimumHittingSetSolver
from suffice.algorithms.lattice import MAX_LATTICE_FEATURES, LatticeEnumerator
from suffice.algorithms.minimization import MinimizationResult, Minimizer, minimize_by_progression
from suffice.algorithms.oracle import DualOracle, MinimalSet, Oracle, ScreeningResult
from suffice.exceptions import Timeout

type Relevance = Literal["always", "sometimes", "never"]


class DualitySolver(Oracle):
    """Enumerates and optimizes over the minimal sufficient sets.

    It is itself an oracle, which raises `Timeout` instead of leaving a check undecided.

    Parameters
    ----------
    oracle
        The predicate.
    order
        The candidate features, the least important first. Together they must suffice.
    check_deadline
        Called for each seed, and during SAT solving.
    minimizer
        The method that makes a set minimal.
    """

    def __init__(
        self,
        oracle: Oracle,
        order: Sequence[int],
        check_deadline: DeadlineCheck,
        minimizer: Minimizer = minimize_by_progression,
    ) -> None:
        self._oracle = oracle
        self._order = order
        self._all_features = from_indices(order)
        self._check_deadline = check_deadline
        self._minimizer = minimizer

    def check_sufficiency(self, features: int) -> bool:
        holds = self._oracle.check_sufficiency(features)
        if holds is None:
            raise Timeout
        return holds

    def screen_features(self, features: int) -> ScreeningResult:
        return ScreeningResult(self._oracle.screen_features(features).necessary)

    def shrink_counterexample(self, order: Sequence[int]) -> int | None:
        return self._oracle.shrink_counterexample(order)

    def enumerate_all_minimal_sets(self) -> Iterator[MinimalSet]:
        """Run the fastest form of `enumerate_minimal_sets` for a caller that takes every set.

        The order of the contrastive sets may depend on what the oracle has cached. That of the
        sufficient sets does not.
        """
        if len(self._order) > MAX_LATTICE_FEATURES:
            return self.enumerate_minimal_sets()
        return LatticeEnumerator(self, self._order, self._check_deadline).enumerate_minimal_sets()

    def enumerate_minimal_sets(self, max_size: int | None = None) -> Iterator[MinimalSet]:
        """Enumerate the abductive and the contrastive explanations.

        This is MARCO: Liffiton, Previti, Malik and Marques-Silva, "Fast, Flexible MUS Enumeration",
        2016. A large seed tends to suffice and a small one to fail, so the two alternate to keep
        both families growing.

        Parameters
        ----------
        max_size
            If given, yield only the sufficient sets up to this size, and some contrastive ones.

        Yields
        ------
        MinimalSet
            Each set once.

        Raises
        ------
        Timeout
            If the deadline passes, or a check is undecided.
        """
        solver = MapSolver(self._order, self._check_deadline, max_size)
        sufficient_surplus = 0
        while True:
            seed = solver.find_seed(large=sufficient_surplus <= 0 and max_size is None)
            if seed is None:
                return
            is_sufficient = self.check_sufficiency(seed)
            if is_sufficient:
                features = self._minimize_set(self, seed)
                solver.block_supersets(features)
                sufficient_surplus += 1
            else:
                features = self._find_contrastive_set(seed)
                solver.require_intersection(features)
                sufficient_surplus -= 1
            yield MinimalSet(is_sufficient, features)

    def find_minimum_cost_set(
        self, costs: Mapping[int, int], lower_bound: int = 0
    ) -> tuple[MinimizationResult, int]:
        """Find a sufficient set of minimum cost, by implicit hitting sets.

        Greedy hitting sets are tried between the exact ones, as in Davies and Bacchus, "Postponing
        Optimization to Speed Up MAXSAT Solving", 2013.

        Parameters
        ----------
        costs
            The non-negative cost of each candidate.
        lower_bound
            A known lower bound on the minimum.

        Returns
        -------
        tuple[MinimizationResult, int]
            The cheapest set that was found before any timeout, and a lower bound on the minimum.
        """

        def compute_cost(features: int) -> int:
            return sum(map(costs.__getitem__, list_members(features)))

        costliest_first = sorted(self._order, key=costs.__getitem__, reverse=True)
        best = self._minimizer(self._oracle, self._all_features, costliest_first)
        best_cost = compute_cost(best.features)
        with MinimumHittingSetSolver(costs, self._check_deadline) as solver, suppress(Timeout):
            while lower_bound < best_cost:
                seed = solver.find_hitting_set()
                if compute_cost(seed) >= best_cost:
                    break
                while compute_cost(seed) < best_cost and not self.check_sufficiency(seed):
                    contrastive_set = self._find_contrastive_set(seed)
                    solver.require_intersection(contrastive_set)
                    seed |= 1 << select_members(costliest_first, contrastive_set)[-1]
                if compute_cost(seed) < best_cost:
                    best = MinimizationResult(self._minimize_set(self, seed), 0)
                    best_cost = compute_cost(best.features)
        return best, max(lower_bound, solver.cost)

    def find_max_margin_set(
        self, max_size: int, compute_margin: Callable[[int], float | None]
    ) -> tuple[tuple[int, float | None] | None, bool]:
        """Find the minimal sufficient set with the greatest margin, and then the fewest features.

        The margin is the `score` by which Chiariello and Marques-Silva, "Formal Explanations of
        Black-Box Ranking Functions", prefer one explanation to another.

        Parameters
        ----------
        max_size
            The size limit of the sets to compare.
        compute_margin
            Returns the margin of a set, or None after a timeout.

        Returns
        -------
        best : tuple[int, float | None] | None
            The best set so far and its margin, if that is known. None if no set was found.
        is_complete : bool
            Whether all the sets were compared.
        """
        margins: dict[int, float] = {}
        is_complete = False
        with suppress(Timeout):
            for minimal_set in self.enumerate_minimal_sets(max_size):
                if not minimal_set.is_sufficient:
                    continue
                margin = compute_margin(minimal_set.features)
                if margin is None and not margins:
                    return (minimal_set.features, None), False
                if margin is None:
                    break
                margins[minimal_set.features] = margin
            else:
                is_complete = True
        if not margins:
            return None, is_complete
        best = max(margins, key=lambda features: (margins[features], -features.bit_count()))
        return (best, margins[best]), is_complete

    def decide_relevance(self, feature: int) -> Relevance:
        """Decide whether `feature` is in all, some or none of the minimal sufficient sets.

        It is in one exactly if some set fails without it and suffices with it: Huang, Cooper,
        Morgado, Planes and Marques-Silva, "Feature Necessity & Relevancy in ML Classifier
        Explanations", 2023.

        Parameters
        ----------
        feature
            The index of a candidate.

        Returns
        -------
        Relevance

        Raises
        ------
        Timeout
            If the deadline passes, or a check is undecided.
        """
        bit = 1 << feature
        if not self.check_sufficiency(self._all_features & ~bit):
            return "always"
        other_features = [other for other in self._order if other != feature]
        solver = MapSolver(other_features, self._check_deadline)
        is_large = True
        while (seed := solver.find_seed(large=is_large)) is not None:
            is_sufficient = self.check_sufficiency(seed)
            if is_sufficient:
                fixed = self._minimize_set(self, seed | bit, protected=bit) & ~bit
                if not self.check_sufficiency(fixed):
                    return "sometimes"
                solver.block_supersets(fixed)
            else:
                freed = self._find_contrastive_set(seed, protected=bit) & ~bit
                if self.check_sufficiency(self._all_features & ~freed):
                    return "sometimes"
                solver.require_intersection(freed)
            is_large = not is_sufficient
        return "never"

    def _find_contrastive_set(self, insufficient: int, protected: int = 0) -> int:
        """Return a minimal contrastive set that is disjoint from the set `insufficient`."""
        dual = DualOracle(self, self._all_features)
        return self._minimize_set(dual, self._all_features & ~insufficient, protected)

    def _minimize_set(self, oracle: Oracle, start: int, protected: int = 0) -> int:
        """Minimize `start` under `oracle`, without trying to remove the `protected` features."""
        order = select_members(self._order, start & ~protected)
        return self._minimizer(oracle, start, order).features
