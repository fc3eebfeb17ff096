"""The depth-first branch and bound loop of the cost search."""

import math

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_entry_point, jit_kernel
from suffice.engines.costs.base import COST_TOLERANCE
from suffice.engines.networks.costs.kernels import knapsack, relaxation
from suffice.engines.networks.costs.kernels.layout import HIGH, LOW, Problem, Stack
from suffice.engines.networks.kernels.forward import add_piece, copy_scaled, propagate_forward
from suffice.engines.networks.kernels.layout import Records

MAX_ITERATIONS = 6  # of the subgradient method in one node
MAX_REPEAT_FRACTION = 0.25  # a node that is clipped to less of its volume is bounded again
OVERSHOOT = 1.1  # a step that aimed at the level itself would never get under it
CLOSED, REPEAT, BRANCHED = -1, 0, 1  # the change in the depth of the stack


@jit_entry_point
def advance_search(problem: Problem, stack: Stack, step_budget: int) -> None:
    """Search until `stack` is empty or full, segments need knots, or `step_budget` is used.

    Between calls, every row that may be a plan, and is cheaper than `target`, `best_cost` and
    `closed_bound`, lies in one of the first `depth` nodes.
    """
    status = problem.statuses[0]
    status.step_count = status.needs_knots = 0
    while 0 < status.depth < len(stack.lower_bounds) and status.step_count < step_budget:
        best_cost = status.best_cost
        status.depth += _process_node(problem, stack, status.depth - 1)
        if status.needs_knots:
            return
        if status.best_cost < best_cost and status.depth < len(stack.lower_bounds):
            _promote_best_node(stack, status.depth)


@jit_kernel
def _promote_best_node(stack: Stack, depth: int) -> None:
    """Swap the node of least bound to the top, since a deep node allows only tiny improvements."""
    best = top = max(depth - 1, 0)
    for index in range(depth):
        best = index if stack.lower_bounds[index] < stack.lower_bounds[best] else best
    for target, source in ((depth, best), (best, top), (top, depth)):
        _copy_node(stack, target, source)


@jit_kernel
def _copy_node(stack: Stack, target: int, source: int) -> None:
    """Overwrite the node at index `target` with that at `source`."""
    for row in range(2):
        copy_scaled(stack.segments[target, row], 1.0, stack.segments[source, row])
    for row in range(4):
        copy_scaled(stack.units[target, row], 1.0, stack.units[source, row])
    stack.lower_bounds[target] = stack.lower_bounds[source]


@jit_kernel
def _process_node(problem: Problem, stack: Stack, top: int) -> int:
    """Bound a node, try its solutions as incumbents, and clip it. Return what to do with it."""
    status, node, units = problem.statuses[0], stack.segments[top], stack.units[top]
    limit = min(status.target, status.best_cost) * (1 - COST_TOLERANCE)
    budget = limit // 1 if status.cost_unit else limit
    status.step_count += 2000 + 50 * len(problem.segments) + 200 * len(problem.network.units)
    if stack.lower_bounds[top] > budget or not knapsack.clip_to_budget(problem, node, budget):
        return CLOSED
    knapsack.create_vertices(problem, node)
    status.step_count += status.vertex_count * len(problem.network.weights) // 4
    if not relaxation.propagate_forms(problem, units):
        return CLOSED
    constant = gap = 0.0
    for remaining in range(MAX_ITERATIONS - 1, -1, -1):
        constant = relaxation.compute_gains(problem, units)
        intercept, multiplier = knapsack.solve_knapsack(problem, status.slack, math.inf)
        gap = constant + intercept + multiplier * status.slack - status.reject_level
        if gap < 0:
            return CLOSED
        if not (remaining and relaxation.update_parameters(problem, units, OVERSHOOT * gap)):
            break

    best_cost = status.best_cost
    intercept, multiplier = knapsack.solve_knapsack(
        problem, math.inf, status.reject_level - constant
    )
    extra_cost = (status.reject_level - constant - intercept) / multiplier if multiplier else 0.0
    bound = max(stack.lower_bounds[top], status.base_cost + max(extra_cost, 0.0))
    stack.lower_bounds[top] = -(-bound * (1 - COST_TOLERANCE) // 1) if status.cost_unit else bound
    value = _try_solution(problem, node, budget)
    _, multiplier = knapsack.solve_knapsack(problem, status.slack, math.inf)
    value = max(value, _try_solution(problem, node, budget))
    error = status.accept_level - status.reject_level
    is_within_error = gap < error and value >= status.reject_level - error
    if is_within_error or bound >= min(limit, status.best_cost) * (1 - status.optimality_gap):
        status.closed_bound = min(status.closed_bound, stack.lower_bounds[top])
        return CLOSED
    if status.best_cost < min(best_cost, limit):
        return REPEAT
    _score_segments(problem, node, units)
    fraction = knapsack.clip_by_reduced_costs(problem, node, multiplier, gap)
    if fraction < MAX_REPEAT_FRACTION:
        status.needs_knots = 0
    if fraction < MAX_REPEAT_FRACTION or status.needs_knots:
        return REPEAT
    if _split_node(problem, stack, top):
        return BRANCHED
    if fraction < 0.9:
        return REPEAT
    status.closed_bound = min(status.closed_bound, stack.lower_bounds[top])
    return CLOSED


@jit_kernel
def _try_solution(problem: Problem, node: FloatArray, budget: float) -> float:
    """Round the knapsack's solution, and keep it if it is a cheaper plan.

    The fractional feature takes the nearest position in its dear segment that gives a plan. The
    result is the greatest objective of the rows that were tried within `budget`.
    """
    status, network = problem.statuses[0], problem.network
    others = problem.values[6][: network.layers[0].stop]
    for unit in range(len(others)):
        others[unit] = network.units[unit].bias
    free, cost = max(status.fractional_feature, 0), 0.0
    for index in range(len(problem.features)):
        feature = problem.features[index]
        v = feature.dear_vertex if index == status.fractional_feature else feature.cheap_vertex
        feature.segment = problem.vertices[v].segment if v else feature.base_segment
        segment = problem.segments[feature.segment]
        position = problem.vertices[v].position if v else node[LOW, feature.segment]
        feature.position, coordinate = _snap_position(problem.knots, segment, position)
        if index != free:
            add_piece(network, segment.piece, coordinate, 1.0, others)
            cost += segment.cost + segment.cost_rate * feature.position
    feature = problem.features[free]
    segment = problem.segments[feature.segment]
    slack = status.best_cost * (1 - COST_TOLERANCE) - cost - segment.cost
    if slack < 0:
        return -math.inf
    reach, trial = segment.length, feature.position
    if segment.cost_rate:
        reach = min(reach, slack / segment.cost_rate)
        trial = min(trial, reach, max(budget - cost - segment.cost, 0.0) / segment.cost_rate)
    low, high, best_value = 0.0, math.inf, -math.inf
    for _ in range(48):
        position, coordinate = _snap_position(problem.knots, segment, trial)
        copy_scaled(problem.values[7][: len(others)], 1.0, others)
        add_piece(network, segment.piece, coordinate, 1.0, problem.values[7][: len(others)])
        value = propagate_forward(network, problem.values[7])
        if cost + segment.cost + segment.cost_rate * position <= budget * (1 + COST_TOLERANCE):
            best_value = max(best_value, value)
        if value >= status.accept_level:
            high = position
        else:
            low = trial
        if high == math.inf:
            if trial == reach:
                return best_value
            trial = reach
        elif segment.cost_rate and high - low > max(segment.is_integer / 2, 1e-12 * high):
            trial = (low + high) / 2
        else:
            break
    feature.position = high
    status.best_cost = cost + segment.cost + segment.cost_rate * high
    for feature in problem.features:
        feature.best_segment, feature.best_position = feature.segment, feature.position
    return best_value


@jit_kernel
def _snap_position(knots: FloatArray, segment: Records, position: float) -> tuple[float, float]:
    """Return the last position up to `position` whose coordinate is known, and that coordinate."""
    if segment.knot_start < segment.knot_stop:
        index = knapsack.find_knot(knots, segment, position)
        return knots[0, index], knots[1, index]
    position = position // 1 if segment.is_integer else position
    return position, segment.origin + segment.step * position


@jit_kernel
def _score_segments(problem: Problem, node: FloatArray, units: FloatArray) -> None:
    """Estimate how much of the relaxation's error each segment causes, and choose its cut."""
    status, vertices = problem.statuses[0], problem.vertices
    for index in range(len(problem.segments)):
        segment, low, high = problem.segments[index], node[LOW, index], node[HIGH, index]
        is_far = segment.extra_cost > segment.cost_rate * (high - low)
        segment.branching_score, segment.cut = 0.0, -1.0 if is_far else (low + high) / 2
    relaxation.score_rectifiers(problem, units)
    for index in range(len(problem.features)):
        feature = problem.features[index]
        is_fractional = index == status.fractional_feature
        for choice in range(1 + is_fractional):
            v = feature.dear_vertex if choice else feature.cheap_vertex
            segment_index = vertices[v].segment if v else feature.base_segment
            segment = problem.segments[segment_index]
            status.needs_knots |= segment.needs_knots
            for w in range(segment.vertex_start + 1, segment.vertex_stop):
                if vertices[w - 1].position == vertices[w].position:  # across a parallelogram
                    thickness = abs(vertices[w].gain - vertices[w - 1].gain)
                    segment.branching_score += thickness / segment.part_count
        if is_fractional:
            cheap, dear = vertices[feature.cheap_vertex], vertices[feature.dear_vertex]
            segment, low = problem.segments[dear.segment], node[LOW, dear.segment]
            gain, start = dear.gain - cheap.gain, cheap.position if feature.cheap_vertex else low
            is_inside = (
                cheap.segment == dear.segment
                if feature.cheap_vertex
                else segment.starts_at_base > 0
            )
            if not is_inside:
                score, cut = gain * status.fraction + 1e-100, -1.0
            else:
                cut = start + status.fraction * (dear.position - start)
                score = gain / max(dear.position - start, 1.0) * segment.is_integer
                if segment.part_count > 1:  # the function may not be concave
                    distance = abs(dear.position - start) / (
                        node[HIGH, dear.segment] - low + 1e-100
                    )
                    score += gain * status.fraction * (1 - status.fraction) * distance**2
            if score > segment.branching_score:
                segment.branching_score, segment.cut = score, cut


@jit_kernel
def _split_node(problem: Problem, stack: Stack, top: int) -> bool:
    """Separate the far part of the segment with the best score from the rest. Return if any can."""
    node, best, max_score = stack.segments[top], -1, -1.0
    for feature in problem.features:
        live_count = 0
        for index in range(feature.segment_start, feature.segment_stop):
            live_count += node[LOW, index] <= node[HIGH, index]
        for index in range(feature.segment_start, feature.segment_stop):
            segment, low, high = problem.segments[index], node[LOW, index], node[HIGH, index]
            is_wide = high - low > (0 if segment.is_integer else 1e-10 * segment.length)
            if not is_wide:
                segment.cut = -1.0
            elif not (low <= segment.cut < high or (segment.cut < 0 and live_count > 1)):
                segment.cut = (low + high) / 2
            is_useful = segment.branching_score > 0 or segment.is_integer
            can_split = is_wide or (low <= high and live_count > 1)
            if can_split and is_useful and segment.branching_score > max_score:
                best, max_score = index, segment.branching_score
    if best < 0:
        return False
    _copy_node(stack, top + 1, top)
    segment, far = problem.segments[best], stack.segments[top + 1]
    feature = problem.features[segment.feature]
    for index in range(feature.segment_start, feature.segment_stop):
        if index != best:
            far[HIGH, index] = -math.inf
    node[HIGH, best] = segment.cut // 1 if segment.is_integer else segment.cut
    far[LOW, best] = max(node[LOW, best], node[HIGH, best] + segment.is_integer)
    return True
