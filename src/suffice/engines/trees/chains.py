"""The `Ordered` constraints that a tree search enforces exactly, without decoding its witnesses.

Intervals have a non-decreasing choice of numbers if none starts above the end of a later one. Here
each is a cell within a domain. Penalty trees compare cells with cells, `narrow_mask` compares cells
with domains and fixed values, and the box's row shows that the domains are compatible.
"""

import math
from bisect import bisect_left

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice.engines.trees.cells import FeatureCells
from suffice.engines.trees.penalties import MAX_CELL_COUNT, can_penalize
from suffice.space.constraints.constraint_set import ConstraintSet
from suffice.space.constraints.relations import OrderedRelation
from suffice.space.domains import Domain, Range
from suffice.space.space import Box

_NO_CELLS = np.zeros(MAX_CELL_COUNT, np.bool).data


def select_chains(
    constraints: ConstraintSet, cells: list[FeatureCells], domains: dict[int, Domain]
) -> ConstraintSet:
    """Return each `Ordered` that is a whole component, and whose cells are all intervals."""

    def has_intervals(feature: int) -> bool:
        feature_cells = cells[feature]
        is_ordered = feature_cells.codes is None and not feature_cells.unordered_intervals
        return is_ordered and can_penalize(feature_cells)

    return ConstraintSet(
        tuple(
            chain
            for chain, *others in (component.relations for component in constraints.components)
            if isinstance(chain, OrderedRelation)
            and not others
            and all(map(has_intervals, chain.features))
            and _are_similar_intervals([domains[feature] for feature in chain.features])
        )
    )


class ChainMasker:
    """Narrows the cells of one box after another by `chains`, the result of `select_chains`.

    Attributes
    ----------
    enforced_features
        Those of the chains that are exact in the last box.
    """

    def __init__(self, cells: list[FeatureCells], chains: ConstraintSet) -> None:
        self._cells, self._chains = cells, chains
        self._box = Box((), (), 0)
        self.enforced_features = chains.features

    def narrow_mask(self, mask: BoolArray, box: Box) -> BoolArray:
        """Return `mask`, the cells of the domains of `box`, without those that a chain excludes."""
        previous, self._box = self._box, box
        changed = box.fixed ^ previous.fixed
        if box.row is not previous.row or box.domains is not previous.domains:
            changed, self._narrowed = -1, mask
            self.enforced_features = sum(
                chain.features
                for chain in self._chains.components
                if _are_similar_intervals([box.domains[f] for f in chain.feature_indices])
            )
        if chains := self._chains.select_components(changed & self.enforced_features):
            self._narrowed = self._narrowed.copy()  # buffers compare masks by identity
        for chain in chains:
            if chain.features & ~box.fixed:
                self._narrow_chain(chain.relations[0].features, mask, box)
        return self._narrowed

    def _narrow_chain(self, features: list[int], mask: BoolArray, box: Box) -> None:
        """Bound each free feature by the lows of the earlier ones and the highs of the later."""
        highs, free, low = [], [], -math.inf
        for index, feature in enumerate(features):
            domain = box.domains[feature]
            if box.fixed >> feature & 1:
                low = max(low, box.row[feature])
                highs.append(box.row[feature])
            else:
                assert isinstance(domain, Range)
                low = max(low, domain.low)
                highs.append(domain.high)
                free.append((self._cells[feature], low, index))
        narrowed = self._narrowed.data  # slices faster than the array
        for cells, low, index in free:
            first = cells.start + bisect_left(cells.edges, low)
            stop = cells.start + bisect_left(cells.edges, min(highs[index:])) + 1
            narrowed[cells.start : cells.stop] = _NO_CELLS[: cells.stop - cells.start]
            narrowed[first:stop] = mask.data[first:stop]


def _are_similar_intervals(domains: list[Domain]) -> bool:
    """Return whether `domains` are ranges without missing, of which all or none are integer."""
    kinds = {isinstance(domain, Range) and (domain.integer, domain.missing) for domain in domains}
    return kinds in ({(False, False)}, {(True, False)})
