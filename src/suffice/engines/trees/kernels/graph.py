"""Construction of the factor graph, which links reachable leaves to the cells of free features."""

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.layout import MIN_SCORE, IndexArray, Records, SearchContext
from suffice.engines.trees.kernels.slots import add_slots


@jit_kernel
def build_graph(context: SearchContext, folds_trees: bool) -> bool:
    """Build `context.graph` and a dual state in which every message is 0.

    Parameters
    ----------
    context
        The search's memory, with `subtrees` and `status.split_count` set.
    folds_trees
        Whether a tree that tests one feature becomes part of that feature's unary terms.

    Returns
    -------
    bool
        Whether the graph fits in its arrays.
    """
    status, graph, subtrees = context.status[0], context.graph, context.subtrees
    _score_leaves(context)
    _sort_splits(context)
    status.group_count = status.cell_count = status.condition_count = status.segment_count = 0
    entry_count = link_count = begin = 0
    for feature in range(len(context.forest.features)):
        split_indices = subtrees.by_feature[begin : subtrees.feature_ends[feature]]
        begin += len(split_indices)
        if not len(split_indices):
            continue
        group = graph.groups[status.group_count]
        context.state.peaks[status.group_count] = 0
        status.group_count += 1
        group.feature, group.slot_count = feature, 0
        group.entry_start = group.entry_end = entry_count
        group.link_start = group.link_end = link_count
        group.condition_start = group.condition_end = status.condition_count
        group.segment_start = group.segment_end = status.segment_count
        _merge_cells(context, group, split_indices)
        if not add_slots(context, group, split_indices, folds_trees):
            return False
        entry_count, link_count = group.entry_end, group.link_end
        status.condition_count, status.segment_count = group.condition_end, group.segment_end
    status.step_count += 30 * status.leaf_count + 4 * (entry_count + link_count)
    return True


@jit_kernel
def _score_leaves(context: SearchContext) -> None:
    """Add each tree's best gain to `dual_bound`, and score its leaves relative to that gain."""
    status, objective, scores = context.status[0], context.objective, context.state.scores
    leaves, starts = context.subtrees.leaves, context.subtrees.tree_starts
    dual_bound, is_integral, tree_count = 0, True, len(context.forest.first_outputs)
    for tree in range(tree_count):
        best_gain = MIN_SCORE
        for leaf in range(starts[tree], starts[tree + 1]):
            best_gain = max(best_gain, objective.gains[leaves[leaf]])
            is_integral &= objective.is_integral[leaves[leaf]]
        for leaf in range(starts[tree], starts[tree + 1]):
            scores[leaf] = objective.gains[leaves[leaf]] - best_gain
        dual_bound += best_gain
    status.dual_bound, status.is_integral = dual_bound, is_integral
    status.leaf_count = starts[tree_count]


@jit_kernel
def _sort_splits(context: SearchContext) -> None:
    """Fill `by_feature` by a stable counting sort, which keeps each tree's splits in preorder."""
    subtrees, nodes = context.subtrees, context.forest.nodes
    ends, splits = subtrees.feature_ends, subtrees.splits[: context.status[0].split_count]
    for feature in range(len(ends)):
        ends[feature] = 0
    for split in splits:
        ends[nodes[split.node].feature] += 1
    total = 0
    for feature in range(len(ends)):
        ends[feature], total = total, total + ends[feature]
    for index, split in enumerate(splits):
        feature = nodes[split.node].feature
        subtrees.by_feature[ends[feature]] = index
        ends[feature] += 1


@jit_kernel
def _merge_cells(context: SearchContext, group: Records, split_indices: IndexArray) -> None:
    """Number the runs of allowed cells between cuts. A disallowed cell maps to the next run."""
    status, merged, allowed = context.status[0], context.graph.merged_cells, context.box.in_node
    cells = context.forest.features[group.feature]
    # At first, `merged` flags each cell that starts a run.
    for cell in range(cells.start, cells.stop):
        merged[cell] = cell >= cells.unordered_start
    for index in split_indices:
        merged[context.forest.nodes[context.subtrees.splits[index].node].cut] = True
    count = group.cell_start = status.cell_count
    starts_run = True
    for cell in range(cells.start, cells.stop):
        starts_run |= merged[cell] != 0
        if allowed[cell] and starts_run:
            context.graph.model_cells[count], context.state.unary[count] = cell, 0
            count += 1
            starts_run = False
        merged[cell] = count - allowed[cell]
    status.cell_count = group.cell_end = count
