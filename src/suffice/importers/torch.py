"""Conversion of PyTorch modules to networks, by tracing `forward` with `torch.fx`."""

import copy
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from suffice.exceptions import BlackBoxFallback
from suffice.importers.fallback import build_fallback_predictor
from suffice.importers.options import ImportOptions
from suffice.models.network import Network, NetworkBuilder

# The operation name of each supported layer without weights, and of each supported function.
_LAYER_OPERATIONS = {
    **dict.fromkeys([nn.Identity, nn.Dropout, nn.AlphaDropout], "identity"),
    **{nn.ReLU: "relu", nn.LeakyReLU: "leaky_relu", nn.Sigmoid: "sigmoid"},
    **{nn.Softmax: "softmax", nn.LogSoftmax: "log_softmax", nn.Flatten: "flatten"},
}
_ACTIVATION_NAMES = ("relu", "relu_", "leaky_relu", "sigmoid", "softmax", "log_softmax")
_FUNCTION_OPERATIONS = {
    getattr(namespace, name): name.rstrip("_")
    for namespace in (torch, nn.functional)
    for name in (*_ACTIVATION_NAMES, "dropout", "flatten", "squeeze")
    if hasattr(namespace, name)
} | {getattr(operator, name): name for name in ("getitem", "add", "sub", "mul", "truediv")}
_BATCH_SIZE = object()  # the symbolic value of the row count, or of a shape that contains it


def import_torch_module(module: nn.Module, options: ImportOptions) -> Network:
    """Import a PyTorch module as it behaves after `eval()`, without modifying it.

    Parameters
    ----------
    module
        The module.
    options
        Its table is used only to build the black-box fallback.

    Returns
    -------
    Network

    Raises
    ------
    BlackBoxFallback
        If `forward` is not a chain of supported operations. Its `fallback_model` is set.
    """
    with suppress(RuntimeError):  # a hook may have stored tensors that cannot be copied
        module = copy.deepcopy(module).cpu().eval()
    dtypes = {parameter.dtype for parameter in module.parameters()} or {torch.float32}
    predict = partial(_predict_rows, module, next(iter(dtypes)))
    try:
        if dtypes not in ({torch.float32}, {torch.float64}):
            dtype_names = " and ".join(sorted(map(str, dtypes)))
            raise BlackBoxFallback(f"A module with weights in {dtype_names}")
        _validate_unhooked(module)
        builder, has_log_softmax = _trace_module(module)
    except BlackBoxFallback as error:
        error.fallback_model = build_fallback_predictor(
            predict, _find_output_activation(module), options.table
        )
        raise
    if has_log_softmax:
        predict = partial(_predict_exponentiated, predict)
    return builder.build_network(is_float32=torch.float32 in dtypes, native_predict=predict)


def _validate_unhooked(module: nn.Module) -> None:
    """Reject hooks, replaced methods and training mode, which a trace does not record."""
    for name, submodule in module.named_modules():
        has_hook = submodule._forward_hooks or submodule._forward_pre_hooks
        is_patched = (
            "forward" in vars(submodule) or type(submodule).__call__ is not nn.Module.__call__
        )
        if has_hook or is_patched or submodule.training:
            raise BlackBoxFallback(
                f"The hook or replaced call of {name or type(submodule).__name__!r}"
            )


def _trace_module(module: nn.Module) -> tuple[NetworkBuilder, bool]:
    """Return a builder with the operations of `forward`, and whether it ends in a log-softmax."""
    subject = f"The `forward` of {type(module).__name__}"
    root = nn.Sequential(module)
    try:
        input_node, *nodes, output_node = fx.Tracer().trace(root).nodes
    except Exception as error:  # tracing runs the user's code
        raise BlackBoxFallback(subject) from error
    layers = (root.get_submodule(node.target) for node in nodes if node.op == "call_module")
    widths = (getattr(layer, "in_features", getattr(layer, "num_features", 0)) for layer in layers)
    builder = NetworkBuilder(next(filter(None, widths), None))

    previous_node, has_log_softmax = input_node, False
    constants: dict[fx.Node, Any] = {}
    for node in nodes:
        arguments = _get_arguments(node, constants)
        is_method = node.op == "call_method"
        operation = node.target if is_method else _FUNCTION_OPERATIONS.get(node.target)
        if node.op == "get_attr":
            constants[node] = _to_numpy(operator.attrgetter(node.target)(root))
            continue
        if _is_batch_size(node, operation, arguments):
            constants[node] = _BATCH_SIZE
            continue
        if [value for value in arguments if isinstance(value, fx.Node)] != [previous_node]:
            raise BlackBoxFallback(f"{subject}, which is not one chain,")
        if node.op == "call_module":
            layer = root.get_submodule(node.target)
            _add_layer(builder, layer)
            operation = _LAYER_OPERATIONS.get(type(layer))
        elif operation in ("add", "sub", "mul", "truediv", "div") and len(arguments) == 2:
            is_first = arguments[0] is previous_node
            constant = arguments[1] if is_first else arguments[0]
            if constant is _BATCH_SIZE:
                raise BlackBoxFallback("A `forward` that depends on the batch size")
            builder.add_arithmetic(operation.removeprefix("true"), constant, is_first=is_first)
        else:
            name = operation or getattr(node.target, "__name__", "")
            _add_function_call(builder, name, arguments[1:])
        previous_node = node
        has_log_softmax |= operation == "log_softmax"
    if output_node.args != (previous_node,):
        raise BlackBoxFallback(f"{subject}, which returns several values,")
    return builder, has_log_softmax


def _get_arguments(node: fx.Node, constants: dict[fx.Node, Any]) -> list[Any]:
    """Return the arguments of `node`, with a shape unpacked and `constants` substituted."""
    if node.target in ("view", "reshape") and isinstance(node.args[-1], tuple | list):
        values = [node.args[0], *node.args[-1]]
    else:
        values = [*node.args, *node.kwargs.values()]
    return [
        constants.get(value, value) if isinstance(value, fx.Node) else value for value in values
    ]


def _is_batch_size(node: fx.Node, operation: str | None, arguments: list[Any]) -> bool:
    """Return whether `node` reads a tensor's shape, or an element of one."""
    if node.target is getattr:
        return bool(arguments[1] == "shape")
    return operation == "size" or (operation == "getitem" and arguments[0] is _BATCH_SIZE)


def _find_output_activation(module: nn.Module) -> str:
    """Return the name of the last operation apart from reshaping, or "" if it is unknown."""
    try:
        root = nn.Sequential(module)
        *_, output_node = fx.Tracer().trace(root).nodes
        node = output_node.args[0]
        while node.target in ("squeeze", "flatten", "view"):
            node = node.args[0]
        if node.op == "call_module":
            return _LAYER_OPERATIONS.get(type(root.get_submodule(node.target)), "")
        return str(_FUNCTION_OPERATIONS.get(node.target, node.target))
    except Exception:  # tracing runs the user's code
        return ""


def _add_layer(builder: NetworkBuilder, layer: Any) -> None:
    """Append the operation of `layer` to `builder`."""
    layer_type = type(layer)
    if layer_type is nn.Linear:
        builder.add_dense(_to_numpy(layer.weight).T, _to_numpy(layer.bias))
    elif layer_type is nn.BatchNorm1d and layer.track_running_stats:
        mean, variance = _to_numpy(layer.running_mean), _to_numpy(layer.running_var)
        gain, offset = _to_numpy(layer.weight), _to_numpy(layer.bias)
        builder.add_normalization(mean, variance, layer.eps, gain, offset)
    elif layer_type is nn.PReLU:
        builder.add_relu(_to_numpy(layer.weight))
    elif layer_type in _LAYER_OPERATIONS:
        names = ("negative_slope", "dim", "start_dim")
        arguments = [getattr(layer, name) for name in names if hasattr(layer, name)]
        _add_function_call(builder, _LAYER_OPERATIONS[layer_type], arguments)
    else:
        raise BlackBoxFallback(f"The layer {layer_type.__name__}")


def _add_function_call(builder: NetworkBuilder, name: str, arguments: list[Any]) -> None:
    """Append the function `name`, given its `arguments` after the tensor in signature order."""
    match name, *arguments:
        case ("identity" | "contiguous" | "float",) | ("dropout", _, False, *_) | ("flatten", 1):
            pass
        case "relu" | "relu_", *_:
            builder.add_relu()
        case "leaky_relu", float() | int() as slope, *_:
            builder.add_relu(slope)
        case ("sigmoid",):
            builder.add_output_activation("sigmoid")
        case ("softmax" | "log_softmax", 1 | -1 | None, *rest) if set(rest) <= {3, None}:
            builder.add_output_activation("softmax")  # `_stacklevel` and `dtype` are the defaults
        case "squeeze" | "flatten" | "view" | "reshape" | "getitem", *_ if builder.has_single_unit:
            pass  # one score per row, which the check against the module's prediction confirms
        case "view" | "reshape", row_count, width if width in (-1, builder.width) and row_count in (
            -1,
            _BATCH_SIZE,
        ):
            pass
        case _:
            raise BlackBoxFallback(f"The call of `{name}` in `forward`")


def _to_numpy(tensor: Any) -> Any:
    """Return `tensor` as a float64 array, or None if it is None."""
    return None if tensor is None else tensor.detach().double().numpy()


def _predict_rows(module: nn.Module, dtype: torch.dtype, rows: Any) -> Any:
    """Return the module's outputs for `rows` as a float64 matrix, with autocast disabled."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        outputs = module(torch.tensor(np.asarray(rows, float)).to(dtype))
    return outputs.double().numpy().reshape(len(rows), -1)


def _predict_exponentiated(predict: Callable[[Any], Any], rows: Any) -> Any:
    """Return probabilities, given a function that predicts their logarithms."""
    return np.exp(predict(rows))
