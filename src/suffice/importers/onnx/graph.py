"""Conversion of an ONNX graph that is a chain of dense layers, or has one tree ensemble."""

from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from suffice.exceptions import UnsupportedModelError
from suffice.importers.onnx.parsing import DOUBLE, FLOAT, GraphNode, ParsedGraph, parse_graph
from suffice.importers.onnx.trees import import_tree_ensemble
from suffice.importers.options import ImportOptions
from suffice.models.base import Model
from suffice.models.network import NetworkBuilder, is_row_constant
from suffice.space.domains import Choices, FeatureValue

_SIGMOID_ERROR = 2.0**-21  # ONNX Runtime's sigmoid is a rational approximation
_OUTPUT_ACTIVATIONS = {"Sigmoid": "sigmoid", "Softmax": "softmax", "LogSoftmax": "softmax"}
_REPACKAGING_OPERATORS = ("Identity", "Reshape", "Flatten", "Squeeze", "ZipMap")


def import_binary(source: tuple[bytes, Path | None], options: ImportOptions) -> Model:
    """Import a serialized ONNX model.

    Parameters
    ----------
    source
        The model's bytes, and the directory of its file or None.
    options
        Its table supplies the number of inputs, if the graph does not declare it.

    Returns
    -------
    Model
        A `TreeEnsemble` or a `Network`.

    Raises
    ------
    UnsupportedModelError
        If an operator is not supported at its position in the graph.
    """
    graph = parse_graph(*source)
    if not graph.input_width and options.table:
        graph = graph._replace(input_width=options.table.column_count)
    converter = _GraphConverter(graph)
    for node in graph.nodes:
        converter.add_node(node)
    return converter.build_model()


def import_proto(proto: Any, options: ImportOptions) -> Model:
    """Import the `onnx.ModelProto` `proto`. See `import_binary`."""
    try:
        return import_binary((proto.SerializeToString(), None), options)
    except UnsupportedModelError as error:
        # A proto is not callable, so a `BlackBoxFallback` must not reach the loader.
        raise UnsupportedModelError(error.component) from None


class _Role(Enum):
    """What a tensor that depends on the graph's input holds."""

    ACTIVATIONS = auto()  # the output of the last layer so far
    SCORES = auto()  # the final scores or probabilities
    COMPLEMENT = auto()  # one minus a single probability
    LABEL = auto()  # the predicted class


class _GraphConverter:
    """Converts nodes in topological order, tracking each tensor as a constant or by its role."""

    def __init__(self, graph: ParsedGraph) -> None:
        self._graph = graph
        self._constants = dict(graph.constants)
        self._roles = {graph.input_name: _Role.ACTIVATIONS}
        self._builder = NetworkBuilder(graph.input_width or None)
        self._applied_nodes: list[GraphNode] = []
        self._is_float32 = graph.is_float32
        self._ensemble: Model | None = None
        self._classes: tuple[FeatureValue, ...] | None = None

    def add_node(self, node: GraphNode) -> None:
        """Convert the next node, and record the class labels that it declares."""
        variables = [name for name in node.inputs if name and name not in self._constants]
        roles = [self._roles.get(name) for name in variables]
        if not roles:
            self._constants[node.outputs[0]] = self._fold_constant(node)
        elif roles == [_Role.ACTIVATIONS]:
            # Earlier tensors lose their roles, so a branch or a skip connection is rejected.
            self._roles = dict(zip(node.outputs, self._apply_node(node), strict=False))
        elif role := self._infer_output_role(node, roles):
            self._roles[node.outputs[0]] = role
        else:
            raise UnsupportedModelError(
                f"The ONNX operator {node.op_type}, at its position in this graph,"
            )
        for key in ("classlabels_int64s", "classlabels_ints", "classlabels_strings"):
            labels = node.attributes.get(key, ())
            if len(labels) and self._classes is None:
                labels = [label.decode() if isinstance(label, bytes) else label for label in labels]
                self._classes = Choices.from_values(labels).values

    def build_model(self) -> Model:
        """Return the model, after all nodes have been added."""
        roles = {self._roles.get(name) for name in self._graph.output_names}
        if not roles or not roles <= {_Role.ACTIVATIONS, _Role.SCORES, _Role.LABEL}:
            raise UnsupportedModelError("An output of the ONNX graph that is not its last layer's")
        model = self._ensemble or self._builder.build_network(
            is_float32=self._is_float32, link_error=_SIGMOID_ERROR
        )
        if self._classes is None:
            return model
        if len(self._classes) != len(model.classes or ()):
            raise UnsupportedModelError("An ONNX graph whose labels do not match its scores")
        return model.replace_head(classes=self._classes)

    def _fold_constant(self, node: GraphNode) -> Any:
        """Evaluate a node whose inputs are all constants."""
        attributes = node.attributes
        match node.op_type:
            case "Constant":
                return np.asarray(next(iter(attributes.values())))
            case "Identity":
                return self._constants[node.inputs[0]]
            case "Cast" if attributes["to"] in (FLOAT, DOUBLE):
                dtype = np.float32 if attributes["to"] == FLOAT else np.float64
                return self._constants[node.inputs[0]].astype(dtype)
            case "Transpose":
                return self._constants[node.inputs[0]].transpose(attributes.get("perm"))
        raise UnsupportedModelError(f"The ONNX operator {node.op_type}")

    def _apply_node(self, node: GraphNode) -> list[_Role]:
        """Apply a node to the current activations, and return the roles of its outputs."""
        op_type, attributes, builder = node.op_type, node.attributes, self._builder
        if op_type.startswith("TreeEnsemble"):
            self._ensemble = import_tree_ensemble(node, self._applied_nodes, self._graph)
            return [_Role.LABEL, _Role.SCORES] if op_type.endswith("Classifier") else [_Role.SCORES]
        self._applied_nodes.append(node)
        constants = [self._constants[name] for name in node.inputs if name in self._constants]
        is_first = node.inputs[0] not in self._constants  # the activations are the first operand
        match op_type:
            # Dropout's constants are its ratio and its training flag.
            case "Identity" | "Dropout" if not any(flag.any() for flag in constants[1:]):
                pass
            case "Flatten" if attributes.get("axis", 1) == 1:
                pass
            case "Reshape" | "Squeeze" if self._preserves_rows(constants):
                pass
            case "Cast" if attributes["to"] in (FLOAT, DOUBLE):
                self._is_float32 |= attributes["to"] == FLOAT
            case "MatMul" if is_first and constants[0].ndim <= 2:
                builder.add_dense(constants[0].reshape(len(constants[0]), -1))
            case "Gemm" if (
                is_first
                and not attributes.get("transA")
                and all(map(is_row_constant, constants[1:]))
            ):
                weights = constants[0].T if attributes.get("transB") else constants[0]
                bias = sum(constants[1:], np.zeros(1)) * attributes.get("beta", 1)
                builder.add_dense(weights.astype(float) * attributes.get("alpha", 1), bias)
            case "Add" | "Sub" | "Mul" | "Div":
                builder.add_arithmetic(op_type.lower(), constants[0], is_first=is_first)
            case "Scaler":
                self._is_float32 = True  # the output is float32 for any input type
                builder.add_scaling(attributes.get("offset", 0), attributes.get("scale", 1))
            case "BatchNormalization" if not attributes.get("training_mode"):
                gain, offset, mean, variance = constants
                epsilon = attributes.get("epsilon", 1e-5)
                builder.add_normalization(mean, variance, epsilon, gain, offset)
            case "Relu":
                builder.add_relu()
            case "LeakyRelu":
                builder.add_relu(attributes.get("alpha", np.float32(0.01)))
            case "PRelu" if is_first and is_row_constant(constants[0]):
                builder.add_relu(constants[0])
            case "Sigmoid" | "Softmax" | "LogSoftmax" if attributes.get("axis", 1) in (1, -1):
                builder.add_output_activation(_OUTPUT_ACTIVATIONS[op_type])
                return [_Role.SCORES]
            case "LinearRegressor" | "LinearClassifier":
                return self._apply_linear_node(node)
            case _:
                raise UnsupportedModelError(f"The ONNX operator {op_type}")
        return [_Role.ACTIVATIONS]

    def _preserves_rows(self, shapes: list[Any]) -> bool:
        """Return whether reshaping the activations to one of `shapes` keeps a row per sample."""
        return self._builder.has_single_unit or any(
            len(shape) == 2 and shape[1] in (-1, self._builder.width) for shape in shapes
        )

    def _apply_linear_node(self, node: GraphNode) -> list[_Role]:
        """Apply a LinearRegressor or LinearClassifier, and return the roles of its outputs."""
        is_regressor = node.op_type == "LinearRegressor"
        transform = node.attributes.get("post_transform", "NONE")
        bias = node.attributes.get("intercepts", np.zeros(1))
        weights = node.attributes["coefficients"].reshape(len(bias), -1).T
        self._is_float32 = True
        is_antisymmetric = len(bias) == 2 and not (weights.sum(axis=1).any() or bias.sum())
        if is_antisymmetric and transform != "SOFTMAX":
            weights, bias = weights[:, 1:], bias[1:]  # the first score is the second's negation
        elif len(bias) == 1 and not is_regressor:
            raise UnsupportedModelError("An ONNX LinearClassifier with one score")
        self._builder.add_dense(weights, bias)
        if is_regressor and transform == "NONE" and len(bias) == 1:
            return [_Role.ACTIVATIONS]
        if is_regressor or transform not in ("LOGISTIC", "SOFTMAX"):
            raise UnsupportedModelError(
                f"An ONNX {node.op_type} with {len(bias)} scores and the transform {transform}"
            )
        self._builder.add_output_activation("sigmoid" if transform == "LOGISTIC" else "softmax")
        return [_Role.LABEL, _Role.SCORES]

    def _infer_output_role(self, node: GraphNode, roles: list[_Role | None]) -> _Role | None:
        """Return the output's role if `node` only restates the model's result, else None."""
        attributes, is_network = node.attributes, self._ensemble is None
        constant = self._constants.get(node.inputs[0])
        match node.op_type, *roles:
            case op_type, _Role.SCORES | _Role.LABEL if op_type in _REPACKAGING_OPERATORS:
                return roles[0]
            case "Cast", _Role.LABEL:
                return _Role.LABEL
            case "Cast", _Role.SCORES:
                is_exact = attributes["to"] in ((FLOAT, DOUBLE) if self._is_float32 else (DOUBLE,))
                return _Role.SCORES if is_exact else None
            case "Normalizer", _Role.SCORES if is_network and attributes.get("norm") == "L1":
                is_normalized = self._applied_nodes[-1].op_type == "LinearClassifier"
                return _Role.SCORES if is_normalized else None
            case "Sub", _Role.SCORES if is_network and constant is not None:
                is_complement = (constant == 1).all() and self._builder.has_single_unit
                return _Role.COMPLEMENT if is_complement else None
            case "Concat", _Role.COMPLEMENT, _Role.SCORES if attributes["axis"] in (1, -1):
                return _Role.SCORES
            case "ArgMax", _Role.SCORES if is_network and attributes.get("axis") in (1, -1):
                return _Role.LABEL
            case "ArrayFeatureExtractor", _Role.LABEL if constant is not None:
                self._classes = Choices.from_values(constant.ravel()).values
                return _Role.LABEL
        return None
