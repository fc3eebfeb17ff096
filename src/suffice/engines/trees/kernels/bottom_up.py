"""Masked evaluation from the leaves up, which suits small trees.

A node's *vector* holds the leaf that each sample would reach from that node, relative to the root.
It is a blend of its children's vectors, in a branch-free loop that compiles to SIMD instructions.
A candidate blends again only the nodes that test its features, and their ancestors.

An *operand* stands for a node's vector: it is a row of `vectors`, or the bitwise complement of a
leaf if every sample reaches that leaf.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray, FloatArray, IntArray
from suffice._utils.jit.decorators import jit_entry_point, jit_inline_kernel, jit_kernel
from suffice.engines.trees.kernels.evaluation import add_rounded, is_routed_left
from suffice.engines.trees.kernels.layout import (
    SHARED,
    FlatForest,
    MaskedSamples,
    Records,
    make_record_dtype,
)

UInt16 = np.uint16
MISSING_CELL = 2**16 - 1  # adding 1 wraps it from the right of every cut to the left
# A split at which the samples or the candidates diverge. `slot` is the index of its operand, which
# its parent reads. A sample goes left if its entry in `vectors[row]`, plus `shift`, is below `cut`.
# `is_right` is the instance's side, and `next` is the previous split that `candidate` toggles.
ACTIVE_SPLIT = make_record_dtype(np.int64, "slot row shift cut is_fixed is_right candidate next")


class BottomUpBuffers(NamedTuple):
    """Scratch memory of `evaluate_bottom_up`."""

    vectors: NDArray[np.uint16]  # a row of zeros, the cells of each used feature, then node vectors
    has_unordered: BoolArray  # (features,); a sample has an unordered cell other than missing
    splits: Records  # of ACTIVE_SPLIT, in preorder from index 1
    shared: IntArray  # operands with no toggle: the root at 0, split i's children at 2i and 2i + 1
    operands: IntArray  # the same, for the current candidate
    stack: IntArray  # (nodes, 2); a node and its slot
    last_splits: IntArray  # (candidates,); the last split that the candidate toggles, or 0
    values: FloatArray  # (samples,)


@jit_entry_point
def evaluate_bottom_up(
    forest: FlatForest, samples: MaskedSamples, buffers: BottomUpBuffers, totals: FloatArray
) -> None:
    """Add the leaf values of every tree to `totals`, in the model's order and precision.

    Parameters
    ----------
    forest
        The ensemble. Node counts of trees and cell counts of features must fit in 16 bits.
    samples
        The samples, the instance and the candidates.
    buffers
        Scratch memory, whose `vectors[0]` is zero.
    totals
        Of shape (outputs, candidates, samples), initially the base scores.
    """
    _load_samples(forest, samples, buffers)
    for tree in range(len(forest.first_outputs)):
        _add_tree(forest, samples, buffers, tree, totals)


@jit_kernel
def _load_samples(forest: FlatForest, samples: MaskedSamples, buffers: BottomUpBuffers) -> None:
    """Copy each used feature's sampled cells to `vectors`, relative to its first cell."""
    for feature, cells in enumerate(forest.features):
        row = samples.rows[feature]
        if row >= 0:
            sampled, vector, has_unordered = samples.cells[row], buffers.vectors[1 + row], False
            for i in range(len(sampled)):
                is_missing = sampled[i] == cells.stop - 1
                vector[i] = MISSING_CELL if is_missing else sampled[i] - cells.start
                has_unordered |= (sampled[i] >= cells.unordered_start) & ~is_missing
            buffers.has_unordered[feature] = has_unordered


@jit_kernel
def _add_tree(
    forest: FlatForest,
    samples: MaskedSamples,
    buffers: BottomUpBuffers,
    tree: int,
    totals: FloatArray,
) -> None:
    """Add one tree's leaf values to the totals of every candidate."""
    splits, shared, operands = buffers.splits, buffers.shared, buffers.operands
    split_end, free_row = _list_splits(forest, samples, buffers, int(forest.roots[tree]))
    for index in range(split_end - 1, 0, -1):
        split, left, right = splits[index], shared[2 * index], shared[2 * index + 1]
        operand = _blend_children(buffers, split, left, right, split.is_fixed, free_row)
        shared[split.slot] = operands[split.slot] = operand
        free_row += operand == free_row
    for candidate, last_split in enumerate(buffers.last_splits):
        if last_split:
            operand = _blend_candidate(buffers, candidate, last_split, free_row)
            _add_leaf_values(forest, buffers, tree, operand, totals, candidate)
    _add_leaf_values(forest, buffers, tree, shared[0], totals, SHARED)


@jit_kernel
def _list_splits(
    forest: FlatForest, samples: MaskedSamples, buffers: BottomUpBuffers, root: int
) -> tuple[int, int]:
    """Fill `splits` for one tree, and return its end and the first unused row of `vectors`."""
    end, free_row, depth, stack = 1, 1 + len(samples.cells), 1, buffers.stack
    stack[0, 0], stack[0, 1] = root, 0
    for candidate in range(len(buffers.last_splits)):
        buffers.last_splits[candidate] = 0
    while depth:
        depth -= 1
        index, slot = stack[depth, 0], stack[depth, 1]
        node = forest.nodes[index]
        if node.feature < 0:
            buffers.shared[slot] = buffers.operands[slot] = ~(index - root)
            continue
        feature, split = node.feature, buffers.splits[end]
        is_left = is_routed_left(node, forest.directions, samples.instance[feature])
        split.is_fixed, split.candidate = samples.is_fixed[feature], samples.candidates[feature]
        if split.is_fixed and split.candidate == SHARED:
            stack[depth, 0] = node.left if is_left else node.right
            depth += 1
            continue
        split.slot, split.is_right = slot, not is_left
        free_row = _set_comparison(forest, samples, buffers, node, split, free_row)
        if split.candidate != SHARED:
            split.next = buffers.last_splits[split.candidate]
            buffers.last_splits[split.candidate] = end
        stack[depth, 0], stack[depth, 1] = node.right, 2 * end + 1
        stack[depth + 1, 0], stack[depth + 1, 1] = node.left, 2 * end
        end, depth = end + 1, depth + 2
    return end, free_row


@jit_inline_kernel
def _set_comparison(
    forest: FlatForest,
    samples: MaskedSamples,
    buffers: BottomUpBuffers,
    node: Records,
    split: Records,
    free_row: int,
) -> int:
    """Express the test of `node` as one comparison in `split`, and return the first unused row."""
    cells, row = forest.features[node.feature], samples.rows[node.feature]
    if not buffers.has_unordered[node.feature]:
        split.row, split.shift = 1 + row, is_routed_left(node, forest.directions, cells.stop - 1)
        split.cut = node.cut - cells.start + split.shift
        return free_row
    sampled, vector = samples.cells[row], buffers.vectors[free_row]
    for i in range(len(sampled)):
        vector[i] = not is_routed_left(node, forest.directions, sampled[i])
    split.row, split.shift, split.cut = free_row, 0, 1
    return free_row + 1


@jit_inline_kernel
def _blend_candidate(
    buffers: BottomUpBuffers, candidate: int, next_split: int, free_row: int
) -> int:
    """Return the root's operand for `candidate`, whose last toggled split is `next_split`."""
    splits, shared, operands = buffers.splits, buffers.shared, buffers.operands
    # Ascend from each toggled split, last first, until the path meets that of the next one.
    while next_split:
        index, next_split = next_split, splits[next_split].next
        while index > next_split:
            split, left, right = splits[index], 2 * index, 2 * index + 1
            is_fixed = split.is_fixed != (split.candidate == candidate)
            operand = _blend_children(
                buffers, split, operands[left], operands[right], is_fixed, free_row
            )
            operands[left], operands[right] = shared[left], shared[right]
            operands[split.slot], index = operand, split.slot >> 1
            free_row += operand == free_row
    return int(operands[0])


@jit_inline_kernel
def _blend_children(
    buffers: BottomUpBuffers, split: Records, left: int, right: int, is_fixed: bool, free_row: int
) -> int:
    """Return the operand of `split` from those of its children. It may occupy `free_row`."""
    if is_fixed:
        return right if split.is_right else left
    vectors, shift, cut = buffers.vectors, UInt16(split.shift), UInt16(split.cut)
    cells, blended = vectors[np.uintp(split.row)], vectors[np.uintp(free_row)]
    # A leaf operand reads the row of zeros, and a vector operand has the leaf 0.
    left_vector, left_leaf = vectors[max(left, 0)], UInt16(max(~left, 0))
    right_vector, right_leaf = vectors[max(right, 0)], UInt16(max(~right, 0))
    for i in range(len(cells)):
        if_left, if_right = UInt16(left_vector[i] | left_leaf), UInt16(right_vector[i] | right_leaf)
        blended[i] = if_left if UInt16(cells[i] + shift) < cut else if_right
    return free_row


@jit_inline_kernel
def _add_leaf_values(
    forest: FlatForest,
    buffers: BottomUpBuffers,
    tree: int,
    operand: int,
    totals: FloatArray,
    candidate: int,
) -> None:
    """Add the leaves of `operand` to one candidate or, for SHARED, to all that toggle no split."""
    leaves, is_float32 = buffers.vectors[max(operand, 0)], forest.is_float32
    sample_values = buffers.values
    for output in range(forest.values.shape[1]):
        values = forest.values[forest.roots[tree] + max(~operand, 0) :, output]
        by_candidate = totals[forest.first_outputs[tree] + output]
        if candidate != SHARED:
            sums = by_candidate[candidate]
            for i in range(len(sums)):
                sums[i] = add_rounded(sums[i], values[leaves[i]], is_float32)
            continue
        for i in range(len(sample_values)):
            sample_values[i] = values[leaves[i]]
        for index, last_split in enumerate(buffers.last_splits):
            sums = by_candidate[index]
            for i in range(0 if last_split else len(sums)):
                sums[i] = add_rounded(sums[i], sample_values[i], is_float32)
