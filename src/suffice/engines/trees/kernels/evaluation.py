"""Evaluation in the model's own arithmetic: trees are added in its order and its precision."""

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray
from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.layout import CellArray, FlatForest, ReachableSubtrees, Records


@jit_kernel
def is_routed_left(node: Records, directions: BoolArray, cell: int) -> bool:
    """Return whether the split `node` sends `cell` to its left child."""
    if cell >= node.unordered_start:
        return bool(directions[np.uintp(node.direction_offset + cell)])
    return bool(cell < node.cut)


@jit_kernel
def get_feature_bit(feature: int) -> int:
    """Return the bit of `feature` in `FlatForest.path_masks`."""
    return 1 << (feature & 63)


@jit_kernel
def find_leaves(forest: FlatForest, point: CellArray, reference: CellArray) -> None:
    """Fill in the leaves of a traced point.

    Parameters
    ----------
    forest
        The ensemble.
    point
        The traced point to complete.
    reference
        A traced point. Its known leaves are reused where their paths test no differing feature.
    """
    nodes, directions, feature_count = forest.nodes, forest.directions, len(forest.features)
    changed_mask = 0
    for feature in range(feature_count):
        changed_mask |= get_feature_bit(feature) * (point[feature] != reference[feature])
    leaves, reference_leaves = point[feature_count:], reference[feature_count:]
    for tree in range(len(forest.first_outputs)):
        index = np.uint32(reference_leaves[tree])
        if reference_leaves[tree] < 0 or forest.path_masks[index] & changed_mask:
            index = forest.roots[tree]
            while nodes[index].feature >= 0:
                node = nodes[index]
                is_left = is_routed_left(node, directions, point[np.uintp(node.feature)])
                index = node.left if is_left else node.right
        leaves[tree] = index


@jit_kernel
def compute_output(forest: FlatForest, point: CellArray, output: int) -> float:
    """Return the raw output of index `output`, at a traced point whose leaves are known."""
    leaves, leaf_width = point[len(forest.features) :], forest.values.shape[1]
    total = forest.base_scores[output]
    for tree, first_output in enumerate(forest.first_outputs):
        if first_output <= output < first_output + leaf_width:
            value = forest.values[np.uint32(leaves[tree]), output - first_output]
            total = add_rounded(total, value, forest.is_float32)
    return float(total)


@jit_kernel
def evaluate_objective(forest: FlatForest, weights: FloatArray, point: CellArray) -> float:
    """Return the weighted sum of the outputs at a traced point; 0 if `divisor` rounds it away."""
    weighted_sum = divided_sum = 0.0
    for output, weight in enumerate(weights):
        if weight:
            total = compute_output(forest, point, output)
            weighted_sum += weight * total
            divided_sum += weight * (total / forest.divisor)
    return weighted_sum if divided_sum else 0.0


@jit_kernel
def compute_rounded_bound(
    forest: FlatForest, weights: FloatArray, subtrees: ReachableSubtrees
) -> float:
    """Add up each tree's best reachable leaf as the model would.

    Parameters
    ----------
    forest, weights
        The ensemble, and the weight of each output.
    subtrees
        The reachable leaves.

    Returns
    -------
    float
        An exact upper bound on `evaluate_objective`, because rounded addition is monotone.
    """
    weighted_sum = divided_sum = 0.0
    for output, weight in enumerate(weights):
        if not weight:
            continue
        total, sign = forest.base_scores[output], 1.0 if weight >= 0 else -1.0
        for tree, first_output in enumerate(forest.first_outputs):
            if first_output <= output < first_output + forest.values.shape[1]:
                best_value = -np.inf
                for leaf in range(subtrees.tree_starts[tree], subtrees.tree_starts[tree + 1]):
                    value = forest.values[subtrees.leaves[leaf], output - first_output]
                    best_value = max(best_value, sign * value)
                total = add_rounded(total, sign * best_value, forest.is_float32)
        weighted_sum += weight * total
        divided_sum += weight * (total / forest.divisor)
    return weighted_sum if divided_sum else 0.0


@jit_kernel
def add_rounded(total: float, value: float, is_float32: bool) -> float:
    """Return `total + value`, rounded to float32 if `is_float32`."""
    return np.float64(np.float32(total + value)) if is_float32 else total + value


@jit_kernel
def copy_array(source: Records, target: Records) -> None:
    """Copy the 1-D array `source` to the start of `target`."""
    for index in range(len(source)):
        target[index] = source[index]
