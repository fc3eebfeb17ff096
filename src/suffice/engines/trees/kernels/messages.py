"""Bound tightening by block coordinate descent on a dual decomposition, as in MPLP.

Each tree is a subproblem, and messages make the trees agree on one feature at a time. The
*max-marginal* of a cell is the best total score of the trees when the feature takes that cell.
`update_messages` preserves the invariant of `layout`.

References
----------
Globerson and Jaakkola, "Fixing Max-Product: Convergent Message Passing Algorithms for MAP
LP-Relaxations", 2007.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from suffice._utils.arrays import IntArray
from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.layout import (
    MIN_SCORE,
    PENALTY,
    PRUNED,
    FactorGraph,
    Records,
    SearchContext,
)


@jit_kernel
def find_best_leaf_scores(
    graph: FactorGraph, group: Records, scores: IntArray, best_scores: IntArray
) -> None:
    """Find, for each condition of a group, the best score of a leaf that has it.

    Parameters
    ----------
    graph, group
        The factor graph, and one of its groups.
    scores
        The score of each reachable leaf.
    best_scores
        The output, by condition.
    """
    for condition in graph.conditions[group.condition_start : group.condition_end]:
        best_scores[condition.id] = MIN_SCORE
    for entry in graph.entries[group.entry_start : group.entry_end]:
        best_scores[entry.condition] = max(best_scores[entry.condition], scores[entry.leaf])


@jit_kernel
def gather_max_marginals(context: SearchContext, group: Records) -> int:
    """Compute the max-marginal of each merged cell of a group.

    Parameters
    ----------
    context
        The search's memory. `scratch.by_segment` receives each tree's contribution, and
        `scratch.totals[0]` the max-marginals.
    group
        A record of `graph.groups`.

    Returns
    -------
    int
        The peak, which is the greatest max-marginal.
    """
    graph, state, scratch = context.graph, context.state, context.scratch
    best_scores, marginals, differences = scratch.by_condition, scratch.by_segment, scratch.by_cell
    segments = graph.segments[group.segment_start : group.segment_end]
    find_best_leaf_scores(graph, group, state.scores, best_scores)
    for segment in segments:
        marginals[segment.id] = PENALTY
    for link in graph.links[group.link_start : group.link_end]:
        score = best_scores[link.condition] - state.terms[link.condition]
        marginals[link.segment] = max(marginals[link.segment], score)
    for cell in range(group.cell_start, group.cell_end):
        differences[cell] = 0
    differences[group.cell_end] = 0
    for segment in segments:
        differences[segment.low] += marginals[segment.id]
        differences[segment.high] -= marginals[segment.id]
    totals, unary, prefix_sum, peak = scratch.totals[0], state.unary, 0, PRUNED
    for cell in range(group.cell_start, group.cell_end):
        prefix_sum += differences[cell]
        totals[cell] = PRUNED if unary[cell] == PRUNED else max(unary[cell] + prefix_sum, PRUNED)
        peak = max(peak, totals[cell])
    record_count = group.entry_end - group.entry_start + group.link_end - group.link_start
    context.status[0].step_count += 50 + 2 * record_count
    return peak


@jit_kernel
def scatter_messages(context: SearchContext, group: Records) -> None:
    """Update the terms and the leaf scores after the messages of `group` have changed."""
    graph, state, maxima = context.graph, context.state, context.scratch.by_condition
    conditions = graph.conditions[group.condition_start : group.condition_end]
    for condition in conditions:
        maxima[condition.id] = PRUNED
    for link in graph.links[group.link_start : group.link_end]:
        maxima[link.condition] = max(maxima[link.condition], state.messages[link.segment])
    term_changes = maxima
    for condition in conditions:
        term = maxima[condition.id]
        term_changes[condition.id] = term - state.terms[condition.id]
        state.terms[condition.id] = term
    for entry in graph.entries[group.entry_start : group.entry_end]:
        state.scores[entry.leaf] += term_changes[entry.condition]


@jit_kernel
def update_messages(context: SearchContext, group_index: int, cutoff: int) -> None:
    """Make the trees that test one feature agree on it. `status.dual_bound` never increases.

    Parameters
    ----------
    context
        The search's memory.
    group_index
        The index of the feature's group.
    cutoff
        Cells in which the gain cannot exceed this are pruned.
    """
    status, state, group = context.status[0], context.state, context.graph.groups[group_index]
    totals, marginals = context.scratch.totals, context.scratch.by_segment
    peak = gather_max_marginals(context, group)
    status.dual_bound += peak - state.peaks[group_index]
    state.peaks[group_index] = peak
    prune_threshold = peak - max(status.dual_bound - cutoff, 1)
    for cell in range(group.cell_start, group.cell_end):
        if totals[0, cell] <= prune_threshold:
            totals[0, cell] = state.unary[cell] = PRUNED
    if not group.slot_count:
        return

    # Build the sparse table, which gives the maximum over any segment in two lookups.
    level, width = 0, 1
    while 2 * width <= group.cell_end - group.cell_start:
        source, target = totals[level, group.cell_start :], totals[level + 1, group.cell_start :]
        for cell in range(group.cell_end - group.cell_start - 2 * width + 1):
            target[cell] = max(source[cell], source[np.uintp(cell + width)])
        level, width = level + 1, 2 * width

    # Slightly less than an equal fraction, so that the shares of a loss never sum to more than it.
    fraction = (1 - 1e-12) / group.slot_count
    for segment in context.graph.segments[group.segment_start : group.segment_end]:
        row = np.uintp(63 - leading_zeros(np.int64(segment.high - segment.low)))
        maximum = max(totals[row, segment.low], totals[row, segment.high - (np.uintp(1) << row)])
        share = int((maximum - peak) * fraction)
        state.messages[segment.id] = PRUNED if maximum == PRUNED else share - marginals[segment.id]
    scatter_messages(context, group)
