"""The exact distribution of a single tree's outputs, when free features are uniform.

References
----------
Bounia and Koriche, "Approximating Probabilistic Explanations via Supermodular Minimization", 2023.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.masking import NO_TOGGLE, OutputSamples, Toggle, index_toggles
from suffice.engines.points import Point
from suffice.engines.trees.kernels.layout import FlatForest
from suffice.engines.trees.kernels.leaf_probabilities import (
    DEPTH,
    END,
    FEATURE,
    GROUP,
    NODE,
    PARENT,
    accumulate_probabilities,
    compute_edge_masses,
    compute_loss_bounds,
    list_preorder,
    mark_instance_edges,
)

MAX_BATCH_WEIGHTS = 2**21  # in one `OutputSamples`


class PreorderTree:
    """A tree's nodes in preorder, with leaves of equal outputs in one group.

    Parameters
    ----------
    forest
        An ensemble of one tree.

    Attributes
    ----------
    table
        The preorder table that `kernels.leaf_probabilities` describes.
    outputs
        The raw outputs of each group, of shape (outputs, 1, groups).
    level_count
        The number of levels of the tree.
    """

    def __init__(self, forest: FlatForest) -> None:
        self.forest = forest
        table = np.zeros((GROUP + 1, len(forest.nodes)), np.int64)
        node_count = list_preorder(forest, table, np.empty((len(forest.nodes) + 1, 2), np.int64))
        self.table = table = table[:, :node_count].copy()
        is_leaf = forest.nodes["feature"][table[NODE]] < 0
        outputs = forest.base_scores + forest.values[table[NODE, is_leaf]]
        outputs = outputs.astype(np.float32 if forest.is_float32 else float).astype(float)
        distinct_outputs, groups = np.unique(outputs, axis=0, return_inverse=True)
        table[GROUP] = -1
        table[GROUP, is_leaf] = groups.ravel()
        self.outputs = np.ascontiguousarray(distinct_outputs.T[:, None])
        self.level_count = int(table[DEPTH].max()) + 1

    def compute_edge_probabilities(
        self, cell_masses: FloatArray, *, as_fractions: bool
    ) -> NDArray[Any]:
        """Compute the probability of the edge into each node, given the edges above it.

        Parameters
        ----------
        cell_masses
            The unnormalized probability of each cell.
        as_fractions
            Return `Fraction`s instead of floats.

        Returns
        -------
        ndarray
            A probability for each column of `table`. That of the root has no meaning.
        """
        node_count = self.table.shape[1]
        masses: NDArray[Any] = np.zeros(node_count)
        cells, spans = np.arange(len(cell_masses)), np.empty((node_count, 2), np.int64)
        compute_edge_masses(self.forest, self.table, cell_masses, cells, spans, masses)
        if node_count == 1:
            return masses
        if as_fractions:
            masses = np.array([Fraction(mass) for mass in masses])
        left_siblings = self.table[PARENT] + 1
        totals = masses[left_siblings] + masses[self.table[END, left_siblings]]
        return np.asarray(masses / np.where(totals == 0, 1, totals))

    def mark_first_edges(self, family_indices: IntArray) -> IntArray:
        """Return 1 for each edge that has no edge on the same family above it, and otherwise 0."""
        families = family_indices.take(self.table[FEATURE], mode="clip")  # a lone leaf has none
        families[0] = -1  # the root has no edge
        parents = ancestors = self.table[PARENT]
        is_first = np.ones(len(families), np.int64)
        for _ in range(self.level_count - 2):
            is_first &= families[ancestors] != families
            ancestors = parents[ancestors]
        return is_first

    def compile_kernels(self, cell_masses: FloatArray, instance: Point) -> None:
        """Run every kernel once, on any valid `cell_masses` and `instance`."""
        probabilities = self.compute_edge_probabilities(cell_masses, as_fractions=False)
        distribution = LeafDistribution(self, probabilities, instance)
        next(distribution.iter_samples(0, [NO_TOGGLE]))
        distribution.build_loss_bound(lambda outputs: outputs[0], np.arange(len(instance)))(0, 0, 0)


class LeafDistribution:
    """An `OutputDistribution` with one weighted sample for each group of leaves.

    Parameters
    ----------
    tree
        The tree.
    edge_probabilities
        The result of `tree.compute_edge_probabilities`.
    instance
        The point whose cells the fixed features take.
    """

    def __init__(
        self, tree: PreorderTree, edge_probabilities: NDArray[Any], instance: Point
    ) -> None:
        self._tree, self._edge_probabilities = tree, edge_probabilities
        is_taken = np.empty(len(edge_probabilities), np.bool)
        mark_instance_edges(tree.forest, tree.table, instance, is_taken)
        self._is_taken = is_taken.astype(edge_probabilities.dtype)
        self._feature_count = len(instance)
        self._mask_byte_count = len(instance) // 8 + 1
        self._accumulate = accumulate_probabilities
        if edge_probabilities.dtype != float:  # Numba cannot compile arithmetic on fractions
            self._accumulate = accumulate_probabilities.py_func  # type: ignore[attr-defined]

    def iter_samples(self, fixed: int, toggled: Sequence[Toggle]) -> Iterator[OutputSamples]:
        tree, probabilities = self._tree, self._edge_probabilities
        group_count, mask = tree.outputs.shape[-1], fixed.to_bytes(self._mask_byte_count, "little")
        batch_size = max(1, MAX_BATCH_WEIGHTS // group_count)
        for start in range(0, len(toggled), batch_size):
            batch = toggled[start : start + batch_size]
            togglers = index_toggles(batch, self._feature_count)
            weights = np.zeros((group_count, len(batch)), probabilities.dtype)
            path = np.empty((tree.level_count, len(batch)), probabilities.dtype)
            self._accumulate(
                tree.table, probabilities, self._is_taken, mask, togglers, path, weights
            )
            yield OutputSamples(tree.outputs, weights.T)

    def estimate_cost(self, set_size: int, candidate_count: int, toggle_size: float = 1) -> float:
        group_count: int = self._tree.outputs.shape[-1]
        node_cost = len(self._edge_probabilities) * (5 + candidate_count / 4)
        return 10_000 + node_cost + 150 * candidate_count + 10 * group_count * (3 + candidate_count)

    def build_loss_bound(
        self, compute_losses: Callable[[FloatArray], Any], family_indices: IntArray
    ) -> Callable[[int, int, int], list[float]]:
        """Prepare lower bounds on the expected loss of the supersets of a set of fixed features.

        Parameters
        ----------
        compute_losses
            A function from `PreorderTree.outputs` to the loss of each group.
        family_indices
            The family of each feature. Fixing all the features of a family counts once.

        Returns
        -------
        callable
            A function of the feature bitsets `fixed` and `fixable`, and of `max_count`. It returns
            a bound for each number of additional families from `fixable`, from 0 to `max_count`.
        """
        table, probabilities = self._tree.table, self._edge_probabilities
        losses = np.asarray(compute_losses(self._tree.outputs), float).ravel()
        get_costs = cache(partial(self._tree.mark_first_edges, family_indices))

        def compute_bounds(fixed: int, fixable: int, max_count: int) -> list[float]:
            bounds = np.empty((len(probabilities), max_count + 1))
            fixed_mask = fixed.to_bytes(self._mask_byte_count, "little")
            fixable_mask = fixable.to_bytes(self._mask_byte_count, "little")
            costs = get_costs()
            compute_loss_bounds(
                table,
                probabilities,
                self._is_taken,
                fixed_mask,
                fixable_mask,
                costs,
                losses,
                bounds,
            )
            return list(bounds[0].tolist())

        return compute_bounds
