"""Evaluation of a witness in which some features have the row's values again."""

from typing import Any

from suffice._utils.jit.decorators import jit_entry_point
from suffice._utils.jit.handles import dereference_handle
from suffice.engines.trees.kernels.evaluation import evaluate_objective, find_leaves
from suffice.engines.trees.kernels.layout import CellArray


@jit_entry_point
def evaluate_restored_witness(
    handle: Any, witness: CellArray, row_point: CellArray, restored: bytes
) -> float:
    """Evaluate the objective at a mixture of two points, in the model's own arithmetic.

    Parameters
    ----------
    handle
        The search's memory, of which only `scratch.point` changes.
    witness
        A traced point whose leaves are known.
    row_point
        The cells of the row.
    restored
        The little-endian bitset of the features that come from `row_point`, not from `witness`.

    Returns
    -------
    float
    """
    context = dereference_handle(handle)
    point = context.scratch.point
    for feature in range(len(row_point)):
        is_restored = restored[feature >> 3] >> (feature & 7) & 1
        point[feature] = row_point[feature] if is_restored else witness[feature]
    find_leaves(context.forest, point, witness)
    return evaluate_objective(context.forest, context.objective.weights, point)
