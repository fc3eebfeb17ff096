"""The arrays that the network kernels share, and their invariants.

A feature's values fall into *pieces*. Within a piece, the network's inputs are affine in one
number, the value's *coordinate*. A *segment* is an interval of coordinates in one piece, and a box
has a list of segments for each feature. An *encoded point* has shape (3, features), with the rows
`CODE`, `PIECE` and `COORDINATE`.

A *node* of the search tree is a part of the box: an interval for each segment, and one for each
unit's pre-activation. Within a node, every pre-activation is exactly affine in *variables* that
range over [0, 1]:

- Variable 0 is the constant 1.
- An *endpoint variable* is the weight of one endpoint of a free feature's segments, relative to
  that feature's first endpoint. Those of one feature are consecutive, and sum to at most 1.
- A *rectifier variable* is the output of an unstable unit's rectifier, rescaled to [0, 1]. A unit
  is *unstable* if it is not linear on its interval. These come last, in the order of the layers.

Only the rectifier variables are relaxed: each lies between two lines in its pre-activation.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray, IntArray

Records = Any  # a structured array, or one of its elements

CODE, PIECE, COORDINATE = range(3)

# Indices into `ScratchBuffers.counts`.
INPUT_COUNT = 0  # the constant and the endpoint variables
VARIABLE_COUNT = 1
BOUNDING_ROW_COUNT = 2  # the later rows only limit the sum of a feature's endpoint variables
ROW_COUNT = 3

# A unit outputs `slope * z + (1 - slope) * rectifier(z)`, where the rectifier is ReLU or softplus.
UNIT = np.dtype(
    [
        ("bias", "f8"),
        ("slope", "f8"),
        ("bias_magnitude", "f8"),
        ("relative_error", "f8"),  # of the layer's sums, relative to the sum of their magnitudes
        ("is_softplus", "i8"),
        ("is_penalty", "i8"),  # the objective is concave in it, so a linear program is exact
    ],
    align=True,
)

# The range of a layer's units, and the offset of its matrix in `FlatNetwork.weights`.
LAYER = np.dtype([("start", "i8"), ("stop", "i8"), ("weight_start", "i8")], align=True)

# An input is `offset + factor * coordinate`, up to `relative_error` times the terms' magnitudes.
ENTRY = np.dtype(
    [("offset", "f8"), ("factor", "f8"), ("relative_error", "f8"), ("input", "i8")], align=True
)

SEGMENT = np.dtype(
    [
        ("low", "f8"),
        ("high", "f8"),
        ("code", "f8"),
        ("piece", "i8"),
        ("is_integer", "i8"),
        ("has_code", "i8"),  # if not, a point's code is its coordinate
    ],
    align=True,
)

VARIABLE = np.dtype(
    [
        ("endpoint", "f8"),  # the coordinate of an endpoint variable
        # The lines above and below a rectifier variable, in terms of its unit's pre-activation.
        ("upper_slope", "f8"),
        ("upper_intercept", "f8"),
        ("lower_slope", "f8"),
        ("lower_intercept", "f8"),
        # The rectifier's output is `minimum + span * value`.
        ("minimum", "f8"),
        ("span", "f8"),
        ("value", "f8"),  # in the solution of the relaxation
        # Of an endpoint variable: its reduced cost, by which choosing it lowers the bound.
        # Of a rectifier variable: its subgradient in `slopes`, and then its gap in `branching`.
        ("cost", "f8"),
        # The multipliers of the two lines in the current bound.
        ("upper_multiplier", "f8"),
        ("lower_multiplier", "f8"),
        ("feature", "i8"),
        ("segment", "i8"),
        ("unit", "i8"),
        ("dependency_count", "i8"),  # its unit depends only on this many leading variables
        ("row", "i8"),  # of its upper line in the linear program; the lower lines follow
    ],
    align=True,
)

FEATURE = np.dtype(
    [
        ("endpoint", "f8"),  # the feature's first endpoint, which has no variable
        ("cost", "f8"),  # the reduced cost of that endpoint
        ("relaxed_coordinate", "f8"),  # of the solution, within `chosen_segment`
        ("fractionality", "f8"),  # 0 if the solution is a value that the feature can take
        ("branching_score", "f8"),  # the feature's share of the relaxation gap
        ("segment", "i8"),  # of the first endpoint, or -1 if the feature has none
        ("chosen_segment", "i8"),  # the one with the greatest weight in the solution
    ],
    align=True,
)

STATUS = np.dtype(
    [
        ("lower_bound", "f8"),  # the value at the incumbent point
        ("upper_bound", "f8"),
        ("pruned_bound", "f8"),  # an upper bound on all that has been clipped or left the stack
        ("error_bound", "f8"),  # on the model's own rounding error, anywhere in the box
        ("depth", "i8"),  # the number of nodes on the stack
        ("step_count", "i8"),  # of the last call, at about a nanosecond each
        ("has_run_local_search", "i8"),
    ],
    align=True,
)


class FlatNetwork(NamedTuple):
    """The model's layers, followed by those that reduce its outputs to one objective unit."""

    layers: Records  # of `LAYER`
    model_layer_count: int
    units: Records  # of `UNIT`; the last is the objective
    weights: FloatArray  # each layer's matrix in turn, with a row for each of its inputs
    weight_magnitudes: FloatArray  # as `weights`, for the model's layers only
    entries: Records  # of `ENTRY`, grouped by piece
    piece_starts: IntArray  # (pieces + 1,): offsets into `entries`
    baseline: FloatArray  # (inputs,): what the entries are added to; the first biases include it


class SegmentBox(NamedTuple):
    """A box: a fixed feature has the instance's value, and a free one any value of its segments."""

    segments: Records  # of `SEGMENT`, grouped by feature
    segment_starts: IntArray  # (features + 1,): offsets into `segments`
    instance: FloatArray  # an encoded point
    fixed: NDArray[np.bool]  # (features,)


class Node(NamedTuple):
    """Views of one row of the search stack. A view may extend past its own entries."""

    segment_lows: FloatArray  # a segment is excluded if its low exceeds its high
    segment_highs: FloatArray
    unit_lows: FloatArray  # of each unit's pre-activation
    unit_highs: FloatArray
    lower_slopes: FloatArray  # of the line under each ReLU, in [0, 1]; negative until one is chosen
    upper_bound: FloatArray  # (1,): on the objective in this node


class ScratchBuffers(NamedTuple):
    """The relaxation of the current node. Nothing here outlives a call from Python."""

    counts: IntArray  # (4,): how much of the other arrays is in use
    variables: Records  # of `VARIABLE`
    features: Records  # of `FEATURE`
    forms: FloatArray  # (variables, units): each pre-activation as an affine form
    split_scales: (
        FloatArray  # (units,): the signed scale of a unit's split constraint, or 0 for none
    )
    sums: FloatArray  # (variables, 2 * widest layer): a layer's forms, and then their negations
    rows: (
        FloatArray  # (rows, variables): the objective, and then constraints of the form `row >= 0`
    )
    tableau: (
        FloatArray  # (rows, variables); outside the simplex method, rows 0 and 1 are temporaries
    )
    labels: IntArray  # the variable or slack of each column of the tableau, and then of each row
    flips: NDArray[np.bool]  # (variables,): whether the tableau holds the variable's complement
    duals: FloatArray  # (rows,): the multiplier of each constraint
    values: FloatArray  # (2, units): temporaries
    candidate: FloatArray  # an encoded point
