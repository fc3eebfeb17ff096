"""A search whose bounds are scores instead of raw outputs, for rows with different links."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice.engines.base import Search, SearchState
from suffice.models.outputs.links import Link, invert_link
from suffice.space.space import Box, Row


class ScaledSearch(Search):
    """The search for the maximum of a monotone function of another search's objective.

    Parameters
    ----------
    inner
        The search to delegate to.
    scale
        A non-decreasing function of its objective.
    """

    def __init__(self, inner: Search, scale: Link) -> None:
        super().__init__()
        self._inner, self._scale = inner, scale
        self.is_additive = inner.is_additive
        self._to_raw_target = lru_cache(1)(partial(_invert_scale, scale))

    @property
    def progress(self) -> float | None:
        return self._inner.progress

    def set_box(self, box: Box) -> None:
        self._initialize_bounds(box, None)  # the inner search keeps the earlier states

    def tighten_bounds(self, target: float) -> None:
        self._inner.tighten_bounds(self._to_raw_target(target))
        self._sync_bounds()

    def get_witness(self) -> Row:
        return self._inner.get_witness()

    def get_changed_features(self) -> int:
        return self._inner.get_changed_features()

    def evaluate_restored(self, features: int) -> float | None:
        value = self._inner.evaluate_restored(features)
        return None if value is None else self._scale(value)

    def estimate_increases(self, box: Box) -> Iterator[NDArray[Any]]:
        return self._inner.estimate_increases(box)

    def compute_bounds_if_freed(self) -> NDArray[Any]:
        bounds = self._inner.compute_bounds_if_freed()
        self._sync_bounds()
        return np.asarray(self._scale(bounds))

    def release_buffers(self) -> None:
        self._inner.release_buffers()

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        self._inner.set_box(box)
        self._sync_bounds()

    def _sync_bounds(self) -> None:
        """Copy the state of the inner search, with its bounds scaled."""
        inner = self._inner
        self.lower_bound = self._scale(inner.lower_bound)
        self.upper_bound = self._scale(inner.upper_bound)
        self.is_converged, self.step_count = inner.is_converged, inner.step_count
        self.witness_point = inner.witness_point


def _invert_scale(scale: Link, target: float) -> float:
    """Return the greatest float that `scale` maps to at most `target`."""
    first_above = invert_link(scale, math.nextafter(target, math.inf))
    return math.nextafter(first_above, -math.inf)
