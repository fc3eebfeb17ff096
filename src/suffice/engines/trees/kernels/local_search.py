"""Primal heuristics, which raise the lower bound by changing one feature at a time.

References
----------
Besag, "On the Statistical Analysis of Dirty Pictures", 1986 (iterated conditional modes).
"""

import numpy as np

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.evaluation import (
    copy_array,
    evaluate_objective,
    find_leaves,
    get_feature_bit,
    is_routed_left,
)
from suffice.engines.trees.kernels.layout import PENALTY, CellArray, Records, SearchContext
from suffice.engines.trees.kernels.messages import gather_max_marginals, scatter_messages
from suffice.engines.trees.kernels.stack import restore_state, save_state

MAX_PASSES = 4  # over all free features


@jit_kernel
def find_best_move(context: SearchContext, point: CellArray, feature: int) -> tuple[int, int]:
    """Find the best cell of one feature's domain, with all other features held constant.

    It reads the whole trees and needs no factor graph. Most refutations need nothing more.

    Parameters
    ----------
    context
        The search's memory, with `box.in_domain` set.
    point
        A traced point whose leaves are known.
    feature
        The index of the feature to move.

    Returns
    -------
    tuple
        The cell, and the increase in gain from moving to it; the point's cell and 0 if none helps.
    """
    forest, domain, gains = context.forest, context.box.in_domain, context.objective.gains
    nodes, directions, cells = forest.nodes, forest.directions, forest.features[feature]
    differences = context.scratch.by_cell  # its prefix sums are the increase at each cell
    for cell in range(cells.start, cells.stop + 1):
        differences[cell] = 0
    for tree, leaf in enumerate(point[len(forest.features) :][: len(forest.first_outputs)]):
        if not forest.path_masks[np.uint32(leaf)] & get_feature_bit(feature):
            continue
        # The cells [low, high) all reach one leaf. The walk for `low` determines `high`.
        low = cells.start
        while low < cells.stop:
            high = cells.unordered_start if low < cells.unordered_start else low + 1
            if low < cells.unordered_start or domain[low]:
                index = forest.roots[tree]
                while nodes[index].feature >= 0:
                    node = nodes[index]
                    cell = point[np.uintp(node.feature)]
                    if node.feature == feature:
                        cell = low
                        high = min(high, node.cut) if low < node.cut else high
                    index = node.left if is_routed_left(node, directions, cell) else node.right
                increase = gains[index] - gains[np.uint32(leaf)]
                differences[low] += increase
                differences[high] -= increase
            low = high
    best_cell, best_increase, cell_increase = point[feature], 0, 0
    for cell in range(cells.start, cells.stop):
        cell_increase += differences[cell]
        if cell_increase > best_increase and domain[cell]:
            best_cell, best_increase = cell, cell_increase
    return best_cell, best_increase


@jit_kernel
def run_local_search(context: SearchContext, witness: CellArray, from_witness: bool) -> None:
    """Run coordinate ascent on the factor graph, and then restore the dual state.

    A feature is clamped by messages that penalize its other cells, so the max-marginals of one
    feature are exact once all the others are clamped.

    Parameters
    ----------
    context
        The search's memory, with capacity for one more frame.
    witness
        The best traced point so far, which is improved in place.
    from_witness
        Start from `witness`. If false, the first pass decodes a point from the messages.
    """
    status, graph, point = context.status[0], context.graph, context.scratch.point
    save_state(context, status.depth + 1)
    copy_array(witness, point)
    if from_witness:
        for group in graph.groups[: status.group_count]:
            _clamp_feature(context, group, graph.merged_cells[point[group.feature]])
    stable_count, totals = 0, context.scratch.totals[0]
    for iteration in range(MAX_PASSES * status.group_count):
        group = graph.groups[iteration % status.group_count]
        peak, cell = gather_max_marginals(context, group), graph.merged_cells[point[group.feature]]
        can_improve = totals[cell] < peak
        if can_improve:
            cell = group.cell_start
            while totals[cell] < peak:
                cell += 1
            point[group.feature] = graph.model_cells[cell]
        if can_improve or (iteration < status.group_count and not from_witness):
            _clamp_feature(context, group, cell)
            stable_count = 0
        stable_count += 1
        if stable_count >= status.group_count:
            break
    restore_state(context, status.depth + 1)
    update_witness(context, witness)


@jit_kernel
def update_witness(context: SearchContext, witness: CellArray) -> None:
    """Replace the witness with `scratch.point` if that is better in the model's own arithmetic.

    Parameters
    ----------
    context
        The search's memory. `scratch.point` must hold a point of the box.
    witness
        The traced point that attains `status.lower_bound`.
    """
    status, point = context.status[0], context.scratch.point
    find_leaves(context.forest, point, witness)
    value = evaluate_objective(context.forest, context.objective.weights, point)
    status.step_count += 10 * len(context.forest.roots)
    if value > status.lower_bound:
        status.lower_bound = value
        copy_array(point, witness)


@jit_kernel
def _clamp_feature(context: SearchContext, group: Records, cell: int) -> None:
    """Penalize each segment of `group` that does not contain the merged cell `cell`."""
    for segment in context.graph.segments[group.segment_start : group.segment_end]:
        context.state.messages[segment.id] = 0 if segment.low <= cell < segment.high else PENALTY
    scatter_messages(context, group)
