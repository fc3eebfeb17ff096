"""The cost search for any engine and objective, which needs only a `Search` for maxima."""

import heapq
import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate, compress, count, pairwise

import numpy as np

from suffice._utils.bitsets import from_indices, from_mask, list_members
from suffice.engines.costs.base import GeneratorCostSearch, Steps
from suffice.space.domains import Choices
from suffice.space.space import Box, Row

MAX_CANDIDATES = 1024  # of a range that the engine does not divide into constant intervals
BRIEF_MAX_ITERATIONS = 12  # for a check that only enlarges a box
NODES_PER_STEP = 128


class CoreGuidedSearch(GeneratorCostSearch):
    """A best-first branch and bound on boxes that are proved to contain no plan.

    If the cheapest row of a node is no plan, a box is grown around it in which some requirement
    always fails. The candidates outside that box are a *core*: every plan has one of them. The node
    branches on the first feature that does, and later nodes reuse the core. This is the implicit
    hitting set method: Davies and Bacchus, "Solving MAXSAT by Solving a Sequence of Simpler SAT
    Instances", 2011.

    Nodes, boxes, rows and cores are bitsets over the candidates of all the features.
    """

    def _run_search(self) -> Iterator[None]:
        yield from self._search_greedily()
        if self._slack <= 0:
            return
        self._table = table = self._list_candidates(MAX_CANDIDATES)
        self._starts = [0, *accumulate(len(candidates.values) for candidates in table)]
        self._masks = [(1 << stop) - (1 << start) for start, stop in pairwise(self._starts)]
        self._costs = np.concatenate([candidates.extra_costs for candidates in table])
        # A search has a warm start only from a box with the same objects as domains and row.
        self._get_domain = cache(self._build_domain)
        self._get_domains = lru_cache(2)(self._build_domains)
        self._get_row = lru_cache(2)(self._decode_row)
        self._searches = [
            self._engine.create_search(requirement.objective, needs_witness=True)
            for requirement in self._requirements
        ]
        self._witnesses: list[list[int]] = [[] for _ in self._searches]  # that meet each one
        self._undecided_cost = self._bound_unlisted_cost(table)
        root, row = (1 << len(self._costs)) - 1, from_indices(self._starts[:-1])
        for index in range(len(self._searches)):
            if self.best_row is None and (yield from self._prove_failure(index, root, row)):
                break
        else:
            yield from self._explore_nodes(root, row)
        self._raise_lower_bound(self._undecided_cost)

    def _explore_nodes(self, root: int, row: int) -> Steps[None]:
        """Branch until no node is within the slack. A node is listed with its cheapest row."""
        cores: list[int] = []
        costs, counter = self._costs.tolist(), count(1)
        heap = [(0.0, 0, root, row)]
        for step in count(1):
            if not heap or heap[0][0] >= self._slack:
                return
            cost, _, node, row = heapq.heappop(heap)
            self._raise_lower_bound(min(cost, self._undecided_cost))
            violated = [core & node for core in cores if not core & row]
            if not violated:
                cores.append(root & ~(yield from self._grow_box(row, cost)))
                violated = [cores[-1] & node]
            core = min(violated, key=int.bit_count)
            for mask in self._masks:
                if exits := core & mask:
                    old, new = row & mask, exits & -exits
                    child_cost = cost - costs[old.bit_length() - 1] + costs[new.bit_length() - 1]
                    if child_cost < self._slack:
                        child = node & ~mask | exits, row ^ old | new
                        heapq.heappush(heap, (child_cost, -next(counter), *child))
                    node &= ~exits
            if step % NODES_PER_STEP == 0:
                yield

    def _grow_box(self, row: int, cost: float) -> Steps[int]:
        """Return a large box around `row` that has no better plan than the incumbent."""
        values = self._decode_row(row)
        yield from self._try_row(values)
        no_dearer = from_mask(
            self._costs <= np.repeat(self._costs[list_members(row)], np.diff(self._starts))
        )
        for box in dict.fromkeys([no_dearer, row]):
            for index in range(len(self._searches)):
                if cost >= self._slack:
                    return row
                if (yield from self._prove_failure(index, box, row)):
                    return (yield from self._extend_box(index, box, row))
        self._undecided_cost = min(self._undecided_cost, cost)  # it is within the rounding error
        return row

    def _extend_box(self, index: int, box: int, row: int) -> Steps[int]:
        """Add candidates while requirement `index` fails: by cost, and then by feature."""
        # Equal radii first, so that no single feature takes the whole margin.
        starts = np.repeat(self._costs[list_members(row)], np.diff(self._starts))
        extra_costs = np.where(self._costs < self._slack, self._costs - starts, math.inf)
        radii = np.unique(extra_costs[(extra_costs > 0) & (extra_costs < math.inf)])
        while len(radii) > 1:
            middle = len(radii) // 2
            trial = box | from_mask(extra_costs < radii[middle])
            if (yield from self._prove_failure(index, trial, row, BRIEF_MAX_ITERATIONS)):
                box, radii = trial, radii[middle:]
            else:
                radii = radii[:middle]

        affordable = from_mask(self._costs < self._slack)
        estimates = self._searches[index].estimate_increases(self._build_box(affordable | row, row))
        increases = sum(estimates, np.zeros(len(self._masks)))
        parts = [self._masks[feature] & affordable & ~box for feature in np.argsort(increases)]
        stack = [parts] if (parts := [part for part in parts if part]) else []
        while stack:
            parts = stack.pop()
            trial = box | sum(parts)
            if (yield from self._prove_failure(index, trial, row, BRIEF_MAX_ITERATIONS)):
                box = trial
            elif len(parts) > 1:
                stack += [parts[len(parts) // 2 :], parts[: len(parts) // 2]]
            elif np.ptp(self._costs[members := list_members(parts[0])]):
                stack.append([from_indices(members[: len(members) // 2])])
        return box

    def _prove_failure(
        self, index: int, box: int, row: int, max_iterations: float = math.inf
    ) -> Steps[bool]:
        """Return whether requirement `index` is proved to fail on all of `box`, which has `row`."""
        search, threshold = self._searches[index], self._requirements[index].threshold
        if any(box & witness == witness for witness in self._witnesses[index]):
            return False
        search.set_box(self._build_box(box, row))
        for iteration in count():
            is_open = search.lower_bound < threshold <= search.upper_bound
            if not is_open or search.is_converged or iteration >= max_iterations:
                break
            search.tighten_bounds(math.nextafter(threshold, -math.inf))
            yield
        if search.lower_bound >= threshold:
            witness = search.get_witness()
            self._witnesses[index].append(self._encode_row(witness))
            yield from self._try_row(witness)
        search.release_buffers()
        return search.upper_bound < threshold

    def _try_row(self, row: Row) -> Steps[None]:
        """Move back from `row` if it is a plan, and cheaper than the incumbent."""
        is_cheaper = self._moves.compute_cost(row) < self.best_cost
        if is_cheaper and self._compute_margins(self._engine.encode_row(row)[None]).item() >= 0:
            yield from self._move_back(row)

    def _encode_row(self, row: Row) -> int:
        """Return the bitset of `row`, whose values are candidates."""
        features = zip(self._table, row, self._starts[:-1], strict=True)
        return sum(1 << start + item.values.index(value) for item, value, start in features)

    def _decode_row(self, row: int) -> Row:
        """Return the values of the bitset `row`."""
        features = zip(self._table, list_members(row), self._starts[:-1], strict=True)
        return tuple(candidates.values[member - start] for candidates, member, start in features)

    def _build_box(self, box: int, row: int) -> Box:
        """Convert the bitsets `box` and `row` to a `Box`."""
        is_fixed = [box & mask == row & mask for mask in self._masks]
        domains = self._get_domains(box | sum(compress(self._masks, is_fixed)))
        return Box(domains, self._get_row(row), from_mask(np.array(is_fixed)))

    def _build_domains(self, members: int) -> tuple[Choices, ...]:
        """Return the candidates of each feature in the bitset `members`."""
        return tuple(self._get_domain(i, members & mask) for i, mask in enumerate(self._masks))

    def _build_domain(self, feature: int, members: int) -> Choices:
        """Return the candidates of `feature` in the bitset `members`."""
        values = self._table[feature].values
        return Choices(tuple(values[i] for i in list_members(members >> self._starts[feature])))
