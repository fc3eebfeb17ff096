"""The nodes of all the trees in one set of arrays, indexed by the model input that they test."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.models.trees import Tree, TreeEnsemble

OTHER_CODE = -1e300  # a category code that no split lists


class SplitIndex:
    """The splits of an ensemble, by model input.

    Parameters
    ----------
    model
        The ensemble.

    Attributes
    ----------
    nodes
        All the trees, concatenated and renumbered.
    roots
        The index of each tree's root, and last the number of nodes.
    nodes_by_input
        For each input, the indices of the nodes that test it.
    is_categorical
        For each node, whether it tests a set of category codes instead of a threshold.
    """

    def __init__(self, model: TreeEnsemble) -> None:
        self.model = model
        self.roots = np.cumsum([0, *(len(tree.feature) for tree in model.trees)])
        self.nodes = nodes = _concatenate_trees(model.trees, self.roots[:-1].tolist())
        order = np.argsort(nodes.feature, kind="stable")
        starts = np.searchsorted(nodes.feature[order], range(len(model.inputs)))
        self.nodes_by_input = np.split(order, starts)[1:]  # the leaves come first
        self.is_categorical = np.zeros(len(order), bool)
        self.is_categorical[list(nodes.left_codes)] = True
        self._thresholds: dict[int, FloatArray] = {}

    def has_categorical_split(self, input_index: int) -> bool:
        """Return whether any split tests the input against a set of category codes."""
        return bool(self.is_categorical[self.nodes_by_input[input_index]].any())

    def get_missing_interval(self, input_index: int) -> tuple[float, float] | None:
        """Return the `(low, high]` that a split of the input treats as missing, if any does."""
        is_used = np.asarray(self.nodes.marker_is_missing)[self.nodes_by_input[input_index]].any()
        return self.model.missing_marker_range if is_used else None

    def get_thresholds(self, input_index: int) -> FloatArray:
        """Return the input's sorted thresholds, including the ends of its missing interval."""
        if input_index not in self._thresholds:
            thresholds = self.nodes.threshold[self.nodes_by_input[input_index]]
            missing_interval = self.get_missing_interval(input_index) or ()
            self._thresholds[input_index] = np.union1d(thresholds, missing_interval)
        return self._thresholds[input_index]

    def compute_directions(self, input_index: int, codes: FloatArray) -> NDArray[np.bool]:
        """Route some values of an input through each split that tests it.

        Parameters
        ----------
        input_index
            The input.
        codes
            Its values as the model reads them, with NaN for missing.

        Returns
        -------
        ndarray
            Whether the code goes left, of shape (splits of the input, codes).
        """
        nodes, indices = self.nodes, self.nodes_by_input[input_index]
        if self.has_categorical_split(input_index):
            code_lists = [nodes.left_codes[index] for index in indices.tolist()]
            is_left = _compute_membership(code_lists, np.nan_to_num(codes, nan=OTHER_CODE))
        else:
            is_left = codes <= nodes.threshold[indices, None]
        is_missing = np.isnan(codes)
        if self.model.missing_marker_range:
            low, high = self.model.missing_marker_range
            is_marker = (low < codes) & (codes <= high)
            is_missing = is_missing | (
                is_marker & np.asarray(nodes.marker_is_missing)[indices, None]
            )
        return np.where(is_missing, nodes.missing_left[indices, None], is_left)


def _concatenate_trees(trees: tuple[Tree, ...], roots: list[int]) -> Tree:
    """Return the nodes of all `trees`, with each tree's indices offset by its root's."""
    pairs = list(zip(trees, roots, strict=True))
    return Tree(
        feature=np.concatenate([tree.feature for tree in trees]),
        threshold=np.concatenate([tree.threshold for tree in trees]),
        left=np.concatenate([tree.left + root for tree, root in pairs]),
        right=np.concatenate([tree.right + root for tree, root in pairs]),
        missing_left=np.concatenate([tree.missing_left for tree in trees]),
        value=np.concatenate([tree.value for tree in trees]),
        marker_is_missing=np.concatenate(
            [np.broadcast_to(tree.marker_is_missing, len(tree.left)) for tree in trees]
        ),
        left_codes={
            root + node: codes for tree, root in pairs for node, codes in tree.left_codes.items()
        },
    )


def _compute_membership(code_lists: list[Sequence[int]], codes: FloatArray) -> NDArray[Any]:
    """Return whether each list holds each code, of shape (lists, codes)."""
    distinct_codes, inverse = np.unique(codes, return_inverse=True)
    membership = np.empty((len(code_lists), len(codes)), bool)
    first_rows: dict[int, int] = {}  # by identity, because many splits can share one list
    for row, code_list in enumerate(code_lists):
        first_row = first_rows.setdefault(id(code_list), row)
        if first_row != row:
            membership[row] = membership[first_row]
            continue
        nearest = distinct_codes.searchsorted(code_list).clip(max=len(distinct_codes) - 1)
        is_listed = np.zeros(len(distinct_codes), bool)
        is_listed[nearest[distinct_codes[nearest] == code_list]] = True
        membership[row] = is_listed[inverse]
    return membership
