"""Branching rules of the search.

A *cut* is a merged cell of one group. It divides the group into the cells below it and the rest.
"""

import numpy as np

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.evaluation import compute_rounded_bound, is_routed_left
from suffice.engines.trees.kernels.layout import PRUNED, SearchContext
from suffice.engines.trees.kernels.messages import gather_max_marginals
from suffice.engines.trees.kernels.reachability import find_reachable_subtrees, update_span
from suffice.engines.trees.kernels.stack import save_state


@jit_kernel
def choose_disagreement_cut(context: SearchContext, cutoff: int) -> tuple[int, int]:
    """Choose the group whose messages vary most among its promising cells.

    The total variation of a group is weighted by its number of slots.

    Parameters
    ----------
    context
        The search's memory.
    cutoff
        The gain to exceed, which must be below `status.dual_bound`.

    Returns
    -------
    tuple
        The group's index, or -1 if the trees agree on every feature; and the cut at the median of
        its variation.
    """
    status, messages, scratch = context.status[0], context.state.messages, context.scratch
    totals, prefix_maxima, jumps = scratch.totals[0], scratch.totals[1], scratch.by_cell
    gap = status.dual_bound - cutoff
    best_score, best_index, cut = 0.0, -1, 0
    for group_index in range(status.group_count):
        group = context.graph.groups[group_index]
        if not group.slot_count:
            continue
        peak = gather_max_marginals(context, group)
        maximum = PRUNED
        for cell in range(group.cell_start, group.cell_end):
            jumps[cell], prefix_maxima[cell] = 0, maximum
            maximum = max(maximum, totals[cell])
        for segment in context.graph.segments[group.segment_start : group.segment_end]:
            if prefix_maxima[segment.low] > PRUNED:  # so an earlier segment of this slot is live
                previous = segment.id - 1
                while messages[previous] == PRUNED:
                    previous -= 1
                jumps[segment.low] += abs(messages[segment.id] - messages[previous])
        # Discount a jump unless there is a cell near the peak on each side of it.
        variation, maximum = 0, PRUNED
        for cell in range(group.cell_end - 1, group.cell_start, -1):
            maximum = max(maximum, totals[cell])
            closeness = max(0.0, 1 + (min(maximum, prefix_maxima[cell]) - peak) / gap)
            jumps[cell] = int(jumps[cell] * min(1.0, 4 * closeness))
            variation += jumps[cell]
        score = float(variation) * group.slot_count
        if score > best_score:
            best_score, best_index, cut = score, group_index, group.cell_start
            cumulative = 0
            while 2 * cumulative < variation:
                cut += 1
                cumulative += jumps[cut]
    return best_index, cut


@jit_kernel
def choose_exact_cut(context: SearchContext, target: float) -> tuple[int, int]:
    """Choose a cut at a reachable split, for a node that messages cannot decide, such as a tie.

    Overwrites `context.subtrees`, and leaves a point of the node in `scratch.point`.

    Parameters
    ----------
    context
        The search's memory. `scratch.point` must hold a point of the box.
    target
        The objective value to exceed.

    Returns
    -------
    tuple
        The group's index and the cut. The index is -1 if the model's own arithmetic cannot exceed
        `target` in this node, or if every tree is constant in it.
    """
    status, graph, box, forest = context.status[0], context.graph, context.box, context.forest
    unary, objective, subtrees = context.state.unary, context.objective, context.subtrees
    for group in graph.groups[: status.group_count]:
        cells = forest.features[group.feature]
        for cell in range(cells.start, cells.stop):
            box.in_node[cell] = box.in_domain[cell] and unary[graph.merged_cells[cell]] != PRUNED
            if box.in_node[cell]:
                context.scratch.point[group.feature] = cell
        update_span(box, cells, group.feature)
    split_count = find_reachable_subtrees(forest, objective, box, subtrees)
    status.step_count += 30 * (split_count + len(forest.roots))
    if not split_count or compute_rounded_bound(forest, objective.weights, subtrees) <= target:
        return -1, 0
    node, directions = forest.nodes[subtrees.splits[0].node], forest.directions
    group_index = 0
    while graph.groups[group_index].feature != node.feature:
        group_index += 1
    cut = np.intp(graph.groups[group_index].cell_start)
    while unary[cut] == PRUNED:
        cut += 1
    side = is_routed_left(node, directions, graph.model_cells[cut])
    while unary[cut] == PRUNED or is_routed_left(node, directions, graph.model_cells[cut]) == side:
        cut += 1
    return group_index, int(cut)


@jit_kernel
def split_node(context: SearchContext, group_index: int, cut: int) -> None:
    """Descend into the side of a cut that holds the peak, and push the other side on the stack.

    Parameters
    ----------
    context
        The search's memory, with capacity for one more frame.
    group_index, cut
        The result of a branching rule.
    """
    status, group = context.status[0], context.graph.groups[group_index]
    unary, totals = context.state.unary, context.scratch.totals[0]
    peak, peak_cell = gather_max_marginals(context, group), np.intp(group.cell_start)
    while totals[peak_cell] < peak:
        peak_cell += 1
    saved_unary = totals
    for cell in range(group.cell_start, group.cell_end):
        saved_unary[cell] = unary[cell]
        if (cell < cut) == (peak_cell < cut):
            unary[cell] = PRUNED
    status.depth += 1
    save_state(context, status.depth)
    for cell in range(group.cell_start, group.cell_end):
        unary[cell] = saved_unary[cell] if (cell < cut) == (peak_cell < cut) else PRUNED
