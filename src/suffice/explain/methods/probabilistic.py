"""Probabilistic explanations: small sets of features that keep the outcome with high probability.

The problem and the greedy methods are from Bounia and Koriche, "Approximating Probabilistic
Explanations via Supermodular Minimization" (2023).
"""

from contextlib import suppress
from fractions import Fraction
from functools import partial
from math import inf, prod
from typing import Any

from suffice._utils.bitsets import from_indices, list_members
from suffice._utils.deadline import Deadline
from suffice.algorithms.minimization import minimize_in_order
from suffice.algorithms.subset_selection.curvature import (
    compute_ascent_factor,
    compute_curvature,
    compute_descent_factor,
    run_ascent_with_stopping_rule,
)
from suffice.algorithms.subset_selection.greedy import iterate_ascent
from suffice.algorithms.subset_selection.strategies import SELECTION_STRATEGIES
from suffice.exceptions import SufficeError, Timeout, format_values, validate_count
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.sampling.background import BackgroundDistribution
from suffice.explain.sampling.background_factory import BackgroundSpec
from suffice.explain.sampling.conditioning import ConditionalEstimator
from suffice.explain.sampling.estimation import MAX_COUNTABLE_CASES, ErrorEstimator, SearchDeadline
from suffice.explain.sampling.selection import SelectedSubset, SubsetSelector
from suffice.explain.sampling.uniform import UniformBackground
from suffice.results.explanations import Approximation, ProbabilisticExplanation
from suffice.results.verdicts import Fact
from suffice.space.domains import is_countable, is_number
from suffice.space.space import Space

QUICK_PROOF_MAX_ITERATIONS = 20  # for the check that an error is exactly 0
CONTRAST_FRACTION = 0.5  # of the timeout, for finding the rows that get a different outcome
DISTRIBUTION_NAMES = ("uniform", "data", "contrast")


class ProbabilisticExplainer:
    """Computes the answers that are about errors, for one call on a question.

    A set of features is a bitset. The methods of `Question` document the other arguments, the
    results and the behavior on a timeout.

    Parameters
    ----------
    problem, deadline
        The outcome to explain, and the time limit of the call.
    space
        The space of the uniform distribution, before the scope narrows it. By default it is the
        problem's, with the range of the background data for each unbounded feature.
    """

    def __init__(
        self, problem: ExplanationProblem, deadline: Deadline, space: Space | None = None
    ) -> None:
        self._problem = problem
        self._deadline = deadline
        self._explicit_space = space
        self._engine = problem.engine
        self._universe = problem.universe
        self._background_factory = problem.context.background_factory
        self._rows = problem.context.row_values
        self._row_domains = problem.context.row_domains
        self._loss = problem.loss
        self._constraints = problem.context.constraints

    @property
    def uniform_space(self) -> Space:
        """The space of the uniform distribution, before the scope narrows it."""
        return self._build_uniform(self._problem.space.all_features).space

    def create_estimator(
        self, over: Any, seed: int, fixed: int = 0, *, needs_support: bool = False
    ) -> ErrorEstimator:
        """Create an estimator of the errors of sets.

        Parameters
        ----------
        over, seed
            As for `Question.error`. `over` may also be a `BackgroundSpec`.
        fixed
            The features that all those sets contain, which therefore need no bounded domain.
        needs_support
            Whether a search skips the sets for which the constraints allow only a few rows.

        Returns
        -------
        ErrorEstimator

        Raises
        ------
        SufficeError
            If `over` or `seed` is invalid, or the distribution cannot be built.
        """
        validate_count("seed", seed)
        fixed_in_all_rows = self._universe.get_shared_features(fixed | self._universe.given)
        estimator = self._build_estimator(self._resolve_distribution(over, fixed_in_all_rows), seed)
        return self._apply_constraints(estimator, needs_support=needs_support)

    def find_short(
        self, max_size: int, max_error: float | None, within: int, over: Any, method: str, seed: int
    ) -> ProbabilisticExplanation | Fact:
        """Minimize the error, or the size that reaches `max_error`. See `Question.short`.

        If no set reaches `max_error`, the result is a `Fact` with the best one.
        """
        validate_count("max_size", max_size)
        is_numeric = is_number(max_error) and not isinstance(max_error, bool)
        if max_error is not None and not (is_numeric and 0 <= max_error <= 1):
            raise SufficeError(f"`max_error` must be a number from 0 to 1; got {max_error!r}.")
        if not (isinstance(method, str) and method in SELECTION_STRATEGIES):
            raise SufficeError(
                f"`method` must be one of {format_values(SELECTION_STRATEGIES)}; got {method!r}."
            )
        estimator = self.create_estimator(over, seed, needs_support=method != "optimal")
        selector = self._create_selector(estimator, within, max_size, method)
        if max_error is None:
            return selector.minimize_error()
        find_proof = partial(self._find_proof, selector.candidates)
        explanation = selector.minimize_size(float(max_error), find_proof)
        if explanation.max_error is not None:
            return explanation
        return Fact(
            method="short",
            value=None,
            features=self._problem.get_feature_names(within),
            claim=self._problem.claim,
            max_size=int(max_size),
            max_error=float(max_error),
            best=explanation,
        )

    def count_mistakes(self, features: int) -> int:
        """Count the cases that agree on `features` but get a different outcome."""
        space = self.uniform_space

        def create_estimator(*, as_fractions: bool) -> ErrorEstimator:
            uniform = self._build_uniform_on(space, as_fractions=as_fractions)
            return self._apply_constraints(self._build_estimator(uniform, 0)).condition_on(features)

        estimator = create_estimator(as_fractions=False)
        resampled = estimator.iter_resampled_domains(features)
        uncountable = space.get_names(
            from_indices([feature for feature, domain in resampled if not is_countable(domain)])
        )
        if uncountable:
            raise SufficeError(
                "Mistakes are counted over finite domains within 2**53, and not over "
                f"{format_values(uncountable)}. List the values in `domains`, or ask for `error`."
            )

        # Unread features only multiply the count, so they are left out of the exact error.
        used_factors = list(estimator.iter_case_counts(features, used=True))
        unused_factors = list(estimator.iter_case_counts(features, used=False))
        if inf not in used_factors + unused_factors:
            used_case_count = prod(map(int, used_factors))
            if used_case_count >= MAX_COUNTABLE_CASES:
                estimator = create_estimator(as_fractions=True)
            error = estimator.compute_exact_error(features)
            if error is not None:
                return round(Fraction(error) * used_case_count) * prod(map(int, unused_factors))
        raise SufficeError("There are too many cases to count. Ask for `error`, which samples.")

    def compute_approximation(self, max_size: int, within: int) -> Approximation:
        """Run both greedy methods as the paper does. See `Question.approximation`."""
        validate_count("max_size", max_size)
        estimator = self.create_estimator("uniform", seed=0)
        if violation := self._find_violated_assumption(estimator, within):
            raise SufficeError(
                "The paper's bounds are for one row, independent Boolean features, exact errors "
                f"and a `within` that suffices, but {violation}. Use `short`, which needs none of "
                "that."
            )
        selector = self._create_selector(estimator, within, max_size, "descent")
        evaluator = estimator.get_exact_evaluator()
        sizes = {
            family: self._find_varying(1 << family).bit_count() for family in selector.candidates
        }
        curvature = compute_curvature(evaluator, sizes)
        ascent_step = run_ascent_with_stopping_rule(evaluator, sizes, max_size, curvature)
        descent = selector.minimize_error()
        ascent = selector.measure_selection(SelectedSubset(ascent_step.features, evaluator))
        if estimator.deadline.timed_out:
            raise Timeout("The greedy methods did not finish in time. Raise `timeout`.")
        # The bounds need sets of one size to be in the same order by errors as by mistake counts.
        has_bounds = len(set(sizes.values())) <= 1
        return Approximation(
            curvature=curvature,
            descent=descent,
            descent_factor=compute_descent_factor(curvature) if has_bounds else inf,
            ascent=ascent,
            ascent_factor=compute_ascent_factor(curvature) if has_bounds else inf,
        )

    def sort_by_greedy_ascent(self, features: list[int]) -> list[int]:
        """Sort `features` as greedy ascent adds them until it sees no error. The rest follow.

        It samples from the scope alone, since a proof may not depend on `data` or on a seed. The
        order is a heuristic, which ignores the constraints.
        """
        uniform = self._build_uniform_on(self._problem.space)
        ranks: dict[int, int] = {}
        with suppress(Timeout):
            evaluator, _ = self._build_estimator(uniform, seed=0).create_search_evaluator()
            for step in iterate_ascent(evaluator, features):
                ranks[step.toggled_feature] = len(ranks)
                if not step.error:
                    break
        return sorted(features, key=lambda feature: ranks.get(feature, len(ranks)))

    def _find_violated_assumption(self, estimator: ErrorEstimator, within: int) -> str | None:
        """Describe the first assumption of the paper's bounds that fails, if any does."""
        if len(self._rows) > 1:
            return "this question has several rows"
        candidates = self._universe.candidates
        varying = self._find_varying(candidates)
        if constrained := varying & self._constraints.features:
            names = self._problem.space.get_names(constrained)
            return f"`constraints` refer to {format_values(names)}"
        non_boolean = [
            self._problem.space.names[feature]
            for feature, domain in estimator.iter_resampled_domains(0)
            if varying >> feature & 1 and domain.size != 2
        ]
        if non_boolean:
            return f"there are not two values for {format_values(non_boolean)}"
        if not estimator.can_be_exact:
            return "this model's errors can only be estimated"
        if estimator.get_exact_evaluator().evaluate_set(within & candidates):
            return "`within` does not suffice"
        return None

    def _find_varying(self, families: int) -> int:
        """Return the model's features in `families` that can change an output within the scope."""
        return self._universe.families.expand(families) & ~self._problem.context.inert_features

    def _create_selector(
        self, estimator: ErrorEstimator, within: int, max_size: int, method: str
    ) -> SubsetSelector:
        """Create the search for a subset of `within` of at most `max_size` features."""
        candidates = list_members(within & estimator.candidates)
        return SubsetSelector(estimator, candidates, min(int(max_size), len(candidates)), method)

    def _build_estimator(self, distribution: BackgroundDistribution, seed: int) -> ErrorEstimator:
        """Create an estimator of errors over `distribution`."""
        return ErrorEstimator(
            self._engine.masked_evaluator,
            self._problem.points,
            self._universe,
            self._loss,
            self._problem.claim,
            distribution,
            seed,
            SearchDeadline(self._deadline.raise_if_expired),
            self._is_proved,
        )

    def _apply_constraints(
        self, estimator: ErrorEstimator, *, needs_support: bool = False
    ) -> ErrorEstimator:
        """Return `estimator` with errors that are conditional on the constraints, if any."""
        if not self._constraints:
            return estimator
        return ConditionalEstimator(estimator, self._constraints, self._rows, needs_support)

    def _find_proof(self, candidates: list[int]) -> int | None:
        """Return a minimal sufficient subset, if the engine finds one without enumeration."""
        if self._engine.is_exhaustive:
            return None
        oracle, features = self._problem.create_oracle(self._deadline), from_indices(candidates)
        proof = None
        if oracle.check_sufficiency(features):
            order = oracle.sort_by_margin_cost(candidates)
            proof = minimize_in_order(oracle, features, order).features
        # An unfinished search shows neither that there is no proof, nor that one is minimal.
        self._deadline.raise_if_expired()
        return proof

    def _is_proved(self, features: int) -> bool:
        """Return whether a brief search proves that `features` suffice."""
        if self._engine.is_exhaustive:
            return False
        oracle = self._problem.create_oracle(self._deadline)
        return bool(oracle.check_sufficiency(features, QUICK_PROOF_MAX_ITERATIONS))

    def _resolve_distribution(self, over: Any, fixed: int) -> BackgroundDistribution:
        """Build the distribution that `over` names, or the default one if it is None."""
        factory = self._background_factory
        if over is None:
            if not factory.has_data:
                return self._build_uniform(fixed)
            has_one_varying_row = self._loss.is_mistake is not None
            contrast = self._build_contrast(None) if has_one_varying_row else None
            return contrast or factory.build_empirical("data")
        spec = parse_over(over)
        if spec.name == "uniform":
            return self._build_uniform(fixed)
        if spec.name != "contrast":
            return factory.build_empirical(spec.name, spec.table)
        contrast = self._build_contrast(spec.table)
        if contrast is None:
            raise SufficeError(
                'Every row of `data` gets this outcome, so `over="contrast"` has no rows. '
                'Use "data" or "uniform".'
            )
        return contrast

    def _build_uniform(self, fixed: int) -> UniformBackground:
        """Build the uniform distribution. The features outside `fixed` must be bounded."""
        if self._explicit_space:
            return self._build_uniform_on(self._explicit_space)
        scope = self._problem.context.scope
        rows = (*self._rows, scope.reference) if scope and scope.reference else self._rows
        space = self._problem.space
        return self._background_factory.build_uniform(space, rows, fixed, self._row_domains)

    def _build_uniform_on(self, space: Space, *, as_fractions: bool = False) -> UniformBackground:
        """Build the uniform distribution on the part of `space` that is inside the scope."""
        evaluator = self._engine.masked_evaluator
        return UniformBackground(space, evaluator, self._row_domains, as_fractions=as_fractions)

    def _build_contrast(self, table: Any) -> BackgroundDistribution | None:
        """Select the rows of `table`, or of `data`, that get a different outcome, if any do."""
        check_deadline = partial(self._deadline.raise_if_expired, CONTRAST_FRACTION)
        evaluator, point = self._engine.masked_evaluator, self._problem.points[0]
        return self._background_factory.build_contrast(
            evaluator, point, self._loss, check_deadline, table
        )


def parse_over(over: Any) -> BackgroundSpec:
    """Convert a distribution's name, or a table, to a `BackgroundSpec`."""
    if isinstance(over, BackgroundSpec):
        return over
    if not isinstance(over, str):
        return BackgroundSpec("table", over)
    if over not in DISTRIBUTION_NAMES:
        raise SufficeError(
            f"`over` must be a table or one of {format_values(DISTRIBUTION_NAMES)}; got {over!r}."
        )
    return BackgroundSpec(over)
