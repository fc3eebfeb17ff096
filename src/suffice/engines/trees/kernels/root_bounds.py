"""A vectorized upper bound for the same box around many rows: the sum of each tree's best leaf."""

import numpy as np

from suffice._utils.arrays import BoolArray, IntArray
from suffice._utils.jit.decorators import jit_entry_point
from suffice.engines.trees.kernels.evaluation import is_routed_left
from suffice.engines.trees.kernels.layout import MIN_SCORE, CellArray, FlatForest


@jit_entry_point
def sum_best_gains(
    forest: FlatForest, gains: IntArray, is_free: BoolArray, cells: CellArray, level_count: int
) -> IntArray:
    """Sum, for each row, the best gain that each tree can reach.

    Parameters
    ----------
    forest, gains
        The ensemble, and the gain of each of its nodes.
    is_free
        Of shape (features,). A free feature may take any cell, even one outside its domain.
    cells
        The rows' cells, of shape (features, rows).
    level_count
        The number of levels of the deepest tree.

    Returns
    -------
    ndarray
        An upper bound on the gain of each row's box.
    """
    row_count = cells.shape[1]
    totals, best_gains = np.zeros(row_count, np.int64), np.empty(row_count, np.int64)
    # Each stack entry is a node, the index of the mask of the rows that reach it, and the last
    # mask index in use. Mask 0 is always all true.
    masks = np.ones((2 * level_count + 1, row_count), np.bool_)
    stack = np.empty((level_count + 1, 3), np.int64)
    for tree in range(len(forest.first_outputs)):
        best_gains[:] = MIN_SCORE
        stack[0, 0], stack[0, 1], stack[0, 2], depth = forest.roots[tree], 0, 0, 1
        while depth:
            depth -= 1
            index, mask, last_mask = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            node, reaches = forest.nodes[index], masks[mask]
            if node.feature < 0:
                gain = gains[index]
                for row in range(row_count):
                    best_gains[row] = max(best_gains[row], gain if reaches[row] else MIN_SCORE)
                continue
            left = right = mask
            any_left = any_right = True
            if not is_free[node.feature]:
                left, right, last_mask = last_mask + 1, last_mask + 2, last_mask + 2
                row_cells, is_left, is_right = cells[node.feature], masks[left], masks[right]
                cut, unordered_start, max_cell = node.cut, node.unordered_start, np.int32(0)
                any_left = any_right = False
                for row in range(row_count):
                    is_left[row] = reaches[row] & (row_cells[row] < cut)
                    max_cell = max(max_cell, row_cells[row])
                if max_cell >= unordered_start:
                    for row in range(row_count):
                        is_left[row] = reaches[row] and is_routed_left(
                            node, forest.directions, row_cells[row]
                        )
                for row in range(row_count):
                    is_right[row] = reaches[row] ^ is_left[row]
                    any_left |= is_left[row]
                    any_right |= is_right[row]
            if any_left:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = node.left, left, last_mask
                depth += 1
            if any_right:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = node.right, right, last_mask
                depth += 1
        totals += best_gains
    return totals
