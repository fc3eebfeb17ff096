"""An upper bound on the objective that is affine in the vertices, for the rows within the budget.

The convex side of a ReLU lies under its chord, and also under its interpolation between the corners
of the simplex that the budget spans: Behl, Kumar, Torr and Dvijotham, "Overcoming the Convex
Barrier for Simplex Inputs", 2021. The bound mixes the two by a `HULL_WEIGHT`. That and the
`LOWER_SLOPE` are optimized by subgradient steps, and every value in [0, 1] gives a valid bound.
"""

import math

from suffice._utils.arrays import FloatArray
from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.costs.kernels.layout import (
    HULL_WEIGHT,
    LOWER_SLOPE,
    UNIT_HIGH,
    UNIT_LOW,
    Problem,
)
from suffice.engines.networks.kernels.forward import (
    add_scaled,
    apply_rectifier,
    copy_scaled,
    fill_zeros,
)
from suffice.engines.networks.kernels.layout import Records

CENTER, RADIUS, HULL = range(3)  # in `Problem.forms`
# The rows of `Problem.values` that last from `compute_gains` to `update_parameters`.
OUTPUT_COEFFICIENT, INPUT_COEFFICIENT, HULL_COEFFICIENT = range(3)
MULTIPLIER_FRACTIONS = (1.0, 0.6, 0.3, 0.0)  # of a form's greatest gain for each unit of cost


@jit_kernel
def propagate_forms(problem: Problem, units: FloatArray) -> bool:
    """Enclose every layer's pre-activations, and tighten `units`. Return False if one is empty."""
    network, status = problem.network, problem.statuses[0]
    max_cost = 0.0
    for feature in problem.features:
        feature.max_gain = 0.0
        for v in range(feature.vertex_start, feature.vertex_stop):
            feature.max_gain = max(feature.max_gain, problem.vertices[v].cost)
        max_cost += feature.max_gain
    slack = max(min(status.slack, max_cost), 1e-100)
    last = -1  # the last layer with a rectifier
    for index in range(len(network.layers)):
        for unit in range(network.layers[index].start, network.layers[index].stop):
            last = index if network.units[unit].slope != 1 else last
    for index in range(last + 1):
        layer = network.layers[index]
        _bound_layer(problem, layer, units, slack)
        for unit in range(layer.start, layer.stop):
            low, high = units[UNIT_LOW, unit], units[UNIT_HIGH, unit]
            if low > high + 1e-9 * (1 + abs(low)):
                return False
        _write_hulls(problem, layer, slack)
        if index < last:
            _propagate_layer(problem, layer, network.layers[index + 1], units)
    return True


@jit_kernel
def _bound_layer(problem: Problem, layer: Records, units: FloatArray, slack: float) -> None:
    """Intersect the layer's intervals with Lagrangian bounds on its forms within `slack`."""
    start, stop, forms, vertices = layer.start, layer.stop, problem.forms, problem.vertices
    ratios, totals = problem.values[0][start:stop], problem.values[1][start:stop]
    maxima = problem.values[2][start:stop]
    for side in range(2):
        sign, bounds = 2.0 * side - 1, units[side][start:stop]
        fill_zeros(ratios)
        for v in range(1, problem.statuses[0].vertex_count):
            center, radius = forms[CENTER, v][start:], forms[RADIUS, v][start:]
            scale = 1 / vertices[v].cost if vertices[v].cost > 1e-6 * slack else 0.0
            for k in range(len(ratios)):
                ratios[k] = max(ratios[k], (sign * center[k] + radius[k]) * scale)
        for fraction in MULTIPLIER_FRACTIONS:
            copy_scaled(totals, fraction * slack, ratios)
            add_scaled(totals, sign, forms[CENTER, 0][start:])
            add_scaled(totals, 1.0, forms[RADIUS, 0][start:])
            for feature in problem.features:
                if feature.vertex_start == feature.vertex_stop:
                    continue
                fill_zeros(maxima)
                for v in range(feature.vertex_start, feature.vertex_stop):
                    center, radius = forms[CENTER, v][start:], forms[RADIUS, v][start:]
                    cost = fraction * vertices[v].cost
                    for k in range(len(maxima)):
                        gain = sign * center[k] + radius[k] - cost * ratios[k]
                        maxima[k] = max(maxima[k], gain)
                add_scaled(totals, 1.0, maxima)
            for k in range(len(bounds)):
                bounds[k] = sign * min(sign * bounds[k], totals[k])


@jit_kernel
def _write_hulls(problem: Problem, layer: Records, slack: float) -> None:
    """Write the form that equals the ReLU of the upper form wherever one vertex spends `slack`."""
    start, stop, forms = layer.start, layer.stop, problem.forms
    constants = problem.values[0][start:stop]
    for k in range(len(constants)):
        constants[k] = forms[CENTER, 0, start + k] + forms[RADIUS, 0, start + k]
        forms[HULL, 0, start + k] = max(constants[k], 0.0)
    for v in range(1, problem.statuses[0].vertex_count):
        center, radius = forms[CENTER, v][start:], forms[RADIUS, v][start:]
        hull, share = forms[HULL, v][start:stop], problem.vertices[v].cost / slack
        for k in range(len(hull)):
            constant = share * constants[k]
            hull[k] = max(constant + center[k] + radius[k], 0.0) - max(constant, 0.0)


@jit_inline_kernel
def is_unstable(unit: Records, low: float, high: float) -> bool:
    """Return whether `unit` is nonlinear between the pre-activations `low` and `high`."""
    return bool(unit.slope != 1 and (unit.is_softplus or low < 0 < high))


@jit_kernel
def _get_chord(unit: Records, low: float, high: float) -> tuple[float, float]:
    """Return the slope and the intercept of a line above the rectifier of an unstable `unit`."""
    high = max(high, low + 1e-6 * unit.is_softplus)
    start = apply_rectifier(low, unit.is_softplus)
    slope = (apply_rectifier(high, unit.is_softplus) - start) / (high - low)
    return slope, start - slope * low


@jit_kernel
def _get_tangent_intercept(unit: Records, slope: float) -> float:
    """Return the intercept of the highest line with `slope` under the rectifier of `unit`."""
    if not (unit.is_softplus and 0 < slope < 1):
        return 0.0
    return -slope * math.log(slope) - (1 - slope) * math.log1p(-slope)


@jit_kernel
def _propagate_layer(
    problem: Problem, layer: Records, next_layer: Records, units: FloatArray
) -> None:
    """Write the centers and the radii of the forms of `next_layer`."""
    network, forms, count = problem.network, problem.forms, problem.statuses[0].vertex_count
    start, stop = next_layer.start, next_layer.stop
    for v in range(count):
        fill_zeros(forms[CENTER, v][start:stop])
        fill_zeros(forms[RADIUS, v][start:stop])
    for k in range(start, stop):
        forms[CENTER, 0, k] = network.units[k].bias
    for i in range(layer.start, layer.stop):
        unit, low, high = network.units[i], units[UNIT_LOW, i], units[UNIT_HIGH, i]
        weights = network.weights[next_layer.weight_start + (i - layer.start) * (stop - start) :]
        scale, hull_weight = 1 - unit.slope, 0.0
        upper_slope = lower_slope = 1.0 * (high > -low)
        upper_intercept = lower_intercept = 0.0
        if is_unstable(unit, low, high):
            upper_slope, upper_intercept = _get_chord(unit, low, high)
            if unit.is_softplus:
                lower_slope = upper_slope
                lower_intercept = _get_tangent_intercept(unit, lower_slope)
            else:
                hull_weight = 1.0
        convex_slope = unit.slope + scale * (1 - hull_weight) * upper_slope
        concave_slope = unit.slope + scale * lower_slope
        if not (convex_slope or concave_slope or hull_weight or upper_intercept):
            continue
        sign = 1.0 if scale > 0 else -1.0
        for v in range(count):
            center, radius = forms[CENTER, v, i], sign * forms[RADIUS, v, i]
            convex = convex_slope * center + abs(convex_slope) * radius
            convex += scale * hull_weight * forms[HULL, v, i]
            concave = concave_slope * center - abs(concave_slope) * radius
            if v == 0:
                convex += scale * (1 - hull_weight) * upper_intercept
                concave += scale * lower_intercept
            center, radius = (convex + concave) / 2, sign * (convex - concave) / 2
            if center:
                add_scaled(forms[CENTER, v][start:stop], center, weights)
            if radius:
                radii = forms[RADIUS, v][start:stop]
                for k in range(len(radii)):
                    radii[k] += radius * abs(weights[k])


@jit_kernel
def compute_gains(problem: Problem, units: FloatArray) -> float:
    """Set each vertex's `gain` by back-substitution, and return the bound's constant."""
    network, forms, values = problem.network, problem.forms, problem.values
    outputs, inputs = values[OUTPUT_COEFFICIENT], values[INPUT_COEFFICIENT]
    hulls, hull_stop, constant = values[HULL_COEFFICIENT], 0, 0.0
    outputs[len(outputs) - 1] = 1.0
    for index in range(len(network.layers) - 1, -1, -1):
        layer = network.layers[index]
        for i in range(layer.start, layer.stop):
            unit, low, high = network.units[i], units[UNIT_LOW, i], units[UNIT_HIGH, i]
            coefficient = outputs[i] * (1 - unit.slope)  # of the rectifier
            slope, hulls[i] = 1.0 * (high > -low), 0.0
            if is_unstable(unit, low, high) and coefficient > 0:
                slope, intercept = _get_chord(unit, low, high)
                weight = 0.0 if unit.is_softplus else units[HULL_WEIGHT, i]
                slope, hulls[i] = (1 - weight) * slope, coefficient * weight
                constant += coefficient * (1 - weight) * intercept
                hull_stop = max(hull_stop, i + 1)
            elif is_unstable(unit, low, high):
                slope = units[LOWER_SLOPE, i]
                constant += coefficient * _get_tangent_intercept(unit, slope)
            inputs[i] = outputs[i] * unit.slope + coefficient * slope
            constant += inputs[i] * unit.bias if index else 0.0
        if index:
            previous, width = network.layers[index - 1], layer.stop - layer.start
            for i in range(previous.start, previous.stop):
                weights = network.weights[layer.weight_start + (i - previous.start) * width :]
                outputs[i] = _compute_dot(inputs[layer.start : layer.stop], weights)
    inputs, hulls = inputs[: network.layers[0].stop], hulls[:hull_stop]
    for v in range(problem.statuses[0].vertex_count):
        gain = _compute_dot(inputs, forms[CENTER, v]) + _compute_dot(hulls, forms[HULL, v])
        problem.vertices[v].gain = gain
    constant += problem.vertices[0].gain
    problem.vertices[0].gain = 0.0
    return float(constant)


@jit_kernel
def _compute_dot(first: FloatArray, second: FloatArray) -> float:
    """Return the dot product over the length of `first`, in four sums that run in parallel."""
    a = b = c = d = 0.0
    for block in range(len(first) // 4):
        k = 4 * block
        a, b = a + first[k] * second[k], b + first[k + 1] * second[k + 1]
        c, d = c + first[k + 2] * second[k + 2], d + first[k + 3] * second[k + 3]
    for k in range(len(first) // 4 * 4, len(first)):
        a += first[k] * second[k]
    return float(a + b + c + d)


@jit_kernel
def update_parameters(problem: Problem, units: FloatArray, excess: float) -> bool:
    """Take a subgradient step of Polyak's size to lower the bound by `excess`. Return if any."""
    network, forms, values = problem.network, problem.forms, problem.values
    status = problem.statuses[0]
    relaxed, hulls, gradients = values[3], values[4], values[5]
    first_layer = relaxed[: network.layers[0].stop]
    copy_scaled(first_layer, 1.0, forms[CENTER, 0])
    copy_scaled(hulls, 1.0, forms[HULL, 0])
    for index in range(len(problem.features)):
        feature = problem.features[index]
        fraction = status.fraction if index == status.fractional_feature else 0.0
        for v, weight in ((feature.cheap_vertex, 1 - fraction), (feature.dear_vertex, fraction)):
            if v and weight:
                add_scaled(first_layer, weight, forms[CENTER, v])
                add_scaled(hulls, weight, forms[HULL, v])

    squared_norm = 0.0
    for index in range(len(network.layers) - 1):
        layer, next_layer = network.layers[index], network.layers[index + 1]
        target = relaxed[next_layer.start : next_layer.stop]
        for k in range(len(target)):
            target[k] = network.units[next_layer.start + k].bias
        for i in range(layer.start, layer.stop):
            unit, low, high = network.units[i], units[UNIT_LOW, i], units[UNIT_HIGH, i]
            z, coefficient = relaxed[i], values[OUTPUT_COEFFICIENT, i] * (1 - unit.slope)
            rectified, gradient, parameter = z * (high > -low), 0.0, 0.0
            if is_unstable(unit, low, high) and coefficient > 0:
                slope, intercept = _get_chord(unit, low, high)
                rectified, parameter = slope * z + intercept, units[HULL_WEIGHT, i]
                if not unit.is_softplus:
                    gradient = coefficient * (hulls[i] - rectified)
                    rectified += parameter * (hulls[i] - rectified)
            elif is_unstable(unit, low, high):
                parameter = units[LOWER_SLOPE, i]
                rectified = parameter * z + _get_tangent_intercept(unit, parameter)
                gradient = coefficient * z
                if unit.is_softplus:  # move toward the tangent at `z`
                    units[LOWER_SLOPE, i] = (parameter + 1 / (1 + math.exp(-z))) / 2
                    gradient = 0.0
                    squared_norm += 1e-100
            gradients[i] = 0.0 if parameter == (gradient < 0) else gradient
            squared_norm += gradients[i] ** 2
            output = unit.slope * z + (1 - unit.slope) * rectified
            if output:
                offset = next_layer.weight_start + (i - layer.start) * len(target)
                add_scaled(target, output, network.weights[offset:])
    if not squared_norm:
        return False
    for i in range(len(network.units) - 1):
        is_convex = values[OUTPUT_COEFFICIENT, i] * (1 - network.units[i].slope) > 0
        row = HULL_WEIGHT if is_convex else LOWER_SLOPE
        units[row, i] = min(max(units[row, i] - gradients[i] * excess / squared_norm, 0.0), 1.0)
    return True


@jit_kernel
def score_rectifiers(problem: Problem, units: FloatArray) -> None:
    """Add to each segment's `branching_score` its share of the unstable units' greatest errors."""
    network, forms, count = problem.network, problem.forms, problem.statuses[0].vertex_count
    for i in range(len(network.units)):
        unit, low, high = network.units[i], units[UNIT_LOW, i], units[UNIT_HIGH, i]
        if not (is_unstable(unit, low, high) and low < high):
            continue
        error = (high - low) ** 2 / 32 if unit.is_softplus else math.inf
        if low < 0 < high:
            error = min(error, -low * high / (high - low))
        elif unit.is_softplus:
            error = min(error, math.exp(-min(abs(low), abs(high))))
        error *= abs(problem.values[OUTPUT_COEFFICIENT, i] * (1 - unit.slope)) / (high - low)
        for v in range(1, count):
            width = abs(forms[CENTER, v, i]) + abs(forms[RADIUS, v, i])
            problem.segments[problem.vertices[v].segment].branching_score += error * width
