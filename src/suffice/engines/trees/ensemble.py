"""A flattened tree ensemble, with the caches and the buffer pool that its searches share."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray
from suffice.engines.points import Point
from suffice.engines.trees.buffers import SearchBuffers
from suffice.engines.trees.cells import FeatureCells
from suffice.engines.trees.chains import select_chains
from suffice.engines.trees.kernels.entry_points import evaluate_points
from suffice.engines.trees.kernels.layout import FlatForest
from suffice.engines.trees.penalties import (
    MAX_TREE_COUNT,
    append_penalty_trees,
    build_penalty_trees,
    penalize_objective,
)
from suffice.engines.trees.quantization import ObjectiveForest, quantize_objective
from suffice.models.outputs.objectives import LinearObjective
from suffice.space.constraints.constraint_set import NO_CONSTRAINTS, ConstraintSet
from suffice.space.domains import Choices, Domain
from suffice.space.space import Box, Row

MAX_CACHED_GAINS = 2**24  # 128 MB
DOMAIN_CACHE_SIZE = 4096
PENALIZED_CACHE_SIZE = 4
ROW_CACHE_SIZE = 8  # each search of a question encodes the same few rows


class DomainCells(NamedTuple):
    """Domains, and a mask of the cells that hold a value of them."""

    domains: tuple[Domain, ...]
    mask: BoolArray


class FlatEnsemble:
    """A tree ensemble over cells. Any number of threads may search it at once.

    Parameters
    ----------
    forest, cells
        The result of `flatten_ensemble`.
    domains
        The default domain of each feature.
    original
        If `forest` has penalty trees, the ensemble without them.

    Attributes
    ----------
    quantize_objective
        The function of that name for `forest`, with a cache.
    get_cell_domain
        `FeatureCells.find_cell_domain`, with a cache.
    idle_buffers
        The pool of buffers that no search is using.
    """

    def __init__(
        self,
        forest: FlatForest,
        cells: list[FeatureCells],
        domains: tuple[Domain, ...],
        original: FlatEnsemble | None = None,
    ) -> None:
        self.forest, self.cells, self._original = forest, cells, original
        self.idle_buffers: list[SearchBuffers] = []
        masks = list(map(FeatureCells.compute_domain_mask, cells, domains, strict=True))
        self._default_cells = DomainCells(domains, np.concatenate(masks))
        self._encode_cached = lru_cache(ROW_CACHE_SIZE)(partial(_find_cells, cells))
        self._empty_traced_point = np.full(len(cells) + len(forest.first_outputs), -1, np.int32)
        # Cache the margins of two classes against their rivals, or of all pairs if those fit.
        output_count = len(forest.base_scores)
        pair_count = min(output_count**2, MAX_CACHED_GAINS // len(forest.nodes))
        cache_size = max(2 * output_count, pair_count) + 3
        self.quantize_objective = lru_cache(cache_size)(self._quantize_objective)
        self._get_list_mask = lru_cache(DOMAIN_CACHE_SIZE)(FeatureCells.compute_domain_mask)
        self.get_cell_domain = lru_cache(DOMAIN_CACHE_SIZE)(FeatureCells.find_cell_domain)
        self._get_penalty_trees = lru_cache(MAX_TREE_COUNT)(partial(build_penalty_trees, cells))
        self._get_penalized = lru_cache(PENALIZED_CACHE_SIZE)(self._build_penalized)

    def encode_row(self, row: Row) -> Point:
        """Return a new array with the cell of each value of `row`."""
        return self._encode_cached(row).copy()

    def decode_point(self, point: Point, box: Box) -> Row:
        """Return a row of `box` in the cells of `point`, which may be a traced point."""
        cell_indices = point[: len(self.cells)].tolist()
        decode_cell = FeatureCells.decode_cell
        return tuple(map(decode_cell, self.cells, cell_indices, box.domains, box.row, strict=True))

    def create_traced_point(self, point: Point | None = None) -> Point:
        """Return a new traced point with the cells of `point`, if given, and unknown leaves."""
        traced_point = self._empty_traced_point.copy()
        if point is not None:
            traced_point[: len(point)] = point
        return traced_point

    def compute_outputs(self, points: Point) -> FloatArray:
        """Return the raw outputs at `points`, of shape (points, outputs)."""
        outputs = np.empty((len(points), len(self.forest.base_scores)))
        previous, current = self.create_traced_point(), self.create_traced_point()
        evaluate_points(self.forest, points, previous, current, outputs)
        return outputs

    def is_forbidden(self, point: Point) -> bool:
        """Return whether a penalty tree forbids `point`."""
        return bool(self._original and self.compute_outputs(point[None]).min() == -math.inf)

    def compute_domain_cells(
        self, domains: tuple[Domain, ...], previous: DomainCells | None = None
    ) -> DomainCells:
        """Find the cells that hold a value of their feature's domain.

        Parameters
        ----------
        domains
            A domain for each feature.
        previous
            An earlier result. Only the features whose domain is another object are recomputed.

        Returns
        -------
        AllowedCells
            A result that may be shared, and must not be modified.
        """
        if domains is self._default_cells.domains:
            return self._default_cells
        previous = previous or self._default_cells
        mask = previous.mask.copy()
        for feature in compress(count(), map(is_not, domains, previous.domains, strict=True)):
            cells, domain = self.cells[feature], domains[feature]
            is_list = isinstance(domain, Choices)  # slow to encode, and likely to recur
            compute_mask = self._get_list_mask if is_list else FeatureCells.compute_domain_mask
            mask[cells.start : cells.stop] = compute_mask(cells, domain)
        return DomainCells(domains, mask)

    def acquire_buffers(self, objective: LinearObjective) -> SearchBuffers:
        """Return buffers set to `objective`. Append them to `idle_buffers` after use."""
        objective_forest = self.quantize_objective(objective)
        try:
            buffers = self.idle_buffers.pop()
        except IndexError:
            return SearchBuffers(self.forest, objective_forest)
        buffers.set_objective(objective_forest)
        return buffers

    def get_penalized(
        self, constraints: ConstraintSet, domains: tuple[Domain, ...]
    ) -> tuple[FlatEnsemble, ConstraintSet]:
        """Return this ensemble with penalty trees for boxes inside `domains`, and its chains."""
        feature_domains = map(domains.__getitem__, constraints.feature_indices)
        return self._get_penalized(constraints, *feature_domains)

    def _build_penalized(
        self, constraints: ConstraintSet, *feature_domains: Domain
    ) -> tuple[FlatEnsemble, ConstraintSet]:
        """Compute the result of `get_penalized`, from the domains of the constrained features."""
        domains = dict(zip(constraints.feature_indices, feature_domains, strict=True))
        trees = [
            tree
            for relation in constraints.relations
            for tree in self._get_penalty_trees(relation, *map(domains.get, relation.features))
        ]
        chains = select_chains(constraints, self.cells, domains)
        if len(trees) > MAX_TREE_COUNT:
            trees, chains = trees[:MAX_TREE_COUNT], NO_CONSTRAINTS
        if not trees:
            return self, chains
        forest = append_penalty_trees(self.forest, trees)
        return FlatEnsemble(forest, self.cells, self._default_cells.domains, self), chains

    def _quantize_objective(self, objective: LinearObjective) -> ObjectiveForest:
        """Compute the result of `quantize_objective`."""
        if self._original:
            return penalize_objective(self._original.quantize_objective(objective), self.forest)
        return quantize_objective(self.forest, objective)


def _find_cells(features: Sequence[FeatureCells], row: Row) -> Point:
    """Return the cell of each value of `row`."""
    pairs = zip(features, row, strict=True)
    return np.array([cells.find_cell(value) for cells, value in pairs], np.int32)
