"""Slope optimization: nearly the bound of a node's linear program, at a fraction of its cost.

This is alpha-CROWN: Xu et al., "Fast and Complete: Enabling Complete Neural Network Verification
with Rapid and Massively Parallel Incomplete Verifiers", 2021. Every lower slope in [0, 1] gives a
valid bound. The subgradient steps have Polyak's size, since the level to reach is known.
"""

import math

from suffice._utils.jit.decorators import jit_kernel
from suffice.engines.networks.kernels.layout import (
    INPUT_COUNT,
    VARIABLE_COUNT,
    FlatNetwork,
    Node,
    ScratchBuffers,
)
from suffice.engines.networks.kernels.linear_program import maximize_over_endpoints

MAX_ITERATIONS = 4
MAX_LP_UNSTABLE_UNITS = 12


@jit_kernel
def has_many_unstable_units(network: FlatNetwork, scratch: ScratchBuffers) -> bool:
    """Return whether to optimize slopes and split features, which is faster with many ReLUs."""
    relu_count = 0
    for v in range(scratch.counts[INPUT_COUNT], scratch.counts[VARIABLE_COUNT]):
        unit = network.units[scratch.variables[v].unit]
        relu_count += not (unit.is_softplus or unit.is_penalty)
    return relu_count > MAX_LP_UNSTABLE_UNITS


@jit_kernel
def optimize_slopes(
    network: FlatNetwork, node: Node, scratch: ScratchBuffers, level: float
) -> float:
    """Return an upper bound on the objective in `node`, stopping early at or below `level`.

    `scratch` must hold the node's relaxation. The slopes start from `node.lower_slopes` and are
    stored there, so children inherit them. If the bound exceeds `level`, each variable has its
    value, multipliers and cost, as after solving the linear program.
    """
    for v in range(scratch.counts[INPUT_COUNT], scratch.counts[VARIABLE_COUNT]):
        rectifier = scratch.variables[v]
        if node.lower_slopes[rectifier.unit] >= 0 and not network.units[rectifier.unit].is_softplus:
            rectifier.lower_slope = node.lower_slopes[rectifier.unit] / rectifier.span
    bound = math.inf
    for remaining in range(MAX_ITERATIONS - 1, -1, -1):
        bound = _back_substitute(scratch)
        if bound <= level:
            break
        squared_norm = _compute_subgradient(network, scratch)
        if not (squared_norm and remaining):
            break
        _update_slopes(node, scratch, 0.7 * (bound - level) / squared_norm)
    return bound


@jit_kernel
def _back_substitute(scratch: ScratchBuffers) -> float:
    """Return the bound that the current slopes give, and set the multipliers of the lines."""
    variable_count, total, forms = scratch.counts[VARIABLE_COUNT], scratch.tableau[0], scratch.forms
    for v in range(variable_count):
        total[v] = forms[v, forms.shape[1] - 1]
    for v in range(variable_count - 1, scratch.counts[INPUT_COUNT] - 1, -1):
        rectifier = scratch.variables[v]
        upper, lower = max(total[v], 0.0), max(-total[v], 0.0)
        rectifier.upper_multiplier, rectifier.lower_multiplier = upper, lower
        total[0] += upper * rectifier.upper_intercept - lower * rectifier.lower_intercept
        factor = upper * rectifier.upper_slope - lower * rectifier.lower_slope
        if factor:
            for earlier in range(rectifier.dependency_count):
                total[earlier] += factor * forms[earlier, rectifier.unit]
    return float(total[0] + maximize_over_endpoints(scratch, total))


@jit_kernel
def _compute_subgradient(network: FlatNetwork, scratch: ScratchBuffers) -> float:
    """Set the values that reach the bound, put the subgradient in `cost`, and return its square."""
    input_count, last_chosen_feature, squared_norm = scratch.counts[INPUT_COUNT], -1, 0.0
    values = scratch.tableau[1]
    values[0] = 1.0
    for v in range(1, input_count):
        variable = scratch.variables[v]
        is_chosen = variable.cost == 0 and variable.feature != last_chosen_feature
        variable.value = values[v] = 1.0 * is_chosen
        if is_chosen:
            last_chosen_feature = variable.feature
    for v in range(input_count, scratch.counts[VARIABLE_COUNT]):
        rectifier, z = scratch.variables[v], 0.0
        for earlier in range(rectifier.dependency_count):
            z += values[earlier] * scratch.forms[earlier, rectifier.unit]
        if rectifier.upper_multiplier:
            value = rectifier.upper_slope * z + rectifier.upper_intercept
        else:
            value = rectifier.lower_slope * z + rectifier.lower_intercept
        rectifier.value = values[v] = value
        rectifier.cost = rectifier.lower_multiplier * z / rectifier.span

        # Project the subgradient, so that a slope at the end of [0, 1] is not pushed outside.
        slope = rectifier.lower_slope
        is_at_limit = slope * rectifier.span >= 1 if z > 0 else slope <= 0
        if is_at_limit or network.units[rectifier.unit].is_softplus:
            rectifier.cost = 0.0
        squared_norm += rectifier.cost**2
    return squared_norm


@jit_kernel
def _update_slopes(node: Node, scratch: ScratchBuffers, step_size: float) -> None:
    """Take one projected subgradient step on the lower slopes."""
    for v in range(scratch.counts[INPUT_COUNT], scratch.counts[VARIABLE_COUNT]):
        rectifier = scratch.variables[v]
        if rectifier.cost:
            slope = rectifier.lower_slope * rectifier.span + step_size * rectifier.cost
            node.lower_slopes[rectifier.unit] = min(max(slope, 0.0), 1.0)
            rectifier.lower_slope = node.lower_slopes[rectifier.unit] / rectifier.span
