"""Helpers that convert nested tree nodes to arrays, and move thresholds through a scaler."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.importers.formats.java_numbers import parse_float32
from suffice.models.float32 import FLOAT32_MAX
from suffice.models.preprocessing.crossings import CrossingQueries, find_crossings
from suffice.models.trees import Tree


class NestedSplit(NamedTuple):
    """An internal node, whose threshold and children are still in the file's representation."""

    feature: int
    threshold: Any
    left: Any
    right: Any
    missing_left: bool = False


class FlattenedTrees(NamedTuple):
    """The concatenated nodes of several trees, before their numbers are parsed.

    Attributes
    ----------
    nodes
        The structure of the trees, with empty `threshold` and `value`. Child indices are relative
        to each tree's root.
    tree_offsets
        The index of each tree's root, followed by the total node count.
    thresholds
        The unparsed threshold of each split, in node order.
    leaf_values
        The unparsed value of each leaf, in node order.
    """

    nodes: Tree
    tree_offsets: list[int]
    thresholds: list[Any]
    leaf_values: list[Any]

    def build_nodes(self, thresholds: Any, leaf_values: Any) -> Tree:
        """Return `nodes` with the parsed `thresholds` and `leaf_values` filled in."""
        is_split = self.nodes.feature >= 0
        threshold = np.zeros(len(is_split))
        threshold[is_split] = thresholds
        leaf_rows = np.reshape(leaf_values, (len(leaf_values), -1))
        value = np.zeros((len(is_split), leaf_rows.shape[1]))
        value[~is_split] = leaf_rows
        return self.nodes._replace(threshold=threshold, value=value)

    def get_leaf_weights(self, tree_weights: Sequence[Any]) -> NDArray[np.float32]:
        """Return, for each leaf, its tree's literal in `tree_weights` as a float32."""
        node_weights = parse_float32(tree_weights).repeat(np.diff(self.tree_offsets))
        return node_weights[self.nodes.feature < 0]


def flatten_trees(roots: Sequence[Any], read_node: Callable[[Any], Any]) -> FlattenedTrees:
    """Number the nodes of nested trees in breadth-first order.

    Parameters
    ----------
    roots
        The root of each tree, in the file's representation.
    read_node
        A function from a node to a `NestedSplit`, or to the value of a leaf.

    Returns
    -------
    FlattenedTrees
    """
    features, left_children, missing_left, thresholds, leaf_values = [], [], [], [], []
    tree_offsets = [0]
    for root in roots:
        queue = [root]
        for source_node in queue:
            node = read_node(source_node)
            if type(node) is NestedSplit:
                features.append(node.feature)
                left_children.append(len(queue))
                missing_left.append(node.missing_left)
                thresholds.append(node.threshold)
                queue += node.left, node.right
            else:
                features.append(-1)
                left_children.append(0)
                missing_left.append(False)
                leaf_values.append(node)
        tree_offsets.append(len(features))
    left, empty = np.array(left_children, int), np.empty(0)
    nodes = Tree(np.array(features, int), empty, left, left + 1, np.array(missing_left), empty)
    return FlattenedTrees(nodes, tree_offsets, thresholds, leaf_values)


def split_into_trees(nodes: Tree, tree_offsets: Sequence[int]) -> tuple[Tree, ...]:
    """Slice concatenated `nodes`, which have no categorical splits, at `tree_offsets`."""
    arrays: Sequence[Any] = nodes[: Tree._fields.index("value") + 1]
    return tuple(
        Tree(*(array[start:stop] for array in arrays)) for start, stop in pairwise(tree_offsets)
    )


def pull_back_thresholds(
    nodes: Tree, transform: Callable[[NDArray[Any], NDArray[np.float32]], Any]
) -> Tree:
    """Restate the splits `transform(x) <= t` as equivalent splits on `x`.

    The thresholds come from a search through `transform` itself, because inverting its formula
    can be wrong in the last bit.

    Parameters
    ----------
    nodes
        Nodes whose splits are all numeric.
    transform
        A nondecreasing float32 function. It takes feature indices of shape (n, 1) and values of
        shape (n, m), and returns the transformed values.

    Returns
    -------
    Tree
        The nodes with new thresholds. One is infinite if all values go the same way.
    """
    splits = np.flatnonzero(nodes.feature >= 0)
    # Complex numbers let `np.unique` deduplicate (feature, threshold) pairs.
    pairs = nodes.feature[splits] + 1j * nodes.threshold[splits].clip(-1e39, 1e39)
    unique_pairs, inverse = np.unique(pairs, return_inverse=True)
    features, levels = unique_pairs.real.astype(int), unique_pairs.imag
    highs = np.full(len(levels), FLOAT32_MAX)

    def evaluate_transform(indices: NDArray[np.intp], values: NDArray[Any]) -> Any:
        with np.errstate(all="ignore"):
            return transform(features[indices, None], values.astype(np.float32)).astype(float)

    queries = CrossingQueries(levels, -highs, highs, is_float32=np.ones(len(levels), bool))
    crossings = find_crossings(evaluate_transform, queries)
    is_all_left = evaluate_transform(np.arange(len(levels)), highs[:, None])[:, 0] <= levels
    crossings = np.where(np.isnan(crossings), np.where(is_all_left, np.inf, -np.inf), crossings)
    threshold = nodes.threshold.copy()
    threshold[splits] = crossings[inverse]
    return nodes._replace(threshold=threshold)
