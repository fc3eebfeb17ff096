"""Points: rows in an engine's own numeric codes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.bitsets import from_mask

type Point = NDArray[Any]
"""An array of an engine's codes: a point, or a matrix of points with a column per feature."""

MAX_BATCH_CODES = 2**21  # in one matrix of points


class PointVariants(NamedTuple):
    """Copies of base points, each with one code replaced. Each array has one entry per copy."""

    base_indices: NDArray[np.intp]
    features: NDArray[np.intp]
    codes: Point

    def apply_to(self, points: Point) -> Point:
        """Return the variants as a matrix, given the matrix of base `points`."""
        copies = points[self.base_indices]
        copies[np.arange(len(copies)), self.features] = self.codes
        return copies

    def select_slice(self, indices: slice) -> PointVariants:
        """Return the variants at `indices`."""
        return PointVariants(
            self.base_indices[indices], self.features[indices], self.codes[indices]
        )


def find_code_index(codes: Point, code: Any) -> int:
    """Return the first index of `code`, which may be NaN, in `codes`; 0 if it is absent."""
    is_match = codes == code if code == code else np.isnan(codes)
    return int(np.argmax(is_match))


def find_differing_features(old: Point, new: Point) -> int:
    """Return the bitset of features in which any points of `old` and `new` differ, as NaN does."""
    differs = old != new
    return from_mask(differs if differs.ndim == 1 else differs.reshape(-1, old.shape[-1]).any(0))
