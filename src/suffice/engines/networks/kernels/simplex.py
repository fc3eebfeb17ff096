"""The dual simplex method with bound flips, on a dense tableau of variables in [0, 1].

Its result is never trusted. It only proposes multipliers, and `compute_dual_bound` gives a valid
bound for any of those.

Row 0 of the tableau is the objective, and column 0 holds the constants. Every non-basic variable
is at 0: one that would be at 1 is replaced by its complement, which `flips` records. A label under
the variable count is that variable, and `variable_count + i` is the slack of constraint `i`.
"""

import math

from suffice._utils.jit.decorators import jit_inline_kernel, jit_kernel
from suffice.engines.networks.kernels.forward import add_scaled, copy_scaled, fill_zeros
from suffice.engines.networks.kernels.layout import ROW_COUNT, VARIABLE_COUNT, ScratchBuffers

FEASIBILITY_TOLERANCE = 1e-11
PIVOT_TOLERANCE = 1e-9


@jit_kernel
def solve_program(scratch: ScratchBuffers, level: float, max_pivots: int) -> int:
    """Maximize row 0 of `scratch.rows`, or show that it is at most `level`.

    This sets `scratch.duals`, which are non-negative, and the `value` of each variable.

    Returns
    -------
    int
        The number of pivots, at most `max_pivots`.
    """
    variable_count, row_count = scratch.counts[VARIABLE_COUNT], scratch.counts[ROW_COUNT]
    tableau = scratch.tableau
    for i in range(row_count):
        copy_scaled(tableau[i][:variable_count], 1.0, scratch.rows[i])
        scratch.labels[variable_count + i] = variable_count + i
    for j in range(1, variable_count):
        scratch.labels[j], scratch.flips[j] = j, False
        if tableau[0, j] > 0:
            _flip_column(scratch, j)
    fill_zeros(scratch.duals[:row_count])
    pivot_count = 0
    while pivot_count < max_pivots and tableau[0, 0] > level:
        row = _choose_leaving_row(scratch)
        if not row:
            break
        pivot_count += 1
        column = _choose_entering_column(scratch, row)
        if column:
            _pivot_tableau(scratch, row, column)
            continue
        # No point satisfies this row, so follow the dual ray until the objective is under `level`.
        step = max(2 * (tableau[0, 0] - level) / -tableau[row, 0], _find_max_ratio(scratch, row))
        add_scaled(tableau[0][:variable_count], step, tableau[row])
        label = scratch.labels[variable_count + row]
        if label >= variable_count:
            scratch.duals[label - variable_count] = step
        break
    _extract_solution(scratch)
    return pivot_count


@jit_kernel
def _choose_leaving_row(scratch: ScratchBuffers) -> int:
    """Return the most violated row, complemented if need be so that it is negative; else 0."""
    variable_count, tableau = scratch.counts[VARIABLE_COUNT], scratch.tableau
    max_violation, row = FEASIBILITY_TOLERANCE, 0
    for i in range(1, scratch.counts[ROW_COUNT]):
        has_upper_bound = scratch.labels[variable_count + i] < variable_count
        violation = max(tableau[i, 0] - 1 if has_upper_bound else 0.0, -tableau[i, 0])
        if violation > max_violation:
            max_violation, row = violation, i
    if row and tableau[row, 0] > 0:
        copy_scaled(tableau[row][:variable_count], -1.0, tableau[row])
        tableau[row, 0] += 1
        scratch.flips[scratch.labels[variable_count + row]] ^= True
    return row


@jit_kernel
def _choose_entering_column(scratch: ScratchBuffers, row: int) -> int:
    """Flip the columns of least ratio while `row` stays violated, and return the next; else 0."""
    variable_count = scratch.counts[VARIABLE_COUNT]
    costs, coefficients = scratch.tableau[0], scratch.tableau[row]
    while True:
        min_ratio, column = math.inf, 0
        for j in range(1, variable_count):
            is_eligible = coefficients[j] > PIVOT_TOLERANCE
            ratio = (
                (FEASIBILITY_TOLERANCE - costs[j]) / coefficients[j] if is_eligible else math.inf
            )
            if ratio < min_ratio:
                min_ratio, column = ratio, j
        if not column or scratch.labels[column] >= variable_count:  # a slack cannot be flipped
            return column
        if coefficients[0] + coefficients[column] >= -FEASIBILITY_TOLERANCE:
            return column
        _flip_column(scratch, column)


@jit_kernel
def _find_max_ratio(scratch: ScratchBuffers, row: int) -> float:
    """Return the dual step along `row` that restores dual feasibility after its bound flips."""
    costs, coefficients, step = scratch.tableau[0], scratch.tableau[row], 0.0
    for j in range(1, scratch.counts[VARIABLE_COUNT]):
        if coefficients[j] < -PIVOT_TOLERANCE:
            step = max(step, costs[j] / -coefficients[j])
    return step


@jit_inline_kernel
def _flip_column(scratch: ScratchBuffers, column: int) -> None:
    """Replace the variable of `column` by its complement."""
    tableau = scratch.tableau
    for i in range(scratch.counts[ROW_COUNT]):
        tableau[i, 0] += tableau[i, column]
        tableau[i, column] = -tableau[i, column]
    scratch.flips[scratch.labels[column]] ^= True


@jit_kernel
def _pivot_tableau(scratch: ScratchBuffers, row: int, column: int) -> None:
    """Exchange the basic variable of `row` with the non-basic variable of `column`."""
    variable_count, tableau, labels = (
        scratch.counts[VARIABLE_COUNT],
        scratch.tableau,
        scratch.labels,
    )
    pivot_row, pivot = tableau[row][:variable_count], tableau[row, column]
    copy_scaled(pivot_row, -1 / pivot, pivot_row)
    pivot_row[column] = 1 / pivot
    for i in range(scratch.counts[ROW_COUNT]):
        factor = tableau[i, column]
        if i != row and factor:
            tableau[i, column] = 0.0
            add_scaled(tableau[i][:variable_count], factor, pivot_row)
    labels[column], labels[variable_count + row] = labels[variable_count + row], labels[column]


@jit_kernel
def _extract_solution(scratch: ScratchBuffers) -> None:
    """Read the variables' values and the constraints' multipliers from the tableau."""
    variable_count, tableau, labels = (
        scratch.counts[VARIABLE_COUNT],
        scratch.tableau,
        scratch.labels,
    )
    for j in range(1, variable_count):
        if labels[j] < variable_count:
            scratch.variables[labels[j]].value = 1.0 * scratch.flips[labels[j]]
        else:
            scratch.duals[labels[j] - variable_count] = max(-tableau[0, j], 0.0)
    for i in range(1, scratch.counts[ROW_COUNT]):
        label = labels[variable_count + i]
        if label < variable_count:
            value = min(max(tableau[i, 0], 0.0), 1.0)
            scratch.variables[label].value = 1 - value if scratch.flips[label] else value
