"""Measurement of errors: exactly where that is affordable, and otherwise on holdout samples.

A search compares sets on one random stream, and a reported error comes from another. So the
selection of a set cannot bias the confidence bound on its error.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from suffice._utils.bitsets import list_members
from suffice.algorithms.subset_selection.base import ErrorFunction
from suffice.engines.masking import MaskedEvaluator, OutputDistribution
from suffice.engines.points import Point
from suffice.exceptions import Timeout
from suffice.explain.sampling.background import MAX_STORED_CODES, BackgroundDistribution
from suffice.explain.sampling.confidence import CONFIDENCE_LEVEL, compute_upper_bound
from suffice.explain.sampling.distributions import (
    DeadlineCheck,
    SampledDistribution,
    ignore_deadline,
)
from suffice.explain.sampling.evaluation import ErrorEvaluator, ExactEvaluator, ZeroOneLoss
from suffice.explain.sampling.screening import (
    MIN_PILOT_SAMPLE_COUNT,
    PILOT_FRACTION,
    ScreeningEvaluator,
)
from suffice.explain.sampling.uniform import UniformBackground
from suffice.results.claims import Claim
from suffice.results.verdicts import Error
from suffice.space.domains import Domain
from suffice.space.universe import FeatureUniverse

SEARCH_TIME_FRACTION = 0.8  # of the timeout; the rest is for measuring the result
SEARCH_SAMPLE_COUNT = 1024
HOLDOUT_SAMPLE_COUNT = 10_000
TIMEOUT_SAMPLE_COUNT = 256  # after the deadline has expired
MIN_SAMPLE_COUNT = 4  # for each rival in a ranked list
MAX_FULLY_SAMPLED_ROWS = 16  # The rivals in a longer list share the samples of this many rows.
MAX_EXACT_SEARCH_COST = 1e7  # steps for a round of all features, up to which a search uses all rows
MAX_UNSCREENED_COST = 5e6  # steps for a round of all features, up to which none is screened out
MAX_COUNTABLE_CASES = 2**40  # Up to here, a float64 error determines the number of mistakes.

_SEARCH_STREAM = 0
_FIRST_HOLDOUT_STREAM = 1


@dataclass
class SearchDeadline:
    """A deadline that expires early during a search, to leave time for measuring its result.

    Calling it raises `Timeout` if it has expired. As a context manager it encloses a search, and
    suppresses the `Timeout`. Evaluators refer to it and not to the `ErrorEstimator` that owns them,
    so that no reference cycle keeps their arrays in memory.

    Attributes
    ----------
    raise_if_expired
        Raises `Timeout` once the given fraction of the timeout has elapsed.
    fraction
        The fraction that currently applies.
    timed_out
        Whether a search or a measurement was cut short.
    """

    raise_if_expired: Callable[[float], None]
    fraction: float = 1.0
    timed_out: bool = False

    def __call__(self) -> None:
        self.raise_if_expired(self.fraction)

    def __enter__(self) -> None:
        self.fraction = SEARCH_TIME_FRACTION

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        self.fraction = 1.0
        is_timeout = isinstance(error, Timeout)
        self.timed_out |= is_timeout
        return is_timeout


@dataclass
class ErrorEstimator:
    """Measures the errors of feature sets during one call of a question.

    Attributes
    ----------
    masked_evaluator
        Evaluates the model.
    points
        The codes of the question's varying rows, with shape (rows, features).
    universe
        The question's features.
    loss
        Defines the mistakes.
    claim
        The outcome that the errors are about.
    background
        What the free features are resampled from.
    seed
        Seeds every random stream.
    deadline
        Limits the searches and the measurements.
    is_proved
        Returns whether a brief search proves that a set is sufficient within the scope.
    """

    masked_evaluator: MaskedEvaluator
    points: Point
    universe: FeatureUniverse
    loss: ZeroOneLoss
    claim: Claim
    background: BackgroundDistribution
    seed: int
    deadline: SearchDeadline
    is_proved: Callable[[int], bool]
    _exact_evaluator: ExactEvaluator | None = None
    _holdout_cache: dict[tuple[int, int], ErrorEvaluator] = field(default_factory=dict)

    @cached_property
    def can_be_exact(self) -> bool:
        """Whether the error of every set can be computed exactly."""
        return self._can_evaluate_exactly(0)

    @property
    def is_uniform(self) -> bool:
        """Whether the background lies inside the scope, so that a proof has an error of 0."""
        return isinstance(self.background, UniformBackground)

    @property
    def candidates(self) -> int:
        """The elements that can change the error. Rows vary those that the scope pins, too."""
        universe = self.universe
        return universe.candidates if self.is_uniform else universe.used_features & ~universe.given

    @property
    def has_skipped_sets(self) -> bool:
        """Whether a search has passed over a set that has an error, and so proves no optimum."""
        return False

    def estimate_round_cost(self, sample_count: int) -> float:
        """Estimate the steps of toggling each family in one row, on `sample_count` samples."""
        used_features = self.masked_evaluator.used_features
        family_count = self.universe.families.find_containing(used_features).bit_count()
        family_size = used_features.bit_count() / max(1, family_count)
        return self.masked_evaluator.estimate_cost(family_count, sample_count, family_size)

    def iter_resampled_domains(self, features: int) -> Iterator[tuple[int, Domain]]:
        """Yield each free feature of the model with its domain, row by row, if `is_uniform`."""
        assert isinstance(self.background, UniformBackground)
        universe = self.universe
        free = universe.all_features & ~(features | universe.given)
        for row_index in range(len(self.points)):
            domains = self.background.get_domains(row_index)
            for feature in list_members(universe.get_row_features(free, row_index)):
                yield feature, domains[feature]

    def iter_case_counts(self, features: int, *, used: bool) -> Iterator[float]:
        """Yield the factors of `UniformBackground.iter_case_counts` for every row."""
        assert isinstance(self.background, UniformBackground)
        universe = self.universe
        free = universe.all_features & ~(features | universe.given)
        for row_index in range(len(self.points)):
            row_features = universe.get_row_features(free, row_index)
            yield from self.background.iter_case_counts(row_index, row_features, used=used)

    def condition_on(self, features: int) -> ErrorEstimator:
        """Return an estimator for `features` that resamples only allowed rows."""
        return self

    def get_exact_evaluator(self) -> ExactEvaluator:
        """Return the evaluator of exact errors. It requires `can_be_exact`."""
        if self._exact_evaluator is None:
            self._exact_evaluator = self.build_exact_evaluator(0)
        return self._exact_evaluator

    def create_search_evaluator(
        self, sample_count: int = SEARCH_SAMPLE_COUNT
    ) -> tuple[ErrorFunction, bool]:
        """Return an evaluator that is fast enough for comparing many sets.

        Parameters
        ----------
        sample_count
            The number of samples, if exact errors cost too much more.

        Returns
        -------
        evaluator : ErrorFunction
        is_exact : bool
            Whether its errors are exact.
        """
        row_count = self.background.row_count or 0
        is_cheap = (
            row_count <= 2 * sample_count
            or self.estimate_round_cost(row_count) <= MAX_EXACT_SEARCH_COST
        )
        if is_cheap and self.can_be_exact:
            return self.get_exact_evaluator(), True
        return self.build_inexact_evaluator(sample_count), False

    def build_inexact_evaluator(self, sample_count: int) -> ErrorFunction:
        """Build an evaluator on the search's samples, which screens candidates if that pays."""
        sample_count = self._limit_sample_count(sample_count)
        evaluator = self._build_sampled_evaluator(sample_count, _SEARCH_STREAM, self.deadline)
        pilot_count = max(MIN_PILOT_SAMPLE_COUNT, int(PILOT_FRACTION * sample_count))
        is_costly = self.estimate_round_cost(sample_count) > MAX_UNSCREENED_COST
        if self.loss.is_mistake or not is_costly or sample_count < 4 * pilot_count:
            return evaluator
        pilot = self._build_sampled_evaluator(pilot_count, _SEARCH_STREAM, self.deadline)
        return ScreeningEvaluator(evaluator, pilot)

    def measure_error(
        self, features: int, attempt: int = 0, sample_count: int = HOLDOUT_SAMPLE_COUNT
    ) -> Error:
        """Compute the error of a set, or estimate it on holdout samples.

        If the deadline expires, the estimate uses a few samples and `deadline.timed_out` is set.

        Parameters
        ----------
        features
            The fixed features.
        attempt
            Selects the holdout samples. Attempt `n` takes `1 / 2**n` of the risk, so the bounds of
            attempts 1, 2, ... hold simultaneously with `CONFIDENCE_LEVEL`.
        sample_count
            The number of samples, unless they would take too much memory.

        Returns
        -------
        Error
        """
        try:
            value = self._compute_rounded_exact_error(features)
            if value is not None:
                return self._build_error(features, value, bound=value, sample_count=0)
            sample_count = self._limit_sample_count(sample_count)
            evaluator = self._get_holdout_evaluator(sample_count, attempt, self.deadline)
            value = evaluator.evaluate_set(features)
        except Timeout:
            self.deadline.timed_out = True
            sample_count = min(TIMEOUT_SAMPLE_COUNT, self.masked_evaluator.max_points_per_call)
            sample_count = self._limit_sample_count(sample_count)
            evaluator = self._get_holdout_evaluator(sample_count, attempt, ignore_deadline)
            value = evaluator.evaluate_set(features)
        if value == 0 and self.is_uniform and not self.deadline.timed_out:
            with suppress(Timeout):
                if self.is_proved(features):
                    return self.build_zero_error(features)
        # The bound may count only the samples that every row gets.
        sample_count = self._get_rival_sample_count(sample_count)
        risk = (1 - CONFIDENCE_LEVEL) / 2**attempt
        bound = compute_upper_bound(value, sample_count, risk)
        return self._build_error(features, value, bound, sample_count)

    def build_zero_error(self, features: int) -> Error:
        """Return the exact error of a set that is proved sufficient, if `is_uniform`."""
        return self._build_error(features, value=0.0, bound=0.0, sample_count=0)

    def compute_exact_error(self, features: int) -> float | None:
        """Return the exact error of `features`, or `None` if there are too many cases."""
        if self._exact_evaluator is not None:
            return self._exact_evaluator.evaluate_set(features)
        if self._can_evaluate_exactly(features):
            return self.build_exact_evaluator(features).evaluate_set(features)
        return None

    def _can_evaluate_exactly(self, features: int) -> bool:
        """Return whether the errors of the supersets of `features` can be exact."""
        fixed = self.universe.get_shared_features(features | self.universe.given)
        return self.loss.can_be_exact and self.background.can_evaluate_exactly(
            self.masked_evaluator, self.points, fixed
        )

    def _compute_rounded_exact_error(self, features: int) -> float | None:
        """Return the exact error, rounded to a ratio of counts if the cases are countable."""
        value = self.compute_exact_error(features)
        if value is None or not self.is_uniform:
            return value
        if value * MAX_COUNTABLE_CASES % 1 == 0:  # a dyadic fraction has no rounding error
            return value
        case_count = 1.0
        for factor in self.iter_case_counts(features, used=True):
            case_count *= factor
            if case_count > MAX_COUNTABLE_CASES:
                return min(value, 1.0)
        return round(value * case_count) / case_count

    def build_exact_evaluator(self, features: int) -> ExactEvaluator:
        """Build an exact evaluator for the supersets of `features`."""
        fixed = self.universe.get_shared_features(features | self.universe.given)
        distributions = self.background.build_exact_distributions(
            self.masked_evaluator, self.points, fixed, self.deadline
        )
        return self._build_evaluator(distributions, self.loss, self.deadline)

    def _get_holdout_evaluator(
        self, sample_count: int, attempt: int, check_deadline: DeadlineCheck
    ) -> ErrorEvaluator:
        """Return the evaluator on the samples of `attempt`. Only the latest one is cached."""
        key = sample_count, attempt
        if key not in self._holdout_cache:
            stream = _FIRST_HOLDOUT_STREAM + attempt
            evaluator = self._build_sampled_evaluator(sample_count, stream, check_deadline)
            self._holdout_cache = {key: evaluator}
        return self._holdout_cache[key]

    def _build_sampled_evaluator(
        self, sample_count: int, stream: int, check_deadline: DeadlineCheck
    ) -> ErrorEvaluator:
        """Build an evaluator on independent samples for each row, from one random stream."""
        rng = np.random.default_rng([self.seed, stream])
        subject_index = self.loss.row_order[0] if self.loss.row_order else 0
        rival_sample_count = self._get_rival_sample_count(sample_count)
        distributions = []
        for row_index, instance in enumerate(self.points):
            check_deadline()
            row_sample_count = sample_count if row_index == subject_index else rival_sample_count
            samples = self.background.draw_samples(
                self.masked_evaluator, rng, row_sample_count, row_index, check_deadline
            )
            distributions.append(
                SampledDistribution.from_samples(
                    self.masked_evaluator, instance, samples, check_deadline
                )
            )
        # The rows advance together, so they need one batch size. It is scaled to a pair's memory.
        pair_batch_size = distributions[subject_index].candidate_batch_size
        batch_size = max(1, pair_batch_size * 2 // self._effective_row_count)
        for distribution in distributions:
            distribution.candidate_batch_size = batch_size
        compute_errors = self.loss.estimate_errors or self.loss.compute_errors
        loss = self.loss._replace(compute_errors=compute_errors)
        return self._build_evaluator(distributions, loss, check_deadline)

    def _build_evaluator(
        self,
        distributions: Sequence[OutputDistribution],
        loss: ZeroOneLoss,
        check_deadline: DeadlineCheck,
    ) -> ErrorEvaluator:
        """Build an evaluator from distributions that are in the order of `points`."""
        if loss.row_order:
            distributions = [distributions[row_index] for row_index in loss.row_order]
        return ErrorEvaluator(distributions, loss, self.universe, check_deadline)

    @property
    def _effective_row_count(self) -> int:
        """The number of fully sampled rows that memory is budgeted for."""
        return max(2, min(len(self.points), MAX_FULLY_SAMPLED_ROWS))

    def _get_rival_sample_count(self, sample_count: int) -> int:
        """Return the samples for each rival, whose `k`-th best varies far less than one item."""
        shared_count = sample_count * MAX_FULLY_SAMPLED_ROWS // len(self.points)
        return min(sample_count, max(MIN_SAMPLE_COUNT, shared_count))

    def _limit_sample_count(self, sample_count: int) -> int:
        """Reduce `sample_count` so that the samples of all the rows fit `MAX_STORED_CODES`."""
        feature_count = self.masked_evaluator.used_features.bit_count()
        codes_per_sample = max(1, self._effective_row_count * feature_count)
        return max(1, min(sample_count, MAX_STORED_CODES // codes_per_sample))

    def _build_error(self, features: int, value: float, bound: float, sample_count: int) -> Error:
        """Build the result. A `sample_count` of 0 means that `value` is exact."""
        return Error(
            value=value,
            bound=bound,
            exact=sample_count == 0,
            confidence=CONFIDENCE_LEVEL if sample_count else 1.0,
            draws=sample_count,
            over=self.background.over,
            rows=self.background.row_count,
            space=self.background.space,
            features=self.universe.get_names(features),
            claim=self.claim,
            fingerprint=self.background.fingerprint,
        )
