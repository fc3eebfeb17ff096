"""The incumbent, and a greedy search for plans that changes one feature at a time."""

import math

import numpy as np

from suffice._utils.arrays import IntArray
from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.trees.kernels.evaluation import (
    copy_array,
    evaluate_objective,
    find_leaves,
    is_routed_left,
)
from suffice.engines.trees.kernels.layout import CellArray, SearchContext
from suffice.engines.trees.recourse.kernels.budget import lower_budget
from suffice.engines.trees.recourse.kernels.layout import CostProblem

MAX_MOVES_PER_FEATURE = 4
MAX_OVERSPEND = 1.5  # relative to the budget; later moves can bring the cost down again


@jit_kernel
def update_incumbent(context: SearchContext, problem: CostProblem, point: CellArray) -> bool:
    """Make the traced `point` the incumbent if it is a cheaper plan, and return whether it is."""
    status, cost = problem.status[0], _compute_cost(problem, point)
    if cost >= status.best_cost or not _is_plan(context, problem, point):
        return False
    for feature in range(len(context.forest.features)):  # undo the free changes that are needless
        cell, cheapest = point[feature], problem.cheapest[feature]
        if cell != cheapest and problem.costs[cell] == problem.costs[cheapest]:
            point[feature] = cheapest
            if not _is_plan(context, problem, point):
                point[feature] = cell
    find_leaves(context.forest, point, problem.cheapest)
    copy_array(point, problem.incumbent)
    status.best_cost = cost
    lower_budget(problem, cost)
    return True


@jit_kernel
def run_greedy(context: SearchContext, problem: CostProblem) -> None:
    """Move `problem.point` within the box, and update the incumbent on the way.

    While the point falls short of a target, it takes the move that makes up the most for its cost.
    After that, it takes the move that saves the most.
    """
    status, point, costs, box = problem.status[0], problem.point, problem.costs, context.box
    status.greedy_steps -= context.status[0].step_count
    for _ in range(MAX_MOVES_PER_FEATURE * len(box.spans)):
        shortfall, cost = _compute_shortfalls(context, problem), _compute_cost(problem, point)
        best_ratio, best_feature, best_cell = 0.0, -1, 0
        final_extra, final_feature, final_cell = math.inf if shortfall else 0.0, -1, 0
        for feature, span in enumerate(box.spans):
            for cell in range(min(span.first, span.unordered_start), _get_end(context, feature)):
                progress = shortfall - problem.shortfalls[cell]
                if progress >= 0 and box.in_domain[cell]:
                    extra_cost = costs[cell] - costs[point[feature]]
                    if progress == shortfall and extra_cost < final_extra:
                        final_extra, final_feature, final_cell = extra_cost, feature, cell
                    extra_cost = max(extra_cost, 1e-200)
                    if progress > best_ratio * extra_cost:
                        best_ratio, best_feature, best_cell = progress / extra_cost, feature, cell
        copy_array(point, problem.trial)
        if final_feature >= 0:  # the cheapest move that reaches every target
            problem.trial[final_feature] = final_cell
        if final_feature >= 0 or not shortfall:
            update_incumbent(context, problem, problem.trial)
        if not shortfall:
            best_feature, best_cell = final_feature, final_cell
        if best_feature < 0 or (shortfall and cost > MAX_OVERSPEND * status.budget):
            break
        point[best_feature] = best_cell
    status.greedy_steps += context.status[0].step_count


@jit_kernel
def sum_gains(context: SearchContext, gains: IntArray, point: CellArray) -> int:
    """Return the gain of a traced point whose leaves are known."""
    total = 0
    for tree in range(len(context.forest.first_outputs)):
        total += gains[point[len(context.forest.features) + tree]]
    return total


@jit_kernel
def _compute_cost(problem: CostProblem, point: CellArray) -> float:
    """Return the cost of the cells of `point`."""
    cost = 0.0
    for feature in range(len(problem.min_costs)):
        cost += problem.costs[point[feature]]
    return cost


@jit_kernel
def _is_plan(context: SearchContext, problem: CostProblem, point: CellArray) -> bool:
    """Return whether the traced `point` meets every requirement in the model's own arithmetic."""
    find_leaves(context.forest, point, problem.cheapest)
    context.status[0].step_count += 20 * len(context.forest.roots)
    for index, requirement in enumerate(problem.requirements):
        value = evaluate_objective(context.forest, problem.weights[index], point)
        if not value >= requirement.threshold:
            return False
    return True


@jit_kernel
def _get_end(context: SearchContext, feature: int) -> int:
    """Return the index after the last cell of `feature` in the box."""
    span = context.box.spans[feature]
    return int(span.stop if span.stop > span.unordered_start else span.last + 1)


@jit_kernel
def _compute_shortfalls(context: SearchContext, problem: CostProblem) -> int:
    """Fill `shortfalls`, and return the total gain that `problem.point` itself lacks."""
    shortfalls, differences, shortfall = problem.shortfalls, context.scratch.by_cell, 0
    find_leaves(context.forest, problem.point, problem.cheapest)
    for cell in range(len(shortfalls)):
        shortfalls[cell] = 0
    for index, requirement in enumerate(problem.requirements):
        deficit = requirement.target - sum_gains(context, problem.gains[index], problem.point)
        shortfall += max(deficit, 0)
        _sum_gain_changes(context, problem, problem.gains[index])
        for cell in range(len(shortfalls)):
            deficit -= differences[cell]
            shortfalls[cell] += max(deficit, 0)
    return shortfall


@jit_kernel
def _sum_gain_changes(context: SearchContext, problem: CostProblem, gains: IntArray) -> None:
    """Fill `scratch.by_cell`, whose prefix sums become the change in gain of a move to a cell."""
    forest, point, differences = context.forest, problem.point, context.scratch.by_cell
    nodes, directions, last_trees = forest.nodes, forest.directions, problem.last_trees
    for cell in range(len(differences)):
        differences[cell] = 0
    for feature in range(len(last_trees)):
        last_trees[feature] = -1
    step_count = 2 * len(differences)
    for tree in range(len(forest.first_outputs)):
        top, gain = forest.roots[tree], gains[point[len(last_trees) + tree]]
        while nodes[top].feature >= 0:
            # Vary each feature below its first split on the point's path. The cells [low, high) all
            # reach one leaf, and the walk for `low` determines `high`.
            feature = nodes[top].feature
            span = context.box.spans[feature]
            low = (
                span.stop if last_trees[feature] == tree else min(span.first, span.unordered_start)
            )
            last_trees[feature] = tree
            while low < span.stop:
                is_ordered = low < span.unordered_start
                high = span.last + 1 if is_ordered else low + 1
                if is_ordered or context.box.in_domain[low]:
                    index = top
                    while nodes[index].feature >= 0:
                        node = nodes[index]
                        cell = point[np.uintp(node.feature)]
                        if node.feature == feature:
                            cell = low
                            high = min(high, node.cut) if low < node.cut else high
                        index = node.left if is_routed_left(node, directions, cell) else node.right
                    differences[low] += gains[index] - gain
                    differences[high] -= gains[index] - gain
                    step_count += 15
                low = high if high <= span.last else max(high, span.unordered_start)
            node = nodes[top]
            top = node.left if is_routed_left(node, directions, point[feature]) else node.right
    context.status[0].step_count += step_count
