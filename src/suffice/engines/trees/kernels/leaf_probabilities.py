"""Exact probabilities of the leaves of a single tree, when free features are independent.

A *preorder table* has one column for each node, in preorder, so a left child directly follows its
parent. A node also stands for the *edge* from its parent. The rows of the table are:

- `NODE`: the index in `FlatForest.nodes`.
- `PARENT`: the parent's column.
- `FEATURE`: the feature that the parent tests.
- `DEPTH`: 0 at the root.
- `END`: the column after the last descendant.
- `PREVIOUS`: the nearest edge above on the same feature, or 0.
- `GROUP`: the index of a leaf's distinct outputs, or -1 at a split.
"""

from typing import Any

from numpy.typing import NDArray

from suffice._utils.arrays import BoolArray, FloatArray, IntArray
from suffice._utils.jit.decorators import jit_entry_point
from suffice.engines.trees.kernels.evaluation import is_routed_left
from suffice.engines.trees.kernels.layout import CellArray, FlatForest

NODE, PARENT, FEATURE, DEPTH, END, PREVIOUS, GROUP = range(7)


@jit_entry_point
def list_preorder(forest: FlatForest, table: IntArray, stack: IntArray) -> int:
    """Fill every row of a preorder table except `GROUP`.

    Parameters
    ----------
    forest
        An ensemble of one tree.
    table
        The output, of shape (7, nodes).
    stack
        Scratch memory, of shape (nodes + 1, 2).

    Returns
    -------
    int
        The number of nodes that descend from the root, itself included.
    """
    count, depth = 0, 1
    stack[0, 0], stack[0, 1] = 0, 0
    while depth:
        depth -= 1
        index, parent = stack[depth, 0], stack[depth, 1]
        table[NODE, count], table[PARENT, count] = index, parent
        feature, previous = forest.nodes[table[NODE, parent]].feature, parent
        while previous and table[FEATURE, previous] != feature:
            previous = table[PARENT, previous]
        table[FEATURE, count], table[PREVIOUS, count] = feature, previous
        table[DEPTH, count] = table[DEPTH, parent] + 1 if count else 0
        if forest.nodes[index].feature >= 0:
            for child in (forest.nodes[index].right, forest.nodes[index].left):
                stack[depth, 0], stack[depth, 1] = child, count
                depth += 1
        count += 1
    for i in range(count - 1, -1, -1):
        is_leaf = forest.nodes[table[NODE, i]].feature < 0
        table[END, i] = i + 1 if is_leaf else table[END, table[END, i + 1]]
    return count


@jit_entry_point
def compute_edge_masses(
    forest: FlatForest,
    table: IntArray,
    cell_masses: FloatArray,
    cells: IntArray,
    spans: IntArray,
    edge_masses: FloatArray,
) -> None:
    """Compute, for each edge, the mass of the cells that pass it and all above it on its feature.

    Parameters
    ----------
    forest, table
        The tree, and its preorder table.
    cell_masses
        Of shape (cells,).
    cells
        Scratch memory, initially `arange(cells)`. It is permuted to keep an edge's cells together.
    spans
        Scratch memory, of shape (nodes, 2): each edge's range of `cells`.
    edge_masses
        The output, of shape (nodes,), initially zero.
    """
    for i in range(table.shape[1]):
        node = forest.nodes[table[NODE, i]]
        if node.feature < 0:
            continue
        left, right = i + 1, table[END, i + 1]
        begin, end = forest.features[node.feature].start, forest.features[node.feature].stop
        previous = table[PREVIOUS, left]
        if previous:
            begin, end = spans[previous, 0], spans[previous, 1]
        middle = begin
        for index in range(begin, end):
            cell = cells[index]
            is_left = is_routed_left(node, forest.directions, cell)
            edge_masses[left if is_left else right] += cell_masses[cell]
            cells[index] = cells[middle]
            cells[middle] = cell
            middle += is_left
        spans[left, 0], spans[left, 1] = begin, middle
        spans[right, 0], spans[right, 1] = middle, end


@jit_entry_point
def mark_instance_edges(
    forest: FlatForest, table: IntArray, instance: CellArray, is_taken: BoolArray
) -> None:
    """Mark each edge that an instance passes, if it passes all above it on the same feature.

    Parameters
    ----------
    forest, table
        The tree, and its preorder table.
    instance
        Its cells, of shape (features,).
    is_taken
        The output, of shape (nodes,).
    """
    is_taken[0] = True
    for i in range(1, table.shape[1]):
        parent = table[PARENT, i]
        node = forest.nodes[table[NODE, parent]]
        is_left = is_routed_left(node, forest.directions, instance[node.feature])
        is_taken[i] = is_left == (i == parent + 1) and is_taken[table[PREVIOUS, i]]


@jit_entry_point
def accumulate_probabilities(
    table: IntArray,
    edge_probabilities: NDArray[Any],
    is_taken: NDArray[Any],
    fixed: bytes,
    togglers: IntArray,
    path_probabilities: NDArray[Any],
    weights: NDArray[Any],
) -> None:
    """Add up the probability of each group of leaves, for each candidate.

    The uncompiled function also runs on arrays of `Fraction`.

    Parameters
    ----------
    table
        The preorder table.
    edge_probabilities, is_taken
        Of shape (nodes,): the probability of each edge if its feature is free, and if it is fixed.
    fixed
        A little-endian bitset of the fixed features.
    togglers
        Of shape (features,): the candidate that toggles each feature, or a negative number.
    path_probabilities
        Scratch memory, of shape (levels, candidates): the probability of each node of the path.
    weights
        The output, of shape (groups, candidates), initially zero.
    """
    candidate_count, i = weights.shape[1], 0
    for candidate in range(candidate_count):
        path_probabilities[0, candidate] = 1
    while i < table.shape[1]:
        feature, depth, is_reachable = table[FEATURE, i], table[DEPTH, i], i == 0
        if i:
            if_untoggled, if_toggled = edge_probabilities[i], is_taken[i]
            if fixed[feature >> 3] >> (feature & 7) & 1:
                if_untoggled, if_toggled = if_toggled, if_untoggled
            toggler = togglers[feature]
            for candidate in range(candidate_count):
                factor = if_toggled if candidate == toggler else if_untoggled
                probability = path_probabilities[depth - 1, candidate] * factor
                path_probabilities[depth, candidate] = probability
                is_reachable |= probability != 0
        if table[GROUP, i] >= 0:
            for candidate in range(candidate_count):
                weights[table[GROUP, i], candidate] += path_probabilities[depth, candidate]
        i = i + 1 if is_reachable else table[END, i]


@jit_entry_point
def compute_loss_bounds(
    table: IntArray,
    edge_probabilities: FloatArray,
    is_taken: FloatArray,
    fixed: bytes,
    fixable: bytes,
    costs: IntArray,
    losses: FloatArray,
    bounds: FloatArray,
) -> None:
    """Compute a lower bound on the expected loss, for each budget of additional fixed families.

    The bound is a relaxation in which each path chooses its own families, and pays once for each.

    Parameters
    ----------
    table, edge_probabilities, is_taken, fixed
        As for `accumulate_probabilities`.
    fixable
        A little-endian bitset of the features that may be fixed in addition.
    costs
        Of shape (nodes,): 1 for the first edge of its path on a family, and otherwise 0.
    losses
        The loss of each group of leaves.
    bounds
        The output, of shape (nodes, maximum budget + 1). Row 0 is for the whole tree.
    """
    budget_count = bounds.shape[1]
    for i in range(table.shape[1] - 1, -1, -1):
        if table[GROUP, i] >= 0:
            for budget in range(budget_count):
                bounds[i, budget] = losses[table[GROUP, i]]
            continue
        left, right = i + 1, table[END, i + 1]
        feature, instance_child = table[FEATURE, left], left if is_taken[left] else right
        byte, bit = feature >> 3, 1 << (feature & 7)
        if fixed[byte] & bit:
            for budget in range(budget_count):
                bounds[i, budget] = bounds[instance_child, budget]
            continue
        for budget in range(budget_count):
            bounds[i, budget] = (
                edge_probabilities[left] * bounds[left, budget]
                + edge_probabilities[right] * bounds[right, budget]
            )
        if fixable[byte] & bit and is_taken[instance_child]:
            cost = costs[left]
            for budget in range(cost, budget_count):
                bounds[i, budget] = min(bounds[i, budget], bounds[instance_child, budget - cost])
