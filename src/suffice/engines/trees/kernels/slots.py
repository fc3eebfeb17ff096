"""Construction of slots: the segments and conditions that one tree has for one feature.

While a slot is under construction, its records lie just past the end offsets of its group.
"""

import numpy as np

from suffice._utils.arrays import IntArray
from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.evaluation import is_routed_left
from suffice.engines.trees.kernels.layout import (
    DualState,
    FactorGraph,
    FlatForest,
    IndexArray,
    Records,
    SearchContext,
)


@jit_kernel
def add_slots(
    context: SearchContext, group: Records, split_indices: IndexArray, folds_trees: bool
) -> bool:
    """Add a slot to a group for each tree that tests its feature.

    Parameters
    ----------
    context
        The search's memory.
    group
        The last group so far, with its cells merged.
    split_indices
        The feature's reachable splits, as indices into `subtrees.splits`, in increasing order.
    folds_trees
        As in `build_graph`.

    Returns
    -------
    bool
        Whether all the slots fit in the graph's arrays.
    """
    forest, graph, scratch = context.forest, context.graph, context.scratch
    splits, tree_starts = context.subtrees.splits, context.subtrees.tree_starts
    end = 0
    while end < len(split_indices):
        begin, tree = end, splits[split_indices[end]].tree
        while end < len(split_indices) and splits[split_indices[end]].tree == tree:
            end += 1
        slot_splits, first_leaf = split_indices[begin:end], tree_starts[tree]
        leaf_count = np.intp(tree_starts[tree + 1]) - first_leaf
        segment_count = _find_segments(forest, graph, splits, group, slot_splits, scratch.by_cell)
        condition_count = 2 * len(slot_splits) + 1
        capacity = len(graph.entries)
        if (
            group.entry_end + leaf_count > capacity
            or group.condition_end + condition_count > capacity
            or group.link_end + segment_count * (len(slot_splits) + 1) > capacity
        ):
            return False
        entries = graph.entries[group.entry_end : group.entry_end + leaf_count]
        _initialize_slot(graph, group, entries, first_leaf, scratch.by_cell[: segment_count + 1])
        link_end = _refine_conditions(
            forest, graph, splits, group, slot_splits, entries, segment_count, scratch.by_condition
        )
        if folds_trees and len(slot_splits) == leaf_count - 1:  # such a tree needs no messages
            _fold_into_unary(graph, context.state, entries, scratch.by_condition)
            continue
        for index in range(group.condition_end, group.condition_end + condition_count):
            graph.conditions[index].id, graph.conditions[index].slot = index, group.slot_count
            context.state.terms[index] = 0
        for index in range(group.segment_end, group.segment_end + segment_count):
            context.state.messages[index] = 0
        group.entry_end += leaf_count
        group.condition_end += condition_count
        group.segment_end += segment_count
        group.link_end = link_end
        group.slot_count += 1
    return True


@jit_kernel
def _find_segments(
    forest: FlatForest,
    graph: FactorGraph,
    splits: Records,
    group: Records,
    slot_splits: IndexArray,
    boundaries: IntArray,
) -> int:
    """Fill `boundaries` with the cells where a split changes side, and return the segment count."""
    model_cells, directions = graph.model_cells, forest.directions
    unordered_start = graph.merged_cells[forest.features[group.feature].unordered_start]
    boundaries[0], boundaries[1], count = group.cell_start, group.cell_end, 2
    for index in slot_splits:
        node = forest.nodes[splits[index].node]
        count = _insert_sorted(boundaries, count, graph.merged_cells[node.cut])
        for cell in range(max(unordered_start, group.cell_start + 1), group.cell_end):
            is_left = is_routed_left(node, directions, model_cells[cell])
            if is_left != is_routed_left(node, directions, model_cells[cell - 1]):
                count = _insert_sorted(boundaries, count, cell)
    return count - 1


@jit_kernel
def _initialize_slot(
    graph: FactorGraph, group: Records, entries: Records, first_leaf: int, boundaries: IntArray
) -> None:
    """Write the slot's segments, and give every leaf the condition that includes them all."""
    for leaf, entry in enumerate(entries):
        entry.leaf, entry.condition = first_leaf + leaf, group.condition_end
    for index in range(len(boundaries) - 1):
        segment = graph.segments[group.segment_end + index]
        segment.id, segment.slot = group.segment_end + index, group.slot_count
        segment.low, segment.high = boundaries[index], boundaries[index + 1]
        link = graph.links[group.link_end + index]
        link.condition, link.segment = group.condition_end, segment.id


@jit_kernel
def _refine_conditions(
    forest: FlatForest,
    graph: FactorGraph,
    splits: Records,
    group: Records,
    slot_splits: IndexArray,
    entries: Records,
    segment_count: int,
    link_starts: IntArray,
) -> int:
    """Divide a condition in two at each split, and return the end offset of the links."""
    links, first_leaf = graph.links, np.intp(entries[0].leaf)
    condition, end = group.condition_end + 1, group.link_end + segment_count
    link_starts[condition - 1], link_starts[condition] = group.link_end, end
    for index in slot_splits:
        split = splits[index]
        node, parent = forest.nodes[split.node], entries[split.begin - first_leaf].condition
        for is_left, low, high in (
            (True, split.begin, split.middle),
            (False, split.middle, split.end),
        ):
            for link in links[link_starts[parent] : link_starts[parent + 1]]:
                cell = graph.model_cells[graph.segments[link.segment].low]
                if is_routed_left(node, forest.directions, cell) == is_left:
                    links[end].condition, links[end].segment = condition, link.segment
                    end += 1
            for entry in entries[low - first_leaf : high - first_leaf]:
                entry.condition = condition
            condition += 1
            link_starts[condition] = end
    return int(end)


@jit_kernel
def _fold_into_unary(
    graph: FactorGraph, state: DualState, entries: Records, link_starts: IntArray
) -> None:
    """Add the score of each leaf to `state.unary` at the cells that reach it."""
    for entry in entries:
        for link in graph.links[link_starts[entry.condition] : link_starts[entry.condition + 1]]:
            for cell in range(graph.segments[link.segment].low, graph.segments[link.segment].high):
                state.unary[cell] += state.scores[entry.leaf]


@jit_kernel
def _insert_sorted(values: IntArray, count: int, value: int) -> int:
    """Insert `value >= values[0]` in the sorted set `values[:count]`, and return the new count."""
    position = count
    while values[position - 1] > value:
        position -= 1
    if values[position - 1] == value:
        return count
    for index in range(count, position, -1):
        values[index] = values[index - 1]
    values[position] = value
    return count + 1
