"""Depth-first branch and bound over one box, as a state machine that resumes between sweeps.

A *sweep* updates the messages of every free feature once. `status.stage` is one of:

- `UNBUILT`: only single-feature moves have been tried.
- `BUILT`: the factor graph exists, and each tree's best leaf gives a first bound.
- `TIGHTENING`: sweeps are lowering the bound of the root.
- `READY`: the tightened root is saved in frame 0 of the stack.
- `BRANCHING`: a depth-first pass is under way. It returns to `READY` when it ends.

In every stage, `status.lower_bound <= maximum <= status.upper_bound` in the model's own arithmetic,
and the witness attains the lower bound.

References
----------
Land and Doig, "An Automatic Method of Solving Discrete Programming Problems", 1960.
"""

import math

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.branching import (
    choose_disagreement_cut,
    choose_exact_cut,
    split_node,
)
from suffice.engines.trees.kernels.evaluation import copy_array
from suffice.engines.trees.kernels.graph import build_graph
from suffice.engines.trees.kernels.layout import GRAPH_FULL, STACK_FULL, CellArray, SearchContext
from suffice.engines.trees.kernels.local_search import (
    find_best_move,
    run_local_search,
    update_witness,
)
from suffice.engines.trees.kernels.messages import update_messages
from suffice.engines.trees.kernels.pruning import prune_graph
from suffice.engines.trees.kernels.reachability import (
    find_reachable_subtrees,
    fix_feature,
    free_feature,
)
from suffice.engines.trees.kernels.stack import compute_frame_size, restore_state, save_state

UNBUILT, BUILT, TIGHTENING, READY, BRANCHING = range(5)
MIN_SWEEP_PROGRESS = 0.2  # the fraction of the gap that a sweep must close for another to follow
LOCAL_SEARCH_INTERVAL = 8  # in nodes
MIN_GAP_IN_ROUNDING_ERRORS = 4  # with a smaller gap, branching uses the model's own arithmetic
_GAIN_LIMIT = 2.0**45  # exceeds any gain


@jit_kernel
def initialize_search(
    context: SearchContext, fixed: bytes, was_fixed: bytes, witness: CellArray, lower_bound: float
) -> float:
    """Reset the status, and move `witness` along each newly freed feature.

    The parameters and the result are those of `entry_points.start_search`.
    """
    status, point = context.status[0], context.scratch.point
    status.stage, status.depth = UNBUILT, 0
    status.lower_bound, status.upper_bound = lower_bound, math.inf
    copy_array(witness, point)
    if lower_bound == -math.inf:
        update_witness(context, witness)
    for feature in range(len(context.box.is_free)):
        byte, shift = feature >> 3, feature & 7
        context.box.is_free[feature] = not fixed[byte] >> shift & 1
        if (was_fixed[byte] & ~fixed[byte]) >> shift & 1:
            cell, increase = find_best_move(context, witness, feature)
            if increase:
                point[feature] = cell
                update_witness(context, witness)
                point[feature] = witness[feature]
    return float(status.lower_bound)


@jit_kernel
def run_stages(context: SearchContext, witness: CellArray, target: float, max_steps: int) -> int:
    """Search until `target` is decided, the root stalls or `max_steps` is reached.

    The parameters are those of `entry_points.advance_search`.

    Returns
    -------
    int
        An overflow code. After an overflow, enlarge that buffer and call again.
    """
    status = context.status[0]
    if status.stage == UNBUILT:
        if not _build_root(context, witness):
            return GRAPH_FULL
        status.stage, status.previous_bound = BUILT, status.dual_bound
        _update_upper_bound(context, target)
    while status.lower_bound <= target < status.upper_bound and status.step_count < max_steps:
        if compute_frame_size(context) * (status.depth + 3) > len(context.stack):
            return STACK_FULL
        if status.stage == BUILT:
            run_local_search(context, witness, True)
            status.stage = TIGHTENING
        elif status.stage == TIGHTENING:
            if _tighten_root(context, witness, target):
                break
        else:
            _run_branching_step(context, witness, target)
    return 0


@jit_kernel
def _build_root(context: SearchContext, witness: CellArray) -> bool:
    """Build the factor graph of the whole box, and return whether it fits."""
    status, box, forest = context.status[0], context.box, context.forest
    for feature, cells in enumerate(forest.features):
        if box.is_free[feature]:
            free_feature(box, cells, feature)
        else:
            fix_feature(box, cells, feature, witness[feature])
    status.split_count = find_reachable_subtrees(forest, context.objective, box, context.subtrees)
    if not status.split_count:
        status.upper_bound = status.lower_bound
    return build_graph(context, True)


@jit_kernel
def _tighten_root(context: SearchContext, witness: CellArray, target: float) -> bool:
    """Run one sweep at the root, and return whether it stalled."""
    status = context.status[0]
    # Prune against the witness and not `target`, so that the root stays valid for any later target.
    cutoff = _convert_to_gain(context, status.lower_bound)
    has_stalled = _run_sweep(context, cutoff, _convert_to_gain(context, target))
    _update_upper_bound(context, target)
    if has_stalled and status.upper_bound > target:
        run_local_search(context, witness, False)
        save_state(context, 0)
        status.stage = READY
    return has_stalled


@jit_kernel
def _run_branching_step(context: SearchContext, witness: CellArray, target: float) -> None:
    """Run one sweep in the current node, and then split or backtrack if the sweep stalled."""
    status = context.status[0]
    if status.stage == READY:
        restore_state(context, 0)
        status.stage, status.max_target = BRANCHING, target
        status.previous_bound, status.node_count = status.dual_bound, 0
    # Pruned nodes are bounded only by the highest target of this pass, even if `target` is lower.
    status.max_target = max_target = max(status.max_target, target)
    cutoff = _convert_to_gain(context, max_target)
    if not _run_sweep(context, cutoff, cutoff):
        return
    group_index, cut = -1, 0
    if status.dual_bound > cutoff:
        group_index, cut = _choose_cut(context, witness, max_target, cutoff)
    if group_index >= 0:
        split_node(context, group_index, cut)
    elif status.depth:
        restore_state(context, status.depth)
        status.depth -= 1
    else:
        status.upper_bound = max(status.lower_bound, min(status.upper_bound, status.max_target))
        status.stage = READY
    # As if the last sweep had closed a whole gap, so that a new node's first sweep cannot stall.
    status.previous_bound = 2 * status.dual_bound - cutoff


@jit_kernel
def _choose_cut(
    context: SearchContext, witness: CellArray, target: float, cutoff: int
) -> tuple[int, int]:
    """Return a group index and a cut; -1 if no point of the node beats `target` and the witness."""
    status, objective = context.status[0], context.objective
    status.node_count += 1
    rounding_error = objective.error_bound * objective.scale + len(context.forest.roots)
    group_index, cut = -1, 0
    if status.dual_bound - cutoff > MIN_GAP_IN_ROUNDING_ERRORS * rounding_error:
        group_index, cut = choose_disagreement_cut(context, cutoff)
    if group_index < 0 or status.node_count % LOCAL_SEARCH_INTERVAL == 0:
        run_local_search(context, witness, False)
    if group_index < 0:
        copy_array(witness, context.scratch.point)
        group_index, cut = choose_exact_cut(context, max(target, status.lower_bound))
        update_witness(context, witness)
    return group_index, cut


@jit_kernel
def _run_sweep(context: SearchContext, cutoff: int, target_gain: int) -> bool:
    """Update each group, and return whether the bound met `cutoff` or stalled above the target."""
    status = context.status[0]
    for group_index in range(status.group_count):
        update_messages(context, group_index, cutoff)
        if status.dual_bound <= cutoff:
            return True
    progress, gap = status.previous_bound - status.dual_bound, status.dual_bound - target_gain
    status.previous_bound = status.dual_bound
    if gap <= 0 or progress > MIN_SWEEP_PROGRESS * gap:
        return False
    prune_graph(context, cutoff)
    return True


@jit_kernel
def _convert_to_gain(context: SearchContext, value: float) -> int:
    """Return a gain at or below which the model's own objective cannot exceed `value`."""
    objective = context.objective
    if context.status[0].is_integral:
        gain = (math.floor(min(value, _GAIN_LIMIT)) + 1 - objective.offset) * objective.scale
    else:
        gain = (value - objective.offset - objective.error_bound) * objective.scale
    return math.floor(min(max(gain, -_GAIN_LIMIT), _GAIN_LIMIT)) - 1


@jit_kernel
def _update_upper_bound(context: SearchContext, target: float) -> None:
    """Convert the root's bound on the gain to a bound on the model's own objective."""
    status, objective = context.status[0], context.objective
    bound = status.dual_bound / objective.scale + objective.offset
    bound = math.floor(bound) if status.is_integral else bound + objective.error_bound
    if status.dual_bound <= _convert_to_gain(context, target):
        bound = min(bound, target)
    # `bound` excludes the pruned points, which are at most `lower_bound`.
    status.upper_bound = max(min(status.upper_bound, bound), status.lower_bound)
