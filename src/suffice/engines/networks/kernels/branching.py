"""Rounding the solution of a node's relaxation to a feasible point, and splitting the node.

The kernels need the values and multipliers that `optimize_slopes`, or `solve_program` and
`compute_dual_bound`, leave in `scratch.variables`.
"""

import math

from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.kernels.forward import apply_rectifier, set_feature
from suffice.engines.networks.kernels.layout import (
    INPUT_COUNT,
    VARIABLE_COUNT,
    FlatNetwork,
    Node,
    ScratchBuffers,
    SegmentBox,
)
from suffice.engines.networks.kernels.linear_program import find_feature_stop
from suffice.engines.networks.kernels.slopes import has_many_unstable_units


@jit_kernel
def round_solution(box: SegmentBox, node: Node, scratch: ScratchBuffers) -> None:
    """Set `scratch.candidate` to the point of `box` that is nearest to the relaxed solution.

    This also sets each feature's `chosen_segment`, `relaxed_coordinate` and `fractionality`, and
    resets its `branching_score`.
    """
    for feature in range(len(box.fixed)):
        state = scratch.features[feature]
        state.fractionality, state.branching_score = 0.0, 0.0
        state.chosen_segment, state.relaxed_coordinate = state.segment, state.endpoint
        for row in range(3):
            scratch.candidate[row, feature] = box.instance[row, feature]
        if state.segment >= 0:
            set_feature(scratch.candidate, feature, box.segments[state.segment], state.endpoint)
    start = 1
    while start < scratch.counts[INPUT_COUNT]:
        stop, feature = find_feature_stop(scratch, start), scratch.variables[start].feature
        state, low_weight = scratch.features[feature], 1.0
        for v in range(start, stop):
            low_weight -= scratch.variables[v].value

        # Choose the segment whose two endpoints have the greatest total weight.
        segment, high_weight, max_weight = state.segment, 0.0, -math.inf
        for v in range(start, stop + 1):
            if v < stop and scratch.variables[v].segment == segment:
                high_weight = scratch.variables[v].value
                continue
            if low_weight + high_weight > max_weight:
                max_weight = low_weight + high_weight
                low, high = node.segment_lows[segment], node.segment_highs[segment]
                state.chosen_segment = segment
                state.relaxed_coordinate = low + (high - low) * high_weight / max(
                    max_weight, 1e-300
                )
            if v < stop:
                segment = scratch.variables[v].segment
                low_weight, high_weight = scratch.variables[v].value, 0.0

        segment = state.chosen_segment
        low, high = node.segment_lows[segment], node.segment_highs[segment]
        coordinate = state.relaxed_coordinate = min(max(state.relaxed_coordinate, low), high)
        if box.segments[segment].is_integer:
            coordinate = math.floor(coordinate + 0.5)
        distance = abs(coordinate - state.relaxed_coordinate)
        state.fractionality = 1 - max_weight + distance / max(high - low, 1.0)
        set_feature(scratch.candidate, feature, box.segments[segment], coordinate)
        start = stop


@jit_kernel
def split_node(
    network: FlatNetwork,
    box: SegmentBox,
    node: Node,
    sibling: Node,
    scratch: ScratchBuffers,
    gap: float,
) -> bool:
    """Divide `node` between itself and `sibling`, so that together they cover it.

    This splits the most fractional feature, if the rectifiers account for under half of `gap`.
    Failing that, it splits the feature with the highest branching score if many units are
    unstable, and otherwise a unit, which makes the search finite.

    Parameters
    ----------
    sibling
        A copy of `node`. It is searched first, so it gets the side with the relaxed solution.
    scratch
        As `round_solution` leaves it.
    gap
        The node's bound less the level.

    Returns
    -------
    bool
        False if nothing can be split.
    """
    prefers_features = has_many_unstable_units(network, scratch)
    rectifier_gap, unit, z = _find_loosest_unit(network, scratch, prefers_features)
    fractional_feature, max_fractionality = -1, 1e-9
    loosest_feature, max_score = -1, 0.0
    for feature in range(len(box.fixed)):
        state = scratch.features[feature]
        if state.fractionality > max_fractionality:
            fractional_feature, max_fractionality = feature, state.fractionality
        if state.branching_score > max_score:
            loosest_feature, max_score = feature, state.branching_score
    is_fractional = fractional_feature >= 0 and rectifier_gap < gap / 2
    if is_fractional and _split_feature(box, node, sibling, scratch, fractional_feature, False):
        return True
    should_bisect = prefers_features and loosest_feature >= 0
    if should_bisect and _split_feature(box, node, sibling, scratch, loosest_feature, True):
        return True
    if unit < 0:
        return False

    # Split a ReLU at 0, and a softplus at the solution but away from the ends of its interval.
    low, high = node.unit_lows[unit], node.unit_highs[unit]
    cut = min(max(z, 0.8 * low + 0.2 * high), 0.2 * low + 0.8 * high)
    cut *= network.units[unit].is_softplus
    lower_node, upper_node = (node, sibling) if z > cut else (sibling, node)
    lower_node.unit_highs[unit] = upper_node.unit_lows[unit] = cut
    return True


@jit_kernel
def _find_loosest_unit(
    network: FlatNetwork, scratch: ScratchBuffers, skips_softplus: bool
) -> tuple[float, int, float]:
    """Return the rectifiers' total gap at the solution, the loosest unit, and its pre-activation.

    Each feature's `branching_score` becomes its share of the greatest gap that they could have.
    """
    variable_count, input_count = scratch.counts[VARIABLE_COUNT], scratch.counts[INPUT_COUNT]
    total_gap, max_score, loosest_unit, loosest_z = 0.0, -1.0, -1, 0.0
    for v in range(input_count, variable_count):
        rectifier = scratch.variables[v]
        z = scratch.forms[0, rectifier.unit]
        for earlier in range(1, rectifier.dependency_count):
            z += scratch.forms[earlier, rectifier.unit] * scratch.variables[earlier].value
        is_softplus = network.units[rectifier.unit].is_softplus
        exact_value = (apply_rectifier(z, is_softplus) - rectifier.minimum) / rectifier.span
        excess = rectifier.value - exact_value
        upper, lower = rectifier.upper_multiplier, rectifier.lower_multiplier
        gap = upper * max(excess, 0.0) + lower * max(-excess, 0.0)
        total_gap += gap
        score = gap + 1e-9 * abs(excess) * rectifier.span
        if score > max_score and not (is_softplus and skips_softplus):
            max_score, loosest_unit, loosest_z = score, rectifier.unit, z
        intercept = rectifier.upper_intercept
        rectifier.cost = gap if is_softplus else upper * intercept * (1 - intercept)
    for v in range(variable_count - 1, input_count - 1, -1):
        _distribute_gap(scratch, v)
    return total_gap, loosest_unit, loosest_z


@jit_inline_kernel
def _distribute_gap(scratch: ScratchBuffers, v: int) -> None:
    """Attribute the gap of rectifier variable `v` to the variables that widen its interval."""
    rectifier, width = scratch.variables[v], 1e-300
    if rectifier.cost:
        for earlier in range(1, rectifier.dependency_count):
            width += abs(scratch.forms[earlier, rectifier.unit])
        for earlier in range(1, rectifier.dependency_count):
            share = rectifier.cost * abs(scratch.forms[earlier, rectifier.unit]) / width
            if earlier < scratch.counts[INPUT_COUNT]:
                scratch.features[scratch.variables[earlier].feature].branching_score += share
            else:
                scratch.variables[earlier].cost += share


@jit_kernel
def _split_feature(
    box: SegmentBox, node: Node, sibling: Node, scratch: ScratchBuffers, feature: int, bisects: bool
) -> bool:
    """Separate the chosen segment from any others, or else cut it in two. Return if that worked."""
    state, live_count, chosen = scratch.features[feature], 0, -1
    for segment in range(box.segment_starts[feature], box.segment_starts[feature + 1]):
        if node.segment_lows[segment] <= node.segment_highs[segment]:
            live_count += 1
            if chosen != state.chosen_segment:  # if that was clipped away, take the last live one
                chosen = segment
    if live_count > 1:
        for segment in range(box.segment_starts[feature], box.segment_starts[feature + 1]):
            excluding_node = node if segment == chosen else sibling
            excluding_node.segment_highs[segment] = -math.inf
        return True
    low, high = node.segment_lows[chosen], node.segment_highs[chosen]
    coordinate = state.relaxed_coordinate
    cut = (low + high) / 2 if bisects or not low < coordinate < high else coordinate
    upper_start = cut
    if box.segments[chosen].is_integer:
        cut = math.floor(cut)
        upper_start = cut + 1
    if not (low < upper_start and cut < high):
        return False
    lower_node, upper_node = (node, sibling) if coordinate > cut else (sibling, node)
    lower_node.segment_highs[chosen] = cut
    upper_node.segment_lows[chosen] = upper_start
    return True
