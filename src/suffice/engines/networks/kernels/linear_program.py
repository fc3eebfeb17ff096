"""The linear program of a node, the bound that its multipliers prove, and reduced-cost clipping.

The triangle relaxation is from Ehlers, "Formal Verification of Piece-Wise Linear Feed-Forward
Neural Networks", 2017. The bound is from Neumaier and Shcherbina, "Safe Bounds in Linear and
Mixed-Integer Linear Programming", 2004: it is valid for any non-negative multipliers.
"""

import math

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.kernels.forward import add_scaled, copy_scaled, fill_zeros
from suffice.engines.networks.kernels.layout import (
    BOUNDING_ROW_COUNT,
    INPUT_COUNT,
    ROW_COUNT,
    VARIABLE_COUNT,
    FlatNetwork,
    Node,
    ScratchBuffers,
    SegmentBox,
)
from suffice.engines.networks.kernels.relaxation import compute_tangent


@jit_kernel
def build_program(network: FlatNetwork, node: Node, scratch: ScratchBuffers) -> None:
    """Write the linear program of the relaxation in `scratch` to `scratch.rows`.

    Row 0 is the objective. Then come each rectifier variable's chord and tangents, the split
    constraints, and a row for each feature whose endpoint variables must sum to at most 1.
    """
    variable_count, input_count = scratch.counts[VARIABLE_COUNT], scratch.counts[INPUT_COUNT]
    rows = scratch.rows
    _write_row(scratch, 0, len(network.units) - 1, 1.0, 0.0)
    row = 1
    for v in range(input_count, variable_count):
        rectifier = scratch.variables[v]
        low, high = node.unit_lows[rectifier.unit], node.unit_highs[rectifier.unit]
        is_softplus = network.units[rectifier.unit].is_softplus
        rectifier.row = row
        _write_row(scratch, row, rectifier.unit, rectifier.upper_slope, rectifier.upper_intercept)
        rows[row, v] = -1.0
        tangent_count = 1 + 2 * is_softplus  # a ReLU's other tangent is the bound `variable >= 0`
        for step in range(tangent_count):
            z = high + (low - high) * step / 2
            slope, intercept = compute_tangent(rectifier, z, is_softplus)
            _write_row(scratch, row + 1 + step, rectifier.unit, -slope, -intercept)
            rows[row + 1 + step, v] = 1.0
        row += 1 + tangent_count
    for unit in range(len(network.units)):
        if scratch.split_scales[unit]:
            _write_row(scratch, row, unit, scratch.split_scales[unit], 0.0)
            row += 1
    scratch.counts[BOUNDING_ROW_COUNT] = row
    start = 1
    while start < input_count:
        stop = find_feature_stop(scratch, start)
        if stop > start + 1:
            fill_zeros(rows[row][:variable_count])
            rows[row, 0] = 1.0
            for v in range(start, stop):
                rows[row, v] = -1.0
            row += 1
        start = stop
    scratch.counts[ROW_COUNT] = row


@jit_inline_kernel
def _write_row(
    scratch: ScratchBuffers, row: int, unit: int, slope: float, intercept: float
) -> None:
    """Set a row to `slope * z + intercept`, where `z` is the pre-activation of `unit`."""
    for v in range(scratch.counts[VARIABLE_COUNT]):
        scratch.rows[row, v] = slope * scratch.forms[v, unit]
    scratch.rows[row, 0] += intercept


@jit_inline_kernel
def find_feature_stop(scratch: ScratchBuffers, start: int) -> int:
    """Return the index past the last endpoint variable with the feature of variable `start`."""
    stop, feature = start + 1, scratch.variables[start].feature
    while stop < scratch.counts[INPUT_COUNT] and scratch.variables[stop].feature == feature:
        stop += 1
    return stop


@jit_kernel
def compute_dual_bound(network: FlatNetwork, scratch: ScratchBuffers) -> float:
    """Return the upper bound that `scratch.duals` prove, and set the multipliers and costs.

    The bound is the maximum of the Lagrangian over the variables' ranges, plus a term for its own
    rounding error. It is infinite where that is NaN.
    """
    variable_count, duals = scratch.counts[VARIABLE_COUNT], scratch.duals
    total = scratch.tableau[0][:variable_count]
    copy_scaled(total, 1.0, scratch.rows[0])
    bound = 0.0
    for row in range(1, scratch.counts[BOUNDING_ROW_COUNT]):
        if duals[row]:
            add_scaled(total, duals[row], scratch.rows[row])
            bound += duals[row] * 2.0**-50 * (variable_count + abs(scratch.rows[row, 0]))
    bound += total[0]
    for v in range(scratch.counts[INPUT_COUNT], variable_count):
        rectifier = scratch.variables[v]
        rectifier.upper_multiplier, rectifier.lower_multiplier = duals[rectifier.row], 0.0
        for step in range(1 + 2 * network.units[rectifier.unit].is_softplus):
            rectifier.lower_multiplier += duals[rectifier.row + 1 + step]
        bound += max(total[v], 0.0)
    bound += maximize_over_endpoints(scratch, total)
    return bound if bound == bound else math.inf


@jit_kernel
def maximize_over_endpoints(scratch: ScratchBuffers, coefficients: FloatArray) -> float:
    """Return the maximum of the endpoint variables' terms, and set each endpoint's reduced cost.

    `coefficients` has an entry for each variable. A feature's first endpoint has coefficient 0.
    """
    start, bound = 1, 0.0
    while start < scratch.counts[INPUT_COUNT]:
        stop, maximum = find_feature_stop(scratch, start), 0.0
        for v in range(start, stop):
            maximum = max(maximum, coefficients[v])
        for v in range(start, stop):
            scratch.variables[v].cost = maximum - coefficients[v]
        scratch.features[scratch.variables[start].feature].cost = maximum
        bound += maximum
        start = stop
    return bound


@jit_kernel
def clip_segments(box: SegmentBox, node: Node, scratch: ScratchBuffers, gap: float) -> float:
    """Remove from each segment of `node` the coordinates whose reduced cost exceeds `gap`.

    Parameters
    ----------
    gap
        The node's bound less the level, so no point that is removed is above the level.

    Returns
    -------
    float
        About the fraction of the node's volume that remains, or 0 if a segment is excluded.
    """
    fraction = 1.0
    for v in range(1, scratch.counts[INPUT_COUNT]):
        variable, previous = scratch.variables[v], scratch.variables[v - 1]
        is_first = v == 1 or previous.feature != variable.feature
        if is_first:
            state = scratch.features[variable.feature]
            previous_segment, previous_cost = state.segment, state.cost
        else:
            previous_segment, previous_cost = previous.segment, previous.cost
        segment = variable.segment
        if previous_segment == segment:  # these are the two endpoints of one segment
            fraction *= _clip_segment(box, node, segment, previous_cost - gap, variable.cost - gap)
            continue
        if is_first and previous_cost > gap:
            node.segment_highs[previous_segment], fraction = -math.inf, 0.0
        if variable.cost > gap and node.segment_lows[segment] == node.segment_highs[segment]:
            node.segment_highs[segment], fraction = -math.inf, 0.0
    return fraction


@jit_kernel
def _clip_segment(
    box: SegmentBox, node: Node, segment: int, low_excess: float, high_excess: float
) -> float:
    """Keep the part of `segment` whose interpolated excess is at most 0. Return its fraction."""
    low, high = node.segment_lows[segment], node.segment_highs[segment]
    is_integer = box.segments[segment].is_integer
    if low_excess > 0 and high_excess > 0:
        node.segment_highs[segment] = -math.inf
        return 0.0
    if low_excess > 0 or high_excess > 0:
        root = low + (high - low) * low_excess / (low_excess - high_excess)
        tolerance = 1e-9 * (high - low)
        if low_excess > 0:
            cut = root - tolerance
            node.segment_lows[segment] = max(low, math.ceil(cut) if is_integer else cut)
        else:
            cut = root + tolerance
            node.segment_highs[segment] = min(high, math.floor(cut) if is_integer else cut)
    return float((node.segment_highs[segment] - node.segment_lows[segment]) / (high - low))
