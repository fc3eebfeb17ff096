"""Arrays and record types that the tree kernels share, and the invariant of the search.

A *cell* is a set of values of one feature that no split distinguishes (see `FeatureCells`). Cells
are numbered consecutively over all features. A *point* holds one cell per feature. A *traced point*
appends the leaf that the point reaches in each tree, or -1 where that is unknown. The *gain* of a
leaf is its contribution to the objective, as an integer. The *cutoff* is the gain at or below which
a point is pruned.

A search restricts the trees to the leaves that its box reaches (`ReachableSubtrees`), and links
those to the cells of the free features (`FactorGraph`). In that graph:

- a *slot* is one feature in one tree;
- a *segment* is a run of the feature's cells that the slot's tree does not distinguish;
- a *condition* is the set of a slot's segments from which a leaf is reachable;
- a *group* is all the records of one feature.

For every point x whose gain can exceed the cutoff, in exact integer arithmetic:

    gain(x) <= dual_bound + sum of scores[leaf of x] over trees + sum of r(x) over features

A leaf's score includes the term of each of its conditions, which is the maximum message over the
condition's segments, and r(x) = unary[cell] - (messages at that cell) - peak. No score and no r is
positive, so `dual_bound` is an upper bound on the gain.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray, FloatArray, IntArray

Records = Any  # one record, or an array of records, of a dtype below
type IndexArray = NDArray[np.uint32]
type CellArray = NDArray[np.int32]


def make_record_dtype(dtype: type, names: str) -> np.dtype[Any]:
    """Return an aligned record dtype with a field of `dtype` for each word of `names`."""
    return np.dtype([(name, dtype) for name in names.split()], align=True)


GAIN_BITS = 38  # the sum of the gains of all trees fits in this many bits
PENALTY = -(2**41)  # no gain can compensate for it
PRUNED = -(2**52)  # marks a cell or segment that no point above the cutoff uses
MIN_SCORE = -(2**62)  # the identity of `max`

# `feature` is negative at a leaf. An ordered cell goes left if it is below `cut`. An unordered cell
# goes left if `FlatForest.directions[direction_offset + cell]` is true.
NODE = np.dtype(
    [
        *((name, np.int32) for name in ("feature", "cut", "unordered_start", "direction_offset")),
        ("left", np.uint32),
        ("right", np.uint32),
    ],
    align=True,
)
# A feature's ordered cells are [start, unordered_start), and its unordered cells end at `stop`.
FEATURE = make_record_dtype(np.int32, "start unordered_start stop")
# A feature's allowed cells lie in [first, last] and [unordered_start, stop).
SPAN = make_record_dtype(np.int32, "first last unordered_start stop")
# A split's left leaves are [begin, middle) of `ReachableSubtrees.leaves`; its right leaves follow.
SPLIT = make_record_dtype(np.uint32, "node tree begin middle end")
ENTRY = make_record_dtype(np.uint32, "leaf condition")
LINK = make_record_dtype(np.uint32, "condition segment")
# Pruning permutes these records, so `id` indexes the arrays of `DualState` and `ScratchArrays`.
CONDITION = make_record_dtype(np.uint32, "id slot")
SEGMENT = make_record_dtype(np.uint32, "id slot low high")  # the merged cells [low, high)
SLOT = make_record_dtype(np.int64, "live_count max_message is_active")
# The range of each list of `FactorGraph` that belongs to one free feature.
GROUP = make_record_dtype(
    np.uint32,
    "feature cell_start cell_end entry_start entry_end link_start link_end "
    "condition_start condition_end segment_start segment_end slot_count",
)
STATUS = np.dtype(
    [
        ("lower_bound", np.float64),  # the objective at the witness
        ("upper_bound", np.float64),  # on the objective, over the whole box
        ("max_target", np.float64),  # the highest target against which branching has pruned
        ("dual_bound", np.int64),  # on the gain, in the current node
        ("previous_bound", np.int64),  # `dual_bound` before the last sweep
        ("is_integral", np.int64),  # every reachable leaf value is an integer
        *((name, np.int64) for name in ("stage", "step_count", "depth", "node_count")),
        # The used length of each list.
        *((name, np.int64) for name in ("split_count", "leaf_count", "group_count", "cell_count")),
        *((name, np.int64) for name in ("condition_count", "segment_count")),
    ],
    align=True,
)

GRAPH_FULL, STACK_FULL = 1, 2  # overflow codes; 0 means no overflow
SHARED = -1  # in place of a candidate index: the work that all candidates have in common


class FlatForest(NamedTuple):
    """A tree ensemble whose splits test cells, with the nodes of all trees in one array."""

    nodes: Records  # (nodes,) of NODE
    roots: IndexArray  # (trees + 1,); the last entry is the node count
    features: Records  # (features,) of FEATURE
    path_masks: IntArray  # (nodes,); a bit for each feature (modulo 64) tested above the node
    directions: BoolArray  # for each split and unordered cell of its feature: it goes left
    values: FloatArray  # (nodes, leaf width); added to the outputs from the tree's first output on
    first_outputs: IndexArray  # (trees,)
    base_scores: FloatArray  # (outputs,)
    is_float32: bool  # each partial sum is rounded to float32
    divisor: float  # a class margin is 0 if dividing the outputs by this rounds it away


class QuantizedObjective(NamedTuple):
    """A linear objective, which never exceeds `gain / scale + offset + error_bound`."""

    weights: FloatArray  # (outputs,)
    gains: IntArray  # (nodes,); weighted leaf values times `scale`, rounded up
    is_integral: BoolArray  # (nodes,); the model adds this leaf without rounding
    scale: float
    offset: float  # the weighted base scores
    error_bound: float  # on the model's own rounding error


class MaskedSamples(NamedTuple):
    """Samples that take an instance's cells in the fixed features.

    Each *candidate* toggles one feature between fixed and free.
    """

    instance: CellArray  # (features,)
    cells: CellArray  # (used features, samples)
    rows: IntArray  # (features,); the feature's row of `cells`, or -1 if it is unused
    is_fixed: BoolArray  # (features,)
    candidates: IntArray  # (features,) at least; the candidate that toggles it, or SHARED


class CellBox(NamedTuple):
    """A box, in cells."""

    in_domain: BoolArray  # (cells,); the cell holds a value of its feature's domain
    is_free: BoolArray  # (features,)
    in_node: BoolArray  # (cells,); the cell is in the current node. Valid only within `spans`
    spans: Records  # (features,) of SPAN


class ReachableSubtrees(NamedTuple):
    """The leaves that a box reaches, and the splits at which it reaches both children."""

    leaves: IndexArray  # node indices, by tree and from left to right
    tree_starts: IndexArray  # (trees + 1,); offsets into `leaves`
    splits: Records  # of SPLIT, in preorder
    pending: IntArray  # the traversal's stack of indices into `splits`
    by_feature: IndexArray  # indices into `splits`, sorted by feature
    feature_ends: IndexArray  # (features,); end offsets into `by_feature`


class FactorGraph(NamedTuple):
    """Lists of records, sorted by feature. Pruning moves a record past the end of its group.

    The graph merges adjacent cells that no reachable split distinguishes.
    """

    groups: Records  # of GROUP
    entries: Records  # of ENTRY: a leaf has a condition
    links: Records  # of LINK: a condition includes a segment
    conditions: Records  # of CONDITION
    segments: Records  # of SEGMENT
    model_cells: CellArray  # for each merged cell, one of the model's cells in it
    merged_cells: CellArray  # for each of the model's cells, its merged cell


class DualState(NamedTuple):
    """The arrays that backtracking restores. See the module's invariant."""

    scores: IntArray  # by reachable leaf
    terms: IntArray  # by condition
    messages: IntArray  # by segment
    unary: IntArray  # by merged cell: the scores of trees that test no other free feature
    peaks: IntArray  # by group: its contribution to `dual_bound`
    groups: IntArray  # a view of the memory of `FactorGraph.groups`


class ScratchArrays(NamedTuple):
    """Temporary arrays, whose contents each kernel defines for itself."""

    by_condition: IntArray
    by_segment: IntArray
    by_slot: Records  # of SLOT
    totals: IntArray  # (levels, cells); a sparse table, whose row k has maxima of 2**k cells
    by_cell: IntArray
    point: CellArray  # a traced point: the next proposal for the witness


class SearchContext(NamedTuple):
    """All the memory of one search."""

    forest: FlatForest
    objective: QuantizedObjective
    box: CellBox
    subtrees: ReachableSubtrees
    graph: FactorGraph
    state: DualState
    scratch: ScratchArrays
    stack: IntArray  # frames of saved state; see `stack`
    status: Records  # (1,) of STATUS
