"""Masked evaluation for engines that score whole points in the codes of a `GridEncoder`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import to_mask
from suffice.engines.grid import GridEncoder
from suffice.engines.masking import NO_CANDIDATE, DomainPartition, Toggle, index_toggles
from suffice.engines.points import MAX_BATCH_CODES, Point, PointVariants
from suffice.space.domains import Domain, Range, is_countable
from suffice.tabular.columns import Column


class GridMaskedEvaluator(ABC):
    """A `MaskedEvaluator` that builds each masked point. It treats every feature as used.

    A subclass sets the attributes below, and scores the points.
    """

    code_dtype: type = np.float64
    used_features: int
    output_count: int
    _grid: GridEncoder
    _dtypes: Sequence[Any]  # of each feature's column
    _cost_per_point: float  # in nanoseconds

    @property
    @abstractmethod
    def max_points_per_call(self) -> int:
        """The number of points that can be scored between two checks of a deadline."""

    def encode_column(self, feature: int, column: Column) -> Point:
        return self._grid.encode_column(feature, column)

    def sample_codes(
        self, feature: int, domain: Domain, rng: np.random.Generator, count: int
    ) -> Point:
        if is_countable(domain):
            axis = self._grid.build_axis(feature, domain)
            return axis.get_codes(rng.integers(axis.size, size=count))
        assert isinstance(domain, Range)
        fractions = rng.random(count)
        numbers = (1 - fractions) * domain.low + fractions * domain.high
        if domain.integer:
            numbers = numbers.round()
        return np.clip(self.round_numbers(feature, numbers), domain.low, domain.high)

    def round_numbers(self, feature: int, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        # Keep the precision of a narrow column, because the model may accept no other dtype.
        for dtype in (np.float32, np.float16):
            if str(self._dtypes[feature]).lower().startswith(dtype.__name__):
                numbers = numbers.astype(dtype).astype(float)
        return numbers

    def count_parts(self, feature: int, domain: Domain) -> float:
        return domain.size if is_countable(domain) else math.inf

    def partition_domain(self, feature: int, domain: Domain) -> DomainPartition:
        axis = self._grid.build_axis(feature, domain)
        return DomainPartition(axis.get_codes(np.arange(axis.size)), np.ones(axis.size))

    def evaluate_masked(
        self,
        instance: Point,
        samples: Point,
        fixed: int,
        toggled: Sequence[Toggle],
        check_deadline: Callable[[], None],
    ) -> NDArray[np.float64]:
        is_fixed, points = to_mask(fixed, len(instance)), samples.T.copy()
        points[:, is_fixed] = instance[is_fixed]
        outputs = np.empty((self.output_count, len(toggled), len(points)))
        for batch in self._iter_batches(len(points), check_deadline):
            outputs[..., batch] = self._compute_outputs(points[batch]).T[:, None]

        # A candidate rescores only the samples that differ from the instance in its features.
        togglers = index_toggles(toggled, len(instance))
        all_candidates, all_indices = _find_changed_samples(instance, samples, togglers)
        only_features = np.array([toggle[0] if len(toggle) == 1 else -1 for toggle in toggled])
        for batch in self._iter_batches(len(all_candidates), check_deadline):
            candidates, indices = all_candidates[batch], all_indices[batch]
            features = only_features[candidates]
            if features.min() >= 0:
                codes = np.where(is_fixed[features], samples[features, indices], instance[features])
                changed = self._evaluate_variants(points, PointVariants(indices, features, codes))
            else:
                masks = is_fixed != (togglers == candidates[:, None])
                changed = self._compute_outputs(np.where(masks, instance, samples.T[indices]))
            outputs[:, candidates, indices] = changed.T
        return outputs

    def estimate_cost(
        self, candidate_count: int, sample_count: int, toggle_size: float = 1
    ) -> float:
        return self._cost_per_point * candidate_count * sample_count

    def get_batch_size(self, candidate_count: int) -> int:
        return max(1, MAX_BATCH_CODES // len(self._dtypes))

    def build_leaf_distribution(self, domains: tuple[Domain, ...], *, as_fractions: bool) -> None:
        return None

    @abstractmethod
    def _compute_outputs(self, points: Point) -> NDArray[np.float64]:
        """Return the raw outputs at `points`, of shape (points, outputs)."""

    def _evaluate_variants(self, points: Point, variants: PointVariants) -> NDArray[np.float64]:
        """Return the raw outputs at `variants` of `points`. A subclass may be incremental."""
        return self._compute_outputs(variants.apply_to(points))

    def _iter_batches(self, count: int, check_deadline: Callable[[], None]) -> Iterator[slice]:
        """Yield slices that cover `range(count)`, each of the current `max_points_per_call`."""
        stop = 0
        while stop < count:
            check_deadline()
            start, stop = stop, stop + self.max_points_per_call
            yield slice(start, stop)


def _find_changed_samples(
    instance: Point, samples: Point, togglers: NDArray[np.int64]
) -> tuple[NDArray[np.intp], ...]:
    """Return each candidate and sample index at which a toggled feature has two distinct codes."""
    features = np.flatnonzero(togglers != NO_CANDIDATE)
    features = features[togglers[features].argsort()]
    candidates, starts = np.unique(togglers[features], return_index=True)
    sampled, original = samples[features], instance[features, None]
    is_changed = (sampled != original) & ~(np.isnan(sampled) & np.isnan(original))
    if len(candidates) < len(features):
        is_changed = np.logical_or.reduceat(is_changed, starts)
    rows, indices = np.nonzero(is_changed)
    return candidates[rows], indices
