"""The compiled functions through which Python runs the search and evaluates points.

A `handle` holds a `SearchContext`, and comes from `create_handle`.
"""

from typing import Any

from suffice._utils.arrays import FloatArray, IntArray
from suffice._utils.jit.decorators import jit_entry_point
from suffice._utils.jit.handles import dereference_handle
from suffice.engines.trees.kernels.evaluation import compute_output, copy_array, find_leaves
from suffice.engines.trees.kernels.layout import CellArray, FlatForest
from suffice.engines.trees.kernels.local_search import find_best_move
from suffice.engines.trees.kernels.search import initialize_search, run_stages


@jit_entry_point
def start_search(
    handle: Any, fixed: bytes, was_fixed: bytes, witness: CellArray, lower_bound: float
) -> float:
    """Start the search of a box from the witness of a box inside it.

    Parameters
    ----------
    handle
        The search's memory, with `box.in_domain` set.
    fixed, was_fixed
        Little-endian bitsets of the fixed features of the box, and of the inner box.
    witness
        A traced point of the box, which is improved in place.
    lower_bound
        The objective at `witness`, or -inf if it is unknown.

    Returns
    -------
    float
        The objective at the improved `witness`.
    """
    return initialize_search(dereference_handle(handle), fixed, was_fixed, witness, lower_bound)


@jit_entry_point
def advance_search(
    handle: Any, witness: CellArray, target: float, step_count: int, max_steps: int
) -> tuple[float, float, int, int]:
    """Tighten the bounds towards `upper_bound <= target` or `lower_bound > target`.

    Parameters
    ----------
    handle
        The search's memory, after `start_search`.
    witness
        The best traced point so far, which is improved in place.
    target
        The value to compare the maximum with.
    step_count, max_steps
        The initial value of the step counter, and the value at which to return.

    Returns
    -------
    tuple
        The lower bound, the upper bound, the step counter and an overflow code.
    """
    context = dereference_handle(handle)
    status = context.status[0]
    status.step_count = step_count
    overflow = run_stages(context, witness, target, max_steps)
    return status.lower_bound, status.upper_bound, status.step_count, overflow


@jit_entry_point
def compute_move_increases(handle: Any, point: CellArray, increases: IntArray) -> None:
    """Compute the increase of the best move along each feature.

    Parameters
    ----------
    handle
        The search's memory, with `box.in_domain` set.
    point
        The traced point to move from. Its leaves are filled in.
    increases
        The output, of shape (features,).
    """
    context = dereference_handle(handle)
    find_leaves(context.forest, point, point)
    for feature in range(len(increases)):
        increases[feature] = find_best_move(context, point, feature)[1]


@jit_entry_point
def evaluate_points(
    forest: FlatForest,
    points: CellArray,
    previous: CellArray,
    current: CellArray,
    outputs: FloatArray,
) -> None:
    """Compute raw outputs in the model's own arithmetic.

    Parameters
    ----------
    forest
        The ensemble.
    points
        Cells, of shape (points, features). Similar consecutive points share work.
    previous, current
        Two traced points with unknown leaves, as scratch memory.
    outputs
        The output, of shape (points, outputs).
    """
    for row in range(len(points)):
        copy_array(points[row], current)
        find_leaves(forest, current, previous)
        for output in range(len(forest.base_scores)):
            outputs[row, output] = compute_output(forest, current, output)
        previous, current = current, previous
