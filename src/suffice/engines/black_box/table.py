"""Tables that give the maximum of any box of a small space in one lookup, and when to build them.

No answer depends on whether a table exists, since a search for a witness does not use it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.engines.black_box.cache import CALL_OVERHEAD_POINTS, PredictionCache
from suffice.engines.grid import GridAxis
from suffice.models.outputs.objectives import Objective

MAX_CELL_COUNT = 2**24  # floats: 128 MB
MAX_TABLE_COUNT = 2  # for the maximum and the minimum of one score
MIN_BOXES_PER_FEATURE = 4  # about two proofs, for which a table never pays
TABULATION_BUDGET_SECONDS = 5.0


class TableView(NamedTuple):
    """The boxes around one instance, within a `MaxTable`."""

    cells: NDArray[np.float64]  # the last has every feature free
    offsets: list[int]  # for each feature, from its free slot to that of the instance's value

    def get_maximum(self, fixed: int) -> float:
        """Return the maximum of the box in which the bitset `fixed` keeps the instance's values."""
        index = -1
        for offset in self.offsets:
            if fixed & 1:
                index += offset
            fixed >>= 1
        return self.cells.item(index)

    def compute_increases(self, features: list[int]) -> NDArray[np.float64]:
        """Return how far each of `features` alone can raise the value, and 0 for the others."""
        index, increases = sum(self.offsets) - 1, np.zeros(len(self.offsets))
        instance_value = self.cells.item(index)
        for feature in features:
            increases[feature] = self.cells.item(index - self.offsets[feature]) - instance_value
        return increases


class MaxTable:
    """An objective on the whole space, with one more slot on each axis for the maximum along it.

    Parameters
    ----------
    axes
        The axis of each feature.
    values
        The objective at every point, by flat index.
    """

    def __init__(self, axes: list[GridAxis], values: NDArray[np.float64]) -> None:
        self._axes = axes
        self._strides = [0] * len(axes)
        stride = 1
        for feature, axis in reversed(list(enumerate(axes))):
            if axis.size > 1:
                previous = values.reshape(-1, axis.size, stride)
                values = np.empty((len(previous), axis.size + 1, stride))
                values[:, :-1] = previous
                np.max(previous, axis=1, out=values[:, -1])
            self._strides[feature] = stride
            stride *= _count_slots(axis)
        self._cells = values.ravel()

    def create_view(self, codes: list[float]) -> TableView:
        """Return the view from the instance with these `codes`, which must lie in the space."""
        offsets = [
            (axis.get_index(code) + 1 - _count_slots(axis)) * stride
            for code, axis, stride in zip(codes, self._axes, self._strides, strict=True)
        ]
        return TableView(self._cells, offsets)


class Tabulator:
    """Scores the rest of the space once searches have made that worthwhile, and keeps the tables.

    Parameters
    ----------
    cache
        The cache to fill.

    Attributes
    ----------
    box_count
        The number of boxes that have been searched. Searches increment it.
    tables
        The tables that have been built, by objective.
    """

    def __init__(self, cache: PredictionCache) -> None:
        cell_count = math.prod(map(_count_slots, cache.grid.axes))
        self._cache = cache
        self._can_tabulate = cache.dense is not None and cell_count <= MAX_CELL_COUNT
        self._min_box_count = MIN_BOXES_PER_FEATURE * (len(cache.grid.domains) + 1)
        self._next_index = 0  # all points before it are scored
        self.box_count = 0
        self.tables: dict[Objective, MaxTable] = {}

    def get_table(self, objective: Objective) -> MaxTable | None:
        """Return the table of `objective`, building it if every point is scored; or None."""
        table, cache = self.tables.get(objective), self._cache
        is_complete = self._can_tabulate and not cache.unscored_count
        if table is None and is_complete and len(self.tables) < MAX_TABLE_COUNT:
            assert cache.dense is not None
            table = MaxTable(cache.grid.axes, objective.evaluate(cache.dense.T))
            self.tables[objective] = table
        return table

    def tabulate_batch(self) -> bool:
        """Score one more batch of the whole space if that pays, and return whether it did.

        It pays once the calls so far have cost an eighth of what the unscored points would.
        """
        cache, start = self._cache, self._next_index
        is_in_demand = self._can_tabulate and self.box_count > self._min_box_count
        if is_in_demand and 0 < cache.unscored_count <= 8 * cache.total_cost:
            batch_size = min(self._choose_batch_size(), cache.responsive_batch_size)
            stop = min(start + batch_size, int(cache.grid.size))
            cache.compute_indexed_outputs(np.arange(start, stop))
            self._next_index = stop
        return self._next_index > start

    def _choose_batch_size(self) -> int:
        """Return 0 if finishing would take longer than both the budget and the calls so far."""
        cache = self._cache
        remaining_seconds = cache.unscored_count * cache.seconds_per_point
        if remaining_seconds <= max(TABULATION_BUDGET_SECONDS, cache.total_seconds):
            return cache.max_batch_size
        # Small batches overstate the time for each point, so try larger ones while they are quick.
        size = min(max(CALL_OVERHEAD_POINTS, 4 * self._next_index), cache.max_batch_size)
        return size if size * cache.seconds_per_point <= TABULATION_BUDGET_SECONDS / 10 else 0


def _count_slots(axis: GridAxis) -> int:
    """Return the length of `axis` in a table. A single value is its own maximum."""
    return axis.size + 1 if axis.size > 1 else axis.size
