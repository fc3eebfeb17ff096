"""Conversion of a tree ensemble to the flat arrays that the kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray, IntArray
from suffice.engines.trees.cells import FeatureCells
from suffice.engines.trees.kernels.layout import FEATURE, NODE, FlatForest, Records
from suffice.engines.trees.partitions import FeaturePartition, partition_features
from suffice.engines.trees.splits import SplitIndex
from suffice.exceptions import SufficeError
from suffice.models.preprocessing.preprocessor import Preprocessor
from suffice.models.trees import TreeEnsemble
from suffice.space.space import FeatureName

MAX_TREE_COUNT = 100_000  # keeps sums of messages within 64 bits
MAX_DIRECTION_COUNT = 2**30


def flatten_ensemble(
    model: TreeEnsemble, preprocessor: Preprocessor
) -> tuple[FlatForest, list[FeatureCells]]:
    """Restate every split on a model input as a test on the cells of one feature.

    Parameters
    ----------
    model
        The ensemble.
    preprocessor
        The map from features to the model's inputs.

    Returns
    -------
    tuple
        The flat trees, and the cells of each feature.

    Raises
    ------
    SufficeError
        If the model exceeds `MAX_TREE_COUNT` or `MAX_DIRECTION_COUNT`.
    """
    if len(model.trees) > MAX_TREE_COUNT:
        raise SufficeError(
            f"The model has {len(model.trees):,} trees; the limit is {MAX_TREE_COUNT:,}."
        )
    splits = SplitIndex(model)
    partitions = partition_features(preprocessor, splits)
    names = [mapping.name for mapping in preprocessor.mappings]
    nodes, directions = _build_nodes(splits, partitions, names)
    features = [partition.cells for partition in partitions]
    cell_ranges = [(cells.start, cells.unordered_start, cells.stop) for cells in features]
    is_leaf = splits.nodes.feature < 0
    forest = FlatForest(
        nodes=nodes,
        roots=splits.roots.astype(np.uint32),
        features=np.array(cell_ranges, FEATURE),
        path_masks=compute_path_masks(nodes, splits.roots[:-1]),
        directions=directions,
        values=np.where(is_leaf[:, None], splits.nodes.value, 0),
        first_outputs=np.array([tree.first_output for tree in model.trees], np.uint32),
        base_scores=np.array(model.base_scores),
        is_float32=model.is_float32,
        divisor=float(model.divisor),
    )
    return forest, features


def _build_nodes(
    splits: SplitIndex, partitions: list[FeaturePartition], names: list[FeatureName]
) -> tuple[Records, NDArray[np.bool]]:
    """Return the `nodes` and the `directions` of a `FlatForest`."""
    source = splits.nodes
    nodes = np.zeros(len(source.feature), NODE)
    nodes["feature"], nodes["left"], nodes["right"] = source.feature, source.left, source.right
    blocks, direction_count = [], 0
    for feature, partition in enumerate(partitions):
        cells, unordered_count = partition.cells, len(partition.unordered_codes)
        for column, input_index in enumerate(partition.inputs):
            indices = splits.nodes_by_input[input_index]
            if direction_count + len(indices) * unordered_count > MAX_DIRECTION_COUNT:
                raise SufficeError(
                    "The model has too many categorical splits, including those on "
                    f"{names[feature]!r}: the limit is {MAX_DIRECTION_COUNT:,} pairs of a split "
                    "and a category."
                )
            cuts, is_decreasing = _compute_cuts(partition, column, source.threshold[indices])
            is_left = splits.compute_directions(input_index, partition.unordered_codes[:, column])
            if is_decreasing:  # swap the children, so that low cells always go left
                nodes["left"][indices] = source.right[indices]
                nodes["right"][indices] = source.left[indices]
                is_left = ~is_left
            row_starts = direction_count + np.arange(len(indices)) * unordered_count
            nodes["feature"][indices], nodes["cut"][indices] = feature, cells.start + cuts
            nodes["unordered_start"][indices] = cells.unordered_start
            nodes["direction_offset"][indices] = row_starts - cells.unordered_start
            direction_count += is_left.size
            blocks.append(is_left.ravel())
    return nodes, np.concatenate([*blocks, [False]])


def _compute_cuts(
    partition: FeaturePartition, column: int, thresholds: FloatArray
) -> tuple[NDArray[Any], bool]:
    """Return how many ordered cells precede each threshold, and whether the input decreases."""
    all_intervals = np.arange(len(partition.ordered_codes))
    intervals = np.delete(all_intervals, partition.cells.unordered_intervals)
    codes = partition.ordered_codes[intervals, column]
    is_decreasing = bool(len(codes) and codes[0] > codes[-1])
    if is_decreasing:
        counts = np.maximum.accumulate(-codes).searchsorted(-thresholds)
    else:
        counts = np.maximum.accumulate(codes).searchsorted(thresholds, "right")
    return np.append(0, intervals + 1)[counts], is_decreasing


def compute_path_masks(nodes: Records, roots: NDArray[Any]) -> IntArray:
    """Return `FlatForest.path_masks`, by a breadth-first pass over all the trees at once."""
    masks, level = np.zeros(len(nodes), np.int64), roots
    while len(level):
        parents = level[nodes["feature"][level] >= 0]
        feature_bits = 1 << (nodes["feature"][parents].astype(np.int64) & 63)
        level = np.concatenate([nodes["left"][parents], nodes["right"][parents]])
        masks[level] = np.tile(masks[parents] | feature_bits, 2)
    return masks
