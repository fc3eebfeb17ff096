"""Deletion loops over general solvers, for the class of a ReLU network with one output.

A solver takes the `(weights, bias)` of each layer, the sign of the instance's output, the bounds
of a box and a timeout. It returns whether the box has a point of the other class, or None if the
timeout expires.
"""

import math
import time

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


def run_deletion(has_counterexample, row, lows, highs, timeout):
    """Return the features that deletion in column order keeps, or None after `timeout` seconds."""
    is_fixed, deadline = np.ones(len(row), bool), time.perf_counter() + timeout
    for feature in range(len(row)):
        is_fixed[feature] = False
        box = np.where(is_fixed, row, lows), np.where(is_fixed, row, highs)
        is_necessary = has_counterexample(*box, max(1e-3, deadline - time.perf_counter()))
        if is_necessary is None or time.perf_counter() > deadline:
            return None
        is_fixed[feature] = is_necessary
    return tuple(np.flatnonzero(is_fixed).tolist())


def solve_with_highs(layers, sign, lows, highs, timeout):
    """Solve a big-M program with interval bounds, and a binary only for each unstable unit.

    It has no objective, so it stops at the first point of the other class.
    """
    variable_count = len(lows)
    capacity = variable_count + 2 * sum(len(bias) for _, bias in layers[:-1])
    bounds, is_binary, identity = np.zeros((2, capacity)), np.zeros(capacity), np.eye(capacity)
    bounds[:, :variable_count] = lows, highs
    forms, constants = identity[:variable_count], np.zeros(variable_count)
    constraints = []  # each is a form and its upper limit
    for weights, bias in layers[:-1]:
        positive, negative = np.maximum(weights, 0), np.minimum(weights, 0)
        lows, highs = (
            lows @ positive + highs @ negative + bias,
            highs @ positive + lows @ negative + bias,
        )
        forms, constants = weights.T @ forms, constants @ weights + bias
        for unit in np.flatnonzero((lows < 0) & (highs > 0)):
            low, high, form, constant = lows[unit], highs[unit], forms[unit], constants[unit]
            output, is_active = identity[variable_count], identity[variable_count + 1]
            bounds[1, variable_count : variable_count + 2] = high, 1
            is_binary[variable_count + 1] = 1
            variable_count += 2
            constraints.append((form - output, -constant))
            constraints.append((output - form - low * is_active, constant - low))
            constraints.append((output - high * is_active, 0))
            forms[unit], constants[unit] = output, 0
        forms[highs <= 0], constants[highs <= 0] = 0, 0
        lows, highs = np.maximum(lows, 0), np.maximum(highs, 0)
    weights, bias = layers[-1]
    constraints.append((sign * weights[:, 0] @ forms, -sign * (constants @ weights + bias)[0]))
    matrix, limits = map(np.array, zip(*constraints, strict=True))
    result = milp(
        np.zeros(variable_count),
        constraints=LinearConstraint(matrix[:, :variable_count], ub=limits),
        integrality=is_binary[:variable_count],
        bounds=Bounds(*bounds[:, :variable_count]),
        options={"time_limit": timeout},
    )
    return {0: True, 2: False}.get(result.status)


def solve_with_marabou(layers, sign, lows, highs, timeout):
    """Solve a query with a variable for each unit's input, and one for each ReLU's output."""
    from maraboupy import Marabou, MarabouCore

    query, inputs = MarabouCore.InputQuery(), range(len(lows))
    query.setNumberOfVariables(len(lows) + 2 * sum(len(bias) for _, bias in layers) - 1)
    for variable in inputs:
        query.markInputVariable(variable, variable)
        query.setLowerBound(variable, lows[variable])
        query.setUpperBound(variable, highs[variable])
    for layer_number, (weights, bias) in enumerate(layers, 1):
        sums = range(inputs.stop, inputs.stop + len(bias))
        for variable, column, constant in zip(sums, weights.T, bias, strict=True):
            equation = MarabouCore.Equation()
            for factor, source in zip([*column, -1], [*inputs, variable], strict=True):
                equation.addAddend(factor, source)
            equation.setScalar(-constant)
            query.addEquation(equation)
        if layer_number < len(layers):
            inputs = range(sums.stop, sums.stop + len(bias))
            for relu_input, relu_output in zip(sums, inputs, strict=True):
                MarabouCore.addReluConstraint(query, relu_input, relu_output)
                query.setLowerBound(relu_output, 0)
    output = sums.start
    query.markOutputVariable(output, 0)
    if sign > 0:
        query.setUpperBound(output, 0)
    else:
        query.setLowerBound(output, 0)
    options = Marabou.createOptions(verbosity=0, timeoutInSeconds=math.ceil(timeout))
    return {"sat": True, "unsat": False}.get(MarabouCore.solve(query, options, "")[0])
