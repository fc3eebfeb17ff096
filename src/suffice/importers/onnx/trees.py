"""Conversion of ONNX's tree operators, as ONNX Runtime evaluates them on one thread.

These are `TreeEnsembleRegressor` and `TreeEnsembleClassifier` (up to opset 3 of `ai.onnx.ml`), and
`TreeEnsemble` (opset 5).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.limits import MAX_CLASS_COUNT, validate_feature_count, validate_size
from suffice.exceptions import UnsupportedModelError
from suffice.importers.missing_values import (
    find_missing_distinct_from_numbers,
    set_trained_with_missing,
)
from suffice.importers.onnx.parsing import FLOAT, GraphNode, ParsedGraph
from suffice.importers.tree_building import pull_back_thresholds
from suffice.importers.xgboost.links import apply_exp
from suffice.models.base import InputEncoding, build_code_encoding
from suffice.models.float32 import FLOAT32_MAX, find_last_rounding_at_most
from suffice.models.outputs import links
from suffice.models.outputs.decisions import SMALLEST_POSITIVE
from suffice.models.outputs.heads import OutputHead, SoftmaxHead
from suffice.models.outputs.softmax import Softmax
from suffice.models.trees import Tree, TreeEnsemble, build_constant_tree

# Opset 5 encodes each of these as an index, and earlier opsets as a name.
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)
_MODES = {
    f"BRANCH_{name}".encode(): mode
    for mode, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"])
}
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


class _ParsedEnsemble(NamedTuple):
    """The attributes of a tree operator, with the nodes of all trees numbered consecutively."""

    modes: NDArray[Any]
    features: NDArray[Any]
    thresholds: NDArray[Any]
    children: NDArray[Any]  # shape (2, nodes): the child if the test is true, and if it is false
    missing_true: NDArray[Any]  # whether a missing value passes the test
    roots: NDArray[Any]
    members: dict[int, NDArray[Any]]  # the values that pass each membership test
    weights: NDArray[Any]
    weight_nodes: NDArray[Any]  # the leaf of each weight
    weight_outputs: NDArray[Any]  # the output that each weight is added to
    transform: str
    aggregate: str


def import_tree_ensemble(
    node: GraphNode, preceding_nodes: Sequence[GraphNode], graph: ParsedGraph
) -> TreeEnsemble:
    """Import a tree operator.

    Parameters
    ----------
    node
        The tree operator.
    preceding_nodes
        The nodes between the graph's input and `node`, in order.
    graph
        The graph that contains them.

    Returns
    -------
    TreeEnsemble
        An ensemble over the graph's input, with classes numbered from 0.

    Raises
    ------
    UnsupportedModelError
        If a preceding node, the transform, the aggregate or the precision is not supported.
    """
    op_type, attributes = node.op_type, node.attributes
    if not graph.is_float32 and op_type == "TreeEnsembleClassifier":
        raise UnsupportedModelError("An ONNX TreeEnsembleClassifier on float64")
    is_opset_5 = op_type == "TreeEnsemble"
    parsed = _parse_opset_5(attributes) if is_opset_5 else _parse_opset_3(attributes)
    labels = attributes.get("classlabels_int64s", attributes.get("classlabels_strings", ()))
    output_count = len(labels) or attributes.get("n_targets", 1)
    validate_size(output_count, MAX_CLASS_COUNT, "The model", "outputs")
    base_values = np.asarray(attributes.get("base_values", [0.0]), float)
    values = np.zeros((len(parsed.modes), output_count))
    np.add.at(values, (parsed.weight_nodes, parsed.weight_outputs), parsed.weights)

    if len(labels) == 2:
        values, head = _reduce_to_binary(parsed, values, base_values)
        base_values = base_values[-1:]
    elif output_count > 1 and parsed.transform == "SOFTMAX":
        softmax = Softmax(_apply_softmax, np.float32, is_raw_argmax=True)
        head = SoftmaxHead(softmax=softmax, classes=tuple(range(output_count)))
    elif len(labels) > 2 and parsed.transform == "NONE":
        head = OutputHead(classes=tuple(range(output_count)))
    elif output_count == 1 and parsed.transform == "NONE":
        head = OutputHead()
    else:
        raise UnsupportedModelError(
            f"An ONNX {op_type} with {output_count} outputs and the transform {parsed.transform}"
        )
    if parsed.aggregate == "AVERAGE" and output_count == 1 and not base_values.any():
        head = replace(head, link=partial(links.divide_by_count, count=len(parsed.roots)))
    elif parsed.aggregate != "SUM":
        raise UnsupportedModelError(f"An ONNX {op_type} with the aggregate {parsed.aggregate}")
    if output_count == 1 and (graph.is_float32 or not is_opset_5):
        head = replace(head, link=partial(links.round_to_float32, then=head.link))
    elif output_count > 1 and not graph.is_float32:
        raise UnsupportedModelError(f"An ONNX {op_type} with {output_count} outputs on float64")

    nodes, inputs = _convert_nodes(parsed, values, graph)
    for preceding_node in reversed(preceding_nodes):
        nodes = _absorb_preceding_node(nodes, preceding_node, len(inputs), graph.is_float32)
    model = TreeEnsemble(
        _add_base_values(_expand_trees(nodes, parsed.roots), base_values),
        base_scores=(0.0,) * values.shape[1],
        inputs=inputs,
        head=head,
        is_float32=graph.is_float32,
        max_input_magnitude=FLOAT32_MAX if graph.is_float32 else np.inf,
    )
    return set_trained_with_missing(model, find_missing_distinct_from_numbers(model))


def _parse_opset_3(attributes: dict[str, Any]) -> _ParsedEnsemble:
    """Parse an operator that refers to a node by a tree ID and a node ID."""
    tree_ids = attributes["nodes_treeids"]
    keys = tree_ids << 32 | attributes["nodes_nodeids"]
    order = np.argsort(keys, kind="stable")

    def find_nodes(tree_ids: NDArray[Any], node_ids: NDArray[Any]) -> NDArray[Any]:
        """Return the index of each node, or an out-of-range one if there is no such node."""
        requested_keys = tree_ids << 32 | node_ids
        indices = order[keys[order].searchsorted(requested_keys).clip(max=len(keys) - 1)]
        return np.where(keys[indices] == requested_keys, indices, len(keys))

    modes = np.array([_MODES.get(mode, _LEAF) for mode in attributes["nodes_modes"]])
    child_ids = attributes["nodes_truenodeids"], attributes["nodes_falsenodeids"]
    prefix = "class" if "class_ids" in attributes else "target"
    return _ParsedEnsemble(
        modes=modes,
        features=attributes["nodes_featureids"],
        thresholds=attributes["nodes_values"],
        children=np.array([find_nodes(tree_ids, node_ids) for node_ids in child_ids]),
        missing_true=attributes.get("nodes_missing_value_tracks_true", np.zeros_like(modes)) != 0,
        roots=np.flatnonzero(np.diff(tree_ids, prepend=tree_ids[0] - 1)),
        members={},
        weights=attributes[f"{prefix}_weights"],
        weight_nodes=find_nodes(attributes[f"{prefix}_treeids"], attributes[f"{prefix}_nodeids"]),
        weight_outputs=attributes[f"{prefix}_ids"],
        transform=attributes.get("post_transform", "NONE"),
        aggregate=attributes.get("aggregate_function", "SUM"),
    )


def _parse_opset_5(attributes: dict[str, Any]) -> _ParsedEnsemble:
    """Parse an operator that lists its leaves separately. They are numbered after the splits."""
    modes, weights = attributes["nodes_modes"].astype(int), attributes["leaf_weights"]
    pad_leaves = partial(np.pad, pad_width=(0, len(weights)))
    children = [
        attributes[f"nodes_{branch}nodeids"] + len(modes) * attributes[f"nodes_{branch}leafs"]
        for branch in ("true", "false")
    ]
    # The sets of all membership tests are concatenated, each terminated by NaN.
    members = attributes.get("membership_values", np.empty(0))
    segments = np.split(members, np.flatnonzero(np.isnan(members)))
    member_sets = (segment[~np.isnan(segment)] for segment in segments)
    missing_true = attributes.get("nodes_missing_value_tracks_true", np.zeros_like(modes))
    return _ParsedEnsemble(
        modes=pad_leaves(modes, constant_values=_LEAF),
        features=pad_leaves(attributes["nodes_featureids"]),
        thresholds=pad_leaves(attributes["nodes_splits"]),
        children=np.array(list(map(pad_leaves, children))),
        missing_true=pad_leaves(missing_true) != 0,
        roots=attributes["tree_roots"],
        members=dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), member_sets, strict=False)),
        weights=weights,
        weight_nodes=len(modes) + np.arange(len(weights)),
        weight_outputs=attributes["leaf_targetids"],
        transform=_TRANSFORMS[attributes.get("post_transform", 0)],
        aggregate=_AGGREGATES[attributes.get("aggregate_function", 1)],
    )


def _reduce_to_binary(
    parsed: _ParsedEnsemble, values: NDArray[Any], base_values: NDArray[Any]
) -> tuple[NDArray[Any], OutputHead]:
    """Return the second class's node values, and the head of a binary classifier.

    Converters write either that output alone, or also its negation for the first class.
    """
    if len(np.unique(parsed.weight_outputs)) == 1:
        is_supported = len(base_values) == 1
        positive_values = values.sum(axis=1, keepdims=True)
    else:
        is_supported = not (values.sum(axis=1).any() or base_values.any())
        positive_values = values[:, 1:]
    if (values < 0).any():
        expected_transform = "LOGISTIC"
        head = OutputHead(link=_apply_logistic, classes=(0, 1), cutoff=SMALLEST_POSITIVE)
    else:
        expected_transform, head = "NONE", OutputHead(classes=(0, 1))
    if not is_supported or parsed.transform != expected_transform:
        raise UnsupportedModelError(
            f"An ONNX binary classifier with these weights and the transform {parsed.transform}"
        )
    return positive_values, head


def _convert_nodes(
    parsed: _ParsedEnsemble, values: NDArray[Any], graph: ParsedGraph
) -> tuple[Tree, tuple[InputEncoding, ...]]:
    """Restate each test so that smaller numbers, or listed codes, go left. Also return inputs."""
    modes = parsed.modes
    features = np.where(modes == _LEAF, -1, parsed.features)
    thresholds = parsed.thresholds.astype(np.float32 if graph.is_float32 else float)
    is_strict = np.isin(modes, (_LT, _GTE))
    thresholds = np.where(is_strict, np.nextafter(thresholds, -np.inf), thresholds)
    is_negated = np.isin(modes, (_GTE, _GT, _NEQ))
    left, right = np.where(is_negated, parsed.children[::-1], parsed.children)
    missing_left = (parsed.missing_true | (modes == _NEQ)) ^ is_negated

    equality_nodes = np.flatnonzero(np.isin(modes, (_EQ, _NEQ))).tolist()
    members = {index: thresholds[index, None] for index in equality_nodes} | parsed.members
    inputs = [InputEncoding()] * validate_feature_count(graph.input_width or features.max() + 1)
    left_codes = {}
    for index, codes in members.items():
        if (codes % 1).any() or not 0 <= codes.min() <= codes.max() < 2**16:
            raise UnsupportedModelError("An ONNX equality test on a value that is no category code")
        left_codes[index] = codes.astype(int).tolist()
        feature, max_code = features[index], int(codes.max())
        if len(inputs[feature].categories or ()) < max_code + 2:  # one code for all other values
            inputs[feature] = build_code_encoding(max_code)
    if graph.is_float32:
        thresholds = find_last_rounding_at_most(thresholds)
    nodes = Tree(features, thresholds, left, right, missing_left, values, left_codes=left_codes)
    return nodes, tuple(inputs)


def _absorb_preceding_node(
    nodes: Tree, node: GraphNode, input_count: int, is_float32: bool
) -> Tree:
    """Return `nodes` with their thresholds restated on the input of `node`."""
    if node.op_type == "Identity":
        return nodes
    if node.op_type == "Cast" and is_float32 and node.attributes["to"] == FLOAT:
        return nodes
    if node.op_type == "Scaler" and is_float32 and not nodes.left_codes:
        scale = np.broadcast_to(np.float32(node.attributes.get("scale", 1)), input_count)
        offset = np.broadcast_to(np.float32(node.attributes.get("offset", 0)), input_count)
        if (scale > 0).all():
            return pull_back_thresholds(
                nodes, lambda features, values: (values - offset[features]) * scale[features]
            )
    raise UnsupportedModelError(f"The ONNX operator {node.op_type}, before a tree ensemble,")


def _expand_trees(nodes: Tree, roots: NDArray[Any]) -> list[Tree]:
    """Extract each root's tree in breadth-first order, copying nodes with several parents."""
    node_levels, tree_levels = [roots], [np.arange(len(roots))]
    node_count = len(roots)
    while (is_split := nodes.feature[node_levels[-1]] >= 0).any():
        splits = node_levels[-1][is_split]
        node_levels.append(np.column_stack([nodes.left[splits], nodes.right[splits]]).ravel())
        tree_levels.append(tree_levels[-1][is_split].repeat(2))
        node_count += 2 * len(splits)
        if node_count > 8 * len(nodes.feature) + 2**16:
            raise UnsupportedModelError("An ONNX tree that reaches its nodes by too many paths")
    tree_indices = np.concatenate(tree_levels)
    nodes_by_tree = np.concatenate(node_levels)[np.argsort(tree_indices, kind="stable")]
    trees = []
    for indices in np.split(nodes_by_tree, np.bincount(tree_indices).cumsum()[:-1]):
        feature = nodes.feature[indices]
        left = 2 * (feature >= 0).cumsum() - 1
        left_codes = {
            new_index: nodes.left_codes[old_index]
            for new_index, old_index in enumerate(indices.tolist() if nodes.left_codes else ())
            if old_index in nodes.left_codes
        }
        threshold, missing_left = nodes.threshold[indices], nodes.missing_left[indices]
        tree = Tree(feature, threshold, left, left + 1, missing_left, nodes.value[indices])
        trees.append(tree._replace(left_codes=left_codes))
    return trees


def _add_base_values(trees: list[Tree], base_values: NDArray[Any]) -> tuple[Tree, ...]:
    """Append `base_values`, which the runtime adds last, and narrow a booster's trees."""
    is_single_output = all(tree.value.any(axis=0).sum() <= 1 for tree in trees)
    if base_values.any():
        rows = np.diag(base_values) if is_single_output else [base_values]
        trees = [*trees, *map(build_constant_tree, rows)]
    return tuple(map(_keep_single_output, trees) if is_single_output else trees)


def _keep_single_output(tree: Tree) -> Tree:
    """Reduce a tree's values to the only output that they affect."""
    output = int(tree.value.any(axis=0).argmax())
    return tree._replace(value=tree.value[:, output, None], first_output=output)


@links.name_input(links.LOG_ODDS)
def _apply_logistic(raw: Any) -> Any:
    """Apply the float32 sigmoid that ONNX Runtime uses after trees."""
    one = np.float32(1)
    larger = one / (one + np.float32(apply_exp(-abs(raw))))
    probability = np.where(raw < 0, one - larger, larger).astype(float)
    return probability if probability.ndim else float(probability)


def _apply_softmax(rows: NDArray[Any]) -> NDArray[Any]:
    """Apply the softmax that ONNX Runtime uses after trees, with a sequential float32 sum."""
    powers = apply_exp((rows - rows.max(axis=1, keepdims=True)).astype(float)).astype(np.float32)
    return np.asarray(powers / powers.cumsum(axis=1)[:, -1:])
