"""The Lagrange multipliers, which take one subgradient step between two sweeps.

Max-marginals tie wherever the relaxation is fractional, so a subgradient is estimated from all the
cells or leaves near the maximum. A step size grows while its subgradient keeps its sign.

References
----------
Riedmiller and Braun, "A Direct Adaptive Method for Faster Backpropagation Learning: The RPROP
Algorithm", 1993.
"""

import math

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.layout import PENALTY, PRUNED, SearchContext
from suffice.engines.trees.recourse.kernels.greedy import sum_gains
from suffice.engines.trees.recourse.kernels.layout import CostProblem

INITIAL_RATE, MAX_RATE, RATE_INCREASE, RATE_DECREASE = 0.4, 2.0, 1.5, 0.5
REQUIREMENT_STEP = 0.25  # at a rate of 1. The multipliers of the requirements sum to 1
INITIAL_SLOPE = 0.8  # of the gain against the cost at the budget, relative to the average slope
TIE_WIDTH = 0.1  # the fraction of the gap within which a score counts as near the maximum
MAX_COST_TERM = 2.0**42  # keeps the unary terms far from `PRUNED`


@jit_kernel
def compute_tie_weight(loss: int, inverse_width: float) -> float:
    """Return the weight of a score that is `-loss` below the maximum: 1 there, and 0 far away."""
    weight = max(0.0, 1 + loss * inverse_width)
    return weight * weight


@jit_kernel
def compute_cutoff(context: SearchContext, problem: CostProblem) -> int:
    """Return the dual bound at or below which a node has no plan within the budget."""
    status, cutoff = problem.status[0], 0.0
    for index, requirement in enumerate(problem.requirements):
        gain = requirement.integral_cutoff if context.status[0].is_integral else requirement.cutoff
        cutoff += problem.multipliers[index].value * gain
    if problem.multipliers[-1].value:
        cutoff -= problem.multipliers[-1].value * (status.budget - status.base_cost)
    # The product of a multiplier and a leaf's gain is truncated.
    return int(cutoff) - 2 - len(problem.requirements) * len(context.forest.roots)


@jit_kernel
def initialize_multipliers(context: SearchContext, problem: CostProblem) -> None:
    """Choose multipliers from the deficits of the cheapest point, and apply them to a new graph."""
    status, multipliers, count = context.status[0], problem.multipliers, len(problem.requirements)
    total = weighted_deficit = 0.0
    for index in range(count):
        gain = sum_gains(context, problem.gains[index], problem.cheapest)
        deficit = float(max(problem.requirements[index].target - gain, 1))
        # The graph starts with the gains of a single requirement, or with none of several.
        multipliers[index].value, multipliers[index].next_value = count == 1, deficit * deficit
        total += deficit * deficit
        weighted_deficit += deficit * deficit * deficit
    if count > 1:
        status.dual_bound = 0
        for leaf in range(status.leaf_count):
            context.state.scores[leaf] = 0
    slack = problem.status[0].root_slack
    multipliers[count].value = 0
    multipliers[count].next_value = INITIAL_SLOPE * weighted_deficit / total / slack if slack else 0
    _apply_multipliers(context, problem)


@jit_kernel
def update_multipliers(context: SearchContext, problem: CostProblem, gap: int) -> None:
    """Take one step after a sweep that has set the cost's `error` and left the bound `gap` high."""
    multipliers, count = problem.multipliers, len(problem.requirements)
    if count > 1:
        _estimate_requirement_errors(context, problem, gap)
    for index, multiplier in enumerate(multipliers):
        if problem.status[0].sweep_count == 1:
            multiplier.rate = INITIAL_RATE
        elif multiplier.error * multiplier.previous_error > 0:
            multiplier.rate = min(multiplier.rate * RATE_INCREASE, MAX_RATE)
        else:
            multiplier.rate *= RATE_DECREASE
        step, multiplier.previous_error = multiplier.rate * multiplier.error, multiplier.error
        if index < count:
            multiplier.next_value = max(multiplier.value + REQUIREMENT_STEP * step, 1e-9)
        else:
            multiplier.next_value = multiplier.value * math.exp(step)
    _apply_multipliers(context, problem)


@jit_kernel
def _estimate_requirement_errors(context: SearchContext, problem: CostProblem, gap: int) -> None:
    """Set each requirement's `error` from the deficit of the trees' best leaves."""
    multipliers, count, subtrees = problem.multipliers, len(problem.requirements), context.subtrees
    scores, inverse_width = context.state.scores, 1 / (TIE_WIDTH * gap + 1)
    for index in range(count):
        multipliers[index].error = problem.requirements[index].target
    for tree in range(len(context.forest.first_outputs)):
        start, end, best_score = subtrees.tree_starts[tree], subtrees.tree_starts[tree + 1], PRUNED
        for leaf in range(start, end):
            best_score = max(best_score, scores[leaf])
        total = 0.0
        for leaf in range(start, end):
            total += compute_tie_weight(scores[leaf] - best_score, inverse_width)
        for leaf in range(start, end):
            weight = compute_tie_weight(scores[leaf] - best_score, inverse_width) / total
            if weight > 0:
                for index in range(count):
                    multipliers[index].error -= weight * problem.gains[index, subtrees.leaves[leaf]]
    mean = 0.0
    for index in range(count):
        mean += multipliers[index].value * multipliers[index].error
    for index in range(count):
        excess = multipliers[index].error - mean
        multipliers[index].error = excess / (abs(excess) + gap)


@jit_kernel
def _apply_multipliers(context: SearchContext, problem: CostProblem) -> None:
    """Normalize each `next_value`, and make it the `value` while keeping the dual bound valid."""
    multipliers, count, total = problem.multipliers, len(problem.requirements), 0.0
    for index in range(count):
        total += multipliers[index].next_value
    for index in range(count):
        multipliers[index].next_value /= total
    slack = problem.status[0].budget - problem.status[0].base_cost
    max_value = MAX_COST_TERM / max(slack, 1e-200)
    multipliers[count].next_value = min(multipliers[count].next_value, max_value)
    if count > 1:
        _update_leaf_scores(context, problem)
    _update_unary_terms(context, problem)
    for multiplier in multipliers:
        multiplier.value = multiplier.next_value


@jit_kernel
def _update_leaf_scores(context: SearchContext, problem: CostProblem) -> None:
    """Change the requirements' part of each score, and move each tree's best score to the bound."""
    status, scores, subtrees = context.status[0], context.state.scores, context.subtrees
    for index in range(len(problem.requirements)):
        old, new = problem.multipliers[index].value, problem.multipliers[index].next_value
        for leaf in range(status.leaf_count):
            gain = problem.gains[index, subtrees.leaves[leaf]]
            scores[leaf] += int(new * gain) - int(old * gain)
    for tree in range(len(context.forest.first_outputs)):
        start, end, best_score = subtrees.tree_starts[tree], subtrees.tree_starts[tree + 1], PENALTY
        for leaf in range(start, end):
            best_score = max(best_score, scores[leaf])
        for leaf in range(start, end):
            scores[leaf] -= best_score
        status.dual_bound += best_score
    status.step_count += status.leaf_count * (4 + len(problem.requirements))


@jit_kernel
def _update_unary_terms(context: SearchContext, problem: CostProblem) -> None:
    """Change the cost's part of each unary term, and recompute the peaks from the messages."""
    status, state, graph = context.status[0], context.state, context.graph
    old, new = problem.multipliers[-1].value, problem.multipliers[-1].next_value
    differences, costs = context.scratch.by_cell, problem.merged_costs
    for index in range(status.group_count):
        group = graph.groups[index]
        for cell in range(group.cell_start, group.cell_end + 1):
            differences[cell] = 0
        for segment in graph.segments[group.segment_start : group.segment_end]:
            if state.messages[segment.id] != PRUNED:
                differences[segment.low] += state.messages[segment.id]
                differences[segment.high] -= state.messages[segment.id]
        message_sum, peak = 0, PRUNED
        for cell in range(group.cell_start, group.cell_end):
            message_sum += differences[cell]
            if state.unary[cell] != PRUNED:
                state.unary[cell] += int(old * costs[cell]) - int(new * costs[cell])
                peak = max(peak, state.unary[cell] - message_sum)
        status.dual_bound += peak - state.peaks[index]
        state.peaks[index] = peak
    status.step_count += 4 * status.cell_count
