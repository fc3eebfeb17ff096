"""The kernels that Python calls, including the depth-first branch and bound loop.

The state of a search is three arrays that the caller owns:

- `stack`, of shape (capacity, 2 * segments + 3 * units + 1), with a `Node` in each row;
- `statuses`, with one `STATUS` record;
- `point`, the encoded incumbent.

Between calls, `lower_bound` is the objective at `point`, and every point of the box above both
`lower_bound` and `pruned_bound` lies in one of the first `depth` nodes. These bounds are on the
exact objective: the caller adds `error_bound` for the model's own rounding.
"""

import math

import numpy as np

from suffice._utils.arrays import FloatArray, IntArray
from suffice._utils.jit.decorators import jit_allocating, jit_entry_point, jit_kernel
from suffice.engines.networks.kernels import branching, forward, linear_program, simplex
from suffice.engines.networks.kernels.forward import is_linear
from suffice.engines.networks.kernels.layout import (
    COORDINATE,
    FEATURE,
    INPUT_COUNT,
    PIECE,
    ROW_COUNT,
    VARIABLE,
    VARIABLE_COUNT,
    FlatNetwork,
    Node,
    Records,
    ScratchBuffers,
    SegmentBox,
)
from suffice.engines.networks.kernels.relaxation import relax_node
from suffice.engines.networks.kernels.rounding import bound_piece_error, bound_rounding_error
from suffice.engines.networks.kernels.slopes import has_many_unstable_units, optimize_slopes

MAX_SIMPLEX_STEPS = 2**28  # for one linear program, at about a nanosecond each
LINE_SEARCH_INTERVALS = 16


@jit_allocating
def _allocate_scratch(network: FlatNetwork, box: SegmentBox) -> ScratchBuffers:
    """Return uninitialized buffers that are large enough for every node of `box`."""
    unit_count, feature_count = len(network.units), len(box.fixed)
    has_program = not is_linear(network)
    variable_count, row_count, max_width = unit_count + 1, 1, 0
    for feature in range(feature_count):
        if not box.fixed[feature]:
            segment_count = box.segment_starts[feature + 1] - box.segment_starts[feature]
            variable_count += 2 * segment_count
            row_count += segment_count > 1 and has_program
    for unit in network.units:
        row_count += 2 + 2 * unit.is_softplus
    for layer in network.layers:
        max_width = max(max_width, layer.stop - layer.start)
    return ScratchBuffers(
        counts=np.empty(4, np.int64),
        variables=np.empty(variable_count, VARIABLE),
        features=np.empty(feature_count, FEATURE),
        forms=np.empty((variable_count, unit_count)),
        split_scales=np.empty(unit_count),
        sums=np.empty((variable_count, 2 * max_width)),
        rows=np.empty((row_count, variable_count)),
        tableau=np.empty((row_count, variable_count)),
        labels=np.empty(variable_count + row_count, np.int64),
        flips=np.empty(variable_count, np.bool),
        duals=np.empty(row_count),
        values=np.empty((2, unit_count)),
        candidate=np.empty((3, feature_count)),
    )


@jit_allocating
def _view_node(row: FloatArray, segment_count: int, unit_count: int) -> Node:
    """Return the fields of one row of the stack, as views."""
    unit_fields = row[2 * segment_count :]
    return Node(
        segment_lows=row[:segment_count],
        segment_highs=row[segment_count:],
        unit_lows=unit_fields[:unit_count],
        unit_highs=unit_fields[unit_count : 2 * unit_count],
        lower_slopes=unit_fields[2 * unit_count :],
        upper_bound=unit_fields[3 * unit_count :],
    )


@jit_kernel
def _initialize_root(
    network: FlatNetwork, box: SegmentBox, node: Node, scratch: ScratchBuffers
) -> float:
    """Make `node` the whole of `box`, relax it, and return its upper bound."""
    for index in range(len(box.segments)):
        node.segment_lows[index] = box.segments[index].low
        node.segment_highs[index] = box.segments[index].high
    for unit in range(len(network.units)):
        node.unit_lows[unit], node.unit_highs[unit] = -math.inf, math.inf
        node.lower_slopes[unit] = -1.0
    node.upper_bound[0] = relax_node(network, box, node, scratch)
    return float(node.upper_bound[0])


@jit_entry_point
def start_search(
    network: FlatNetwork, box: SegmentBox, stack: FloatArray, statuses: Records, point: FloatArray
) -> None:
    """Put the root of `box` on `stack`, and reset the status. `point` must lie in `box`."""
    status, scratch = statuses[0], _allocate_scratch(network, box)
    node = _view_node(stack[0], len(box.segments), len(network.units))
    status.upper_bound = _initialize_root(network, box, node, scratch)
    status.pruned_bound = -math.inf
    input_bounds = np.empty((2, len(network.baseline)))
    status.error_bound = bound_rounding_error(network, box, node, input_bounds, scratch.values)
    status.lower_bound = forward.evaluate_point(network, point, scratch.values[0])
    status.depth, status.has_run_local_search = 1, 0


@jit_entry_point
def advance_search(
    network: FlatNetwork,
    box: SegmentBox,
    stack: FloatArray,
    statuses: Records,
    point: FloatArray,
    thresholds: tuple[float, float, float],
    step_budget: int,
) -> None:
    """Continue the search until it reaches a threshold, uses `step_budget` or fills `stack`.

    Parameters
    ----------
    thresholds
        A level, a goal and a tolerance. Nodes are pruned at or below the level, and within the
        tolerance of the incumbent. The search stops once the incumbent exceeds the goal.
    """
    status, scratch = statuses[0], _allocate_scratch(network, box)
    level, goal, tolerance = thresholds
    segment_count, unit_count = len(box.segments), len(network.units)
    status.step_count = 0
    if not status.has_run_local_search:
        status.lower_bound = forward.run_local_search(network, box, point, scratch.values)
        status.has_run_local_search = 1
    while (
        0 < status.depth < len(stack)
        and status.step_count < step_budget
        and status.lower_bound <= goal
    ):
        level = max(level, status.pruned_bound, status.lower_bound + tolerance)
        node = _view_node(stack[status.depth - 1], segment_count, unit_count)
        _process_node(network, box, node, scratch, status, point, level)
        level = max(level, status.lower_bound + tolerance)
        gap = node.upper_bound[0] - level
        is_open = gap > 0 and not is_linear(network)
        if is_open and _clip_and_split(network, box, stack, scratch, status, gap):
            status.pruned_bound = level
        else:
            status.pruned_bound = max(status.pruned_bound, node.upper_bound[0])
            status.depth -= 1
    bound = max(status.pruned_bound, status.lower_bound)
    for depth in range(status.depth):
        bound = max(bound, stack[depth, stack.shape[1] - 1])
    status.upper_bound = min(status.upper_bound, bound)


@jit_allocating
def _clip_and_split(
    network: FlatNetwork,
    box: SegmentBox,
    stack: FloatArray,
    scratch: ScratchBuffers,
    status: Records,
    gap: float,
) -> bool:
    """Clip the top node, and split it unless that halved it. Return False if it cannot be split."""
    node = _view_node(stack[status.depth - 1], len(box.segments), len(network.units))
    if linear_program.clip_segments(box, node, scratch, gap) < 0.5:
        return True
    forward.copy_scaled(stack[status.depth], 1.0, stack[status.depth - 1])
    sibling = _view_node(stack[status.depth], len(box.segments), len(network.units))
    is_split = branching.split_node(network, box, node, sibling, scratch, gap)
    status.depth += is_split
    return is_split


@jit_kernel
def _process_node(
    network: FlatNetwork,
    box: SegmentBox,
    node: Node,
    scratch: ScratchBuffers,
    status: Records,
    point: FloatArray,
    level: float,
) -> None:
    """Tighten the node's bound in stages. If it stays above `level`, try to improve `point`."""
    if node.upper_bound[0] <= level:
        return
    node.upper_bound[0] = min(node.upper_bound[0], relax_node(network, box, node, scratch))
    status.step_count += 1000 + len(network.weights) * (1 + scratch.counts[INPUT_COUNT] // 4)
    if node.upper_bound[0] <= level or is_linear(network):  # a linear relaxation is exact
        return
    if has_many_unstable_units(network, scratch):
        node.upper_bound[0] = optimize_slopes(network, node, scratch, level)
    else:
        linear_program.build_program(network, node, scratch)
        row_count, variable_count = scratch.counts[ROW_COUNT], scratch.counts[VARIABLE_COUNT]
        tableau_size = row_count * variable_count
        max_pivots = min(4 * (row_count + variable_count), MAX_SIMPLEX_STEPS // tableau_size + 1)
        pivot_count = simplex.solve_program(scratch, level - 1e-12 * (1 + abs(level)), max_pivots)
        status.step_count += tableau_size * pivot_count // 4
        node.upper_bound[0] = linear_program.compute_dual_bound(network, scratch)
    if node.upper_bound[0] <= level:
        return
    branching.round_solution(box, node, scratch)
    candidate = scratch.candidate
    if forward.evaluate_point(network, candidate, scratch.values[0]) > status.lower_bound:
        status.lower_bound = forward.run_local_search(network, box, candidate, scratch.values)
        for row in range(3):
            forward.copy_scaled(point[row], 1.0, candidate[row])


@jit_entry_point
def compute_root_bounds(
    network: FlatNetwork, box: SegmentBox, points: FloatArray, bounds: FloatArray
) -> None:
    """Relax the root of `box` with each of `points` as its instance.

    `points` has shape (n, 3, features). `bounds`, of shape (2, n), receives the upper bounds on the
    objective, and then the rounding error bounds.
    """
    scratch, input_bounds = _allocate_scratch(network, box), np.empty((2, len(network.baseline)))
    segment_count, unit_count = len(box.segments), len(network.units)
    node = _view_node(np.empty(2 * segment_count + 3 * unit_count + 1), segment_count, unit_count)
    for index in range(len(points)):
        point_box = SegmentBox(box.segments, box.segment_starts, points[index], box.fixed)
        bounds[0, index] = _initialize_root(network, point_box, node, scratch)
        bounds[1, index] = bound_rounding_error(
            network, point_box, node, input_bounds, scratch.values
        )


@jit_entry_point
def evaluate_points(network: FlatNetwork, points: FloatArray, outputs: FloatArray) -> None:
    """Write the raw outputs at `points`, (n, 3, features), to `outputs`, (n, outputs)."""
    values = np.empty(len(network.units))
    output_start = network.layers[network.model_layer_count - 1].start
    for index in range(len(points)):
        forward.evaluate_point(network, points[index], values)
        forward.copy_scaled(outputs[index], 1.0, values[output_start:])


@jit_entry_point
def evaluate_first_layer(
    network: FlatNetwork, points: FloatArray, first_layers: FloatArray
) -> None:
    """Write the first layer's pre-activations at `points` to `first_layers`, (n, width)."""
    for index in range(len(points)):
        forward.compute_first_layer(network, points[index], first_layers[index])


@jit_entry_point
def evaluate_variants(
    network: FlatNetwork,
    first_layers: FloatArray,
    base_indices: IntArray,
    changes: FloatArray,
    outputs: FloatArray,
) -> None:
    """Evaluate copies of base points that each differ in one feature, by updating the first layer.

    Parameters
    ----------
    first_layers
        From `evaluate_first_layer` on the base points.
    base_indices
        Shape (n,): the base point of each variant.
    changes
        Shape (2, 3, n): the old and the new encoded value of each variant's feature.
    outputs
        Shape (n, outputs). It receives the raw outputs.
    """
    values, old, new = np.empty(len(network.units)), changes[0], changes[1]
    first_layer = values[: network.layers[0].stop]
    output_start = network.layers[network.model_layer_count - 1].start
    for i in range(len(base_indices)):
        forward.fill_zeros(first_layer)
        forward.add_piece(network, int(new[PIECE, i]), new[COORDINATE, i], 1.0, first_layer)
        forward.add_piece(network, int(old[PIECE, i]), old[COORDINATE, i], -1.0, first_layer)
        forward.add_scaled(first_layer, 1.0, first_layers[base_indices[i]])
        forward.propagate_forward(network, values)
        forward.copy_scaled(outputs[i], 1.0, values[output_start:])


@jit_entry_point
def compute_bounds_if_freed(
    network: FlatNetwork, box: SegmentBox, increases: FloatArray, errors: FloatArray
) -> None:
    """Find what freeing each fixed feature adds to a linear network's maximum and error bound.

    `increases` and `errors` have shape (features,), and must be 0 on entry.
    """
    values = np.empty((2, len(network.units)))
    instance_value = forward.evaluate_point(network, box.instance, values[0])
    for feature in range(len(box.fixed)):
        if box.fixed[feature]:
            value, segment, coordinate = forward.maximize_feature(
                network, box, box.instance, feature, 1, values
            )
            if instance_value < value < math.inf:
                increases[feature] = value - instance_value
                errors[feature] = bound_piece_error(
                    network, box.segments[segment].piece, coordinate
                )


@jit_entry_point
def estimate_increases(network: FlatNetwork, box: SegmentBox, increases: FloatArray) -> None:
    """Estimate in `increases`, (features,), how far each free feature raises the objective."""
    values = np.empty((2, len(network.units)))
    instance_value = forward.evaluate_point(network, box.instance, values[0])
    interval_count = 1 if is_linear(network) else LINE_SEARCH_INTERVALS
    for feature in range(len(box.fixed)):
        increases[feature] = 0.0
        if not box.fixed[feature]:
            value, _, _ = forward.maximize_feature(
                network, box, box.instance, feature, interval_count, values
            )
            increases[feature] = max(value - instance_value, 0.0)
