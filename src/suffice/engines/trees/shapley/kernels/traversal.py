"""Shapley values by one traversal of each tree for each foreground row.

The background rows descend together, as a range of a permutation that each split partitions. Where
they part from the foreground row, the split's player is assigned to either side in turn. Memory is
linear in the rows and in the depth, so this kernel suits any tree.
"""

from typing import Any

import numpy as np

from suffice._utils.arrays import BoolArray, FloatArray, IntArray
from suffice._utils.jit.decorators import jit_entry_point, jit_inline_kernel
from suffice.engines.trees.kernels.evaluation import is_routed_left
from suffice.engines.trees.kernels.layout import CellArray, FlatForest, Records, make_record_dtype
from suffice.engines.trees.shapley.kernels.game import TreeGame, compute_leaf_payoff

UNASSIGNED, FOREGROUND, BACKGROUND = 0, 1, 2  # the row that a player's features come from

# The rows order[start:stop] reach `node` under the first `assigned_count` assignments of the
# current path, and that of `player` to `side` unless it is UNASSIGNED.
VISIT = make_record_dtype(np.int64, "node start stop assigned_count player side")


@jit_entry_point
def add_by_traversal(
    forest: FlatForest,
    game: TreeGame,
    trees: IntArray,
    foreground: CellArray,
    background: CellArray,
    stack: Records,
    scratch: IntArray,
    order: CellArray,
    totals: FloatArray,
) -> None:
    """Add the Shapley values of some trees, summed over the background rows, to `totals`.

    Parameters
    ----------
    forest, game
        The ensemble and the game.
    trees
        The indices of the trees.
    foreground, background
        Matrices of cells.
    stack
        Capacity for two `VISIT` records for each level of the deepest tree, and one more.
    scratch
        Zeros of shape (2, players).
    order
        A permutation of the background rows, which is permuted further.
    totals
        Of shape (foreground rows, players).
    """
    sides, assigned = scratch[0], scratch[1]
    assigned_count = foreground_count = 0
    for row in range(foreground.shape[1]):
        for tree in trees:
            root = np.int64(forest.roots[tree])
            size = _push_visit(stack, 0, root, 0, len(order), 0, 0, UNASSIGNED)
            while size:
                size -= 1
                visit = stack[size]
                index, start, stop = visit.node, visit.start, visit.stop
                while assigned_count > visit.assigned_count:
                    assigned_count -= 1
                    foreground_count -= sides[assigned[assigned_count]] == FOREGROUND
                    sides[assigned[assigned_count]] = UNASSIGNED
                if visit.side != UNASSIGNED:
                    sides[visit.player], assigned[assigned_count] = visit.side, visit.player
                    foreground_count += visit.side == FOREGROUND
                    assigned_count += 1

                # Follow the foreground row, and leave the other branches on the stack.
                while start < stop and forest.nodes[index].feature >= 0:
                    node = forest.nodes[index]
                    player, cell_row = game.players[node.feature], game.cell_rows[node.feature]
                    is_left = is_routed_left(node, forest.directions, foreground[cell_row, row])
                    index = np.int64(node.left if is_left else node.right)
                    if sides[player] == FOREGROUND:
                        continue
                    column, rows = background[cell_row], order[start:stop]
                    middle = start + _partition_rows(node, forest.directions, column, rows, is_left)
                    if middle < stop:
                        sibling = np.int64(node.right if is_left else node.left)
                        side = UNASSIGNED
                        if sides[player] == UNASSIGNED:
                            side = BACKGROUND
                            size = _push_visit(
                                stack, size, index, middle, stop, assigned_count, player, FOREGROUND
                            )
                        size = _push_visit(
                            stack, size, sibling, middle, stop, assigned_count, player, side
                        )
                    stop = middle

                if start < stop:
                    payoff = (stop - start) * compute_leaf_payoff(forest, game, tree, index)
                    background_count = assigned_count - foreground_count
                    gain = payoff * game.order_fractions[foreground_count - 1, background_count]
                    loss = payoff * game.order_fractions[foreground_count, background_count - 1]
                    for position in range(assigned_count):
                        player = assigned[position]
                        totals[row, player] += gain if sides[player] == FOREGROUND else -loss


@jit_inline_kernel
def _partition_rows(
    node: Records, directions: BoolArray, column: CellArray, rows: CellArray, is_left: bool
) -> int:
    """Move the `rows` that `node` sends to the side `is_left` to the front, and count them."""
    cut, unordered_start, count = node.cut, node.unordered_start, 0
    for position in range(len(rows)):
        row = rows[position]
        cell = column[np.uint32(row)]
        goes_left = cell < cut if cell < unordered_start else is_routed_left(node, directions, cell)
        rows[position], rows[np.uintp(count)] = rows[np.uintp(count)], row
        count += goes_left == is_left
    return count


@jit_inline_kernel
def _push_visit(
    stack: Records, size: int, node: Any, start: int, stop: int, count: int, player: int, side: int
) -> int:
    """Write a `VISIT` at `size`, and return the stack's new size."""
    visit = stack[size]
    visit.node, visit.start, visit.stop = node, start, stop
    visit.assigned_count, visit.player, visit.side = count, player, side
    return size + 1
