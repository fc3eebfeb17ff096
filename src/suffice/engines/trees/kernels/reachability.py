"""Restriction of the trees to the leaves that a box reaches.

In these kernels, `cells` is the record `forest.features[feature]`.
"""

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.layout import (
    CellBox,
    FlatForest,
    QuantizedObjective,
    ReachableSubtrees,
    Records,
)


@jit_kernel
def fix_feature(box: CellBox, cells: Records, feature: int, cell: int) -> None:
    """Restrict `feature` to `cell`."""
    span = box.spans[feature]
    box.in_node[cell] = True
    if cell < cells.unordered_start:
        span.first, span.last, span.unordered_start, span.stop = cell, cell, 0, 0
    else:
        span.first, span.last, span.unordered_start, span.stop = cells.stop, -1, cell, cell + 1


@jit_kernel
def free_feature(box: CellBox, cells: Records, feature: int) -> None:
    """Allow `feature` every cell of its domain."""
    allowed = box.in_node[cells.start : cells.stop]
    domain = box.in_domain[cells.start : cells.stop]
    for cell in range(len(allowed)):
        allowed[cell] = domain[cell]
    update_span(box, cells, feature)


@jit_kernel
def update_span(box: CellBox, cells: Records, feature: int) -> None:
    """Fit the span of `feature` to its allowed cells."""
    first, last, stop = cells.start, cells.unordered_start - 1, cells.stop
    while first <= last and not box.in_node[first]:
        first += 1
    while last >= first and not box.in_node[last]:
        last -= 1
    while stop > cells.unordered_start and not box.in_node[stop - 1]:
        stop -= 1
    if first > last:  # no ordered cell is allowed, so none may reach either child of a split
        first, last = cells.stop, -1
    span = box.spans[feature]
    span.first, span.last = first, last
    span.unordered_start, span.stop = cells.unordered_start, stop


@jit_kernel
def find_reachable_subtrees(
    forest: FlatForest, objective: QuantizedObjective, box: CellBox, subtrees: ReachableSubtrees
) -> int:
    """List the leaves and splits that a box reaches, and merge sibling leaves of equal value.

    Parameters
    ----------
    forest, objective
        The ensemble, and the objective whose weights say which outputs matter.
    box
        The box, with `allowed` and `spans` set.
    subtrees
        The output: `leaves`, `tree_starts` and `splits`.

    Returns
    -------
    int
        The number of splits.
    """
    nodes, directions, spans, allowed = forest.nodes, forest.directions, box.spans, box.in_node
    leaves, splits, pending = subtrees.leaves, subtrees.splits, subtrees.pending
    leaf_count = split_count = 0
    for tree in range(len(forest.first_outputs)):
        subtrees.tree_starts[tree] = leaf_count
        index, depth = forest.roots[tree], 0
        while True:
            # Descend to the leftmost reachable leaf.
            while nodes[index].feature >= 0:
                node = nodes[index]
                span = spans[np.uintp(node.feature)]
                reaches_left, reaches_right = span.first < node.cut, span.last >= node.cut
                for cell in range(span.unordered_start, span.stop):
                    if allowed[cell]:
                        reaches_left |= directions[node.direction_offset + cell]
                        reaches_right |= not directions[node.direction_offset + cell]
                if reaches_left and reaches_right:
                    split = splits[split_count]
                    split.node, split.tree, split.begin, split.middle = index, tree, leaf_count, 0
                    pending[depth] = split_count
                    depth += 1
                    split_count += 1
                index = node.left if reaches_left else node.right
            leaves[leaf_count] = index
            leaf_count += 1
            # Close each split whose right subtree is complete. `middle` is 0 until that is entered.
            while depth and splits[pending[depth - 1]].middle:
                depth -= 1
                split = splits[pending[depth]]
                split.end = leaf_count
                left_leaf, right_leaf = leaves[split.begin], leaves[split.middle]
                if (
                    objective.gains[left_leaf] == objective.gains[right_leaf]
                    and leaf_count - split.begin == 2
                    and _are_leaves_equal(
                        forest.values[left_leaf],
                        forest.values[right_leaf],
                        objective.weights[forest.first_outputs[tree] :],
                    )
                ):
                    leaf_count -= 1
                    split_count -= 1
            if not depth:
                break
            split = splits[pending[depth - 1]]
            split.middle = leaf_count
            index = nodes[split.node].right
    subtrees.tree_starts[len(forest.first_outputs)] = leaf_count
    return split_count


@jit_kernel
def _are_leaves_equal(left: FloatArray, right: FloatArray, weights: FloatArray) -> bool:
    """Return whether two leaves have equal values in every output of nonzero weight."""
    for output in range(len(left)):
        if weights[output] != 0 and left[output] != right[output]:
            return False
    return True
