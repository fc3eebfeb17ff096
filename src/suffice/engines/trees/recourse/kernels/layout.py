"""The arrays of a cost search, and its bound. `trees.kernels.layout` defines the other terms.

A *plan* is a point that meets every requirement in the model's own arithmetic, and the *incumbent*
is the cheapest one found. A *pass* is a depth-first search for all plans whose cost is at most the
*budget*, which falls with the incumbent's cost. For any non-negative multipliers, such a plan has

    sum of m[r] * gain[r] - m[cost] * cost  >  sum of m[r] * cutoff[r] - m[cost] * budget

over the requirements r. The left side is a sum of leaf scores and of unary terms, so the engine's
dual decomposition bounds it. The right side is the cutoff against which nodes, leaves and cells are
pruned. What is pruned has no plan within the budget, so it stays pruned when multipliers change.
"""

from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.trees.kernels.layout import CellArray, Records, make_record_dtype

# A gain at or below `cutoff` misses `threshold`, as does one at or below `integral_cutoff` if every
# reachable leaf is an integer. A gain of `target` is expected to reach it.
REQUIREMENT = np.dtype(
    [
        ("threshold", np.float64),
        *((name, np.int64) for name in ("cutoff", "integral_cutoff", "target")),
    ]
)
# `error` estimates the subgradient, between -1 and 1. `value` moves to `next_value` by `rate`.
MULTIPLIER = make_record_dtype(np.float64, "value next_value rate error previous_error")
COST_STATUS = np.dtype(
    [
        ("best_cost", np.float64),  # of the incumbent
        ("lower_bound", np.float64),  # on the cost of a plan, from the root of a pass
        ("budget", np.float64),
        ("base_cost", np.float64),  # of the cheapest point
        ("root_slack", np.float64),  # `budget - base_cost` when the pass started
        ("slack", np.float64),  # `budget`, less the cost of the current node's cheapest point
        ("is_integral", np.int64),  # every cost is an integer
        ("stage", np.int64),
        ("sweep_count", np.int64),  # in the current node
        ("greedy_steps", np.int64),  # the part of the search's `step_count` spent on `run_greedy`
    ]
)
GREEDY, UNBUILT, BRANCHING, EXHAUSTED = range(4)  # the stages; a pass goes through the last three


class CostProblem(NamedTuple):
    """The input of a cost search, and the memory that it needs besides a `SearchContext`."""

    requirements: Records  # of REQUIREMENT
    weights: FloatArray  # (requirements, outputs)
    gains: IntArray  # (requirements, nodes)
    costs: FloatArray  # (cells,); infinite where the feature has no move
    cheapest: CellArray  # the traced point of least cost
    incumbent: CellArray  # a traced point
    point: CellArray  # the traced point that a sweep decodes and `run_greedy` moves
    trial: CellArray  # a traced point, as scratch memory
    shortfalls: IntArray  # (cells,); the gain that `point` would lack after a move to the cell
    last_trees: IntArray  # (features,); scratch memory
    merged_costs: FloatArray  # by merged cell: its least cost, above that of the feature
    min_costs: FloatArray  # by group: the least of `merged_costs` in the current node
    running_minima: FloatArray  # (2, cells); scratch memory
    leaf_costs: FloatArray  # by reachable leaf; scratch memory
    multipliers: Records  # (requirements + 1,) of MULTIPLIER; the last is that of the cost
    saved_multipliers: FloatArray  # their values in each frame of the stack
    status: Records  # (1,) of COST_STATUS
