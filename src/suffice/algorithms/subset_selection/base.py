"""The error function that the searches minimize, and the incumbent that they improve."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

RELATIVE_TOLERANCE = 1e-12  # errors are sums of products of probabilities, so equal ones can differ


class ErrorFunction(Protocol):
    """The probability of another outcome when a set of features is fixed.

    This is ε in equation (1) of Bounia and Koriche's poster. Any method may raise `Timeout`.

    Attributes
    ----------
    step_count
        The work so far, in steps of about a nanosecond each.
    has_lower_bounds
        Whether `compute_lower_bounds` is available.
    """

    @property
    def step_count(self) -> float: ...

    @property
    def has_lower_bounds(self) -> bool: ...

    def evaluate_set(self, features: int) -> float:
        """Return the error of the bitset `features`."""

    def evaluate_neighbors(
        self, features: int, toggled: Sequence[int], cutoff: float = 1.0
    ) -> list[float]:
        """Evaluate the sets that differ from `features` in one feature.

        Parameters
        ----------
        features
            A bitset.
        toggled
            The features to add, or to remove if they are members, one at a time.
        cutoff
            Greater errors need not be exact.

        Returns
        -------
        list[float]
            An error for each of `toggled`. An entry that exceeds `cutoff` or another entry may be
            inexact, such as a lower bound.
        """

    def compute_lower_bounds(self, features: int, candidates: int, max_added: int) -> list[float]:
        """Bound the errors of supersets from below.

        Parameters
        ----------
        features, candidates
            The bitset to add to, and that of the features that may be added.
        max_added
            The greatest number to add.

        Returns
        -------
        list[float]
            A lower bound on the error with up to 0, 1, ..., `max_added` features added.
        """

    def estimate_steps(self, size: int, count: int) -> float:
        """Return about the steps that `evaluate_neighbors` takes for `count` sets of `size`."""


class EvaluatedSet(NamedTuple):
    """A set that a search has visited, with its error."""

    features: int
    error: float
    toggled_feature: int = -1  # whose addition or removal led to this set, if any


def is_less(error: float, other: float) -> bool:
    """Return whether `error` is less than `other` by more than rounding."""
    return error < other * (1 - RELATIVE_TOLERANCE)


class Incumbent:
    """The best set so far: of least error, and then of fewest features. It starts empty.

    Parameters
    ----------
    errors
        The error function.
    max_size
        The size limit.
    target_error
        Among sets whose error is at most this, a smaller set is always better.

    Attributes
    ----------
    features, error
        The bitset and its error.
    """

    def __init__(self, errors: ErrorFunction, max_size: int, target_error: float = 0.0) -> None:
        self.features = 0
        self.error = errors.evaluate_set(0)
        self.target_error = target_error
        self._max_size = max_size

    @property
    def error_cutoff(self) -> float:
        """The error above which no set can be better."""
        return max(self.error, self.target_error)

    @property
    def meets_target(self) -> bool:
        """Whether the error is at most `target_error`."""
        return not is_less(self.target_error, self.error)

    @property
    def size_limit(self) -> int:
        """The size of the largest set that is still worth searching for."""
        return self.features.bit_count() - 1 if self.meets_target else self._max_size

    def is_improved_by(self, size: int, error: float) -> bool:
        """Return whether a set of this `size` and `error` is better, and within `size_limit`."""
        if size < self.features.bit_count():
            return not is_less(self.error_cutoff, error)
        return size <= self.size_limit and is_less(error, self.error)

    def consider_set(self, features: int, error: float) -> None:
        """Replace the incumbent with `features`, if that is better."""
        size = features.bit_count()
        is_better_at_same_size = size == self.features.bit_count() and is_less(error, self.error)
        if is_better_at_same_size or self.is_improved_by(size, error):
            self.features, self.error = features, error
