"""Tree ensembles: sums of constant leaves, added in a specified order and precision."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import ModelReadError
from suffice.models.base import Model
from suffice.models.outputs.objectives import LinearObjective
from suffice.models.outputs.scores import Score


class Tree(NamedTuple):
    """One decision tree, as parallel arrays over its nodes. Node 0 is the root.

    Importers restate every numeric split so that a float64 code goes left if it is at most the
    threshold.

    Attributes
    ----------
    feature
        The index of the input that each node tests. It is negative at a leaf.
    threshold
        The threshold of each numeric split.
    left, right
        The indices of each split's children.
    missing_left
        Whether each split sends a missing value left.
    value
        Shape (nodes, 1) or (nodes, outputs). A leaf's row is added to consecutive outputs.
    first_output
        The index of the first of those outputs.
    marker_is_missing
        Whether each split, or every split, treats `TreeEnsemble.missing_marker_range` as missing.
    left_codes
        For each categorical split, the codes that go left. All others go right.
    """

    feature: NDArray[Any]
    threshold: FloatArray
    left: NDArray[Any]
    right: NDArray[Any]
    missing_left: NDArray[Any]
    value: FloatArray
    first_output: int = 0
    marker_is_missing: NDArray[Any] | bool = False
    left_codes: Mapping[int, Sequence[int]] = {}


@dataclass(frozen=True)
class TreeEnsemble(Model):
    """An ensemble whose outputs start at `base_scores`, and accumulate one leaf of each tree.

    Attributes
    ----------
    trees
        The trees, in the order in which the library adds them.
    base_scores
        The initial value of each output.
    missing_marker_range
        The interval `(low, high]` of numbers that a split may treat as missing, or None.
    divisor
        The number by which the link divides, which can make the outputs of two classes tie.
    fingerprints_missing
        Whether `missing_left` is part of the fingerprint. It is false where a search engine's file,
        rather than `missing`, sets it: format 1 records digest such a model as if every
        `missing_left` were false.
    sums_outputs
        Whether the score is the link of the float64 sum of all outputs.

    Raises
    ------
    ModelReadError
        If there is no tree, or the trees, base scores or names are malformed.
    """

    trees: tuple[Tree, ...]
    base_scores: tuple[float, ...]
    missing_marker_range: tuple[float, float] | None = None
    divisor: int = 1
    fingerprints_missing: bool = True
    sums_outputs: bool = False

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so only well-formed trees may reach them.
        for index, tree in enumerate(self.trees):
            if not _is_well_formed(tree, len(self.inputs), len(self.base_scores)):
                raise ModelReadError(f"Tree {index} of the model is damaged. Save the model again.")
        if self.feature_names is not None and len(self.feature_names) != len(self.inputs):
            raise ModelReadError(
                f"The model lacks a name for each feature: it has {len(self.feature_names)} names "
                f"for {len(self.inputs)} features. Save it again."
            )
        if not self.trees or not all(map(math.isfinite, self.base_scores)):
            raise ModelReadError("The model has no trees, or no finite base score. Fit it first.")

    @property
    def output_count(self) -> int:
        return len(self.base_scores)

    @property
    def used_inputs(self) -> NDArray[np.bool]:
        features = np.concatenate([tree.feature for tree in self.trees])
        return np.bincount(features[features >= 0], minlength=len(self.inputs)) > 0

    def build_score(self, target: Any) -> Score:
        score = super().build_score(target)
        if self.sums_outputs:
            return replace(score, objective=LinearObjective((1.0,) * self.output_count))
        return score

    def reorder_inputs(self, columns: list[int]) -> TreeEnsemble:
        """Permute the inputs to match the columns of a table.

        Parameters
        ----------
        columns
            For each current input, its new index.

        Returns
        -------
        TreeEnsemble
            An equivalent model, which has no feature names unless the order is unchanged.
        """
        if columns == sorted(columns):
            return self
        new_indices = np.array([*columns, -1])  # a leaf's feature, -1, maps to itself
        trees = tuple(
            tree._replace(feature=new_indices[np.maximum(tree.feature, -1)]) for tree in self.trees
        )
        markers = {
            columns[index]: marker for index, marker in self.conventions.missing_markers.items()
        }
        predict = self.native_predict
        return replace(
            self,
            trees=trees,
            inputs=tuple(self.inputs[index] for index in np.argsort(columns)),
            feature_names=None,
            conventions=replace(self.conventions, missing_markers=markers),
            native_predict=predict and partial(_predict_on_columns, predict, columns),
        )


def build_constant_tree(values: Any) -> Tree:
    """Return a single leaf with `values`, for a bias that a library adds after the trees."""
    no_index = np.array([-1])
    leaf_values = np.array([values], float)
    return Tree(no_index, np.zeros(1), no_index, no_index, np.zeros(1, bool), leaf_values)


def decode_bitset(bitset: NDArray[np.uint32]) -> list[int]:
    """Return the indices of the set bits in a little-endian bitset."""
    return np.flatnonzero(np.unpackbits(bitset.view(np.uint8), bitorder="little")).tolist()


def _predict_on_columns(
    predict: Callable[[FloatArray], Any], columns: list[int], codes: FloatArray
) -> Any:
    """Call `predict` with the columns of `codes` in the library's original order."""
    return predict(codes[:, columns])


def _is_well_formed(tree: Tree, input_count: int, output_count: int) -> bool:
    """Return whether every index is in range, every number is valid, and there is no cycle."""
    node_count = len(tree.feature)
    arrays = (tree.threshold, tree.left, tree.right, tree.missing_left, tree.value)
    if np.size(tree.marker_is_missing) not in (1, node_count):
        return False
    if node_count == 0 or any(len(array) != node_count for array in arrays):
        return False
    is_split = tree.feature >= 0
    children = np.concatenate([tree.left[is_split], tree.right[is_split]])
    return bool(
        tree.feature.max() < input_count
        and tree.value.shape[1] in (1, output_count)
        and 0 <= tree.first_output <= output_count - tree.value.shape[1]
        and np.isfinite(tree.value[~is_split]).all()
        and not np.isnan(tree.threshold[is_split]).any()
        and all(0 <= node < node_count and is_split[node] for node in tree.left_codes)
        and ((children > 0) & (children < node_count)).all()
        and np.bincount(children, minlength=1).max() <= 1  # one parent each, hence no cycle
    )
