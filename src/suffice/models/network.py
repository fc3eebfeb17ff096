"""Feed-forward ReLU networks. A linear model is a network with a single layer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice._utils.arrays import FloatArray
from suffice.exceptions import BlackBoxFallback, ModelReadError
from suffice.models.base import InputEncoding, Model
from suffice.models.outputs import links
from suffice.models.outputs.decisions import SMALLEST_POSITIVE
from suffice.models.outputs.heads import OutputHead, SoftmaxHead
from suffice.models.outputs.softmax import Softmax, compute_sequential_softmax


class Layer(NamedTuple):
    """An affine map followed by a leaky ReLU.

    The library may compute the map in several operations. In any order of summation, its rounding
    error is at most `rounding_ulps` units in the last place (ULPs) of
    `abs(inputs) @ weight_magnitudes + bias_magnitudes`.

    Attributes
    ----------
    weights
        Shape (inputs, units). Inside a `NetworkBuilder`, a vector represents a diagonal matrix.
    bias
        Shape (units,).
    slopes
        Each unit's factor for a negative input: 0 for a ReLU, 1 for no activation.
    weight_magnitudes, bias_magnitudes
        Bounds on the magnitudes of the intermediate terms, shaped like `weights` and `bias`.
    rounding_ulps
        The bound on the rounding error.
    """

    weights: FloatArray
    bias: FloatArray
    slopes: FloatArray
    weight_magnitudes: FloatArray
    bias_magnitudes: FloatArray
    rounding_ulps: int

    @classmethod
    def from_weights(cls, weights: Any, bias: Any = 0.0, bias_magnitudes: Any = 0.0) -> Layer:
        """Build a layer without an activation.

        Parameters
        ----------
        weights
            A matrix of shape (inputs, units), or the diagonal of one.
        bias
            A scalar, or one value per unit.
        bias_magnitudes
            The magnitude of any intermediate terms that `bias` was computed from.

        Returns
        -------
        Layer
        """
        weights = np.array(weights, float, order="C")
        bias = np.broadcast_to(np.asarray(bias, float).ravel(), weights.shape[-1]).copy()
        term_count = int(np.count_nonzero(np.atleast_2d(weights), axis=0).max(initial=0))
        slopes = np.ones_like(bias)
        return cls(weights, bias, slopes, abs(weights), abs(bias) + bias_magnitudes, term_count + 4)

    def compose_with(self, successor: Layer) -> Layer:
        """Return one layer that applies this layer's affine map and then `successor`."""
        bias = _multiply_matrices(self.bias[None], successor.weights)[0]
        bias_magnitudes = _multiply_matrices(
            self.bias_magnitudes[None], successor.weight_magnitudes
        )[0]
        return Layer(
            _multiply_matrices(self.weights, successor.weights),
            bias + successor.bias,
            successor.slopes,
            _multiply_matrices(self.weight_magnitudes, successor.weight_magnitudes),
            bias_magnitudes + successor.bias_magnitudes,
            self.rounding_ulps + successor.rounding_ulps,
        )

    def expand_diagonal(self) -> Layer:
        """Return the layer with its weights as a full matrix."""
        if self.weights.ndim == 2:
            return self
        return self._replace(
            weights=np.diag(self.weights), weight_magnitudes=np.diag(self.weight_magnitudes)
        )

    @property
    def is_linear(self) -> bool:
        """Whether the layer has no activation."""
        return bool((self.slopes == 1).all())


@dataclass(frozen=True)
class Network(Model):
    """A chain of dense layers with piecewise linear activations.

    Attributes
    ----------
    layers
        The layers, the last of which has no activation.
    link_error
        The absolute error of the library's sigmoid, if that is an approximation.
    """

    layers: tuple[Layer, ...]
    link_error: float = 0.0

    def __post_init__(self) -> None:
        if not all(np.isfinite(array).all() for layer in self.layers for array in layer):
            raise ModelReadError("The model has weights that are not finite. Fit it again.")

    @property
    def output_count(self) -> int:
        return len(self.layers[-1].bias)

    @property
    def used_inputs(self) -> NDArray[np.bool]:
        return np.asarray(self.layers[0].weight_magnitudes.any(axis=1))

    @cached_property
    def flat_weight_magnitudes(self) -> FloatArray:
        """The `weight_magnitudes` of all layers, flattened and concatenated."""
        return np.concatenate([layer.weight_magnitudes.ravel() for layer in self.layers])


class NetworkBuilder:
    """Builds a `Network` from a library's operations, merging consecutive affine maps.

    Every `add_*` method raises `BlackBoxFallback` if a `Network` cannot represent the operation at
    that position.

    Parameters
    ----------
    width
        The number of inputs. If None, the first operation determines it.
    """

    def __init__(self, width: int | None = None) -> None:
        self._width = width
        self._layers: list[Layer] = []
        self._output_activation = ""

    @property
    def width(self) -> int:
        """The number of units in the current last layer."""
        if self._width is None:
            raise BlackBoxFallback("A network that does not begin with a dense layer")
        return self._width

    @property
    def has_single_unit(self) -> bool:
        """Whether the current last layer is known to have exactly one unit."""
        return self._width == 1

    def add_dense(self, weights: Any, bias: Any = None, bias_magnitudes: Any = 0.0) -> None:
        """Append `x @ weights + bias`.

        Parameters
        ----------
        weights, bias, bias_magnitudes
            As for `Layer.from_weights`. A `bias` of None is 0.

        Raises
        ------
        ValueError
            If `weights` does not have a row for each unit of the previous layer.
        """
        self._validate_open()
        layer = Layer.from_weights(weights, 0.0 if bias is None else bias, bias_magnitudes)
        if self._width not in (None, len(layer.weights)):
            raise ValueError("the sizes of its layers do not match")
        if self._is_last_layer_linear():
            layer = self._layers.pop().compose_with(layer)
        self._layers.append(layer)
        self._width = len(layer.bias)

    def add_scaling(self, center: Any = 0.0, factor: Any = 1.0, offset: Any = 0.0) -> None:
        """Append `(x - center) * factor + offset`.

        Parameters
        ----------
        center, factor, offset
            Each is a scalar, or one value per unit.
        """
        center, factor, offset = (
            np.asarray(values, float).ravel() for values in (center, factor, offset)
        )
        width = self._width or max(len(center), len(factor))
        if {len(center), len(factor), len(offset)} - {1, width}:
            raise BlackBoxFallback("Arithmetic that changes the width of a layer")
        factor = np.broadcast_to(factor, width)
        self.add_dense(factor, offset - center * factor, 2 * abs(center * factor))

    def add_arithmetic(self, operator: str, constant: Any, *, is_first: bool) -> None:
        """Append an elementwise operation between the activations and a constant.

        Parameters
        ----------
        operator
            One of "add", "sub", "mul" and "div".
        constant
            A scalar, or one value per unit.
        is_first
            Whether the activations are the left operand.
        """
        constant = np.asarray(constant, float)
        if not is_row_constant(constant) or (operator == "div" and not is_first):
            raise BlackBoxFallback(f"The operator `{operator}`, as the network uses it,")
        if operator in ("mul", "div"):
            self.add_scaling(factor=constant if operator == "mul" else 1 / constant)
        elif operator == "add" or not is_first:
            self.add_scaling(factor=1 if operator == "add" else -1, offset=constant)
        else:
            self.add_scaling(center=constant)

    def add_normalization(
        self, mean: Any, variance: Any, epsilon: float, gain: Any, offset: Any
    ) -> None:
        """Append `(x - mean) / sqrt(variance + epsilon) * gain + offset`.

        Parameters
        ----------
        mean, variance
            The running statistics of a batch normalization.
        epsilon
            The constant that is added to `variance`.
        gain, offset
            The learned affine parameters. Either may be None.
        """
        deviation = np.sqrt(np.asarray(variance, float) + epsilon)
        factor = (1.0 if gain is None else np.asarray(gain, float)) / deviation
        self.add_scaling(mean, factor, 0.0 if offset is None else offset)

    def add_relu(self, slope: Any = 0.0) -> None:
        """Append a ReLU that multiplies negative inputs by `slope`, a scalar or one per unit."""
        self._validate_open()
        if not self._is_last_layer_linear():
            self.add_dense(np.eye(self.width))
        slopes = np.broadcast_to(np.asarray(slope, float).ravel(), self.width).copy()
        self._layers[-1] = self._layers[-1]._replace(slopes=slopes)

    def add_output_activation(self, activation: str) -> None:
        """End the network with `activation`: "sigmoid" for one unit, or "softmax" for several."""
        self._validate_open()
        if (activation == "sigmoid") != (self.width == 1):
            raise BlackBoxFallback(f"A {activation} of {self.width} units")
        self._output_activation = activation

    def build_network(
        self,
        *,
        is_float32: bool,
        head: OutputHead | None = None,
        native_predict: Callable[[FloatArray], Any] | None = None,
        **fields: Any,
    ) -> Network:
        """Finish the network.

        Parameters
        ----------
        is_float32
            Whether the library computes in float32.
        head
            The output head. By default it follows from the output activation, with classes
            numbered from 0. Several outputs without an activation are then logits.
        native_predict
            The library's own prediction function.
        **fields
            Other fields of `Network`.

        Returns
        -------
        Network
        """
        activation, self._output_activation = self._output_activation, ""
        if not self._is_last_layer_linear():
            self.add_dense(np.eye(self.width))
        if head is None:
            head = self._build_default_head(activation, is_float32)
            if self.width > 1 and not activation:
                head = replace(head, measure="softmax probability")
                native_predict = native_predict and partial(_predict_softmax, native_predict)
        fields.setdefault("inputs", (InputEncoding(),) * len(self._layers[0].weights))
        return Network(
            tuple(layer.expand_diagonal() for layer in self._layers),
            head=head,
            is_float32=is_float32,
            accepts_missing=False,
            native_predict=native_predict,
            **fields,
        )

    def _build_default_head(self, activation: str, is_float32: bool) -> OutputHead:
        """Return the head that the output activation and the number of outputs imply."""
        if activation == "sigmoid":
            return OutputHead(link=links.sigmoid, classes=(0, 1), cutoff=SMALLEST_POSITIVE)
        if self.width <= 1:
            return OutputHead()
        precision = np.float32 if is_float32 else np.float64
        softmax = Softmax(_compute_softmax, precision, is_raw_argmax=True)
        return SoftmaxHead(softmax=softmax, classes=tuple(range(self.width)))

    def _is_last_layer_linear(self) -> bool:
        """Return whether there is a last layer, and it has no activation."""
        return bool(self._layers) and self._layers[-1].is_linear

    def _validate_open(self) -> None:
        """Reject an operation that follows the output activation."""
        if self._output_activation:
            raise BlackBoxFallback(f"A {self._output_activation} before the last layer")


def is_row_constant(constant: NDArray[Any]) -> bool:
    """Return whether `constant` broadcasts to the same values for every row of a batch."""
    return constant.ndim == 0 or constant.size == constant.shape[-1]


def _multiply_matrices(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the matrix product, where a vector represents a diagonal matrix."""
    if right.ndim == 1:
        return left * right
    return left[:, None] * right if left.ndim == 1 else left @ right


def _compute_softmax(rows: NDArray[Any]) -> NDArray[Any]:
    """Return the softmax of each row."""
    return compute_sequential_softmax(rows, np.exp)


def _predict_softmax(predict_logits: Callable[[FloatArray], Any], codes: FloatArray) -> Any:
    """Return the softmax of the logits that the library predicts."""
    return _compute_softmax(predict_logits(codes))
