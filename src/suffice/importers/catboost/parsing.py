"""Parsers for CatBoost's binary (`cbm`) and JSON model formats."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import ModelReadError, UnsupportedModelError
from suffice.importers.formats.flatbuffers import FlatTable
from suffice.importers.tree_building import NestedSplit, flatten_trees, split_into_trees
from suffice.models.trees import Tree

MAX_NODE_COUNT = 2**24
_NAN_AS_TRUE = 2  # the NaN treatment under which a missing value exceeds every border


class SplitCondition(NamedTuple):
    """A binary test that sends a row right if the feature's value exceeds `border`.

    `border` is None for a test on a categorical feature.
    """

    feature: int
    border: float | None
    missing_left: bool = True


class ParsedModel(NamedTuple):
    """The contents of a CatBoost model, whose raw prediction is `scale * sum + bias`.

    Attributes
    ----------
    trees
        The trees. Their `feature` arrays hold indices into `conditions`, and their thresholds
        and missing directions are placeholders.
    conditions
        All tests that the trees can use.
    feature_names
        The name of every feature, by index. A name can be empty.
    categorical_features
        The indices of the categorical features.
    scale, bias
        The affine map of the sum of the trees. `bias` has one entry per output.
    metadata
        CatBoost's `model_info`. See `get_metadata`.
    level_conditions
        For symmetric trees, each tree's condition indices from the deepest level to the root.
        Otherwise None.
    features_with_nan
        The indices of the features that had missing values in training.
    """

    trees: tuple[Tree, ...]
    conditions: list[SplitCondition]
    feature_names: dict[int, str]
    categorical_features: list[int]
    scale: float
    bias: list[float]
    metadata: dict[str, Any]
    level_conditions: list[NDArray[Any]] | None
    features_with_nan: set[int]


def parse_binary(content: bytes) -> ParsedModel:
    """Parse a `cbm` file: four magic bytes, a 32-bit size, and a FlatBuffers buffer.

    Parameters
    ----------
    content
        The file's bytes.

    Returns
    -------
    ParsedModel

    Raises
    ------
    UnsupportedModelError
        If the model has text features, embeddings, or statistics of feature combinations.
    """
    size = int.from_bytes(content[4:8], "little")
    if len(content) < 8 + size:
        raise ValueError("it ends too soon")
    core = FlatTable.from_root(content[8 : 8 + size])
    model = core.read_table(1)
    if model.read_tables(12) or model.read_tables(18):
        raise UnsupportedModelError("`text_features` or `embedding_features`")

    # Conditions are numbered in this order: borders, one-hot values, target statistics.
    conditions: list[SplitCondition] = []
    feature_names, categorical_features, features_with_nan = {}, [], set()
    for numeric in model.read_tables(5):
        feature = numeric.read_scalar(2, "i", -1)
        feature_names[feature] = numeric.read_string(4)
        if numeric.read_scalar(0, "b"):
            features_with_nan.add(feature)
        missing_left = numeric.read_scalar(5, "b") != _NAN_AS_TRUE
        borders = numeric.read_vector(3, "<f4").tolist()
        conditions += [SplitCondition(feature, border, missing_left) for border in borders]
    for categorical in model.read_tables(4):
        feature = categorical.read_scalar(1, "i", -1)
        feature_names[feature] = categorical.read_string(2)
        categorical_features.append(feature)
    for one_hot in model.read_tables(6):
        feature = categorical_features[one_hot.read_scalar(0, "i", -1)]
        conditions += [SplitCondition(feature, None)] * len(one_hot.read_vector(1, "<i4"))
    for statistic in model.read_tables(7):
        feature = categorical_features[_get_statistic_feature(statistic)]
        conditions += [SplitCondition(feature, None)] * len(statistic.read_vector(1, "<f4"))

    trees, level_conditions = _parse_binary_trees(model)
    return ParsedModel(
        trees=trees,
        conditions=conditions,
        feature_names=feature_names,
        categorical_features=categorical_features,
        scale=model.read_scalar(14, "d", 1.0),
        bias=model.read_vector(16, "<f8").tolist() or [model.read_scalar(15, "d")],
        metadata={entry.read_string(0): entry.read_string(1) for entry in core.read_tables(2)},
        level_conditions=level_conditions,
        features_with_nan=features_with_nan,
    )


def parse_json(document: dict[str, Any]) -> ParsedModel:
    """Parse a model that was saved with `format="json"`.

    Parameters
    ----------
    document
        The decoded file. Its numbers may be strings.

    Returns
    -------
    ParsedModel

    Raises
    ------
    ModelReadError
        If the model has a feature that is not numeric.
    """
    if set(document["features_info"]) - {"float_features"}:
        raise build_categorical_file_error()
    conditions: list[SplitCondition] = []
    feature_names, features_with_nan = {}, set()
    for numeric in document["features_info"]["float_features"]:
        feature = numeric["flat_feature_index"]
        feature_names[feature] = numeric.get("feature_id", "")
        if numeric.get("has_nans"):
            features_with_nan.add(feature)
        conditions += [
            SplitCondition(feature, float(border), numeric["nan_value_treatment"] != "AsTrue")
            for border in numeric["borders"]
        ]

    levels = None
    if "trees" in document:
        trees = _build_nonsymmetric_trees(document["trees"], _read_json_node)
    else:
        levels, values = [], []
        for tree in document["oblivious_trees"]:
            levels.append(np.array([split["split_index"] for split in tree["splits"] or ()], int))
            values += [float(value) for value in tree["leaf_values"]]
        trees = _build_symmetric_trees(levels, np.reshape(values, (_count_leaves(levels), -1)))
    scale, bias = document.get("scale_and_bias", [1, [0]])
    return ParsedModel(
        trees=trees,
        conditions=conditions,
        feature_names=feature_names,
        categorical_features=[],
        scale=float(scale),
        bias=np.array(bias, float).ravel().tolist(),
        metadata=document.get("model_info", {}),
        level_conditions=levels,
        features_with_nan=features_with_nan,
    )


def get_metadata(parsed: ParsedModel, key: str) -> Any:
    """Return the JSON object that the metadata stores under `key`, or an empty one."""
    value = parsed.metadata.get(key, {})
    return json.loads(value) if isinstance(value, str) else value


def build_categorical_file_error() -> ModelReadError:
    """Return the error for a file of a model with categorical features."""
    return ModelReadError(
        "A CatBoost model stores only hashes of its `cat_features`. Pass the model object instead "
        "of its file, with `data` that contains every category."
    )


def _get_statistic_feature(statistic: FlatTable) -> int:
    """Return the index, among the categorical features, of a target statistic's only feature."""
    combination = statistic.read_table(0).read_table(0).read_table(0)
    features = combination.read_vector(0, "<i4")
    has_splits = len(combination.read_vector(1, "<u8")) or len(combination.read_vector(2, "<u8"))
    if len(features) != 1 or has_splits:
        raise UnsupportedModelError(
            "A target statistic of several features (`max_ctr_complexity` above 1)"
        )
    return int(features[0])


def _parse_binary_trees(model: FlatTable) -> tuple[tuple[Tree, ...], list[NDArray[Any]] | None]:
    """Return the `trees` and `level_conditions` of a binary model."""
    output_count = model.read_scalar(0, "i")
    leaf_values = model.read_vector(8, "<f8").reshape(-1, output_count)
    node_conditions = model.read_vector(1, "<i4")
    tree_offsets = model.read_vector(3, "<i4")
    child_offsets = model.read_vector(10, "<u4").view("<u2").reshape(-1, 2)
    if not len(child_offsets):
        levels = np.split(node_conditions, tree_offsets[1:])
        return _build_symmetric_trees(levels, leaf_values), levels
    leaf_indices = (model.read_vector(11, "<u4") // leaf_values.shape[1]).tolist()
    read_node = partial(
        _read_binary_node,
        node_conditions.tolist(),
        child_offsets.tolist(),
        leaf_values,
        leaf_indices,
    )
    roots = [(offset, False) for offset in tree_offsets.tolist()]
    return _build_nonsymmetric_trees(roots, read_node), None


def _count_leaves(levels: list[NDArray[Any]]) -> int:
    """Return the total number of leaves of symmetric trees."""
    return sum(1 << len(conditions) for conditions in levels)


def _build_symmetric_trees(
    levels: list[NDArray[Any]], leaf_values: NDArray[Any]
) -> tuple[Tree, ...]:
    """Expand symmetric trees, in which bit `i` of a leaf index is the result of condition `i`."""
    if _count_leaves(levels) != len(leaf_values):
        raise ValueError("its leaf count does not match its trees")
    node_count = 2 * len(leaf_values)
    if node_count > MAX_NODE_COUNT:
        raise ModelReadError(
            f"The model has {node_count:,} nodes; the limit is {MAX_NODE_COUNT:,}."
        )
    trees, offset = [], 0
    for conditions in levels:
        # Nodes are in heap order, and the root tests the last condition.
        leaf_count = 2 ** len(conditions)
        feature = np.append(conditions[::-1], -1).repeat(2 ** np.arange(len(conditions) + 1))
        left = 2 * np.arange(len(feature)) + 1
        value = np.zeros((len(feature), leaf_values.shape[1]))
        value[-leaf_count:] = leaf_values[offset : offset + leaf_count]
        offset += leaf_count
        threshold, missing_left = np.zeros(len(feature)), np.ones(len(feature), bool)
        trees.append(Tree(feature, threshold, left, left + 1, missing_left, value))
    return tuple(trees)


def _build_nonsymmetric_trees(
    roots: list[Any], read_node: Callable[[Any], Any]
) -> tuple[Tree, ...]:
    """Build the trees of the Depthwise and Lossguide grow policies."""
    flattened = flatten_trees(roots, read_node)
    nodes = flattened.build_nodes(0, np.array(flattened.leaf_values, float))
    return split_into_trees(nodes, flattened.tree_offsets)


def _read_binary_node(
    node_conditions: list[int],
    child_offsets: list[list[int]],
    leaf_values: NDArray[Any],
    leaf_indices: list[int],
    node: tuple[int, bool],
) -> Any:
    """Read a node, given as (index, is_leaf). A child offset of 0 means the node's own value."""
    index, is_leaf = node
    if is_leaf or not any(child_offsets[index]):
        return leaf_values[leaf_indices[index]]
    condition = node_conditions[index]
    if condition < 0:
        raise ValueError("a node has no condition, or several parents")
    node_conditions[index] = -1  # marks the node as visited
    left, right = ((index + offset, offset == 0) for offset in child_offsets[index])
    return NestedSplit(condition, 0, left, right)


def _read_json_node(node: dict[str, Any]) -> Any:
    """Read a node of a nonsymmetric tree in the JSON format."""
    if "split" not in node:
        return node["value"]
    return NestedSplit(node["split"]["split_index"], 0, node["left"], node["right"])
