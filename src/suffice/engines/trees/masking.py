"""Masked evaluation of tree ensembles, by whichever of two kernels is estimated to be faster.

Both kernels add the trees in the model's own order and precision, so their results are identical.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.bitsets import list_members, to_mask
from suffice.engines.masking import DomainPartition, OutputDistribution, Toggle, index_toggles
from suffice.engines.points import MAX_BATCH_CODES, Point
from suffice.engines.trees.cells import FeatureCells
from suffice.engines.trees.kernels import bottom_up, top_down
from suffice.engines.trees.kernels.layout import SHARED, FlatForest, MaskedSamples
from suffice.engines.trees.leaf_distribution import LeafDistribution, PreorderTree
from suffice.space.domains import Domain
from suffice.tabular.columns import Column

MAX_BOTTOM_UP_NODES = 2**12  # in one tree
VECTOR_ALIGNMENT = 64  # in bytes


class TreeMaskedEvaluator:
    """The `MaskedEvaluator` of tree ensembles. The constants of its cost model are fitted.

    Parameters
    ----------
    forest, cells
        The result of `flatten_ensemble`.
    used_features
        The bitset of the features that a split tests.

    Attributes
    ----------
    level_count
        The number of levels of the deepest tree.
    """

    code_dtype: type = np.int32
    max_points_per_call = 2**13

    def __init__(self, forest: FlatForest, cells: list[FeatureCells], used_features: int) -> None:
        self._forest, self._cells = forest, cells
        self.used_features, self.output_count = used_features, len(forest.base_scores)
        self._used_count = used_features.bit_count()
        self._sample_rows = np.full(len(cells), -1)
        self._sample_rows[list_members(used_features)] = np.arange(self._used_count)

        self._tree_count, self._leaf_width = len(forest.first_outputs), int(forest.values.shape[1])
        self.level_count, self._mean_depth = _measure_depths(forest)
        self._max_node_count = int(np.diff(forest.roots).max())
        self._mean_split_count = len(forest.nodes) / self._tree_count / 2
        max_cell_count = (forest.features["stop"] - forest.features["start"]).max()
        self._can_run_bottom_up = (
            self._max_node_count <= MAX_BOTTOM_UP_NODES and max_cell_count < bottom_up.MISSING_CELL
        )
        is_single_tree = self._tree_count == 1 and self._leaf_width == self.output_count
        self._preorder_tree = PreorderTree(forest) if is_single_tree else None

    def compile_kernels(self, instance: Point) -> None:
        """Run each kernel that this model can use once, on the point `instance`."""
        cells = instance[self._sample_rows >= 0, None]
        is_fixed, candidates = np.zeros(len(instance), np.bool), np.full(len(instance), SHARED)
        samples = MaskedSamples(instance, cells, self._sample_rows, is_fixed, candidates)
        totals = np.zeros((self.output_count, 1, 1))
        self._run_top_down(samples, totals, has_toggles=False)
        if self._can_run_bottom_up:
            self._run_bottom_up(samples, totals)
        if self._preorder_tree:
            self._preorder_tree.compile_kernels(np.ones(self._cells[-1].stop), instance)

    def encode_column(self, feature: int, column: Column) -> Point:
        return self._cells[feature].encode_column(column)

    def sample_codes(
        self, feature: int, domain: Domain, rng: np.random.Generator, count: int
    ) -> Point:
        partition = self.partition_domain(feature, domain)
        counts = rng.multinomial(count, partition.masses / partition.masses.sum())
        return rng.permutation(partition.codes.repeat(counts))

    def round_numbers(self, feature: int, numbers: FloatArray) -> FloatArray:
        return numbers

    def count_parts(self, feature: int, domain: Domain) -> float:
        return len(self.partition_domain(feature, domain).codes)

    def partition_domain(self, feature: int, domain: Domain) -> DomainPartition:
        cells = self._cells[feature]
        masses = cells.compute_masses(domain)
        offsets = np.flatnonzero(masses)
        return DomainPartition((cells.start + offsets).astype(np.int32), masses[offsets])

    def evaluate_masked(
        self,
        instance: Point,
        samples: Point,
        fixed: int,
        toggled: Sequence[Toggle],
        check_deadline: Callable[[], None],
    ) -> FloatArray:
        check_deadline()
        is_fixed, candidates = to_mask(fixed, len(instance)), index_toggles(toggled, len(instance))
        cells = np.ascontiguousarray(samples)
        masked = MaskedSamples(instance, cells, self._sample_rows, is_fixed, candidates)
        shape = (len(toggled), samples.shape[1])
        totals = np.empty((self.output_count, *shape))
        totals[:] = self._forest.base_scores[:, None, None]
        toggled_count = sum(map(len, toggled))
        size = *shape, toggled_count / len(toggled)
        if self._estimate_bottom_up_cost(*size) < self._estimate_top_down_cost(*size):
            self._run_bottom_up(masked, totals)
        else:
            self._run_top_down(masked, totals, has_toggles=toggled_count > 0)
        return totals

    def estimate_cost(
        self, candidate_count: int, sample_count: int, toggle_size: float = 1
    ) -> float:
        addition_cost = self._leaf_width * candidate_count * sample_count / 8
        traversal_cost = min(
            self._estimate_bottom_up_cost(candidate_count, sample_count, toggle_size),
            self._estimate_top_down_cost(candidate_count, sample_count, toggle_size),
        )
        return self._tree_count * (traversal_cost + addition_cost)

    def get_batch_size(self, candidate_count: int) -> int:
        # More samples amortize each visit to a node, until the vectors or totals outgrow the cache.
        if not self._can_run_bottom_up:
            batch_size = 2**13
        elif candidate_count * self.output_count <= 32:
            batch_size = 2**11
        else:
            batch_size = 2**10
        return max(1, min(batch_size, MAX_BATCH_CODES // max(self._used_count, self.level_count)))

    def build_leaf_distribution(
        self, domains: tuple[Domain, ...], *, as_fractions: bool
    ) -> Callable[[Point], OutputDistribution] | None:
        if self._preorder_tree is None:
            return None
        masses = np.zeros(self._cells[-1].stop)
        for feature in list_members(self.used_features):
            cells = self._cells[feature]
            masses[cells.start : cells.stop] = cells.compute_masses(domains[feature])
        tree = self._preorder_tree
        probabilities = tree.compute_edge_probabilities(masses, as_fractions=as_fractions)
        return partial(LeafDistribution, tree, probabilities)

    def _compute_toggled_fraction(self, candidate_count: int, toggle_size: float) -> float:
        """Return the fraction of used features that the candidates after the first toggle."""
        return min(1.0, max(0, candidate_count - 1) * toggle_size / max(1, self._used_count))

    def _estimate_bottom_up_cost(
        self, candidate_count: int, sample_count: int, toggle_size: float
    ) -> float:
        """Return the nanoseconds of `evaluate_bottom_up` per tree; inf if it does not apply."""
        if not self._can_run_bottom_up:
            return math.inf
        fraction = self._compute_toggled_fraction(candidate_count, toggle_size)
        blend_count = self._mean_split_count * (0.6 + fraction * self._mean_depth / 2)
        features_per_tree = min(self._used_count, self._mean_split_count)
        gather_count = self._leaf_width * (1 + min(candidate_count, fraction * features_per_tree))
        return blend_count * (14 + sample_count / 70) + gather_count * sample_count / 3

    def _estimate_top_down_cost(
        self, candidate_count: int, sample_count: int, toggle_size: float
    ) -> float:
        """Return the nanoseconds of `evaluate_top_down` per tree."""
        traversal_count = 1 + 2 * math.sqrt(
            self._compute_toggled_fraction(candidate_count, toggle_size)
        )
        visit_count = min(self._mean_split_count, 6 * sample_count)
        return traversal_count * (0.5 * self._mean_depth * sample_count + 22 * visit_count)

    def _run_bottom_up(self, samples: MaskedSamples, totals: FloatArray) -> None:
        """Allocate the buffers of `evaluate_bottom_up`, and run it."""
        _, candidate_count, sample_count = totals.shape
        capacity = self._max_node_count + 2
        buffers = bottom_up.BottomUpBuffers(
            vectors=_allocate_vectors(1 + self._used_count + 3 * capacity // 2, sample_count),
            has_unordered=np.empty(len(samples.instance), np.bool),
            splits=np.empty(capacity, bottom_up.ACTIVE_SPLIT),
            shared=np.empty(capacity, np.int64),
            operands=np.empty(capacity, np.int64),
            stack=np.empty((capacity, 2), np.int64),
            last_splits=np.empty(candidate_count, np.int64),
            values=np.empty(sample_count),
        )
        buffers.vectors[0] = 0
        bottom_up.evaluate_bottom_up(self._forest, samples, buffers, totals)

    def _run_top_down(
        self, samples: MaskedSamples, totals: FloatArray, *, has_toggles: bool
    ) -> None:
        """Allocate the buffers of `evaluate_top_down`, and run it."""
        sample_count = totals.shape[2]
        # A sample has at most one override at each level.
        max_overrides = sample_count * self.level_count if has_toggles else 0
        buffers = top_down.TopDownBuffers(
            jobs=np.empty(3 * self.level_count, top_down.JOB),
            order=np.empty(sample_count + max_overrides, np.uint32),
            leaves=np.empty(sample_count, np.uint32),
            values=np.empty(sample_count),
            override_indices=np.empty(max_overrides, np.uint32),
            override_leaves=np.empty(max_overrides, np.uint32),
            override_totals=np.empty(max_overrides),
        )
        top_down.evaluate_top_down(self._forest, samples, buffers, totals)


def _allocate_vectors(row_count: int, min_length: int) -> Point:
    """Return an uninitialized uint16 matrix whose rows are padded to `VECTOR_ALIGNMENT`."""
    length = math.ceil(2 * min_length / VECTOR_ALIGNMENT) * VECTOR_ALIGNMENT // 2
    memory = np.empty(row_count * length + VECTOR_ALIGNMENT, np.uint16)
    start = -memory.ctypes.data % VECTOR_ALIGNMENT // 2
    return memory[start : start + row_count * length].reshape(row_count, length)


def _measure_depths(forest: FlatForest) -> tuple[int, float]:
    """Return the number of levels, and the mean depth of a leaf."""
    nodes, level, leaf_counts = forest.nodes, forest.roots[:-1], []
    while len(level):
        splits = level[nodes["feature"][level] >= 0]
        leaf_counts.append(len(level) - len(splits))
        level = np.concatenate([nodes["left"][splits], nodes["right"][splits]])
    return len(leaf_counts), float(np.average(range(len(leaf_counts)), weights=leaf_counts))
