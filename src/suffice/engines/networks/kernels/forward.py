"""Evaluation of a network at a point, and local search by coordinate ascent.

`point` is an encoded point, of shape (3, features). `values` holds a pre-activation for each unit,
or two rows of them where a kernel says so. The vector helpers take their length from `target`.
"""

import math

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.kernels.layout import (
    CODE,
    COORDINATE,
    PIECE,
    FlatNetwork,
    Records,
    SegmentBox,
)

MAX_SWEEPS = 4


@jit_inline_kernel
def add_scaled(target: FloatArray, factor: float, source: FloatArray) -> None:
    """Add `factor * source` to `target`."""
    for k in range(len(target)):
        target[k] += factor * source[k]


@jit_inline_kernel
def copy_scaled(target: FloatArray, factor: float, source: FloatArray) -> None:
    """Set `target` to `factor * source`."""
    for k in range(len(target)):
        target[k] = factor * source[k]


@jit_inline_kernel
def fill_zeros(target: FloatArray) -> None:
    """Set `target` to 0."""
    for k in range(len(target)):
        target[k] = 0.0


@jit_inline_kernel
def is_linear(network: FlatNetwork) -> bool:
    """Return whether `network` has one layer of the model's, and one for a linear objective."""
    return len(network.layers) == 2


@jit_inline_kernel
def apply_rectifier(z: float, is_softplus: int) -> float:
    """Return the softplus or the ReLU of `z`."""
    return max(z, 0.0) + (math.log1p(math.exp(-abs(z))) if is_softplus else 0.0)


@jit_inline_kernel
def apply_activation(unit: Records, z: float) -> float:
    """Return the output of `unit` at the pre-activation `z`."""
    return float(unit.slope * z + (1 - unit.slope) * apply_rectifier(z, unit.is_softplus))


@jit_inline_kernel
def add_piece(
    network: FlatNetwork, piece: int, coordinate: float, sign: float, first_layer: FloatArray
) -> None:
    """Add `sign` times one feature value's contribution to the pre-activations `first_layer`."""
    for index in range(network.piece_starts[piece], network.piece_starts[piece + 1]):
        entry = network.entries[index]
        value = entry.offset + entry.factor * coordinate
        add_scaled(first_layer, sign * value, network.weights[entry.input * len(first_layer) :])


@jit_inline_kernel
def set_feature(point: FloatArray, feature: int, segment: Records, coordinate: float) -> None:
    """Set `feature` of `point` to `coordinate` within `segment`."""
    point[CODE, feature] = segment.code if segment.has_code else coordinate
    point[PIECE, feature] = segment.piece
    point[COORDINATE, feature] = coordinate


@jit_kernel
def compute_first_layer(network: FlatNetwork, point: FloatArray, values: FloatArray) -> None:
    """Write the first layer's pre-activations at `point` to the start of `values`."""
    first_layer = values[: network.layers[0].stop]
    for k in range(len(first_layer)):
        first_layer[k] = network.units[k].bias
    for feature in range(point.shape[1]):
        add_piece(network, int(point[PIECE, feature]), point[COORDINATE, feature], 1.0, first_layer)


@jit_kernel
def propagate_forward(network: FlatNetwork, values: FloatArray) -> float:
    """Complete `values` from the first layer's pre-activations, and return the objective."""
    for layer_index in range(1, len(network.layers)):
        previous, layer = network.layers[layer_index - 1], network.layers[layer_index]
        target = values[layer.start : layer.stop]
        for k in range(len(target)):
            target[k] = network.units[layer.start + k].bias
        for unit in range(previous.start, previous.stop):
            output = apply_activation(network.units[unit], values[unit])
            if output:
                offset = layer.weight_start + (unit - previous.start) * len(target)
                add_scaled(target, output, network.weights[offset:])
    return float(values[len(values) - 1])


@jit_kernel
def evaluate_point(network: FlatNetwork, point: FloatArray, values: FloatArray) -> float:
    """Write every pre-activation at `point` to `values`, and return the objective."""
    compute_first_layer(network, point, values)
    return propagate_forward(network, values)


@jit_kernel
def maximize_feature(
    network: FlatNetwork,
    box: SegmentBox,
    point: FloatArray,
    feature: int,
    interval_count: int,
    values: FloatArray,
) -> tuple[float, int, float]:
    """Try evenly spaced values in each segment of `feature`, with the rest of `point` fixed.

    Parameters
    ----------
    interval_count
        Each segment is tried at the ends of this many equal intervals.
    values
        Shape (2, units). Row 0 holds the first layer at `point`, and row 1 is overwritten.

    Returns
    -------
    tuple[float, int, float]
        The greatest objective value, its segment and its coordinate. The feature's current value
        is not tried, so the objective value is -inf if there is no other.
    """
    width = network.layers[0].stop
    best_value, best_segment, best_coordinate = -math.inf, 0, 0.0
    old_piece, old_coordinate = int(point[PIECE, feature]), point[COORDINATE, feature]
    for index in range(box.segment_starts[feature], box.segment_starts[feature + 1]):
        segment = box.segments[index]
        for step in range(interval_count + 1 if segment.low < segment.high else 1):
            distance = (segment.high - segment.low) * step / interval_count
            coordinate = min(segment.low + distance, segment.high)
            coordinate = math.floor(coordinate) if segment.is_integer else coordinate
            if segment.piece != old_piece or coordinate != old_coordinate:
                copy_scaled(values[1][:width], 1.0, values[0])
                add_piece(network, old_piece, old_coordinate, -1.0, values[1][:width])
                add_piece(network, segment.piece, coordinate, 1.0, values[1][:width])
                value = propagate_forward(network, values[1])
                if value > best_value:
                    best_value, best_segment, best_coordinate = value, index, coordinate
    return best_value, best_segment, best_coordinate


@jit_kernel
def run_local_search(
    network: FlatNetwork, box: SegmentBox, point: FloatArray, values: FloatArray
) -> float:
    """Move each free feature of `point` in turn to its best endpoint, and return the objective.

    `point` is updated in place and stays in `box`. `values`, of shape (2, units), is overwritten.
    The result is evaluated afresh, so it has no rounding error from the incremental updates.
    """
    best_value = evaluate_point(network, point, values[0])
    for _ in range(MAX_SWEEPS):
        previous_value = best_value
        for feature in range(len(box.fixed)):
            if box.fixed[feature]:
                continue
            value, segment, coordinate = maximize_feature(network, box, point, feature, 1, values)
            if value > best_value:
                first_layer = values[0][: network.layers[0].stop]
                old_piece, old_coordinate = int(point[PIECE, feature]), point[COORDINATE, feature]
                add_piece(network, old_piece, old_coordinate, -1.0, first_layer)
                add_piece(network, box.segments[segment].piece, coordinate, 1.0, first_layer)
                set_feature(point, feature, box.segments[segment], coordinate)
                best_value = value
        if best_value == previous_value or is_linear(network):
            break
    return evaluate_point(network, point, values[0])
