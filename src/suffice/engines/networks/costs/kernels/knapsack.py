"""The vertices of a node, and the linear relaxation of the multiple-choice knapsack over them."""

import math

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.costs.kernels.layout import HIGH, LOW, Problem
from suffice.engines.networks.kernels.forward import add_piece, fill_zeros
from suffice.engines.networks.kernels.layout import Records

MAX_MULTIPLIER = 1e100
MIN_KNOT_COUNT = 1024  # in an interval whose enclosure is loose mainly for lack of knots


@jit_kernel
def clip_to_budget(problem: Problem, node: FloatArray, budget: float) -> bool:
    """Choose the bases, and remove what exceeds `budget` alone. Return whether anything is left."""
    status, segments = problem.statuses[0], problem.segments
    status.base_cost = 0.0
    for feature in problem.features:
        base_cost = math.inf
        for index in range(feature.segment_start, feature.segment_stop):
            segment = segments[index]
            segment.extra_cost = segment.cost + segment.cost_rate * node[LOW, index]
            if node[LOW, index] <= node[HIGH, index] and segment.extra_cost < base_cost:
                base_cost, feature.base_segment = segment.extra_cost, index
        for index in range(feature.segment_start, feature.segment_stop):
            segments[index].extra_cost -= base_cost
        status.base_cost += base_cost
    status.slack = budget - status.base_cost
    if not status.slack >= 0:
        return False
    for index in range(len(segments)):
        segment = segments[index]
        if segment.extra_cost > status.slack:
            node[HIGH, index] = -math.inf
        elif segment.cost_rate:
            reach = node[LOW, index] + (status.slack - segment.extra_cost) / segment.cost_rate
            if reach < node[HIGH, index]:
                node[HIGH, index] = reach // 1 if segment.is_integer else reach
    return True


@jit_kernel
def create_vertices(problem: Problem, node: FloatArray) -> None:
    """Create the vertices, and write the centers of the first layer's forms."""
    network, width, count = problem.network, problem.network.layers[0].stop, 1
    constant = problem.forms[0, 0][:width]
    for unit in range(width):
        constant[unit] = network.units[unit].bias
    for feature in problem.features:
        base = problem.segments[feature.base_segment]
        low = node[LOW, feature.base_segment]
        base_coordinate, _, _ = _enclose_coordinates(problem.knots, base, low, low)
        add_piece(network, base.piece, base_coordinate, 1.0, constant)
        feature.vertex_start = count
        for index in range(feature.segment_start, feature.segment_stop):
            segment, low, high = problem.segments[index], node[LOW, index], node[HIGH, index]
            segment.vertex_start, segment.starts_at_base, segment.needs_knots = count, 0, 0
            stop = low
            for part in range(segment.part_count * (low <= high)):
                start, stop = stop, _find_part_end(problem.knots, segment, low, high, part)
                if (start == stop and low < high) or (part and low == high):
                    continue
                first, last, thickness = _enclose_coordinates(problem.knots, segment, start, stop)
                for end in range(1 + (start < stop)):
                    position = stop if end else start
                    cost = segment.extra_cost + segment.cost_rate * (position - low)
                    for side in range(1 + (thickness > 0)):
                        coordinate = (last if end else first) + side * thickness
                        is_base = segment.piece == base.piece and coordinate == base_coordinate
                        if is_base and position == low and not cost:
                            segment.starts_at_base = 1
                            continue
                        vertex, form = problem.vertices[count], problem.forms[0, count][:width]
                        vertex.cost, vertex.position, vertex.segment = cost, position, index
                        fill_zeros(form)
                        add_piece(network, segment.piece, coordinate, 1.0, form)
                        add_piece(network, base.piece, base_coordinate, -1.0, form)
                        count += 1
            segment.vertex_stop = count
        feature.vertex_stop = count
    problem.statuses[0].vertex_count = count


@jit_kernel
def find_knot(knots: FloatArray, segment: Records, position: float) -> int:
    """Return the index of the last knot of `segment` that is at most `position`."""
    start, stop = segment.knot_start, segment.knot_stop
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if knots[0, middle] <= position else (start, middle)
    return int(start)


@jit_kernel
def _find_part_end(
    knots: FloatArray, segment: Records, low: float, high: float, part: int
) -> float:
    """Return the position at which `part` ends. The parts have about equally many knots."""
    if part + 1 == segment.part_count:
        return high
    first, last = find_knot(knots, segment, low), find_knot(knots, segment, high)
    return max(low, float(knots[0, first + (last - first) * (part + 1) // segment.part_count]))


@jit_kernel
def _enclose_coordinates(
    knots: FloatArray, segment: Records, low: float, high: float
) -> tuple[float, float, float]:
    """Return a parallelogram around the coordinates: its two lower corners, and its thickness."""
    if segment.knot_start == segment.knot_stop:
        return segment.origin + segment.step * low, segment.origin + segment.step * high, 0.0
    first, last = find_knot(knots, segment, low), find_knot(knots, segment, high)
    last += knots[0, last] < high
    start, start_coordinate = knots[0, first], knots[1, first]
    slope = (knots[1, last] - start_coordinate) / max(knots[0, last] - start, 1e-300)
    below = above = gap = 0.0
    for index in range(first + 1, last + 1):
        deviation = knots[1, index] - start_coordinate - slope * (knots[0, index] - start)
        below, above = min(below, deviation), max(above, deviation)
        distance = knots[0, index] - knots[0, index - 1]
        if distance > segment.is_integer:  # between two knots, only monotonicity is known
            gap = max(gap, abs(slope) * distance)
    is_wide = knots[0, last] - start > (0 if segment.is_integer else 1e-9 * segment.length)
    is_sparse = (last - first) * segment.part_count < MIN_KNOT_COUNT
    segment.needs_knots |= gap > above - below and is_sparse and is_wide
    corner = start_coordinate + below - gap
    return corner + slope * (low - start), corner + slope * (high - start), above - below + 2 * gap


@jit_kernel
def solve_knapsack(problem: Problem, max_cost: float, max_gain: float) -> tuple[float, float]:
    """Maximize the gain within `max_cost`, or minimize the cost of `max_gain`; one is infinite.

    Each step intersects the lines of the Lagrangian at a cheap and a dear solution, as in Eisner
    and Severance, "Mathematical Techniques for Efficient Record Segmentation in Large Shared
    Databases", 1976. The solution is each feature's `cheap_vertex`, mixed with the `dear_vertex`
    of the `fractional_feature`.

    Returns
    -------
    tuple[float, float]
        An intercept and a multiplier: no point's gain exceeds `intercept + multiplier * cost`. The
        features' `max_gain` are those of that multiplier.
    """
    status, vertices = problem.statuses[0], problem.vertices
    cheap_cost = cheap_gain = dear_cost = dear_gain = intercept = multiplier = 0.0
    for iteration in range(64):
        multiplier = MAX_MULTIPLIER * iteration
        if iteration > 1:
            multiplier = max((dear_gain - cheap_gain) / max(dear_cost - cheap_cost, 1e-300), 0.0)
        intercept, cost, gain = _maximize_lagrangian(problem, multiplier)
        status.step_count += 3 * status.vertex_count
        if iteration > 1 and not cheap_cost < cost < dear_cost:
            break
        is_cheap = cost <= max_cost and gain <= max_gain
        for feature in problem.features:
            if is_cheap or iteration == 1:
                feature.cheap_vertex = feature.trial_vertex
            if not is_cheap or iteration == 0:
                feature.dear_vertex = feature.trial_vertex
        if is_cheap:
            cheap_cost, cheap_gain = cost, gain
        else:
            dear_cost, dear_gain = cost, gain
        if iteration == 1 - is_cheap:  # everything fits, or the cheapest solution has enough gain
            break

    status.fractional_feature, status.fraction = -1, 0.0
    for index in range(len(problem.features)):
        feature = problem.features[index]
        if feature.cheap_vertex != feature.dear_vertex:
            cheap, dear = vertices[feature.cheap_vertex], vertices[feature.dear_vertex]
            cost, gain = dear.cost - cheap.cost, dear.gain - cheap.gain
            if cheap_cost + cost > max_cost or cheap_gain + gain > max_gain:
                status.fractional_feature = index
                cost_fraction = (max_cost - cheap_cost) / max(cost, 1e-300)
                status.fraction = min(cost_fraction, (max_gain - cheap_gain) / max(gain, 1e-300))
                break
            feature.cheap_vertex = feature.dear_vertex
            cheap_cost, cheap_gain = cheap_cost + cost, cheap_gain + gain
    return intercept, multiplier


@jit_inline_kernel
def _maximize_lagrangian(problem: Problem, multiplier: float) -> tuple[float, float, float]:
    """Choose each `trial_vertex`. Return `gain - multiplier * cost`, the cost and the gain."""
    vertices, total, cost, gain = problem.vertices, 0.0, 0.0, 0.0
    for feature in problem.features:
        best, max_gain = 0, 0.0
        for v in range(feature.vertex_start, feature.vertex_stop):
            net_gain = vertices[v].gain - multiplier * vertices[v].cost
            if net_gain > max_gain:
                best, max_gain = v, net_gain
        feature.trial_vertex, feature.max_gain = best, max_gain
        total, cost, gain = total + max_gain, cost + vertices[best].cost, gain + vertices[best].gain
    return total, cost, gain


@jit_kernel
def clip_by_reduced_costs(
    problem: Problem, node: FloatArray, multiplier: float, gap: float
) -> float:
    """Remove the positions that lower the last `solve_knapsack`'s bound by over `gap`.

    Returns
    -------
    float
        About the fraction of the node's volume that remains.
    """
    vertices, fraction = problem.vertices, 1.0
    for index in range(len(problem.segments)):
        segment, low, high = problem.segments[index], node[LOW, index], node[HIGH, index]
        min_gain = problem.features[segment.feature].max_gain - gap
        excess = -min_gain if segment.starts_at_base else -math.inf  # the greatest at `position`
        position, previous_position, previous_excess = low, low, -math.inf
        new_low, new_high = math.inf, -math.inf
        for v in range(segment.vertex_start, segment.vertex_stop + 1):
            if v == segment.vertex_stop or vertices[v].position > position:
                if excess >= 0:
                    new_low, new_high = min(new_low, position), position
                if position > low and (excess >= 0) != (previous_excess >= 0):
                    distance = position - previous_position
                    root = position - distance * excess / (excess - previous_excess)
                    new_low = min(new_low, root - 1e-9 * distance)
                    new_high = max(new_high, root + 1e-9 * distance)
                previous_position, previous_excess, excess = position, excess, -math.inf
            if v < segment.vertex_stop:
                position = vertices[v].position
                excess = max(excess, vertices[v].gain - multiplier * vertices[v].cost - min_gain)
        new_low, new_high = max(new_low, low), min(new_high, high)
        if segment.is_integer:
            new_low, new_high = np.ceil(new_low), np.floor(new_high)
        if new_low > new_high:
            node[HIGH, index] = -math.inf
            fraction *= 0.5 if low <= high else 1.0
        elif low < high:
            node[LOW, index], node[HIGH, index] = new_low, new_high
            fraction *= (new_high - new_low) / (high - low)
    return fraction
