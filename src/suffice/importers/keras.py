"""Conversion of Keras 3 models that are a chain of dense layers to networks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from suffice.exceptions import BlackBoxFallback
from suffice.importers.fallback import build_fallback_predictor
from suffice.importers.options import ImportOptions
from suffice.models.introspection import get_library_name, is_patched
from suffice.models.network import Network, NetworkBuilder

# Layers that are the identity at inference time.
_IDENTITY_LAYERS = (
    "InputLayer",
    "Identity",
    "Dropout",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "ActivityRegularization",
)
_DEFAULT_LEAKY_SLOPE = 0.2  # of `keras.activations.leaky_relu`


def import_keras_model(model: Any, options: ImportOptions) -> Network:
    """Import a Keras model as it behaves at inference time.

    Parameters
    ----------
    model
        A built `keras.Model`.
    options
        Its table is used only to build the black-box fallback.

    Returns
    -------
    Network

    Raises
    ------
    BlackBoxFallback
        If the model is not a chain of supported layers. Its `fallback_model` is set.
    """
    try:
        builder = NetworkBuilder(_get_input_width(model))
        layers = list(_iterate_layers(model))
        first_layer = next(layer for layer in layers if type(layer).__name__ != "InputLayer")
        if len(model.inputs[0].shape) > 2 and type(first_layer).__name__ != "Flatten":
            raise BlackBoxFallback("A Keras model whose input is not flat")
        for layer in layers:
            _add_layer(builder, layer)
    except BlackBoxFallback as error:
        error.fallback_model = build_fallback_predictor(
            partial(_predict_in_batches, model), _find_output_activation(model), options.table
        )
        raise
    return builder.build_network(
        is_float32=any(layer.compute_dtype == "float32" for layer in (model, *layers)),
        native_predict=partial(_predict_rows, model),
    )


def _get_input_width(model: Any) -> int:
    """Return the number of elements in one row of the model's only input."""
    _validate_layer(model)
    if not model.built or not getattr(model, "inputs", None):
        raise BlackBoxFallback("A Keras model that has no input shape")
    tensor = model.inputs[0]
    if len(model.inputs) > 1 or None in tensor.shape[1:] or "float" not in tensor.dtype:
        raise BlackBoxFallback("A Keras model whose input is not one float tensor of fixed shape")
    return int(np.prod(tensor.shape[1:]))


def _find_output_activation(model: Any) -> str:
    """Return the lowercase name of the model's last operation, or "" if it is unknown."""
    if type(model) is not keras.Sequential and type(model).__name__ != "Functional":
        return ""
    last_layer = model.layers[-1]
    if get_library_name(type(last_layer)) != "keras":
        return ""
    operation = getattr(last_layer, "activation", type(last_layer))
    return str(getattr(operation, "__name__", "")).lower()


def _validate_layer(layer: Any) -> None:
    """Reject a layer that is subclassed, patched, quantized or of reduced precision."""
    is_builtin = get_library_name(type(layer)) == "keras"
    if not is_builtin or is_patched(layer, ("call", "predict", "predict_step")):
        raise BlackBoxFallback(f"The `call` of {type(layer).__name__}")
    if layer.compute_dtype not in ("float32", "float64") or layer.dtype_policy.quantization_mode:
        raise BlackBoxFallback(f"The layer {layer.name!r}, in {layer.dtype_policy.name},")


def _iterate_layers(layer: Any) -> Iterator[Any]:
    """Yield the layers of a model and of its nested models in order, or a plain layer itself."""
    _validate_layer(layer)
    if type(layer).__name__ == "Sequential":
        operations = layer.layers
    elif type(layer).__name__ == "Functional":
        operations = _list_chain_operations(layer)
    else:
        yield layer
        return
    for operation in operations:
        if not isinstance(operation, keras.Layer):
            raise BlackBoxFallback(f"The operation {type(operation).__name__}")
        yield from _iterate_layers(operation)


def _list_chain_operations(model: Any) -> list[Any]:
    """Return the operations of a functional model, whose graph must be a single path."""
    levels = [nodes for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True)]
    is_chain = all(
        len(nodes) == 1 and not any(nodes[0].arguments.kwargs.values()) for nodes in levels
    )
    if not is_chain or len(model.outputs) != 1 or len(levels) < len(model.operations):
        raise BlackBoxFallback(f"The model {model.name!r}, which is not one chain of layers,")
    return [nodes[0].operation for nodes in levels]


def _add_layer(builder: NetworkBuilder, layer: Any) -> None:
    """Append the operation of `layer` to `builder`."""
    match type(layer).__name__:
        case "Dense":
            builder.add_dense(_to_numpy(layer.kernel), _to_numpy(layer.bias))
            _add_activation(builder, layer.activation)
        case "Activation":
            _add_activation(builder, layer.activation)
        case "ReLU" if layer.max_value is None and not layer.threshold:
            builder.add_relu(layer.negative_slope)
        case "LeakyReLU":
            builder.add_relu(layer.negative_slope)
        case "PReLU":
            builder.add_relu(_to_numpy(layer.alpha))
        case "Softmax" if layer.axis in (1, -1):
            builder.add_output_activation("softmax")
        case "BatchNormalization":
            mean, variance = _to_numpy(layer.moving_mean), _to_numpy(layer.moving_variance)
            gain, offset = _to_numpy(layer.gamma), _to_numpy(layer.beta)
            builder.add_normalization(mean, variance, layer.epsilon, gain, offset)
        case "Normalization" if not layer.invert:
            deviation = np.maximum(np.sqrt(_to_numpy(layer.variance)), keras.config.epsilon())
            builder.add_scaling(_to_numpy(layer.mean), 1 / deviation)
        case "Rescaling":
            builder.add_scaling(factor=layer.scale, offset=layer.offset)
        case "Flatten" if layer.data_format == "channels_last":
            pass
        case class_name if class_name not in _IDENTITY_LAYERS:
            raise BlackBoxFallback(f"The layer {layer.name!r} ({class_name})")


def _add_activation(builder: NetworkBuilder, activation: Any) -> None:
    """Append `activation`, a function or a layer, to `builder`."""
    if isinstance(activation, keras.Layer):
        _validate_layer(activation)
        _add_layer(builder, activation)
    elif activation is keras.activations.relu:
        builder.add_relu()
    elif activation is keras.activations.leaky_relu:
        builder.add_relu(_DEFAULT_LEAKY_SLOPE)
    elif activation in (keras.activations.sigmoid, keras.activations.softmax):
        builder.add_output_activation(activation.__name__)
    elif activation is not keras.activations.linear:
        raise BlackBoxFallback(f"The activation {getattr(activation, '__name__', activation)!r}")


def _to_numpy(tensor: Any) -> Any:
    """Return `tensor` as a float64 array, or None if it is None."""
    return None if tensor is None else np.asarray(keras.ops.convert_to_numpy(tensor), float)


def _predict_rows(model: Any, rows: Any) -> Any:
    """Call the model directly on `rows`, in inference mode."""
    inputs = _reshape_rows(model, rows).astype(model.inputs[0].dtype)
    return _to_numpy(model(inputs, training=False))


def _predict_in_batches(model: Any, rows: Any) -> Any:
    """Call the model's own `predict`, which a subclass may override, on `rows`."""
    return model.predict(_reshape_rows(model, rows), batch_size=2**12, verbose=0)


def _reshape_rows(model: Any, rows: Any) -> Any:
    """Return flat `rows` in the model's input shape, if that is fully known."""
    shape = model.inputs[0].shape[1:] if getattr(model, "inputs", None) else [None]
    return rows if None in shape else rows.reshape(len(rows), *shape)
