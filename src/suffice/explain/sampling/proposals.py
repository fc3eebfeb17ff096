"""Proposals for rejection sampling: uniform distributions on supersets of a box's allowed rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import list_members
from suffice.engines.masking import MaskedEvaluator
from suffice.explain.sampling.background import to_object_array
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import Domains, LinkedRelation, OrderedRelation
from suffice.space.domains import Choices, Range, is_countable

type ValueTable = dict[int, NDArray[Any]]  # columns of one length, by feature


class Proposal:
    """A product of tables and ranges, which satisfies most of each `Linked` and each `Ordered`.

    Parameters
    ----------
    component
        Connected constraints.
    domains
        The box, after propagation.
    """

    def __init__(self, component: ConstraintSet, domains: Domains) -> None:
        self._component = component
        self.domains = domains
        self._tables: list[ValueTable] = []
        remaining = dict.fromkeys(list_members(component.features))
        for relation in component.relations:
            if isinstance(relation, LinkedRelation):
                features = [feature for feature in relation.features if feature in remaining]
                self._tables.append(self._project_combinations(relation, features))
                remaining = {feature: None for feature in remaining if feature not in features}
        self._ranges: dict[int, Range] = {}
        for feature in remaining:
            domain = domains[feature]
            if isinstance(domain, Choices):
                self._tables.append({feature: to_object_array(domain.values)})
            elif domain.low == domain.high:
                self._tables.append({feature: _list_numbers(domain)})
            else:
                self._ranges[feature] = domain
        self._tables = list(filter(None, self._tables))

    @property
    def size(self) -> float:
        """The number of rows that `list_rows` returns, or inf if it cannot."""
        ranges = self._ranges.values()
        sizes = [float(domain.size) if is_countable(domain) else math.inf for domain in ranges]
        return math.prod([*sizes, *map(count_table_rows, self._tables)])

    @property
    def dimension(self) -> int:
        """The number of continuous features. A box with fewer than another has no probability."""
        return sum(not domain.integer for domain in self._ranges.values())

    @property
    def log_volume(self) -> float:
        """The logarithm of the measure of what `draw_rows` draws from, before it discards any."""
        table_volume = sum(math.log(count_table_rows(table)) for table in self._tables)
        return table_volume + sum(map(self._measure_run, self._sorted_runs))

    def list_rows(self) -> ValueTable:
        """List the rows, which include every allowed one of the box."""
        tables = [*self._tables, *({f: _list_numbers(part)} for f, part in self._ranges.items())]
        indices = np.arange(int(self.size))
        columns: ValueTable = {}
        for table in tables:
            indices, table_indices = np.divmod(indices, count_table_rows(table))
            columns |= select_rows(table, table_indices)
        return columns

    def draw_rows(
        self, evaluator: MaskedEvaluator, rng: np.random.Generator, count: int
    ) -> ValueTable:
        """Draw `count` rows in the precision of `evaluator`, and return those inside the box."""
        columns: ValueTable = {}
        is_inside = np.ones(count, bool)
        for table in self._tables:
            columns |= select_rows(table, rng.integers(count_table_rows(table), size=count))
        for run in self._sorted_runs:
            hull = _compute_hull([self._ranges[feature] for feature in run])
            tuples = _draw_sorted_tuples(hull, rng, len(run), count)
            for feature, numbers in zip(run, tuples, strict=True):
                domain = self._ranges[feature]
                is_inside &= ~((numbers < domain.low) | (numbers > domain.high))
                rounded = evaluator.round_numbers(feature, numbers)
                columns[feature] = np.clip(rounded, domain.low, domain.high)
        return select_rows(columns, is_inside)

    def _project_combinations(self, relation: LinkedRelation, features: list[int]) -> ValueTable:
        """Return the distinct values of `features` in the combinations that lie in the domains."""
        domains = [self.domains[feature] for feature in relation.features]
        positions = list(map(relation.features.index, features))
        rows = dict.fromkeys(
            tuple(values[position] for position in positions)
            for values in relation.combinations
            if all(value in domain for value, domain in zip(values, domains, strict=True))
        )
        return dict(zip(features, map(to_object_array, zip(*rows, strict=True)), strict=True))

    @cached_property
    def _sorted_runs(self) -> list[list[int]]:
        """A partition of `_ranges` into parts of chains, for each of which sorting saves draws."""
        runs: list[list[int]] = []
        remaining = dict(self._ranges)
        for relation in self._component.relations:
            chain = [feature for feature in relation.features if feature in remaining]
            if not isinstance(relation, OrderedRelation):
                continue
            # partitions[n]: that of the first n features whose proposal has the least volume
            partitions: list[tuple[float, list[list[int]]]] = [(0.0, [])]
            for stop in range(1, len(chain) + 1):
                options = [
                    (volume + self._measure_run(chain[start:stop]), [*previous, chain[start:stop]])
                    for start, (volume, previous) in enumerate(partitions)
                ]
                partitions.append(min(options))
                del remaining[chain[stop - 1]]
            runs += partitions[-1][1]
        return [*runs, *([feature] for feature in remaining)]

    def _measure_run(self, run: list[int]) -> float:
        """Return `_compute_log_volume` of the features `run`."""
        return _compute_log_volume([self._ranges[feature] for feature in run])


def count_table_rows(table: ValueTable) -> int:
    """Return the length of the columns of `table`."""
    return len(next(iter(table.values())))


def select_rows(table: ValueTable, rows: NDArray[Any]) -> ValueTable:
    """Return the rows of `table` that a mask or an array of indices selects."""
    return {feature: column[rows] for feature, column in table.items()}


def _list_numbers(domain: Range) -> FloatArray:
    """Return the values of a finite range, with NaN for missing."""
    numbers = domain.low + np.arange(domain.size, dtype=float)
    if domain.missing:
        numbers[-1] = math.nan
    return numbers


def _compute_hull(ranges: list[Range]) -> Range:
    """Return the least range that contains `ranges`, which have the same flags."""
    low, high = min(part.low for part in ranges), max(part.high for part in ranges)
    return Range(low, high, ranges[0].integer, ranges[0].missing)


def _compute_log_volume(ranges: list[Range]) -> float:
    """Return the log measure of the sorted tuples in the hull of `ranges`; inf if they differ."""
    length, hull = len(ranges), _compute_hull(ranges)
    if length > 1 and any(part.integer != hull.integer for part in ranges):
        return math.inf
    if not hull.integer:
        return length * math.log(hull.high - hull.low) - math.lgamma(length + 1)
    if length > 1 and any(part.missing for part in ranges):
        return math.inf
    return sum(math.log((hull.size + index) / (index + 1)) for index in range(length))


def _draw_sorted_tuples(
    domain: Range, rng: np.random.Generator, length: int, count: int
) -> FloatArray:
    """Draw uniformly from the non-decreasing tuples over `domain`, with shape (length, count)."""
    if not is_countable(domain):
        fractions = np.sort(rng.random((length, count)), axis=0)
        numbers = np.clip(
            (1 - fractions) * domain.low + fractions * domain.high, domain.low, domain.high
        )
        return numbers.round() if domain.integer else numbers
    # Pólya's urn, which adds a copy of each draw, makes all multisets equally likely.
    size, indices = int(domain.size), np.empty((length, count), np.int64)
    for position in range(length):
        indices[position] = draws = rng.integers(size + position, size=count)
        copies = np.flatnonzero(draws >= size)
        indices[position, copies] = indices[draws[copies] - size, copies]
    indices.sort(axis=0)
    return np.where(indices == size - domain.missing, math.nan, indices + float(domain.low))
