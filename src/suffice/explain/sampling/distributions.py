"""Engine-independent implementations of `OutputDistribution`.

Each gives the model outputs of one instance when its free features are resampled.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_indices, list_members
from suffice.engines.masking import (
    NO_TOGGLE,
    DomainPartition,
    MaskedEvaluator,
    OutputDistribution,
    OutputSamples,
    Toggle,
)
from suffice.engines.points import MAX_BATCH_CODES, Point, find_code_index

CALL_OVERHEAD = 30_000  # steps that Python spends on one `OutputSamples`
MAX_BATCH_OUTPUTS = 2**23
MIXTURE_BATCH_SIZE = 32  # candidates

type DeadlineCheck = Callable[[], None]
"""Raises `Timeout` once the deadline has expired."""

type SampleReader = Callable[[slice], Point]
"""Returns the codes of a slice of the samples, with shape (used features, samples)."""


def ignore_deadline() -> None:
    """Do nothing. It is the `DeadlineCheck` of work that has no time limit."""


class JointCases(NamedTuple):
    """The joint distribution of some features that are never fixed.

    Attributes
    ----------
    features
        Their indices.
    codes
        With shape (features, cases).
    probabilities
        Of each case.
    """

    features: list[int]
    codes: Point
    probabilities: NDArray[Any]

    def join_independent(self, other: JointCases) -> JointCases:
        """Return the product of this distribution and one on other features."""
        codes = [
            self.codes.repeat(len(other.probabilities), axis=1),
            np.tile(other.codes, len(self.probabilities)),
        ]
        probabilities = np.multiply.outer(self.probabilities, other.probabilities).ravel()
        return JointCases(self.features + other.features, np.concatenate(codes), probabilities)


NO_JOINT_CASES = JointCases([], np.empty((0, 1), np.int32), np.ones(1, int))


class SampledDistribution:
    """The outputs of an instance whose free features take the values of each sample in turn.

    Parameters
    ----------
    evaluator
        Evaluates the model.
    instance
        The codes of the instance.
    read_samples
        Returns slices of the samples, so that they need not all be in memory.
    sample_count
        The number of samples.
    check_deadline
        Called between batches.
    get_background_outputs
        Returns the outputs of the unmodified samples, if other questions share them.

    Attributes
    ----------
    candidate_batch_size
        The number of candidate sets in each `OutputSamples`.
    """

    def __init__(
        self,
        evaluator: MaskedEvaluator,
        instance: Point,
        read_samples: SampleReader,
        sample_count: int,
        check_deadline: DeadlineCheck,
        get_background_outputs: Callable[[], NDArray[np.float64]] | None = None,
    ) -> None:
        self._evaluator = evaluator
        self._instance = instance
        self._read_samples = read_samples
        self.sample_count = sample_count
        self._check_deadline = check_deadline
        self._get_background_outputs = get_background_outputs
        # Every batch reads all the samples, so a wide model gets larger batches, and fewer of them.
        wide_size = min(evaluator.used_features.bit_count(), MAX_BATCH_OUTPUTS // sample_count)
        batch_size = max(MAX_BATCH_CODES // sample_count, wide_size)
        self.candidate_batch_size = max(1, batch_size // evaluator.output_count)

    @classmethod
    def from_samples(
        cls,
        evaluator: MaskedEvaluator,
        instance: Point,
        samples: Point,
        check_deadline: DeadlineCheck,
    ) -> SampledDistribution:
        """Build a distribution over samples that are in memory.

        Parameters
        ----------
        evaluator, instance, check_deadline
            As for the class.
        samples
            Codes, with shape (used features, samples).

        Returns
        -------
        SampledDistribution
        """
        sample_count = samples.shape[1]
        return cls(
            evaluator, instance, lambda batch: samples[:, batch], sample_count, check_deadline
        )

    def iter_samples(self, fixed: int, toggled: Sequence[Toggle]) -> Iterator[OutputSamples]:
        is_unmasked = not fixed & self._evaluator.used_features and list(toggled) == [NO_TOGGLE]
        if is_unmasked and self._get_background_outputs:
            yield OutputSamples(self._get_background_outputs(), None)
            return
        for start in range(0, len(toggled), self.candidate_batch_size):
            # A ranked list suspends one such generator for each item: keep no array in a local.
            yield self._evaluate_batch(fixed, toggled[start : start + self.candidate_batch_size])

    def select_samples(self, mask: NDArray[np.bool]) -> SampledDistribution:
        """Return the distribution over the samples at which `mask` is true."""
        samples = self._read_samples(slice(None)).compress(mask, axis=1)
        return self.from_samples(self._evaluator, self._instance, samples, self._check_deadline)

    def estimate_cost(
        self,
        set_size: int,
        candidate_count: int,
        toggle_size: float = 1,
        sample_count: int | None = None,
    ) -> float:
        """Estimate the steps for `candidate_count` sets on `sample_count` samples, or on all."""
        if sample_count is None:
            sample_count = self.sample_count
        cost = self._evaluator.estimate_cost(candidate_count, sample_count, toggle_size)
        return 2 * CALL_OVERHEAD + cost

    def _evaluate_batch(self, fixed: int, toggled: Sequence[Toggle]) -> OutputSamples:
        """Evaluate one batch of candidate sets on all the samples."""
        batch_size = self._evaluator.get_batch_size(len(toggled))
        outputs = []
        for start in range(0, self.sample_count, batch_size):
            samples = self._read_samples(slice(start, start + batch_size))
            outputs.append(
                self._evaluator.evaluate_masked(
                    self._instance, samples, fixed, toggled, self._check_deadline
                )
            )
        return OutputSamples(np.concatenate(outputs, axis=2), None)


class GridDistribution:
    """The outputs at every point of a box, as an array with an axis for each free feature.

    Fixing more features selects a slice of the array, and needs no call of the model.

    Parameters
    ----------
    evaluator
        Evaluates the model.
    instance
        The codes of the instance.
    axes
        The partition of each free feature's domain. Each must contain the instance's code.
    cases
        The distribution of the free features that have no axis. It is one more axis, the first.
    check_deadline
        Called between batches.
    previous_grid
        A grid whose outputs are reused if it has the same points.
    as_fractions
        Whether the probabilities are `Fraction` objects instead of floats.
    """

    def __init__(
        self,
        evaluator: MaskedEvaluator,
        instance: Point,
        axes: dict[int, DomainPartition],
        cases: JointCases,
        check_deadline: DeadlineCheck,
        previous_grid: GridDistribution | None,
        *,
        as_fractions: bool,
    ) -> None:
        axes = {feature: axis for feature, axis in axes.items() if len(axis.codes) > 1}
        self._axes = axes
        self._cases = cases
        self._as_fractions = as_fractions
        self._instance_indices = {
            feature: find_code_index(axis.codes, instance[feature])
            for feature, axis in axes.items()
        }
        self._probabilities = {
            feature: normalize_masses(axis.masses, as_fractions) for feature, axis in axes.items()
        }
        all_masses = cases.probabilities, *(axis.masses for axis in axes.values())
        self._is_equiprobable = all(np.ptp(masses) == 0 for masses in all_masses)
        used_features = list_members(evaluator.used_features)
        self._instance_codes = instance[used_features]
        self._row_indices = {feature: index for index, feature in enumerate(used_features)}
        shape = [len(cases.probabilities), *(len(axis.codes) for axis in axes.values())]
        self._point_count = math.prod(shape)

        first_point = self._build_points(slice(1)).tobytes()
        axis_codes = [(feature, axis.codes.tobytes()) for feature, axis in axes.items()]
        case_codes = cases.features, cases.codes.tobytes()
        self._cache_key = weakref.ref(evaluator), first_point, axis_codes, case_codes
        if previous_grid and previous_grid._cache_key == self._cache_key:
            self._outputs: NDArray[np.float64] = previous_grid._outputs
        else:
            all_points = SampledDistribution(
                evaluator, instance, self._build_points, self._point_count, check_deadline
            )
            outputs = next(all_points.iter_samples(0, [NO_TOGGLE])).outputs
            self._outputs = outputs.reshape(evaluator.output_count, *shape)

    def iter_samples(self, fixed: int, toggled: Sequence[Toggle]) -> Iterator[OutputSamples]:
        for toggle in toggled:
            yield self._slice_outputs(fixed ^ from_indices(toggle))

    def estimate_cost(self, set_size: int, candidate_count: int, toggle_size: float = 1) -> float:
        free_fraction = max(0, 1 - set_size / max(1, len(self._axes)))
        slice_size: float = self._point_count**free_fraction
        return candidate_count * (CALL_OVERHEAD / 2 + 10 * slice_size)

    def _build_points(self, batch: slice) -> Point:
        """Return the codes of a slice of the grid's points, in row-major order."""
        flat_indices = np.arange(*batch.indices(self._point_count))
        points = np.repeat(self._instance_codes[:, None], len(flat_indices), axis=1)
        for feature, axis in reversed(self._axes.items()):
            flat_indices, axis_indices = np.divmod(flat_indices, len(axis.codes))
            points[self._row_indices[feature]] = axis.codes[axis_indices]
        for feature, codes in zip(self._cases.features, self._cases.codes, strict=True):
            points[self._row_indices[feature]] = codes[flat_indices]
        return points

    def _slice_outputs(self, fixed: int) -> OutputSamples:
        """Return the outputs of the points that agree with the instance on `fixed`."""
        indices = [
            index if fixed >> feature & 1 else slice(None)
            for feature, index in self._instance_indices.items()
        ]
        outputs = self._outputs[:, :, *indices].reshape(len(self._outputs), 1, -1)
        if self._is_equiprobable and not self._as_fractions:
            return OutputSamples(outputs, None)
        marginals = [
            probabilities
            for feature, probabilities in self._probabilities.items()
            if not fixed >> feature & 1
        ]
        weights = reduce(np.multiply.outer, marginals, self._cases.probabilities)
        return OutputSamples(outputs, weights.reshape(1, -1))


class MixtureDistribution:
    """A mixture over joint cases, of distributions whose samples differ only in their weights.

    Parameters
    ----------
    build_distribution
        Returns the distribution of an instance.
    instance
        The codes of the instance.
    cases
        The codes that replace some of those, in each part of the mixture.
    """

    def __init__(
        self,
        build_distribution: Callable[[Point], OutputDistribution],
        instance: Point,
        cases: JointCases,
    ) -> None:
        instances = np.tile(instance, (len(cases.probabilities), 1))
        instances[:, cases.features] = cases.codes.T
        self._parts = list(map(build_distribution, instances))
        self._cases = cases

    def iter_samples(self, fixed: int, toggled: Sequence[Toggle]) -> Iterator[OutputSamples]:
        fixed |= from_indices(self._cases.features)
        for toggles in batched(toggled, MIXTURE_BATCH_SIZE, strict=False):
            weights: Any = 0
            for part, probability in zip(self._parts, self._cases.probabilities, strict=True):
                batches = list(part.iter_samples(fixed, toggles))
                weights += probability * np.concatenate([batch.probabilities for batch in batches])
            yield OutputSamples(batches[0].outputs, weights)

    def estimate_cost(self, set_size: int, candidate_count: int, toggle_size: float = 1) -> float:
        return len(self._parts) * self._parts[0].estimate_cost(set_size, candidate_count)


def normalize_masses(masses: NDArray[Any], as_fractions: bool) -> NDArray[Any]:
    """Scale `masses` to sum to 1."""
    if as_fractions:
        masses = np.array(list(map(Fraction, masses)))
    return np.asarray(masses / masses.sum())
