"""Exhaustive search of a finite box, in growing batches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.engines.base import Search, SearchState
from suffice.engines.black_box.cache import PredictionCache
from suffice.engines.black_box.table import TableView, Tabulator
from suffice.engines.grid import MAX_SPACED_CODES, GridAxis
from suffice.engines.points import Point
from suffice.models.outputs.objectives import Objective
from suffice.space.space import Box, Row

INITIAL_BATCH_SIZE = 256


class _PendingBatch(NamedTuple):
    """A batch that is scored in one or more chunks."""

    points: Point
    enumerated_count: int  # by which it advances the enumeration; 0 in the local search
    values: list[NDArray[np.float64]]  # of the chunks so far


class ExhaustiveSearch(Search):
    """Runs a local search, which finds most counterexamples, and then scores every point.

    This is the exhaustive check of a weak abductive explanation in Chiariello and Marques-Silva,
    "Formal Explanations of Black-Box Ranking Functions", on one row's box at a time.

    Points are enumerated as mixed-radix numbers. The newly freed features are the leading digits,
    and the instance's values are digit 0. A finished inner box is then a prefix of the enumeration,
    and is skipped.

    Parameters
    ----------
    cache
        The model's outputs.
    tabulator
        The tables of the same cache.
    objective
        The function to maximize.
    needs_witness
        If False, a table may give the maximum without a point that reaches it.
    """

    def __init__(
        self,
        cache: PredictionCache,
        tabulator: Tabulator,
        objective: Objective,
        *,
        needs_witness: bool,
    ) -> None:
        super().__init__()
        self._cache = cache
        self._grid = cache.grid
        self._tabulator = tabulator
        self._objective = objective
        self._can_use_table = not needs_witness
        self._cached_view: tuple[Box, TableView] | None = None
        self._enumerated_count, self._point_count = 0, 1
        self._pending_batch: _PendingBatch | None = None

    def set_box(self, box: Box) -> None:
        if not self._solve_by_lookup(box):
            super().set_box(box)

    def tighten_bounds(self, target: float) -> None:
        self.step_count += 1
        if self._box is None or self._solve_by_lookup(self._box):
            return
        if self._can_use_table and self._tabulator.tabulate_batch():
            return
        if self._pending_batch is None:
            self._pending_batch = self._create_batch()
        self._score_chunk(self._pending_batch)

    def get_witness(self) -> Row:
        assert self.witness_point is not None
        return self._grid.decode_point(self.witness_point)

    def estimate_increases(self, box: Box) -> Iterator[NDArray[np.float64]]:
        # The table gives the same numbers, unless a domain is too large to be tried in full.
        if self._grid.has_small_domains and (view := self._get_table_view(box)):
            yield view.compute_increases(box.free_features)
            return
        instance = self._grid.encode_row(box.row)
        for neighbors, changed_features in self._iterate_neighbors(instance, box):
            points, values = np.concatenate([neighbors, instance[None]]), np.empty(0)
            while len(values) < len(points):
                chunk = points[len(values) :][: self._cache.responsive_batch_size]
                values = np.append(values, self._evaluate_points(chunk))
                increases = np.zeros(len(instance))
                if len(values) == len(points):
                    np.maximum.at(increases, changed_features, values[:-1] - values[-1])
                yield increases

    @property
    def progress(self) -> float:
        if self.lower_bound == self.upper_bound:
            return 1.0
        return self._enumerated_count / self._point_count

    def _initialize_bounds(self, box: Box, inner: SearchState | None) -> None:
        self._tabulator.box_count += 1
        self._row_point = self._grid.encode_row(box.row)
        self.lower_bound, self.upper_bound, self.witness_point = -math.inf, math.inf, None
        inner_free = 0
        if inner:
            self.lower_bound, self.witness_point = inner.lower_bound, inner.point
            inner_free = ~inner.box.fixed

        # Each digit has a feature, its axis and the instance's index on it; the lowest comes first.
        self._digits: list[tuple[int, GridAxis, int]] = []
        self._point_count = inner_point_count = 1
        for feature in sorted(box.free_features, key=lambda i: not inner_free >> i & 1):
            axis = self._grid.build_axis(feature, box.domains[feature])
            self._digits.append((feature, axis, axis.get_index(self._row_point[feature])))
            self._point_count *= axis.size
            if inner_free >> feature & 1:
                inner_point_count *= axis.size
        is_inner_finished = inner and inner.lower_bound == inner.upper_bound
        self._enumerated_count = inner_point_count if is_inner_finished else 0

        self._pending_batch = None
        self._batch_size = min(INITIAL_BATCH_SIZE, self._cache.max_batch_size)
        is_large = self._point_count - self._enumerated_count > 4 * INITIAL_BATCH_SIZE
        self._local_search = self._iterate_local_search(box) if is_large else iter(())
        if box.is_point:
            points = self._row_point[None]
            self._update_incumbent(points, self._evaluate_points(points))
            self._enumerated_count = 1
        self._finish_if_done()

    def _evaluate_points(self, points: Point) -> NDArray[np.float64]:
        """Return the objective at each of `points`."""
        return self._objective.evaluate(self._cache.compute_outputs(points).T)

    def _create_batch(self) -> _PendingBatch:
        """Return the next batch of the local search or, after that, of the enumeration."""
        neighbors = next(self._local_search, None)
        if neighbors is not None:
            return _PendingBatch(neighbors, 0, [])
        start = self._enumerated_count
        count = min(self._batch_size, self._point_count - start)
        self._batch_size = min(4 * self._batch_size, self._cache.max_batch_size)
        return _PendingBatch(self._decode_indices(np.arange(start, start + count)), count, [])

    def _score_chunk(self, batch: _PendingBatch) -> None:
        """Score one chunk. Only a complete batch counts, so timing cannot change the witness."""
        start = sum(map(len, batch.values))
        stop = start + self._cache.responsive_batch_size
        batch.values.append(self._evaluate_points(batch.points[start:stop]))
        if stop < len(batch.points):
            self.step_count -= 1
            return
        self._update_incumbent(batch.points, np.concatenate(batch.values))
        self._pending_batch = None
        self._enumerated_count += batch.enumerated_count
        self._finish_if_done()

    def _finish_if_done(self) -> None:
        """Close the gap if every point has been scored."""
        if self._enumerated_count == self._point_count:
            self.upper_bound = self.lower_bound

    def _update_incumbent(self, points: Point, values: NDArray[np.float64]) -> None:
        """Make the best of `points` the witness, if its value improves the lower bound."""
        index = values.argmax()
        if values[index] > self.lower_bound:
            self.lower_bound, self.witness_point = values.item(index), points[index].copy()

    def _decode_indices(self, indices: NDArray[np.int64]) -> Point:
        """Return the points with these indices in the enumeration."""
        points = np.tile(self._row_point, (len(indices), 1))
        for feature, axis, instance_index in self._digits:
            indices, digits = np.divmod(indices, axis.size)
            points[:, feature] = axis.get_codes((digits + instance_index) % axis.size)
        return points

    def _iterate_local_search(self, box: Box) -> Iterator[Point]:
        """Yield batches of the witness's neighbors, for as long as they improve on it."""
        previous_bound = None
        while previous_bound != self.lower_bound:
            previous_bound = self.lower_bound
            center = self._row_point if self.witness_point is None else self.witness_point
            for neighbors, _ in self._iterate_neighbors(center, box):
                yield neighbors

    def _iterate_neighbors(self, center: Point, box: Box) -> Iterator[tuple[Point, Point]]:
        """Yield batches of points that differ from `center` in one free feature, and which one."""
        free_features = box.free_features
        features_per_batch = self._cache.max_batch_size // MAX_SPACED_CODES
        for start in range(0, len(free_features), features_per_batch):
            features = free_features[start : start + features_per_batch]
            codes = [self._grid.get_spaced_codes(i, box.domains[i]) for i in features]
            changed_features = np.repeat(features, [*map(len, codes)])
            points = np.tile(center, (len(changed_features), 1))
            points[np.arange(len(points)), changed_features] = np.concatenate(codes)
            yield points, changed_features

    def _solve_by_lookup(self, box: Box) -> bool:
        """Set both bounds from the table if it has `box`, and return whether it does."""
        view = self._get_table_view(box)
        if view is None:
            return False
        self.lower_bound = self.upper_bound = view.get_maximum(box.fixed)
        self._box = self.witness_point = None
        return True

    def _get_table_view(self, box: Box) -> TableView | None:
        """Return the table's view from the row of `box`, or None if no table has that box."""
        if self._cached_view:
            cached_box, view = self._cached_view
            if cached_box.row is box.row and cached_box.domains is box.domains:
                return view
        if not self._can_use_table or box.domains is not self._grid.domains:
            return None
        table = self._tabulator.get_table(self._objective)
        if table is None:
            return None
        view = table.create_view(self._grid.encode_row(box.row).tolist())
        self._cached_view = box, view
        return view
