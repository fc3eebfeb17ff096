"""Verification of errors, and of the probabilistic explanations that carry them."""

from dataclasses import replace
from itertools import count
from typing import Any

from suffice._utils.deadline import Deadline
from suffice._utils.hashing import compute_digest
from suffice.exceptions import InvalidDataError
from suffice.explain.methods.probabilistic import ProbabilisticExplainer
from suffice.explain.problems.base import ExplanationProblem
from suffice.explain.sampling.background_factory import BackgroundSpec
from suffice.explain.sampling.confidence import CONFIDENCE_LEVEL, compute_upper_bound
from suffice.results.explanations import Approximation, ProbabilisticExplanation
from suffice.results.verdicts import Error, Fact
from suffice.workflows.verification.assertions import (
    RefutationError,
    check_condition,
    check_equal,
    check_subspace,
    is_close,
)

FAILURE_PROBABILITY = 1e-4  # that new samples accept a false bound, or reject a true one


class ErrorChecker:
    """Checks the answers that state an error: exact ones by counting, estimates by sampling.

    Each `check_*` method raises `RefutationError` if its argument is false, `Timeout` if that
    cannot be decided, and `InvalidDataError` if it needs `data` and has none.

    Parameters
    ----------
    problem
        The question, built from the model.
    deadline
        The time limit of all the checks together.
    data
        The rows that the error was measured over, or None.
    """

    def __init__(self, problem: ExplanationProblem, deadline: Deadline, data: Any) -> None:
        self._problem = problem
        self._deadline = deadline
        self._data = data

    def check_error(self, error: Error) -> None:
        """Check the background data, the value and the upper bound of `error`."""
        # The seed depends on the record, so its author cannot have tuned it to these samples.
        seed = int(compute_digest([error.features, error.value, error.bound, error.claim.rows]), 16)
        actual = self._recompute_error(error, seed)
        if error.fingerprint != actual.fingerprint:
            counts = "" if error.rows == actual.rows else f": {error.rows} rows, not {actual.rows}"
            raise RefutationError(f"The error was measured over other rows than these{counts}.")
        check_equal("the number of rows", error.rows, actual.rows)
        check_equal("the number of allowed rows", error.allowed_rows, actual.allowed_rows)
        if error.allowed_rows == 0:
            check_condition(
                error.value == error.bound == 1 and not error.exact,
                "The constraints allow none of the rows, so the set has no failure rate.",
            )
            return
        if error.exact:
            check_condition(error.value == error.bound, "An exact error must equal its bound.")
            check_condition(error.confidence == 1, "An exact error must have a confidence of 1.")
            if not actual.exact:
                raise self._deadline.build_undecided_error(
                    "There are too many cases to count the error again"
                )
            check_equal("the error", float(error.value), actual.value)
            return
        check_condition(
            0 <= error.value <= 1 and error.draws > 0,
            "An estimated error must be between 0 and 1, and have at least one sample.",
        )
        expected_bound = compute_upper_bound(error.value, error.draws, 1 - CONFIDENCE_LEVEL)
        check_condition(
            error.bound >= expected_bound * (1 - 1e-9),
            "The bound does not follow from the estimate.",
        )
        check_equal("the confidence", error.confidence, CONFIDENCE_LEVEL)
        self._check_estimate(error, actual, seed)

    def check_short_explanation(self, explanation: ProbabilisticExplanation) -> None:
        """Check the errors, the limits and the optimality of a result of `short`."""
        self._check_consistent(explanation)
        self.check_error(explanation.error)
        self.check_error(explanation.baseline)
        if explanation.optimal:
            self._check_optimality(explanation)

    def check_best_set(self, fact: Fact) -> None:
        """Check the best set of a search that did not reach `max_error`."""
        best, problem = fact.best, self._problem
        assert best is not None
        check_condition(
            fact.method == "short" and fact.value is None and best.max_error is None,
            "Only a search that did not reach `max_error` has a best set.",
        )
        check_condition(
            fact.max_error is not None and best.error.bound > fact.max_error,
            "The best set reaches `max_error`.",
        )
        # `best.optimal` must be a statement about all the sets that the search was allowed.
        explainer, background = self._create_explainer(best.error)
        allowed = explainer.create_estimator(background, 0).candidates
        within = problem.resolve_features(fact.features) & allowed
        check_condition(
            self._get_candidate_features(best) & allowed == within
            and not problem.resolve_features(best.features) & ~within
            and best.max_size == min(fact.max_size or 0, within.bit_count()),
            "The best set was selected under other limits.",
        )
        self.check_short_explanation(best)

    def check_approximation(self, approximation: Approximation) -> None:
        """Run both greedy methods again, and compare their sets, curvature and factors."""
        descent = approximation.descent
        max_size = descent.max_size or 0
        explainer, _ = self._create_explainer(descent.error)
        actual = explainer.compute_approximation(max_size, self._get_candidate_features(descent))
        check_equal("the curvature", approximation.curvature, actual.curvature)
        check_equal("the descent factor", approximation.descent_factor, actual.descent_factor)
        check_equal("the ascent factor", approximation.ascent_factor, actual.ascent_factor)
        for recorded, expected in (descent, actual.descent), (approximation.ascent, actual.ascent):
            check_equal("a greedy set", recorded.features, expected.features)
            # The stopping rule of greedy ascent lets it exceed `max_size`.
            size_limit = max(max_size, len(expected.features))
            self.check_short_explanation(replace(recorded, max_size=size_limit))

    @staticmethod
    def _check_consistent(explanation: ProbabilisticExplanation) -> None:
        """Check that the fields of `explanation` agree with each other."""
        error, baseline, steps = explanation.error, explanation.baseline, explanation.steps
        check_condition(not baseline.features, "The baseline is not the error of the empty set.")
        check_condition(error.features == explanation.features, "The error is of other features.")
        check_condition(
            (error.over, error.space) == (baseline.over, baseline.space),
            "The error and the baseline are over different distributions.",
        )
        step_features = {feature for feature, _ in steps}
        check_condition(
            len(step_features) == len(steps) and step_features == set(explanation.features),
            "The steps do not add each feature of the explanation once.",
        )
        if steps:
            _, last_error = steps[-1]
            check_condition(last_error == error.value, "The last step has another error.")
        if explanation.max_error is not None:
            check_condition(error.bound <= explanation.max_error, "The bound exceeds `max_error`.")
        if explanation.max_size:
            check_condition(
                len(steps) <= explanation.max_size,
                "The explanation has more than `max_size` features.",
            )

    def _check_estimate(self, error: Error, sample: Error, seed: int) -> None:
        """Add samples to `sample` until the true error is shown to be under the bound, or over."""
        plausible_low, plausible_high = _compute_interval(
            error.value, error.draws, FAILURE_PROBABILITY
        )
        mistake_count, sample_count = 0.0, 0
        for attempt in count(1):
            low = high = sample.value
            if not sample.exact:
                mistake_count += sample.value * sample.draws
                sample_count += sample.draws
                # These probabilities sum to FAILURE_PROBABILITY over all the attempts.
                probability = FAILURE_PROBABILITY / (attempt * (attempt + 1))
                error_rate = mistake_count / sample_count
                low, high = _compute_interval(error_rate, sample_count, probability)
            check_condition(low <= error.bound, f"The error is at least {low:.3g}, over its bound.")
            check_condition(
                high >= plausible_low, f"The error is at most {high:.3g}, far under its estimate."
            )
            check_condition(
                low <= plausible_high, f"The error is at least {low:.3g}, far over its estimate."
            )
            if high <= error.bound:
                return
            if self._deadline.has_expired():
                raise self._deadline.build_timeout_error(
                    "Whether the error is under its bound was undecided"
                )
            sample = self._recompute_error(error, seed + attempt)

    def _check_optimality(self, explanation: ProbabilisticExplanation) -> None:
        """Check that no set has a lower error or, with `max_error`, no smaller set reaches it."""
        error, max_error = explanation.error, explanation.max_error
        if max_error is None:
            is_trivial = error.bound == 0
            max_size = explanation.max_size or 0
        else:
            is_trivial = not explanation.features
            max_size = len(explanation.features) - 1
        if is_trivial:
            return
        explainer, background = self._create_explainer(error)
        candidates = self._get_candidate_features(explanation)
        best = explainer.find_short(max_size, None, candidates, background, "optimal", 0)
        assert isinstance(best, ProbabilisticExplanation)
        if not best.optimal:
            raise self._deadline.build_undecided_error("Whether a better set exists was undecided")
        min_error = best.error.value
        if max_error is None:
            check_condition(
                error.value <= min_error or is_close(error.value, min_error),
                f"Other features have an error of {min_error:.3g}.",
            )
        else:
            check_condition(min_error > max_error, "Fewer features reach `max_error`.")

    def _recompute_error(self, error: Error, seed: int) -> Error:
        """Measure the error of the same features over the same distribution, with `seed`."""
        explainer, background = self._create_explainer(error)
        features = self._problem.resolve_features(error.features)
        return explainer.create_estimator(background, seed, features).measure_error(features)

    def _get_candidate_features(self, explanation: ProbabilisticExplanation) -> int:
        """Return the bitset of the features that `explanation` was chosen from."""
        if explanation.within is None:
            return self._problem.all_features
        return self._problem.resolve_features(explanation.within)

    def _create_explainer(self, error: Error) -> tuple[ProbabilisticExplainer, BackgroundSpec]:
        """Return an explainer for the distribution that `error` is over, and that distribution."""
        if error.over == "uniform":
            check_subspace(error.space, self._problem.space)
            explainer = ProbabilisticExplainer(self._problem, self._deadline, error.space)
            return explainer, BackgroundSpec("uniform")
        check_condition(
            error.over in ("data", "contrast", "table", "query"),
            f"The error is over an unknown distribution, {error.over!r}.",
        )
        if self._data is None:
            raise InvalidDataError(
                "This error was measured over rows that the record does not hold. "
                "Pass them as `data`."
            )
        explainer = ProbabilisticExplainer(self._problem, self._deadline)
        return explainer, BackgroundSpec(error.over, self._data)


def _compute_interval(
    error_rate: float, sample_count: int, failure_probability: float
) -> tuple[float, float]:
    """Return confidence bounds on an error, each of which fails with `failure_probability`."""
    low = 1 - compute_upper_bound(1 - error_rate, sample_count, failure_probability)
    high = compute_upper_bound(error_rate, sample_count, failure_probability)
    return low, high
