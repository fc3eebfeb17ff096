"""The cheapest plan on a black box, by scoring rows in ascending cost."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.engines.costs.base import GeneratorCostSearch, Steps
from suffice.engines.costs.candidates import Candidates

MAX_CANDIDATES = 2**17  # a range with more numbers within the slack is only sampled
MAX_SAMPLED_CANDIDATES = 64  # a range with more is sampled at first, for a good plan
MAX_SAMPLED_ROWS = 2**16  # of a table that has a sampled feature
BATCH_SIZE = 4096
HISTOGRAM_SIZE = 256
LEVEL_GROWTH = 4  # the factor between the numbers of rows up to consecutive levels


class EnumerationSearch(GeneratorCostSearch):
    """Runs a local search, and then scores every cheaper row, one level of cost after another.

    If a feature has many values, a limited number of rows of a sample come first. If it has too
    many, the search ends there, and the lower bound stays at the cheapest move of that feature.
    """

    def _run_search(self) -> Iterator[None]:
        yield from self._search_greedily()
        while self._slack > 0:
            previous_cost, table = self.best_cost, self._list_candidates(MAX_SAMPLED_CANDIDATES)
            if all(candidates.is_complete for candidates in table):
                break
            yield from self._score_rows(table, MAX_SAMPLED_ROWS)
            if self.best_row is None or self.best_cost == previous_cost:
                break
            yield from self._move_back(self.best_row)
        if self._slack > 0:
            table = self._list_candidates(MAX_CANDIDATES)
            if all(candidates.is_complete for candidates in table):
                yield from self._score_rows(table, math.inf)

    def _score_rows(self, table: list[Candidates], max_count: float) -> Steps[None]:
        """Score the rows of `table` within the slack, but not many more than `max_count`."""
        unlisted_cost = self._bound_unlisted_cost(table)
        # With the longest lists last, there are fewer partial rows.
        features = sorted(range(len(table)), key=lambda feature: len(table[feature].values))
        costs = [table[feature].extra_costs for feature in features]
        low = -math.inf
        for high in _choose_levels(costs, self._slack):
            for indices, totals in self._iterate_batches(costs, low, high):
                indices = indices[:, np.argsort(features)]
                yield from self._score_batch(table, indices, totals)
                if (max_count := max_count - len(indices)) <= 0:
                    return
            self._raise_lower_bound(min(low := high, unlisted_cost))
            if low >= self._slack:
                return

    def _score_batch(
        self, table: list[Candidates], indices: NDArray[np.int32], totals: FloatArray
    ) -> Steps[None]:
        """Score the rows with these candidate `indices`, and keep the cheapest plan."""
        pairs = zip(table, indices.T, strict=True)
        points = np.column_stack([candidates.codes[column] for candidates, column in pairs])
        is_plan = (yield from self._compute_margins_in_steps(points)) >= 0
        if is_plan.any():
            cheapest = zip(table, indices[is_plan][totals[is_plan].argmin()], strict=True)
            self._update_incumbent(tuple(candidates.values[i] for candidates, i in cheapest))

    def _iterate_batches(
        self, costs: list[FloatArray], low: float, high: float
    ) -> Iterator[tuple[NDArray[np.int32], FloatArray]]:
        """Yield the candidate indices and the total of the rows with `low <= total < high`."""
        stack = [(0, np.zeros((1, len(costs)), np.int32), np.zeros(1))]  # of partial rows
        batch_indices, batch_totals = stack[0][1][:0], np.empty(0)
        while stack:
            depth, indices, totals = stack.pop()
            high = min(high, self._slack)
            if depth == len(costs):
                is_new = (low <= totals) & (totals < high)
                batch_indices = np.concatenate([batch_indices, indices[is_new]])
                batch_totals = np.append(batch_totals, totals[is_new])
            else:
                counts = np.searchsorted(costs[depth], high - totals, "right")
                if len(counts) > 1 and counts.sum() > 2 * BATCH_SIZE:
                    halves = slice(len(counts) // 2, None), slice(len(counts) // 2)
                    stack += [(depth, indices[half], totals[half]) for half in halves]
                    continue
                indices, totals = np.repeat(indices, counts, axis=0), np.repeat(totals, counts)
                offsets = np.repeat(np.cumsum(counts) - counts, counts)
                indices[:, depth] = np.arange(len(indices)) - offsets
                stack.append((depth + 1, indices, totals + costs[depth][indices[:, depth]]))
            if len(batch_totals) >= (BATCH_SIZE if stack else 1):
                yield batch_indices, batch_totals
                batch_indices, batch_totals = batch_indices[:0], batch_totals[:0]


def _choose_levels(costs: list[FloatArray], slack: float) -> list[float]:
    """Return ascending costs, the last infinite, under which the rows increase geometrically."""
    width = min(slack, sum(feature_costs[-1] for feature_costs in costs)) / HISTOGRAM_SIZE or 1.0
    histogram = np.ones(1)
    for feature_costs in costs:
        counts = np.bincount(np.rint(feature_costs / width).astype(np.intp))
        histogram = np.minimum(np.convolve(histogram, counts)[:HISTOGRAM_SIZE], 1e30)
    row_counts = BATCH_SIZE * float(LEVEL_GROWTH) ** np.arange(32)
    bins = np.unique(np.searchsorted(np.cumsum(histogram), row_counts))
    return [*((bins[bins < len(histogram)] - 0.25) * width).tolist(), math.inf]
