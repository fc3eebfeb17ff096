"""Removal of the parts of the factor graph that cannot exceed the cutoff.

Records are only permuted within their group, so restoring the group's end offsets undoes it. A leaf
or segment is *live* if it has not been pruned.
"""

import numpy as np

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.layout import MIN_SCORE, PRUNED, Records, SearchContext
from suffice.engines.trees.kernels.messages import find_best_leaf_scores


@jit_kernel
def prune_graph(context: SearchContext, cutoff: int) -> None:
    """Drop the leaves that cannot exceed the gain `cutoff`, and the slots left with no effect."""
    status = context.status[0]
    for index in range(status.group_count):
        group = context.graph.groups[index]
        if group.slot_count:
            record_count = group.entry_end - group.entry_start + group.link_end - group.link_start
            status.step_count += 50 + 3 * record_count
            score_cutoff = cutoff - status.dual_bound
            context.state.peaks[index] += _mark_live_records(context, group, score_cutoff)
            _compact_group(context, group, score_cutoff)


@jit_kernel
def _mark_live_records(context: SearchContext, group: Records, score_cutoff: int) -> int:
    """Mark the conditions and slots to keep, and return the terms that others leave in scores."""
    graph, state = context.graph, context.state
    counts, slots = context.scratch.by_condition, context.scratch.by_slot
    conditions = graph.conditions[group.condition_start : group.condition_end]
    segments = graph.segments[group.segment_start : group.segment_end]

    # Count the live segments of each condition that a live leaf has. Other counts stay negative.
    find_best_leaf_scores(graph, group, state.scores, counts)
    for condition in conditions:
        counts[condition.id] = 0 if counts[condition.id] > score_cutoff else MIN_SCORE
    for link in graph.links[group.link_start : group.link_end]:
        counts[link.condition] += state.messages[link.segment] != PRUNED

    # A slot is active while one of those conditions excludes one of its live segments.
    for segment in segments:
        slot = slots[segment.slot]
        slot.live_count, slot.max_message, slot.is_active = 0, PRUNED, 0
    for segment in segments:
        slot = slots[segment.slot]
        slot.live_count += state.messages[segment.id] != PRUNED
        slot.max_message = max(slot.max_message, state.messages[segment.id])
    for condition in conditions:
        slot = slots[condition.slot]
        slot.is_active |= (counts[condition.id] >= 0) & (counts[condition.id] < slot.live_count)
    is_kept = counts
    for condition in conditions:
        is_kept[condition.id] = (counts[condition.id] >= 0) & slots[condition.slot].is_active

    # In an inactive slot, all live leaves have the same term.
    constant_terms = 0
    for segment in segments:
        slot = slots[segment.slot]
        if slot.live_count and not slot.is_active:
            constant_terms += slot.max_message
            slot.live_count = 0
            group.slot_count -= 1
    return constant_terms


@jit_kernel
def _compact_group(context: SearchContext, group: Records, score_cutoff: int) -> None:
    """Move the marked records to the front of each list of `group`, without branches."""
    graph, state, slots = context.graph, context.state, context.scratch.by_slot
    is_condition_kept = context.scratch.by_condition

    end, words = np.uintp(group.entry_start), graph.entries.view(np.uint64)
    for index in range(group.entry_start, group.entry_end):
        entry = graph.entries[index]
        is_kept = is_condition_kept[entry.condition] & (state.scores[entry.leaf] > score_cutoff)
        words[index], words[end] = words[end], words[index]
        end += np.uintp(is_kept)
    group.entry_end = end

    end, words = np.uintp(group.link_start), graph.links.view(np.uint64)
    for index in range(group.link_start, group.link_end):
        link = graph.links[index]
        is_kept = is_condition_kept[link.condition] & (state.messages[link.segment] != PRUNED)
        words[index], words[end] = words[end], words[index]
        end += np.uintp(is_kept)
    group.link_end = end

    end, words = np.uintp(group.condition_start), graph.conditions.view(np.uint64)
    for index in range(group.condition_start, group.condition_end):
        is_kept = is_condition_kept[graph.conditions[index].id]
        words[index], words[end] = words[end], words[index]
        end += np.uintp(is_kept)
    group.condition_end = end

    end = np.uintp(group.segment_start)
    for index in range(group.segment_start, group.segment_end):
        segment, other = graph.segments[index], graph.segments[end]
        is_kept = slots[segment.slot].is_active & (state.messages[segment.id] != PRUNED)
        segment.id, other.id = other.id, segment.id
        segment.slot, other.slot = other.slot, segment.slot
        segment.low, other.low = other.low, segment.low
        segment.high, other.high = other.high, segment.high
        end += np.uintp(is_kept)
    group.segment_end = end
