"""Shapley values from counts of background rows by pattern, as in Woodelf (Nadel and Wettenstein).

Each distinct player on the path to a split has a *slot*. A row's *pattern* at the split has bit 0
set if the row goes left there, and bit `slot + 1` if it violates that player above the split. Rows
with one pattern are interchangeable for the split's leaves, and a small tree has few patterns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray, IntArray
from suffice._utils.jit.decorators import jit_entry_point, jit_inline_kernel, jit_kernel
from suffice.engines.trees.kernels.layout import CellArray, FlatForest, Records, make_record_dtype
from suffice.engines.trees.shapley.kernels.game import TreeGame, compute_leaf_payoff

type PatternArray = NDArray[np.uint16]

MAX_SLOT_COUNT = 15
PATTERN_COUNT = 2 ** (MAX_SLOT_COUNT + 1)
LANE_COUNT = 4  # counters for each pattern, so that consecutive increments are independent

# Splits are listed in preorder. `slot_count` includes the split's own `slot`.
PATH_SPLIT = make_record_dtype(
    np.int64, "tree node depth slot slot_count parent_slot is_left_child has_leaf"
)


class PatternTable(NamedTuple):
    """The number of background rows with each pattern, at each split that has a leaf."""

    splits: Records  # (splits,) of PATH_SPLIT, for whole trees
    starts: IntArray  # (splits + 1,); the range of each split's entries
    patterns: PatternArray  # (entries,)
    counts: CellArray  # (entries,)


@jit_entry_point
def count_patterns(
    forest: FlatForest,
    game: TreeGame,
    table: PatternTable,
    cells: CellArray,
    path_patterns: PatternArray,
    histogram: CellArray,
) -> None:
    """Fill in `table` for the background rows `cells`.

    Parameters
    ----------
    forest, game
        The ensemble and the game.
    table
        It has its `splits`, a first start of 0, and capacity for `LANE_COUNT` times the entries.
    cells
        A matrix of cells.
    path_patterns
        Zeros of shape (greatest depth + 2, rows).
    histogram
        `PATTERN_COUNT * LANE_COUNT` zeros, which are restored.
    """
    size = 0
    for index in range(len(table.splits)):
        split = table.splits[index]
        _compute_patterns(forest, game, split, cells, path_patterns)
        patterns = path_patterns[split.depth + 1]
        if split.has_leaf:
            stop = size  # of the patterns that were seen, once for each lane
            for row in range(len(patterns)):
                counter = np.uintp(patterns[row] * LANE_COUNT + (row & (LANE_COUNT - 1)))
                count = histogram[counter]
                histogram[counter] = count + 1
                if not count:
                    table.patterns[stop] = patterns[row]
                    stop += 1
            for pattern in table.patterns[size:stop]:
                count = 0
                for bucket in range(pattern * LANE_COUNT, (pattern + 1) * LANE_COUNT):
                    count += histogram[bucket]
                    histogram[bucket] = 0
                if count:
                    table.patterns[size], table.counts[size] = pattern, count
                    size += 1
        table.starts[index + 1] = size


@jit_entry_point
def add_from_patterns(
    forest: FlatForest,
    game: TreeGame,
    table: PatternTable,
    cells: CellArray,
    path_patterns: PatternArray,
    first_rows: CellArray,
    slot_players: IntArray,
    slot_values: FloatArray,
    totals: FloatArray,
) -> None:
    """Add the Shapley values of a table's trees, summed over its background rows, to `totals`.

    Parameters
    ----------
    forest, game, path_patterns
        As for `count_patterns`.
    table
        The background rows.
    cells
        The matrix of the foreground rows' cells.
    first_rows
        `PATTERN_COUNT` zeros, which are restored. In between, an entry is 1 plus the first
        foreground row with that pattern.
    slot_players, slot_values
        Scratch arrays of shape (`MAX_SLOT_COUNT`,) and (foreground rows, `MAX_SLOT_COUNT`).
    totals
        Of shape (foreground rows, players).
    """
    for index in range(len(table.splits)):
        split = table.splits[index]
        _compute_patterns(forest, game, split, cells, path_patterns)
        patterns = path_patterns[split.depth + 1]
        slot_players[split.slot] = game.players[forest.nodes[split.node].feature]
        if not split.has_leaf:
            continue
        for row in range(len(patterns)):
            pattern = patterns[row]
            if not first_rows[pattern]:
                first_rows[pattern] = row + 1
                _compute_slot_values(forest, game, table, index, pattern, slot_values[row])
            first_row = np.uintp(first_rows[pattern] - 1)
            for slot in range(split.slot_count):
                totals[row, np.uintp(slot_players[slot])] += slot_values[first_row, slot]
        for pattern in patterns:
            first_rows[pattern] = 0


@jit_inline_kernel
def _compute_patterns(
    forest: FlatForest, game: TreeGame, split: Records, cells: CellArray, path: PatternArray
) -> None:
    """Derive each row's pattern at `split` from that at its parent, and store it in `path`."""
    node = forest.nodes[split.node]
    column = cells[game.cell_rows[node.feature]]
    parents, patterns = path[split.depth], path[split.depth + 1]
    cut, unordered_start = node.cut, node.unordered_start
    is_left_child, parent_bit = np.uint16(split.is_left_child), np.uint16(2 << split.parent_slot)
    max_cell = np.int32(0)
    for row in range(len(column)):  # in narrow types and without lookups, so that it is vectorized
        parent, cell = parents[row], column[row]
        violation = np.uint16(np.uint16((parent ^ is_left_child) & 1) * parent_bit)
        patterns[row] = np.uint16(parent & 0xFFFE) | violation | np.uint16(cell < cut)
        max_cell = max(max_cell, cell)
    if max_cell >= unordered_start:
        directions, offset = forest.directions, node.direction_offset
        for row in range(len(column)):
            is_left = directions[np.uintp(offset + max(column[row], unordered_start))]
            patterns[row] |= is_left & (column[row] >= unordered_start)


@jit_kernel
def _compute_slot_values(
    forest: FlatForest,
    game: TreeGame,
    table: PatternTable,
    index: int,
    pattern: int,
    values: FloatArray,
) -> None:
    """Set each slot's value from the leaves of split `index`, for one foreground `pattern`."""
    split = table.splits[index]
    node = forest.nodes[split.node]
    for slot in range(split.slot_count):
        values[slot] = 0.0
    for is_left in range(2):
        leaf = node.left if is_left else node.right
        if forest.nodes[leaf].feature >= 0:
            continue
        payoff = compute_leaf_payoff(forest, game, split.tree, leaf)
        foreground = _find_violations(pattern, is_left, split.slot)
        foreground_count, loss = _count_bits(foreground), 0.0
        for entry in range(table.starts[index], table.starts[index + 1] if payoff else 0):
            background = _find_violations(table.patterns[np.uintp(entry)], is_left, split.slot)
            if foreground & background:
                continue
            background_count, total = _count_bits(background), payoff * table.counts[entry]
            loss += total * game.order_fractions[background_count, foreground_count - 1]
            gain = total * game.order_fractions[background_count - 1, foreground_count]
            for slot in range(split.slot_count):
                values[slot] += gain * (background >> slot & 1)
        for slot in range(split.slot_count):
            values[slot] -= loss * (foreground >> slot & 1)


@jit_inline_kernel
def _find_violations(pattern: int, is_left: int, slot: int) -> int:
    """Return the slots that `pattern` violates at one child of a split that has `slot`."""
    bits = np.int64(pattern)
    return bits >> 1 | ((bits ^ is_left) & 1) << slot  # type: ignore[return-value]


@jit_inline_kernel
def _count_bits(bits: int) -> int:
    """Return the number of set bits, by a loop that LLVM turns into one instruction."""
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count
