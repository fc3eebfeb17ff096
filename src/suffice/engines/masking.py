"""The interface through which error estimation evaluates a model.

*Masked evaluation* scores an instance whose fixed features keep their values, and whose free
features take sampled values. One call serves several *candidates*: sets of fixed features that each
differ from a common set by one *toggle*, a family of features that switch between fixed and free.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from suffice.engines.points import Point
from suffice.space.domains import Domain
from suffice.tabular.columns import Column

type Toggle = tuple[int, ...]
"""The features that a candidate toggles. No two candidates of one call share a feature."""

NO_TOGGLE: Toggle = ()  # the candidate is the common set itself
NO_CANDIDATE = -1


def index_toggles(toggled: Sequence[Toggle], feature_count: int) -> NDArray[np.int64]:
    """Return the index of the candidate that toggles each feature, or `NO_CANDIDATE`."""
    candidates = np.full(feature_count, NO_CANDIDATE)
    sizes = list(map(len, toggled))
    candidates[list(chain.from_iterable(toggled))] = np.arange(len(toggled)).repeat(sizes)
    return candidates


class OutputSamples(NamedTuple):
    """An instance's raw outputs when its free features are resampled, for several candidates.

    Attributes
    ----------
    outputs
        Of shape (outputs, candidates, samples). The second axis may be 1, to broadcast.
    weights
        The probability of each sample, of shape (candidates, samples); `None` if all are equal.
    """

    outputs: NDArray[np.float64]
    weights: NDArray[Any] | None

    @property
    def probabilities(self) -> NDArray[Any]:
        """`weights`, or one row of equal probabilities."""
        count = self.outputs.shape[-1]
        return np.full((1, count), 1 / count) if self.weights is None else self.weights


class OutputDistribution(Protocol):
    """The distribution of an instance's outputs when its free features are resampled."""

    def iter_samples(self, fixed: int, toggled: Sequence[Toggle]) -> Iterator[OutputSamples]:
        """Compute the outputs for each candidate.

        Parameters
        ----------
        fixed
            The bitset of the common fixed features.
        toggled
            For each candidate, the features that it toggles.

        Yields
        ------
        OutputSamples
            The next batch of candidates, in order.
        """

    def estimate_cost(self, set_size: int, candidate_count: int, toggle_size: float = 1) -> float:
        """Estimate the duration of `iter_samples`, without reading a clock.

        Parameters
        ----------
        set_size, candidate_count
            The number of fixed features, and of candidates.
        toggle_size
            The mean number of features that a candidate toggles.

        Returns
        -------
        float
            Approximate nanoseconds.
        """


class DomainPartition(NamedTuple):
    """The parts of a domain that a model distinguishes: a code, and a count or length, of each."""

    codes: Point
    masses: NDArray[np.float64]


class MaskedEvaluator(Protocol):
    """An engine's masked evaluation, and the sampling of codes for it.

    Attributes
    ----------
    used_features
        The bitset of the features that can change an output.
    output_count
        The number of raw outputs.
    code_dtype
        The dtype of the engine's points.
    """

    used_features: int
    output_count: int
    code_dtype: type

    @property
    def max_points_per_call(self) -> int:
        """The number of points that can be scored between two checks of a deadline."""

    def encode_column(self, feature: int, column: Column) -> Point:
        """Convert one feature's values to the engine's codes.

        Parameters
        ----------
        feature, column
            The feature's index, and some of its values.

        Returns
        -------
        Point
            A code for each value.

        Raises
        ------
        SufficeError
            If the model does not accept one of the values.
        """

    def sample_codes(
        self, feature: int, domain: Domain, rng: np.random.Generator, count: int
    ) -> Point:
        """Sample uniformly from a domain.

        Parameters
        ----------
        feature, domain
            The feature's index, and a domain of it.
        rng
            The source of randomness.
        count
            The number of samples.

        Returns
        -------
        Point
            The code of each sample.
        """

    def round_numbers(self, feature: int, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """Round sampled values of a continuous feature to the precision that the model accepts."""

    def count_parts(self, feature: int, domain: Domain) -> float:
        """Return the number of parts of `domain` that the model distinguishes; possibly inf."""

    def partition_domain(self, feature: int, domain: Domain) -> DomainPartition:
        """List the parts of a domain that the model distinguishes.

        Parameters
        ----------
        feature, domain
            The feature's index, and a domain for which `count_parts` is small.

        Returns
        -------
        DomainPartition
            The parts of nonzero mass.
        """

    def evaluate_masked(
        self,
        instance: Point,
        samples: Point,
        fixed: int,
        toggled: Sequence[Toggle],
        check_deadline: Callable[[], None],
    ) -> NDArray[np.float64]:
        """Score each sample with the instance's codes in each candidate's fixed features.

        Parameters
        ----------
        instance
            A point.
        samples
            Codes, of shape (used features, samples).
        fixed
            The bitset of the common fixed features.
        toggled
            For each candidate, the features that it toggles.
        check_deadline
            Called before each batch of work. It raises to cancel the evaluation.

        Returns
        -------
        ndarray
            Raw outputs, of shape (outputs, candidates, samples).
        """

    def estimate_cost(
        self, candidate_count: int, sample_count: int, toggle_size: float = 1
    ) -> float:
        """Estimate the duration of `evaluate_masked`, without reading a clock.

        Parameters
        ----------
        candidate_count, sample_count
            The size of the call.
        toggle_size
            The mean number of features that a candidate toggles.

        Returns
        -------
        float
            Approximate nanoseconds.
        """

    def get_batch_size(self, candidate_count: int) -> int:
        """Return the number of samples to pass to one call of `evaluate_masked`."""

    def build_leaf_distribution(
        self, domains: tuple[Domain, ...], *, as_fractions: bool
    ) -> Callable[[Point], OutputDistribution] | None:
        """Prepare exact distributions under uniform resampling, without enumerating the space.

        Parameters
        ----------
        domains
            The domain of each feature.
        as_fractions
            Compute probabilities as `Fraction`s instead of floats.

        Returns
        -------
        callable or None
            A function from an instance to its distribution; `None` unless the model is one tree.
        """
