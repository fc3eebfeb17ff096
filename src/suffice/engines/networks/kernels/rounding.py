"""A bound on the difference between the library's outputs and the exact ones, anywhere in a box.

In any order of summation, a sum of n products has an error of at most about n unit roundoffs times
the sum of their magnitudes: Higham, "Accuracy and Stability of Numerical Algorithms", 2002,
section 3.1.

`input_bounds` has shape (2, inputs): each input's greatest magnitude, and then its greatest error.
"""

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.kernels.forward import add_scaled, fill_zeros
from suffice.engines.networks.kernels.layout import (
    COORDINATE,
    PIECE,
    FlatNetwork,
    Node,
    Records,
    SegmentBox,
)


@jit_kernel
def bound_rounding_error(
    network: FlatNetwork,
    box: SegmentBox,
    node: Node,
    input_bounds: FloatArray,
    unit_bounds: FloatArray,
) -> float:
    """Return a bound on the rounding error of every raw output of the model in `box`.

    `node` must be the relaxed root of `box`. `input_bounds` is overwritten, as is `unit_bounds`,
    which has the same two rows for the units' outputs.
    """
    _bound_inputs(network, box, input_bounds)
    magnitudes, errors, max_error = input_bounds[0], input_bounds[1], 0.0
    for layer_index in range(network.model_layer_count):
        layer = network.layers[layer_index]
        width = layer.stop - layer.start
        relative_error = network.units[layer.start].relative_error
        next_magnitudes = unit_bounds[0][layer.start : layer.stop]
        next_errors = unit_bounds[1][layer.start : layer.stop]
        fill_zeros(next_errors)
        for i in range(len(magnitudes)):
            if magnitudes[i]:
                weights = network.weight_magnitudes[layer.weight_start + i * width :]
                add_scaled(next_errors, errors[i] + relative_error * magnitudes[i], weights)
        max_error = 0.0
        for k in range(width):
            index = layer.start + k
            unit = network.units[index]
            error = next_errors[k] + relative_error * unit.bias_magnitude + 1e-37  # for underflow
            positive = max(node.unit_highs[index] + error, 0.0)
            negative = max(error - node.unit_lows[index], 0.0)
            next_magnitudes[k] = max(positive, abs(unit.slope) * negative)
            next_errors[k] = error * max(1.0 * (positive > 0), abs(unit.slope))
            max_error = max(max_error, error)
        magnitudes, errors = next_magnitudes, next_errors
    return max_error


@jit_kernel
def _bound_inputs(network: FlatNetwork, box: SegmentBox, input_bounds: FloatArray) -> None:
    """Fill `input_bounds` for all the points of `box`."""
    for index in range(len(network.baseline)):
        input_bounds[0, index] = abs(network.baseline[index])
    fill_zeros(input_bounds[1])
    for feature in range(len(box.fixed)):
        piece, coordinate = int(box.instance[PIECE, feature]), box.instance[COORDINATE, feature]
        _bound_piece_inputs(network, piece, coordinate, coordinate, input_bounds)
        if not box.fixed[feature]:
            for index in range(box.segment_starts[feature], box.segment_starts[feature + 1]):
                segment = box.segments[index]
                _bound_piece_inputs(network, segment.piece, segment.low, segment.high, input_bounds)


@jit_kernel
def _bound_piece_inputs(
    network: FlatNetwork, piece: int, low: float, high: float, input_bounds: FloatArray
) -> None:
    """Widen `input_bounds` to cover the coordinates of `piece` from `low` to `high`."""
    for index in range(network.piece_starts[piece], network.piece_starts[piece + 1]):
        entry = network.entries[index]
        magnitude, error = _bound_entry(network, entry, low, high)
        input_bounds[0, entry.input] = max(input_bounds[0, entry.input], magnitude)
        input_bounds[1, entry.input] = max(input_bounds[1, entry.input], error)


@jit_inline_kernel
def _bound_entry(
    network: FlatNetwork, entry: Records, low: float, high: float
) -> tuple[float, float]:
    """Return the greatest magnitude of an input between two coordinates, and its error."""
    low_term, high_term = entry.factor * low, entry.factor * high
    offset = entry.offset + network.baseline[entry.input]
    error = entry.relative_error * (max(abs(low_term), abs(high_term)) + abs(offset) + 1)
    return max(abs(offset + low_term), abs(offset + high_term)) + error, error


@jit_kernel
def bound_piece_error(network: FlatNetwork, piece: int, coordinate: float) -> float:
    """Return the most that one feature value can add to the error bound of a linear network."""
    width, total = network.layers[0].stop, 0.0
    for index in range(network.piece_starts[piece], network.piece_starts[piece + 1]):
        entry, max_weight = network.entries[index], 0.0
        magnitude, error = _bound_entry(network, entry, coordinate, coordinate)
        for k in range(width):
            max_weight = max(max_weight, network.weight_magnitudes[entry.input * width + k])
        total += (error + network.units[0].relative_error * magnitude) * max_weight
    return total
