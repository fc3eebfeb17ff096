"""The linear relaxation of a node: affine forms, and bounds on every unit by back-substitution.

This is CROWN: Zhang, Weng, Chen, Hsieh and Daniel, "Efficient Neural Network Robustness
Certification with General Activation Functions", 2018.
"""

import math

from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.kernels.forward import (
    add_piece,
    add_scaled,
    apply_rectifier,
    copy_scaled,
    fill_zeros,
)
from suffice.engines.networks.kernels.layout import (
    COORDINATE,
    INPUT_COUNT,
    PIECE,
    VARIABLE_COUNT,
    FlatNetwork,
    Node,
    Records,
    ScratchBuffers,
    SegmentBox,
)

MIN_SPAN = 1e-13  # a rectifier whose output varies less is treated as a constant


@jit_kernel
def relax_node(network: FlatNetwork, box: SegmentBox, node: Node, scratch: ScratchBuffers) -> float:
    """Return an upper bound on the objective in `node`, or -inf if the node is empty.

    This tightens the unit intervals of `node`. Unless the node is empty, it also fills the
    `variables`, `forms` and `split_scales` of `scratch`, and the first endpoints in `features`.
    """
    _create_input_variables(network, box, node, scratch)
    for layer_index in range(len(network.layers)):
        layer = network.layers[layer_index]
        _back_substitute(layer, scratch)
        if not _tighten_intervals(network, layer, node, scratch):
            return -math.inf
        if layer_index + 1 < len(network.layers):
            _propagate_forms(network, layer, network.layers[layer_index + 1], node, scratch)
    return float(node.unit_highs[len(node.unit_highs) - 1])


@jit_kernel
def _create_input_variables(
    network: FlatNetwork, box: SegmentBox, node: Node, scratch: ScratchBuffers
) -> None:
    """Create the endpoint variables, and write the first layer's forms."""
    width, variable_count = network.layers[0].stop, 1
    constant = scratch.forms[0][:width]
    for k in range(width):
        constant[k] = network.units[k].bias
    for feature in range(len(box.fixed)):
        state = scratch.features[feature]
        state.segment = -1
        if box.fixed[feature]:
            coordinate = box.instance[COORDINATE, feature]
            add_piece(network, int(box.instance[PIECE, feature]), coordinate, 1.0, constant)
            continue
        for segment in range(box.segment_starts[feature], box.segment_starts[feature + 1]):
            low, high = node.segment_lows[segment], node.segment_highs[segment]
            piece = box.segments[segment].piece
            endpoint_count = (low <= high) + (low < high)
            for is_high in range(endpoint_count):
                endpoint = high if is_high else low
                if state.segment < 0:
                    state.segment, state.endpoint = segment, endpoint
                    add_piece(network, piece, endpoint, 1.0, constant)
                    continue
                variable = scratch.variables[variable_count]
                variable.feature, variable.segment, variable.endpoint = feature, segment, endpoint
                form = scratch.forms[variable_count][:width]
                fill_zeros(form)
                add_piece(network, piece, endpoint, 1.0, form)
                add_piece(network, box.segments[state.segment].piece, state.endpoint, -1.0, form)
                variable_count += 1
    scratch.counts[INPUT_COUNT] = scratch.counts[VARIABLE_COUNT] = variable_count


@jit_kernel
def _back_substitute(layer: Records, scratch: ScratchBuffers) -> None:
    """Write upper bounds on the layer's pre-activations, and on their negations, to `sums[0]`."""
    width, input_count, sums = layer.stop - layer.start, scratch.counts[INPUT_COUNT], scratch.sums
    for v in range(scratch.counts[VARIABLE_COUNT]):
        copy_scaled(sums[v][:width], 1.0, scratch.forms[v][layer.start :])
        copy_scaled(sums[v][width : 2 * width], -1.0, scratch.forms[v][layer.start :])
    total = sums[0][: 2 * width]

    # Replace each rectifier variable, last first, by the line that bounds its term from above.
    for v in range(scratch.counts[VARIABLE_COUNT] - 1, input_count - 1, -1):
        rectifier, row = scratch.variables[v], sums[v][: 2 * width]
        upper_slope, upper_intercept = rectifier.upper_slope, rectifier.upper_intercept
        lower_slope, lower_intercept = rectifier.lower_slope, rectifier.lower_intercept
        for k in range(len(row)):
            positive, negative = max(row[k], 0.0), min(row[k], 0.0)
            total[k] += positive * upper_intercept + negative * lower_intercept
            row[k] = positive * upper_slope + negative * lower_slope
        for earlier in range(rectifier.dependency_count):
            add_scaled(sums[earlier][: 2 * width], scratch.forms[earlier, rectifier.unit], row)

    # A feature takes only one of its endpoints, so add the greatest of their coefficients.
    for v in range(1, input_count):
        row, next_row = sums[v][: 2 * width], sums[min(v + 1, input_count - 1)]
        if v + 1 < input_count and scratch.variables[v + 1].feature == scratch.variables[v].feature:
            for k in range(len(row)):
                next_row[k] = max(next_row[k], row[k])
        else:
            for k in range(len(row)):
                total[k] += max(row[k], 0.0)


@jit_kernel
def _tighten_intervals(
    network: FlatNetwork, layer: Records, node: Node, scratch: ScratchBuffers
) -> bool:
    """Intersect the layer's intervals with those in `sums[0]`. Return False if one is empty."""
    width = layer.stop - layer.start
    for k in range(width):
        unit = layer.start + k
        relaxed_high, relaxed_low = scratch.sums[0, k], -scratch.sums[0, width + k]
        low = max(node.unit_lows[unit], relaxed_low)
        high = min(node.unit_highs[unit], relaxed_high)
        if low > high + 1e-12 * (1 + abs(low)):
            return False
        node.unit_lows[unit], node.unit_highs[unit] = min(low, high), high

        # A ReLU that is stable only because of a split needs that split as a constraint.
        is_split = relaxed_low < 0 < relaxed_high and not low < 0 < high
        if is_split and network.units[unit].slope != 1 and not network.units[unit].is_softplus:
            sign = 1.0 if high > 0 else -1.0
            scratch.split_scales[unit] = sign / (relaxed_high - relaxed_low)
        else:
            scratch.split_scales[unit] = 0.0
    return True


@jit_kernel
def _propagate_forms(
    network: FlatNetwork, layer: Records, next_layer: Records, node: Node, scratch: ScratchBuffers
) -> None:
    """Write the forms of `next_layer`, with a new variable for each unstable unit of `layer`."""
    dependency_count = variable_count = scratch.counts[VARIABLE_COUNT]
    start, stop, forms = next_layer.start, next_layer.stop, scratch.forms
    for v in range(1, dependency_count):
        fill_zeros(forms[v][start:stop])
    for k in range(start, stop):
        forms[0, k] = network.units[k].bias
    for i in range(layer.start, layer.stop):
        unit, low, high = network.units[i], node.unit_lows[i], node.unit_highs[i]
        weights = network.weights[next_layer.weight_start + (i - layer.start) * (stop - start) :]
        slope = unit.slope
        if not unit.is_softplus and low >= 0 and high > 0:
            slope = 1.0
        elif unit.slope != 1 and (unit.is_softplus or high > 0):
            rectifier = scratch.variables[variable_count]
            rectifier.unit, rectifier.dependency_count = i, dependency_count
            rectifier.minimum = apply_rectifier(low, unit.is_softplus)
            rectifier.span = apply_rectifier(high, unit.is_softplus) - rectifier.minimum
            add_scaled(forms[0][start:stop], (1 - slope) * rectifier.minimum, weights)
            if rectifier.span > MIN_SPAN:
                _fit_lines(rectifier, low, high, unit.is_softplus)
                form = forms[variable_count]
                fill_zeros(form[:start])
                copy_scaled(form[start:stop], (1 - slope) * rectifier.span, weights)
                variable_count += 1
        if slope and stop - start == 1:  # slicing would cost more than the additions
            for v in range(dependency_count):
                forms[v, start] += slope * weights[0] * forms[v, i]
        elif slope:
            for v in range(dependency_count):
                add_scaled(forms[v][start:stop], slope * forms[v, i], weights)
    scratch.counts[VARIABLE_COUNT] = variable_count


@jit_inline_kernel
def _fit_lines(rectifier: Records, low: float, high: float, is_softplus: int) -> None:
    """Bound a rectifier variable by its chord from above, and its middle tangent from below."""
    rectifier.upper_slope = 1 / (high - low)
    rectifier.upper_intercept = -low / (high - low)
    slope, intercept = compute_tangent(rectifier, (low + high) / 2, is_softplus)
    rectifier.lower_slope, rectifier.lower_intercept = slope, intercept


@jit_inline_kernel
def compute_tangent(rectifier: Records, z: float, is_softplus: int) -> tuple[float, float]:
    """Return the slope and intercept of a rectifier variable's tangent at pre-activation `z`."""
    slope = 1 / (1 + math.exp(-z)) if is_softplus else 1.0 * (z > 0)
    intercept = apply_rectifier(z, is_softplus) - slope * z - rectifier.minimum
    return slope / rectifier.span, intercept / rectifier.span
