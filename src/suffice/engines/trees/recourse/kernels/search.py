"""Depth-first branch and bound on the Lagrangian bound, as a state machine that resumes.

References
----------
Geoffrion, "Lagrangean Relaxation for Integer Programming", 1974.
"""

import math
from typing import Any

import numpy as np

from suffice._utils.jit.decorators import jit_entry_point, jit_kernel
from suffice._utils.jit.handles import TupleHandle, dereference_handle
from suffice.engines.trees.kernels.branching import (
    choose_disagreement_cut,
    choose_exact_cut,
    split_node,
)
from suffice.engines.trees.kernels.evaluation import compute_rounded_bound, copy_array, find_leaves
from suffice.engines.trees.kernels.graph import build_graph
from suffice.engines.trees.kernels.layout import GRAPH_FULL, PRUNED, STACK_FULL, SearchContext
from suffice.engines.trees.kernels.messages import gather_max_marginals, update_messages
from suffice.engines.trees.kernels.pruning import prune_graph
from suffice.engines.trees.kernels.reachability import find_reachable_subtrees
from suffice.engines.trees.kernels.search import MIN_GAP_IN_ROUNDING_ERRORS, MIN_SWEEP_PROGRESS
from suffice.engines.trees.kernels.stack import compute_frame_size, restore_state
from suffice.engines.trees.recourse.kernels.budget import (
    lower_budget,
    merge_costs,
    prune_costly_cells,
    prune_costly_leaves,
    restrict_box,
)
from suffice.engines.trees.recourse.kernels.greedy import run_greedy, update_incumbent
from suffice.engines.trees.recourse.kernels.layout import (
    BRANCHING,
    EXHAUSTED,
    GREEDY,
    UNBUILT,
    CostProblem,
)
from suffice.engines.trees.recourse.kernels.multipliers import (
    TIE_WIDTH,
    compute_cutoff,
    compute_tie_weight,
    initialize_multipliers,
    update_multipliers,
)

MIN_SWEEP_COUNT, MIN_ROOT_SWEEP_COUNT = 3, 6  # before a node is split
GREEDY_SHARE = 0.1  # of the steps
RESTART_RATIO = 0.5  # a pass starts again on a smaller box once its slack has fallen to this


@jit_entry_point
def create_problem_handle(problem: CostProblem) -> Any:
    """Return a handle to `problem`. Through `create_handle`, its type would enter that cache."""
    return TupleHandle(problem)


@jit_entry_point
def advance_cost_search(
    handle: Any, problem_handle: Any, limit: float, step_count: int, max_steps: int
) -> tuple[int, int]:
    """Continue a pass until it is exhausted, or a buffer overflows, or `max_steps` is reached.

    Parameters
    ----------
    handle, problem_handle
        The `SearchContext`, whose objective uses every output that a requirement does, and the
        `CostProblem`.
    limit
        Plans that cost this much or more need not be found.
    step_count, max_steps
        The initial value of the step counter, and the value at which to return.

    Returns
    -------
    tuple
        The step counter and an overflow code.
    """
    context, problem = dereference_handle(handle), dereference_handle(problem_handle)
    context.status[0].step_count = step_count
    lower_budget(problem, limit)
    overflow = _run_stages(context, problem, max_steps)
    return context.status[0].step_count, overflow


@jit_kernel
def _run_stages(context: SearchContext, problem: CostProblem, max_steps: int) -> int:
    """Do the work of `advance_cost_search`, and return an overflow code."""
    search, status = context.status[0], problem.status[0]
    while search.step_count < max_steps and status.stage != EXHAUSTED:
        slack = status.budget - status.base_cost
        if slack < 0:
            status.stage = EXHAUSTED
        elif status.stage != BRANCHING:
            status.root_slack = slack
            restrict_box(context, problem)
            if status.stage == GREEDY:
                find_leaves(context.forest, problem.cheapest, problem.cheapest)
                copy_array(problem.cheapest, problem.point)
                if not update_incumbent(context, problem, problem.point):
                    run_greedy(context, problem)
            elif not _build_root(context, problem):
                return GRAPH_FULL
            status.stage += 1
        elif slack < RESTART_RATIO * status.root_slack:
            status.stage = UNBUILT
        elif compute_frame_size(context) * (search.depth + 2) > len(context.stack):
            return STACK_FULL
        elif not _process_node(context, problem):
            _backtrack(context, problem)
    return 0


@jit_kernel
def _build_root(context: SearchContext, problem: CostProblem) -> bool:
    """Build the factor graph of the box, and return whether it fits."""
    search = context.status[0]
    search.split_count = find_reachable_subtrees(
        context.forest, context.objective, context.box, context.subtrees
    )
    # A tree that is folded into the unary terms could not follow its requirements' multipliers.
    if not build_graph(context, len(problem.requirements) == 1):
        return False
    merge_costs(context, problem)
    initialize_multipliers(context, problem)
    search.depth = problem.status[0].sweep_count = 0
    return True


@jit_kernel
def _process_node(context: SearchContext, problem: CostProblem) -> bool:
    """Run one sweep, and split the node if it stalls. Return whether a plan may be left in it."""
    search, status = context.status[0], problem.status[0]
    if not prune_costly_cells(context, problem):
        return False
    if not status.sweep_count:
        prune_costly_leaves(context, problem)
    status.sweep_count += 1
    cutoff = compute_cutoff(context, problem)
    _run_sweep(context, problem, cutoff)
    gap = search.dual_bound - cutoff
    if gap <= 0:
        return False
    if not search.depth and problem.multipliers[-1].value:
        bound = status.budget - (gap + 1) / problem.multipliers[-1].value
        status.lower_bound = max(status.lower_bound, bound)
    progress, search.previous_bound = search.previous_bound - gap, gap
    min_sweep_count = MIN_SWEEP_COUNT if search.depth else MIN_ROOT_SWEEP_COUNT
    has_stalled = status.sweep_count >= min_sweep_count and progress <= MIN_SWEEP_PROGRESS * gap
    if has_stalled or status.sweep_count == 1:
        for leaf in range(search.leaf_count):  # or new multipliers could revive a dropped leaf
            if context.state.scores[leaf] <= -gap:
                context.state.scores[leaf] = PRUNED
        prune_graph(context, cutoff)
    if not has_stalled:
        update_multipliers(context, problem, gap)
        return True
    update_incumbent(context, problem, problem.point)
    if status.greedy_steps < GREEDY_SHARE * search.step_count:
        run_greedy(context, problem)
    return _branch(context, problem, cutoff)


@jit_kernel
def _run_sweep(context: SearchContext, problem: CostProblem, cutoff: int) -> None:
    """Update each group, decode `problem.point`, and set the `error` of the cost's multiplier."""
    search, totals, extra_cost = context.status[0], context.scratch.totals[0], 0.0
    copy_array(problem.cheapest, problem.point)
    for index in range(search.group_count):
        update_messages(context, index, cutoff)
        if search.dual_bound <= cutoff:
            return
        group, peak = context.graph.groups[index], context.state.peaks[index]
        inverse_width = 1 / (TIE_WIDTH * (search.dual_bound - cutoff) + 1)
        total = weighted_cost = 0.0
        min_cost = math.inf
        for cell in range(group.cell_start, group.cell_end):
            weight, cost = (
                compute_tie_weight(totals[cell] - peak, inverse_width),
                problem.merged_costs[cell],
            )
            total += weight
            weighted_cost += weight * cost
            if totals[cell] == peak and cost < min_cost:
                min_cost, problem.point[group.feature] = cost, context.graph.model_cells[cell]
        extra_cost += weighted_cost / total - problem.min_costs[index]
    slack = problem.status[0].slack
    has_slack = 0 < slack < math.inf
    problem.multipliers[-1].error = (extra_cost - slack) / (extra_cost + slack) if has_slack else 0
    search.step_count += 6 * search.cell_count


@jit_kernel
def _branch(context: SearchContext, problem: CostProblem, cutoff: int) -> bool:
    """Split the current node, and return True unless it turns out to have no plan to find."""
    search, objective = context.status[0], context.objective
    rounding_error = objective.error_bound * objective.scale + len(context.forest.roots)
    group_index, cut = -1, 0
    if search.dual_bound - cutoff > MIN_GAP_IN_ROUNDING_ERRORS * rounding_error:
        group_index, cut = choose_disagreement_cut(context, cutoff)
        if group_index < 0:
            group_index, cut = _choose_cost_cut(context, problem, cutoff)
    if group_index < 0:
        if not prune_costly_cells(context, problem):
            return False
        if update_incumbent(context, problem, problem.trial):
            return False
        group_index, cut = _choose_exact_cut(context, problem)
        if group_index < 0:
            return False
    split_node(context, group_index, cut)
    for index, multiplier in enumerate(problem.multipliers):
        problem.saved_multipliers[search.depth, index] = multiplier.value
    problem.status[0].sweep_count = 0
    return True


@jit_kernel
def _choose_cost_cut(context: SearchContext, problem: CostProblem, cutoff: int) -> tuple[int, int]:
    """Return the group and the cut with the largest step in cost between two promising cells."""
    totals, costs = context.scratch.totals[0], problem.merged_costs
    inverse_width = 1 / (context.status[0].dual_bound - cutoff)
    best_score, best_index, cut = 0.0, -1, 0
    for index in range(context.status[0].group_count):
        group = context.graph.groups[index]
        peak, peak_cell = gather_max_marginals(context, group), np.intp(group.cell_start)
        while totals[peak_cell] < peak:
            peak_cell += 1
        for cell in range(np.intp(group.cell_start), np.intp(group.cell_end)):
            weight = compute_tie_weight(totals[cell] - peak, inverse_width)
            score = weight * weight * abs(costs[cell] - costs[peak_cell])
            if score > best_score:
                best_score, best_index, cut = score, index, int(cell + peak_cell + 1) // 2
    return best_index, cut


@jit_kernel
def _choose_exact_cut(context: SearchContext, problem: CostProblem) -> tuple[int, int]:
    """Run `choose_exact_cut` for every requirement, and restore the memory that it overwrites."""
    forest, subtrees = context.forest, context.subtrees
    group_index, cut = choose_exact_cut(context, -math.inf)
    for index, requirement in enumerate(problem.requirements):
        if compute_rounded_bound(forest, problem.weights[index], subtrees) < requirement.threshold:
            group_index = -1
    restrict_box(context, problem)
    if len(problem.requirements) > 1:
        find_reachable_subtrees(forest, context.objective, context.box, subtrees)
    return group_index, cut


@jit_kernel
def _backtrack(context: SearchContext, problem: CostProblem) -> None:
    """Continue with the top frame of the stack, or end the pass if there is none."""
    search, status = context.status[0], problem.status[0]
    if not search.depth:
        status.stage = EXHAUSTED
        return
    restore_state(context, search.depth)
    for index, multiplier in enumerate(problem.multipliers):
        multiplier.value = problem.saved_multipliers[search.depth, index]
    search.depth -= 1
    status.sweep_count = 0
