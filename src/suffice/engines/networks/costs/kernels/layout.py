"""The arrays that the kernels of the cost search share, and their invariants.

A feature's moves are *segments*: intervals of *positions* in one piece, along which the cost is
affine. A position is at least 0, and counts steps if the segment is on a grid. A *node* of the
search tree has an interval for each segment, and contains the rows whose cost is within a *budget*.

In a node, each feature has a *base*: its cheapest point. Its other points are convex combinations
of the base and of *vertices*, the ends of its segments. Vertex 0 stands for all the bases. An
affine *form* has a constant at vertex 0, and at each other vertex the increase over its feature's
base. The *slack* is the budget less the cost of the bases.
"""

from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import FloatArray
from suffice.engines.networks.kernels.layout import FlatNetwork, Records

# The rows of a node's array. A segment is excluded if its low exceeds its high.
LOW, HIGH = range(2)  # by segment
UNIT_LOW, UNIT_HIGH, LOWER_SLOPE, HULL_WEIGHT = range(4)  # by unit

SEGMENT = np.dtype(
    [
        ("cost", "f8"),  # at position 0
        ("cost_rate", "f8"),
        ("origin", "f8"),  # the feature's number is `origin + step * position`
        ("step", "f8"),
        ("length", "f8"),  # the greatest position
        ("is_integer", "i8"),
        ("feature", "i8"),
        ("piece", "i8"),
        # The number is the coordinate, unless these delimit knots of a monotone function for it.
        ("knot_start", "i8"),
        ("knot_stop", "i8"),
        ("part_count", "i8"),  # the parallelograms that enclose that function in a node
        # The remaining fields describe the current node.
        ("extra_cost", "f8"),  # of its low end, over the base
        ("vertex_start", "i8"),  # its vertices are in ascending position
        ("vertex_stop", "i8"),
        ("starts_at_base", "i8"),  # then its low end has no vertex
        ("branching_score", "f8"),
        ("cut", "f8"),  # the position at which to branch, or -1 to separate the whole segment
        ("needs_knots", "i8"),
    ],
    align=True,
)

VERTEX = np.dtype(
    [
        ("cost", "f8"),  # over the base
        ("gain", "f8"),  # its coefficient in the current upper bound on the objective
        ("position", "f8"),
        ("segment", "i8"),
    ],
    align=True,
)

FEATURE = np.dtype(
    [
        ("max_gain", "f8"),  # its term of the Lagrangian
        ("segment_start", "i8"),
        ("segment_stop", "i8"),
        ("base_segment", "i8"),
        ("vertex_start", "i8"),
        ("vertex_stop", "i8"),
        # The vertex that each of two solutions of the knapsack chooses, or 0 for the base.
        ("cheap_vertex", "i8"),
        ("dear_vertex", "i8"),
        ("trial_vertex", "i8"),
        # The incumbent's move, and that of the current candidate.
        ("best_segment", "i8"),
        ("best_position", "f8"),
        ("segment", "i8"),
        ("position", "f8"),
    ],
    align=True,
)

STATUS = np.dtype(
    [
        # A row is a plan if its objective reaches the first level, and none if under the second.
        ("accept_level", "f8"),
        ("reject_level", "f8"),
        ("cost_unit", "f8"),  # 1 if every cost is an integer, and otherwise 0
        ("optimality_gap", "f8"),  # relative; a node this near to the limit is left undecided
        ("target", "f8"),  # the search ignores rows from this cost
        ("best_cost", "f8"),
        ("closed_bound", "f8"),  # on the cost of the plans in nodes that were left undecided
        ("depth", "i8"),  # the number of nodes on the stack
        ("step_count", "i8"),  # of the last call, at about a nanosecond each
        ("needs_knots", "i8"),  # the search paused, to get more for segments of the top node
        # The remaining fields describe the current node.
        ("base_cost", "f8"),
        ("slack", "f8"),
        ("vertex_count", "i8"),
        ("fractional_feature", "i8"),  # the one that mixes its two vertices, or -1
        ("fraction", "f8"),  # the weight of its dear vertex
    ],
    align=True,
)


class Problem(NamedTuple):
    """A network whose last unit is the objective, the moves, and the scratch buffers."""

    network: FlatNetwork
    segments: Records  # of `SEGMENT`, grouped by feature
    features: Records  # of `FEATURE`
    knots: FloatArray  # (2, knots): positions, ascending in each segment, and their coordinates
    vertices: Records  # of `VERTEX`
    # (3, vertices, units): the center and the radius of the forms that enclose each
    # pre-activation, and a form above each ReLU that is valid only within the budget.
    forms: FloatArray
    values: FloatArray  # (8, units): temporaries
    statuses: Records  # one `STATUS`


class Stack(NamedTuple):
    """The open nodes, of which the last is searched first."""

    segments: FloatArray  # (capacity, 2, segments)
    units: FloatArray  # (capacity, 4, units)
    lower_bounds: FloatArray  # (capacity,): on the cost of a plan
