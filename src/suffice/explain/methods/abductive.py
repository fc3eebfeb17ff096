"""Abductive explanations: subset-minimal sets of features that guarantee the outcome.

References
----------
Ignatiev, Narodytska and Marques-Silva, "Abduction-Based Explanations for Machine Learning Models"
(2019), for subset-minimal and cardinality-minimal explanations.

Ignatiev, Narodytska, Asher and Marques-Silva, "From Contrastive to Abductive Explanations and Back
Again" (2020), for the hitting set duality that enumeration uses.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from suffice._utils.bitsets import from_indices, list_members, select_members
from suffice._utils.deadline import Deadline
from suffice.algorithms.minimization import (
    MinimizationResult,
    Minimizer,
    find_sufficient_prefix,
    minimize_by_deletion,
    minimize_by_progression,
    minimize_by_quickxplain,
    minimize_in_order,
)
from suffice.exceptions import (
    SufficeError,
    Timeout,
    format_feature_name,
    format_values,
    validate_count,
)
from suffice.explain.context import validate_not_given
from suffice.explain.methods.contrastive import build_contrast
from suffice.explain.methods.counterfactual import CounterfactualExplainer
from suffice.explain.methods.oracle_cache import CachingOracle, OracleCache
from suffice.explain.methods.probabilistic import ProbabilisticExplainer
from suffice.explain.problems.base import ExplanationProblem
from suffice.results.explanations import AbductiveExplanation, Enumeration
from suffice.results.verdicts import Verdict
from suffice.space.domains import is_number, normalize_value
from suffice.space.space import FeatureName

if TYPE_CHECKING:
    from suffice.algorithms.enumeration import DualitySolver, Relevance

MINIMIZATION_METHODS: dict[str, Minimizer] = {
    "auto": minimize_by_progression,  # `minimize_in_order` if there is an `order`
    "deletion": minimize_by_deletion,
    "progression": minimize_by_progression,
    "quickxplain": minimize_by_quickxplain,
    "ascent": minimize_by_deletion,  # from a start set that greedy ascent chooses
}
# The fractions of the timeout at which the first two passes of a minimization end.
FIRST_PASS_FRACTION = 0.6
LIMITED_PASS_FRACTION = 0.85
# The iteration limit for each check of the second pass doubles between these values.
MIN_ITERATIONS = 4
MAX_ITERATIONS = 2**20


class AbductiveExplainer:
    """Computes the answers that are about sufficient sets, for one call on a question.

    A set of features is a bitset. The methods of `Question` document the other arguments, the
    results and the behavior on a timeout.

    Parameters
    ----------
    problem, cache, deadline, needs_witness
        As for `CachingOracle`. `check_features` requires `needs_witness`.
    """

    def __init__(
        self,
        problem: ExplanationProblem,
        cache: OracleCache,
        deadline: Deadline,
        *,
        needs_witness: bool = False,
    ) -> None:
        self._problem = problem
        self._cache = cache
        self._deadline = deadline
        self._universe = problem.universe
        self._candidates = problem.universe.candidates
        self._oracle = CachingOracle(problem, cache, deadline, needs_witness=needs_witness)

    def check_features(self, features: int) -> Verdict:
        """Decide whether `features` suffice, with a counterexample. See `Question.check`."""
        problem, oracle = self._problem, self._oracle
        problem.context.validate_searchable(features)
        # A counterexample or a tie is known only after a search, so other cache hits are no use.
        holds = oracle.is_strictly_sufficient(features) or oracle.check_by_search(features)
        if holds is False:
            explainer = CounterfactualExplainer(problem, self._deadline)
            return explainer.build_refutation(features, oracle.search_oracle.get_witnesses())
        return Verdict(
            holds=holds,
            features=problem.get_feature_names(features),
            claim=problem.claim,
            tie=oracle.search_oracle.is_tie,
            timed_out=holds is None and self._deadline.timed_out,
        )

    def is_sufficient(self, features: int) -> bool | None:
        """Return whether `features` suffice, or None if that stays undecided."""
        self._problem.context.validate_searchable(features)
        return self._oracle.check_sufficiency(features)

    def find_necessary(self, features: int) -> int:
        """Return those members of `features` that one screening pass shows to be necessary."""
        return self._oracle.screen_features(features).necessary

    def compute_margin(self, features: int) -> float:
        """Compute the worst-case margin with `features` fixed. See `Question.margin`."""
        self._problem.context.validate_searchable(features)
        margin = self._oracle.compute_margin(features)
        if margin is None:
            raise self._deadline.build_timeout_error("The margin was not found", ", or use `check`")
        return margin

    def find_minimal(self, within: int, order: Any, method: str) -> AbductiveExplanation | None:
        """Find a subset-minimal sufficient subset of `within`. See `Question.sufficient`."""
        if not (isinstance(method, str) and method in MINIMIZATION_METHODS):
            raise SufficeError(
                f"`method` must be one of {format_values(MINIMIZATION_METHODS)}; got {method!r}."
            )
        features = within & self._candidates
        deletion_order = self._order_features(features, order)
        self._oracle.enable_single_pass_mode()
        holds = self._oracle.check_sufficiency(features)
        if holds is None:
            raise self._deadline.build_timeout_error("Whether `within` suffices was not decided")
        if not holds:
            return None
        minimize = MINIMIZATION_METHODS[method]
        if method == "auto" and order is not None:
            # Progression is faster only if long runs are redundant, as in the default order.
            minimize = minimize_in_order
        elif method == "ascent" and order is None:
            explainer = ProbabilisticExplainer(self._problem, self._deadline)
            insertion_order = explainer.sort_by_greedy_ascent(deletion_order[::-1])
            deletion_order = find_sufficient_prefix(self._oracle, 0, insertion_order)[::-1]
            features = from_indices(deletion_order)
        return self._build_proof(self._minimize_with_fallback(minimize, features, deletion_order))

    def _minimize_with_fallback(
        self, minimize: Minimizer, features: int, order: list[int]
    ) -> MinimizationResult:
        """Minimize. If one check blocks, try the later features briefly, and then return to it."""
        deadline = self._deadline
        with deadline.limit_to_fraction(FIRST_PASS_FRACTION):
            result = minimize(self._oracle, features, order)
            is_blocked = deadline.timed_out and result.undecided
        if not is_blocked:
            return result
        with deadline.limit_to_fraction(LIMITED_PASS_FRACTION):
            fallback = self._minimize_with_iteration_limit(result, order)
        self._oracle.enable_single_pass_mode()  # the cache replays the earlier checks
        result = minimize(self._oracle, features, order)
        if deadline.timed_out and fallback.undecided.bit_count() < result.undecided.bit_count():
            return fallback
        return result

    def _minimize_with_iteration_limit(
        self, partial_result: MinimizationResult, order: list[int]
    ) -> MinimizationResult:
        """Skip the first undecided feature, and try the others under a doubling iteration limit."""
        blocking, *pending = select_members(order, partial_result.undecided)
        features = partial_result.features
        # A second oracle leaves the searches of the blocking check intact.
        oracle = CachingOracle(self._problem, self._cache, self._deadline)
        oracle.max_iterations = MIN_ITERATIONS
        while pending and oracle.max_iterations < MAX_ITERATIONS and not oracle.has_expired():
            result = minimize_by_deletion(oracle, features, pending)
            features = result.features
            pending = select_members(pending, result.undecided)
            oracle.max_iterations *= 2
        return MinimizationResult(features, from_indices([blocking, *pending]))

    def find_smallest(self, costs: Any) -> AbductiveExplanation:
        """Find a sufficient set of minimum cost. See `Question.smallest`."""
        exact_costs = self._parse_costs(costs)
        unit = Fraction(1, math.lcm(*(cost.denominator for cost in exact_costs.values())))
        weights = {feature: int(cost / unit) for feature, cost in exact_costs.items()}
        best, lower_bound = self.create_duality_solver().find_minimum_cost_set(weights)
        total_weight = sum(weights[feature] for feature in list_members(best.features))
        is_optimal = lower_bound == total_weight and not best.undecided
        names = self._universe.names
        return replace(
            self._build_proof(best),
            optimal=is_optimal,
            timed_out=not is_optimal and self._deadline.timed_out,
            goal="fewest" if costs is None else "cheapest",
            cost=_convert_fraction(total_weight * unit),
            lower_bound=_convert_fraction(lower_bound * unit),
            costs=tuple(
                (names[feature], _convert_fraction(cost))
                for feature, cost in exact_costs.items()
                if cost != 1
            ),
        )

    def find_strongest(self, max_size: int | None) -> AbductiveExplanation | None:
        """Find the minimal sufficient set of maximum margin. See `Question.strongest`."""
        solver = self.create_duality_solver()
        best = margin = None
        if max_size is None:
            best, _ = solver.find_minimum_cost_set(dict.fromkeys(list_members(self._candidates), 1))
            max_size = best.features.bit_count()
        validate_count("max_size", max_size)
        max_size = int(max_size)
        strongest, is_optimal = solver.find_max_margin_set(max_size, self._oracle.compute_margin)
        if strongest:
            features, margin = strongest
            best = MinimizationResult(features, 0)
        if best is None:
            if is_optimal:
                return None
            subject = f"No proof within `max_size={max_size}` was found"
            raise self._deadline.build_timeout_error(subject)
        return replace(
            self._build_proof(best),
            optimal=is_optimal,
            timed_out=not is_optimal and self._deadline.timed_out,
            goal="strongest",
            margin=margin,
            max_size=max_size,
        )

    def enumerate_explanations(self, limit: int | None) -> Enumeration:
        """List the abductive and the contrastive explanations. See `Question.enumerate`."""
        if limit is not None:
            validate_count("limit", limit)
        problem, deadline = self._problem, self._deadline
        max_count = math.inf if limit is None else int(limit)
        sufficient_sets: list[int] = []
        contrastive_sets: list[int] = []
        is_interrupted = False
        try:
            solver = self.create_duality_solver()
            # Which sets come first matters only with a `limit`.
            for minimal_set in (
                solver.enumerate_all_minimal_sets()
                if limit is None
                else solver.enumerate_minimal_sets()
            ):
                family = sufficient_sets if minimal_set.is_sufficient else contrastive_sets
                family.append(minimal_set.features)
                if len(sufficient_sets) > max_count:
                    break
        except Timeout:
            is_interrupted = True
        is_truncated = max(len(sufficient_sets), len(contrastive_sets)) > max_count
        relevant = list_members(reduce(or_, sufficient_sets, 0))
        effects = dict(zip(relevant, problem.compute_effects(relevant, deadline), strict=True))
        proofs = _sort_by_size(sufficient_sets[:limit])
        contrasts = _sort_by_size(contrastive_sets[:limit])
        return Enumeration(
            sufficient=[self._build_proof(proof, effects) for proof in proofs],
            contrastive=[build_contrast(problem, contrast, deadline) for contrast in contrasts],
            complete=not (is_interrupted or is_truncated),
            timed_out=is_interrupted and deadline.timed_out,
            rounded=is_interrupted and not deadline.timed_out,
            claim=problem.claim,
        )

    def decide_relevance(self, name: FeatureName) -> Relevance | None:
        """Decide whether all, some or no explanations have a feature. See `Question.relevance`."""
        universe = self._universe
        features = universe.get_indices(name if isinstance(name, list) else [name])
        if len(features) != 1:
            raise SufficeError(f"`relevance` takes one feature at a time; got {len(features)}.")
        (feature,) = features
        feature_bit = 1 << feature
        validate_not_given(universe.get_names(universe.given & feature_bit))
        if not self._candidates & feature_bit:
            return "never"
        with suppress(Timeout):
            return self.create_duality_solver().decide_relevance(feature)
        return None

    def create_duality_solver(self) -> DualitySolver:
        """Create the solver for the answers that need hitting sets."""
        from suffice.algorithms.enumeration import DualitySolver  # PySAT is slow to import

        order = self._order_features(self._candidates)
        self._problem.validate_outcome_certain(self._deadline)
        self._oracle.check_sufficiency(self._candidates)  # caches whether they suffice by a tie
        return DualitySolver(self._oracle, order, self._deadline.raise_if_expired)

    def _order_features(
        self, features: int, order: Iterable[FeatureName] | None = None
    ) -> list[int]:
        """List `features` in the user's deletion order, or else by ascending margin cost."""
        self._problem.context.validate_searchable()
        if order is None:
            return self._oracle.search_oracle.sort_by_margin_cost(list_members(features))
        if isinstance(order, set | frozenset):
            raise SufficeError("`order` must be a list; got a set, which has no order.")
        indices = self._universe.get_indices(order)
        ranks = {feature: rank for rank, feature in enumerate(indices)}
        return sorted(list_members(features), key=lambda feature: ranks.get(feature, len(ranks)))

    def _parse_costs(self, costs: Any) -> dict[int, Fraction]:
        """Return the exact cost of each candidate feature, from the user's `costs`."""
        exact_costs = dict.fromkeys(list_members(self._candidates), Fraction(1))
        if costs is None:
            return exact_costs
        if not hasattr(costs, "items"):  # a pandas Series is not a Mapping
            raise SufficeError(
                f"`costs` must be a dict from features to numbers; got a {type(costs).__name__}. "
                "Features that it omits cost 1."
            )
        for name, value in costs.items():
            (feature,) = self._universe.get_indices([name])
            cost = normalize_value(value)
            if not (is_number(cost) and 0 <= cost < math.inf):
                raise SufficeError(
                    f"The cost of {format_feature_name(name)} must be a finite number, 0 or more; "
                    f"got {value!r}."
                )
            if feature in exact_costs:
                # A float counts as its decimal text, so that 0.1 + 0.2 costs as much as 0.3.
                exact_costs[feature] = Fraction(repr(cost) if isinstance(cost, float) else cost)
        return exact_costs

    def _build_proof(
        self, result: MinimizationResult, known_effects: Mapping[int, float] | None = None
    ) -> AbductiveExplanation:
        """Build the explanation for a sufficient set, measuring its effects unless known."""
        problem = self._problem
        features = list_members(result.features)
        if known_effects:
            effects = tuple(known_effects[feature] for feature in features)
        else:
            effects = problem.compute_effects(features, self._deadline)
        return AbductiveExplanation(
            features=problem.get_feature_names(result.features),
            undecided=problem.get_feature_names(result.undecided),
            optimal=not result.undecided,
            timed_out=bool(result.undecided) and self._deadline.timed_out,
            tie=self._oracle.is_tied(result.features),
            effects=effects,
            hindrance=problem.engine.fallback_reason if result.undecided else "",
            claim=problem.claim,
        )


def compile_enumeration_kernels() -> None:
    """Load PySAT and the kernels. Call it before a deadline starts, which they would use up."""
    from suffice.algorithms.lattice import compile_kernels

    compile_kernels()


def _sort_by_size(minimal_sets: list[int]) -> list[MinimizationResult]:
    """Sort sets by size and then lexicographically, as results with nothing undecided."""
    ordered = sorted(minimal_sets, key=lambda bits: (bits.bit_count(), list_members(bits)))
    return [MinimizationResult(features, 0) for features in ordered]


def _convert_fraction(fraction: Fraction) -> float:
    """Return `fraction` as an int if it is one, else as a float."""
    return fraction.numerator if fraction.denominator == 1 else float(fraction)
