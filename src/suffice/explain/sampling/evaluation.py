"""Cached evaluation of the errors of feature sets, given an output distribution for each row."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import NDArray

from suffice._utils.arrays import IntArray
from suffice.algorithms.subset_selection.base import ErrorFunction
from suffice.engines.masking import NO_TOGGLE, OutputDistribution, OutputSamples, Toggle
from suffice.explain.sampling.distributions import DeadlineCheck, SampledDistribution
from suffice.explain.sampling.racing import (
    MistakePredicate,
    compute_lower_bound,
    is_racing_cheaper,
    race_candidates,
)
from suffice.space.universe import FeatureUniverse

MAX_CACHE_SIZE = 2**17  # sets
MAX_CACHED_TOGGLES = 2**12  # The keys of n neighbors take memory that is quadratic in n.
ERROR_TOLERANCE = 1e-9  # relative; it keeps rounding from deciding a comparison of errors

type ErrorReducer = Callable[[Iterable[OutputSamples]], NDArray[Any]]
"""Maps the samples of each varying row to the error of each candidate set."""

type SupersetBound = Callable[[int, int, int], list[float]]
"""Is `ErrorFunction.compute_lower_bounds`, except that its bitsets are of the model's features."""


class ZeroOneLoss(NamedTuple):
    """What a question counts as a mistake.

    Attributes
    ----------
    compute_errors
        Computes errors over all the combinations of the rows' samples.
    is_mistake
        Classifies the outputs of one row. `None` unless that row alone decides the outcome.
    estimate_errors
        Replaces `compute_errors` on random samples, of which rows after the first may have fewer.
    can_be_exact
        Whether `compute_errors` is fast enough to be used at all.
    row_order
        The order in which the functions take the rows. Empty for the question's order.
    """

    compute_errors: ErrorReducer
    is_mistake: MistakePredicate | None = None
    estimate_errors: ErrorReducer | None = None
    can_be_exact: bool = True
    row_order: Sequence[int] = ()


@runtime_checkable
class _SupportsLossBound(Protocol):
    """A distribution that can bound the errors of all the supersets of a set."""

    def build_loss_bound(
        self, is_mistake: MistakePredicate, family_indices: IntArray, /
    ) -> SupersetBound: ...


class ExactEvaluator(ErrorFunction, Protocol):
    """An `ErrorFunction` over every case."""

    def compute_quick_lower_bound(self, features: int) -> float:
        """Return a lower bound on the error of `features`, or 0 if there is no cheap one."""


class ErrorEvaluator:
    """The `ErrorFunction` of a question, on fixed output distributions.

    It translates the elements of the universe, which are families or their copies for one row, to
    the model's features that the distributions take.

    Parameters
    ----------
    distributions
        One for each varying row, in the order of `loss.row_order`.
    loss
        Defines the mistakes.
    universe
        The elements of the sets. The given ones are fixed in addition to every evaluated set.
    check_deadline
        Called between batches.
    """

    def __init__(
        self,
        distributions: Sequence[OutputDistribution],
        loss: ZeroOneLoss,
        universe: FeatureUniverse,
        check_deadline: DeadlineCheck,
    ) -> None:
        self._distributions = distributions
        self._compute_errors = loss.compute_errors
        self._universe = universe
        families = universe.families
        self._mean_family_size = len(families.feature_names) / len(families.names)
        self._check_deadline = check_deadline
        self._error_cache: dict[int, float] = {}
        self._lower_bound_cache: dict[int, float] = {}  # of the sets that a race eliminated
        self._racing_inputs: tuple[SampledDistribution, MistakePredicate] | None = None
        self._bound_supersets: SupersetBound | None = None
        if loss.is_mistake:
            distribution = distributions[0]
            if isinstance(distribution, SampledDistribution):
                self._racing_inputs = distribution, loss.is_mistake
            elif isinstance(distribution, _SupportsLossBound):
                self._bound_supersets = distribution.build_loss_bound(
                    loss.is_mistake, families.family_indices
                )
        self.has_lower_bounds = self._bound_supersets is not None
        self.step_count = 0.0

    def evaluate_set(self, features: int) -> float:
        if features not in self._error_cache:
            self._error_cache[features] = self._evaluate_toggles(features, [None])[0]
        return self._error_cache[features]

    def evaluate_neighbors(
        self, features: int, toggled: Sequence[int], cutoff: float = 1.0
    ) -> list[float]:
        if len(toggled) > MAX_CACHED_TOGGLES:
            return self._evaluate_toggles(features, toggled)
        if len(self._error_cache) + len(self._lower_bound_cache) > MAX_CACHE_SIZE:
            self._error_cache = {0: self.evaluate_set(0)}
            self._lower_bound_cache = {}
        errors = self._error_cache
        neighbors = [features ^ (1 << feature) for feature in toggled]
        pending = {
            neighbor: feature
            for neighbor, feature in zip(neighbors, toggled, strict=True)
            if neighbor not in errors
        }
        if pending and self._racing_inputs:
            cached_errors = [errors[neighbor] for neighbor in neighbors if neighbor in errors]
            cutoff = min([cutoff, *cached_errors]) * (1 + ERROR_TOLERANCE)
            pending = self._race_candidates(features, pending, cutoff)
        if pending:
            # One more set in the batch costs almost nothing.
            batch = pending if features in errors else pending | {features: None}
            new_errors = self._evaluate_toggles(features, list(batch.values()))
            errors.update(zip(batch, new_errors, strict=True))
        return [
            errors[neighbor] if neighbor in errors else self._lower_bound_cache[neighbor]
            for neighbor in neighbors
        ]

    def compute_lower_bounds(self, features: int, candidates: int, max_added: int) -> list[float]:
        assert self._bound_supersets is not None
        self._check_deadline()
        self.step_count += self.estimate_steps(0, 4 * max_added)
        fixable = self._universe.get_row_features(candidates, 0)
        return self._bound_supersets(self._get_fixed_features(features), fixable, max_added)

    def estimate_steps(self, set_size: int, set_count: int) -> float:
        row_set_size = set_size // 2 if self._universe.has_row_copies else set_size
        fixed_count = round(row_set_size * self._mean_family_size)
        cost = self._distributions[0].estimate_cost(fixed_count, set_count, self._mean_family_size)
        return len(self._distributions) * cost

    def compute_quick_lower_bound(self, features: int) -> float:
        if features in self._error_cache or not self._racing_inputs or self._universe.given:
            return self._error_cache.get(features, 0.0)
        distribution, is_mistake = self._racing_inputs
        return compute_lower_bound(distribution, is_mistake, self._get_fixed_features(features))

    def _race_candidates(
        self, features: int, pending: dict[int, int], cutoff: float
    ) -> dict[int, int]:
        """Race the `pending` neighbors if that is cheaper, and return those that remain."""
        assert self._racing_inputs is not None
        distribution, is_mistake = self._racing_inputs
        pending = {
            neighbor: feature
            for neighbor, feature in pending.items()
            if self._lower_bound_cache.get(neighbor, 0) <= cutoff
        }
        # A race only adds features, and adding a feature increases the bitset as an integer.
        if not pending or min(pending) <= features:
            return pending
        current_error = self._error_cache.get(features, 1.0)
        toggles = self._list_toggles(list(pending.values()))
        if not is_racing_cheaper(distribution, toggles, current_error, cutoff):
            return pending
        self.step_count += self.estimate_steps(0, len(pending)) / 2
        errors, exact_flags = race_candidates(
            distribution, is_mistake, self._get_fixed_features(features), toggles, cutoff
        )
        for neighbor, error, is_exact in zip(pending, errors, exact_flags, strict=True):
            cache = self._error_cache if is_exact else self._lower_bound_cache
            cache[neighbor] = error
        return {}

    def _evaluate_toggles(self, features: int, toggled: Sequence[int | None]) -> list[float]:
        """Return the error of `features` with each feature toggled, bypassing the cache."""
        self.step_count += self.estimate_steps(features.bit_count() + 1, len(toggled))
        copy_count = 2 if self._universe.has_row_copies else 1
        masks = [
            (self._get_fixed_features(features, copy), self._list_toggles(toggled, copy))
            for copy in range(copy_count)
        ]
        row_batches = [
            distribution.iter_samples(*masks[row_index % copy_count])
            for row_index, distribution in enumerate(self._distributions)
        ]
        errors: list[float] = []
        while len(errors) < len(toggled):
            self._check_deadline()
            errors += self._compute_errors(map(next, row_batches)).tolist()
        return errors

    def _get_fixed_features(self, features: int, row_index: int = 0) -> int:
        """Return the model's features that `features` and the given elements fix in one row."""
        return self._universe.get_row_features(features | self._universe.given, row_index)

    def _list_toggles(self, elements: Sequence[int | None], row_index: int = 0) -> list[Toggle]:
        """Return the model's features that each element has in one row. `None` has none."""
        members, start = self._universe.families.members, row_index * self._universe.copy_offset
        row_elements = range(start, start + len(members))
        return [
            members[element - start]
            if element is not None and element in row_elements
            else NO_TOGGLE
            for element in elements
        ]
