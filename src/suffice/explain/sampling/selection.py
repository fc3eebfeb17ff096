"""The search for a probabilistic explanation: a small set of features with a low error.

The problem is that of Bounia and Koriche, "Approximating Probabilistic Explanations via
Supermodular Minimization" (2023). The strategies are in `suffice.algorithms.subset_selection`. This
module runs them on one evaluator, and measures their result exactly or on holdout samples.
"""

import decimal
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from suffice._utils.bitsets import from_indices, list_members
from suffice.algorithms.subset_selection.base import ErrorFunction, Incumbent, is_less
from suffice.algorithms.subset_selection.greedy import iterate_ascent
from suffice.algorithms.subset_selection.strategies import (
    SELECTION_STRATEGIES,
    remove_redundant_features,
    select_automatically,
    select_by_ascent,
)
from suffice.exceptions import Timeout, format_values
from suffice.explain.sampling.conditioning import NO_ERROR_RATE
from suffice.explain.sampling.confidence import CONFIDENCE_LEVEL, compute_upper_bound
from suffice.explain.sampling.estimation import (
    HOLDOUT_SAMPLE_COUNT,
    SEARCH_SAMPLE_COUNT,
    ErrorEstimator,
)
from suffice.explain.sampling.evaluation import ERROR_TOLERANCE
from suffice.rendering.formatting import format_percent
from suffice.results.explanations import ProbabilisticExplanation
from suffice.results.verdicts import Error

MAX_ATTEMPT_COUNT = 8  # attempts to reach `max_error`
MAX_FULL_SEARCH_COST = 2e7  # steps for a round of all features, above which the samples are halved
MAX_SEARCH_SAMPLE_COUNT = 2**15
MAX_HOLDOUT_SAMPLE_COUNT = 2**20
REJECTION_RISK = 1e-6  # that the search samples wrongly show a feature to be needed


class SelectedSubset(NamedTuple):
    """The result of a search, before its error is measured.

    Attributes
    ----------
    features
        The selected set.
    evaluator
        The evaluator of the search, or `None` if the deadline expired before it was built.
    error
        The error on `evaluator`, or NaN if it was not recorded.
    is_optimal
        Whether the set is proved optimal on exact errors.
    """

    features: int
    evaluator: ErrorFunction | None = None
    error: float = math.nan
    is_optimal: bool = False


@dataclass
class SubsetSelector:
    """Finds probabilistic explanations during one call of a question.

    Attributes
    ----------
    estimator
        Measures the errors.
    candidates
        The features to select from.
    max_size
        The greatest number of features to select.
    method
        A key of `SELECTION_STRATEGIES`.
    """

    estimator: ErrorEstimator
    candidates: list[int]
    max_size: int
    method: str

    def minimize_error(self) -> ProbabilisticExplanation:
        """Return the set with the least error that the method finds before the deadline."""
        sample_count = SEARCH_SAMPLE_COUNT
        if self.estimator.estimate_round_cost(sample_count) > MAX_FULL_SEARCH_COST:
            sample_count //= 2
        subset = self._select_subset(sample_count, target_error=None)
        if self.method == "auto" and not subset.is_optimal and self.estimator.can_be_exact:
            subset = self._compare_with_ascent(subset)
        return self.measure_selection(subset)

    def measure_selection(self, subset: SelectedSubset) -> ProbabilisticExplanation:
        """Measure the error of `subset`, and return it as an explanation."""
        error = self.estimator.measure_error(subset.features)
        is_optimal = subset.is_optimal or error.bound == 0
        return self._build_explanation(subset, error, is_optimal, max_error=None)

    def minimize_size(
        self, max_error: float, find_proof: Callable[[], int | None]
    ) -> ProbabilisticExplanation:
        """Find the fewest features whose error bound is at most `max_error`.

        Parameters
        ----------
        max_error
            The limit on `Error.bound`.
        find_proof
            Returns a sufficient set, or `None`. It is the last resort on a uniform background.

        Returns
        -------
        ProbabilisticExplanation
            If no set is found, the best one instead, whose `max_error` is `None`.

        Raises
        ------
        Timeout
            If the deadline expires before a set is found.
        """
        estimator = self.estimator
        # A smaller error takes more samples to detect.
        samples_per_mistake = 1 / max_error if max_error else 0
        search_sample_count = max(SEARCH_SAMPLE_COUNT, 20 * samples_per_mistake)
        search_sample_count = int(min(search_sample_count, MAX_SEARCH_SAMPLE_COUNT))
        holdout_sample_count = max(4 * HOLDOUT_SAMPLE_COUNT, 100 * samples_per_mistake)
        holdout_sample_count = int(min(holdout_sample_count, MAX_HOLDOUT_SAMPLE_COUNT))
        attempt_numbers = itertools.count(1)

        def measure_error(features: int) -> Error:
            return estimator.measure_error(features, next(attempt_numbers), holdout_sample_count)

        attempts = self._iterate_attempts(
            max_error, search_sample_count, holdout_sample_count, measure_error
        )
        failures: list[tuple[SelectedSubset, Error]] = []
        for subset, error in attempts:
            if error.bound <= max_error:
                subset, error = self._drop_redundant_features(
                    subset, error, max_error, search_sample_count, measure_error
                )
                is_optimal = error.exact and (subset.is_optimal or not subset.features)
                return self._build_explanation(subset, error, is_optimal, max_error)
            failures.append((subset, error))
            if estimator.deadline.timed_out:
                raise _build_timeout_error(max_error, [error for _, error in failures])

        # Mistakes can be too rare for any sample to show, but a proof rules them out on the space.
        if estimator.is_uniform and not estimator.can_be_exact:
            try:
                proof = find_proof()
            except Timeout:
                raise _build_timeout_error(max_error, [error for _, error in failures]) from None
            if proof is not None and proof.bit_count() <= self.max_size:
                subset = SelectedSubset(proof, subset.evaluator)
                error = estimator.build_zero_error(proof)
                return self._build_explanation(subset, error, is_optimal=False, max_error=max_error)

        # Comparing estimates would bias the winner's, so then the last attempt stands.
        if all(error.exact for _, error in failures):
            subset, error = min(failures, key=lambda failure: failure[1].value)
        # A complete search that never met its target has minimized the error.
        is_optimal = subset.is_optimal and is_less(max_error, subset.error)
        return self._build_explanation(subset, error, is_optimal, max_error=None)

    def _iterate_attempts(
        self,
        max_error: float,
        search_sample_count: int,
        holdout_sample_count: int,
        measure_error: Callable[[int], Error],
    ) -> Iterator[tuple[SelectedSubset, Error]]:
        """Yield sets with their errors, lowering the target of the search after each failure."""
        estimator = self.estimator
        initial_target = max_error
        if not estimator.can_be_exact:
            first_risk = (1 - CONFIDENCE_LEVEL) / 2
            slack = compute_upper_bound(max_error, holdout_sample_count, first_risk) - max_error
            initial_target = max(0.0, max_error - slack)
        target_error = initial_target
        for attempt in range(1, MAX_ATTEMPT_COUNT + 1):
            if attempt == MAX_ATTEMPT_COUNT and estimator.can_be_exact:
                search_sample_count = (
                    estimator.background.row_count or search_sample_count
                )  # every case
                target_error = initial_target
            subset = self._select_subset(search_sample_count, target_error)
            error = measure_error(subset.features)
            is_optimal = subset.is_optimal and target_error == max_error
            yield subset._replace(is_optimal=is_optimal), error

            if subset.error > target_error * (1 + ERROR_TOLERANCE):
                return  # The search missed its target even on its own samples.
            excess = error.bound - max_error
            target_error = min(target_error, subset.error) * (1 - ERROR_TOLERANCE) - excess
            if target_error < 0:  # The search samples are too few to show the mistakes.
                can_improve = error.value and search_sample_count < MAX_SEARCH_SAMPLE_COUNT
                if not (estimator.can_be_exact or can_improve):
                    return
                search_sample_count *= 4
                target_error = initial_target

    def _select_subset(self, sample_count: int, target_error: float | None) -> SelectedSubset:
        """Run the method once, and return its incumbent even if the deadline expires."""
        estimator = self.estimator
        evaluator = incumbent = None
        is_optimal = False
        with estimator.deadline:
            evaluator, is_exact = estimator.create_search_evaluator(sample_count)
            incumbent = Incumbent(evaluator, self.max_size, target_error or 0.0)
            if self.method == "optimal" and estimator.can_be_exact and not is_exact:
                # Start from a set that is good on the samples, in case the exact search times out.
                select_automatically(evaluator, self.candidates, incumbent)
                exact_evaluator = estimator.get_exact_evaluator()
                exact_incumbent = Incumbent(exact_evaluator, self.max_size, incumbent.target_error)
                exact_error = exact_evaluator.evaluate_set(incumbent.features)
                exact_incumbent.consider_set(incumbent.features, exact_error)
                evaluator, incumbent, is_exact = exact_evaluator, exact_incumbent, True
            run_strategy = SELECTION_STRATEGIES[self.method]
            is_optimal = run_strategy(evaluator, self.candidates, incumbent) and is_exact
            is_optimal = is_optimal and not estimator.has_skipped_sets
            is_greedy = self.method in ("ascent", "descent")
            if is_greedy and target_error is not None and incumbent.meets_target:
                remove_redundant_features(evaluator, self.candidates, incumbent)
        if incumbent is None:
            return SelectedSubset(features=0)
        return SelectedSubset(incumbent.features, evaluator, incumbent.error, is_optimal)

    def _compare_with_ascent(self, subset: SelectedSubset) -> SelectedSubset:
        """Return `subset` or the set of greedy ascent, whichever has the lower exact error."""
        # A set that beats ascent on the search samples can still lose to it on all the cases.
        with self.estimator.deadline:
            if subset.evaluator:
                ascent = Incumbent(subset.evaluator, self.max_size)
                exact_evaluator = self.estimator.get_exact_evaluator()
                select_by_ascent(subset.evaluator, self.candidates, ascent)
                best_features = min(
                    subset.features,
                    ascent.features,
                    key=lambda features: (
                        exact_evaluator.evaluate_set(features),
                        features.bit_count(),
                    ),
                )
                return SelectedSubset(best_features, subset.evaluator)
        return subset

    def _drop_redundant_features(
        self,
        subset: SelectedSubset,
        error: Error,
        max_error: float,
        search_sample_count: int,
        measure_error: Callable[[int], Error],
    ) -> tuple[SelectedSubset, Error]:
        """Remove features from `subset` while its measured bound stays within `max_error`."""
        estimator = self.estimator
        evaluator = subset.evaluator
        # The search samples can overstate a feature's effect, so only a clear excess rejects a set.
        rejection_threshold = compute_upper_bound(max_error, search_sample_count, REJECTION_RISK)
        with estimator.deadline:
            untested = list_members(subset.features)
            while evaluator and untested and not estimator.deadline.timed_out:
                reduced_set = subset.features & ~(1 << untested.pop())
                if evaluator.evaluate_set(reduced_set) > rejection_threshold:
                    continue
                if estimator.can_be_exact:
                    exact_evaluator = estimator.get_exact_evaluator()
                    lower_bound = exact_evaluator.compute_quick_lower_bound(reduced_set)
                    if lower_bound > max_error * (1 + ERROR_TOLERANCE):
                        continue
                reduced_error = measure_error(reduced_set)
                if reduced_error.bound <= max_error:
                    subset = SelectedSubset(reduced_set, evaluator)
                    error = reduced_error
                    untested = list_members(reduced_set)
        return subset, error

    def _build_explanation(
        self, subset: SelectedSubset, error: Error, is_optimal: bool, max_error: float | None
    ) -> ProbabilisticExplanation:
        """Build the result, with the error of the empty set and after each feature."""
        estimator = self.estimator
        universe = estimator.universe
        baseline = estimator.measure_error(0) if subset.features else error
        error_path = {}
        if subset.evaluator:
            error_path = _compute_error_path(subset.evaluator, subset.features, error.value)
        is_restricted = len(self.candidates) != estimator.candidates.bit_count()
        return ProbabilisticExplanation(
            features=universe.get_names(subset.features),
            optimal=is_optimal and error.allowed_rows != 0,
            timed_out=estimator.deadline.timed_out,
            claim=estimator.claim,
            error=error,
            baseline=baseline,
            steps=tuple((universe.names[feature], value) for feature, value in error_path.items()),
            max_error=max_error,
            max_size=self.max_size,
            within=universe.get_names(from_indices(self.candidates)) if is_restricted else None,
        )


def _build_timeout_error(max_error: float, errors: list[Error]) -> Timeout:
    """Build the exception of a search for `max_error` that has measured only `errors`."""
    best = min(errors, key=lambda error: error.bound)
    rate = format_percent(best.value)
    if not best.exact:
        rate = f"at most {format_percent(best.bound, decimal.ROUND_CEILING)}"
    return Timeout(
        f"Timed out before finding a set that fails in at most {100 * max_error:g}% of cases. The "
        f"best so far keeps {format_values(best.features) or 'nothing'}, and fails in {rate}. "
        "Raise `timeout`, or omit `max_error`."
    )


def _compute_error_path(
    evaluator: ErrorFunction, features: int, final_error: float
) -> dict[int, float]:
    """Map `features`, in greedy order, to the error once each is added; NaN if unmeasured."""
    error_path: dict[int, float] = {}
    with suppress(Timeout):
        for step in iterate_ascent(evaluator, list_members(features)):
            error_path[step.toggled_feature] = (
                math.nan if step.error == NO_ERROR_RATE else step.error
            )
    for feature in list_members(features):
        error_path.setdefault(feature, math.nan)
    if error_path:
        last_feature = next(reversed(error_path))
        error_path[last_feature] = final_error
    return error_path
