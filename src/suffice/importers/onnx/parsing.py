"""A parser for the graph in an ONNX file. Field numbers are those of `onnx.proto`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.exceptions import ModelReadError, UnsupportedModelError
from suffice.importers.formats.protobuf import ProtobufMessage

FLOAT, INT64, STRING, DOUBLE = 1, 7, 8, 11  # values of `TensorProto.DataType`
_DTYPES = {FLOAT: "<f4", 2: "u1", 6: "<i4", INT64: "<i8", 9: "?", DOUBLE: "<f8"}


class GraphNode(NamedTuple):
    """One operator application, with the names of its input and output tensors.

    The `op_type` of a nonstandard operator is prefixed with its domain.
    """

    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class ParsedGraph(NamedTuple):
    """A graph with a single input, which is a floating-point matrix.

    Attributes
    ----------
    nodes
        The nodes, in topological order.
    constants
        The initializers, by name.
    input_name
        The name of the input tensor.
    input_width
        Its number of columns, or 0 if the graph does not declare it.
    is_float32
        Whether it is float32 rather than float64.
    output_names
        The names of the output tensors.
    """

    nodes: list[GraphNode]
    constants: dict[str, NDArray[Any]]
    input_name: str
    input_width: int
    is_float32: bool
    output_names: list[str]


def parse_graph(content: bytes, directory: Path | None) -> ParsedGraph:
    """Parse a serialized `ModelProto`.

    Parameters
    ----------
    content
        The serialized model.
    directory
        The directory of the model's file, in which external weights must lie, or None.

    Returns
    -------
    ParsedGraph

    Raises
    ------
    UnsupportedModelError
        If the input is not one floating-point matrix, or a tensor has an unsupported type.
    ModelReadError
        If a file of external weights is not in `directory`.
    """
    model = ProtobufMessage(content)
    if not (model.has_field(7) and model.has_field(8)):  # graph and opset_import
        raise ValueError("it ends too soon")
    graph = model.read_message(7)
    constants = {
        tensor.read_string(8): _parse_tensor(tensor, directory) for tensor in graph.read_messages(5)
    }
    inputs = [info for info in graph.read_messages(11) if info.read_string(1) not in constants]
    if len(inputs) != 1:
        raise UnsupportedModelError(f"An ONNX graph with {len(inputs)} inputs, and not one matrix,")
    tensor_type = inputs[0].read_message(2).read_message(1)
    data_type = tensor_type.read_integer(1)
    shape = [axis.read_integer(1) for axis in tensor_type.read_message(2).read_messages(1)]
    if data_type not in (FLOAT, DOUBLE) or len(shape) > 2:
        raise UnsupportedModelError("An ONNX input that is not a matrix of float32 or float64")
    return ParsedGraph(
        nodes=[_parse_node(node, directory) for node in graph.read_messages(1)],
        constants=constants,
        input_name=inputs[0].read_string(1),
        input_width=shape[-1] if shape else 0,
        is_float32=data_type == FLOAT,
        output_names=[info.read_string(1) for info in graph.read_messages(12)],
    )


def _parse_node(node: ProtobufMessage, directory: Path | None) -> GraphNode:
    """Parse a `NodeProto`. An attribute `x_as_tensor` is stored as `x`."""
    op_type, domain = node.read_string(4), node.read_string(7)
    if domain not in ("", "ai.onnx", "ai.onnx.ml"):
        op_type = f"{domain}.{op_type}"
    inputs = [name.decode() for name in node.read_byte_strings(1)]
    outputs = [name.decode() for name in node.read_byte_strings(2)]
    attributes = {
        attribute.read_string(1).removesuffix("_as_tensor"): _parse_attribute(attribute, directory)
        for attribute in node.read_messages(5)
    }
    return GraphNode(op_type, inputs, outputs, attributes)


def _parse_attribute(attribute: ProtobufMessage, directory: Path | None) -> Any:
    """Return the value of an `AttributeProto`, or None if its type is not supported."""
    match attribute.read_integer(20):
        case 1:  # FLOAT, which is 0 if the field is absent
            return attribute.read_floats(2).sum()
        case 2:  # INT
            return attribute.read_integer(3)
        case 3:  # STRING
            return attribute.read_string(4)
        case 4:  # TENSOR
            return _parse_tensor(attribute.read_message(5), directory)
        case 6:  # FLOATS
            return attribute.read_floats(7)
        case 7:  # INTS
            return attribute.read_integers(8)
        case 8:  # STRINGS
            return attribute.read_byte_strings(9)
    return None


def _parse_tensor(tensor: ProtobufMessage, directory: Path | None) -> NDArray[Any]:
    """Return a `TensorProto` as an array."""
    data_type = tensor.read_integer(2)
    if data_type == STRING:
        return np.array([text.decode() for text in tensor.read_byte_strings(6)], object)
    if data_type not in _DTYPES:
        raise UnsupportedModelError(f"An ONNX tensor of type {data_type}")
    dtype = _DTYPES[data_type]
    if tensor.has_field(13):  # external_data
        values = np.frombuffer(_read_external_data(tensor, directory), dtype)
    elif tensor.has_field(9):  # raw_data
        values = np.frombuffer(tensor.read_byte_strings(9)[0], dtype)
    elif data_type in (FLOAT, DOUBLE):
        values = tensor.read_floats(4 if data_type == FLOAT else 10, dtype)
    else:
        values = tensor.read_integers(7 if data_type == INT64 else 5)
    return values.reshape(tensor.read_integers(1))


def _read_external_data(tensor: ProtobufMessage, directory: Path | None) -> bytes:
    """Read a tensor's bytes from a file in the model's directory, as PyTorch exports them."""
    reference = {entry.read_string(1): entry.read_string(2) for entry in tensor.read_messages(13)}
    path = ((directory or Path()) / reference["location"]).resolve()
    if not (directory and path.is_relative_to(directory.resolve()) and path.is_file()):
        raise ModelReadError(
            f"The model stores its weights in {reference['location']!r}, which is not in the "
            "model file's directory. Put that file there."
        )
    with path.open("rb") as file:
        file.seek(int(reference.get("offset", 0)))
        return file.read(min(int(reference.get("length", -1)), path.stat().st_size))
