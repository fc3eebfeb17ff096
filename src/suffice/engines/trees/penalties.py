"""Constraints as extra trees, so that message passing and local search take them into account.

A *penalty tree* tests two features of a constraint. It adds 0 to an output of its own, or -inf at
the pairs of cells in which no row is allowed. It is a relaxation: `ConstrainedSearch` enforces what
the cells cannot express.
"""

import math
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from suffice._utils.arrays import BoolArray
from suffice._utils.bitsets import from_indices, from_mask
from suffice.engines.trees.cells import FeatureCells
from suffice.engines.trees.flattening import compute_path_masks
from suffice.engines.trees.kernels.layout import GAIN_BITS, NODE, FlatForest
from suffice.engines.trees.quantization import ObjectiveForest
from suffice.space.constraints.relations import Relation
from suffice.space.domains import Domain

FORBIDDEN_GAIN = -(2 ** (GAIN_BITS + 2))  # more than the difference between any two points' gains
MAX_TREE_COUNT = 1024  # keeps the sum of the penalties far from `PRUNED`
MAX_CELL_COUNT = 1024  # of a feature in a penalty tree
MAX_CHANGE_COUNT = 4 * MAX_CELL_COUNT  # in a matrix, and so about the leaves of its tree

type PenaltyTree = _Split | bool  # a leaf is whether its cells are allowed


class _Split(NamedTuple):
    """A node that sends the ordered cells below `cut`, and some unordered ones, to the left."""

    feature: int
    cut: int
    directions: list[bool]  # of each unordered cell
    left: PenaltyTree
    right: PenaltyTree


class _Axis(NamedTuple):
    """One feature of a matrix of allowed pairs. Its cells are offsets from `cells.start`."""

    feature: int
    cells: FeatureCells
    supports: list[int]  # for each cell, the bitset of the other feature's cells that it allows
    remaining: list[int]  # the cells that reach the current node


def can_penalize(cells: FeatureCells) -> bool:
    """Return whether penalty trees may test the feature that has these `cells`."""
    return cells.has_exact_edges and len(cells.cell_range) <= MAX_CELL_COUNT


def build_penalty_trees(
    cells: list[FeatureCells], relation: Relation, *feature_domains: Domain
) -> list[PenaltyTree]:
    """Return a tree for each pair of features of `relation` that has forbidden cells.

    The trees hold for every box inside `feature_domains`: those of the relation's features.
    """
    domains = dict(zip(relation.features, feature_domains, strict=True))
    offsets = {
        feature: np.flatnonzero(cells[feature].compute_domain_mask(domain)).tolist()
        for feature, domain in domains.items()
        if can_penalize(cells[feature])
    }
    supports = {f: _find_supports(cells, relation, domains, f, offsets) for f in offsets}
    trees = []
    for first, second in combinations(offsets, 2):
        matrix = supports[first][second] & supports[second][first].T
        if np.count_nonzero(np.diff(matrix[:, offsets[second]])) <= MAX_CHANGE_COUNT:
            rows = _Axis(first, cells[first], [*map(from_mask, matrix)], offsets[first])
            columns = _Axis(second, cells[second], [*map(from_mask, matrix.T)], offsets[second])
            trees.append(_build_tree(rows, columns))
    return [tree for tree in trees if tree is not True]


def append_penalty_trees(forest: FlatForest, trees: list[PenaltyTree]) -> FlatForest:
    """Return `forest` with `trees` after its own, and with the outputs that they add to."""
    nodes: list[tuple[int, ...]] = []
    is_forbidden: list[bool] = []
    directions: list[bool] = []

    def append_nodes(tree: PenaltyTree) -> int:
        """Append the nodes of `tree` in preorder, and return the index of its root."""
        index = len(nodes)
        nodes.append((-1, 0, 0, 0, 0, 0))
        is_forbidden.append(tree is False)
        if isinstance(tree, _Split):
            start = forest.features["unordered_start"].item(tree.feature)
            offset = len(forest.directions) + len(directions) - start
            directions.extend(tree.directions)
            children = append_nodes(tree.left), append_nodes(tree.right)
            nodes[index] = (tree.feature, tree.cut, start, offset, *children)
        return len(forest.nodes) + index

    new_roots = [*map(append_nodes, trees), len(forest.nodes) + len(nodes)]
    roots = np.append(forest.roots[:-1], np.array(new_roots, np.uint32))
    all_nodes = np.append(forest.nodes, np.array(nodes, NODE))
    values = np.zeros((len(nodes), forest.values.shape[1]))
    values[is_forbidden, 0] = -math.inf
    first_outputs = np.full(len(trees), len(forest.base_scores), np.uint32)
    return forest._replace(
        nodes=all_nodes,
        roots=roots,
        path_masks=compute_path_masks(all_nodes, roots[:-1]),
        directions=np.append(forest.directions, np.array(directions, np.bool)),
        values=np.concatenate([forest.values, values]),
        first_outputs=np.append(forest.first_outputs, first_outputs),
        base_scores=np.append(forest.base_scores, np.zeros(values.shape[1])),
    )


def penalize_objective(original: ObjectiveForest, penalized: FlatForest) -> ObjectiveForest:
    """Add the penalty trees of `penalized` to an objective, which keeps its scale and error."""
    forest, objective = original.forest, original.objective
    penalty_count = np.count_nonzero(penalized.first_outputs == len(forest.base_scores))
    is_forbidden = penalized.values[len(forest.nodes) :, 0] < 0
    return ObjectiveForest(
        penalized._replace(
            roots=np.append(forest.roots[:-1], penalized.roots[-1 - penalty_count :]),
            first_outputs=np.append(forest.first_outputs, penalized.first_outputs[-penalty_count:]),
        ),
        objective._replace(
            weights=np.append(objective.weights, np.eye(1, forest.values.shape[1])),
            gains=np.append(objective.gains, FORBIDDEN_GAIN * is_forbidden),
            is_integral=np.append(objective.is_integral, np.ones_like(is_forbidden)),
        ),
    )


def _find_supports(
    cells: list[FeatureCells],
    relation: Relation,
    domains: dict[int, Domain],
    feature: int,
    offsets: dict[int, list[int]],
) -> dict[int, BoolArray]:
    """Return, by other feature, the cells that propagation leaves for each cell of `feature`."""
    feature_cells = cells[feature]
    supports = {
        other: np.zeros((len(feature_cells.cell_range), len(cells[other].cell_range)), np.bool)
        for other in offsets
        if other != feature
    }
    for offset in offsets[feature]:
        cell_domain = feature_cells.find_cell_domain(feature_cells.start + offset, domains[feature])
        restriction = relation.narrow_domains(domains | {feature: cell_domain})
        if None not in restriction.values():
            for other, matrix in supports.items():
                domain = restriction.get(other) or domains[other]
                matrix[offset] = cells[other].compute_domain_mask(domain)
    return supports


def _build_tree(rows: _Axis, columns: _Axis) -> PenaltyTree:
    """Halve the axis along which the matrix changes more often, until each part is constant."""
    order, changes = _find_changes(rows, columns)
    column_order, column_changes = _find_changes(columns, rows)
    if len(column_changes) > len(changes):
        rows, columns, order, changes = columns, rows, column_order, column_changes
    if not changes:
        return bool(rows.supports[order[0]] >> columns.remaining[0] & 1)
    middle, cells = changes[len(changes) // 2], rows.cells
    left, right = order[:middle], order[middle:]
    return _Split(
        rows.feature,
        min(cells.start + right[0], cells.unordered_start),
        [cell - cells.start in left for cell in range(cells.unordered_start, cells.stop)],
        _build_tree(rows._replace(remaining=left), columns),
        _build_tree(rows._replace(remaining=right), columns),
    )


def _find_changes(axis: _Axis, other: _Axis) -> tuple[list[int], list[int]]:
    """Order the cells so that any prefix is one side of a split, and list where they differ."""
    mask, ordered_count = (
        from_indices(other.remaining),
        axis.cells.unordered_start - axis.cells.start,
    )
    supports = {cell: axis.supports[cell] & mask for cell in axis.remaining}
    order = sorted(supports, key=lambda cell: (min(cell, ordered_count), supports[cell]))
    pairs = enumerate(pairwise(order), 1)
    return order, [index for index, (first, second) in pairs if supports[first] != supports[second]]
