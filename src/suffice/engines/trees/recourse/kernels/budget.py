"""Removal of the cells and leaves that cost more than the budget allows."""

import math

import numpy as np

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.evaluation import copy_array
from suffice.engines.trees.kernels.layout import PRUNED, SearchContext
from suffice.engines.trees.kernels.reachability import free_feature
from suffice.engines.trees.recourse.kernels.layout import CostProblem

COST_TOLERANCE = 1e-12  # relative: closer costs count as equal, since their sums are rounded
_SMALLEST_POSITIVE = math.nextafter(0, 1)


@jit_kernel
def lower_budget(problem: CostProblem, limit: float) -> None:
    """Exclude from the budget each cost of `limit` or more."""
    status, budget = problem.status[0], limit * (1 - COST_TOLERANCE) - _SMALLEST_POSITIVE
    status.budget = min(status.budget, np.floor(budget) if status.is_integral else budget)


@jit_kernel
def restrict_box(context: SearchContext, problem: CostProblem) -> None:
    """Set the box to the cells of the points within the budget, and those of the cheapest point."""
    status, costs = problem.status[0], problem.costs
    slack = max(status.root_slack, 0.0)
    for feature, cells in enumerate(context.forest.features):
        max_cost = costs[problem.cheapest[feature]] + slack
        for cell in range(np.uintp(cells.start), np.uintp(cells.stop)):
            context.box.in_domain[cell] = (costs[cell] <= max_cost) & (costs[cell] < math.inf)
        free_feature(context.box, cells, feature)
    context.status[0].step_count += len(costs)


@jit_kernel
def merge_costs(context: SearchContext, problem: CostProblem) -> None:
    """Fill `merged_costs` for a new graph, and let its cheapest cell represent a merged cell."""
    graph, merged_costs = context.graph, problem.merged_costs
    for index in range(context.status[0].group_count):
        group = graph.groups[index]
        cells = context.forest.features[group.feature]
        min_cost = problem.costs[problem.cheapest[group.feature]]
        merged_costs[group.cell_start : group.cell_end] = math.inf
        for cell in range(cells.start, cells.stop):
            merged, cost = graph.merged_cells[cell], problem.costs[cell] - min_cost
            if context.box.in_domain[cell] and cost < merged_costs[merged]:
                merged_costs[merged], graph.model_cells[merged] = cost, cell


@jit_kernel
def prune_costly_cells(context: SearchContext, problem: CostProblem) -> bool:
    """Prune each cell that alone exceeds the current node's slack, and return whether any is left.

    It sets `min_costs` and `status.slack`, and leaves the node's cheapest point in `trial`.
    """
    status, graph, unary = problem.status[0], context.graph, context.state.unary
    costs, group_count = problem.merged_costs, context.status[0].group_count
    copy_array(problem.cheapest, problem.trial)
    slack = status.budget - status.base_cost
    for index in range(group_count):
        group, min_cost = graph.groups[index], math.inf
        for cell in range(group.cell_start, group.cell_end):
            if unary[cell] != PRUNED and costs[cell] < min_cost:
                min_cost, problem.trial[group.feature] = costs[cell], graph.model_cells[cell]
        problem.min_costs[index] = min_cost
        slack -= min_cost
    for index in range(group_count):
        group = graph.groups[index]
        for cell in range(group.cell_start, group.cell_end):
            if costs[cell] - problem.min_costs[index] > slack:
                unary[cell] = PRUNED
    status.slack = slack
    context.status[0].step_count += 100 + 2 * context.status[0].cell_count
    return bool(slack >= 0)


@jit_kernel
def prune_costly_leaves(context: SearchContext, problem: CostProblem) -> None:
    """Prune each leaf whose conditions together cost more than the current node's slack."""
    status, graph, leaf_costs = context.status[0], context.graph, problem.leaf_costs
    prefix_minima, suffix_minima = problem.running_minima[0], problem.running_minima[1]
    segment_costs = context.scratch.by_segment.view(np.float64)
    condition_costs = context.scratch.by_condition.view(np.float64)
    for leaf in range(status.leaf_count):
        leaf_costs[leaf] = 0
    for index in range(status.group_count):
        group, min_cost = graph.groups[index], math.inf
        for cell in range(group.cell_start, group.cell_end):
            extra_cost = problem.merged_costs[cell] - problem.min_costs[index]
            suffix_minima[cell] = math.inf if context.state.unary[cell] == PRUNED else extra_cost
            prefix_minima[cell] = min_cost = min(min_cost, suffix_minima[cell])
        for cell in range(group.cell_end - 1, group.cell_start, -1):
            suffix_minima[cell - 1] = min(suffix_minima[cell - 1], suffix_minima[cell])
        # A lower bound on a segment's least cost. It is exact if costs rise away from one cell.
        for segment in graph.segments[group.segment_start : group.segment_end]:
            cost = max(prefix_minima[segment.high - 1], suffix_minima[segment.low])
            segment_costs[segment.id] = cost
        for condition in graph.conditions[group.condition_start : group.condition_end]:
            condition_costs[condition.id] = math.inf
        for link in graph.links[group.link_start : group.link_end]:
            cost = min(condition_costs[link.condition], segment_costs[link.segment])
            condition_costs[link.condition] = cost
        for entry in graph.entries[group.entry_start : group.entry_end]:
            leaf_costs[entry.leaf] += condition_costs[entry.condition]
        status.step_count += group.entry_end - group.entry_start + group.link_end - group.link_start
    for leaf in range(status.leaf_count):
        if leaf_costs[leaf] > problem.status[0].slack:
            context.state.scores[leaf] = PRUNED
